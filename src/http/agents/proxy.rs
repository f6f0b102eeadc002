//! A request to a provider's own path, as that provider's SDK sends it.

use http::{HeaderMap, Response, StatusCode, Uri};
use http_body_util::Full;
use serde_json::json;

use super::{AgentRequest, headers};
use crate::{
    domain::{
        call::{Refusal, Request},
        time::Time,
        wire::path,
    },
    gateway::{Report, Stopped, live_config::Place},
    http::common::{self, Reply, RequestBody as Body},
    policy::{
        Tool,
        config::{Pack, UpstreamConfig},
    },
};

/// Finds the tools on the request's route, runs the call, and replies as the provider would.
pub(super) async fn handle(
    request: &AgentRequest,
    segments: &[String],
    body: Body,
    place: Place,
) -> Result<Reply, Stopped> {
    let access = &request.access;
    let method = request.parts.method.as_str();
    headers::check(&request.parts.headers)?;

    let policy = &access.live().policy;
    let candidates = match policy.router.find(access.agent(), method, segments) {
        Some(candidates) => candidates,
        None => {
            if let Some(reply) = oauth_token_reply(request, segments) {
                return Ok(reply);
            }
            policy
                .observed_candidates(access.agent(), method, segments, Time::now())
                .ok_or_else(|| no_route(request, segments))?
        }
    };
    let upstream = &candidates.first().ok_or_else(Tool::unknown)?.upstream;
    let target = target_below_mount(&request.parts.uri, upstream.mount.len());
    let headers = headers::forwarded(&request.parts.headers, upstream, method, access.live())?;
    let body = request.read_body(body).await?;
    let outgoing = Request {
        method: method.into(),
        target,
        headers,
        body,
    };

    let report = access
        .call(request.incoming(candidates, outgoing)?, place)
        .await?;
    Ok(plain_reply(&report, upstream.pack.as_ref()))
}

/// The refusal of a request on a route that its agent has no tool for.
fn no_route(request: &AgentRequest, segments: &[String]) -> Stopped {
    let access = &request.access;
    let method = request.parts.method.as_str();
    let router = &access.live().policy.router;
    let refusal = match segments {
        [rest @ .., last]
            if last.is_empty() && router.find(access.agent(), method, rest).is_some() =>
        {
            final_slash()
        }
        _ => Tool::unknown(),
    };
    Stopped::at_route(refusal, method, segments)
}

pub(super) fn final_slash() -> Refusal {
    common::invalid("its path ends in `/`, and the route does not")
}

/// The raw path and query below the mount, so that every byte reaches the upstream as it was written.
fn target_below_mount(uri: &Uri, mount_segments: usize) -> String {
    // The empty text before the first `/` is a piece too.
    let skipped = mount_segments + 1;
    // A request for the mount itself has nothing below it.
    let below = uri
        .path()
        .splitn(skipped + 1, '/')
        .nth(skipped)
        .unwrap_or("");
    match uri.query() {
        Some(query) => format!("/{below}?{query}"),
        None => format!("/{below}"),
    }
}

/// The reply to an SDK that starts by asking for an OAuth token: it gets back the token that it
/// came with. `None` if the request is not of that kind.
fn oauth_token_reply(request: &AgentRequest, segments: &[String]) -> Option<Reply> {
    if request.parts.method != "POST" {
        return None;
    }
    let live = request.access.live();
    let config = &live.config;
    let mut upstreams = config.upstreams.values();
    if !upstreams.any(|upstream| is_token_route(upstream, segments)) {
        return None;
    }
    let Ok(Some(authorization)) = common::single(&request.parts.headers, "authorization") else {
        return None;
    };
    let token = headers::possible_tokens(authorization)
        .into_iter()
        .find(|token| {
            config.directory.agent_with(token).is_some() || live.looks_like_agent_token(token)
        })?;
    let granted = json!({
        "access_token": token,
        "token_type": "Bearer",
        "expires_in": 3600,
        "scope": "",
    });
    let mut reply = common::json_reply(200, &granted);
    common::set_header(&mut reply, "cache-control", "no-store");
    Some(reply)
}

fn is_token_route(upstream: &UpstreamConfig, segments: &[String]) -> bool {
    if let Some(pack) = &upstream.pack
        && let Some(token_path) = &pack.settings.token_path
        && let Ok(token_segments) = path::segments(token_path)
        && let Some(below_mount) = segments.strip_prefix(upstream.mount.as_slice())
    {
        return below_mount == token_segments;
    }
    false
}

/// The upstream's own status, headers and redacted body, or else an error.
fn plain_reply(report: &Report, pack: Option<&Pack>) -> Reply {
    let result = match report.provider_reply() {
        Ok(result) => result,
        Err(failure) => return common::error_reply(&failure, pack),
    };
    let mut reply = Response::new(Full::new(result.body().clone()));
    *reply.status_mut() = StatusCode::from_u16(result.status()).unwrap_or(StatusCode::BAD_GATEWAY);
    // With room for the gateway's own.
    *reply.headers_mut() = HeaderMap::with_capacity(result.headers().len() + 4);
    for (name, value) in result.headers() {
        common::set_header(&mut reply, name, value);
    }
    if report.replayed {
        common::set_header(&mut reply, "tillkeeper-replayed", "true");
    }
    common::about_call(reply, report.id, report.state)
}
