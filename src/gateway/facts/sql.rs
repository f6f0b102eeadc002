//! Facts from a database: read only, with bound parameters.

use std::{
    path::Path,
    str::FromStr,
    time::{Duration, Instant},
};

use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, PgPool, Row, TypeInfo, ValueRef,
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteRow},
};

use tokio::sync::Semaphore;

use crate::{
    domain::wire::{Shape, Value, json},
    policy::{Lookup, config::StoreAddress},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTIONS: u32 = 8;
/// How many steps SQLite takes between looks at the time.
const SQLITE_STEPS: i32 = 10_000;

pub enum Database {
    /// Opened afresh for each query. A connection that was kept would go on reading a file that has been replaced.
    Sqlite(Box<SqliteConnectOptions>, Semaphore),
    Postgres(PgPool),
}

macro_rules! query {
    ($sql:expr, $params:expr, $fraction:ty) => {{
        // Not prepared for reuse: PostgreSQL would hold the next call to this call's parameter types.
        let mut query = sqlx::query(AssertSqlSafe($sql)).persistent(false);
        for param in $params {
            query = match (param, param.as_id().map(str::parse::<i64>)) {
                (Value::Null, _) => query.bind(None::<String>),
                (Value::Bool(flag), _) => query.bind(*flag),
                (Value::Number(_), Some(Ok(whole))) => query.bind(whole),
                (Value::Number(text), _) => {
                    query.bind(text.parse::<$fraction>().map_err(|error| sqlx::Error::Encode(error.into()))?)
                }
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
    pub fn new(url: &str, folder: &Path) -> Result<Self, String> {
        Ok(match StoreAddress::parse(url, folder)? {
            StoreAddress::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .read_only(true)
                    .pragma("query_only", "ON");
                let options = options.busy_timeout(TIMEOUT).disable_statement_logging();
                Self::Sqlite(Box::new(options), Semaphore::new(CONNECTIONS as usize))
            }
            StoreAddress::Postgres(url) => {
                let options = PgConnectOptions::from_str(&url)
                    .map_err(|_| "the database's URL is malformed")?;
                let settings = [
                    ("default_transaction_read_only", "on".into()),
                    ("statement_timeout", TIMEOUT.as_millis().to_string()),
                ];
                let pool = PoolOptions::new()
                    .max_connections(CONNECTIONS)
                    .acquire_timeout(TIMEOUT)
                    .idle_timeout(Duration::from_secs(60));
                Self::Postgres(
                    pool.connect_lazy_with(options.options(settings).disable_statement_logging()),
                )
            }
        })
    }

    pub async fn reach(&self) -> Result<(), String> {
        self.look_up("SELECT 1 AS one", &[]).await.map(drop)
    }

    pub async fn look_up(&self, query: &str, params: &[Value]) -> Result<Lookup, String> {
        let rows = tokio::time::timeout(TIMEOUT, self.rows(query, params))
            .await
            .map_err(|_| "the database did not answer in time")?;
        let mut rows = rows.map_err(|error| match error.as_database_error() {
            // A data exception quotes the value that it could not read.
            Some(error)
                if error
                    .code()
                    .is_some_and(|code| code.starts_with("22") && code.len() == 5) =>
            {
                "a parameter or a column has the wrong type".to_owned()
            }
            _ => error.to_string(),
        })?;
        match rows.pop() {
            Some(_) if !rows.is_empty() => Err("the query returned more than one row".into()),
            row => Ok(row.map_or(Lookup::NotFound, Lookup::Found)),
        }
    }

    /// As a subquery, the text can only be one statement, and only a read. The line break ends a final comment.
    async fn rows(&self, query: &str, params: &[Value]) -> Result<Vec<Value>, sqlx::Error> {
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
                        json::parse(row.try_get(0)?, Shape::TRUSTED)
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
    let field = |column: &sqlx::sqlite::SqliteColumn| {
        let (index, declared) = (column.ordinal(), column.type_info().name());
        let raw = row.try_get_raw(index)?;
        let value = match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" if declared == "BOOLEAN" => Value::Bool(row.try_get_unchecked(index)?),
            "INTEGER" => row.try_get_unchecked::<i64, _>(index)?.into(),
            "REAL" => Value::from_serde(&row.try_get_unchecked::<f64, _>(index)?.into()),
            _ => Value::Text(row.try_get_unchecked(index)?),
        };
        Ok((column.name().to_owned(), value))
    };
    row.columns().iter().map(field).collect()
}
