//! Reads a JSON-RPC request, and writes the response to it.

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{fault::Fault, transport::Client};
use crate::{
    domain::{
        call::Refusal,
        wire::{Map, Shape, Value, json, mcp},
    },
    gateway::Report,
    http::{
        agents::AgentRequest,
        common::{self, Reply},
    },
};

/// A tool's arguments lie inside the message and its `params`, which do not count against their depth.
const ENVELOPE_DEPTH: usize = 2;
/// The parameters that are read beside `arguments`, and the bound on each and on the id.
const TEXT_PARAMS: [&str; 3] = ["name", "taskId", "protocolVersion"];
const MAX_TEXT_BYTES: usize = 4096;

/// One JSON-RPC request that has been read and checked.
pub struct Envelope {
    id: Value,
    pub method: String,
    pub params: Map,
    pub client: Client,
}

/// Whether a result is final, or a task to poll. Only modern clients are told.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ResultType {
    Complete,
    Task,
}

#[derive(Serialize)]
struct Response<'a, T> {
    jsonrpc: &'static str,
    id: &'a Value,
    result: ResultWithMeta<'a, T>,
}

#[derive(Serialize)]
struct ResultWithMeta<'a, T> {
    #[serde(rename = "resultType", skip_serializing_if = "Option::is_none")]
    result_type: Option<ResultType>,
    #[serde(rename = "_meta", skip_serializing_if = "serde_json::Map::is_empty")]
    meta: serde_json::Map<String, Json>,
    #[serde(flatten)]
    result: &'a T,
}

impl Envelope {
    /// Reads a message, and gives `None` for a notification. `id` is set as soon as it is known, so
    /// that an error can carry it.
    pub fn read(text: &str, request: &AgentRequest, id: &mut Value) -> Result<Option<Self>, Fault> {
        let mut message = parse_object(text, request.access.live().config.bounds.shape)?;
        let has_id = message.contains_key("id");
        if let Some(given) = message.remove("id")
            && given
                .as_id()
                .is_some_and(|text| text.len() <= MAX_TEXT_BYTES)
        {
            *id = given;
        }
        let is_json_rpc = message.get("jsonrpc").and_then(Value::as_text) == Some("2.0");
        let method = match message.remove("method") {
            Some(Value::Text(method)) if is_json_rpc => method,
            _ => return Err(invalid("This is not a JSON-RPC 2.0 request.")),
        };
        if !has_id && method.starts_with("notifications/") {
            return Ok(None);
        }
        if id.is_null() {
            return Err(invalid("A request needs an id, as text or a number."));
        }
        let params = match message.remove("params") {
            None => Map::new(),
            Some(Value::Map(params)) => params,
            Some(_) => return Err(invalid("`params` must be an object.")),
        };
        let client = Client::read(&method, &params, &request.parts.headers)?;
        // The envelope is kept for as long as its call waits.
        let mut kept = Map::new();
        for (name, value) in params {
            if name == "arguments" {
                kept.insert(name, value.compact());
            } else if value
                .as_text()
                .is_some_and(|text| text.len() <= MAX_TEXT_BYTES)
                && TEXT_PARAMS.contains(&name.as_str())
            {
                kept.insert(name, value);
            }
        }
        Ok(Some(Self {
            id: id.clone(),
            method,
            params: kept,
            client,
        }))
    }

    /// A parameter that must be there, as text.
    pub fn text(&self, key: &str) -> Result<&str, Fault> {
        match self.params.get(key).and_then(Value::as_text) {
            Some(text) => Ok(text),
            None => {
                let why = format!("`{key}` is required, as text.");
                Err(Fault::new(200, mcp::INVALID_PARAMS, why))
            }
        }
    }

    /// The response that carries `result`. If that is about a call, `_meta` says where the call stands.
    pub fn reply(
        &self,
        result_type: ResultType,
        result: &impl Serialize,
        about: Option<&Report>,
    ) -> Reply {
        let mut result = ResultWithMeta {
            result_type: None,
            meta: serde_json::Map::new(),
            result,
        };
        if self.client.is_modern {
            result.result_type = Some(result_type);
            let key = "io.modelcontextprotocol/serverInfo";
            result.meta.insert(key.into(), mcp::implementation());
        }
        if let Some(report) = about {
            let call = json!({
                "id": report.id,
                "state": report.state,
                "settlement": report.settlement,
                "answer": report.answer,
            });
            result.meta.insert("tillkeeper/call".into(), call);
        }
        let response = Response {
            jsonrpc: "2.0",
            id: &self.id,
            result,
        };
        common::json_reply(200, &response)
    }
}

fn parse_object(text: &str, shape: Shape) -> Result<Map, Fault> {
    let shape = Shape {
        depth: shape.depth + ENVELOPE_DEPTH,
        ..shape
    };
    match json::parse(text, shape) {
        Ok(Value::Map(message)) => Ok(message),
        Ok(_) => Err(invalid("Send one JSON-RPC request; batches are refused.")),
        Err(error) => {
            let refusal = Refusal::from(error);
            Err(Fault::new(
                refusal.status,
                mcp::PARSE_ERROR,
                refusal.message,
            ))
        }
    }
}

fn invalid(why: &str) -> Fault {
    Fault::new(
        400,
        mcp::INVALID_REQUEST,
        format!("{why} Nothing was sent."),
    )
}
