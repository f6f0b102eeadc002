//! A working set with no store behind it, for simulations: nobody signs, and nothing is sent.

use std::sync::Arc;

use super::{
    Defect, GlobalState, SendResult, Surroundings, WorkingSet, erase::erase_details,
    repeats::Seeker,
};
use crate::{
    domain::{
        call::{Call, CallId, Effect, IllegalMove, State, Tag, Tagger},
        redact::Secrets,
        time::Time,
    },
    policy::{Policy, RuleVerdict},
};

impl WorkingSet {
    /// An empty set, in which this policy's limits have nothing to catch up on.
    pub fn in_memory(policy: &Policy) -> Self {
        let surroundings = Surroundings {
            channels: Arc::default(),
            secrets: Arc::new(Secrets::none()),
            identities: policy.identities.clone(),
        };
        let mut set = Self::new(
            Time(0),
            Tagger::new(&[0; 32]),
            GlobalState::default(),
            Arc::new(surroundings),
        );
        set.assume_complete();
        for limit in &policy.limits {
            set.count_stored(limit, Vec::new(), None);
        }
        set.retag(policy, &[], None);
        set
    }

    pub fn tagger(&self) -> &Tagger {
        &self.tagger
    }

    /// Takes a call to a state by the table's own moves, with no record of the steps between.
    pub fn simulate_state(&mut self, id: CallId, state: State) {
        let now = self.now;
        let mut moved = Ok(());
        self.edit(id, |call| {
            moved = walk(call, state);
            call.ended_at = if state.is_open() { None } else { Some(now) };
            call.sending.started_at = Some(now);
            // That keeps a long replay small. Only a `by` reads an earlier call's details.
            if call.tags.more_repeats.is_empty() {
                erase_details(call);
            }
        });
        if let Err(illegal) = moved {
            self.report(Defect::IllegalMove(illegal));
        }
    }

    /// Ends a call's one send with this result. A call that waits is taken to have been approved.
    pub fn simulate_send(&mut self, id: CallId, result: SendResult) {
        let mut moved = Ok(());
        let mut attempt = 0;
        self.edit(id, |call| {
            moved = walk(call, State::Executing);
            attempt = call.sending.attempt;
        });
        match moved {
            Ok(()) => self.finish(id, attempt, result),
            Err(illegal) => self.report(Defect::IllegalMove(illegal)),
        }
    }

    /// The repeats and limits that would deny a waiting call if it were to be sent now.
    pub fn denials_at_sending(
        &mut self,
        id: CallId,
        policy: &Policy,
        verdict: &RuleVerdict,
    ) -> Vec<String> {
        // That was noted for the last call that arrived.
        self.dropped_repeat_ended = None;
        let Some(call) = self.call(id) else {
            return Vec::new();
        };
        let verdict = self.final_verdict(&Seeker {
            policy,
            verdict,
            inputs: &call.inputs,
            request: call.tags.request,
            earlier_self: Some(call),
        });
        if verdict.effect() != Effect::Deny {
            return Vec::new();
        }
        verdict
            .causes
            .iter()
            .map(|cause| cause.name.clone())
            .collect()
    }

    pub fn simulated_call(&self, id: CallId) -> Option<Arc<Call>> {
        self.call(id).cloned()
    }

    /// Drops all other calls, so that a long replay's memory stays flat.
    /// Returns the fingerprints of each that could be repeated, and when it ended.
    pub fn keep_only(&mut self, kept: impl Iterator<Item = CallId>) -> Vec<(Tag, Time)> {
        let mut calls = self.drain_calls();
        for id in kept {
            if let Some(call) = calls.remove(&id) {
                self.put(call);
            }
        }
        let mut dropped = Vec::new();
        for call in calls.into_values().filter(|call| call.may_be_repeated()) {
            let ended = call.ended_at.unwrap_or(Time::NEVER);
            dropped.extend(call.tags.fingerprints().map(|tag| (tag, ended)));
        }
        dropped
    }
}

/// Every state can be reached from a new call that is held or executing, in at most three moves.
pub(in crate::policy) fn walk(call: &mut Call, target: State) -> Result<(), IllegalMove> {
    while call.state() != target {
        let next = match (call.state(), target) {
            (state, _) if state.may_become(target) => target,
            (State::PendingApproval | State::Executing, _) => State::Approved,
            (State::Approved, State::Rejected) => State::PendingApproval,
            (State::Approved, _) => State::Executing,
            _ => target,
        };
        call.move_to(next)?;
    }
    Ok(())
}
