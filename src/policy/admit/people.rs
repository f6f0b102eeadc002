//! What people, and agents, do to a call that exists: cancel and resolve. Signing and rejecting are in `signing.rs`.

use std::sync::Arc;

use super::{WorkingSet, changes::EventNote};
use crate::domain::{
    audit::Details,
    call::{Call, CallId, Capacity, Code, Refusal, Settlement, Signature, State, Via},
    redact::{Clean, Redactor},
    time::Time,
};

/// Who is acting, and what they wrote, already redacted.
#[derive(Clone)]
pub struct Actor {
    pub name: String,
    /// Those of their groups at the company's login that give a role, and their id there.
    pub groups: Vec<String>,
    pub login: Option<String>,
    pub via: Option<Via>,
    /// For people only.
    comment: Option<String>,
    /// For the agent.
    pub(super) reason: Option<String>,
    details: Details,
    used_passkey: bool,
}

impl Actor {
    pub fn new(
        name: &str,
        comment: Option<&str>,
        reason: Option<&str>,
        redactor: Redactor<'_>,
    ) -> Self {
        let redact = |text: Option<&str>| {
            text.filter(|text| !text.trim().is_empty())
                .map(|text| redactor.text(text))
        };
        let comment = redact(comment);
        let reason = redact(reason);
        let mut details = Vec::new();
        for (key, text) in [("comment", &comment), ("reason", &reason)] {
            if let Some(text) = text {
                details.push((key, redactor.clean(text)));
            }
        }
        Self {
            name: name.into(),
            groups: Vec::new(),
            login: None,
            via: None,
            comment,
            reason,
            details,
            used_passkey: false,
        }
    }

    /// For a comment that is written in the program, and so has nothing to redact.
    pub fn with_note(name: &str, comment: &'static str) -> Self {
        Self {
            name: name.into(),
            groups: Vec::new(),
            login: None,
            via: None,
            comment: Some(comment.into()),
            reason: None,
            details: vec![("comment", Clean::literal(comment))],
            used_passkey: false,
        }
    }

    /// Notes that they signed with a passkey. `proof` is a verified assertion, with what its challenge was bound to.
    pub fn add_passkey(&mut self, proof: Clean) {
        self.details.push(("passkey", proof));
        self.used_passkey = true;
    }

    pub fn add_details(&mut self, details: Details) {
        self.details.extend(details);
    }

    pub(super) fn note(&self) -> EventNote<'_> {
        EventNote {
            actor: &self.name,
            comment: self.comment.clone(),
            details: self.details.clone(),
            capacity: Capacity {
                via: self.via,
                ..Capacity::default()
            },
        }
    }

    /// Their signature on a digest, in their own name.
    pub fn signature(&self, digest: &str, time: Time) -> Signature {
        Signature {
            person: self.name.clone(),
            digest: digest.into(),
            time,
            comment: self.comment.clone(),
            groups: self.groups.clone(),
            login: self.login.clone(),
            passkey: self.used_passkey,
            via: self.via,
            ..Signature::default()
        }
    }
}

impl WorkingSet {
    /// The call, or the refusal for one that does not exist.
    pub fn existing(&self, id: CallId) -> Result<Arc<Call>, Refusal> {
        self.call(id)
            .cloned()
            .ok_or_else(|| Refusal::no_such_call(id))
    }

    /// Withdraws a call that has not started. Cancelling twice changes nothing.
    pub fn cancel(&mut self, id: CallId, by: &Actor) -> Result<Arc<Call>, Refusal> {
        let call = self.existing(id)?;
        if call.state() == State::Cancelled {
            return Ok(call);
        }
        if !call.state().is_waiting() {
            return Err(not_cancellable(&call));
        }
        self.advance(id, State::Cancelled, by.note(), |_| {});
        self.existing(id)
    }

    /// Takes a person's word for an unknown outcome.
    pub fn resolve(
        &mut self,
        id: CallId,
        succeeded: bool,
        by: &Actor,
    ) -> Result<Arc<Call>, Refusal> {
        let call = self.existing(id)?;
        if let Some(lease) = call.sending.lease_until
            && lease > self.now
        {
            return Err(Code::InProgress.because(format!(
                "A send of {id} may be under way until {lease}. Try again then, or freeze writes to stop resends."
            )));
        }
        if call.state() != State::OutcomeUnknown {
            return Err(Code::WrongState.because(format!(
                "{id} is {}. Only an unknown outcome can be resolved.",
                call.state()
            )));
        }

        let state = if succeeded {
            State::Succeeded
        } else {
            State::Failed
        };
        self.advance(id, state, by.note(), |call| {
            call.sending.resolved = true;
            // The stored reply is the one that left the outcome unknown.
            call.sending.status = None;
            call.settlement = None;
            if succeeded {
                call.sending.sent = Some(true);
                if call.inputs.amount.is_some() {
                    call.settlement = Some(Settlement::Submitted);
                }
            }
        });
        self.existing(id)
    }

    /// Makes an open write unknown, with no resend. After a restore nobody knows what the lost time did with it.
    pub fn mark_unknown_after_restore(&mut self, id: CallId, by: &Actor) {
        let Some(call) = self.call(id) else { return };
        if !call.state().is_open() || call.inputs.read {
            return;
        }
        let stop_sending = |call: &mut Call| {
            call.sending.sent = None;
            call.sending.resend_until = None;
            call.sending.retry_at = None;
            call.sending.lease_until = None;
        };
        if call.state() == State::OutcomeUnknown {
            self.edit(id, stop_sending);
        } else {
            self.advance(id, State::OutcomeUnknown, by.note(), stop_sending);
        }
    }
}

/// An agent may get this too, so it names nobody.
fn not_cancellable(call: &Call) -> Refusal {
    let message = format!(
        "{} is {}, and no longer waits, so it was not cancelled. {}",
        call.id,
        call.state(),
        call.money_words()
    );
    Refusal {
        sent: call.sending.sent,
        ..Code::NotPending.because(message)
    }
}
