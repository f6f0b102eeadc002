//! Moves a SQLite store into PostgreSQL. Rows are copied as they are, so every seal and proof stays good.

use std::path::Path;

use super::{
    OpenError, Opening, Store, StoreError,
    database::{Connection, Database},
    keys,
    migrations::{self, FORMAT},
    open,
    sql::{Insert, Kind, OnConflict, Param, Row, Table, marks},
    tables,
    vault::MasterKey,
};
use crate::policy::config::{Fixed, StoreAddress};

const ROWS_AT_ONCE: usize = 256;

pub struct Moved {
    pub rows: usize,
    /// This file had been moved before, so it may be out of date.
    pub was_moved_before: bool,
}

impl Store {
    /// A file of an older format is upgraded first. If the move fails, PostgreSQL stays empty and it can be run again.
    pub async fn move_in(fixed: &Fixed, file: &Path) -> Result<Moved, StoreError> {
        let StoreAddress::Postgres(url) = &fixed.store else {
            return Err(OpenError::NotPostgres.into());
        };
        if !file.is_file() {
            return Err(OpenError::NotAFile(file.into()).into());
        }
        let _no_server = open::lock_file(file, Opening::Server)?;
        let mut from = Database::sqlite(file).connect().await?;
        let mut to = Database::postgres(url)?.connect().await?;

        let format = migrations::stored_format(&mut from).await?;
        // A later release's file may have columns that would be left behind.
        if format.saturating_abs() > FORMAT {
            return Err(OpenError::Newer {
                stored: format.saturating_abs(),
                known: FORMAT,
            }
            .into());
        }
        let master = MasterKey::load(&fixed.key_file).map_err(OpenError::from)?;
        keys::open_vault(&mut from, &master).await?;
        // The upgrade cannot be undone, so first see that PostgreSQL will take the tables.
        if !open::begin_creating(&mut to).await? {
            return Err(OpenError::NotEmpty.into());
        }
        to.script("ROLLBACK").await?;
        // Both sides then have the tables of `tables.rs`.
        migrations::upgrade(&mut from, &master).await?;

        from.begin().await?;
        if !open::begin_creating(&mut to).await? {
            return Err(OpenError::NotEmpty.into());
        }

        let mut rows = 0;
        for table in tables::ALL {
            rows += copy(table, &mut from, &mut to).await?;
        }
        // Two live copies would each send the approved calls, so the old one is closed first.
        from.script("UPDATE head SET format = -abs(format); COMMIT")
            .await?;
        to.script("UPDATE head SET format = abs(format); COMMIT")
            .await?;
        Ok(Moved {
            rows,
            was_moved_before: format < 0,
        })
    }
}

/// Copies a table in the order of its key, whose columns come first. Returns how many rows it had.
async fn copy(
    table: &'static Table,
    from: &mut Connection,
    to: &mut Connection,
) -> Result<usize, StoreError> {
    let select = format!("SELECT {} FROM {}", table.column_names(), table.name);
    let key = table.key.join(", ");
    let mut last_key: Vec<Param> = Vec::new();
    let mut copied = 0;
    loop {
        let beyond = if last_key.is_empty() {
            String::new()
        } else {
            format!("WHERE ({key}) > ({})", marks(last_key.len()))
        };
        let sql = format!("{select} {beyond} ORDER BY {key} LIMIT {ROWS_AT_ONCE}");
        let found = from.run(&sql, last_key).await?;
        let rows: Vec<_> = found
            .iter()
            .map(|row| cells(row, table))
            .collect::<Result<_, _>>()?;
        let Some(last) = rows.last() else {
            return Ok(copied);
        };
        last_key = last[..table.key.len()].to_vec();
        copied += rows.len();
        to.insert(vec![Insert {
            table,
            on_conflict: OnConflict::Fail,
            rows,
        }])
        .await?;
    }
}

fn cells(row: &Row, table: &Table) -> Result<Vec<Param>, StoreError> {
    let mut cells = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        cells.push(match column.kind {
            Kind::Int => Param::Int(row.get(index)?),
            Kind::Text => Param::Text(row.get(index)?),
            Kind::Bytes => Param::Bytes(row.get(index)?),
        });
    }
    Ok(cells)
}
