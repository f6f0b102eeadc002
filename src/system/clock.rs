//! The one place that reads the wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::{
    domain::time::{Time, millis},
    system::faults,
};

static BEHIND_MS: std::sync::atomic::AtomicI64 = std::sync::atomic::AtomicI64::new(0);

/// Only the demo does this, so that its history is made by real calls.
pub fn turn_back(by: std::time::Duration) {
    BEHIND_MS.store(millis(by), std::sync::atomic::Ordering::Relaxed);
}

#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn now() -> Time {
    faults::test_time().unwrap_or_else(|| {
        Time(
            millis(
                SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default(),
            ) - BEHIND_MS.load(std::sync::atomic::Ordering::Relaxed),
        )
    })
}
