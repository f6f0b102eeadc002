//! Whether a document is about one customer.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::{
    call::Call,
    search::REFUSED_IDS,
    wire::{Value, quote},
};

/// A shorter text would be found in other people's details.
const SHORTEST_TEXT: usize = 3;

/// Keys and words that do not say what an id is of.
const VAGUE: [&str; 7] = ["", "id", "ids", "number", "subject", "args", "texts"];

/// Words for what an id is of, such as `order`. Order 1042 and customer 1042 have nothing to do with one another.
pub(super) type Kinds = BTreeSet<String>;

/// What a customer is known by.
pub struct Wanted {
    pub id: String,
    /// Their id, orders and tickets. These count only as a whole value.
    own_ids: BTreeMap<String, Kinds>,
    /// These count anywhere in a text. They are in lower case.
    words: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum WantedError {
    #[error("the customer's id is empty; give it as `tillkeeper calls show` has it")]
    NoId,
    #[error(
        "{0} is too short to tell one person from another; give at least {SHORTEST_TEXT} characters"
    )]
    TooShort(String),
}

impl Wanted {
    pub fn new(id: &str, also: &[String]) -> Result<Self, WantedError> {
        let id = id.trim();
        if id.is_empty() {
            return Err(WantedError::NoId);
        }
        let mut words = Vec::new();
        // A bare number in a text is as likely an amount, or someone else's order.
        if !id.chars().all(|c| c.is_ascii_digit()) && id.chars().count() >= SHORTEST_TEXT {
            words.push(id.to_lowercase());
        }
        for text in also.iter().map(|text| text.trim()) {
            if text.chars().count() < SHORTEST_TEXT {
                return Err(WantedError::TooShort(quote(text)));
            }
            words.push(text.to_lowercase());
        }
        Ok(Self {
            id: id.into(),
            own_ids: [(id.to_owned(), kinds_in("customer user claims"))].into(),
            words,
        })
    }

    pub(super) fn is_mentioned_in(&self, document: &Value) -> bool {
        any_text(document, &|text| {
            let text = text.to_lowercase();
            self.words.iter().any(|word| has_word(&text, word))
        })
    }

    pub(super) fn add_own_id(&mut self, id: String, kinds: Kinds) {
        self.own_ids.entry(id).or_default().extend(kinds);
    }

    /// For what policy gave no customer: it mentions them, or one of its values is one of their ids.
    pub(super) fn is_about(&self, document: &Value, tool: &str) -> bool {
        let mut has_own_id = false;
        each_value(document, tool, &mut |name, value| {
            if let Some(kinds) = self.own_ids.get(value) {
                has_own_id |= says_its_kind(value) || !kinds.is_disjoint(&kinds_in(name));
            }
        });
        has_own_id || self.is_mentioned_in(document)
    }
}

/// As `ord_17` does, and a bare number or word does not.
fn says_its_kind(id: &str) -> bool {
    id.contains(char::is_alphabetic) && !id.chars().all(char::is_alphabetic)
}

/// What this call's arguments and facts call the id. If they do not say, its tool's name does.
pub(super) fn kinds_of(id: &str, call: &Call) -> Kinds {
    let mut kinds = Kinds::new();
    let documents = [
        call.inputs.args.clone(),
        Value::Map(call.inputs.facts.clone()),
    ];
    for document in &documents {
        each_value(document, "", &mut |name, value| {
            if value == id && !name.contains("amount") {
                kinds.extend(kinds_in(name));
            }
        });
    }
    if kinds.is_empty() && call.inputs.subject.as_deref() == Some(id) {
        return kinds_in(&call.inputs.tool);
    }
    kinds
}

pub(super) fn kinds_of_ticket() -> Kinds {
    kinds_in("reference ticket")
}

/// The words in a name such as `orderIds` or `get_customer`, in the singular.
fn kinds_in(name: &str) -> Kinds {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| !VAGUE.contains(word))
        .map(|word| word.trim_end_matches('s').to_owned())
        .collect()
}

/// Visits each text and number with the nearest name that says what it is: its key, a key above it, or `name`.
fn each_value(document: &Value, name: &str, visit: &mut dyn FnMut(&str, &str)) {
    match document {
        Value::Text(text) | Value::Number(text) => visit(name, text),
        Value::List(items) => {
            for item in items {
                each_value(item, name, visit);
            }
        }
        Value::Map(map) => {
            for (key, item) in map {
                let own = match key.as_str() {
                    // A refusal's list has ids of every kind. It has its numbers by their keys too.
                    REFUSED_IDS if map.contains_key("message") => "",
                    "sub" => "user",
                    key if VAGUE.contains(&key) => name,
                    key => key,
                };
                each_value(item, own, visit);
            }
        }
        Value::Packed(packed) => each_value(&packed.open(), name, visit),
        _ => {}
    }
}

/// Whether any key, text or number in the document passes the test.
fn any_text(document: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match document {
        Value::Text(text) | Value::Number(text) => test(text),
        Value::List(items) => items.iter().any(|item| any_text(item, test)),
        Value::Map(map) => map
            .iter()
            .any(|(key, item)| test(key) || any_text(item, test)),
        Value::Packed(packed) => any_text(&packed.open(), test),
        _ => false,
    }
}

/// Whether the text has the word, and not as a part of a longer id: `c-1` is not in `c-12`, nor `a@x.com` in `a@x.com.au`.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        let before = text[..start].chars().rev();
        let after = text[start + word.len()..].chars();
        !goes_on(before) && !goes_on(after)
    })
}

/// Only ASCII counts, since some scripts put no spaces between words.
fn goes_on(mut beyond: impl Iterator<Item = char>) -> bool {
    match beyond.next() {
        Some('-' | '_' | '.') => beyond.next().is_some_and(|c| c.is_ascii_alphanumeric()),
        Some(next) => next.is_ascii_alphanumeric(),
        None => false,
    }
}

/// All of a call that an erasure would take.
pub(super) fn details_of(call: &Call) -> Value {
    let inputs = &call.inputs;
    let mut texts: Vec<&String> = inputs
        .headers
        .values()
        .chain(inputs.labels.values())
        .collect();
    texts.extend(
        [
            &inputs.customer,
            &inputs.evidence,
            &inputs.route,
            &call.verdict.rejection,
        ]
        .into_iter()
        .flatten(),
    );
    texts.extend(call.history.iter().flat_map(|event| &event.comment));
    let texts = texts.into_iter().map(|text| text.as_str().into()).collect();
    let parts = [
        ("args", inputs.args.clone()),
        ("facts", Value::Map(inputs.facts.clone())),
        ("values", Value::Map(inputs.values.clone())),
        ("claims", inputs.user.clone()),
        ("subject", inputs.subject.as_deref().into()),
        ("reference", inputs.reference.as_deref().into()),
        ("texts", Value::List(texts)),
    ];
    parts.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::has_word;

    #[test]
    fn a_word_is_not_found_inside_a_longer_id() {
        for text in ["c-1", "for c-1.", "/customers/c-1", "(c-1)", "c-12, c-1"] {
            assert!(has_word(text, "c-1"), "{text}");
        }
        for text in ["c-12", "abc-1", "c-1-b", "c-1.5"] {
            assert!(!has_word(text, "c-1"), "{text}");
        }
    }
}
