//! Writes JSON replies: values, pages of a list, and errors.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use serde::Serialize;
use serde_json::Value as Json;

use crate::{
    domain::{
        call::{CallId, Code, State},
        wire::json,
    },
    gateway::Failure,
    policy::config::Pack,
};

/// An HTTP response whose whole body is in memory.
pub type Reply = Response<Full<Bytes>>;

pub fn json_reply(status: u16, value: &impl Serialize) -> Reply {
    let mut reply = Response::new(Full::from(json::write(value)));
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    reply
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    data: Vec<T>,
    /// Pass it as `after` for the next page.
    next: Option<String>,
    /// On a list of calls, if there are others that this person may not see.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

/// One page of a list. `next` is the cursor of the page after it.
pub fn list_reply(data: &[impl Serialize], next: Option<impl ToString>) -> Reply {
    partial_list_reply(data, next, false)
}

pub fn partial_list_reply(
    data: &[impl Serialize],
    next: Option<impl ToString>,
    partial: bool,
) -> Reply {
    json_reply(
        200,
        &Page {
            data: data.iter().collect(),
            next: next.map(|cursor| cursor.to_string()),
            partial,
        },
    )
}

/// Adds a header, unless HTTP does not allow its name or value.
pub fn set_header(reply: &mut Reply, name: &str, value: &str) {
    if let Ok(name) = HeaderName::try_from(name)
        && let Ok(value) = HeaderValue::try_from(value)
    {
        reply.headers_mut().append(name, value);
    }
}

/// Adds the headers that name a call and its state.
pub fn about_call(mut reply: Reply, id: CallId, state: State) -> Reply {
    const CALL: HeaderName = HeaderName::from_static("tillkeeper-call");
    const STATE: HeaderName = HeaderName::from_static("tillkeeper-state");
    let headers = reply.headers_mut();
    if let Ok(id) = HeaderValue::try_from(String::from(id)) {
        headers.append(CALL, id);
    }
    headers.append(STATE, HeaderValue::from_static(state.name()));
    reply
}

/// The body of an error reply.
#[derive(Serialize)]
struct ErrorBody<'a> {
    error: ErrorFields<'a>,
    #[serde(flatten)]
    beside: BTreeMap<&'a String, Json>,
}

#[derive(Serialize)]
struct ErrorFields<'a> {
    #[serde(flatten)]
    failure: &'a Failure,
    #[serde(flatten)]
    provider: Option<&'a BTreeMap<String, String>>,
}

/// The reply for a failure. `pack` adds the fields and the header that its provider's SDKs look for.
pub fn error_reply(failure: &Failure, pack: Option<&Pack>) -> Reply {
    let mut reply = json_reply(failure.status, &error_body(failure, pack));
    if let Some(pack) = pack
        && let Some(name) = &pack.settings.errors.retry_header
    {
        let should_retry = failure.code == Code::Unavailable && !failure.needs_admin;
        set_header(
            &mut reply,
            name,
            if should_retry { "true" } else { "false" },
        );
    }
    match (failure.code, failure.call) {
        (Code::ApprovalRequired, Some(id)) => {
            set_header(&mut reply, "location", &format!("/_tillkeeper/calls/{id}"))
        }
        (Code::RateLimited | Code::Unavailable, _) if !failure.needs_admin => {
            let wait_ms = failure.retry_after.map_or(0, |wait| wait.as_millis());
            set_header(
                &mut reply,
                "retry-after",
                &wait_ms.div_ceil(1000).max(1).to_string(),
            );
        }
        (Code::Unauthenticated, _) => set_header(
            &mut reply,
            "www-authenticate",
            "Bearer realm=\"tillkeeper\"",
        ),
        _ => {}
    }
    match failure.call.zip(failure.state) {
        Some((id, state)) => about_call(reply, id, state),
        None => reply,
    }
}

fn error_body<'a>(failure: &'a Failure, pack: Option<&'a Pack>) -> ErrorBody<'a> {
    let mut provider = None;
    let mut beside = BTreeMap::new();
    if let Some(pack) = pack {
        let shape = &pack.settings.errors;
        provider = Some(if failure.status < 500 {
            &shape.client
        } else {
            &shape.server
        });
        for (name, template) in &shape.beside {
            beside.insert(name, render(template, failure));
        }
    }
    ErrorBody {
        error: ErrorFields { failure, provider },
        beside,
    }
}

/// A pack's template, with each placeholder replaced by that part of the failure.
fn render(template: &Json, failure: &Failure) -> Json {
    match template {
        Json::Array(items) => items.iter().map(|item| render(item, failure)).collect(),
        Json::Object(fields) => fields
            .iter()
            .map(|(name, item)| (name, render(item, failure)))
            .collect(),
        Json::String(text) => match text.as_str() {
            "{status}" => failure.status.into(),
            "{code}" => failure.code.to_string().into(),
            "{message}" => failure.message.as_str().into(),
            _ => template.clone(),
        },
        other => other.clone(),
    }
}
