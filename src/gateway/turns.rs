//! A queue for each subject that has contention, inside one process. It saves work; the store keeps the promise.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Instant,
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Queues that nobody stands in are swept out when there are this many.
const SWEEP_AT: usize = 1024;

/// The queues in which calls on one subject wait for each other, so that they do not all read their
/// facts again each time one of them ends.
#[derive(Default)]
pub(super) struct Turns {
    /// A queue is a fair lock. It lives only while a call has it or waits for it.
    queues: parking_lot::Mutex<HashMap<QueueKey, Weak<Mutex<()>>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct QueueKey {
    upstream: String,
    subject: String,
}

impl Turns {
    /// Waits for the subject's turn, which lasts until the guard is dropped. `None` if it did not
    /// come by the deadline.
    pub async fn take(
        &self,
        upstream: &str,
        subject: &str,
        deadline: Instant,
    ) -> Option<OwnedMutexGuard<()>> {
        let queue = self.queue(upstream, subject);
        tokio::time::timeout_at(deadline.into(), queue.lock_owned())
            .await
            .ok()
    }

    fn queue(&self, upstream: &str, subject: &str) -> Arc<Mutex<()>> {
        let mut queues = self.queues.lock();
        if queues.len() >= SWEEP_AT {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let key = QueueKey {
            upstream: upstream.into(),
            subject: subject.into(),
        };
        let slot = queues.entry(key).or_default();
        if let Some(queue) = slot.upgrade() {
            return queue;
        }
        let queue = Arc::new(Mutex::new(()));
        *slot = Arc::downgrade(&queue);
        queue
    }
}
