//! Writes to the terminal.

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;

use super::{Context, Done};

pub use crate::domain::wire::text::one_line;
use crate::{domain::wire::text::escape, policy::simulate::backtest::Tally};

/// Prints to standard output, escaping whatever could mislead a terminal.
pub fn print(text: &str) -> Done {
    match writeln!(io::stdout(), "{}", escape(text.trim_end(), &['\n', '\t'])) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Prints a note for people to standard error, so that it stays out of the data.
pub fn remark(text: &str) {
    writeln!(io::stderr(), "{}", escape(text.trim_end(), &['\n', '\t'])).ok();
}

/// Prints an error, and returns the exit code for it.
pub fn fail(error: &dyn Error) -> ExitCode {
    let text = error.to_string();
    // A rendered diagnostic is indented, and has its own mark.
    if text.starts_with(' ') {
        remark(&text);
    } else {
        remark(&format!("error: {text}"));
    }
    ExitCode::FAILURE
}

impl Context {
    /// Prints `data` for programs or `text` for people.
    pub(super) fn show(&self, data: &impl Serialize, text: impl AsRef<str>) -> Done {
        if self.json {
            print(&serde_json::to_string_pretty(data)?)
        } else {
            print(text.as_ref())
        }
    }
}

/// Lays out rows in aligned columns. Each cell stays on its line.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(Vec::from).collect();
    table_of_figures(&rows, N)
}

/// The same, with every column after the first few aligned on the right.
pub fn table_of_figures(rows: &[Vec<String>], text_columns: usize) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| one_line(cell)).collect())
        .collect();
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.chars().count());
            if column < text_columns {
                line.extend([cell, &padding, "  "]);
            } else {
                line.extend([&padding, cell, "  "]);
            }
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Labelled lines. An empty value is left out, and a label that repeats is written once.
#[derive(Default)]
pub struct Sheet {
    rows: Vec<[String; 2]>,
    last_label: String,
}

impl Sheet {
    pub fn add(&mut self, label: &str, value: impl ToString) {
        let value = value.to_string();
        if value.is_empty() {
            return;
        }
        let shown = if self.last_label == label { "" } else { label };
        self.rows.push([shown.into(), value]);
        self.last_label = label.into();
    }

    pub fn finish(self) -> String {
        table(self.rows)
    }
}

/// A number and its noun, such as `1 rule` or `2 rules`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `120.00 USD (2 calls)`.
pub fn money(tally: &Tally) -> String {
    let calls = count(tally.calls, "call");
    if tally.amount.0.is_empty() {
        calls
    } else {
        format!("{} ({calls})", tally.amount)
    }
}

/// A progress bar. It draws nothing unless standard error is a terminal.
pub fn progress(length: u64) -> indicatif::ProgressBar {
    let style =
        indicatif::ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    indicatif::ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
        .with_finish(indicatif::ProgressFinish::AndClear)
}
