//! An upstream's reply, before redaction. Its bytes leave only as a fact or through a redactor.

use std::{io::Read, sync::Arc};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::Semaphore;

use crate::{
    domain::{
        redact::{self, PrivateReply, Redacted, Redactor, Secrets, Withheld},
        wire::{
            Shape, Value,
            events::Events,
            headers::end_to_end,
            json,
            mcp::{Message, SESSION_HEADER},
        },
    },
    system::{
        body::{self, BodyError, Buffered},
        net,
    },
};

/// How many large replies may be in memory at once. The rest wait, within their timeout.
pub(super) static LARGE_REPLIES: Semaphore = Semaphore::const_new(16);

/// What an upstream sent back. The body is private, so that it cannot reach an agent unredacted.
pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    encoding: Option<String>,
    /// `None` if it was larger than `max`.
    body: Option<Buffered>,
    max: usize,
    /// The secrets to redact, with the access token that this request carried.
    secrets: Arc<Secrets>,
}

/// Why a reply that had begun could not be read to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("the answer broke off: {0}")]
    BrokeOff(String),
    #[error("its event stream went past {0} bytes with no answer")]
    StreamTooLong(usize),
    #[error("its event stream ended with no answer")]
    StreamEnded,
}

/// Why a reply's body is not a JSON document.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("its answer cannot be read: {0}")]
    Unreadable(Withheld),
    #[error("its answer is not UTF-8")]
    NotUtf8,
    #[error("its answer is not strict JSON")]
    NotJson,
}

impl Reply {
    /// Reads a body of at most `max` bytes. Of an event stream it keeps only the response to the id in `awaits`.
    pub(super) async fn read(
        response: http::Response<Incoming>,
        awaits: Option<u64>,
        max: usize,
        secrets: Arc<Secrets>,
    ) -> Result<Self, ReadError> {
        let (parts, incoming) = response.into_parts();
        if let Some(id) = awaits
            && is_event_stream(&parts.headers)
        {
            let message = Box::pin(response_in_stream(incoming, id, max)).await?;
            let mut reply = Self::of_message(message, secrets);
            reply.status = parts.status.as_u16();
            if let Some(session) = parts.headers.get(SESSION_HEADER)
                && let Ok(session) = session.to_str()
            {
                reply.headers.push((SESSION_HEADER.into(), session.into()));
            }
            return Ok(reply);
        }
        let body = match body::read(incoming, max, &LARGE_REPLIES).await {
            Ok(body) => Some(body),
            Err(BodyError::TooLarge) => None,
            Err(BodyError::Broken(why)) => return Err(ReadError::BrokeOff(why)),
        };
        let mut reply = Self {
            status: parts.status.as_u16(),
            headers: Vec::with_capacity(parts.headers.len()),
            encoding: None,
            body,
            max,
            secrets,
        };
        reply.copy_headers(&parts.headers);
        if reply.encoding.is_some()
            && let Some(body) = &mut reply.body
        {
            // A small body may unpack to a large one.
            body.count_as_large(&LARGE_REPLIES).await;
        }
        Ok(reply)
    }

    /// Takes the headers that may be passed on, and notes the body's encoding.
    fn copy_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in end_to_end(headers) {
            let value = String::from_utf8_lossy(value.as_bytes());
            match name.as_str() {
                "content-encoding" => self
                    .encoding
                    .get_or_insert_default()
                    .push_str(&value.to_lowercase()),
                // These describe the upstream's own origin, which the agent must not be drawn to.
                "set-cookie" | "alt-svc" | "strict-transport-security" | "accept-ranges" => {}
                name => self.headers.push((name.to_owned(), value.into_owned())),
            }
        }
    }

    /// A JSON-RPC message that did not come as a body of its own.
    pub(super) fn of_message(message: Buffered, secrets: Arc<Secrets>) -> Self {
        let max = message.bytes.len();
        Self {
            status: 200,
            headers: Vec::new(),
            encoding: None,
            body: Some(message),
            max,
            secrets,
        }
    }

    /// The same reply, with only a part of its body.
    pub(super) fn narrowed(mut self, status: u16, json: Bytes) -> Self {
        if let Some(body) = &mut self.body {
            body.bytes = json;
        }
        Self {
            status,
            headers: vec![("content-type".into(), "application/json".into())],
            encoding: None,
            ..self
        }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub(super) fn is_whole(&self) -> bool {
        self.body.is_some()
    }

    /// Whether unpacking and redacting it could hold up other calls.
    pub fn is_large(&self) -> bool {
        self.body.as_ref().is_some_and(Buffered::is_large)
    }

    /// The reply as an agent may see it.
    pub fn redact(self, rules: &redact::Rules) -> Redacted {
        let body = self.decoded();
        Redactor {
            rules,
            secrets: &self.secrets,
        }
        .reply(self.status, self.headers, body)
    }

    /// The unredacted reply, in a form that only a tool's `outcome` can read.
    pub fn private(&self) -> PrivateReply {
        PrivateReply::new(
            &self.secrets,
            self.status,
            self.headers.clone(),
            self.decoded(),
        )
    }

    /// The body as JSON, for facts and a provider's lists.
    pub fn document(&self) -> Result<Value, DocumentError> {
        let body = self.decoded().map_err(DocumentError::Unreadable)?;
        let text = str::from_utf8(&body).map_err(|_| DocumentError::NotUtf8)?;
        json::parse(text.trim_start_matches('\u{feff}'), Shape::TRUSTED)
            .map_err(|_| DocumentError::NotJson)
    }

    /// The body, unpacked if it was compressed.
    pub(super) fn decoded(&self) -> Result<Bytes, Withheld> {
        let too_large = || Withheld::TooLarge(self.max);
        let body = &self.body.as_ref().ok_or_else(too_large)?.bytes;
        if body.is_empty() {
            return Ok(Bytes::new());
        }
        let decoder: Box<dyn Read> = match self.encoding.as_deref() {
            None | Some("identity") => return Ok(body.clone()),
            Some("gzip" | "x-gzip") => Box::new(MultiGzDecoder::new(&body[..])),
            Some("deflate") => Box::new(ZlibDecoder::new(&body[..])),
            Some(_) => return Err(Withheld::UnknownEncoding),
        };
        let mut plain = Vec::new();
        decoder
            .take(self.max as u64 + 1)
            .read_to_end(&mut plain)
            .map_err(|_| Withheld::BrokenCompression)?;
        if plain.len() > self.max {
            Err(too_large())
        } else {
            Ok(plain.into())
        }
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    headers
        .get("content-type")
        .is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

/// Reads an event stream up to the JSON-RPC response to `id`. Earlier events are dropped, so they need no redaction.
async fn response_in_stream(
    mut stream: Incoming,
    id: u64,
    max: usize,
) -> Result<Buffered, ReadError> {
    let mut events = Events::default();
    let mut length = 0;
    let mut buffered = Buffered::default();
    while let Some(frame) = stream.frame().await {
        let frame = frame.map_err(|error| ReadError::BrokeOff(net::describe(&error)))?;
        let Ok(chunk) = frame.into_data() else {
            continue;
        };
        length += chunk.len();
        if length > max {
            return Err(ReadError::StreamTooLong(max));
        }
        buffered.grow_to(length, &LARGE_REPLIES).await;
        for data in events.feed(&chunk) {
            if Message::read(&data).is_some_and(|message| message.answers() == Some(id)) {
                buffered.bytes = data.into();
                return Ok(buffered);
            }
        }
    }
    Err(ReadError::StreamEnded)
}
