//! What the probes and the metrics say of this process and its store.

use std::time::Duration;

use tokio::time::timeout;

use super::Gateway;
use crate::{
    domain::{
        call::{Code, Refusal, State},
        money::Sums,
    },
    store::{CallFilter, Store, StoreError},
    system::metrics::Readings,
};

/// How long a probe waits for the store.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// With less room than this on a SQLite store's disk, someone should make more.
pub const LOW_DISK_BYTES: u64 = 256 << 20;
const DISK_IS_FULL: &str = "The store cannot be written: its disk is full.";
/// How many unknown outcomes are added up.
const UNKNOWN_PAGES: usize = 4;
const UNKNOWN_PAGE_CALLS: usize = 500;

/// The calls whose outcome is unknown. Each counts in limits, and blocks its subject.
#[derive(Default)]
pub struct UnknownOutcomes {
    pub calls: usize,
    /// Those that the gateway will not send again, so that only a person or the provider's word can end them.
    pub stuck: usize,
    pub amount: Sums,
    /// There are more than were added up.
    pub has_more: bool,
}

pub async fn unknown_outcomes(store: &Store) -> Result<UnknownOutcomes, StoreError> {
    let mut filter = CallFilter {
        state: Some(State::OutcomeUnknown),
        limit: UNKNOWN_PAGE_CALLS,
        ..CallFilter::default()
    };
    let mut unknown = UnknownOutcomes::default();
    for _ in 0..UNKNOWN_PAGES {
        let (calls, next) = store.calls(&filter).await?;
        for call in calls {
            unknown.calls += 1;
            unknown.stuck += usize::from(call.ready_at().is_none());
            unknown.amount.add_amount(call.inputs.amount);
        }
        unknown.has_more = next.is_some();
        if next.is_none() {
            break;
        }
        filter.after = next;
    }
    Ok(unknown)
}

impl Gateway {
    /// The upstreams to which this process sends no writes just now, each with what completes "The upstream".
    pub(super) fn paused_upstreams(&self) -> Vec<(String, String)> {
        let live = self.live_config();
        let upstreams = live.upstreams.iter();
        upstreams
            .filter_map(|(name, upstream)| Some((name.clone(), upstream.pause()?.to_string())))
            .collect()
    }

    /// Whether a call could be recorded now. Trouble that another replica would have too is only a warning, since
    /// taking this one out of service would spread it.
    pub async fn check_ready(&self) -> Result<Vec<String>, Refusal> {
        if self.tasks.is_closed() {
            return Err(Code::Unavailable.because("The gateway is stopping."));
        }
        let why = match timeout(PROBE_TIMEOUT, self.store.urgent().probe()).await {
            Ok(Ok(())) if self.store.is_out_of_room() => DISK_IS_FULL,
            Ok(Ok(())) => return Ok(self.warnings().await),
            Ok(Err(error)) if error.is_disk_full() => DISK_IS_FULL,
            Ok(Err(_)) => "The store cannot be written. The gateway's log says why.",
            Err(_) => "The store cannot be written: it does not answer in time.",
        };
        Err(Code::Unavailable.because(why))
    }

    async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, why) in self.paused_upstreams() {
            warnings.push(format!("The upstream `{name}` {why}."));
        }
        if self
            .store
            .free_disk_bytes()
            .is_some_and(|free| free < LOW_DISK_BYTES)
        {
            warnings.push("The store's disk is nearly full.".into());
        }
        if let Ok(Ok(gauges)) = timeout(PROBE_TIMEOUT, self.store.gauges()).await {
            if gauges.unknown > 0 {
                warnings.push(format!("Unknown outcomes hold budget: {}.", gauges.unknown));
            }
            if gauges.stalled_replicas > 0 {
                warnings.push(format!(
                    "Other replicas have stalled: {}.",
                    gauges.stalled_replicas
                ));
            }
        }
        warnings
    }

    pub async fn readings(&self) -> Readings {
        let live = self.live_config();
        let store = &self.store;
        let mut readings = Readings {
            free_disk_bytes: store.free_disk_bytes(),
            ..Readings::default()
        };
        for (name, upstream) in &live.upstreams {
            readings
                .paused
                .push((name.clone(), upstream.pause().is_some().into()));
        }
        for (pool, bytes) in live.pools.used() {
            readings.buffered_bytes.push((pool.into(), bytes as i64));
        }
        // Whatever has not been read by then stays out, and `store_up` shows it.
        let from_store = async {
            readings.calls_uncounted = store.global().await?.calls_behind(&live.policy);
            let gauges = store.gauges().await?;
            readings.store = Some(gauges);
            readings.is_store_writable = !store.is_out_of_room()
                && (!store.is_failing() || store.urgent().probe().await.is_ok());
            // One scrape adds them up at a time.
            if gauges.unknown > 0 {
                let _turn = self.adding_up.lock().await;
                for (currency, minor) in unknown_outcomes(store).await?.amount.0 {
                    readings
                        .unknown_minor
                        .push((currency.code().into(), minor.try_into().unwrap_or(i64::MAX)));
                }
            }
            Ok::<(), StoreError>(())
        };
        timeout(PROBE_TIMEOUT, from_store).await.ok();
        readings
    }
}
