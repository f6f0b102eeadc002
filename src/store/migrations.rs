//! The store's formats, and the ordered steps from each to the next.
//!
//! A step runs under the store's lock, in one transaction or in several. Each transaction also notes how far the
//! migration has got, so after a kill it goes on from there, and any number of replicas can work on it together.

mod reindex;

use super::{
    OpenError, StoreError,
    database::Connection,
    sql::{OnConflict, Statement, params},
    tables::FormatRow,
    vault::MasterKey,
};
use crate::system::faults;

/// This release's own format.
pub const FORMAT: i64 = 2;

/// The oldest format that this release can read and write as it is. Commands such as `backup` and `doctor` work on it,
/// and leave it usable by the release that made it. Raise this when a migration adds anything that the code relies on.
const OLDEST_USABLE: i64 = 1;

/// A step may make an index over every call.
const POSTGRES_TIME_LIMIT: &str = "SET LOCAL statement_timeout = '1h'";

/// In order. A format that has been released is never edited.
const MIGRATIONS: &[Migration] = &[Migration {
    format: 2,
    // The first release stops at any format but its own.
    oldest_writer: 2,
    steps: &[
        Step::Define(include_str!("migrations/2.sql")),
        Step::ReindexCalls,
    ],
}];

struct Migration {
    /// The format that it leads to. The store has this number from the first step on.
    format: i64,
    /// Releases with an older format than this stop writing at the first step. If it is less than `format`, the
    /// upgrade can roll, and each step must be safe beside those releases.
    oldest_writer: i64,
    steps: &'static [Step],
}

enum Step {
    /// Statements that make or alter tables. A new store runs these too.
    Define(&'static str),
    /// Writes every call's plain columns, its place in the queue, the books and the search terms again from its sealed
    /// form. This is how a new column gets its values. The books are added up afresh, so no upgrade with it can roll.
    ReindexCalls,
}

/// Where a store stands, as this release sees it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    /// It has this release's format, or a later one.
    Current,
    Older(i64),
    /// A migration has begun and not ended.
    Unfinished,
}

/// Whether this release may write to a store whose head has this format. Every transaction asks.
pub(super) async fn check_writable(
    connection: &mut Connection,
    stored: i64,
) -> Result<(), StoreError> {
    if stored < 0 {
        return Err(OpenError::Moved.into());
    }
    if stored < OLDEST_USABLE {
        return Err(OpenError::Older {
            stored,
            known: FORMAT,
        }
        .into());
    }
    if stored > FORMAT
        && progress(connection, stored)
            .await?
            .is_none_or(|row| row.oldest_writer > FORMAT)
    {
        return Err(OpenError::Newer {
            stored,
            known: FORMAT,
        }
        .into());
    }
    Ok(())
}

/// The number in the head. It is negative in a file that has been moved to PostgreSQL.
pub(super) async fn stored_format(connection: &mut Connection) -> Result<i64, StoreError> {
    let head = connection
        .run("SELECT format FROM head", Vec::new())
        .await?
        .pop();
    head.ok_or_else(|| StoreError::Damaged("the head".into()))?
        .get(0)
}

pub(super) async fn status(connection: &mut Connection) -> Result<Status, StoreError> {
    let stored = stored_format(connection).await?.saturating_abs();
    let Some((migration, _)) = next_step(connection, stored).await? else {
        return Ok(Status::Current);
    };
    Ok(if migration.format == stored {
        Status::Unfinished
    } else {
        Status::Older(stored)
    })
}

/// Makes the tables of a new store, in the caller's transaction.
pub(super) async fn define_tables(connection: &mut Connection) -> Result<(), StoreError> {
    connection.define(include_str!("migrations/1.sql")).await?;
    for step in MIGRATIONS.iter().flat_map(|migration| migration.steps) {
        if let Step::Define(sql) = step {
            connection.define(sql).await?;
        }
    }
    Ok(())
}

/// What a new store says of each migration: that nothing of it is left to do.
pub(super) fn all_done() -> impl Iterator<Item = FormatRow> {
    MIGRATIONS
        .iter()
        .map(|migration| migration.row(migration.steps.len() as i64))
}

/// Runs every step that remains.
pub(super) async fn upgrade(
    connection: &mut Connection,
    master: &MasterKey,
) -> Result<(), StoreError> {
    if connection.is_postgres() {
        return run_steps(connection, master).await;
    }
    // Making an index sorts a whole table, which may not fit in memory.
    connection.script("PRAGMA temp_store = FILE").await?;
    run_steps(connection, master).await?;
    connection.script("PRAGMA temp_store = MEMORY").await
}

async fn run_steps(connection: &mut Connection, master: &MasterKey) -> Result<(), StoreError> {
    // Each turn commits a whole step or moves its place forward, so this ends.
    loop {
        let stored = lock(connection).await?;
        let Some((migration, mut row)) = next_step(connection, stored.saturating_abs()).await?
        else {
            return connection.script("ROLLBACK").await;
        };
        let step = usize::try_from(row.steps_done)
            .ok()
            .and_then(|index| migration.steps.get(index));
        let resume_after = match step.ok_or_else(|| damaged_row(row.format))? {
            Step::Define(sql) => {
                connection.define(sql).await?;
                None
            }
            Step::ReindexCalls if reindexes_later(MIGRATIONS, &row) => None,
            Step::ReindexCalls => reindex::page(connection, master, row.resume_after).await?,
        };
        match resume_after {
            Some(place) => row.resume_after = place,
            None => row = migration.row(row.steps_done + 1),
        }

        let format = if stored < 0 {
            -migration.format
        } else {
            migration.format
        };
        connection
            .change(Statement::insert(row, OnConflict::UPDATE))
            .await?;
        connection
            .change(Statement::new(
                "UPDATE head SET format = ?",
                params![format],
            ))
            .await?;
        faults::step("migration.commit");
        connection.script("COMMIT").await?;
        faults::step("migration.committed");
    }
}

/// Whether a step after the one that `row` has reached indexes the calls again. That step then does this one's work,
/// since only by then does the table have all of today's columns.
fn reindexes_later(migrations: &[Migration], row: &FormatRow) -> bool {
    let remaining = migrations
        .iter()
        .filter(|migration| migration.format >= row.format);
    remaining
        .flat_map(|migration| migration.steps)
        .skip(usize::try_from(row.steps_done + 1).unwrap_or(0))
        .any(|step| matches!(step, Step::ReindexCalls))
}

/// Begins a transaction with the lock that every writer takes, and returns the head's format.
async fn lock(connection: &mut Connection) -> Result<i64, StoreError> {
    connection.begin().await?;
    if connection.is_postgres() {
        connection.script(POSTGRES_TIME_LIMIT).await?;
        connection
            .run("SELECT 1 FROM head FOR UPDATE", Vec::new())
            .await?;
    }
    stored_format(connection).await
}

/// The first migration with a step left for a store of this format, and how far it has got.
async fn next_step(
    connection: &mut Connection,
    stored: i64,
) -> Result<Option<(&'static Migration, FormatRow)>, StoreError> {
    for migration in MIGRATIONS
        .iter()
        .filter(|migration| migration.format >= stored)
    {
        if migration.format > stored {
            return Ok(Some((migration, migration.row(0))));
        }
        let row = progress(connection, stored)
            .await?
            .ok_or_else(|| damaged_row(stored))?;
        // More steps than it has are refused when the next one is looked for.
        if row.steps_done != migration.steps.len() as i64 {
            return Ok(Some((migration, row)));
        }
    }
    Ok(None)
}

async fn progress(
    connection: &mut Connection,
    format: i64,
) -> Result<Option<FormatRow>, StoreError> {
    let sql = "SELECT oldest_writer, steps_done, resume_after FROM formats WHERE format = ?";
    let Some(row) = connection.run(sql, params![format]).await?.pop() else {
        return Ok(None);
    };
    Ok(Some(FormatRow {
        format,
        oldest_writer: row.get(0)?,
        steps_done: row.get(1)?,
        resume_after: row.get(2)?,
    }))
}

fn damaged_row(format: i64) -> StoreError {
    StoreError::Damaged(format!("the row for format {format}"))
}

impl Migration {
    fn row(&self, steps_done: i64) -> FormatRow {
        FormatRow {
            format: self.format,
            oldest_writer: self.oldest_writer,
            steps_done,
            resume_after: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{database::Database, sql::Kind, tables};

    #[test]
    fn the_migrations_lead_from_format_1_to_this_releases_own() {
        assert!(
            MIGRATIONS
                .iter()
                .map(|migration| migration.format)
                .eq(2..=FORMAT)
        );
        assert!(
            MIGRATIONS
                .iter()
                .all(|migration| migration.oldest_writer <= migration.format)
        );
    }

    #[test]
    fn only_the_last_step_that_indexes_calls_runs() {
        let migrations = [2, 3].map(|format| Migration {
            format,
            oldest_writer: 2,
            steps: &[Step::Define(""), Step::ReindexCalls],
        });
        assert!(reindexes_later(&migrations, &migrations[0].row(1)));
        assert!(!reindexes_later(&migrations, &migrations[1].row(1)));
        assert!(!reindexes_later(&migrations[..1], &migrations[0].row(1)));
    }

    #[tokio::test]
    async fn the_migrations_make_just_the_columns_that_the_typed_definitions_have() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut connection = Database::sqlite(file.path()).connect().await.unwrap();
        define_tables(&mut connection).await.unwrap();
        let sql = "SELECT t.name || '.' || c.name || ' ' || c.type || iif(c.pk, ' key', '') \
            FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' ORDER BY 1";
        let rows = connection.run(sql, Vec::new()).await.unwrap();
        let made: Vec<String> = rows.iter().map(|row| row.get(0).unwrap()).collect();

        let mut defined = Vec::new();
        for table in tables::ALL {
            for (index, column) in table.columns.iter().enumerate() {
                let kind = match column.kind {
                    Kind::Int => "INTEGER",
                    Kind::Text => "TEXT",
                    Kind::Bytes => "BLOB",
                };
                // Copying a table relies on its key's columns coming first.
                let key = if table.key.get(index) == Some(&column.name) {
                    " key"
                } else {
                    ""
                };
                defined.push(format!("{}.{} {kind}{key}", table.name, column.name));
            }
        }
        defined.sort();
        assert_eq!(made, defined);
    }
}
