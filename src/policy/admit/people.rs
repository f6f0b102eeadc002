//! What people, and agents, do to a call that exists: sign, reject, cancel and resolve.

use std::sync::Arc;

use super::{WorkingSet, working_set::EventNote};
use crate::domain::{
    audit::Details,
    call::{Call, CallId, Code, Refusal, Settlement, Signature, Signers, State},
    redact::Redactor,
};

/// Who is acting, and what they wrote, already redacted.
#[derive(Clone)]
pub struct Actor {
    pub actor: String,
    comment: Option<String>,
    reason: Option<String>,
    details: Details,
    pub groups: Vec<String>,
    pub login: Option<String>,
    passkey: bool,
}

impl Actor {
    pub fn new(
        actor: &str,
        comment: Option<&str>,
        reason: Option<&str>,
        redactor: Redactor<'_>,
    ) -> Self {
        let [comment, reason] = [comment, reason].map(|text| {
            text.filter(|text| !text.trim().is_empty())
                .map(|text| redactor.text(text))
        });
        let given = [("comment", &comment), ("reason", &reason)]
            .into_iter()
            .filter(|(_, text)| text.is_some());
        Self {
            actor: actor.into(),
            details: given
                .map(|(name, text)| (name, redactor.clean(text)))
                .collect(),
            comment,
            reason,
            groups: Vec::new(),
            login: None,
            passkey: false,
        }
    }

    /// `proof` is a verified assertion, with what its challenge was bound to.
    pub fn by_passkey(mut self, proof: crate::domain::redact::Clean) -> Self {
        self.details.push(("passkey", proof));
        Self {
            passkey: true,
            ..self
        }
    }

    pub(super) fn act(&self) -> EventNote<'_> {
        EventNote {
            actor: &self.actor,
            comment: self.comment.clone(),
            details: self.details.clone(),
        }
    }
}

type Done = Result<Arc<Call>, Refusal>;

impl WorkingSet {
    fn existing(&self, id: CallId) -> Done {
        self.call(id)
            .cloned()
            .ok_or_else(|| Refusal::no_such_call(id))
    }

    fn decidable(&self, id: CallId, by: &Actor, signers: &dyn Signers) -> Done {
        let person = &by.actor;
        let call = self.existing(id)?;
        if call.may_be_decided_by(person, &by.groups, signers) {
            Ok(call)
        } else if call.is_owned_by(person, signers) {
            Err(Code::NotAuthorized
                .because("You own this agent, so someone else must decide its calls."))
        } else {
            Err(Code::NotAuthorized
                .because("None of your roles may decide this call, at this amount."))
        }
    }

    pub fn sign(&mut self, id: CallId, digest: &str, by: &Actor, signers: &dyn Signers) -> Done {
        let call = self.decidable(id, by, signers)?;
        let hold = call.hold.as_ref().ok_or_else(|| not_pending(&call))?;
        let is_theirs = |given: &Signature| given.person == by.actor;
        let repeated = hold.digest == digest
            && hold
                .signatures
                .iter()
                .any(|given| is_theirs(given) && given.passkey >= by.passkey);
        if !repeated {
            if call.state != State::PendingApproval {
                return Err(not_pending(&call));
            }
            if hold.digest != digest {
                return Err(Code::DigestMismatch.because(
                    "That is not this call's digest; it may have changed. Look at the call again.",
                ));
            }
            let mut open_to_them = hold
                .requirements
                .iter()
                .filter(|needed| call.counts(&by.actor, &by.groups, needed, signers));
            if !by.passkey && open_to_them.all(|needed| needed.passkey) {
                return Err(Code::NotAuthorized
                    .because("This call needs your passkey. Approve it in the console."));
            }
            let signature = Signature {
                groups: by.groups.clone(),
                login: by.login.clone(),
                passkey: by.passkey,
                person: by.actor.clone(),
                digest: digest.into(),
                time: self.now,
                comment: by.comment.clone(),
            };
            self.edit(id, |call| {
                if let Some(hold) = &mut call.hold {
                    hold.signatures.retain(|given| {
                        !is_theirs(given) && (by.login.is_none() || given.login != by.login)
                    });
                    hold.signatures.push(signature);
                }
            });
            self.note(id, "signed", by.act());
        }
        let (signed, now) = (self.existing(id)?, self.now);
        if signed.state == State::PendingApproval
            && hold
                .requirements
                .iter()
                .all(|requirement| signed.meets(requirement, signers))
        {
            self.advance(
                id,
                State::Approved,
                EventNote {
                    actor: &by.actor,
                    comment: None,
                    details: Vec::new(),
                },
                |call| {
                    call.hold
                        .iter_mut()
                        .for_each(|hold| hold.approved_at = Some(now));
                    (call.sending.retry_at, call.sending.delays) = (Some(now), 0);
                },
            );
        }
        self.existing(id)
    }

    pub fn reject(&mut self, id: CallId, by: &Actor, signers: &dyn Signers) -> Done {
        let call = self.decidable(id, by, signers)?;
        if call.state != State::PendingApproval {
            return Err(not_pending(&call));
        }
        let reason = by
            .reason
            .clone()
            .unwrap_or_else(|| "A person declined it.".into());
        self.advance(id, State::Rejected, by.act(), |call| {
            call.verdict.rejection = Some(reason)
        });
        self.existing(id)
    }

    pub fn cancel(&mut self, id: CallId, by: &Actor) -> Done {
        let call = self.existing(id)?;
        if !call.state.is_waiting() && call.state != State::Cancelled {
            return Err(not_pending(&call));
        }
        self.advance(id, State::Cancelled, by.act(), |_| {});
        self.existing(id)
    }

    pub fn resolve(&mut self, id: CallId, succeeded: bool, by: &Actor) -> Done {
        let call = self.existing(id)?;
        if let Some(lease) = call.sending.lease_until.filter(|lease| *lease > self.now) {
            return Err(Code::InProgress.because(format!("A send of {id} may be under way until {lease}. Try again then, or freeze writes to stop resends.")));
        }
        if call.state != State::OutcomeUnknown {
            return Err(Code::WrongState.because(format!(
                "{id} is {}. Only an unknown outcome can be resolved.",
                call.state
            )));
        }
        self.advance(
            id,
            if succeeded {
                State::Succeeded
            } else {
                State::Failed
            },
            by.act(),
            |call| {
                // The stored reply is the one that left the outcome unknown.
                (call.sending.resolved, call.sending.status) = (true, None);
                call.sending.sent = if succeeded {
                    Some(true)
                } else {
                    call.sending.sent
                };
                call.settlement =
                    (succeeded && call.inputs.amount.is_some()).then_some(Settlement::Submitted);
            },
        );
        self.existing(id)
    }

    /// After a restore nobody knows what the lost time did with an open write.
    pub fn mark_unknown_after_restore(&mut self, id: CallId, by: &Actor) {
        let Some(call) = self
            .call(id)
            .filter(|call| call.state.is_open() && !call.inputs.read)
        else {
            return;
        };
        let stop = |call: &mut Call| {
            let sending = &mut call.sending;
            (
                sending.sent,
                sending.resend_until,
                sending.retry_at,
                sending.lease_until,
            ) = (None, None, None, None);
        };
        if call.state == State::OutcomeUnknown {
            self.edit(id, stop);
        } else {
            self.advance(id, State::OutcomeUnknown, by.act(), stop);
        }
    }
}

fn not_pending(call: &Call) -> Refusal {
    Refusal {
        sent: call.sending.sent,
        ..Code::NotPending.because(format!(
            "{} is {}, and no longer waits.",
            call.id, call.state
        ))
    }
}

impl Refusal {
    pub fn no_such_call(id: CallId) -> Self {
        Refusal {
            sent: None,
            ..Code::NotFound.because(format!("There is no call {id} that you may see."))
        }
    }
}
