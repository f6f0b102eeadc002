//! What the listeners share. This file reads a request's body and headers; `query` and `reply` do the rest.

mod query;
mod reply;
mod request_body;

use std::{error::Error, pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

pub use query::Query;
pub use reply::{
    Page, Reply, about_call, error_reply, json_reply, list_reply, partial_list_reply, set_header,
};
pub use request_body::RequestBody;

use crate::{
    domain::{
        call::{CallId, Code, Refusal},
        money::{Money, MoneyError},
        wire::WireError,
    },
    policy::config::Bounds,
    system::body::{self, BodyError},
};

/// The refusal for a CSV file that could not be made.
pub fn unwritable(_: csv::Error) -> Refusal {
    Code::Unavailable.because("The file could not be written.")
}

/// The refusal of a malformed request. `why` completes "The request was refused: ".
pub fn invalid(why: impl Into<String>) -> Refusal {
    WireError::Invalid(why.into()).into()
}

/// The size of a request's URL and headers together.
pub fn header_bytes<B>(request: &http::Request<B>) -> usize {
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| name.as_str().len() + value.len() + 4);
    let target = request.uri().path_and_query();
    headers.sum::<usize>() + target.map_or(0, |target| target.as_str().len())
}

/// Refuses a request whose URL and headers together are above the bound.
pub fn check_header_size<B>(request: &http::Request<B>, bounds: &Bounds) -> Result<(), Refusal> {
    let max = bounds.header_bytes;
    if header_bytes(request) > max {
        let error = WireError::TooLarge(format!("its URL and headers exceed {max} bytes"));
        return Err(Refusal {
            status: 431,
            ..error.into()
        });
    }
    Ok(())
}

/// Reads a whole body of at most `max` bytes, within `read_timeout`.
pub async fn read_body<B>(body: B, max: usize, bounds: &Bounds) -> Result<Bytes, Refusal>
where
    B: Body<Data = Bytes, Error: Error + 'static>,
{
    read_body_into_room(body, max, bounds, |_| async { Ok(()) }).await
}

/// The same for a body that may be large. Once it proves so, `make_room` is asked for all that it can come to.
pub async fn read_body_into_room<B, F>(
    body: B,
    max: usize,
    bounds: &Bounds,
    make_room: impl FnOnce(usize) -> F,
) -> Result<Bytes, Refusal>
where
    B: Body<Data = Bytes, Error: Error + 'static>,
    F: Future<Output = Result<(), Refusal>>,
{
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    let announced = body
        .size_hint()
        .exact()
        .and_then(|length| usize::try_from(length).ok());
    let body = pin!(body);
    let mut reader = body::Reader::new(body, max);
    let mut make_room = Some(make_room);
    let mut deadline = Instant::now() + bounds.read_timeout;
    loop {
        let length = match timeout_at(deadline, reader.more()).await {
            Ok(Ok(Some(length))) => length,
            Ok(Ok(None)) => return Ok(reader.into_bytes()),
            Ok(Err(BodyError::TooLarge)) => {
                return Err(WireError::TooLarge(format!("its body exceeds {max} bytes")).into());
            }
            Ok(Err(BodyError::Broken(_))) => {
                return Err(invalid("its body broke off, or is framed wrongly"));
            }
            Err(_) => return Err(invalid("its body did not arrive in time")),
        };
        if length > body::SMALL_BYTES
            && let Some(make_room) = make_room.take()
        {
            // The wait is the gateway's, and not the client's.
            let began = Instant::now();
            make_room(announced.unwrap_or(max)).await?;
            deadline += began.elapsed();
        }
    }
}

/// Reads the amount that someone suggests as they reject a call.
pub fn suggestion(text: Option<&str>) -> Result<Option<Money>, Refusal> {
    text.map(str::parse).transpose().map_err(|error| {
        let why = match error {
            MoneyError::Incomplete(_) => {
                "it needs a number and a currency code, such as 120 USD".into()
            }
            other => other.to_string(),
        };
        Code::InvalidRequest.because(format!(
            "The suggested amount is wrong: {why}. The call was not rejected."
        ))
    })
}

/// The value of a header that may be given only once.
pub fn single<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h str>, Refusal> {
    only_value(headers, name)?
        .map(|value| text(name, value))
        .transpose()
}

/// The same, for a header that holds people's words.
pub fn single_utf8<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h str>, Refusal> {
    let text = only_value(headers, name)?.map(|value| str::from_utf8(value.as_bytes()));
    text.transpose().map_err(|_| {
        invalid(format!(
            "the header `{name}` is not UTF-8; send UTF-8, or a JSON string"
        ))
    })
}

fn only_value<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h HeaderValue>, Refusal> {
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
    Ok(Some(value))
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
