//! Sums a configuration up for the audit log.

use std::collections::BTreeSet;

use url::Url;

use super::{Agent, Directory, Holder, Person, Target};
use crate::{
    domain::{
        audit::config_summary::{ConfigSummary, Settings},
        call::sha256,
    },
    policy::config::{AgentJwt, Config, UpstreamConfig},
};

/// Shows that a value has changed, and not what it is.
fn fingerprint(text: &str) -> String {
    hex::encode(&sha256(["tillkeeper summary", text])[..4])
}

/// Settings with no value are left out.
fn settings<const N: usize>(all: [(&str, Vec<String>); N]) -> Settings {
    let given = all.into_iter().filter(|(_, values)| !values.is_empty());
    given
        .map(|(name, values)| (name.to_owned(), BTreeSet::from_iter(values)))
        .collect()
}

fn texts(targets: &[Target]) -> Vec<String> {
    targets
        .iter()
        .map(|target| target.text.to_string())
        .collect()
}

impl Config {
    pub fn summary(&self) -> ConfigSummary {
        let directory = &self.directory;
        let mut summary = ConfigSummary::default();
        for (name, person) in &directory.people {
            summary
                .people
                .insert(name.clone(), directory.describe_person(person));
        }
        for (name, roles) in &directory.groups {
            summary
                .groups
                .insert(name.clone(), settings([("roles", roles.clone())]));
        }
        for (name, targets) in &directory.sees {
            summary
                .roles
                .insert(name.clone(), settings([("sees", texts(targets))]));
        }
        for (name, agent) in &directory.agents {
            summary
                .agents
                .insert(name.clone(), directory.describe_agent(agent));
        }
        for (name, upstream) in &self.upstreams {
            summary
                .upstreams
                .insert(name.clone(), describe_upstream(upstream));
        }
        let issuers = [
            ("login", self.login.as_ref().map(|login| &login.issuer)),
            ("users", self.users.as_ref().map(|users| &users.name)),
        ];
        for (name, issuer) in issuers {
            if let Some(issuer) = issuer {
                summary
                    .issuers
                    .insert(name.into(), settings([("issuer", vec![issuer.clone()])]));
            }
        }
        summary
    }
}

impl Directory {
    /// The first digits of each digest, as the configuration has them.
    fn tokens_of(&self, wanted: &Holder) -> Vec<String> {
        let own = self.tokens.iter().filter(|(_, holder)| *holder == wanted);
        own.map(|(digest, _)| hex::encode(&digest[..4])).collect()
    }

    fn describe_person(&self, person: &Person) -> Settings {
        let blocked = if person.blocked {
            vec!["true".into()]
        } else {
            Vec::new()
        };
        settings([
            ("roles", person.roles.clone()),
            (
                "tokens",
                self.tokens_of(&Holder::Person(person.name.clone())),
            ),
            (
                "email",
                Vec::from_iter(person.email.as_deref().map(fingerprint)),
            ),
            (
                "login",
                Vec::from_iter(person.login.as_deref().map(fingerprint)),
            ),
            ("blocked", blocked),
        ])
    }

    fn describe_agent(&self, agent: &Agent) -> Settings {
        let mut observed = Vec::new();
        if let Some(observation) = &agent.observe {
            for upstream in &observation.upstreams {
                observed.push(format!("{upstream} until {}", observation.until.date()));
            }
        }
        let mut described = settings([
            ("owner", Vec::from_iter(agent.owner.clone())),
            ("tokens", self.tokens_of(&Holder::Agent(agent.name.clone()))),
            ("tools", texts(&agent.tools)),
            ("accounts", agent.accounts.clone()),
            ("observe", observed),
        ]);
        if let Some(jwt) = &agent.jwt {
            described.extend(describe_jwt(jwt));
        }
        if let Some(callbacks) = &agent.callbacks {
            let prefixes = callbacks.prefixes.iter().map(describe_url).collect();
            described.extend(settings([("callbacks", prefixes)]));
        }
        described
    }
}

/// A subject or a claim may be a person's address, which the log could never erase.
fn describe_jwt(jwt: &AgentJwt) -> Settings {
    let issuer = &jwt.issuer;
    let hide_address = |text: &String| {
        if text.contains('@') {
            fingerprint(text)
        } else {
            text.clone()
        }
    };
    let keys = Url::parse(&issuer.keys.jwks_url);
    settings([
        ("jwt.issuer", vec![issuer.name.clone()]),
        ("jwt.audience", vec![issuer.audience.clone()]),
        (
            "jwt.audience_claim",
            Vec::from_iter(issuer.audience_claim.clone()),
        ),
        ("jwt.jwks_url", keys.iter().map(describe_url).collect()),
        (
            "jwt.subject",
            jwt.subjects.iter().map(hide_address).collect(),
        ),
        (
            "jwt.claims",
            jwt.described_claims().iter().map(hide_address).collect(),
        ),
    ])
}

/// A URL's path may hold a key.
fn describe_url(url: &Url) -> String {
    let origin = url.origin().ascii_serialization();
    format!("{origin} ({})", fingerprint(url.as_str()))
}

fn describe_upstream(upstream: &UpstreamConfig) -> Settings {
    // A command's words, or a URL's path, may hold a key.
    let origin = match Url::parse(&upstream.url) {
        Ok(url) if upstream.command.is_none() => url.origin().ascii_serialization(),
        _ => "command".into(),
    };
    let pack = upstream.pack.as_ref();
    settings([
        (
            "url",
            vec![format!("{origin} ({})", fingerprint(&upstream.url))],
        ),
        ("mount", vec![format!("/{}", upstream.mount.join("/"))]),
        (
            "pack",
            Vec::from_iter(pack.map(|pack| pack.reference.to_string())),
        ),
        (
            "secrets",
            upstream
                .auth
                .secrets()
                .into_iter()
                .map(String::from)
                .collect(),
        ),
        ("same_as", Vec::from_iter(upstream.same_as.clone())),
    ])
}
