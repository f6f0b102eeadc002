//! Finds a payment that was made twice because the first was taken for lost: it was marked as failed and then proved
//! paid, or it expired and was renewed. Each of the two matches a call, so nothing else would show it.

use std::collections::BTreeSet;

use super::comparison::Comparison;
use crate::{
    domain::{
        books::FindingKind as Kind,
        call::{Call, CallId, Fate},
    },
    policy::Policy,
    store::{CallFilter, Store, StoreError},
};

/// How many of a subject's calls are looked at, newest first.
const CALLS_OF_SUBJECT: usize = 1000;

impl Comparison {
    /// `matched` are the calls whose refunds the provider lists.
    pub(super) async fn find_paid_twice(
        &mut self,
        store: &Store,
        policy: &Policy,
        matched: &BTreeSet<CallId>,
    ) -> Result<(), StoreError> {
        let mut reported = BTreeSet::new();
        for id in matched {
            // Read again, since the listing may just have proved it.
            let Some(call) = store.call(*id).await? else {
                continue;
            };
            let had_second_chance = call.raised_alarm() || call.renews.is_some();
            if !had_second_chance || call.fate() != Fate::Paid || call.inputs.subject.is_none() {
                continue;
            }
            let filter = CallFilter {
                subject: call.inputs.subject.clone(),
                limit: CALLS_OF_SUBJECT,
                ..CallFilter::default()
            };
            let (others, _) = store.every_call(&filter).await?;
            for other in others
                .iter()
                .filter(|other| is_double(policy, &call, other))
            {
                if reported.insert(BTreeSet::from([call.id, other.id])) {
                    let message = format!(
                        "The same refund was also paid as {}, and nobody chose that. Ask for one of them back.",
                        other.id
                    );
                    self.report_call(Kind::PaidTwice, &call, &message);
                }
            }
        }
        Ok(())
    }
}

fn is_double(policy: &Policy, call: &Call, other: &Call) -> bool {
    let window = policy
        .tool_of(&call.inputs)
        .and_then(|tool| tool.repeat_window());
    let (Some(window), Some(ended), Some(other_ended)) = (window, call.ended_at, other.ended_at)
    else {
        return false;
    };
    let was_chosen = |later: &Call, earlier: &Call| {
        later.verdict.original == Some(earlier.id) && later.told_fate() >= Some(Fate::MayBePaid)
    };
    other.id != call.id
        && other.fate() == Fate::Paid
        && call
            .tags
            .fingerprints()
            .any(|ours| other.tags.fingerprints().any(|theirs| theirs == ours))
        && !policy.tells_apart(&call.inputs, &other.inputs)
        && call.asked_at() < other_ended + window
        && other.asked_at() < ended + window
        && !was_chosen(call, other)
        && !was_chosen(other, call)
}
