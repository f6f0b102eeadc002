//! Moves a SQLite store into PostgreSQL. Rows are copied as they are, so every seal and proof stays good.

use std::path::Path;

use super::{
    Opening, Store, StoreError,
    database::Database,
    keys, open,
    sql::{Insert, Param, Row},
};
use crate::{
    policy::config::{Fixed, StoreAddress},
    store::vault::MasterKey,
};

const PAGE: usize = 256;

/// Each table's key, which comes first, and its columns: integer, text or bytes.
const TABLES: [(&str, &str, &str); 13] = [
    ("head", "id", "iiib"),
    ("keyrings", "master", "tib"),
    ("secrets", "name", "tib"),
    ("policies", "hash", "tt"),
    ("calls", "number", "itttittiiiiiiiiiiib"),
    ("requests", "number", "ib"),
    ("results", "number", "ib"),
    ("idempotency_keys", "tag", "bi"),
    ("counters", "tag", "bib"),
    ("records", "position", "ibitttb"),
    ("nodes", "level, position", "iib"),
    ("outbox", "id", "tiiiitb"),
    ("items", "tag", "bib"),
];

fn cells(row: &Row, kinds: &str) -> Result<Vec<Param>, StoreError> {
    let cell = |(column, kind)| match kind {
        'i' => row.get(column).map(Param::Int),
        't' => row.get(column).map(Param::Text),
        _ => row.get(column).map(Param::Bytes),
    };
    kinds.chars().enumerate().map(cell).collect()
}

impl Store {
    /// Returns how many rows were moved, and whether this file had been moved before.
    /// If it fails, PostgreSQL stays empty and it can be run again.
    pub async fn move_in(fixed: &Fixed, file: &Path) -> Result<(usize, bool), StoreError> {
        let refuse = |why: String| Err(StoreError::Refused(why));
        let StoreAddress::Postgres(url) = &fixed.store else {
            return refuse(
                "name the PostgreSQL store first, under `store` or in DATABASE_URL".into(),
            );
        };
        if !file.is_file() {
            return refuse(format!(
                "{} is not a file; name the SQLite store",
                file.display()
            ));
        }
        let _no_server = open::prepare_file(file, Opening::Server)?;
        let (mut from, mut to) = (
            Database::sqlite(file).connect().await?,
            Database::postgres(url)?.connect().await?,
        );
        let format: i64 = from
            .begin("SELECT format FROM head")
            .await?
            .first()
            .map_or(Ok(0), |row| row.get(0))?;
        open::check_format(format.saturating_abs())?;
        keys::open_vault(
            &mut from,
            &MasterKey::load(&fixed.key_file).map_err(StoreError::Refused)?,
        )
        .await?;
        if !open::begin_creating(&mut to).await? {
            return refuse(
                "the PostgreSQL database holds a store already; name an empty one".into(),
            );
        }
        let mut moved = 0;
        for (table, key, kinds) in TABLES {
            let mut last: Vec<Param> = Vec::new();
            loop {
                let beyond = if last.is_empty() {
                    String::new()
                } else {
                    format!("WHERE ({key}) > ({})", super::sql::marks(last.len()))
                };
                let rows = from
                    .run(
                        &format!("SELECT * FROM {table} {beyond} ORDER BY {key} LIMIT {PAGE}"),
                        last,
                    )
                    .await?;
                let rows = rows
                    .iter()
                    .map(|row| cells(row, kinds))
                    .collect::<Result<Vec<_>, _>>()?;
                let Some(end) = rows.last() else { break };
                (last, moved) = (end[..key.split(',').count()].to_vec(), moved + rows.len());
                to.insert(vec![Insert::new(table, rows)]).await?;
            }
        }
        // Two live copies would each send the approved calls, so the old one is closed first.
        from.script("UPDATE head SET format = -abs(format); COMMIT")
            .await?;
        to.script("UPDATE head SET format = abs(format); COMMIT")
            .await
            .map(|()| (moved, format < 0))
    }
}
