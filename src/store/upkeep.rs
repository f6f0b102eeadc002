//! Retention, pruning, backup and restore. Each works in small transactions, so that live calls go on.

use std::path::Path;

use super::{CallFilter, Store, StoreError, sql::params};
use crate::{
    domain::{
        audit::{
            Line, OPERATOR,
            merkle::{self, Hash},
        },
        call::{Erased, State},
        redact::{Redactor, Secrets},
        time::Time,
    },
    policy::{
        admit::{Actor, Freeze, ReadSet},
        config::Retention,
    },
};

const CALLS_AT_ONCE: usize = 200;
const RECORDS_AT_ONCE: u64 = 5000;

impl Store {
    /// Erases a little of what retention has run out on. Returns whether more may remain.
    pub async fn sweep(&self, retention: Retention, now: Time) -> Result<bool, StoreError> {
        let mut more = false;
        let details = retention.details.map(|kept| now - kept);
        let steps = [
            (
                Erased::Nothing,
                Erased::Request,
                Some(now - retention.requests),
            ),
            (Erased::Nothing, Erased::Details, details),
            (Erased::Request, Erased::Details, details),
        ];
        for (from, to, cutoff) in steps
            .into_iter()
            .filter_map(|(from, to, cutoff)| Some((from, to, cutoff?)))
        {
            let sql = "SELECT id FROM calls WHERE erased = ? AND ended_at IS NOT NULL AND ended_at <= ? ORDER BY ended_at LIMIT ?";
            let calls = self
                .ids(sql, params![from as i64, cutoff, CALLS_AT_ONCE as i64])
                .await?;
            more |= calls.len() == CALLS_AT_ONCE;
            if !calls.is_empty() {
                let read_set = ReadSet {
                    calls: calls.clone(),
                    ..ReadSet::default()
                };
                self.transact(read_set, move |set| {
                    calls.into_iter().for_each(|id| set.erase(id, to, cutoff))
                })
                .await?;
            }
        }
        if let Some(cutoff) = details {
            more |= self.erase_details(cutoff).await?;
        }
        self.sweep_items(now).await?;
        self.sweep_outbox(now).await?;
        let idle = "SELECT 1 FROM counters WHERE idle_from IS NOT NULL AND idle_from <= ? LIMIT 1";
        if !self
            .shared
            .database
            .read(idle, params![now])
            .await?
            .is_empty()
        {
            let sql = "DELETE FROM counters WHERE tag IN (SELECT tag FROM counters WHERE idle_from IS NOT NULL AND idle_from <= ? LIMIT 1000)";
            self.write(ReadSet::default(), |transaction| {
                transaction
                    .statements
                    .push((sql, params![transaction.set.now]))
            })
            .await?;
            more = true;
        }
        Ok(more)
    }

    /// The end of the run of records from `start` that are no newer than `cutoff`, at most one step on.
    async fn old_records_end(&self, start: u64, cutoff: Time) -> Result<u64, StoreError> {
        let sql = "SELECT min(CASE WHEN time > ? THEN position END), max(position) + 1 FROM records WHERE position >= ? AND position < ?";
        let rows = self
            .shared
            .database
            .read(sql, params![cutoff, start, start + RECORDS_AT_ONCE])
            .await?;
        let Some(row) = rows.first() else {
            return Ok(start);
        };
        Ok(row
            .get::<Option<i64>>(0)?
            .or(row.get(1)?)
            .map_or(start, i64::unsigned_abs))
    }

    async fn erase_details(&self, cutoff: Time) -> Result<bool, StoreError> {
        let start = self.head().await?.log.erased;
        let end = self.old_records_end(start, cutoff).await?;
        if end > start {
            self.write(ReadSet::default(), move |transaction| {
                transaction.statements.push((
                    "UPDATE records SET sealed = NULL WHERE position >= ? AND position < ?",
                    params![start, end],
                ));
                transaction.log.erased = transaction.log.erased.max(end);
            })
            .await?;
        }
        Ok(end == start + RECORDS_AT_ONCE)
    }

    /// Drops the records that an export of this size and root holds, up to `before`, and keeps their hashes.
    /// Returns how many are now pruned.
    pub async fn prune(
        &self,
        (size, root): (u64, Hash),
        last_without_details: Option<u64>,
        before: Time,
    ) -> Result<u64, StoreError> {
        let log = self.head().await?.log;
        let proof = self
            .proof(merkle::consistency_path(size, log.tree.size()))
            .await?;
        if !merkle::is_consistent((size, root), (log.tree.size(), log.tree.root()), &proof) {
            return Err(StoreError::Refused(
                "that export is not of this log; nothing was pruned".into(),
            ));
        }
        if let Some(index) =
            last_without_details.filter(|index| *index >= log.erased.max(log.pruned))
        {
            return Err(StoreError::Refused(format!(
                "that export lacks the details of record {index}, which would be lost; nothing was pruned. Make a new export"
            )));
        }
        // An open call keeps its records, so that it can still get a whole receipt.
        let oldest_open = "SELECT min(r.position) FROM calls c JOIN records r ON r.call_id = c.id WHERE c.identity_tag IS NOT NULL";
        let rows = self.shared.database.read(oldest_open, Vec::new()).await?;
        let max = rows
            .first()
            .map(|row| row.get::<Option<i64>>(0))
            .transpose()?
            .flatten()
            .map_or(size, |open| size.min(open.unsigned_abs()));
        let mut start = log.pruned;
        loop {
            let end = self.old_records_end(start, before).await?.min(max);
            if end <= start {
                return Ok(start);
            }
            self.write(ReadSet::default(), move |transaction| {
                let sql = "UPDATE records SET time = NULL, event = NULL, call_id = NULL, line = NULL, sealed = NULL \
                    WHERE position >= ? AND position < ?";
                transaction.statements.push((sql, params![start, end]));
                transaction.log.pruned = transaction.log.pruned.max(end);
                // The verifier accepts bare hashes only as far as the log itself says.
                let line = Line { count: Some(transaction.log.pruned), ..Line::new("audit.pruned", transaction.set.now, OPERATOR) };
                transaction.set.record(line.with(Vec::new()));
            })
            .await?;
            start = end;
        }
    }

    /// Copies SQLite's log into its file, beside the writer, which would otherwise stop for all of that work.
    pub async fn checkpoint_wal(&self) -> Result<(), StoreError> {
        if let super::Database::Sqlite(..) = self.shared.database {
            self.shared
                .database
                .read("PRAGMA wal_checkpoint(PASSIVE)", Vec::new())
                .await?;
        }
        Ok(())
    }

    pub async fn pruned(&self) -> Result<u64, StoreError> {
        Ok(self.head().await?.log.pruned)
    }

    /// A consistent copy of a SQLite store, into a file that exists and is empty.
    pub async fn backup(&self, file: &Path) -> Result<(), StoreError> {
        let file = file
            .to_str()
            .ok_or_else(|| StoreError::Refused("the file's name is not UTF-8".into()))?;
        self.shared
            .database
            .connect()
            .await?
            .run("VACUUM INTO ?", params![file])
            .await
            .map(drop)
    }

    /// Freezes writes, starts a new origin, and makes every open write unknown. Returns the freeze and how many there were.
    pub async fn restored(&self) -> Result<(String, usize), StoreError> {
        let by = Actor::new(
            OPERATOR,
            Some("the store was restored from a backup"),
            None,
            Redactor::basic(&Secrets::default()),
        );
        let first = by.clone();
        let freeze = self.write(ReadSet::default(), move |transaction| {
            // Checkpoints of the lost time carry the old origin, so the same key never signs two histories under one name.
            transaction.log.origin = format!(
                "{}/{}",
                transaction.vault.keyring.log_name,
                hex::encode(rand::random::<[u8; 4]>())
            );
            let line = Line::new("store.restored", transaction.set.now, OPERATOR)
                .named(&transaction.log.origin);
            transaction.set.record(line.with(Vec::new()));
            transaction
                .set
                .freeze(Freeze::default(), &first)
                .map(|freeze| freeze.id)
        });
        let (freeze, mut doubted) = (
            freeze
                .await?
                .map_err(|refusal| StoreError::Refused(refusal.message))?,
            0,
        );
        for state in [
            State::OutcomeUnknown,
            State::Executing,
            State::Approved,
            State::PendingApproval,
        ] {
            let mut filter = CallFilter {
                state: Some(state),
                oldest_first: true,
                limit: CALLS_AT_ONCE,
                ..CallFilter::default()
            };
            loop {
                let (page, next) = self.calls(&filter).await?;
                let (calls, by): (Vec<_>, _) = (
                    page.iter()
                        .filter(|call| !call.inputs.read)
                        .map(|call| call.id)
                        .collect(),
                    by.clone(),
                );
                doubted += calls.len();
                // Expiry must not get there first: a hold that has lapsed since the backup may have been paid.
                let read_set = ReadSet {
                    calls: calls.clone(),
                    as_stored: true,
                    ..ReadSet::default()
                };
                self.transact(read_set, move |set| {
                    calls
                        .into_iter()
                        .for_each(|id| set.mark_unknown_after_restore(id, &by))
                })
                .await?;
                filter.after = next;
                if next.is_none() {
                    break;
                }
            }
        }
        Ok((freeze, doubted))
    }
}
