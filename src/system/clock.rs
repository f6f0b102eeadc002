//! The one place that reads the wall clock. Other layers read it through `Time::now`.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use super::faults;

static FIRST_READING: LazyLock<Instant> = LazyLock::new(Instant::now);
static BEHIND_MS: AtomicI64 = AtomicI64::new(0);

/// Makes the clock run behind. Only the demo does this, so that its history is made by real calls.
pub fn turn_back(by: Duration) {
    BEHIND_MS.store(milliseconds(by), Ordering::Relaxed);
}

/// Milliseconds since the epoch.
#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn now_ms() -> i64 {
    if let Some((set_by_test, _)) = faults::test_clocks() {
        return set_by_test;
    }
    let since_epoch = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or(Duration::ZERO);
    milliseconds(since_epoch) - BEHIND_MS.load(Ordering::Relaxed)
}

/// Milliseconds on a clock that nobody can set, from no particular start. `None` if a test sets only the wall clock,
/// which then has nothing to be held against.
pub fn steady_ms() -> Option<i64> {
    match faults::test_clocks() {
        Some((_, set_by_test)) => set_by_test,
        None => Some(milliseconds(FIRST_READING.elapsed()) - BEHIND_MS.load(Ordering::Relaxed)),
    }
}

fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Microseconds by which requests are paced. Like [`steady_ms`], but it follows whichever clock a test sets.
pub fn pace_us() -> i64 {
    match faults::test_clocks() {
        Some((wall, steady)) => steady.unwrap_or(wall).saturating_mul(1000),
        None => i64::try_from(FIRST_READING.elapsed().as_micros()).unwrap_or(i64::MAX),
    }
}

/// Sleeps until [`pace_us`] may have moved on by `time`. A test can move it at any moment.
pub async fn sleep_for_pace(time: Duration) {
    let longest = match faults::test_clocks() {
        Some(_) => Duration::from_millis(10),
        None => time,
    };
    tokio::time::sleep(time.min(longest)).await;
}

/// How long it is from `now` to `time`, both of [`pace_us`].
pub fn until(time: i64, now: i64) -> Duration {
    Duration::from_micros(u64::try_from(time.saturating_sub(now)).unwrap_or(0))
}

pub fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}
