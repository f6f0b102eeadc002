//! Resolving several unknown outcomes at once.

use askama::Template;

use super::{Frame, PageResult, format, page, row::Row, session::SignedIn};
use crate::{
    domain::call::{Code, State},
    gateway::control::MAX_RESOLVED_AT_ONCE,
    http::common,
};

#[derive(Template)]
#[template(path = "resolve.html")]
struct Resolve {
    frame: Frame,
    chosen: Vec<Chosen>,
    /// How many of the calls were not left out.
    ready: usize,
    total: String,
    /// Empty until the person has confirmed.
    outcome: String,
}

/// One of the calls that the person chose.
struct Chosen {
    row: Row,
    upstream_key: String,
    /// Why it was left out, if it was.
    problem: Option<String>,
}

/// Shows the chosen calls with their total, and on a second post gives them all one outcome.
pub(super) async fn submit(session: SignedIn) -> PageResult {
    session.require_admin()?;
    let form = &session.request;
    let mut ids = form
        .all("call")
        .map(common::call_id)
        .collect::<Result<Vec<_>, _>>()?;
    ids.sort();
    ids.dedup();
    if ids.is_empty() || ids.len() > MAX_RESOLVED_AT_ONCE {
        let why = format!("Choose from 1 to {MAX_RESOLVED_AT_ONCE} calls.");
        return Err(Code::InvalidRequest.because(why).into());
    }
    let outcome = form.field("outcome");
    let results = match (outcome, form.optional("comment")) {
        ("", _) => Vec::new(),
        ("succeeded" | "failed", Some(comment)) => {
            session
                .resolve_all(&ids, outcome == "succeeded", Some(comment))
                .await?
        }
        _ => {
            return Err(Code::InvalidRequest
                .because("Say what the provider showed. Nothing was resolved.")
                .into());
        }
    };

    let mut chosen = Vec::new();
    let mut amounts = Vec::new();
    for (index, id) in ids.into_iter().enumerate() {
        let call = session.call(id).await?;
        let problem = match results.get(index) {
            Some((_, result)) => result.as_ref().err().map(|refusal| refusal.message.clone()),
            None if call.state() == State::OutcomeUnknown => None,
            None => Some("Its outcome is no longer unknown.".into()),
        };
        if problem.is_none() {
            amounts.push(call.inputs.amount);
        }
        chosen.push(Chosen {
            row: Row::new(&call, &session),
            upstream_key: session.upstream_key(&call).unwrap_or_default().into(),
            problem,
        });
    }
    Ok(page(&Resolve {
        frame: session.frame("Calls").await?,
        chosen,
        ready: amounts.len(),
        total: format::total(&amounts),
        outcome: outcome.into(),
    }))
}
