//! Letters that wait to be delivered.

use std::time::Duration;

use serde::Serialize;

use super::{Store, StoreError, load, sql::params};
use crate::{
    domain::{
        audit::{GATEWAY, Line},
        time::Time,
    },
    policy::admit::{Notification, ReadSet},
};

/// After this long a letter is dropped, and the log says so.
const KEPT: Duration = Duration::from_secs(7 * 86_400);

pub struct Claimed {
    pub id: String,
    pub tries: u32,
    pub notification: Result<Notification, StoreError>,
}

/// The letters of one channel that have failed at least once.
#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Backlog {
    pub failing: i64,
    pub most_tries: i64,
    pub problem: Option<String>,
}

impl Store {
    /// Takes due letters. No other worker gets them before `until`.
    pub async fn claim_notifications(
        &self,
        channel: i64,
        now: Time,
        until: Time,
        max: i64,
    ) -> Result<Vec<Claimed>, StoreError> {
        let any = "SELECT 1 FROM outbox WHERE channel = ? AND due_at <= ? LIMIT 1";
        if self
            .shared
            .database
            .read(any, params![channel, now])
            .await?
            .is_empty()
        {
            return Ok(Vec::new());
        }
        let sql = "UPDATE outbox SET due_at = ?, tries = tries + 1 WHERE id IN \
            (SELECT id FROM outbox WHERE channel = ? AND due_at <= ? ORDER BY due_at LIMIT ?) RETURNING id, tries, sealed";
        let rows = self
            .change_returning(sql, params![until, channel, now, max])
            .await?;
        let read = |row: &super::sql::Row| {
            let id: String = row.get(0)?;
            let notification = load::unseal(
                &self.vault(),
                "letter",
                &format!("{channel} {id}"),
                &row.get::<Vec<u8>>(2)?,
            );
            Ok(Claimed {
                id,
                tries: row.get::<i64>(1)?.try_into().unwrap_or(u32::MAX),
                notification,
            })
        };
        rows.iter().map(read).collect()
    }

    /// `failure` says when to try again, and why.
    pub async fn record_delivery(
        &self,
        id: String,
        failure: Option<(Time, String)>,
    ) -> Result<(), StoreError> {
        let statement = match failure {
            Some((at, why)) => (
                "UPDATE outbox SET due_at = ?, problem = ? WHERE id = ?",
                params![at, why, id],
            ),
            None => ("DELETE FROM outbox WHERE id = ?", params![id]),
        };
        self.write(ReadSet::default(), |transaction| {
            transaction.statements.push(statement)
        })
        .await
    }

    pub async fn backlog(&self, channel: i64) -> Result<Backlog, StoreError> {
        let sql = "SELECT count(*), coalesce(max(tries), 0), max(problem) FROM outbox WHERE channel = ? AND problem IS NOT NULL";
        let rows = self.shared.database.read(sql, params![channel]).await?;
        rows.first().map_or(Ok(Backlog::default()), |row| {
            Ok(Backlog {
                failing: row.get(0)?,
                most_tries: row.get(1)?,
                problem: row.get(2)?,
            })
        })
    }

    /// How many letters were failing when their channel left the configuration.
    pub async fn stranded_notifications(
        &self,
        channels: impl Iterator<Item = i64>,
    ) -> Result<i64, StoreError> {
        let channels: Vec<_> = channels.chain([0]).map(Into::into).collect();
        let sql = format!(
            "SELECT count(*) FROM outbox WHERE problem IS NOT NULL AND channel NOT IN ({})",
            super::sql::marks(channels.len())
        );
        self.shared
            .database
            .read(&sql, channels)
            .await?
            .first()
            .map_or(Ok(0), |row| row.get(0))
    }

    pub(super) async fn sweep_outbox(&self, now: Time) -> Result<(), StoreError> {
        if self
            .shared
            .database
            .read(
                "SELECT 1 FROM outbox WHERE written_at < ? LIMIT 1",
                params![now - KEPT],
            )
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let sql = "DELETE FROM outbox WHERE id IN (SELECT id FROM outbox WHERE written_at < ? LIMIT 10000) RETURNING 1";
        let count = Some(self.change_returning(sql, params![now - KEPT]).await?.len() as u64);
        self.record(
            Line {
                count,
                ..Line::new("notify.abandoned", now, GATEWAY)
            }
            .with(Vec::new()),
        )
        .await
    }
}
