//! Facts from a database: read only, with bound parameters.

use std::{
    path::Path,
    str::FromStr,
    time::{Duration, Instant},
};

use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, PgConnection, PgPool, Row, TypeInfo, ValueRef,
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::{SqliteColumn, SqliteConnectOptions, SqliteRow},
};

use tokio::sync::Semaphore;

use crate::{
    domain::wire::{Value, parse_parts},
    policy::{Lookup, config::StoreAddress},
};

/// The most memory that the kept fields of one fact may take.
pub(super) const MAX_KEPT_BYTES: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTIONS: u32 = 8;
const POSTGRES_SETTINGS: &str =
    "SET default_transaction_read_only = on; SET statement_timeout = 5000";
/// How many steps SQLite takes between looks at the time.
const SQLITE_STEPS: i32 = 10_000;

/// One of the company's databases, from which facts are read.
pub enum Database {
    /// Opened afresh for each query. A connection that was kept would go on reading a file that has been replaced.
    Sqlite(Box<SqliteConnectOptions>, Semaphore),
    Postgres(PgPool),
}

/// Why a database's URL cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UrlError {
    /// Carries the text of `StoreAddress::parse`.
    #[error("{0}")]
    Address(String),
    #[error("the database's URL is malformed")]
    Malformed,
}

/// Why a query gave no fact.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("the database did not answer in time")]
    Timeout,
    #[error("a parameter or a column has the wrong type")]
    WrongType,
    #[error("the query returned more than one row")]
    SeveralRows,
    #[error("{0}")]
    Failed(sqlx::Error),
}

impl From<sqlx::Error> for QueryError {
    fn from(error: sqlx::Error) -> Self {
        // A data exception (SQLSTATE class 22) quotes the value that it could not read, so its text is dropped.
        let code = error.as_database_error().and_then(|error| error.code());
        if code.is_some_and(|code| code.starts_with("22") && code.len() == 5) {
            return Self::WrongType;
        }
        Self::Failed(error)
    }
}

/// Binds parameters for either database. `$fraction` is the type in which it takes a number that is not whole.
macro_rules! query {
    ($sql:expr, $params:expr, $fraction:ty) => {{
        // Not prepared for reuse: PostgreSQL would expect this call's parameter types of the next.
        let mut query = sqlx::query(AssertSqlSafe($sql)).persistent(false);
        for param in $params {
            query = match (param, param.as_id().map(str::parse::<i64>)) {
                (Value::Null, _) => query.bind(None::<String>),
                (Value::Bool(flag), _) => query.bind(*flag),
                (Value::Number(_), Some(Ok(whole))) => query.bind(whole),
                (Value::Number(text), _) => query.bind(
                    text.parse::<$fraction>()
                        .map_err(|error| sqlx::Error::Encode(error.into()))?,
                ),
                (Value::Text(text), _) => query.bind(text.clone()),
                (Value::Time(time), _) => query.bind(time.to_string()),
                (other, _) => query.bind(other.to_string()),
            };
        }
        query
    }};
}

impl Database {
    /// Connects only when it is first read.
    pub fn new(url: &str, folder: &Path) -> Result<Self, UrlError> {
        let address = StoreAddress::parse(url, folder)
            .map_err(|error| UrlError::Address(error.to_string()))?;
        Ok(match address {
            StoreAddress::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .read_only(true)
                    .pragma("query_only", "ON");
                let options = options.busy_timeout(TIMEOUT).disable_statement_logging();
                Self::Sqlite(Box::new(options), Semaphore::new(CONNECTIONS as usize))
            }
            StoreAddress::Postgres(url) => {
                let options = PgConnectOptions::from_str(&url).map_err(|_| UrlError::Malformed)?;
                // PgBouncer refuses settings at start-up, so they are made afterwards.
                let options = options.extra_float_digits(None).disable_statement_logging();
                let pool = PoolOptions::new()
                    .max_connections(CONNECTIONS)
                    .acquire_timeout(TIMEOUT)
                    .idle_timeout(Duration::from_secs(60))
                    .after_connect(|connection: &mut PgConnection, _| {
                        Box::pin(
                            async move { connection.execute(POSTGRES_SETTINGS).await.map(drop) },
                        )
                    });
                Self::Postgres(pool.connect_lazy_with(options))
            }
        })
    }

    /// Whether the database can be queried now.
    pub async fn reach(&self) -> Result<(), QueryError> {
        self.look_up("SELECT 1 AS one", &[], &["one"]).await?;
        Ok(())
    }

    /// Runs a query that must give one row or none. Only these dotted `paths` of it are wanted.
    pub async fn look_up(
        &self,
        query: &str,
        params: &[Value],
        paths: &[&str],
    ) -> Result<Lookup, QueryError> {
        let mut rows = tokio::time::timeout(TIMEOUT, self.rows(query, params, paths))
            .await
            .map_err(|_| QueryError::Timeout)??;
        if rows.len() > 1 {
            return Err(QueryError::SeveralRows);
        }
        Ok(rows.pop().map_or(Lookup::NotFound, Lookup::Found))
    }

    /// As a subquery, the text can only be one statement, and only a read. The line break ends a final comment.
    async fn rows(
        &self,
        query: &str,
        params: &[Value],
        paths: &[&str],
    ) -> Result<Vec<Value>, sqlx::Error> {
        match self {
            Self::Postgres(pool) => {
                let rows = query!(
                    format!("SELECT row_to_json(fact)::text FROM ({query}\n) fact LIMIT 2"),
                    params,
                    rust_decimal::Decimal
                )
                .fetch_all(pool)
                .await?;
                rows.iter()
                    .map(|row| {
                        parse_parts(row.try_get(0)?, paths, MAX_KEPT_BYTES)
                            .map_err(|error| sqlx::Error::Decode(error.into()))
                    })
                    .collect()
            }
            Self::Sqlite(options, places) => {
                let _place = places
                    .acquire()
                    .await
                    .map_err(|_| sqlx::Error::PoolClosed)?;
                let mut connection = options.connect().await?;
                let deadline = Instant::now() + TIMEOUT;
                connection
                    .lock_handle()
                    .await?
                    .set_progress_handler(SQLITE_STEPS, move || Instant::now() < deadline);
                // SQLite has no decimals, and ranks text above every number. This is how it reads a literal.
                let rows = query!(format!("SELECT * FROM ({query}\n) LIMIT 2"), params, f64)
                    .fetch_all(&mut connection)
                    .await?;
                rows.iter().map(sqlite_row).collect()
            }
        }
    }
}

fn sqlite_row(row: &SqliteRow) -> Result<Value, sqlx::Error> {
    row.columns()
        .iter()
        .map(|column| Ok((column.name().to_owned(), sqlite_value(row, column)?)))
        .collect()
}

fn sqlite_value(row: &SqliteRow, column: &SqliteColumn) -> Result<Value, sqlx::Error> {
    let index = column.ordinal();
    let raw = row.try_get_raw(index)?;
    if raw.is_null() {
        return Ok(Value::Null);
    }
    let declared = column.type_info().name();
    Ok(match raw.type_info().name() {
        "INTEGER" if declared == "BOOLEAN" => Value::Bool(row.try_get_unchecked(index)?),
        "INTEGER" => row.try_get_unchecked::<i64, _>(index)?.into(),
        "REAL" => Value::from_serde(&row.try_get_unchecked::<f64, _>(index)?.into()),
        _ => Value::Text(row.try_get_unchecked(index)?),
    })
}
