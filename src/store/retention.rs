//! Finds and deletes what is older than a given time. Each step is a small transaction, so that live calls go on.
//! How old is too old is for `gateway::jobs::retention` to say.

use std::ops::Range;

use super::{
    Due, Store, StoreError,
    database::Database,
    load_rest::LAST_ARRIVAL,
    log::is_of_call,
    search,
    sql::{PAGE_BYTES, Statement, TableRow, params},
    tables::RecordRow,
};
use crate::domain::{
    audit::{AuditEvent, Line, OPERATOR},
    call::Erased,
    time::Time,
};

const RECORDS_AT_ONCE: u64 = 2000;
/// Of records that are scattered, which take two statements each.
const ERASED_AT_ONCE: usize = 32;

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
    ) -> Result<Vec<Due>, StoreError> {
        let sql = "SELECT id, CAST(length(sealed) + coalesce((SELECT length(r.sealed) FROM results r WHERE r.number = c.number), 0) AS BIGINT) \
                   FROM calls c WHERE erased = ? AND erased < 2 AND ended_at IS NOT NULL AND ended_at <= ? ORDER BY ended_at LIMIT ?";
        self.due(sql, params![erased as i64, cutoff, limit as i64])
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
            let statements = self.clearing(&["sealed"], start..end);
            self.write(move |transaction| {
                transaction.statements.extend(statements);
                transaction.log.erased = transaction.log.erased.max(end);
            })
            .await?;
        }
        Ok(end > start)
    }

    /// What sets these columns of some records to null. SQLite leaves a row that shrinks in its page, where new rows
    /// never go. So there the rows are taken out and put back, which frees whole pages.
    fn clearing(&self, columns: &[&str], positions: Range<u64>) -> Vec<Statement> {
        let range = format!(
            "position >= {} AND position < {}",
            positions.start, positions.end
        );
        let texts = if let Database::Postgres(..) = self.shared.database {
            vec![format!(
                "UPDATE records SET {} = NULL WHERE {range}",
                columns.join(" = NULL, ")
            )]
        } else {
            let all = RecordRow::TABLE.columns.iter().map(|column| column.name);
            let kept = Vec::from_iter(all.filter(|name| !columns.contains(name))).join(", ");
            vec![
                format!("CREATE TEMP TABLE cleared AS SELECT {kept} FROM records WHERE {range}"),
                format!("DELETE FROM records WHERE {range}"),
                format!("INSERT INTO records ({kept}) SELECT * FROM cleared ORDER BY position"),
                "DROP TABLE cleared".into(),
            ]
        };
        let mut statements: Vec<_> = texts
            .into_iter()
            .map(|sql| Statement::new(sql, Vec::new()))
            .collect();
        if self.shared.is_upgraded {
            statements.push(search::forget_records(&positions));
        }
        statements
    }

    /// Erases the details of these records, whatever their age.
    pub async fn erase_details_of(&self, positions: &[u64]) -> Result<(), StoreError> {
        self.require_books()?;
        for some in positions.chunks(ERASED_AT_ONCE) {
            let mut statements = Vec::new();
            for position in some.iter().copied() {
                let sql = "UPDATE records SET sealed = NULL WHERE position = ?";
                statements.push(Statement::new(sql, params![position]));
                statements.push(search::forget_records(&(position..position + 1)));
            }
            self.write(|transaction| transaction.statements.extend(statements))
                .await?;
        }
        Ok(())
    }

    /// Whether the store still has this record's details.
    pub async fn has_details(&self, position: u64) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM records WHERE position = ? AND sealed IS NOT NULL";
        Ok(self.read_one(sql, params![position]).await?.is_some())
    }

    /// The end of the run of records from `start` that are no newer than `cutoff`, at most one step on.
    pub async fn old_records_end(&self, start: u64, cutoff: Time) -> Result<u64, StoreError> {
        let sql = "SELECT position, time, CAST(length(sealed) AS BIGINT) FROM records \
                   WHERE position >= ? AND position < ? ORDER BY position";
        let mut end = start;
        let mut bytes = 0;
        for row in self
            .read(sql, params![start, start + RECORDS_AT_ONCE])
            .await?
        {
            let time: Option<i64> = row.get(1)?;
            if time > Some(cutoff.0) || bytes >= PAGE_BYTES as i64 {
                break;
            }
            bytes += row.get::<Option<i64>>(2)?.unwrap_or(0);
            end = row.get::<i64>(0)?.unsigned_abs() + 1;
        }
        Ok(end)
    }

    /// The position of the earliest record of any call that is still open.
    pub async fn oldest_open_record(&self) -> Result<Option<u64>, StoreError> {
        let sql = format!(
            "SELECT min((SELECT min(position + 0) FROM records WHERE {})) FROM calls c WHERE c.identity_tag IS NOT NULL",
            is_of_call("c.id")
        );
        let Some(row) = self.read_one(&sql, Vec::new()).await? else {
            return Ok(None);
        };
        Ok(row.get::<Option<i64>>(0)?.map(i64::unsigned_abs))
    }

    /// Leaves these records only their hashes.
    pub async fn prune_records(&self, positions: Range<u64>) -> Result<(), StoreError> {
        let statements = self.clearing(
            &["time", "event", "call_id", "line", "sealed"],
            positions.clone(),
        );
        self.write(move |transaction| {
            transaction.statements.extend(statements);
            transaction.log.pruned = transaction.log.pruned.max(positions.end);
            // The verifier accepts bare hashes only as far as the log itself says.
            let line = Line {
                count: Some(transaction.log.pruned),
                ..Line::new(AuditEvent::AuditPruned, transaction.set.now, OPERATOR)
            };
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
