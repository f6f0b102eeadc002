//! What a decision will read. The store loads it before the decision runs.

use std::{sync::Arc, time::Duration};

use crate::{
    domain::{
        call::{Call, CallId, Tag},
        time::Time,
    },
    policy::{
        Policy, RuleVerdict,
        decide::{Fingerprint, LimitCheck},
    },
};

/// The rows that must be in the working set. Reading any other is a [`Defect`](super::Defect).
#[derive(Clone, Default)]
pub struct ReadSet {
    pub calls: Vec<CallId>,
    /// The calls that these idempotency keys name.
    pub keys: Vec<Tag>,
    /// Open calls with one of these requests.
    pub requests: Vec<Tag>,
    pub repeats: Option<RepeatLookup>,
    /// Calls on these subjects that are in flight, or were after `facts_version`.
    pub subjects: Vec<Tag>,
    pub facts_version: Option<i64>,
    pub counters: Vec<Tag>,
    /// These may need further counters: stand-ins, and those of earlier definitions.
    pub limits: Vec<LimitCheck>,
    /// Stored calls that this policy has yet to count or tag.
    pub policy: Option<Arc<Policy>>,
    /// It is there to count for `policy`. Any other decision catches up only if one page is enough.
    pub is_counting: bool,
    /// How many bytes it reads and writes beyond those of a usual call.
    pub large_bytes: usize,
    /// Whose turn those bytes take. Empty for the gateway's own work.
    pub agent: String,
    /// Leaves `calls` as they were stored, even if their time has run out.
    pub as_stored: bool,
}

/// Calls with one of these fingerprints that are open, or ended within the window.
#[derive(Clone)]
pub struct RepeatLookup {
    pub fingerprints: Vec<Fingerprint>,
    pub window: Duration,
    /// The window runs back from here, for a request that was made earlier and has waited.
    pub asked_at: Option<Time>,
}

impl RepeatLookup {
    /// The time from which the window runs back.
    pub fn back_from(&self, now: Time) -> Time {
        self.asked_at.map_or(now, |asked| asked.min(now))
    }
}

impl ReadSet {
    pub fn call(id: CallId) -> Self {
        Self::calls(vec![id])
    }

    /// A call whose size is known.
    pub fn of(call: &Call) -> Self {
        Self {
            large_bytes: call.large_bytes(),
            agent: call.inputs.agent.clone(),
            ..Self::call(call.id)
        }
    }

    pub fn calls(calls: Vec<CallId>) -> Self {
        Self {
            calls,
            ..Self::default()
        }
    }

    /// What it takes to hold a verdict against the call's subject and limits.
    pub(super) fn judging(
        policy: &Arc<Policy>,
        verdict: &RuleVerdict,
        subjects: Vec<Tag>,
        facts_version: Option<i64>,
    ) -> Self {
        Self {
            subjects,
            facts_version,
            counters: verdict
                .limits
                .iter()
                .map(|check| check.share.counter)
                .collect(),
            limits: verdict.limits.clone(),
            policy: Some(policy.clone()),
            ..Self::default()
        }
    }
}
