//! Replays stored calls under a proposed policy, and adds up what would have been different.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;

use super::{SimulatedCall, Simulation, past::Past};
use crate::{
    domain::{
        call::{Call, CallId, Code, Effect, Refusal, State},
        money::{Amount, Sums},
        time::Time,
    },
    policy::admit::{Defect, required_today},
};

/// How many changed calls, and how many waiting ones, are named.
const EXAMPLES: usize = 20;
const WAITING_NAMED: usize = 1000;
/// The working set is swept when it has doubled, and not before it has this many calls.
const SWEEP_FROM: usize = 1024;

#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Tally {
    pub calls: u64,
    /// In minor units.
    pub amount: Sums,
}

impl Tally {
    pub fn add(&mut self, amount: Option<Amount>) {
        self.calls += 1;
        self.amount.add_amount(amount);
    }
}

/// What would have been different under the proposed policy.
#[derive(Default, Serialize)]
pub struct Findings {
    pub calls: u64,
    pub unchanged: u64,
    pub holds_before: u64,
    pub holds_after: u64,
    /// Allowed now, where it was held or denied.
    pub paid_unreviewed: Tally,
    pub of_which_rejected: Tally,
    pub of_which_denied: Tally,
    pub newly_held: Tally,
    pub newly_denied: Tally,
    pub of_which_paid: Tally,
    /// By reason.
    pub cannot_tell: BTreeMap<String, u64>,
    pub examples: Vec<Example>,
    pub waiting_affected: u64,
    pub waiting: Vec<Example>,
}

/// One call that would fare differently, and how.
#[derive(Serialize)]
pub struct Example {
    pub call: CallId,
    pub amount: Option<Amount>,
    pub change: String,
}

/// Why a backtest cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum BacktestError {
    #[error("cannot use a temporary file: {0}; check TMPDIR and its free space")]
    TemporaryFile(#[from] rusqlite::Error),
    #[error(transparent)]
    Defect(#[from] Defect),
}

/// A replay of stored calls, in their order of arrival, through one simulation.
pub struct Backtest<'c> {
    simulation: Simulation<'c>,
    /// Earlier calls only count toward the limits.
    from: Time,
    /// Holds that wait in the replay, by when they really ended.
    endings: BTreeMap<(Time, CallId), State>,
    sweep_at: usize,
    pub findings: Findings,
}

impl<'c> Backtest<'c> {
    pub fn new(simulation: Simulation<'c>, from: Time) -> Self {
        Self {
            simulation,
            from,
            endings: BTreeMap::new(),
            sweep_at: SWEEP_FROM,
            findings: Findings::default(),
        }
    }

    /// Calls from this time on can still weigh on the first one that is reported.
    pub fn starts_at(&self) -> Time {
        let policy = &self.simulation.policy;
        let windows = policy.limits.iter().map(|limit| limit.window);
        self.from - windows.fold(policy.longest_repeat_window(), Duration::max)
    }

    /// Replays the next call. Calls must come in their order of arrival.
    pub fn replay(&mut self, stored: &Call) -> Result<(), BacktestError> {
        self.pass_time(stored.inputs.created_at);
        // Nothing is stored, and a long replay must not keep them.
        self.simulation.set.take_changes()?;
        self.sweep()?;
        // No policy decides what a freeze refuses.
        if stored.verdict.code == Some(Code::Frozen) {
            return Ok(());
        }
        let reported = stored.inputs.created_at >= self.from;
        self.findings.calls += u64::from(reported);
        match self.simulation.judge_stored(stored) {
            Ok(result) => {
                if reported {
                    self.findings.compare(stored, &result);
                }
                if let Ok(judged) = &result {
                    self.follow(stored, &judged.call);
                }
            }
            Err(why) => {
                self.count_as_it_went(stored);
                if reported {
                    self.findings.note_unknown(stored, why.to_string());
                }
            }
        }
        Ok(())
    }

    /// Moves a replayed call on. People are taken to decide as they did, and to approve what they never saw.
    fn follow(&mut self, stored: &Call, replayed: &Call) {
        if replayed.state() == State::Denied {
            return;
        }
        if replayed.state() == State::PendingApproval && stored.hold.is_some() {
            if let Some(ended) = stored.ended_at {
                self.endings.insert((ended, replayed.id), stored.state());
                return;
            }
            if stored.state().is_waiting() {
                return;
            }
        }
        let outcome = match stored.state() {
            State::Failed => State::Failed,
            _ => State::Succeeded,
        };
        self.simulation.set.simulate_state(replayed.id, outcome);
    }

    /// Counts a call that cannot be judged toward the proposed limits, in the state that it really has.
    fn count_as_it_went(&mut self, stored: &Call) {
        let Simulation { set, policy, .. } = &mut self.simulation;
        let mut uncounted = stored.clone();
        uncounted.uses.clear();
        set.put(Arc::new(uncounted));
        for limit in &policy.limits {
            let shares = policy.shares_of_stored(limit, &stored.inputs, set.tagger());
            set.count_stored(limit, vec![(stored.id, shares)], None);
        }
    }

    /// Moves the clock to `now`, ending on the way each hold that really ended by then.
    fn pass_time(&mut self, now: Time) {
        let set = &mut self.simulation.set;
        while let Some(ending) = self.endings.first_entry() {
            let (ended, id) = *ending.key();
            if ended > now {
                break;
            }
            set.now = ended;
            set.simulate_state(id, ending.remove());
        }
        set.now = now;
    }

    /// Drops calls from memory, and keeps on disk what is needed to find their repeats.
    fn sweep(&mut self) -> rusqlite::Result<()> {
        let Simulation { set, past, .. } = &mut self.simulation;
        if set.loaded_calls().len() < self.sweep_at {
            return Ok(());
        }
        let dropped = set.keep_only(self.endings.keys().map(|(_, id)| *id));
        self.sweep_at = SWEEP_FROM.max(2 * set.loaded_calls().len());
        let past = match past {
            Some(past) => past,
            None => past.insert(Past::new()?),
        };
        past.add(dropped)
    }
}

impl Findings {
    fn compare(&mut self, stored: &Call, result: &Result<SimulatedCall, Refusal>) {
        let was = stored.verdict.effect;
        let (now, by) = match result {
            Ok(judged) => (judged.call.verdict.effect, judged.call.rules().join(", ")),
            Err(refusal) => (Effect::Deny, refusal.code.to_string()),
        };
        self.holds_before += u64::from(was == Effect::Hold);
        self.holds_after += u64::from(now == Effect::Hold);
        if stored.state().is_waiting()
            && let Some(change) = prospect(stored, result, &by)
        {
            self.note_waiting(stored, change);
        }
        if now == was {
            self.unchanged += 1;
            return;
        }

        let amount = match result {
            Ok(judged) => judged.call.inputs.amount.or(stored.inputs.amount),
            Err(_) => stored.inputs.amount,
        };
        self.tally_change(stored, now, amount);
        if self.examples.len() < EXAMPLES {
            self.examples.push(Example {
                call: stored.id,
                amount,
                change: format!("{was} ({}) becomes {now}, by {by}", stored.state()),
            });
        }
    }

    fn tally_change(&mut self, stored: &Call, now: Effect, amount: Option<Amount>) {
        match now {
            Effect::Allow => {
                self.paid_unreviewed.add(amount);
                if stored.state() == State::Rejected {
                    self.of_which_rejected.add(amount);
                } else if stored.verdict.effect == Effect::Deny {
                    self.of_which_denied.add(amount);
                }
            }
            Effect::Hold => self.newly_held.add(amount),
            Effect::Deny => {
                self.newly_denied.add(amount);
                if stored.state() == State::Succeeded {
                    self.of_which_paid.add(amount);
                }
            }
        }
    }

    fn note_unknown(&mut self, stored: &Call, why: String) {
        if stored.state().is_waiting() {
            self.note_waiting(stored, format!("cannot tell: {why}"));
        }
        *self.cannot_tell.entry(why).or_default() += 1;
    }

    fn note_waiting(&mut self, stored: &Call, change: String) {
        self.waiting_affected += 1;
        if self.waiting.len() < WAITING_NAMED {
            self.waiting.push(Example {
                call: stored.id,
                amount: stored.inputs.amount,
                change,
            });
        }
    }
}

/// What the check before sending would do to a call that waits now.
fn prospect(stored: &Call, result: &Result<SimulatedCall, Refusal>, by: &str) -> Option<String> {
    let hold = stored.hold.as_ref()?;
    let judged = match result {
        Ok(judged) if judged.call.verdict.code.is_none() => judged,
        _ => return Some(format!("would be denied, by {by}")),
    };
    let added: Vec<_> = required_today(hold, &judged.verdict, &judged.call.verdict.causes)
        .into_iter()
        .filter(|needed| !hold.requirements.contains(needed))
        .collect();
    if added.iter().any(|needed| needed.roles.is_empty()) {
        Some("would be denied, since nobody would have the authority".into())
    } else if let Some(needed) = added.first() {
        Some(format!("would need {needed} ({})", needed.rule))
    } else if let Some(change) = stored.inputs.changes(&judged.call.inputs).first() {
        Some(format!(
            "would come back for approval, since its {} changes",
            change.what
        ))
    } else if judged.call.verdict.effect == Effect::Allow {
        Some("would be allowed if it were new, but still needs its approval".into())
    } else {
        None
    }
}
