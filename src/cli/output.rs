//! Writes to the terminal.

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;

use super::{Context, Done};

use crate::domain::wire::text::escape;
pub use crate::domain::wire::text::one_line;

pub fn print(text: &str) -> Done {
    match writeln!(io::stdout(), "{}", escape(text.trim_end(), &['\n', '\t'])) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// For people, beside the data on standard output.
pub fn remark(text: &str) {
    writeln!(io::stderr(), "{}", escape(text.trim_end(), &['\n', '\t'])).ok();
}

pub fn fail(error: &dyn Error) -> ExitCode {
    let text = error.to_string();
    // A rendered diagnostic is indented, and has its own mark.
    remark(&if text.starts_with(' ') {
        text
    } else {
        format!("error: {text}")
    });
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

/// Aligns the columns. Each cell stays on its line.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|cell| one_line(&cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let padding = |cell: &String, width: usize| " ".repeat(2 + width - cell.chars().count());
        let text: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| cell.clone() + &padding(cell, width))
            .collect();
        text.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Labelled lines. An empty value is left out, and a label that repeats is written once.
#[derive(Default)]
pub struct Sheet(Vec<[String; 2]>, String);

impl Sheet {
    pub fn add(&mut self, label: &str, value: impl ToString) {
        let value = value.to_string();
        if !value.is_empty() {
            self.0.push([
                if self.1 == label {
                    String::new()
                } else {
                    label.into()
                },
                value,
            ]);
            self.1 = label.into();
        }
    }

    pub fn finish(self) -> String {
        table(self.0)
    }
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Draws nothing unless standard error is a terminal.
pub fn progress(length: u64) -> indicatif::ProgressBar {
    let style =
        indicatif::ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    indicatif::ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
        .with_finish(indicatif::ProgressFinish::AndClear)
}
