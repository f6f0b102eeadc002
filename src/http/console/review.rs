//! Deciding several calls at once.

use std::{collections::BTreeMap, sync::Arc};

use askama::Template;

use super::{
    Frame, PageResult, format, page,
    row::Row,
    session::{ConsoleRequest, SignedIn},
};
use crate::{
    domain::call::{Call, Code, State},
    gateway::control::PersonDecision,
    http::common,
};

const MAX_AT_ONCE: usize = 100;

#[derive(Template)]
#[template(path = "review.html")]
struct Review {
    frame: Frame,
    chosen: Vec<Chosen>,
    /// How many of the calls were not left out.
    ready: usize,
    total: String,
    /// Empty until the person has confirmed.
    decision: String,
}

/// One of the calls that the person chose.
struct Chosen {
    row: Row,
    /// Why it was left out, if it was.
    problem: Option<String>,
}

/// Shows the chosen calls with their total, and on a second post decides each by the digest that was shown.
pub(super) async fn submit(session: SignedIn) -> PageResult {
    let form = &session.request;
    let digests_by_id: BTreeMap<_, _> = form
        .all("call")
        .filter_map(|pair| pair.split_once(' '))
        .collect();
    if digests_by_id.is_empty() || digests_by_id.len() > MAX_AT_ONCE {
        let why = format!("Choose from 1 to {MAX_AT_ONCE} calls.");
        return Err(Code::InvalidRequest.because(why).into());
    }

    let mut chosen = Vec::new();
    let mut amounts = Vec::new();
    for (id, digest) in digests_by_id {
        let call = session.call(common::call_id(id)?).await?;
        match review_one(&session, &call, digest).await {
            Ok(call) => {
                amounts.push(call.inputs.amount);
                chosen.push(Chosen {
                    row: Row::new(&call, &session),
                    problem: None,
                });
            }
            Err(problem) => chosen.push(Chosen {
                row: Row::new(&call, &session),
                problem: Some(problem),
            }),
        }
    }
    Ok(page(&Review {
        frame: session.frame("Inbox").await?,
        chosen,
        ready: amounts.len(),
        total: format::total(&amounts),
        decision: form.field("decision").into(),
    }))
}

/// Checks that a call is still as the person saw it, and decides it if they have confirmed. Gives
/// the call as it now is, or the sentence that says why it is left out.
async fn review_one(
    session: &SignedIn,
    call: &Arc<Call>,
    digest: &str,
) -> Result<Arc<Call>, String> {
    if call.state() != State::PendingApproval {
        return Err("It no longer waits.".into());
    }
    if call.hold.as_ref().is_none_or(|hold| hold.digest != digest) {
        return Err("It has changed since you saw it. Open it again.".into());
    }
    let Some(decision) = confirmed_decision(&session.request, digest) else {
        return Ok(call.clone());
    };
    let comment = session.request.optional("comment");
    session
        .decide(call.id, decision, comment.as_deref())
        .await
        .map_err(|refusal| refusal.message)
}

fn confirmed_decision(form: &ConsoleRequest, digest: &str) -> Option<PersonDecision> {
    match form.field("decision") {
        "approve" => Some(PersonDecision::Approve {
            digest: digest.into(),
            passkey: None,
        }),
        "reject" => Some(PersonDecision::Reject {
            reason: form.optional("reason"),
        }),
        _ => None,
    }
}
