//! Walks JSON and lists the byte ranges to replace.

use std::{borrow::Cow, ops::Range};

use super::{Edit, Redactor, Secrets, Selector, cards, selector::Step, text as plain};
use crate::domain::wire::{
    Shape, WireError,
    graphql::Aliases,
    json::{Reader, Text, Token, escape},
};

/// How many times JSON may be wrapped in a string. Anything deeper is replaced whole.
const MAX_WRAPS: u32 = 4;
/// How many of a call's ids are remembered as such. Further ones are masked outside their own fields.
const MAX_IDS: usize = 64;

/// Applies `fields`, and searches every key, string and number.
pub(super) fn fields(
    redactor: Redactor<'_>,
    json: &str,
    aliases: &Aliases,
) -> Result<Vec<Edit>, WireError> {
    Fields::new(redactor).document(json, aliases)
}

/// Searches for the gateway's secrets alone.
pub(super) fn secrets(secrets: &Secrets, text: &str) -> Vec<Edit> {
    let fields = Fields {
        finds_cards: false,
        ..Fields::new(Redactor::basic(secrets))
    };
    fields.text(text)
}

/// Searches text, which may itself be JSON.
pub(super) fn text(redactor: Redactor<'_>, text: &str) -> Vec<Edit> {
    Fields::new(redactor).text(text)
}

/// Replaces all that `selectors` do not name.
pub(super) fn keep(
    selectors: &[Selector],
    json: &str,
    aliases: &Aliases,
) -> Result<Vec<Edit>, WireError> {
    let mut edits = Vec::new();
    keep_within(selectors, &mut Walk::new(json, aliases), &mut edits)?;
    Ok(edits)
}

/// Adds what looks like a card number in the fields that `selectors` name.
pub(super) fn ids(selectors: &[Selector], json: &str, ids: &mut Vec<String>) {
    let mut anywhere = Vec::new();
    cards::find(json, &mut anywhere);
    if anywhere.is_empty() {
        return;
    }
    // A document that nests too deeply gives fewer ids, which only masks more.
    ids_within(selectors, &mut Walk::new(json, Aliases::none()), ids).ok();
}

fn ids_within(
    selectors: &[Selector],
    walk: &mut Walk<'_>,
    ids: &mut Vec<String>,
) -> Result<(), WireError> {
    let text = match walk.reader.value()? {
        Token::Text(text) => text.raw,
        Token::Number(number) => number,
        token => return walk.children(&token, |walk, _| ids_within(selectors, walk, ids)),
    };
    let mut found = Vec::new();
    cards::find(text, &mut found);
    for range in found {
        let id = &text[range];
        if ids.len() < MAX_IDS && walk.is_item_of(selectors) && !ids.iter().any(|known| known == id)
        {
            ids.push(id.into());
        }
    }
    Ok(())
}

/// A reader of JSON that knows the path to the value that it stands at, by real names where keys are aliases.
struct Walk<'a> {
    reader: Reader<'a>,
    path: Vec<Step<'a>>,
    /// Those of the value that it stands at.
    aliases: &'a Aliases,
}

impl<'a> Walk<'a> {
    fn new(json: &'a str, aliases: &'a Aliases) -> Self {
        let mut walk = Self {
            reader: Reader::new(json),
            path: Vec::with_capacity(8),
            aliases,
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
        let aliases = self.aliases;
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
                Some(key) => self.enter(key.decoded(), aliases),
                None => Step::Index(index),
            };
            self.path.push(step);
            visit(self, key.as_ref())?;
            self.path.pop();
            self.aliases = aliases;
        }
        Ok(())
    }

    /// The step to a key of an object that has these aliases.
    #[inline]
    fn enter(&mut self, key: Cow<'a, str>, aliases: &'a Aliases) -> Step<'a> {
        match aliases.get(&key) {
            Some((name, below)) => {
                self.aliases = below;
                Step::Key(name.into())
            }
            None => {
                self.aliases = Aliases::none();
                Step::Key(key)
            }
        }
    }

    fn skip(&mut self, token: &Token<'a>) -> Result<(), WireError> {
        self.children(token, |walk, _| {
            let token = walk.reader.value()?;
            walk.skip(&token)
        })
    }

    #[inline]
    fn named_by(&self, selectors: &[Selector]) -> bool {
        Selector::any_matches(selectors, &self.path)
    }

    /// Whether the value is named, or is an item of a list that is.
    #[inline]
    fn is_item_of(&self, selectors: &[Selector]) -> bool {
        match &self.path[..] {
            _ if selectors.is_empty() => false,
            [list @ .., Step::Index(_)] if Selector::any_matches(selectors, list) => true,
            _ => self.named_by(selectors),
        }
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
    finds_cards: bool,
}

impl<'r> Fields<'r> {
    fn new(redactor: Redactor<'r>) -> Self {
        Self {
            redactor,
            wraps: 0,
            finds_cards: true,
        }
    }

    /// The search for the plain value at which the walk stands.
    #[inline]
    fn at(self, walk: &Walk<'_>) -> Self {
        Self {
            finds_cards: self.finds_cards && !walk.is_item_of(&self.redactor.rules.not_cards),
            ..self
        }
    }

    fn document(self, json: &str, aliases: &Aliases) -> Result<Vec<Edit>, WireError> {
        let mut walk = Walk::new(json, aliases);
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
            Token::Text(text) => self.at(walk).string(&text, edits),
            Token::Number(number) => {
                if !plain::is_too_short(self.redactor, number)
                    && !plain::find(self.redactor, number, !self.at(walk).finds_cards).is_empty()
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
        match inner.document(text, Aliases::none()) {
            Ok(edits) => edits,
            Err(WireError::TooLarge(_)) => replace_whole(text),
            Err(WireError::Invalid(_)) => self.plain_text(text),
        }
    }

    fn plain_text(self, text: &str) -> Vec<Edit> {
        let mut found = plain::find(self.redactor, text, !self.finds_cards);
        let last_escape = memchr::memrchr(b'\\', text.as_bytes());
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
        // Most texts have no quote, and many tools have no key to look for.
        memchr::memchr(b'"', text.as_bytes())?;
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
    let mut walk = Walk::new(text, Aliases::none());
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
