//! Builds the request for a tool that an agent called by name. That request is what is judged, held and sent.

use serde_json::{Value as Json, json};

use super::{AgentRequest, headers};
use crate::{
    domain::{
        call::Refusal,
        time::Time,
        wire::{Map, Value, WireError, path, quote},
    },
    gateway::{Incoming, RefusedIds, Stopped},
    http::common::{self, invalid},
    policy::{
        Tool,
        config::{Agent, Bounds, file::Protocol},
    },
};

/// The argument that stands for the gateway's headers. It is never forwarded.
const GATEWAY_ARGUMENT: &str = "_tillkeeper";

/// The arguments of a tool as this agent is shown them, with the gateway's own for a write.
pub(super) fn arguments_schema(tool: &Tool, agent: &Agent) -> Json {
    let mut schema = tool.schema.published.schema.clone();
    if tool.read {
        return schema;
    }
    let mut own = json!({
        "type": "object",
        "description": "For the gateway. It is not sent to the provider.",
        "properties": {
            "key": {
                "type": "string",
                "description": "An idempotency key. A retry with the same key never runs twice.",
            },
            "reference": { "type": "string", "description": "The ticket." },
            "evidence": {
                "type": "string",
                "description": "Your case, for a person who may have to approve this.",
            },
        },
    });
    if agent.callbacks.is_some() {
        own["properties"]["callback"] = json!({
            "type": "string",
            "description": "A URL that is told the result if the call has to wait. Give only one that you were given for this conversation.",
        });
    }
    schema["properties"][GATEWAY_ARGUMENT] = own;
    schema
}

/// The call that an agent means by a tool's name and its arguments. `is_for_upstream` picks, by
/// name, which of the agent's headers may be forwarded.
pub(super) fn incoming(
    request: &AgentRequest,
    name: &str,
    args: Option<Value>,
    is_for_upstream: fn(&str) -> bool,
) -> Result<Incoming, Stopped> {
    let live = request.access.live();
    let agent = request.access.agent();
    let tool = live.policy.tools.get(name).ok_or_else(Tool::unknown)?;
    let is_observed = agent.is_observed_at(&tool.upstream.name, Time::now());
    if !is_observed && !agent.may_call(name, &tool.action) {
        return Err(Tool::unknown().into());
    }
    if !tool.can_be_called_by_name() {
        return Err(
            invalid("this tool has no `document`, so it is called only at its route").into(),
        );
    }
    // Packed first, so that the checks below never have two trees of a large request.
    let mut args = object(args.map(Value::compact), "the arguments")?;
    let gateway_fields = object(args.remove(GATEWAY_ARGUMENT), "`_tillkeeper`")?;

    let mut outgoing = if tool.read {
        tool.build_request(args)?
    } else {
        let reference = match gateway_fields.get("reference") {
            Some(given) => given.as_id(),
            None => common::single(&request.parts.headers, "tillkeeper-reference")?,
        };
        let ids = RefusedIds::new(tool, Some(&args), reference);
        let build = || -> Result<_, Refusal> {
            tool.check_typed(&args, is_observed)?;
            Ok(tool.build_request(args)?)
        };
        build().map_err(|refusal| Stopped::with_ids(refusal, ids))?
    };
    if tool.upstream.protocol == Protocol::Http {
        let forwarded = headers::forwarded(
            &request.parts.headers,
            &tool.upstream,
            &outgoing.method,
            live,
        )?;
        // The agent's `content-*` headers describe its own body, which is not the one that is sent.
        outgoing.headers.extend(
            forwarded
                .into_iter()
                .filter(|(name, _)| is_for_upstream(name) && !name.starts_with("content-")),
        );
    }

    let (path, _) = outgoing.path_and_query();
    let segments = path::segments(path)?;
    let candidates = live
        .policy
        .router
        .find_below(&tool.upstream.name, &outgoing.method, &segments)
        .ok_or_else(Tool::unknown)?;
    let mut incoming = request.incoming(candidates, outgoing)?;
    incoming.named = Some(name.into());
    for (field, value) in gateway_fields {
        set_gateway_field(&mut incoming, &field, &value, &live.config.bounds)?;
    }
    incoming.add_document_key(tool, &request.access.agent().name);
    Ok(incoming)
}

/// Applies one field of `_tillkeeper`, in place of the header that means the same.
fn set_gateway_field(
    incoming: &mut Incoming,
    field: &str,
    value: &Value,
    bounds: &Bounds,
) -> Result<(), Refusal> {
    if value.is_null() || value.as_text() == Some("") {
        return Ok(());
    }
    let within = |text: String, max_bytes: usize| {
        if text.len() > max_bytes {
            let why = format!("`_tillkeeper.{field}` exceeds {max_bytes} bytes");
            return Err(WireError::TooLarge(why));
        }
        Ok(text)
    };
    match (field, value.as_id()) {
        ("key", Some(text)) => incoming.key = Some(within(text.into(), headers::SHORT_TEXT_BYTES)?),
        ("reference", Some(text)) => {
            incoming.reference = Some(within(text.into(), headers::SHORT_TEXT_BYTES)?);
        }
        ("evidence", Some(text)) => {
            incoming.evidence = Some(within(text.into(), bounds.header_bytes)?)
        }
        ("evidence", None) => {
            incoming.evidence = Some(within(value.to_string(), bounds.header_bytes)?)
        }
        ("callback", Some(url)) => {
            // A model writes the arguments, and must not turn the news away from its own conversation.
            if incoming.callback.as_deref().is_some_and(|own| own != url) {
                return Err(invalid("it has two different callbacks"));
            }
            incoming.callback = Some(url.into());
        }
        _ => {
            return Err(invalid(format!(
                "`_tillkeeper` takes the texts `key`, `reference`, `evidence` and `callback`, not this {}",
                quote(field)
            )));
        }
    }
    Ok(())
}

fn object(value: Option<Value>, what: &str) -> Result<Map, Refusal> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Map(map)) => Ok(map),
        Some(Value::Packed(packed)) => object(Some(packed.open()), what),
        Some(_) => Err(invalid(format!("{what} must be a JSON object"))),
    }
}
