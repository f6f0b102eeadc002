//! Walks JSON and lists the byte ranges to replace.

use std::ops::Range;

use super::{Edit, Redactor, Selector, selector::Step, text as plain};
use crate::domain::wire::{
    Shape, WireError,
    json::{Reader, Text, Token, escape},
};

/// How many times JSON may be wrapped in a string. Anything deeper is replaced whole.
const MAX_WRAPS: u32 = 4;

/// Applies `fields`, and searches every key, string and number.
pub(super) fn fields(redactor: Redactor<'_>, json: &str) -> Result<Vec<Edit>, WireError> {
    Fields { redactor, wraps: 0 }.document(json)
}

/// Searches text, which may itself be JSON.
pub(super) fn text(redactor: Redactor<'_>, text: &str) -> Vec<Edit> {
    Fields { redactor, wraps: 0 }.text(text)
}

/// Replaces all that `selectors` do not name.
pub(super) fn keep(selectors: &[Selector], json: &str) -> Result<Vec<Edit>, WireError> {
    let mut edits = Vec::new();
    keep_within(selectors, &mut Walk::new(json), &mut edits)?;
    Ok(edits)
}

/// A reader of JSON that knows the path to the value that it stands at.
struct Walk<'a> {
    reader: Reader<'a>,
    path: Vec<Step<'a>>,
}

impl<'a> Walk<'a> {
    fn new(json: &'a str) -> Self {
        let mut walk = Self {
            reader: Reader::new(json),
            path: Vec::with_capacity(8),
        };
        walk.reader.skip_byte_order_mark();
        walk
    }

    /// Calls `visit` for each child of the container that `token` opened, with its key if it has one.
    fn children(
        &mut self,
        token: &Token<'a>,
        mut visit: impl FnMut(&mut Self, Option<&Text<'a>>) -> Result<(), WireError>,
    ) -> Result<(), WireError> {
        if self.path.len() >= Shape::TRUSTED.depth {
            return Err(WireError::TooLarge("the JSON nests too deeply".into()));
        }
        for index in 0.. {
            let key = match token {
                Token::Object => match self.reader.next_key(index == 0)? {
                    Some(key) => Some(key),
                    None => break,
                },
                Token::List => {
                    if !self.reader.next_item(index == 0)? {
                        break;
                    }
                    None
                }
                _ => break,
            };
            let step = match &key {
                Some(key) => Step::Key(key.decoded()),
                None => Step::Index(index),
            };
            self.path.push(step);
            visit(self, key.as_ref())?;
            self.path.pop();
        }
        Ok(())
    }

    fn skip(&mut self, token: &Token<'a>) -> Result<(), WireError> {
        self.children(token, |walk, _| {
            let token = walk.reader.value()?;
            walk.skip(&token)
        })
    }

    #[inline]
    fn named_by(&self, selectors: &[Selector]) -> bool {
        selectors
            .iter()
            .any(|selector| selector.matches(&self.path))
    }

    fn replace_from(&self, start: usize) -> Edit {
        Edit {
            range: start..self.reader.position(),
            quotes: Some(0),
        }
    }
}

/// A search for what to hide. `wraps` counts the JSON strings that it is already inside.
#[derive(Clone, Copy)]
struct Fields<'r> {
    redactor: Redactor<'r>,
    wraps: u32,
}

impl Fields<'_> {
    fn document(self, json: &str) -> Result<Vec<Edit>, WireError> {
        let mut walk = Walk::new(json);
        let mut edits = Vec::new();
        self.value(&mut walk, &mut edits)?;
        walk.reader.finish()?;
        Ok(edits)
    }

    fn value(self, walk: &mut Walk<'_>, edits: &mut Vec<Edit>) -> Result<(), WireError> {
        let start = walk.reader.token_start();
        match walk.reader.value()? {
            // A null hides nothing, and a mark in its place would claim that there is something.
            Token::Null => {}
            token if walk.named_by(&self.redactor.rules.fields) => {
                walk.skip(&token)?;
                edits.push(walk.replace_from(start));
            }
            Token::Text(text) => self.string(&text, edits),
            Token::Number(number) => {
                if !plain::is_too_short(self.redactor, number)
                    && !plain::find(self.redactor, number).is_empty()
                {
                    edits.push(walk.replace_from(start));
                }
            }
            Token::Bool(_) => {}
            token => walk.children(&token, |walk, key| {
                if let Some(key) = key {
                    self.string(key, edits);
                }
                self.value(walk, edits)
            })?,
        }
        Ok(())
    }

    /// Searches text as JSON if it is JSON, and as plain text if not.
    fn text(self, text: &str) -> Vec<Edit> {
        if !text.trim_start().starts_with(['{', '[', '"']) {
            return self.plain_text(text);
        }
        if self.wraps >= MAX_WRAPS {
            return replace_whole(text);
        }
        let inner = Self {
            wraps: self.wraps + 1,
            ..self
        };
        match inner.document(text) {
            Ok(edits) => edits,
            Err(WireError::TooLarge(_)) => replace_whole(text),
            Err(WireError::Invalid(_)) => self.plain_text(text),
        }
    }

    fn plain_text(self, text: &str) -> Vec<Edit> {
        let mut found = plain::find(self.redactor, text);
        let last_escape = text.rfind('\\');
        let mut from = 0;
        while let Some(offset) = self.named_value_in(&text[from..]) {
            let start = from + offset;
            // All that follows the value goes with it if its end cannot be told, or if an escape there could hide something.
            let is_plain = last_escape.is_none_or(|at| at < start);
            let range = match whole_value(&text[start..]) {
                Some(value) if is_plain => start + value.start..start + value.end,
                _ => start..text.len(),
            };
            from = range.end;
            found.push(range);
        }
        plain::merged(found)
            .into_iter()
            .map(|range| Edit {
                range,
                quotes: None,
            })
            .collect()
    }

    /// Where a named field's value starts, in JSON that is cut short or stands among other text.
    fn named_value_in(self, text: &str) -> Option<usize> {
        let keys = self
            .redactor
            .rules
            .fields
            .iter()
            .filter_map(Selector::last_key);
        // With no key to look for, the text need not be scanned.
        keys.clone().next()?;
        for (quote, _) in text.match_indices('"') {
            for key in keys.clone() {
                if let Some(value) = after_key(&text[quote + 1..], key) {
                    return Some(text.len() - value.len());
                }
            }
        }
        None
    }

    /// Searches the decoded string, and maps what it finds back through the escapes.
    #[inline]
    fn string(self, text: &Text<'_>, edits: &mut Vec<Edit>) {
        // A string with no escape has no quote in it, and so no field inside.
        if text.has_escapes || !plain::is_too_short(self.redactor, text.raw) {
            self.search(text, edits);
        }
    }

    fn search(self, text: &Text<'_>, edits: &mut Vec<Edit>) {
        let mut offsets = Offsets::default();
        for edit in self.text(&text.decoded()) {
            let start = offsets.advance_to(edit.range.start, text.raw);
            let end = offsets.advance_to(edit.range.end, text.raw);
            let range = text.start + start..text.start + end;
            edits.push(Edit {
                range,
                quotes: edit.quotes.map(|depth| depth + 1),
            });
        }
    }
}

/// One position in a JSON string, counted both as it is written and as it is decoded.
#[derive(Default)]
struct Offsets {
    raw: usize,
    decoded: usize,
}

impl Offsets {
    /// Moves forward to this offset in the decoded string, and returns the same place in `raw`.
    fn advance_to(&mut self, decoded: usize, raw: &str) -> usize {
        while self.decoded < decoded {
            if raw.as_bytes()[self.raw] == b'\\'
                && let Some((character, length)) = escape(&raw[self.raw..])
            {
                self.raw += length;
                self.decoded += character.len_utf8();
            } else {
                self.raw += 1;
                self.decoded += 1;
            }
        }
        self.raw
    }
}

fn replace_whole(text: &str) -> Vec<Edit> {
    vec![Edit {
        range: 0..text.len(),
        quotes: None,
    }]
}

/// What follows the colon, if `text` starts with `key":`. The quote may be escaped.
fn after_key<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    let (name, rest) = text.split_at_checked(key.len())?;
    if !name.eq_ignore_ascii_case(key) {
        return None;
    }
    let rest = rest.trim_start_matches('\\').strip_prefix('"')?;
    rest.trim_start().strip_prefix(':')
}

/// The well-formed field value that `text` starts with. A string's quotes are left out.
fn whole_value(text: &str) -> Option<Range<usize>> {
    let mut walk = Walk::new(text);
    let start = walk.reader.token_start();
    let token = walk.reader.value().ok()?;
    walk.skip(&token).ok()?;
    let end = walk.reader.position();
    let rest = text[end..].trim_start();
    let ends = rest.starts_with('}')
        || rest
            .strip_prefix(',')
            .is_some_and(|next| next.trim_start().starts_with(['"', '}']));
    if !ends {
        return None;
    }
    match token {
        Token::Text(_) => Some(start + 1..end - 1),
        _ => Some(start..end),
    }
}

/// Replaces all of the next value that `selectors` do not name, and says whether any of it was
/// kept.
fn keep_within(
    selectors: &[Selector],
    walk: &mut Walk<'_>,
    edits: &mut Vec<Edit>,
) -> Result<bool, WireError> {
    let start = walk.reader.token_start();
    let edits_before = edits.len();
    let token = walk.reader.value()?;
    if walk.named_by(selectors) {
        walk.skip(&token)?;
        return Ok(true);
    }
    let mut kept = false;
    walk.children(&token, |walk, _| {
        kept |= keep_within(selectors, walk, edits)?;
        Ok(())
    })?;
    let container = matches!(token, Token::List | Token::Object);
    let stays = matches!(token, Token::Null)
        || (container && (walk.path.is_empty() || edits.len() == edits_before));
    if !kept && !stays {
        // The container goes whole, since its keys may be data too.
        edits.truncate(edits_before);
        edits.push(walk.replace_from(start));
    }
    Ok(kept)
}
