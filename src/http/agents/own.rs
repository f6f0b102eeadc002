//! The gateway's own routes for agents, under `/_tillkeeper`.

use std::sync::Arc;

use hyper::body::Incoming as Body;
use serde_json::json;

use super::{AgentRequest, by_name, headers, mcp};
use crate::{
    domain::{
        call::{Code, Refusal, State},
        wire::json,
    },
    gateway::{Report, Stopped, live_config::Place},
    http::common::{self, Query, Reply},
    policy::Tool,
};

pub(super) async fn handle(
    visit: &AgentRequest,
    segments: &[String],
    body: Body,
    place: Place,
) -> Result<Reply, Stopped> {
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    let asked = match (visit.parts.method.as_str(), &segments[..]) {
        ("POST", ["tools", name]) => return invoke(visit, name, body, place).await,
        (_, ["mcp"]) => return Ok(Box::pin(mcp::handle(visit, body, place)).await),
        ("GET", ["tools"]) => Ok(tools(visit)),
        ("GET", ["calls"]) => calls(visit).await,
        ("GET", ["calls", id]) => call(visit, id).await,
        ("POST", ["calls", id, "cancel"]) => cancel(visit, id).await,
        _ => Err(Code::NotFound.because(
            "There is no such route. Use POST /_tillkeeper/mcp, GET /_tillkeeper/tools, POST /_tillkeeper/tools/{name}, GET /_tillkeeper/calls, \
             GET /_tillkeeper/calls/{id} or POST /_tillkeeper/calls/{id}/cancel.",
        )),
    };
    asked.map_err(Stopped::question)
}

fn tools(visit: &AgentRequest) -> Reply {
    let describe = |tool: &Arc<Tool>| {
        let mount: String = tool
            .upstream
            .mount
            .iter()
            .map(|segment| format!("/{segment}"))
            .collect();
        let routes: Vec<_> = tool
            .routes
            .iter()
            .filter(|route| route.method != crate::domain::wire::mcp::CALL)
            .map(|route| route.to_string().replacen(' ', &format!(" {mount}"), 1))
            .collect();
        json!({
            "name": tool.name,
            "description": tool.published_description(),
            "action": tool.action,
            "read": tool.read,
            "routes": routes,
            "args": tool.schema.published.schema,
        })
    };
    common::list_reply(
        &visit.access.tools().map(describe).collect::<Vec<_>>(),
        None::<String>,
    )
}

/// For agents with plain function calling.
async fn invoke(
    visit: &AgentRequest,
    name: &str,
    body: Body,
    place: Place,
) -> Result<Reply, Stopped> {
    headers::check(&visit.parts.headers)?;
    Query::parse(visit.parts.uri.query(), &[])?;
    let (text, buffered) = visit.read_body(body).await?;
    let args = (!text.is_empty())
        .then(|| json::parse(&text, visit.access.live().config.bounds.shape))
        .transpose()?;
    let incoming = by_name::incoming(visit, name, args, |_| true)?;
    let report = visit.access.call(incoming, place, buffered).await?;
    let mut reply = match report.provider_reply() {
        Ok(_) => call_reply(200, &report),
        Err(_) if report.state.is_waiting() || report.state == State::Executing => {
            let mut reply = call_reply(202, &report);
            common::set_header(
                &mut reply,
                "location",
                &format!("/_tillkeeper/calls/{}", report.id),
            );
            reply
        }
        Err(failure) => common::error_reply(&failure, None),
    };
    if report.replayed && reply.status() == 200 {
        common::set_header(&mut reply, "tillkeeper-replayed", "true");
    }
    Ok(reply)
}

fn call_reply(status: u16, report: &Report) -> Reply {
    common::about_call(common::json_reply(status, report), report.id, report.state)
}

async fn calls(visit: &AgentRequest) -> Result<Reply, Refusal> {
    let query = Query::parse(visit.parts.uri.query(), &super::CALL_FILTERS)?;
    let (reports, next) = visit.access.calls(query.calls()?).await?;
    Ok(common::list_reply(&reports, next))
}

async fn call(visit: &AgentRequest, id: &str) -> Result<Reply, Refusal> {
    let wait = common::wait(&visit.parts.headers, &visit.access.live().config.bounds);
    let report = visit.access.report(common::call_id(id)?, wait).await?;
    Ok(call_reply(200, &report))
}

async fn cancel(visit: &AgentRequest, id: &str) -> Result<Reply, Refusal> {
    let report = visit.access.cancel(common::call_id(id)?).await?;
    Ok(call_reply(200, &report))
}
