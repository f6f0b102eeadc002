//! The one writer of a process. It takes all the decisions that are waiting, locks the store once, loads what
//! they need, runs them in memory, and commits once.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{
    Shared, Store, StoreError,
    database::Connection,
    flush::{self, Entry},
    keys, load,
    open::check_format,
    sql::{Param, Row, within},
};
use crate::{
    domain::{
        audit::{merkle::Frontier, note::Checkpoint},
        time::Time,
        wire::json,
    },
    policy::admit::{GlobalState, ReadSet, WorkingSet},
    store::vault::{MasterKey, Vault},
    system::{clock, faults, metrics},
};

const QUEUED_JOBS: usize = 4096;
const QUEUED_RECORDS: usize = 4096;
const BATCH_JOBS: usize = 256;
const GATHER_TURNS: usize = 16;
pub(super) const BATCH_RECORDS: usize = 1024;
/// How long a read's record waits for company.
const RECORD_DELAY: Duration = Duration::from_millis(20);
/// Jobs that came during the wait for the lock join its batch, unless the batch's time could be staler than this.
const JOIN_WITHIN: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const BATCH_TIMEOUT: Duration = Duration::from_secs(15);

/// The sealed content of the `head` row.
#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    #[serde(rename = "registry")]
    pub global: GlobalState,
    pub log: Log,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Log {
    pub origin: String,
    pub tree: Frontier,
    /// The records before these positions have been pruned, and have lost their details.
    pub pruned: u64,
    pub erased: u64,
}

impl Head {
    pub fn new(vault: &Vault) -> Self {
        let log = Log {
            origin: vault.keyring.log_name.clone(),
            tree: Frontier::default(),
            pruned: 0,
            erased: 0,
        };
        Self {
            global: GlobalState::default(),
            log,
        }
    }

    pub fn seal(&self, vault: &Vault) -> Vec<u8> {
        vault.seal("head", "", json::write(self).as_bytes())
    }

    pub fn open(sealed: &[u8], vault: &Vault) -> Result<Self, StoreError> {
        load::unseal(vault, "head", "", sealed)
    }
}

impl Log {
    /// The tree is sealed with the records that it covers, so a signature is made only when one is asked for.
    pub fn sign(&self, vault: &Vault) -> String {
        vault.signer.sign(&Checkpoint {
            origin: self.origin.clone(),
            size: self.tree.size(),
            root: self.tree.root(),
        })
    }
}

pub(super) struct Transaction {
    pub set: WorkingSet,
    pub log: Log,
    pub vault: Arc<Vault>,
    pub keyring_version: i64,
    /// No later than the reading of `book.now`.
    pub began: Instant,
    pub entries: Vec<Entry>,
    pub statements: Vec<(&'static str, Vec<Param>)>,
    /// The rows for each job that asked for some, in the jobs' order.
    pub returned: std::collections::VecDeque<Vec<Row>>,
}

type Queue = mpsc::Receiver<Job>;
type Reply<T> = oneshot::Sender<(Option<T>, Result<(), StoreError>)>;

pub(super) struct Job {
    read_set: ReadSet,
    work: Box<dyn Work>,
    asks: Option<(&'static str, Vec<Param>)>,
}

trait Work: Send {
    fn run(&mut self, transaction: &mut Transaction);
    fn reply(self: Box<Self>, result: Result<(), StoreError>);
}

struct Pending<F, T> {
    run: Option<F>,
    value: Option<T>,
    reply: Reply<T>,
}

impl<F: FnOnce(&mut Transaction) -> T + Send, T: Send> Work for Pending<F, T> {
    fn run(&mut self, transaction: &mut Transaction) {
        self.value = self.run.take().map(|run| run(transaction));
    }

    fn reply(self: Box<Self>, result: Result<(), StoreError>) {
        self.reply.send((self.value, result)).ok();
    }
}

impl Job {
    pub fn new<T: Send + 'static>(
        read_set: ReadSet,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
        reply: Reply<T>,
    ) -> Self {
        Self {
            read_set,
            work: Box::new(Pending {
                run: Some(run),
                value: None,
                reply,
            }),
            asks: None,
        }
    }

    pub fn asking(self, sql: &'static str, params: Vec<Param>) -> Self {
        Self {
            asks: Some((sql, params)),
            ..self
        }
    }
}

pub(super) fn spawn(shared: Arc<Shared>, connection: Connection) -> Store {
    let ((jobs, job_queue), (late, late_queue)) =
        (mpsc::channel(QUEUED_JOBS), mpsc::channel(QUEUED_RECORDS));
    let writer = Writer {
        shared: shared.clone(),
        connection: Some(connection),
        late: Vec::new(),
        failing: false,
        recent: load::Recent::default(),
    };
    tokio::spawn(writer.run(job_queue, late_queue));
    Store { shared, jobs, late }
}

struct Writer {
    shared: Arc<Shared>,
    connection: Option<Connection>,
    /// Records that nobody waits for. They stay here until a commit takes them.
    late: Vec<Entry>,
    failing: bool,
    recent: load::Recent,
}

impl Writer {
    async fn run(mut self, mut job_queue: Queue, mut late_queue: mpsc::Receiver<Entry>) {
        loop {
            let mut jobs = Vec::new();
            if self.late.is_empty() {
                tokio::select! {
                    count = job_queue.recv_many(&mut jobs, BATCH_JOBS) => if count == 0 { return },
                    _ = late_queue.recv_many(&mut self.late, BATCH_RECORDS) => {}
                }
            }
            if jobs.is_empty()
                && (self.failing || self.late.len() + late_queue.len() < BATCH_RECORDS)
            {
                let delay = if self.failing {
                    RETRY_DELAY
                } else {
                    RECORD_DELAY
                };
                if tokio::time::timeout(delay, job_queue.recv_many(&mut jobs, BATCH_JOBS)).await
                    == Ok(0)
                {
                    return;
                }
            }
            // Tasks that are ready to run may add to this batch, and a batch costs much the same whatever its size.
            for _ in 0..GATHER_TURNS {
                tokio::task::yield_now().await;
                if !top_up(&mut jobs, &mut job_queue) {
                    break;
                }
            }
            let room = BATCH_RECORDS.saturating_sub(self.late.len());
            self.late
                .extend(std::iter::from_fn(|| late_queue.try_recv().ok()).take(room));

            let began = Instant::now();
            match self.batch(&mut jobs, Some(&mut job_queue)).await {
                // One damaged row must not fail its neighbours. Rows are read before any decision runs.
                Err(StoreError::Damaged(_)) if jobs.len() > 1 => {
                    for job in jobs {
                        let mut alone = vec![job];
                        let result = self.batch(&mut alone, None).await;
                        send_replies(alone, &result);
                    }
                }
                // Each batch behind this one would wait out the same timeout.
                result @ Err(StoreError::Unavailable(_)) if began.elapsed() > super::QUEUE_WAIT => {
                    jobs.extend(std::iter::from_fn(|| job_queue.try_recv().ok()).take(QUEUED_JOBS));
                    send_replies(jobs, &result);
                }
                result => send_replies(jobs, &result),
            }
        }
    }

    async fn batch(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Queue>,
    ) -> Result<(), StoreError> {
        let result = self.try_batch(jobs, queue).await;
        match &result {
            Err(error @ StoreError::Damaged(_)) => tracing::error!("{error}"),
            Err(error) if !self.shared.write_failed.swap(true, Ordering::Relaxed) => {
                tracing::error!("{error}")
            }
            Ok(true) if self.shared.write_failed.swap(false, Ordering::Relaxed) => {
                tracing::info!("the store is working again")
            }
            _ => {}
        }
        self.failing = result.is_err();
        result.map(drop)
    }

    /// Whether it changed anything. The connection is put back only on success: dropping it is the rollback.
    async fn try_batch(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Queue>,
    ) -> Result<bool, StoreError> {
        let open = async {
            let (connection, (row, began)) = self.lock().await?;
            if let Some(queue) = queue.filter(|_| began.elapsed() < JOIN_WITHIN) {
                top_up(jobs, queue);
            }
            self.open_head(connection, row, began).await
        };
        let (mut connection, mut transaction) = within(BATCH_TIMEOUT, open).await?;
        let (mut recent, version) = (
            std::mem::take(&mut self.recent),
            transaction.set.global.version,
        );
        recent.check(version);
        let prepare = async {
            let read_set: Vec<_> = jobs.iter().map(|job| &job.read_set).collect();
            load::read(&mut connection, &mut transaction, &read_set, &recent).await?;
            for (sql, params) in jobs
                .iter()
                .filter_map(|job| job.asks.clone())
                .collect::<Vec<_>>()
            {
                transaction
                    .returned
                    .push_back(connection.run(sql, params).await?);
                transaction.set.changes.global = true;
            }
            jobs.iter_mut()
                .for_each(|job| job.work.run(&mut transaction));
            flush::write(&mut connection, &mut transaction, &self.late).await
        };
        let changed = within(BATCH_TIMEOUT, prepare).await?;
        if changed && faults::step("store.commit") {
            return Err(StoreError::Unavailable("a test failed this commit".into()));
        }
        let mut committed = within(
            BATCH_TIMEOUT,
            connection.script(if changed { "COMMIT" } else { "ROLLBACK" }),
        )
        .await;
        if changed && faults::step("store.committed") {
            committed = Err(StoreError::Unavailable(
                "a test lost this commit's answer".into(),
            ));
        }
        committed.map_err(|error| {
            if changed {
                StoreError::Uncertain(error.to_string())
            } else {
                error
            }
        })?;

        self.connection = Some(connection);
        recent.follow(&transaction.set, version + i64::from(changed));
        self.recent = recent;
        if changed {
            metrics::COMMITS.took(transaction.began.elapsed());
        }
        for (entry, call) in self
            .late
            .iter()
            .chain(&transaction.entries)
            .filter_map(|entry| Some((entry, entry.call?)))
        {
            tracing::info!(target: crate::system::telemetry::CALLS, %call, "{}", entry.event);
        }
        metrics::recorded(
            self.late
                .drain(..)
                .chain(transaction.entries)
                .map(|entry| entry.event),
        );
        let set = &transaction.set;
        self.shared.watchers.notify(
            set.changes.calls.iter().filter_map(|id| set.call(*id)),
            set.now,
        );
        Ok(changed)
    }

    async fn lock(&mut self) -> Result<(Connection, (Row, Instant)), StoreError> {
        // A connection that the server closed while it was idle fails here, before anything has happened.
        if let Some(mut kept) = self.connection.take()
            && let Ok(head) = lock_head(&mut kept).await
        {
            return Ok((kept, head));
        }
        let mut fresh = self.shared.database.connect().await?;
        let head = lock_head(&mut fresh).await?;
        Ok((fresh, head))
    }

    async fn open_head(
        &mut self,
        mut connection: Connection,
        row: Row,
        began: Instant,
    ) -> Result<(Connection, Transaction), StoreError> {
        let now = faults::test_time()
            .or(row.get::<Option<i64>>(3)?.map(Time))
            .unwrap_or_else(clock::now);
        check_format(row.get(0)?)?;
        let keyring_version: i64 = row.get(1)?;
        if keyring_version != self.shared.vault.load().keyring.version {
            let master = MasterKey::load(&self.shared.key_file).map_err(StoreError::Refused)?;
            self.shared
                .vault
                .store(Arc::new(keys::open_vault(&mut connection, &master).await?));
        }
        let vault = self.shared.vault.load_full();
        let Head { global, log } = Head::open(&row.get::<Vec<u8>>(2)?, &vault)?;
        let mut set = WorkingSet::new(now, vault.tagger.clone(), global);
        set.channels = self.shared.channels.load_full();
        Ok((
            connection,
            Transaction {
                set,
                log,
                vault,
                keyring_version,
                began,
                entries: Vec::new(),
                statements: Vec::new(),
                returned: Default::default(),
            },
        ))
    }
}

/// The head's row, and a time no later than that of the transaction.
async fn lock_head(connection: &mut Connection) -> Result<(Row, Instant), StoreError> {
    // Replicas' clocks differ, so expiry and leases go by the database's. It is read once the lock is held.
    let (is_postgres, asked) = (connection.is_postgres(), Instant::now());
    let sql = if is_postgres {
        "SELECT h.*, (extract(epoch FROM clock_timestamp()) * 1000)::bigint \
         FROM (SELECT format, keyring, sealed FROM head WHERE id = 1 FOR UPDATE) h"
    } else {
        "SELECT format, keyring, sealed, NULL FROM head"
    };
    let row = connection
        .begin(sql)
        .await?
        .pop()
        .ok_or_else(|| StoreError::Damaged("the head".into()))?;
    Ok((row, if is_postgres { asked } else { Instant::now() }))
}

/// Whether any job was added.
fn top_up(jobs: &mut Vec<Job>, queue: &mut Queue) -> bool {
    let before = jobs.len();
    jobs.extend(
        std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH_JOBS.saturating_sub(before)),
    );
    jobs.len() > before
}

fn send_replies(jobs: Vec<Job>, result: &Result<(), StoreError>) {
    jobs.into_iter()
        .for_each(|job| job.work.reply(result.clone()));
}
