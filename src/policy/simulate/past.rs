//! What a long replay has dropped from memory and a later call could still repeat. It is kept in a temporary file.

use rusqlite::{Connection, OptionalExtension, params};

use crate::domain::{call::Tag, time::Time};

/// When the last call with each repeat tag ended, on disk so that memory does not grow with the replay.
pub struct Past(Connection);

impl Past {
    pub fn new() -> rusqlite::Result<Self> {
        // With no name, SQLite makes a private file and removes it afterwards.
        let file = Connection::open("")?;
        file.execute_batch(
            "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE past (tag INTEGER PRIMARY KEY, ended INTEGER)",
        )?;
        Ok(Self(file))
    }

    pub fn add(&self, mut calls: Vec<(Tag, Time)>) -> rusqlite::Result<()> {
        let sql = "INSERT INTO past VALUES (?, ?) ON CONFLICT (tag) DO UPDATE SET ended = max(ended, excluded.ended)";
        let mut insert = self.0.prepare_cached(sql)?;
        calls.sort();
        for (tag, ended) in calls {
            insert.execute(params![tag.index(), ended.0])?;
        }
        Ok(())
    }

    /// When the last call with this repeat tag ended.
    pub fn find(&self, tag: Tag) -> rusqlite::Result<Option<Time>> {
        let mut select = self
            .0
            .prepare_cached("SELECT ended FROM past WHERE tag = ?")?;
        select
            .query_one([tag.index()], |row| row.get(0).map(Time))
            .optional()
    }
}
