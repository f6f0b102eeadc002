//! Writes CSV that a spreadsheet opens as it is.

use std::io::Write;

use crate::domain::wire::text::one_line;

/// Starts a file, and writes its row of headings.
pub fn start<W: Write>(
    mut output: W,
    headings: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> csv::Result<csv::Writer<W>> {
    // Without this mark Excel reads UTF-8 as Latin-1.
    output.write_all("\u{feff}".as_bytes())?;
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(output);
    writer.write_record(headings)?;
    Ok(writer)
}

/// A spreadsheet runs a cell that starts like a formula, even inside quotes.
pub fn as_text(cell: &str) -> String {
    let cell = one_line(cell);
    if cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        format!("'{cell}")
    } else {
        cell
    }
}
