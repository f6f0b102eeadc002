//! One consistent version of configuration, policy and secrets. A request uses one from start to end.

mod pace;
pub mod reload;

use std::{collections::BTreeMap, sync::Arc};

use secrecy::{ExposeSecret, SecretString};

pub use pace::Place;

use self::pace::Pace;
use crate::{
    domain::{
        call::{Refusal, Tagger},
        redact::{Redactor, Secrets},
        time::Time,
    },
    gateway::{
        facts::sql::Database,
        sign_in::user_token::UserVerifier,
        upstream::{Upstream, add_secret_forms},
    },
    policy::{
        Policy, Tool,
        config::{Agent, Config},
    },
};

#[derive(Clone)]
pub struct LiveConfig {
    pub config: Config,
    pub policy: Arc<Policy>,
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    pub databases: BTreeMap<String, Result<Arc<Database>, String>>,
    pub users: Option<Arc<UserVerifier>>,
    pub secrets: Arc<Secrets>,
    /// The values of the secrets that sign or check something.
    pub values: Arc<BTreeMap<String, SecretString>>,
    pace: BTreeMap<String, Arc<Pace>>,
    pub loaded_at: Time,
    /// Why the files on disk are not the ones in force.
    pub error: Option<String>,
}

impl LiveConfig {
    /// Keeps from `before` what has not changed and holds state: rates, and the users' keys.
    pub fn new(
        config: Config,
        policy: Arc<Policy>,
        stored: &BTreeMap<String, SecretString>,
        tagger: &Tagger,
        before: Option<&Self>,
        now: Time,
    ) -> Result<Self, String> {
        let values = &config.with_outside_secrets(stored);
        let mut secrets = Secrets::default();
        values
            .values()
            .for_each(|value| add_secret_forms(&mut secrets, value.expose_secret()));
        let secrets = Arc::new(secrets);

        let mut upstreams = BTreeMap::new();
        for (name, upstream) in &config.upstreams {
            let upstream = Upstream::new(
                upstream.clone(),
                &config,
                values,
                secrets.clone(),
                tagger,
                before
                    .and_then(|before| before.upstreams.get(name))
                    .map(|before| &**before),
            )?;
            upstreams.insert(name.clone(), Arc::new(upstream));
        }
        let database = |secret: &String| {
            let url = values
                .get(secret)
                .ok_or_else(|| config.lacks_secret(secret))?;
            Database::new(url.expose_secret(), &config.folder)
                .map(Arc::new)
                .map_err(|why| format!("the secret `{secret}`: {why}"))
        };
        let users = match (
            &config.users,
            before.and_then(|before| before.users.as_ref()),
        ) {
            (Some(settings), Some(verifier)) if verifier.is_for(settings) => Some(verifier.clone()),
            (settings, _) => settings
                .as_ref()
                .map(UserVerifier::new)
                .transpose()?
                .map(Arc::new),
        };
        let pace = |agent: &Agent| {
            let kept = before
                .and_then(|before| before.pace.get(&agent.name))
                .filter(|pace| pace.quota == agent.rate)
                .cloned();
            kept.unwrap_or_else(|| Arc::new(Pace::new(agent.rate)))
        };
        Ok(Self {
            databases: config
                .databases
                .iter()
                .map(|(name, secret)| (name.clone(), database(secret)))
                .collect(),
            pace: config
                .directory
                .agents
                .iter()
                .map(|(name, agent)| (name.clone(), pace(agent)))
                .collect(),
            config,
            policy,
            upstreams,
            users,
            secrets,
            values: Arc::new(values.clone()),
            loaded_at: now,
            error: None,
        })
    }

    /// Every configured agent has one.
    pub fn pace(&self, agent: &str) -> Result<&Arc<Pace>, Refusal> {
        self.pace.get(agent).ok_or_else(Tool::unknown)
    }

    pub fn secret(&self, name: &str) -> Result<&str, String> {
        let value = self.values.get(name).map(ExposeSecret::expose_secret);
        value.ok_or_else(|| self.config.lacks_secret(name))
    }

    pub fn redactor<'a>(&'a self, tool: &'a Tool) -> Redactor<'a> {
        Redactor {
            rules: &tool.redaction,
            secrets: &self.secrets,
        }
    }

    /// For a stored call, whose tool may be gone.
    pub fn redactor_for(&self, tool: &str) -> Redactor<'_> {
        self.policy.tools.get(tool).map_or_else(
            || Redactor::basic(&self.secrets),
            |tool| self.redactor(tool),
        )
    }

    /// Secrets that are missing or unusable, for which calls get `unavailable`, and policy's warnings.
    pub fn problems(&self) -> Vec<String> {
        let upstreams = self.upstreams.iter().filter_map(|(name, upstream)| {
            Some(format!("upstream `{name}`: {}", upstream.problem()?))
        });
        let databases = self.databases.iter().filter_map(|(name, database)| {
            Some(format!("database `{name}`: {}", database.as_ref().err()?))
        });
        let mut problems: Vec<_> = upstreams.chain(databases).collect();
        for missing in self
            .config
            .secrets()
            .into_iter()
            .filter_map(|name| self.secret(name).err())
        {
            if !problems.iter().any(|told| told.ends_with(&missing)) {
                problems.push(missing);
            }
        }
        problems.extend(self.policy.warnings(&self.config));
        problems
    }
}
