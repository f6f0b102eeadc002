//! Every policy that has been in force, with its lists, and a summary of every configuration.

use std::collections::BTreeMap;

use super::{
    CallFilter, RecordFilter, Store, StoreError,
    items::ItemKind,
    queue,
    sql::{OnConflict, Statement, params},
    tables::PolicyRow,
    transaction::Transaction,
};
use crate::{
    domain::{
        audit::{self, AuditEvent, Line, config_summary::ConfigSummary},
        time::Time,
        wire::json,
    },
    policy::{
        Bundle, Memory, Policy,
        config::{Config, Retention},
    },
};

/// How often a change is worked out again because another replica has recorded one meanwhile.
const MAX_CONFIG_TRIES: usize = 16;

impl Store {
    /// Keeps a policy's text, so that an export can hold every policy that a record names.
    pub async fn save_policy(
        &self,
        policy: &Policy,
        retention: Retention,
    ) -> Result<(), StoreError> {
        // Lists may be personal, so they are sealed, and go when the details of that time do.
        let until = retention
            .details
            .map_or(Time::NEVER, |kept| Time::now() + kept);
        for list in policy.globals.lists.values() {
            self.put_item(ItemKind::List, &list.hash, list, until, None)
                .await?;
        }

        let row = PolicyRow {
            hash: policy.hash.clone(),
            bundle: policy.bundle.clone(),
        };
        let hash = policy.hash.clone();
        self.write(|transaction| {
            transaction
                .statements
                .push(Statement::insert(row, OnConflict::KeepOld));
            transaction.statements.push(queue::wake_all());
            let line = Line {
                policy: Some(hash),
                ..Line::new(
                    AuditEvent::PolicyLoaded,
                    transaction.set.now,
                    audit::GATEWAY,
                )
            };
            transaction.set.record(line.with(Vec::new()));
        })
        .await
    }

    /// Keeps a configuration's summary beside the policies, and records how it differs from the last one.
    pub async fn save_config(&self, summary: &ConfigSummary) -> Result<(), StoreError> {
        let hash = summary.hash();
        for _ in 0..MAX_CONFIG_TRIES {
            let last = self.global().await?.config;
            if last.as_ref() == Some(&hash) {
                return Ok(());
            }
            let mut before = ConfigSummary::default();
            if let Some(last) = &last
                && let Some(text) = self.bundle(last).await?
            {
                // If its plain text was damaged, everything is told as new.
                before = serde_json::from_str(&text).unwrap_or_default();
            }
            let (changes, count) = summary.changes_since(&before);
            let row = PolicyRow {
                hash: hash.clone(),
                bundle: json::write(summary),
            };
            let save = move |transaction: &mut Transaction| {
                if !transaction.set.advance_config(last.as_deref(), &row.hash) {
                    return false;
                }
                let line = Line {
                    config: Some(row.hash.clone()),
                    changes,
                    count: Some(count),
                    ..Line::new(
                        AuditEvent::ConfigChanged,
                        transaction.set.now,
                        audit::GATEWAY,
                    )
                };
                transaction.set.record(line.with(Vec::new()));
                transaction
                    .statements
                    .push(Statement::insert(row, OnConflict::KeepOld));
                true
            };
            if self.write(save).await? {
                return Ok(());
            }
        }
        Err(StoreError::TooMuch(
            "other replicas kept recording other configurations".into(),
        ))
    }

    /// A policy that was in force once. `None` if today's configuration does not fit it, or one of its lists has gone.
    pub async fn earlier_policy(
        &self,
        hash: &str,
        config: &Config,
        memory: &Memory,
    ) -> Result<Option<Policy>, StoreError> {
        let Some(bundle) = self.bundle(hash).await?.as_deref().and_then(Bundle::read) else {
            return Ok(None);
        };
        let mut lists = BTreeMap::new();
        for (name, hash) in bundle.lists() {
            let Some(list) = self.item(ItemKind::List, &hash).await? else {
                return Ok(None);
            };
            lists.insert(name, list);
        }
        Ok(bundle.compile(config, lists, memory))
    }

    /// The hash of the policy that a server loaded last.
    async fn last_loaded(&self) -> Result<Option<String>, StoreError> {
        let filter = RecordFilter {
            event: Some(AuditEvent::PolicyLoaded.name()),
            newest_first: true,
            limit: 1,
            ..RecordFilter::default()
        };
        let line = self
            .records(&filter)
            .await?
            .pop()
            .and_then(|record| record.line);
        let line = line.and_then(|line| serde_json::from_str::<Line>(&line).ok());
        Ok(line.and_then(|line| line.policy))
    }

    pub(super) async fn last_bundle(&self) -> Result<Option<String>, StoreError> {
        match self.last_loaded().await? {
            Some(hash) => self.bundle(&hash).await,
            None => Ok(None),
        }
    }

    /// What a backtest holds a proposal against, as [`Self::earlier_policy`] gives it: the policy in force or, if that is
    /// the proposal, the one that judged the newest call. So an edit that was just loaded still shows what it changes.
    pub async fn policy_before(
        &self,
        proposed: &Policy,
        config: &Config,
    ) -> Result<Option<Policy>, StoreError> {
        let Some(mut hash) = self.last_loaded().await? else {
            return Ok(None);
        };
        let newest = CallFilter {
            limit: 1,
            ..CallFilter::default()
        };
        if hash == proposed.hash
            && let Some(call) = self.every_call(&newest).await?.0.first()
        {
            hash.clone_from(&call.verdict.policy);
        }
        self.earlier_policy(&hash, config, &self.memory().await?)
            .await
    }

    pub(super) async fn bundle(&self, hash: &str) -> Result<Option<String>, StoreError> {
        let rows = self
            .read("SELECT bundle FROM policies WHERE hash = ?", params![hash])
            .await?;
        rows.first().map(|row| row.get(0)).transpose()
    }

    /// The hash and text of the next stored policy, in order of hash.
    pub async fn policy_after(&self, hash: &str) -> Result<Option<(String, String)>, StoreError> {
        let rows = self
            .read(
                "SELECT hash, bundle FROM policies WHERE hash > ? ORDER BY hash LIMIT 1",
                params![hash],
            )
            .await?;
        rows.first()
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .transpose()
    }
}
