//! How fast the worker takes up an upstream's queued calls. It leaves room for new calls, which someone waits for. A
//! call that has been taken up then goes without delay, so that its facts are fresh when it is sent.

use crate::{policy::config::UpstreamConfig, system::clock::micros};

/// In microseconds, as all times here are.
const SECOND: i64 = 1_000_000;
/// The worker looks five times a second, and takes up what falls due before it looks again.
const LOOK_AHEAD: i64 = SECOND / 4;
/// The backlog's part of `rate` and `concurrency`, in percent: usually, and while new calls have to wait.
const USUAL_PERCENT: i64 = 80;
const CROWDED_PERCENT: i64 = 20;
/// After a `Retry-After`, it takes this part of what the upstream was seen to accept, for this long.
const LEARNT_PERCENT: i64 = 70;
const LEARNT_FOR: i64 = 60 * SECOND;
const SLOWEST_LEARNT: i64 = SECOND / 10;
/// After this many requests in a row that the upstream did not take, it makes one a second.
const SLOW_AFTER_REFUSALS: u32 = 10;

#[derive(Default)]
pub(super) struct BacklogPace {
    next_at: i64,
    crowded_until: i64,
    refusals: u32,
    /// How many requests the upstream has accepted lately, and since when.
    accepted: i64,
    accepted_since: i64,
    learnt_interval: i64,
    learnt_until: i64,
}

impl BacklogPace {
    /// Whether another call may be taken up, beside those `running`. If so, its write is counted.
    pub fn take(&mut self, config: &UpstreamConfig, running: usize, now: i64) -> bool {
        let room = config
            .concurrency
            .map(|max| (i64::from(max) * self.percent(now) / 100).max(1));
        if room.is_some_and(|room| running as i64 >= room) || self.next_at > now + LOOK_AHEAD {
            return false;
        }
        self.count(config, now);
        true
    }

    /// Counts one of the backlog's requests.
    pub fn count(&mut self, config: &UpstreamConfig, now: i64) {
        let mut interval = config
            .rate
            .map_or(0, |rate| micros(rate.interval()) * 100 / self.percent(now));
        if now < self.learnt_until {
            interval = interval.max(self.learnt_interval);
        }
        if self.refusals >= SLOW_AFTER_REFUSALS {
            interval = interval.max(SECOND);
        }
        self.next_at = self.next_at.max(now) + interval;
    }

    fn percent(&self, now: i64) -> i64 {
        if now < self.crowded_until {
            CROWDED_PERCENT
        } else {
            USUAL_PERCENT
        }
    }

    pub fn note_live_wait(&mut self, now: i64) {
        self.crowded_until = now + SECOND;
    }

    /// `status` is `None` if there was no answer.
    pub fn note_answer(&mut self, status: Option<u16>, now: i64) {
        if matches!(status, None | Some(401 | 429 | 500..)) {
            self.refusals = self.refusals.saturating_add(1);
            return;
        }
        if self.refusals >= SLOW_AFTER_REFUSALS {
            self.next_at = self.next_at.min(now);
        }
        self.refusals = 0;
        if now - self.accepted_since > 2 * SECOND {
            // Only the last second of what went before is kept.
            self.accepted = self.accepted * SECOND / (now - self.accepted_since);
            self.accepted_since = now - if self.accepted == 0 { 0 } else { SECOND };
        }
        self.accepted += 1;
    }

    /// The upstream has asked for a pause until `end`. What it accepted before has to last until then.
    pub fn learn_from_pause(&mut self, end: i64) {
        let interval = (end - self.accepted_since) / self.accepted.max(1) * 100 / LEARNT_PERCENT;
        self.learnt_interval = interval.min(SLOWEST_LEARNT);
        self.learnt_until = end + LEARNT_FOR;
        self.refusals = 0;
    }
}
