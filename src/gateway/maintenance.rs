//! What an operator does with the master key, beside a server or without one: pruning the log, and making a restored
//! store safe.

use std::path::Path;

use crate::{
    domain::{
        audit::{
            OPERATOR,
            merkle::Hash,
            verify::{FileError, Records},
        },
        call::State,
        time::Time,
    },
    policy::admit::{Actor, Freeze, ReadSet},
    store::{CallFilter, Store, StoreError},
};

const CALLS_AT_ONCE: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum MaintenanceError {
    #[error("that export is not of this log; nothing was pruned")]
    OtherLog,
    #[error(
        "that export lacks the details of record {0}, which would be lost; nothing was pruned. Make a new export"
    )]
    DetailsMissing(u64),
    #[error("{0}; nothing was pruned")]
    Unreadable(String),
    #[error("{0}")]
    NotFrozen(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An export that has been verified.
pub struct Exported<'a> {
    pub folder: &'a Path,
    pub size: u64,
    pub root: Hash,
    /// The last record whose details it lacks.
    pub last_without_details: Option<u64>,
}

/// Drops the records that the export holds, up to `before`, and keeps their hashes. Returns how many are now pruned.
pub async fn prune(
    store: &Store,
    export: Exported<'_>,
    before: Time,
) -> Result<u64, MaintenanceError> {
    let marks = store.log_marks().await?;
    if !store.extends(export.size, export.root).await? {
        return Err(MaintenanceError::OtherLog);
    }
    if export.last_without_details >= Some(marks.erased.max(marks.pruned)) {
        check_has_details(store, export.folder, marks.erased.max(marks.pruned)).await?;
    }
    // An open call keeps its records, so that it can still get a whole receipt.
    let limit = store
        .oldest_open_record()
        .await?
        .map_or(export.size, |open| open.min(export.size));

    let mut start = marks.pruned;
    loop {
        let end = store.old_records_end(start, before).await?.min(limit);
        if end <= start {
            return Ok(start);
        }
        store.prune_records(start..end).await?;
        start = end;
    }
}

/// An export may lack only those details that the store has erased too, as for a customer.
async fn check_has_details(
    store: &Store,
    folder: &Path,
    from: u64,
) -> Result<(), MaintenanceError> {
    let unreadable = |error: FileError| MaintenanceError::Unreadable(error.to_string());
    let mut records = Records::open(folder).map_err(unreadable)?;
    while let Some(record) = records.next_record().map_err(unreadable)? {
        let is_lacking = record.line.details.is_some() && record.details.is_none();
        if is_lacking && record.index >= from && store.has_details(record.index).await? {
            return Err(MaintenanceError::DetailsMissing(record.index));
        }
    }
    Ok(())
}

pub struct Restored {
    /// The id of the freeze.
    pub freeze: String,
    /// How many open writes there were.
    pub unknown: usize,
}

/// A backup does not know what was paid after it. So this freezes writes, starts a new origin for the log, and makes
/// every open write unknown.
pub async fn restored(store: &Store) -> Result<Restored, MaintenanceError> {
    let by = Actor::with_note(OPERATOR, "the store was restored from a backup");
    let freezer = by.clone();
    let freeze = store
        .start_new_origin(move |set| set.freeze(Freeze::default(), &freezer))
        .await?;
    let freeze = freeze.map_err(|refusal| MaintenanceError::NotFrozen(refusal.message))?;

    let mut unknown = 0;
    // Those that are unknown already come first, so that none is counted twice.
    for state in [
        State::OutcomeUnknown,
        State::Executing,
        State::Approved,
        State::PendingApproval,
    ] {
        unknown += mark_unknown(store, state, &by).await?;
    }
    Ok(Restored {
        freeze: freeze.id,
        unknown,
    })
}

async fn mark_unknown(store: &Store, state: State, by: &Actor) -> Result<usize, StoreError> {
    let mut filter = CallFilter {
        state: Some(state),
        oldest_first: true,
        limit: CALLS_AT_ONCE,
        ..CallFilter::default()
    };
    let mut marked = 0;
    loop {
        let (page, next) = store.calls(&filter).await?;
        let ids: Vec<_> = page
            .iter()
            .filter(|call| !call.inputs.read)
            .map(|call| call.id)
            .collect();
        marked += ids.len();
        // Expiry must not get there first: a hold that has lapsed since the backup may have been paid.
        let read_set = ReadSet {
            as_stored: true,
            ..ReadSet::calls(ids.clone())
        };
        let by = by.clone();
        store
            .transact(read_set, move |set| {
                for id in ids {
                    set.mark_unknown_after_restore(id, &by);
                }
            })
            .await?;
        if next.is_none() {
            return Ok(marked);
        }
        filter.after = next;
    }
}
