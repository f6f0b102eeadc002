//! An upstream's reply after redaction, and how it is recorded and stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Clean, Redactor, Secrets, Withheld};
use crate::domain::{
    seal::{Purpose, Unsealed},
    wire::{Shape, Value, json},
};

/// Headers that describe the body's bytes. They are dropped when those change.
const CHECKSUMS: [&str; 5] = [
    "etag",
    "content-md5",
    "digest",
    "content-digest",
    "repr-digest",
];

/// An upstream's reply that is safe to show and to store. Only a [`Redactor`] makes one, or the unsealing of one
/// that was stored.
#[derive(Clone, Debug)]
pub struct Redacted {
    head: Head,
    body: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, String)>,
    /// Why the body is not passed on.
    withheld: Option<String>,
}

/// A reply with only card numbers and secrets hidden. A tool's `outcome` reads this, since policy may redact the very
/// field that says whether money moved. It is not a [`Redacted`], so it cannot be shown, recorded or stored.
pub struct PrivateReply(Redacted);

impl PrivateReply {
    pub fn new(
        secrets: &Secrets,
        status: u16,
        headers: Vec<(String, String)>,
        body: Result<Bytes, Withheld>,
    ) -> Self {
        Self(Redactor::basic(secrets).reply(status, headers, body))
    }

    pub fn is_withheld(&self) -> bool {
        self.0.withheld().is_some()
    }

    /// What expressions see as `reply`.
    pub fn to_value(&self) -> Value {
        let headers = self
            .0
            .headers()
            .iter()
            .map(|(name, value)| (name, value.as_str().into()));
        let fields = [
            ("status", i64::from(self.0.status()).into()),
            ("headers", headers.collect()),
            ("body", self.0.document()),
        ];
        fields.into_iter().collect()
    }
}

impl Redactor<'_> {
    /// Redacts a whole reply. `body` is the decoded body, or why there is none.
    pub fn reply(
        self,
        status: u16,
        mut headers: Vec<(String, String)>,
        body: Result<Bytes, Withheld>,
    ) -> Redacted {
        let content_type = headers.iter().find(|(name, _)| name == "content-type");
        let content_type = content_type.map(|(_, value)| value.to_lowercase());
        let checked = body.and_then(|body| Ok((self.body(&body, content_type.as_deref())?, body)));
        let is_unchanged = matches!(checked, Ok((None, _)));
        let (body, withheld) = match checked {
            Ok((Some(redacted), _)) => (Bytes::from(redacted), None),
            Ok((None, body)) => (body, None),
            Err(why) => (Bytes::new(), Some(why.to_string())),
        };

        if !is_unchanged {
            headers.retain(|(name, _)| !CHECKSUMS.contains(&name.as_str()));
        }
        for (name, value) in &mut headers {
            if let Some(changed) = self.changed_field(name, value) {
                *value = changed;
            }
        }
        Redacted {
            head: Head {
                status,
                headers,
                withheld,
            },
            body,
        }
    }
}

impl Redactor<'_> {
    /// Redacts a reply once more, since the rules may have grown since it came.
    pub fn again(self, reply: Redacted) -> Redacted {
        let Redacted { head, body } = reply;
        let mut again = self.reply(head.status, head.headers, Ok(body));
        again.head.withheld = head.withheld.or(again.head.withheld);
        again
    }
}

impl Redacted {
    pub fn status(&self) -> u16 {
        self.head.status
    }

    pub fn headers(&self) -> &[(String, String)] {
        &self.head.headers
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers()
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Why the body is not passed on, if it is not.
    pub fn withheld(&self) -> Option<&str> {
        self.head.withheld.as_deref()
    }

    /// The body as a document: its JSON, or else its text. One that is empty or binary is null.
    pub fn document(&self) -> Value {
        let Ok(text) = str::from_utf8(&self.body) else {
            return Value::Null;
        };
        match text.trim_start_matches('\u{feff}') {
            "" => Value::Null,
            text => json::parse(text, Shape::TRUSTED).unwrap_or_else(|_| text.into()),
        }
    }

    /// What a record keeps: the body if it is at most `body_bytes` long, and else its hash.
    pub fn summary(&self, body_bytes: usize) -> Clean {
        #[derive(Serialize)]
        struct Summary<'a> {
            status: u16,
            #[serde(skip_serializing_if = "Option::is_none")]
            location: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            withheld: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            body: Option<Box<RawValue>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            body_sha256: Option<String>,
        }
        let mut summary = Summary {
            status: self.status(),
            location: self.header("location"),
            withheld: self.withheld(),
            body: None,
            body_sha256: None,
        };
        if self.body.len() <= body_bytes {
            summary.body = self.on_one_line();
        } else {
            summary.body_sha256 = Some(hex::encode(Sha256::digest(&self.body)));
        }
        Clean(json::write(&summary))
    }

    /// The body as JSON with no line break. JSON has those only between its tokens, so they can become spaces.
    fn on_one_line(&self) -> Option<Box<RawValue>> {
        let flatten = |byte: &u8| {
            if matches!(byte, b'\r' | b'\n') {
                b' '
            } else {
                *byte
            }
        };
        if let Ok(text) = String::from_utf8(self.body.iter().map(flatten).collect())
            && let Ok(json) = RawValue::from_string(text)
        {
            return Some(json);
        }
        serde_json::value::to_raw_value(&self.document()).ok()
    }

    /// The bytes that the store seals: one line of JSON, then the body.
    pub fn to_stored(&self) -> Vec<u8> {
        [json::write(&self.head).as_bytes(), b"\n", &self.body].concat()
    }

    /// Reads what `to_stored` wrote. The seal is the proof that it was redacted then.
    pub fn from_stored(stored: Unsealed) -> Option<Self> {
        if stored.purpose() != Purpose::Result {
            return None;
        }
        let bytes = Bytes::from(stored.into_bytes());
        let end = memchr::memchr(b'\n', &bytes)?;
        let head = serde_json::from_slice(&bytes[..end]).ok()?;
        Some(Self {
            head,
            body: bytes.slice(end + 1..),
        })
    }
}
