//! Takes away what an edited configuration no longer grants, even while the rest of that file is refused.

use std::sync::Arc;

use serde_json::Value as Json;
use url::Url;

use super::{Agent, Directory, Holder, Person, Target};
use crate::policy::{config::observe::parse_date, yaml::At};

impl Directory {
    /// A copy with only what `file` still grants. The file is read loosely, so that a mistake
    /// elsewhere in it cannot stop a removal. `tools` are those in force, each with its action.
    pub fn restricted_to(&self, file: &Json, tools: &[(&str, &str)]) -> Self {
        let mut next = self.clone();
        next.tokens.retain(|digest, holder| {
            let entry = match holder {
                Holder::Agent(name) => &file["agents"][name.as_str()],
                Holder::Person(name) => &file["people"][name.as_str()],
            };
            lists(&entry["token_sha256"], &hex::encode(digest))
        });
        next.restrict_people(&file["people"]);
        for (group, roles) in &mut next.groups {
            roles.retain(|role| lists(&file["login"]["groups"][group], role));
        }
        for (role, targets) in &mut next.sees {
            targets.retain(|target| lists(&file["roles"][role]["sees"], &target.text));
        }
        for (name, agent) in &mut next.agents {
            let agent = Arc::make_mut(agent);
            let entry = &file["agents"][name];
            agent.keep_tools(&entry["tools"], tools);
            agent.keep_observation(&entry["observe"]);
            agent.keep_jwt(&entry["jwt"]);
            agent.keep_callbacks(&entry["callbacks"]);
            agent
                .accounts
                .retain(|account| lists(&entry["accounts"], account));
        }
        next
    }

    fn restrict_people(&mut self, entries: &Json) {
        for (name, person) in &mut self.people {
            let person = Arc::make_mut(person);
            let entry = &entries[name];
            person.blocked |= entry.is_null() || entry["blocked"] == true;
            person
                .roles
                .retain(|role| !person.blocked && lists(&entry["roles"], role));
        }
        // Someone who signs in through a group has no entry until one is added to block them.
        for (name, entry) in entries.as_object().into_iter().flatten() {
            if entry["blocked"] == true && !self.people.contains_key(name) {
                let email = entry["email"].as_str().unwrap_or(name).to_ascii_lowercase();
                let person = Person {
                    name: name.clone(),
                    email: Some(email),
                    login: entry["login"].as_str().map(String::from),
                    blocked: true,
                    ..Person::default()
                };
                self.people.insert(name.clone(), Arc::new(person));
            }
        }
    }
}

impl Agent {
    fn keep_jwt(&mut self, listed: &Json) {
        let subjects: Vec<_> = texts(&listed["subject"]).collect();
        let jwt = self.jwt.take();
        self.jwt = jwt.and_then(|jwt| jwt.restricted_to(listed, &subjects));
    }

    fn keep_callbacks(&mut self, listed: &Json) {
        let prefixes: Vec<_> = texts(&listed["prefixes"]).flat_map(Url::parse).collect();
        if let Some(callbacks) = &mut self.callbacks {
            callbacks
                .prefixes
                .retain(|prefix| prefixes.contains(prefix));
        }
    }

    /// Keeps only as much of its observation as `listed` still has.
    fn keep_observation(&mut self, listed: &Json) {
        let until = listed["until"]
            .as_str()
            .and_then(|text| parse_date(text).ok());
        match (&mut self.observe, until) {
            (Some(observation), Some(until)) => {
                observation.until = observation.until.min(until);
                observation
                    .upstreams
                    .retain(|name| lists(&listed["upstreams"], name));
            }
            _ => self.observe = None,
        }
    }

    /// Keeps those of `tools` that the agent has now and that `listed` covers, however either is written.
    fn keep_tools(&mut self, listed: &Json, tools: &[(&str, &str)]) {
        let Some(place) = self.tools.first().map(|target| target.text.place.clone()) else {
            return;
        };
        let target = |text: &str| {
            Target::new(&At {
                value: text.into(),
                place: place.clone(),
            })
        };
        let entries: Vec<_> = texts(listed).map(target).collect();
        let mut kept = Vec::new();
        let mut lost_actions = Vec::new();
        for &(tool, action) in tools {
            let is_listed = entries
                .iter()
                .any(|entry| entry.closeness(tool, action).is_some());
            if is_listed && self.may_call(tool, action) {
                kept.push(tool);
            } else {
                lost_actions.push(action);
            }
        }
        // A tool's name may also be the action of another, which it would then grant.
        kept.retain(|tool| !lost_actions.contains(tool));
        self.tools = kept.into_iter().map(target).collect();
    }
}

/// The texts in a value that is one text or a list.
fn texts(value: &Json) -> impl Iterator<Item = &str> {
    let items = match value {
        Json::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    items.iter().filter_map(Json::as_str)
}

fn lists(value: &Json, wanted: &str) -> bool {
    texts(value).any(|text| text.eq_ignore_ascii_case(wanted))
}
