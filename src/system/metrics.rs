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

/// A histogram of how long one kind of work takes.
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

/// Counts committed audit records, by event.
pub fn recorded(events: impl Iterator<Item = String>) {
    let mut counts = std::collections::BTreeMap::<_, u64>::new();
    for event in events {
        *counts.entry(event).or_default() += 1;
    }
    for (event, count) in counts {
        METRICS
            .records
            .get_or_create(&[("event", event)])
            .inc_by(count);
    }
}

/// Shows that the files on disk are refused, until [`reload_succeeded`].
pub fn reload_failed() {
    METRICS.reload_failed.set(1);
}

pub fn reload_succeeded() {
    METRICS.reload_failed.set(0);
}

/// Shows how many findings an upstream's last `reconcile` had: `None` if it could not finish.
pub fn reconciled(upstream: &str, findings: Option<usize>) {
    METRICS
        .findings
        .get_or_create(&[("upstream", upstream.into())])
        .set(findings.map_or(-1, |count| count as i64));
}

pub fn notification_delivered() {
    METRICS
        .notifications
        .get_or_create(&[("result", "delivered")])
        .inc();
}

pub fn notification_failed() {
    METRICS
        .notifications
        .get_or_create(&[("result", "failed")])
        .inc();
}

pub fn certificate_expires(at_ms: i64) {
    METRICS.certificate_expiry.set(at_ms / 1000);
}

/// The counts that are read from the store, and so are the same on every replica.
#[derive(Clone, Copy)]
pub struct StoreGauges {
    pub waiting: i64,
    pub unknown: i64,
    pub freezes: i64,
}

/// The text of `/metrics`. `gauges` is `None` if the store could not be read.
pub fn render(gauges: Option<StoreGauges>) -> String {
    create_alerting_series();
    let mut registry = Registry::with_prefix("tillkeeper");
    register_process_metrics(&mut registry);
    register_store_gauges(&mut registry, gauges);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}

/// An alert on an increase would miss the first event of a series that did not exist before it.
fn create_alerting_series() {
    METRICS
        .records
        .get_or_create(&[("event", "call.alarm".into())])
        .inc_by(0);
    METRICS
        .notifications
        .get_or_create(&[("result", "failed")])
        .inc_by(0);
}

fn register_process_metrics(registry: &mut Registry) {
    let all = &*METRICS;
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
}

fn register_store_gauges(registry: &mut Registry, gauges: Option<StoreGauges>) {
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
}
