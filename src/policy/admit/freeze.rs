//! Freezes: while one stands, new writes are refused and nothing is sent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Actor, WorkingSet};
use crate::domain::{
    audit::Line,
    call::{Cause, Code, Inputs, Refusal},
    redact::{Redactor, Secrets},
    time::Time,
};

const MAX_FREEZES: usize = 100;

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

impl Cause {
    pub fn frozen() -> Arc<Self> {
        Self::denial("freeze", "Writes are frozen by an administrator.", None)
    }
}

impl super::GlobalState {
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

impl WorkingSet {
    /// Takes the scope from `wanted`. Asking twice for one scope makes one freeze.
    pub fn freeze(&mut self, wanted: Freeze, by: &Actor) -> Result<Freeze, Refusal> {
        let scope = |freeze: &Freeze| {
            [
                ("agent", freeze.agent.clone()),
                ("upstream", freeze.upstream.clone()),
                ("action", freeze.action.clone()),
            ]
        };
        if let Some(standing) = self
            .global
            .freezes
            .iter()
            .find(|freeze| scope(freeze) == scope(&wanted))
        {
            return Ok(standing.clone());
        }
        let everything = scope(&wanted).iter().all(|(_, value)| value.is_none());
        if self.global.freezes.len() >= MAX_FREEZES && !everything {
            return Err(Code::TooLarge.because(format!(
                "There are {MAX_FREEZES} freezes already. Lift some, or freeze everything."
            )));
        }
        let mut act = by.act();
        let id = format!(
            "freeze_{}_{}",
            self.global.version + 1,
            self.changes.records.len()
        );
        let freeze = Freeze {
            id,
            comment: act.comment,
            actor: by.actor.clone(),
            created_at: self.now,
            ..wanted
        };
        act.details.push((
            "scope",
            Redactor::basic(&Secrets::default())
                .clean(&std::collections::BTreeMap::from(scope(&freeze))),
        ));
        self.record(
            Line::new("freeze.started", self.now, &by.actor)
                .named(&freeze.id)
                .with(act.details),
        );
        self.global.freezes.push(freeze.clone());
        Ok(freeze)
    }

    pub fn unfreeze(&mut self, id: &str, by: &Actor) -> Result<Freeze, Refusal> {
        let index = self
            .global
            .freezes
            .iter()
            .position(|freeze| freeze.id == id);
        let index = index.ok_or_else(|| {
            Code::NotFound.because("There is no such freeze. GET /v1/freezes lists them.")
        })?;
        self.record(
            Line::new("freeze.ended", self.now, &by.actor)
                .named(id)
                .with(by.act().details),
        );
        Ok(self.global.freezes.remove(index))
    }
}
