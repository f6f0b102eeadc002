//! Calls as CSV, for finance.

use std::io::Write;

use crate::domain::{call::Call, money::Amount, redact::mask_cards, wire::text::one_line};

pub fn start<W: Write>(mut output: W) -> csv::Result<csv::Writer<W>> {
    // Without this mark Excel reads UTF-8 as Latin-1.
    output.write_all("\u{feff}".as_bytes())?;
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(output);
    writer
        .write_record(COLUMNS.map(|(name, _)| name))
        .map(|()| writer)
}

pub fn row(call: &Call) -> impl IntoIterator<Item = String> {
    COLUMNS.map(|(_, read)| as_text(read(call).unwrap_or_default()))
}

type Column = (&'static str, fn(&Call) -> Option<String>);

const COLUMNS: [Column; 19] = [
    ("call", |call| Some(call.id.to_string())),
    ("created_at", |call| {
        Some(call.inputs.created_at.to_string())
    }),
    ("ended_at", |call| Some(call.ended_at?.to_string())),
    ("state", |call| Some(call.state().to_string())),
    ("settlement", |call| Some(call.settlement?.name().into())),
    ("amount", |call| {
        Some(
            call.inputs
                .amount?
                .exact()
                .map_or("unknown".into(), |money| {
                    money
                        .to_string()
                        .replace(money.currency.code(), "")
                        .trim()
                        .into()
                }),
        )
    }),
    ("currency", |call| {
        Some(
            call.inputs
                .amount
                .and_then(Amount::exact)?
                .currency
                .code()
                .into(),
        )
    }),
    ("action", |call| Some(call.inputs.action.clone())),
    ("tool", |call| Some(call.inputs.tool.clone())),
    ("upstream", |call| Some(call.inputs.upstream.clone())),
    ("agent", |call| Some(call.inputs.agent.clone())),
    ("subject", |call| without_cards(&call.inputs.subject)),
    ("customer", |call| without_cards(&call.inputs.customer)),
    ("reference", |call| call.inputs.reference.clone()),
    ("effect", |call| Some(call.verdict.effect.to_string())),
    ("rules", |call| Some(call.rules().join(" "))),
    ("signed_by", |call| {
        Some(
            call.hold
                .as_ref()?
                .signatures
                .iter()
                .map(|signature| signature.person.as_str())
                .collect::<Vec<_>>()
                .join(" "),
        )
    }),
    ("upstream_key", |call| call.upstream_key.clone()),
    ("provider_id", |call| call.provider_id.clone()),
];

fn without_cards(text: &Option<String>) -> Option<String> {
    Some(mask_cards(text.as_ref()?))
}

/// A spreadsheet runs a cell that starts like a formula, even inside quotes.
fn as_text(cell: String) -> String {
    let cell = one_line(&cell);
    if cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        format!("'{cell}")
    } else {
        cell
    }
}
