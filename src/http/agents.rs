//! The agents' listener. It only translates: HTTP in, the gateway's report out.

mod by_name;
mod headers;
mod mcp;
mod own;
mod webhook;

use std::sync::Arc;

use http::{Response, StatusCode, request::Parts};
use http_body_util::Full;
use hyper::body::Incoming as Body;

use crate::{
    domain::{
        call::{Refusal, Request},
        wire::path,
    },
    gateway::{AgentAccess, Gateway, Incoming, Report, Stopped, live_config::Place},
    http::common::{self, Reply},
    policy::{Tool, config::Pack},
    system::body::Buffered,
};

pub const CALL_FILTERS: [&str; 5] = ["state", "tool", "reference", "limit", "after"];
const OWN_PREFIX: &str = "_tillkeeper";

/// One HTTP request from a known agent.
struct AgentRequest {
    access: AgentAccess,
    parts: Parts,
}

pub async fn handle(gateway: Arc<Gateway>, request: http::Request<Body>) -> Reply {
    let live = gateway.live_config();
    let segments = path::segments(request.uri().path());
    let proxied = segments
        .as_ref()
        .ok()
        .filter(|segments| segments.first().is_none_or(|first| first != OWN_PREFIX));
    let pack = proxied
        .and_then(|segments| live.policy.router.mounted(segments))
        .and_then(|upstream| upstream.pack.as_ref());

    let sized = common::check_header_size(&request, &live.config.bounds);
    if let (Ok([own, webhooks, name]), Ok(())) = (segments.as_deref(), &sized)
        && (own.as_str(), webhooks.as_str(), request.method().as_str())
            == (OWN_PREFIX, "webhooks", "POST")
    {
        return Box::pin(webhook::handle(&gateway, &live, name, request)).await;
    }
    let access = match gateway.sign_in_agent(live.clone(), headers::agent_tokens(request.headers()))
    {
        Ok(access) => access,
        Err(refusal) => return common::error_reply(&sized.err().unwrap_or(refusal).into(), pack),
    };

    let (parts, body) = request.into_parts();
    let visit = AgentRequest { access, parts };
    let served = async {
        sized?;
        let place = visit.access.enter().await?;
        // Rare branches are boxed, here and further on: a future is copied whole at each move.
        match segments.as_deref().map_err(Clone::clone)? {
            [first, rest @ ..] if first == OWN_PREFIX => {
                Box::pin(own::handle(&visit, rest, body, place)).await
            }
            segments => visit.forward(segments, body, place).await,
        }
    };
    match served.await {
        Ok(reply) => reply,
        Err(stopped) => common::error_reply(&Box::pin(visit.access.explain(stopped)).await, pack),
    }
}

impl AgentRequest {
    async fn forward(
        &self,
        segments: &[String],
        body: Body,
        place: Place,
    ) -> Result<Reply, Stopped> {
        let (method, uri) = (self.parts.method.as_str(), &self.parts.uri);
        headers::check(&self.parts.headers)?;
        let Some(candidates) =
            self.access
                .live()
                .policy
                .router
                .find(self.access.agent(), method, segments)
        else {
            return self
                .access_token(segments)
                .ok_or_else(|| Tool::unknown().into());
        };
        let upstream = &candidates.first().ok_or_else(Tool::unknown)?.upstream;
        // The raw text below the mount, so that every byte reaches the upstream as it was written.
        let below = uri
            .path()
            .splitn(upstream.mount.len() + 2, '/')
            .nth(upstream.mount.len() + 1)
            .unwrap_or_default();
        let target = uri
            .query()
            .map_or_else(|| format!("/{below}"), |query| format!("/{below}?{query}"));
        let headers = headers::forwarded(
            &self.parts.headers,
            upstream,
            method,
            &self.access.live().config.directory,
        )?;
        let (body, buffered) = self.read_body(body).await?;
        let request = Request {
            method: method.into(),
            target,
            headers,
            body,
        };
        let report = self
            .access
            .call(self.incoming(candidates, request)?, place, buffered)
            .await?;
        Ok(plain_reply(&report, upstream.pack.as_ref()))
    }

    /// An SDK that starts with OAuth gets back the token that it came with.
    fn access_token(&self, segments: &[String]) -> Option<Reply> {
        let is_token_route = |upstream: &Arc<crate::policy::config::UpstreamConfig>| {
            let path = upstream
                .pack
                .as_ref()
                .and_then(|pack| path::segments(pack.settings.token_path.as_ref()?).ok());
            path.is_some_and(|path| segments == [&upstream.mount[..], &path].concat())
        };
        self.access
            .live()
            .config
            .upstreams
            .values()
            .find(|upstream| self.parts.method == "POST" && is_token_route(upstream))?;
        let credential = common::single(&self.parts.headers, "authorization").ok()??;
        let token = headers::tokens(credential).into_iter().find(|token| {
            self.access
                .live()
                .config
                .directory
                .agent_with(token)
                .is_some()
        })?;
        let granted = serde_json::json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600, "scope": "" });
        let mut reply = common::json_reply(200, &granted);
        common::set_header(&mut reply, "cache-control", "no-store");
        Some(reply)
    }

    async fn read_body(&self, body: Body) -> Result<(String, Buffered), Refusal> {
        let bounds = &self.access.live().config.bounds;
        let mut buffered = common::read_body(body, bounds.request_bytes, bounds).await?;
        let text = String::from_utf8(std::mem::take(&mut buffered.bytes).into())
            .map_err(|_| common::invalid("its body is not UTF-8"))?;
        Ok((text, buffered))
    }

    fn incoming(&self, candidates: &[Arc<Tool>], request: Request) -> Result<Incoming, Refusal> {
        let headers = &self.parts.headers;
        Ok(Incoming {
            key: headers::key(headers, candidates.first().map(|tool| &*tool.upstream))?,
            user_token: common::single(headers, "tillkeeper-user")?
                .map(|token| token.trim_start_matches("Bearer ").into()),
            reference: headers::bounded(headers, "tillkeeper-reference")?,
            evidence: common::single(headers, "tillkeeper-evidence")?.map(String::from),
            wait: common::wait(headers, &self.access.live().config.bounds),
            candidates: candidates.to_vec(),
            span: crate::system::telemetry::call_span(
                &self.access.agent().name,
                headers
                    .get("traceparent")
                    .and_then(|value| value.to_str().ok()),
            ),
            named: None,
            request,
        })
    }
}

/// The upstream's own status, headers and redacted body, or else an error.
fn plain_reply(report: &Report, pack: Option<&Pack>) -> Reply {
    let result = match report.provider_reply() {
        Ok(result) => result,
        Err(failure) => return common::error_reply(&failure, pack),
    };
    let mut reply = Response::new(Full::new(result.body().clone()));
    *reply.status_mut() = StatusCode::from_u16(result.status()).unwrap_or(StatusCode::BAD_GATEWAY);
    result
        .headers()
        .iter()
        .for_each(|(name, value)| common::set_header(&mut reply, name, value));
    if report.replayed {
        common::set_header(&mut reply, "tillkeeper-replayed", "true");
    }
    common::about_call(reply, report.id, report.state)
}
