//! The control listener: what people and their tools use. Who acted comes only from the credential.

mod agent_operations;
mod audit;
mod books;
mod calls;
mod delegations;
mod openapi;
mod operation;
mod parameter;
mod routes;
mod system;

use std::sync::Arc;

use axum::{
    Router,
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, header, request::Parts};
use serde::de::DeserializeOwned;
use tower::ServiceBuilder;
use tower_http::{
    catch_panic::CatchPanicLayer, sensitive_headers::SetSensitiveRequestHeadersLayer,
    set_header::SetResponseHeaderLayer,
};

pub use routes::{probes, routes};

use self::parameter::Parameter;
use crate::{
    domain::call::{CallId, Code, Refusal},
    gateway::{Gateway, control::Control},
    http::common::{self, Query, Reply},
};

const BODY_BYTES: usize = 64 << 10;
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type ApiResult = Result<Reply, Refusal>;

/// Wraps the control listener's routes in what they all share: security headers, and an error for
/// a wrong method or a panic.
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
        .method_not_allowed_fallback(async || Refusal {
            status: 405,
            ..Code::InvalidRequest.because("This route does not take that method.")
        })
        .layer(layers)
        .with_state(gateway)
}

/// The answer to a path that no route has.
pub async fn no_route() -> Refusal {
    Code::NotFound
        .because("There is no such route. This is tillkeeper's control API; try GET /v1/approvals.")
}

impl IntoResponse for Refusal {
    fn into_response(mut self) -> Response {
        // Here an error is about a person's request, and says nothing of whether a call was sent.
        self.sent = None;
        common::error_reply(&self.into(), None).into_response()
    }
}

/// One request to the API from a known person. A handler that takes it cannot run without a token.
struct ApiRequest {
    control: Control,
    parts: Parts,
    /// The `{id}` in the route. It is empty, and so names nothing, if there is none that can be read.
    id: String,
    body: bytes::Bytes,
}

impl FromRequest<Arc<Gateway>> for ApiRequest {
    type Rejection = Refusal;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Refusal> {
        let live = gateway.live_config();
        common::check_header_size(&request, &live.config.bounds)?;
        let (mut parts, body) = request.into_parts();
        let control = gateway
            .sign_in_person(live, bearer_token(&parts.headers)?)
            .await?;
        let id = path_parameter(&mut parts).await.unwrap_or_default();
        let bounds = &control.live.config.bounds;
        let body = common::read_body(body, BODY_BYTES, bounds).await?;
        Ok(Self {
            control,
            parts,
            id,
            body,
        })
    }
}

fn bearer_token(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
    if let Some(authorization) = common::single(headers, "authorization")?
        && let Some((scheme, token)) = authorization.split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(Some(token.trim()));
    }
    Ok(None)
}

/// The value of a route's one parameter, if it has one and that is UTF-8.
pub(super) async fn path_parameter(parts: &mut Parts) -> Option<String> {
    let parameters = RawPathParams::from_request_parts(parts, &()).await.ok()?;
    let (_, value) = parameters.iter().next()?;
    Some(value.to_owned())
}

impl ApiRequest {
    /// The query string, which may have only the `known` parameters.
    fn query(&self, known: &[Parameter]) -> Result<Query, Refusal> {
        let names: Vec<_> = known.iter().map(|parameter| parameter.name).collect();
        Query::parse(self.parts.uri.query(), &names)
    }

    /// The body, which is a JSON object. An empty body reads as `{}`.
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
