//! What the forms do.

use std::time::Duration;

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{
    Frame, PageResult, Problem,
    format::{self, Row},
    page,
    session::SignedIn,
};
use crate::{
    domain::{
        call::{Code, Refusal, State},
        money::Sums,
    },
    gateway::{
        control::PersonDecision,
        sign_in::passkeys::{self, Purpose},
    },
    http::common::{self, Reply},
    policy::admit::Freeze,
};

/// So that the page after an approval can usually show the provider's answer.
const RESULT_WAIT: Duration = Duration::from_secs(2);
const MAX_AT_ONCE: usize = 100;

fn purpose(visit: &SignedIn) -> Result<Purpose, Refusal> {
    Ok(Purpose::Approve {
        call: visit.call_id()?,
        digest: visit.request.field("digest").into(),
    })
}

pub(super) async fn challenge(visit: SignedIn) -> Result<Reply, Refusal> {
    Ok(common::json_reply(
        200,
        &passkeys::challenge(&visit.request.gateway, &visit.person.name, purpose(&visit)?).await?,
    ))
}

pub(super) async fn decide(visit: SignedIn) -> PageResult {
    let (id, form) = (visit.call_id()?, &visit.request);
    let decided = async {
        let decision = match (form.field("decision"), form.optional("credential")) {
            ("approve", None) => PersonDecision::Approve {
                digest: form.field("digest").into(),
                passkey: None,
            },
            ("approve", Some(assertion)) => {
                let (holder, proof) = passkeys::verify(
                    &visit.request.gateway,
                    form.field("challenge"),
                    &assertion,
                    &purpose(&visit)?,
                )
                .await?;
                if holder.person != visit.person.name {
                    return Err(Code::NotAuthorized.because("That is someone else's passkey."));
                }
                PersonDecision::Approve {
                    digest: form.field("digest").into(),
                    passkey: Some(proof),
                }
            }
            ("reject", _) => PersonDecision::Reject {
                reason: form.optional("reason"),
            },
            ("cancel", _) => PersonDecision::Cancel,
            ("renew", _) => PersonDecision::Renew,
            (outcome @ ("succeeded" | "failed"), _) => PersonDecision::Resolve {
                succeeded: outcome == "succeeded",
            },
            _ => return Err(common::invalid("it names no decision")),
        };
        visit
            .decide(id, decision, form.optional("comment").as_deref())
            .await
    };
    let call = decided.await.map_err(|refusal| Problem {
        back: format!("/calls/{id}"),
        ..refusal.into()
    })?;
    let call = visit.wait_for(call, None, RESULT_WAIT).await;
    Ok(Redirect::to(&format!("/calls/{}", call.id)).into_response())
}

#[derive(Template)]
#[template(path = "review.html")]
struct Review {
    frame: Frame,
    /// Each with why it was left out, if it was.
    rows: Vec<(Row, Option<String>)>,
    ready: usize,
    total: String,
    /// Empty until the person has confirmed.
    decision: String,
}

/// Shows the chosen calls with their total, and on a second post decides each by the digest that was shown.
pub(super) async fn review(visit: SignedIn) -> PageResult {
    let form = &visit.request;
    let chosen: std::collections::BTreeMap<_, _> = form
        .all("call")
        .filter_map(|pair| pair.split_once(' '))
        .collect();
    if chosen.is_empty() || chosen.len() > MAX_AT_ONCE {
        return Err(Code::InvalidRequest
            .because(format!("Choose from 1 to {MAX_AT_ONCE} calls."))
            .into());
    }
    let (mut rows, mut total, mut unknown) = (Vec::new(), Sums::default(), false);
    for (id, digest) in chosen {
        let mut call = visit.call(common::call_id(id)?).await?;
        let shown = Row::new(&call, &visit);
        let decision = match form.field("decision") {
            "approve" => Some(PersonDecision::Approve {
                digest: digest.into(),
                passkey: None,
            }),
            "reject" => Some(PersonDecision::Reject {
                reason: form.optional("reason"),
            }),
            _ => None,
        };
        let problem = match decision {
            _ if call.state() != State::PendingApproval => Some("It no longer waits.".into()),
            _ if shown.digest != digest => {
                Some("It has changed since you saw it. Open it again.".into())
            }
            Some(decision) => visit
                .decide(call.id, decision, form.optional("comment").as_deref())
                .await
                .map(|now| call = now)
                .err()
                .map(|refusal| refusal.message),
            None => None,
        };
        if problem.is_none() {
            total.add_amount(call.inputs.amount);
            unknown |= call.inputs.amount == Some(crate::domain::money::Amount::Unknown);
        }
        rows.push((Row::new(&call, &visit), problem));
    }
    let total = match (total.0.is_empty(), unknown) {
        (true, true) => "an unknown amount".into(),
        (_, true) => format!("{} and an unknown amount", format::grouped(total)),
        _ => format::grouped(total),
    };
    let ready = rows.iter().filter(|(_, problem)| problem.is_none()).count();
    Ok(page(&Review {
        frame: visit.frame("Inbox").await?,
        rows,
        ready,
        total,
        decision: form.field("decision").into(),
    }))
}

pub(super) async fn freeze(visit: SignedIn) -> PageResult {
    let (form, comment) = (&visit.request, visit.request.optional("comment"));
    let [agent, upstream, action] = ["agent", "upstream", "action"].map(|name| form.optional(name));
    match form.optional("lift") {
        Some(id) => visit.unfreeze(id, comment.as_deref()).await?,
        None => {
            visit
                .freeze(
                    Freeze {
                        agent,
                        upstream,
                        action,
                        ..Freeze::default()
                    },
                    comment.as_deref(),
                )
                .await?
        }
    };
    Ok(Redirect::to("/policy").into_response())
}
