//! Checks a call against a limit, and counts it there. Both happen in one transaction, so a limit holds under
//! concurrency and across replicas.

use super::{Counter, WorkingSet, counter::Usage};
use crate::{
    domain::{
        call::{Call, LimitUse, Standing, State},
        money::Amount,
    },
    policy::decide::LimitCheck,
};

impl WorkingSet {
    /// How much of a limit is used, and whether one more call of this amount would go above it. A call that has waited
    /// gives its number: it, and those that wait behind it, are then left out.
    pub(super) fn check_limit(
        &self,
        check: &LimitCheck,
        amount: Option<Amount>,
        waiting_as: Option<i64>,
    ) -> Standing {
        let limit = &check.limit;
        let usage = match self.bridge(limit) {
            Some(kin) => self.usage_over_bridge(check, kin, waiting_as),
            None => {
                let mut usage = Usage::default();
                for counter in self.counters_of(check) {
                    counter.add_to(&mut usage, self.earliest_now(), waiting_as);
                }
                usage
            }
        };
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
            shadow: limit.shadow,
        }
    }

    /// The limit's own counters that bear on this call.
    pub(super) fn counters_of(&self, check: &LimitCheck) -> Vec<&Counter> {
        let mut tags = vec![check.share.counter];
        if self.global.with_stand_ins.contains(&check.limit.meter) {
            tags.extend(check.stand_ins(&self.tagger));
        }
        tags.into_iter()
            .filter_map(|tag| self.counter(tag))
            .collect()
    }

    /// Adds a call to one limit's counter, as its state requires.
    pub(super) fn count(&mut self, call: &Call, share: &LimitUse) {
        let amount = share.weight(call.counted_amount());
        let state = call.state();
        if state.is_in_flight() {
            self.counter_mut(share.counter).add_in_flight(amount);
        } else if state.is_waiting() && share.counts_waiting {
            self.counter_mut(share.counter)
                .add_waiting(call.number, amount);
        } else if state == State::Succeeded {
            // Its start lies after its end only if the clock was ahead then.
            let times = call.sending.started_at.into_iter().chain(call.ended_at);
            let sent_at = times.min().unwrap_or(self.now);
            let now = self.earliest_now();
            self.counter_mut(share.counter)
                .add_paid(amount, sent_at, share, now);
        }
    }

    /// Takes back what the call with this number counted while it was open in `state`.
    pub(super) fn release(
        &mut self,
        number: i64,
        state: State,
        uses: &[LimitUse],
        amount: Option<Amount>,
    ) {
        for share in uses {
            if state.is_in_flight() || (state.is_waiting() && share.counts_waiting) {
                self.counter_mut(share.counter)
                    .remove_open(number, share.weight(amount));
            }
        }
    }
}
