//! Removes secrets and personal data, and leaves every other byte as it was.

mod cards;
mod selector;
mod text;
mod walk;

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use selector::Selector;
pub use text::{Detector, Secrets};

use crate::domain::wire::{Shape, Value, json};

pub const MARK: &str = "[REDACTED]";

/// What policy asks for one tool, beyond card numbers and the gateway's secrets.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub fields: Vec<Selector>,
    /// A field passes only if every one of these lists keeps it.
    pub keep: Vec<Vec<Selector>>,
    pub detect: Vec<Detector>,
    pub patterns: Vec<regex::Regex>,
    pub binary: bool,
}

impl Rules {
    /// Whether a field of this name is redacted somewhere.
    pub fn names_key(&self, key: &str) -> bool {
        self.fields
            .iter()
            .filter_map(Selector::last_key)
            .any(|named| named.eq_ignore_ascii_case(key))
    }
}

static NO_RULES: Rules = Rules {
    fields: Vec::new(),
    keep: Vec::new(),
    detect: Vec::new(),
    patterns: Vec::new(),
    binary: false,
};

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    pub rules: &'a Rules,
    pub secrets: &'a Secrets,
}

/// An upstream's reply that is safe to show and to store. Only a [`Redactor`] makes one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redacted {
    status: u16,
    headers: Vec<(String, String)>,
    /// Why the body is not passed on.
    withheld: Option<String>,
    #[serde(skip)]
    body: Bytes,
}

/// JSON that is safe to put in a record. Only a [`Redactor`] makes it.
#[derive(Clone, Debug)]
pub struct Clean(String);

impl Clean {
    /// On one line.
    pub fn json(&self) -> &str {
        &self.0
    }
}

impl Serialize for Clean {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0)
            .unwrap_or(RawValue::NULL)
            .serialize(serializer)
    }
}

/// Replaces a range of the text. `quotes` is how many JSON strings deep the mark's own quotes lie.
struct Edit {
    range: Range<usize>,
    quotes: Option<u32>,
}

impl<'a> Redactor<'a> {
    /// Card numbers and secrets only.
    pub fn basic(secrets: &'a Secrets) -> Self {
        Self {
            rules: &NO_RULES,
            secrets,
        }
    }

    /// `body` is the decoded body, or why there is none.
    pub fn reply(
        self,
        status: u16,
        headers: Vec<(String, String)>,
        body: Result<Bytes, String>,
    ) -> Redacted {
        const CHECKSUMS: [&str; 5] = [
            "etag",
            "content-md5",
            "digest",
            "content-digest",
            "repr-digest",
        ];
        let content_type = headers
            .iter()
            .find(|(name, _)| name == "content-type")
            .map(|(_, value)| value.to_lowercase());
        let (body, changed, withheld) =
            match body.and_then(|body| Ok((self.body(&body, content_type.as_deref())?, body))) {
                Ok((Some(redacted), _)) => (Bytes::from(redacted), true, None),
                Ok((None, body)) => (body, false, None),
                Err(why) => (Bytes::new(), true, Some(why)),
            };
        let headers = headers
            .into_iter()
            .filter(|(name, _)| !(changed && CHECKSUMS.contains(&name.as_str())))
            .map(|(name, value)| {
                let value = self.changed_field(&name, &value).unwrap_or(value);
                (name, value)
            })
            .collect();
        Redacted {
            status,
            headers,
            withheld,
            body,
        }
    }

    pub fn text(self, text: &str) -> String {
        self.changed_text(text).unwrap_or_else(|| text.to_owned())
    }

    /// Anything bound for a record or a person. `keep` describes replies, so it does not apply.
    pub fn clean<T: Serialize + ?Sized>(self, value: &T) -> Clean {
        let text = json::write(value);
        let is_json = |text: &String| serde_json::from_str::<&RawValue>(text).is_ok();
        let redacted = walk::fields(self, &text).ok().and_then(|edits| {
            apply(&text, &edits).map_or(Some(text), |changed| Some(changed).filter(is_json))
        });
        Clean(redacted.unwrap_or_else(|| "null".into()))
    }

    /// A named piece of text, such as a header, if anything in it must go.
    pub fn changed_field(self, name: &str, value: &str) -> Option<String> {
        if self.rules.fields.iter().any(|field| field.is_key(name)) {
            Some(MARK.into())
        } else {
            self.changed_text(value)
        }
    }

    fn changed_text(self, text: &str) -> Option<String> {
        apply(text, &walk::text(self, text))
    }

    /// The new body if anything changed, or why it cannot be passed on.
    fn body(self, body: &[u8], content_type: Option<&str>) -> Result<Option<String>, String> {
        if body.is_empty() {
            return Ok(None);
        }
        let content_type = content_type.unwrap_or("text/plain");
        let media = content_type.split(';').next().unwrap_or_default().trim();
        // A NUL means UTF-16 or worse, in which a search for digits finds nothing.
        let text = str::from_utf8(body)
            .ok()
            .filter(|_| memchr::memchr(0, body).is_none());
        if let Some(Ok(redacted)) = text.map(|text| self.json(text)) {
            return Ok(redacted);
        }
        if media.ends_with("json") {
            return Err("its JSON is broken or nests too deeply".into());
        }
        if !self.rules.fields.is_empty() || !self.rules.keep.is_empty() {
            return Err("it is not JSON, so its fields cannot be redacted".into());
        }
        let textual = media.starts_with("text/")
            || ["xml", "urlencoded"].iter().any(|end| media.ends_with(end));
        match text {
            Some(text) if textual || self.rules.binary => Ok(self.changed_text(text)),
            None if self.rules.binary && !self.secrets.occur_in(body) => Ok(None),
            _ => Err("it is binary".into()),
        }
    }

    fn json(self, text: &str) -> Result<Option<String>, crate::domain::wire::WireError> {
        let mut changed = apply(text, &walk::fields(self, text)?);
        for keep in &self.rules.keep {
            let current = changed.as_deref().unwrap_or(text);
            changed = apply(current, &walk::keep(keep, current)?).or(changed);
        }
        Ok(changed)
    }
}

/// `edits` are in order and do not overlap. `None` if there are none.
fn apply(text: &str, edits: &[Edit]) -> Option<String> {
    edits.first()?;
    let mut output = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in edits {
        let quote = edit
            .quotes
            .map(|depth| "\\".repeat((1 << depth) - 1) + "\"")
            .unwrap_or_default();
        output.extend([&text[copied..edit.range.start], &quote, MARK, &quote]);
        copied = edit.range.end;
    }
    output.push_str(&text[copied..]);
    Some(output)
}

impl Redacted {
    pub fn status(&self) -> u16 {
        self.status
    }

    pub fn headers(&self) -> &[(String, String)] {
        &self.headers
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    pub fn withheld(&self) -> Option<&str> {
        self.withheld.as_deref()
    }

    /// The body as a document: its JSON, or else its text.
    pub fn document(&self) -> Value {
        let text = str::from_utf8(&self.body)
            .unwrap_or_default()
            .trim_start_matches('\u{feff}');
        if text.is_empty() {
            return Value::Null;
        }
        json::parse(text, Shape::TRUSTED).unwrap_or_else(|_| text.into())
    }

    /// What a record keeps: the body if it is at most `body_bytes` long, and else its hash.
    pub fn summary(&self, body_bytes: usize) -> Clean {
        use sha2::Digest;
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
        let whole = self.body.len() <= body_bytes;
        let summary = Summary {
            status: self.status,
            location: self.header("location"),
            withheld: self.withheld(),
            body: whole.then(|| self.on_one_line()),
            body_sha256: (!whole).then(|| hex::encode(sha2::Sha256::digest(&self.body))),
        };
        Clean(json::write(&summary))
    }

    /// JSON has line breaks only between its tokens.
    fn on_one_line(&self) -> Box<RawValue> {
        let flat = self
            .body
            .iter()
            .map(|byte| {
                if matches!(byte, b'\r' | b'\n') {
                    b' '
                } else {
                    *byte
                }
            })
            .collect();
        let json = String::from_utf8(flat)
            .ok()
            .and_then(|text| RawValue::from_string(text).ok());
        json.or_else(|| serde_json::value::to_raw_value(&self.document()).ok())
            .unwrap_or_default()
    }

    /// One line of JSON, then the body.
    pub fn to_stored(&self) -> Vec<u8> {
        [json::write(self).as_bytes(), b"\n", &self.body].concat()
    }

    pub fn from_stored(stored: Vec<u8>) -> Option<Self> {
        let end = memchr::memchr(b'\n', &stored)?;
        let head: Self = serde_json::from_slice(&stored[..end]).ok()?;
        Some(Self {
            body: Bytes::from(stored).slice(end + 1..),
            ..head
        })
    }
}

#[cfg(test)]
mod tests;
