//! Small steps in the background, so that no call has to wait for them: counting stored calls for a new policy,
//! checkpointing SQLite, and retention.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{
    retention::{BETWEEN_READINGS, SWEEP_EVERY, Sweeper},
    trouble::Trouble,
};
use crate::{gateway::Gateway, store::Outage};

const POLL: Duration = Duration::from_millis(200);
/// Between steps while there is more to do, so that live calls get the lock too.
const PAUSE: Duration = Duration::from_millis(5);

pub async fn run(gateway: Arc<Gateway>) {
    let store = &gateway.store;
    let mut counting = Trouble::new("counting stored calls for the policy");
    let mut checkpointing = Trouble::new("checkpointing the store");
    let mut sweeping = Trouble::new("applying `retention`");
    let mut counted_for = Weak::new();
    let mut sweeper = Sweeper::new(BETWEEN_READINGS);
    loop {
        let live = gateway.live_config();
        let mut has_more = false;

        if !counted_for.ptr_eq(&Arc::downgrade(&live.policy)) {
            match counting.check(gateway.catch_up(&live.policy).await) {
                Some(true) => counted_for = Arc::downgrade(&live.policy),
                Some(false) => has_more = true,
                None => {}
            }
        }
        checkpointing.check(store.checkpoint_wal().await);
        let swept = timeout(SWEEP_EVERY, sweeper.step(store, live.config.retention)).await;
        has_more |=
            sweeping.check(swept.unwrap_or_else(|_| Err(Outage::Timeout.into()))) == Some(true);
        sleep(if has_more { PAUSE } else { POLL }).await;
    }
}
