//! What the forms do: decide one call, and freeze or unfreeze writes.

use std::{sync::Arc, time::Duration};

use axum::response::{IntoResponse, Redirect};

use super::{PageResult, Problem, session::SignedIn};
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
    policy::admit::Freeze,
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
    let call = apply_decision(&session, id)
        .await
        .map_err(|refusal| Problem::back_to(format!("/calls/{id}"), refusal))?;
    let call = session.wait_for(call, None, RESULT_WAIT).await;
    Ok(Redirect::to(&format!("/calls/{}", call.id)).into_response())
}

async fn apply_decision(session: &SignedIn, id: CallId) -> Result<Arc<Call>, Refusal> {
    let form = &session.request;
    let decision = match form.field("decision") {
        "approve" => PersonDecision::Approve {
            digest: form.field("digest").into(),
            passkey: passkey_proof(session).await?,
        },
        "reject" => PersonDecision::Reject {
            reason: form.optional("reason"),
        },
        "cancel" => PersonDecision::Cancel,
        "renew" => PersonDecision::Renew,
        "succeeded" => PersonDecision::Resolve { succeeded: true },
        "failed" => PersonDecision::Resolve { succeeded: false },
        _ => return Err(common::invalid("it names no decision")),
    };
    let comment = form.optional("comment");
    session.decide(id, decision, comment.as_deref()).await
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
        session.freeze(wanted, comment.as_deref()).await?;
    }
    Ok(Redirect::to("/policy").into_response())
}
