//! The MCP door, for both eras. It keeps no sessions, so any replica can take any request.

mod envelope;
mod results;

use std::time::Duration;

use hyper::body::Incoming as Body;
use serde_json::{Value as Json, json};

use self::envelope::{Envelope, Fault, TASKS};
use super::{AgentRequest, by_name};
use crate::{
    domain::{
        call::{Code, Refusal},
        wire::{Value, mcp, quote},
    },
    gateway::{Report, Stopped, live_config::Place},
    http::common::{self, Reply},
    system::body::Buffered,
};

const GET_CALL: &str = "tillkeeper_get_call";
const INSTRUCTIONS: &str = "Calls pass through a policy gateway. One that is held for approval has not run, and runs by \
    itself if people approve it: do not send it again. tillkeeper_get_call gives its result.";
/// Policy reloads, so a list goes stale.
const LIST_TTL_MS: u64 = 3000;

pub(super) async fn handle(visit: &AgentRequest, body: Body, place: Place) -> Reply {
    let mut id = Value::Null;
    let served = async {
        envelope::check_transport(&visit.parts)?;
        let (text, buffered) = visit.read_body(body).await?;
        let Some(mut envelope) = Envelope::read(&text, visit, &mut id)? else {
            return Ok(envelope::accepted());
        };
        let result = match (envelope.method.as_str(), envelope.modern) {
            (mcp::CALL, _) => return call(visit, envelope, place, buffered).await,
            ("initialize", false) => {
                let asked = envelope.text("protocolVersion")?;
                json!({
                    "protocolVersion": mcp::LEGACY.into_iter().find(|known| *known == asked).unwrap_or(mcp::LEGACY[0]),
                    "capabilities": { "tools": {} },
                    "serverInfo": mcp::implementation(),
                    "instructions": INSTRUCTIONS,
                })
            }
            ("server/discover", true) => json!({
                "supportedVersions": envelope::versions(),
                "capabilities": { "tools": {}, "extensions": { TASKS: {} } },
                "instructions": INSTRUCTIONS,
                "ttlMs": LIST_TTL_MS,
                "cacheScope": "private",
            }),
            ("ping", false) => json!({}),
            ("tools/list", false) => json!({ "tools": tools(visit) }),
            ("tools/list", true) => {
                json!({ "tools": tools(visit), "ttlMs": LIST_TTL_MS, "cacheScope": "private" })
            }
            ("tasks/get" | "tasks/update" | "tasks/cancel", true) => {
                return task(visit, &mut envelope).await;
            }
            (method, modern) => {
                let status = if modern { 404 } else { 200 };
                return Err(Fault::new(
                    status,
                    mcp::NO_SUCH_METHOD,
                    format!("{} is not offered.", quote(method)),
                ));
            }
        };
        Ok(envelope.reply("complete", &result, None))
    };
    match served.await {
        Ok(reply) => reply,
        Err(fault) => {
            let refusal = Code::InvalidRequest.because(fault.message.clone());
            // Clients probe for what a server offers, and that is no refusal.
            let is_probe = fault.code == mcp::NO_SUCH_METHOD || fault.status == 405;
            let stopped = if is_probe {
                Stopped::question(refusal)
            } else {
                refusal.into()
            };
            Fault {
                message: visit.access.explain(stopped).await.message,
                ..fault
            }
            .reply(&id)
        }
    }
}

fn tools(visit: &AgentRequest) -> Vec<Json> {
    let own = json!({
        "type": "object",
        "description": "For the gateway. It is not sent to the provider.",
        "properties": {
            "key": { "type": "string", "description": "An idempotency key. A retry with the same key never runs twice." },
            "reference": { "type": "string", "description": "The ticket." },
            "evidence": { "type": "string", "description": "Your case, for a person who may have to approve this." },
        },
    });
    let listed = visit.access.tools().map(|tool| {
        let mut schema = tool.schema.published.schema.clone();
        if !tool.read {
            schema["properties"][by_name::OWN_ARGUMENT] = own.clone();
        }
        let description = tool.published_description().unwrap_or_else(|| tool.name.clone());
        json!({ "name": tool.name, "description": description, "inputSchema": schema, "annotations": { "readOnlyHint": tool.read } })
    });
    let get_call = json!({
        "name": GET_CALL,
        "description": "Get the result of an earlier call, such as one that was held for approval. It runs nothing.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "id": { "type": "string", "description": "The call's id, which starts with call_." },
                "wait": { "type": "integer", "minimum": 0, "description": "Seconds to wait for it to end." },
            },
            "required": ["id"],
        },
        "annotations": { "readOnlyHint": true },
    });
    listed.chain([get_call]).collect()
}

async fn call(
    visit: &AgentRequest,
    mut envelope: Envelope,
    place: Place,
    buffered: Buffered,
) -> Result<Reply, Fault> {
    let (args, name) = (envelope.params.remove("arguments"), envelope.text("name")?);
    let report = match name {
        GET_CALL => get_call(visit, args.unwrap_or_default())
            .await
            .map_err(Stopped::question),
        _ => {
            let passes = |name: &str| {
                !name.starts_with("mcp-")
                    && !["accept", "origin", "last-event-id", "prefer"].contains(&name)
            };
            async {
                visit
                    .access
                    .call(
                        by_name::incoming(visit, name, args, passes)?,
                        place,
                        buffered,
                    )
                    .await
            }
            .await
        }
    };
    Ok(match report {
        Ok(report) if envelope.takes_tasks && report.state.is_waiting() && name != GET_CALL => {
            envelope.reply("task", &results::task(&report, visit), Some(&report))
        }
        Ok(report) => envelope.reply("complete", &results::of(&report, visit), Some(&report)),
        Err(stopped) if stopped.is_unknown_tool() => {
            return Err(Fault::new(
                200,
                mcp::INVALID_PARAMS,
                format!("This agent has no tool {}. Nothing was sent.", quote(name)),
            ));
        }
        // As a result, so that the model reads it and can correct itself.
        Err(stopped) => envelope.reply(
            "complete",
            &results::failure(visit.access.explain(stopped).await),
            None,
        ),
    })
}

async fn get_call(visit: &AgentRequest, args: Value) -> Result<Report, Refusal> {
    let id = args
        .get("id")
        .and_then(Value::as_text)
        .ok_or_else(|| common::invalid("`id` is required"))?;
    let seconds = args.get("wait").and_then(|wait| wait.as_id()?.parse().ok());
    let wait = seconds
        .map(|seconds| Duration::from_secs(seconds).min(visit.access.live().config.bounds.wait));
    visit.access.report(common::call_id(id)?, wait).await
}

/// A task is a held call, under the same id.
async fn task(visit: &AgentRequest, envelope: &mut Envelope) -> Result<Reply, Fault> {
    if !envelope.takes_tasks {
        let data = Some(json!({ "requiredCapabilities": { "extensions": { TASKS: {} } } }));
        return Err(Fault {
            data,
            ..Fault::new(
                400,
                mcp::MISSING_CAPABILITY,
                "Declare the tasks extension.".into(),
            )
        });
    }
    let fault = |refusal: Refusal| {
        Fault::new(
            200,
            if refusal.code == Code::NotFound {
                mcp::INVALID_PARAMS
            } else {
                mcp::INTERNAL_ERROR
            },
            refusal.message,
        )
    };
    let id = common::call_id(envelope.text("taskId")?).map_err(fault)?;
    visit.access.own_call(id).await.map_err(fault)?;
    if envelope.method == "tasks/get" {
        let report = visit.access.report(id, None).await.map_err(fault)?;
        return Ok(envelope.reply("complete", &results::task(&report, visit), Some(&report)));
    }
    // The protocol wants a bare acknowledgement, even where it is too late to cancel.
    if envelope.method == "tasks/cancel"
        && let Err(refusal) = visit.access.cancel(id).await
        && refusal.code != Code::NotPending
    {
        return Err(fault(refusal));
    }
    Ok(envelope.reply("complete", &json!({}), None))
}
