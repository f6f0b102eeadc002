//! All that policy may read about a call.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::CallId;
use crate::domain::{
    money::Amount,
    time::Time,
    wire::{Map, Value},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    pub tool: String,
    pub action: String,
    pub upstream: String,
    pub read: bool,
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Amount>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub args: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The verified claims of the signed-in user.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub user: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The agent's unverified case. Policy never reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub facts: Map,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<String, Reading>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub values: Map,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// What an answer shows for a placeholder whose value policy redacts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub redacted: BTreeMap<String, String>,
}

/// Where a fact was read and how that went, so that a backtest can tell whether it still applies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub source: String,
    pub found: Found,
    pub volatile: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Yes,
    No,
    Unreadable,
}

/// One difference between what people approved and what holds now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub what: String,
    pub was: Value,
    pub now: Value,
}

impl Inputs {
    pub const PLACEHOLDERS: [&str; 5] = ["amount", "call", "reference", "subject", "customer"];

    /// The same request, with nothing derived yet.
    pub fn as_asked(&self) -> Self {
        Self {
            args: self.args.clone(),
            headers: self.headers.clone(),
            user: self.user.clone(),
            account: self.account.clone(),
            reference: self.reference.clone(),
            evidence: self.evidence.clone(),
            amount: None,
            ..self.without_details()
        }
    }

    pub fn without_details(&self) -> Self {
        Self {
            agent: self.agent.clone(),
            owner: self.owner.clone(),
            tool: self.tool.clone(),
            action: self.action.clone(),
            upstream: self.upstream.clone(),
            read: self.read,
            created_at: self.created_at,
            amount: self.amount,
            ..Self::default()
        }
    }

    fn is_volatile(&self, fact: &str, field: &str) -> bool {
        self.readings
            .get(fact)
            .is_some_and(|reading| reading.volatile.iter().any(|name| name == field))
    }

    /// The facts that an approval covers.
    pub fn stable_facts(&self) -> Value {
        let stable = |name: &str, fact: &Value| match fact.as_map() {
            Some(fields) => fields
                .iter()
                .filter(|(field, _)| !self.is_volatile(name, field))
                .map(|(k, v)| (k, v.clone()))
                .collect(),
            None => Value::Null,
        };
        self.facts
            .iter()
            .map(|(name, fact)| (name, stable(name, fact)))
            .collect()
    }

    /// How `today` differs. A fact or field that only one of the two policies reads is not a change:
    /// the rules judge it.
    pub fn changes(&self, today: &Self) -> Vec<Change> {
        let text = |amount: Option<Amount>| {
            Value::from(amount.map(|amount| amount.to_string()).as_deref())
        };
        let mut pairs = vec![
            ("amount".to_owned(), text(self.amount), text(today.amount)),
            (
                "account".to_owned(),
                self.account.as_deref().into(),
                today.account.as_deref().into(),
            ),
        ];
        for (name, (was, now)) in self
            .facts
            .iter()
            .filter_map(|(name, was)| Some((name, (was, today.facts.get(name)?))))
        {
            let fields: BTreeSet<_> = [was, now]
                .into_iter()
                .filter_map(Value::as_map)
                .flat_map(Map::keys)
                .collect();
            for field in fields {
                let read = |fact: &Value| {
                    if fact.is_null() {
                        Some(Value::Null)
                    } else {
                        fact.get(field).cloned()
                    }
                };
                let binds = |inputs: &Self| {
                    inputs.readings.contains_key(name) && !inputs.is_volatile(name, field)
                };
                if let (Some(was), Some(now), true) =
                    (read(was), read(now), binds(self) || binds(today))
                {
                    pairs.push((format!("facts.{name}.{field}"), was, now));
                }
            }
        }
        pairs
            .into_iter()
            .filter(|(_, was, now)| was != now)
            .map(|(what, was, now)| Change { what, was, now })
            .collect()
    }

    /// Fills an answer's placeholders in one pass, so that a value is never read as another placeholder.
    pub fn render_answer(&self, template: &str, id: CallId) -> String {
        let mut pieces = template.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or(("", piece))) {
            let value = match name {
                _ if self.redacted.contains_key(name) => self.redacted.get(name).cloned(),
                "amount" => self.amount.map(|amount| amount.to_string()),
                "call" => Some(id.to_string()),
                "reference" => self.reference.clone(),
                "subject" => self.subject.clone(),
                "customer" => self.customer.clone(),
                _ => None,
            };
            text.extend([value.as_deref().unwrap_or_default(), rest]);
        }
        text
    }
}
