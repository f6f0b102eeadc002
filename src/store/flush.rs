//! Writes a batch's changes: calls, counters and their records go to disk together or not at all.

use std::sync::Arc;

use super::{
    StoreError,
    database::Connection,
    head::{Head, Log},
    log::{TILE_HEIGHT, is_of_call},
    postings::Entries,
    queue,
    recent::RecentCalls,
    search,
    sql::{Insert, OnConflict, Param, Statement, one_of, params},
    tables::{
        CallRow, CallTagRow, CounterRow, KeyRow, NodeRow, OutboxRow, RecordRow, RequestRow,
        ResultRow,
    },
    transaction::{Entry, Transaction},
    vault::Vault,
};
use crate::{
    domain::{
        audit::Record,
        call::{Call, CallId, Erased, State},
        redact::Redacted,
        seal::Purpose,
    },
    policy::admit::{Changes, Defect, Notification, WorkingSet},
};

/// The event of the one record that may leave its reply to `results`.
const SUCCEEDED: &str = "call.succeeded";

/// SQLite rewrites an index's page even for a value that stays the same, so an update leaves out what cannot change.
const RETAGGED_CALL: OnConflict = OnConflict::UpdateExcept(&["id", "agent", "tool", "created_at"]);
/// Most changes leave the tags alone too, and their indexes are scattered.
const CHANGED_CALL: OnConflict = OnConflict::UpdateExcept(&[
    "id",
    "agent",
    "tool",
    "created_at",
    "repeat_tag",
    "subject_tag",
    "subject_repeat_tag",
    "customer_tag",
    "reference_tag",
]);

/// Writes all that the transaction holds, with the `queued` records before its own. Returns the working set's changes,
/// or `None` if there was nothing to write.
pub(super) async fn write(
    connection: &mut Connection,
    transaction: &mut Transaction,
    queued: &[Entry],
    recent: &mut RecentCalls,
) -> Result<Option<Changes>, StoreError> {
    let Transaction {
        set,
        log,
        vault,
        entries,
        statements,
        ..
    } = transaction;
    let mut changes = set.take_changes()?;
    let format = transaction.format;
    for record in std::mem::take(&mut changes.records) {
        let result = result_quoted_by(&record, set, &changes).filter(|_| format > 1);
        entries.push(Entry::beside_result(record, result, vault));
    }
    let has_rows = changes.global
        || !changes.calls.is_empty()
        || !changes.keys.is_empty()
        || !changes.parked.is_empty()
        || !changes.notifications.is_empty();
    if !has_rows && entries.is_empty() && queued.is_empty() && statements.is_empty() {
        return Ok(None);
    }

    let mut inserts = changed_rows(set, &changes, vault, format, recent)?;
    if format > 1 {
        let (rows, moves) = queue::changes(set, &changes);
        inserts.push(rows);
        statements.extend(moves);
        let (rows, removals) = Entries::of_batch(set, &changes).into_changes();
        inserts.extend(rows);
        statements.extend(removals);
        inserts.push(search::added(set, &changes, &vault.tagger));
        for statement in search::erased(set, &changes) {
            connection.change(statement).await?;
        }
    }
    inserts.extend(append(log, queued.iter().chain(&*entries)));
    let mut head = Head {
        global: set.global().clone(),
        log: log.clone(),
    };
    head.global.version += 1;
    let head_row = head.to_row(format, transaction.keyring_version, vault);
    inserts.push(Insert::new(
        [head_row],
        OnConflict::UpdateExcept(&["format"]),
    ));
    if !connection.is_postgres()
        && let Some(statement) = delete_shrunk_calls(set, &changes)
    {
        connection.change(statement).await?;
    }
    connection.insert(inserts).await?;

    for statement in erasures(set, &changes)
        .into_iter()
        .chain(statements.drain(..))
    {
        connection.change(statement).await?;
    }
    Ok(Some(changes))
}

fn changed_call(set: &WorkingSet, id: CallId) -> Result<&Arc<Call>, Defect> {
    set.loaded_call(id).ok_or(Defect::NotLoaded("a call"))
}

/// The number and the new result of a call that the record says has succeeded.
fn result_quoted_by<'c>(
    record: &Record,
    set: &WorkingSet,
    changes: &'c Changes,
) -> Option<(i64, &'c Redacted)> {
    let id = record
        .line
        .call
        .filter(|_| record.line.event == SUCCEEDED)?;
    Some((set.loaded_call(id)?.number, changes.results.get(&id)?))
}

fn changed_rows(
    set: &WorkingSet,
    changes: &Changes,
    vault: &Vault,
    format: i64,
    recent: &mut RecentCalls,
) -> Result<Vec<Insert>, Defect> {
    let mut calls = Vec::new();
    let mut retagged_calls = Vec::new();
    let mut more_tags = Vec::new();
    for id in &changes.calls {
        let call = changed_call(set, *id)?;
        let sealed = vault.seal_compact(Purpose::Call, *id, &**call, format);
        recent.note(call, &sealed, set.now);
        let row = CallRow::new(call, sealed, &vault.tagger);
        if changes.retagged.contains(id) {
            retagged_calls.push(row);
            if call.state() != State::Denied {
                more_tags.extend(call.tags.more().map(|tag| CallTagRow {
                    tag: tag.index(),
                    number: call.number,
                }));
            }
        } else {
            calls.push(row);
        }
    }
    let mut requests = Vec::new();
    for (id, request) in &changes.requests {
        let sealed = vault.seal_compact(Purpose::Request, *id, &**request, format);
        requests.push(RequestRow {
            number: changed_call(set, *id)?.number,
            sealed,
        });
    }
    let mut results = Vec::new();
    for (id, reply) in &changes.results {
        let sealed = vault.seal(Purpose::Result, &String::from(*id), &reply.to_stored());
        results.push(ResultRow {
            number: changed_call(set, *id)?.number,
            sealed,
        });
    }
    let mut keys = Vec::new();
    for (tag, id) in &changes.keys {
        keys.push(KeyRow {
            tag: tag.0.into(),
            number: changed_call(set, *id)?.number,
        });
    }
    let mut counters = Vec::new();
    for tag in &changes.counters {
        let counter = set
            .loaded_counter(*tag)
            .ok_or(Defect::NotLoaded("a counter"))?;
        let sealed = vault.seal_json(Purpose::Counter, &hex::encode(tag.0), counter);
        counters.push(CounterRow {
            tag: tag.0.into(),
            idle_from: counter.idle_from(),
            sealed,
        });
    }
    let notifications = changes
        .notifications
        .iter()
        .map(|(channel, notification)| outbox_row(*channel, notification, vault));

    // Rows that are appended in order leave their pages full.
    calls.sort_by_key(|row| row.number);
    retagged_calls.sort_by_key(|row| row.number);
    results.sort_by_key(|row| row.number);
    Ok(vec![
        Insert::new(calls, CHANGED_CALL),
        Insert::new(retagged_calls, RETAGGED_CALL),
        Insert::new(more_tags, OnConflict::KeepOld),
        Insert::new(requests, OnConflict::Fail),
        Insert::new(results, OnConflict::UPDATE),
        Insert::new(keys, OnConflict::UPDATE),
        Insert::new(counters, OnConflict::UPDATE),
        Insert::new(notifications, OnConflict::Fail),
    ])
}

fn outbox_row(channel: i64, notification: &Notification, vault: &Vault) -> OutboxRow {
    let id = format!("msg_{}", hex::encode(rand::random::<[u8; 16]>()));
    OutboxRow {
        sealed: vault.seal_json(
            Purpose::Notification,
            &format!("{channel} {id}"),
            notification,
        ),
        id,
        channel,
        written_at: notification.time,
        due_at: notification.time,
        tries: 0,
        problem: None,
    }
}

/// The numbers of the calls that this batch has erased as far as `level`, ready for `IN`.
fn erased_numbers(
    set: &WorkingSet,
    changes: &Changes,
    level: Erased,
) -> Option<(String, Vec<Param>)> {
    let calls = changes.erased.iter().filter_map(|id| set.loaded_call(*id));
    let erased = calls.filter(|call| call.erased >= level);
    one_of(erased.map(|call| call.number))
}

/// SQLite leaves a row that shrinks in its page, where new rows never go. So a call that has lost its details is
/// deleted before it is written, which frees whole pages.
fn delete_shrunk_calls(set: &WorkingSet, changes: &Changes) -> Option<Statement> {
    let (marks, numbers) = erased_numbers(set, changes, Erased::Details)?;
    Some(Statement::new(
        format!("DELETE FROM calls WHERE number IN ({marks})"),
        numbers,
    ))
}

/// Deletes the requests and results of calls that were erased, and the tags that calls have lost.
fn erasures(set: &WorkingSet, changes: &Changes) -> Vec<Statement> {
    let mut statements = Vec::new();
    for (tag, id) in &changes.untagged {
        // A later decision in the batch may have given it back.
        if let Some(call) = set.loaded_call(*id)
            && call.tags.more().all(|kept| kept != *tag)
        {
            let sql = "DELETE FROM call_tags WHERE tag = ? AND number = ?";
            statements.push(Statement::new(sql, params![tag.index(), call.number]));
        }
    }
    for (table, level) in [("requests", Erased::Request), ("results", Erased::Details)] {
        if let Some((marks, numbers)) = erased_numbers(set, changes, level) {
            statements.push(Statement::new(
                format!("DELETE FROM {table} WHERE number IN ({marks})"),
                numbers,
            ));
        }
    }
    // These details are not whole without the result.
    if let Some((marks, numbers)) = erased_numbers(set, changes, Erased::Details) {
        let sql = format!(
            "UPDATE records SET sealed = NULL WHERE position IN (SELECT \
             (SELECT max(position + 0) FROM records WHERE {} AND event = '{SUCCEEDED}') FROM calls c WHERE c.number IN ({marks}))",
            is_of_call("c.id")
        );
        statements.push(Statement::new(sql, numbers));
    }
    statements
}

/// Gives each entry its place in the tree.
fn append<'e>(log: &mut Log, entries: impl Iterator<Item = &'e Entry>) -> [Insert; 3] {
    let mut records = Vec::new();
    let mut terms = Vec::new();
    let mut nodes = Vec::new();
    for entry in entries {
        for term in &entry.terms {
            terms.push(search::refusal_row(*term, log.tree.size()));
        }
        records.push(RecordRow {
            position: log.tree.size(),
            hash: entry.hash.0.into(),
            time: Some(entry.time),
            event: Some(entry.event.clone()),
            call_id: entry.call,
            line: Some(entry.line.clone()),
            sealed: entry.details.clone(),
        });
        log.tree.push(entry.hash, |level, position, node| {
            if level % TILE_HEIGHT == 0 {
                nodes.push(NodeRow {
                    level: level.into(),
                    position,
                    hash: node.0.into(),
                });
            }
        });
    }
    [
        Insert::new(records, OnConflict::Fail),
        Insert::new(nodes, OnConflict::Fail),
        Insert::new(terms, OnConflict::KeepOld),
    ]
}
