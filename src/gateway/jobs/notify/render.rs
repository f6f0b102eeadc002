//! What people read. The headline has none of an agent's text, so nothing can disguise the amount.

use serde_json::{Value as Json, json};

use crate::{
    domain::{
        call::{CallEvent, State},
        wire::text::one_line,
    },
    policy::admit::Notification,
};

/// Slack refuses a block of more than 3,000 characters.
const VALUE_CHARS: usize = 300;

pub(super) fn headline(notification: &Notification) -> String {
    let news = match notification.event {
        CallEvent::Became(State::PendingApproval) => "Waiting for approval".into(),
        CallEvent::Expiring => "About to expire".into(),
        CallEvent::Became(State::OutcomeUnknown) => "Outcome unknown; ask the provider".into(),
        CallEvent::Alarm => "Paid after it was marked as failed".into(),
        event => event.name()[..1].to_uppercase() + &event.name()[1..],
    };
    format!(
        "{news}: {}{}",
        notification.action,
        notification
            .amount
            .map(|amount| format!(" of {amount}"))
            .unwrap_or_default()
    )
}

pub(super) fn facts(notification: &Notification) -> String {
    let lines = [
        (
            "Asked by",
            Some(format!(
                "{}, with {}",
                notification.agent, notification.tool
            )),
        ),
        (
            "Why",
            Some(notification.reasons.join(" ")).filter(|reasons| !reasons.is_empty()),
        ),
        ("Customer", notification.customer.clone()),
        ("Subject", notification.subject.clone()),
        (
            "Reference (the agent's words)",
            notification.reference.clone(),
        ),
        (
            "Expires",
            notification
                .expires_at
                .filter(|_| notification.state.is_waiting())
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

pub(super) fn slack(notification: &Notification, link: &str) -> Json {
    let escape = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let plain = |text: String| json!({ "type": "plain_text", "text": text, "emoji": false });
    json!({
        "text": headline(notification),
        "unfurl_links": false,
        "blocks": [
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("*<{}|{}>*", escape(link), headline(notification)), "verbatim": true } },
            { "type": "section", "text": plain(escape(&facts(notification)).chars().take(3000).collect()) },
        ],
    })
}
