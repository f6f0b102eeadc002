//! A list of ids, read from one column of a file as spreadsheets save it.
//!
//! An entry that is misread makes a block list miss someone without a word. So whatever has two readings is refused.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::domain::call::sha256;

const SEPARATORS: [char; 3] = [',', ';', '\t'];
/// How many rows of titles and notes may stand above the header.
const MAX_ROWS_ABOVE: usize = 50;
const MAX_ENTRIES: usize = 1_000_000;
/// A last row that is added to the text. If it does not come out as a row, a quote was left open.
const END: &str = "\0";

/// After a stray space, the CSV reader would take a quote for part of the cell.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static SPACE_BEFORE_QUOTE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(^|[,;\t\r\n])\p{Zs}+""#).expect("a valid pattern"));

#[derive(Default)]
pub struct IdList {
    entries: HashSet<Box<str>>,
    /// Of the entries alone, so that their order and the way in which they were saved make no difference.
    pub hash: String,
}

/// Why a file is not a list. No message quotes an entry, since it may be personal.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ListError {
    #[error("it has no header with the column `{column}`")]
    NoHeader {
        column: String,
        near: Option<String>,
    },
    #[error("its header has the column twice")]
    ColumnTwice,
    #[error("line {0} repeats the header, so it is unclear where the list starts")]
    HeaderTwice(u64),
    #[error("line {0} has more cells than the header, so it is unclear which is the entry")]
    TooManyCells(u64),
    #[error("line {0} has too few cells, or another separator than the header")]
    TooFewCells(u64),
    #[error("it can be read with more than one separator, and the entries differ")]
    TwoReadings,
    #[error("a quote that opens on line {0} is never closed")]
    OpenQuote(u64),
    #[error("the entry on line {0} has a quote or a line break in it")]
    NotAnId(u64),
    #[error(
        "the entry on line {0} is a number like `1.23E+15`, whose last digits a spreadsheet has dropped"
    )]
    Rounded(u64),
    #[error("the entry on line {0} is a spreadsheet's error, or starts with its `'`")]
    NotAValue(u64),
    #[error("it has rows, and the column is empty in all of them")]
    EmptyColumn,
    #[error("it has more than {MAX_ENTRIES} entries")]
    TooLong,
    #[error("it is not CSV: {0}")]
    Unreadable(String),
}

impl ListError {
    pub fn help(&self) -> String {
        match self {
            Self::NoHeader {
                near: Some(near), ..
            } => return format!("did you mean `{near}`?"),
            Self::NoHeader { .. } => "start it with a row that names the column; that row alone is an empty list",
            Self::ColumnTwice => "rename one of the two",
            Self::HeaderTwice(_) => "keep one header",
            Self::TooManyCells(_) | Self::TooFewCells(_) | Self::TwoReadings => {
                "use one separator, give each row the header's cells, and put quotes around a cell that has `,` or `;`"
            }
            Self::OpenQuote(_) | Self::NotAnId(_) | Self::Unreadable(_) => {
                "save it as CSV, with one entry in each row"
            }
            Self::Rounded(_) => "format the column as text, and fill it in again",
            Self::NotAValue(_) => "mend that cell, so that it has only the id",
            Self::EmptyColumn => "put the ids under the header; for an empty list, keep only the header",
            Self::TooLong => "read it through a SQL fact",
        }
        .into()
    }
}

impl IdList {
    fn new(entries: BTreeSet<String>) -> Self {
        Self {
            hash: hex::encode(sha256(entries.iter().map(String::as_str))),
            entries: entries.into_iter().map(String::into_boxed_str).collect(),
        }
    }

    pub fn of(entries: &[String]) -> Self {
        Self::new(
            entries
                .iter()
                .map(|id| comparable(id).into_owned())
                .collect(),
        )
    }

    pub fn from_csv(text: &str, column: &str) -> Result<Self, ListError> {
        let text = SPACE_BEFORE_QUOTE.replace_all(text, "$1\"");
        let text = format!("{text}\n{END}");
        // With one column, the header does not show which separator the file has. Every reading must then agree.
        let mut agreed = None;
        for separator in SEPARATORS {
            let Some(entries) = read_column(&text, separator, column)? else {
                continue;
            };
            if agreed.as_ref().is_some_and(|other| *other != entries) {
                return Err(ListError::TwoReadings);
            }
            agreed = Some(entries);
        }
        agreed.map(Self::new).ok_or_else(|| ListError::NoHeader {
            column: column.into(),
            near: nearest_column(&text, column),
        })
    }

    pub fn contains(&self, id: &str) -> bool {
        self.entries.contains(&*comparable(id))
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }
}

/// An email address has no case. Other ids may differ in that alone.
fn comparable(id: &str) -> Cow<'_, str> {
    if id.contains('@') {
        Cow::Owned(id.trim().to_lowercase())
    } else {
        Cow::Borrowed(id)
    }
}

/// A cell without the spaces around it, seen or unseen.
fn clean(cell: &str) -> &str {
    let is_space = |c: char| c.is_whitespace() || "\u{feff}\u{200b}\u{200e}\u{200f}".contains(c);
    cell.trim_matches(is_space)
}

/// The rows that are not blank, each with the number of its line.
fn rows(
    text: &str,
    separator: char,
) -> impl Iterator<Item = Result<(u64, csv::StringRecord), ListError>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator as u8)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let numbered = reader.into_records().map(|row| {
        let row = row.map_err(|error| ListError::Unreadable(error.to_string()))?;
        // The reader's position is before the blank lines that it skipped.
        let (line, byte) = row.position().map_or((0, 0), |at| (at.line(), at.byte()));
        let rest = text.bytes().skip(byte as usize);
        let skipped = rest.take_while(|byte| b"\r\n".contains(byte));
        Ok((
            line + skipped.filter(|byte| *byte == b'\n').count() as u64,
            row,
        ))
    });
    let is_blank = |cell: &str| clean(cell).trim_matches(SEPARATORS).is_empty();
    numbered.filter(move |row| !row.as_ref().is_ok_and(|(_, row)| row.iter().all(is_blank)))
}

/// The entries, if the file has a header with this column when it is read with this separator.
fn read_column(
    text: &str,
    separator: char,
    column: &str,
) -> Result<Option<BTreeSet<String>>, ListError> {
    let is_column = |cell: &str| clean(cell).eq_ignore_ascii_case(column.trim());
    let mut rows = rows(text, separator);
    let mut above = rows.by_ref().take(MAX_ROWS_ABOVE + 1).flatten();
    let Some((_, header)) = above.find(|(_, row)| row.iter().any(is_column)) else {
        return Ok(None);
    };
    let places: Vec<_> = (0..header.len())
        .filter(|at| is_column(&header[*at]))
        .collect();
    let [index] = places[..] else {
        return Err(ListError::ColumnTwice);
    };

    let mut entries = BTreeSet::new();
    let mut has_rows = false;
    for row in rows {
        let (line, row) = row?;
        if row.len() == 1 && &row[0] == END {
            break;
        }
        has_rows = true;
        if swallows_rows(&row, text) {
            return Err(ListError::OpenQuote(line));
        }
        // A row such as `a@example.com,email` only happens to have the column's name.
        let has_id = row.get(index).is_some_and(|cell| {
            !is_column(cell) && cell.contains(|c: char| c.is_ascii_digit() || c == '@')
        });
        if row.iter().any(is_column) && !has_id {
            return Err(ListError::HeaderTwice(line));
        }
        if row
            .iter()
            .skip(header.len())
            .any(|cell| !clean(cell).is_empty())
        {
            return Err(ListError::TooManyCells(line));
        }
        let entry = clean(row.get(index).ok_or(ListError::TooFewCells(line))?);
        let is_short = row.len() < header.len();
        if (is_short && entry.contains(',')) || (header.len() > 1 && entry.contains([';', '\t'])) {
            return Err(ListError::TooFewCells(line));
        }
        check_entry(entry, line)?;
        if !entry.is_empty() {
            entries.insert(comparable(entry).into_owned());
        }
        if entries.len() > MAX_ENTRIES {
            return Err(ListError::TooLong);
        }
    }
    if has_rows && entries.is_empty() {
        return Err(ListError::EmptyColumn);
    }
    Ok(Some(entries))
}

/// Whether a cell runs over several lines without being properly quoted. The CSV reader lets any later quote close it.
fn swallows_rows(row: &csv::StringRecord, text: &str) -> bool {
    let start = row.position().map_or(0, |at| at.byte() as usize);
    let rest = text.get(start..).unwrap_or(text);
    let mut long = row.iter().filter(|cell| cell.contains(['\n', '\r']));
    long.any(|cell| {
        let quoted = cell.trim_end_matches(' ').replace('"', "\"\"");
        !rest.contains(&format!("\"{quoted}")) || cell.ends_with(END)
    })
}

fn check_entry(entry: &str, line: u64) -> Result<(), ListError> {
    if entry.contains(['"', '\n', '\r']) {
        return Err(ListError::NotAnId(line));
    }
    // Such as `#N/A`, `#REF!` and `#NAME?`. An order's `#1001` is an id.
    let is_error = entry == "#N/A" || (entry.starts_with('#') && entry.ends_with(['!', '?', '#']));
    if is_error || entry.starts_with('\'') {
        return Err(ListError::NotAValue(line));
    }
    let is_figure = |text: &str| text.chars().all(|c| c.is_ascii_digit() || ".,".contains(c));
    match entry.to_ascii_uppercase().split_once("E+") {
        Some((digits, power)) if is_figure(digits) && is_figure(power) => {
            Err(ListError::Rounded(line))
        }
        _ => Ok(()),
    }
}

/// A cell near the top that is nearly the column's name.
fn nearest_column(text: &str, column: &str) -> Option<String> {
    let distance =
        |cell: &&str| strsim::damerau_levenshtein(&cell.to_lowercase(), &column.to_lowercase());
    let lines = text.lines().take(MAX_ROWS_ABOVE + 1);
    let cells = lines.flat_map(|line| line.split(SEPARATORS));
    let cells = cells.map(|cell| clean(cell).trim_matches('"'));
    let nearest = cells
        .filter(|cell| cell.len() <= 2 * column.len())
        .min_by_key(distance)?;
    if distance(&nearest) <= column.len().div_ceil(3) && nearest != END {
        Some(nearest.into())
    } else {
        None
    }
}

impl Serialize for IdList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for IdList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeSet::deserialize(deserializer).map(Self::new)
    }
}
