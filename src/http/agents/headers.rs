//! An agent's headers: its token, what is refused, and what is forwarded.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderMap;

use crate::{
    domain::{
        call::Refusal,
        wire::{WireError, headers::end_to_end},
    },
    gateway::AgentTokens,
    http::common::{invalid, single, text},
    policy::config::{Directory, KeyPlace, UpstreamConfig},
};

pub(super) const NAME_BYTES: usize = 255;

/// With these, a server would run another method or path than the one that was judged.
const OVERRIDES: [&str; 6] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
];

/// The token goes where the provider's key went. `Tillkeeper-Token` comes first, for SDKs that insist on a key's format.
pub(super) fn agent_tokens(headers: &HeaderMap) -> Result<AgentTokens<'_>, Refusal> {
    if let Some(token) = single(headers, "tillkeeper-token")? {
        return Ok(AgentTokens {
            first: vec![token.into()],
            second: None,
        });
    }
    Ok(AgentTokens {
        first: single(headers, "authorization")?
            .map(tokens)
            .unwrap_or_default(),
        second: single(headers, "x-api-key")?,
    })
}

/// What may be a token in an `Authorization` header. In Basic it may be either half.
pub(super) fn tokens(authorization: &str) -> Vec<String> {
    match authorization.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => vec![token.trim().into()],
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => {
            String::from_utf8_lossy(&STANDARD.decode(encoded.trim()).unwrap_or_default())
                .splitn(2, ':')
                .map(String::from)
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Refuses headers that would let the upstream read the request differently.
pub(super) fn check(headers: &HeaderMap) -> Result<(), Refusal> {
    // CGI-style servers read `_` as `-`.
    let overrides = |name: &&http::HeaderName| {
        name.as_str().starts_with('x')
            && OVERRIDES.contains(&name.as_str().replace('_', "-").as_str())
    };
    if let Some(name) = headers.keys().find(overrides) {
        return Err(invalid(format!(
            "the header `{name}` would change its method or path"
        )));
    }
    if single(headers, "content-encoding")?
        .is_some_and(|encoding| !encoding.eq_ignore_ascii_case("identity"))
        || single(headers, "transfer-encoding")?
            .is_some_and(|encoding| !encoding.eq_ignore_ascii_case("chunked"))
    {
        return Err(invalid("its body is compressed or encoded; send it plain"));
    }
    if headers.contains_key("transfer-encoding") && headers.contains_key("content-length") {
        return Err(invalid("it has both Content-Length and Transfer-Encoding"));
    }
    single(headers, "content-type").map(drop)
}

pub(super) fn forwarded(
    headers: &HeaderMap,
    upstream: &UpstreamConfig,
    method: &str,
    directory: &Directory,
) -> Result<Vec<(String, String)>, Refusal> {
    let replaced = upstream
        .idempotency_for(method)
        .and_then(|idempotency| key_header(&idempotency.place));
    let mut forwarded = Vec::new();
    for (name, value) in end_to_end(headers) {
        let name = name.as_str();
        let own = matches!(
            name,
            "host"
                | "authorization"
                | "x-api-key"
                | "cookie"
                | "range"
                | "if-range"
                | "accept-encoding"
                | "expect"
        );
        let passes = upstream.pass_headers.as_ref().is_none_or(|only| {
            name.starts_with("content-") || only.iter().any(|known| known == name)
        });
        if own || !passes || replaced == Some(name) || upstream.auth.sets_header(name) {
            continue;
        }
        let value = text(name, value)?;
        // An SDK may copy its key into a header of its own.
        if !value
            .split_whitespace()
            .any(|word| word.starts_with("tk_") && directory.agent_with(word).is_some())
        {
            forwarded.push((name.to_owned(), value.to_owned()));
        }
    }
    Ok(forwarded)
}

fn key_header(place: &KeyPlace) -> Option<&str> {
    match place {
        KeyPlace::Header(name) => Some(name),
        KeyPlace::Field(_) => None,
    }
}

/// The agent's idempotency key, under the usual name or the provider's.
pub(super) fn key(
    headers: &HeaderMap,
    upstream: Option<&UpstreamConfig>,
) -> Result<Option<String>, Refusal> {
    let providers = upstream.and_then(|upstream| key_header(&upstream.idempotency.as_ref()?.place));
    match (
        bounded(headers, "idempotency-key")?,
        providers
            .map(|name| bounded(headers, name))
            .transpose()?
            .flatten(),
    ) {
        (Some(usual), Some(other)) if usual != other => {
            Err(invalid("it has two different idempotency keys"))
        }
        (usual, other) => Ok(usual.or(other)),
    }
}

/// A short name. An empty one is absent.
pub(super) fn bounded(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    match single(headers, name)? {
        Some(value) if value.len() > NAME_BYTES => {
            Err(WireError::TooLarge(format!("`{name}` exceeds {NAME_BYTES} characters")).into())
        }
        value => Ok(value.filter(|value| !value.is_empty()).map(String::from)),
    }
}
