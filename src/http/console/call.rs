//! One call: all that a person needs to decide it.

use std::collections::BTreeMap;

use askama::Template;
use serde_json::value::RawValue;

use super::{Frame, PageResult, download, format, page, row::Row, session::SignedIn};
use crate::{
    domain::{
        call::{Call, State},
        wire::{Value, json, text::one_line},
    },
    gateway::sign_in::passkeys,
};

/// How many of the customer's latest calls are read, this one among them.
const CUSTOMER_HISTORY: usize = 9;
/// A part of the call that would take more memory than this is shown as JSON, not field by field.
const MAX_PART_BYTES: usize = 4 << 20;

#[derive(Template)]
#[template(path = "call.html")]
struct Page<'a> {
    frame: Frame,
    call: &'a Call,
    row: Row,
    /// As the API shows it, and so with card numbers and secrets hidden.
    view: Value,
    others: Vec<Row>,
    has_passkey: bool,
    is_owner: bool,
    session: &'a SignedIn,
}

/// One thing that changed after a call was approved.
struct Change {
    what: String,
    was: String,
    now: String,
}

impl Page<'_> {
    /// The part of the view at a dotted path, or null.
    fn at(&self, path: &str) -> &Value {
        self.view.at(path.split('.')).unwrap_or(&Value::Null)
    }

    /// The text or number at a dotted path. It is empty if there is none.
    fn text(&self, path: &str) -> String {
        self.at(path).as_id().unwrap_or_default().into()
    }

    fn rows(&self, path: &str) -> Vec<(String, String)> {
        format::rows(self.at(path), "")
    }

    fn changes(&self) -> Vec<Change> {
        let Value::List(changes) = self.at("changes") else {
            return Vec::new();
        };
        let changes = changes.iter().map(|change| Change {
            what: field_as_line(change, "what"),
            was: field_as_line(change, "was"),
            now: field_as_line(change, "now"),
        });
        changes.collect()
    }

    /// The bytes that will be sent, as HTTP would show them.
    fn request(&self) -> String {
        let mut query = self.text("request.query");
        if !query.is_empty() {
            query.insert(0, '?');
        }
        let headers: String = self
            .rows("request.headers")
            .iter()
            .map(|(name, value)| format!("{name}: {value}\n"))
            .collect();
        format!(
            "{} {}{}{query}\n{headers}\n{}",
            self.text("request.method"),
            self.call.url,
            self.text("request.path"),
            self.text("request.body")
        )
    }

    /// The body of the provider's reply. JSON is indented.
    fn result(&self) -> serde_json::Result<String> {
        match self.at("result.body") {
            Value::Text(text) => Ok(text.clone()),
            document => serde_json::to_string_pretty(document),
        }
    }
}

/// The API's view of a call, as a document for the page to read from.
fn read_back(view: &str) -> Value {
    // The text was written just now, from a struct.
    let parts: BTreeMap<String, &RawValue> = serde_json::from_str(view).unwrap_or_default();
    let read = |raw: &RawValue| Value::read_within(raw.get(), MAX_PART_BYTES).unwrap_or_default();
    parts
        .into_iter()
        .map(|(name, raw)| (name, read(raw)))
        .collect()
}

fn field_as_line(object: &Value, key: &str) -> String {
    match object.part([key]).as_deref() {
        Some(Value::Text(text) | Value::Number(text)) => one_line(text),
        Some(other) => one_line(&other.to_string()),
        None => String::new(),
    }
}

pub(super) async fn show(session: SignedIn) -> PageResult {
    let call = session.call(session.call_id()?).await?;
    let view = session.view(&call).await?;
    let history = session.customer_history(&call, CUSTOMER_HISTORY).await?;
    let section = match call.state() {
        State::PendingApproval => "Inbox",
        _ => "Calls",
    };
    let person = &session.person.name;
    Ok(page(&Page {
        frame: session.frame(section).await?,
        call: &call,
        row: Row::new(&call, &session),
        view: read_back(&json::write(&view)),
        others: history
            .iter()
            .filter(|other| other.id != call.id)
            .map(|other| Row::new(other, &session))
            .collect(),
        has_passkey: passkeys::has_any(&session.request.gateway, person).await?,
        is_owner: call.is_owned_by(person, &*session.live),
        session: &session,
    }))
}

pub(super) async fn receipt(session: SignedIn) -> PageResult {
    let id = session.call_id()?;
    let receipt = json::write(&session.receipt(id, None).await?);
    Ok(download(
        "application/json",
        &format!("{id}.json"),
        receipt.into(),
    ))
}
