//! Statements, values and rows, for either database. Statements are written with `?`, and values are always bound.

use std::{borrow::Cow, time::Duration};

use rusqlite::types::{FromSql, Value};
use sqlx::{Row as _, postgres::PgRow, sqlite::SqliteRow};

use super::{Outage, StoreError};
use crate::domain::{call::CallId, seal::Sealed, time::Time};

/// A page of sealed rows ends once it has this many bytes.
pub(super) const PAGE_BYTES: usize = 4 << 20;
/// Lookups that match more than these fail, since deciding on a part of the matches could miss a repeat. The batch is
/// then run again one decision at a time.
pub(super) const MAX_MATCHES: usize = 32_768;
pub(super) const MAX_MATCHED_BYTES: usize = 24 << 20;

/// A value bound to a statement. A null has a type too, since PostgreSQL needs one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Param {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

/// A row from either of the pools, or from the writer's own connection to SQLite.
pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
    Direct(Vec<Value>),
}

/// A table's name, key and columns. `tables.rs` has one for each.
pub struct Table {
    pub name: &'static str,
    pub key: &'static [&'static str],
    pub columns: &'static [Column],
}

pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Int,
    Text,
    Bytes,
}

/// A type that a column can hold.
pub trait Cell: Into<Param> {
    const KIND: Kind;
}

/// One row of a table, with a field for each column.
pub trait TableRow {
    const TABLE: &'static Table;

    /// In the order of the table's columns.
    fn into_params(self) -> Vec<Param>;
}

/// What an insert does where a row has the same key.
#[derive(Clone, Copy)]
pub enum OnConflict {
    Fail,
    KeepOld,
    /// Sets every column but the key and these.
    UpdateExcept(&'static [&'static str]),
    /// Makes these assignments, as SQL.
    Set(&'static str),
}

impl OnConflict {
    pub const UPDATE: Self = Self::UpdateExcept(&[]);
}

/// Rows for one table. No two may have the same key.
pub struct Insert {
    pub table: &'static Table,
    pub on_conflict: OnConflict,
    pub rows: Vec<Vec<Param>>,
}

/// One statement, with its values.
#[derive(Clone)]
pub struct Statement {
    pub sql: Cow<'static, str>,
    pub params: Vec<Param>,
}

/// A query to run once for each list of values. It gives two columns: text, then bytes.
pub struct Lookup {
    pub sql: &'static str,
    pub values: Vec<Vec<Param>>,
}

/// A row, with the place of the lookup and of the values that found it.
pub struct Found {
    pub lookup: usize,
    pub values: usize,
    pub row: Row,
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::sql::Param::from($value)),*] };
}
pub(super) use params;

impl Table {
    /// As `a, b, c`.
    pub fn column_names(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|column| column.name).collect();
        names.join(", ")
    }

    /// An `INSERT` of the rows that `source` gives, such as `VALUES (?, ?)`.
    pub fn insert_sql(&self, source: &str, on_conflict: OnConflict) -> String {
        let mut sql = format!(
            "INSERT INTO {} ({}) {source}",
            self.name,
            self.column_names()
        );
        let action = match on_conflict {
            OnConflict::Fail => return sql,
            OnConflict::KeepOld => "NOTHING".to_owned(),
            OnConflict::Set(assignments) => format!("UPDATE SET {assignments}"),
            OnConflict::UpdateExcept(kept) => {
                let names = self.columns.iter().map(|column| column.name);
                let updated = names.filter(|name| !self.key.contains(name) && !kept.contains(name));
                let assignments: Vec<_> = updated
                    .map(|name| [name, " = excluded.", name].concat())
                    .collect();
                format!("UPDATE SET {}", assignments.join(", "))
            }
        };
        sql.extend([" ON CONFLICT (", &self.key.join(", "), ") DO ", &action]);
        sql
    }

    /// An `INSERT` of one row of bound values.
    pub fn insert_one_sql(&self, on_conflict: OnConflict) -> String {
        self.insert_sql(
            &format!("VALUES ({})", marks(self.columns.len())),
            on_conflict,
        )
    }
}

impl Insert {
    pub fn new<R: TableRow>(rows: impl IntoIterator<Item = R>, on_conflict: OnConflict) -> Self {
        Self {
            table: R::TABLE,
            on_conflict,
            rows: rows.into_iter().map(R::into_params).collect(),
        }
    }
}

impl Statement {
    pub fn new(sql: impl Into<Cow<'static, str>>, params: Vec<Param>) -> Self {
        Self {
            sql: sql.into(),
            params,
        }
    }

    pub fn insert<R: TableRow>(row: R, on_conflict: OnConflict) -> Self {
        Self::new(R::TABLE.insert_one_sql(on_conflict), row.into_params())
    }
}

pub fn too_many_matches() -> StoreError {
    StoreError::TooMuch(format!(
        "more than {MAX_MATCHES} calls, or {} MiB of them, share this one's subject or repeat it",
        MAX_MATCHED_BYTES >> 20
    ))
}

/// Bounds a wait for the database.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => Err(Outage::Timeout.into()),
    }
}

/// Conditions that must all hold, with their values in order.
#[derive(Clone, Default)]
pub struct Conditions {
    sql: Vec<String>,
    pub params: Vec<Param>,
}

impl Conditions {
    pub fn add(&mut self, sql: impl Into<String>, params: Vec<Param>) {
        self.sql.push(sql.into());
        self.params.extend(params);
    }

    /// Adds a condition with one `?`, if there is a value for it.
    pub fn add_if(&mut self, sql: &str, value: Option<impl Into<Param>>) {
        if let Some(value) = value {
            self.add(sql, vec![value.into()]);
        }
    }

    pub fn add_all(&mut self, others: Self) {
        self.sql.extend(others.sql);
        self.params.extend(others.params);
    }

    /// The column has one of these values. With none, it never holds.
    pub fn add_one_of(&mut self, column: &str, values: &[impl AsRef<str>]) {
        if values.is_empty() {
            return self.add("1 = 0", Vec::new());
        }
        let params = values.iter().map(|value| value.as_ref().into()).collect();
        self.add(format!("{column} IN ({})", marks(values.len())), params);
    }

    /// One condition that holds if any of these does.
    pub fn any(self) -> Self {
        Self {
            sql: vec![format!("({})", self.sql.join(" OR "))],
            params: self.params,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sql.is_empty()
    }

    pub fn to_sql(&self) -> String {
        if self.is_empty() {
            return "1 = 1".into();
        }
        self.sql.join(" AND ")
    }
}

/// As many `?` as `count`, between commas.
pub fn marks(count: usize) -> String {
    vec!["?"; count].join(",")
}

/// The marks and values for `IN (…)`, padded to a power of two by repeating one.
pub fn one_of<T: Into<Param>>(values: impl IntoIterator<Item = T>) -> Option<(String, Vec<Param>)> {
    let mut params: Vec<Param> = values.into_iter().map(Into::into).collect();
    params.resize(params.len().next_power_of_two(), params.first()?.clone());
    Some((marks(params.len()), params))
}

impl Row {
    /// The size of its second column, which in pages and lookups is the sealed one.
    pub fn sealed_bytes(&self) -> usize {
        match self {
            Self::Sqlite(row) => row.try_get::<&[u8], _>(1).map_or(0, <[u8]>::len),
            Self::Postgres(row) => row.try_get::<&[u8], _>(1).map_or(0, <[u8]>::len),
            Self::Direct(cells) => match cells.get(1) {
                Some(Value::Blob(sealed)) => sealed.len(),
                _ => 0,
            },
        }
    }

    pub fn sealed(&self, column: usize) -> Result<Sealed, StoreError> {
        self.get(column).map(Sealed)
    }

    pub fn get<T>(&self, column: usize) -> Result<T, StoreError>
    where
        T: FromSql,
        T: for<'r> sqlx::Decode<'r, sqlx::Sqlite> + sqlx::Type<sqlx::Sqlite>,
        T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
    {
        match self {
            Self::Sqlite(row) => row.try_get(column).map_err(|error| error.to_string()),
            Self::Postgres(row) => row.try_get(column).map_err(|error| error.to_string()),
            Self::Direct(cells) => {
                T::column_result(cells.get(column).unwrap_or(&Value::Null).into())
                    .map_err(|error| error.to_string())
            }
        }
        .map_err(|why| StoreError::Damaged(format!("a column ({why})")))
    }
}

impl Param {
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Int(_) => 8,
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Bytes(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }
}

macro_rules! param_from {
    ($($type:ty => $variant:ident($convert:expr)),* $(,)?) => {$(
        impl From<$type> for Param {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Param {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }

        impl Cell for $type {
            const KIND: Kind = Kind::$variant;
        }

        impl Cell for Option<$type> {
            const KIND: Kind = Kind::$variant;
        }
    )*};
}

param_from! {
    i64 => Int(i64::from),
    u64 => Int(|number| i64::try_from(number).unwrap_or(i64::MAX)),
    Time => Int(|time| time.0),
    String => Text(String::from),
    &str => Text(String::from),
    CallId => Text(String::from),
    Vec<u8> => Bytes(Vec::from),
    Sealed => Bytes(|sealed| sealed.0),
}
