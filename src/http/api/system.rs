//! Health, metrics, freezes, and what is configured.

use std::sync::Arc;

use axum::{extract::State, response::IntoResponse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ApiRequest, ApiResult,
    calls::Comment,
    parameter::{self, Parameter},
};
use crate::{
    domain::calendar::Zone,
    gateway::{
        Gateway,
        control::{Backlog, settings},
    },
    http::common::{self, Reply},
    policy::admit::Freeze,
    system::metrics,
};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
pub(super) const INSIGHTS_QUERY: &[Parameter] = &[parameter::DAYS];

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    status: &'static str,
    /// Trouble that needs someone, and that does not stop this process from serving.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    warnings: Vec<String>,
}

pub(super) async fn health() -> Reply {
    common::json_reply(
        200,
        &Status {
            status: "ok",
            warnings: Vec::new(),
        },
    )
}

pub(super) async fn ready(State(gateway): State<Arc<Gateway>>) -> ApiResult {
    let warnings = gateway.check_ready().await?;
    Ok(common::json_reply(
        200,
        &Status {
            status: "ready",
            warnings,
        },
    ))
}

pub(super) async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    let text = metrics::render(gateway.readings().await);
    ([(http::header::CONTENT_TYPE, OPENMETRICS)], text)
}

pub(super) async fn freezes(request: ApiRequest) -> ApiResult {
    let freezes = request.control.freezes().await?;
    Ok(common::list_reply(&freezes, None::<String>))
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

pub(super) async fn freeze(request: ApiRequest) -> ApiResult {
    let scope: Scope = request.json()?;
    let wanted = Freeze {
        agent: scope.agent,
        upstream: scope.upstream,
        action: scope.action,
        ..Freeze::default()
    };
    let freeze = request
        .control
        .freeze(wanted, scope.comment.as_deref())
        .await?;
    Ok(common::json_reply(200, &freeze))
}

pub(super) async fn unfreeze(request: ApiRequest) -> ApiResult {
    let Comment { comment } = request.json()?;
    let lifted = request
        .control
        .unfreeze(request.id, comment.as_deref())
        .await?;
    Ok(common::json_reply(200, &lifted))
}

pub(super) async fn insights(request: ApiRequest) -> ApiResult {
    let period = request.query(INSIGHTS_QUERY)?.period()?;
    let insights = request.control.insights(period, Zone::UTC).await?;
    Ok(common::json_reply(200, &insights))
}

pub(super) async fn policy(request: ApiRequest) -> Reply {
    common::json_reply(200, &settings::policy(&request.control.live))
}

pub(super) async fn upstreams(request: ApiRequest) -> Reply {
    // What is configured can be shown even while the store is down.
    let reconciled = request.control.reconciled().await.unwrap_or_default();
    let upstreams = settings::upstreams(&request.control.live, &reconciled);
    common::list_reply(&upstreams, None::<String>)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Delivery {
    channel: String,
    #[serde(flatten)]
    backlog: Backlog,
}

pub(super) async fn notifications(request: ApiRequest) -> ApiResult {
    let backlogs = request.control.notifications().await?;
    let deliveries: Vec<_> = backlogs
        .into_iter()
        .map(|(channel, backlog)| Delivery { channel, backlog })
        .collect();
    Ok(common::list_reply(&deliveries, None::<String>))
}
