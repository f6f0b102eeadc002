//! The web console, where people decide calls and read the log. Pages are made on the server,
//! and no GET decides anything.

mod account;
mod actions;
mod audit;
mod batch;
mod call;
mod confirm;
mod dashboard;
mod figures;
mod filters;
mod findings;
mod format;
mod frame;
mod lists;
mod login;
mod oidc;
mod pages;
mod policy;
mod resolve;
mod review;
mod row;
mod session;

use std::sync::Arc;

use askama::{Template, filters::Escaper};
use axum::{
    Router,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get, post},
};
use http::{HeaderMap, Method, StatusCode, Uri, header};

use self::frame::Frame;
use crate::{
    domain::{
        call::{Code, Refusal},
        wire::text,
    },
    gateway::Gateway,
    http::api,
};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The console's pages, forms and assets. They are served on the control listener.
pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(lists::inbox))
        .route("/calls", get(lists::calls))
        .route("/calls.csv", get(lists::calls_csv))
        .route("/calls/{id}", get(call::show).post(actions::decide))
        .route("/calls/{id}/receipt", get(call::receipt))
        .route("/calls/{id}/challenge", post(actions::challenge))
        .route("/calls/{id}/version", get(call::version))
        .route("/review", form(post(review::submit), "/"))
        .route(
            "/resolve",
            form(post(resolve::submit), "/calls?state=outcome_unknown"),
        )
        .route("/batches/{id}", get(batch::show))
        .route("/account", get(account::show).post(account::submit))
        .route("/audit", get(audit::show))
        .route("/audit.jsonl", get(audit::lines))
        .route("/dashboard", get(dashboard::money::show))
        .route("/dashboard/rules", get(dashboard::rules::show))
        .route("/report.csv", get(dashboard::money::statement))
        .route("/findings", get(findings::show).post(findings::acknowledge))
        .route("/policy", get(policy::show).post(policy::show))
        .route("/freezes", form(post(actions::freeze), "/policy"))
        .route("/login", get(login::page).post(login::submit))
        .route("/login/challenge", post(login::challenge))
        .route("/login/company", get(oidc::begin))
        .route("/login/callback", get(oidc::finish))
        .route("/logout", form(post(login::logout), "/"))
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
            asset(SCRIPT, include_str!("console/assets/console.js")),
        )
        .route(
            "/assets/live.js",
            asset(SCRIPT, include_str!("console/assets/live.js")),
        )
        .route(
            "/assets/page.js",
            asset(SCRIPT, include_str!("console/assets/page.js")),
        )
        .route(
            "/assets/passkey.js",
            asset(SCRIPT, include_str!("console/assets/passkey.js")),
        )
        .route(
            "/assets/icon.svg",
            asset("image/svg+xml", include_str!("console/assets/icon.svg")),
        )
        .fallback(no_page)
}

/// A form's address, which a browser opens again from its history. That leads to the page with the form.
fn form(submit: MethodRouter<Arc<Gateway>>, page: &'static str) -> MethodRouter<Arc<Gateway>> {
    submit.get(move || async move { Redirect::to(page) })
}

/// Links pick up a final slash on their way through chats and mail. A browser gets a page, and a program JSON.
async fn no_page(method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let path = uri.path();
    if method != Method::GET || path.starts_with("/v1/") {
        return api::no_route().await.into_response();
    }
    if path.ends_with('/') {
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let bare = format!("{}{query}", path.trim_end_matches('/'));
        return Redirect::to(session::own_path(&bare)).into_response();
    }
    let accept = headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok());
    if !accept.is_some_and(|types| types.contains("text/html")) {
        return api::no_route().await.into_response();
    }
    Problem::from(Code::NotFound.because("There is no page at this address. Nothing was done."))
        .into_response()
}

/// Serves a file that is built into the binary.
fn asset(content_type: &'static str, body: &'static str) -> MethodRouter<Arc<Gateway>> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "max-age=60"),
    ];
    get((headers, body))
}

/// Escapes everything in every template: markup, and also the characters that hide or reorder text.
#[derive(Clone, Copy)]
pub struct Plain;

impl Escaper for Plain {
    fn write_escaped_str<W: std::fmt::Write>(&self, output: W, text: &str) -> std::fmt::Result {
        let text = text.replace("\r\n", "\n");
        let visible = text::escape(&text, &['\n', '\t']);
        askama::filters::Html.write_escaped_str(output, &visible)
    }
}

/// A refusal, as a page.
#[derive(Template)]
#[template(path = "problem.html")]
struct Problem {
    status: u16,
    message: String,
    /// Where the page's link leads.
    back: String,
    /// What the person had written, so that it is not lost.
    written: Vec<(&'static str, String)>,
}

type PageResult = Result<Response, Problem>;

impl Problem {
    fn back_to(back: impl Into<String>, refusal: Refusal) -> Self {
        Self {
            status: refusal.status,
            // Those words are for agents: here the refused request is a person's own.
            message: refusal.message.replace(" Nothing was sent.", ""),
            back: back.into(),
            written: Vec::new(),
        }
    }
}

impl<E: Into<Refusal>> From<E> for Problem {
    fn from(refusal: E) -> Self {
        Self::back_to("/", refusal.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        (status, page(&self)).into_response()
    }
}

fn page(template: &impl Template) -> Response {
    match template.render() {
        Ok(html) => Html(html).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// A download is made in memory. `audit export` has no such bound.
fn check_size(bytes: &[u8]) -> Result<(), Refusal> {
    const DOWNLOAD_BYTES: usize = 16 << 20;
    if bytes.len() > DOWNLOAD_BYTES {
        return Err(Code::TooLarge.because(
            "That is too much for one download. Narrow the dates, or use `tillkeeper audit export`.",
        ));
    }
    Ok(())
}

/// A reply that the browser saves as a file.
fn download(content_type: &'static str, file_name: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename=\"{file_name}\"");
    let headers = [
        (header::CONTENT_TYPE, content_type.to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    (headers, bytes).into_response()
}
