//! `tools/list` and `tools/call`: the agent's tools, and the gateway's own tool that fetches a call.

use std::{sync::Arc, time::Duration};

use serde_json::{Value as Json, json};

use super::{
    GET_CALL,
    envelope::{Envelope, ResultType},
    fault::Fault,
    results,
};
use crate::{
    domain::{
        call::Refusal,
        wire::{Value, mcp, quote},
    },
    gateway::{Report, Stopped, live_config::Place},
    http::{
        agents::{AgentRequest, by_name},
        common::{self, Reply},
    },
    policy::{Tool, config::Agent},
    system::cpu::Effort,
};

/// The tools that this agent may call, and then `tillkeeper_get_call`.
pub fn list(request: &AgentRequest) -> Vec<Json> {
    let mut tools: Vec<_> = request
        .access
        .tools()
        .filter(|tool| tool.can_be_called_by_name())
        .map(|tool| describe(tool, request.access.agent()))
        .collect();
    tools.push(describe_get_call());
    tools
}

fn describe(tool: &Tool, agent: &Agent) -> Json {
    json!({
        "name": tool.name,
        "description": tool.published_description().unwrap_or_else(|| tool.name.clone()),
        "inputSchema": by_name::arguments_schema(tool, agent),
        "annotations": { "readOnlyHint": tool.read },
    })
}

fn describe_get_call() -> Json {
    json!({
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
    })
}

/// Serves `tools/call`. A call that waits becomes a task, for a client that takes those.
pub async fn call(
    request: &Arc<AgentRequest>,
    mut envelope: Envelope,
    place: Place,
) -> Result<Reply, Fault> {
    let args = envelope.params.remove("arguments");
    let name = envelope.text("name")?;
    let called = if name == GET_CALL {
        get_call(request, args).await.map_err(Stopped::question)
    } else {
        call_tool(request, name, args, place).await
    };

    let report = match called {
        Ok(report) => report,
        Err(stopped) if stopped.is_unknown_tool() => {
            let why = format!("This agent has no tool {}. Nothing was sent.", quote(name));
            return Err(Fault::new(200, mcp::INVALID_PARAMS, why));
        }
        // As a result, so that the model reads it and can correct itself.
        Err(stopped) => {
            let result = results::failure(request.access.explain(stopped).await);
            return Ok(envelope.reply(ResultType::Complete, &result, None));
        }
    };
    if envelope.client.takes_tasks && report.state.is_waiting() && name != GET_CALL {
        let task = results::task(&report, request);
        return Ok(envelope.reply(ResultType::Task, &task, Some(&report)));
    }
    let effort = report.effort();
    let write = move |request: &AgentRequest| {
        let result = results::tool_result(&report, request);
        envelope.reply(ResultType::Complete, &result, Some(&report))
    };
    Ok(request.compute(effort, write).await)
}

async fn call_tool(
    request: &Arc<AgentRequest>,
    name: &str,
    args: Option<Value>,
    place: Place,
) -> Result<Report, Stopped> {
    let name = name.to_owned();
    let effort = Effort::of(args.as_ref().map_or(0, Value::tree_bytes));
    let build =
        move |request: &AgentRequest| by_name::incoming(request, &name, args, is_for_upstream);
    let incoming = request.compute(effort, build).await?;
    request.access.call(incoming, place).await
}

/// The other headers are about the MCP exchange between the agent and the gateway.
fn is_for_upstream(header: &str) -> bool {
    !header.starts_with("mcp-")
        && !["accept", "origin", "last-event-id", "prefer"].contains(&header)
}

async fn get_call(request: &AgentRequest, args: Option<Value>) -> Result<Report, Refusal> {
    let args = args.unwrap_or(Value::Null);
    let Some(id) = args.get("id").and_then(Value::as_text) else {
        return Err(common::invalid("`id` is required"));
    };
    let max_wait = request.access.live().config.bounds.wait;
    let seconds = args.get("wait").and_then(|wait| wait.as_id()?.parse().ok());
    let wait = seconds.map(|seconds| Duration::from_secs(seconds).min(max_wait));
    let id = common::call_id(id)?;
    drop(args);
    request.access.report(id, wait).await
}
