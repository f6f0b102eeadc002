//! Calls and approvals.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ApiRequest, ApiResult,
    parameter::{self, Parameter},
};
use crate::{
    domain::call::{Call, CallId, Refusal, State},
    gateway::{
        Failure,
        control::{CallFilter, PersonDecision},
    },
    http::common,
    policy::admit,
};

pub(super) const CALL_FILTERS: &[Parameter] = &[
    parameter::STATE,
    Parameter::text("agent"),
    Parameter::text("tool"),
    Parameter::text("subject"),
    Parameter::text("customer"),
    Parameter::text("reference"),
    Parameter::text("find"),
    Parameter::text("action"),
    Parameter::text("rule"),
    Parameter::text("approver"),
    parameter::FIGURE,
    parameter::FROM,
    parameter::TO,
    parameter::TIMEZONE,
    parameter::SINCE,
    parameter::UNTIL,
    parameter::LIMIT,
    parameter::AFTER,
];
/// All of [`CALL_FILTERS`] but the first, `state`: every approval is in the same one.
pub(super) const APPROVAL_FILTERS: &[Parameter] = CALL_FILTERS.split_at(1).1;

pub(super) async fn approvals(request: ApiRequest) -> ApiResult {
    let filter = CallFilter {
        state: Some(State::PendingApproval),
        oldest_first: true,
        ..read_filter(&request, APPROVAL_FILTERS)?
    };
    page_reply(&request, filter, false).await
}

pub(super) async fn list(request: ApiRequest) -> ApiResult {
    let filter = read_filter(&request, CALL_FILTERS)?;
    let is_partial = request.control.is_partial(filter.clone()).await?;
    page_reply(&request, filter, is_partial).await
}

fn read_filter(request: &ApiRequest, known: &[Parameter]) -> Result<CallFilter, Refusal> {
    let policy = &request.control.live.policy;
    let query = request.query(known)?;
    query.calls_for_people(policy, query.zone(policy.own_zone())?)
}

async fn page_reply(request: &ApiRequest, filter: CallFilter, is_partial: bool) -> ApiResult {
    let (calls, next) = request.control.calls(filter).await?;
    let views = request.control.views(&calls).await?;
    Ok(common::partial_list_reply(&views, next, is_partial))
}

pub(super) async fn show(request: ApiRequest) -> ApiResult {
    let call = request.control.call(request.call_id()?).await?;
    call_reply(&request, call).await
}

/// Replies with the call, after any wait that `Prefer` asks for.
async fn call_reply(request: &ApiRequest, call: Arc<Call>) -> ApiResult {
    let control = &request.control;
    let wait = common::wait(&request.parts.headers, &control.live.config.bounds);
    let call = control.wait_for(call, wait, Duration::ZERO).await;
    let reply = common::json_reply(200, &control.view(&call).await?);
    Ok(common::about_call(reply, call.id, call.state()))
}

async fn decide(
    request: &ApiRequest,
    decision: PersonDecision,
    comment: Option<String>,
) -> ApiResult {
    let id = request.call_id()?;
    let call = request
        .control
        .decide(id, decision, comment.as_deref())
        .await?;
    call_reply(request, call).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// Of the call as it was shown.
    digest: String,
    comment: Option<String>,
}

pub(super) async fn approve(request: ApiRequest) -> ApiResult {
    let Approval { digest, comment } = request.json()?;
    let decision = PersonDecision::Approve {
        digest,
        passkey: None,
    };
    decide(&request, decision, comment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rejection {
    /// For the agent.
    reason: Option<String>,
    /// A smaller amount that the agent may ask for in its place, such as `120 USD`.
    suggest: Option<String>,
    /// For people only.
    comment: Option<String>,
}

pub(super) async fn reject(request: ApiRequest) -> ApiResult {
    let Rejection {
        reason,
        suggest,
        comment,
    } = request.json()?;
    let terms = admit::Rejection {
        digest: None,
        suggest: common::suggestion(suggest.as_deref())?,
    };
    decide(&request, PersonDecision::Reject { reason, terms }, comment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Comment {
    pub comment: Option<String>,
}

pub(super) async fn cancel(request: ApiRequest) -> ApiResult {
    let Comment { comment } = request.json()?;
    decide(&request, PersonDecision::Cancel, comment).await
}

pub(super) async fn renew(request: ApiRequest) -> ApiResult {
    let Comment { comment } = request.json()?;
    decide(&request, PersonDecision::Renew, comment).await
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

pub(super) async fn resolve(request: ApiRequest) -> ApiResult {
    let Resolution { outcome, comment } = request.json()?;
    let succeeded = outcome == Outcome::Succeeded;
    decide(&request, PersonDecision::Resolve { succeeded }, comment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolutions {
    /// From 1 to 1,000.
    calls: Vec<CallId>,
    outcome: Outcome,
    comment: Option<String>,
}

/// What became of one of the calls. It has its new `state`, or else the `error` that left it as it was.
#[derive(Serialize, JsonSchema)]
pub(super) struct Resolved {
    id: CallId,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

pub(super) async fn resolve_all(request: ApiRequest) -> ApiResult {
    let Resolutions {
        calls,
        outcome,
        comment,
    } = request.json()?;
    let succeeded = outcome == Outcome::Succeeded;
    let mut resolved = Vec::new();
    for (id, result) in request
        .control
        .resolve_all(&calls, succeeded, comment)
        .await?
    {
        resolved.push(Resolved {
            id,
            state: result.as_ref().ok().copied(),
            error: result.err().map(|refusal| {
                Refusal {
                    sent: None,
                    ..refusal
                }
                .into()
            }),
        });
    }
    Ok(common::list_reply(&resolved, None::<String>))
}
