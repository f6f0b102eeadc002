//! Reads a provider's object as its pack describes.

use crate::{
    domain::{
        call::Notice,
        money::{Money, Units, parse_decimal},
        time::Time,
        wire::Value,
    },
    policy::{
        config::pack::{Conditions, ObjectFields, Settings},
        yaml::List,
    },
};

/// Text, a number or a flag, at a dotted path. An expanded object stands for its id.
pub(super) fn text(object: &Value, path: &str) -> Option<String> {
    match object.at(path.split('.'))? {
        Value::Bool(flag) => Some(flag.to_string()),
        value => value.get("id").unwrap_or(value).as_id().map(String::from),
    }
}

/// Whether the object has one of the allowed values at each path.
pub(super) fn matches(conditions: &Conditions, object: &Value) -> bool {
    conditions
        .iter()
        .all(|(path, allowed)| text(object, path).is_some_and(|text| allowed.contains(&text)))
}

/// What a provider's event or refund tells. `None` if it has no id, or no status rule fits it.
pub(super) fn notice(fields: &ObjectFields, settings: &Settings, object: &Value) -> Option<Notice> {
    let id = first_text(object, &fields.id)?;
    let rule = fields
        .says
        .iter()
        .find(|rule| matches(&rule.r#where, object))?;
    Some(Notice {
        id,
        status: rule.then,
        subject: optional_text(object, &fields.subject),
        amount: amount(fields, settings, object),
        key: optional_text(object, &fields.key),
        created: optional_text(object, &fields.created).and_then(|text| time(&text)),
    })
}

/// The text at the first of these paths that has any.
fn first_text(object: &Value, paths: &List) -> Option<String> {
    paths.items.iter().find_map(|path| text(object, path))
}

fn optional_text(object: &Value, paths: &Option<List>) -> Option<String> {
    first_text(object, paths.as_ref()?)
}

fn amount(fields: &ObjectFields, settings: &Settings, object: &Value) -> Option<Money> {
    let currency = optional_text(object, &fields.currency)?.parse().ok()?;
    let number = parse_decimal(&optional_text(object, &fields.amount)?)?;
    let decimals = settings
        .decimals
        .iter()
        .filter_map(|(code, decimals)| Some((code.parse().ok()?, *decimals)))
        .collect();
    let units = Units {
        major: false,
        decimals,
    };
    let minor = units.minor(number, currency).ok()?;
    Some(Money { minor, currency })
}

/// Providers write a time as seconds since the epoch, or as a date and time.
fn time(text: &str) -> Option<Time> {
    match text.parse::<i64>() {
        Ok(seconds) => Some(Time(seconds.saturating_mul(1000))),
        Err(_) => text.parse().ok(),
    }
}
