//! Reads a request to the console: its form, its cookies and its session.

use std::{ops::Deref, sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::{FromRequest, Request},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, header, request::Parts};

use super::{PageResult, Problem};
use crate::{
    domain::{
        calendar::Zone,
        call::{CallId, Code, Refusal},
        wire::{form, path::encode_query_value},
    },
    gateway::{Gateway, control::Control, sign_in::sessions::Proof},
    http::{
        api,
        common::{self, Query},
    },
};

const COOKIE: &str = "tillkeeper_session";
const ZONE_COOKIE: &str = "tillkeeper_timezone";

const FORM_BYTES: usize = 64 << 10;

/// Any request to the console, with its form read. A post from another site never becomes one.
pub(super) struct ConsoleRequest {
    pub gateway: Arc<Gateway>,
    pub parts: Parts,
    fields: Vec<(String, String)>,
}

impl FromRequest<Arc<Gateway>> for ConsoleRequest {
    type Rejection = Response;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Response> {
        Self::read(request, gateway).await.map_err(problem_page)
    }
}

fn problem_page(refusal: Refusal) -> Response {
    Problem::from(refusal).into_response()
}

/// Whether a browser says that another site made the request. Older ones send only `Origin`.
fn is_cross_site(parts: &Parts) -> Result<bool, Refusal> {
    let authority = parts.uri.authority().map(|authority| authority.as_str());
    let host = common::single(&parts.headers, "host")?.or(authority);
    if let Some(site) = common::single(&parts.headers, "sec-fetch-site")? {
        return Ok(site != "same-origin");
    }
    let Some(origin) = common::single(&parts.headers, "origin")? else {
        return Ok(false);
    };
    let origin_host = origin.split_once("://").map(|(_, host)| host);
    Ok(origin_host != host)
}

impl ConsoleRequest {
    async fn read(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Refusal> {
        let bounds = gateway.live_config().config.bounds;
        common::check_header_size(&request, &bounds)?;
        let (parts, body) = request.into_parts();
        if parts.method == Method::POST && is_cross_site(&parts)? {
            return Err(Code::NotAuthorized
                .because("This form came from another site, so nothing was done."));
        }
        let body = common::read_body(body, FORM_BYTES, &bounds).await?;
        Ok(Self {
            gateway: gateway.clone(),
            parts,
            fields: form::pairs(&String::from_utf8_lossy(&body))?,
        })
    }

    /// Every value of a form's field, trimmed.
    pub fn all<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        self.fields
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.trim())
    }

    /// The first value of a form's field. A missing field is empty.
    pub fn field<'s>(&'s self, name: &'s str) -> &'s str {
        self.all(name).next().unwrap_or_default()
    }

    /// A form's field, unless it is missing or empty.
    pub fn optional(&self, name: &str) -> Option<String> {
        match self.field(name) {
            "" => None,
            value => Some(value.to_owned()),
        }
    }

    /// Other parameters are passed over, since mail and chats add their own to a link. A page shows its filters.
    pub fn query(&self, known: &[&str]) -> Result<Query, Refusal> {
        Query::parse(Some(&self.query_pairs(known).join("&")), known).map(Query::without_empty)
    }

    /// The parts of the query string that have one of these names, as they were written.
    pub fn query_pairs(&self, known: &[&str]) -> Vec<&str> {
        let pairs = self.parts.uri.query().unwrap_or("").split('&');
        pairs
            .filter(|pair| {
                pair.split_once('=')
                    .is_some_and(|(name, _)| known.contains(&name))
            })
            .collect()
    }

    /// A refusal of this form, with what the person wrote in it.
    pub fn problem(&self, back: impl Into<String>, refusal: Refusal) -> Problem {
        Problem {
            written: ["comment", "reason"]
                .into_iter()
                .filter_map(|name| Some((name, self.optional(name)?)))
                .collect(),
            ..Problem::back_to(back, refusal)
        }
    }

    /// The page that this request is for, or that its form was on.
    fn page(&self) -> &str {
        match self.parts.uri.path_and_query() {
            Some(target) if self.parts.method != Method::POST => target.as_str(),
            _ => self.parts.uri.path().trim_end_matches("/challenge"),
        }
    }

    fn is_secure(&self) -> bool {
        self.gateway.public_url().starts_with("https:")
    }

    /// Under this prefix, browsers let no other host of the domain set the cookie.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        self.cookie_named(&self.cookie_name(name))
    }

    /// The zone that the page's script has said the browser is in.
    pub fn browser_zone(&self) -> Option<Zone> {
        self.cookie_named(ZONE_COOKIE)?.parse().ok()
    }

    fn cookie_named(&self, name: &str) -> Option<&str> {
        let headers = self.parts.headers.get_all(header::COOKIE);
        let mut pairs = headers
            .into_iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// With no cookie it is empty, which is no session's secret.
    fn session_secret(&self) -> &str {
        self.cookie(COOKIE).unwrap_or("")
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
        if let Ok(cookie) = HeaderValue::try_from(cookie) {
            response.headers_mut().insert(header::SET_COOKIE, cookie);
        }
        response
    }

    /// Starts a session for whoever `proof` shows, and leads the browser on to `next`.
    pub async fn sign_in(&self, proof: Proof, next: &str) -> Result<Response, Refusal> {
        let session = self.gateway.start_session(proof).await?;
        Ok(self.redirect_with_cookie(own_path(next), COOKIE, &session.secret, session.life))
    }
}

/// Where to go after signing in: `next` if it is a path on this site, or else the inbox.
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

/// One request from someone who is signed in. A post has carried its session's CSRF token.
pub(super) struct SignedIn {
    control: Control,
    pub request: ConsoleRequest,
    /// What this session's forms must carry.
    pub csrf: String,
    /// The `{id}` in the route. It is empty, and so names nothing, if there is none that can be read.
    pub id: String,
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
        let mut request = ConsoleRequest::from_request(request, gateway).await?;
        let secret = request.session_secret();
        let Some(control) = gateway.resume_session(secret).await.map_err(problem_page)? else {
            return Err(redirect_to_login(&request));
        };
        let csrf = gateway.csrf_token(secret);
        let given_csrf = request.field("csrf");
        if request.parts.method == Method::POST
            && verify_slices_are_equal(given_csrf.as_bytes(), csrf.as_bytes()).is_err()
        {
            let why =
                "This form is from another session, so nothing was decided and no money moved.";
            let problem = request.problem(request.page(), Code::NotAuthorized.because(why));
            return Err(problem.into_response());
        }
        let id = api::path_parameter(&mut request.parts)
            .await
            .unwrap_or_default();
        Ok(Self {
            control,
            request,
            csrf,
            id,
        })
    }
}

/// After signing in, the person comes back to their page. A post cannot be repeated so, and they are told that.
fn redirect_to_login(request: &ConsoleRequest) -> Response {
    let mut to = format!("/login?next={}", encode_query_value(request.page()));
    if request.parts.method == Method::POST && request.parts.uri.path() != "/logout" {
        to += "&ended=1";
    }
    Redirect::to(&to).into_response()
}

impl SignedIn {
    pub fn call_id(&self) -> Result<CallId, Refusal> {
        common::call_id(&self.id)
    }

    pub async fn sign_out(&self) -> PageResult {
        let request = &self.request;
        request
            .gateway
            .end_session(request.session_secret())
            .await?;
        Ok(request.redirect_with_cookie("/login", COOKIE, "", Duration::ZERO))
    }
}
