//! Compares a provider's refunds with our calls. It never concludes that a call failed: absence is no proof.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use super::{apply, calls_of_subject, known_call, listing};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::{Call, CallId, Notice, ProviderStatus, State},
        money::Amount,
        redact::Redactor,
        time::Time,
    },
    gateway::{live_config::LiveConfig, upstream::Upstream},
    policy::admit::ReadSet,
    store::{CallFilter, Store, StoreError},
    system::metrics,
};

pub const USUAL_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const ACTOR: &str = "reconcile";
/// How far the provider's clock, or its work after we stopped waiting, may lie from our send.
pub(super) const SLACK: Duration = Duration::from_secs(60);
/// Providers give whole seconds. A refund from before our send is someone else's.
const ROUNDING: Duration = Duration::from_secs(2);
const RECORDED_FINDINGS: usize = 200;
const PAGE: usize = 500;

#[derive(Default, Serialize)]
pub struct Comparison {
    /// How many refunds the provider listed, and how many are ours.
    pub listed: usize,
    pub matched: usize,
    /// Unknown outcomes that proved to have been paid.
    pub resolved: Vec<CallId>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub provider_id: Option<String>,
    pub call: Option<CallId>,
    pub amount: Option<Amount>,
    pub message: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Bypass,
    Reversed,
    PaidButFailed,
    AmountDiffers,
    Unclear,
    NotListed,
    StillUnknown,
}

pub async fn run(
    store: &Store,
    live: &LiveConfig,
    upstream: &Upstream,
    since: Time,
) -> Result<Comparison, String> {
    let (name, began) = (upstream.config.name.clone(), Time::now());
    let cannot = "its provider has no list of refunds, so bypasses, amounts and unknown outcomes cannot be checked. \
        Its webhooks report later failures; compare the rest with the provider's reports and `audit export --csv`";
    let settings = &upstream
        .config
        .pack
        .as_ref()
        .ok_or("only an upstream with a `pack` can be reconciled")?
        .settings;
    let list = settings.refunds.as_ref().ok_or(cannot)?;

    let tools = || {
        live.policy
            .tools
            .values()
            .filter(|tool| tool.upstream.name == name)
    };
    let agents = live.config.directory.agents.values();
    let named = agents
        .filter(|agent| tools().any(|tool| agent.may_call(&tool.name, &tool.action)))
        .flat_map(|agent| &agent.accounts);
    // With a space it is the values of two headers.
    let is_listable = |account: &&String| {
        settings.account_header.is_some()
            && account.starts_with(&settings.account_prefix)
            && !account.contains(' ')
    };
    let accounts: BTreeSet<_> = named.filter(is_listable).map(Some).chain([None]).collect();
    let (mut refunds, mut keyed) = (BTreeMap::new(), BTreeSet::new());
    for account in &accounts {
        refunds.append(&mut listing::read(upstream, settings, list, *account, since).await?);
        // With no `idempotency` we send no key, so a refund's key says nothing.
        let Some(origins) = settings
            .origins
            .as_ref()
            .filter(|_| upstream.config.idempotency.is_some())
        else {
            continue;
        };
        for (id, origin) in listing::read(upstream, settings, origins, *account, since).await? {
            refunds
                .entry(id.clone())
                .and_modify(|refund: &mut Notice| refund.key = origin.key);
            keyed.insert(id);
        }
    }
    let compare = async {
        let mut comparison = Comparison {
            listed: refunds.len(),
            ..Comparison::default()
        };
        let claimed = comparison
            .match_refunds(store, upstream, &refunds, &keyed)
            .await?;
        let is_covered = |call: &Call| {
            call.inputs.upstream == name && accounts.contains(&call.inputs.account.as_ref())
        };
        comparison
            .find_unlisted(store, since + SLACK..began - SLACK, |call| {
                is_covered(call) && !claimed.contains(&call.id)
            })
            .await?;

        let (findings, shown) = (
            comparison.findings.len(),
            comparison.findings.len().min(RECORDED_FINDINGS),
        );
        let details = vec![(
            "findings",
            Redactor::basic(&live.secrets).clean(&comparison.findings[..shown]),
        )];
        metrics::reconciled(&name, Some(findings));
        let name = name.clone();
        store
            .transact(ReadSet::default(), move |set| {
                set.record(
                    Line {
                        count: Some(findings as u64),
                        ..Line::new(AuditEvent::ReconcileFinished, set.now, ACTOR)
                    }
                    .named(&name)
                    .with(details),
                );
                set.note_reconciled(&name, Some(findings));
            })
            .await?;
        Ok::<_, StoreError>(comparison)
    };
    compare.await.map_err(|error| error.to_string())
}

/// Whether the refund is just what this call asked for, made while it was being sent.
fn fits(call: &Call, refund: &Notice, timeout: Duration) -> bool {
    let sending = &call.sending;
    let in_time = |((first, last), made): ((Time, Time), Time)| {
        first - ROUNDING <= made && made <= last + timeout + SLACK
    };
    let in_doubt =
        call.state().is_in_flight() || call.state() == State::Succeeded || sending.resolved;
    in_doubt
        && call.provider_id.is_none()
        && call.inputs.action == "refund"
        && call.inputs.amount == refund.amount.map(Amount::Exact)
        && sending
            .first_at
            .zip(sending.started_at)
            .zip(refund.created)
            .is_some_and(in_time)
}

impl Comparison {
    fn find(&mut self, kind: Kind, refund: &Notice, call: Option<CallId>, message: String) {
        let amount = refund.amount.map(Amount::Exact);
        self.findings.push(Finding {
            kind,
            provider_id: Some(refund.id.clone()),
            call,
            amount,
            message,
        });
    }

    /// `keyed` are the refunds whose key, or lack of one, the provider has told. Returns the calls that were matched.
    async fn match_refunds(
        &mut self,
        store: &Store,
        upstream: &Upstream,
        refunds: &BTreeMap<String, Notice>,
        keyed: &BTreeSet<String>,
    ) -> Result<BTreeSet<CallId>, StoreError> {
        let (mut claimed, mut rivals) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for refund in refunds.values() {
            if let Some(call) = known_call(store, upstream, refund).await? {
                claimed.insert(call.id);
                self.apply_refund(store, &call, refund).await?;
                continue;
            }
            let mut calls = calls_of_subject(store, upstream, refund).await?;
            calls.retain(|call| match keyed.contains(&refund.id) {
                _ if call.provider_id.as_ref() == Some(&refund.id) => true,
                true => refund.key.is_some() && call.upstream_key == refund.key,
                false => fits(call, refund, upstream.config.timeout),
            });
            match &calls[..] {
                [] => self.find(
                    Kind::Bypass,
                    refund,
                    None,
                    "It did not pass through the gateway.".into(),
                ),
                [call] => rivals
                    .entry(call.id)
                    .or_default()
                    .push((call.clone(), refund)),
                _ => self.find(
                    Kind::Unclear,
                    refund,
                    None,
                    "More than one call fits it.".into(),
                ),
            }
        }
        for (id, fitting) in rivals {
            for (call, refund) in &fitting {
                if fitting.len() == 1 && claimed.insert(id) {
                    self.apply_refund(store, call, refund).await?;
                } else {
                    self.find(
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

    async fn apply_refund(
        &mut self,
        store: &Store,
        call: &Call,
        refund: &Notice,
    ) -> Result<(), StoreError> {
        self.matched += 1;
        let told = call.settlement.map(|settlement| settlement.name());
        let is_news = match refund.status {
            _ if call.provider_id.is_none() => true,
            ProviderStatus::Confirmed => told == Some("submitted"),
            status => status == ProviderStatus::Reversed && told != Some("reversed"),
        };
        if is_news
            && apply(store, call.id, refund, ACTOR).await?
            && call.state() != State::Succeeded
        {
            self.resolved.push(call.id);
        }
        if refund.status == ProviderStatus::Reversed && call.state() != State::Failed {
            self.find(
                Kind::Reversed,
                refund,
                Some(call.id),
                "It failed after the provider had accepted it.".into(),
            );
        }
        if refund.status != ProviderStatus::Reversed
            && call.state() == State::Failed
            && !call.sending.resolved
        {
            self.find(
                Kind::PaidButFailed,
                refund,
                Some(call.id),
                "The provider refused the call, and lists it as paid.".into(),
            );
        }
        // A credit note's refund may be only a part of it.
        let judged = call
            .inputs
            .amount
            .and_then(Amount::exact)
            .filter(|_| call.inputs.action != "credit");
        if let Some(judged) = judged.filter(|judged| Some(*judged) != refund.amount) {
            self.find(
                Kind::AmountDiffers,
                refund,
                Some(call.id),
                format!("The gateway judged it as {judged}."),
            );
        }
        Ok(())
    }

    async fn find_unlisted(
        &mut self,
        store: &Store,
        sent: std::ops::Range<Time>,
        unmatched: impl Fn(&Call) -> bool,
    ) -> Result<(), StoreError> {
        for (state, since) in [
            (State::OutcomeUnknown, None),
            (State::Succeeded, Some(sent.start)),
        ] {
            let mut filter = CallFilter {
                state: Some(state),
                since,
                limit: PAGE,
                ..CallFilter::default()
            };
            loop {
                let (calls, next) = store.every_call(&filter).await?;
                for call in calls.iter().filter(|call| unmatched(call)) {
                    let (kind, message) = match state {
                        State::OutcomeUnknown => (
                            Kind::StillUnknown,
                            "No listed refund proves it. Ask the provider, then `calls resolve`.",
                        ),
                        _ if call.inputs.action != "refund"
                            || !call.ended_at.is_some_and(|ended| sent.contains(&ended)) =>
                        {
                            continue;
                        }
                        _ => (
                            Kind::NotListed,
                            "It succeeded here, and the provider does not list it.",
                        ),
                    };
                    let (provider_id, amount) = (call.provider_id.clone(), call.inputs.amount);
                    self.findings.push(Finding {
                        kind,
                        provider_id,
                        call: Some(call.id),
                        amount,
                        message: message.into(),
                    });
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
