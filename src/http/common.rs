//! What the listeners share. This file reads a request's body and headers; `query` and `reply` do the rest.

mod query;
mod reply;

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::Body;
use tokio::sync::Semaphore;

pub use query::Query;
pub use reply::{Page, Reply, about_call, error_reply, json_reply, list_reply, set_header};

use crate::{
    domain::{
        call::{CallId, Code, Refusal},
        wire::WireError,
    },
    policy::config::Bounds,
    system::body::{self, BodyError, Buffered},
};

/// How many large requests may be in memory at once. The rest wait, within `read_timeout`.
static LARGE_REQUESTS: Semaphore = Semaphore::const_new(32);

/// The refusal of a malformed request. `why` completes "The request was refused: ".
pub fn invalid(why: impl Into<String>) -> Refusal {
    WireError::Invalid(why.into()).into()
}

/// Refuses a request whose URL and headers together are above the bound.
pub fn check_header_size<B>(request: &http::Request<B>, bounds: &Bounds) -> Result<(), Refusal> {
    let headers: usize = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4)
        .sum();
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let max = bounds.header_bytes;
    if headers + target > max {
        let error = WireError::TooLarge(format!("its URL and headers exceed {max} bytes"));
        return Err(Refusal {
            status: 431,
            ..error.into()
        });
    }
    Ok(())
}

/// Reads a whole body of at most `max` bytes, within `read_timeout`.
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

/// The value of a header that may be given only once.
pub fn single<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h str>, Refusal> {
    // A request has few headers, so this is quicker than parsing and hashing the name.
    let mut values = headers
        .iter()
        .filter(|(key, _)| key.as_str().eq_ignore_ascii_case(name))
        .map(|(_, value)| value);
    let Some(value) = values.next() else {
        return Ok(None);
    };
    if values.next().is_some() {
        return Err(invalid(format!("the header `{name}` is given twice")));
    }
    Ok(Some(text(name, value)?))
}

/// A header's value as text. One that is not ASCII is refused.
pub fn text<'v>(name: &str, value: &'v HeaderValue) -> Result<&'v str, Refusal> {
    value.to_str().map_err(|_| {
        invalid(format!(
            "the header `{name}` is not ASCII; escape other characters, as JSON does with \\u"
        ))
    })
}

/// How long `Prefer: wait=N` asks to wait, up to the bound. A preference that cannot be read is ignored, as RFC 7240 asks.
pub fn wait(headers: &HeaderMap, bounds: &Bounds) -> Option<Duration> {
    let preferences = headers
        .get_all("prefer")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split([',', ';']));
    let (_, seconds) = preferences
        .filter_map(|item| item.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    let seconds = seconds.trim().trim_matches('"').parse().ok()?;
    Some(Duration::from_secs(seconds).min(bounds.wait))
}

/// Reads the call id in a path. One that is malformed names no call, so it is "not found".
pub fn call_id(text: &str) -> Result<CallId, Refusal> {
    text.parse::<CallId>().map_err(|why| Refusal {
        sent: None,
        ..Code::NotFound.because(format!("{why}."))
    })
}
