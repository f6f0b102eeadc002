//! An upstream's reply, before redaction. Its bytes leave only as a fact or through a redactor.

use std::{io::Read, sync::Arc};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::Semaphore;

use crate::{
    domain::{
        redact::{self, PrivateReply, Redacted, Redactor, Secrets, Withheld},
        wire::{Shape, Value, events::Events, headers::end_to_end, json, mcp::Message},
    },
    system::{
        body::{self, BodyError, Buffered},
        net,
    },
};

/// How many large replies may be in memory at once. The rest wait, within their timeout.
pub(super) static LARGE_REPLIES: Semaphore = Semaphore::const_new(16);

pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    encoding: Option<String>,
    /// `None` if it was larger than `max`.
    body: Option<Buffered>,
    max: usize,
    /// With the access token that this request carried.
    secrets: Arc<Secrets>,
}

impl Reply {
    pub(super) async fn read(
        response: http::Response<Incoming>,
        awaits: Option<u64>,
        max: usize,
        secrets: Arc<Secrets>,
    ) -> Result<Self, String> {
        let (parts, incoming) = response.into_parts();
        let is_stream =
            |value: &http::HeaderValue| value.as_bytes().starts_with(b"text/event-stream");
        if let Some(id) =
            awaits.filter(|_| parts.headers.get("content-type").is_some_and(is_stream))
        {
            let message = Box::pin(answer_in(incoming, id, max)).await?;
            let session = parts
                .headers
                .get(crate::domain::wire::mcp::SESSION_HEADER)
                .and_then(|value| value.to_str().ok());
            let headers = session
                .map(|id| (crate::domain::wire::mcp::SESSION_HEADER.into(), id.into()))
                .into_iter()
                .collect();
            return Ok(Self {
                status: parts.status.as_u16(),
                headers,
                ..Self::of_message(message, secrets)
            });
        }
        let body = match body::read(incoming, max, &LARGE_REPLIES).await {
            Ok(body) => Some(body),
            Err(BodyError::TooLarge) => None,
            Err(BodyError::Broken(why)) => return Err(format!("the answer broke off: {why}")),
        };
        let (mut headers, mut encoding) = (Vec::with_capacity(parts.headers.len()), None::<String>);
        for (name, value) in end_to_end(&parts.headers) {
            let value = String::from_utf8_lossy(value.as_bytes());
            match name.as_str() {
                "content-encoding" => encoding
                    .get_or_insert_default()
                    .push_str(&value.to_lowercase()),
                // These describe the upstream's own origin, which the agent must not be drawn to.
                "set-cookie" | "alt-svc" | "strict-transport-security" | "accept-ranges" => {}
                name => headers.push((name.to_owned(), value.into_owned())),
            }
        }
        let mut reply = Self {
            status: parts.status.as_u16(),
            headers,
            encoding,
            body,
            max,
            secrets,
        };
        if let (Some(body), Some(_)) = (&mut reply.body, &reply.encoding) {
            // A small body may unpack to a large one.
            body.count_as_large(&LARGE_REPLIES).await;
        }
        Ok(reply)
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
        self.body
            .iter_mut()
            .for_each(|body| body.bytes = json.clone());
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

    pub fn redact(self, rules: &redact::Rules) -> Redacted {
        let body = self.decoded();
        Redactor {
            rules,
            secrets: &self.secrets,
        }
        .reply(self.status, self.headers, body)
    }

    /// For a tool's `outcome` to read.
    pub fn private(&self) -> PrivateReply {
        PrivateReply::new(
            &self.secrets,
            self.status,
            self.headers.clone(),
            self.decoded(),
        )
    }

    pub fn document(&self) -> Result<Value, String> {
        let body = self
            .decoded()
            .map_err(|why| format!("its answer cannot be read: {why}"))?;
        let text = str::from_utf8(&body).map_err(|_| "its answer is not UTF-8")?;
        json::parse(text.trim_start_matches('\u{feff}'), Shape::TRUSTED)
            .map_err(|_| "its answer is not strict JSON".into())
    }

    pub(super) fn decoded(&self) -> Result<Bytes, Withheld> {
        let too_large = || Withheld::TooLarge(self.max);
        let body = &self.body.as_ref().ok_or_else(too_large)?.bytes;
        let decoder: Box<dyn Read> = match self.encoding.as_deref() {
            None | Some("identity") => return Ok(body.clone()),
            _ if body.is_empty() => return Ok(Bytes::new()),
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

/// Reads an event stream up to the answer. The events before it are dropped, so they need no redaction.
async fn answer_in(mut stream: Incoming, id: u64, max: usize) -> Result<Buffered, String> {
    let (mut events, mut length, mut buffered) = (Events::default(), 0, Buffered::default());
    while let Some(frame) = stream.frame().await {
        let frame =
            frame.map_err(|error| format!("the answer broke off: {}", net::describe(&error)))?;
        let chunk = frame.into_data().unwrap_or_default();
        length += chunk.len();
        if length > max {
            return Err(format!(
                "its event stream went past {max} bytes with no answer"
            ));
        }
        buffered.grow_to(length, &LARGE_REPLIES).await;
        let answers = |data: &Vec<u8>| {
            Message::read(data).is_some_and(|message| message.answers() == Some(id))
        };
        if let Some(data) = events.feed(&chunk).into_iter().find(answers) {
            buffered.bytes = data.into();
            return Ok(buffered);
        }
    }
    Err("its event stream ended with no answer".into())
}
