//! An agent's `jwt`: which signed tokens stand for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::Value as Json;

use super::{
    Config, Issuer, KeySource,
    file::{ConfigFile, JwtFile},
    issuer::{has_text, named_claim},
    urls::web_url,
};
use crate::{
    domain::{
        call::{Bearer, sha256},
        wire::Value,
    },
    policy::yaml::{At, List, Problems},
};

/// These claims hold several words in one text.
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];

/// No address or login is longer.
const MAX_ID_BYTES: usize = 255;

/// The text that each claim must have, by the names that lead to it.
type Claims = BTreeMap<Vec<String>, String>;

/// A token stands for the agent if it has this issuer and audience, one of the subjects, and all the claims.
#[derive(Clone)]
pub struct AgentJwt {
    pub issuer: Issuer,
    /// Empty if the claims alone decide.
    pub subjects: BTreeSet<String>,
    claims: Claims,
}

/// Why a value under `jwt` cannot be used.
#[derive(Debug, thiserror::Error)]
enum JwtError {
    #[error("this is empty; write what the token has")]
    Empty,
    #[error(
        "tokens are matched exactly, so `*` would match none; list each value, or match on a claim that they share"
    )]
    Wildcard,
    #[error(
        "a claim takes one text, whole number or `true`; for several, list them under `subject` or add an agent"
    )]
    NotOneValue,
    #[error(
        "every token of this issuer and audience has this claim; name one that tells the agent apart"
    )]
    TellsNothing,
    #[error(
        "`{0}` has this audience too, so {1} token would pass for the agent's; give agents an audience of their own"
    )]
    SharedAudience(&'static str, &'static str),
}

impl AgentJwt {
    pub(super) fn new(
        file: &At<JwtFile>,
        config: &ConfigFile,
        folder: &Path,
        problems: &mut Problems,
    ) -> Option<Self> {
        let name = problems.read(&file.issuer, exact_text);
        let audience = problems.read(&file.audience, |text| own_audience(text, config));
        let keys = KeySource::new(&file.jwks_url, file.ca_file.as_deref(), folder, problems);

        let mut subjects = BTreeSet::new();
        for subject in List::items(&file.subject) {
            subjects.extend(problems.read(subject, exact_text));
        }
        let mut claims = Claims::new();
        for (name, value) in file.claims.iter().flatten() {
            problems.read(name, |name| {
                add_claim(&mut claims, vec![name.into()], value)
            });
        }
        let has_no_subject = List::items(&file.subject).is_empty();
        let has_no_claim = file.claims.as_ref().is_none_or(BTreeMap::is_empty);
        if has_no_subject && (has_no_claim || file.subject.is_some()) {
            let problem = file.problem("this does not say whose tokens stand for the agent");
            problems.add(problem.help("give a `subject`, or `claims` and no empty `subject`"));
        }
        // With a condition missing it would match too much, and be blamed for that as well.
        if subjects.is_empty() && claims.is_empty() {
            return None;
        }
        let issuer = Issuer {
            name: name?,
            audience: audience?,
            audience_claim: file.audience_claim.clone().filter(|claim| claim != "aud"),
            keys: keys?,
        };
        Some(Self {
            issuer,
            subjects,
            claims,
        })
    }

    /// Whether a token that says this stands for the agent. The caller checks its signature and its times.
    pub fn matches(&self, token: &Value) -> bool {
        let subject = token.get("sub").and_then(Value::as_text);
        let has_subject = subject.is_some_and(|subject| self.subjects.contains(subject));
        self.issuer.is_named_in(token)
            && self.issuer.is_audience_of(token)
            && (has_subject || self.subjects.is_empty())
            && self
                .claims
                .iter()
                .all(|(path, wanted)| has_claim(token, path, wanted))
    }

    /// Whether, for some subject, `other` would take every token that this takes. Other overlaps show only in a token.
    pub(super) fn is_shadowed_by(&self, other: &Self) -> bool {
        let shares_subject =
            other.subjects.is_empty() || !self.subjects.is_disjoint(&other.subjects);
        self.issuer == other.issuer && shares_subject && self.asks_all_of(&other.claims)
    }

    fn asks_all_of(&self, claims: &Claims) -> bool {
        claims
            .iter()
            .all(|(path, wanted)| self.claims.get(path) == Some(wanted))
    }

    /// Each claim, as in `kubernetes.io.namespace=support`.
    pub(super) fn described_claims(&self) -> Vec<String> {
        let claims = self.claims.iter();
        claims
            .map(|(path, wanted)| format!("{}={wanted}", path.join(".")))
            .collect()
    }

    /// One digest for each subject. By these the agent is known after a rename, as others are by their tokens'.
    pub(super) fn digests(&self) -> Vec<String> {
        let issuer = &self.issuer;
        let claims = self.described_claims();
        let digest = |subject: &str| {
            let parts = [&issuer.name, &issuer.audience, &issuer.keys.jwks_url];
            let parts = parts.into_iter().chain(&claims).map(String::as_str);
            hex::encode(sha256(["jwt", subject].into_iter().chain(parts)))
        };
        if self.subjects.is_empty() {
            return vec![digest("")];
        }
        self.subjects.iter().map(|one| digest(one)).collect()
    }

    /// As much of it as `listed`, from a file that was refused, still grants. `subjects` are those listed there.
    pub(super) fn restricted_to(mut self, listed: &Json, subjects: &[&str]) -> Option<Self> {
        let jwks_url = web_url(listed["jwks_url"].as_str()?, false).ok()?;
        let audience_claim = listed["audience_claim"].as_str().unwrap_or("aud");
        let is_same_issuer = listed["issuer"] == self.issuer.name
            && listed["audience"] == self.issuer.audience
            && audience_claim == self.issuer.audience_claim.as_deref().unwrap_or("aud")
            && jwks_url.as_str() == self.issuer.keys.jwks_url;

        let mut claims = Claims::new();
        for (name, value) in listed["claims"].as_object().into_iter().flatten() {
            add_claim(&mut claims, vec![name.clone()], value).ok()?;
        }
        if !is_same_issuer || !self.asks_all_of(&claims) {
            return None;
        }
        if listed.get("subject").is_none() {
            return if claims.is_empty() { None } else { Some(self) };
        }
        self.subjects
            .retain(|subject| subjects.contains(&subject.as_str()));
        if self.subjects.is_empty() {
            return None;
        }
        Some(self)
    }
}

impl Config {
    /// Whether a token was made for a customer or for the console too, whatever else it is for.
    pub fn is_token_of_a_person(&self, token: &Value) -> bool {
        let is_customers = self.users.iter().any(|users| users.is_audience_of(token));
        let mut logins = self.login.iter();
        is_customers || logins.any(|login| has_text(token.get("aud"), &login.client_id))
    }

    /// Who holds an agent's token. This only bars them from approving, so an address need not be verified.
    pub fn bearer_of(&self, token: &Value) -> Option<Bearer> {
        let text = |claim| named_claim(token, claim).and_then(Value::as_id);
        let mut bearer = Bearer {
            subject: text("sub")?.into(),
            addresses: Vec::new(),
            login: None,
            names: Vec::new(),
        };
        // Some issuers put the address in the subject.
        for address in [text("email"), text("sub")].into_iter().flatten() {
            if address.contains('@') && address.len() <= MAX_ID_BYTES {
                bearer.addresses.push(address.to_ascii_lowercase());
            }
        }
        if let Some(login) = &self.login
            && let Some(id) = login.subject_claim.as_deref().and_then(text)
            && id.len() <= MAX_ID_BYTES
        {
            bearer.login = Some(id.into());
        }
        bearer.names = self.directory.names_of(&bearer);
        Some(bearer)
    }
}

fn exact_text(text: &str) -> Result<String, JwtError> {
    if text.trim().is_empty() {
        return Err(JwtError::Empty);
    }
    if text.contains('*') {
        return Err(JwtError::Wildcard);
    }
    Ok(text.into())
}

fn own_audience(text: &str, config: &ConfigFile) -> Result<String, JwtError> {
    if config.users.iter().any(|users| users.audience == text) {
        return Err(JwtError::SharedAudience("users", "a customer's"));
    }
    if config.login.iter().any(|login| login.client_id == text) {
        return Err(JwtError::SharedAudience("login", "a person's"));
    }
    exact_text(text)
}

/// Adds the claim at `path`, or each one that is nested below it. The file's own depth is bounded.
fn add_claim(claims: &mut Claims, path: Vec<String>, value: &Json) -> Result<(), JwtError> {
    if path == ["iss"] || path == ["aud"] {
        return Err(JwtError::TellsNothing);
    }
    let wanted = match value {
        Json::Object(inner) if !inner.is_empty() => {
            for (name, value) in inner {
                let mut path = path.clone();
                path.push(name.clone());
                add_claim(claims, path, value)?;
            }
            return Ok(());
        }
        Json::String(text) => exact_text(text)?,
        Json::Bool(flag) => flag.to_string(),
        Json::Number(number) if !number.is_f64() => number.to_string(),
        Json::Null | Json::Object(_) => return Err(JwtError::Empty),
        Json::Number(_) | Json::Array(_) => return Err(JwtError::NotOneValue),
    };
    claims.insert(path, wanted);
    Ok(())
}

fn has_claim(token: &Value, path: &[String], wanted: &str) -> bool {
    let claim = match path {
        [name] => named_claim(token, name),
        _ => token.at(path.iter().map(String::as_str)),
    };
    let Some(claim) = claim else {
        return false;
    };
    if matches!(path, [name] if SCOPE_CLAIMS.contains(&name.as_str())) {
        let has_scope = |scope| match claim.as_text() {
            Some(granted) => granted.split(' ').any(|word| word == scope),
            None => has_text(Some(claim), scope),
        };
        return wanted.split_whitespace().all(has_scope);
    }
    match claim {
        Value::List(items) => items.iter().any(|item| item.as_id() == Some(wanted)),
        Value::Bool(flag) => flag.to_string() == wanted,
        one => one.as_id() == Some(wanted),
    }
}
