//! Says what is too old to keep, and has the store erase it.

use std::time::Duration;

use crate::{
    domain::{
        audit::{AuditEvent, GATEWAY, Line},
        call::Erased,
        time::Time,
    },
    policy::{admit::ReadSet, config::Retention},
    store::{Store, StoreError},
};

const CALLS_AT_ONCE: usize = 200;
/// After this long a notification is dropped, and the log says so.
const NOTIFICATIONS_KEPT: Duration = Duration::from_secs(7 * 86_400);

/// Erases a little of what retention has run out on. Returns whether more may remain.
pub async fn sweep(store: &Store, retention: Retention, now: Time) -> Result<bool, StoreError> {
    let mut has_more = erase_calls(
        store,
        Erased::Nothing,
        Erased::Request,
        now - retention.requests,
    )
    .await?;
    if let Some(kept) = retention.details {
        for from in [Erased::Nothing, Erased::Request] {
            has_more |= erase_calls(store, from, Erased::Details, now - kept).await?;
        }
        has_more |= store.erase_record_details(now - kept).await?;
    }
    store.delete_expired_items(now).await?;

    let abandoned = store.delete_notifications(now - NOTIFICATIONS_KEPT).await?;
    if abandoned > 0 {
        let line = Line {
            count: Some(abandoned),
            ..Line::new(AuditEvent::NotifyAbandoned, now, GATEWAY)
        };
        store.record(line.with(Vec::new())).await?;
    }
    has_more |= store.delete_idle_counters(now).await?;
    Ok(has_more)
}

/// Takes some calls that ended by `cutoff` from one level of erasure to another. Returns whether more may remain.
async fn erase_calls(
    store: &Store,
    from: Erased,
    to: Erased,
    cutoff: Time,
) -> Result<bool, StoreError> {
    let ids = store.ended_calls(from, cutoff, CALLS_AT_ONCE).await?;
    let has_more = ids.len() == CALLS_AT_ONCE;
    if !ids.is_empty() {
        store
            .transact(ReadSet::calls(ids.clone()), move |set| {
                for id in ids {
                    set.erase(id, to, cutoff);
                }
            })
            .await?;
    }
    Ok(has_more)
}
