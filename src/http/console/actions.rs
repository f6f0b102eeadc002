//! What the forms do: decide one call, and freeze or unfreeze writes.

use std::{sync::Arc, time::Duration};

use axum::response::{IntoResponse, Redirect};

use super::{
    PageResult,
    confirm::{self, Question},
    row::Row,
    session::{ConsoleRequest, SignedIn},
};
use crate::{
    domain::{
        call::{Call, CallId, Code, Refusal},
        redact::Clean,
    },
    gateway::{
        control::PersonDecision,
        sign_in::passkeys::{self, Purpose},
    },
    http::common::{self, Reply},
    policy::admit::{Freeze, Rejection},
};

/// So that the page after an approval can usually show the provider's reply.
const RESULT_WAIT: Duration = Duration::from_secs(2);

/// Gives the browser a challenge for the person's passkey, good only for approving this call.
pub(super) async fn challenge(session: SignedIn) -> Result<Reply, Refusal> {
    let purpose = approval_purpose(&session)?;
    let gateway = &session.request.gateway;
    let challenge = passkeys::challenge(gateway, &session.person.name, purpose).await?;
    Ok(common::json_reply(200, &challenge))
}

fn approval_purpose(session: &SignedIn) -> Result<Purpose, Refusal> {
    Ok(Purpose::Approve {
        call: session.call_id()?,
        digest: session.request.field("digest").into(),
    })
}

/// Takes the decision on a call's page, and leads to the call that results.
pub(super) async fn decide(session: SignedIn) -> PageResult {
    let id = session.call_id()?;
    if session.request.field("decision") == "cancel" && !confirm::is_confirmed(&session) {
        let row = Row::new(&*session.call(id).await?, &session);
        let question = Question {
            title: "Cancel this call?".into(),
            consequence: format!(
                "{} {}, for {}, will never be sent, whoever has signed it. That cannot be undone.",
                row.action, row.subject, row.amount
            ),
            button: "Cancel the call",
            action: format!("/calls/{id}"),
            fields: &["decision"],
            needs_comment: false,
            back: format!("/calls/{id}"),
        };
        return confirm::ask(&session, "Calls", question).await;
    }
    let call = apply_decision(&session, id)
        .await
        .map_err(|refusal| session.request.problem(format!("/calls/{id}"), refusal))?;
    let call = session.wait_for(call, None, RESULT_WAIT).await;
    Ok(Redirect::to(&format!("/calls/{}", call.id)).into_response())
}

async fn apply_decision(session: &SignedIn, id: CallId) -> Result<Arc<Call>, Refusal> {
    let form = &session.request;
    let decision = match form.field("decision") {
        "approve" => {
            check_means_to_approve(form)?;
            let digest = form.field("digest").to_owned();
            match passkey_proof(session).await {
                Ok(passkey) => PersonDecision::Approve { digest, passkey },
                Err(refusal) => {
                    return signed_by_passkey(session, id, &digest).await.ok_or(refusal);
                }
            }
        }
        "reject" => PersonDecision::Reject {
            reason: form.optional("reason"),
            terms: Rejection {
                digest: form.optional("digest"),
                suggest: common::suggestion(suggestion(form).as_deref())?,
            },
        },
        "cancel" => PersonDecision::Cancel,
        "renew" => PersonDecision::Renew,
        "succeeded" | "failed" if form.optional("comment").is_none() => {
            return Err(
                Code::InvalidRequest.because("Say what the provider showed. Nothing was resolved.")
            );
        }
        "succeeded" => PersonDecision::Resolve { succeeded: true },
        "failed" => PersonDecision::Resolve { succeeded: false },
        _ => return Err(common::invalid("it names no decision")),
    };
    session
        .decide_once(id, decision, form.optional("comment"))
        .await
}

/// The field's label names the call's currency, so a figure alone is in that.
fn suggestion(form: &ConsoleRequest) -> Option<String> {
    let typed = form.optional("suggest")?;
    if typed.contains(char::is_alphabetic) {
        return Some(typed);
    }
    Some(format!("{typed} {}", form.field("currency")))
}

/// Someone who has written why they reject has pressed Approve by a slip.
pub(super) fn check_means_to_approve(form: &ConsoleRequest) -> Result<(), Refusal> {
    if form.optional("reason").is_some() || form.optional("suggest").is_some() {
        return Err(Code::InvalidRequest.because(
            "You filled in a rejection and then pressed Approve, so nothing was approved or paid. Reject, or clear those fields first.",
        ));
    }
    Ok(())
}

/// The call, if this person's passkey has signed it already. A form that is posted again has used up its challenge.
async fn signed_by_passkey(session: &SignedIn, id: CallId, digest: &str) -> Option<Arc<Call>> {
    let call = session.call(id).await.ok()?;
    let mut signatures = call.hold.as_ref()?.signatures.iter();
    let has_signed = signatures.any(|given| {
        given.passkey && given.person == session.person.name && given.digest == digest
    });
    if has_signed { Some(call) } else { None }
}

/// Verifies the passkey that came with an approval, if one did, and gives the proof for the record.
async fn passkey_proof(session: &SignedIn) -> Result<Option<Clean>, Refusal> {
    let form = &session.request;
    let Some(assertion) = form.optional("credential") else {
        return Ok(None);
    };
    let purpose = approval_purpose(session)?;
    let (holder, proof) =
        passkeys::verify(&form.gateway, form.field("challenge"), &assertion, &purpose).await?;
    if holder.person != session.person.name {
        return Err(Code::NotAuthorized.because("That is someone else's passkey."));
    }
    Ok(Some(proof))
}

/// Makes a freeze, or lifts the one that the form names.
pub(super) async fn freeze(session: SignedIn) -> PageResult {
    let form = &session.request;
    let comment = form.optional("comment");
    if let Some(id) = form.optional("lift") {
        session.unfreeze(id, comment.as_deref()).await?;
    } else {
        let wanted = Freeze {
            agent: form.optional("agent"),
            upstream: form.optional("upstream"),
            action: form.optional("action"),
            ..Freeze::default()
        };
        let is_everything =
            wanted.agent.is_none() && wanted.upstream.is_none() && wanted.action.is_none();
        if comment.is_none() || (is_everything && !confirm::is_confirmed(&session)) {
            let question = Question {
                title: format!("Freeze {}?", wanted.scope_in_words()),
                consequence: "They will be refused on every replica, and approved calls will wait, until an admin lifts the freeze. Nothing is frozen yet.".into(),
                button: "Freeze",
                action: "/freezes".into(),
                fields: &["agent", "upstream", "action"],
                needs_comment: true,
                back: "/policy#freezes".into(),
            };
            return confirm::ask(&session, "Policy", question).await;
        }
        session.freeze(wanted, comment.as_deref()).await?;
    }
    Ok(Redirect::to("/policy#freezes").into_response())
}
