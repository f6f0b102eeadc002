//! The gateway's own routes for agents, under `/_tillkeeper`.

use std::{sync::Arc, time::Duration};

use hyper::body::Incoming as Body;
use serde_json::json;

use super::{AgentRequest, Ended, by_name, headers, mcp};
use crate::{
    domain::{
        call::{Call, Code, Refusal, State},
        redact::Redactor,
        wire::json,
    },
    gateway::{Report, live_config::Place},
    http::common::{self, Query, Reply},
    policy::{
        Tool,
        admit::{Actor, ReadSet},
    },
    store::CallFilter,
};

pub(super) async fn handle(
    visit: &AgentRequest,
    segments: &[String],
    body: Body,
    place: Place,
) -> Result<Reply, Ended> {
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    let asked = match (visit.parts.method.as_str(), &segments[..]) {
        ("POST", ["tools", name]) => return invoke(visit, name, body, place).await,
        (_, ["mcp"]) => return Ok(Box::pin(mcp::handle(visit, body, place)).await),
        ("GET", ["tools"]) => Ok(tools(visit)),
        ("GET", ["calls"]) => calls(visit).await,
        ("GET", ["calls", id]) => call(visit, id).await,
        ("POST", ["calls", id, "cancel"]) => cancel(visit, id).await.map(|call| call_reply(200, &Report::of(&call, None))),
        _ => Err(Code::NotFound.because(
            "There is no such route. Use POST /_tillkeeper/mcp, GET /_tillkeeper/tools, POST /_tillkeeper/tools/{name}, GET /_tillkeeper/calls, \
             GET /_tillkeeper/calls/{id} or POST /_tillkeeper/calls/{id}/cancel.",
        )),
    };
    asked.map_err(Ended::Inside)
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
        &visit.tools().map(describe).collect::<Vec<_>>(),
        None::<String>,
    )
}

/// For agents with plain function calling.
async fn invoke(
    visit: &AgentRequest,
    name: &str,
    body: Body,
    place: Place,
) -> Result<Reply, Ended> {
    headers::check(&visit.parts.headers)?;
    Query::parse(visit.parts.uri.query(), &[])?;
    let (text, buffered) = visit.read_body(body).await?;
    let args = (!text.is_empty())
        .then(|| json::parse(&text, visit.live.config.bounds.shape))
        .transpose()?;
    let report = visit
        .call(
            by_name::incoming(visit, name, args, |_| true)?,
            (place, buffered),
        )
        .await?;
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

fn may_fetch(visit: &AgentRequest, call: &Call) -> bool {
    call.inputs.agent == visit.agent.name && !call.is_plain_read()
}

async fn calls(visit: &AgentRequest) -> Result<Reply, Refusal> {
    let query = Query::parse(visit.parts.uri.query(), &super::CALL_FILTERS)?;
    let filter = CallFilter {
        agent: Some(visit.agent.name.clone()),
        ..query.calls()?
    };
    let (calls, next) = visit.gateway.store.calls(&filter).await?;
    let own = calls.iter().filter(|call| may_fetch(visit, call));
    Ok(common::list_reply(
        &own.map(|call| Report::of(call, None)).collect::<Vec<_>>(),
        next,
    ))
}

pub(super) async fn own_call(visit: &AgentRequest, id: &str) -> Result<Arc<Call>, Refusal> {
    let id = common::call_id(id)?;
    let call = visit
        .gateway
        .store
        .call(id)
        .await
        .map_err(|error| Refusal {
            sent: None,
            ..error.into()
        })?;
    call.filter(|call| may_fetch(visit, call))
        .ok_or_else(|| Refusal::no_such_call(id))
}

async fn call(visit: &AgentRequest, id: &str) -> Result<Reply, Refusal> {
    let wait = common::wait(&visit.parts.headers, &visit.live.config.bounds);
    let call = visit
        .gateway
        .wait_for_call(own_call(visit, id).await?, wait, Duration::ZERO)
        .await;
    Ok(call_reply(200, &visit.gateway.report(&call).await?))
}

pub(super) async fn cancel(visit: &AgentRequest, id: &str) -> Result<Arc<Call>, Refusal> {
    let id = own_call(visit, id).await?.id;
    let by = Actor::new(
        &visit.agent.name,
        None,
        None,
        Redactor::basic(&visit.live.secrets),
    );
    visit
        .gateway
        .store
        .transact(ReadSet::call(id), move |set| set.cancel(id, &by))
        .await?
}
