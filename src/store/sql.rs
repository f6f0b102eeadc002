//! Statements, values and rows, for either database. Statements are written with `?`, and values are always bound.

use std::{borrow::Cow, time::Duration};

use rusqlite::types::{FromSql, Value};
use sqlx::{Row as _, postgres::PgRow, sqlite::SqliteRow};

use super::StoreError;
use crate::domain::{call::CallId, time::Time};

/// A page of sealed rows ends once it has this many bytes.
pub(super) const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Param {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
    Direct(Vec<Value>),
}

/// Rows for one table. No two may have the same key.
pub struct Insert {
    pub into: &'static str,
    pub conflict: Cow<'static, str>,
    pub rows: Vec<Vec<Param>>,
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

impl Insert {
    pub fn new(into: &'static str, rows: impl IntoIterator<Item = Vec<Param>>) -> Self {
        Self {
            into,
            conflict: "".into(),
            rows: rows.into_iter().collect(),
        }
    }

    pub fn or(self, conflict: impl Into<Cow<'static, str>>) -> Self {
        Self {
            conflict: conflict.into(),
            ..self
        }
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(StoreError::Unavailable("it did not answer in time".into())))
}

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
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
