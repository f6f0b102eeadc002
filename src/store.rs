//! The store: it locks, loads and writes, and decides nothing. SQLite, or PostgreSQL for replicas.

mod calls;
mod database;
mod flush;
mod items;
mod keys;
mod load;
mod log;
mod move_to_postgres;
mod open;
mod outbox;
mod passkeys;
mod postgres;
mod sql;
mod sqlite;
mod upkeep;
pub mod vault;
mod watch;
mod writer;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot};

pub use calls::{CallFilter, Visibility};

pub use log::{RecordFilter, StoredRecord};
pub use open::Opening;
pub use outbox::{Backlog, Claimed};
pub use passkeys::Holder;

use self::{
    database::Database,
    flush::Entry,
    vault::Vault,
    watch::Watchers,
    writer::{Job, Transaction},
};
use crate::{
    domain::{
        audit::Record,
        call::{Call, CallId},
    },
    policy::admit::{ReadSet, WorkingSet},
};

/// How long a caller waits for room in the writer's queue.
const QUEUE_WAIT: Duration = Duration::from_secs(5);
/// A record with more details than this is written at once rather than queued.
const QUEUED_RECORD_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was changed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store failed while committing, so the change may or may not stand: {0}")]
    Uncertain(String),
    #[error("{0} in the store was altered or is damaged")]
    Damaged(String),
    /// The store cannot be used as it is set up.
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    jobs: mpsc::Sender<Job>,
    late: mpsc::Sender<Entry>,
}

struct Shared {
    database: Database,
    vault: ArcSwap<Vault>,
    key_file: std::path::PathBuf,
    watchers: Watchers,
    channels: ArcSwap<Vec<crate::policy::config::Channel>>,
    /// A transaction has failed, and no change has been committed since.
    write_failed: AtomicBool,
    /// Held for as long as a server has a SQLite file.
    server_lock: Option<std::fs::File>,
}

/// Proof that a call is on disk as started. Only [`Store::clear`] makes one, and a send consumes it.
#[derive(Debug)]
pub struct Clearance {
    call: Arc<Call>,
    granted: Instant,
}

impl Clearance {
    /// The first byte must leave within this, which lies well inside the lease.
    pub const VALID_FOR: Duration = Duration::from_secs(5);

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    pub fn deadline(&self) -> Instant {
        self.granted + Self::VALID_FOR
    }
}

/// A start whose commit failed. If it did commit, nothing will ever be sent for this attempt.
pub struct Uncleared {
    pub error: StoreError,
    pub attempt: Option<(CallId, u64)>,
}

/// A place in the queue for a read's record, taken before the read is sent.
pub struct RecordSlot<'s> {
    store: &'s Store,
    permit: mpsc::Permit<'s, Entry>,
}

impl RecordSlot<'_> {
    pub async fn write(self, record: Record) -> Result<(), StoreError> {
        let entry = Entry::new(record, &self.store.vault());
        if entry.bytes() > QUEUED_RECORD_BYTES {
            return Box::pin(self.store.write(ReadSet::default(), |transaction| {
                transaction.entries.push(entry)
            }))
            .await;
        }
        self.permit.send(entry);
        Ok(())
    }
}

impl Store {
    pub fn vault(&self) -> Arc<Vault> {
        self.shared.vault.load_full()
    }

    /// From now on, changes to calls leave letters for these.
    pub fn notify(&self, channels: Arc<Vec<crate::policy::config::Channel>>) {
        self.shared.channels.store(channels);
    }

    /// Whether other processes may be serving from this store.
    pub fn is_shared(&self) -> bool {
        self.shared.server_lock.is_none()
    }

    /// Runs a decision under the store's lock, and returns once its changes are on disk.
    pub async fn transact<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        decide: impl FnOnce(&mut WorkingSet) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write(read_set, |transaction| decide(&mut transaction.set))
            .await
    }

    /// The same, for a decision that may start a send.
    pub async fn clear<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        decide: impl FnOnce(&mut WorkingSet) -> T + Send + 'static,
    ) -> Result<(T, Option<Clearance>), Uncleared> {
        let run = |transaction: &mut Transaction| {
            let set = &mut transaction.set;
            set.changes.started = None;
            let value = decide(set);
            let call = set
                .changes
                .started
                .take()
                .and_then(|id| set.call(id).cloned());
            (
                value,
                call.map(|call| Clearance {
                    call,
                    granted: transaction.began,
                }),
            )
        };
        match self.submit(read_set, run).await {
            (Some(done), Ok(())) => Ok(done),
            (done, result) => {
                let error = result.err().unwrap_or_else(stopped);
                let started = done
                    .and_then(|(_, clearance)| clearance)
                    .filter(|_| matches!(error, StoreError::Uncertain(_)));
                Err(Uncleared {
                    error,
                    attempt: started.map(|Clearance { call, .. }| (call.id, call.sending.attempt)),
                })
            }
        }
    }

    pub async fn record(&self, record: Record) -> Result<(), StoreError> {
        self.transact(ReadSet::default(), |set| set.record(record))
            .await
    }

    /// For records that may be written a little late. When the queue is full, callers slow down.
    pub async fn record_slot(&self) -> Result<RecordSlot<'_>, StoreError> {
        let permit = match self.late.try_reserve() {
            Ok(permit) => permit,
            Err(_) => tokio::time::timeout(QUEUE_WAIT, self.late.reserve())
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or_else(overloaded)?,
        };
        Ok(RecordSlot {
            store: self,
            permit,
        })
    }

    /// Writes the records that are queued.
    pub async fn drain(&self) -> Result<(), StoreError> {
        // One write more than they need, since the first may join a batch that has already taken its records.
        for _ in
            0..=(self.late.max_capacity() - self.late.capacity()).div_ceil(writer::BATCH_RECORDS)
        {
            self.write(ReadSet::default(), |_| {}).await?;
        }
        Ok(())
    }

    async fn write<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let (value, result) = self.submit(read_set, run).await;
        result.and_then(|()| value.ok_or_else(stopped))
    }

    /// Runs a change that returns rows, under the store's lock.
    async fn change_returning(
        &self,
        sql: &'static str,
        params: Vec<sql::Param>,
    ) -> Result<Vec<sql::Row>, StoreError> {
        let (reply, replied) = oneshot::channel();
        let job = Job::new(
            ReadSet::default(),
            |transaction| transaction.returned.pop_front(),
            reply,
        )
        .asking(sql, params);
        self.jobs
            .send_timeout(job, QUEUE_WAIT)
            .await
            .map_err(|_| overloaded())?;
        let (rows, result) = replied.await.map_err(|_| stopped())?;
        result.and_then(|()| rows.flatten().ok_or_else(stopped))
    }

    /// What the decision returned, if it ran, and whether it was committed.
    async fn submit<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> (Option<T>, Result<(), StoreError>) {
        let (reply, replied) = oneshot::channel();
        if self
            .jobs
            .send_timeout(Job::new(read_set, run, reply), QUEUE_WAIT)
            .await
            .is_err()
        {
            return (None, Err(overloaded()));
        }
        // The writer bounds each batch, so this wait is bounded too.
        replied.await.unwrap_or_else(|_| (None, Err(stopped())))
    }
}

fn overloaded() -> StoreError {
    StoreError::Unavailable("its queue is full".into())
}

fn stopped() -> StoreError {
    StoreError::Uncertain("its writer stopped".into())
}
