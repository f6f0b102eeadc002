//! Keeps the lineage, by which each load of the files knows what their names stood for before.

use super::{ItemKind, Store, StoreError, load, sql::params};
use crate::{
    domain::{time::Time, wire::json},
    policy::{Lineage, Memory, admit::Freeze},
};

/// A store with no lineage gets one from the tools of this many of its latest calls.
const RECALLED_CALLS: i64 = 1_000_000;
const RECALLED_TOOLS: i64 = 2000;

impl Store {
    /// What the files are held against when they are loaded.
    pub async fn memory(&self) -> Result<Memory, StoreError> {
        // This picks up a rotated keyring too. The version is read first, so that a later lineage makes the save fail.
        let global = self
            .write(|transaction| transaction.set.global().clone())
            .await?;
        let frozen = |id: fn(&Freeze) -> Option<&String>| {
            global.freezes.iter().filter_map(id).cloned().collect()
        };
        let mut memory = Memory {
            version: global.lineage_version,
            frozen_upstreams: frozen(Freeze::upstream_id),
            frozen_agents: frozen(Freeze::agent_id),
            used_tools: global.used_tools,
            ..Memory::default()
        };
        match self.item(ItemKind::Lineage, "").await? {
            Some(lineage) => memory.lineage = lineage,
            None => {
                self.recall_format_1(&mut memory, global.last_number)
                    .await?
            }
        }
        Ok(memory)
    }

    /// Saves the lineage that follows `memory`. Returns false if another replica has saved one since that was read.
    pub async fn save_lineage(&self, memory: &Memory, next: &Lineage) -> Result<bool, StoreError> {
        if memory.version > 0 && memory.lineage == *next {
            return Ok(true);
        }
        let put = self.item_writer(ItemKind::Lineage, "", json::write(next), Time::NEVER);
        let version = memory.version;
        let used_tools = memory.used_tools.clone();
        self.write(move |transaction| {
            let is_next = transaction.set.advance_lineage(version, used_tools);
            if is_next {
                put(transaction);
            }
            is_next
        })
        .await
    }

    async fn recall_format_1(
        &self,
        memory: &mut Memory,
        last_number: i64,
    ) -> Result<(), StoreError> {
        let sql = "SELECT id, sealed FROM calls WHERE number IN \
            (SELECT max(number) FROM calls WHERE number > ? AND state <> 'denied' GROUP BY tool LIMIT ?) ORDER BY number";
        let rows = self
            .read(sql, params![last_number - RECALLED_CALLS, RECALLED_TOOLS])
            .await?;
        let mut calls = Vec::new();
        for row in &rows {
            match load::call(row, &self.vault()) {
                Ok(call) => {
                    let bundle = self.bundle(&call.verdict.policy).await?;
                    calls.push((call, bundle.unwrap_or_default()));
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
        memory.recall_format_1(&calls, &self.last_bundle().await?.unwrap_or_default());
        Ok(())
    }
}
