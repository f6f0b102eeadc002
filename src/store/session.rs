//! A connection that runs batch after batch. It begins each: the lock, the head, and all that its decisions read.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    OpenError, Shared, StoreError,
    database::{Connection, Lock},
    head::Head,
    intake::{BATCH_JOBS, Jobs},
    job::Job,
    keys,
    lookups::{Search, Wanted},
    migrations, present,
    recent::RecentCalls,
    sql::{Found, Row},
    transaction::Transaction,
    vault::MasterKey,
};
use crate::{
    domain::{clock_watch::ClockWatch, time::Time},
    policy::admit::WorkingSet,
};

/// A clearance runs from when the time was asked for, so after a longer wait for the lock it is asked for again.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// Lookups go before the transaction's time is known, and allow for this process's clock to be so far ahead of it.
const CLOCK_MARGIN: Duration = Duration::from_secs(1);
/// No job joins a batch that has loaded more than this, so that two trips hold little more than one may.
const JOINABLE_BYTES: usize = 1 << 20;

pub(super) struct Session {
    shared: Arc<Shared>,
    /// It is put back only after a success: dropping it is the rollback.
    pub connection: Option<Connection>,
    pub recent: RecentCalls,
    lock: Lock,
    clock: ClockWatch,
    last_doubt: Duration,
}

/// What one trip brought.
struct Trip {
    head: Row,
    /// No later than the time in `head`.
    began: Instant,
    found: Vec<Found>,
}

impl Trip {
    async fn make(
        connection: &mut Connection,
        search: &Search,
        lock: Lock,
    ) -> Result<Self, StoreError> {
        let asked = Instant::now();
        let (head, found) = search.run(connection, lock).await?;
        // SQLite's time is read by this process, after the trip.
        let began = if connection.is_postgres() {
            asked
        } else {
            Instant::now()
        };
        Ok(Self { head, began, found })
    }

    fn bytes(&self) -> usize {
        self.found.iter().map(|one| one.row.sealed_bytes()).sum()
    }
}

impl Session {
    pub fn for_writing(shared: Arc<Shared>, connection: Connection) -> Self {
        Self {
            connection: Some(connection),
            lock: Lock::Take,
            ..Self::for_peeking(shared)
        }
    }

    pub fn for_peeking(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            connection: None,
            recent: RecentCalls::default(),
            lock: Lock::NotNeeded,
            clock: ClockWatch::default(),
            last_doubt: Duration::ZERO,
        }
    }

    /// Jobs that reach the `queue` during the wait for the lock join the batch.
    pub async fn begin(
        &mut self,
        jobs: &mut Vec<Job>,
        queue: Option<&mut Jobs>,
    ) -> Result<(Connection, Transaction), StoreError> {
        let guess = self.shared.peers.now() - self.last_doubt - CLOCK_MARGIN;
        let early = self.search(jobs, guess);
        let (mut connection, first) = self.first_trip(&early).await?;

        let early_jobs = jobs.len();
        if let Some(queue) = queue
            && first.bytes() <= JOINABLE_BYTES
        {
            queue.take_ready(jobs, BATCH_JOBS);
        }
        let mut second = None;
        if jobs.len() > early_jobs || first.began.elapsed() > STALE_AFTER {
            let late = self.search(&jobs[early_jobs..], guess);
            let trip = Trip::make(&mut connection, &late, Lock::NotNeeded).await?;
            second = Some((late, trip));
        }

        let last = second.as_ref().map_or(&first, |(_, trip)| trip);
        let mut transaction = self.open(&mut connection, last).await?;
        let Transaction { set, vault, .. } = &mut transaction;
        early.put_into(set, first.found, vault)?;
        if let Some((late, trip)) = second {
            late.put_into(set, trip.found, vault)?;
        }
        // The clock has jumped, and the windows reach further back than was guessed.
        if set.earliest_now() < guess {
            let further = self.search(jobs, set.earliest_now());
            let (_, found) = further.run(&mut connection, Lock::NotNeeded).await?;
            further.put_into(set, found, vault)?;
        }
        Ok((connection, transaction))
    }

    fn search(&mut self, jobs: &[Job], earliest: Time) -> Search {
        let mut wanted = Wanted::default();
        for job in jobs {
            wanted.add(&job.read_set, earliest, &mut self.recent);
        }
        wanted.into_search()
    }

    async fn first_trip(&mut self, search: &Search) -> Result<(Connection, Trip), StoreError> {
        if let Some(mut kept) = self.connection.take() {
            match Trip::make(&mut kept, search, self.lock).await {
                Ok(trip) => return Ok((kept, trip)),
                // A connection that the server closed while it was idle fails here, before anything has happened.
                Err(StoreError::Unavailable(_) | StoreError::Rejected(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut fresh = self.shared.database.connect().await?;
        let trip = Trip::make(&mut fresh, search, self.lock).await?;
        Ok((fresh, trip))
    }

    /// Reads the head, and makes an empty working set at its time.
    async fn open(
        &mut self,
        connection: &mut Connection,
        trip: &Trip,
    ) -> Result<Transaction, StoreError> {
        let head = &trip.head;
        let database_time = head.get::<Option<i64>>(3)?.map(Time);
        if let Some(time) = database_time {
            self.shared.peers.note_time(time);
        }
        let (now, clock_doubt) = match self.lock {
            Lock::Take => present::read(&mut self.clock, database_time),
            // It changes nothing, and so need not doubt the clock.
            Lock::NotNeeded => (self.shared.peers.now(), Duration::ZERO),
        };
        self.last_doubt = clock_doubt;
        let format = head.get(0)?;
        migrations::check_writable(connection, format).await?;

        let keyring_version: i64 = head.get(1)?;
        let mut vault = self.shared.vault.load_full();
        if keyring_version != vault.keyring.version {
            let master = MasterKey::load(&self.shared.key_file).map_err(OpenError::from)?;
            vault = Arc::new(keys::open_vault(connection, &master).await?);
            // Without the lock, a newer one may have been read meanwhile.
            if self.lock == Lock::Take {
                self.shared.vault.store(vault.clone());
            }
        }
        let Head { global, log } = Head::open(&head.sealed(2)?, &vault)?;
        let surroundings = self.shared.surroundings.load_full();
        let mut set = WorkingSet::new(now, vault.tagger.clone(), global, surroundings);
        set.clock_doubt = clock_doubt;
        Ok(Transaction {
            set,
            log,
            vault,
            format,
            keyring_version,
            began: trip.began,
            entries: Vec::new(),
            statements: Vec::new(),
            returned: VecDeque::new(),
        })
    }
}
