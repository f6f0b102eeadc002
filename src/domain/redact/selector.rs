//! Names a field: by key at any depth, or by a path such as `$.data[*].email`.

use std::{borrow::Cow, str::FromStr};

/// How many spellings of one GraphQL path are made: enough for eight connections in a row.
const MAX_SPELLINGS: usize = 256;

/// The name of a field to hide or keep: a key at any depth, or a path from the root.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Key(String),
    Path(Vec<Part>),
}

/// One step of a selector's path. `Any` is written `*`.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Key(String),
    Index(usize),
    Any,
}

/// One step from a document's root.
pub enum Step<'a> {
    Key(Cow<'a, str>),
    Index(usize),
}

impl Part {
    fn matches(&self, step: &Step<'_>) -> bool {
        match (self, step) {
            (Self::Any, _) => true,
            (Self::Key(name), Step::Key(key)) => name.eq_ignore_ascii_case(key),
            (Self::Index(wanted), Step::Index(index)) => wanted == index,
            _ => false,
        }
    }
}

impl Selector {
    /// Whether one of these names the value at `path`. Keys match in any case: `Email` is no less private than `email`.
    #[inline]
    pub(super) fn any_matches(selectors: &[Self], path: &[Step<'_>]) -> bool {
        // No selector has an empty key.
        let key = match path.last() {
            Some(Step::Key(key)) => key,
            _ => "",
        };
        selectors.iter().any(|selector| match selector {
            // This runs for every value and selector, and the lengths settle nearly all of them.
            Self::Key(name) => name.len() == key.len() && name.eq_ignore_ascii_case(key),
            Self::Path(parts) => {
                parts.len() == path.len()
                    && parts
                        .iter()
                        .zip(path)
                        .all(|(part, step)| part.matches(step))
            }
        })
    }

    /// The same selector for an MCP result, which has its document under `structuredContent`.
    pub fn in_mcp_result(&self) -> Self {
        match self {
            Self::Path(parts) => {
                Self::Path([&[Part::Key("structuredContent".into())], &parts[..]].concat())
            }
            key => key.clone(),
        }
    }

    /// The selectors for the same field in a GraphQL reply. That has its document under `data`, and the items of each
    /// connection under `nodes` or under `edges`, as the agent chooses.
    pub fn in_graphql_reply(&self) -> Vec<Self> {
        let Self::Path(parts) = self else {
            return vec![self.clone()];
        };
        let mut spellings = vec![Vec::new()];
        let mut rest = &parts[..];
        while !rest.is_empty() {
            let (length, other) = other_spelling(rest).unwrap_or((1, Vec::new()));
            let mut others = Vec::new();
            if !other.is_empty() && spellings.len() < MAX_SPELLINGS {
                others.extend(spellings.iter().map(|start| [start, &other[..]].concat()));
            }
            for spelling in &mut spellings {
                spelling.extend_from_slice(&rest[..length]);
            }
            spellings.append(&mut others);
            rest = &rest[length..];
        }
        let mut all = Vec::new();
        for spelling in spellings {
            all.push(Self::Path(
                [&[Part::Key("data".into())], &spelling[..]].concat(),
            ));
            all.push(Self::Path(spelling));
        }
        all
    }

    pub(super) fn last_key(&self) -> Option<&str> {
        match self {
            Self::Key(name) => Some(name),
            Self::Path(parts) => parts.iter().rev().find_map(|part| {
                if let Part::Key(name) = part {
                    Some(name.as_str())
                } else {
                    None
                }
            }),
        }
    }

    pub(super) fn is_key(&self, key: &str) -> bool {
        matches!(self, Self::Key(name) if name.eq_ignore_ascii_case(key))
    }
}

/// If a path starts at the items of a connection: how many of its parts say so, and the other way to say it.
fn other_spelling(parts: &[Part]) -> Option<(usize, Vec<Part>)> {
    let key = |name: &str| Part::Key(name.into());
    let is =
        |part: &Part, name: &str| matches!(part, Part::Key(key) if key.eq_ignore_ascii_case(name));
    let item = parts.get(1).cloned().unwrap_or(Part::Any);
    match parts {
        [first, ..] if is(first, "nodes") => {
            Some((parts.len().min(2), vec![key("edges"), item, key("node")]))
        }
        [first, _, third, ..]
            if is(first, "edges") && (is(third, "node") || matches!(third, Part::Any)) =>
        {
            Some((3, vec![key("nodes"), item]))
        }
        [first] | [first, _] if is(first, "edges") => Some((parts.len(), vec![key("nodes"), item])),
        _ => None,
    }
}

/// Text that is neither a key nor a path.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a key or a path; write `email`, `$.address.street` or `$.data[*].email`")]
pub struct ParseSelectorError(String);

impl FromStr for Selector {
    type Err = ParseSelectorError;
    fn from_str(text: &str) -> Result<Self, ParseSelectorError> {
        let bad = || ParseSelectorError(text.into());
        let Some(mut rest) = text.strip_prefix('$') else {
            // Taken as a key, `address.street` would match nothing and hide nothing.
            return if text.is_empty() || text.contains(['.', '[', '*']) {
                Err(bad())
            } else {
                Ok(Self::Key(text.into()))
            };
        };
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (part, after) = first_part(rest).ok_or_else(bad)?;
            parts.push(part);
            rest = after;
        }
        if parts.is_empty() {
            Err(bad())
        } else {
            Ok(Self::Path(parts))
        }
    }
}

/// Reads the `.key` or `[…]` that a path starts with, and returns what follows it.
fn first_part(path: &str) -> Option<(Part, &str)> {
    if let Some(rest) = path.strip_prefix('[') {
        let (inside, after) = rest.split_once(']')?;
        return Some((bracketed_part(inside)?, after));
    }
    let rest = path.strip_prefix('.')?;
    let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
    match key {
        "" => None,
        "*" => Some((Part::Any, after)),
        _ => Some((Part::Key(key.into()), after)),
    }
}

/// Reads what stands between brackets: `*`, a quoted key or an index.
fn bracketed_part(inside: &str) -> Option<Part> {
    if inside == "*" {
        return Some(Part::Any);
    }
    for mark in ['\'', '"'] {
        if let Some(rest) = inside.strip_prefix(mark) {
            return Some(Part::Key(rest.strip_suffix(mark)?.into()));
        }
    }
    inside.parse().ok().map(Part::Index)
}
