//! Tells the log and the store when this process pauses an upstream, and when it goes on again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::trouble::Trouble;
use crate::{
    gateway::Gateway,
    policy::admit::{Pause, ReadSet},
};

const POLL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub async fn run(gateway: Arc<Gateway>) {
    let process = rand::random();
    let is_alone = !gateway.store.is_shared();
    let mut trouble = Trouble::new("noting which upstreams are paused");
    let mut logged = Vec::new();
    // `None` at first, so that what an earlier process noted is cleared.
    let mut noted: Option<(Vec<String>, Instant)> = None;
    loop {
        let paused = gateway.paused_upstreams();
        let names: Vec<_> = paused.iter().map(|(name, _)| name.clone()).collect();
        for (name, why) in paused.iter().filter(|(name, _)| !logged.contains(name)) {
            tracing::warn!("the upstream `{name}` {why}");
        }
        for name in logged.iter().filter(|name| !names.contains(name)) {
            tracing::info!("the upstream `{name}` gets writes again");
        }
        logged.clone_from(&names);

        let is_current = noted.as_ref().is_some_and(|(known, since)| {
            *known == names && (names.is_empty() || since.elapsed() < Pause::RENEW_EVERY)
        });
        if !is_current {
            let store = gateway.store.urgent();
            let saved = store.transact(ReadSet::default(), move |set| {
                set.note_pauses(process, is_alone, &paused)
            });
            match trouble.check(saved.await) {
                Some(()) => noted = Some((names, Instant::now())),
                None => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
