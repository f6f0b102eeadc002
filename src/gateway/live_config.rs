//! One consistent version of configuration, policy and secrets. Each pass over the path uses one.

pub mod files;
pub(super) mod pace;
pub mod reload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use secrecy::{ExposeSecret, SecretString};

pub use pace::Place;

use self::pace::Pace;
use super::{
    compartment::Pools,
    fact_database::{Database, UrlError},
    sign_in::jwt::{TokenError, Verifier},
    superseded::Superseded,
    upstream::{BuildError, Upstream},
};
use crate::{
    domain::{
        call::{Inputs, Refusal, Tag, Tagger},
        redact::{Redactor, Secrets},
        time::Time,
        wire::Value,
    },
    policy::{
        Policy, Tool,
        admit::Surroundings,
        config::{Config, Issuer},
    },
    store::{SealedSecrets, StoreError},
    system::net,
};

type SecretValues = BTreeMap<String, SecretString>;

/// Why files that compile still cannot be put in force.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Upstream(#[from] BuildError),
    #[error(transparent)]
    KeysClient(net::ClientError),
}

/// A secret that the configuration names has no value. The text says which, and how to set it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{advice}")]
pub struct MissingSecret {
    advice: String,
}

impl MissingSecret {
    fn new(config: &Config, name: &str) -> Self {
        Self {
            advice: config.lacks_secret(name),
        }
    }
}

/// Why a database for facts cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Missing(MissingSecret),
    #[error("the secret `{secret}`: {error}")]
    BadUrl { secret: String, error: UrlError },
}

/// The configuration and policy in force, with the clients that were made from them and from the secrets.
#[derive(Clone)]
pub struct LiveConfig {
    pub config: Config,
    /// The hash of a summary of `config` that the store has. While changed files are refused, `config` may grant less.
    pub(super) config_hash: String,
    pub policy: Arc<Policy>,
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    /// Each database for facts, or why it cannot be used.
    pub databases: BTreeMap<String, Result<Arc<Database>, DatabaseError>>,
    /// One for each address at which customers' or agents' issuers publish keys.
    verifiers: Vec<Arc<Verifier>>,
    /// Every secret, in a form that can be searched for and not read.
    pub secrets: Arc<Secrets>,
    pub loaded_at: Time,
    /// Why the files on disk are not the ones in force.
    pub error: Option<String>,
    pub superseded: Superseded,
    pub(super) pools: Pools,
    /// The secrets of webhooks, notifications, callbacks and the login. A provider's credential is only in its upstream.
    own_secrets: Arc<SecretValues>,
    /// Each secret that the configuration uses and that has no value.
    missing_secrets: BTreeMap<String, MissingSecret>,
    /// Changes when any secret does.
    secrets_fingerprint: Tag,
    pace: BTreeMap<String, Arc<Pace>>,
}

impl LiveConfig {
    /// Hands each secret to the code that uses it. From `before` it keeps what has not changed and has state: rates,
    /// pauses, buffers, local MCP servers, and issuers' keys.
    pub fn new(
        config: Config,
        policy: Arc<Policy>,
        stored: &SealedSecrets,
        tagger: &Tagger,
        before: Option<&Self>,
        now: Time,
    ) -> Result<Self, LoadError> {
        let mut values = config.with_outside_secrets(&stored.unseal_all()?);
        let secrets = Arc::new(Secrets::new(
            values.values().map(ExposeSecret::expose_secret),
        ));

        let pools = before
            .map(|before| before.pools.clone())
            .unwrap_or_default();
        pools.fit_to(&config.bounds);
        let mut upstreams = BTreeMap::new();
        for (name, settings) in &config.upstreams {
            let id = policy.identities.upstreams.id(name);
            let running = before
                .and_then(|before| before.upstream_with_id(id))
                .map(Arc::as_ref);
            let upstream = Upstream::new(
                settings.clone(),
                &config,
                &values,
                secrets.clone(),
                tagger,
                &pools,
                running,
            );
            upstreams.insert(name.clone(), Arc::new(upstream?));
        }
        let mut databases = BTreeMap::new();
        for (name, secret) in &config.databases {
            databases.insert(name.clone(), open_database(&config, secret, &values));
        }
        let verifiers = verifiers(&config, before)?;
        let pace = paces(&config, &pools, before);

        let mut missing_secrets = BTreeMap::new();
        for name in config.secrets() {
            if !values.contains_key(name) {
                missing_secrets.insert(name.to_owned(), MissingSecret::new(&config, name));
            }
        }
        let secrets_fingerprint = fingerprint(&values, tagger);
        let own = own_secret_names(&config);
        values.retain(|name, _| own.contains(name));
        Ok(Self {
            config_hash: config.summary().hash(),
            config,
            policy,
            upstreams,
            databases,
            verifiers,
            secrets,
            loaded_at: now,
            error: None,
            superseded: Superseded::default(),
            pools,
            own_secrets: Arc::new(values),
            missing_secrets,
            secrets_fingerprint,
            pace,
        })
    }

    /// Whether these, with the files and variables under `secrets` as they are now, are the secrets in force.
    fn has_secrets(&self, stored: &SealedSecrets, tagger: &Tagger) -> Result<bool, StoreError> {
        let values = self.config.with_outside_secrets(&stored.unseal_all()?);
        Ok(fingerprint(&values, tagger) == self.secrets_fingerprint)
    }

    /// What the store's decisions need of this version.
    pub fn surroundings(&self) -> Surroundings {
        Surroundings {
            channels: self.config.notify.clone(),
            secrets: self.secrets.clone(),
            identities: self.policy.identities.clone(),
        }
    }

    /// The verifier for an issuer of this configuration.
    pub fn verifier(&self, issuer: &Issuer) -> Option<&Arc<Verifier>> {
        let mut all = self.verifiers.iter();
        all.find(|verifier| *verifier.source() == issuer.keys)
    }

    /// The claims of a token that this issuer has signed for its audience, and that is valid now.
    pub(super) async fn verify(&self, token: &str, issuer: &Issuer) -> Result<Value, TokenError> {
        let verifier = self.verifier(issuer).ok_or(TokenError::IssuerDown)?;
        verifier.verify(token, issuer).await
    }

    /// The limit on how fast this agent may call. Every configured agent has one.
    pub(super) fn pace(&self, agent: &str) -> Result<&Arc<Pace>, Refusal> {
        self.pace.get(agent).ok_or_else(Tool::unknown)
    }

    /// The secret of a webhook, a notification, a callback or the login. It never gives a provider's credential.
    pub fn secret(&self, name: &str) -> Result<&str, MissingSecret> {
        self.check_secret(name)?;
        let value = self.own_secrets.get(name).map(ExposeSecret::expose_secret);
        value.ok_or_else(|| MissingSecret::new(&self.config, name))
    }

    /// Whether a secret that the configuration uses has a value, and if not how to give it one.
    pub fn check_secret(&self, name: &str) -> Result<(), MissingSecret> {
        match self.missing_secrets.get(name) {
            Some(missing) => Err(missing.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn upstream_with_id(&self, id: &str) -> Option<&Arc<Upstream>> {
        self.upstreams
            .get(self.policy.identities.upstreams.name(id, ""))
    }

    /// The upstream of a stored call, under whatever name it has today. It follows the call's tool to another upstream
    /// only if that reaches the same account.
    pub fn upstream_of(&self, stored: &Inputs) -> Option<&Arc<Upstream>> {
        let identities = &self.policy.identities;
        if let Some(tool) = self.policy.tool_of(stored)
            && identities.reaches(stored, identities.upstreams.id(&tool.upstream.name))
        {
            return self.upstreams.get(&tool.upstream.name);
        }
        self.upstreams.get(identities.upstream_of(stored))
    }

    /// What hides this tool's private fields, and every secret.
    pub fn redactor<'a>(&'a self, tool: &'a Tool) -> Redactor<'a> {
        Redactor {
            rules: &tool.redaction,
            secrets: &self.secrets,
        }
    }

    /// The redactor for a stored call, whose tool may be gone.
    pub fn redactor_for(&self, stored: &Inputs) -> Redactor<'_> {
        match self.policy.tool_of(stored) {
            Some(tool) => self.redactor(tool),
            None => Redactor::basic(&self.secrets),
        }
    }

    /// Secrets that are missing or unusable, for which calls get `unavailable`, and policy's warnings.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, upstream) in &self.upstreams {
            if let Some(problem) = upstream.problem() {
                problems.push(format!("upstream `{name}`: {problem}"));
            }
        }
        for (name, database) in &self.databases {
            if let Err(problem) = database {
                problems.push(format!("database `{name}`: {problem}"));
            }
        }
        for name in self.config.secrets() {
            let Err(missing) = self.check_secret(name) else {
                continue;
            };
            let missing = missing.to_string();
            if !problems.iter().any(|told| told.ends_with(&missing)) {
                problems.push(missing);
            }
        }
        problems.extend(self.policy.succession.refusal());
        problems.extend(self.config.observations(Time::now()));
        problems.extend(self.policy.warnings(&self.config));
        problems
    }
}

fn open_database(
    config: &Config,
    secret: &str,
    values: &SecretValues,
) -> Result<Arc<Database>, DatabaseError> {
    let url = values
        .get(secret)
        .ok_or_else(|| DatabaseError::Missing(MissingSecret::new(config, secret)))?;
    match Database::new(url.expose_secret(), &config.folder) {
        Ok(database) => Ok(Arc::new(database)),
        Err(error) => Err(DatabaseError::BadUrl {
            secret: secret.into(),
            error,
        }),
    }
}

/// An unchanged verifier is kept, with the keys that it has fetched.
fn verifiers(
    config: &Config,
    before: Option<&LiveConfig>,
) -> Result<Vec<Arc<Verifier>>, LoadError> {
    let mut verifiers = Vec::<Arc<Verifier>>::new();
    for issuer in config.issuers() {
        if verifiers.iter().any(|made| *made.source() == issuer.keys) {
            continue;
        }
        let verifier = match before.and_then(|before| before.verifier(issuer)) {
            Some(kept) if kept.is_for(&issuer.keys) => kept.clone(),
            _ => Verifier::new(&issuer.keys).map_err(LoadError::KeysClient)?,
        };
        verifiers.push(verifier);
    }
    Ok(verifiers)
}

/// Each agent's pace. One whose rate is unchanged is kept, so that a reload does not reset it.
fn paces(
    config: &Config,
    pools: &Pools,
    before: Option<&LiveConfig>,
) -> BTreeMap<String, Arc<Pace>> {
    let mut paces = BTreeMap::new();
    for (name, agent) in &config.directory.agents {
        let pace = match before.and_then(|before| before.pace.get(name)) {
            Some(kept) if kept.setting == agent.rate => kept.clone(),
            _ => Arc::new(Pace::new(agent.rate, pools.compartment())),
        };
        paces.insert(name.clone(), pace);
    }
    paces
}

fn own_secret_names(config: &Config) -> BTreeSet<&String> {
    let webhooks = config
        .upstreams
        .values()
        .flat_map(|upstream| &upstream.webhook_secrets);
    let channels = config.notify.iter().flat_map(|channel| channel.secrets());
    let login = config.login.iter().flat_map(|login| &login.client_secret);
    let callbacks = config.directory.callback_secrets();
    webhooks
        .chain(channels)
        .chain(login)
        .chain(callbacks)
        .collect()
}

fn fingerprint(values: &SecretValues, tagger: &Tagger) -> Tag {
    tagger.tag(
        "secrets",
        values
            .iter()
            .flat_map(|(name, value)| [name.as_str(), value.expose_secret()]),
    )
}
