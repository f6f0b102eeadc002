//! Finds and deletes what is older than a given time. Each step is a small transaction, so that live calls go on.
//! How old is too old is for `gateway::jobs::retention` to say.

use std::ops::Range;

use super::{Store, StoreError, load::LAST_ARRIVAL, sql::params};
use crate::domain::{
    audit::{AuditEvent, Line, OPERATOR},
    call::{CallId, Erased},
    time::Time,
};

const RECORDS_AT_ONCE: u64 = 5000;

/// How far the log has been cut back, as positions.
pub struct LogMarks {
    /// Records before this keep only their hashes.
    pub pruned: u64,
    /// Records before this have lost their details.
    pub erased: u64,
}

impl Store {
    /// Calls at this level of erasure that ended by `cutoff`, oldest first.
    pub async fn ended_calls(
        &self,
        erased: Erased,
        cutoff: Time,
        limit: usize,
    ) -> Result<Vec<CallId>, StoreError> {
        let sql = "SELECT id FROM calls WHERE erased = ? AND ended_at IS NOT NULL AND ended_at <= ? ORDER BY ended_at LIMIT ?";
        self.ids(sql, params![erased as i64, cutoff, limit as i64])
            .await
    }

    /// When the newest call arrived, if there is any.
    pub async fn last_arrival(&self) -> Result<Option<Time>, StoreError> {
        let row = self.read_one(LAST_ARRIVAL, Vec::new()).await?;
        row.map(|row| row.get(0).map(Time)).transpose()
    }

    pub async fn delete_expired_items(&self, now: Time) -> Result<(), StoreError> {
        if self
            .read_one(
                "SELECT 1 FROM items WHERE expires_at < ? LIMIT 1",
                params![now],
            )
            .await?
            .is_some()
        {
            self.change_returning("DELETE FROM items WHERE expires_at < ?", params![now])
                .await?;
        }
        Ok(())
    }

    /// Deletes some of the notifications that were written before `cutoff`, and returns how many.
    pub async fn delete_notifications(&self, cutoff: Time) -> Result<u64, StoreError> {
        if self
            .read_one(
                "SELECT 1 FROM outbox WHERE written_at < ? LIMIT 1",
                params![cutoff],
            )
            .await?
            .is_none()
        {
            return Ok(0);
        }
        let sql = "DELETE FROM outbox WHERE id IN (SELECT id FROM outbox WHERE written_at < ? LIMIT 10000) RETURNING 1";
        Ok(self.change_returning(sql, params![cutoff]).await?.len() as u64)
    }

    /// Deletes some of the counters that count nothing any more. Returns whether more may remain.
    pub async fn delete_idle_counters(&self, now: Time) -> Result<bool, StoreError> {
        let any = "SELECT 1 FROM counters WHERE idle_from IS NOT NULL AND idle_from <= ? LIMIT 1";
        if self.read_one(any, params![now]).await?.is_none() {
            return Ok(false);
        }
        let sql = "DELETE FROM counters WHERE tag IN (SELECT tag FROM counters WHERE idle_from IS NOT NULL AND idle_from <= ? LIMIT 1000)";
        self.write(move |transaction| transaction.run(sql, params![now]))
            .await?;
        Ok(true)
    }

    /// Erases the details of some records that are no newer than `cutoff`. Returns whether more may remain.
    pub async fn erase_record_details(&self, cutoff: Time) -> Result<bool, StoreError> {
        let start = self.log_marks().await?.erased;
        let end = self.old_records_end(start, cutoff).await?;
        if end > start {
            self.write(move |transaction| {
                transaction.run(
                    "UPDATE records SET sealed = NULL WHERE position >= ? AND position < ?",
                    params![start, end],
                );
                transaction.log.erased = transaction.log.erased.max(end);
            })
            .await?;
        }
        Ok(end == start + RECORDS_AT_ONCE)
    }

    /// The end of the run of records from `start` that are no newer than `cutoff`, at most one step on.
    pub async fn old_records_end(&self, start: u64, cutoff: Time) -> Result<u64, StoreError> {
        let sql = "SELECT min(CASE WHEN time > ? THEN position END), max(position) + 1 FROM records WHERE position >= ? AND position < ?";
        let Some(row) = self
            .read_one(sql, params![cutoff, start, start + RECORDS_AT_ONCE])
            .await?
        else {
            return Ok(start);
        };
        let first_newer: Option<i64> = row.get(0)?;
        Ok(first_newer.or(row.get(1)?).map_or(start, i64::unsigned_abs))
    }

    /// The position of the earliest record of any call that is still open.
    pub async fn oldest_open_record(&self) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT min(r.position) FROM calls c JOIN records r ON r.call_id = c.id WHERE c.identity_tag IS NOT NULL";
        let Some(row) = self.read_one(sql, Vec::new()).await? else {
            return Ok(None);
        };
        Ok(row.get::<Option<i64>>(0)?.map(i64::unsigned_abs))
    }

    /// Leaves these records only their hashes.
    pub async fn prune_records(&self, positions: Range<u64>) -> Result<(), StoreError> {
        self.write(move |transaction| {
            let sql = "UPDATE records SET time = NULL, event = NULL, call_id = NULL, line = NULL, sealed = NULL \
                WHERE position >= ? AND position < ?";
            transaction.run(sql, params![positions.start, positions.end]);
            transaction.log.pruned = transaction.log.pruned.max(positions.end);
            // The verifier accepts bare hashes only as far as the log itself says.
            let line = Line { count: Some(transaction.log.pruned), ..Line::new(AuditEvent::AuditPruned, transaction.set.now, OPERATOR) };
            transaction.set.record(line.with(Vec::new()));
        })
        .await
    }

    pub async fn log_marks(&self) -> Result<LogMarks, StoreError> {
        let log = self.head().await?.log;
        Ok(LogMarks {
            pruned: log.pruned,
            erased: log.erased,
        })
    }
}
