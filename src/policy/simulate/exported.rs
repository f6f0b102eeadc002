//! Rebuilds calls from the records of an export, for a backtest that has no store.
//!
//! A call's first record has its arguments and facts, less what was redacted, and its later ones say what became of it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Deserialize;

use super::{History, Simulation, SimulationError};
use crate::{
    domain::{
        audit::Line,
        call::{Call, CallEvent, CallId, Effect, Erased, Inputs, State},
        redact::MARK,
        wire::{Map, Value},
    },
    policy::{FactRead, Lookup, Tool, Unjudged},
};

/// What became of each call in an export.
#[derive(Default)]
pub struct Histories(HashMap<CallId, History>);

/// The details of a call's first record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FirstDetails {
    args: Value,
    facts: Value,
    user: Option<String>,
    account: Option<String>,
    reference: Option<String>,
}

/// A call from an export.
pub struct Exported {
    pub call: Call,
    /// Why the proposed policy cannot judge it.
    pub lack: Option<SimulationError>,
}

impl Histories {
    pub fn calls(&self) -> usize {
        self.0.len()
    }

    /// Takes the next record. A read that was neither held nor counted is left out, as it is from the store.
    pub fn add(&mut self, line: &Line) {
        let event = line.event.strip_prefix("call.").and_then(CallEvent::named);
        let (Some(id), Some(CallEvent::Became(state))) = (line.call, event) else {
            return;
        };
        if line.step == Some(1) {
            let effect = match state {
                State::Executing => Effect::Allow,
                State::PendingApproval => Effect::Hold,
                State::Denied => Effect::Deny,
                _ => return,
            };
            let history = History {
                effect,
                state,
                code: None,
                sent_at: None,
                ended_at: None,
            };
            self.0.insert(id, history);
        }
        let Some(history) = self.0.get_mut(&id) else {
            return;
        };
        history.state = state;
        history.code = line.code;
        history.ended_at = if state.is_open() {
            None
        } else {
            Some(line.time)
        };
        if state == State::Executing {
            history.sent_at = Some(line.time);
        }
    }

    /// The call whose first record this is. `then` has the policy that judged it, and `proposed` the one that is tried.
    pub fn call_of(
        &self,
        index: u64,
        line: &Line,
        details: Option<FirstDetails>,
        then: &Simulation<'_>,
        proposed: &Simulation<'_>,
    ) -> Option<Exported> {
        let id = line.call?;
        let history = self.0.get(&id)?.clone();
        let tool = then
            .policy
            .tools
            .get(line.tool.as_ref()?)
            .map(AsRef::as_ref);
        if tool.is_some_and(|tool: &Tool| tool.read) && history.effect == Effect::Deny {
            return None;
        }
        let is_erased = details.is_none();
        let given = given_inputs(line, details.unwrap_or_default(), tool);
        let mut inputs = then.derive_again(&given, line).unwrap_or(given);
        inputs.amount = line.amount;
        let lack = proposed
            .policy
            .tool_of(&inputs)
            .and_then(|tool| lacking(tool, &inputs));

        let policy = line.policy.clone().unwrap_or_default();
        let mut call = history.into_call(id, index, inputs, policy, line.observed.clone());
        if is_erased {
            call.erased = Erased::Details;
        }
        let lack = if is_erased { None } else { lack };
        Some(Exported { call, lack })
    }
}

/// What the agent gave, and the facts by name.
fn given_inputs(line: &Line, details: FirstDetails, tool: Option<&Tool>) -> Inputs {
    // The record has the account, and not the header that named it.
    let mut headers = BTreeMap::new();
    if let (Some(tool), Some(account)) = (tool, &details.account) {
        let names = tool.account_header_names().into_iter().map(String::from);
        headers.extend(names.zip(account.split(' ').map(String::from)));
    }
    let user = details
        .user
        .map(|id| Value::Map([("sub".into(), Value::Text(id))].into()));
    let facts = details.facts.as_map().into_iter().flatten();
    Inputs {
        agent: line.agent.clone().unwrap_or_default(),
        tool: line.tool.clone().unwrap_or_default(),
        created_at: line.time,
        // A record has only the length of a large part of a call that was denied.
        is_abridged: details.args.as_map().is_none() || details.facts.as_text().is_some(),
        args: details.args,
        facts: facts
            .map(|(name, fact)| (name.clone(), fact.opened()))
            .collect(),
        headers,
        user: user.unwrap_or_default(),
        account: details.account,
        reference: details.reference,
        ..Inputs::default()
    }
}

impl Simulation<'_> {
    /// Works a call out again from its facts by name. That gives back where each was read, which records do not have.
    fn derive_again(&self, given: &Inputs, line: &Line) -> Option<Inputs> {
        if given.is_abridged {
            return None;
        }
        let call = self.parse(given).ok()?.ok()?;
        match self
            .judge(&call, |read| fact_by_name(&given.facts, read, line))
            .ok()?
        {
            Ok(judged) => Some(Arc::unwrap_or_clone(judged.inputs)),
            Err(Unjudged::Invalid { inputs, .. }) => Some(*inputs),
            Err(_) => None,
        }
    }
}

fn fact_by_name(facts: &Map, read: &FactRead, line: &Line) -> Result<Lookup, SimulationError> {
    let fact = &read.fact;
    let value = match (facts.get(&fact.name), read.entry) {
        (Some(Value::List(entries)), Some(place)) => entries.get(place.index),
        (whole, _) => whole,
    };
    let rules = line
        .observed
        .as_ref()
        .map_or(&line.rules, |observed| &observed.rules);
    let was_missing = rules.contains(&format!("facts.{}", fact.name));
    match value {
        Some(Value::Null) if fact.optional || was_missing => Ok(Lookup::NotFound),
        Some(Value::Null) => Ok(Lookup::Failed),
        Some(document) => Ok(Lookup::Found(document.opened())),
        None if was_missing => Ok(Lookup::NotFound),
        None => Err(SimulationError::FactNotStored(fact.name.clone())),
    }
}

/// Something that the tool's policy reads, and that the export does not have for this call.
fn lacking(tool: &Tool, inputs: &Inputs) -> Option<SimulationError> {
    let scope = tool.scope(inputs, inputs.created_at);
    let account_headers = tool.account_header_names();
    for path in tool.paths_read() {
        let is_lacking = match path.split('.').collect::<Vec<_>>()[..] {
            ["user"] | ["user", "sub"] => false,
            ["user", ..] => !inputs.user.is_null(),
            ["call", "headers", name] => !account_headers.contains(name),
            _ => scope
                .lookup(path)
                .is_some_and(|value| value.to_string().contains(MARK)),
        };
        if is_lacking {
            return Some(SimulationError::NotExported(path.into()));
        }
    }
    // The schema reads every argument, and may refuse the mark where it took what was redacted.
    let was_parsed = !inputs.action.is_empty();
    if !was_parsed && inputs.args.to_string().contains(MARK) {
        return Some(SimulationError::NotExported("args".into()));
    }
    None
}
