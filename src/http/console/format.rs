//! Amounts, times and calls, as people read them.

use super::session::SignedIn;
use crate::domain::{
    call::{Call, CallId, State},
    money::Amount,
    redact::Redactor,
    time::Time,
    wire::{Value, text::one_line},
};

/// Less time than this left is shown as urgent.
const URGENT_MS: i64 = 15 * 60_000;

/// Puts commas into each figure of `1234.50 USD + 9000 JPY`.
pub(super) fn grouped(text: impl ToString) -> String {
    let group = |word: &str| {
        let (whole, rest) = word.split_at(
            word.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(word.len()),
        );
        let digit = |(index, digit): (usize, char)| {
            (index > 0 && (whole.len() - index) % 3 == 0)
                .then_some(',')
                .into_iter()
                .chain([digit])
        };
        whole
            .chars()
            .enumerate()
            .flat_map(digit)
            .collect::<String>()
            + rest
    };
    text.to_string()
        .split(' ')
        .map(group)
        .collect::<Vec<_>>()
        .join(" ")
}

pub(super) fn span(milliseconds: i64) -> String {
    match milliseconds.max(0) {
        count @ ..1000 => format!("{count} ms"),
        count @ ..60_000 => format!("{} s", count / 1000),
        count @ ..3_600_000 => format!("{} min", count / 60_000),
        count @ ..172_800_000 => format!("{} h {} min", count / 3_600_000, count / 60_000 % 60),
        count => format!("{} days", count / 86_400_000),
    }
}

pub(super) fn words(name: impl ToString) -> String {
    let mut text = name.to_string().replace(['_', '.'], " ");
    text.get_mut(..1).map(str::make_ascii_uppercase);
    text
}

/// A document as rows of a path and a value. Nulls are left out.
pub(super) fn rows(value: &Value, path: &str) -> Vec<(String, String)> {
    let below = |name: &str| {
        if path.is_empty() {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        }
    };
    match value {
        Value::Null => Vec::new(),
        Value::Map(map) => map
            .iter()
            .flat_map(|(name, item)| rows(item, &below(name)))
            .collect(),
        other => {
            vec![(
                one_line(path),
                one_line(
                    &other
                        .as_text()
                        .map_or_else(|| other.to_string(), String::from),
                ),
            )]
        }
    }
}

/// A call in a list.
pub(super) struct Row {
    pub id: CallId,
    pub state: State,
    /// The settlement where there is one, since "succeeded" alone would claim too much.
    pub status: &'static str,
    pub amount: String,
    pub minor: Option<i64>,
    pub action: String,
    pub agent: String,
    pub customer: String,
    pub subject: String,
    pub reference: String,
    pub rules: String,
    pub created_at: Time,
    pub age: String,
    pub left: String,
    pub urgent: bool,
    pub digest: String,
    pub may_decide: bool,
    pub has_signed: bool,
    pub needs_passkey: bool,
}

impl Row {
    pub fn new(call: &Call, visit: &SignedIn) -> Self {
        let (inputs, now, person) = (&call.inputs, Time::now(), &visit.person);
        let shown = |text: &Option<String>| {
            text.as_ref()
                .map(|text| one_line(&Redactor::basic(&visit.live.secrets).text(text)))
                .unwrap_or_default()
        };
        let hold = call
            .hold
            .as_ref()
            .filter(|_| call.state() == State::PendingApproval);
        let theirs = || {
            hold.iter()
                .flat_map(|hold| &hold.requirements)
                .filter(|needed| {
                    call.counts(
                        &person.name,
                        &person.groups,
                        needed,
                        &visit.live.config.directory,
                    )
                })
        };
        let needs_passkey = theirs().any(|needed| needed.passkey);
        let left = hold.map(|hold| hold.expires_at.0 - now.0);
        Self {
            id: call.id,
            state: call.state(),
            status: call
                .settlement
                .map_or(call.state().name(), |settlement| settlement.name()),
            amount: match inputs.amount {
                Some(Amount::Exact(money)) => grouped(money),
                Some(Amount::Unknown) => "Unknown amount".into(),
                None => "No amount".into(),
            },
            minor: inputs
                .amount
                .and_then(Amount::exact)
                .map(|money| money.minor),
            action: words(&inputs.action),
            agent: inputs.agent.clone(),
            customer: shown(&inputs.customer),
            subject: shown(&inputs.subject),
            reference: shown(&inputs.reference),
            rules: call.rules().join(", "),
            created_at: inputs.created_at,
            age: span((now.0 - inputs.created_at.0).max(1000)),
            left: left.map(span).unwrap_or_default(),
            urgent: left.is_some_and(|left| left < URGENT_MS),
            digest: hold.map(|hold| hold.digest.clone()).unwrap_or_default(),
            may_decide: theirs().next().is_some(),
            has_signed: hold
                .iter()
                .flat_map(|hold| &hold.signatures)
                .any(|given| given.person == person.name && given.passkey >= needs_passkey),
            needs_passkey,
        }
    }
}
