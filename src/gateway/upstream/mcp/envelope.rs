//! Reads the JSON-RPC response to a tool call as if an HTTP API had given it.

use serde::{Deserialize, de::IgnoredAny};

use super::{Exchange, Reply};
use crate::domain::wire::mcp::{self, Message};

/// The fields of a result or an error that say how the call went.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signs {
    result_type: Option<String>,
    is_error: Option<bool>,
    task: Option<IgnoredAny>,
    code: Option<i64>,
}

/// What a JSON-RPC response carries: its `error` if it has one, or else its `result`.
struct Payload<'a> {
    is_rpc_error: bool,
    text: &'a str,
    signs: Signs,
}

impl<'a> Payload<'a> {
    /// `None` if the body is not the response to `id`.
    fn read(body: &'a [u8], id: u64) -> Option<Self> {
        let message = Message::read(body)?;
        if message.answers() != Some(id) {
            return None;
        }
        let text = message.error.or(message.result)?.get();
        Some(Self {
            is_rpc_error: message.error.is_some(),
            text,
            signs: serde_json::from_str(text).ok()?,
        })
    }

    /// The status that an HTTP API would have given. `None` if the tool has not finished.
    fn status(&self) -> Option<u16> {
        let signs = &self.signs;
        if self.is_rpc_error {
            return Some(error_status(signs.code));
        }
        let is_complete = signs
            .result_type
            .as_ref()
            .is_none_or(|kind| kind == "complete");
        if signs.task.is_some() || !is_complete {
            return None;
        }
        if signs.is_error == Some(true) {
            return Some(422);
        }
        Some(200)
    }
}

fn error_status(code: Option<i64>) -> u16 {
    match code {
        // Only these are raised before a tool runs.
        Some(mcp::PARSE_ERROR | -32601..=-32600 | -32022..=-32020) => 400,
        // Some servers also raise this when a tool has run, and its result fails their own schema.
        Some(mcp::INVALID_PARAMS) => 422,
        _ => 500,
    }
}

/// Takes off the envelope, and gives what was inside the status that an HTTP API would have.
pub(super) fn open(reply: Reply, id: u64) -> Exchange {
    const UNREADABLE: &str = "its answer is too large, or is not a JSON-RPC response";
    if reply.status >= 300 {
        return Exchange::Answered(reply);
    }
    let Ok(body) = reply.decoded() else {
        return Exchange::Unknown(UNREADABLE.into());
    };
    let Some(payload) = Payload::read(&body, id) else {
        return Exchange::Unknown(UNREADABLE.into());
    };
    let Some(status) = payload.status() else {
        return Exchange::Unknown(
            "it started a task or asked for input, so it may still act".into(),
        );
    };
    Exchange::Answered(reply.narrowed(status, body.slice_ref(payload.text.as_bytes())))
}

/// Whether the reply's body is the JSON-RPC response to `id`.
pub(super) fn responds_to(reply: &Reply, id: u64) -> bool {
    let Ok(body) = reply.decoded() else {
        return false;
    };
    Message::read(&body).is_some_and(|message| message.answers() == Some(id))
}
