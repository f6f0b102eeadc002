//! The approver's desk in a browser. Pages are made on the server, and no GET decides anything.

mod actions;
mod call;
mod dashboard;
mod format;
mod lists;
mod login;
mod oidc;
mod policy;
mod session;

use std::sync::Arc;

use askama::{Template, filters::Escaper};
use axum::{
    Router,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, header};

use self::session::SignedIn;
use crate::{
    domain::{call::Refusal, wire::text},
    gateway::Gateway,
    policy::admit::Freeze,
};

pub fn routes() -> Router<Arc<Gateway>> {
    let asset = |kind: &'static str, body: &'static str| {
        get(move || async move {
            (
                [
                    (header::CONTENT_TYPE, kind),
                    (header::CACHE_CONTROL, "max-age=60"),
                ],
                body,
            )
        })
    };
    Router::new()
        .route("/", get(lists::inbox))
        .route("/calls", get(lists::calls))
        .route("/calls.csv", get(lists::calls_csv))
        .route("/calls/{id}", get(call::show).post(actions::decide))
        .route("/calls/{id}/receipt", get(call::receipt))
        .route("/calls/{id}/challenge", post(actions::challenge))
        .route("/review", post(actions::review))
        .route("/audit", get(lists::audit))
        .route("/audit.jsonl", get(lists::audit_lines))
        .route("/dashboard", get(dashboard::show))
        .route("/policy", get(policy::show).post(policy::show))
        .route("/freezes", post(actions::freeze))
        .route("/login", get(login::page).post(login::submit))
        .route("/login/challenge", post(login::challenge))
        .route("/login/company", get(oidc::begin))
        .route("/login/callback", get(oidc::finish))
        .route("/logout", post(login::logout))
        .route("/enrol", get(login::enrol_page).post(login::enrol))
        .route("/enrol/challenge", post(login::enrol_challenge))
        .route(
            "/assets/console.css",
            asset(
                "text/css; charset=utf-8",
                include_str!("console/assets/console.css"),
            ),
        )
        .route(
            "/assets/console.js",
            asset(
                "text/javascript; charset=utf-8",
                include_str!("console/assets/console.js"),
            ),
        )
        .route(
            "/assets/icon.svg",
            asset("image/svg+xml", include_str!("console/assets/icon.svg")),
        )
}

/// Escapes everything in every template: markup, and also the characters that hide or reorder text.
#[derive(Clone, Copy)]
pub struct Plain;

impl Escaper for Plain {
    fn write_escaped_str<W: std::fmt::Write>(&self, output: W, text: &str) -> std::fmt::Result {
        askama::filters::Html.write_escaped_str(
            output,
            &text::escape(&text.replace("\r\n", "\n"), &['\n', '\t']),
        )
    }
}

/// What surrounds every page of someone who is signed in.
struct Frame {
    section: &'static str,
    person: String,
    roles: String,
    csrf: String,
    is_admin: bool,
    reads_everything: bool,
    freezes: Vec<Freeze>,
    warnings: Vec<(String, &'static str)>,
}

impl SignedIn {
    async fn frame(&self, section: &'static str) -> Result<Frame, Refusal> {
        let (person, mut warnings) = (&self.person, Vec::new());
        if person.reads_everything() {
            let unknown = self.unknown_outcomes().await?;
            let have = if unknown == 1 {
                "call has"
            } else {
                "calls have"
            };
            warnings.extend((unknown > 0).then(|| {
                (
                    format!("{unknown} {have} an unknown outcome."),
                    "/calls?state=outcome_unknown",
                )
            }));
            warnings.extend(
                self.live
                    .error
                    .as_ref()
                    .map(|_| ("The changed policy files were refused.".into(), "/policy")),
            );
            let failing = self
                .notifications()
                .await?
                .into_iter()
                .filter(|(_, backlog)| backlog.most_tries >= 3);
            warnings.extend(failing.map(|(name, _)| {
                (
                    format!("The {name} keeps failing."),
                    "/policy#notifications",
                )
            }));
        }
        Ok(Frame {
            section,
            person: person.name.clone(),
            roles: person.roles.join(", "),
            csrf: self.csrf.clone(),
            is_admin: person.is_admin(),
            reads_everything: person.reads_everything(),
            freezes: self.freezes().await?,
            warnings,
        })
    }
}

/// A refusal, as a page.
#[derive(Template)]
#[template(path = "problem.html")]
struct Problem {
    status: u16,
    message: String,
    back: String,
}

type PageResult = Result<Response, Problem>;

impl<E: Into<Refusal>> From<E> for Problem {
    fn from(refusal: E) -> Self {
        let Refusal {
            status, message, ..
        } = refusal.into();
        Self {
            status,
            message: message.replace(" Nothing was sent.", ""),
            back: "/".into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST),
            page(&self),
        )
            .into_response()
    }
}

fn page(template: &impl Template) -> Response {
    template
        .render()
        .map(Html)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}

fn download(kind: &'static str, name: &str, bytes: Vec<u8>) -> Response {
    (
        [
            (header::CONTENT_TYPE, kind.to_owned()),
            (
                header::CONTENT_DISPOSITION,
                format!("attachment; filename=\"{name}\""),
            ),
        ],
        bytes,
    )
        .into_response()
}
