//! Small steps in the background, so that no call has to wait for them: counting stored calls for a new policy,
//! checkpointing SQLite, and retention.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{
    retention::{BETWEEN_READINGS, SWEEP_EVERY, Sweeper},
    trouble::Trouble,
};
use crate::{
    gateway::Gateway,
    store::{Outage, StoreError},
};

const POLL: Duration = Duration::from_millis(200);
/// Between steps while there is more to do, so that live calls get the lock too.
const PAUSE: Duration = Duration::from_millis(5);
/// The count rests this many times as long as a page took, so that most calls meet no page.
const REST_FACTOR: u32 = 2;
const MAX_REST: Duration = Duration::from_secs(1);

pub async fn run(gateway: Arc<Gateway>) {
    let store = &gateway.store;
    let mut checkpointing = Trouble::new("checkpointing the store");
    let mut sweeping = Trouble::new("applying `retention`");
    let mut sweeper = Sweeper::new(BETWEEN_READINGS);
    loop {
        let retention = gateway.live_config().config.retention;
        checkpointing.check(store.checkpoint_wal().await);
        let swept = timeout(SWEEP_EVERY, sweeper.step(store, retention)).await;
        let has_more =
            sweeping.check(swept.unwrap_or_else(|_| Err(Outage::Timeout.into()))) == Some(true);
        sleep(if has_more { PAUSE } else { POLL }).await;
    }
}

/// Every process counts for its own policy. Calls that replicas with other files make leave it behind again.
pub async fn keep_counted(gateway: Arc<Gateway>) {
    let mut trouble = Trouble::new("counting stored calls for the policy");
    loop {
        let began = Instant::now();
        let is_done = trouble.check(count_if_behind(&gateway).await) != Some(false);
        let rest = (began.elapsed() * REST_FACTOR).min(MAX_REST);
        sleep(if is_done { POLL } else { rest }).await;
    }
}

/// Returns whether nothing is left to count.
async fn count_if_behind(gateway: &Gateway) -> Result<bool, StoreError> {
    let policy = gateway.live_config().policy.clone();
    if gateway.store.global().await?.calls_behind(&policy) == 0 {
        return Ok(true);
    }
    gateway.count_a_page(&policy).await
}
