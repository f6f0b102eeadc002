//! The names that expressions see. Only the value that is asked for is converted.

use std::{borrow::Cow, collections::HashMap};

use cel::{
    common::value::{CowVal, Val},
    context::VariableResolver,
    objects::Key,
};

use super::Functions;
use crate::domain::{
    call::Inputs,
    time::Time,
    wire::{Map, Value},
};

pub const CALL_FIELDS: [&str; 9] = [
    "tool",
    "action",
    "upstream",
    "subject",
    "customer",
    "account",
    "reference",
    "created_at",
    "headers",
];

pub struct Scope<'a> {
    pub inputs: &'a Inputs,
    pub now: Time,
    pub reply: Option<&'a Value>,
    /// Reading a field of the reply's body fails, where it would otherwise give null.
    pub body_is_unreadable: bool,
    pub functions: &'a Functions,
}

impl<'a> Scope<'a> {
    /// The value of a dotted name, or `None` if there is no such thing.
    pub fn lookup(&self, path: &str) -> Option<Cow<'a, Value>> {
        let inputs = self.inputs;
        let (root, rest) = path.split_once('.').unwrap_or((path, ""));
        let steps = || rest.split('.').filter(|step| !step.is_empty());
        let within = |map: &'a Map| match steps().next() {
            Some(first) => map.get(first)?.at(steps().skip(1)).map(Cow::Borrowed),
            None => Some(Cow::Owned(Value::Map(map.clone()))),
        };
        let whole = |fields: &[&str]| -> Value {
            fields
                .iter()
                .filter_map(|field| {
                    Some((
                        *field,
                        self.lookup(&format!("{root}.{field}"))?.into_owned(),
                    ))
                })
                .collect()
        };
        let money = inputs.amount.and_then(|amount| amount.exact());
        Some(Cow::Owned(match (root, rest) {
            ("args", _) => return inputs.args.at(steps()).map(Cow::Borrowed),
            ("user", _) => return inputs.user.at(steps()).map(Cow::Borrowed),
            ("facts", _) => return within(&inputs.facts),
            ("values", _) => return within(&inputs.values),
            ("reply", _) if self.body_is_unreadable && rest.starts_with("body.") => return None,
            // Replies come in many shapes, so what one lacks reads as null.
            ("reply", _) => {
                return Some(
                    self.reply?
                        .at(steps())
                        .map_or(Cow::Owned(Value::Null), Cow::Borrowed),
                );
            }
            ("now", "") => Value::Time(self.now),
            ("amount", "") => whole(&["minor", "currency"]),
            ("amount", "minor") => money.map(|money| money.minor).into(),
            ("amount", "currency") => money.map(|money| money.currency.code()).into(),
            ("agent", "") => whole(&["name", "owner"]),
            ("agent", "name") => inputs.agent.as_str().into(),
            ("agent", "owner") => inputs.owner.as_deref().into(),
            ("call", "") => whole(&CALL_FIELDS),
            ("call", "tool") => inputs.tool.as_str().into(),
            ("call", "action") => inputs.action.as_str().into(),
            ("call", "upstream") => inputs.upstream.as_str().into(),
            ("call", "subject") => inputs.subject.as_deref().into(),
            ("call", "customer") => inputs.customer.as_deref().into(),
            ("call", "account") => inputs.account.as_deref().into(),
            ("call", "reference") => inputs.reference.as_deref().into(),
            ("call", "created_at") => Value::Time(inputs.created_at),
            ("call", "headers") => inputs
                .headers
                .iter()
                .map(|(name, value)| (name, value.as_str().into()))
                .collect(),
            ("call", _) => inputs
                .headers
                .get(rest.strip_prefix("headers.")?)
                .map(String::as_str)
                .into(),
            _ => return None,
        }))
    }
}

/// CEL asks for the whole dotted name first, then for ever shorter ones.
impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Box::<dyn Val>::try_from(to_cel(self.lookup(variable)?.as_ref()))
            .ok()
            .map(|value| CowVal::Owned(value as _))
    }
}

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        // Never `uint`: CEL will not add one to an `int`.
        Value::Number(text) => text
            .parse()
            .map(cel::Value::Int)
            .or_else(|_| text.parse().map(cel::Value::Float))
            .unwrap_or(cel::Value::Null),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Map(map) => map
            .iter()
            .map(|(key, item)| (key.as_str(), to_cel(item)))
            .collect::<HashMap<_, _>>()
            .into(),
        Value::Time(time) => cel::Value::Timestamp(time.date_time().fixed_offset()),
        Value::Milliseconds(count) => chrono::Duration::try_milliseconds(*count)
            .map_or(cel::Value::Null, cel::Value::Duration),
    }
}

pub(super) fn from_cel(value: &cel::Value) -> Result<Value, String> {
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => Value::Bool(*flag),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => Value::Number(number.to_string()),
        // The shortest text that reads back the same. Arguments are refused unless that is the text they had.
        cel::Value::Float(number) if number.is_finite() => Value::Number(number.to_string()),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => Value::Time(Time(time.timestamp_millis())),
        cel::Value::Duration(duration) => Value::Milliseconds(duration.num_milliseconds()),
        cel::Value::List(items) => {
            Value::List(items.iter().map(from_cel).collect::<Result<_, _>>()?)
        }
        cel::Value::Map(map) => {
            let entry = |(key, item): (&Key, &cel::Value)| Ok((key.to_string(), from_cel(item)?));
            Value::Map(map.map.iter().map(entry).collect::<Result<_, String>>()?)
        }
        other => return Err(format!("it gave {other:?}, which is not data")),
    })
}
