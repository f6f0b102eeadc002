//! YAML files, read with positions so that a mistake can be underlined.

mod folder;
mod problem;
mod types;

use std::{cell::RefCell, fs, io::Read, ops::Range, path::Path, sync::Arc};

use serde::de::DeserializeOwned;

pub use folder::{is_yaml, yaml_paths};
pub use problem::{Place, Problem, Problems, read_zone, suggest, suggest_zone};
pub use types::{At, Entries, List, given, given_number, not_empty, number};

const FILE_BYTES: u64 = 8 << 20;

/// The name and text of one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Set for a pack's policy, whose entries reach only this upstream's tools.
    pub upstream: Option<String>,
    /// Which edition of its pack it belongs to. The user's own files have 0.
    pub edition: u32,
    /// Where a variable's value was written in, and the words that tell a reader so.
    pub filled: Vec<(Range<usize>, String)>,
}

thread_local! {
    /// Serde passes no context, so this is how each [`At`] learns which file it stands in.
    static READING: RefCell<Option<Arc<Source>>> = const { RefCell::new(None) };
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let text = text.trim_start_matches('\u{feff}');
        // Lines that end in CR alone are YAML too, and would be counted as one.
        let text = if text.contains('\n') {
            text.to_owned()
        } else {
            text.replace('\r', "\n")
        };
        Arc::new(Self {
            name: name.into(),
            text,
            upstream: None,
            edition: 0,
            filled: Vec::new(),
        })
    }

    /// Of two files that set one thing, the higher wins: a pack's editions in order, and then the user's own.
    pub fn rank(&self) -> u32 {
        if self.upstream.is_some() {
            self.edition
        } else {
            u32::MAX
        }
    }

    /// Reads a file of UTF-8 text, up to a bound.
    pub fn read(path: &Path) -> Result<Arc<Self>, Problem> {
        Self::read_up_to(path, FILE_BYTES)
    }

    pub fn read_up_to(path: &Path, max_bytes: u64) -> Result<Arc<Self>, Problem> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
            .map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
        if bytes.len() as u64 > max_bytes {
            let message = format!("{name} is larger than {} MiB", max_bytes >> 20);
            return Err(Problem::new(message).help("split it into several files"));
        }
        let help = "save it as UTF-8, which for a list is a spreadsheet's `CSV UTF-8`";
        let wrong_encoding = |what: String| Problem::new(format!("{name} {what}")).help(help);
        if bytes.starts_with(&[0xff, 0xfe])
            || bytes.starts_with(&[0xfe, 0xff])
            || bytes.contains(&0)
        {
            return Err(wrong_encoding("is UTF-16, or not text".into()));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = 1 + bytes[..error.valid_up_to()]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count();
            wrong_encoding(format!("is not UTF-8 at line {line}"))
        })?;
        Ok(Self::new(name, text))
    }

    /// Reads the text as YAML. Each [`At`] in the result points back into this file.
    pub fn parse<T: DeserializeOwned>(self: &Arc<Self>) -> Result<T, Problem> {
        if self
            .text
            .lines()
            .all(|line| line.trim().is_empty() || line.trim().starts_with('#'))
        {
            // A save that was cut short must not read as "no rules".
            let help = if self.name.ends_with("pack.yaml") {
                "write `{}` in it, if the pack has no settings"
            } else {
                "start it with `version: 1`, or remove it"
            };
            return Err(Problem::new(format!("{} is empty", self.name)).help(help));
        }
        READING.set(Some(self.clone()));
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let parsed = serde_saphyr::from_str_with_options(&self.text, options);
        READING.set(None);
        parsed.map_err(|error| self.explain(&error))
    }

    /// Rewords the YAML reader's error, and adds advice.
    fn explain(self: &Arc<Self>, error: &serde_saphyr::Error) -> Problem {
        use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};
        let place = self.place(error.location());
        match error.without_snippet() {
            Error::SerdeUnknownField {
                field, expected, ..
            } => place
                .word(field)
                .problem(format!("unknown key `{field}`"))
                .help(suggest(field, expected.iter().copied())),
            Error::SerdeUnknownVariant {
                variant, expected, ..
            } => place
                .problem(format!("unknown value `{variant}`"))
                .help(suggest(variant, expected.iter().copied())),
            Error::SerdeMissingField { field, .. } => place
                .problem(format!("`{field}` is missing"))
                .help(format!("add `{field}:` to this entry")),
            other => {
                let message = UserMessageFormatter.format_message(other);
                if message == types::EMPTY_KEY {
                    return place.empty_key();
                }
                if matches!(
                    &*message,
                    "invalid u16" | "invalid u32" | "invalid u64" | "invalid usize"
                ) || message == types::NOT_A_COUNT
                {
                    return place
                        .problem("this is not a count")
                        .help("write a whole number such as `3`, with no sign or unit");
                }
                place.problem(message).help(self.likely_cause())
            }
        }
    }

    /// Advice for a syntax error. It looks first for the invisible things that editors and chat
    /// windows leave in a file.
    fn likely_cause(&self) -> String {
        let causes = [
            ("\t", "a tab; indent with spaces"),
            ("\u{a0}", "a no-break space; type a plain one"),
            ("```", "a Markdown fence; remove it"),
        ];
        for (line, number) in self.text.lines().zip(1..) {
            for (mark, cause) in causes {
                if line.contains(mark) {
                    return format!("line {number} has {cause}");
                }
            }
        }
        "check the value and its indentation; quote text that has `: `, `,`, `#` or `{`, or starts with `*` or `!`".into()
    }

    fn place(self: &Arc<Self>, location: Option<serde_saphyr::Location>) -> Place {
        let Some(location) = location else {
            return Place::new(self.clone(), 0..0);
        };
        let span = location.span();
        let start = match span.byte_offset() {
            // A syntax error has only a line and a column.
            None | Some(0) => self.offset_of(location.line() as usize, location.column() as usize),
            Some(offset) => offset as usize,
        };
        let length = span.byte_len().unwrap_or(0) as usize;
        Place::new(self.clone(), start..start + length)
    }

    /// The byte offset of a line and a column, both counted from 1.
    fn offset_of(&self, line: usize, column: usize) -> usize {
        let lines_before = self.text.split_inclusive('\n').take(line.saturating_sub(1));
        let line_start: usize = lines_before.map(str::len).sum();
        let characters_before = self.text[line_start..]
            .chars()
            .take(column.saturating_sub(1));
        line_start + characters_before.map(char::len_utf8).sum::<usize>()
    }
}

/// Whether this is a valid name. Names go into URLs, headers, SQL patterns and terminals, so
/// they are kept plain.
pub fn is_name(name: &str) -> bool {
    const NAME_BYTES: usize = 100;
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.@+".contains(&byte));
    plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= NAME_BYTES
}

pub fn check_name(name: &At<String>, problems: &mut Problems) {
    if !is_name(name) {
        problems.add(
            name.problem(format!("`{}` is not a valid name", name.escape_debug()))
                .help("use up to 100 letters, digits and `_-.@+`, starting with a letter or digit"),
        );
    }
}

pub fn check_version(version: &At<u32>, problems: &mut Problems) {
    if version.value != 1 {
        problems.add(
            version
                .problem(format!("version {} is unknown", version.value))
                .help("this release reads `version: 1`"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_line_ends_are_read_and_invisible_slips_are_named() {
        let read =
            |text| Source::new("f", text).parse::<std::collections::BTreeMap<String, Vec<u8>>>();
        assert_eq!(read("# a\rb:\r  - 1\r").unwrap()["b"], [1]);
        for (text, cause) in [
            ("a:\n\t- 1\n", "line 2 has a tab"),
            ("a:\u{a0}[1]\n", "line 1 has a no-break space"),
        ] {
            assert!(read(text).unwrap_err().to_string().contains(cause));
        }
    }
}
