//! Freezes: while one stands, new writes are refused and nothing is sent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Book, Said};
use crate::domain::{
    audit::Line,
    call::{Code, Ground, Inputs, Refusal},
    redact::{Redactor, Secrets},
    time::Time,
};

const MOST_FREEZES: usize = 100;

/// It covers the writes that fit all of `agent`, `upstream` and `action` that are given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Freeze {
    pub id: String,
    pub agent: Option<String>,
    pub upstream: Option<String>,
    pub action: Option<String>,
    pub comment: Option<String>,
    pub actor: String,
    pub created_at: Time,
}

impl Ground {
    pub fn frozen() -> Arc<Self> {
        Self::denial("freeze", "Writes are frozen by an administrator.", None)
    }
}

impl super::Registry {
    pub fn is_frozen(&self, inputs: &Inputs) -> bool {
        let fits = |wanted: &Option<String>, actual: &String| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        !inputs.read
            && self.freezes.iter().any(|freeze| {
                fits(&freeze.agent, &inputs.agent)
                    && fits(&freeze.upstream, &inputs.upstream)
                    && fits(&freeze.action, &inputs.action)
            })
    }
}

impl Book {
    /// Takes the scope from `wanted`. Asking twice for one scope makes one freeze.
    pub fn freeze(&mut self, wanted: Freeze, said: &Said) -> Result<Freeze, Refusal> {
        let scope = |freeze: &Freeze| {
            [
                ("agent", freeze.agent.clone()),
                ("upstream", freeze.upstream.clone()),
                ("action", freeze.action.clone()),
            ]
        };
        if let Some(standing) = self
            .registry
            .freezes
            .iter()
            .find(|freeze| scope(freeze) == scope(&wanted))
        {
            return Ok(standing.clone());
        }
        let everything = scope(&wanted).iter().all(|(_, value)| value.is_none());
        if self.registry.freezes.len() >= MOST_FREEZES && !everything {
            return Err(Code::TooLarge.because(format!(
                "There are {MOST_FREEZES} freezes already. Lift some, or freeze everything."
            )));
        }
        let mut act = said.act();
        let id = format!(
            "freeze_{}_{}",
            self.registry.version + 1,
            self.changes.records.len()
        );
        let freeze = Freeze {
            id,
            comment: act.comment,
            actor: said.actor.clone(),
            created_at: self.now,
            ..wanted
        };
        act.details.push((
            "scope",
            Redactor::basic(&Secrets::default())
                .clean(&std::collections::BTreeMap::from(scope(&freeze))),
        ));
        self.record(
            Line::new("freeze.started", self.now, &said.actor)
                .named(&freeze.id)
                .with(act.details),
        );
        self.registry.freezes.push(freeze.clone());
        Ok(freeze)
    }

    pub fn unfreeze(&mut self, id: &str, said: &Said) -> Result<Freeze, Refusal> {
        let index = self
            .registry
            .freezes
            .iter()
            .position(|freeze| freeze.id == id);
        let index = index.ok_or_else(|| {
            Code::NotFound.because("There is no such freeze. GET /v1/freezes lists them.")
        })?;
        self.record(
            Line::new("freeze.ended", self.now, &said.actor)
                .named(id)
                .with(said.act().details),
        );
        Ok(self.registry.freezes.remove(index))
    }
}
