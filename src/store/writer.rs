//! The one writer of a process. It takes all the decisions that are waiting, locks the store once, loads what
//! they need, runs them in memory, and commits once.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{
    Outage, QUEUE_WAIT, Shared, Store, StoreError,
    database::Connection,
    flush,
    intake::{self, BATCH_JOBS, Jobs, QUEUED_JOBS, take_ready},
    job::{Job, decide, send_replies},
    peek,
    recent::RecentCalls,
    session::Session,
    sql::within,
    transaction::{Entry, Transaction},
    watch::News,
};
use crate::system::{faults, metrics, telemetry};

const QUEUED_RECORDS: usize = 4096;
pub(super) const BATCH_RECORDS: usize = 1024;
/// How often the writer lets other tasks run, and so add to a batch, before it starts.
const GATHER_TURNS: usize = 16;
/// How long a read's record waits for company.
const RECORD_DELAY: Duration = Duration::from_millis(20);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const BATCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Starts the writer, and returns the first handle on it. It ends when the last handle is dropped.
pub(super) fn spawn(shared: Arc<Shared>, connection: Connection) -> Store {
    let (intake, job_queue) = intake::channel();
    let (queued_records, record_queue) = mpsc::channel(QUEUED_RECORDS);
    let peeks = connection
        .is_postgres()
        .then(|| peek::spawn(shared.clone()));
    let writer = Writer {
        shared: shared.clone(),
        session: Session::for_writing(shared.clone(), connection),
        records: Vec::new(),
        failing: false,
    };
    tokio::spawn(writer.run(job_queue, record_queue));
    Store {
        shared,
        intake,
        is_urgent: false,
        queued_records,
        peeks,
    }
}

struct Writer {
    shared: Arc<Shared>,
    session: Session,
    /// Records that nobody waits for. They stay here until a commit takes them.
    records: Vec<Entry>,
    failing: bool,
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
        if self.failing {
            // Nothing will ask for calls that were never committed, so they would pile up while a disk is full.
            self.session.recent = RecentCalls::default();
        }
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

    /// Returns whether it changed anything.
    async fn try_batch(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Jobs>,
    ) -> Result<bool, StoreError> {
        let begin = self.session.begin(jobs, queue);
        let (mut connection, mut transaction) = within(BATCH_TIMEOUT, begin).await?;
        let prepare = async {
            decide(&mut connection, &mut transaction, jobs).await?;
            let recent = &mut self.session.recent;
            recent.forget_overdue(transaction.set.now);
            flush::write(&mut connection, &mut transaction, &self.records, recent).await
        };
        let changes = within(BATCH_TIMEOUT, prepare).await?;
        match &changes {
            Some(changes) => {
                let news = News::of(&transaction.set, changes);
                commit(&mut connection, &news).await?;
                self.shared.watchers.wake(&news);
                self.announce(transaction);
            }
            None => within(BATCH_TIMEOUT, connection.script("ROLLBACK")).await?,
        }
        self.session.connection = Some(connection);
        Ok(changes.is_some())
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
