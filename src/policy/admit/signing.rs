//! What becomes of a hold: people sign or reject it, its next stage opens, and time escalates it.

use std::sync::Arc;

use super::{Actor, WorkingSet, changes::EventNote};
use crate::domain::{
    audit::GATEWAY,
    call::{
        Approvers, Call, CallEvent, CallId, CannotSign, Code, Hold, Offer, Progress, Refusal,
        Signature, Signers, State, Turn,
    },
    money::{Amount, Money},
};

/// The terms of a rejection. Its reason comes with the [`Actor`].
#[derive(Clone, Default)]
pub struct Rejection {
    /// If it is given, the call must still be what was shown.
    pub digest: Option<String>,
    /// An amount that the agent may ask for in its place.
    pub suggest: Option<Money>,
}

impl From<CannotSign> for Refusal {
    fn from(why: CannotSign) -> Self {
        Code::NotAuthorized.because(why.to_string())
    }
}

impl WorkingSet {
    pub(super) fn approvers<'a>(&'a self, files: &'a dyn Signers) -> Approvers<'a> {
        Approvers {
            files,
            delegations: &self.global.delegations,
            now: self.now,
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
        // A clock that is ahead must not bring an escalation's roles in early.
        let own = by.signature(digest, self.earliest_now());
        self.existing(id)?
            .standings(&own, self.approvers(signers))?;
        self.learn_of_original(id);
        let call = self.existing(id)?;
        let hold = call.hold.as_ref().ok_or_else(|| not_pending(&call))?;
        if call.state() != State::PendingApproval {
            let is_as_strong =
                |given: &Signature| given.person == own.person && given.passkey >= own.passkey;
            if hold.digest == digest && hold.signatures.iter().any(is_as_strong) {
                return Ok(call);
            }
            return Err(not_pending(&call));
        }
        check_digest(hold, digest)?;
        match call.offer(&own, self.approvers(signers)) {
            Ok(offer) => self.add_signature(&call, offer, by, signers),
            Err(CannotSign::HasSigned(_)) => {}
            Err(why) => return Err(why.into()),
        }
        self.approve_if_met(id, by, signers)?;
        self.existing(id)
    }

    /// Makes a held repeat what people are now shown. The read set names the original that the call had a moment ago.
    fn learn_of_original(&mut self, id: CallId) {
        let Some(call) = self.call(id).cloned() else {
            return;
        };
        if call.state() == State::PendingApproval
            && let Some(hold) = &call.hold
            && let Some(original) = call
                .verdict
                .original
                .and_then(|id| self.loaded_call(id))
                .cloned()
        {
            self.edit(id, |call| call.learn_of(&original));
            // News takes the signatures away, so the first stage has its turn again.
            let told = self.call(id).and_then(|call| call.hold.as_ref());
            if hold.has_stages() && told.is_some_and(|told| told.digest != hold.digest) {
                self.reopen(id, "there is news of the call that it repeats");
            }
        }
    }

    /// It replaces any that the same person gave before, unless a stage's order may rest on that one.
    fn add_signature(&mut self, call: &Call, offer: Offer, by: &Actor, signers: &dyn Signers) {
        let Some(hold) = &call.hold else { return };
        let approvers = self.approvers(signers);
        let before = call.progress(approvers);
        let still_counts = |given: &Signature| {
            let mut counted = before.iter().flat_map(|one| &one.signatures);
            hold.has_stages() && counted.any(|one| std::ptr::eq(*one, given))
        };
        let kept = hold
            .signatures
            .iter()
            .filter(|given| !given.is_by_signer_of(&offer.signature) || still_counts(given));
        let signatures: Vec<_> = kept.chain([&offer.signature]).cloned().collect();
        let after = call.tally(&hold.requirements, &signatures, approvers);
        let turn = Turn::after(&before, &after, &hold.escalated_to, self.now);
        let opens_a_stage = !turn.newest.is_empty();

        self.edit(call.id, |call| {
            if let Some(hold) = &mut call.hold {
                hold.signatures = signatures;
                hold.turn = turn;
            }
        });
        let mut note = by.note();
        note.capacity.on_behalf_of = offer.signature.on_behalf_of;
        note.capacity.roles = offer.roles;
        note.capacity.stage = offer.stage;
        note.capacity.groups = offer.signature.groups;
        note.capacity.passkey = offer.signature.passkey;
        note.capacity.config = Some(signers.config_hash().into());
        if let Some(id) = &offer.signature.delegation {
            note.details.push(("delegation", self.redactor().clean(id)));
        }
        self.note(call.id, CallEvent::Signed, note);
        if opens_a_stage {
            self.tell_of_turn(call.id);
        }
    }

    /// A signature that stops counting takes a call back to its stage, whose people must then be told again.
    pub fn correct_turn(&mut self, id: CallId, signers: &dyn Signers) {
        let corrected = self
            .call(id)
            .and_then(|call| call.corrected_turn(self.approvers(signers)));
        let Some(turn) = corrected else { return };
        let has_news = !turn.newest.is_empty();
        self.edit(id, |call| {
            if let Some(hold) = &mut call.hold {
                hold.turn = turn;
            }
        });
        if has_news {
            self.reopen(
                id,
                "roles or delegations have changed, so it is another's turn",
            );
        }
    }

    fn reopen(&mut self, id: CallId, why: &'static str) {
        self.note(
            id,
            CallEvent::Reopened,
            Actor::with_note(GATEWAY, why).note(),
        );
        self.tell_of_turn(id);
    }

    fn approve_if_met(
        &mut self,
        id: CallId,
        by: &Actor,
        signers: &dyn Signers,
    ) -> Result<(), Refusal> {
        let call = self.existing(id)?;
        if !call
            .progress(self.approvers(signers))
            .iter()
            .all(Progress::is_met)
        {
            return Ok(());
        }
        let now = self.now;
        let note = EventNote::by(&by.name, Vec::new());
        self.advance(id, State::Approved, note, |call| {
            if let Some(hold) = &mut call.hold {
                hold.approved_at = Some(now);
            }
            call.sending.retry_at = Some(now);
            call.sending.delays = 0;
        });
        Ok(())
    }

    /// Records that further roles may sign, and tells them.
    pub(super) fn escalate(&mut self, id: CallId) {
        let now = self.now;
        let mut note = EventNote::gateway(Vec::new());
        self.edit(id, |call| {
            if let Some(hold) = &mut call.hold {
                hold.turn.escalate(now);
                hold.escalated_to.extend(hold.turn.newest.iter().cloned());
                note.capacity.roles = Vec::from_iter(hold.turn.newest.clone());
            }
        });
        note.comment = Some(format!("{} may sign too", note.capacity.roles.join(" or ")));
        self.note(id, CallEvent::Escalated, note);
    }

    /// Anyone with a say at any stage may reject, whoever's turn it is.
    pub fn reject(
        &mut self,
        id: CallId,
        terms: &Rejection,
        by: &Actor,
        signers: &dyn Signers,
    ) -> Result<Arc<Call>, Refusal> {
        let own = by.signature("", self.now);
        let standings = self
            .existing(id)?
            .standings(&own, self.approvers(signers))?;
        if terms.digest.is_some() {
            self.learn_of_original(id);
        }
        let call = self.existing(id)?;
        let (State::PendingApproval, Some(hold)) = (call.state(), &call.hold) else {
            return Err(not_pending(&call));
        };
        if let Some(digest) = &terms.digest {
            check_digest(hold, digest)?;
        }
        let mut note = by.note();
        note.capacity.on_behalf_of = standings
            .first()
            .and_then(|first| first.on_behalf_of.clone());
        if let Some(suggested) = terms.suggest {
            check_suggestion(&call, suggested)?;
            note.details
                .push(("suggested", self.redactor().clean(&suggested.to_string())));
        }
        let reason = by.reason.as_deref().unwrap_or("A person declined it.");
        self.advance(id, State::Rejected, note, |call| {
            call.verdict.rejection = Some(reason.into());
            call.verdict.suggested = terms.suggest;
        });
        self.existing(id)
    }
}

fn check_digest(hold: &Hold, digest: &str) -> Result<(), Refusal> {
    if hold.digest != digest {
        return Err(Code::DigestMismatch.because(
            "That is not this call's digest; it may have changed. Your decision did not count, and nothing has been paid. Look at the call again.",
        ));
    }
    Ok(())
}

fn check_suggestion(call: &Call, suggested: Money) -> Result<(), Refusal> {
    let why = match call.inputs.amount {
        None => "This call has no amount, so none can be suggested.".into(),
        Some(_) if suggested.minor <= 0 => "A suggested amount must be above zero.".into(),
        Some(Amount::Exact(asked)) if asked == suggested => {
            format!("{asked} is what was asked for. Approve it, or suggest another amount.")
        }
        Some(Amount::Exact(asked)) if asked.currency != suggested.currency => {
            format!(
                "The call is in {0}, so suggest an amount in {0}.",
                asked.currency.code()
            )
        }
        Some(Amount::Exact(asked)) if suggested.minor > asked.minor => {
            format!("{suggested} is more than the {asked} that was asked for.")
        }
        Some(_) => return Ok(()),
    };
    Err(Code::InvalidRequest.because(format!("{why} The call was not rejected.")))
}

fn not_pending(call: &Call) -> Refusal {
    let message = format!(
        "{} no longer waits, so your decision did not count. {}",
        call.id,
        call.outcome_words()
    );
    Refusal {
        sent: call.sending.sent,
        ..Code::NotPending.because(message)
    }
}
