//! One call: all that a person needs to decide it.

use askama::Template;

use super::{
    Frame, PageResult, download,
    format::{self, Row},
    page,
    session::SignedIn,
};
use crate::{
    domain::{
        call::{Call, State},
        wire::{Shape, Value, json, text::one_line},
    },
    gateway::sign_in::passkeys,
};

const CUSTOMERS_CALLS: usize = 9;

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
    visit: &'a SignedIn,
}

impl Page<'_> {
    fn at(&self, path: &str) -> &Value {
        self.view.at(path.split('.')).unwrap_or(&Value::Null)
    }

    fn text(&self, path: &str) -> String {
        self.at(path).as_id().unwrap_or_default().into()
    }

    fn rows(&self, path: &str) -> Vec<(String, String)> {
        format::rows(self.at(path), "")
    }

    fn changes(&self) -> Vec<[String; 3]> {
        let Value::List(changes) = self.at("changes") else {
            return Vec::new();
        };
        let part = |change: &Value, key| {
            change.get(key).map(|value| {
                one_line(
                    &value
                        .as_id()
                        .map_or_else(|| value.to_string(), String::from),
                )
            })
        };
        changes
            .iter()
            .map(|change| ["what", "was", "now"].map(|key| part(change, key).unwrap_or_default()))
            .collect()
    }

    /// The bytes that will be sent, as HTTP would show them.
    fn request(&self) -> String {
        let query = Some(self.text("request.query"))
            .filter(|query| !query.is_empty())
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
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

    fn result(&self) -> String {
        let body = self.at("result.body");
        body.as_text().map_or_else(
            || serde_json::to_string_pretty(body).unwrap_or_default(),
            String::from,
        )
    }
}

pub(super) async fn show(visit: SignedIn) -> PageResult {
    let call = visit.call(visit.call_id()?).await?;
    let view = visit.view(&call).await?;
    let others = visit.customer_history(&call, CUSTOMERS_CALLS).await?;
    Ok(page(&Page {
        frame: visit
            .frame(if call.state() == State::PendingApproval {
                "Inbox"
            } else {
                "Calls"
            })
            .await?,
        call: &call,
        row: Row::new(&call, &visit),
        view: json::parse(&json::write(&view), Shape::TRUSTED)?,
        others: others
            .iter()
            .filter(|other| other.id != call.id)
            .map(|call| Row::new(call, &visit))
            .collect(),
        has_passkey: passkeys::has_any(&visit.request.gateway, &visit.person.name).await?,
        is_owner: call.is_owned_by(&visit.person.name, &visit.live.config.directory),
        visit: &visit,
    }))
}

pub(super) async fn receipt(visit: SignedIn) -> PageResult {
    let id = visit.call_id()?;
    Ok(download(
        "application/json",
        &format!("{id}.json"),
        json::write(&visit.receipt(id, None).await?).into(),
    ))
}
