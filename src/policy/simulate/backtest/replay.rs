//! One policy's run through the history. People are taken to decide as they did, and to approve what they never saw.

use std::{collections::BTreeSet, sync::Arc};

use super::{BacktestError, reached_sending};
use crate::{
    domain::{
        call::{Call, CallId, Effect, Refusal, State},
        time::Time,
    },
    policy::{
        Policy, RuleVerdict,
        simulate::{Simulated, SimulatedCall, Simulation, past::Past},
    },
};

/// The working set is swept when it has doubled, and not before it has this many calls.
const SWEEP_FROM: usize = 1024;

pub(super) struct Replay<'c> {
    simulation: Simulation<'c>,
    /// The calls whose wait is yet to be ended.
    waiting: BTreeSet<CallId>,
    sweep_at: usize,
}

/// A replayed call that waits for people, with what its rules said.
pub(super) struct Waiting {
    id: CallId,
    verdict: RuleVerdict,
}

impl<'c> Replay<'c> {
    pub fn new(simulation: Simulation<'c>) -> Self {
        Self {
            simulation,
            waiting: BTreeSet::new(),
            sweep_at: SWEEP_FROM,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.simulation.policy
    }

    /// Whether this very policy gave the call its verdict.
    pub fn has_judged(&self, stored: &Call) -> bool {
        stored.verdict.policy == self.policy().hash
    }

    pub fn judge(&mut self, stored: &Call) -> Simulated {
        self.simulation.judge_stored(stored)
    }

    /// Moves a replayed call on, and returns it if it waits. `judged` is `None` if it could not be judged. `as_it_was`
    /// says that history is right wherever the replay differs from it.
    pub fn follow(
        &mut self,
        stored: &Call,
        judged: Option<Result<SimulatedCall, Refusal>>,
        as_it_was: bool,
    ) -> Option<Waiting> {
        let was_denied = super::findings::first_effect(stored) == Effect::Deny;
        let judged = match judged {
            Some(Ok(judged)) if judged.call.state() != State::Denied => judged,
            Some(_) if was_denied || !as_it_was => return None,
            _ => {
                self.count_as_it_went(stored);
                return None;
            }
        };
        let id = judged.call.id;
        let is_held = judged.call.state() == State::PendingApproval;
        if is_held && stored.hold.is_some() {
            if !stored.state().is_waiting() {
                self.waiting.insert(id);
            }
            return Some(Waiting {
                id,
                verdict: judged.verdict,
            });
        }
        let was_not_sent = !reached_sending(stored) || stored.state() == State::Denied;
        let outcome = if stored.state() == State::Failed || (as_it_was && was_not_sent) {
            State::Failed
        } else {
            State::Succeeded
        };
        self.simulation.set.simulate_state(id, outcome);
        None
    }

    /// The repeats and limits that would deny a waiting call, if it is to be sent at this time.
    pub fn stops_at_sending(&mut self, call: &Waiting, stored: &Call, time: Time) -> Vec<String> {
        let Simulation { set, policy, .. } = &mut self.simulation;
        set.now = time;
        if !reached_sending(stored) {
            return Vec::new();
        }
        set.denials_at_sending(call.id, policy, &call.verdict)
    }

    pub fn end_wait(&mut self, call: &Waiting, stored: &Call, stops: &[String], as_it_was: bool) {
        let state = match stored.state() {
            _ if !stops.is_empty() && !as_it_was => State::Denied,
            State::Denied if reached_sending(stored) && !as_it_was => State::Succeeded,
            state if state.is_in_flight() => State::Succeeded,
            state => state,
        };
        self.waiting.remove(&call.id);
        self.simulation.set.simulate_state(call.id, state);
    }

    /// Counts a call toward the policy's limits, in the state that it really has.
    fn count_as_it_went(&mut self, stored: &Call) {
        let Simulation { set, policy, .. } = &mut self.simulation;
        let mut uncounted = stored.clone();
        uncounted.uses.clear();
        set.put(Arc::new(uncounted));
        for limit in &policy.limits {
            let shares = policy.shares_of_stored(limit, stored, set.tagger());
            set.count_stored(limit, vec![(stored.id, shares)], None);
        }
    }

    /// Sets the clock. On the way it drops calls from memory, and keeps on disk what is needed to find their repeats.
    pub fn set_clock(&mut self, now: Time) -> Result<(), BacktestError> {
        let Simulation { set, past, .. } = &mut self.simulation;
        set.now = now;
        // Nothing is stored, and a long replay must not keep them.
        set.take_changes()?;
        if set.loaded_calls().len() < self.sweep_at {
            return Ok(());
        }
        let dropped = set.keep_only(self.waiting.iter().copied());
        self.sweep_at = SWEEP_FROM.max(2 * set.loaded_calls().len());
        let past = match past {
            Some(past) => past,
            None => past.insert(Past::new()?),
        };
        Ok(past.add(dropped)?)
    }
}
