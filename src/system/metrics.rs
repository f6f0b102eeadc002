//! What `/metrics` shows. Labels come from fixed sets or the configuration, never from a request.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Label<T> = [(&'static str, T); 1];

#[derive(Default)]
struct Metrics {
    records: Family<Label<String>, Counter>,
    notifications: Family<Label<&'static str>, Counter>,
    findings: Family<Label<String>, Gauge>,
    reload_failed: Gauge,
    certificate_expiry: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

pub struct Timer(LazyLock<Histogram>);

pub static READS: Timer = Timer::new();
pub static WRITES: Timer = Timer::new();
pub static COMMITS: Timer = Timer::new();

impl Timer {
    const fn new() -> Self {
        Self(LazyLock::new(|| {
            Histogram::new(exponential_buckets(0.001, 2.0, 16))
        }))
    }

    pub fn took(&self, time: Duration) {
        self.0.observe(time.as_secs_f64());
    }
}

pub fn recorded(events: impl Iterator<Item = String>) {
    let mut counts = std::collections::BTreeMap::<_, u64>::new();
    events.for_each(|event| *counts.entry(event).or_default() += 1);
    for (event, count) in counts {
        METRICS
            .records
            .get_or_create(&[("event", event)])
            .inc_by(count);
    }
}

pub fn reload_failed(failed: bool) {
    METRICS.reload_failed.set(failed.into());
}

/// `None` if it could not finish.
pub fn reconciled(upstream: &str, findings: Option<usize>) {
    METRICS
        .findings
        .get_or_create(&[("upstream", upstream.into())])
        .set(findings.map_or(-1, |count| count as i64));
}

pub fn notified(delivered: bool) {
    METRICS
        .notifications
        .get_or_create(&[("result", if delivered { "delivered" } else { "failed" })])
        .inc();
}

pub fn certificate_expires(at_ms: i64) {
    METRICS.certificate_expiry.set(at_ms / 1000);
}

/// Read from the store, and so the same on every replica.
#[derive(Clone, Copy)]
pub struct StoreGauges {
    pub waiting: i64,
    pub unknown: i64,
    pub freezes: i64,
}

pub fn render(gauges: Option<StoreGauges>) -> String {
    // An alert on an increase would miss the first event of a series that did not exist before it.
    drop(
        METRICS
            .records
            .get_or_create(&[("event", "call.alarm".into())]),
    );
    drop(METRICS.notifications.get_or_create(&[("result", "failed")]));
    let (mut registry, all) = (Registry::with_prefix("tillkeeper"), &*METRICS);
    registry.register(
        "records",
        "Audit records that this process committed",
        all.records.clone(),
    );
    registry.register(
        "notifications",
        "Tries to deliver a notification",
        all.notifications.clone(),
    );
    registry.register(
        "reconcile_findings",
        "What this process's last `reconcile` found, or -1 if it failed",
        all.findings.clone(),
    );
    registry.register(
        "reload_failed",
        "1 while the files on disk are refused",
        all.reload_failed.clone(),
    );
    registry.register(
        "certificate_expiry_seconds",
        "When the listeners' certificate expires, or 0",
        all.certificate_expiry.clone(),
    );
    registry.register(
        "read_seconds",
        "From a read's arrival to its answer",
        READS.0.clone(),
    );
    registry.register(
        "write_seconds",
        "From a write's arrival to its verdict or answer",
        WRITES.0.clone(),
    );
    registry.register(
        "commit_seconds",
        "One batch of the store, from lock to commit",
        COMMITS.0.clone(),
    );
    registry.register(
        "store_up",
        "1 if the store could be read",
        ConstGauge::new(i64::from(gauges.is_some())),
    );
    if let Some(StoreGauges {
        waiting,
        unknown,
        freezes,
    }) = gauges
    {
        registry.register(
            "calls_waiting",
            "Calls that wait for approval",
            ConstGauge::new(waiting),
        );
        registry.register(
            "calls_unknown",
            "Calls whose outcome is unknown",
            ConstGauge::new(unknown),
        );
        registry.register("freezes", "Freezes that stand", ConstGauge::new(freezes));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}
