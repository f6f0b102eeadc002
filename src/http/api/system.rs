//! Health, metrics, freezes, and what is configured.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, response::IntoResponse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiRequest, ApiResult, calls::Comment};
use crate::{
    domain::call::Code,
    gateway::{Gateway, control::settings},
    http::common::{self, Reply},
    policy::admit::Freeze,
    store::Backlog,
    system::metrics,
};

const READY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    status: &'static str,
}

pub(super) async fn health() -> Reply {
    common::json_reply(200, &Status { status: "ok" })
}

pub(super) async fn ready(State(gateway): State<Arc<Gateway>>) -> ApiResult {
    if gateway.tasks.is_closed() {
        return Err(Code::Unavailable.because("The gateway is stopping."));
    }
    match tokio::time::timeout(READY_TIMEOUT, gateway.store.probe()).await {
        Ok(Ok(())) => Ok(common::json_reply(200, &Status { status: "ready" })),
        _ => {
            Err(Code::Unavailable
                .because("The store cannot be written. The gateway's log says why."))
        }
    }
}

pub(super) async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    let gauges = tokio::time::timeout(READY_TIMEOUT, gateway.store.gauges())
        .await
        .ok()
        .and_then(Result::ok);
    (
        [(
            http::header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        metrics::render(gauges),
    )
}

pub(super) async fn freezes(visit: ApiRequest) -> ApiResult {
    Ok(common::list_reply(
        &visit.control.freezes().await?,
        None::<String>,
    ))
}

/// It covers the writes that fit all that is given.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scope {
    agent: Option<String>,
    upstream: Option<String>,
    action: Option<String>,
    comment: Option<String>,
}

pub(super) async fn freeze(visit: ApiRequest) -> ApiResult {
    let Scope {
        agent,
        upstream,
        action,
        comment,
    } = visit.json()?;
    Ok(common::json_reply(
        200,
        &visit
            .control
            .freeze(
                Freeze {
                    agent,
                    upstream,
                    action,
                    ..Freeze::default()
                },
                comment.as_deref(),
            )
            .await?,
    ))
}

pub(super) async fn unfreeze(visit: ApiRequest) -> ApiResult {
    Ok(common::json_reply(
        200,
        &visit
            .control
            .unfreeze(
                visit.id.clone(),
                visit.json::<Comment>()?.comment.as_deref(),
            )
            .await?,
    ))
}

pub(super) async fn insights(visit: ApiRequest) -> ApiResult {
    Ok(common::json_reply(
        200,
        &visit
            .control
            .insights(visit.query(&["days"])?.period()?)
            .await?,
    ))
}

pub(super) async fn policy(visit: ApiRequest) -> Reply {
    common::json_reply(200, &settings::policy(&visit.live))
}

pub(super) async fn upstreams(visit: ApiRequest) -> Reply {
    let reconciled = visit
        .gateway
        .store
        .global()
        .await
        .unwrap_or_default()
        .reconciled;
    common::list_reply(
        &settings::upstreams(&visit.live, &reconciled),
        None::<String>,
    )
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Delivery {
    channel: String,
    #[serde(flatten)]
    backlog: Backlog,
}

pub(super) async fn notifications(visit: ApiRequest) -> ApiResult {
    let all = visit
        .control
        .notifications()
        .await?
        .into_iter()
        .map(|(channel, backlog)| Delivery { channel, backlog });
    Ok(common::list_reply(&all.collect::<Vec<_>>(), None::<String>))
}
