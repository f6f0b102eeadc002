//! A call as a tool's result, and as a task.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::GET_CALL;
use crate::{
    domain::{
        call::{CallId, State},
        time::Time,
    },
    gateway::{Failure, Report},
    http::agents::AgentRequest,
    policy::config::file::Protocol,
};

const POLL_MS: u64 = 1000;
const BLOCK_TYPES: [&str; 5] = ["text", "image", "audio", "resource", "resource_link"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult<'a> {
    content: Vec<Block<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Cow<'a, RawValue>>,
    is_error: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Block<'a> {
    Upstreams(&'a RawValue),
    Text {
        r#type: &'static str,
        text: Cow<'a, str>,
    },
}

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Block<'a> {
    Block::Text {
        r#type: "text",
        text: text.into(),
    }
}

fn for_customer<'a>(answer: Option<&String>) -> Option<Block<'a>> {
    answer.map(|answer| text(format!("You may tell the customer: {answer}")))
}

/// Always an error: a client would take anything else for "it ran".
pub fn failure(mut failure: Failure) -> ToolResult<'static> {
    #[derive(Serialize)]
    struct Envelope<'a> {
        error: &'a Failure,
    }
    if let Some(id) = failure.call {
        failure.message = failure.message.replace(
            &format!("GET /_tillkeeper/calls/{id}"),
            &format!("the tool {GET_CALL}"),
        );
    }
    ToolResult {
        structured_content: to_raw_value(&Envelope { error: &failure })
            .ok()
            .map(Cow::Owned),
        content: [text(failure.message)]
            .into_iter()
            .chain(for_customer(failure.answer.as_ref()))
            .collect(),
        is_error: true,
    }
}

pub fn of<'a>(report: &'a Report, visit: &AgentRequest) -> ToolResult<'a> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Parts<'a> {
        #[serde(borrow)]
        content: Option<&'a RawValue>,
        #[serde(borrow)]
        structured_content: Option<&'a RawValue>,
    }
    let reply = match report.provider_reply() {
        Ok(reply) => reply,
        Err(error) => return failure(*error),
    };
    let body = str::from_utf8(reply.body())
        .unwrap_or("The reply is binary. Call this tool over HTTP to get it.");
    let body = body.trim_start_matches('\u{feff}');
    let over_mcp = visit
        .access
        .live()
        .policy
        .tools
        .get(&report.tool)
        .is_some_and(|tool| tool.upstream.protocol == Protocol::Mcp);
    let parts = over_mcp
        .then(|| serde_json::from_str::<Parts<'_>>(body).ok())
        .flatten();
    let (blocks, document) =
        match parts.filter(|parts| parts.content.or(parts.structured_content).is_some()) {
            Some(parts) => (parts.content.and_then(blocks), parts.structured_content),
            None => (None, serde_json::from_str(body).ok()),
        };
    let mut content = blocks.unwrap_or_else(|| vec![text(document.map_or(body, RawValue::get))]);
    if report.state != State::Succeeded && !over_mcp {
        content.push(text(format!(
            "{} failed: the provider answered {}.",
            report.id,
            reply.status()
        )));
    }
    content.extend(for_customer(report.answer.as_ref()));
    ToolResult {
        content,
        structured_content: document
            .filter(|document| document.get().starts_with('{'))
            .map(Cow::Borrowed),
        is_error: report.state != State::Succeeded,
    }
}

/// An upstream's own content, unless redaction has left it in a shape that clients would raise on.
fn blocks(content: &RawValue) -> Option<Vec<Block<'_>>> {
    #[derive(Deserialize)]
    struct Typed<'a> {
        r#type: &'a str,
    }
    let blocks: Vec<&RawValue> = serde_json::from_str(content.get()).ok()?;
    let is_whole = |block: &&RawValue| {
        serde_json::from_str::<Typed<'_>>(block.get())
            .is_ok_and(|block| BLOCK_TYPES.contains(&block.r#type))
    };
    blocks
        .iter()
        .all(is_whole)
        .then(|| blocks.into_iter().map(Block::Upstreams).collect())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task<'a> {
    task_id: CallId,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_message: Option<String>,
    created_at: Time,
    last_updated_at: Time,
    /// Null: a call can always be fetched.
    ttl_ms: Option<u64>,
    poll_interval_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<ToolResult<'a>>,
}

/// `failed` is for errors of the protocol, so a rejection is `completed`, with an error as its result.
pub fn task<'a>(report: &'a Report, visit: &AgentRequest) -> Task<'a> {
    let status = match report.state {
        State::Cancelled => "cancelled",
        state if state.is_open() => "working",
        _ => "completed",
    };
    Task {
        task_id: report.id,
        status,
        status_message: report.provider_reply().err().map(|failure| failure.message),
        created_at: report.created_at,
        last_updated_at: report.updated_at,
        ttl_ms: None,
        poll_interval_ms: POLL_MS,
        result: (status == "completed").then(|| of(report, visit)),
    }
}
