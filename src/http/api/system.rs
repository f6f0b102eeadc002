//! Health, metrics, freezes, and what is configured.

use std::sync::Arc;

use axum::{extract::State, response::IntoResponse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiRequest, ApiResult, calls::Comment};
use crate::{
    gateway::{
        Gateway,
        control::{Backlog, settings},
    },
    http::common::{self, Reply},
    policy::admit::Freeze,
    system::metrics,
};

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    status: &'static str,
}

pub(super) async fn health() -> Reply {
    common::json_reply(200, &Status { status: "ok" })
}

pub(super) async fn ready(State(gateway): State<Arc<Gateway>>) -> ApiResult {
    gateway.check_ready().await?;
    Ok(common::json_reply(200, &Status { status: "ready" }))
}

pub(super) async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    let gauges = gateway.gauges().await;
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
    // What is configured can be shown even while the store is down.
    let reconciled = visit.control.reconciled().await.unwrap_or_default();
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
