//! Calls and approvals.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Answer, Visit};
use crate::{
    domain::call::{Call, State},
    gateway::{PersonView, Report, control::Decision},
    http::common,
    store::CallFilter,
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

pub(super) async fn approvals(visit: Visit) -> Answer {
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

pub(super) async fn list(visit: Visit) -> Answer {
    page(&visit, visit.query(&FILTERS)?.calls()?).await
}

/// Results may be large, so lists leave them out.
async fn page(visit: &Visit, filter: CallFilter) -> Answer {
    let (calls, next) = visit.calls(filter).await?;
    let requests = visit.gateway.store.requests(&calls).await?;
    let view = |call| {
        PersonView::new(
            call,
            Report::of(call, None),
            requests.get(&call.id),
            &visit.setup,
        )
    };
    Ok(common::list_reply(
        &calls.iter().map(|call| view(call)).collect::<Vec<_>>(),
        next,
    ))
}

pub(super) async fn show(visit: Visit) -> Answer {
    reply(&visit, visit.call(visit.call_id()?).await?).await
}

async fn reply(visit: &Visit, call: Arc<Call>) -> Answer {
    let gateway = &visit.gateway;
    let call = gateway
        .settle(
            call,
            common::wait(&visit.parts.headers, &visit.setup.config.bounds),
            Duration::ZERO,
        )
        .await;
    let view = PersonView::new(
        &call,
        gateway.report(&call).await?,
        gateway.store.request(&call).await?.as_ref(),
        &visit.setup,
    );
    Ok(common::about_call(
        common::json_reply(200, &view),
        call.id,
        call.state,
    ))
}

async fn act(visit: &Visit, decision: Decision, comment: Option<String>) -> Answer {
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

pub(super) async fn approve(visit: Visit) -> Answer {
    let Approval { digest, comment } = visit.json()?;
    act(
        &visit,
        Decision::Approve {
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

pub(super) async fn reject(visit: Visit) -> Answer {
    let Rejection { reason, comment } = visit.json()?;
    act(&visit, Decision::Reject { reason }, comment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Comment {
    pub comment: Option<String>,
}

pub(super) async fn cancel(visit: Visit) -> Answer {
    act(&visit, Decision::Cancel, visit.json::<Comment>()?.comment).await
}

pub(super) async fn renew(visit: Visit) -> Answer {
    act(&visit, Decision::Renew, visit.json::<Comment>()?.comment).await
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

pub(super) async fn resolve(visit: Visit) -> Answer {
    let Resolution { outcome, comment } = visit.json()?;
    act(
        &visit,
        Decision::Resolve {
            succeeded: outcome == Outcome::Succeeded,
        },
        comment,
    )
    .await
}
