//! Replays past calls under a proposed policy, and adds up what would have been different.
//!
//! A replay cannot know all that the gateway did, such as the facts that a call had before it came back for approval, and
//! older calls met older policies. So the policy in force is replayed beside the proposed one, and where both differ from
//! history in the same way, the proposal is not the cause.

mod findings;
mod replay;

use std::{collections::BTreeMap, time::Duration};

pub use findings::{Example, Findings, Tally};

use self::{
    findings::Before,
    replay::{Replay, Waiting},
};
use super::{Simulated, Simulation, SimulationError};
use crate::{
    domain::{
        call::{Call, Code, Effect, Hold, State},
        time::Time,
    },
    policy::admit::Defect,
};

/// Why a backtest cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum BacktestError {
    #[error("cannot use a temporary file: {0}; check TMPDIR and its free space")]
    TemporaryFile(#[from] rusqlite::Error),
    #[error(transparent)]
    Defect(#[from] Defect),
}

pub struct Backtest<'c> {
    proposed: Replay<'c>,
    /// `None` if it is the proposed policy itself, or is not known.
    in_force: Option<Replay<'c>>,
    proposal_is_in_force: bool,
    /// Earlier calls only count toward the limits.
    from: Time,
    /// The calls that wait in a replay, by when they really stopped waiting and then by their order.
    endings: BTreeMap<(Time, i64), Ending>,
    findings: Findings,
}

/// A held call whose wait is over later in the history.
struct Ending {
    stored: Call,
    proposed: Option<Waiting>,
    in_force: Option<Waiting>,
    /// It has been counted as one that gets the same verdict.
    is_unchanged: bool,
}

impl<'c> Backtest<'c> {
    pub fn new(proposed: Simulation<'c>, in_force: Option<Simulation<'c>>, from: Time) -> Self {
        let proposal_is_in_force = in_force
            .as_ref()
            .is_some_and(|other| other.policy.hash == proposed.policy.hash);
        Self {
            proposed: Replay::new(proposed),
            in_force: in_force.filter(|_| !proposal_is_in_force).map(Replay::new),
            proposal_is_in_force,
            from,
            endings: BTreeMap::new(),
            findings: Findings::default(),
        }
    }

    /// Calls from this time on can still weigh on the first one that is reported.
    pub fn starts_at(&self) -> Time {
        let mut longest = Duration::ZERO;
        for replay in self.in_force.iter().chain([&self.proposed]) {
            let policy = replay.policy();
            let windows = policy.limits.iter().map(|limit| limit.window);
            longest = windows.fold(longest.max(policy.longest_repeat_window()), Duration::max);
        }
        self.from - longest
    }

    /// Replays the next call. Calls must come in their order of arrival.
    pub fn replay(&mut self, stored: &Call) -> Result<(), BacktestError> {
        self.replay_unless(stored, None)
    }

    /// The same for a call that may be known to lack something that the proposed policy reads.
    pub fn replay_unless(
        &mut self,
        stored: &Call,
        lack: Option<SimulationError>,
    ) -> Result<(), BacktestError> {
        self.pass_time(stored.inputs.created_at)?;
        // No policy decides what a freeze refuses.
        if stored.verdict.code == Some(Code::Frozen) {
            return Ok(());
        }
        let (proposed, in_force) = match lack {
            Some(why) => (Err(why), None),
            None => (
                self.proposed.judge(stored),
                self.in_force.as_mut().map(|replay| replay.judge(stored)),
            ),
        };
        let effect_in_force = in_force.as_ref().and_then(effect_of);
        let is_as_it_was = self.is_same_under_both(stored, effect_of(&proposed), effect_in_force);
        let mut is_unchanged = false;
        if stored.inputs.created_at >= self.from {
            let baseline = self.in_force.as_ref().unwrap_or(&self.proposed);
            let is_older = !baseline.has_judged(stored);
            let before = Before {
                effect: match effect_in_force {
                    Some(effect) if is_older && !is_as_it_was => effect,
                    _ => findings::first_effect(stored),
                },
                hold: self.hold_of(stored, &proposed, in_force.as_ref()),
                is_older,
                is_same: is_as_it_was,
            };
            is_unchanged = self.findings.add(stored, &before, &proposed);
        }

        let waits = self.proposed.follow(stored, proposed.ok(), is_as_it_was);
        let waits_in_force = self
            .in_force
            .as_mut()
            .and_then(|replay| replay.follow(stored, in_force.and_then(Result::ok), true));
        if let Some(time) = end_of_wait(stored)
            && (waits.is_some() || waits_in_force.is_some())
        {
            let ending = Ending {
                stored: stored.clone(),
                proposed: waits,
                in_force: waits_in_force,
                is_unchanged,
            };
            self.endings.insert((time, stored.number), ending);
        }
        Ok(())
    }

    /// Whom a call waits for. An export does not say, so there it is what the policy that judged the call asks for.
    fn hold_of<'a>(
        &self,
        stored: &'a Call,
        proposed: &'a Simulated,
        in_force: Option<&'a Simulated>,
    ) -> Option<&'a Hold> {
        let hold = stored.hold.as_ref()?;
        if !hold.requirements.is_empty() {
            return Some(hold);
        }
        let replayed = match &self.in_force {
            Some(replay) if replay.has_judged(stored) => in_force?,
            None if self.proposed.has_judged(stored) => proposed,
            _ => return None,
        };
        replayed.as_ref().ok()?.as_ref().ok()?.call.hold.as_ref()
    }

    /// Whether the policy in force gives, in the replay, just what the proposed one gives.
    fn is_same_under_both<T: PartialEq>(
        &self,
        stored: &Call,
        proposed: Option<T>,
        in_force: Option<T>,
    ) -> bool {
        let is_same = match &self.in_force {
            Some(_) => proposed == in_force,
            None => self.proposal_is_in_force || self.proposed.has_judged(stored),
        };
        is_same && proposed.is_some()
    }

    /// Moves the clock to `now`, ending on the way each wait that really ended by then.
    fn pass_time(&mut self, now: Time) -> Result<(), BacktestError> {
        while let Some(entry) = self.endings.first_entry() {
            let (time, _) = *entry.key();
            if time > now {
                break;
            }
            let ending = entry.remove();
            self.end_wait(ending, time);
        }
        self.proposed.set_clock(now)?;
        match &mut self.in_force {
            Some(replay) => replay.set_clock(now),
            None => Ok(()),
        }
    }

    /// A call that people approved is held against repeats and limits once more, as it is before it is sent.
    fn end_wait(&mut self, ending: Ending, time: Time) {
        let stored = &ending.stored;
        let proposed = ending
            .proposed
            .as_ref()
            .map(|call| self.proposed.stops_at_sending(call, stored, time));
        let in_force = self.in_force.as_mut().zip(ending.in_force.as_ref());
        let in_force = in_force.map(|(replay, call)| {
            let stops = replay.stops_at_sending(call, stored, time);
            replay.end_wait(call, stored, &stops, true);
            stops
        });
        let (Some(call), Some(stops)) = (&ending.proposed, proposed) else {
            return;
        };
        let is_as_it_was = self.is_same_under_both(
            stored,
            Some(stops.is_empty()),
            in_force.map(|other| other.is_empty()),
        );
        self.proposed.end_wait(call, stored, &stops, is_as_it_was);
        if ending.is_unchanged && !is_as_it_was && reached_sending(stored) {
            self.findings.add_sending(stored, &stops);
        }
    }

    pub fn finish(mut self) -> Result<Findings, BacktestError> {
        self.pass_time(Time::NEVER)?;
        Ok(self.findings)
    }
}

/// `None` where the replay cannot tell, and where it is the configuration that takes the tool away.
fn effect_of(simulated: &Simulated) -> Option<Effect> {
    match simulated.as_ref().ok()? {
        Ok(judged) => Some(judged.call.verdict.effect),
        Err(refusal) if refusal.code == Code::UnknownTool => None,
        Err(_) => Some(Effect::Deny),
    }
}

/// When a held call was sent, or ended without that. `None` while it waits.
fn end_of_wait(stored: &Call) -> Option<Time> {
    if stored.state().is_waiting() {
        return None;
    }
    let sending = &stored.sending;
    sending
        .first_at
        .or(sending.started_at)
        .or(stored.ended_at)
        .or(Some(stored.inputs.created_at))
}

/// Whether a call was sent, or was approved and then stopped by a repeat or a limit.
fn reached_sending(stored: &Call) -> bool {
    match stored.state() {
        State::Denied => matches!(
            stored.verdict.code,
            Some(Code::LimitExceeded | Code::Duplicate)
        ),
        state => state.is_in_flight() || matches!(state, State::Succeeded | State::Failed),
    }
}
