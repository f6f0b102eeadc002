//! Reads and writes JSON-RPC. Only the body decides; headers must agree with it.

use http::{StatusCode, request::Parts};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::{
    domain::{
        call::Refusal,
        wire::{Map, Shape, Value, json, mcp, quote},
    },
    gateway::Report,
    http::{
        agents::{AgentRequest, headers},
        common::{self, Reply, single},
    },
    system::net,
};

pub const TASKS: &str = "io.modelcontextprotocol/tasks";

pub struct Envelope {
    id: Value,
    pub method: String,
    pub params: Map,
    pub modern: bool,
    pub takes_tasks: bool,
}

/// An error of the protocol, rather than of a tool.
pub struct Fault {
    pub status: u16,
    pub code: i64,
    pub message: String,
    pub data: Option<Json>,
}

impl Fault {
    pub fn new(status: u16, code: i64, message: String) -> Self {
        Self {
            status,
            code,
            message,
            data: None,
        }
    }

    pub fn reply(self, id: &Value) -> Reply {
        let mut error = json!({ "code": self.code, "message": self.message });
        self.data.into_iter().for_each(|data| error["data"] = data);
        let mut reply = common::json_reply(
            self.status,
            &json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        );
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

pub fn versions() -> Vec<&'static str> {
    [&[mcp::MODERN], &mcp::LEGACY[..]].concat()
}

pub fn accepted() -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::ACCEPTED;
    reply
}

pub fn check_transport(parts: &Parts) -> Result<(), Fault> {
    let refuse = |status, why: &str| Err(Fault::new(status, mcp::INVALID_REQUEST, why.into()));
    let is_local = |origin: &str| url::Url::parse(origin).is_ok_and(|url| net::is_loopback(&url));
    if single(&parts.headers, "origin")?.is_some_and(|origin| !is_local(origin)) {
        return refuse(403, "A web page may not call this endpoint.");
    }
    if parts.method != "POST" {
        return refuse(
            405,
            "This endpoint takes only POST: it has no streams or sessions.",
        );
    }
    headers::check(&parts.headers)?;
    let media = single(&parts.headers, "content-type")?
        .unwrap_or_default()
        .to_ascii_lowercase()
        .replace([' ', '"'], "");
    match media.strip_prefix("application/json") {
        Some("" | ";charset=utf-8") => Ok(()),
        _ => refuse(415, "Send `application/json`, in UTF-8."),
    }
}

impl Envelope {
    /// `None` for a notification. `id` is set as soon as it is known, so that an error can carry it.
    pub fn read(text: &str, visit: &AgentRequest, id: &mut Value) -> Result<Option<Self>, Fault> {
        let invalid = |why: &str| {
            Fault::new(
                400,
                mcp::INVALID_REQUEST,
                format!("{why} Nothing was sent."),
            )
        };
        let shape = visit.access.live().config.bounds.shape;
        let parsed = json::parse(
            text,
            Shape {
                depth: shape.depth + 2,
                ..shape
            },
        );
        let Value::Map(mut message) = parsed.map_err(|error| Fault {
            code: mcp::PARSE_ERROR,
            ..Refusal::from(error).into()
        })?
        else {
            return Err(invalid("Send one JSON-RPC request; batches are refused."));
        };
        let given = message.remove("id");
        *id = given
            .clone()
            .filter(|id| id.as_id().is_some())
            .unwrap_or_default();
        let (Some(Value::Text(method)), Some("2.0")) = (
            message.remove("method"),
            message.get("jsonrpc").and_then(Value::as_text),
        ) else {
            return Err(invalid("This is not a JSON-RPC 2.0 request."));
        };
        let params = match message.remove("params") {
            _ if given.is_none() && method.starts_with("notifications/") => return Ok(None),
            _ if id.is_null() => {
                return Err(invalid("A request needs an id, as text or a number."));
            }
            None => Map::new(),
            Some(Value::Map(params)) => params,
            Some(_) => return Err(invalid("`params` must be an object.")),
        };
        let mut envelope = Self {
            id: id.clone(),
            method,
            params,
            modern: false,
            takes_tasks: false,
        };
        envelope
            .check_headers(&visit.parts.headers)
            .map(|()| Some(envelope))
    }

    fn check_headers(&mut self, headers: &http::HeaderMap) -> Result<(), Fault> {
        let meta = |key| self.params.get("_meta").and_then(|meta| meta.get(key));
        let (in_body, in_header) = (
            meta(mcp::VERSION_KEY).and_then(Value::as_text),
            single(headers, mcp::VERSION_HEADER)?,
        );
        let version = in_body.or(in_header).unwrap_or(mcp::LEGACY[0]);
        let modern = !mcp::LEGACY.contains(&version);
        let name = mcp::named_by(&self.method).and_then(|key| self.params.get(key)?.as_text());
        for (header, said) in [
            (mcp::VERSION_HEADER, in_body),
            ("mcp-method", Some(&self.method)),
            ("mcp-name", name),
        ] {
            let agrees = |value| mcp::decode_header(value).as_deref() == said;
            if said.is_some()
                && !single(headers, header)?.map_or(
                    in_body.is_none() && version != mcp::MODERN || !modern,
                    agrees,
                )
            {
                return Err(Fault::new(
                    400,
                    mcp::HEADER_MISMATCH,
                    format!("The header `{header}` is missing, or disagrees with the body."),
                ));
            }
        }
        if modern && version != mcp::MODERN {
            let data = Some(json!({ "supported": versions(), "requested": version }));
            return Err(Fault {
                data,
                ..Fault::new(
                    400,
                    mcp::UNSUPPORTED_VERSION,
                    format!("The revision {} is not supported.", quote(version)),
                )
            });
        }
        let capabilities =
            meta(mcp::CAPABILITIES_KEY).filter(|capabilities| capabilities.as_map().is_some());
        if modern && (in_body.is_none() || capabilities.is_none()) {
            return Err(Fault::new(
                400,
                mcp::INVALID_PARAMS,
                "`_meta` must give the revision and the client's capabilities.".into(),
            ));
        }
        if !modern && headers.contains_key(mcp::SESSION_HEADER) {
            return Err(Fault::new(
                404,
                mcp::INVALID_REQUEST,
                "This endpoint gave out no such session. Start again without it.".into(),
            ));
        }
        self.takes_tasks = modern
            && capabilities
                .is_some_and(|capabilities| capabilities.at(["extensions", TASKS]).is_some());
        self.modern = modern;
        Ok(())
    }

    pub fn text(&self, key: &str) -> Result<&str, Fault> {
        let text = self.params.get(key).and_then(Value::as_text);
        text.ok_or_else(|| {
            Fault::new(
                200,
                mcp::INVALID_PARAMS,
                format!("`{key}` is required, as text."),
            )
        })
    }

    pub fn reply(
        &self,
        kind: &'static str,
        result: &impl Serialize,
        about: Option<&Report>,
    ) -> Reply {
        #[derive(Serialize)]
        struct Response<'a, T> {
            jsonrpc: &'static str,
            id: &'a Value,
            result: Marked<'a, T>,
        }
        #[derive(Serialize)]
        struct Marked<'a, T> {
            #[serde(rename = "resultType", skip_serializing_if = "Option::is_none")]
            kind: Option<&'static str>,
            #[serde(rename = "_meta", skip_serializing_if = "serde_json::Map::is_empty")]
            meta: serde_json::Map<String, Json>,
            #[serde(flatten)]
            result: &'a T,
        }
        let server = self.modern.then(|| {
            (
                "io.modelcontextprotocol/serverInfo".into(),
                mcp::implementation(),
            )
        });
        let call = about.map(|report| {
            let Report {
                id,
                state,
                settlement,
                answer,
                ..
            } = report;
            (
                "tillkeeper/call".into(),
                json!({ "id": id, "state": state, "settlement": settlement, "answer": answer }),
            )
        });
        let result = Marked {
            kind: self.modern.then_some(kind),
            meta: server.into_iter().chain(call).collect(),
            result,
        };
        common::json_reply(
            200,
            &Response {
                jsonrpc: "2.0",
                id: &self.id,
                result,
            },
        )
    }
}
