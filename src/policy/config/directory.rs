//! Agents and people, and the tokens that identify them.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::Arc,
};

use governor::Quota;
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use super::file::ConfigFile;
use crate::{
    domain::call::Signers,
    policy::yaml::{At, List, Problems, check_name, suggest},
};

#[derive(Clone, Default)]
pub struct Directory {
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub people: BTreeMap<String, Arc<Person>>,
    /// The roles that each group at the company's login gives.
    groups: BTreeMap<String, Vec<String>>,
    tokens: HashMap<[u8; 32], Holder>,
}

#[derive(Clone)]
enum Holder {
    Agent(String),
    Person(String),
}

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub owner: Option<String>,
    pub tools: Vec<Target>,
    pub accounts: Vec<String>,
    pub rate: Option<Quota>,
}

#[derive(Clone, Default)]
pub struct Person {
    pub name: String,
    pub roles: Vec<String>,
    /// In lower case.
    pub email: Option<String>,
    pub blocked: bool,
    /// These two are set for a session that began at the company's login.
    pub groups: Vec<String>,
    pub login: Option<String>,
}

/// A tool, an action, or a glob over either.
#[derive(Clone, Debug)]
pub struct Target {
    pub text: At<String>,
    glob: Option<WildMatch>,
}

impl Target {
    pub fn new(text: &At<String>) -> Self {
        Self {
            text: text.clone(),
            glob: text.contains(['*', '?']).then(|| WildMatch::new(text)),
        }
    }

    /// How exactly this names the tool, if at all: by glob 0, by action 1, by name 2.
    pub fn closeness(&self, tool: &str, action: &str) -> Option<u8> {
        match &self.glob {
            Some(glob) => (glob.matches(tool) || glob.matches(action)).then_some(0),
            None if self.text.value == tool => Some(2),
            None => (self.text.value == action).then_some(1),
        }
    }
}

impl Agent {
    pub fn may_call(&self, tool: &str, action: &str) -> bool {
        self.tools
            .iter()
            .any(|target| target.closeness(tool, action).is_some())
    }

    /// Leaves it those of `tools` that it has and that `entries` cover, however either is written.
    fn keep_tools<'e>(&mut self, entries: impl Iterator<Item = &'e str>, tools: &[(&str, &str)]) {
        let Some(place) = self.tools.first().map(|target| target.text.place.clone()) else {
            return;
        };
        let target = |text: &str| {
            Target::new(&At {
                value: text.into(),
                place: place.clone(),
            })
        };
        let entries: Vec<_> = entries.map(target).collect();
        let stays = |(tool, action): &(&str, &str)| {
            self.may_call(tool, action)
                && entries
                    .iter()
                    .any(|entry| entry.closeness(tool, action).is_some())
        };
        let (kept, lost): (Vec<_>, Vec<_>) = tools.iter().copied().partition(stays);
        // A tool's name may also be the action of another.
        let names = kept
            .iter()
            .map(|(tool, _)| tool)
            .filter(|tool| lost.iter().all(|(_, action)| action != *tool));
        self.tools = names.map(|tool| target(tool)).collect();
    }
}

impl Person {
    pub const BUILT_IN_ROLES: [&str; 2] = ["admin", "auditor"];

    pub fn is_admin(&self) -> bool {
        self.roles.iter().any(|role| role == "admin")
    }

    pub fn reads_everything(&self) -> bool {
        self.roles
            .iter()
            .any(|role| Self::BUILT_IN_ROLES.contains(&role.as_str()))
    }
}

/// The prefix lets redaction and secret scanners recognise one.
pub fn new_token() -> String {
    format!("tk_{}", hex::encode(rand::random::<[u8; 24]>()))
}

pub fn token_digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Directory {
    pub(super) fn new(file: &ConfigFile, problems: &mut Problems) -> Self {
        let mut directory = Self::default();
        for (name, person) in &file.people {
            [name]
                .into_iter()
                .chain(List::items(&person.roles))
                .for_each(|name| check_name(name, problems));
            directory.add_tokens(
                List::items(&person.token_sha256),
                &Holder::Person(name.to_string()),
                problems,
            );
            let roles = person
                .roles
                .as_ref()
                .filter(|_| !person.blocked)
                .map(List::texts)
                .unwrap_or_default();
            let email = person
                .email
                .as_ref()
                .or(Some(name).filter(|name| name.contains('@')))
                .and_then(|email| {
                    problems.read(email, |text| {
                        match (text.parse::<lettre::Address>(), directory.person_at(text)) {
                            (Err(_), _) => Err("this is not an email address".into()),
                            (_, Some(other)) => Err(format!(
                                "`{}` has this address too; one person has one entry",
                                other.name
                            )),
                            _ => Ok(text.to_ascii_lowercase()),
                        }
                    })
                });
            let person = Person {
                name: name.to_string(),
                roles,
                email,
                blocked: person.blocked,
                ..Person::default()
            };
            directory.people.insert(name.to_string(), Arc::new(person));
        }
        for (group, roles) in file.login.iter().flat_map(|login| &login.groups) {
            roles
                .items
                .iter()
                .for_each(|role| check_name(role, problems));
            directory.groups.insert(group.to_string(), roles.texts());
        }
        for (name, agent) in &file.agents {
            check_name(name, problems);
            directory.add_tokens(
                &agent.token_sha256.items,
                &Holder::Agent(name.to_string()),
                problems,
            );
            // A misspelt owner would be free to approve.
            if let Some(owner) = agent
                .owner
                .as_ref()
                .filter(|owner| !directory.people.contains_key(&owner.value))
            {
                problems.add(
                    owner
                        .problem(format!("`{owner}` is not under `people`"))
                        .help(suggest(owner, directory.people.keys())),
                );
            }
            let agent = Agent {
                name: name.to_string(),
                owner: agent.owner.as_ref().map(At::to_string),
                tools: agent.tools.items.iter().map(Target::new).collect(),
                accounts: agent.accounts.as_ref().map(List::texts).unwrap_or_default(),
                rate: agent
                    .rate
                    .as_ref()
                    .and_then(|text| problems.read(text, rate)),
            };
            directory.agents.insert(name.to_string(), Arc::new(agent));
        }
        directory
    }

    fn add_tokens(&mut self, digests: &[At<String>], holder: &Holder, problems: &mut Problems) {
        for digest in digests {
            problems.read(digest, |text| {
                let mut bytes = [0; 32];
                hex::decode_to_slice(text, &mut bytes)
                    .map_err(|_| "this is not a token's digest; paste the 64 hex digits that `tillkeeper token` prints")?;
                match self.tokens.insert(bytes, holder.clone()) {
                    _ if bytes == token_digest("") => Err("this is the digest of an empty token; run `tillkeeper token`".into()),
                    Some(Holder::Agent(other) | Holder::Person(other)) => {
                        Err(format!("`{other}` has this token too; give each their own, from `tillkeeper token`"))
                    }
                    None => Ok(()),
                }
            });
        }
    }

    pub fn agent_with(&self, token: &str) -> Option<&Arc<Agent>> {
        match self.tokens.get(&token_digest(token))? {
            Holder::Agent(name) => self.agents.get(name),
            Holder::Person(_) => None,
        }
    }

    pub fn person_at(&self, email: &str) -> Option<&Arc<Person>> {
        self.people.values().find(|person| {
            person
                .email
                .as_ref()
                .is_some_and(|own| own.eq_ignore_ascii_case(email))
        })
    }

    /// Every role that someone could have.
    pub fn roles(&self) -> impl Iterator<Item = &String> {
        self.people
            .values()
            .flat_map(|person| &person.roles)
            .chain(self.groups.values().flatten())
    }

    /// Someone whom the company's login vouches for, with the roles of their entry and of their groups.
    pub fn member(&self, name: &str, groups: &[String]) -> Option<Person> {
        let entry = self.people.get(name).or_else(|| self.person_at(name));
        let mut person = entry.map_or_else(
            || Person {
                name: name.into(),
                ..Person::default()
            },
            |entry| (**entry).clone(),
        );
        person.groups = groups
            .iter()
            .filter(|group| self.groups.contains_key(*group))
            .cloned()
            .collect();
        person.roles.extend(
            groups
                .iter()
                .filter_map(|group| self.groups.get(group))
                .flatten()
                .cloned(),
        );
        person.roles.sort();
        person.roles.dedup();
        // Only an address can stand without an entry. Any other name has been removed.
        (!person.blocked && (entry.is_some() || (name.contains('@') && !person.roles.is_empty())))
            .then_some(person)
    }

    pub fn person_with(&self, digest: &[u8; 32]) -> Option<&Arc<Person>> {
        match self.tokens.get(digest)? {
            Holder::Person(name) => self.people.get(name).filter(|person| !person.blocked),
            Holder::Agent(_) => None,
        }
    }

    /// Only what `file` still grants. It is read loosely, since a removal must work even while the rest is refused.
    /// `tools` are those in force, each with its action.
    pub fn restricted_to(&self, file: &serde_json::Value, tools: &[(&str, &str)]) -> Self {
        let lists = |section: &str, name: &str, key: &str, wanted: &str| {
            let same = |item: &serde_json::Value| {
                item.as_str()
                    .is_some_and(|text| text.eq_ignore_ascii_case(wanted))
            };
            let entry = &file[section][name][key];
            same(entry) || entry.as_array().is_some_and(|items| items.iter().any(same))
        };
        let mut next = self.clone();
        next.tokens.retain(|digest, holder| match holder {
            Holder::Agent(name) => lists("agents", name, "token_sha256", &hex::encode(digest)),
            Holder::Person(name) => lists("people", name, "token_sha256", &hex::encode(digest)),
        });
        for (name, person) in &mut next.people {
            let (person, entry) = (Arc::make_mut(person), &file["people"][name]);
            person.blocked |= entry.is_null() || entry["blocked"] == true;
            person
                .roles
                .retain(|role| !person.blocked && lists("people", name, "roles", role));
        }
        for (name, entry) in file["people"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, entry)| entry["blocked"] == true)
        {
            let email = Some(entry["email"].as_str().unwrap_or(name).to_ascii_lowercase());
            next.people.entry(name.clone()).or_insert_with(|| {
                Arc::new(Person {
                    name: name.clone(),
                    email,
                    blocked: true,
                    ..Person::default()
                })
            });
        }
        for (group, roles) in &mut next.groups {
            roles.retain(|role| lists("login", "groups", group, role));
        }
        for (name, agent) in &mut next.agents {
            let agent = Arc::make_mut(agent);
            let entry = &file["agents"][name]["tools"];
            let listed = entry
                .as_array()
                .map_or(std::slice::from_ref(entry), Vec::as_slice);
            agent.keep_tools(listed.iter().filter_map(|item| item.as_str()), tools);
            agent
                .accounts
                .retain(|account| lists("agents", name, "accounts", account));
        }
        next
    }
}

impl Signers for Directory {
    fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool {
        let has = |person: &Person| person.roles.iter().any(|held| held == role);
        match self.people.get(person) {
            Some(person) if groups.is_empty() => has(person),
            _ => self
                .member(person, groups)
                .is_some_and(|member| member.name == person && has(&member)),
        }
    }

    fn owns(&self, person: &str, agent: &str) -> bool {
        self.agents
            .get(agent)
            .is_some_and(|agent| agent.owner.as_deref() == Some(person))
    }
}

fn rate(text: &str) -> Result<Quota, String> {
    let parts = text
        .split_once('/')
        .map(|(count, unit)| (count.trim().parse::<NonZeroU32>(), unit.trim()));
    match parts {
        Some((Ok(count), "s")) if count.get() <= 1_000_000 => Ok(Quota::per_second(count)),
        Some((Ok(count), "m")) => Ok(Quota::per_minute(count)),
        Some((Ok(count), "h")) => Ok(Quota::per_hour(count)),
        _ => Err(format!(
            "`{text}` is not a rate; write `50/s`, `600/m` or `1000/h`"
        )),
    }
}
