//! An agent's headers: its token, what is refused, and what is forwarded.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderMap;

use crate::{
    domain::{
        call::Refusal,
        wire::{WireError, headers::end_to_end},
    },
    gateway::{AgentTokens, live_config::LiveConfig},
    http::common::{invalid, single, text},
    policy::config::{KeyPlace, Pack, UpstreamConfig},
};

/// The bound on an idempotency key or a reference.
pub(super) const SHORT_TEXT_BYTES: usize = 255;

/// With these, a server would run another method or path than the one that was judged.
const OVERRIDES: [&str; 6] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
];

/// What may be the agent's token. It goes where the provider's key went; `Tillkeeper-Token` comes
/// first, for SDKs that insist on a key's format.
pub(super) fn agent_tokens<'h>(
    headers: &'h HeaderMap,
    pack: Option<&Pack>,
) -> Result<AgentTokens<'h>, Refusal> {
    if let Some(token) = single(headers, "tillkeeper-token")? {
        return Ok(AgentTokens {
            first: vec![token.into()],
            second: None,
        });
    }
    let mut first = match single(headers, "authorization")? {
        Some(authorization) => possible_tokens(authorization),
        None => Vec::new(),
    };
    let mut second = single(headers, "x-api-key")?;
    if let Some(pack) = pack {
        if let Some(name) = &pack.settings.token_header {
            second = single(headers, &name.to_lowercase())?.or(second);
        }
        let without_prefix = |token: &str| {
            pack.settings
                .token_prefixes
                .iter()
                .find_map(|prefix| Some(token.strip_prefix(prefix)?.to_owned()))
        };
        let bare: Vec<_> = first
            .iter()
            .map(String::as_str)
            .chain(second)
            .filter_map(without_prefix)
            .collect();
        first.extend(bare);
    }
    Ok(AgentTokens { first, second })
}

/// What may be a token in an `Authorization` header. In Basic it may be either half.
pub(super) fn possible_tokens(authorization: &str) -> Vec<String> {
    let Some((scheme, credential)) = authorization.split_once(' ') else {
        return Vec::new();
    };
    if scheme.eq_ignore_ascii_case("bearer") {
        return vec![credential.trim().into()];
    }
    if scheme.eq_ignore_ascii_case("basic") {
        // What is not base64 reads as an empty token.
        let decoded = STANDARD.decode(credential.trim()).unwrap_or_default();
        let pair = String::from_utf8_lossy(&decoded);
        return pair.splitn(2, ':').map(String::from).collect();
    }
    Vec::new()
}

/// Refuses headers that would let the upstream read the request differently.
pub(super) fn check(headers: &HeaderMap) -> Result<(), Refusal> {
    if let Some(name) = headers.keys().find(|name| is_override(name.as_str())) {
        return Err(invalid(format!(
            "the header `{name}` would change its method or path"
        )));
    }
    if is_other_than(headers, "content-encoding", "identity")?
        || is_other_than(headers, "transfer-encoding", "chunked")?
    {
        return Err(invalid("its body is compressed or encoded; send it plain"));
    }
    if headers.contains_key("transfer-encoding") && headers.contains_key("content-length") {
        return Err(invalid("it has both Content-Length and Transfer-Encoding"));
    }
    // With two content types, the gateway and the upstream might each take another.
    single(headers, "content-type")?;
    Ok(())
}

fn is_override(name: &str) -> bool {
    // CGI-style servers read `_` as `-`. The first test spares most names the copy.
    name.starts_with('x') && OVERRIDES.contains(&name.replace('_', "-").as_str())
}

/// Whether the header is given, with another value than `expected`.
fn is_other_than(headers: &HeaderMap, name: &str, expected: &str) -> Result<bool, Refusal> {
    Ok(single(headers, name)?.is_some_and(|value| !value.eq_ignore_ascii_case(expected)))
}

/// The agent's headers that go on to the upstream.
pub(super) fn forwarded(
    headers: &HeaderMap,
    upstream: &UpstreamConfig,
    method: &str,
    live: &LiveConfig,
) -> Result<Vec<(String, String)>, Refusal> {
    let idempotency_header = upstream
        .idempotency_for(method)
        .and_then(|idempotency| key_header(&idempotency.place));
    let token_header = upstream
        .pack
        .as_ref()
        .and_then(|pack| pack.settings.token_header.as_ref());
    let mut forwarded = Vec::new();
    for (name, value) in end_to_end(headers) {
        let name = name.as_str();
        if is_never_forwarded(name)
            || !upstream_takes(upstream, name)
            || idempotency_header == Some(name)
            || token_header.is_some_and(|header| header.eq_ignore_ascii_case(name))
            || upstream.auth.sets_header(name)
        {
            continue;
        }
        let value = text(name, value)?;
        // An SDK may copy its key into a header of its own.
        if !has_agent_token(value, live) {
            forwarded.push((name.to_owned(), value.to_owned()));
        }
    }
    Ok(forwarded)
}

fn is_never_forwarded(name: &str) -> bool {
    matches!(
        name,
        "host"
            | "authorization"
            | "x-api-key"
            | "cookie"
            | "range"
            | "if-range"
            | "accept-encoding"
            | "expect"
    )
}

/// An upstream with `pass_headers` takes only those, and the headers that describe the body.
fn upstream_takes(upstream: &UpstreamConfig, name: &str) -> bool {
    match &upstream.pass_headers {
        Some(listed) => name.starts_with("content-") || listed.iter().any(|known| known == name),
        None => true,
    }
}

fn has_agent_token(value: &str, live: &LiveConfig) -> bool {
    value
        .split_whitespace()
        .any(|word| live.looks_like_agent_token(word))
}

fn key_header(place: &KeyPlace) -> Option<&str> {
    match place {
        KeyPlace::Header(name) => Some(name),
        KeyPlace::Field(_) | KeyPlace::Directive(_) => None,
    }
}

/// The agent's idempotency key, under the usual name or the provider's.
pub(super) fn idempotency_key(
    headers: &HeaderMap,
    upstream: Option<&UpstreamConfig>,
) -> Result<Option<String>, Refusal> {
    let usual = short_text(headers, "idempotency-key")?;
    let provider_header =
        upstream.and_then(|upstream| key_header(&upstream.idempotency.as_ref()?.place));
    let other = match provider_header {
        Some(name) => short_text(headers, name)?,
        None => None,
    };
    if usual.is_some() && other.is_some() && usual != other {
        return Err(invalid("it has two different idempotency keys"));
    }
    Ok(usual.or(other))
}

/// A header that carries a key or a reference. An empty one is absent.
pub(super) fn short_text(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    match single(headers, name)? {
        None | Some("") => Ok(None),
        Some(value) if value.len() > SHORT_TEXT_BYTES => {
            let why = format!("`{name}` exceeds {SHORT_TEXT_BYTES} characters");
            Err(WireError::TooLarge(why).into())
        }
        Some(value) => Ok(Some(value.into())),
    }
}
