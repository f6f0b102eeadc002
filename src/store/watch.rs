//! Lets a request wait for a call to change. Commits in this process wake it at once; other replicas' are polled for.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{Store, StoreError};
use crate::domain::{
    call::{Call, CallId, State},
    time::Time,
};

const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Watchers {
    calls: Mutex<HashMap<CallId, watch::Sender<()>>>,
    work: Notify,
}

impl Watchers {
    pub fn notify<'c>(&self, changed: impl Iterator<Item = &'c Arc<Call>>, now: Time) {
        let calls = self.calls.lock();
        for call in changed {
            if let Some(watcher) = calls.get(&call.id) {
                watcher.send_replace(());
            }
            if call.state() == State::Approved && call.due_at().is_some_and(|due| due <= now) {
                self.work.notify_one();
            }
        }
    }
}

struct Watch<'w> {
    watchers: &'w Watchers,
    id: CallId,
    receiver: watch::Receiver<()>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut calls = self.watchers.calls.lock();
        if calls
            .get(&self.id)
            .is_some_and(|sender| sender.receiver_count() <= 1)
        {
            calls.remove(&self.id);
        }
        // Leave while the lock is held, or two that leave together would each see the other.
        self.receiver = watch::channel(()).1;
    }
}

impl Store {
    /// The call once `done` holds, or as it stands at the deadline.
    pub async fn wait_for(
        &self,
        id: CallId,
        deadline: Instant,
        done: impl Fn(&Call) -> bool,
    ) -> Result<Option<Arc<Call>>, StoreError> {
        let watchers = &self.shared.watchers;
        let receiver = watchers.calls.lock().entry(id).or_default().subscribe();
        let mut watch = Watch {
            watchers,
            id,
            receiver,
        };
        loop {
            let call = self.call(id).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || call.as_deref().is_none_or(&done) {
                return Ok(call);
            }
            let pause = if self.is_shared() {
                left.min(POLL)
            } else {
                left
            };
            tokio::time::timeout(pause, watch.receiver.changed())
                .await
                .ok();
        }
    }

    /// Returns when a call has been approved in this process.
    pub async fn work_arrived(&self) {
        self.shared.watchers.work.notified().await;
    }
}
