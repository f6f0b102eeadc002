//! Freezes: while one stands, new writes are refused and nothing is sent.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Actor, GlobalState, Obstacle, WorkingSet};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::{Cause, Code, Inputs, Refusal},
        time::Time,
    },
    policy::{Identities, Policy, identities::Roster},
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub ids: Option<ScopeIds>,
}

/// What a freeze's names stood for when it began. Where one is `None`, the name is the id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScopeIds {
    agent: Option<String>,
    upstream: Option<String>,
    action: Option<String>,
    /// The tools of its action. They stay frozen if they move to another.
    tools: Vec<String>,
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

    /// As in "all writes", or "writes by bot, to stripe".
    pub fn scope_in_words(&self) -> String {
        let parts = [
            ("by", &self.agent),
            ("to", &self.upstream),
            ("of the action", &self.action),
        ];
        let named = parts
            .iter()
            .filter_map(|(word, name)| Some(format!("{word} {}", name.as_ref()?)));
        let named: Vec<_> = named.collect();
        if named.is_empty() {
            return "all writes".into();
        }
        format!("writes {}", named.join(", "))
    }

    /// Ties its names to what they stand for under this policy.
    pub fn tied(self, policy: &Policy) -> Self {
        let identities = &policy.identities;
        let id = |roster: &Roster, name: &Option<String>| roster.id_if_other(name.as_ref()?);
        let tools = policy.tools.values();
        let tools = tools.filter(|tool| self.action.as_ref() == Some(&tool.action));
        let ids = ScopeIds {
            agent: id(&identities.agents, &self.agent),
            upstream: id(&identities.upstreams, &self.upstream),
            action: id(&identities.actions, &self.action),
            tools: tools
                .map(|tool| identities.tools.id(&tool.name).into())
                .collect(),
        };
        Self {
            ids: Some(ids),
            ..self
        }
    }

    /// The freeze as people are shown it, under today's names.
    pub fn shown(self, identities: &Identities) -> Self {
        let name = |roster: &Roster, id: Option<&String>, recorded: &Option<String>| {
            Some(roster.name(id?, recorded.as_ref()?).to_owned())
        };
        Self {
            agent: name(&identities.agents, self.agent_id(), &self.agent),
            upstream: name(&identities.upstreams, self.upstream_id(), &self.upstream),
            action: name(&identities.actions, self.action_id(), &self.action),
            ids: None,
            ..self
        }
    }

    pub fn agent_id(&self) -> Option<&String> {
        let id = self.ids.as_ref().and_then(|ids| ids.agent.as_ref());
        id.or(self.agent.as_ref())
    }

    pub fn upstream_id(&self) -> Option<&String> {
        let id = self.ids.as_ref().and_then(|ids| ids.upstream.as_ref());
        id.or(self.upstream.as_ref())
    }

    fn action_id(&self) -> Option<&String> {
        let id = self.ids.as_ref().and_then(|ids| ids.action.as_ref());
        id.or(self.action.as_ref())
    }

    fn has_scope_of(&self, other: &Self) -> bool {
        self.agent_id() == other.agent_id()
            && self.upstream_id() == other.upstream_id()
            && self.action_id() == other.action_id()
    }

    fn covers(&self, inputs: &Inputs, identities: &Identities) -> bool {
        let mut tools = self.ids.iter().flat_map(|ids| &ids.tools);
        let has_its_tool = tools.any(|id| identities.tools.is_same(id, inputs.tool_id()));
        let is_its_agent = |id: &String| identities.agents.is_same(id, inputs.agent_id());
        let is_its_upstream = |id: &String| identities.reaches(inputs, id);
        let is_its_action = |id: &String| identities.actions.is_same(id, inputs.action_id());
        // Nothing says which action an unknown route has.
        let may_have_any_action = inputs.is_on_unknown_route();
        self.agent_id().is_none_or(is_its_agent)
            && self.upstream_id().is_none_or(is_its_upstream)
            && (has_its_tool || may_have_any_action || self.action_id().is_none_or(is_its_action))
    }
}

impl GlobalState {
    pub fn is_frozen(&self, inputs: &Inputs, identities: &Identities) -> bool {
        !inputs.read
            && self
                .freezes
                .iter()
                .any(|freeze| freeze.covers(inputs, identities))
    }
}

impl WorkingSet {
    pub(super) fn is_frozen(&self, inputs: &Inputs) -> bool {
        self.global.is_frozen(inputs, &self.surroundings.identities)
    }

    /// Starts a freeze with the scope of `wanted`. Asking twice for one scope makes one freeze.
    pub fn freeze(&mut self, wanted: Freeze, by: &Actor) -> Result<Freeze, Refusal> {
        let freezes = &self.global.freezes;
        if let Some(standing) = freezes.iter().find(|freeze| freeze.has_scope_of(&wanted)) {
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
        self.changes.lifted.insert(Obstacle::Freeze);
        Ok(self.global.freezes.remove(index))
    }
}
