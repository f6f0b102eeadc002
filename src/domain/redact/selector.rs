//! Names a field: by key at any depth, or by a path such as `$.data[*].email`.

use std::{borrow::Cow, str::FromStr};

#[derive(Clone, Debug)]
pub enum Selector {
    Key(String),
    Path(Vec<Part>),
}

#[derive(Clone, Debug)]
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

impl Selector {
    /// Keys match in any case: `Email` is no less private than `email`.
    #[inline]
    pub(super) fn matches(&self, path: &[Step<'_>]) -> bool {
        let same = |part: &Part, step: &Step<'_>| match (part, step) {
            (Part::Any, _) => true,
            (Part::Key(name), Step::Key(key)) => name.eq_ignore_ascii_case(key),
            (Part::Index(wanted), Step::Index(index)) => wanted == index,
            _ => false,
        };
        match self {
            Self::Key(name) => {
                matches!(path.last(), Some(Step::Key(key)) if name.eq_ignore_ascii_case(key))
            }
            Self::Path(parts) => {
                parts.len() == path.len()
                    && parts.iter().zip(path).all(|(part, step)| same(part, step))
            }
        }
    }

    /// An MCP result holds its document under `structuredContent`, where a path must reach it too.
    pub fn in_mcp_result(&self) -> Self {
        match self {
            Self::Path(parts) => {
                Self::Path([&[Part::Key("structuredContent".into())], &parts[..]].concat())
            }
            key => key.clone(),
        }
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

impl FromStr for Selector {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || {
            format!(
                "`{text}` is not a key or a path; write `email`, `$.address.street` or `$.data[*].email`"
            )
        };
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
            let (part, after) = if let Some(inner) = rest.strip_prefix('[') {
                let (index, after) = inner.split_once(']').ok_or_else(bad)?;
                let quoted = ['\'', '"']
                    .iter()
                    .find_map(|mark| index.strip_prefix(*mark)?.strip_suffix(*mark));
                let part = match (index, quoted) {
                    ("*", _) => Part::Any,
                    (_, Some(key)) => Part::Key(key.into()),
                    _ => Part::Index(index.parse().map_err(|_| bad())?),
                };
                (part, after)
            } else {
                let inner = rest.strip_prefix('.').ok_or_else(bad)?;
                match inner.split_at(inner.find(['.', '[']).unwrap_or(inner.len())) {
                    ("", _) => return Err(bad()),
                    ("*", after) => (Part::Any, after),
                    (key, after) => (Part::Key(key.into()), after),
                }
            };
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
