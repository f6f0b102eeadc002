//! The outbox: notifications that wait to be delivered.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Store, StoreError,
    sql::{marks, one_of, params},
};
use crate::{
    domain::{call::CallId, seal::Purpose, time::Time},
    policy::admit::Notification,
};

/// A notification that this worker is to deliver.
pub struct Claimed {
    pub id: String,
    /// With this one.
    pub tries: u32,
    pub notification: Result<Notification, StoreError>,
}

/// The notifications of one channel that have failed at least once.
#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Backlog {
    pub failing: i64,
    pub most_tries: i64,
    pub problem: Option<String>,
}

impl Store {
    pub async fn has_due_notifications(&self, channel: i64, now: Time) -> Result<bool, StoreError> {
        let any = "SELECT 1 FROM outbox WHERE channel = ? AND due_at <= ? LIMIT 1";
        Ok(self.read_one(any, params![channel, now]).await?.is_some())
    }

    /// Those of these channels that have a notification due by `now`, or due only after `too_late`.
    pub async fn channels_due(
        &self,
        channels: Vec<i64>,
        now: Time,
        too_late: Time,
    ) -> Result<Vec<i64>, StoreError> {
        let Some((marks, channels)) = one_of(channels) else {
            return Ok(Vec::new());
        };
        let select = format!("SELECT channel FROM outbox WHERE channel IN ({marks}) AND due_at");
        let sql = format!("{select} <= ? UNION {select} > ?");
        let values = [channels.clone(), params![now], channels, params![too_late]].concat();
        let rows = self.read(&sql, values).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Makes due now what a channel has for after `too_late`.
    pub async fn bring_forward(
        &self,
        channel: i64,
        now: Time,
        too_late: Time,
    ) -> Result<(), StoreError> {
        let any = "SELECT 1 FROM outbox WHERE channel = ? AND due_at > ? LIMIT 1";
        if self
            .read_one(any, params![channel, too_late])
            .await?
            .is_none()
        {
            return Ok(());
        }
        let sql = "UPDATE outbox SET due_at = ? WHERE channel = ? AND due_at > ?";
        self.write(move |transaction| transaction.run(sql, params![now, channel, too_late]))
            .await
    }

    /// Gives back notifications that were claimed and not tried.
    pub async fn release_notifications(
        &self,
        ids: Vec<String>,
        due_at: Time,
    ) -> Result<(), StoreError> {
        self.write(move |transaction| {
            for id in ids {
                let sql = "UPDATE outbox SET due_at = ?, tries = tries - 1 WHERE id = ?";
                transaction.run(sql, params![due_at, id]);
            }
        })
        .await
    }

    /// Takes a channel's due notifications. No other worker gets them before `until`.
    pub async fn claim_notifications(
        &self,
        channel: i64,
        now: Time,
        until: Time,
        max: i64,
    ) -> Result<Vec<Claimed>, StoreError> {
        if !self.has_due_notifications(channel, now).await? {
            return Ok(Vec::new());
        }
        let sql = "UPDATE outbox SET due_at = ?, tries = tries + 1 WHERE id IN \
            (SELECT id FROM outbox WHERE channel = ? AND due_at <= ? ORDER BY due_at LIMIT ?) RETURNING id, tries, sealed";
        let mut claimed = Vec::new();
        for row in self
            .change_returning(sql, params![until, channel, now, max])
            .await?
        {
            let id: String = row.get(0)?;
            let notification = self.vault().open_json(
                Purpose::Notification,
                &format!("{channel} {id}"),
                &row.sealed(2)?,
            );
            let tries = row.get::<i64>(1)?.try_into().unwrap_or(u32::MAX);
            claimed.push(Claimed {
                id,
                tries,
                notification,
            });
        }
        Ok(claimed)
    }

    /// Removes a notification that was delivered. For one that was not, `failure` says when to try again, and why.
    pub async fn record_delivery(
        &self,
        id: String,
        failure: Option<(Time, String)>,
    ) -> Result<(), StoreError> {
        self.write(|transaction| match failure {
            Some((at, why)) => transaction.run(
                "UPDATE outbox SET due_at = ?, problem = ? WHERE id = ?",
                params![at, why, id],
            ),
            None => transaction.run("DELETE FROM outbox WHERE id = ?", params![id]),
        })
        .await
    }

    /// Takes the customer's details out of the queued notifications of these calls. They are still delivered.
    /// A callback is dropped, since its URL names the customer's conversation.
    pub async fn erase_notifications_of(&self, calls: &BTreeSet<CallId>) -> Result<(), StoreError> {
        let sql = "SELECT id, sealed, channel FROM outbox WHERE id > ? ORDER BY id LIMIT 500";
        let mut last = String::new();
        loop {
            let (rows, _) = self
                .shared
                .database
                .page(sql, params![last.clone()])
                .await?;
            if rows.is_empty() {
                return Ok(());
            }
            let vault = self.vault();
            for row in rows {
                last = row.get(0)?;
                let place = format!("{} {last}", row.get::<i64>(2)?);
                let queued: Notification =
                    vault.open_json(Purpose::Notification, &place, &row.sealed(1)?)?;
                if calls.contains(&queued.id) && queued.callback.is_some() {
                    self.record_delivery(last.clone(), None).await?;
                } else if calls.contains(&queued.id) {
                    let bare = queued.without_details();
                    let values = params![
                        vault.seal_json(Purpose::Notification, &place, &bare),
                        last.clone()
                    ];
                    let update = "UPDATE outbox SET sealed = ? WHERE id = ?";
                    self.write(move |transaction| transaction.run(update, values))
                        .await?;
                }
            }
        }
    }

    pub async fn backlog(&self, channel: i64) -> Result<Backlog, StoreError> {
        let sql = "SELECT count(*), coalesce(max(tries), 0), max(problem) FROM outbox WHERE channel = ? AND problem IS NOT NULL";
        match self.read_one(sql, params![channel]).await? {
            Some(row) => Ok(Backlog {
                failing: row.get(0)?,
                most_tries: row.get(1)?,
                problem: row.get(2)?,
            }),
            None => Err(StoreError::Damaged("a count".into())),
        }
    }

    /// How many notifications were failing when their channel left the configuration.
    pub async fn stranded_notifications(
        &self,
        channels: impl Iterator<Item = i64>,
    ) -> Result<i64, StoreError> {
        // `NOT IN ()` is not SQL, so the list always has a 0.
        let channels: Vec<_> = channels.chain([0]).map(Into::into).collect();
        let sql = format!(
            "SELECT count(*) FROM outbox WHERE problem IS NOT NULL AND channel NOT IN ({})",
            marks(channels.len())
        );
        self.count(&sql, channels).await
    }
}
