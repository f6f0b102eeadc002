//! Agents and people, and the tokens that identify them.

mod agents;
mod restrict;
mod summary;

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use uuid::Uuid;
use wildmatch::WildMatch;

pub use self::agents::Agent;
use super::file::{ConfigFile, PersonFile};
use crate::policy::yaml::{At, List, Problems, check_name};

/// Ends the name of someone who is known by `login.subject_claim` and has no entry, as in `VALUE@oid.login`.
const UNLISTED: &str = ".login";

/// Every agent and person in the configuration, found by name or by token.
#[derive(Clone, Default)]
pub struct Directory {
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub people: BTreeMap<String, Arc<Person>>,
    /// The roles that each group at the company's login gives.
    groups: BTreeMap<String, Vec<String>>,
    /// The actions whose every call each role may read.
    pub sees: BTreeMap<String, Vec<Target>>,
    /// Set if people are known by `login.subject_claim`, so that an address proves nothing. It has the claim's name,
    /// so nobody can sign once under each of two claims.
    unlisted_ending: Option<String>,
    tokens: HashMap<[u8; 32], Holder>,
}

/// The agent or person that a token belongs to.
#[derive(Clone, PartialEq)]
enum Holder {
    Agent(String),
    Person(String),
}

/// Someone who approves calls, runs the gateway or reads its records.
#[derive(Clone, Default)]
pub struct Person {
    pub name: String,
    pub roles: Vec<String>,
    /// In lower case.
    pub email: Option<String>,
    pub blocked: bool,
    /// Set for a session that began at the company's login.
    pub groups: Vec<String>,
    /// Their id at that login, from their session or their entry.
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
            glob: if text.contains(['*', '?']) {
                Some(WildMatch::new(text))
            } else {
                None
            },
        }
    }

    pub fn is_action(&self, action: &str) -> bool {
        self.closeness(action, action).is_some()
    }

    /// How exactly this names the tool, if at all: by glob 0, by action 1, by name 2.
    pub fn closeness(&self, tool: &str, action: &str) -> Option<u8> {
        if let Some(glob) = &self.glob {
            let matches = glob.matches(tool) || glob.matches(action);
            return if matches { Some(0) } else { None };
        }
        if self.text.value == tool {
            Some(2)
        } else if self.text.value == action {
            Some(1)
        } else {
            None
        }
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

/// Makes a random token. Its prefix lets redaction and secret scanners recognise it.
pub fn new_token() -> String {
    format!("tk_{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// The hash of a token, which is all that the configuration keeps of it.
pub fn token_digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Directory {
    pub(super) fn new(file: &ConfigFile, folder: &Path, problems: &mut Problems) -> Self {
        let mut directory = Self::default();
        if let Some(claim) = file
            .login
            .as_ref()
            .and_then(|login| login.subject_claim.as_ref())
        {
            let plain: String = claim.chars().filter(char::is_ascii_alphanumeric).collect();
            directory.unlisted_ending = Some(format!("@{plain}{UNLISTED}"));
        }
        for (name, person) in &file.people {
            directory.add_person(name, person, problems);
        }
        for (group, roles) in file.login.iter().flat_map(|login| &login.groups) {
            for role in &roles.items {
                check_name(role, problems);
            }
            directory.groups.insert(group.to_string(), roles.texts());
        }
        for (name, agent) in &file.agents {
            directory.add_agent(name, agent, file, folder, problems);
        }
        for (role, entry) in &file.roles {
            check_name(role, problems);
            let targets = entry.sees.items.iter().map(Target::new).collect();
            directory.sees.insert(role.to_string(), targets);
        }
        directory
    }

    /// Whether one of this person's own roles reads every call of an action.
    pub fn sees_action(&self, person: &Person, action: &str) -> bool {
        let of_roles = person.roles.iter().filter_map(|role| self.sees.get(role));
        of_roles.flatten().any(|target| target.is_action(action))
    }

    fn add_person(&mut self, name: &At<String>, file: &PersonFile, problems: &mut Problems) {
        check_name(name, problems);
        for role in List::items(&file.roles) {
            check_name(role, problems);
        }
        let holder = Holder::Person(name.to_string());
        self.add_tokens(List::items(&file.token_sha256), &holder, problems);
        let roles = match &file.roles {
            Some(roles) if !file.blocked => roles.texts(),
            _ => Vec::new(),
        };
        let email = match &file.email {
            Some(email) => problems.read(email, |text| self.unused_email(text)),
            None if name.contains('@') => problems.read(name, |text| self.unused_email(text)),
            None => None,
        };
        let person = Person {
            name: name.to_string(),
            roles,
            email,
            login: problems.read_optional(&file.login, |text| self.unused_login(text)),
            blocked: file.blocked,
            ..Person::default()
        };
        self.people.insert(name.to_string(), Arc::new(person));
    }

    /// The address in lower case, if it is valid and nobody has it yet.
    fn unused_email(&self, text: &str) -> Result<String, EntryError> {
        if text.parse::<lettre::Address>().is_err() {
            return Err(EntryError::NotAnEmail);
        }
        if let Some(other) = self.person_at(text) {
            return Err(EntryError::EmailTaken(other.name.clone()));
        }
        Ok(text.to_ascii_lowercase())
    }

    fn unused_login(&self, text: &str) -> Result<String, EntryError> {
        if self.unlisted_ending.is_none() {
            return Err(EntryError::NoSubjectClaim);
        }
        match self.person_with_login(text) {
            Some(other) => Err(EntryError::LoginTaken(other.name.clone())),
            None => Ok(text.trim().into()),
        }
    }

    fn add_tokens(&mut self, digests: &[At<String>], holder: &Holder, problems: &mut Problems) {
        for text in digests {
            let Some(digest) = problems.read(text, parse_digest) else {
                continue;
            };
            let earlier = self.tokens.insert(digest, holder.clone());
            if let Some(Holder::Agent(other) | Holder::Person(other)) = earlier {
                let problem = text.problem(format!("`{other}` has this token too"));
                problems.add(problem.help("give each their own, from `tillkeeper token`"));
            }
        }
    }

    pub fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool {
        let has = |person: &Person| person.roles.iter().any(|own| own == role);
        match self.people.get(person) {
            Some(person) if groups.is_empty() => has(person),
            _ => self
                .member(person, groups)
                .is_some_and(|member| member.name == person && has(&member)),
        }
    }

    pub fn owns(&self, person: &str, agent: &str) -> bool {
        self.agents
            .get(agent)
            .is_some_and(|agent| agent.owner.as_deref() == Some(person))
    }

    /// The person that has this email address, in any case.
    pub fn person_at(&self, email: &str) -> Option<&Arc<Person>> {
        self.people.values().find(|person| {
            person
                .email
                .as_ref()
                .is_some_and(|own| own.eq_ignore_ascii_case(email))
        })
    }

    /// The person whose entry has this `login`. Only a UUID is the same in either case.
    fn person_with_login(&self, login: &str) -> Option<&Arc<Person>> {
        let login = login.trim();
        let uuid = Uuid::try_parse(login).ok();
        let is_same =
            |own: &String| own == login || (uuid.is_some() && Uuid::try_parse(own).ok() == uuid);
        self.people
            .values()
            .find(|person| person.login.as_ref().is_some_and(is_same))
    }

    /// The name of whoever has this value of `login.subject_claim`, if there is such a claim. With no entry, it is made
    /// from the value.
    pub fn name_for_login(&self, login: &str) -> Option<String> {
        let ending = self.unlisted_ending.as_ref()?;
        Some(match self.person_with_login(login) {
            Some(person) => person.name.clone(),
            None => format!("{login}{ending}"),
        })
    }

    /// The entry of someone who had none under this name.
    fn entry_for_unlisted(&self, name: &str) -> Option<&Arc<Person>> {
        match &self.unlisted_ending {
            Some(ending) => self.person_with_login(name.strip_suffix(ending)?),
            None => self.person_at(name),
        }
    }

    /// Only a name that the login would give today can stand without an entry. Any other has been removed.
    fn may_be_unlisted(&self, name: &str) -> bool {
        match &self.unlisted_ending {
            Some(ending) => name.ends_with(ending),
            None => name.contains('@') && !name.ends_with(UNLISTED),
        }
    }

    /// Every role that someone could have.
    pub fn roles(&self) -> impl Iterator<Item = &String> {
        self.people
            .values()
            .flat_map(|person| &person.roles)
            .chain(self.groups.values().flatten())
    }

    /// Each person and each group, with their roles.
    pub fn role_holders(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        let people = self
            .people
            .values()
            .map(|person| (&person.name, &person.roles));
        people.chain(&self.groups)
    }

    /// Someone whom the company's login vouches for, with the roles of their entry and of their groups.
    pub fn member(&self, name: &str, groups: &[String]) -> Option<Person> {
        let entry = self
            .people
            .get(name)
            .or_else(|| self.entry_for_unlisted(name));
        let mut person = match entry {
            Some(entry) => Person::clone(entry),
            None => Person {
                name: name.into(),
                ..Person::default()
            },
        };
        for group in groups {
            if let Some(roles) = self.groups.get(group) {
                person.groups.push(group.clone());
                person.roles.extend_from_slice(roles);
            }
        }
        person.roles.sort();
        person.roles.dedup();
        let is_known = entry.is_some() || (self.may_be_unlisted(name) && !person.roles.is_empty());
        if person.blocked || !is_known {
            return None;
        }
        Some(person)
    }

    /// The person whose token has this digest, unless they are blocked.
    pub fn person_with(&self, digest: &[u8; 32]) -> Option<&Arc<Person>> {
        match self.tokens.get(digest)? {
            Holder::Person(name) => self.people.get(name).filter(|person| !person.blocked),
            Holder::Agent(_) => None,
        }
    }
}

/// Why a value under `agents` or `people` cannot be used.
#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("this is not an email address")]
    NotAnEmail,
    #[error("`{0}` has this address too; one person has one entry")]
    EmailTaken(String),
    #[error("`{0}` has this login too; one person has one entry")]
    LoginTaken(String),
    #[error("nothing reads this; name its claim as `login.subject_claim`, or remove it")]
    NoSubjectClaim,
    #[error("this is not a token's digest; paste the 64 hex digits that `tillkeeper token` prints")]
    NotADigest,
    #[error("this is the digest of an empty token; run `tillkeeper token`")]
    EmptyToken,
}

fn parse_digest(text: &str) -> Result<[u8; 32], EntryError> {
    let mut digest = [0; 32];
    if hex::decode_to_slice(text, &mut digest).is_err() {
        return Err(EntryError::NotADigest);
    }
    if digest == token_digest("") {
        return Err(EntryError::EmptyToken);
    }
    Ok(digest)
}
