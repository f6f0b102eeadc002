//! Lets writes go on while a limit counts the stored calls. An earlier definition that has counted them all, and that
//! differs only in its window or in tools without calls, is kept up and judges in its place.

use super::{WorkingSet, counter::Usage};
use crate::{
    domain::{
        call::{LimitUse, Tag},
        money::Amount,
        time::Time,
    },
    policy::{Limit, Policy, decide::LimitCheck, lineage::meters::Kin},
};

impl WorkingSet {
    /// The definition that stands in for a limit. `None` once the limit has counted every call itself.
    pub(super) fn bridge(&self, limit: &Limit) -> Option<Kin> {
        self.seen_by(limit.meter)?;
        let is_whole = |kin: &&Kin| {
            self.seen_by(kin.meter).is_none() && !self.global.with_stand_ins.contains(&kin.meter)
        };
        limit.kin.iter().find(is_whole).copied()
    }

    /// Whether the call can be held against this limit now. An incomplete count never allows.
    pub(super) fn can_check(&self, check: &LimitCheck, amount: Option<Amount>) -> bool {
        let meter = check.limit.meter;
        if self.seen_by(meter).is_none() {
            return true;
        }
        let Some(kin) = self.bridge(&check.limit) else {
            return false;
        };
        let window_ms = check.share.window_ms;
        if kin.window_ms >= window_ms {
            // A much longer window has buckets too coarse to refuse a call by.
            return kin.window_ms <= 2 * window_ms
                || !self.check_limit(check, amount, None).exceeded;
        }
        // Counting goes from the oldest call on. It must have reached those that the shorter window still has.
        let reached = self.global.counted_up_to.get(&meter);
        reached.is_some_and(|reached| reached.0 + kin.window_ms > self.earliest_now().0)
    }

    /// What the earlier definition has within the limit's window, and what the limit has counted from before that.
    pub(super) fn usage_over_bridge(
        &self,
        check: &LimitCheck,
        kin: Kin,
        waiting_as: Option<i64>,
    ) -> Usage {
        let now = self.earliest_now();
        let window_ms = check.share.window_ms;
        let mut usage = Usage::default();
        if let Some(old) = self.counter(check.share_under(kin, &self.tagger).counter) {
            let sooner_by = (kin.window_ms - window_ms).max(0);
            old.add_to(&mut usage, Time(now.0 + sooner_by), waiting_as);
        }
        if kin.window_ms < window_ms {
            for own in self.counters_of(check) {
                own.add_paid_by(&mut usage, Time(now.0 - kin.window_ms), window_ms, now);
            }
        }
        usage
    }

    /// A call's shares, each once: in its limits, and in the definitions that stand in for them.
    pub(super) fn shares(&self, limits: &[LimitCheck]) -> Vec<LimitUse> {
        let mut shares = Vec::new();
        for check in limits {
            let bridged = self
                .bridge(&check.limit)
                .map(|kin| check.share_under(kin, &self.tagger));
            for share in bridged.into_iter().chain([check.share.clone()]) {
                if !shares.contains(&share) {
                    shares.push(share);
                }
            }
        }
        shares
    }

    /// The counters that [`Self::shares`] may add. A call under other files in the same batch can leave the limit behind.
    pub(super) fn counters_of_kin(&self, check: &LimitCheck) -> Vec<Tag> {
        let is_counting = self.seen_by(check.limit.meter).is_some();
        let kin = check.limit.kin.iter();
        let may_stand_in = kin.filter(|kin| is_counting || self.seen_by(kin.meter).is_none());
        may_stand_in
            .map(|kin| check.share_under(*kin, &self.tagger).counter)
            .collect()
    }

    /// A new way of tagging starts from where an earlier one that tags alike has got to.
    pub(super) fn inherit_tags(&mut self, policy: &Policy) {
        let meters = &mut self.global.meters;
        if meters.contains_key(&policy.tag_meter) {
            return;
        }
        let places = policy
            .tag_kin
            .iter()
            .filter_map(|kin| meters.get(kin).copied());
        if let Some(furthest) = places.max_by_key(|seen| seen.unwrap_or(i64::MAX)) {
            meters.insert(policy.tag_meter, furthest);
            self.force_commit();
        }
    }
}
