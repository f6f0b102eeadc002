//! The one writer of a process. It takes all the decisions that are waiting, locks the store once, loads what
//! they need, runs them in memory, and commits once.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{
    OpenError, Outage, QUEUE_WAIT, Shared, Store, StoreError,
    database::Connection,
    flush,
    head::Head,
    intake::{self, Jobs, QUEUED_JOBS, take_ready},
    job::Job,
    keys,
    load::{self, RecentCalls},
    migrations, present,
    sql::{Row, within},
    transaction::{Entry, Transaction},
    vault::MasterKey,
    watch::News,
};
use crate::{
    domain::{clock_watch::ClockWatch, time::Time},
    policy::admit::WorkingSet,
    system::{faults, metrics, telemetry},
};

const QUEUED_RECORDS: usize = 4096;
const BATCH_JOBS: usize = 256;
pub(super) const BATCH_RECORDS: usize = 1024;
/// How often the writer lets other tasks run, and so add to a batch, before it starts.
const GATHER_TURNS: usize = 16;
/// How long a read's record waits for company.
const RECORD_DELAY: Duration = Duration::from_millis(20);
/// Jobs that came during the wait for the lock join its batch, unless the batch's time could be staler than this.
const JOIN_WITHIN: Duration = Duration::from_millis(100);
const STALE_AFTER: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const BATCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Starts the writer, and returns the first handle on it. It ends when the last handle is dropped.
pub(super) fn spawn(shared: Arc<Shared>, connection: Connection) -> Store {
    let (intake, job_queue) = intake::channel();
    let (queued_records, record_queue) = mpsc::channel(QUEUED_RECORDS);
    let writer = Writer {
        shared: shared.clone(),
        connection: Some(connection),
        records: Vec::new(),
        failing: false,
        recent: RecentCalls::default(),
        clock: ClockWatch::default(),
    };
    tokio::spawn(writer.run(job_queue, record_queue));
    Store {
        shared,
        intake,
        is_urgent: false,
        queued_records,
    }
}

struct Writer {
    shared: Arc<Shared>,
    connection: Option<Connection>,
    /// Records that nobody waits for. They stay here until a commit takes them.
    records: Vec<Entry>,
    failing: bool,
    recent: RecentCalls,
    clock: ClockWatch,
}

/// The `head` row, once it is locked.
struct Lock {
    head: Row,
    /// No later than the time of the transaction.
    began: Instant,
}

impl Writer {
    async fn run(mut self, mut job_queue: Jobs, mut record_queue: mpsc::Receiver<Entry>) {
        while let Some(mut jobs) = self.gather(&mut job_queue, &mut record_queue).await {
            let began = Instant::now();
            let result = self.batch(&mut jobs, Some(&mut job_queue)).await;
            match &result {
                // One decision's rows must not fail its neighbours. Rows are read before any decision runs.
                Err(StoreError::Damaged(_) | StoreError::TooMuch(_)) if jobs.len() > 1 => {
                    self.run_each_alone(jobs).await;
                    continue;
                }
                // Each batch behind this one would wait out the same timeout.
                Err(StoreError::Unavailable(_)) if began.elapsed() > QUEUE_WAIT => {
                    job_queue.take_ready(&mut jobs, BATCH_JOBS + QUEUED_JOBS);
                }
                _ => {}
            }
            send_replies(jobs, &result);
        }
    }

    /// Waits for work, and returns the next batch's jobs. There may be only records. `None` once every handle is gone.
    async fn gather(
        &mut self,
        job_queue: &mut Jobs,
        record_queue: &mut mpsc::Receiver<Entry>,
    ) -> Option<Vec<Job>> {
        let mut jobs = Vec::new();
        if self.records.is_empty() {
            tokio::select! {
                job = job_queue.next() => jobs.push(job?),
                _ = record_queue.recv_many(&mut self.records, BATCH_RECORDS) => {}
            }
        }
        let has_room = self.records.len() + record_queue.len() < BATCH_RECORDS;
        if jobs.is_empty() && (self.failing || has_room) {
            let delay = if self.failing {
                RETRY_DELAY
            } else {
                RECORD_DELAY
            };
            if let Ok(job) = tokio::time::timeout(delay, job_queue.next()).await {
                jobs.push(job?);
            }
        }
        // Tasks that are ready to run may add to this batch, and a batch costs much the same whatever its size.
        for _ in 0..GATHER_TURNS {
            tokio::task::yield_now().await;
            if job_queue.take_ready(&mut jobs, BATCH_JOBS) == 0 {
                break;
            }
        }
        take_ready(&mut self.records, record_queue, BATCH_RECORDS);
        Some(jobs)
    }

    async fn run_each_alone(&mut self, jobs: Vec<Job>) {
        for job in jobs {
            let mut alone = vec![job];
            let result = self.batch(&mut alone, None).await;
            send_replies(alone, &result);
        }
    }

    /// Runs one transaction. An outage is logged when it starts and ends, and damage or a bug every time.
    async fn batch(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Jobs>,
    ) -> Result<(), StoreError> {
        let result = self.try_batch(jobs, queue).await;
        self.failing = result.is_err();
        match result {
            Ok(changed) => {
                if changed && self.shared.write_failed.swap(false, Ordering::Relaxed) {
                    tracing::info!("the store is working again");
                }
                Ok(())
            }
            Err(error @ StoreError::TooMuch(_)) => Err(error),
            Err(error @ (StoreError::Damaged(_) | StoreError::Defect(_))) => {
                tracing::error!("{error}");
                Err(error)
            }
            Err(error) => {
                metrics::store_failed(error.is_disk_full());
                if error.is_disk_full() {
                    *self.shared.found_full_at.lock() = Some(Instant::now());
                }
                if !self.shared.write_failed.swap(true, Ordering::Relaxed) {
                    tracing::error!("{error}");
                }
                Err(error)
            }
        }
    }

    /// Returns whether it changed anything. The connection is put back only on success: dropping it is the rollback.
    async fn try_batch(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Jobs>,
    ) -> Result<bool, StoreError> {
        let (mut connection, mut transaction) =
            within(BATCH_TIMEOUT, self.begin(jobs, queue)).await?;
        let version = transaction.set.global().version;
        let mut recent = std::mem::take(&mut self.recent);
        recent.forget_unless_at(version);

        let prepare = async {
            decide(&mut connection, &mut transaction, jobs, &recent).await?;
            flush::write(&mut connection, &mut transaction, &self.records).await
        };
        let changes = within(BATCH_TIMEOUT, prepare).await?;
        match &changes {
            Some(changes) => {
                let news = News::of(&transaction.set, changes);
                commit(&mut connection, &news).await?;
                self.shared.watchers.wake(&news);
                recent.follow(&transaction.set, changes, version + 1);
                self.announce(transaction);
            }
            None => within(BATCH_TIMEOUT, connection.script("ROLLBACK")).await?,
        }
        self.connection = Some(connection);
        self.recent = recent;
        Ok(changes.is_some())
    }

    /// Takes the lock, and opens the head.
    async fn begin(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Jobs>,
    ) -> Result<(Connection, Transaction), StoreError> {
        let (mut connection, Lock { head, began }) = self.lock().await?;
        if let Some(queue) = queue
            && began.elapsed() < JOIN_WITHIN
        {
            queue.take_ready(jobs, BATCH_JOBS);
        }
        let database_time = head.get::<Option<i64>>(3)?.map(Time);
        if let Some(time) = database_time {
            self.shared.peers.note_time(time);
        }
        let (now, clock_doubt) = present::read(&mut self.clock, database_time);
        let format = head.get(0)?;
        migrations::check_writable(&mut connection, format).await?;

        let keyring_version: i64 = head.get(1)?;
        if keyring_version != self.shared.vault.load().keyring.version {
            let master = MasterKey::load(&self.shared.key_file).map_err(OpenError::from)?;
            let vault = keys::open_vault(&mut connection, &master).await?;
            self.shared.vault.store(Arc::new(vault));
        }
        let vault = self.shared.vault.load_full();
        let Head { global, log } = Head::open(&head.sealed(2)?, &vault)?;
        let surroundings = self.shared.surroundings.load_full();
        let mut set = WorkingSet::new(now, vault.tagger.clone(), global, surroundings);
        set.clock_doubt = clock_doubt;
        let transaction = Transaction {
            set,
            log,
            vault,
            format,
            keyring_version,
            began,
            entries: Vec::new(),
            statements: Vec::new(),
            returned: VecDeque::new(),
        };
        Ok((connection, transaction))
    }

    async fn lock(&mut self) -> Result<(Connection, Lock), StoreError> {
        // A connection that the server closed while it was idle fails here, before anything has happened.
        if let Some(mut kept) = self.connection.take()
            && let Ok(lock) = lock_head(&mut kept).await
        {
            return Ok((kept, lock));
        }
        let mut fresh = self.shared.database.connect().await?;
        let lock = lock_head(&mut fresh).await?;
        Ok((fresh, lock))
    }

    /// Tells the metrics and the process's log what was committed.
    fn announce(&mut self, transaction: Transaction) {
        metrics::COMMITS.took(transaction.began.elapsed());
        for entry in self.records.iter().chain(&transaction.entries) {
            if let Some(call) = entry.call {
                tracing::info!(target: telemetry::CALLS, %call, "{}", entry.event);
            }
        }
        metrics::recorded(
            self.records
                .drain(..)
                .chain(transaction.entries)
                .map(|entry| entry.event),
        );
    }
}

/// Loads what the jobs read, and runs them in order.
async fn decide(
    connection: &mut Connection,
    transaction: &mut Transaction,
    jobs: &mut [Job],
    recent: &RecentCalls,
) -> Result<(), StoreError> {
    let queries: Vec<_> = jobs.iter().filter_map(|job| job.query.clone()).collect();
    let read_sets: Vec<_> = jobs.iter().map(|job| &job.read_set).collect();
    load::read(connection, transaction, &read_sets, recent).await?;
    for query in queries {
        transaction
            .returned
            .push_back(connection.run(&query.sql, query.params).await?);
        transaction.set.force_commit();
    }
    for job in jobs {
        job.work.run(transaction);
    }
    Ok(())
}

async fn commit(connection: &mut Connection, news: &News) -> Result<(), StoreError> {
    if faults::step("store.commit") {
        return Err(Outage::Injected.into());
    }
    let mut script = String::new();
    if connection.is_postgres() {
        script = news.notify_sql();
    }
    script.push_str("COMMIT");
    let mut committed = within(BATCH_TIMEOUT, connection.script(&script)).await;
    if faults::step("store.committed") {
        committed = Err(Outage::Injected.into());
    }
    committed.map_err(|error| StoreError::Uncertain(Box::new(error)))
}

async fn lock_head(connection: &mut Connection) -> Result<Lock, StoreError> {
    // Replicas' clocks differ, so expiry and leases go by the database's. It is read once the lock is held.
    const ON_POSTGRES: &str = "SELECT h.*, (extract(epoch FROM clock_timestamp()) * 1000)::bigint \
        FROM (SELECT format, keyring, sealed FROM head WHERE id = 1 FOR UPDATE) h";
    const ON_SQLITE: &str = "SELECT format, keyring, sealed, NULL FROM head";

    let mut asked = Instant::now();
    let is_postgres = connection.is_postgres();
    let mut rows = connection
        .begin(if is_postgres { ON_POSTGRES } else { ON_SQLITE })
        .await?;
    // A clearance runs from `began`, so after a long wait for the lock the time is read again.
    if is_postgres && asked.elapsed() > STALE_AFTER {
        asked = Instant::now();
        rows = connection.run(ON_POSTGRES, Vec::new()).await?;
    }
    let head = rows
        .pop()
        .ok_or_else(|| StoreError::Damaged("the head".into()))?;
    Ok(Lock {
        head,
        began: if is_postgres { asked } else { Instant::now() },
    })
}

fn send_replies(jobs: Vec<Job>, result: &Result<(), StoreError>) {
    for job in jobs {
        job.work.reply(result.clone());
    }
}
