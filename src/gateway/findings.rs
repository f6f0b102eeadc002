//! Keeps `reconcile`'s findings from one run to the next, until they clear up, and takes people's explanations of them.

use std::collections::{BTreeMap, BTreeSet};

use super::live_config::LiveConfig;
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        books::{Acknowledgement, Finding, FindingKind, StoredFinding},
        call::{Code, Refusal},
        redact::{Redactor, Rules},
        time::Time,
        wire::quote,
    },
    store::{FindingFilter, Store, StoreError},
};

const PAGE: usize = 500;
/// How many findings one id can name: one of each kind, and a few refunds that fit one call.
const MAX_NAMED: usize = 100;
const COMMENT_BYTES: usize = 4 << 10;

/// The ids of all the upstreams that reach this one's account. The oldest is first.
fn merchant_ids(live: &LiveConfig, upstream: &str) -> Vec<String> {
    let identities = &live.policy.identities;
    let ids = identities.merchant_ids(identities.upstreams.id(upstream));
    ids.into_iter().map(String::from).collect()
}

/// What makes two runs' findings the same one.
pub(super) fn identity(finding: &Finding) -> String {
    match (&finding.provider_id, finding.call) {
        (Some(id), _) => format!("{} {id}", finding.kind),
        (None, Some(call)) => format!("{} {call}", finding.kind),
        (None, None) => finding.kind.to_string(),
    }
}

/// Stores what a run found, and gives it back with any acknowledgements. An earlier finding goes only if this run
/// looked at the same thing and found no fault: `listed` are the provider's ids that it saw.
pub async fn save(
    store: &Store,
    live: &LiveConfig,
    upstream: &str,
    found: Vec<Finding>,
    listed: &BTreeSet<String>,
) -> Result<Vec<StoredFinding>, StoreError> {
    let merchant_ids = merchant_ids(live, upstream);
    let merchant_id = merchant_ids.first().map_or(upstream, String::as_str);
    let mut earlier = stored_for(store, &merchant_ids).await?;
    let mut current = BTreeMap::new();
    let mut changed = Vec::new();
    for finding in found {
        let identity = identity(&finding);
        if current.contains_key(&identity) {
            continue;
        }
        let stored = match earlier.remove(&identity) {
            Some(old) if old.finding == finding => old,
            Some(old) => {
                changed.push(StoredFinding {
                    finding: finding.clone(),
                    ..old.clone()
                });
                StoredFinding { finding, ..old }
            }
            None => {
                let tag = store
                    .vault()
                    .tagger
                    .tag("finding", [merchant_id, &identity]);
                let new = StoredFinding {
                    id: format!("finding_{}", hex::encode(&tag.0[..8])),
                    upstream: upstream.into(),
                    found_at: Time::now(),
                    finding,
                    acknowledged: None,
                };
                changed.push(new.clone());
                new
            }
        };
        current.insert(identity, stored);
    }
    let is_cleared = |old: &StoredFinding| match old.finding.kind {
        // Every run looks at these again.
        FindingKind::StillUnknown | FindingKind::Unreadable => true,
        // It is found through the calls' details, which may have been erased since.
        FindingKind::PaidTwice => false,
        _ => old
            .finding
            .provider_id
            .as_ref()
            .is_some_and(|id| listed.contains(id)),
    };
    let cleared = earlier.into_values().filter(is_cleared);
    let cleared: Vec<_> = cleared.map(|old| old.id).collect();
    store.save_findings(merchant_id, &changed, &cleared).await?;
    Ok(current.into_values().collect())
}

async fn stored_for(
    store: &Store,
    merchant_ids: &[String],
) -> Result<BTreeMap<String, StoredFinding>, StoreError> {
    let mut filter = FindingFilter {
        merchant_ids: Some(merchant_ids.into()),
        limit: PAGE,
        ..FindingFilter::default()
    };
    let mut all = BTreeMap::new();
    loop {
        let (page, next) = store.findings(&filter).await?;
        all.extend(
            page.into_iter()
                .map(|stored| (identity(&stored.finding), stored)),
        );
        if next.is_none() {
            return Ok(all);
        }
        filter.after = next;
    }
}

/// Acknowledges the findings that have this id: their own, the provider's or a call's. One that has been acknowledged
/// keeps its first explanation. It gives them all back as they now are.
pub async fn acknowledge(
    store: &Store,
    live: &LiveConfig,
    upstream: Option<&str>,
    id: &str,
    by: &str,
    comment: &str,
) -> Result<Vec<StoredFinding>, Refusal> {
    let comment = comment.trim();
    if comment.is_empty() || comment.len() > COMMENT_BYTES {
        return Err(Code::InvalidRequest.because(format!(
            "Say what explains it, in a comment of up to {COMMENT_BYTES} bytes. Nothing was acknowledged."
        )));
    }
    let filter = FindingFilter {
        merchant_ids: upstream.map(|name| merchant_ids(live, name)),
        find: Some(id.into()),
        limit: MAX_NAMED,
        ..FindingFilter::default()
    };
    let (named, _) = store.findings(&filter).await?;
    if named.is_empty() {
        return Err(Code::NotFound.because(format!(
            "No finding has the id {}. `tillkeeper reconcile UPSTREAM` lists them, each with the provider's id or a call's.",
            quote(id)
        )));
    }
    for stored in named.iter().filter(|stored| stored.acknowledged.is_none()) {
        let redactor = Redactor {
            rules: &Rules::showing(stored.finding.provider_id.as_slice()),
            secrets: &live.secrets,
        };
        let acknowledgement = Acknowledgement {
            by: by.into(),
            at: store.now(),
            comment: redactor.text(comment),
        };
        let line = Line {
            amount: stored.finding.amount,
            ..Line::new(AuditEvent::ReconcileAcknowledged, acknowledgement.at, by)
        };
        let details = vec![
            ("finding", redactor.clean(&stored.finding)),
            ("comment", redactor.clean(comment)),
        ];
        let record = line.named(&stored.id).with(details);
        store
            .acknowledge_finding(&stored.id, &acknowledgement, record)
            .await?;
    }
    Ok(store.findings(&filter).await?.0)
}
