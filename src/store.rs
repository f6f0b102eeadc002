//! The store: it locks, loads and writes, and decides nothing. It is SQLite, or PostgreSQL for replicas.
//!
//! A decision is a function over a [`WorkingSet`], written in `policy::admit`. The store runs it under its lock, and
//! returns once the changes are on disk.

mod call_filter;
mod calls;
mod clearance;
mod database;
mod error;
mod findings;
mod flush;
mod head;
mod intake;
mod items;
mod job;
mod keys;
mod lineage;
mod load;
mod load_rest;
mod log;
mod lookups;
mod migrations;
mod move_to_postgres;
mod open;
mod outbox;
mod peek;
mod peers;
mod policies;
mod postgres;
mod postings;
mod present;
mod queue;
mod recent;
mod retention;
mod search;
mod session;
mod shared_reply;
mod sql;
mod sqlite;
mod sums;
mod tables;
mod transaction;
mod upkeep;
pub mod vault;
mod watch;
mod writer;

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot};

pub use call_filter::{BookFilter, CallFilter, Visibility};
pub use clearance::{Clearance, Uncleared};
pub use error::{OpenError, Outage, StoreError};
pub use findings::FindingFilter;
pub use items::ItemKind;
pub use keys::SealedSecrets;
pub use log::{RecordFilter, StoredRecord};
pub use migrations::FORMAT;
pub use open::Opening;
pub use outbox::{Backlog, Claimed};
pub use queue::{Due, Lane};
pub use sums::{Label, Split, Sum, SumMoney};
pub use upkeep::Health;

use self::{
    database::Database,
    intake::Intake,
    job::{Answer, Job},
    peers::Peers,
    sql::{Param, Row, Statement},
    transaction::{Entry, Transaction},
    vault::Vault,
    watch::Watchers,
};
use crate::{
    domain::{audit::Record, time::Time},
    policy::admit::{ReadSet, Surroundings, WorkingSet},
};

/// How long a caller waits for room in the writer's queue.
const QUEUE_WAIT: Duration = Duration::from_secs(5);
/// A record with more details than this is written at once rather than queued.
const QUEUED_RECORD_BYTES: usize = 8 << 10;

/// A handle on the store. All clones share one writer.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    intake: Intake,
    is_urgent: bool,
    /// Records that nobody waits for, which the writer adds to its next commit.
    queued_records: mpsc::Sender<Entry>,
    /// `None` on SQLite, where the lock costs less than a second connection would.
    peeks: Option<mpsc::Sender<Job>>,
}

/// What the handles and the writer have in common.
struct Shared {
    database: Database,
    vault: ArcSwap<Vault>,
    key_file: PathBuf,
    watchers: Watchers,
    peers: Peers,
    surroundings: ArcSwap<Surroundings>,
    /// False for a store of format 1, which commands use without upgrading it.
    is_upgraded: bool,
    /// A transaction has failed, and no change has been committed since.
    write_failed: AtomicBool,
    /// When a transaction last failed because the disk was full.
    found_full_at: parking_lot::Mutex<Option<Instant>>,
    /// Locked for as long as a server has a SQLite file.
    server_lock: Option<File>,
}

/// A place in the queue for a read's record, taken before the read is sent.
pub struct RecordSlot<'s> {
    store: &'s Store,
    permit: mpsc::Permit<'s, Entry>,
}

impl RecordSlot<'_> {
    pub async fn write(self, record: Record) -> Result<(), StoreError> {
        let agent = record.line.agent.clone();
        let entry = Entry::new(record, &self.store.vault());
        if entry.bytes() > QUEUED_RECORD_BYTES {
            let read_set = ReadSet {
                large_bytes: entry.bytes(),
                agent: agent.unwrap_or_default(),
                ..ReadSet::default()
            };
            let add = |transaction: &mut Transaction| transaction.entries.push(entry);
            return Box::pin(self.store.submit(read_set, None, add))
                .await
                .committed();
        }
        self.permit.send(entry);
        Ok(())
    }
}

impl Store {
    pub fn vault(&self) -> Arc<Vault> {
        self.shared.vault.load_full()
    }

    /// A handle whose decisions go before all others. It is for people and for probes.
    pub fn urgent(&self) -> Self {
        Self {
            is_urgent: true,
            ..self.clone()
        }
    }

    /// About the time that the next transaction will have, whatever this replica's own clock says.
    pub fn now(&self) -> Time {
        self.shared.peers.now()
    }

    /// Gives every later decision these channels and secrets.
    pub fn set_surroundings(&self, surroundings: Surroundings) {
        self.shared.surroundings.store(Arc::new(surroundings));
    }

    /// False for a store of format 1, which has no books, search or findings.
    pub fn is_upgraded(&self) -> bool {
        self.shared.is_upgraded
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
        let run = |transaction: &mut Transaction| decide(&mut transaction.set);
        self.submit(read_set, None, run).await.committed()
    }

    /// Whether [`Self::peek`] can be of use.
    pub fn can_peek(&self) -> bool {
        self.peeks.is_some()
    }

    /// Runs a decision on what has been committed, without the lock. Its changes are thrown away, and its answer may
    /// be out of date at once. `None` if that cannot be done just now.
    pub async fn peek<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        decide: impl FnOnce(&mut WorkingSet) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        let run = |transaction: &mut Transaction| decide(&mut transaction.set);
        self.peeks
            .as_ref()?
            .try_send(Job::new(read_set, None, run, reply))
            .ok()?;
        let answer = tokio::time::timeout(peek::TIMEOUT, replied).await;
        answer.ok()?.ok()?.committed().ok()
    }

    /// Adds a record to the log, and returns once it is on disk.
    pub async fn record(&self, record: Record) -> Result<(), StoreError> {
        self.transact(ReadSet::default(), |set| set.record(record))
            .await
    }

    /// Adds a record to the log with the next commit, and does not wait for that.
    pub async fn record_soon(&self, record: Record) -> Result<(), StoreError> {
        self.record_slot().await?.write(record).await
    }

    /// Reserves a place for a record that may be written a little late. When the queue is full, callers slow down.
    pub async fn record_slot(&self) -> Result<RecordSlot<'_>, StoreError> {
        if let Ok(permit) = self.queued_records.try_reserve() {
            return Ok(RecordSlot {
                store: self,
                permit,
            });
        }
        match tokio::time::timeout(QUEUE_WAIT, self.queued_records.reserve()).await {
            Ok(Ok(permit)) => Ok(RecordSlot {
                store: self,
                permit,
            }),
            _ => Err(Outage::QueueFull.into()),
        }
    }

    /// Writes the records that are queued.
    pub async fn drain(&self) -> Result<(), StoreError> {
        let queued = self.queued_records.max_capacity() - self.queued_records.capacity();
        // One write more than they need, since the first may join a batch that has already taken its records.
        for _ in 0..=queued.div_ceil(writer::BATCH_RECORDS) {
            self.write(|_| {}).await?;
        }
        Ok(())
    }

    /// Runs one of the store's own changes under the lock. It reads no calls.
    async fn write<T: Send + 'static>(
        &self,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(ReadSet::default(), None, run).await.committed()
    }

    /// Runs a change that returns rows, under the store's lock.
    async fn change_returning(
        &self,
        sql: &'static str,
        params: Vec<Param>,
    ) -> Result<Vec<Row>, StoreError> {
        let query = Some(Statement::new(sql, params));
        let answer = self
            .submit(ReadSet::default(), query, |transaction| {
                transaction.returned.pop_front()
            })
            .await;
        answer.committed()?.ok_or_else(StoreError::writer_stopped)
    }

    /// Runs a query on the last committed state, without the lock.
    async fn read(&self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>, StoreError> {
        self.shared.database.read(sql, params).await
    }

    /// The same, for a query that an index answers with one row or none.
    async fn read_one(&self, sql: &str, params: Vec<Param>) -> Result<Option<Row>, StoreError> {
        Ok(self.shared.database.read_quickly(sql, params).await?.pop())
    }

    /// The result of a `count(*)`.
    async fn count(&self, sql: &str, params: Vec<Param>) -> Result<i64, StoreError> {
        match self.read_one(sql, params).await? {
            Some(row) => row.get(0),
            None => Err(StoreError::Damaged("a count".into())),
        }
    }

    async fn submit<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        query: Option<Statement>,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Answer<T> {
        let mut queue = &self.intake.urgent;
        let mut _room = None;
        if !self.is_urgent {
            queue = &self.intake.usual;
            _room = match self
                .intake
                .room_for(&read_set.agent, read_set.large_bytes)
                .await
            {
                Ok(room) => room,
                Err(outage) => return Answer::failed(outage.into()),
            };
        }
        let (reply, replied) = oneshot::channel();
        let job = Job::new(read_set, query, run, reply);
        if queue.send_timeout(job, QUEUE_WAIT).await.is_err() {
            return Answer::failed(Outage::QueueFull.into());
        }
        // The writer bounds each batch, so this wait is bounded too.
        replied
            .await
            .unwrap_or_else(|_| Answer::failed(StoreError::writer_stopped()))
    }
}
