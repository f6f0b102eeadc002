//! Values as they are compared: by what they mean, and not by how the agent spelt them.

use crate::domain::{
    call::{Tag, Tagger},
    money::{Currency, plain_number},
    wire::Value,
};

/// A tag for a list of values, just as they are spelt. Only `7` and `"7"` are one value, since providers differ on how
/// they write an id.
pub(super) fn tag_values(tagger: &Tagger, purpose: &str, within: &str, values: &[Value]) -> Tag {
    let text = |value: &Value| match value.as_id() {
        Some(id) => format!("'{id}"),
        None => value.to_string(),
    };
    let texts: Vec<_> = values.iter().map(text).collect();
    let parts = [within].into_iter().chain(texts.iter().map(String::as_str));
    tagger.tag(purpose, parts)
}

pub(super) fn meanings(values: &[Value]) -> Vec<Value> {
    values.iter().map(meaning).collect()
}

/// One spelling for all the values that would pay the same people the same money. Lists lose their order, and maps
/// what is null or empty.
pub(super) fn meaning(value: &Value) -> Value {
    match value {
        Value::Number(text) => Value::Text(plain_number(text)),
        Value::Text(text) => Value::Text(meaning_of_text(text)),
        Value::List(items) => {
            let mut items = meanings(items);
            items.sort_by_cached_key(Value::to_string);
            Value::List(items)
        }
        Value::Map(map) => {
            let entries = map.iter().map(|(key, item)| (key, meaning(item)));
            entries.filter(|(_, item)| !is_blank(item)).collect()
        }
        Value::Packed(packed) => meaning(&packed.open()).packed(),
        other => other.clone(),
    }
}

/// Other text keeps its case and its leading zeros, since ids may differ in those alone.
fn meaning_of_text(text: &str) -> String {
    if text.len() == 3
        && let Ok(currency) = text.parse::<Currency>()
    {
        currency.code().into()
    } else if text.contains('@') {
        text.trim().to_lowercase()
    } else if text.contains('.') {
        plain_number(text)
    } else {
        text.into()
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Text(text) => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.is_empty(),
        _ => false,
    }
}

/// Whether two requests have the same arguments, however each door wrote them down. Text and order count.
pub fn are_same_arguments(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => plain_number(one) == plain_number(other),
        (Value::List(ours), Value::List(theirs)) => {
            let mut pairs = ours.iter().zip(theirs);
            ours.len() == theirs.len() && pairs.all(|(one, other)| are_same_arguments(one, other))
        }
        (Value::Map(ours), Value::Map(theirs)) => {
            // An argument that is declared and absent is null.
            let is_in_ours =
                |(key, value): (&String, &Value)| value.is_null() || ours.contains_key(key);
            let is_in_theirs = |(key, value)| {
                are_same_arguments(value, theirs.get::<String>(key).unwrap_or(&Value::Null))
            };
            theirs.iter().all(is_in_ours) && ours.iter().all(is_in_theirs)
        }
        _ => one == other,
    }
}
