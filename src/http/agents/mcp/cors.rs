//! Lets an MCP client in a browser call the endpoint, if its page's origin is under `mcp.origins`. No cookie is ever
//! taken, so the page still needs an agent's token.

use http::{HeaderMap, HeaderValue, StatusCode, header};

use crate::{http::common::Reply, policy::config::Mcp};

const EXPOSED: &str = "www-authenticate, retry-after, tillkeeper-call, tillkeeper-state";
const PREFLIGHT_KEPT_SECONDS: &str = "600";

/// The request's origin, if it is a listed one.
pub fn listed_origin(headers: &HeaderMap, settings: &Mcp) -> Option<HeaderValue> {
    let origin = headers.get(header::ORIGIN)?;
    if !settings.lists_origin(origin.to_str().ok()?) {
        return None;
    }
    Some(origin.clone())
}

/// The answer to the question that a browser asks first, and with no token.
pub fn preflight(request: &HeaderMap) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::NO_CONTENT;
    let headers = reply.headers_mut();
    let methods = HeaderValue::from_static("GET, POST");
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    let kept = HeaderValue::from_static(PREFLIGHT_KEPT_SECONDS);
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, kept);
    if let Some(names) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    reply
}

/// Lets the page at `origin` read this reply.
pub fn allow(reply: &mut Reply, origin: HeaderValue) {
    let headers = reply.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    let exposed = HeaderValue::from_static(EXPOSED);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.append(header::VARY, HeaderValue::from_static("origin"));
}
