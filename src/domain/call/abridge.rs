//! The sizes of a call's parts, and what is kept of a large one that is denied. Nothing will ever be sent for it, so a
//! flood of such calls must not fill the disk.

use std::collections::BTreeMap;

use super::{Inputs, Request};
use crate::domain::wire::{Map, Value};

/// Inputs and requests up to these sizes are usual.
const USUAL_INPUTS_BYTES: usize = 32 << 10;
const USUAL_REQUEST_BYTES: usize = 8 << 10;
/// What is kept of each text, and of each document.
const KEPT_TEXT_BYTES: usize = 512;
const KEPT_FIELDS: usize = 16;

impl Inputs {
    /// How much memory they take beyond what usual ones do.
    pub fn large_bytes(&self) -> usize {
        let documents = self.facts.values().chain(self.values.values());
        let documents = documents.chain([&self.args, &self.user]);
        let texts = [&self.subject, &self.customer, &self.account, &self.evidence];
        let texts = texts.into_iter().flatten();
        let texts = texts
            .chain(self.labels.values())
            .chain(self.redacted.values());
        let texts = texts
            .chain(self.headers.keys())
            .chain(self.headers.values());
        let texts = texts.chain(self.readings.values().map(|reading| &reading.source));
        let items = self.readings.values().flat_map(|reading| &reading.items);
        let texts = texts.chain(items.map(|item| &item.source));
        let bytes: usize = documents
            .map(Value::held_bytes)
            .chain(texts.map(String::len))
            .chain([self.aliases.bytes()])
            .sum();
        bytes.saturating_sub(USUAL_INPUTS_BYTES)
    }

    /// A copy without its long texts and large fields.
    pub fn abridged(&self) -> Self {
        let mut short = self.clone();
        short.is_abridged = true;
        short.aliases = Default::default();
        for reading in short.readings.values_mut() {
            reading.items.clear();
        }
        let documents = short.facts.values_mut().chain(short.values.values_mut());
        for document in documents.chain([&mut short.args, &mut short.user]) {
            *document = abridge_document(document);
        }
        short.headers = BTreeMap::from_iter(abridge_headers(self.headers.iter()));
        let texts = [
            &mut short.subject,
            &mut short.customer,
            &mut short.account,
            &mut short.evidence,
        ];
        let texts = texts.into_iter().flatten();
        let texts = texts
            .chain(short.labels.values_mut())
            .chain(short.redacted.values_mut());
        for text in texts.chain(
            short
                .readings
                .values_mut()
                .map(|reading| &mut reading.source),
        ) {
            *text = abridge_text(text);
        }
        short
    }
}

impl Request {
    /// Its size, if that is more than usual.
    pub fn large_bytes(&self) -> Option<usize> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| name.len() + value.len());
        let bytes = self.target.len() + self.body.len() + headers.sum::<usize>();
        if bytes > USUAL_REQUEST_BYTES {
            Some(bytes)
        } else {
            None
        }
    }

    pub fn abridged(&self) -> Self {
        Self {
            method: self.method.clone(),
            target: abridge_text(&self.target),
            headers: abridge_headers(self.headers.iter().map(|(name, value)| (name, value))),
            body: abridge_text(&self.body),
        }
    }
}

/// A long text goes whole. Its start could be half of a card number or a secret, which redaction would not know again.
fn abridge_text(text: &str) -> String {
    if text.len() <= KEPT_TEXT_BYTES {
        return text.into();
    }
    format!("[{} bytes left out]", text.len())
}

fn abridge_headers<'h>(
    headers: impl Iterator<Item = (&'h String, &'h String)>,
) -> Vec<(String, String)> {
    let abridge = |(name, value): (&String, &String)| (abridge_text(name), abridge_text(value));
    headers.take(KEPT_FIELDS).map(abridge).collect()
}

fn abridge_document(document: &Value) -> Value {
    let Some(fields) = document.as_map() else {
        return abridge_value(document);
    };
    let given = fields.iter().filter(|(_, value)| !value.is_null());
    let mut kept = Map::new();
    for (name, value) in given.take(KEPT_FIELDS) {
        kept.insert(abridge_text(name), abridge_value(value));
    }
    Value::Map(kept)
}

fn abridge_value(value: &Value) -> Value {
    let text = value.to_string();
    if text.len() <= KEPT_TEXT_BYTES {
        return value.clone();
    }
    Value::Text(abridge_text(&text))
}
