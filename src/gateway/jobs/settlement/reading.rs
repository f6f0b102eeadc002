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

pub(super) fn matches(conditions: &Conditions, object: &Value) -> bool {
    conditions
        .iter()
        .all(|(path, allowed)| text(object, path).is_some_and(|text| allowed.contains(&text)))
}

/// `None` if it has no id, or says nothing of interest.
pub(super) fn notice(
    reading: &ObjectFields,
    settings: &Settings,
    object: &Value,
) -> Option<Notice> {
    let first = |paths: &List| paths.items.iter().find_map(|path| text(object, path));
    let optional = |paths: &Option<List>| paths.as_ref().and_then(first);
    let amount = || {
        let currency = optional(&reading.currency)?.parse().ok()?;
        let decimals = settings
            .decimals
            .iter()
            .filter_map(|(code, decimals)| Some((code.parse().ok()?, *decimals)))
            .collect();
        let minor = Units {
            major: false,
            decimals,
        }
        .minor(parse_decimal(&optional(&reading.amount)?)?, currency)
        .ok()?;
        Some(Money { minor, currency })
    };
    let time = |text: String| {
        text.parse::<i64>()
            .ok()
            .map(|seconds| Time(seconds.saturating_mul(1000)))
            .or(text.parse().ok())
    };
    Some(Notice {
        id: first(&reading.id)?,
        status: reading
            .says
            .iter()
            .find(|saying| matches(&saying.r#where, object))?
            .then,
        subject: optional(&reading.subject),
        amount: amount(),
        key: optional(&reading.key),
        created: optional(&reading.created).and_then(time),
    })
}
