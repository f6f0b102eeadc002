//! A queue for each subject that has contention, inside one process. It saves work; the store keeps the promise.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Instant,
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Queues that nobody stands in are swept out when there are this many.
const SWEEP_AT: usize = 1024;

#[derive(Default)]
pub(super) struct Turns(parking_lot::Mutex<HashMap<(String, String), Queue>>);

type Queue = Weak<Mutex<()>>;

impl Turns {
    /// `None` if the turn did not come by the deadline.
    pub async fn take(
        &self,
        upstream: &str,
        subject: &str,
        deadline: Instant,
    ) -> Option<OwnedMutexGuard<()>> {
        let queue = {
            let mut queues = self.0.lock();
            if queues.len() >= SWEEP_AT {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let slot = queues.entry((upstream.into(), subject.into())).or_default();
            let queue = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&queue);
            queue
        };
        tokio::time::timeout_at(deadline.into(), queue.lock_owned())
            .await
            .ok()
    }
}
