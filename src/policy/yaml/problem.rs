//! Mistakes in files: what is wrong, where, and how to mend it.

use std::{fmt, ops::Range, sync::Arc};

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
};
use serde::Serialize;

use super::{At, Source};
use crate::domain::calendar::Zone;

/// What is longer is shown as its start and its end.
const MAX_MESSAGE_CHARS: usize = 600;
const MAX_LINE_CHARS: usize = 240;
const MAX_SHOWN_LINES: usize = 8;

fn excerpt(text: &str, max_chars: usize) -> String {
    let length = text.chars().count();
    if length <= max_chars {
        return text.into();
    }
    let start: String = text.chars().take(max_chars / 2).collect();
    let end: String = text.chars().skip(length - max_chars / 2).collect();
    format!("{start}…{end}")
}

fn shorten_lines(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines.map(|line| excerpt(line, MAX_LINE_CHARS)).collect()
}

/// A range of bytes in a file, kept so that a mistake there can be underlined.
#[derive(Clone, Debug)]
pub struct Place {
    pub source: Arc<Source>,
    range: Range<usize>,
}

impl Place {
    pub fn new(source: Arc<Source>, range: Range<usize>) -> Self {
        let range = source.text.floor_char_boundary(range.start)
            ..source.text.floor_char_boundary(range.end);
        Self { source, range }
    }

    /// Narrows to the next `word` that stands alone, from here on.
    pub fn word(&self, word: &str) -> Self {
        let rest = &self.source.text[self.range.start..];
        let joins = |c: char| c.is_alphanumeric() || c == '_';
        let alone = |at: &usize| {
            !rest[..*at].ends_with(joins) && !rest[at + word.len()..].starts_with(joins)
        };
        let Some(at) = rest.match_indices(word).map(|(at, _)| at).find(alone) else {
            return self.clone();
        };
        let start = self.range.start + at;
        Self::new(self.source.clone(), start..start + word.len())
    }

    /// The mistake of leaving a key empty, where this is the place of its value.
    pub(super) fn empty_key(&self) -> Problem {
        let before = &self.source.text[..self.range.start];
        let up_to_key = before
            .trim_end()
            .trim_end_matches(':')
            .trim_end_matches([' ', '"', '\'']);
        let start = up_to_key
            .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_')
            .len();
        let problem = match &up_to_key[start..] {
            "" => self.problem("this key has no value"),
            key => Self::new(self.source.clone(), start..up_to_key.len())
                .problem(format!("`{key}` has no value")),
        };
        problem.help("give it one; or remove the key, if its default is what you mean")
    }

    /// The file with its long lines cut, and where the start of this place is in that. Each line keeps its number.
    fn in_short_text(&self) -> (String, Range<usize>) {
        let text = &self.source.text;
        let (before, rest) = text.split_at(self.range.start);
        let (whole, after) = rest.split_at(self.range.len().min(rest.len()));
        let first_lines = whole.split_inclusive('\n').take(MAX_SHOWN_LINES);
        let (marked, unmarked) = whole.split_at(first_lines.map(str::len).sum());
        let before = shorten_lines(before);
        let marked = shorten_lines(marked);
        let range = before.len()..before.len() + marked.len();
        (
            before + &marked + &shorten_lines(&format!("{unmarked}{after}")),
            range,
        )
    }

    pub fn line(&self) -> usize {
        1 + self.source.text[..self.range.start].matches('\n').count()
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(message).at(self)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// One mistake in a file: what is wrong, and perhaps where it is and how to mend it.
#[derive(Clone, Debug)]
pub struct Problem {
    message: String,
    help: Option<String>,
    place: Option<Place>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: excerpt(&message.into(), MAX_MESSAGE_CHARS),
            help: None,
            place: None,
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(excerpt(&help.into(), MAX_MESSAGE_CHARS)),
            ..self
        }
    }

    /// Adds this help, unless it has its own.
    pub fn or_help(self, help: &str) -> Self {
        match self.help {
            Some(_) => self,
            None => self.help(help),
        }
    }

    pub fn at(mut self, place: &Place) -> Self {
        let mut filled = place.source.filled.iter();
        if let Some((_, origin)) = filled.find(|(range, _)| range.contains(&place.range.start)) {
            self.message += origin;
        }
        Self {
            place: Some(place.clone()),
            ..self
        }
    }

    /// Writes the problem with the file's lines and an underline.
    fn render(&self, output: &mut String) -> fmt::Result {
        let mut diagnostic = MietteDiagnostic::new(&self.message);
        diagnostic.help = self.help.clone();
        let report = match &self.place {
            Some(place) => {
                let (text, range) = place.in_short_text();
                Report::new(diagnostic.with_label(LabeledSpan::underline(range)))
                    .with_source_code(NamedSource::new(&place.source.name, text))
            }
            None => Report::new(diagnostic),
        };
        GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
            .with_wrap_lines(false)
            .render_report(output, report.as_ref())
    }
}

/// One line, with none of the file's other text: this form goes to logs and the API.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)?;
        if let Some(help) = &self.help {
            write!(f, "; {help}")?;
        }
        Ok(())
    }
}

impl Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = self.place.as_ref();
        serde_json::json!({
            "file": place.map(|place| &place.source.name),
            "line": place.map(Place::line),
            "span": place.map(|place| excerpt(&place.source.text[place.range.clone()], MAX_MESSAGE_CHARS)),
            "message": self.message,
            "hint": self.help,
        })
        .serialize(serializer)
    }
}

/// The mistakes found so far. They are gathered, so that one run reports many.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Problems(Vec<Problem>);

impl Problems {
    const MAX_REPORTED: usize = 50;

    pub fn add(&mut self, problem: Problem) {
        let range = |problem: &Problem| {
            problem
                .place
                .as_ref()
                .map(|place| (place.source.name.clone(), place.range.clone()))
        };
        // One slip in a rule that covers many tools is told once.
        let told =
            problem.place.is_some() && self.0.iter().any(|known| range(known) == range(&problem));
        if self.0.len() < Self::MAX_REPORTED && !told {
            self.0.push(problem);
        }
    }

    /// Returns a result's value, or records its problem.
    pub fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.add(problem);
                None
            }
        }
    }

    /// Parses text, or records why it could not. An error of `parse` reads "what is wrong; how to
    /// mend it".
    pub fn read<T, E: fmt::Display>(
        &mut self,
        text: &At<String>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let error = match parse(text) {
            Ok(value) => return Some(value),
            Err(error) => error.to_string(),
        };
        self.add(match error.split_once("; ") {
            Some((message, help)) => text.problem(message).help(help),
            None => text.problem(error),
        });
        None
    }

    /// As [`Self::read`], for a key that may be absent.
    pub fn read_optional<T, E: fmt::Display>(
        &mut self,
        text: &Option<At<String>>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.read(text.as_ref()?, parse)
    }

    /// As [`Self::read`], for each of several texts. Those that fail are left out.
    pub fn read_each<T, E: fmt::Display>(
        &mut self,
        texts: &[At<String>],
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let mut values = Vec::new();
        for text in texts {
            if let Some(value) = self.read(text, &parse) {
                values.push(value);
            }
        }
        values
    }

    /// Returns `value` if no mistake was found.
    pub fn finish<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }

    pub fn render(&self) -> String {
        let mut output = String::new();
        for problem in &self.0 {
            if problem.render(&mut output).is_err() {
                output.push_str(&problem.to_string());
            }
            output.push('\n');
        }
        output.trim_end().to_owned()
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// Help for an unknown name: the nearest known one, or else the list of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 16;
    let mut known: Vec<String> = known
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    known.sort_unstable();
    known.dedup();
    let distance =
        |name: &String| strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        Some(near) if distance(near) <= wrong.len().div_ceil(3) => {
            format!("did you mean `{near}`?")
        }
        Some(_) => {
            let more = if known.len() > LISTED { ", …" } else { "" };
            format!(
                "use one of: {}{more}",
                known[..known.len().min(LISTED)].join(", ")
            )
        }
        None => "none is defined".into(),
    }
}

/// Reads a zone that a person typed. The error is for them.
pub fn read_zone(text: &str) -> Result<Zone, String> {
    text.parse().map_err(|_| {
        format!(
            "{} is not a time zone; {}",
            crate::domain::wire::quote(text),
            suggest_zone(text)
        )
    })
}

/// Help for an unknown time zone. People often give only the city.
pub fn suggest_zone(wrong: &str) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['_', ' ', '-'], "");
    let city = |name: &str| plain(name.rsplit('/').next().unwrap_or(name));
    let distance = |name: &&str| {
        let of_city = strsim::damerau_levenshtein(&city(wrong), &city(name));
        (
            of_city,
            strsim::damerau_levenshtein(&plain(wrong), &plain(name)),
        )
    };
    let nearest = Zone::names().min_by_key(distance);
    match nearest {
        Some(near) if distance(&near).0 <= city(wrong).len() / 4 => {
            format!("did you mean `{near}`?")
        }
        _ => "write a name of the IANA database, such as `America/New_York` or `UTC`".into(),
    }
}
