//! The browser's side of the company's login: its cookie, query and redirects. The protocol is in
//! `gateway/sign_in/oidc.rs`.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{PageResult, Problem, session::ConsoleRequest};
use crate::{
    domain::{call::Code, wire::form},
    gateway::sign_in::oidc::{self, Callback, LoginError},
};

/// Carries the sealed attempt while the person is at the provider.
const COOKIE: &str = "tillkeeper_login";

/// Sends the browser to the provider.
pub(super) async fn begin(request: ConsoleRequest) -> PageResult {
    let next = request.query(&["next"])?.get("next")?.unwrap_or_default();
    let begun = oidc::begin(&request.gateway, next).await.map_err(failed)?;
    Ok(request.redirect_with_cookie(
        begun.url.as_str(),
        COOKIE,
        &URL_SAFE_NO_PAD.encode(begun.sealed_attempt),
        oidc::ATTEMPT_LIFE,
    ))
}

/// Takes the browser back from the provider, and starts its session.
pub(super) async fn finish(request: ConsoleRequest) -> PageResult {
    // A query that cannot be read has no `state`, and is refused for that.
    let pairs = form::pairs(request.parts.uri.query().unwrap_or("")).unwrap_or_default();
    let parameter = |name: &str| {
        let (_, value) = pairs.iter().find(|(key, _)| key == name)?;
        Some(value.as_str())
    };
    let callback = Callback {
        sealed_attempt: request
            .cookie(COOKIE)
            .and_then(|cookie| URL_SAFE_NO_PAD.decode(cookie).ok()),
        state: parameter("state"),
        code: parameter("code"),
        error: parameter("error"),
    };
    let finished = oidc::finish(&request.gateway, callback)
        .await
        .map_err(failed)?;
    request.sign_in(finished.proof, &finished.next).await
}

/// Logs the failure, and makes the page that tells the person of it.
fn failed(error: LoginError) -> Problem {
    tracing::warn!("the company's login failed: {error}");
    Problem {
        back: "/login".into(),
        ..Code::Unauthenticated
            .because(format!("The company's login failed: {error}."))
            .into()
    }
}
