//! Looks after the database itself: its health, its write-ahead log, backups, and a new origin after a restore.

use std::{path::Path, sync::atomic::Ordering, time::Duration};

use super::{OpenError, Store, StoreError, database::Database, peers, sql::params};
use crate::{
    domain::{
        audit::{AuditEvent, Line, OPERATOR},
        time::Time,
    },
    policy::admit::WorkingSet,
    system::files,
};

pub struct Health {
    /// The settings under which a commit could be lost.
    pub unsafe_settings: Vec<String>,
    /// How far the store's clock is ahead of ours.
    pub clock_ahead_ms: i64,
}

/// With less room than this, a disk counts as full for this long after a transaction has failed on it.
const FULL_DISK_BYTES: u64 = 1 << 20;
const FULL_FOR: Duration = Duration::from_secs(60);

impl Store {
    /// The format that the store has now. It need not be this release's own.
    pub async fn format(&self) -> Result<i64, StoreError> {
        self.write(|transaction| transaction.format).await
    }

    /// Whether a transaction can run. It also picks up a rotated keyring.
    pub async fn check(&self) -> Result<(), StoreError> {
        self.write(|_| {}).await
    }

    /// Whether a change can be committed. A full disk still lets a transaction read, so after a failure this writes.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let is_in_doubt = self.is_failing();
        self.write(move |transaction| {
            if is_in_doubt {
                transaction.set.force_commit();
            }
        })
        .await
    }

    /// Whether a transaction has failed, and no change has been committed since.
    pub fn is_failing(&self) -> bool {
        self.shared.write_failed.load(Ordering::Relaxed)
    }

    /// Whether a transaction has lately found the disk full, and no room has been made. A small one such as
    /// [`Self::probe`] may still fit into the store's own files.
    pub fn is_out_of_room(&self) -> bool {
        let found_at = *self.shared.found_full_at.lock();
        found_at.is_some_and(|time| time.elapsed() < FULL_FOR)
            && self
                .free_disk_bytes()
                .is_some_and(|free| free < FULL_DISK_BYTES)
    }

    /// The room that is left on a SQLite store's disk. PostgreSQL does not tell of its own.
    pub fn free_disk_bytes(&self) -> Option<u64> {
        match &self.shared.database {
            Database::Sqlite(path, _) => files::free_bytes(path).ok(),
            Database::Postgres(..) => None,
        }
    }

    /// How many servers are connected to the store and have done nothing for some seconds.
    pub async fn stalled_replicas(&self) -> Result<i64, StoreError> {
        match self.shared.database {
            Database::Sqlite(..) => Ok(0),
            Database::Postgres(..) => self.count(peers::STALLED, Vec::new()).await,
        }
    }

    /// It commits a change, so that a read-only or full store shows.
    pub async fn health(&self) -> Result<Health, StoreError> {
        let mut connection = self.shared.database.connect().await?;
        let sql = if connection.is_postgres() {
            "SELECT name::text FROM pg_settings WHERE name IN ('fsync', 'full_page_writes', 'synchronous_commit') AND setting = 'off'"
        } else {
            "SELECT 'synchronous' FROM pragma_synchronous WHERE synchronous < 2 \
             UNION SELECT 'journal_mode' FROM pragma_journal_mode WHERE journal_mode <> 'wal'"
        };
        let rows = connection.run(sql, Vec::new()).await?;
        let unsafe_settings = rows
            .iter()
            .map(|row| row.get(0))
            .collect::<Result<_, _>>()?;
        let clock_ahead_ms = self
            .write(|transaction| {
                transaction.set.force_commit();
                transaction.set.now.0 - Time::now().0
            })
            .await?;
        Ok(Health {
            unsafe_settings,
            clock_ahead_ms,
        })
    }

    /// Copies SQLite's log into its file, beside the writer, which would otherwise stop for all of that work.
    pub async fn checkpoint_wal(&self) -> Result<(), StoreError> {
        if let Database::Sqlite(..) = self.shared.database {
            self.read("PRAGMA wal_checkpoint(PASSIVE)", Vec::new())
                .await?;
        }
        Ok(())
    }

    /// Writes a consistent copy of a SQLite store, into a file that exists and is empty.
    pub async fn backup(&self, file: &Path) -> Result<(), StoreError> {
        let file = file.to_str().ok_or(OpenError::FileName)?;
        let mut connection = self.shared.database.connect().await?;
        connection.run("VACUUM INTO ?", params![file]).await?;
        Ok(())
    }

    /// Gives the log a new origin, and runs a decision in the same transaction. Checkpoints of the time that a restore
    /// lost carry the old origin, so the same key never signs two histories under one name.
    pub async fn start_new_origin<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut WorkingSet) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write(|transaction| {
            let suffix = hex::encode(rand::random::<[u8; 4]>());
            transaction.log.origin = format!("{}/{suffix}", transaction.vault.keyring.log_name);
            let line = Line::new(AuditEvent::StoreRestored, transaction.set.now, OPERATOR);
            transaction
                .set
                .record(line.named(&transaction.log.origin).with(Vec::new()));
            decide(&mut transaction.set)
        })
        .await
    }
}
