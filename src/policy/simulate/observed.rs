//! What would have become of the calls of observed agents, from their records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::backtest::Tally;
use crate::domain::{
    audit::Line,
    call::{CallId, Effect},
    redact::MARK,
};

const EXAMPLES: usize = 5;
/// Further routes and complaints are counted, and not listed.
const MAX_LISTED: usize = 500;
/// The bounds on the schema that is drafted for one route.
const MAX_PROPERTIES: usize = 100;
const MAX_DEPTH: usize = 5;

#[derive(Default, Serialize)]
pub struct ObservedReport {
    pub calls: u64,
    pub allowed: Tally,
    pub held: Tally,
    pub denied: Tally,
    /// No tool would have taken the route or the arguments.
    pub unknown: Tally,
    /// By each rule or limit that would have held or denied.
    pub rules: BTreeMap<String, Stopped>,
    /// By upstream and route, such as `shop: POST /orders/{id}/notes`.
    pub routes: BTreeMap<String, UnknownRoute>,
    /// By tool and what it would have refused.
    pub arguments: BTreeMap<String, Tally>,
}

#[derive(Serialize)]
pub struct Stopped {
    pub would: Effect,
    #[serde(flatten)]
    pub tally: Tally,
    pub examples: Vec<CallId>,
}

#[derive(Default, Serialize)]
pub struct UnknownRoute {
    pub calls: u64,
    pub upstream: String,
    pub method: String,
    /// Each segment that looks like an id is a parameter.
    pub path: String,
    /// As in `mutation refundCreate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graphql: Option<String>,
    #[serde(skip)]
    pub is_form: bool,
    /// A JSON Schema that takes the arguments that were seen.
    #[serde(skip)]
    pub args: Json,
}

/// The details of an observed call's first record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ObservedDetails {
    args: Json,
    misfit: String,
    upstream: String,
    method: String,
    path: String,
    graphql: Option<String>,
    media_type: String,
}

impl ObservedReport {
    /// `details` is `None` once they have been erased.
    pub fn add(&mut self, line: &Line, details: Option<ObservedDetails>) {
        let Some(observed) = &line.observed else {
            return;
        };
        self.calls += 1;
        if observed.is_unknown() {
            self.unknown.add(line.amount);
            match details {
                Some(details) if details.method.is_empty() => {
                    self.add_misfit(line, &details.misfit)
                }
                Some(details) => self.add_route(details),
                None => {}
            }
            return;
        }
        match observed.would {
            Effect::Allow => return self.allowed.add(line.amount),
            Effect::Hold => self.held.add(line.amount),
            Effect::Deny => self.denied.add(line.amount),
        }
        for name in &observed.rules {
            let stopped = self.rules.entry(name.clone()).or_insert(Stopped {
                would: observed.would,
                tally: Tally::default(),
                examples: Vec::new(),
            });
            stopped.tally.add(line.amount);
            if stopped.examples.len() < EXAMPLES {
                stopped.examples.extend(line.call);
            }
        }
    }

    fn add_misfit(&mut self, line: &Line, misfit: &str) {
        let key = format!("{}: {misfit}", line.tool.as_deref().unwrap_or_default());
        if self.arguments.len() < MAX_LISTED || self.arguments.contains_key(&key) {
            self.arguments.entry(key).or_default().add(line.amount);
        }
    }

    fn add_route(&mut self, details: ObservedDetails) {
        let path = template_of(&details.path);
        let mut key = format!("{}: {} {path}", details.upstream, details.method);
        if let Some(field) = &details.graphql {
            key += &format!(" {field}");
        }
        if self.routes.len() >= MAX_LISTED && !self.routes.contains_key(&key) {
            return;
        }
        let route = self.routes.entry(key).or_insert(UnknownRoute {
            upstream: details.upstream,
            method: details.method,
            path,
            graphql: details.graphql,
            args: json!({ "type": "object" }),
            ..UnknownRoute::default()
        });
        route.calls += 1;
        route.is_form |= details.media_type.contains("form-urlencoded");
        widen(&mut route.args, &details.args, 0);
    }
}

/// A path with a parameter for each segment that has a digit or was redacted, unless it is a version such as `v1`.
fn template_of(path: &str) -> String {
    let mut ids = 0;
    let mut segments = Vec::new();
    for segment in path.split('/') {
        let is_version = segment
            .strip_prefix('v')
            .is_some_and(|rest| rest.len() <= 2 && rest.parse::<u8>().is_ok());
        let is_id = segment.contains(|c: char| {
            c.is_ascii_digit() || !c.is_ascii_graphic() || "{}*%?#".contains(c)
        });
        if (is_id && !is_version) || segment.contains(MARK) {
            ids += 1;
            let number = if ids == 1 {
                String::new()
            } else {
                ids.to_string()
            };
            segments.push(format!("{{path_id{number}}}"));
        } else {
            segments.push(segment.into());
        }
    }
    segments.join("/")
}

/// Makes a schema take this value too.
fn widen(schema: &mut Json, value: &Json, depth: usize) {
    let kind = match value {
        // What was redacted may have been of any type.
        Json::String(text) if text == MARK => return,
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    };
    let mut kinds = match schema["type"].take() {
        Json::Null => Vec::new(),
        Json::Array(kinds) => kinds,
        one => vec![one],
    };
    if !kinds.contains(&kind.into()) {
        kinds.push(kind.into());
    }
    schema["type"] = if kinds.len() == 1 {
        kinds.remove(0)
    } else {
        kinds.into()
    };

    let inner = |slot: &mut Json, value: &Json| {
        if slot.is_null() {
            *slot = json!({});
        }
        widen(slot, value, depth + 1);
    };
    match value {
        Json::Array(items) if depth < MAX_DEPTH => {
            for item in items {
                inner(&mut schema["items"], item);
            }
        }
        Json::Object(fields) if depth < MAX_DEPTH => {
            for (name, field) in fields {
                let known = schema["properties"].as_object();
                if known
                    .is_none_or(|known| known.len() < MAX_PROPERTIES || known.contains_key(name))
                {
                    inner(&mut schema["properties"][name], field);
                }
            }
        }
        _ => {}
    }
}
