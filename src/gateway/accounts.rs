//! The accounts at a provider in which the gateway reads for itself, and the headers that name them.

use std::collections::BTreeSet;

use super::{live_config::LiveConfig, upstream::Upstream};
use crate::policy::Tool;

/// An account that agents may name. `None` is the key's own.
pub type Account<'a> = Option<&'a String>;

impl LiveConfig {
    /// The key's own account, and each that an agent who may call this upstream is allowed to name.
    /// An organisation's key has none of its own.
    pub fn accounts_at(&self, upstream: &Upstream) -> BTreeSet<Account<'_>> {
        let mut accounts = BTreeSet::new();
        if !upstream.has_organisation_key() {
            accounts.insert(None);
        }
        let Some(pack) = &upstream.config.pack else {
            return accounts;
        };
        if account_header(upstream).is_none() {
            return accounts;
        }
        for agent in self.config.directory.agents.values() {
            if !self
                .tools_at(upstream)
                .any(|tool| agent.may_call(&tool.name, &tool.action))
            {
                continue;
            }
            for account in &agent.accounts {
                // With a space it is the values of two headers.
                if account.starts_with(&pack.settings.account_prefix) && !account.contains(' ') {
                    accounts.insert(Some(account));
                }
            }
        }
        accounts
    }

    pub(super) fn tools_at(&self, upstream: &Upstream) -> impl Iterator<Item = &Tool> {
        let tools = self.policy.tools.values().map(AsRef::as_ref);
        tools.filter(|tool: &&Tool| tool.upstream.name == upstream.config.name)
    }
}

pub(super) fn account_header(upstream: &Upstream) -> Option<String> {
    let settings = &upstream.config.pack.as_ref()?.settings;
    let header = match &settings.organisation_key {
        Some(key) if upstream.has_organisation_key() => &key.account_header,
        _ => settings.account_header.as_ref()?,
    };
    Some(header.to_lowercase())
}

/// The headers for one of the pack's own reads in this account.
pub(super) fn headers_for(upstream: &Upstream, account: Account<'_>) -> Vec<(String, String)> {
    let own = upstream
        .config
        .pack
        .iter()
        .flat_map(|pack| pack.own_headers());
    own.chain(account_header(upstream).zip(account.cloned()))
        .collect()
}
