//! The gateway's own routes for agents, under `/_tillkeeper`.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{AgentRequest, CALL_FILTERS, by_name, headers, mcp, openapi};
use crate::{
    domain::{
        call::{Code, Refusal, State},
        wire::{self, json},
    },
    gateway::{Report, Stopped, live_config::Place},
    http::common::{self, Query, Reply, RequestBody as Body},
    policy::Tool,
    system::cpu::Effort,
};

const NO_SUCH_ROUTE: &str = "There is no such route. Use POST /_tillkeeper/mcp, \
    GET /_tillkeeper/openapi.json, GET /_tillkeeper/tools, POST /_tillkeeper/tools/{name}, GET /_tillkeeper/calls, \
    GET /_tillkeeper/calls/{id} or POST /_tillkeeper/calls/{id}/cancel.";

/// Routes a request by the `segments` of its path that follow `/_tillkeeper`.
pub(super) async fn handle(
    request: &Arc<AgentRequest>,
    segments: &[String],
    body: Body,
    place: Place,
) -> Result<Reply, Stopped> {
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    match (request.parts.method.as_str(), &segments[..]) {
        (_, ["mcp"]) => Ok(Box::pin(mcp::handle(request, body, place)).await),
        ("GET", ["openapi.json"]) => {
            Ok(common::json_reply(200, &openapi::document(&request.access)))
        }
        ("GET", ["tools"]) => Ok(list_tools(request)),
        ("POST", ["tools", name]) => call_tool(request, name, body, place).await,
        ("GET", ["calls"]) => list_calls(request).await.map_err(Stopped::question),
        ("GET", ["calls", id]) => show_call(request, id).await.map_err(Stopped::question),
        ("POST", ["calls", id, "cancel"]) => {
            cancel_call(request, id).await.map_err(Stopped::question)
        }
        _ => Err(Stopped::question(Code::NotFound.because(NO_SUCH_ROUTE))),
    }
}

fn list_tools(request: &AgentRequest) -> Reply {
    let tools: Vec<_> = request.access.tools().map(|tool| describe(tool)).collect();
    common::list_reply(&tools, None::<String>)
}

fn describe(tool: &Tool) -> Json {
    let mount: String = tool
        .upstream
        .mount
        .iter()
        .map(|segment| format!("/{segment}"))
        .collect();
    // A route reads `POST /refunds`, and the agent reaches it at `POST /mount/refunds`.
    let routes: Vec<_> = tool
        .routes
        .iter()
        .filter(|route| route.method != wire::mcp::CALL)
        .map(|route| route.to_string().replacen(' ', &format!(" {mount}"), 1))
        .collect();
    let mut described = json!({
        "name": tool.name,
        "description": tool.published_description(),
        "action": tool.action,
        "read": tool.read,
        "routes": routes,
        "args": tool.schema.published.schema,
    });
    if let Some(graphql) = &tool.graphql {
        described["graphql"] =
            json!({ graphql.kind.name(): graphql.field, "by_name": tool.can_be_called_by_name() });
    }
    described
}

/// Calls a tool by name with JSON arguments, for agents with plain function calling.
async fn call_tool(
    request: &Arc<AgentRequest>,
    name: &str,
    body: Body,
    place: Place,
) -> Result<Reply, Stopped> {
    headers::check(&request.parts.headers)?;
    Query::parse(request.parts.uri.query(), &[])?;
    let text = request.read_body(body).await?;
    let name = name.to_owned();
    let effort = Effort::of(wire::tree_bytes(&text));
    let read = move |request: &AgentRequest| {
        let mut args = None;
        if !text.is_empty() {
            args = Some(json::parse(
                &text,
                request.access.live().config.bounds.shape,
            )?);
        }
        by_name::incoming(request, &name, args, |_| true)
    };
    let incoming = request.compute(effort, read).await?;
    let report = request.access.call(incoming, place).await?;
    Ok(request
        .compute(report.effort(), move |_| tool_reply(&report))
        .await)
}

/// 200 with the provider's reply, 202 for a call that has not ended, or else an error.
fn tool_reply(report: &Report) -> Reply {
    if report.state.is_waiting() || report.state == State::Executing {
        let mut reply = call_reply(202, report);
        let location = format!("/_tillkeeper/calls/{}", report.id);
        common::set_header(&mut reply, "location", &location);
        return reply;
    }
    let mut reply = match report.provider_reply() {
        Ok(_) => call_reply(200, report),
        Err(failure) => common::error_reply(&failure, None),
    };
    if report.replayed && reply.status() == 200 {
        common::set_header(&mut reply, "tillkeeper-replayed", "true");
    }
    reply
}

fn call_reply(status: u16, report: &Report) -> Reply {
    common::about_call(common::json_reply(status, report), report.id, report.state)
}

async fn list_calls(request: &AgentRequest) -> Result<Reply, Refusal> {
    let query = Query::parse(request.parts.uri.query(), &CALL_FILTERS)?;
    let (reports, next) = request.access.calls(query.calls()?).await?;
    Ok(common::list_reply(&reports, next))
}

async fn show_call(request: &Arc<AgentRequest>, id: &str) -> Result<Reply, Refusal> {
    let wait = common::wait(&request.parts.headers, &request.access.live().config.bounds);
    let report = request.access.report(common::call_id(id)?, wait).await?;
    Ok(request
        .compute(report.effort(), move |_| call_reply(200, &report))
        .await)
}

async fn cancel_call(request: &AgentRequest, id: &str) -> Result<Reply, Refusal> {
    let report = request.access.cancel(common::call_id(id)?).await?;
    Ok(call_reply(200, &report))
}
