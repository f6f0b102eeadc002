//! Either database: pools for reading, and a connection for whoever holds the lock.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, PgConnection, Pool,
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

use super::{
    OpenError, Outage, StoreError,
    postgres::{self, Postgres, numbered},
    sql::{Found, Insert, Lookup, PAGE_BYTES, Param, Row, Statement, within},
    sqlite::{BUSY_TIMEOUT, Sqlite},
};
use crate::system::faults;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const QUICK_READERS: u32 = 4;
const SCANNING_READERS: u32 = 6;

pub enum Database {
    Sqlite(PathBuf, Readers<sqlx::Sqlite>),
    Postgres(Box<PgConnectOptions>, Readers<sqlx::Postgres>),
}

/// Looking up one row has connections of its own, so that no number of lists can delay a decision.
pub struct Readers<D: sqlx::Database> {
    quick: Pool<D>,
    scanning: Pool<D>,
}

/// The writer's own connection. Dropping it rolls back whatever it had begun.
pub enum Connection {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

/// What a lookup does about the store's lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    /// Begins a transaction, and waits for the lock first.
    Take,
    /// The connection has it already, or will change nothing.
    NotNeeded,
}

macro_rules! bound {
    ($sql:expr, $params:expr) => {{
        let mut query = sqlx::query(AssertSqlSafe($sql));
        for param in $params {
            query = match param {
                Param::Int(value) => query.bind(value),
                Param::Text(value) => query.bind(value),
                Param::Bytes(value) => query.bind(value),
            };
        }
        query
    }};
}

macro_rules! fetch {
    ($executor:expr, $sql:expr, $params:expr, $row:path) => {
        Ok::<Vec<Row>, StoreError>(
            bound!($sql, $params)
                .fetch_all($executor)
                .await?
                .into_iter()
                .map($row)
                .collect(),
        )
    };
}

/// Rows whose second column is sealed, up to `PAGE_BYTES` of it, and whether that cut them short.
macro_rules! page {
    ($executor:expr, $sql:expr, $params:expr, $row:path) => {{
        let mut stream = bound!($sql, $params).fetch($executor);
        let mut rows = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(row) = futures_util::TryStreamExt::try_next(&mut stream).await?
        {
            let row = $row(row);
            bytes += row.sealed_bytes();
            rows.push(row);
        }
        Ok::<(Vec<Row>, bool), StoreError>((rows, bytes >= PAGE_BYTES))
    }};
}

impl<D: sqlx::Database> Readers<D> {
    fn new(pool: PoolOptions<D>, options: <D::Connection as sqlx::Connection>::Options) -> Self {
        let pool = pool
            .acquire_timeout(CONNECT_TIMEOUT)
            .idle_timeout(Duration::from_secs(60));
        Self {
            quick: pool
                .clone()
                .max_connections(QUICK_READERS)
                .connect_lazy_with(options.clone()),
            scanning: pool
                .max_connections(SCANNING_READERS)
                .connect_lazy_with(options),
        }
    }
}

impl Database {
    pub fn sqlite(path: &Path) -> Self {
        // A reader also makes checkpoints, which must reach the disk as surely as commits do.
        let options = SqliteConnectOptions::new()
            .filename(path)
            .synchronous(SqliteSynchronous::Full)
            .pragma("fullfsync", "ON")
            .pragma("cache_size", "-512")
            .pragma("temp_store", "MEMORY")
            .busy_timeout(BUSY_TIMEOUT)
            .disable_statement_logging();
        Self::Sqlite(
            path.into(),
            Readers::new(PoolOptions::new().test_before_acquire(false), options),
        )
    }

    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        let options = PgConnectOptions::from_str(url)
            .map_err(|_| OpenError::MalformedUrl)?
            .application_name("tillkeeper")
            // PgBouncer refuses it.
            .extra_float_digits(None)
            .disable_statement_logging();
        let pool = PoolOptions::new().after_connect(|connection: &mut PgConnection, _| {
            Box::pin(async move { connection.execute(postgres::TIME_LIMITS).await.map(drop) })
        });
        Ok(Self::Postgres(
            Box::new(options.clone()),
            Readers::new(pool, options),
        ))
    }

    pub async fn connect(&self) -> Result<Connection, StoreError> {
        let connect = async {
            match self {
                Self::Sqlite(path, _) => Sqlite::open(path).await.map(Connection::Sqlite),
                Self::Postgres(options, _) => {
                    let mut connection =
                        Connection::Postgres(Postgres::new(options.connect().await?));
                    connection.script(postgres::TIME_LIMITS).await?;
                    connection.script(postgres::SETTINGS).await?;
                    Ok(connection)
                }
            }
        };
        within(CONNECT_TIMEOUT, connect).await
    }

    pub async fn read(&self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>, StoreError> {
        let read = async {
            match self {
                Self::Sqlite(_, pools) => fetch!(&pools.scanning, sql, params, Row::Sqlite),
                Self::Postgres(_, pools) => {
                    fetch!(&pools.scanning, numbered(sql, "$"), params, Row::Postgres)
                }
            }
        };
        within(READ_TIMEOUT, read).await
    }

    /// For a query that an index answers at once.
    pub async fn read_quickly(
        &self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Vec<Row>, StoreError> {
        let read = async {
            match self {
                Self::Sqlite(_, pools) => fetch!(&pools.quick, sql, params, Row::Sqlite),
                Self::Postgres(_, pools) => {
                    fetch!(&pools.quick, numbered(sql, "$"), params, Row::Postgres)
                }
            }
        };
        within(READ_TIMEOUT, read).await
    }

    pub async fn page(
        &self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<(Vec<Row>, bool), StoreError> {
        let read = async {
            match self {
                Self::Sqlite(_, pools) => page!(&pools.scanning, sql, params, Row::Sqlite),
                Self::Postgres(_, pools) => {
                    page!(&pools.scanning, numbered(sql, "$"), params, Row::Postgres)
                }
            }
        };
        within(READ_TIMEOUT, read).await
    }
}

impl Connection {
    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Begins a transaction that may write.
    pub async fn begin(&mut self) -> Result<(), StoreError> {
        if self.is_postgres() {
            self.script("BEGIN ISOLATION LEVEL READ COMMITTED").await
        } else {
            self.script("BEGIN IMMEDIATE").await
        }
    }

    pub async fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(connection) => connection.script(sql).await,
            Self::Postgres(postgres) => Ok(sqlx::raw_sql(AssertSqlSafe(sql))
                .execute(&mut postgres.connection)
                .await
                .map(drop)?),
        }
    }

    /// Runs statements that define tables. They are written for PostgreSQL, and SQLite gets its own names for the types.
    pub async fn define(&mut self, sql: &str) -> Result<(), StoreError> {
        if self.is_postgres() {
            return self.script(sql).await;
        }
        let sql = sql
            .replace("BIGINT", "INTEGER")
            .replace("BYTEA", "BLOB")
            .replace("/* keyed */", "WITHOUT ROWID");
        self.script(&sql).await
    }

    pub async fn run(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(connection) => Ok(connection.rows(sql, params, usize::MAX).await?.0),
            Self::Postgres(postgres) => {
                fetch!(
                    &mut postgres.connection,
                    numbered(sql, "$"),
                    params,
                    Row::Postgres
                )
            }
        }
    }

    pub async fn page(
        &mut self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<(Vec<Row>, bool), StoreError> {
        match self {
            Self::Sqlite(connection) => connection.rows(sql, params, PAGE_BYTES).await,
            Self::Postgres(postgres) => {
                page!(
                    &mut postgres.connection,
                    numbered(sql, "$"),
                    params,
                    Row::Postgres
                )
            }
        }
    }

    /// In one trip: the head's format, keyring and sealed part with PostgreSQL's time, and then at most `max` rows that
    /// the lookups find. Each lookup must have values.
    pub async fn look_up(
        &mut self,
        lock: Lock,
        lookups: Arc<[Lookup]>,
        max: usize,
    ) -> Result<(Row, Vec<Found>), StoreError> {
        let begins = lock == Lock::Take;
        let (head, found) = match self {
            Self::Sqlite(connection) => connection.look_up(begins, lookups, max).await?,
            Self::Postgres(postgres) => postgres.look_up(begins, &lookups, max).await?,
        };
        Ok((
            head.ok_or_else(|| StoreError::Damaged("the head".into()))?,
            found,
        ))
    }

    pub async fn change(&mut self, statement: Statement) -> Result<(), StoreError> {
        may_write()?;
        self.run(&statement.sql, statement.params).await?;
        Ok(())
    }

    pub async fn insert(&mut self, mut inserts: Vec<Insert>) -> Result<(), StoreError> {
        may_write()?;
        inserts.retain(|insert| !insert.rows.is_empty());
        match self {
            Self::Sqlite(connection) => connection.insert(inserts).await,
            Self::Postgres(postgres) => postgres::insert(&mut postgres.connection, inserts).await,
        }
    }
}

fn may_write() -> Result<(), StoreError> {
    if faults::is_disk_full() {
        return Err(Outage::DiskFull("a test filled it".into()).into());
    }
    if faults::step("store.write") {
        return Err(Outage::Injected.into());
    }
    Ok(())
}
