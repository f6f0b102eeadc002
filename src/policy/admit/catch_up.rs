//! Brings a working set up to date before any decision sees it. A limit that is new or has missed calls counts the
//! stored ones, a changed `repeats` tags them anew, and calls whose time has run out move on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{ReadSet, WorkingSet};
use crate::{
    domain::call::{Call, CallId, Erased, LimitUse, State, Tag},
    policy::{Limit, Policy},
};

/// A definition that is forgotten only has to count again from the start.
const REMEMBERED_METERS: usize = 64;

/// Stored calls that a policy has yet to count or tag: those after a number that are open, or ended within a window.
pub struct Backlog<'p> {
    pub after: i64,
    pub window: Duration,
    policy: &'p Policy,
    /// `None` for the policy's repeats.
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
#[derive(Default)]
pub struct CatchUp<'p> {
    /// They are added once their counters have been loaded.
    uncounted: Vec<Uncounted<'p>>,
}

struct Uncounted<'p> {
    limit: &'p Limit,
    shares: Vec<(CallId, LimitUse)>,
    seen: Option<i64>,
}

impl<'p> CatchUp<'p> {
    /// Ask for one read set at a time, and `add` its pages before the next: one policy's tags replace another's.
    pub fn backlogs(&self, set: &WorkingSet, read_set: &'p ReadSet) -> Vec<Backlog<'p>> {
        let Some(policy) = read_set.policy.as_deref() else {
            return Vec::new();
        };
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
        backlogs
    }

    pub fn add(&mut self, set: &mut WorkingSet, backlog: &Backlog<'p>, page: BacklogPage) {
        let Some(limit) = backlog.limit else {
            set.retag(backlog.policy, &page.calls, page.seen);
            return;
        };
        let mut shares = Vec::new();
        for call in &page.calls {
            if let Some(share) = backlog
                .policy
                .share_of_stored(limit, &call.inputs, &set.tagger)
            {
                shares.push((call.id, share));
            }
        }
        self.uncounted.push(Uncounted {
            limit,
            shares,
            seen: page.seen,
        });
    }

    /// The counters that `finish` will add to.
    pub fn counters(&self) -> BTreeSet<Tag> {
        let shares = self
            .uncounted
            .iter()
            .flat_map(|uncounted| &uncounted.shares);
        shares.map(|(_, share)| share.counter).collect()
    }

    pub fn finish(self, set: &mut WorkingSet, read_sets: &[&ReadSet]) {
        for Uncounted {
            limit,
            shares,
            seen,
        } in self.uncounted
        {
            set.count_stored(limit, shares, seen);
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

impl WorkingSet {
    /// Whether every stored call has been counted and tagged for this policy.
    pub fn has_caught_up(&self, policy: &Policy) -> bool {
        policy
            .limits
            .iter()
            .all(|limit| self.uncounted_after(limit).is_none())
            && self.untagged_after(policy).is_none()
    }

    pub(super) fn is_counted(&self, limits: &[(Arc<Limit>, LimitUse)]) -> bool {
        limits
            .iter()
            .all(|(limit, _)| self.uncounted_after(limit).is_none())
    }

    /// The number of the last call that a limit has seen, unless it has seen them all.
    fn uncounted_after(&self, limit: &Limit) -> Option<i64> {
        match self.global.meters.get(&limit.meter) {
            Some(seen) => *seen,
            None => Some(0),
        }
    }

    /// The number of the last call that has this policy's repeat tag, unless all have.
    pub(super) fn untagged_after(&self, policy: &Policy) -> Option<i64> {
        match self.global.repeat_meter {
            Some((meter, seen)) if meter == policy.repeat_meter => seen,
            _ => Some(0),
        }
    }

    /// Gives stored calls this policy's repeat tag. Without it, a change to `repeats` would forget what was paid before.
    pub(super) fn retag(&mut self, policy: &Policy, calls: &[Arc<Call>], seen: Option<i64>) {
        for call in calls.iter().filter(|call| call.erased < Erased::Details) {
            let tag = policy.repeat_tag_of_stored(&call.inputs, &self.tagger);
            if tag.is_some() && tag != call.tags.repeat {
                self.edit(call.id, |call| {
                    call.tags.repeat = tag;
                    call.tags.repeats_on_subject = false;
                });
            }
        }
        self.global.repeat_meter = Some((policy.repeat_meter, seen));
        self.force_commit();
    }

    /// Adds stored calls to a limit. `seen` is the last call that was looked at, or `None` if no more remain.
    pub fn count_stored(
        &mut self,
        limit: &Limit,
        shares: Vec<(CallId, LimitUse)>,
        seen: Option<i64>,
    ) {
        for (id, share) in shares {
            let Some(call) = self.call(id) else { continue };
            if call.uses.iter().all(|known| known.meter != share.meter) {
                self.edit(id, |call| call.uses.push(share));
            }
        }
        self.global.meters.insert(limit.meter, seen);
        self.force_commit();
    }

    /// A limit that `policy` lacks may be in force on another replica, or come back. It has missed the next call.
    pub(super) fn mark_missed(&mut self, policy: &Policy) {
        let mut missed = Vec::new();
        for (meter, seen) in &mut self.global.meters {
            if policy.limits.iter().all(|limit| limit.meter != *meter) {
                seen.get_or_insert(self.global.last_number);
                missed.push(*meter);
            }
        }
        for meter in missed.into_iter().skip(REMEMBERED_METERS) {
            self.global.meters.remove(&meter);
        }
    }
}
