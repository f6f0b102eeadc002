//! Finds what must not pass in plain text.

use std::{ops::Range, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex::Regex;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::{Redactor, cards};
use crate::domain::wire::path::encode_query_value;

/// The gateway's own secrets, in each form that an upstream might echo. The shortest is first.
#[derive(Clone)]
pub struct Secrets(Vec<Zeroizing<String>>);

impl Secrets {
    /// These values, in each form in which they travel.
    pub fn new<'v>(values: impl IntoIterator<Item = &'v str>) -> Self {
        /// A shorter part of `id:secret` would match ordinary words.
        const SHORTEST_PART: usize = 8;
        let mut secrets = Self(Vec::new());
        for value in values {
            secrets.add(value);
            let Some((id, secret)) = value.split_once(':') else {
                continue;
            };
            secrets.add(&STANDARD.encode(value));
            let hidden = if secret.is_empty() { id } else { secret };
            if hidden.len() >= SHORTEST_PART {
                secrets.add(hidden);
            }
        }
        secrets
    }

    /// For simulations, which have no secrets and store nothing. `tests/layers.rs` keeps it out of live code.
    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// Adds one secret, plain and as a URL would carry it.
    pub fn add(&mut self, secret: &str) {
        for form in [secret.to_owned(), encode_query_value(secret)] {
            if !form.is_empty() && !self.0.iter().any(|known| **known == form) {
                self.0.push(Zeroizing::new(form));
                self.0.sort_by_key(|known| known.len());
            }
        }
    }

    pub(super) fn occur_in(&self, bytes: &[u8]) -> bool {
        self.0
            .iter()
            .any(|secret| memchr::memmem::find(bytes, secret.as_bytes()).is_some())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Detector {
    Email,
    Phone,
    Iban,
}

/// One of policy's `patterns`.
#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    /// In bytes. Most keys and values are shorter, and are not searched.
    shortest_match: usize,
}

impl Pattern {
    pub fn new(regex: Regex) -> Self {
        let tree = regex_syntax::parse(regex.as_str()).ok();
        Self {
            shortest_match: tree
                .and_then(|tree| tree.properties().minimum_len())
                .unwrap_or(0),
            regex,
        }
    }

    pub fn as_str(&self) -> &str {
        self.regex.as_str()
    }
}

#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and tests use each"
)]
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

const TOKEN_LENGTH: usize = 51;
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern("tk_[0-9a-f]{48}"));
static EMAIL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[A-Za-z0-9._%+'\u{c0}-\u{1fff}-]+(?:@|%40)[A-Za-z0-9\u{c0}-\u{1fff}-]+(?:\.[A-Za-z0-9\u{c0}-\u{1fff}-]+)+",
    )
});
// Bare digits are ids and timestamps more often than phones, so a `+` or a printed grouping is needed.
static PHONE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u)\+[1-9](?:[ .()-]{0,2}\d){7,14}\b",
        r"|(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b",
        r"|\b0\d{2,4} \d{3,4} ?\d{3,4}\b|\b0\d(?:[ .]\d{2}){4}\b",
    ))
});
static IBAN_START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)\b[A-Za-z]{2}\d{2} ?[A-Za-z0-9]{4}"));

/// Most keys and values are too short to hold anything that is searched for.
#[inline]
pub(super) fn is_too_short(Redactor { rules, secrets }: Redactor<'_>, text: &str) -> bool {
    text.len() < cards::FEWEST_DIGITS
        && rules.detect.is_empty()
        && rules
            .patterns
            .iter()
            .all(|pattern| text.len() < pattern.shortest_match)
        && secrets
            .0
            .first()
            .is_none_or(|shortest| text.len() < shortest.len())
}

/// The ranges to replace, in order and without overlaps. Text that `is_id` has no card number.
pub(super) fn find(redactor: Redactor<'_>, text: &str, is_id: bool) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if !is_id {
        cards::find(text, &mut found);
        let ids = &redactor.rules.ids;
        found.retain(|range| !ids.iter().any(|id| *id == text[range.clone()]));
    }
    for secret in &redactor.secrets.0 {
        let secret = secret.as_str();
        // `contains` is much quicker than `match_indices`, and nearly always false.
        if secret.len() <= text.len() && text.contains(secret) {
            found.extend(
                text.match_indices(secret)
                    .map(|(at, hit)| at..at + hit.len()),
            );
        }
    }
    if text.len() >= TOKEN_LENGTH {
        find_matches(&TOKEN, text, &mut found);
    }
    for detector in &redactor.rules.detect {
        match detector {
            Detector::Email => {
                if text.contains(['@', '%']) {
                    find_matches(&EMAIL, text, &mut found);
                }
            }
            Detector::Phone => find_matches(&PHONE, text, &mut found),
            Detector::Iban => {
                let starts = IBAN_START.find_iter(text);
                found.extend(starts.filter_map(|hit| iban_at(text, hit.start())));
            }
        }
    }
    for pattern in &redactor.rules.patterns {
        if text.len() >= pattern.shortest_match {
            find_matches(&pattern.regex, text, &mut found);
        }
    }
    merged(found)
}

fn find_matches(regex: &Regex, text: &str, found: &mut Vec<Range<usize>>) {
    found.extend(regex.find_iter(text).map(|hit| hit.range()));
}

/// Sorts ranges and joins those that overlap. It works in place, since it runs for every string of a reply.
pub(super) fn merged(mut found: Vec<Range<usize>>) -> Vec<Range<usize>> {
    if found.is_empty() {
        return found;
    }
    found.retain(|range| !range.is_empty());
    found.sort_by_key(|range| range.start);
    let mut last = 0;
    for next in 1..found.len() {
        if found[next].start < found[last].end {
            found[last].end = found[last].end.max(found[next].end);
        } else {
            last += 1;
            found.swap(last, next);
        }
    }
    found.truncate(last + 1);
    found
}

/// The longest run from `start` that passes ISO 13616's check.
fn iban_at(text: &str, start: usize) -> Option<Range<usize>> {
    const LENGTHS: std::ops::RangeInclusive<usize> = 15..=34;
    let bytes = text.as_bytes();
    let head = bytes.get(start..start + 4)?;
    let mut remainder = 0;
    let mut length = head.len();
    let mut end = None;
    for (at, byte) in bytes.iter().enumerate().skip(start + 4) {
        if *byte == b' ' && bytes[at - 1] != b' ' {
            continue;
        }
        if !byte.is_ascii_alphanumeric() || length >= *LENGTHS.end() {
            break;
        }
        remainder = append_mod_97(remainder, byte);
        length += 1;
        let word_ends = !bytes.get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
        if word_ends && LENGTHS.contains(&length) && head.iter().fold(remainder, append_mod_97) == 1
        {
            end = Some(at + 1);
        }
    }
    end.map(|end| start..end)
}

/// The remainder by 97 once a letter or digit is appended to a number. A letter counts as 10 to 35.
fn append_mod_97(remainder: u32, byte: &u8) -> u32 {
    let value = char::from(*byte).to_digit(36).unwrap_or(0);
    let shift = if value < 10 { 10 } else { 100 };
    (remainder * shift + value) % 97
}
