//! The calls that this writer has started, as it sealed them, so that recording their replies need not open them.

use std::{collections::BTreeMap, sync::Arc};

use crate::domain::{
    call::{Call, CallId, State},
    seal::Sealed,
};

/// There is one for each send that is under way.
#[derive(Default)]
pub(super) struct RecentCalls(BTreeMap<CallId, Recent>);

pub(super) struct Recent {
    pub call: Arc<Call>,
    /// The copy is good only while the stored row has this stamp. Another replica may have changed it.
    pub stamp: Vec<u8>,
}

impl RecentCalls {
    pub fn note(&mut self, call: &Arc<Call>, sealed: &Sealed) {
        if call.state() == State::Executing {
            let recent = Recent {
                call: call.clone(),
                stamp: sealed.stamp().into(),
            };
            self.0.insert(call.id, recent);
        } else {
            self.0.remove(&call.id);
        }
    }

    pub fn take(&mut self, id: CallId) -> Option<Recent> {
        self.0.remove(&id)
    }
}
