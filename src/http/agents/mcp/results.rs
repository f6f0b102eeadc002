//! Writes a call in MCP's terms: as a tool's result, and as a task.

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

/// The result of `tools/call`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult<'a> {
    content: Vec<Block<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Cow<'a, RawValue>>,
    is_error: bool,
}

/// One piece of a result's content.
#[derive(Serialize)]
#[serde(untagged)]
enum Block<'a> {
    /// As an MCP upstream wrote it.
    FromUpstream(&'a RawValue),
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

fn for_customer(answer: &str) -> Block<'static> {
    text(format!("You may tell the customer: {answer}"))
}

/// A failure as a result. It is always an error: a client would take anything else for "it ran".
pub fn failure(mut failure: Failure) -> ToolResult<'static> {
    #[derive(Serialize)]
    struct ErrorDocument<'a> {
        error: &'a Failure,
    }
    if let Some(id) = failure.call {
        failure.message = failure.message.replace(
            &format!("GET /_tillkeeper/calls/{id}"),
            &format!("the tool {GET_CALL}"),
        );
    }
    let document = to_raw_value(&ErrorDocument { error: &failure }).ok();
    let content = match &failure.answer {
        Some(answer) => vec![text(failure.message), for_customer(answer)],
        None => vec![text(failure.message)],
    };
    ToolResult {
        content,
        structured_content: document.map(Cow::Owned),
        is_error: true,
    }
}

/// A call as a result: the provider's reply, or the failure that stands in for one.
pub fn tool_result<'a>(report: &'a Report, request: &AgentRequest) -> ToolResult<'a> {
    let reply = match report.provider_reply() {
        Ok(reply) => reply,
        Err(error) => return failure(*error),
    };
    let body = str::from_utf8(reply.body())
        .unwrap_or("The reply is binary. Call this tool over HTTP to get it.");
    let body = body.trim_start_matches('\u{feff}');
    let policy = &request.access.live().policy;
    let tool = policy
        .tools
        .get(policy.identities.tools.name(&report.tool_id, &report.tool));
    let is_from_mcp = tool.is_some_and(|tool| tool.upstream.protocol == Protocol::Mcp);

    let mut result = if is_from_mcp {
        from_mcp_body(body)
    } else {
        from_plain_body(body)
    };
    result.is_error = report.state != State::Succeeded;
    if result.is_error && !is_from_mcp {
        result.content.push(text(format!(
            "{} failed: the provider answered {}.",
            report.id,
            reply.status()
        )));
    }
    if let Some(answer) = &report.answer {
        result.content.push(for_customer(answer));
    }
    result
}

fn from_plain_body(body: &str) -> ToolResult<'_> {
    from_parts(body, None, serde_json::from_str(body).ok())
}

/// An MCP upstream's reply is a tool's result already, so its parts are passed on.
fn from_mcp_body(body: &str) -> ToolResult<'_> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Parts<'a> {
        #[serde(borrow)]
        content: Option<&'a RawValue>,
        #[serde(borrow)]
        structured_content: Option<&'a RawValue>,
    }
    match serde_json::from_str::<Parts<'_>>(body) {
        Ok(parts) if parts.content.is_some() || parts.structured_content.is_some() => {
            let blocks = parts.content.and_then(upstream_blocks);
            from_parts(body, blocks, parts.structured_content)
        }
        _ => from_plain_body(body),
    }
}

/// Without `blocks`, the content is the JSON `document` as text, or else the whole `body`.
fn from_parts<'a>(
    body: &'a str,
    blocks: Option<Vec<Block<'a>>>,
    document: Option<&'a RawValue>,
) -> ToolResult<'a> {
    let content = match blocks {
        Some(blocks) => blocks,
        None => vec![text(document.map_or(body, RawValue::get))],
    };
    let object = document.filter(|document| document.get().starts_with('{'));
    ToolResult {
        content,
        structured_content: object.map(Cow::Borrowed),
        is_error: false,
    }
}

/// An upstream's own content, unless redaction has left it in a shape that clients would raise on.
fn upstream_blocks(content: &RawValue) -> Option<Vec<Block<'_>>> {
    let blocks: Vec<&RawValue> = serde_json::from_str(content.get()).ok()?;
    if !blocks.iter().all(|block| has_known_type(block)) {
        return None;
    }
    Some(blocks.into_iter().map(Block::FromUpstream).collect())
}

fn has_known_type(block: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Typed<'a> {
        r#type: &'a str,
    }
    serde_json::from_str::<Typed<'_>>(block.get())
        .is_ok_and(|block| BLOCK_TYPES.contains(&block.r#type))
}

/// A call that a client polls, in the shape of MCP's tasks extension.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task<'a> {
    task_id: CallId,
    status: TaskStatus,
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

/// MCP's `failed` is for errors of the protocol, so a rejection is `completed`, with an error as its result.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum TaskStatus {
    Working,
    Completed,
    Cancelled,
}

/// A call as a task. It carries its result once it has completed.
pub fn task<'a>(report: &'a Report, request: &AgentRequest) -> Task<'a> {
    let status = match report.state {
        State::Cancelled => TaskStatus::Cancelled,
        state if state.is_open() => TaskStatus::Working,
        _ => TaskStatus::Completed,
    };
    let result = match status {
        TaskStatus::Completed => Some(tool_result(report, request)),
        TaskStatus::Working | TaskStatus::Cancelled => None,
    };
    Task {
        task_id: report.id,
        status,
        status_message: report.provider_reply().err().map(|failure| failure.message),
        created_at: report.created_at,
        last_updated_at: report.updated_at,
        ttl_ms: None,
        poll_interval_ms: POLL_MS,
        result,
    }
}
