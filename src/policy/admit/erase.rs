//! Erases what retention has run out on, or what a customer has asked to have erased.

use std::sync::Arc;

use super::WorkingSet;
use crate::{
    domain::{
        call::{Call, CallId, Callbacks, Erased},
        time::Time,
    },
    policy::decide::party_tag,
};

impl WorkingSet {
    /// Unlike retention, this may come within a limit's window. So the call keeps what a changed limit needs to count it.
    pub fn erase_on_request(&mut self, id: CallId) {
        let Some(call) = self.call(id).filter(|call| call.ended_at.is_some()) else {
            return;
        };
        let party = call
            .inputs
            .customer
            .as_ref()
            .or(call.inputs.subject.as_ref());
        if let Some(tag) = party.map(|party| party_tag(party, &self.tagger)) {
            self.edit(id, |call| call.erased_party = Some(tag));
        }
        self.erase(id, Erased::Details, Time::NEVER);
    }

    /// Erases the request, or the details too, of a call that ended by `cutoff`.
    pub fn erase(&mut self, id: CallId, level: Erased, cutoff: Time) {
        let Some(call) = self.call(id) else { return };
        if call.ended_at.is_some_and(|ended| ended <= cutoff) && call.erased < level {
            self.changes.erased.push(id);
            self.edit(id, |call| {
                call.erased = level;
                call.callbacks = Callbacks::default();
                if level == Erased::Details {
                    erase_details(call);
                }
            });
        }
        // If the plain columns named it wrongly, they would otherwise name it again at every sweep.
        self.rewrite(id);
    }
}

pub(super) fn erase_details(call: &mut Call) {
    call.inputs = Arc::new(call.inputs.without_details());
    call.verdict.rejection = None;
    call.tags.customer = None;
    call.tags.more_customers.clear();
    call.tags.reference = None;
    for event in &mut call.history {
        event.comment = None;
    }
    // An expression's error may quote a value.
    for cause in &mut call.verdict.causes {
        Arc::make_mut(cause).note = None;
    }
    if let Some(hold) = &mut call.hold {
        hold.changes.clear();
        for signature in &mut hold.signatures {
            signature.comment = None;
        }
    }
}
