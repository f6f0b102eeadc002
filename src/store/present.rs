//! The time of a transaction.

use std::time::Duration;

use crate::{
    domain::{
        clock_watch::{ClockNews, ClockWatch},
        time::Time,
    },
    system::{clock, faults},
};

/// The present, and how far ahead of the truth it may be. PostgreSQL gives its own time, since replicas' clocks differ.
pub(super) fn read(watch: &mut ClockWatch, database_time: Option<Time>) -> (Time, Duration) {
    let wall = match database_time {
        Some(time) if faults::test_clocks().is_none() => time,
        _ => Time::now(),
    };
    let Some(steady_ms) = clock::steady_ms() else {
        return (wall, Duration::ZERO);
    };
    let present = watch.read(wall, steady_ms);
    match present.news {
        Some(ClockNews::Jumped(by_ms)) => tracing::warn!(
            "the clock jumped by {} s, to {wall}; nothing is forgotten or erased by it unless it stays so for an hour",
            by_ms / 1000
        ),
        Some(ClockNews::Returned) => tracing::warn!("the clock is back where it was, at {wall}"),
        Some(ClockNews::Believed) => {
            tracing::warn!("the clock has kept its new time for an hour, and is now believed");
        }
        None => {}
    }
    let doubt_ms = present.latest.0.abs_diff(present.earliest.0);
    (present.latest, Duration::from_millis(doubt_ms))
}
