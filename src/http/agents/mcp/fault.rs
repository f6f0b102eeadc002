//! Errors of the MCP protocol, as JSON-RPC writes them.

use serde_json::{Value as Json, json};

use crate::{
    domain::{
        call::Refusal,
        wire::{Value, mcp},
    },
    http::common::{self, Reply},
};

/// An error of the protocol. A tool's error is a result instead, so that the model reads it.
pub struct Fault {
    /// The HTTP status.
    pub status: u16,
    /// The JSON-RPC code.
    pub code: i64,
    pub message: String,
    data: Option<Json>,
}

impl Fault {
    pub fn new(status: u16, code: i64, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            data: None,
        }
    }

    pub fn with_data(mut self, data: Json) -> Self {
        self.data = Some(data);
        self
    }

    /// Whether the client only tried something that this server does not offer.
    pub fn is_probe(&self) -> bool {
        self.code == mcp::NO_SUCH_METHOD || self.status == 405
    }

    /// The reply to the request with this id, which is null if it could not be read.
    pub fn reply(self, id: &Value) -> Reply {
        let mut error = json!({ "code": self.code, "message": self.message });
        if let Some(data) = self.data {
            error["data"] = data;
        }
        let response = json!({ "jsonrpc": "2.0", "id": id, "error": error });
        let mut reply = common::json_reply(self.status, &response);
        if self.status == 405 {
            common::set_header(&mut reply, "allow", "POST");
        }
        reply
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.status, mcp::INVALID_REQUEST, refusal.message)
    }
}
