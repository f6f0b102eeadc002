//! Matches a provider's listed refunds with our calls, and notes each difference.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use super::ACTOR;
use crate::{
    domain::{
        books::{Finding, FindingKind as Kind, StoredFinding},
        call::{Call, CallId, Notice, ProviderStatus, Settlement, State},
        money::{Amount, Money},
        time::Time,
    },
    gateway::jobs::settlement::merchant::{Merchant, ROUNDING, SLACK, was_awaited_by},
    store::{CallFilter, Store, StoreError},
};

const PAGE: usize = 500;

/// What one reconciliation found.
#[derive(Default, Serialize)]
pub struct Comparison {
    /// How many refunds the provider listed, and how many are ours.
    pub listed: usize,
    pub matched: usize,
    /// How many calls from before the period were checked for a late failure, and how many could not be.
    pub followed: usize,
    pub not_followed: usize,
    /// Only our own refunds could be read, so a bypass would not show.
    pub has_no_list: bool,
    /// Unknown outcomes that proved to have been paid.
    pub resolved: Vec<CallId>,
    /// Those that need a person.
    pub findings: Vec<Finding>,
    /// Those that a person has explained.
    pub acknowledged: Vec<StoredFinding>,
    /// The provider's ids of the refunds that were compared.
    #[serde(skip)]
    pub(super) compared: BTreeSet<String>,
}

/// The refunds that a provider lists.
#[derive(Default)]
pub(super) struct Listed {
    /// By the provider's id.
    pub refunds: BTreeMap<String, Notice>,
    /// The ids of those whose idempotency key, or lack of one, the provider has told.
    pub keyed: BTreeSet<String>,
}

impl Listed {
    /// Whether this call could have made this refund. An id or a key decides, where the provider gives one.
    fn may_come_from(&self, refund: &Notice, call: &Call, timeout: Duration) -> bool {
        if call.provider_id.as_ref() == Some(&refund.id) {
            return true;
        }
        if was_awaited_by(call, refund) {
            return true;
        }
        if self.keyed.contains(&refund.id) {
            return refund.key.is_some() && call.upstream_key == refund.key;
        }
        fits(call, refund, timeout)
    }
}

/// Whether the listed refund tells something that the call does not have yet.
pub(super) fn changes_call(refund: &Notice, call: &Call) -> bool {
    call.provider_id.is_none() || call.awaits_paid || call.settlement_after(refund.status).is_some()
}

/// Whether it moved what was judged; or less, where the call only bounded it or its reply said so.
fn is_as_expected(call: &Call, judged: Money, refund: &Notice) -> bool {
    let Some(moved) = refund.amount else {
        return false;
    };
    let is_less = moved.currency == judged.currency && moved.minor < judged.minor;
    moved == judged || (is_less && (call.awaits_paid || call.paid == Some(moved)))
}

/// Whether the refund is just what this call asked for, made while it was being sent.
fn fits(call: &Call, refund: &Notice, timeout: Duration) -> bool {
    let sending = &call.sending;
    let (Some(first_sent), Some(last_sent), Some(made)) =
        (sending.first_at, sending.started_at, refund.created)
    else {
        return false;
    };
    let in_doubt =
        call.state().is_in_flight() || call.state() == State::Succeeded || sending.resolved;
    in_doubt
        && call.provider_id.is_none()
        && call.inputs.action == "refund"
        && call.inputs.amount == refund.amount.map(Amount::Exact)
        && first_sent - ROUNDING <= made
        && made <= last_sent + timeout + SLACK
}

impl Comparison {
    fn report(&mut self, kind: Kind, refund: &Notice, call: Option<CallId>, message: String) {
        let amount = refund.amount.map(Amount::Exact);
        self.findings.push(Finding {
            kind,
            provider_id: Some(refund.id.clone()),
            call,
            amount,
            message,
            made_at: refund.created,
            paid_outside: kind == Kind::Bypass
                && !matches!(
                    refund.status,
                    ProviderStatus::Reversed | ProviderStatus::AwaitingAction
                ),
        });
    }

    /// Reports a refund that is not on its way, although the call had said so.
    pub(super) fn check_status(&mut self, refund: &Notice, call: &Call) {
        let was_under_way = matches!(
            call.settlement,
            Some(Settlement::Submitted | Settlement::Confirmed)
        );
        let (kind, message) = match refund.status {
            ProviderStatus::Reversed if call.state() != State::Failed => (
                Kind::Reversed,
                "It failed after the provider had accepted it.",
            ),
            ProviderStatus::AwaitingAction if was_under_way => (
                Kind::AwaitingAction,
                "It was on its way, and now waits for someone to act. The bank may have returned it.",
            ),
            _ => return,
        };
        self.report(kind, refund, Some(call.id), message.into());
    }

    pub(super) fn check_amount(&mut self, refund: &Notice, call: &Call) {
        if !call.may_refund_in_part()
            && let Some(judged) = call.inputs.amount.and_then(Amount::exact)
            && !is_as_expected(call, judged, refund)
        {
            self.report(
                Kind::AmountDiffers,
                refund,
                Some(call.id),
                format!("The gateway judged it as {judged}."),
            );
        }
    }

    pub(super) fn report_call(&mut self, kind: Kind, call: &Call, message: &str) {
        self.findings.push(Finding {
            kind,
            provider_id: call.provider_id.clone(),
            call: Some(call.id),
            amount: call.inputs.amount,
            message: message.into(),
            made_at: None,
            paid_outside: false,
        });
    }

    /// Pairs each listed refund with the call that made it. Returns the calls that were matched.
    pub(super) async fn match_refunds(
        &mut self,
        merchant: &Merchant<'_>,
        listed: &Listed,
    ) -> Result<BTreeSet<CallId>, StoreError> {
        let timeout = merchant.upstream.config.timeout;
        let mut claimed = BTreeSet::new();
        // By call: the refunds that fit it and no other.
        let mut rivals = BTreeMap::<CallId, Vec<(Arc<Call>, &Notice)>>::new();
        for refund in listed.refunds.values() {
            self.compared.insert(refund.id.clone());
            if let Some(call) = merchant.known_call(refund).await? {
                claimed.insert(call.id);
                self.apply_refund(merchant, &call, refund).await?;
                continue;
            }
            let mut calls = merchant.calls_of(refund.subject.as_deref()).await?;
            calls.retain(|call| listed.may_come_from(refund, call, timeout));
            match &calls[..] {
                [] => self.report(
                    Kind::Bypass,
                    refund,
                    None,
                    "It did not pass through the gateway.".into(),
                ),
                [call] => rivals
                    .entry(call.id)
                    .or_default()
                    .push((call.clone(), refund)),
                _ => self.report(
                    Kind::Unclear,
                    refund,
                    None,
                    "More than one call fits it.".into(),
                ),
            }
        }
        for (id, fitting) in rivals {
            for (call, refund) in &fitting {
                if fitting.len() == 1 && !claimed.contains(&id) {
                    claimed.insert(id);
                    self.apply_refund(merchant, call, refund).await?;
                } else {
                    self.report(
                        Kind::Unclear,
                        refund,
                        Some(id),
                        "It is one of several refunds that fit this call.".into(),
                    );
                }
            }
        }
        Ok(claimed)
    }

    /// Brings a call up to date with its refund, and reports where the two disagree.
    async fn apply_refund(
        &mut self,
        merchant: &Merchant<'_>,
        call: &Call,
        refund: &Notice,
    ) -> Result<(), StoreError> {
        self.matched += 1;
        if changes_call(refund, call) {
            let was_applied = merchant.apply(call, refund, ACTOR).await?;
            if was_applied && call.state() != State::Succeeded {
                self.resolved.push(call.id);
            }
        }
        self.check_status(refund, call);
        if refund.status != ProviderStatus::Reversed
            && call.state() == State::Failed
            && !call.sending.resolved
        {
            self.report(
                Kind::PaidButFailed,
                refund,
                Some(call.id),
                "The provider refused the call, and lists it as paid.".into(),
            );
        }
        self.check_amount(refund, call);
        Ok(())
    }

    /// Reports the calls that no refund matched: those still unknown, and refunds that succeeded within `sent`.
    pub(super) async fn find_unlisted(
        &mut self,
        store: &Store,
        sent: Option<Range<Time>>,
        unmatched: impl Fn(&Call) -> bool,
    ) -> Result<(), StoreError> {
        let mut searches = vec![(State::OutcomeUnknown, None)];
        searches.extend(
            sent.as_ref()
                .map(|sent| (State::Succeeded, Some(sent.start))),
        );
        for (state, since) in searches {
            let mut filter = CallFilter {
                state: Some(state),
                since,
                limit: PAGE,
                ..CallFilter::default()
            };
            loop {
                let (calls, next) = store.every_call(&filter).await?;
                for call in calls.iter().filter(|call| unmatched(call)) {
                    if state == State::OutcomeUnknown {
                        let message =
                            "No listed refund proves it. Ask the provider, then `calls resolve`.";
                        self.report_call(Kind::StillUnknown, call, message);
                    } else if call.inputs.action == "refund"
                        && call.settlement != Some(Settlement::AwaitingAction)
                        && call
                            .ended_at
                            .zip(sent.as_ref())
                            .is_some_and(|(ended, sent)| sent.contains(&ended))
                    {
                        let message = "It succeeded here, and the provider does not list it.";
                        self.report_call(Kind::NotListed, call, message);
                    }
                }
                filter.after = next;
                if next.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}
