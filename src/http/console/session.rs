//! Reads a request to the console: its form, its cookies and its session.

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, header, request::Parts};

use super::{PageResult, Problem};
use crate::{
    domain::{
        call::{CallId, Code, Refusal},
        wire::{form, path::encode_query_value},
    },
    gateway::{Gateway, control::Control, sign_in::sessions::Proof},
    http::common::{self, Query},
};

const COOKIE: &str = "tillkeeper_session";

const FORM_BYTES: usize = 64 << 10;

/// Any request to the console. A post has come from one of its own pages.
pub(super) struct ConsoleRequest {
    pub gateway: Arc<Gateway>,
    pub parts: Parts,
    fields: Vec<(String, String)>,
}

impl FromRequest<Arc<Gateway>> for ConsoleRequest {
    type Rejection = Response;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Response> {
        let read = async {
            let bounds = gateway.live_config().config.bounds;
            common::check_header_size(&request, &bounds)?;
            let (parts, body) = request.into_parts();
            if parts.method == Method::POST && is_cross_site(&parts)? {
                return Err(Code::NotAuthorized
                    .because("This form came from another site, so nothing was done."));
            }
            let body = common::read_body(body, FORM_BYTES, &bounds).await?.bytes;
            Ok(Self {
                gateway: gateway.clone(),
                parts,
                fields: form::pairs(&String::from_utf8_lossy(&body))?,
            })
        };
        read.await
            .map_err(|refusal: Refusal| Problem::from(refusal).into_response())
    }
}

fn is_cross_site(parts: &Parts) -> Result<bool, Refusal> {
    let host = common::single(&parts.headers, "host")?
        .or(parts.uri.authority().map(|authority| authority.as_str()));
    Ok(match common::single(&parts.headers, "sec-fetch-site")? {
        Some(site) => site != "same-origin",
        None => common::single(&parts.headers, "origin")?
            .is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != host),
    })
}

impl ConsoleRequest {
    pub fn all<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        self.fields
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.trim())
    }

    pub fn field<'s>(&'s self, name: &'s str) -> &'s str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        Some(self.field(name).to_owned()).filter(|value| !value.is_empty())
    }

    pub fn query(&self, known: &[&str]) -> Result<Query, Refusal> {
        Query::parse(self.parts.uri.query(), known).map(Query::without_empty)
    }

    fn is_secure(&self) -> bool {
        self.gateway.public_url().starts_with("https:")
    }

    /// Under this prefix, browsers let no other host of the domain set the cookie.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let (name, headers) = (
            self.cookie_name(name),
            self.parts.headers.get_all(header::COOKIE),
        );
        let mut pairs = headers
            .into_iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        pairs.find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='))
    }

    pub fn redirect_with_cookie(
        &self,
        to: &str,
        name: &str,
        value: &str,
        life: Duration,
    ) -> Response {
        let secure = if self.is_secure() { "; Secure" } else { "" };
        let cookie = format!(
            "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
            self.cookie_name(name),
            life.as_secs()
        );
        let mut response = Redirect::to(to).into_response();
        response.headers_mut().extend(
            HeaderValue::try_from(cookie)
                .ok()
                .map(|cookie| (header::SET_COOKIE, cookie)),
        );
        response
    }

    pub async fn sign_in(&self, proof: Proof, next: &str) -> PageResult {
        match self.gateway.start_session(proof).await {
            Ok(session) => Ok(self.redirect_with_cookie(
                own_path(next),
                COOKIE,
                &session.secret,
                session.life,
            )),
            Err(refusal) if refusal.code == Code::Unauthenticated => Err(Problem {
                back: "/login".into(),
                ..refusal.into()
            }),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

/// Only a path on this site is followed after signing in.
pub(super) fn own_path(next: &str) -> &str {
    let is_plain = next
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") {
        next
    } else {
        "/"
    }
}

/// One request from someone who is signed in.
pub(super) struct SignedIn {
    control: Control,
    pub request: ConsoleRequest,
    /// What this session's forms must carry.
    pub csrf: String,
    id: String,
}

impl Deref for SignedIn {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl FromRequest<Arc<Gateway>> for SignedIn {
    type Rejection = Response;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Response> {
        let problem = |refusal: Refusal| Problem::from(refusal).into_response();
        let mut request = ConsoleRequest::from_request(request, gateway).await?;
        let secret = request.cookie(COOKIE).unwrap_or_default();
        let control = gateway.resume_session(secret).await.map_err(problem)?;
        let is_post = request.parts.method == Method::POST;
        let Some(control) = control else {
            let next = request
                .parts
                .uri
                .path_and_query()
                .filter(|_| !is_post)
                .map_or("/", |path| path.as_str());
            return Err(
                Redirect::to(&format!("/login?next={}", encode_query_value(next))).into_response(),
            );
        };
        let csrf = gateway.csrf_token(secret);
        if is_post
            && aws_lc_rs::constant_time::verify_slices_are_equal(
                request.field("csrf").as_bytes(),
                csrf.as_bytes(),
            )
            .is_err()
        {
            return Err(problem(Code::NotAuthorized.because(
                "This form is from another session, so nothing was done.",
            )));
        }
        let params = RawPathParams::from_request_parts(&mut request.parts, gateway)
            .await
            .ok();
        let id = params
            .iter()
            .flatten()
            .map(|(_, value)| value.to_owned())
            .next()
            .unwrap_or_default();
        Ok(Self {
            control,
            request,
            csrf,
            id,
        })
    }
}

impl SignedIn {
    pub fn call_id(&self) -> Result<CallId, Refusal> {
        common::call_id(&self.id)
    }

    pub async fn sign_out(&self) -> PageResult {
        self.request
            .gateway
            .end_session(self.request.cookie(COOKIE).unwrap_or_default())
            .await?;
        Ok(self
            .request
            .redirect_with_cookie("/login", COOKIE, "", Duration::ZERO))
    }
}
