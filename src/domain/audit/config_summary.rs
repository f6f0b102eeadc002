//! Who may do what, by one version of the configuration. Records name it by its hash, and exports include it.
//!
//! It has no secret, and no personal detail but people's names. The serialised names are on disk.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::wire::json;

/// A record lists this many changes, and says how many there were.
const MAX_CHANGES: usize = 200;
const CHANGE_CHARS: usize = 300;

/// What is said of one person, agent or other entry. Each setting is a set, so a change is what was added or removed.
pub type Settings = BTreeMap<String, BTreeSet<String>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigSummary {
    pub people: BTreeMap<String, Settings>,
    /// Of the company's login.
    pub groups: BTreeMap<String, Settings>,
    pub roles: BTreeMap<String, Settings>,
    pub agents: BTreeMap<String, Settings>,
    pub upstreams: BTreeMap<String, Settings>,
    /// The issuers that vouch for people and for customers.
    pub issuers: BTreeMap<String, Settings>,
}

fn has(entry: Option<&Settings>, setting: &str, value: &str) -> bool {
    let values = entry.and_then(|settings| settings.get(setting));
    values.is_some_and(|values| values.contains(value))
}

impl ConfigSummary {
    /// The SHA-256 of its JSON.
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(json::write(self)))
    }

    pub fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool {
        let entry = self.people.get(person);
        let gives_it = |group: &String| has(self.groups.get(group), "roles", role);
        !has(entry, "blocked", "true") && (has(entry, "roles", role) || groups.iter().any(gives_it))
    }

    pub fn owns(&self, person: &str, agent: &str) -> bool {
        has(self.agents.get(agent), "owner", person)
    }

    fn sections(&self) -> [(&'static str, &BTreeMap<String, Settings>); 6] {
        [
            ("people", &self.people),
            ("groups", &self.groups),
            ("roles", &self.roles),
            ("agents", &self.agents),
            ("upstreams", &self.upstreams),
            ("issuers", &self.issuers),
        ]
    }

    /// The first changes since `before`, such as `people.lead-2.roles: added finance`, and how many there are in all.
    pub fn changes_since(&self, before: &Self) -> (Vec<String>, u64) {
        let mut changes = Vec::new();
        for ((section, old), (_, new)) in before.sections().into_iter().zip(self.sections()) {
            let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            for name in names {
                let place = format!("{section}.{name}");
                changes.extend(changes_of_entry(&place, old.get(name), new.get(name)));
            }
        }
        let count = changes.len() as u64;
        let shorten = |change: String| change.chars().take(CHANGE_CHARS).collect();
        (
            changes.into_iter().take(MAX_CHANGES).map(shorten).collect(),
            count,
        )
    }
}

fn changes_of_entry(place: &str, old: Option<&Settings>, new: Option<&Settings>) -> Vec<String> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) => (old, new),
        (None, Some(new)) => return vec![format!("{place}: added{}", describe(new))],
        (Some(old), None) => return vec![format!("{place}: removed{}", describe(old))],
        (None, None) => return Vec::new(),
    };
    let none = BTreeSet::new();
    let mut changes = Vec::new();
    for setting in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let was = old.get(setting).unwrap_or(&none);
        let is = new.get(setting).unwrap_or(&none);
        let mut parts = Vec::new();
        for (verb, values) in [
            ("added", is.difference(was)),
            ("removed", was.difference(is)),
        ] {
            let values: Vec<_> = values.map(String::as_str).collect();
            if !values.is_empty() {
                parts.push(format!("{verb} {}", values.join(", ")));
            }
        }
        if !parts.is_empty() {
            changes.push(format!("{place}.{setting}: {}", parts.join("; ")));
        }
    }
    changes
}

/// As in ` (roles: finance; tokens: 1a2b3c4d)`.
fn describe(settings: &Settings) -> String {
    let mut parts = Vec::new();
    for (setting, values) in settings {
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        parts.push(format!("{setting}: {}", values.join(", ")));
    }
    if parts.is_empty() {
        return String::new();
    }
    format!(" ({})", parts.join("; "))
}
