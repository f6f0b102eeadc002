//! All that policy may read about a call.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{CallId, Cause, Ids};
use crate::domain::{
    compact,
    money::Amount,
    time::Time,
    wire::{Map, Value, graphql::Aliases, quote},
};

/// The tool and the action of an observed call on a route that no tool has. No file can give a tool this name.
pub const UNKNOWN_TOOL: &str = "tillkeeper_unknown";

/// What policy knows about a call: what the agent gave, and what was derived from that.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Inputs {
    #[n(0)]
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(7)]
    pub owner: Option<String>,
    /// Set if the agent came with a signed token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(22), with = "compact::json", skip_if = "Option::is_none")]
    pub bearer: Option<Box<Bearer>>,
    #[n(1)]
    pub tool: String,
    #[n(2)]
    pub action: String,
    #[n(3)]
    pub upstream: String,
    #[serde(default, skip_serializing_if = "Ids::are_the_names")]
    #[cbor(n(19), with = "compact::json", skip_if = "Ids::are_the_names")]
    pub ids: Ids,
    /// Which of its tool's routes it took. Format 1 did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(8)]
    pub route: Option<String>,
    #[n(4)]
    pub read: bool,
    /// Its agent was only observed when it came.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(24), skip_if = "compact::is_false")]
    pub is_observed: bool,
    /// Why no tool would have taken it, if its agent had not been observed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(25)]
    pub misfit: Option<String>,
    #[n(5)]
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(6)]
    pub amount: Option<Amount>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[cbor(n(9), with = "compact::json", skip_if = "Value::is_null")]
    pub args: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(10), skip_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Which field each key of a GraphQL reply will stand for.
    #[serde(default, skip_serializing_if = "Aliases::is_empty")]
    #[cbor(n(26), with = "compact::json", skip_if = "Aliases::is_empty")]
    pub aliases: Aliases,
    /// The idempotency key inside its GraphQL document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(27), with = "compact::json", skip_if = "Option::is_none")]
    pub document_key: Option<DocumentKey>,
    /// Its ids that would pass for card numbers, from the fields that `not_cards` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(28), skip_if = "Vec::is_empty")]
    pub not_cards: Vec<String>,
    /// The verified claims of the signed-in user.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[cbor(n(21), with = "compact::json", skip_if = "Value::is_null")]
    pub user: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(20)]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(11)]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(12)]
    pub customer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(13)]
    pub reference: Option<String>,
    /// The agent's unverified case. Policy never reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(23)]
    pub evidence: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cbor(n(14), with = "compact::json", skip_if = "Map::is_empty")]
    pub facts: Map,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(15), with = "compact::json", skip_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<String, Reading>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cbor(n(16), with = "compact::json", skip_if = "Map::is_empty")]
    pub values: Map,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(17), skip_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The base currency and the rates by which its amount was converted, if it was.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(18), skip_if = "BTreeMap::is_empty")]
    pub rates: BTreeMap<String, String>,
    /// What an answer shows for a placeholder whose value policy redacts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(29), skip_if = "BTreeMap::is_empty")]
    pub redacted: BTreeMap<String, String>,
    /// The placeholders whose values the agent may not learn, after an exclusive denial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(30), skip_if = "Vec::is_empty")]
    pub concealed: Vec<String>,
    /// The call was denied, and its large parts were not kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(31), skip_if = "compact::is_false")]
    pub is_abridged: bool,
    /// What earlier files would have called its subject and its customer, where that differs. Stored calls may be
    /// known only by those.
    #[serde(skip)]
    #[cbor(skip)]
    pub former_subjects: Vec<String>,
    #[serde(skip)]
    #[cbor(skip)]
    pub former_customers: Vec<String>,
    /// Only in a backtest of a provider's refunds: what to add to a value, by name, to take it back to the call's day.
    #[serde(skip)]
    #[cbor(skip)]
    pub added_to_values: BTreeMap<String, i64>,
}

/// Who an agent's signed token was issued to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bearer {
    /// Its `sub`.
    pub subject: String,
    /// A hosted assistant's user may also be an approver. These two say who, whatever the files come to call them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// What the files called them when they asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

/// The key of a GraphQL idempotency directive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentKey {
    pub key: String,
    /// The provider runs this mutation only once for a key.
    pub is_honoured: bool,
}

/// Where a fact was read and how that went, so that a backtest can tell whether it still applies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub source: String,
    pub found: Found,
    pub volatile: Vec<String>,
    /// For a fact with `each`, in the order of its entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemReading>,
}

/// Where one entry of a fact with `each` was read, and how that went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ItemReading {
    pub source: String,
    pub found: Found,
}

impl Reading {
    /// Its source without the name of the upstream or database, which may since have been renamed.
    pub fn place(&self) -> &str {
        Self::place_in(&self.source)
    }

    pub fn place_in(source: &str) -> &str {
        source.split_once(": ").map_or(source, |(_, place)| place)
    }
}

/// How the reading of a fact went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Yes,
    No,
    Unreadable,
}

/// One difference between what people approved and what is true now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub what: String,
    pub was: Value,
    pub now: Value,
}

impl Inputs {
    /// The names that an answer may have in braces.
    pub const PLACEHOLDERS: [&str; 5] = ["amount", "call", "reference", "subject", "customer"];

    /// A copy with nothing in it that may be personal.
    pub fn without_details(&self) -> Self {
        Self {
            agent: self.agent.clone(),
            owner: self.owner.clone(),
            tool: self.tool.clone(),
            action: self.action.clone(),
            upstream: self.upstream.clone(),
            ids: self.ids.clone(),
            concealed: self.concealed.clone(),
            read: self.read,
            is_observed: self.is_observed,
            created_at: self.created_at,
            amount: self.amount,
            rates: self.rates.clone(),
            ..Self::default()
        }
    }

    pub fn token_subject(&self) -> Option<&str> {
        Some(&self.bearer.as_ref()?.subject)
    }

    pub fn is_on_unknown_route(&self) -> bool {
        self.tool == UNKNOWN_TOOL
    }

    /// Denies a call that names an account which is not among those of its agent.
    pub fn check_account(&self, allowed: &[String]) -> Result<(), Arc<Cause>> {
        match &self.account {
            Some(account) if !allowed.contains(account) => {
                let reason = format!("This agent may not act for the account {}.", quote(account));
                Err(Cause::denial("account", reason, None))
            }
            _ => Ok(()),
        }
    }

    pub fn conceals(&self, name: &str) -> bool {
        self.concealed.iter().any(|concealed| concealed == name)
    }

    /// The name under which a fact that was read from `place` is kept here. Of several, `name` itself comes first.
    pub fn fact_read_from(&self, place: &str, name: &str) -> Option<&str> {
        let from_there = self
            .readings
            .iter()
            .filter(|(_, read)| read.place() == place);
        let names = from_there.map(|(known, _)| known.as_str());
        names.max_by_key(|known| *known == name)
    }

    /// How the reading of an entry from `place` went, and that entry. Of several facts, `name` itself comes first.
    pub fn entry_read_from(&self, place: &str, name: &str) -> Option<(Found, Value)> {
        let own = self.readings.get_key_value(name);
        for (fact, reading) in own.into_iter().chain(&self.readings) {
            for (index, item) in reading.items.iter().enumerate() {
                if Reading::place_in(&item.source) != place {
                    continue;
                }
                if let Some(Value::List(entries)) = self.facts.get(fact) {
                    return Some((item.found, entries.get(index)?.opened()));
                }
            }
        }
        None
    }

    fn is_volatile(&self, fact: &str, field: &str) -> bool {
        self.readings
            .get(fact)
            .is_some_and(|reading| reading.volatile.iter().any(|name| name == field))
    }

    /// Whether an approval covers this field of a fact.
    fn is_stable(&self, fact: &str, field: &str) -> bool {
        self.readings.contains_key(fact) && !self.is_volatile(fact, field)
    }

    /// The facts that an approval covers.
    pub fn stable_facts(&self) -> Value {
        self.facts
            .iter()
            .map(|(name, fact)| (name, self.stable_fields(name, fact)))
            .collect()
    }

    fn stable_fields(&self, name: &str, fact: &Value) -> Value {
        if let Value::List(entries) = fact {
            let stable = |entry: &Value| self.stable_fields(name, &entry.opened());
            return Value::List(entries.iter().map(stable).collect());
        }
        let Some(fields) = fact.as_map() else {
            return Value::Null;
        };
        fields
            .iter()
            .filter(|(field, _)| !self.is_volatile(name, field))
            .map(|(field, value)| (field, value.clone()))
            .collect()
    }

    /// How `today` differs. A fact or field that only one of the two policies reads is not a change:
    /// the rules judge it.
    pub fn changes(&self, today: &Self) -> Vec<Change> {
        let mut changes = vec![
            Change {
                what: "amount".into(),
                was: self.amount_as_text(),
                now: today.amount_as_text(),
            },
            Change {
                what: "account".into(),
                was: self.account.as_deref().into(),
                now: today.account.as_deref().into(),
            },
        ];
        for (name, old_fact) in &self.facts {
            let new_name = match self.readings.get(name) {
                Some(reading) if !today.facts.contains_key(name) => {
                    today.fact_read_from(reading.place(), name).unwrap_or(name)
                }
                _ => name,
            };
            let Some(new_fact) = today.facts.get(new_name) else {
                continue;
            };
            let is_covered =
                |field: &str| self.is_stable(name, field) || today.is_stable(new_name, field);
            let what = format!("facts.{name}");
            changes.extend(compare_facts(what, old_fact, new_fact, &is_covered));
        }
        changes.retain(|change| change.was != change.now);
        changes
    }

    fn amount_as_text(&self) -> Value {
        match self.amount {
            Some(amount) => Value::Text(amount.to_string()),
            None => Value::Null,
        }
    }

    /// Replaces an answer's placeholders in one pass, so that a value is never read as another placeholder.
    pub fn render_answer(&self, template: &str, id: CallId, amount: Option<Amount>) -> String {
        let Some((start, rest)) = template.split_once('{') else {
            return template.to_owned();
        };
        let mut text = start.to_owned();
        for piece in rest.split('{') {
            let (name, after) = piece.split_once('}').unwrap_or(("", piece));
            if let Some(value) = self.placeholder(name, id, amount) {
                text.push_str(&value);
            }
            text.push_str(after);
        }
        text
    }

    fn placeholder(&self, name: &str, id: CallId, amount: Option<Amount>) -> Option<String> {
        if self.conceals(name) {
            return None;
        }
        if let Some(redacted) = self.redacted.get(name) {
            return Some(redacted.clone());
        }
        match name {
            "amount" => amount.map(|amount| amount.to_string()),
            "call" => Some(id.to_string()),
            "reference" => self.reference.clone(),
            "subject" => self.subject.clone(),
            "customer" => self.customer.clone(),
            _ => None,
        }
    }
}

/// The covered fields of two readings of one fact, side by side. A fact with `each` is compared entry by entry.
fn compare_facts(
    what: String,
    old: &Value,
    new: &Value,
    is_covered: &dyn Fn(&str) -> bool,
) -> Vec<Change> {
    let mut changes = Vec::new();
    match (old, new) {
        (Value::List(olds), Value::List(news)) if olds.len() == news.len() => {
            for (index, (old, new)) in olds.iter().zip(news).enumerate() {
                let what = format!("{what}[{index}]");
                changes.extend(compare_facts(
                    what,
                    &old.opened(),
                    &new.opened(),
                    is_covered,
                ));
            }
        }
        (Value::List(_), _) | (_, Value::List(_)) => {
            let size = |fact: &Value| match fact {
                Value::List(entries) => Value::Text(format!("a list of {}", entries.len())),
                _ => Value::Null,
            };
            changes.push(Change {
                what,
                was: size(old),
                now: size(new),
            });
        }
        _ => {
            let maps = [old, new].into_iter().filter_map(Value::as_map);
            let fields: BTreeSet<_> = maps.flat_map(Map::keys).collect();
            for field in fields {
                if is_covered(field)
                    && let Some(was) = field_of(old, field)
                    && let Some(now) = field_of(new, field)
                {
                    let what = format!("{what}.{field}");
                    changes.push(Change { what, was, now });
                }
            }
        }
    }
    changes
}

/// One field of a fact. A fact that was not found has null in every field.
fn field_of(fact: &Value, field: &str) -> Option<Value> {
    if fact.is_null() {
        Some(Value::Null)
    } else {
        fact.get(field).cloned()
    }
}
