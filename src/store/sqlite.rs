//! The writer's connection to SQLite. sqlx would cross to another thread and back for every statement.
//! This crosses once for all of a batch's lookups, and once for all of its rows.

use std::{path::Path, sync::Arc, thread, time::Duration};

use rusqlite::{
    OpenFlags, OptionalExtension, ToSql,
    config::DbConfig,
    params_from_iter,
    types::{ToSqlOutput, Value, ValueRef},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Outage, StoreError,
    sql::{Found, Insert, Lookup, MAX_MATCHED_BYTES, Param, Row, too_many_matches},
};

pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENTS: usize = 64;
const PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    -- Erased bytes are overwritten, and a WAL that once grew is cut back.
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 67108864;
    PRAGMA wal_autocheckpoint = 8000;
    PRAGMA temp_store = MEMORY;";

const HEAD: &str = "SELECT format, keyring, sealed, NULL FROM head";

type Work = Box<dyn FnOnce(&rusqlite::Connection) + Send>;

/// It has a thread of its own: tokio's shared ones can all be stuck in name lookups.
pub struct Sqlite(mpsc::Sender<Work>);

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self, StoreError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS);
        // Or some statements are planned again for each value that is bound to them.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        let (sender, mut queue) = mpsc::channel::<Work>(1);
        let serve = move || {
            while let Some(work) = queue.blocking_recv() {
                work(&connection);
            }
        };
        thread::Builder::new()
            .name("sqlite".into())
            .spawn(serve)
            .map_err(|error| Outage::Connection(error.to_string()))?;
        let sqlite = Self(sender);
        sqlite.script(PRAGMAS).await?;
        Ok(sqlite)
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, replied) = oneshot::channel();
        let job: Work = Box::new(|connection| {
            // The caller may have timed out, and then nobody wants the result.
            reply.send(work(connection)).ok();
        });
        self.0.send(job).await.map_err(|_| Outage::WriterStopped)?;
        Ok(replied.await.map_err(|_| Outage::WriterStopped)??)
    }

    pub async fn script(&self, sql: &str) -> Result<(), StoreError> {
        let sql = sql.to_owned();
        self.with(move |connection| connection.execute_batch(&sql))
            .await
    }

    /// Stops once the rows' second columns have `max_bytes`, and says whether it did.
    pub async fn rows(
        &self,
        sql: &str,
        params: Vec<Param>,
        max_bytes: usize,
    ) -> Result<(Vec<Row>, bool), StoreError> {
        let sql = sql.to_owned();
        self.with(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            let mut rows = Vec::new();
            let mut bytes = 0;
            for row in statement.query_map(params_from_iter(&params), cells)? {
                let row = row?;
                if let Some(Value::Blob(sealed)) = row.get(1) {
                    bytes += sealed.len();
                }
                rows.push(Row::Direct(row));
                if bytes >= max_bytes {
                    return Ok((rows, true));
                }
            }
            Ok((rows, false))
        })
        .await
    }

    pub async fn look_up(
        &self,
        begins: bool,
        lookups: Arc<[Lookup]>,
        max: usize,
    ) -> Result<(Option<Row>, Vec<Found>), StoreError> {
        let look_up = move |connection: &rusqlite::Connection| {
            if begins {
                connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            }
            let head = connection
                .prepare_cached(HEAD)?
                .query_row([], cells)
                .optional()?;
            Ok((head.map(Row::Direct), find(connection, &lookups, max)?))
        };
        let (head, found) = self.with(look_up).await?;
        Ok((head, found.ok_or_else(too_many_matches)?))
    }

    pub async fn insert(&self, inserts: Vec<Insert>) -> Result<(), StoreError> {
        let insert = |connection: &rusqlite::Connection| {
            for Insert {
                table,
                on_conflict,
                rows,
            } in &inserts
            {
                let mut statement =
                    connection.prepare_cached(&table.insert_one_sql(*on_conflict))?;
                for row in rows {
                    statement.execute(params_from_iter(row))?;
                }
            }
            // Memory is freed fastest by the thread that took it.
            Ok(inserts)
        };
        self.with(insert).await.map(drop)
    }
}

/// `None` if the rows are too large together.
fn find(
    connection: &rusqlite::Connection,
    lookups: &[Lookup],
    max: usize,
) -> rusqlite::Result<Option<Vec<Found>>> {
    let mut found = Vec::new();
    let mut bytes = 0;
    for (lookup, Lookup { sql, values }) in lookups.iter().enumerate() {
        let mut statement = connection.prepare_cached(sql)?;
        for (values, params) in values.iter().enumerate() {
            let rows = statement.query_map(params_from_iter(params), cells)?;
            for row in rows.take(max - found.len()) {
                let row = Row::Direct(row?);
                bytes += row.sealed_bytes();
                if bytes > MAX_MATCHED_BYTES {
                    return Ok(None);
                }
                found.push(Found {
                    lookup,
                    values,
                    row,
                });
            }
        }
    }
    Ok(Some(found))
}

fn cells(row: &rusqlite::Row<'_>) -> rusqlite::Result<Vec<Value>> {
    let cell = |value: ValueRef<'_>| match value {
        ValueRef::Integer(number) => Value::Integer(number),
        // Bytes that are not text are damage to one row, which `Row::get` reports as that.
        ValueRef::Text(text) => String::from_utf8(text.into())
            .map_or_else(|error| Value::Blob(error.into_bytes()), Value::Text),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Null => Value::Null,
    };
    (0..row.as_ref().column_count())
        .map(|column| row.get_ref(column).map(cell))
        .collect()
}

impl ToSql for Param {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Int(number) => number.to_sql(),
            Self::Text(text) => text.to_sql(),
            Self::Bytes(bytes) => bytes.to_sql(),
        }
    }
}
