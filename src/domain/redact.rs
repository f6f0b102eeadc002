//! Removes secrets and personal data, and leaves every other byte as it was.

mod cards;
mod reply;
mod selector;
mod text;
mod walk;

use std::{borrow::Cow, ops::Range};

use serde::Serialize;
use serde_json::value::RawValue;

pub use reply::{PrivateReply, Redacted};
pub use selector::Selector;
pub use text::{Detector, Pattern, Secrets};

use crate::domain::wire::{Shape, Value, WireError, graphql::Aliases, json};

/// What stands in place of anything that was removed.
pub const MARK: &str = "[REDACTED]";

/// What policy asks for one tool, beyond card numbers and the gateway's secrets.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub fields: Vec<Selector>,
    /// A field passes only if every one of these lists keeps it.
    pub keep: Vec<Vec<Selector>>,
    pub detect: Vec<Detector>,
    pub patterns: Vec<Pattern>,
    pub binary: bool,
    /// Fields that hold ids, in which nothing is taken for a card number.
    pub not_cards: Vec<Selector>,
    /// Digits that are known to be an id, wherever they stand.
    pub ids: Vec<String>,
}

impl Rules {
    /// No rules, but that these ids are not card numbers.
    pub fn showing(ids: &[String]) -> Self {
        Self {
            ids: ids.to_vec(),
            ..Self::default()
        }
    }

    /// The same rules, but that these ids are not card numbers.
    pub fn and_showing(&self, ids: &[String]) -> Cow<'_, Self> {
        if ids.is_empty() {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self {
            ids: ids.to_vec(),
            ..self.clone()
        })
    }

    /// Adds all that other rules hide, and nothing that they show.
    pub fn add_hidden_by(&mut self, other: &Self) {
        self.add_named_by(other);
        for kept in &other.keep {
            if !self.keep.contains(kept) {
                self.keep.push(kept.clone());
            }
        }
    }

    /// The same without their `keep`, which fits only their own replies.
    pub fn add_named_by(&mut self, other: &Self) {
        self.add_searches_of(other);
        for field in &other.fields {
            if !self.fields.contains(field) {
                self.fields.push(field.clone());
            }
        }
    }

    /// Adds the detectors and patterns of other rules.
    pub fn add_searches_of(&mut self, other: &Self) {
        for detector in &other.detect {
            if !self.detect.contains(detector) {
                self.detect.push(*detector);
            }
        }
        for pattern in &other.patterns {
            if self
                .patterns
                .iter()
                .all(|known| known.as_str() != pattern.as_str())
            {
                self.patterns.push(pattern.clone());
            }
        }
    }

    /// Adds what would be taken for a card number in those fields of a document that hold ids.
    pub fn find_ids(&self, document: &Value, ids: &mut Vec<String>) {
        if !self.not_cards.is_empty() {
            walk::ids(&self.not_cards, &json::write(document), ids);
        }
    }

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
    not_cards: Vec::new(),
    ids: Vec::new(),
};

/// Removes card numbers, the gateway's secrets and what a tool's rules name, from text and JSON.
#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    pub rules: &'a Rules,
    pub secrets: &'a Secrets,
}

/// JSON that is safe to put in a record. Only a [`Redactor`] makes it.
#[derive(Clone, Debug)]
pub struct Clean(String);

impl Clean {
    /// Text that is written in the program has nothing to redact.
    pub fn literal(text: &'static str) -> Self {
        Self(json::write(text))
    }

    /// For the record of a refusal, which must stay small: if it is long, only its length.
    pub fn abridge(&mut self) {
        const MAX_BYTES: usize = 4 << 10;
        if self.0.len() > MAX_BYTES {
            self.0 = format!("\"[{} bytes left out]\"", self.0.len());
        }
    }

    /// The JSON, on one line.
    pub fn json(&self) -> &str {
        &self.0
    }
}

impl Serialize for Clean {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Why a reply's body is not passed on. The text is shown to the agent, and stored with the reply.
#[derive(Debug, thiserror::Error)]
pub enum Withheld {
    #[error("it is larger than {0} bytes")]
    TooLarge(usize),
    #[error("it is in an encoding that was not asked for")]
    UnknownEncoding,
    #[error("its compression is broken")]
    BrokenCompression,
    #[error("its JSON is broken or nests too deeply")]
    BrokenJson,
    #[error("it is not JSON, so its fields cannot be redacted")]
    NotJson,
    #[error("it is binary")]
    Binary,
    #[error(
        "this agent's unread replies fill its share of `bounds.memory`; the reply is stored, and can be fetched later"
    )]
    NoRoom,
}

/// Hides tokens, and card numbers but these `ids`, in text that is shown where the gateway's secrets are not at hand.
pub fn mask_cards(text: &str, ids: &[String]) -> String {
    let redactor = Redactor {
        rules: &Rules::showing(ids),
        secrets: &Secrets::none(),
    };
    redactor.text(text)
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

    /// A redacted copy of plain text.
    pub fn text(self, text: &str) -> String {
        self.changed_text(text).unwrap_or_else(|| text.to_owned())
    }

    /// Redacted JSON for a record or a person. `keep` describes replies, so it does not apply.
    pub fn clean<T: Serialize + ?Sized>(self, value: &T) -> Clean {
        let text = json::write(value);
        let is_json = |text: &String| serde_json::from_str::<&RawValue>(text).is_ok();
        let Ok(edits) = walk::fields(self, &text, Aliases::none()) else {
            return Clean("null".into());
        };
        match apply(&text, &edits) {
            None => Clean(text),
            Some(changed) if is_json(&changed) => Clean(changed),
            // What cannot be redacted safely is left out.
            Some(_) => Clean("null".into()),
        }
    }

    /// A document that an upstream gave, redacted as if it were this tool's reply. It is null if that cannot be done.
    pub fn document(self, document: &Value) -> Value {
        match self.json(&json::write(document), Aliases::none()) {
            Ok(None) => document.clone(),
            Ok(Some(changed)) => json::parse(&changed, Shape::TRUSTED).unwrap_or_default(),
            Err(_) => Value::Null,
        }
    }

    /// A document without the fields that paths from its own root name. `clean` finds the rest wherever it is.
    pub fn fields_of(self, document: &Value) -> Value {
        if !self
            .rules
            .fields
            .iter()
            .any(|field| matches!(field, Selector::Path(_)))
        {
            return document.clone();
        }
        json::parse(self.clean(document).json(), Shape::TRUSTED).unwrap_or_default()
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
    fn body(
        self,
        body: &[u8],
        content_type: Option<&str>,
        aliases: &Aliases,
    ) -> Result<Option<String>, Withheld> {
        if body.is_empty() {
            return Ok(None);
        }
        let content_type = content_type.unwrap_or("text/plain");
        let media = match content_type.split_once(';') {
            Some((media, _parameters)) => media.trim(),
            None => content_type.trim(),
        };
        // A NUL means UTF-16 or worse, in which a search for digits finds nothing.
        let has_nul = memchr::memchr(0, body).is_some();
        let text = if has_nul {
            None
        } else {
            str::from_utf8(body).ok()
        };
        if let Some(text) = text
            && let Ok(redacted) = self.json(text, aliases)
        {
            return Ok(redacted);
        }
        if media.ends_with("json") {
            return Err(Withheld::BrokenJson);
        }
        if !self.rules.fields.is_empty() || !self.rules.keep.is_empty() {
            return Err(Withheld::NotJson);
        }
        let textual = media.starts_with("text/")
            || ["xml", "urlencoded"].iter().any(|end| media.ends_with(end));
        match text {
            Some(text) if textual || self.rules.binary => Ok(self.changed_text(text)),
            None if self.rules.binary && !self.secrets.occur_in(body) => Ok(None),
            _ => Err(Withheld::Binary),
        }
    }

    fn json(self, text: &str, aliases: &Aliases) -> Result<Option<String>, WireError> {
        let mut changed = apply(text, &walk::fields(self, text, aliases)?);
        for keep in &self.rules.keep {
            let current = changed.as_deref().unwrap_or(text);
            if let Some(kept) = apply(current, &walk::keep(keep, current, aliases)?) {
                changed = Some(kept);
            }
        }
        Ok(changed)
    }
}

/// The text with `edits` made, or `None` if there are none. They are in order and do not overlap.
fn apply(text: &str, edits: &[Edit]) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    let mut output = String::with_capacity(text.len() + edits.len() * MARK.len());
    let mut copied = 0;
    for edit in edits {
        let quote = match edit.quotes {
            None => Cow::Borrowed(""),
            Some(0) => Cow::Borrowed("\""),
            Some(depth) => Cow::Owned("\\".repeat((1 << depth) - 1) + "\""),
        };
        output.extend([&text[copied..edit.range.start], &quote, MARK, &quote]);
        copied = edit.range.end;
    }
    output.push_str(&text[copied..]);
    Some(output)
}

#[cfg(test)]
mod tests;
