//! The MCP endpoint, for revisions with and without a handshake. It keeps no sessions, so any
//! replica can take any request.

pub(super) mod authorization;
pub(super) mod cors;
mod envelope;
mod fault;
mod results;
mod tasks;
mod tools;
mod transport;

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value as Json, json};

use self::{
    envelope::{Envelope, ResultType},
    fault::Fault,
};
use super::AgentRequest;
use crate::{
    domain::{
        call::Code,
        wire::{Value, mcp, quote, tree_bytes},
    },
    gateway::{Stopped, live_config::Place},
    http::common::{Reply, RequestBody as Body},
    system::cpu::Effort,
};

/// The gateway's own tool, which fetches an earlier call.
pub(super) const GET_CALL: &str = "tillkeeper_get_call";
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
const INSTRUCTIONS: &str = "Calls pass through a policy gateway. One that is held for approval has not run, and runs by \
    itself if people approve it: do not send it again. tillkeeper_get_call gives its result.";
/// Policy reloads, so a list goes stale.
const LIST_TTL_MS: u64 = 3000;

/// Serves one MCP message. Every error is written as JSON-RPC.
pub(super) async fn handle(request: &Arc<AgentRequest>, body: Body, place: Place) -> Reply {
    let mut id = Value::Null;
    match serve(request, body, place, &mut id).await {
        Ok(reply) => reply,
        Err(fault) => record_and_scrub(request, fault).await.reply(&id),
    }
}

async fn serve(
    request: &Arc<AgentRequest>,
    body: Body,
    place: Place,
    id: &mut Value,
) -> Result<Reply, Fault> {
    transport::check(&request.parts, &request.access.live().config.mcp)?;
    let text = request.read_body(body).await?;
    let effort = Effort::of(tree_bytes(&text));
    let read = move |request: &AgentRequest| {
        let mut id = Value::Null;
        (Envelope::read(&text, request, &mut id), id)
    };
    let envelope;
    (envelope, *id) = request.compute(effort, read).await;
    let Some(envelope) = envelope? else {
        return Ok(notification_accepted());
    };
    let is_modern = envelope.client.is_modern;
    let result = match envelope.method.as_str() {
        mcp::CALL => return tools::call(request, envelope, place).await,
        "tasks/get" | "tasks/update" | "tasks/cancel" if is_modern => {
            return tasks::handle(request, envelope).await;
        }
        "tools/list" => list_tools(request, is_modern),
        "server/discover" if is_modern => discover(),
        "initialize" if !is_modern => initialize(envelope.text("protocolVersion")?),
        "ping" if !is_modern => json!({}),
        method => {
            let status = if is_modern { 404 } else { 200 };
            let why = format!("{} is not offered.", quote(method));
            return Err(Fault::new(status, mcp::NO_SUCH_METHOD, why));
        }
    };
    Ok(envelope.reply(ResultType::Complete, &result, None))
}

fn notification_accepted() -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::ACCEPTED;
    reply
}

fn initialize(wanted_version: &str) -> Json {
    let version = if mcp::LEGACY.contains(&wanted_version) {
        wanted_version
    } else {
        mcp::LEGACY[0]
    };
    json!({
        "protocolVersion": version,
        "capabilities": { "tools": {} },
        "serverInfo": mcp::implementation(),
        "instructions": INSTRUCTIONS,
    })
}

fn discover() -> Json {
    json!({
        "supportedVersions": transport::versions(),
        "capabilities": { "tools": {}, "extensions": { TASKS_EXTENSION: {} } },
        "instructions": INSTRUCTIONS,
        "ttlMs": LIST_TTL_MS,
        "cacheScope": "private",
    })
}

fn list_tools(request: &AgentRequest, is_modern: bool) -> Json {
    let tools = tools::list(request);
    if is_modern {
        json!({ "tools": tools, "ttlMs": LIST_TTL_MS, "cacheScope": "private" })
    } else {
        json!({ "tools": tools })
    }
}

/// Records a fault as a refusal, and takes secrets out of its message.
async fn record_and_scrub(request: &AgentRequest, mut fault: Fault) -> Fault {
    let refusal = Code::InvalidRequest.because(fault.message.clone());
    // Clients probe for what a server offers, and that is no refusal.
    let stopped = if fault.is_probe() {
        Stopped::question(refusal)
    } else {
        refusal.into()
    };
    fault.message = request.access.explain(stopped).await.message;
    fault
}
