//! Freezes, which stop writes until an admin lifts them.

use super::Control;
use crate::{
    domain::{
        call::{Code, Refusal},
        redact::Redactor,
        wire::quote,
    },
    policy::{
        admit::{Freeze, ReadSet},
        yaml::suggest,
    },
};

impl Control {
    /// The freezes that stand.
    pub async fn freezes(&self) -> Result<Vec<Freeze>, Refusal> {
        let freezes = self.gateway.store.global().await?.freezes;
        Ok(freezes
            .into_iter()
            .map(|freeze| self.shown(freeze))
            .collect())
    }

    fn shown(&self, freeze: Freeze) -> Freeze {
        freeze.shown(&self.live.policy.identities)
    }

    /// Freezes the writes that fit the agent, upstream and action in `wanted`.
    pub async fn freeze(&self, wanted: Freeze, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let live = &self.live;
        if let Some(agent) = &wanted.agent {
            require_known("agent", agent, live.config.directory.agents.keys())?;
        }
        if let Some(upstream) = &wanted.upstream {
            require_known("upstream", upstream, live.config.upstreams.keys())?;
        }
        if let Some(action) = &wanted.action {
            let actions = live.policy.tools.values().map(|tool| &tool.action);
            require_known("action", action, actions)?;
        }
        let by = self.actor(comment, None, Redactor::basic(&live.secrets));
        let wanted = wanted.tied(&live.policy);
        let store = self.gateway.store.urgent();
        let freeze = store.transact(ReadSet::default(), move |set| set.freeze(wanted, &by));
        Ok(self.shown(freeze.await??))
    }

    /// Lifts a freeze, and gives it back.
    pub async fn unfreeze(&self, id: String, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let by = self.actor(comment, None, Redactor::basic(&self.live.secrets));
        let store = self.gateway.store.urgent();
        let lifted = store.transact(ReadSet::default(), move |set| set.unfreeze(&id, &by));
        Ok(self.shown(lifted.await??))
    }
}

/// A misspelt name would freeze nothing, in the very moment that it matters.
fn require_known<'k>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'k String> + Clone,
) -> Result<(), Refusal> {
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(Code::InvalidRequest.because(format!(
        "Nothing was frozen: there is no {what} {} ({}).",
        quote(name),
        suggest(name, known)
    )))
}
