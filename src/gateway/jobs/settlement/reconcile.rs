//! Compares a provider's refunds with our calls. It never concludes that a call failed: absence is no proof.

mod comparison;
mod follow;
mod paid_twice;

use std::{collections::BTreeSet, time::Duration};

pub use comparison::Comparison;

use self::comparison::Listed;
use super::{
    listing::{self, ListingError},
    merchant::{Merchant, SLACK},
};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        books::Finding,
        call::Call,
        redact::{Redactor, Rules},
        time::Time,
    },
    gateway::{accounts::Account, findings, live_config::LiveConfig, upstream::Upstream},
    policy::{
        admit::ReadSet,
        config::{Pack, pack::Listing},
    },
    store::{Store, StoreError},
    system::metrics,
};

/// How far back a reconciliation looks, unless it is told otherwise.
pub const USUAL_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const ACTOR: &str = "reconcile";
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
    #[error(
        "its key is an organisation's, which has no account of its own; list one under an agent's `accounts`"
    )]
    NoAccount,
    #[error(transparent)]
    Listing(#[from] ListingError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Compares the refunds that the provider has made since `since` with our calls, and records what it finds.
pub async fn run(
    store: &Store,
    live: &LiveConfig,
    upstream: &Upstream,
    since: Time,
) -> Result<Comparison, ReconcileError> {
    let pack = upstream
        .config
        .pack
        .as_ref()
        .ok_or(ReconcileError::NoPack)?;
    let merchant = Merchant::new(store, live, upstream);
    let mut comparison = Comparison::default();
    match &pack.refunds {
        Some(list) => {
            compare(&mut comparison, &merchant, pack, list, since).await?;
            comparison.follow(&merchant, pack, since + SLACK).await?;
        }
        None if pack.refund.is_some() => {
            comparison.has_no_list = true;
            comparison.follow(&merchant, pack, Time::now()).await?;
            comparison
                .find_unlisted(store, None, |call| merchant.got(call))
                .await?;
        }
        None => return Err(ReconcileError::NoList),
    }
    let name = &upstream.config.name;
    // A store of format 1 has no place for findings, and a command does not upgrade it.
    if store.is_upgraded() {
        let found = comparison.findings.clone();
        let mut stored = findings::save(store, live, name, found, &comparison.compared).await?;
        stored.retain(|one| one.acknowledged.is_some());
        let explained: BTreeSet<_> = stored
            .iter()
            .map(|one| findings::identity(&one.finding))
            .collect();
        comparison
            .findings
            .retain(|one| !explained.contains(&findings::identity(one)));
        comparison.acknowledged = stored;
    }
    record(store, live, name, &comparison.findings).await?;
    Ok(comparison)
}

/// Finds, among the refunds of its subject, the one that a call made whose reply gave no id.
/// Differences are left for the next whole run to report.
pub(super) async fn find_refund_of(
    merchant: &Merchant<'_>,
    call: &Call,
) -> Result<(), ReconcileError> {
    let upstream = merchant.upstream;
    let pack = upstream.config.pack.as_ref();
    let (Some(list), Some(subject), Some(sent_at)) = (
        pack.and_then(|pack| pack.subject_refunds.as_ref()),
        &call.inputs.subject,
        call.sending.first_at,
    ) else {
        return Ok(());
    };
    let account = call.inputs.account.as_ref();
    let listed = Listed {
        refunds: listing::read_of_subject(upstream, list, account, subject, sent_at - SLACK)
            .await?,
        keyed: BTreeSet::new(),
    };
    Comparison::default()
        .match_refunds(merchant, &listed)
        .await?;
    Ok(())
}

async fn compare(
    comparison: &mut Comparison,
    merchant: &Merchant<'_>,
    pack: &Pack,
    list: &Listing,
    since: Time,
) -> Result<(), ReconcileError> {
    let Merchant {
        store,
        live,
        upstream,
        ..
    } = *merchant;
    let began = Time::now();
    let accounts = live.accounts_at(upstream);
    if accounts.is_empty() {
        return Err(ReconcileError::NoAccount);
    }
    let listed = list_refunds(upstream, pack, list, &accounts, since).await?;
    comparison.listed = listed.refunds.len();
    let claimed = comparison.match_refunds(merchant, &listed).await?;
    comparison
        .find_paid_twice(store, &live.policy, &claimed)
        .await?;
    let is_unmatched = |call: &Call| {
        merchant.got(call)
            && accounts.contains(&call.inputs.account.as_ref())
            && !claimed.contains(&call.id)
    };
    let period = since + SLACK..began - SLACK;
    Ok(comparison
        .find_unlisted(store, Some(period), is_unmatched)
        .await?)
}

async fn list_refunds(
    upstream: &Upstream,
    pack: &Pack,
    list: &Listing,
    accounts: &BTreeSet<Account<'_>>,
    since: Time,
) -> Result<Listed, ReconcileError> {
    let mut listed = Listed::default();
    for &account in accounts {
        let mut refunds = listing::read(upstream, list, account, since).await?;
        listed.refunds.append(&mut refunds);
        // With no `idempotency` we send no key, so a refund's key says nothing.
        if let Some(origins) = &pack.origins
            && upstream.config.idempotency.is_some()
        {
            for (id, origin) in listing::read(upstream, origins, account, since).await? {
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
    let ids: Vec<_> = shown
        .iter()
        .filter_map(|finding| finding.provider_id.clone())
        .collect();
    let redactor = Redactor {
        rules: &Rules::showing(&ids),
        secrets: &live.secrets,
    };
    let details = vec![("findings", redactor.clean(shown))];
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
