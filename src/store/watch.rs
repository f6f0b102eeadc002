//! Lets a request wait for a call to change. Commits wake it: this process's at once, and other replicas' through
//! PostgreSQL's `NOTIFY`.

use std::{collections::HashMap, time::Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    domain::call::{CallId, State},
    policy::admit::{Changes, WorkingSet},
};

pub(super) const CHANNEL: &str = "tillkeeper";
/// A notification holds under 8,000 bytes.
const IDS_IN_A_NOTIFICATION: usize = 150;
/// The word that says that the queue has a call to send.
const WORK: &str = "work";

/// What a commit did that someone may be waiting for.
#[derive(Default)]
pub(super) struct News {
    changed: Vec<CallId>,
    has_work: bool,
}

impl News {
    pub fn of(set: &WorkingSet, changes: &Changes) -> Self {
        let mut news = Self {
            changed: Vec::new(),
            has_work: !changes.lifted.is_empty(),
        };
        for call in changes.calls.iter().filter_map(|id| set.loaded_call(*id)) {
            let is_ready = call.ready_at().is_some_and(|ready| ready <= set.now);
            news.has_work |= is_ready && call.state() == State::Approved;
            // Nobody can have been waiting for a call that has only just arrived.
            if call.steps > 1 {
                news.changed.push(call.id);
            }
        }
        news
    }

    /// Statements that tell the other replicas. Ids are plain letters and digits.
    pub fn notify_sql(&self) -> String {
        let mut words: Vec<_> = self.changed.iter().map(CallId::to_string).collect();
        if self.has_work {
            words.push(WORK.into());
        }
        let statement = |words: &[String]| format!("NOTIFY {CHANNEL}, '{}'; ", words.join(" "));
        words.chunks(IDS_IN_A_NOTIFICATION).map(statement).collect()
    }

    /// Reads one notification.
    pub fn read(payload: &str) -> Self {
        let words = payload.split(' ');
        Self {
            has_work: words.clone().any(|word| word == WORK),
            changed: words.filter_map(|word| word.parse().ok()).collect(),
        }
    }
}

#[derive(Default)]
pub(super) struct Watchers {
    calls: Mutex<HashMap<CallId, watch::Sender<()>>>,
    pub work: Notify,
}

impl Watchers {
    pub fn wake(&self, news: &News) {
        let calls = self.calls.lock();
        for watcher in news.changed.iter().filter_map(|id| calls.get(id)) {
            watcher.send_replace(());
        }
        if news.has_work {
            self.work.notify_one();
        }
    }

    /// For when notifications may have been missed.
    pub fn wake_all(&self) {
        for watcher in self.calls.lock().values() {
            watcher.send_replace(());
        }
    }

    pub fn watch(&self, id: CallId) -> Watch<'_> {
        Watch {
            watchers: self,
            id,
            receiver: self.calls.lock().entry(id).or_default().subscribe(),
        }
    }
}

pub(super) struct Watch<'w> {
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

impl Watch<'_> {
    /// Returns when the call may have changed, or at the deadline.
    pub async fn changed(&mut self, deadline: Instant) {
        tokio::time::timeout_at(deadline.into(), self.receiver.changed())
            .await
            .ok();
    }
}
