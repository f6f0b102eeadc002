//! The words by which people find a call: every id in it, as they would type it.

use super::{
    audit::Record,
    call::{Call, Tagger},
    redact::{MARK, mask_cards},
    wire::Value,
};

/// The detail of a `call.refused` record that lists the ids in the request.
pub const REFUSED_IDS: &str = "ids";
/// How many ids one call or refusal gives. Each costs the store an entry in an index.
const MAX_IDS: usize = 24;
const MAX_ID_BYTES: usize = 256;
/// How many values of one document are looked at.
const MAX_VALUES: usize = 256;
/// `4393` finds the ticket `T-4393`. Fewer digits would find too much.
const FEWEST_LAST_DIGITS: usize = 3;
const SHORTEST_CARD: usize = 13;

/// Whatever is under a key with such an ending names something.
const ID_KEYS: [&str; 9] = [
    "id",
    "ids",
    "number",
    "reference",
    "order",
    "customer",
    "ticket",
    "invoice",
    "sub",
];

/// What was typed, without the differences that people do not mean: spaces around it, quotes, a `#`, and letter case.
pub fn normalise(text: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || "#\"'`\u{feff}\u{200b}".contains(c);
    text.trim_matches(is_padding).to_lowercase()
}

/// The keyed hash under which the store's index has a word.
pub fn term(tagger: &Tagger, text: &str) -> i64 {
    tagger.tag("search", [normalise(text).as_str()]).index()
}

/// The terms for what a person may have meant by a text that they typed or pasted.
pub fn terms_of_typed(tagger: &Tagger, typed: &str) -> Vec<i64> {
    let whole = normalise(typed);
    // Editors change dashes, and sentences put marks around an id.
    let plain = whole.replace(['\u{2010}', '\u{2011}', '–', '—'], "-");
    let plain = plain.trim_matches(|c| ".,;:!?()“”".contains(c));
    let mut words = vec![whole.clone(), plain.to_owned()];
    // As in `order 7001`.
    if let Some((_, last)) = plain.rsplit_once(' ')
        && last.contains(|c: char| c.is_ascii_digit())
    {
        words.push(last.into());
    }
    // As in `T4393` for `T-4393`.
    let letters = plain.trim_end_matches(|c: char| c.is_ascii_digit());
    if !letters.is_empty() && letters.chars().all(char::is_alphabetic) {
        words.push(format!("{letters}-{}", &plain[letters.len()..]));
    }
    words.iter().map(|word| term(tagger, word)).collect()
}

/// The terms for these ids, each once.
fn terms<'t>(tagger: &Tagger, ids: impl IntoIterator<Item = &'t str>) -> Vec<i64> {
    let mut words = Vec::new();
    for id in ids {
        words.push(id);
        // As in `gid://shopify/Order/1042`, or the address of a ticket.
        words.extend(id.rsplit_once('/').map(|(_, last)| last));
    }
    words.sort_unstable();
    words.dedup();
    let mut terms: Vec<_> = words.iter().map(|word| term(tagger, word)).collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// The terms for the ids that a refusal's record has. Any other record has none.
pub fn terms_of_refusal(record: &Record, tagger: &Tagger) -> Vec<i64> {
    let Some((_, listed)) = record.details.iter().find(|(name, _)| *name == REFUSED_IDS) else {
        return Vec::new();
    };
    // A list that was too long to keep is text.
    let ids: Vec<String> = serde_json::from_str(listed.json()).unwrap_or_default();
    let usable = ids.iter().filter(|id| !id.contains(MARK));
    let words = usable.flat_map(|id| [Some(id.as_str()), last_digits(id)]);
    terms(tagger, words.flatten())
}

/// The number at the end of an id such as `T-4393`.
fn last_digits(id: &str) -> Option<&str> {
    let start = id.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &id[start.len()..];
    if digits.len() >= FEWEST_LAST_DIGITS && start.ends_with(['-', '_', ':', '#', ' ']) {
        Some(digits)
    } else {
        None
    }
}

/// Adds the ids in a document to `found`. Large parts, which are kept packed, are passed over.
pub fn ids_in<'d>(document: &'d Value, found: &mut Vec<&'d str>) {
    // Level by level, so that the bounds cut off line items rather than the order's own id.
    let mut values = vec![("", document)];
    let mut next = 0;
    while let Some(&(key, value)) = values.get(next) {
        next += 1;
        let room = MAX_VALUES - values.len();
        match value {
            Value::Map(map) => {
                values.extend(
                    map.iter()
                        .take(room)
                        .map(|(key, item)| (key.as_str(), item)),
                );
            }
            Value::List(items) => values.extend(items.iter().take(room).map(|item| (key, item))),
            Value::Number(text) if is_id_key(key) => add(text, found),
            Value::Text(text) if is_id_key(key) || looks_like_id(text) => add(text, found),
            _ => {}
        }
    }
}

fn add<'d>(id: &'d str, found: &mut Vec<&'d str>) {
    let is_usable = !id.is_empty() && id.len() <= MAX_ID_BYTES && !id.contains(MARK);
    if is_usable && found.len() < MAX_IDS && !found.contains(&id) {
        found.push(id);
    }
}

fn is_id_key(key: &str) -> bool {
    let is_its_last_word = |word: &&str| {
        let Some((start, end)) = key.split_at_checked(key.len().saturating_sub(word.len())) else {
            return false;
        };
        // `paid` ends in `id` too.
        let starts_a_word = start.is_empty()
            || start.ends_with(['_', '-'])
            || end.starts_with(|c: char| c.is_ascii_uppercase());
        end.eq_ignore_ascii_case(word) && starts_a_word
    };
    ID_KEYS.iter().any(is_its_last_word)
}

/// One word such as `pi_3Nk`, `#1042` or an email address, and neither an amount nor a date.
fn looks_like_id(text: &str) -> bool {
    if text.len() > MAX_ID_BYTES || text.contains(char::is_whitespace) {
        return false;
    }
    let is_figure_or_time = text
        .chars()
        .all(|c| c.is_ascii_digit() || ".,-+:TZ".contains(c))
        && !text.starts_with(['T', 'Z']);
    let has_prefix = text
        .split_once('_')
        .is_some_and(|(prefix, _)| (2..=3).contains(&prefix.len()));
    let has_mark = text.contains(|c: char| c.is_ascii_digit() || c == '@');
    !is_figure_or_time && (has_mark || has_prefix)
}

impl Call {
    /// The terms that find this call.
    pub fn search_terms(&self, tagger: &Tagger) -> Vec<i64> {
        let inputs = &self.inputs;
        let mut ids = Vec::new();
        for id in [&inputs.subject, &inputs.reference].into_iter().flatten() {
            ids.push(id.as_str());
            ids.extend(last_digits(id));
        }
        ids.extend(inputs.customer.as_deref());
        ids.extend(inputs.user.get("sub").and_then(Value::as_id));
        ids_in(&inputs.args, &mut ids);
        for fact in inputs.facts.values() {
            ids_in(fact, &mut ids);
        }
        // Nobody may test a guess at a card number.
        ids.retain(|id| {
            let digits = id.bytes().filter(u8::is_ascii_digit).count();
            digits < SHORTEST_CARD || mask_cards(id, &inputs.not_cards) == *id
        });
        ids.extend(self.name_at_provider());
        terms(tagger, ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_told_from_amounts_dates_and_words() {
        let document = Value::from_serde(&serde_json::json!({
            "order_id": 1042, "orderNumber": "77", "payment_intent": "pi_abc", "name": "#1001", "to": "a@example.com",
            "amount": 500, "paid": 3, "value": "12.50", "at": "2026-01-31T09:00:00Z", "reason": "damaged", "note": "box 2 of 3",
        }));
        let mut ids = Vec::new();
        ids_in(&document, &mut ids);
        assert_eq!(ids, ["#1001", "77", "1042", "pi_abc", "a@example.com"]);
    }
}
