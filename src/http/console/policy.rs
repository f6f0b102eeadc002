//! The policy in force, freezes, and the form that explains a made-up call.

mod explain;

use std::{collections::BTreeSet, sync::Arc};

use askama::Template;
use serde_json::Value as Json;

use self::explain::{ExplainError, MadeUp};
use super::{Frame, PageResult, format, page, session::SignedIn};
use crate::{
    domain::{
        call::{Cause, DEFAULT_EXPIRY},
        redact::Redactor,
        time::{Time, format_duration},
        wire::{Value, text::one_line},
    },
    gateway::{
        control::{Backlog, settings},
        live_config::LiveConfig,
    },
    policy::{Limit, Policy, Rule, Tool, simulate::trace::Trace},
};

#[derive(Template)]
#[template(path = "policy.html")]
struct Page<'a> {
    frame: Frame,
    session: &'a SignedIn,
    policy: &'a Policy,
    /// Action, role and bound.
    authority: BTreeSet<(&'a String, &'a String, String)>,
    actions: BTreeSet<&'a String>,
    agents: Vec<&'a String>,
    upstream_names: Vec<&'a String>,
    /// Each action that can pay something with nobody asked, with a figure and its entries for each span.
    exposure: Vec<(String, [(String, String); 4])>,
    /// Variables, lists, rates and the calendar.
    globals: Vec<(String, String)>,
    upstreams: Vec<(String, Vec<(String, String)>)>,
    notifications: Vec<(String, Backlog)>,
    repeats: Vec<RepeatRow<'a>>,
    /// One for each tool, and the one that the form has.
    examples: Vec<MadeUp>,
    made_up: MadeUp,
    explained: Option<Result<Trace, ExplainError>>,
}

/// What becomes of a repeat, for the tools that treat it alike.
struct RepeatRow<'a> {
    cause: &'a Cause,
    covered: String,
    words: String,
}

/// The policy page, with the trace of a made-up call if its form was sent.
pub(super) async fn show(session: SignedIn) -> PageResult {
    let live = &session.live;
    let policy = &*live.policy;
    let examples = MadeUp::examples(live);
    let typed = MadeUp::typed(&session.request);
    let explained = typed.as_ref().map(|call| call.explain(live));
    Ok(page(&Page {
        frame: session.frame("Policy").await?,
        session: &session,
        policy,
        authority: authority(policy),
        exposure: exposure(live),
        globals: globals(live),
        actions: policy.write_actions(),
        agents: live.config.directory.agents.keys().collect(),
        upstream_names: live.upstreams.keys().collect(),
        upstreams: settings::upstreams(live, &session.reconciled().await?)
            .into_iter()
            .map(describe_upstream)
            .collect(),
        notifications: session.notifications().await?,
        repeats: repeats(policy),
        made_up: typed
            .or_else(|| examples.first().cloned())
            .unwrap_or_default(),
        examples,
        explained,
    }))
}

impl Page<'_> {
    fn covered_by_rule(&self, rule: &Arc<Rule>) -> String {
        covered(self.policy, |tool| {
            tool.rules.iter().any(|own| Arc::ptr_eq(own, rule))
        })
    }

    fn covered_by_limit(&self, limit: &Arc<Limit>) -> String {
        covered(self.policy, |tool| {
            tool.limits.iter().any(|own| Arc::ptr_eq(own, limit))
        })
    }
}

/// The tools that something applies to. An action stands for all of its own.
fn covered(policy: &Policy, applies: impl Fn(&Tool) -> bool) -> String {
    let (with, without): (Vec<_>, Vec<_>) = policy.tools.values().partition(|tool| applies(tool));
    if without.is_empty() {
        return "Every tool".into();
    }
    let name = |tool: &&Arc<Tool>| {
        let is_whole = without.iter().all(|other| other.action != tool.action);
        if is_whole {
            tool.action.clone()
        } else {
            tool.name.clone()
        }
    };
    let names: BTreeSet<_> = with.iter().map(name).collect();
    Vec::from_iter(names).join(", ")
}

fn repeats(policy: &Policy) -> Vec<RepeatRow<'_>> {
    let mut rows: Vec<RepeatRow<'_>> = Vec::new();
    for (cause, words) in policy
        .tools
        .values()
        .filter_map(|tool| tool.repeat_in_words())
    {
        let is_alike = |other: &Cause, other_words: &str| {
            other.effect == cause.effect
                && other.requirements == cause.requirements
                && other.expires == cause.expires
                && other_words == words
        };
        if !rows.iter().any(|row| is_alike(row.cause, &row.words)) {
            let covered = covered(policy, |tool| {
                tool.repeat_in_words()
                    .is_some_and(|(own, text)| is_alike(own, &text))
            });
            rows.push(RepeatRow {
                cause,
                covered,
                words,
            });
        }
    }
    rows
}

fn expiry(cause: &Cause) -> String {
    let time = format_duration(cause.expires.unwrap_or(DEFAULT_EXPIRY));
    match cause.business_hours {
        Some(_) => format!(
            "Expires after {} business hours",
            cause.expires.unwrap_or_default().as_secs() / 3600
        ),
        None => format!("Expires after {time}"),
    }
}

fn authority(policy: &Policy) -> BTreeSet<(&String, &String, String)> {
    let mut rows = BTreeSet::new();
    for tool in policy.tools.values() {
        for row in tool.authority() {
            let bound = match &row.up_to {
                Some(max) => format::grouped(max),
                None => "Any amount".into(),
            };
            rows.insert((&tool.action, &row.role, bound));
        }
    }
    rows
}

fn exposure(live: &LiveConfig) -> Vec<(String, [(String, String); 4])> {
    let policy = &live.policy;
    let mut rows = Vec::new();
    for (name, action) in policy.exposure(&live.config, Time::now()).0 {
        if action.is_nothing() {
            continue;
        }
        let cells = action.figures().map(|(_, _, figure)| {
            let entries: Vec<_> = figure.entries.iter().map(String::as_str).collect();
            (
                format::grouped(policy.describe_exposure(figure)),
                entries.join(", "),
            )
        });
        rows.push((name, cells));
    }
    rows
}

/// A list's entries may be personal, so only their number is shown.
fn globals(live: &LiveConfig) -> Vec<(String, String)> {
    let globals = &live.policy.globals;
    let mut rows = Vec::new();
    for (name, value) in &globals.vars {
        let mut text = value
            .as_text()
            .map_or_else(|| value.to_string(), String::from);
        if live.config.vars.keys().any(|own| own.value == *name) {
            text += " (set in the configuration)";
        }
        rows.push((
            format!("vars.{name}"),
            one_line(&Redactor::basic(&live.secrets).text(&text)),
        ));
    }
    for (name, list) in &globals.lists {
        let entries = if list.size() == 1 { "entry" } else { "entries" };
        rows.push((
            format!("lists.{name}"),
            format::grouped(format!("{} {entries}", list.size())),
        ));
    }
    rows.extend(
        globals
            .rates
            .as_ref()
            .map(|rates| ("rates".into(), rates.to_string())),
    );
    if let Some(calendar) = &globals.calendar {
        let now = match (&calendar.hours, calendar.is_open(Time::now())) {
            (None, _) => "",
            (_, true) => ". Open now",
            (_, false) => ". Closed now",
        };
        rows.push(("calendar".into(), format!("{calendar}{now}")));
    }
    rows
}

/// An upstream's name, and its other settings as rows.
fn describe_upstream(mut upstream: Json) -> (String, Vec<(String, String)>) {
    let name = match upstream["name"].take() {
        Json::String(name) => name,
        other => other.to_string(),
    };
    (name, format::rows(&Value::from_serde(&upstream)))
}
