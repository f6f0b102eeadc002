//! What a decision will read. The store loads it before the decision runs.

use std::{sync::Arc, time::Duration};

use crate::{
    domain::call::{CallId, Tag},
    policy::{Policy, RuleVerdict},
};

/// The rows that must be in the working set. Reading any other is a [`Defect`](super::Defect).
#[derive(Clone, Default)]
pub struct ReadSet {
    pub calls: Vec<CallId>,
    /// The call that this idempotency key names.
    pub key: Option<Tag>,
    /// Open calls with an identical request.
    pub request: Option<Tag>,
    /// Calls with this repeat tag that are open, or ended within the window.
    pub repeat: Option<(Tag, Duration)>,
    /// Calls on this subject that are in flight, or were after `facts_version`.
    pub subject: Option<Tag>,
    pub facts_version: Option<i64>,
    pub counters: Vec<Tag>,
    /// Stored calls that this policy's limits have yet to count.
    pub policy: Option<Arc<Policy>>,
    /// Leaves `calls` as they were stored, even if their time has run out.
    pub as_stored: bool,
}

impl ReadSet {
    pub fn call(id: CallId) -> Self {
        Self::calls(vec![id])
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
        subject: Option<Tag>,
        facts_version: Option<i64>,
    ) -> Self {
        Self {
            subject,
            facts_version,
            counters: verdict
                .limits
                .iter()
                .map(|(_, share)| share.counter)
                .collect(),
            policy: Some(policy.clone()),
            ..Self::default()
        }
    }
}
