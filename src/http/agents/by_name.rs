//! Builds the request for a tool that an agent called by name. That request is what is judged, held and sent.

use super::{AgentRequest, headers};
use crate::{
    domain::{
        call::Refusal,
        wire::{Map, Value, WireError, path, quote},
    },
    gateway::Incoming,
    http::common::invalid,
    policy::{Tool, config::file::Protocol},
};

/// The argument that stands for the gateway's headers. It is never forwarded.
pub(super) const OWN_ARGUMENT: &str = "_tillkeeper";

/// `passes` picks which of the agent's headers are meant for the upstream.
pub(super) fn incoming(
    visit: &AgentRequest,
    name: &str,
    args: Option<Value>,
    passes: fn(&str) -> bool,
) -> Result<Incoming, Refusal> {
    let live = visit.access.live();
    let tool = live
        .policy
        .tools
        .get(name)
        .filter(|tool| visit.access.agent().may_call(name, &tool.action))
        .ok_or_else(Tool::unknown)?;
    let mut args = object(args, "the arguments")?;
    let own = object(args.remove(OWN_ARGUMENT), "`_tillkeeper`")?;

    if !tool.read {
        tool.check_typed(&args)?;
    }
    let mut request = tool.build_request(args)?;
    if tool.upstream.protocol == Protocol::Http {
        let forwarded = headers::forwarded(
            &visit.parts.headers,
            &tool.upstream,
            &request.method,
            &live.config.directory,
        )?;
        request.headers.extend(
            forwarded
                .into_iter()
                .filter(|(name, _)| passes(name) && !name.starts_with("content-")),
        );
    }
    let segments = path::segments(request.path_and_query().0)?;
    let candidates = live
        .policy
        .router
        .find_below(&tool.upstream.name, &request.method, &segments);
    let mut incoming = Incoming {
        named: Some(name.into()),
        ..visit.incoming(candidates.ok_or_else(Tool::unknown)?, request)?
    };

    for (name, value) in own
        .into_iter()
        .filter(|(_, value)| !value.is_null() && value.as_text() != Some(""))
    {
        let (slot, text, max) = match (name.as_str(), value.as_id()) {
            ("key", Some(text)) => (&mut incoming.key, text.into(), headers::NAME_BYTES),
            ("reference", Some(text)) => {
                (&mut incoming.reference, text.into(), headers::NAME_BYTES)
            }
            ("evidence", text) => (
                &mut incoming.evidence,
                text.map_or_else(|| value.to_string(), String::from),
                live.config.bounds.header_bytes,
            ),
            _ => {
                return Err(invalid(format!(
                    "`_tillkeeper` takes the texts `key`, `reference` and `evidence`, not this {}",
                    quote(&name)
                )));
            }
        };
        if text.len() > max {
            return Err(
                WireError::TooLarge(format!("`_tillkeeper.{name}` exceeds {max} bytes")).into(),
            );
        }
        *slot = Some(text);
    }
    Ok(incoming)
}

fn object(value: Option<Value>, what: &str) -> Result<Map, Refusal> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Map(map)) => Ok(map),
        Some(_) => Err(invalid(format!("{what} must be a JSON object"))),
    }
}
