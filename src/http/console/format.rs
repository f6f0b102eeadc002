//! Amounts, times and documents, as people read them.

use crate::{
    domain::{
        books::Days,
        money::{Amount, Sums},
        wire::{Value, text::one_line},
    },
    gateway::readable,
};

/// Puts commas into each figure of `1234.50 USD + 9000 JPY`.
pub(super) fn grouped(text: impl ToString) -> String {
    let words: Vec<_> = text.to_string().split(' ').map(group_digits).collect();
    words.join(" ")
}

/// Puts commas between the thousands of the digits that a word starts with.
fn group_digits(word: &str) -> String {
    let digits = word.chars().take_while(char::is_ascii_digit).count();
    let mut grouped = String::new();
    for (index, character) in word.chars().enumerate() {
        if index > 0 && index < digits && (digits - index) % 3 == 0 {
            grouped.push(',');
        }
        grouped.push(character);
    }
    grouped
}

/// A length of time, in the largest units that suit it.
pub(super) fn span(milliseconds: i64) -> String {
    match milliseconds.max(0) {
        count @ ..1000 => format!("{count} ms"),
        count @ ..60_000 => format!("{} s", count / 1000),
        count @ ..3_600_000 => format!("{} min", count / 60_000),
        count @ ..172_800_000 => format!("{} h {} min", count / 3_600_000, count / 60_000 % 60),
        count => format!("{} days", count / 86_400_000),
    }
}

/// A name as words: `pending_approval` is "Pending approval".
pub(super) fn words(name: impl ToString) -> String {
    sentence(name.to_string().replace(['_', '.'], " "))
}

/// The text with a capital at its start.
pub(super) fn sentence(mut text: String) -> String {
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// A document as rows of a path and a value, each on one line. Nulls are left out.
pub(super) fn rows(value: &Value) -> Vec<(String, String)> {
    let leaves = readable::leaves(value, "");
    leaves
        .iter()
        .map(|(path, value)| (one_line(path), one_line(value)))
        .collect()
}

pub(super) fn days(days: &Days) -> String {
    if days.from == days.to {
        return days.from.to_string();
    }
    format!("{} to {}", days.from, days.to)
}

pub(super) fn is_among(
    options: impl IntoIterator<Item = impl ToString>,
    wanted: impl AsRef<str>,
) -> bool {
    options
        .into_iter()
        .any(|option| option.to_string() == wanted.as_ref())
}

/// Such as "1 call" or "2 calls".
pub(super) fn calls(count: usize) -> String {
    format!("{count} {}", if count == 1 { "call" } else { "calls" })
}

/// What some calls come to.
pub(super) fn total(amounts: &[Option<Amount>]) -> String {
    let mut sums = Sums::default();
    for amount in amounts {
        sums.add_amount(*amount);
    }
    if !amounts.contains(&Some(Amount::Unknown)) {
        grouped(sums)
    } else if sums.0.is_empty() {
        "an unknown amount".into()
    } else {
        format!("{} and an unknown amount", grouped(sums))
    }
}
