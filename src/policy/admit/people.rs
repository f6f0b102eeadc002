//! What people, and agents, do to a call that exists: sign, reject, cancel and resolve.

use std::sync::Arc;

use super::{WorkingSet, changes::EventNote};
use crate::domain::{
    audit::Details,
    call::{Call, CallEvent, CallId, Code, Hold, Refusal, Settlement, Signature, Signers, State},
    redact::{Clean, Redactor},
};

/// Who is acting, and what they wrote, already redacted.
#[derive(Clone)]
pub struct Actor {
    pub name: String,
    /// Those of their groups at the company's login that give a role, and their id there.
    pub groups: Vec<String>,
    pub login: Option<String>,
    /// For people only.
    comment: Option<String>,
    /// For the agent.
    reason: Option<String>,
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

    pub(super) fn note(&self) -> EventNote<'_> {
        EventNote {
            actor: &self.name,
            comment: self.comment.clone(),
            details: self.details.clone(),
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

    fn decidable(
        &self,
        id: CallId,
        by: &Actor,
        signers: &dyn Signers,
    ) -> Result<Arc<Call>, Refusal> {
        let call = self.existing(id)?;
        if call.may_be_decided_by(&by.name, &by.groups, signers) {
            Ok(call)
        } else if call.is_owned_by(&by.name, signers) {
            Err(Code::NotAuthorized
                .because("You own this agent, so someone else must decide its calls."))
        } else {
            Err(Code::NotAuthorized
                .because("None of your roles may decide this call, at this amount."))
        }
    }

    /// Adds a signature, and approves the call if that meets its last requirement. Signing twice changes nothing.
    pub fn sign(
        &mut self,
        id: CallId,
        digest: &str,
        by: &Actor,
        signers: &dyn Signers,
    ) -> Result<Arc<Call>, Refusal> {
        self.decidable(id, by, signers)?;
        self.learn_of_original(id);
        let call = self.existing(id)?;
        let hold = call.hold.as_ref().ok_or_else(|| not_pending(&call))?;
        let is_as_strong =
            |given: &Signature| given.person == by.name && given.passkey >= by.used_passkey;
        let has_signed = hold.digest == digest && hold.signatures.iter().any(is_as_strong);
        if !has_signed {
            check_signable(&call, hold, digest, by, signers)?;
            self.add_signature(id, digest, by);
        }

        let signed = self.existing(id)?;
        let is_met = hold
            .requirements
            .iter()
            .all(|requirement| signed.meets(requirement, signers));
        if signed.state() == State::PendingApproval && is_met {
            let now = self.now;
            self.advance(
                id,
                State::Approved,
                EventNote::by(&by.name, Vec::new()),
                |call| {
                    if let Some(hold) = &mut call.hold {
                        hold.approved_at = Some(now);
                    }
                    call.sending.retry_at = Some(now);
                    call.sending.delays = 0;
                },
            );
        }
        self.existing(id)
    }

    /// Makes a held repeat what people are now shown. The read set names the original that the call had a moment ago.
    fn learn_of_original(&mut self, id: CallId) {
        if let Some(call) = self.call(id)
            && call.state() == State::PendingApproval
            && let Some(original) = call
                .verdict
                .original
                .and_then(|id| self.loaded_call(id))
                .cloned()
        {
            self.edit(id, |call| call.learn_of(&original));
        }
    }

    /// It replaces any that the same person gave before, under this name or another.
    fn add_signature(&mut self, id: CallId, digest: &str, by: &Actor) {
        let signature = Signature {
            person: by.name.clone(),
            digest: digest.into(),
            time: self.now,
            comment: by.comment.clone(),
            groups: by.groups.clone(),
            login: by.login.clone(),
            passkey: by.used_passkey,
        };
        let is_theirs = |given: &Signature| {
            given.person == by.name || (by.login.is_some() && given.login == by.login)
        };
        self.edit(id, |call| {
            if let Some(hold) = &mut call.hold {
                hold.signatures.retain(|given| !is_theirs(given));
                hold.signatures.push(signature);
            }
        });
        self.note(id, CallEvent::Signed, by.note());
    }

    pub fn reject(
        &mut self,
        id: CallId,
        by: &Actor,
        signers: &dyn Signers,
    ) -> Result<Arc<Call>, Refusal> {
        let call = self.decidable(id, by, signers)?;
        if call.state() != State::PendingApproval {
            return Err(not_pending(&call));
        }
        let reason = by
            .reason
            .clone()
            .unwrap_or_else(|| "A person declined it.".into());
        self.advance(id, State::Rejected, by.note(), |call| {
            call.verdict.rejection = Some(reason)
        });
        self.existing(id)
    }

    /// Withdraws a call that has not started. Cancelling twice changes nothing.
    pub fn cancel(&mut self, id: CallId, by: &Actor) -> Result<Arc<Call>, Refusal> {
        let call = self.existing(id)?;
        if call.state() == State::Cancelled {
            return Ok(call);
        }
        if !call.state().is_waiting() {
            return Err(not_pending(&call));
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

fn check_signable(
    call: &Call,
    hold: &Hold,
    digest: &str,
    by: &Actor,
    signers: &dyn Signers,
) -> Result<(), Refusal> {
    if call.state() != State::PendingApproval {
        return Err(not_pending(call));
    }
    if hold.digest != digest {
        return Err(Code::DigestMismatch.because(
            "That is not this call's digest; it may have changed. Look at the call again.",
        ));
    }
    let mut open_to_them = hold
        .requirements
        .iter()
        .filter(|needed| call.counts(&by.name, &by.groups, needed, signers));
    if !by.used_passkey && open_to_them.all(|needed| needed.passkey) {
        return Err(
            Code::NotAuthorized.because("This call needs your passkey. Approve it in the console.")
        );
    }
    Ok(())
}

fn not_pending(call: &Call) -> Refusal {
    let message = format!("{} is {}, and no longer waits.", call.id, call.state());
    Refusal {
        sent: call.sending.sent,
        ..Code::NotPending.because(message)
    }
}
