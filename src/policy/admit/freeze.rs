//! Freezes: while one stands, new writes are refused and nothing is sent.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Actor, GlobalState, WorkingSet};
use crate::domain::{
    audit::{AuditEvent, Line},
    call::{Cause, Code, Inputs, Refusal},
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

impl Freeze {
    fn scope(&self) -> [(&'static str, &Option<String>); 3] {
        [
            ("agent", &self.agent),
            ("upstream", &self.upstream),
            ("action", &self.action),
        ]
    }

    fn covers(&self, inputs: &Inputs) -> bool {
        let fits = |wanted: &Option<String>, actual: &String| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        fits(&self.agent, &inputs.agent)
            && fits(&self.upstream, &inputs.upstream)
            && fits(&self.action, &inputs.action)
    }
}

impl GlobalState {
    pub fn is_frozen(&self, inputs: &Inputs) -> bool {
        !inputs.read && self.freezes.iter().any(|freeze| freeze.covers(inputs))
    }
}

impl WorkingSet {
    /// Starts a freeze with the scope of `wanted`. Asking twice for one scope makes one freeze.
    pub fn freeze(&mut self, wanted: Freeze, by: &Actor) -> Result<Freeze, Refusal> {
        let freezes = &self.global.freezes;
        if let Some(standing) = freezes
            .iter()
            .find(|freeze| freeze.scope() == wanted.scope())
        {
            return Ok(standing.clone());
        }
        let is_everything = wanted.scope().iter().all(|(_, value)| value.is_none());
        if freezes.len() >= MAX_FREEZES && !is_everything {
            return Err(Code::TooLarge.because(format!(
                "There are {MAX_FREEZES} freezes already. Lift some, or freeze everything."
            )));
        }

        let mut note = by.note();
        let freeze = Freeze {
            id: format!(
                "freeze_{}_{}",
                self.global.version + 1,
                self.changes.records.len()
            ),
            comment: note.comment,
            actor: by.name.clone(),
            created_at: self.now,
            ..wanted
        };
        note.details.push((
            "scope",
            self.redactor().clean(&BTreeMap::from(freeze.scope())),
        ));
        let line = Line::new(AuditEvent::FreezeStarted, self.now, &by.name).named(&freeze.id);
        self.record(line.with(note.details));
        self.global.freezes.push(freeze.clone());
        Ok(freeze)
    }

    pub fn unfreeze(&mut self, id: &str, by: &Actor) -> Result<Freeze, Refusal> {
        let Some(index) = self
            .global
            .freezes
            .iter()
            .position(|freeze| freeze.id == id)
        else {
            return Err(
                Code::NotFound.because("There is no such freeze. GET /v1/freezes lists them.")
            );
        };
        let line = Line::new(AuditEvent::FreezeEnded, self.now, &by.name).named(id);
        self.record(line.with(by.note().details));
        Ok(self.global.freezes.remove(index))
    }
}
