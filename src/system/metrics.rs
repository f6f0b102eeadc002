//! What `/metrics` shows. Labels come from fixed sets or the configuration, never from a request.

use std::{
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tracing_appender::non_blocking::ErrorCounter;

type Label<T> = [(&'static str, T); 1];

#[derive(Default)]
struct Metrics {
    records: Family<Label<String>, Counter>,
    notifications: Family<Label<&'static str>, Counter>,
    findings: Family<Label<String>, Gauge>,
    reload_failed: Gauge,
    certificate_expiry: Gauge,
    store_failures: Family<Label<&'static str>, Counter>,
    replicas_cut_off: Counter,
    rate_limited: Family<Label<String>, Counter>,
    throttled: Family<Label<String>, Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

static DROPPED_LINES: OnceLock<ErrorCounter> = OnceLock::new();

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

pub fn store_failed(is_disk_full: bool) {
    let cause = if is_disk_full { "disk_full" } else { "other" };
    METRICS
        .store_failures
        .get_or_create(&[("cause", cause)])
        .inc();
}

pub fn peer_cut_off() {
    METRICS.replicas_cut_off.inc();
}

pub fn rate_limited(agent: &str, count: u64) {
    METRICS
        .rate_limited
        .get_or_create(&[("agent", agent.into())])
        .inc_by(count);
}

pub fn throttled_by(upstream: &str) {
    METRICS
        .throttled
        .get_or_create(&[("upstream", upstream.into())])
        .inc();
}

pub fn count_dropped_lines_by(counter: ErrorCounter) {
    DROPPED_LINES.get_or_init(|| counter);
}

/// The counts that are read from the store, and so are the same on every replica.
#[derive(Clone, Copy)]
pub struct StoreGauges {
    pub waiting: i64,
    pub unknown: i64,
    pub queued: i64,
    pub freezes: i64,
    pub stalled_replicas: i64,
}

/// What is looked up for each scrape.
#[derive(Default)]
pub struct Readings {
    /// `None` if the store could not be read.
    pub store: Option<StoreGauges>,
    pub is_store_writable: bool,
    pub free_disk_bytes: Option<u64>,
    pub calls_uncounted: i64,
    /// By currency.
    pub unknown_minor: Vec<(String, i64)>,
    /// By upstream.
    pub paused: Vec<(String, i64)>,
    /// By pool.
    pub buffered_bytes: Vec<(String, i64)>,
}

/// The text of `/metrics`.
pub fn render(readings: Readings) -> String {
    create_alerting_series(&readings);
    let mut registry = Registry::with_prefix("tillkeeper");
    register_process_metrics(&mut registry);
    register_trouble_counters(&mut registry);
    register_store_gauges(&mut registry, &readings);
    register_labelled_gauges(&mut registry, readings);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}

/// An alert on an increase would miss the first event of a series that did not exist before it.
fn create_alerting_series(readings: &Readings) {
    for (upstream, _) in &readings.paused {
        METRICS
            .throttled
            .get_or_create(&[("upstream", upstream.clone())])
            .inc_by(0);
    }
    METRICS
        .records
        .get_or_create(&[("event", "call.alarm".into())])
        .inc_by(0);
    METRICS
        .notifications
        .get_or_create(&[("result", "failed")])
        .inc_by(0);
    for cause in ["disk_full", "other"] {
        METRICS
            .store_failures
            .get_or_create(&[("cause", cause)])
            .inc_by(0);
    }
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

fn register_trouble_counters(registry: &mut Registry) {
    let all = &*METRICS;
    registry.register(
        "store_failures",
        "Transactions that the store failed",
        all.store_failures.clone(),
    );
    registry.register(
        "replicas_cut_off",
        "Replicas that this one cut off, because they stalled with the store's lock",
        all.replicas_cut_off.clone(),
    );
    registry.register(
        "rate_limited",
        "Requests that were refused as `rate_limited`",
        all.rate_limited.clone(),
    );
    registry.register(
        "upstream_throttled",
        "Answers that were a 429, or had `Retry-After`",
        all.throttled.clone(),
    );
    let dropped = DROPPED_LINES.get().map_or(0, ErrorCounter::dropped_lines);
    registry.register(
        "log_lines_dropped",
        "Lines that were dropped because standard error was not read",
        ConstCounter::new(dropped as u64),
    );
}

fn register_store_gauges(registry: &mut Registry, readings: &Readings) {
    let mut gauge =
        |name: &str, help: &str, value: i64| registry.register(name, help, ConstGauge::new(value));
    let is_up = readings.store.is_some() && readings.is_store_writable;
    gauge(
        "store_up",
        "1 if the store can be read and written",
        is_up.into(),
    );
    if let Some(bytes) = readings.free_disk_bytes {
        gauge(
            "store_free_bytes",
            "The room that is left on a SQLite store's disk",
            bytes.try_into().unwrap_or(i64::MAX),
        );
    }
    if let Some(store) = readings.store {
        gauge(
            "calls_waiting",
            "Calls that wait for approval",
            store.waiting,
        );
        gauge(
            "calls_unknown",
            "Calls whose outcome is unknown",
            store.unknown,
        );
        gauge(
            "calls_queued",
            "Calls that the worker has yet to send, or to send again",
            store.queued,
        );
        gauge(
            "calls_uncounted",
            "Stored calls that this process's policy has yet to count",
            readings.calls_uncounted,
        );
        gauge("freezes", "Freezes that stand", store.freezes);
        gauge(
            "replicas_stalled",
            "Servers that are connected to the store and do nothing",
            store.stalled_replicas,
        );
    }
}

fn register_labelled_gauges(registry: &mut Registry, readings: Readings) {
    let mut gauges = |name: &str, help: &str, label: &'static str, values: Vec<(String, i64)>| {
        let family = Family::<Label<String>, Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key)]).set(value);
        }
        registry.register(name, help, family);
    };
    gauges(
        "unknown_minor",
        "The money that unknown outcomes hold in limits, in minor units",
        "currency",
        readings.unknown_minor,
    );
    gauges(
        "upstream_paused",
        "1 while this process sends it no writes",
        "upstream",
        readings.paused,
    );
    gauges(
        "buffered_bytes",
        "What is in use of `bounds.memory`",
        "pool",
        readings.buffered_bytes,
    );
}
