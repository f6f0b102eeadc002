//! An upstream's reply after redaction, and how it is recorded and stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Clean, Redactor, Secrets, Withheld, apply, walk};
use crate::domain::{
    seal::{Purpose, Unsealed},
    wire::{self, Shape, Value, WireError, graphql::Aliases, json},
};

/// The most memory that the fields which `outcome` reads may take.
const MAX_READ_BYTES: usize = 16 << 20;
/// A larger document is passed on as the text that it is.
const MAX_SHOWN_TREE_BYTES: usize = 1 << 20;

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
    /// Kept, so that a later redaction finds fields under their real names too.
    #[serde(default, skip_serializing_if = "Aliases::is_empty")]
    aliases: Aliases,
}

/// A reply with only the gateway's secrets hidden. A tool's `outcome` reads this, since policy may redact the very field
/// that says whether money moved, and a provider's id may pass for a card number. It is not a [`Redacted`], so it cannot
/// be shown, recorded or stored.
pub struct PrivateReply(Redacted);

impl PrivateReply {
    pub fn new(
        secrets: &Secrets,
        status: u16,
        headers: Vec<(String, String)>,
        body: Result<Bytes, Withheld>,
    ) -> Self {
        let original = body.as_ref().ok().cloned();
        let mut reply = Redactor::basic(secrets).reply(status, headers, body, Aliases::none());
        // What passed may have lost a card number, which is put back.
        if let Some(original) = original
            && reply.withheld().is_none()
            && reply.body != original
            && let Ok(text) = str::from_utf8(&original)
        {
            let text = text.trim_start_matches('\u{feff}');
            reply.body =
                apply(text, &walk::secrets(secrets, text)).map_or(original.clone(), Bytes::from);
        }
        Self(reply)
    }

    /// What expressions see as `reply`, with only these `paths` of its body, under their real names; and whether that
    /// body is withheld from them.
    pub fn to_value(&self, paths: &[&str], aliases: &Aliases) -> (Value, bool) {
        let mut is_withheld = self.0.withheld().is_some();
        let text = self.0.text();
        let paths = if aliases.is_empty() { paths } else { &[""] };
        let body = match wire::parse_parts(text, paths, MAX_READ_BYTES) {
            Ok(body) => aliases.unalias(body),
            Err(WireError::TooLarge(_)) => {
                is_withheld = true;
                Value::Null
            }
            Err(WireError::Invalid(_)) if text.is_empty() => Value::Null,
            Err(WireError::Invalid(_)) => text.into(),
        };
        let headers = self.0.headers().iter();
        let headers = headers.map(|(name, value)| (name, value.as_str().into()));
        let fields = [
            ("status", i64::from(self.0.status()).into()),
            ("headers", headers.collect()),
            ("body", body),
        ];
        (fields.into_iter().collect(), is_withheld)
    }
}

impl Redactor<'_> {
    /// Redacts a whole reply. `body` is the decoded body, or why there is none.
    pub fn reply(
        self,
        status: u16,
        mut headers: Vec<(String, String)>,
        body: Result<Bytes, Withheld>,
        aliases: &Aliases,
    ) -> Redacted {
        let content_type = headers.iter().find(|(name, _)| name == "content-type");
        let content_type = content_type.map(|(_, value)| value.to_ascii_lowercase());
        let checked =
            body.and_then(|body| Ok((self.body(&body, content_type.as_deref(), aliases)?, body)));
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
                aliases: aliases.clone(),
            },
            body,
        }
    }
}

impl Redactor<'_> {
    /// Redacts a reply once more, since the rules may have grown since it came.
    pub fn again(self, reply: Redacted) -> Redacted {
        let Redacted { head, body } = reply;
        let mut again = self.reply(head.status, head.headers, Ok(body), &head.aliases);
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
        let text = self.text();
        if text.is_empty() {
            return Value::Null;
        }
        let document = if wire::tree_bytes(text) <= MAX_SHOWN_TREE_BYTES {
            json::parse(text, Shape::TRUSTED).ok()
        } else {
            serde_json::from_str(text).ok().and_then(Value::from_raw)
        };
        document.unwrap_or_else(|| text.into())
    }

    /// It is empty if the body is binary.
    fn text(&self) -> &str {
        let text = str::from_utf8(&self.body).unwrap_or("");
        text.trim_start_matches('\u{feff}')
    }

    /// The same reply with no body, for a reader that cannot be given one.
    pub fn without_body(&self, why: &Withheld) -> Self {
        let head = Head {
            withheld: Some(why.to_string()),
            ..self.head.clone()
        };
        Self {
            head,
            body: Bytes::new(),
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
            summary.body = self.as_one_line_of_json();
        } else {
            summary.body_sha256 = Some(hex::encode(Sha256::digest(&self.body)));
        }
        Clean(json::write(&summary))
    }

    fn as_one_line_of_json(&self) -> Option<Box<RawValue>> {
        if let Some(text) = self.body_on_one_line()
            && let Ok(json) = RawValue::from_string(text)
        {
            return Some(json);
        }
        serde_json::value::to_raw_value(&self.document()).ok()
    }

    /// JSON has line breaks only between its tokens, so they can become spaces. Stored records rely on just this text.
    pub fn body_on_one_line(&self) -> Option<String> {
        let flatten = |byte: &u8| {
            if matches!(byte, b'\r' | b'\n') {
                b' '
            } else {
                *byte
            }
        };
        String::from_utf8(self.body.iter().map(flatten).collect()).ok()
    }

    /// About how much it takes when it is stored.
    pub fn bytes(&self) -> usize {
        let headers = self.headers().iter();
        self.body.len()
            + headers
                .map(|(name, value)| name.len() + value.len())
                .sum::<usize>()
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
