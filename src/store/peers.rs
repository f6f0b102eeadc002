//! What a server on PostgreSQL knows of the others. It listens for their commits, and each second it looks whether one
//! has stalled. One that has stalled with the lock is cut off, so that the rest go on.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use sqlx::{
    Executor, Row,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    StoreError,
    postgres::TIME_LIMITS,
    sql::within,
    watch::{CHANNEL, News, Watchers},
};
use crate::{
    domain::time::Time,
    system::{faults, metrics},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

/// Each server's listening connection asks something every second, so a silent one belongs to a stalled process. That
/// of a process which has ended is gone.
pub(super) const STALLED: &str = "SELECT count(*) FROM pg_stat_activity \
    WHERE datname = current_database() AND application_name = 'tillkeeper watch' \
    AND state_change < clock_timestamp() - interval '8 s'";

/// No time limit of PostgreSQL's ends a statement whose rows the client has stopped reading. So this ends a writer's
/// connection if the server has waited 4 s for it while another writer waits for its lock.
const CUT_OFF: &str = "SELECT count(pg_terminate_backend(holder.pid)), (extract(epoch FROM clock_timestamp()) * 1000)::bigint \
    FROM pg_stat_activity holder \
    WHERE datname = current_database() AND usename = current_user AND application_name = 'tillkeeper' \
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '4 s' \
    AND holder.pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity \
                       WHERE wait_event_type = 'Lock' AND application_name = 'tillkeeper')";

#[derive(Default)]
pub(super) struct Peers {
    /// How far the database's clock is ahead of this process's.
    clock_ahead_ms: AtomicI64,
}

impl Peers {
    pub fn note_time(&self, database_time: Time) {
        if faults::test_clocks().is_none() {
            let ahead_ms = database_time.0 - Time::now().0;
            self.clock_ahead_ms.store(ahead_ms, Ordering::Relaxed);
        }
    }

    /// About the database's time, which is the one that replicas agree on.
    pub fn now(&self) -> Time {
        Time(Time::now().0 + self.clock_ahead_ms.load(Ordering::Relaxed))
    }

    /// Never returns. While there is no connection, waiters are woken each second instead.
    pub async fn watch(&self, options: &PgConnectOptions, watchers: &Watchers) {
        loop {
            // The writer logs an outage.
            self.listen(options, watchers).await.ok();
            sleep(LOOK_EVERY).await;
            watchers.wake_all();
        }
    }

    /// Returns when the connection is lost.
    async fn listen(
        &self,
        options: &PgConnectOptions,
        watchers: &Watchers,
    ) -> Result<(), StoreError> {
        let mut listener = within(LOOK_TIMEOUT, connect(options)).await?;
        watchers.wake_all();
        loop {
            within(LOOK_TIMEOUT, self.look(&mut listener)).await?;
            let next_look = Instant::now() + LOOK_EVERY;
            while Instant::now() < next_look
                && let Ok(received) = timeout_at(next_look, listener.try_recv()).await
            {
                let Some(notification) = received? else {
                    return Ok(());
                };
                watchers.wake(&News::read(notification.payload()));
            }
        }
    }

    async fn look(&self, listener: &mut PgListener) -> Result<(), StoreError> {
        let row = listener.fetch_one(CUT_OFF).await?;
        self.note_time(Time(row.try_get(1)?));
        if row.try_get::<i64, _>(0)? > 0 {
            metrics::peer_cut_off();
            tracing::warn!(
                "a replica stalled while it held the store's lock; its transaction was ended"
            );
        }
        Ok(())
    }
}

async fn connect(options: &PgConnectOptions) -> Result<PgListener, StoreError> {
    let options = options.clone().application_name("tillkeeper watch");
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .connect_lazy_with(options);
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
    listener.execute(TIME_LIMITS).await?;
    listener.listen(CHANNEL).await?;
    Ok(listener)
}
