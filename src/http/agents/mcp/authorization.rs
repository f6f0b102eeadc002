//! The gateway's part of MCP's authorization: it tells a client which OAuth servers issue its tokens (RFC 9728).
//! Registration, consent and PKCE are those servers' own.

use http::{HeaderValue, header};
use serde_json::json;

use crate::{
    domain::call::{Code, Refusal},
    gateway::Gateway,
    http::common::{self, Reply},
    policy::config::{Config, MCP_PATH},
};

/// Anyone may read this path.
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource/_tillkeeper/mcp";

/// The endpoint's address. A request's own `Host` is never believed.
fn resource(gateway: &Gateway, config: &Config) -> String {
    match &config.mcp.url {
        Some(url) => url.clone(),
        None => format!("{}{MCP_PATH}", gateway.agents_url(config)),
    }
}

/// Clients take the first, so an issuer of tokens for this very address comes before a cluster's or CI's.
fn issuers<'a>(config: &'a Config, resource: &str) -> Vec<&'a str> {
    let agents = config.directory.jwt_agents();
    let mut all: Vec<_> = agents.map(|(_, jwt)| &jwt.issuer).collect();
    all.sort_by_key(|issuer| issuer.audience != resource);
    let mut names = Vec::new();
    for name in all.into_iter().map(|issuer| issuer.name.as_str()) {
        // One entry that is no web address would make a client refuse the whole document.
        let is_web = name.starts_with("https://") || name.starts_with("http://");
        if is_web && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

pub fn metadata(gateway: &Gateway, config: &Config) -> Reply {
    let resource = resource(gateway, config);
    let issuers = issuers(config, &resource);
    if issuers.is_empty() {
        let why =
            "No agent has a `jwt` whose issuer is a URL, so this gateway takes no OAuth tokens.";
        let refusal = Refusal {
            sent: None,
            ..Code::NotFound.because(why)
        };
        return common::error_reply(&refusal.into(), None);
    }
    let mut document = json!({
        "resource": resource,
        "resource_name": "tillkeeper",
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
    });
    if !config.mcp.scopes.is_empty() {
        document["scopes_supported"] = json!(config.mcp.scopes);
    }
    common::json_reply(200, &document)
}

/// Makes a 401 of the MCP endpoint point at the metadata, if there is any. `had_token` says that one was refused.
pub fn add_challenge(reply: &mut Reply, gateway: &Gateway, config: &Config, had_token: bool) {
    if reply.status() != 401 || issuers(config, &resource(gateway, config)).is_empty() {
        return;
    }
    let listener = gateway.agents_url(config);
    let mut challenge =
        format!(r#"Bearer realm="tillkeeper", resource_metadata="{listener}{METADATA_PATH}""#);
    if !config.mcp.scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, config.mcp.scopes.join(" "));
    }
    if had_token {
        challenge += r#", error="invalid_token""#;
    }
    if let Ok(value) = HeaderValue::try_from(challenge) {
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, value);
    }
}
