//! A call from the control API, as text for people.

use super::output::{Sheet, table};
use crate::domain::{money::Sums, wire::Value};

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

/// The list under `key`, which is empty if there is none.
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

/// A page of the API as a table, or `none` if it is empty. Each column is a heading and a path.
pub fn list<const N: usize>(page: &Value, columns: [(&str, &str); N], none: &str) -> String {
    let data = items(page, "data");
    if data.is_empty() {
        return none.into();
    }
    let mut rows = vec![columns.map(|(heading, _)| heading.to_owned())];
    for item in data {
        rows.push(columns.map(|(_, path)| cell(item, path)));
    }
    let mut listing = table(rows);
    if let Some(next) = page.get("next").and_then(Value::as_text) {
        listing += &format!("There are more: add `--after {next}`.");
    }
    listing
}

fn cell(item: &Value, path: &str) -> String {
    match item.get(path) {
        Some(Value::List(_)) => joined(item, path, ", "),
        _ => text(item, path),
    }
}

fn is_true(value: &Value, key: &str) -> bool {
    value.get(key) == Some(&Value::Bool(true))
}

fn has(value: &Value, key: &str) -> bool {
    value.get(key).is_some_and(|field| !field.is_null())
}

/// What is needed, one requirement a line.
pub fn needs(call: &Value) -> impl Iterator<Item = String> {
    items(call, "requirements")
        .iter()
        .map(|needed| requirement(needed, call))
}

/// The same, without those that are met.
pub fn still_needs(call: &Value) -> impl Iterator<Item = String> {
    let unmet = items(call, "requirements")
        .iter()
        .filter(|needed| !is_true(needed, "met"));
    unmet.map(|needed| requirement(needed, call))
}

fn requirement(needed: &Value, call: &Value) -> String {
    let quorum = text(needed, "quorum");
    let roles = joined(needed, "roles", " or ");
    let passkey = if needed.get("passkey").is_some() {
        ", by passkey"
    } else {
        ""
    };
    let mut rule = text(needed, "rule");
    if has(needed, "stage") {
        rule += &format!(", stage {}", text(needed, "stage"));
    }
    let signers: Vec<_> = items(needed, "signed")
        .iter()
        .map(|person| signer(person, call))
        .collect();
    let signed = if signers.is_empty() {
        "nobody".into()
    } else {
        signers.join(", ")
    };
    let mut line = format!("{quorum} of {roles}{passkey} ({rule}): signed by {signed}");
    if is_true(needed, "met") {
        line += ", met";
    } else if has(needed, "stage")
        && !is_true(needed, "open")
        && text(call, "state") == "pending_approval"
    {
        line += "; not its turn";
    }
    if let Some(escalate) = needed.get("escalate")
        && has(needed, "escalates_at")
    {
        line += &format!(
            "; {} may sign from {}",
            joined(escalate, "roles", " or "),
            text(needed, "escalates_at")
        );
    }
    line
}

fn signer(person: &Value, call: &Value) -> String {
    let mut signatures = items(call, "signatures").iter();
    match signatures.rfind(|given| given.get("person") == Some(person)) {
        Some(given) => plain(person) + &capacity(given),
        None => plain(person),
    }
}

/// What follows the name of whoever gave a signature or caused an event.
fn capacity(act: &Value) -> String {
    let mut words = String::new();
    if has(act, "on_behalf_of") {
        words += &format!(" for {}", text(act, "on_behalf_of"));
    }
    if has(act, "via") {
        words += &format!(" via {}", text(act, "via"));
    }
    words
}

/// Everything about one call, as labelled lines.
pub fn call(call: &Value) -> String {
    let mut sheet = Sheet::default();
    add_summary(&mut sheet, call);
    add_decision(&mut sheet, call);
    add_request(&mut sheet, call);
    add_inputs(&mut sheet, call);
    add_result(&mut sheet, call);
    add_history(&mut sheet, call);
    if text(call, "state") == "pending_approval" {
        sheet.add("Expires", text(call, "expires_at"));
    }
    sheet.add("Digest", text(call, "digest"));
    sheet.finish()
}

fn add_summary(sheet: &mut Sheet, call: &Value) {
    sheet.add("Call", text(call, "id"));
    sheet.add("State", text(call, "state"));
    sheet.add("Settlement", text(call, "settlement"));
    sheet.add("Amount", text(call, "amount.text"));
    sheet.add("Suggested", text(call, "suggested.text"));
    if call.get("frozen").is_some() {
        sheet.add("Frozen", "it waits for a freeze to be lifted");
    } else {
        sheet.add("Waits", text(call, "waits_because"));
    }
    let tool = text(call, "tool");
    let agent = text(call, "agent");
    let created_at = text(call, "created_at");
    sheet.add("Asked", format!("{tool} by {agent}, at {created_at}"));
    sheet.add("User", text(call, "user.sub"));
    sheet.add("Identity", text(call, "token_subject"));
    sheet.add("Subject", text(call, "subject"));
    sheet.add("Customer", text(call, "customer"));
    sheet.add("Account", text(call, "account"));
    sheet.add("Reference", text(call, "reference"));
}

fn add_decision(sheet: &mut Sheet, call: &Value) {
    sheet.add("Rules", joined(call, "rules", ", "));
    if let Some(observed) = call.get("observed") {
        let why = joined(observed, "rules", ", ") + &text(call, "misfit");
        sheet.add("If enforced", format!("{}: {why}", text(observed, "would")));
    }
    for reason in items(call, "reasons") {
        sheet.add("Reason", plain(reason));
    }
    for (rule, note) in entries(call, "notes") {
        sheet.add("Note", format!("{rule}: {}", plain(note)));
    }
    for line in needs(call) {
        sheet.add("Needs", line);
    }
    for change in items(call, "changes") {
        let what = text(change, "what");
        let was = change.get("was").unwrap_or(&Value::Null);
        let now = change.get("now").unwrap_or(&Value::Null);
        sheet.add("Changed", format!("{what} was {was}, and is now {now}"));
    }
}

fn add_request(sheet: &mut Sheet, call: &Value) {
    if !has(call, "request") {
        sheet.add("Request", "erased, under `retention` or with its customer");
        return;
    }
    let method = text(call, "request.method");
    let url = text(call, "url");
    let path = text(call, "request.path");
    let query = text(call, "request.query");
    let mark = if query.is_empty() { "" } else { "?" };
    sheet.add("Request", format!("{method} {url}{path}{mark}{query}"));
    for (name, value) in entries(call, "request.headers") {
        sheet.add("Request", format!("{name}: {}", plain(value)));
    }
    sheet.add("Body", text(call, "request.body"));
}

/// Adds what the call is judged on: arguments, facts, limits and evidence.
fn add_inputs(sheet: &mut Sheet, call: &Value) {
    for (label, path) in [("Arguments", "args"), ("Facts", "facts")] {
        for (name, value) in entries(call, path) {
            if !value.is_null() {
                sheet.add(label, format!("{name} = {value}"));
            }
        }
    }
    for limit in items(call, "limits") {
        let name = text(limit, "name");
        let count = text(limit, "count");
        let total: Sums = serde_json::from_str(&text(limit, "total")).unwrap_or_default();
        let above = if is_true(limit, "exceeded") {
            "; this call goes above it"
        } else {
            ""
        };
        sheet.add(
            "Limits",
            format!("{name}: earlier calls {count}, for {total}{above}"),
        );
    }
    if has(call, "evidence") {
        let evidence = text(call, "evidence.text");
        sheet.add(
            "Evidence",
            format!("(the agent's words, unverified) {evidence}"),
        );
    }
}

fn add_result(sheet: &mut Sheet, call: &Value) {
    let status = text(call, "result.status");
    let body = text(call, "result.body");
    let withheld = text(call, "result.withheld");
    sheet.add("Result", format!("{status} {body}{withheld}").trim());
    sheet.add("Answer", text(call, "answer"));
    sheet.add("Upstream key", text(call, "upstream_key"));
    sheet.add("Provider's id", text(call, "provider_id"));
    sheet.add("Renews", text(call, "renews"));
    sheet.add("Renewed as", text(call, "renewed_as"));
    sheet.add("Next try", text(call, "retry_at"));
}

fn add_history(sheet: &mut Sheet, call: &Value) {
    for event in items(call, "history") {
        let time = text(event, "time");
        let name = text(event, "event");
        let actor = text(event, "actor") + &capacity(event);
        let mut line = format!("{time} {name} ({actor})");
        if let Some(comment) = event.get("comment") {
            line += &format!(": {}", plain(comment));
        }
        sheet.add("History", line);
    }
}
