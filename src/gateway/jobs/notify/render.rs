//! What people read. The headline has none of an agent's text, so nothing can disguise the amount.

use serde_json::{Value as Json, json};

use crate::{domain::wire::text::one_line, policy::admit::Letter};

/// Slack refuses a block of more than 3,000 characters.
const VALUE_CHARS: usize = 300;

pub(super) fn headline(letter: &Letter) -> String {
    let news = match letter.event.as_str() {
        "pending_approval" => "Waiting for approval".into(),
        "expiring" => "About to expire".into(),
        "outcome_unknown" => "Outcome unknown; ask the provider".into(),
        "alarm" => "Paid after it was marked as failed".into(),
        event => event[..1].to_uppercase() + &event[1..],
    };
    format!(
        "{news}: {}{}",
        letter.action,
        letter
            .amount
            .map(|amount| format!(" of {amount}"))
            .unwrap_or_default()
    )
}

pub(super) fn facts(letter: &Letter) -> String {
    let lines = [
        (
            "Asked by",
            Some(format!("{}, with {}", letter.agent, letter.tool)),
        ),
        (
            "Why",
            Some(letter.reasons.join(" ")).filter(|reasons| !reasons.is_empty()),
        ),
        ("Customer", letter.customer.clone()),
        ("Subject", letter.subject.clone()),
        ("Reference (the agent's words)", letter.reference.clone()),
        (
            "Expires",
            letter
                .expires_at
                .filter(|_| letter.state.is_waiting())
                .map(|time| time.to_string()),
        ),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!(
            "{label}: {}",
            one_line(&value?)
                .chars()
                .take(VALUE_CHARS)
                .collect::<String>()
        ))
    };
    lines
        .into_iter()
        .filter_map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn slack(letter: &Letter, link: &str) -> Json {
    let escape = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let plain = |text: String| json!({ "type": "plain_text", "text": text, "emoji": false });
    json!({
        "text": headline(letter),
        "unfurl_links": false,
        "blocks": [
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("*<{}|{}>*", escape(link), headline(letter)), "verbatim": true } },
            { "type": "section", "text": plain(escape(&facts(letter)).chars().take(3000).collect()) },
        ],
    })
}
