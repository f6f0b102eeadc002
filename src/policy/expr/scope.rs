//! The names that expressions see. Only the value that is asked for is converted.

use std::{borrow::Cow, collections::HashMap};

use super::Functions;
use crate::domain::{
    call::Inputs,
    time::Time,
    wire::{Map, Value},
};

/// The fields of `call` that an expression can read.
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

/// All that an expression can read while it runs for one call.
pub struct Scope<'a> {
    pub inputs: &'a Inputs,
    pub now: Time,
    /// A pack's expressions know it as `object`.
    pub reply: Option<&'a Value>,
    /// Reading the reply's body, or any field of it, fails. No guard such as `has` then passes it for one without the field.
    pub body_is_unreadable: bool,
    /// Set while one entry of a fact with `each` is located.
    pub item: Option<&'a Value>,
    pub functions: &'a Functions,
}

impl<'a> Scope<'a> {
    /// The value of a dotted name, or `None` if there is no such thing.
    pub fn lookup(&self, path: &str) -> Option<Cow<'a, Value>> {
        let inputs = self.inputs;
        let (root, rest) = path.split_once('.').unwrap_or((path, ""));
        let money = inputs.amount.and_then(|amount| amount.exact());
        Some(Cow::Owned(match (root, rest) {
            ("args", _) => return inputs.args.part(steps(rest)),
            ("user", _) => return inputs.user.part(steps(rest)),
            ("facts", _) => return lookup_in(&inputs.facts, rest),
            ("values", _) => return lookup_in(&inputs.values, rest),
            ("item", _) => return self.item?.part(steps(rest)),
            ("vars", _) => self.functions.globals.var(rest)?,
            ("calendar", _) => self.functions.globals.calendar_field(rest, self.now)?,
            ("reply", _)
                if self.body_is_unreadable && matches!(steps(rest).next(), None | Some("body")) =>
            {
                return None;
            }
            // Replies come in many shapes, so what one lacks reads as null.
            ("reply" | "object", _) => match self.reply?.at(steps(rest)) {
                Some(value) => return Some(Cow::Borrowed(value)),
                None => Value::Null,
            },
            ("now", "") => Value::Time(self.now),
            ("amount", "") => self.whole(root, &["minor", "currency"]),
            ("amount", "minor") => money.map(|money| money.minor).into(),
            ("amount", "currency") => money.map(|money| money.currency.code()).into(),
            ("agent", "") => self.whole(root, &["name", "owner"]),
            ("agent", "name") => inputs.agent.as_str().into(),
            ("agent", "owner") => inputs.owner.as_deref().into(),
            ("call", "") => self.whole(root, &CALL_FIELDS),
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

    /// How much packed text a lookup of this name has to go through.
    pub(super) fn packed_bytes_on_way_to(&self, path: &str) -> usize {
        let mut steps = steps(path);
        let mut value = match steps.next() {
            Some("args") => Some(&self.inputs.args),
            Some("facts") => steps.next().and_then(|name| self.inputs.facts.get(name)),
            Some("values") => steps.next().and_then(|name| self.inputs.values.get(name)),
            _ => None,
        };
        for step in steps {
            match value {
                Some(Value::Packed(packed)) => return packed.text().len(),
                Some(outer) => value = outer.get(step),
                None => break,
            }
        }
        0
    }

    /// A map of these fields of `root`, for an expression that reads it whole.
    fn whole(&self, root: &str, fields: &[&str]) -> Value {
        let mut map = Map::new();
        for field in fields {
            if let Some(value) = self.lookup(&format!("{root}.{field}")) {
                map.insert((*field).to_owned(), value.into_owned());
            }
        }
        Value::Map(map)
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('.').filter(|step| !step.is_empty())
}

/// The value at a dotted path in `map`. An empty path gives the whole map.
fn lookup_in<'a>(map: &'a Map, path: &str) -> Option<Cow<'a, Value>> {
    let mut steps = steps(path);
    match steps.next() {
        Some(first) => map.get(first)?.part(steps),
        None => Some(Cow::Owned(Value::Map(map.clone()))),
    }
}

pub(super) fn to_cel(value: &Value) -> cel::Value {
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
        Value::Packed(packed) => to_cel(&packed.open()),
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

/// An expression gave something that JSON cannot carry, such as bytes or infinity.
#[derive(Debug, thiserror::Error)]
#[error("it gave {0}, which is not data")]
pub(super) struct NotData(String);

pub(super) fn from_cel(value: &cel::Value) -> Result<Value, NotData> {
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
            let mut entries = Map::new();
            for (key, item) in map.map.iter() {
                entries.insert(key.to_string(), from_cel(item)?);
            }
            Value::Map(entries)
        }
        other => return Err(NotData(format!("{other:?}"))),
    })
}
