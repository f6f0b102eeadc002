//! What the HTTP doors share: reading bodies, queries and `Prefer`, and writing JSON replies.

use std::{collections::BTreeMap, error::Error, str::FromStr, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Body;
use serde::Serialize;
use serde_json::Value as Json;
use tokio::sync::Semaphore;

use crate::{
    domain::{
        call::{CallId, Code, Refusal, State},
        wire::{WireError, form, json, quote},
    },
    gateway::{
        Failure,
        control::{CallFilter, RecordFilter},
    },
    policy::{
        config::{Bounds, Pack},
        yaml::suggest,
    },
    system::body::{self, BodyError, Buffered},
};

pub type Reply = Response<Full<Bytes>>;

const DEFAULT_PAGE: usize = 50;
const DEFAULT_DAYS: u64 = 14;
const LARGEST_PAGE: usize = 500;

/// How many large requests may be in memory at once. The rest wait, within `read_timeout`.
static LARGE_REQUESTS: Semaphore = Semaphore::const_new(32);

pub fn invalid(why: impl Into<String>) -> Refusal {
    WireError::Invalid(why.into()).into()
}

pub fn check_header_size<B>(request: &http::Request<B>, bounds: &Bounds) -> Result<(), Refusal> {
    let headers: usize = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4)
        .sum();
    if headers
        + request
            .uri()
            .path_and_query()
            .map_or(0, |target| target.as_str().len())
        > bounds.header_bytes
    {
        return Err(Refusal {
            status: 431,
            ..WireError::TooLarge(format!(
                "its URL and headers exceed {} bytes",
                bounds.header_bytes
            ))
            .into()
        });
    }
    Ok(())
}

pub async fn read_body<B>(body: B, max: usize, bounds: &Bounds) -> Result<Buffered, Refusal>
where
    B: Body<Data = Bytes, Error: Error + 'static>,
{
    if body.is_end_stream() {
        return Ok(Buffered::default());
    }
    match tokio::time::timeout(bounds.read_timeout, body::read(body, max, &LARGE_REQUESTS)).await {
        Ok(Ok(buffered)) => Ok(buffered),
        Ok(Err(BodyError::TooLarge)) => {
            Err(WireError::TooLarge(format!("its body exceeds {max} bytes")).into())
        }
        Ok(Err(BodyError::Broken(_))) => Err(invalid("its body broke off, or is framed wrongly")),
        Err(_) => Err(invalid("its body did not arrive in time")),
    }
}

/// A header that may be given once.
pub fn single<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h str>, Refusal> {
    // A request has few headers, so this is quicker than parsing and hashing the name.
    let mut values = headers
        .iter()
        .filter(|(key, _)| key.as_str().eq_ignore_ascii_case(name))
        .map(|(_, value)| value);
    match (values.next(), values.next()) {
        (_, Some(_)) => Err(invalid(format!("the header `{name}` is given twice"))),
        (value, None) => value.map(|value| text(name, value)).transpose(),
    }
}

pub fn text<'v>(name: &str, value: &'v HeaderValue) -> Result<&'v str, Refusal> {
    value.to_str().map_err(|_| {
        invalid(format!(
            "the header `{name}` is not ASCII; escape other characters, as JSON does with \\u"
        ))
    })
}

/// `Prefer: wait=N`. A preference that cannot be read is ignored, as RFC 7240 asks.
pub fn wait(headers: &HeaderMap, bounds: &Bounds) -> Option<Duration> {
    let preferences = headers
        .get_all("prefer")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split([',', ';']));
    let (_, seconds) = preferences
        .filter_map(|item| item.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    Some(Duration::from_secs(seconds.trim().trim_matches('"').parse().ok()?).min(bounds.wait))
}

/// A query string. An unknown parameter is refused: a misspelt filter would otherwise list everything.
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(query: Option<&str>, known: &[&str]) -> Result<Self, Refusal> {
        let mut values = BTreeMap::new();
        for (name, value) in form::pairs(query.unwrap_or_default())? {
            if !known.contains(&name.as_str()) {
                return Err(invalid(format!(
                    "the parameter {} is unknown ({})",
                    quote(&name),
                    suggest(&name, known)
                )));
            }
            if value.contains(char::is_control) || values.insert(name.clone(), value).is_some() {
                return Err(invalid(format!(
                    "`{name}` is given twice, or has a control character"
                )));
            }
        }
        Ok(Self(values))
    }

    pub fn get<T: FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Refusal> {
        self.0
            .get(name)
            .map(|text| {
                text.parse()
                    .map_err(|error| invalid(format!("`{name}`: {error}")))
            })
            .transpose()
    }

    /// A page's form sends its empty fields too.
    pub fn without_empty(mut self) -> Self {
        self.0.retain(|_, value| !value.trim().is_empty());
        self.0
            .values_mut()
            .for_each(|value| *value = value.trim().into());
        self
    }

    pub fn calls(&self) -> Result<CallFilter, Refusal> {
        Ok(CallFilter {
            state: self.get("state")?,
            agent: self.get("agent")?,
            tool: self.get("tool")?,
            subject: self.get("subject")?,
            customer: self.get("customer")?,
            reference: self.get("reference")?,
            since: self.get("since")?,
            until: self.get("until")?,
            after: self.get("after")?,
            limit: self.limit()?,
            ..CallFilter::default()
        })
    }

    pub fn records(&self) -> Result<RecordFilter, Refusal> {
        Ok(RecordFilter {
            call: self.get("call")?,
            event: self.get("event")?,
            since: self.get("since")?,
            until: self.get("until")?,
            after: self.get("after")?,
            limit: self.limit()?,
            with_details: true,
            ..RecordFilter::default()
        })
    }

    pub fn period(&self) -> Result<Duration, Refusal> {
        match self.get::<u64>("days")?.unwrap_or(DEFAULT_DAYS) {
            days @ 1..=366 => Ok(Duration::from_secs(days * 86_400)),
            _ => Err(invalid("`days` is from 1 to 366")),
        }
    }

    pub fn limit(&self) -> Result<usize, Refusal> {
        match self.get("limit")?.unwrap_or(DEFAULT_PAGE) {
            0 => Err(invalid("`limit` must be 1 or more")),
            limit => Ok(limit.min(LARGEST_PAGE)),
        }
    }
}

pub fn call_id(text: &str) -> Result<CallId, Refusal> {
    text.parse::<CallId>().map_err(|why| Refusal {
        sent: None,
        ..Code::NotFound.because(format!("{why}."))
    })
}

pub fn json_reply(status: u16, value: &impl Serialize) -> Reply {
    let mut reply = Response::new(Full::from(json::write(value)));
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    reply
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    data: Vec<T>,
    /// Pass it as `after` for the next page.
    next: Option<String>,
}

pub fn list_reply(data: &[impl Serialize], next: Option<impl ToString>) -> Reply {
    json_reply(
        200,
        &Page {
            data: data.iter().collect(),
            next: next.map(|cursor| cursor.to_string()),
        },
    )
}

pub fn set_header(reply: &mut Reply, name: &str, value: &str) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        reply.headers_mut().append(name, value);
    }
}

pub fn about_call(mut reply: Reply, id: CallId, state: State) -> Reply {
    set_header(&mut reply, "tillkeeper-call", &id.to_string());
    set_header(&mut reply, "tillkeeper-state", state.name());
    reply
}

/// `pack` adds what that provider's SDKs look for.
pub fn error_reply(failure: &Failure, pack: Option<&Pack>) -> Reply {
    #[derive(Serialize)]
    struct Envelope<'a> {
        error: Inner<'a>,
        #[serde(flatten)]
        beside: BTreeMap<&'a String, Json>,
    }
    #[derive(Serialize)]
    struct Inner<'a> {
        #[serde(flatten)]
        failure: &'a Failure,
        #[serde(flatten)]
        provider: Option<&'a BTreeMap<String, String>>,
    }
    let shape = pack.map(|pack| &pack.settings.errors);
    let provider = shape.map(|shape| {
        if failure.status < 500 {
            &shape.client
        } else {
            &shape.server
        }
    });
    let beside = shape
        .iter()
        .flat_map(|shape| &shape.beside)
        .map(|(name, value)| (name, render(value, failure)))
        .collect();
    let mut reply = json_reply(
        failure.status,
        &Envelope {
            error: Inner { failure, provider },
            beside,
        },
    );
    if let Some(name) = shape.and_then(|shape| shape.retry_header.as_ref()) {
        set_header(
            &mut reply,
            name,
            if failure.code == Code::Unavailable {
                "true"
            } else {
                "false"
            },
        );
    }
    match (failure.code, failure.call) {
        (Code::ApprovalRequired, Some(id)) => {
            set_header(&mut reply, "location", &format!("/_tillkeeper/calls/{id}"))
        }
        (Code::RateLimited | Code::Unavailable, _) => set_header(&mut reply, "retry-after", "1"),
        (Code::Unauthenticated, _) => set_header(
            &mut reply,
            "www-authenticate",
            "Bearer realm=\"tillkeeper\"",
        ),
        _ => {}
    }
    match failure.call.zip(failure.state) {
        Some((id, state)) => about_call(reply, id, state),
        None => reply,
    }
}

fn render(template: &Json, failure: &Failure) -> Json {
    match template {
        Json::Array(items) => items.iter().map(|item| render(item, failure)).collect(),
        Json::Object(fields) => fields
            .iter()
            .map(|(name, item)| (name, render(item, failure)))
            .collect(),
        _ if template == "{status}" => failure.status.into(),
        _ if template == "{code}" => failure.code.to_string().into(),
        _ if template == "{message}" => failure.message.as_str().into(),
        other => other.clone(),
    }
}
