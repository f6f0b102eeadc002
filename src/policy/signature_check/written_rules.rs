//! Who must sign for each rule and limit, read from the text of an exported policy. That needs no configuration.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::{
    domain::{
        call::{Escalation, REPEAT, Requirement},
        time::parse_duration,
    },
    policy::yaml::Source,
};

/// By name. Two packs may each have a rule of one name.
#[derive(Default)]
pub struct WrittenRules(BTreeMap<String, Vec<Vec<Stage>>>);

struct Stage {
    roles: Vec<String>,
    quorum: u64,
    passkey: bool,
    escalate: Option<Escalation>,
}

impl WrittenRules {
    /// A file that cannot be read so gives no rules.
    pub fn read(bundle: &str) -> Self {
        let files: BTreeMap<String, String> = serde_json::from_str(bundle).unwrap_or_default();
        let vars = files
            .get("(vars)")
            .and_then(|text| serde_json::from_str(text).ok());
        let vars = vars.unwrap_or(Json::Null);
        let mut rules = Self::default();
        for (name, text) in &files {
            let Ok(file) = Source::new(name, text).parse::<Json>() else {
                continue;
            };
            let entries = [&file["rules"], &file["limits"], &file["repeats"]]
                .into_iter()
                .filter_map(Json::as_array);
            for entry in entries.flatten() {
                let stages = items(&entry["approvers"], &vars);
                let stages: Vec<_> = stages
                    .iter()
                    .map(|stage| Stage::read(stage, &entry["escalate"], &vars))
                    .collect();
                // Only an entry under `repeats` has no name.
                let name = value(&entry["name"], &vars).as_str().unwrap_or(REPEAT);
                rules.0.entry(name.into()).or_default().push(stages);
            }
        }
        rules
    }

    /// Whether these policies have the rule, and each of them asks for more than `required` has for it.
    pub fn ask_more<'p>(
        policies: impl Iterator<Item = &'p Self>,
        rule: &str,
        required: &[Requirement],
    ) -> bool {
        let written: Vec<_> = policies
            .filter_map(|policy| policy.0.get(rule))
            .flatten()
            .collect();
        let is_covered = |stages: &&Vec<Stage>| {
            let mut own = Requirement::chains(required).filter(|chain| chain[0].rule == rule);
            stages.is_empty() || own.any(|chain| covers(chain, stages))
        };
        !written.is_empty() && !written.iter().any(is_covered)
    }
}

/// Authority may have taken roles away, and never adds one.
fn covers(chain: &[Requirement], stages: &[Stage]) -> bool {
    let mut rest = chain.iter();
    stages.iter().all(|stage| {
        rest.any(|required| {
            required.quorum as u64 >= stage.quorum
                && required.passkey >= stage.passkey
                && required.roles.iter().all(|role| stage.roles.contains(role))
                && required.escalate.iter().all(|own| stage.permits(own))
        })
    })
}

impl Stage {
    fn permits(&self, used: &Escalation) -> bool {
        self.escalate.as_ref().is_some_and(|written| {
            used.after_ms >= written.after_ms
                && used.roles.iter().all(|role| written.roles.contains(role))
        })
    }

    fn read(stage: &Json, escalate: &Json, vars: &Json) -> Self {
        let quorum = value(&stage["quorum"], vars);
        let escalate = value(escalate, vars);
        let after = value(&escalate["after"], vars)
            .as_str()
            .and_then(|text| parse_duration(text).ok());
        Self {
            roles: texts(&stage["roles"], vars),
            escalate: after.map(|after| Escalation::new(after, texts(&escalate["roles"], vars))),
            quorum: quorum
                .as_u64()
                .or_else(|| quorum.as_str()?.parse().ok())
                .unwrap_or(1),
            passkey: *value(&stage["passkey"], vars) == true,
        }
    }
}

/// What `${name}` stands for, or else the value itself.
fn value<'j>(written: &'j Json, vars: &'j Json) -> &'j Json {
    let name = written
        .as_str()
        .and_then(|text| text.strip_prefix("${")?.strip_suffix('}'));
    name.map_or(written, |name| &vars[name.trim()])
}

fn texts(written: &Json, vars: &Json) -> Vec<String> {
    let all = items(written, vars).into_iter();
    all.filter_map(|item| item.as_str().map(String::from))
        .collect()
}

/// One value, or a list of them.
fn items<'j>(written: &'j Json, vars: &'j Json) -> Vec<&'j Json> {
    match value(written, vars) {
        Json::Null => Vec::new(),
        Json::Array(list) => list
            .iter()
            .flat_map(|item| items_of_var(item, vars))
            .collect(),
        one => vec![one],
    }
}

/// A variable inside a list may itself be a list.
fn items_of_var<'j>(written: &'j Json, vars: &'j Json) -> &'j [Json] {
    match value(written, vars) {
        Json::Array(list) => list,
        one => std::slice::from_ref(one),
    }
}
