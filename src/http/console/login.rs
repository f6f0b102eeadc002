//! Signing in by token or passkey, and enrolling a passkey.

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{
    PageResult, Problem,
    session::{ConsoleRequest, SignedIn, own_path},
};
use crate::{
    domain::call::Refusal,
    gateway::sign_in::{
        passkeys::{self, Purpose},
        sessions::Proof,
    },
    http::common::{self, Reply},
    policy::config::token_digest,
};

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    has_oidc: bool,
    enrolled: bool,
}

pub(super) async fn page(request: ConsoleRequest) -> PageResult {
    let query = request.query(&["next", "enrolled"])?;
    let next: String = query.get("next")?.unwrap_or_default();
    let has_oidc = request.gateway.live_config().config.login.is_some();
    Ok(super::page(&Login {
        next: own_path(&next),
        has_oidc,
        enrolled: query.get::<String>("enrolled")?.is_some(),
    }))
}

pub(super) async fn submit(request: ConsoleRequest) -> PageResult {
    let proof = match request.optional("credential") {
        None => Proof::Token(token_digest(request.field("token"))),
        Some(assertion) => {
            let verified = passkeys::verify(
                &request.gateway,
                request.field("challenge"),
                &assertion,
                &Purpose::SignIn,
            )
            .await;
            Proof::Passkey(
                verified
                    .map_err(|refusal| Problem {
                        back: "/login".into(),
                        ..refusal.into()
                    })?
                    .0,
            )
        }
    };
    request.sign_in(proof, request.field("next")).await
}

pub(super) async fn challenge(request: ConsoleRequest) -> Result<Reply, Refusal> {
    let (given, live) = (request.field("name"), request.gateway.live_config());
    let name = live
        .config
        .directory
        .person_at(given)
        .map_or(given, |person| &person.name);
    Ok(common::json_reply(
        200,
        &passkeys::challenge(&request.gateway, name, Purpose::SignIn).await?,
    ))
}

pub(super) async fn logout(visit: SignedIn) -> PageResult {
    visit.sign_out().await
}

#[derive(Template)]
#[template(path = "enrol.html")]
struct Enrol;

pub(super) async fn enrol_page() -> PageResult {
    Ok(super::page(&Enrol))
}

pub(super) async fn enrol_challenge(request: ConsoleRequest) -> Result<Reply, Refusal> {
    Ok(common::json_reply(
        200,
        &passkeys::begin_enrolment(&request.gateway, request.field("link")).await?,
    ))
}

pub(super) async fn enrol(request: ConsoleRequest) -> PageResult {
    passkeys::finish_enrolment(
        &request.gateway,
        request.field("challenge"),
        request.field("credential"),
    )
    .await?;
    Ok(Redirect::to("/login?enrolled=1").into_response())
}
