//! Signing in by token or passkey, and enrolling a passkey.

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{
    Problem, Shown,
    session::{Proof, Stranger, Visit, own_path},
};
use crate::{
    domain::call::Refusal,
    gateway::sign_in::passkeys::{self, Purpose},
    http::common::{self, Reply},
    policy::config::token_digest,
};

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    has_company: bool,
    enrolled: bool,
}

pub(super) async fn page(request: Stranger) -> Shown {
    let query = request.query(&["next", "enrolled"])?;
    let next: String = query.get("next")?.unwrap_or_default();
    let has_company = request.gateway.setup().config.login.is_some();
    Ok(super::page(&Login {
        next: own_path(&next),
        has_company,
        enrolled: query.get::<String>("enrolled")?.is_some(),
    }))
}

pub(super) async fn submit(request: Stranger) -> Shown {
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

pub(super) async fn challenge(request: Stranger) -> Result<Reply, Refusal> {
    let (given, setup) = (request.field("name"), request.gateway.setup());
    let name = setup
        .config
        .directory
        .person_at(given)
        .map_or(given, |person| &person.name);
    Ok(common::json_reply(
        200,
        &passkeys::challenge(&request.gateway, name, Purpose::SignIn).await?,
    ))
}

pub(super) async fn logout(visit: Visit) -> Shown {
    visit.sign_out().await
}

#[derive(Template)]
#[template(path = "enrol.html")]
struct Enrol;

pub(super) async fn enrol_page() -> Shown {
    Ok(super::page(&Enrol))
}

pub(super) async fn enrol_challenge(request: Stranger) -> Result<Reply, Refusal> {
    Ok(common::json_reply(
        200,
        &passkeys::begin_enrolment(&request.gateway, request.field("link")).await?,
    ))
}

pub(super) async fn enrol(request: Stranger) -> Shown {
    passkeys::finish_enrolment(
        &request.gateway,
        request.field("challenge"),
        request.field("credential"),
    )
    .await?;
    Ok(Redirect::to("/login?enrolled=1").into_response())
}
