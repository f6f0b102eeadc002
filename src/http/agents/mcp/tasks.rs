//! MCP's tasks extension. A task is a held call, under the same id.

use std::sync::Arc;

use serde_json::json;

use super::{
    TASKS_EXTENSION,
    envelope::{Envelope, ResultType},
    fault::Fault,
    results,
};
use crate::{
    domain::{
        call::{Code, Refusal},
        wire::mcp,
    },
    http::{
        agents::AgentRequest,
        common::{self, Reply},
    },
};

/// Serves `tasks/get`, `tasks/update` and `tasks/cancel`.
pub async fn handle(request: &Arc<AgentRequest>, envelope: Envelope) -> Result<Reply, Fault> {
    if !envelope.client.takes_tasks {
        let data = json!({ "requiredCapabilities": { "extensions": { TASKS_EXTENSION: {} } } });
        let fault = Fault::new(400, mcp::MISSING_CAPABILITY, "Declare the tasks extension.");
        return Err(fault.with_data(data));
    }
    let id = common::call_id(envelope.text("taskId")?).map_err(fault)?;
    request.access.own_call(id).await.map_err(fault)?;

    if envelope.method == "tasks/get" {
        let report = request.access.report(id, None).await.map_err(fault)?;
        let effort = report.effort();
        let write = move |request: &AgentRequest| {
            let task = results::task(&report, request);
            envelope.reply(ResultType::Complete, &task, Some(&report))
        };
        return Ok(request.compute(effort, write).await);
    }
    // The protocol wants a bare acknowledgement, even where it is too late to cancel.
    if envelope.method == "tasks/cancel"
        && let Err(refusal) = request.access.cancel(id).await
        && refusal.code != Code::NotPending
    {
        return Err(fault(refusal));
    }
    Ok(envelope.reply(ResultType::Complete, &json!({}), None))
}

fn fault(refusal: Refusal) -> Fault {
    let code = match refusal.code {
        Code::NotFound => mcp::INVALID_PARAMS,
        _ => mcp::INTERNAL_ERROR,
    };
    Fault::new(200, code, refusal.message)
}
