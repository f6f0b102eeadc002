//! Says what is too old to keep, and has the store erase it.

use std::time::{Duration, Instant};

use crate::{
    domain::{
        audit::{AuditEvent, GATEWAY, Line},
        call::Erased,
        clock_watch::{BELIEVED_AFTER, TOLERANCE},
        time::{Time, millis},
    },
    policy::{admit::ReadSet, config::Retention},
    store::{Store, StoreError},
    system::clock,
};

const CALLS_AT_ONCE: usize = 200;
/// Beyond the first, they may have this many bytes between them.
const BYTES_AT_ONCE: usize = 1 << 20;
/// After this long a notification is dropped, and the log says so.
const NOTIFICATIONS_KEPT: Duration = Duration::from_secs(7 * 86_400);

pub const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How far apart the two readings of the clock lie that a sweep goes by.
pub const BETWEEN_READINGS: Duration = Duration::from_secs(4);

/// Decides when to sweep, and by what time. What is erased cannot come back, so one reading of the clock is never enough.
pub struct Sweeper {
    between_readings: Duration,
    /// By this process's own clock.
    last_began: Option<Time>,
    first_reading: Option<(Time, Instant)>,
    start: Option<Start>,
}

/// The last time that the store knew of when this process began, and the steady clock then.
struct Start {
    last_arrival: Option<Time>,
    steady_ms: i64,
}

impl Sweeper {
    pub fn new(between_readings: Duration) -> Self {
        Self {
            between_readings,
            last_began: None,
            first_reading: None,
            start: None,
        }
    }

    /// Does a little of whatever is due. Returns whether more can be done at once.
    pub async fn step(&mut self, store: &Store, retention: Retention) -> Result<bool, StoreError> {
        let Some((first, taken)) = self.first_reading else {
            let now = Time::now();
            if self
                .last_began
                .is_some_and(|last| (now.0 - last.0).abs() < millis(SWEEP_EVERY))
            {
                return Ok(false);
            }
            self.last_began = Some(now);
            self.first_reading = Some((self.read_clock(store).await?, Instant::now()));
            return Ok(true);
        };
        if taken.elapsed() < self.between_readings {
            return Ok(false);
        }
        self.first_reading = None;
        let second = self.read_clock(store).await?;
        if second + TOLERANCE < first {
            tracing::warn!(
                "the clock jumped back from {first} to {second}; nothing was erased by the later time"
            );
        }
        let now = first.min(second);
        let has_more = sweep(store, retention, now).await?;
        if has_more {
            self.first_reading = Some((now, taken));
        }
        Ok(has_more)
    }

    /// The store's time. A process that has just begun cannot tell a wrong clock from a long pause, so at first it
    /// counts on from the last call.
    async fn read_clock(&mut self, store: &Store) -> Result<Time, StoreError> {
        let now = store
            .transact(ReadSet::default(), |set| set.earliest_now())
            .await?;
        let Some(steady_ms) = clock::steady_ms() else {
            return Ok(now);
        };
        let start = match &self.start {
            Some(start) => start,
            None => self.start.insert(Start {
                last_arrival: store.last_arrival().await?,
                steady_ms,
            }),
        };
        let running_ms = steady_ms - start.steady_ms;
        Ok(match start.last_arrival {
            Some(last) if running_ms < millis(BELIEVED_AFTER) => {
                now.min(Time(last.0 + running_ms) + TOLERANCE)
            }
            _ => now,
        })
    }
}

/// Erases a little of what retention has run out on. Returns whether more may remain.
async fn sweep(store: &Store, retention: Retention, now: Time) -> Result<bool, StoreError> {
    let mut has_more = erase_calls(
        store,
        Erased::Nothing,
        Erased::Request,
        now - retention.requests,
    )
    .await?;
    if let Some(kept) = retention.details {
        for from in [Erased::Nothing, Erased::Request] {
            has_more |= erase_calls(store, from, Erased::Details, now - kept).await?;
        }
        has_more |= store.erase_record_details(now - kept).await?;
    }
    store.delete_expired_items(now).await?;

    let abandoned = store.delete_notifications(now - NOTIFICATIONS_KEPT).await?;
    if abandoned > 0 {
        let line = Line {
            count: Some(abandoned),
            ..Line::new(AuditEvent::NotifyAbandoned, now, GATEWAY)
        };
        store.record(line.with(Vec::new())).await?;
    }
    has_more |= store.delete_idle_counters(now).await?;
    Ok(has_more)
}

/// Takes some calls that ended by `cutoff` from one level of erasure to another. Returns whether more may remain.
async fn erase_calls(
    store: &Store,
    from: Erased,
    to: Erased,
    cutoff: Time,
) -> Result<bool, StoreError> {
    let ended = store.ended_calls(from, cutoff, CALLS_AT_ONCE).await?;
    let mut ids = Vec::new();
    let mut bytes = 0;
    for call in &ended {
        if bytes > 0 && bytes + call.bytes > BYTES_AT_ONCE {
            break;
        }
        ids.push(call.id);
        bytes += call.bytes;
    }
    let has_more = ids.len() < ended.len() || ended.len() == CALLS_AT_ONCE;
    if !ids.is_empty() {
        let read_set = ReadSet {
            large_bytes: bytes,
            ..ReadSet::calls(ids.clone())
        };
        store
            .transact(read_set, move |set| {
                for id in ids {
                    set.erase(id, to, cutoff);
                }
            })
            .await?;
    }
    Ok(has_more)
}
