//! The calls that this writer has started, as it sealed them, so that recording their replies need not open them.

use std::{collections::BTreeMap, sync::Arc};

use crate::domain::{
    call::{Call, CallId, State},
    seal::Sealed,
    time::Time,
};

/// There is at most one for each send that this process has under way.
#[derive(Default)]
pub(super) struct RecentCalls(BTreeMap<CallId, Recent>);

pub(super) struct Recent {
    pub call: Arc<Call>,
    /// The copy is good only while the stored row has this stamp. Another replica may have changed it.
    pub stamp: Vec<u8>,
}

impl RecentCalls {
    /// Keeps a call that is being written at `now`, if that is when it starts.
    pub fn note(&mut self, call: &Arc<Call>, sealed: &Sealed, now: Time) {
        if call.state() == State::Executing && call.sending.started_at == Some(now) {
            let recent = Recent {
                call: call.clone(),
                stamp: sealed.stamp().into(),
            };
            self.0.insert(call.id, recent);
        } else {
            self.0.remove(&call.id);
        }
    }

    /// Drops those whose end was never recorded here.
    pub fn forget_overdue(&mut self, now: Time) {
        self.0
            .retain(|_, recent| recent.call.sending.lease_until > Some(now));
    }

    pub fn take(&mut self, id: CallId) -> Option<Recent> {
        self.0.remove(&id)
    }
}
