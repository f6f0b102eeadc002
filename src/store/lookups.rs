//! What one trip to the database looks for, and how what it finds goes into the working set.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    StoreError,
    database::{Connection, Lock},
    load,
    recent::{Recent, RecentCalls},
    sql::{Found, Lookup, MAX_MATCHES, Param, Row, params, too_many_matches},
    vault::Vault,
};
use crate::{
    domain::{
        call::{CallId, Tag},
        seal::{Purpose, STAMP_BYTES},
        time::Time,
    },
    policy::admit::{Counter, ReadSet, WorkingSet},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Query {
    Counter,
    ByKey,
    /// Gives only the stamp, if the call still has the one that is asked for.
    IfChanged,
    ById,
    ByIdentity,
    Repeated,
    RepeatedOnSubject,
    RepeatedByMore,
    BusyByMore,
    InFlight,
    EndedSince,
}

impl Query {
    fn sql(self) -> &'static str {
        match self {
            Self::Counter => "SELECT '', sealed FROM counters WHERE tag = ?",
            Self::ByKey => {
                "SELECT c.id, c.sealed FROM idempotency_keys k JOIN calls c ON c.number = k.number WHERE k.tag = ?"
            }
            Self::IfChanged => {
                const _: () = assert!(STAMP_BYTES == 31);
                "SELECT id, CASE WHEN substr(sealed, 1, 31) = ? THEN substr(sealed, 1, 31) ELSE sealed END FROM calls WHERE id = ?"
            }
            Self::ById => "SELECT id, sealed FROM calls WHERE id = ?",
            Self::ByIdentity => "SELECT id, sealed FROM calls WHERE identity_tag = ?",
            Self::Repeated => {
                "SELECT id, sealed FROM calls WHERE repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)"
            }
            Self::RepeatedOnSubject => {
                "SELECT id, sealed FROM calls WHERE subject_tag = ? AND subject_repeat_tag = ? AND (ended_at IS NULL OR ended_at > ?)"
            }
            Self::RepeatedByMore => {
                "SELECT c.id, c.sealed FROM call_tags t JOIN calls c ON c.number = t.number WHERE t.tag = ? \
                 AND coalesce(c.repeat_tag, c.subject_repeat_tag) IS NOT NULL AND coalesce(c.ended_at, 9223372036854775807) > ?"
            }
            Self::BusyByMore => {
                "SELECT c.id, c.sealed FROM call_tags t JOIN calls c ON c.number = t.number WHERE t.tag = ? AND c.busy_until + 0 > ?"
            }
            Self::InFlight => {
                "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until = 9223372036854775807"
            }
            Self::EndedSince => {
                "SELECT id, sealed FROM calls WHERE subject_tag + 0 = ? AND busy_until > ? AND busy_until < 9223372036854775807"
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Wanted {
    /// Each query for calls, with the values to run it for.
    calls: BTreeMap<Query, BTreeSet<Vec<Param>>>,
    keys: BTreeSet<Tag>,
    counters: BTreeSet<Tag>,
    recent: BTreeMap<CallId, Recent>,
}

/// The same, ready to be sent.
pub(super) struct Search {
    lookups: Arc<[Lookup]>,
    queries: Vec<Query>,
    keys: Vec<Tag>,
    counters: Vec<Tag>,
    recent: Vec<Recent>,
}

impl Wanted {
    pub fn of_counters(counters: BTreeSet<Tag>) -> Self {
        Self {
            counters,
            ..Self::default()
        }
    }

    /// Windows are taken to run back from `earliest`, which must be no later than the transaction's time.
    pub fn add(&mut self, read_set: &ReadSet, earliest: Time, recent: &mut RecentCalls) {
        self.keys.extend(&read_set.keys);
        self.counters.extend(&read_set.counters);
        for id in &read_set.calls {
            match recent.take(*id) {
                Some(known) => {
                    self.counters
                        .extend(known.call.uses.iter().map(|share| share.counter));
                    self.recent.insert(*id, known);
                }
                None => self.ask(Query::ById, params![*id]),
            }
        }
        for request in &read_set.requests {
            self.ask(Query::ByIdentity, params![request.index()]);
        }
        if let Some(lookup) = &read_set.repeats {
            let since = lookup.back_from(earliest) - lookup.window;
            for sought in &lookup.fingerprints {
                let tag = sought.tag.index();
                self.ask(Query::Repeated, params![tag, since]);
                self.ask(Query::RepeatedByMore, params![tag, since]);
                if let Some(subject) = sought.subject {
                    self.ask(
                        Query::RepeatedOnSubject,
                        params![subject.index(), tag, since],
                    );
                }
            }
        }
        for subject in read_set.subjects.iter().map(|subject| subject.index()) {
            self.ask(Query::InFlight, params![subject]);
            if let Some(version) = read_set.facts_version {
                self.ask(Query::EndedSince, params![subject, version]);
            }
            // With no facts, only a call that is in flight matters.
            let version = read_set.facts_version.unwrap_or(i64::MAX - 1);
            self.ask(Query::BusyByMore, params![subject, version]);
        }
    }

    fn ask(&mut self, query: Query, values: Vec<Param>) {
        self.calls.entry(query).or_default().insert(values);
    }

    pub fn into_search(self) -> Search {
        let by_tag =
            |tags: &BTreeSet<Tag>| tags.iter().map(|tag| params![tag.0.to_vec()]).collect();
        let recent = self.recent.iter();
        let stamps = recent.map(|(id, known)| params![known.stamp.clone(), *id]);
        let mut asked: Vec<(Query, Vec<_>)> = vec![
            (Query::Counter, by_tag(&self.counters)),
            (Query::ByKey, by_tag(&self.keys)),
            (Query::IfChanged, stamps.collect()),
        ];
        for (query, values) in self.calls {
            asked.push((query, values.into_iter().collect()));
        }
        asked.retain(|(_, values)| !values.is_empty());
        let lookup = |(query, values): (Query, _)| Lookup {
            sql: query.sql(),
            values,
        };
        Search {
            queries: asked.iter().map(|(query, _)| *query).collect(),
            lookups: asked.into_iter().map(lookup).collect(),
            keys: self.keys.into_iter().collect(),
            counters: self.counters.into_iter().collect(),
            recent: self.recent.into_values().collect(),
        }
    }
}

impl Search {
    /// One trip, which gives the head and then the rows that were found.
    pub async fn run(
        &self,
        connection: &mut Connection,
        lock: Lock,
    ) -> Result<(Row, Vec<Found>), StoreError> {
        let max = MAX_MATCHES + self.counters.len() + self.recent.len();
        let (head, found) = connection.look_up(lock, self.lookups.clone(), max).await?;
        if found.len() >= max {
            return Err(too_many_matches());
        }
        Ok((head, found))
    }

    /// Opens what `run` found.
    pub fn put_into(
        self,
        set: &mut WorkingSet,
        found: Vec<Found>,
        vault: &Vault,
    ) -> Result<(), StoreError> {
        for tag in &self.counters {
            set.put_counter(*tag, Counter::default());
        }
        for Found {
            lookup,
            values,
            row,
        } in found
        {
            match self.queries[lookup] {
                Query::Counter => {
                    let tag = self.counters[values];
                    let counter =
                        vault.open_json(Purpose::Counter, &hex::encode(tag.0), &row.sealed(1)?)?;
                    set.put_counter(tag, counter);
                }
                Query::ByKey => {
                    let call = load::put(set, &row, vault)?;
                    set.put_key(self.keys[values], call.id);
                }
                Query::IfChanged if row.sealed(1)?.0 == self.recent[values].stamp => {
                    set.put(self.recent[values].call.clone());
                }
                _ => {
                    load::put(set, &row, vault)?;
                }
            }
        }
        Ok(())
    }
}
