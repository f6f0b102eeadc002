//! A report as CSV: one row for each key and currency, and no row of totals, so that every column can be summed.

use super::{MoneyReport, ReportRow};
use crate::{
    domain::{
        books::Figure,
        money::{Currency, Rates, Sums},
    },
    gateway::csv_file,
};

const PARTIAL: &str = "Only the calls that you may see.";

fn figures() -> impl Iterator<Item = Figure> {
    Figure::ALL
        .into_iter()
        .filter(|figure| *figure != Figure::Done)
}

pub fn write(report: &MoneyReport) -> csv::Result<Vec<u8>> {
    let mut headings = vec![report.by.to_string(), "currency".into()];
    headings.extend(figures().map(|figure| figure.to_string()));
    headings.extend(["paid_in_base", "base_currency", "timezone", "note"].map(String::from));
    let mut writer = csv_file::start(Vec::new(), headings)?;
    let rates = report.rates.as_ref().and_then(Rates::from_excerpt);

    for row in &report.rows {
        let currencies = row.figures.currencies();
        let mut all_cells: Vec<_> = currencies
            .iter()
            .map(|currency| money_cells(row, *currency, rates.as_ref()))
            .collect();
        let note = note(report, row);
        if all_cells.is_empty() && !note.is_empty() {
            all_cells.push(vec![String::new(); figures().count() + 3]);
        }
        for cells in all_cells {
            let start = [csv_file::as_text(&row.key)];
            let end = [report.timezone.clone(), note.clone()];
            writer.write_record(start.into_iter().chain(cells).chain(end))?;
        }
    }
    if report.partial && report.rows.is_empty() {
        let mut cells = vec![String::new(); figures().count() + 4];
        cells.extend([report.timezone.clone(), PARTIAL.into()]);
        writer.write_record(cells)?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

/// From the column `currency` to `base_currency`.
fn money_cells(row: &ReportRow, currency: Currency, rates: Option<&Rates>) -> Vec<String> {
    let mut cells = vec![currency.code().to_owned()];
    for figure in figures() {
        cells.push(currency.number(row.figures.get(figure).minor(currency)));
    }
    let paid = Sums([(currency, row.figures.get(Figure::Paid).minor(currency))].into());
    match rates.and_then(|rates| Some((rates.base, super::in_base(&paid, rates)?))) {
        Some((base, minor)) => cells.extend([base.number(minor), base.code().into()]),
        None => cells.extend([String::new(), String::new()]),
    }
    cells
}

/// What the row's figures leave out.
fn note(report: &MoneyReport, row: &ReportRow) -> String {
    let mut notes = Vec::new();
    if report.partial {
        notes.push(PARTIAL.to_owned());
    }
    for figure in [Figure::Paid, Figure::Unknown, Figure::Outside] {
        let count = row.figures.get(figure).unknown_amounts;
        if count > 0 {
            notes.push(format!("Under {figure}, {count} with no known amount."));
        }
    }
    notes.join(" ")
}
