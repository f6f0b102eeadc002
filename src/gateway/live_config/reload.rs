//! Follows the files and the secrets while the gateway runs. It polls, since file watchers miss
//! the swap of a link by which Kubernetes updates a ConfigMap.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;

use tokio::{
    signal::unix::Signal,
    task::{JoinError, spawn_blocking},
    time::timeout,
};

use super::{LiveConfig, LoadError};
use crate::{
    domain::{
        audit::{AuditEvent, GATEWAY, Line},
        redact::Redactor,
        time::Time,
    },
    gateway::{jobs::trouble::Trouble, sign_in::holders},
    policy::{
        self, Policy,
        config::{Config, Fixed},
        yaml::{Problems, Source},
    },
    store::{Outage, SealedSecrets, Store, StoreError},
    system::metrics,
};

const POLL: Duration = Duration::from_millis(400);

/// The files as they were read at one moment.
#[derive(Clone)]
pub struct Files {
    path: PathBuf,
    config: Result<Arc<Source>, Problems>,
    policies: Result<Vec<Arc<Source>>, Problems>,
    /// Where the last configuration that could be parsed keeps its policy and its root certificates.
    policy_folder: PathBuf,
    ca_files: Vec<PathBuf>,
    /// The content of each of `ca_files`. It is only compared, so that a replaced one causes a reload.
    roots: Vec<Option<Vec<u8>>>,
}

impl Files {
    /// `before` spares parsing a configuration that has not changed.
    fn read(path: &Path, before: Option<&Self>) -> Self {
        let config = Config::read(path);
        let mut policy_folder = PathBuf::new();
        let mut ca_files = Vec::new();
        if let Some(before) = before {
            policy_folder = before.policy_folder.clone();
            ca_files = before.ca_files.clone();
        }
        if let Ok(source) = &config
            && before.is_none_or(|files| files.config.as_ref().ok() != Some(source))
            && let Ok(parsed) = Config::parse(source, path)
        {
            ca_files = parsed.ca_files();
            policy_folder = parsed.policies;
        }
        Self {
            path: path.into(),
            config,
            policies: policy::read_folder(&policy_folder).map_err(Problems::from),
            roots: ca_files
                .iter()
                .map(|file| std::fs::read(file).ok())
                .collect(),
            policy_folder,
            ca_files,
        }
    }

    /// Reads and compiles the configuration at `path`, and the policy that it names.
    pub fn load(path: &Path) -> Result<(Self, Config, Policy), Problems> {
        let files = Self::read(path, None);
        let (config, policy) = files.compile()?;
        Ok((files, config, policy))
    }

    fn compile(&self) -> Result<(Config, Policy), Problems> {
        let config = Config::parse(&self.config.clone()?, &self.path)?;
        let policy = Policy::compile(&config, &self.policies.clone()?)?;
        Ok((config, policy))
    }

    fn same(&self, other: &Self) -> bool {
        same_reading(&self.config, &other.config)
            && same_reading(&self.policies, &other.policies)
            && self.roots == other.roots
    }
}

/// Whether two reads gave the same content, or failed in the same words.
fn same_reading<T: PartialEq>(one: &Result<T, Problems>, other: &Result<T, Problems>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one == other,
        (Err(one), Err(other)) => one.to_string() == other.to_string(),
        _ => false,
    }
}

/// Keeps the live configuration in step with the files and the store's secrets.
pub struct Reloader {
    pub live: Arc<ArcSwap<LiveConfig>>,
    store: Store,
    fixed: Fixed,
    /// The files that were last acted on, whether or not they were good.
    tried: Files,
    /// Kept, so that files can be loaded while the store is down.
    secrets: SealedSecrets,
}

/// Why changed files were not put in force.
#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error("{0}")]
    Files(Problems),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl Reloader {
    /// Puts the first version in force.
    pub async fn new(
        files: Files,
        config: Config,
        policy: Policy,
        store: Store,
    ) -> Result<Self, LoadError> {
        let secrets = store.secrets().await?;
        let live = LiveConfig::new(
            config,
            Arc::new(policy),
            &secrets,
            &store.vault().tagger,
            None,
            Time::now(),
        )?;
        store
            .save_policy(&live.policy.hash, &live.policy.bundle)
            .await?;
        store.set_surroundings(live.surroundings());
        log_problems(&live);
        Ok(Self {
            fixed: live.config.fixed.clone(),
            live: Arc::new(ArcSwap::from_pointee(live)),
            store,
            tried: files,
            secrets,
        })
    }

    /// Polls for changes for as long as the gateway runs. SIGHUP forces a reload.
    pub async fn run(mut self, mut hangup: Signal) {
        let mut trouble = Trouble::new("reading the secrets");
        let mut seen = self.tried.clone();
        loop {
            let is_forced = timeout(POLL, hangup.recv()).await.is_ok();
            let before = seen.clone();
            let read = match spawn_blocking(move || Files::read(&before.path, Some(&before))).await
            {
                Ok(read) => read,
                Err(error) => {
                    tracing::error!("cannot read the files: {error}");
                    continue;
                }
            };
            // A save in several steps must not be caught halfway.
            let is_stable = read.same(&seen);
            seen = read;
            if is_forced || (is_stable && !seen.same(&self.tried)) {
                self.reload(seen.clone()).await;
            }
            // A store that hangs must not delay the files, through which tokens are withdrawn.
            let followed = timeout(POLL * 2, self.follow_secrets()).await;
            trouble.check(followed.unwrap_or_else(|_| Err(Outage::Timeout.into())));
        }
    }

    async fn reload(&mut self, files: Files) {
        let built = self.build(files.clone()).await;
        let kept = self.withdraw_removed(&files);
        let live = match built {
            Ok(live) => live,
            Err(error) => {
                self.tried = files;
                let details = vec![(
                    "error",
                    Redactor::basic(&kept.secrets).clean(&error.to_string()),
                )];
                self.refuse(kept, &error);
                let line = Line::new(AuditEvent::PolicyRefused, Time::now(), GATEWAY);
                if let Err(error) = self.store.record_soon(line.with(details)).await {
                    tracing::warn!("the refused reload was not recorded: {error}");
                }
                return;
            }
        };
        // Its text is stored first, since records will name it. If that fails, the same files are tried again.
        if let Err(error) = self
            .store
            .save_policy(&live.policy.hash, &live.policy.bundle)
            .await
        {
            self.refuse(kept, &error);
            return;
        }
        self.tried = files;
        self.forget_leavers(&kept, &live).await;
        if live.config.fixed != self.fixed {
            tracing::warn!(
                "`listen`, `store`, `key_file`, `egress` and the paths under `tls` change only when the server is restarted"
            );
        }
        metrics::reload_succeeded();
        let policy = live.policy.clone();
        self.install(live);
        tracing::info!(policy = policy.hash, "loaded the configuration and policy");
    }

    async fn build(&self, files: Files) -> Result<LiveConfig, ReloadError> {
        let (config, policy) = spawn_blocking(move || files.compile())
            .await?
            .map_err(ReloadError::Files)?;
        let tagger = &self.store.vault().tagger;
        Ok(LiveConfig::new(
            config,
            Arc::new(policy),
            &self.secrets,
            tagger,
            Some(&self.live.load()),
            Time::now(),
        )?)
    }

    /// Stops each token, role and tool that the files no longer have, whatever becomes of the rest of them.
    /// Returns what is now in force.
    fn withdraw_removed(&self, files: &Files) -> LiveConfig {
        let mut kept = LiveConfig::clone(&self.live.load());
        if let Ok(source) = &files.config
            && let Ok(loose) = source.parse::<serde_json::Value>()
            && (loose.get("agents").is_some() || loose.get("people").is_some())
        {
            let tools: Vec<_> = kept
                .policy
                .tools
                .values()
                .map(|tool| (&*tool.name, &*tool.action))
                .collect();
            kept.config.directory = kept.config.directory.restricted_to(&loose, &tools);
            self.live.store(Arc::new(kept.clone()));
        }
        kept
    }

    /// Removes leavers' passkeys, which would otherwise work for whoever is next given the same name.
    async fn forget_leavers(&self, before: &LiveConfig, now: &LiveConfig) {
        let people = before.config.directory.people.keys();
        for name in people.filter(|name| !now.config.directory.people.contains_key(*name)) {
            if let Err(error) = holders::remove_passkeys(&self.store, name, GATEWAY).await {
                tracing::error!("run `tillkeeper passkey remove {name}`: {error}");
            }
        }
    }

    fn install(&self, live: LiveConfig) {
        log_problems(&live);
        self.store.set_surroundings(live.surroundings());
        self.live.store(Arc::new(live));
    }

    fn refuse(&self, kept: LiveConfig, error: &dyn Display) {
        let error = Redactor::basic(&kept.secrets).text(&error.to_string());
        if kept.error.as_ref() != Some(&error) {
            tracing::error!(
                "the changed files are refused, and the last good ones stay in force: {error}"
            );
        }
        metrics::reload_failed();
        self.live.store(Arc::new(LiveConfig {
            error: Some(error),
            ..kept
        }));
    }

    async fn follow_secrets(&mut self) -> Result<(), StoreError> {
        let secrets = self.store.secrets().await?;
        let old = self.live.load_full();
        let tagger = &self.store.vault().tagger;
        if old.has_secrets(&secrets, tagger)? {
            self.secrets = secrets;
            return Ok(());
        }
        match LiveConfig::new(
            old.config.clone(),
            old.policy.clone(),
            &secrets,
            tagger,
            Some(&old),
            old.loaded_at,
        ) {
            Ok(live) => {
                self.install(LiveConfig {
                    error: old.error.clone(),
                    ..live
                });
                self.secrets = secrets;
                tracing::info!("loaded the changed secrets");
            }
            Err(error) => self.refuse(LiveConfig::clone(&old), &error),
        }
        Ok(())
    }
}

fn log_problems(live: &LiveConfig) {
    for problem in live.problems() {
        tracing::warn!("{problem}");
    }
}
