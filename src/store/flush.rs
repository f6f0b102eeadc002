//! Writes a batch's changes: calls, counters and their records go to disk together or not at all.

use super::{
    StoreError,
    database::Connection,
    open::FORMAT,
    sql::{Insert, Param, one_of, params},
    writer::{Head, Log, Transaction},
};
use crate::{
    domain::{
        audit::{
            Record,
            merkle::{self, Hash},
        },
        call::{Call, CallId, Erased, Tag},
        time::Time,
        wire::json,
    },
    policy::admit::{Notification, WorkingSet},
    store::vault::Vault,
};

/// The tree's inner nodes are stored at every level that is a multiple of this.
pub(super) const TILE_HEIGHT: u32 = 8;

const CALL_UPDATE: &str = "ON CONFLICT (number) DO UPDATE SET state = excluded.state, roles = excluded.roles, \
    due_at = excluded.due_at, ended_at = excluded.ended_at, erased = excluded.erased, identity_tag = excluded.identity_tag, \
    busy_until = excluded.busy_until, provider_tag = excluded.provider_tag, sealed = excluded.sealed";
/// SQLite rewrites an index's page even for a value that stays the same, and these are scattered.
const TAGS_UPDATE: &str = "repeat_tag = excluded.repeat_tag, subject_tag = excluded.subject_tag, \
    subject_repeat_tag = excluded.subject_repeat_tag, customer_tag = excluded.customer_tag, reference_tag = excluded.reference_tag";

/// A record that is ready for its place in the log.
pub(super) struct Entry {
    pub event: String,
    time: Time,
    pub call: Option<CallId>,
    line: String,
    hash: Hash,
    sealed: Option<Vec<u8>>,
}

impl Entry {
    pub fn new(record: Record, vault: &Vault) -> Self {
        let (line, details) = record.finish(rand::random());
        let sealed = details
            .zip(line.details.as_ref())
            .map(|(text, hash)| vault.seal("details", hash, text.as_bytes()));
        let text = json::write(&line);
        Self {
            event: line.event,
            time: line.time,
            call: line.call,
            hash: merkle::leaf(text.as_bytes()),
            line: text,
            sealed,
        }
    }

    pub fn bytes(&self) -> usize {
        self.line.len() + self.sealed.as_ref().map_or(0, Vec::len)
    }
}

/// Whether there was anything to write.
pub(super) async fn write(
    connection: &mut Connection,
    transaction: &mut Transaction,
    late: &[Entry],
) -> Result<bool, StoreError> {
    let Transaction {
        set,
        log,
        vault,
        entries,
        statements,
        keyring_version,
        ..
    } = transaction;
    entries.extend(
        set.changes
            .records
            .drain(..)
            .map(|record| Entry::new(record, vault)),
    );
    let changes = &set.changes;
    if !changes.global
        && changes.calls.is_empty()
        && changes.keys.is_empty()
        && entries.is_empty()
        && late.is_empty()
        && statements.is_empty()
    {
        return Ok(false);
    }

    let mut inserts = changed_rows(set, vault);
    inserts.extend(append(log, late.iter().chain(&*entries)));
    let mut head = Head {
        global: std::mem::take(&mut set.global),
        log: log.clone(),
    };
    head.global.version += 1;
    inserts.push(
        Insert::new(
            "head",
            [params![1i64, FORMAT, *keyring_version, head.seal(vault)]],
        )
        .or("ON CONFLICT (id) DO UPDATE SET keyring = excluded.keyring, sealed = excluded.sealed"),
    );
    connection.insert(inserts).await?;

    for (table, level) in [("requests", Erased::Request), ("results", Erased::Details)] {
        let erased = set
            .changes
            .erased
            .iter()
            .filter_map(|id| set.call(*id))
            .filter(|call| call.erased >= level);
        if let Some((marks, numbers)) = one_of(erased.map(|call| call.number)) {
            connection
                .change(
                    &format!("DELETE FROM {table} WHERE number IN ({marks})"),
                    numbers,
                )
                .await?;
        }
    }
    for (sql, params) in statements.drain(..) {
        connection.change(sql, params).await?;
    }
    Ok(true)
}

fn changed_rows(set: &WorkingSet, vault: &Vault) -> Vec<Insert> {
    let changes = &set.changes;
    let number = |id: CallId| set.call(id).map(|call| call.number);
    let calls = |retagged| {
        let ids = changes
            .calls
            .iter()
            .filter(|id| changes.retagged.contains(id) == retagged);
        let mut calls: Vec<_> = ids.filter_map(|id| set.call(*id)).collect();
        // Rows that are appended in order fill their pages.
        calls.sort_by_key(|call| call.number);
        Insert::new("calls", calls.into_iter().map(|call| call_row(call, vault)))
    };
    let sealed = |purpose, id: CallId, plain: &[u8]| {
        params![number(id), vault.seal(purpose, &id.to_string(), plain)]
    };
    let mut results: Vec<_> = changes
        .results
        .iter()
        .map(|(id, reply)| sealed("result", *id, &reply.to_stored()))
        .collect();
    results.sort();
    let counter_row = |tag: &Tag| {
        let counter = set.counters.get(tag)?;
        let sealed = vault.seal("counter", &hex::encode(tag.0), &json::bytes(counter));
        Some(params![tag.0.to_vec(), counter.idle_from(), sealed])
    };
    let notification_row = |(channel, notification): &(i64, Notification)| {
        let id = format!("msg_{}", hex::encode(rand::random::<[u8; 16]>()));
        let sealed = vault.seal(
            "letter",
            &format!("{channel} {id}"),
            &json::bytes(notification),
        );
        params![
            id,
            *channel,
            notification.time,
            notification.time,
            0i64,
            None::<String>,
            sealed
        ]
    };
    vec![
        calls(false).or(CALL_UPDATE),
        calls(true).or(format!("{CALL_UPDATE}, {TAGS_UPDATE}")),
        Insert::new(
            "requests",
            changes.requests.iter().map(|(id, request)| sealed("request", *id, &json::bytes(request))),
        ),
        Insert::new("results", results).or("ON CONFLICT (number) DO UPDATE SET sealed = excluded.sealed"),
        Insert::new(
            "idempotency_keys",
            changes.keys.iter().map(|(tag, id)| params![tag.0.to_vec(), number(*id)]),
        )
        .or("ON CONFLICT (tag) DO UPDATE SET number = excluded.number"),
        Insert::new("counters", changes.counters.iter().filter_map(counter_row))
            .or("ON CONFLICT (tag) DO UPDATE SET idle_from = excluded.idle_from, sealed = excluded.sealed"),
        Insert::new("outbox", changes.notifications.iter().map(notification_row)),
    ]
}

/// Gives each entry its place in the tree.
fn append<'e>(log: &mut Log, entries: impl Iterator<Item = &'e Entry>) -> [Insert; 2] {
    let (mut records, mut nodes) = (Vec::new(), Vec::new());
    for Entry {
        event,
        time,
        call,
        line,
        hash,
        sealed,
    } in entries
    {
        let position = log.tree.size();
        records.push(params![
            position,
            hash.0.to_vec(),
            *time,
            event.as_str(),
            *call,
            line.as_str(),
            sealed.clone()
        ]);
        log.tree.push(*hash, |level, position, node| {
            if level % TILE_HEIGHT == 0 {
                nodes.push(params![i64::from(level), position, node.0.to_vec()]);
            }
        });
    }
    [Insert::new("records", records), Insert::new("nodes", nodes)]
}

fn call_row(call: &Call, vault: &Vault) -> Vec<Param> {
    let (id, tags, inputs) = (call.id.to_string(), &call.tags, &call.inputs);
    let roles = call.hold.as_ref().map(|hold| {
        hold.requirements
            .iter()
            .flat_map(|requirement| &requirement.roles)
            .fold(",".to_owned(), |all, role| all + role + ",")
    });
    let in_doubt =
        call.state == crate::domain::call::State::OutcomeUnknown || call.sending.resolved;
    let provider_name = call
        .provider_id
        .as_ref()
        .or(call.upstream_key.as_ref().filter(|_| in_doubt));
    let repeat = tags
        .repeat
        .filter(|_| call.may_be_repeated())
        .map(Tag::index);
    let sealed = vault.seal("call", &id, &json::bytes(call));
    params![
        call.number,
        id,
        inputs.agent.as_str(),
        inputs.tool.as_str(),
        inputs.created_at,
        call.state.name(),
        roles,
        call.due_at(),
        call.ended_at,
        call.erased as i64,
        call.state.is_open().then(|| tags.request.index()),
        repeat.filter(|_| !tags.repeats_on_subject),
        tags.subject.map(Tag::index),
        repeat.filter(|_| tags.repeats_on_subject),
        if call.state.is_in_flight() {
            Some(i64::MAX)
        } else {
            call.sending.landed_version
        },
        tags.customer.map(Tag::index),
        tags.reference.map(Tag::index),
        provider_name.map(|name| crate::domain::call::Tags::provider(
            &vault.tagger,
            &inputs.upstream,
            name
        )
        .index()),
        sealed,
    ]
}
