//! Counts calls in limits, and fills a limit that is new or has missed calls.

use std::sync::Arc;

use super::WorkingSet;
use crate::{
    domain::{
        call::{Call, CallId, Cause, LimitUse, Standing, State, Tag},
        money::Amount,
    },
    policy::{Limit, Policy},
};

/// A definition that is forgotten is only filled again from the start.
const REMEMBERED_METERS: usize = 64;

fn counts_while_open(state: State, share: &LimitUse) -> bool {
    state.is_in_flight() || (state.is_waiting() && share.counts_waiting)
}

impl WorkingSet {
    fn counter(&mut self, tag: Tag) -> &mut super::Counter {
        self.changes.counters.insert(tag);
        self.counters.entry(tag).or_default()
    }

    pub(super) fn count(&mut self, call: &Call, share: &LimitUse) {
        let (amount, now) = (call.inputs.amount, self.now);
        if counts_while_open(call.state, share) {
            self.counter(share.counter).add_open(amount, 1);
        } else if call.state == State::Succeeded {
            self.counter(share.counter).add_paid(
                amount,
                call.sending.started_at.unwrap_or(now),
                share.window_ms,
                now,
            );
        }
    }

    pub(super) fn release(&mut self, state: State, uses: &[LimitUse], amount: Option<Amount>) {
        for share in uses.iter().filter(|share| counts_while_open(state, share)) {
            self.counter(share.counter).add_open(amount, -1);
        }
    }

    /// Where a limit stands, and its ground if one more call of this amount would go above it.
    pub(super) fn check_limit(
        &self,
        limit: &Limit,
        share: &LimitUse,
        amount: Option<Amount>,
    ) -> (Standing, Option<Arc<Cause>>) {
        let usage = self
            .counters
            .get(&share.counter)
            .map(|counter| counter.usage(self.now))
            .unwrap_or_default();
        let exceeded = limit.count.is_some_and(|max| usage.count >= max)
            || limit
                .total
                .as_ref()
                .is_some_and(|budget| usage.exceeds_with(amount, budget));
        let standing = Standing {
            name: limit.cause.name.clone(),
            count: usage.count,
            total: usage.total,
            exceeded,
        };
        (standing, exceeded.then(|| limit.cause.clone()))
    }

    /// The number of the last call that a limit has seen, unless it has seen them all.
    pub fn uncounted_after(&self, limit: &Limit) -> Option<i64> {
        self.global
            .meters
            .get(&limit.meter)
            .copied()
            .unwrap_or(Some(0))
    }

    pub(super) fn is_counted(&self, limits: &[(Arc<Limit>, LimitUse)]) -> bool {
        limits
            .iter()
            .all(|(limit, _)| self.uncounted_after(limit).is_none())
    }

    /// For decisions in memory, with nothing stored to catch up on.
    pub fn empty_for(policy: &Policy) -> Self {
        let mut set = Self::new(
            crate::domain::time::Time(0),
            crate::domain::call::Tagger::new(&[0; 32]),
            super::GlobalState::default(),
        );
        policy
            .limits
            .iter()
            .for_each(|limit| set.count_stored(limit, Vec::new(), None));
        set.retag(policy, &[], None);
        set
    }

    /// The number of the last call that has this policy's repeat tag, unless all have.
    pub fn untagged_after(&self, policy: &Policy) -> Option<i64> {
        self.global
            .repeat_meter
            .filter(|(meter, _)| *meter == policy.repeat_meter)
            .map_or(Some(0), |(_, seen)| seen)
    }

    /// Without this, a change to `repeats` would forget what was paid before it.
    pub fn retag(&mut self, policy: &Policy, calls: &[Arc<Call>], seen: Option<i64>) {
        for call in calls
            .iter()
            .filter(|call| call.erased < crate::domain::call::Erased::Details)
        {
            let tag = policy.repeat_tag_of_stored(&call.inputs, &self.tagger);
            if tag.is_some() && tag != call.tags.repeat {
                self.edit(call.id, |call| {
                    (call.tags.repeat, call.tags.repeats_on_subject) = (tag, false)
                });
            }
        }
        self.global.repeat_meter = Some((policy.repeat_meter, seen));
        self.changes.global = true;
    }

    /// Adds stored calls to a limit. `seen` is the last call that was looked at, or `None` if no more remain.
    pub fn count_stored(
        &mut self,
        limit: &Limit,
        shares: Vec<(CallId, LimitUse)>,
        seen: Option<i64>,
    ) {
        for (id, share) in shares {
            if self
                .call(id)
                .is_some_and(|call| call.uses.iter().all(|known| known.meter != share.meter))
            {
                self.edit(id, |call| call.uses.push(share));
            }
        }
        self.global.meters.insert(limit.meter, seen);
        self.changes.global = true;
    }

    /// A limit that `policy` lacks may be in force on another replica, or come back. It has missed the next call.
    pub(super) fn mark_missed(&mut self, policy: &Policy) {
        let (last, mut behind) = (self.global.last_number, 0);
        self.global.meters.retain(|meter, seen| {
            if policy.limits.iter().any(|limit| limit.meter == *meter) {
                return true;
            }
            seen.get_or_insert(last);
            behind += 1;
            behind <= REMEMBERED_METERS
        });
    }
}

/// Two limits with one definition share a counter, in which a call counts once.
pub(super) fn distinct_shares(limits: &[(Arc<Limit>, LimitUse)]) -> Vec<LimitUse> {
    let mut shares = Vec::new();
    for (_, share) in limits {
        if !shares.contains(share) {
            shares.push(share.clone());
        }
    }
    shares
}
