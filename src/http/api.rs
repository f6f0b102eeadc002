//! The control listener: what people and their tools use. Who acted comes only from the credential.

mod audit;
mod calls;
mod openapi;
mod operation;
mod routes;
mod system;

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, header};
use serde::de::DeserializeOwned;
use tower::ServiceBuilder;
use tower_http::{
    catch_panic::CatchPanicLayer, sensitive_headers::SetSensitiveRequestHeadersLayer,
    set_header::SetResponseHeaderLayer,
};

pub use routes::{probes, routes};

use crate::{
    domain::call::{CallId, Code, Refusal},
    gateway::{Gateway, control::Control},
    http::common::{self, Query, Reply},
};

const BODY_BYTES: usize = 16 << 10;
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type ApiResult = Result<Reply, Refusal>;

pub fn service(routes: Router<Arc<Gateway>>, gateway: Arc<Gateway>) -> Router {
    let always =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    let failed = |_| {
        Code::Unavailable
            .because("The gateway failed. Look at the call before you try again.")
            .into_response()
    };
    let layers = ServiceBuilder::new()
        .layer(SetSensitiveRequestHeadersLayer::new([
            header::AUTHORIZATION,
            header::COOKIE,
        ]))
        .layer(SetResponseHeaderLayer::if_not_present(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::X_FRAME_OPTIONS, "DENY"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(always(header::CONTENT_SECURITY_POLICY, PAGE_POLICY))
        .layer(CatchPanicLayer::custom(failed));
    routes
        .fallback(async || {
            Code::NotFound.because(
                "There is no such route. This is tillkeeper's control API; try GET /v1/approvals.",
            )
        })
        .method_not_allowed_fallback(async || Refusal {
            status: 405,
            ..Code::InvalidRequest.because("This route does not take that method.")
        })
        .layer(layers)
        .with_state(gateway)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // Here an error is about a person's request, and says nothing of whether a call was sent.
        common::error_reply(&Refusal { sent: None, ..self }.into(), None).into_response()
    }
}

/// One request from a known person.
struct ApiRequest {
    control: Control,
    parts: http::request::Parts,
    /// The route's one parameter.
    id: String,
    body: bytes::Bytes,
}

impl Deref for ApiRequest {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl FromRequest<Arc<Gateway>> for ApiRequest {
    type Rejection = Refusal;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Refusal> {
        let live = gateway.live_config();
        common::check_header_size(&request, &live.config.bounds)?;
        let (mut parts, body) = request.into_parts();
        let credential = common::single(&parts.headers, "authorization")?
            .and_then(|value| value.split_once(' '));
        let token = credential
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let control = gateway.sign_in_person(live, token)?;
        let params = RawPathParams::from_request_parts(&mut parts, gateway)
            .await
            .ok();
        let id = params
            .iter()
            .flatten()
            .map(|(_, value)| value.to_owned())
            .next()
            .unwrap_or_default();
        let body = common::read_body(body, BODY_BYTES, &control.live.config.bounds)
            .await?
            .bytes;
        Ok(Self {
            control,
            parts,
            id,
            body,
        })
    }
}

impl ApiRequest {
    fn query(&self, known: &[&str]) -> Result<Query, Refusal> {
        Query::parse(self.parts.uri.query(), known)
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let body = if self.body.is_empty() {
            &b"{}"[..]
        } else {
            &self.body
        };
        // serde would also take a list, by position.
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(common::invalid("the body must be a JSON object"));
        }
        serde_json::from_slice(body)
            .map_err(|error| common::invalid(format!("its JSON is wrong ({error})")))
    }

    fn call_id(&self) -> Result<CallId, Refusal> {
        common::call_id(&self.id)
    }
}
