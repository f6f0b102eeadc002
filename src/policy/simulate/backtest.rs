//! Replays stored calls under a proposed policy, and adds up what would have been different.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use super::{SimulatedCall, Simulation, past::Past};
use crate::{
    domain::{
        call::{Call, CallId, Code, Effect, Refusal, State},
        money::{Amount, Sums},
        time::Time,
    },
    policy::admit::required_today,
};

/// How many changed calls, and how many waiting ones, are named.
const EXAMPLES: usize = 20;
const WAITING_NAMED: usize = 1000;
/// The book is swept when it has doubled, and not before it has this many calls.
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

#[derive(Serialize)]
pub struct Example {
    pub call: CallId,
    pub amount: Option<Amount>,
    pub change: String,
}

pub struct Backtest<'c> {
    simulation: Simulation<'c>,
    /// Earlier calls only fill the limits.
    from: Time,
    /// Holds that wait in the replay, by when they really ended.
    endings: BTreeSet<(Time, CallId, &'static str)>,
    sweep_at: usize,
    pub findings: Findings,
}

impl<'c> Backtest<'c> {
    pub fn new(simulation: Simulation<'c>, from: Time) -> Self {
        Self {
            simulation,
            from,
            endings: BTreeSet::new(),
            sweep_at: SWEEP_FROM,
            findings: Findings::default(),
        }
    }

    /// Calls from this time on can still weigh on the first one that is reported.
    pub fn starts_at(&self) -> Time {
        self.from
            - self
                .simulation
                .policy
                .limits
                .iter()
                .map(|limit| limit.window)
                .fold(
                    self.simulation.policy.longest_repeat_window(),
                    Duration::max,
                )
    }

    /// Takes calls in their order of arrival.
    pub fn replay(&mut self, stored: &Call) -> Result<(), String> {
        self.pass_time(stored.inputs.created_at);
        // Nothing is stored, and a long replay must not keep them.
        self.simulation
            .set
            .take_changes()
            .map_err(|defect| defect.to_string())?;
        self.sweep().map_err(|error| {
            format!("cannot use a temporary file: {error}; check TMPDIR and its free space")
        })?;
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
                result
                    .iter()
                    .for_each(|judged| self.follow(stored, &judged.call));
            }
            Err(why) => {
                self.count_as_it_went(stored);
                if reported {
                    self.findings
                        .note_waiting(stored, Some(format!("cannot tell: {why}")));
                    *self.findings.cannot_tell.entry(why).or_default() += 1;
                }
            }
        }
        Ok(())
    }

    /// People are taken to decide as they did, and to approve what they never saw.
    fn follow(&mut self, stored: &Call, replayed: &Call) {
        let sent = if stored.state() == State::Failed {
            State::Failed
        } else {
            State::Succeeded
        };
        match (replayed.state(), &stored.hold, stored.ended_at) {
            (State::Denied, ..) => {}
            (State::PendingApproval, Some(_), Some(ended)) => {
                self.endings
                    .extend([(ended, replayed.id, stored.state().name())])
            }
            (State::PendingApproval, Some(_), None) if stored.state().is_waiting() => {}
            _ => self.simulation.set.simulate_state(replayed.id, sent),
        }
    }

    fn count_as_it_went(&mut self, stored: &Call) {
        let Simulation { set, policy, .. } = &mut self.simulation;
        let mut uncounted = stored.clone();
        uncounted.uses.clear();
        set.put(Arc::new(uncounted));
        for limit in &policy.limits {
            let share = policy.share_of_stored(limit, &stored.inputs, set.tagger());
            set.count_stored(
                limit,
                share.map(|share| (stored.id, share)).into_iter().collect(),
                None,
            );
        }
    }

    fn pass_time(&mut self, now: Time) {
        let set = &mut self.simulation.set;
        while let Some((ended, id, state)) = self
            .endings
            .first()
            .copied()
            .filter(|(ended, ..)| *ended <= now)
        {
            self.endings.pop_first();
            set.now = ended;
            set.simulate_state(id, state.parse().unwrap_or(State::Expired));
        }
        set.now = now;
    }

    fn sweep(&mut self) -> rusqlite::Result<()> {
        let Simulation { set, past, .. } = &mut self.simulation;
        if set.loaded_calls().len() < self.sweep_at {
            return Ok(());
        }
        let dropped = set.keep_only(self.endings.iter().map(|(_, id, _)| *id));
        self.sweep_at = SWEEP_FROM.max(2 * set.loaded_calls().len());
        let file = past.take().map_or_else(Past::new, Ok)?;
        past.insert(file).add(dropped)
    }
}

impl Findings {
    fn compare(&mut self, stored: &Call, result: &Result<SimulatedCall, Refusal>) {
        let (was, amount) = (
            stored.verdict.effect,
            result
                .as_ref()
                .ok()
                .and_then(|judged| judged.call.inputs.amount)
                .or(stored.inputs.amount),
        );
        let (now, by) = match result {
            Ok(judged) => (judged.call.verdict.effect, judged.call.rules().join(", ")),
            Err(refusal) => (Effect::Deny, refusal.code.to_string()),
        };
        self.holds_before += u64::from(was == Effect::Hold);
        self.holds_after += u64::from(now == Effect::Hold);
        self.note_waiting(stored, prospect(stored, result, &by));
        let (all, part) = match now {
            _ if now == was => return self.unchanged += 1,
            Effect::Allow if stored.state() == State::Rejected => {
                (&mut self.paid_unreviewed, Some(&mut self.of_which_rejected))
            }
            Effect::Allow => (
                &mut self.paid_unreviewed,
                (was == Effect::Deny).then_some(&mut self.of_which_denied),
            ),
            Effect::Hold => (&mut self.newly_held, None),
            Effect::Deny => (
                &mut self.newly_denied,
                (stored.state() == State::Succeeded).then_some(&mut self.of_which_paid),
            ),
        };
        [all]
            .into_iter()
            .chain(part)
            .for_each(|tally| tally.add(amount));
        if self.examples.len() < EXAMPLES {
            self.examples.push(Example {
                call: stored.id,
                amount,
                change: format!("{was} ({}) becomes {now}, by {by}", stored.state()),
            });
        }
    }

    fn note_waiting(&mut self, stored: &Call, change: Option<String>) {
        let Some(change) = change.filter(|_| stored.state().is_waiting()) else {
            return;
        };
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
    let hold = stored
        .hold
        .as_ref()
        .filter(|_| stored.state().is_waiting())?;
    // Repeats are checked on arrival only.
    let passes = |judged: &&SimulatedCall| {
        judged
            .call
            .verdict
            .code
            .is_none_or(|code| code == Code::Duplicate)
    };
    let Some(judged) = result.as_ref().ok().filter(passes) else {
        return Some(format!("would be denied, by {by}"));
    };
    let added: Vec<_> = required_today(hold, &judged.verdict)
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
    } else {
        (judged.call.verdict.effect == Effect::Allow)
            .then(|| "would be allowed if it were new, but still needs its approval".into())
    }
}
