//! Stops writes to an upstream that keeps failing, since each may leave an unknown outcome. One trial goes at
//! growing intervals, and any real answer ends the pause.

use super::busy::{Busy, Purpose};
use crate::{gateway::upstream::reply::Exchange, system::clock::until};

/// In microseconds, as all times here are.
const FIRST_TRIAL_AFTER: i64 = 5_000_000;
const LONGEST_BETWEEN_TRIALS: i64 = 300_000_000;
/// For how long an answer shows that the upstream can take a backlog at full width.
const PROVEN_FOR: i64 = 5_000_000;

#[derive(Default)]
pub(super) struct Breaker {
    /// How many writes in a row have met silence or a 5xx.
    failures: u32,
    under_way: u32,
    proven_until: i64,
    pause: Option<Pause>,
}

struct Pause {
    new_writes: Trials,
    /// Apart, since a resend's failure is no reason to keep new writes waiting.
    resends: Trials,
    is_trying: bool,
    /// Whose write failed last. It may be their requests that the upstream cannot take, so another party that has been
    /// turned away gets the first chance at the next trial.
    suspect: String,
    others_wait: bool,
}

struct Trials {
    next_at: i64,
    interval: i64,
}

/// A write that the breaker has let through.
pub(super) struct Entry {
    party: String,
    is_trial: bool,
    is_resend: bool,
}

impl Trials {
    fn after(interval: i64, now: i64) -> Self {
        Self {
            next_at: now + interval,
            interval,
        }
    }

    fn back_off(&mut self, now: i64) {
        *self = Self::after((2 * self.interval).min(LONGEST_BETWEEN_TRIALS), now);
    }
}

impl Pause {
    fn next_trial_of(&self, party: &str, is_resend: bool) -> i64 {
        let Trials { next_at, interval } = self.new_writes;
        let second_chance = next_at + interval / 2;
        if is_resend {
            // A new write is the better trial.
            self.resends.next_at.max(second_chance)
        } else if self.others_wait && party == self.suspect {
            second_chance
        } else {
            next_at
        }
    }
}

impl Breaker {
    pub fn admit(
        &mut self,
        pause_after: u32,
        party: &str,
        purpose: Purpose,
        now: i64,
    ) -> Result<Entry, Busy> {
        let is_resend = purpose == Purpose::Resend;
        if let Some(pause) = &mut self.pause {
            let trial_at = pause.next_trial_of(party, is_resend);
            if pause.is_trying || now < trial_at {
                pause.others_wait |= !is_resend && party != pause.suspect;
                return Err(Busy::Paused {
                    failures: self.failures,
                    trial_in: until(trial_at, now),
                });
            }
            pause.is_trying = true;
        } else if self.failures > 0
            && self.under_way > 0
            && self.failures + self.under_way >= pause_after
        {
            // If those under way fail too, that is all that `pause_after` allows.
            return Err(Busy::InDoubt);
        }
        self.under_way += 1;
        Ok(Entry {
            party: party.into(),
            is_trial: self.pause.is_some(),
            is_resend,
        })
    }

    /// Stops a write that has waited, if the pause began meanwhile.
    pub fn recheck(&self, entry: &Entry, now: i64) -> Result<(), Busy> {
        match self.pause(now) {
            Some(paused) if !entry.is_trial => Err(paused),
            _ => Ok(()),
        }
    }

    pub fn leave(&mut self, entry: &Entry) {
        self.under_way -= 1;
        if let (Some(pause), true) = (&mut self.pause, entry.is_trial) {
            pause.is_trying = false;
        }
    }

    pub fn finish(&mut self, entry: Entry, exchange: &Exchange, pause_after: u32, now: i64) {
        self.leave(&entry);
        match exchange {
            Exchange::Answered(reply) if reply.status < 500 => {
                self.failures = 0;
                self.pause = None;
                self.proven_until = now + PROVEN_FOR;
                return;
            }
            // It left no unknown outcome.
            Exchange::NotSent(_) => {}
            _ if entry.is_resend => {}
            Exchange::Answered(_) | Exchange::Unknown(_) => {
                self.failures = self.failures.saturating_add(1)
            }
        }
        match &mut self.pause {
            Some(pause) if entry.is_trial && entry.is_resend => pause.resends.back_off(now),
            Some(pause) if entry.is_trial => {
                pause.new_writes.back_off(now);
                pause.suspect = entry.party;
                pause.others_wait = false;
            }
            None if self.failures >= pause_after => {
                self.pause = Some(Pause {
                    new_writes: Trials::after(FIRST_TRIAL_AFTER, now),
                    resends: Trials::after(FIRST_TRIAL_AFTER, now),
                    is_trying: false,
                    suspect: entry.party,
                    others_wait: false,
                });
            }
            _ => {}
        }
    }

    pub fn pause(&self, now: i64) -> Option<Busy> {
        self.pause.as_ref().map(|pause| Busy::Paused {
            failures: self.failures,
            trial_in: until(pause.new_writes.next_at, now),
        })
    }

    /// How many of a lane's calls the worker may have under way.
    pub fn backlog_room(&self, pause_after: u32, now: i64) -> usize {
        match &self.pause {
            Some(pause) => usize::from(!pause.is_trying && now >= pause.new_writes.next_at),
            None if self.failures == 0 && now < self.proven_until => usize::MAX,
            None => pause_after.saturating_sub(self.failures).max(1) as usize,
        }
    }
}
