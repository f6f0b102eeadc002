//! Queues an agent's callbacks with the change that ends their call, so none is lost and none is early.

use std::sync::Arc;

use super::{Notification, WorkingSet};
use crate::domain::call::{Call, CallEvent, CallId, State, Tag};

/// The outbox's channel for the callbacks of the agent with this id. No entry of `notify` hashes three texts.
pub fn callback_channel(agent_id: &str) -> i64 {
    Tag::of(&["callbacks".into(), "agent".into(), agent_id.into()]).index()
}

impl WorkingSet {
    /// Adds the callback of a retry, if the call is still open and has room for it. Returns the call as it then is.
    pub fn add_callback(&mut self, id: CallId, url: String) -> Option<Arc<Call>> {
        if self.call(id)?.state().is_open() {
            self.edit(id, |call| {
                call.callbacks.add(url);
                call.callbacks.are_awaited = true;
            });
        }
        self.call(id).cloned()
    }

    /// For a call whose end was recorded so late that its agent may have been told that the outcome is unknown.
    pub fn call_back_anyway(&mut self, id: CallId) {
        let is_untold =
            |call: &Arc<Call>| !call.callbacks.is_empty() && !call.callbacks.are_awaited;
        if !self.call(id).is_some_and(is_untold) {
            return;
        }
        if let Some(mut call) = self.take_out(id) {
            let changed = Arc::make_mut(&mut call);
            changed.callbacks.are_awaited = true;
            self.queue_callbacks(changed);
            self.put_back(call);
        }
    }

    /// Follows a call into its new state. The URLs outlast its end, since a late proof or a renewal may end it again.
    pub(super) fn queue_callbacks(&mut self, call: &mut Call) {
        if call.callbacks.is_empty() {
            return;
        }
        let state = call.state();
        if state.is_open() {
            call.callbacks.are_awaited |= state != State::Executing;
            return;
        }
        if !call.callbacks.are_awaited {
            return;
        }
        let channel = callback_channel(call.inputs.agent_id());
        // What is posted is read from the call at delivery.
        let bare = Notification::new(call, CallEvent::Became(state), self.now).without_details();
        for url in call.callbacks.urls() {
            let callback = Notification {
                callback: Some(url.clone()),
                ..bare.clone()
            };
            self.changes.notifications.push((channel, callback));
        }
    }
}
