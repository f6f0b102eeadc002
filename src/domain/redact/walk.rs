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
                Token::List if self.reader.next_item(index == 0)? => None,
                _ => break,
            };
            self.path.push(
                key.as_ref()
                    .map_or(Step::Index(index), |key| Step::Key(key.decoded())),
            );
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

#[derive(Clone, Copy)]
struct Fields<'r> {
    redactor: Redactor<'r>,
    wraps: u32,
}

impl Fields<'_> {
    fn document(self, json: &str) -> Result<Vec<Edit>, WireError> {
        let (mut walk, mut edits) = (Walk::new(json), Vec::new());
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
            Token::Number(number)
                if !plain::is_too_short(self.redactor, number)
                    && !plain::find(self.redactor, number).is_empty() =>
            {
                edits.push(walk.replace_from(start))
            }
            Token::Number(_) | Token::Bool(_) => {}
            token => walk.children(&token, |walk, key| {
                key.inspect(|key| self.string(key, edits));
                self.value(walk, edits)
            })?,
        }
        Ok(())
    }

    fn text(self, text: &str) -> Vec<Edit> {
        if text.trim_start().starts_with(['{', '[', '"']) {
            if self.wraps >= MAX_WRAPS {
                return vec![Edit {
                    range: 0..text.len(),
                    quotes: None,
                }];
            }
            match (Self {
                wraps: self.wraps + 1,
                ..self
            })
            .document(text)
            {
                Ok(edits) => return edits,
                Err(WireError::TooLarge(_)) => {
                    return vec![Edit {
                        range: 0..text.len(),
                        quotes: None,
                    }];
                }
                Err(WireError::Invalid(_)) => {}
            }
        }
        let mut found = plain::find(self.redactor, text);
        let (mut from, last_escape) = (0, text.rfind('\\'));
        while let Some(start) = self.named_value_in(&text[from..]).map(|start| from + start) {
            // All that follows goes with it if its end cannot be told, or if an escape there could hide something.
            let is_plain = last_escape.is_none_or(|at| at < start);
            let value = whole_value(&text[start..])
                .filter(|_| is_plain)
                .unwrap_or(0..text.len() - start);
            found.push(start + value.start..start + value.end);
            from = start + value.end;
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
        let keys = || {
            self.redactor
                .rules
                .fields
                .iter()
                .filter_map(Selector::last_key)
        };
        keys().next()?;
        text.match_indices('"').find_map(|(at, _)| {
            keys().find_map(|key| {
                let (_, rest) = text[at + 1..]
                    .split_at_checked(key.len())
                    .filter(|(name, _)| name.eq_ignore_ascii_case(key))?;
                let value = rest
                    .trim_start_matches('\\')
                    .strip_prefix('"')?
                    .trim_start()
                    .strip_prefix(':')?;
                Some(text.len() - value.len())
            })
        })
    }

    /// Searches the decoded string, and maps what it finds back through the escapes.
    #[inline]
    fn string(self, text: &Text<'_>, edits: &mut Vec<Edit>) {
        // With no escape it has no quote, and so no field inside.
        if text.has_escapes || !plain::is_too_short(self.redactor, text.raw) {
            self.search(text, edits);
        }
    }

    fn search(self, text: &Text<'_>, edits: &mut Vec<Edit>) {
        let (mut raw, mut decoded) = (0, 0);
        let mut locate = |wanted: usize| {
            while decoded < wanted {
                let escaped = (text.raw.as_bytes()[raw] == b'\\')
                    .then(|| escape(&text.raw[raw..]))
                    .flatten();
                let (decoded_length, raw_length) =
                    escaped.map_or((1, 1), |(c, length)| (c.len_utf8(), length));
                (raw, decoded) = (raw + raw_length, decoded + decoded_length);
            }
            text.start + raw
        };
        for edit in self.text(&text.decoded()) {
            let range = locate(edit.range.start)..locate(edit.range.end);
            edits.push(Edit {
                range,
                quotes: edit.quotes.map(|depth| depth + 1),
            });
        }
    }
}

/// The well-formed field value that `text` starts with. A string's quotes are left out.
fn whole_value(text: &str) -> Option<Range<usize>> {
    let mut walk = Walk::new(text);
    let start = walk.reader.token_start();
    let token = walk.reader.value().ok()?;
    walk.skip(&token).ok()?;
    let (end, quote) = (
        walk.reader.position(),
        usize::from(matches!(token, Token::Text(_))),
    );
    let rest = text[end..].trim_start();
    let ends = rest.starts_with('}')
        || rest
            .strip_prefix(',')
            .is_some_and(|next| next.trim_start().starts_with(['"', '}']));
    ends.then_some(start + quote..end - quote)
}

/// Whether anything in this value was kept.
fn keep_within(
    selectors: &[Selector],
    walk: &mut Walk<'_>,
    edits: &mut Vec<Edit>,
) -> Result<bool, WireError> {
    let (start, edits_before) = (walk.reader.token_start(), edits.len());
    let token = walk.reader.value()?;
    if walk.named_by(selectors) {
        return walk.skip(&token).map(|()| true);
    }
    let mut kept = false;
    walk.children(&token, |walk, _| {
        keep_within(selectors, walk, edits).map(|inner| kept |= inner)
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
