//! The queue of calls that the worker is to send. One that cannot go on is parked behind what stops it, and costs
//! nothing until that ends.

use std::sync::Arc;

use super::{ReadSet, WorkingSet, sending::Blocker};
use crate::domain::call::{Call, CallId, State, Tagger, Tags};

/// What a parked call waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Any freeze.
    Freeze,
    /// The call with this number, which is in flight on the same subject.
    Call(i64),
}

impl ReadSet {
    /// What [`WorkingSet::ready`] reads.
    pub fn readiness(call: &Call, tagger: &Tagger) -> Self {
        Self {
            subjects: Tags::subjects_of(tagger, &call.inputs),
            ..Self::of(call)
        }
    }
}

impl WorkingSet {
    /// The call and the store's version, if the call is due to be sent and nothing stands in its way. `seen` is the
    /// call as the worker read it.
    pub fn ready(&mut self, seen: &Call) -> Option<(Arc<Call>, i64)> {
        let call = self.due_to_be_sent(seen.id)?;
        if call.state() == State::Approved
            && let Some(Blocker::InFlight(other)) = self.blocker(&seen.inputs, None)
        {
            self.park_behind(call.id, &other);
            return None;
        }
        Some((call, self.global.version))
    }

    /// The call, if its time has come and it is not frozen.
    pub(super) fn due_to_be_sent(&mut self, id: CallId) -> Option<Arc<Call>> {
        let call = self.call(id)?.clone();
        if call.ready_at().is_none_or(|ready| ready > self.now) {
            self.mend_unless_changed(id);
            return None;
        }
        if self.is_frozen(&call.inputs) {
            self.park_for_freeze(id);
            return None;
        }
        Some(call)
    }

    /// For a call that the plain columns said was due. Unless its deadline has just been applied, they are wrong.
    pub fn mend_unless_changed(&mut self, id: CallId) {
        if !self.changes.calls.contains(&id) {
            self.rewrite(id);
        }
    }

    pub(super) fn park_for_freeze(&mut self, id: CallId) {
        self.changes.parked.insert(id, Obstacle::Freeze);
    }

    /// The other call is marked, so that the end of any call that nobody waits for costs no look at the queue.
    pub(super) fn park_behind(&mut self, id: CallId, other: &Call) {
        if !other.sending.is_waited_for {
            self.edit(other.id, |other| other.sending.is_waited_for = true);
        }
        self.changes.parked.insert(id, Obstacle::Call(other.number));
    }
}
