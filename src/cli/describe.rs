//! A call from the control API, as text for people.

use super::output::{Sheet, table};
use crate::domain::wire::Value;

/// The field at a dotted path. Null is empty, and text has no quotes.
pub fn text(value: &Value, path: &str) -> String {
    plain(value.at(path.split('.')).unwrap_or(&Value::Null))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Text(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn items<'v>(value: &'v Value, key: &str) -> &'v [Value] {
    if let Some(Value::List(items)) = value.get(key) {
        items
    } else {
        &[]
    }
}

fn joined(value: &Value, key: &str, between: &str) -> String {
    items(value, key)
        .iter()
        .map(plain)
        .collect::<Vec<_>>()
        .join(between)
}

fn entries<'v>(value: &'v Value, path: &str) -> impl Iterator<Item = (&'v String, &'v Value)> {
    value
        .at(path.split('.'))
        .and_then(Value::as_map)
        .into_iter()
        .flatten()
}

/// `columns` are headings and paths.
pub fn list<const N: usize>(page: &Value, columns: [(&str, &str); N], none: &str) -> String {
    if items(page, "data").is_empty() {
        return none.into();
    }
    let cell = |item: &Value, path| {
        if item
            .get(path)
            .is_some_and(|cell| matches!(cell, Value::List(_)))
        {
            joined(item, path, ", ")
        } else {
            text(item, path)
        }
    };
    let rows = items(page, "data")
        .iter()
        .map(|item| columns.map(|(_, path)| cell(item, path)));
    let more = page
        .get("next")
        .and_then(Value::as_text)
        .map(|next| format!("There are more: add `--after {next}`."));
    table(
        [columns.map(|(heading, _)| heading.to_owned())]
            .into_iter()
            .chain(rows),
    ) + &more.unwrap_or_default()
}

/// What is still needed, one requirement a line.
pub fn needs(call: &Value) -> impl Iterator<Item = String> {
    items(call, "requirements").iter().map(|needed| {
        let signed = Some(joined(needed, "signed", ", ")).filter(|people| !people.is_empty());
        let met = if needed.get("met") == Some(&Value::Bool(true)) {
            ", met"
        } else {
            ""
        };
        let who = format!(
            "{} of {}",
            text(needed, "quorum"),
            joined(needed, "roles", " or ")
        );
        let who = if needed.get("passkey").is_some() {
            who + ", by passkey"
        } else {
            who
        };
        format!(
            "{who} ({}): signed by {}{met}",
            text(needed, "rule"),
            signed.as_deref().unwrap_or("nobody")
        )
    })
}

pub fn call(call: &Value) -> String {
    let (mut sheet, field) = (Sheet::default(), |path| text(call, path));
    for (label, path) in [
        ("Call", "id"),
        ("State", "state"),
        ("Settlement", "settlement"),
        ("Amount", "amount.text"),
    ] {
        sheet.add(label, field(path));
    }
    if call.get("frozen").is_some() {
        sheet.add("Frozen", "it waits for a freeze to be lifted");
    }
    sheet.add(
        "Asked",
        format!(
            "{} by {}, at {}",
            field("tool"),
            field("agent"),
            field("created_at")
        ),
    );
    for (label, path) in [
        ("User", "user.sub"),
        ("Subject", "subject"),
        ("Customer", "customer"),
        ("Account", "account"),
        ("Reference", "reference"),
    ] {
        sheet.add(label, field(path));
    }
    sheet.add("Rules", joined(call, "rules", ", "));
    items(call, "reasons")
        .iter()
        .for_each(|reason| sheet.add("Reason", plain(reason)));
    entries(call, "notes")
        .for_each(|(rule, note)| sheet.add("Note", format!("{rule}: {}", plain(note))));
    needs(call).for_each(|line| sheet.add("Needs", line));
    for change in items(call, "changes") {
        let value = |key| change.get(key).unwrap_or(&Value::Null);
        sheet.add(
            "Changed",
            format!(
                "{} was {}, and is now {}",
                text(change, "what"),
                value("was"),
                value("now")
            ),
        );
    }
    if call.get("request").is_none_or(Value::is_null) {
        sheet.add("Request", "erased under `retention`");
    } else {
        let query = Some(field("request.query"))
            .filter(|query| !query.is_empty())
            .map(|query| format!("?{query}"));
        sheet.add(
            "Request",
            format!(
                "{} {}{}{}",
                field("request.method"),
                field("url"),
                field("request.path"),
                query.unwrap_or_default()
            ),
        );
        entries(call, "request.headers")
            .for_each(|(name, value)| sheet.add("Request", format!("{name}: {}", plain(value))));
        sheet.add("Body", field("request.body"));
    }
    let given = entries(call, "args").filter(|(_, value)| !value.is_null());
    given.for_each(|(name, value)| sheet.add("Arguments", format!("{name} = {value}")));
    entries(call, "facts")
        .filter(|(_, fact)| !fact.is_null())
        .for_each(|(name, fact)| sheet.add("Facts", format!("{name} = {fact}")));
    for limit in items(call, "limits") {
        let total = serde_json::from_str::<crate::domain::money::Sums>(&text(limit, "total"))
            .unwrap_or_default();
        let above = if limit.get("exceeded") == Some(&Value::Bool(true)) {
            "; this call goes above it"
        } else {
            ""
        };
        sheet.add(
            "Limits",
            format!(
                "{}: earlier calls {}, for {total}{above}",
                text(limit, "name"),
                text(limit, "count")
            ),
        );
    }
    if call
        .get("evidence")
        .is_some_and(|evidence| !evidence.is_null())
    {
        sheet.add(
            "Evidence",
            format!("(the agent's words, unverified) {}", field("evidence.text")),
        );
    }
    sheet.add(
        "Result",
        format!(
            "{} {}{}",
            field("result.status"),
            field("result.body"),
            field("result.withheld")
        )
        .trim(),
    );
    for (label, path) in [
        ("Answer", "answer"),
        ("Upstream key", "upstream_key"),
        ("Provider's id", "provider_id"),
        ("Renews", "renews"),
        ("Renewed as", "renewed_as"),
        ("Next try", "retry_at"),
    ] {
        sheet.add(label, field(path));
    }
    for event in items(call, "history") {
        let comment = event
            .get("comment")
            .map(|comment| format!(": {}", plain(comment)))
            .unwrap_or_default();
        sheet.add(
            "History",
            format!(
                "{} {} ({}){comment}",
                text(event, "time"),
                text(event, "event"),
                text(event, "actor")
            ),
        );
    }
    if field("state") == "pending_approval" {
        sheet.add("Expires", field("expires_at"));
    }
    sheet.add("Digest", field("digest"));
    sheet.finish()
}
