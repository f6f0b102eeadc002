//! Checks a call against a limit, and counts it there. Both happen in one transaction, so a limit holds under
//! concurrency and across replicas.

use std::sync::Arc;

use super::WorkingSet;
use crate::{
    domain::{
        call::{Call, LimitUse, Standing, State},
        money::Amount,
    },
    policy::Limit,
};

impl WorkingSet {
    /// How much of a limit is used, and whether one more call of this amount would go above it.
    pub(super) fn check_limit(
        &self,
        limit: &Limit,
        share: &LimitUse,
        amount: Option<Amount>,
    ) -> Standing {
        let usage = self
            .counter(share.counter)
            .map(|counter| counter.usage(self.now))
            .unwrap_or_default();
        let above_count = limit.count.is_some_and(|max| usage.count >= max);
        let above_total = limit
            .total
            .as_ref()
            .is_some_and(|budget| usage.exceeds_with(amount, budget));
        Standing {
            name: limit.cause.name.clone(),
            count: usage.count,
            total: usage.total,
            exceeded: above_count || above_total,
        }
    }

    /// Adds a call to one limit's counter, as its state requires.
    pub(super) fn count(&mut self, call: &Call, share: &LimitUse) {
        let amount = call.inputs.amount;
        let now = self.now;
        if counts_while_open(call.state(), share) {
            self.counter_mut(share.counter).add_open(amount, 1);
        } else if call.state() == State::Succeeded {
            let sent_at = call.sending.started_at.unwrap_or(now);
            self.counter_mut(share.counter)
                .add_paid(amount, sent_at, share.window_ms, now);
        }
    }

    /// Takes back what a call counted while it was open in `state`.
    pub(super) fn release(&mut self, state: State, uses: &[LimitUse], amount: Option<Amount>) {
        for share in uses.iter().filter(|share| counts_while_open(state, share)) {
            self.counter_mut(share.counter).add_open(amount, -1);
        }
    }
}

fn counts_while_open(state: State, share: &LimitUse) -> bool {
    state.is_in_flight() || (state.is_waiting() && share.counts_waiting)
}

/// A call's shares, each once. Two limits with one definition have the same counter.
pub(super) fn distinct_shares(limits: &[(Arc<Limit>, LimitUse)]) -> Vec<LimitUse> {
    let mut shares = Vec::new();
    for (_, share) in limits {
        if !shares.contains(share) {
            shares.push(share.clone());
        }
    }
    shares
}
