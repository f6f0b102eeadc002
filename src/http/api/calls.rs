//! Calls and approvals.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ApiRequest, ApiResult};
use crate::{
    domain::call::{Call, State},
    gateway::control::{CallFilter, PersonDecision},
    http::common,
};

pub(super) const FILTERS: [&str; 10] = [
    "state",
    "agent",
    "tool",
    "subject",
    "customer",
    "reference",
    "since",
    "until",
    "limit",
    "after",
];

pub(super) async fn approvals(visit: ApiRequest) -> ApiResult {
    let filter = visit.query(&FILTERS[1..])?.calls()?;
    page(
        &visit,
        CallFilter {
            state: Some(State::PendingApproval),
            oldest_first: true,
            ..filter
        },
    )
    .await
}

pub(super) async fn list(visit: ApiRequest) -> ApiResult {
    page(&visit, visit.query(&FILTERS)?.calls()?).await
}

async fn page(visit: &ApiRequest, filter: CallFilter) -> ApiResult {
    let (calls, next) = visit.calls(filter).await?;
    Ok(common::list_reply(&visit.views(&calls).await?, next))
}

pub(super) async fn show(visit: ApiRequest) -> ApiResult {
    reply(&visit, visit.call(visit.call_id()?).await?).await
}

async fn reply(visit: &ApiRequest, call: Arc<Call>) -> ApiResult {
    let wait = common::wait(&visit.parts.headers, &visit.live.config.bounds);
    let call = visit.wait_for(call, wait, Duration::ZERO).await;
    let view = visit.view(&call).await?;
    Ok(common::about_call(
        common::json_reply(200, &view),
        call.id,
        call.state(),
    ))
}

async fn act(visit: &ApiRequest, decision: PersonDecision, comment: Option<String>) -> ApiResult {
    reply(
        visit,
        visit
            .decide(visit.call_id()?, decision, comment.as_deref())
            .await?,
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// Of the call as it was shown.
    digest: String,
    comment: Option<String>,
}

pub(super) async fn approve(visit: ApiRequest) -> ApiResult {
    let Approval { digest, comment } = visit.json()?;
    act(
        &visit,
        PersonDecision::Approve {
            digest,
            passkey: None,
        },
        comment,
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rejection {
    /// For the agent.
    reason: Option<String>,
    /// For people only.
    comment: Option<String>,
}

pub(super) async fn reject(visit: ApiRequest) -> ApiResult {
    let Rejection { reason, comment } = visit.json()?;
    act(&visit, PersonDecision::Reject { reason }, comment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Comment {
    pub comment: Option<String>,
}

pub(super) async fn cancel(visit: ApiRequest) -> ApiResult {
    act(
        &visit,
        PersonDecision::Cancel,
        visit.json::<Comment>()?.comment,
    )
    .await
}

pub(super) async fn renew(visit: ApiRequest) -> ApiResult {
    act(
        &visit,
        PersonDecision::Renew,
        visit.json::<Comment>()?.comment,
    )
    .await
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    outcome: Outcome,
    comment: Option<String>,
}

pub(super) async fn resolve(visit: ApiRequest) -> ApiResult {
    let Resolution { outcome, comment } = visit.json()?;
    act(
        &visit,
        PersonDecision::Resolve {
            succeeded: outcome == Outcome::Succeeded,
        },
        comment,
    )
    .await
}
