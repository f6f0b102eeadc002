//! Small steps in the background, so that no call has to wait for them: counting stored calls for a new policy,
//! checkpointing SQLite, and retention.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{retention, trouble::Trouble};
use crate::{
    domain::time::Time,
    gateway::Gateway,
    policy::{Policy, admit::ReadSet},
    store::{Outage, Store, StoreError},
};

const POLL: Duration = Duration::from_millis(200);
/// Between steps while there is more to do, so that live calls get the lock too.
const PAUSE: Duration = Duration::from_millis(5);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub async fn run(gateway: Arc<Gateway>) {
    let store = &gateway.store;
    let mut counting = Trouble::new("counting stored calls for the policy");
    let mut checkpointing = Trouble::new("checkpointing the store");
    let mut sweeping = Trouble::new("applying `retention`");
    let mut counted_for = String::new();
    let mut next_sweep = Time(0);
    loop {
        let live = gateway.live_config();
        let now = Time::now();
        let mut has_more = false;

        if counted_for != live.policy.hash {
            match counting.check(catch_up(store, live.policy.clone()).await) {
                Some(true) => counted_for.clone_from(&live.policy.hash),
                Some(false) => has_more = true,
                None => {}
            }
        }
        checkpointing.check(store.checkpoint_wal().await);
        if now >= next_sweep {
            let swept = timeout(
                SWEEP_EVERY,
                retention::sweep(store, live.config.retention, now),
            )
            .await;
            if sweeping.check(swept.unwrap_or_else(|_| Err(Outage::Timeout.into()))) == Some(true) {
                has_more = true;
            } else {
                next_sweep = now + SWEEP_EVERY;
            }
        }
        sleep(if has_more { PAUSE } else { POLL }).await;
    }
}

/// Counts one more page of stored calls. Returns whether none remain.
async fn catch_up(store: &Store, policy: Arc<Policy>) -> Result<bool, StoreError> {
    let read_set = ReadSet {
        policy: Some(policy.clone()),
        ..ReadSet::default()
    };
    store
        .transact(read_set, move |set| set.has_caught_up(&policy))
        .await
}
