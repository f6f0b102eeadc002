//! The agents' listener. It only translates: an HTTP request in, the gateway's report out.
//!
//! A request is for a provider's own path (`proxy`), for a route under `/_tillkeeper`
//! (`gateway_routes` and `mcp`), or is a provider's event (`webhook`). Only events, and what
//! an MCP client asks before it has a token, are served with none.

mod by_name;
mod gateway_routes;
mod headers;
mod mcp;
mod openapi;
mod proxy;
mod webhook;

use std::{sync::Arc, time::Duration};

use http::{Method, Version, header, request::Parts};
use http_body_util::Full;

use self::mcp::{authorization, cors};
use crate::{
    domain::{
        call::{Refusal, Request},
        wire::{WireError, path},
    },
    gateway::{AgentAccess, Gateway, Incoming, Stopped, live_config::LiveConfig},
    http::common::{self, Reply, RequestBody as Body},
    policy::{
        Tool,
        config::{MCP_PATH, Pack},
    },
    system::{cpu::Effort, telemetry},
};

/// The query parameters that narrow an agent's list of its calls.
pub const CALL_FILTERS: [&str; 5] = ["state", "tool", "reference", "limit", "after"];
/// The first segment of every path that the gateway serves itself.
const GATEWAY_PREFIX: &str = "_tillkeeper";

/// One HTTP request from a known agent.
struct AgentRequest {
    access: AgentAccess,
    parts: Parts,
}

/// Serves one request on the agents' listener. Every refusal becomes a reply here.
pub async fn handle(gateway: Arc<Gateway>, request: http::Request<Body>) -> Reply {
    let live = gateway.live_config();
    if [MCP_PATH, authorization::METADATA_PATH].contains(&request.uri().path()) {
        return Box::pin(handle_mcp_client(gateway, live, request)).await;
    }
    sign_in_and_serve(&gateway, live, request).await
}

/// Adds what an MCP client needs around the endpoint: where to get a token, and a browser's permission.
async fn handle_mcp_client(
    gateway: Arc<Gateway>,
    live: Arc<LiveConfig>,
    request: http::Request<Body>,
) -> Reply {
    let config = &live.config;
    let origin = cors::listed_origin(request.headers(), &config.mcp);
    let mut reply = if origin.is_some() && request.method() == Method::OPTIONS {
        cors::preflight(request.headers())
    } else if request.uri().path() != MCP_PATH && request.method() == Method::GET {
        authorization::metadata(&gateway, config)
    } else {
        let had_token = request.headers().contains_key(header::AUTHORIZATION);
        let mut reply = sign_in_and_serve(&gateway, live.clone(), request).await;
        authorization::add_challenge(&mut reply, &gateway, config, had_token);
        reply
    };
    if let Some(origin) = origin {
        cors::allow(&mut reply, origin);
    }
    reply
}

async fn sign_in_and_serve(
    gateway: &Arc<Gateway>,
    live: Arc<LiveConfig>,
    request: http::Request<Body>,
) -> Reply {
    let segments = path::segments(request.uri().path());
    let pack = match &segments {
        Ok(segments) => pack_at(&live, segments),
        Err(_) => None,
    };
    let size_check = common::check_header_size(&request, &live.config.bounds);

    // Rare branches are boxed, here and further on: a future is copied whole at each move.
    if size_check.is_ok()
        && let Ok(segments) = &segments
        && let Some(upstream) = webhook_upstream(request.method(), segments)
    {
        return Box::pin(webhook::handle(gateway, &live, upstream, request)).await;
    }

    let tokens = headers::agent_tokens(request.headers(), pack);
    let header_bytes = common::header_bytes(&request);
    let access = match gateway
        .sign_in_agent(live.clone(), tokens, header_bytes)
        .await
    {
        Ok(access) => access,
        Err(not_signed_in) => {
            let refusal = size_check.err().unwrap_or(not_signed_in);
            return common::error_reply(&refusal.into(), pack);
        }
    };

    let (parts, body) = request.into_parts();
    let request = Arc::new(AgentRequest { access, parts });
    let served = match size_check {
        Ok(()) => request.serve(segments.as_deref(), body).await,
        Err(too_large) => Err(too_large.into()),
    };
    match served {
        Ok(reply) => reply.map(|body| {
            let bytes = body.into_inner().unwrap_or_default();
            Full::new(request.access.allowance().hold_until_sent(bytes))
        }),
        Err(stopped) => {
            let failure = Box::pin(request.access.explain(stopped)).await;
            common::error_reply(&failure, pack)
        }
    }
}

/// The pack of the upstream that is mounted at this path. It shapes errors for that provider's SDKs.
fn pack_at<'a>(live: &'a LiveConfig, segments: &[String]) -> Option<&'a Pack> {
    if below_gateway_prefix(segments).is_some() {
        return None;
    }
    live.policy.router.mounted(segments)?.pack.as_ref()
}

/// The rest of a path that starts with `/_tillkeeper`.
fn below_gateway_prefix(segments: &[String]) -> Option<&[String]> {
    match segments {
        [first, rest @ ..] if first == GATEWAY_PREFIX => Some(rest),
        _ => None,
    }
}

/// The name in `POST /_tillkeeper/webhooks/{name}`.
fn webhook_upstream<'a>(method: &Method, segments: &'a [String]) -> Option<&'a str> {
    match below_gateway_prefix(segments)? {
        [route, name] if route == "webhooks" && method == Method::POST => Some(name),
        _ => None,
    }
}

impl AgentRequest {
    /// Applies the agent's rate, then routes the request. A bad path counts against the rate too.
    async fn serve(
        self: &Arc<Self>,
        segments: Result<&[String], &WireError>,
        body: Body,
    ) -> Result<Reply, Stopped> {
        let place = self.access.enter().await?;
        let segments = segments.map_err(WireError::clone)?;
        match below_gateway_prefix(segments) {
            Some([.., last]) if last.is_empty() => Err(proxy::final_slash().into()),
            Some(route) => Box::pin(gateway_routes::handle(self, route, body, place)).await,
            None => proxy::handle(self, segments, body, place).await,
        }
    }

    /// The body as text. A large one waits for room in its agent's share of memory.
    async fn read_body(&self, body: Body) -> Result<String, Refusal> {
        let bounds = &self.access.live().config.bounds;
        let allowance = self.access.allowance();
        // A stream of HTTP/2 that waited would hold up the very streams that it waits for.
        let patience = if self.parts.version == Version::HTTP_2 {
            Duration::ZERO
        } else {
            bounds.read_timeout
        };
        let make_room = |bytes| allowance.cover_within(bytes, patience);
        let bytes =
            common::read_body_into_room(body, bounds.request_bytes, bounds, make_room).await?;
        String::from_utf8(bytes.into()).map_err(|_| common::invalid("its body is not UTF-8"))
    }

    /// Reads or writes a message, in the agent's turn at the cores if it is large.
    async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        effort: Effort,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let request = self.clone();
        self.access.cpu().run(effort, move || work(&request)).await
    }

    /// Joins the request for the upstream with what the agent's headers tell the gateway.
    fn incoming(&self, candidates: &[Arc<Tool>], request: Request) -> Result<Incoming, Refusal> {
        let headers = &self.parts.headers;
        let upstream = candidates.first().map(|tool| &*tool.upstream);
        let traceparent = headers
            .get("traceparent")
            .and_then(|value| value.to_str().ok());
        Ok(Incoming {
            key: headers::idempotency_key(headers, upstream)?,
            user_token: common::single(headers, "tillkeeper-user")?
                .map(|token| token.trim_start_matches("Bearer ").into()),
            reference: headers::short_text(headers, "tillkeeper-reference")?,
            evidence: common::single_utf8(headers, "tillkeeper-evidence")?.map(String::from),
            callback: common::single(headers, "tillkeeper-callback")?
                .filter(|url| !url.is_empty())
                .map(String::from),
            wait: common::wait(headers, &self.access.live().config.bounds),
            candidates: candidates.to_vec(),
            span: telemetry::call_span(&self.access.agent().name, traceparent),
            named: None,
            keyless_body: None,
            request: Arc::new(request),
        })
    }
}
