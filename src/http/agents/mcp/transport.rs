//! What MCP asks of the HTTP request around a message, and which revision the client speaks.
//! Only the body decides; headers must agree with it.

use http::{HeaderMap, request::Parts};
use serde_json::json;

use super::{TASKS_EXTENSION, fault::Fault};
use crate::{
    domain::wire::{Map, Value, mcp, quote},
    http::{agents::headers, common::single},
    policy::config::Mcp,
    system::net,
};

/// What a client speaks, as one request shows it.
pub struct Client {
    /// It speaks the revision with no handshake, rather than one that starts with `initialize`.
    pub is_modern: bool,
    /// It has declared the tasks extension, and so can follow a held call as a task.
    pub takes_tasks: bool,
}

/// Every revision that this endpoint speaks, newest first.
pub fn versions() -> Vec<&'static str> {
    [&[mcp::MODERN], &mcp::LEGACY[..]].concat()
}

/// Refuses anything but a POST of JSON from a program or a known origin, before the body is read.
pub fn check(parts: &Parts, settings: &Mcp) -> Result<(), Fault> {
    let refuse = |status, why: &str| Err(Fault::new(status, mcp::INVALID_REQUEST, why));
    if let Some(origin) = single(&parts.headers, "origin")?
        && !is_loopback(origin)
        && !settings.lists_origin(origin)
    {
        return refuse(
            403,
            "A web page may not call this endpoint, unless its origin is under `mcp.origins`.",
        );
    }
    if parts.method != "POST" {
        return refuse(
            405,
            "This endpoint takes only POST: it has no streams or sessions.",
        );
    }
    headers::check(&parts.headers)?;
    if !single(&parts.headers, "content-type")?.is_some_and(is_utf8_json) {
        return refuse(415, "Send `application/json`, in UTF-8.");
    }
    Ok(())
}

fn is_loopback(origin: &str) -> bool {
    url::Url::parse(origin).is_ok_and(|url| net::is_loopback(&url))
}

fn is_utf8_json(content_type: &str) -> bool {
    let media = content_type.to_ascii_lowercase().replace([' ', '"'], "");
    media == "application/json" || media == "application/json;charset=utf-8"
}

impl Client {
    /// Reads the revision and the capabilities from a request, and checks its headers against its body.
    pub fn read(method: &str, params: &Map, headers: &HeaderMap) -> Result<Self, Fault> {
        let meta = |key| params.get("_meta").and_then(|meta| meta.get(key));
        let version_in_body = meta(mcp::VERSION_KEY).and_then(Value::as_text);
        let version_in_header = single(headers, mcp::VERSION_HEADER)?;
        let version = version_in_body
            .or(version_in_header)
            .unwrap_or(mcp::LEGACY[0]);
        let is_modern = !mcp::LEGACY.contains(&version);

        // An unknown revision that only the header names is refused below, with the known ones.
        let needs_headers = is_modern && (version_in_body.is_some() || version == mcp::MODERN);
        if let Some(version) = version_in_body {
            check_header_agrees(headers, mcp::VERSION_HEADER, version, needs_headers)?;
        }
        check_header_agrees(headers, "mcp-method", method, needs_headers)?;
        if let Some(name) = mcp::named_by(method).and_then(|key| params.get(key)?.as_text()) {
            check_header_agrees(headers, "mcp-name", name, needs_headers)?;
        }

        if !is_modern {
            if headers.contains_key(mcp::SESSION_HEADER) {
                let why = "This endpoint gave out no such session. Start again without it.";
                return Err(Fault::new(404, mcp::INVALID_REQUEST, why));
            }
            return Ok(Self {
                is_modern,
                takes_tasks: false,
            });
        }
        if version != mcp::MODERN {
            let why = format!("The revision {} is not supported.", quote(version));
            let data = json!({ "supported": versions(), "requested": version });
            return Err(Fault::new(400, mcp::UNSUPPORTED_VERSION, why).with_data(data));
        }
        if version_in_body.is_some()
            && let Some(capabilities @ Value::Map(_)) = meta(mcp::CAPABILITIES_KEY)
        {
            return Ok(Self {
                is_modern,
                takes_tasks: capabilities.at(["extensions", TASKS_EXTENSION]).is_some(),
            });
        }
        let why = "`_meta` must give the revision and the client's capabilities.";
        Err(Fault::new(400, mcp::INVALID_PARAMS, why))
    }
}

/// Checks a header that repeats a part of the body.
fn check_header_agrees(
    headers: &HeaderMap,
    header: &str,
    in_body: &str,
    is_required: bool,
) -> Result<(), Fault> {
    let agrees = match single(headers, header)? {
        Some(value) => mcp::decode_header(value).as_deref() == Some(in_body),
        None => !is_required,
    };
    if !agrees {
        let why = format!("The header `{header}` is missing, or disagrees with the body.");
        return Err(Fault::new(400, mcp::HEADER_MISMATCH, why));
    }
    Ok(())
}
