//! Compares a provider's refunds with our calls. It never concludes that a call failed: absence is no proof.

mod comparison;
mod paid_twice;

use std::{collections::BTreeSet, time::Duration};

pub use comparison::{Comparison, Finding};

use self::comparison::Listed;
use super::{
    Merchant,
    listing::{self, ListingError},
};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::Call,
        redact::Redactor,
        time::Time,
    },
    gateway::{live_config::LiveConfig, upstream::Upstream},
    policy::{admit::ReadSet, config::pack::Settings},
    store::{Store, StoreError},
    system::metrics,
};

/// How far back a reconciliation looks, unless it is told otherwise.
pub const USUAL_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const ACTOR: &str = "reconcile";
/// How far the provider's clock, or its work after we stopped waiting, may lie from our send.
pub(super) const SLACK: Duration = Duration::from_secs(60);
const RECORDED_FINDINGS: usize = 200;

/// Why an upstream could not be reconciled.
#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error("only an upstream with a `pack` can be reconciled")]
    NoPack,
    #[error(
        "its provider has no list of refunds, so bypasses, amounts and unknown outcomes cannot be checked. \
        Its webhooks report later failures; compare the rest with the provider's reports and `audit export --csv`"
    )]
    NoList,
    #[error(transparent)]
    Listing(#[from] ListingError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The accounts at a provider whose refunds are listed. `None` is the credential's own.
type Accounts<'a> = BTreeSet<Option<&'a String>>;

/// Compares the refunds that the provider has made since `since` with our calls, and records what it finds.
pub async fn run(
    store: &Store,
    live: &LiveConfig,
    upstream: &Upstream,
    since: Time,
) -> Result<Comparison, ReconcileError> {
    let name = &upstream.config.name;
    let began = Time::now();
    let pack = upstream
        .config
        .pack
        .as_ref()
        .ok_or(ReconcileError::NoPack)?;
    let accounts = accounts(live, name, &pack.settings);
    let listed = list_refunds(upstream, &pack.settings, &accounts, since).await?;

    let mut comparison = Comparison {
        listed: listed.refunds.len(),
        ..Comparison::default()
    };
    let merchant = Merchant::of(live, upstream);
    let timeout = upstream.config.timeout;
    let claimed = comparison
        .match_refunds(store, &merchant, timeout, &listed)
        .await?;
    comparison
        .find_paid_twice(store, &live.policy, &claimed)
        .await?;
    let is_unmatched = |call: &Call| {
        merchant.got(call)
            && accounts.contains(&call.inputs.account.as_ref())
            && !claimed.contains(&call.id)
    };
    comparison
        .find_unlisted(store, since + SLACK..began - SLACK, is_unmatched)
        .await?;
    record(store, live, name, &comparison.findings).await?;
    Ok(comparison)
}

/// The credential's own account, and each that an agent who may call this upstream is allowed to name.
fn accounts<'a>(live: &'a LiveConfig, upstream: &str, settings: &Settings) -> Accounts<'a> {
    let mut accounts = BTreeSet::from([None]);
    if settings.account_header.is_none() {
        return accounts;
    }
    for agent in live.config.directory.agents.values() {
        let may_call =
            live.policy.tools.values().any(|tool| {
                tool.upstream.name == upstream && agent.may_call(&tool.name, &tool.action)
            });
        if !may_call {
            continue;
        }
        for account in &agent.accounts {
            // With a space it is the values of two headers.
            if account.starts_with(&settings.account_prefix) && !account.contains(' ') {
                accounts.insert(Some(account));
            }
        }
    }
    accounts
}

async fn list_refunds(
    upstream: &Upstream,
    settings: &Settings,
    accounts: &Accounts<'_>,
    since: Time,
) -> Result<Listed, ReconcileError> {
    let list = settings.refunds.as_ref().ok_or(ReconcileError::NoList)?;
    let mut listed = Listed::default();
    for &account in accounts {
        let mut refunds = listing::read(upstream, settings, list, account, since).await?;
        listed.refunds.append(&mut refunds);
        // With no `idempotency` we send no key, so a refund's key says nothing.
        if let Some(origins) = &settings.origins
            && upstream.config.idempotency.is_some()
        {
            for (id, origin) in listing::read(upstream, settings, origins, account, since).await? {
                if let Some(refund) = listed.refunds.get_mut(&id) {
                    refund.key = origin.key;
                }
                listed.keyed.insert(id);
            }
        }
    }
    Ok(listed)
}

/// Puts the findings in the metrics and the audit log.
async fn record(
    store: &Store,
    live: &LiveConfig,
    upstream: &str,
    findings: &[Finding],
) -> Result<(), StoreError> {
    let count = findings.len();
    let shown = &findings[..count.min(RECORDED_FINDINGS)];
    let details = vec![("findings", Redactor::basic(&live.secrets).clean(shown))];
    metrics::reconciled(upstream, Some(count));
    let upstream = upstream.to_owned();
    store
        .transact(ReadSet::default(), move |set| {
            let line = Line {
                count: Some(count as u64),
                ..Line::new(AuditEvent::ReconcileFinished, set.now, ACTOR)
            };
            set.record(line.named(&upstream).with(details));
            set.note_reconciled(&upstream, Some(count));
        })
        .await
}
