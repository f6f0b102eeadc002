//! Each process pauses upstreams by itself. It notes that in the store only so that `doctor` can tell of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{GlobalState, WorkingSet};
use crate::domain::{
    audit::{AuditEvent, GATEWAY, Line},
    time::Time,
};

/// One process's word that it sends an upstream no writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub upstream: String,
    pub why: String,
    process: u64,
    noted_at: Time,
}

impl Pause {
    /// A process says so again this often. A note that is three times as old is from one that has gone.
    pub const RENEW_EVERY: Duration = Duration::from_secs(60);
}

impl GlobalState {
    pub fn pauses(&self, now: Time) -> impl Iterator<Item = &Pause> {
        let is_fresh = move |pause: &&Pause| pause.noted_at + 3 * Pause::RENEW_EVERY > now;
        self.pauses.iter().filter(is_fresh)
    }
}

impl WorkingSet {
    /// Replaces what a process has said by these upstreams, each with its reason, and records what has changed. A
    /// process that `is_alone` replaces what any other has said too.
    pub fn note_pauses(&mut self, process: u64, is_alone: bool, paused: &[(String, String)]) {
        let now = self.now;
        let is_own = |pause: &Pause| is_alone || pause.process == process;
        let before = self.global.pauses.iter().filter(|pause| is_own(pause));
        let before: Vec<_> = before.map(|pause| pause.upstream.clone()).collect();
        if before.is_empty() && paused.is_empty() {
            return;
        }
        let others = self.global.pauses(now).filter(|pause| !is_own(pause));
        self.global.pauses = others.cloned().collect();

        for (upstream, why) in paused {
            if !before.contains(upstream) {
                let line = Line::new(AuditEvent::UpstreamPaused, now, GATEWAY).named(upstream);
                self.record(line.with(vec![("reason", self.redactor().clean(why))]));
            }
            self.global.pauses.push(Pause {
                upstream: upstream.clone(),
                why: why.clone(),
                process,
                noted_at: now,
            });
        }
        for upstream in before {
            if paused.iter().all(|(name, _)| *name != upstream) {
                let line = Line::new(AuditEvent::UpstreamResumed, now, GATEWAY).named(upstream);
                self.record(line.with(Vec::new()));
            }
        }
        self.force_commit();
    }
}
