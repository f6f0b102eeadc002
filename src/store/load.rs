//! Loads into the working set all that a batch of decisions reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    StoreError,
    database::Connection,
    sql::{Found, Lookup, MAX_MATCHES, Param, Row, params, too_many_matches},
    transaction::Transaction,
    vault::Vault,
};
use crate::{
    domain::{
        call::{Call, CallId, State, Tag},
        seal::Purpose,
        time::Time,
    },
    policy::admit::{Backlog, BacklogPage, CatchUp, Changes, Counter, ReadSet, WorkingSet},
    system::faults,
};

/// How many stored calls one transaction adds to a limit that is catching up.
const RECOUNT_CALLS: i64 = 200;
/// How many it looks through for those.
const RECOUNT_SPAN: i64 = 20_000;

pub(super) const LAST_ARRIVAL: &str = "SELECT created_at FROM calls ORDER BY number DESC LIMIT 1";
const COUNTER: &str = "SELECT '', sealed FROM counters WHERE tag = ?";
const BY_KEY: &str = "SELECT c.id, c.sealed FROM idempotency_keys k JOIN calls c ON c.number = k.number WHERE k.tag = ?";
const BY_ID: &str = "SELECT id, sealed FROM calls WHERE id = ?";
const BY_IDENTITY: &str = "SELECT id, sealed FROM calls WHERE identity_tag = ?";
const REPEATED: &str =
    "SELECT id, sealed FROM calls WHERE repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)";
const REPEATED_ON_SUBJECT: &str = "SELECT id, sealed FROM calls WHERE subject_tag = ? AND subject_repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)";
const REPEATED_BY_MORE: &str = "SELECT c.id, c.sealed FROM call_tags t JOIN calls c ON c.number = t.number WHERE t.tag = ? \
    AND coalesce(c.repeat_tag, c.subject_repeat_tag) IS NOT NULL AND coalesce(c.ended_at, 9223372036854775807) > ?";
const BUSY_BY_MORE: &str = "SELECT c.id, c.sealed FROM call_tags t JOIN calls c ON c.number = t.number WHERE t.tag = ? AND c.busy_until + 0 > ?";
const IN_FLIGHT: &str =
    "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until = 9223372036854775807";
const ENDED_SINCE: &str = "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until > ? AND busy_until < 9223372036854775807";

/// Opens a row that starts with `id, sealed`.
pub(super) fn call(row: &Row, vault: &Vault) -> Result<Arc<Call>, StoreError> {
    vault.open_json(Purpose::Call, &row.get::<String>(0)?, &row.sealed(1)?)
}

/// The calls that this writer has started, as it committed them, so that recording their replies reads nothing.
#[derive(Default)]
pub(super) struct RecentCalls {
    version: i64,
    calls: BTreeMap<CallId, Arc<Call>>,
}

impl RecentCalls {
    /// Any commit by another process makes them stale.
    pub fn forget_unless_at(&mut self, version: i64) {
        if version != self.version {
            self.calls.clear();
            self.version = version;
        }
    }

    pub fn follow(&mut self, set: &WorkingSet, changes: &Changes, version: i64) {
        self.version = version;
        for call in changes.calls.iter().filter_map(|id| set.loaded_call(*id)) {
            if call.state() == State::Executing {
                self.calls.insert(call.id, call.clone());
            } else {
                self.calls.remove(&call.id);
            }
        }
    }
}

/// Loads what the read sets name, and the stored calls that their policies have yet to count.
pub(super) async fn read(
    connection: &mut Connection,
    transaction: &mut Transaction,
    read_sets: &[&ReadSet],
    recent: &RecentCalls,
) -> Result<(), StoreError> {
    let mut loader = Loader {
        connection,
        set: &mut transaction.set,
        vault: &transaction.vault,
    };
    let mut wanted = Wanted::default();
    for read_set in read_sets {
        wanted.add(read_set, loader.set, recent);
    }
    loader.load(wanted).await?;
    for read_set in read_sets {
        loader.set.mark_loaded(read_set);
    }

    let mut catch_up = CatchUp::new(recount_calls());
    for read_set in read_sets {
        for backlog in catch_up.backlogs(loader.set, read_set) {
            let page = loader.backlog_page(&backlog).await?;
            catch_up.add(loader.set, &backlog, page);
        }
    }
    // This also brings the counters of the calls that were found above.
    let counters = catch_up.counters(loader.set, read_sets);
    loader
        .load(Wanted {
            counters,
            ..Wanted::default()
        })
        .await?;
    catch_up.finish(loader.set, read_sets);
    Ok(())
}

/// What one trip to the database looks for.
#[derive(Default)]
struct Wanted {
    /// Each query for calls, with the values to run it for.
    calls: BTreeMap<&'static str, BTreeSet<Vec<Param>>>,
    keys: BTreeSet<Tag>,
    counters: BTreeSet<Tag>,
}

impl Wanted {
    fn add(&mut self, read_set: &ReadSet, set: &mut WorkingSet, recent: &RecentCalls) {
        self.keys.extend(&read_set.keys);
        self.counters.extend(&read_set.counters);
        for id in &read_set.calls {
            match recent.calls.get(id) {
                Some(call) => set.put(call.clone()),
                None => self.ask(BY_ID, params![*id]),
            }
        }
        for request in &read_set.requests {
            self.ask(BY_IDENTITY, params![request.index()]);
        }
        if let Some(lookup) = &read_set.repeats {
            let since = lookup.back_from(set.earliest_now()) - lookup.window;
            for sought in &lookup.fingerprints {
                let tag = sought.tag.index();
                self.ask(REPEATED, params![tag, since]);
                self.ask(REPEATED_BY_MORE, params![tag, since]);
                if let Some(subject) = sought.subject {
                    self.ask(REPEATED_ON_SUBJECT, params![subject.index(), tag, since]);
                }
            }
        }
        for subject in read_set.subjects.iter().map(|subject| subject.index()) {
            self.ask(IN_FLIGHT, params![subject]);
            if let Some(version) = read_set.facts_version {
                self.ask(ENDED_SINCE, params![subject, version]);
            }
            // With no facts, only a call that is in flight matters.
            let version = read_set.facts_version.unwrap_or(i64::MAX - 1);
            self.ask(BUSY_BY_MORE, params![subject, version]);
        }
    }

    fn ask(&mut self, sql: &'static str, values: Vec<Param>) {
        self.calls.entry(sql).or_default().insert(values);
    }
}

struct Loader<'a> {
    connection: &'a mut Connection,
    set: &'a mut WorkingSet,
    vault: &'a Vault,
}

impl Loader<'_> {
    /// A call that is in the set already stays as it is there.
    fn put(&mut self, row: &Row) -> Result<Arc<Call>, StoreError> {
        if let Ok(id) = row.get::<String>(0)?.parse()
            && let Some(known) = self.set.loaded_call(id)
        {
            return Ok(known.clone());
        }
        let call = call(row, self.vault)?;
        self.set.put(call.clone());
        Ok(call)
    }

    /// Loads it all in one trip, with the counters of the calls that the set has so far.
    async fn load(&mut self, mut wanted: Wanted) -> Result<(), StoreError> {
        let shares = self.set.loaded_calls().flat_map(|call| &call.uses);
        wanted.counters.extend(shares.map(|share| share.counter));
        wanted
            .counters
            .retain(|tag| self.set.loaded_counter(*tag).is_none());
        let counters = Vec::from_iter(wanted.counters);
        let keys = Vec::from_iter(wanted.keys);

        let mut lookups = vec![by_tag(COUNTER, &counters), by_tag(BY_KEY, &keys)];
        for (sql, values) in wanted.calls {
            lookups.push(Lookup {
                sql,
                values: values.into_iter().collect(),
            });
        }
        lookups.retain(|lookup| !lookup.values.is_empty());
        let asked: Vec<_> = lookups.iter().map(|lookup| lookup.sql).collect();
        // The bound is part of the statement, so it is rounded: few are then ever prepared.
        let max = (MAX_MATCHES + counters.len()).next_power_of_two();
        let found = self.connection.look_up(lookups, max).await?;
        if found.len() >= max {
            return Err(too_many_matches());
        }

        for tag in &counters {
            self.set.put_counter(*tag, Counter::default());
        }
        for Found {
            lookup,
            values,
            row,
        } in found
        {
            if asked[lookup] == COUNTER {
                let tag = counters[values];
                let counter =
                    self.vault
                        .open_json(Purpose::Counter, &hex::encode(tag.0), &row.sealed(1)?)?;
                self.set.put_counter(tag, counter);
                continue;
            }
            let call = self.put(&row)?;
            if asked[lookup] == BY_KEY {
                self.set.put_key(keys[values], call.id);
            }
        }
        Ok(())
    }

    async fn backlog_page(&mut self, backlog: &Backlog<'_>) -> Result<BacklogPage, StoreError> {
        let ends = Backlog::ENDS.map(State::name).join("', '");
        // The `|| ''` keeps the planner on the order of numbers, rather than on the index of states.
        let sql = format!(
            "SELECT id, sealed, number FROM calls WHERE number > ? AND number <= ? AND (ended_at IS NULL \
             OR (ended_at > ? AND state || '' IN ('{ends}'))) ORDER BY number LIMIT {}",
            recount_calls()
        );
        let end = backlog.after + RECOUNT_SPAN;
        // If the process started under a fast clock, the calls that it would skip count again once that is put right.
        let (newest, _) = self.connection.page(LAST_ARRIVAL, Vec::new()).await?;
        let mut back_from = self.set.earliest_now();
        if let Some(row) = newest.first() {
            back_from = back_from.min(Time(row.get(0)?));
        }
        let values = params![backlog.after, end, back_from - backlog.window];
        let (rows, was_cut) = self.connection.page(&sql, values).await?;

        let seen = match rows.last() {
            Some(last) if was_cut || rows.len() as i64 == recount_calls() => Some(last.get(2)?),
            _ if end < self.set.global().last_number => Some(end),
            _ => None,
        };
        let mut calls = Vec::new();
        for row in &rows {
            calls.push(self.put(row)?);
        }
        Ok(BacklogPage { calls, seen })
    }
}

fn recount_calls() -> i64 {
    faults::recount_calls().unwrap_or(RECOUNT_CALLS)
}

fn by_tag(sql: &'static str, tags: &[Tag]) -> Lookup {
    Lookup {
        sql,
        values: tags.iter().map(|tag| params![tag.0.to_vec()]).collect(),
    }
}
