//! Brings a working set up to date before any decision sees it. A limit that is new or has missed calls counts the
//! stored ones, changed files tag them anew, and calls whose time has run out move on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{GlobalState, ReadSet, WorkingSet};
use crate::{
    domain::{
        call::{Call, CallId, Effect, Erased, Inputs, LimitUse, State, Tag},
        time::Time,
    },
    policy::{Limit, Policy, RuleVerdict, decide::StoredShares},
};

/// A definition that is forgotten only has to count again from the start.
const REMEMBERED_METERS: usize = 64;

/// Stored calls that a policy has yet to count or tag: those after a number that are open, or ended within a window.
pub struct Backlog<'p> {
    pub after: i64,
    pub window: Duration,
    policy: &'p Policy,
    /// `None` for the policy's tags.
    limit: Option<&'p Limit>,
}

impl Backlog<'_> {
    /// The ends that matter. A person's `failed` can still turn into a payment, so failed calls are among them.
    pub const ENDS: [State; 3] = [State::Succeeded, State::Failed, State::Rejected];
}

/// The part of a backlog that one transaction reads.
pub struct BacklogPage {
    pub calls: Vec<Arc<Call>>,
    /// The number of the last call that was looked at, or `None` if no more remain.
    pub seen: Option<i64>,
}

/// One batch's catching up. The store asks it what to read, and hands it what was read.
pub struct CatchUp<'p> {
    /// How many calls a page has.
    page_calls: i64,
    /// They are added once their counters have been loaded.
    uncounted: Vec<Uncounted<'p>>,
}

struct Uncounted<'p> {
    limit: &'p Limit,
    shares: Vec<(CallId, StoredShares)>,
    seen: Option<i64>,
    last_asked_at: Option<Time>,
}

impl<'p> CatchUp<'p> {
    pub fn new(page_calls: i64) -> Self {
        Self {
            page_calls,
            uncounted: Vec::new(),
        }
    }

    /// Ask for one read set at a time, and `add` its pages before the next, so that none is read twice.
    pub fn backlogs(&self, set: &mut WorkingSet, read_set: &'p ReadSet) -> Vec<Backlog<'p>> {
        let Some(policy) = read_set.policy.as_deref() else {
            return Vec::new();
        };
        set.inherit_tags(policy);
        let mut backlogs: Vec<Backlog<'p>> = Vec::new();
        for limit in &policy.limits {
            let Some(after) = set.uncounted_after(limit) else {
                continue;
            };
            let pending = self.uncounted.iter().map(|uncounted| uncounted.limit);
            let mut known = pending.chain(backlogs.iter().filter_map(|backlog| backlog.limit));
            if known.all(|other| other.meter != limit.meter) {
                backlogs.push(Backlog {
                    after,
                    window: limit.window,
                    policy,
                    limit: Some(limit),
                });
            }
        }
        if let Some(after) = set.untagged_after(policy) {
            backlogs.push(Backlog {
                after,
                window: policy.longest_repeat_window(),
                policy,
                limit: None,
            });
        }
        // A long count is for the background. Every call in the batch would wait for each of its pages.
        let is_near = |after: i64| set.global.last_number - after <= self.page_calls;
        backlogs.retain(|backlog| read_set.is_counting || is_near(backlog.after));
        backlogs
    }

    pub fn add(&mut self, set: &mut WorkingSet, backlog: &Backlog<'p>, page: BacklogPage) {
        let Some(limit) = backlog.limit else {
            set.retag(backlog.policy, &page.calls, page.seen);
            return;
        };
        let mut shares = Vec::new();
        for call in &page.calls {
            let found = backlog.policy.shares_of_stored(limit, call, &set.tagger);
            if found.has_stand_in {
                set.global.with_stand_ins.insert(limit.meter);
            }
            shares.push((call.id, found));
        }
        self.uncounted.push(Uncounted {
            limit,
            shares,
            seen: page.seen,
            last_asked_at: page.calls.last().map(|call| call.asked_at()),
        });
    }

    /// The counters that `finish` will add to, and the stand-ins that the decisions turn out to need.
    pub fn counters(&self, set: &WorkingSet, read_sets: &[&ReadSet]) -> BTreeSet<Tag> {
        let mut counters = BTreeSet::new();
        for (_, found) in self
            .uncounted
            .iter()
            .flat_map(|uncounted| &uncounted.shares)
        {
            counters.extend(found.shares.iter().map(|share| share.counter));
        }
        for check in read_sets.iter().flat_map(|read_set| &read_set.limits) {
            if set.global.with_stand_ins.contains(&check.limit.meter) {
                counters.extend(check.stand_ins(&set.tagger));
            }
            counters.extend(set.counters_of_kin(check));
        }
        counters
    }

    pub fn finish(self, set: &mut WorkingSet, read_sets: &[&ReadSet]) {
        for page in self.uncounted {
            let counted_up_to = &mut set.global.counted_up_to;
            if page.seen.is_none() {
                counted_up_to.remove(&page.limit.meter);
            } else if let Some(time) = page.last_asked_at {
                counted_up_to.insert(page.limit.meter, time);
            }
            set.count_stored(page.limit, page.shares, page.seen);
        }
        let exempt = read_sets.iter().filter(|read_set| read_set.as_stored);
        let exempt: BTreeSet<_> = exempt.flat_map(|read_set| &read_set.calls).collect();
        let open = set
            .loaded_calls()
            .filter(|call| call.state().is_open() && !exempt.contains(&call.id));
        for id in open.map(|call| call.id).collect::<Vec<_>>() {
            set.apply_deadline(id);
        }
    }
}

/// A call that cannot be judged until more stored calls have been counted or tagged.
pub struct CountNeeded {
    policy: Arc<Policy>,
    verdict: RuleVerdict,
    inputs: Arc<Inputs>,
}

impl CountNeeded {
    pub(super) fn new(policy: Arc<Policy>, verdict: RuleVerdict, inputs: Arc<Inputs>) -> Arc<Self> {
        Arc::new(Self {
            policy,
            verdict,
            inputs,
        })
    }

    pub fn read_set(&self) -> ReadSet {
        ReadSet::judging(&self.policy, &self.verdict, Vec::new(), None)
    }
}

impl GlobalState {
    /// How many stored calls the meter of this policy that is furthest behind has yet to look at.
    pub fn calls_behind(&self, policy: &Policy) -> i64 {
        let meters = policy.limits.iter().map(|limit| limit.meter);
        let behind = |meter| match self.meters.get(&meter) {
            Some(None) => 0,
            Some(Some(seen)) => (self.last_number - seen).max(1),
            None => self.last_number.max(1),
        };
        meters
            .chain([policy.tag_meter])
            .map(behind)
            .max()
            .unwrap_or(0)
    }
}

impl WorkingSet {
    pub fn has_counted_for(&self, needed: &CountNeeded) -> bool {
        self.can_judge(&needed.policy, &needed.verdict, &needed.inputs)
    }

    /// Whether all that bears on this verdict has been counted and tagged. An incomplete count never allows.
    pub(super) fn can_judge(
        &self,
        policy: &Policy,
        verdict: &RuleVerdict,
        inputs: &Inputs,
    ) -> bool {
        let needs_tags = verdict.repeat.is_some() || (inputs.subject.is_some() && !inputs.read);
        let is_tagged = !needs_tags || self.untagged_after(policy).is_none();
        let mut limits = verdict.limits.iter().filter(|check| !check.limit.shadow);
        let is_counted = verdict.unobserved.is_some()
            || limits.all(|check| self.can_check(check, inputs.amount));
        verdict.effect == Effect::Deny || (is_tagged && is_counted)
    }

    fn uncounted_after(&self, limit: &Limit) -> Option<i64> {
        self.seen_by(limit.meter)
    }

    fn untagged_after(&self, policy: &Policy) -> Option<i64> {
        self.seen_by(policy.tag_meter)
    }

    /// The number of the last call that a definition has seen, unless it has seen them all.
    pub(super) fn seen_by(&self, meter: Tag) -> Option<i64> {
        match self.global.meters.get(&meter) {
            Some(seen) => *seen,
            None => Some(0),
        }
    }

    /// Gives stored calls the tags that this policy would, beside those that they have.
    pub(super) fn retag(&mut self, policy: &Policy, calls: &[Arc<Call>], seen: Option<i64>) {
        for call in calls {
            if call.inputs.read || call.erased == Erased::Details {
                continue;
            }
            let Some(today) = policy.tags_of_stored(call, &self.tagger) else {
                continue;
            };
            let mut tags = call.tags.clone();
            tags.add(&today);
            if tags != call.tags {
                self.edit(call.id, |call| call.tags.add(&today));
            }
        }
        self.global.meters.insert(policy.tag_meter, seen);
        self.force_commit();
    }

    /// Adds stored calls to a limit. `seen` is the last call that was looked at, or `None` if no more remain.
    pub fn count_stored(
        &mut self,
        limit: &Limit,
        calls: Vec<(CallId, StoredShares)>,
        seen: Option<i64>,
    ) {
        for (id, found) in calls {
            if found.has_stand_in {
                self.global.with_stand_ins.insert(limit.meter);
            }
            for share in found.shares {
                let is_another = |known: &LimitUse| known.counter != share.counter;
                if self
                    .call(id)
                    .is_some_and(|call| call.uses.iter().all(is_another))
                {
                    self.edit(id, |call| call.uses.push(share));
                }
            }
        }
        self.global.meters.insert(limit.meter, seen);
        self.force_commit();
    }

    /// A definition that `policy` lacks may be in force on another replica, or come back. It has missed the call with
    /// this number.
    pub(super) fn mark_missed(&mut self, policy: &Policy, number: i64) {
        let mut own = vec![policy.tag_meter];
        for limit in &policy.limits {
            own.push(limit.meter);
            own.extend(self.bridge(limit).map(|kin| kin.meter));
        }
        let mut missed = Vec::new();
        for (meter, seen) in &mut self.global.meters {
            if !own.contains(meter) {
                let last_seen = seen.map_or(number - 1, |seen| seen.min(number - 1));
                *seen = Some(last_seen);
                missed.push((last_seen, *meter));
            }
        }
        // Those that have been out of use for longest go.
        missed.sort();
        for (_, meter) in missed.into_iter().rev().skip(REMEMBERED_METERS) {
            self.global.meters.remove(&meter);
            self.global.with_stand_ins.remove(&meter);
            self.global.counted_up_to.remove(&meter);
        }
    }
}
