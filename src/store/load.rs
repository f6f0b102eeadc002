//! Loads into the book all that a batch of decisions needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::{
    StoreError,
    database::Connection,
    sql::{Found, Lookup, Param, Row, params},
    writer::Transaction,
};
use crate::{
    domain::call::{Call, CallId, LimitUse, State, Tag},
    policy::{
        Limit,
        admit::{ReadSet, WorkingSet},
    },
    store::vault::Vault,
};

/// More matches than this fail the batch: deciding on a part of them could miss a repeat.
const MAX_MATCHES: usize = 20_000;
/// How many stored calls one transaction adds to a limit that is being filled.
const RECOUNT_CALLS: usize = 500;
/// How many it looks through for those.
const RECOUNT_SPAN: i64 = 20_000;

const COUNTER: &str = "SELECT '', sealed FROM counters WHERE tag = ?";
const BY_KEY: &str = "SELECT c.id, c.sealed FROM idempotency_keys k JOIN calls c ON c.number = k.number WHERE k.tag = ?";
const BY_ID: &str = "SELECT id, sealed FROM calls WHERE id = ?";
const BY_IDENTITY: &str = "SELECT id, sealed FROM calls WHERE identity_tag = ?";
const REPEATED: &str =
    "SELECT id, sealed FROM calls WHERE repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)";
const REPEATED_ON_SUBJECT: &str = "SELECT id, sealed FROM calls WHERE subject_tag = ? AND subject_repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)";
const IN_FLIGHT: &str =
    "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until = 9223372036854775807";
const ENDED_SINCE: &str = "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until > ? AND busy_until < 9223372036854775807";

pub(super) fn unseal<T: DeserializeOwned>(
    vault: &Vault,
    purpose: &str,
    row: &str,
    sealed: &[u8],
) -> Result<T, StoreError> {
    let plain = vault.open(purpose, row, sealed);
    plain
        .and_then(|plain| serde_json::from_slice(&plain).ok())
        .ok_or_else(|| StoreError::Damaged(format!("the {purpose} {row}")))
}

/// Reads a row that starts with `id, sealed`.
pub(super) fn call(row: &Row, vault: &Vault) -> Result<Arc<Call>, StoreError> {
    unseal(
        vault,
        "call",
        &row.get::<String>(0)?,
        &row.get::<Vec<u8>>(1)?,
    )
}

/// The calls that this writer has started, as it committed them, so that recording their answers reads nothing.
#[derive(Default)]
pub(super) struct Recent {
    version: i64,
    calls: BTreeMap<CallId, Arc<Call>>,
}

impl Recent {
    /// Any commit by another process makes them stale.
    pub fn check(&mut self, version: i64) {
        if version != self.version {
            self.calls.clear();
        }
    }

    pub fn follow(&mut self, set: &WorkingSet, version: i64) {
        self.version = version;
        for call in set.changes.calls.iter().filter_map(|id| set.call(*id)) {
            match call.state {
                State::Executing => self.calls.insert(call.id, call.clone()),
                _ => self.calls.remove(&call.id),
            };
        }
    }
}

struct Loader<'a> {
    connection: &'a mut Connection,
    set: &'a mut WorkingSet,
    vault: &'a Vault,
    /// Those that have been looked for.
    counters: BTreeSet<Tag>,
}

struct Backlog<'p> {
    limit: &'p Limit,
    shares: Vec<(CallId, LimitUse)>,
    seen: Option<i64>,
}

pub(super) async fn read(
    connection: &mut Connection,
    transaction: &mut Transaction,
    read_set: &[&ReadSet],
    recent: &Recent,
) -> Result<(), StoreError> {
    let (set, vault) = (&mut transaction.set, &transaction.vault);
    let mut loader = Loader {
        connection,
        set,
        vault,
        counters: BTreeSet::new(),
    };
    let mut named: Vec<_> = read_set
        .iter()
        .flat_map(|read_set| &read_set.calls)
        .copied()
        .collect();
    named.retain(|id| {
        recent
            .calls
            .get(id)
            .map(|call| loader.set.put(call.clone()))
            .is_none()
    });
    let since = |window: Duration| loader.set.now - window;
    let each = |values: &dyn Fn(&ReadSet) -> Option<Vec<Param>>| -> BTreeSet<_> {
        read_set
            .iter()
            .filter_map(|read_set| values(read_set))
            .collect()
    };
    let calls = [
        (BY_ID, named.into_iter().map(|id| params![id]).collect()),
        (
            BY_IDENTITY,
            each(&|read_set| Some(params![read_set.request?.index()])),
        ),
        (
            REPEATED,
            each(&|read_set| {
                read_set
                    .repeat
                    .map(|(tag, window)| params![tag.index(), since(window)])
            }),
        ),
        (
            REPEATED_ON_SUBJECT,
            each(&|read_set| {
                let (tag, window) = read_set.repeat?;
                Some(params![
                    read_set.subject?.index(),
                    tag.index(),
                    since(window)
                ])
            }),
        ),
        (
            IN_FLIGHT,
            each(&|read_set| Some(params![read_set.subject?.index()])),
        ),
        (
            ENDED_SINCE,
            each(&|read_set| Some(params![read_set.subject?.index(), read_set.facts_version?])),
        ),
    ];
    let keys: BTreeSet<_> = read_set
        .iter()
        .filter_map(|read_set| read_set.key)
        .collect();
    loader
        .load(
            calls,
            keys,
            read_set
                .iter()
                .flat_map(|read_set| &read_set.counters)
                .copied()
                .collect(),
        )
        .await?;

    let mut backlogs: Vec<Backlog<'_>> = Vec::new();
    let mut policies: Vec<_> = read_set
        .iter()
        .filter_map(|read_set| read_set.policy.as_ref())
        .collect();
    policies.dedup_by(|a, b| Arc::ptr_eq(a, b));
    for policy in policies {
        for limit in &policy.limits {
            let unseen = loader.set.uncounted_after(limit).filter(|_| {
                backlogs
                    .iter()
                    .all(|known| known.limit.meter != limit.meter)
            });
            if let Some(after) = unseen {
                let (calls, seen) = loader.backlog(limit.window, after).await?;
                let share = |call: &Arc<Call>| {
                    Some((
                        call.id,
                        policy.share_of_stored(limit, &call.inputs, &loader.set.tagger)?,
                    ))
                };
                backlogs.push(Backlog {
                    limit,
                    shares: calls.iter().filter_map(share).collect(),
                    seen,
                });
            }
        }
        if let Some(after) = loader.set.untagged_after(policy) {
            let (calls, seen) = loader
                .backlog(policy.longest_repeat_window(), after)
                .await?;
            loader.set.retag(policy, &calls, seen);
        }
    }

    // A counter that was not loaded would be written back as if it had been empty.
    let counters = backlogs
        .iter()
        .flat_map(|backlog| &backlog.shares)
        .map(|(_, share)| share.counter)
        .collect();
    loader.load([], BTreeSet::new(), counters).await?;

    let set = loader.set;
    backlogs.into_iter().for_each(
        |Backlog {
             limit,
             shares,
             seen,
         }| set.count_stored(limit, shares, seen),
    );
    let as_stored: BTreeSet<_> = read_set
        .iter()
        .filter(|read_set| read_set.as_stored)
        .flat_map(|read_set| &read_set.calls)
        .collect();
    let open: Vec<_> = set
        .calls()
        .filter(|call| call.state.is_open() && !as_stored.contains(&call.id))
        .map(|call| call.id)
        .collect();
    open.into_iter().for_each(|id| set.apply_deadline(id));
    Ok(())
}

impl Loader<'_> {
    fn put(&mut self, row: &Row) -> Result<Arc<Call>, StoreError> {
        let known = row
            .get::<String>(0)?
            .parse()
            .ok()
            .and_then(|id| self.set.call(id).cloned());
        let call = known.map_or_else(|| call(row, self.vault), Ok)?;
        self.set.put(call.clone());
        Ok(call)
    }

    /// All in one trip, with the counters of the calls that the book has so far.
    async fn load(
        &mut self,
        calls: impl IntoIterator<Item = (&'static str, BTreeSet<Vec<Param>>)>,
        keys: BTreeSet<Tag>,
        mut counters: BTreeSet<Tag>,
    ) -> Result<(), StoreError> {
        counters.extend(
            self.set
                .calls()
                .flat_map(|call| &call.uses)
                .map(|share| share.counter),
        );
        counters.retain(|tag| self.counters.insert(*tag));
        let (keys, counters) = (Vec::from_iter(keys), Vec::from_iter(counters));
        let by_tag = |sql, tags: &[Tag]| Lookup {
            sql,
            values: tags.iter().map(|tag| params![tag.0.to_vec()]).collect(),
        };
        let mut lookups = vec![by_tag(COUNTER, &counters), by_tag(BY_KEY, &keys)];
        lookups.extend(calls.into_iter().map(|(sql, values)| Lookup {
            sql,
            values: values.into_iter().collect(),
        }));
        lookups.retain(|lookup| !lookup.values.is_empty());

        // The bound is part of the statement, so it is rounded: few are then ever prepared.
        let (asked, max): (Vec<_>, _) = (
            lookups.iter().map(|lookup| lookup.sql).collect(),
            (MAX_MATCHES + counters.len()).next_power_of_two(),
        );
        let found = self.connection.look_up(lookups, max).await?;
        if found.len() >= max {
            return Err(StoreError::Unavailable(format!(
                "more than {MAX_MATCHES} calls share a subject or repeat one another"
            )));
        }
        for Found {
            lookup,
            values,
            row,
        } in found
        {
            match asked[lookup] {
                COUNTER => {
                    let tag = counters[values];
                    let counter = unseal(
                        self.vault,
                        "counter",
                        &hex::encode(tag.0),
                        &row.get::<Vec<u8>>(1)?,
                    )?;
                    self.set.counters.insert(tag, counter);
                }
                BY_KEY => {
                    let id = self.put(&row)?.id;
                    self.set.keys.insert(keys[values], id);
                }
                _ => drop(self.put(&row)?),
            }
        }
        Ok(())
    }

    /// The next stored calls that are open or ended within the window, and the last number seen, unless none remain.
    async fn backlog(
        &mut self,
        window: Duration,
        after: i64,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), StoreError> {
        // A person's `failed` can still turn into a payment, so failed calls are taken too.
        let sql = format!(
            "SELECT id, sealed, number FROM calls WHERE number > ? AND number <= ? AND (ended_at IS NULL \
             OR (ended_at > ? AND state || '' IN ('succeeded', 'failed', 'rejected'))) ORDER BY number LIMIT {RECOUNT_CALLS}"
        );
        let end = after + RECOUNT_SPAN;
        let (rows, cut) = self
            .connection
            .page(&sql, params![after, end, self.set.now - window])
            .await?;
        let last = rows
            .last()
            .filter(|_| cut || rows.len() == RECOUNT_CALLS)
            .map(|row| row.get(2))
            .transpose()?;
        let calls = rows
            .iter()
            .map(|row| self.put(row))
            .collect::<Result<_, _>>()?;
        Ok((
            calls,
            last.or((end < self.set.global.last_number).then_some(end)),
        ))
    }
}
