//! The names and shapes of MCP that the agents' listener, the upstreams and the bridge share.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value as Json, json, value::RawValue};

/// The revision with no handshake.
pub const MODERN: &str = "2026-07-28";
/// The revisions that start with `initialize`, newest first.
pub const LEGACY: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const SESSION_HEADER: &str = "mcp-session-id";

/// The method that calls a tool. It is also the method of a stored request to an MCP upstream,
/// since no HTTP request can have it.
pub const CALL: &str = "tools/call";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const NO_SUCH_METHOD: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// A message from a server. Its parts keep their bytes.
#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(default)]
    pub id: Json,
    pub method: Option<String>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    /// The id of the request of ours that this replies to. A message with a method is not a reply.
    pub fn answers(&self) -> Option<u64> {
        if self.method.is_some() {
            return None;
        }
        self.id.as_u64()
    }
}

/// The name and version that the gateway gives to an MCP peer.
pub fn implementation() -> Json {
    json!({ "name": "tillkeeper", "version": env!("CARGO_PKG_VERSION") })
}

/// The parameter that the `Mcp-Name` header mirrors.
pub fn named_by(method: &str) -> Option<&'static str> {
    match method {
        CALL | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => None,
    }
}

/// Writes text as an MCP header value, in base64 if a header could not carry it unchanged.
pub fn encode_header(text: &str) -> String {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if plain && !text.starts_with("=?base64?") {
        text.into()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}

/// Reads what [`encode_header`] writes.
pub fn decode_header(value: &str) -> Option<String> {
    match value
        .strip_prefix("=?base64?")
        .and_then(|rest| rest.strip_suffix("?="))
    {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.into()),
    }
}
