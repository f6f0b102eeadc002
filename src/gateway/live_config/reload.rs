//! Follows the files and the secrets while the gateway runs. It polls, since file watchers miss
//! the swap of a link by which Kubernetes updates a ConfigMap.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use secrecy::{ExposeSecret, SecretString};
use tokio::{signal::unix::Signal, task::spawn_blocking};

use super::LiveConfig;
use crate::{
    domain::{
        audit::{GATEWAY, Line},
        redact::Redactor,
    },
    policy::{
        self, Policy,
        config::{Config, Fixed},
        yaml::{Problems, Source},
    },
    store::Store,
    system::{clock, metrics},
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
        let mut policy_folder = before
            .map(|files| files.policy_folder.clone())
            .unwrap_or_default();
        let mut ca_files = before
            .map(|files| files.ca_files.clone())
            .unwrap_or_default();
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

    pub fn load(path: &Path) -> Result<(Self, Config, Policy), Problems> {
        let files = Self::read(path, None);
        files
            .compile()
            .map(|(config, policy)| (files, config, policy))
    }

    fn compile(&self) -> Result<(Config, Policy), Problems> {
        let config = Config::parse(&self.config.clone()?, &self.path)?;
        Policy::compile(&config, &self.policies.clone()?).map(|policy| (config, policy))
    }

    fn same(&self, other: &Self) -> bool {
        fn text<T>(result: &Result<T, Problems>) -> Result<&T, String> {
            result.as_ref().map_err(Problems::to_string)
        }
        text(&self.config) == text(&other.config)
            && text(&self.policies) == text(&other.policies)
            && self.roots == other.roots
    }
}

pub struct Reloader {
    pub live: Arc<ArcSwap<LiveConfig>>,
    store: Store,
    fixed: Fixed,
    /// The files that were last acted on, whether or not they were good.
    tried: Files,
    secrets: BTreeMap<String, SecretString>,
}

impl Reloader {
    pub async fn new(
        files: Files,
        config: Config,
        policy: Policy,
        store: Store,
    ) -> Result<Self, String> {
        let secrets = store.secrets().await.map_err(|error| error.to_string())?;
        let live = LiveConfig::new(
            config,
            Arc::new(policy),
            &secrets,
            &store.vault().tagger,
            None,
            clock::now(),
        )?;
        store
            .save_policy(&live.policy.hash, &live.policy.bundle)
            .await
            .map_err(|error| error.to_string())?;
        store.notify(live.config.notify.clone());
        live.problems()
            .iter()
            .for_each(|problem| tracing::warn!("{problem}"));
        Ok(Self {
            fixed: live.config.fixed.clone(),
            live: Arc::new(ArcSwap::from_pointee(live)),
            store,
            tried: files,
            secrets,
        })
    }

    pub async fn run(mut self, mut hangup: Signal) {
        let mut seen = self.tried.clone();
        loop {
            let forced = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            let before = seen.clone();
            let Ok(read) = spawn_blocking(move || Files::read(&before.path, Some(&before))).await
            else {
                continue;
            };
            // A save in several steps must not be caught halfway.
            let is_stable = read.same(&seen);
            seen = read;
            if forced || (is_stable && !seen.same(&self.tried)) {
                self.reload(seen.clone()).await;
            }
            // A store that hangs must not hold up the files, through which tokens are withdrawn.
            tokio::time::timeout(POLL * 2, self.follow_secrets())
                .await
                .ok();
        }
    }

    async fn reload(&mut self, files: Files) {
        let reading = files.clone();
        let compiled = spawn_blocking(move || reading.compile())
            .await
            .map_err(|error| error.to_string());
        let built = compiled
            .and_then(|compiled| compiled.map_err(|problems| problems.to_string()))
            .and_then(|(config, policy)| {
                LiveConfig::new(
                    config,
                    Arc::new(policy),
                    &self.secrets,
                    &self.store.vault().tagger,
                    Some(&self.live.load()),
                    clock::now(),
                )
            });
        // What was withdrawn stops working at once, whatever becomes of the rest.
        let mut kept = LiveConfig::clone(&self.live.load());
        if let Ok(Ok(loose)) = files
            .config
            .as_ref()
            .map(|source| source.parse::<serde_json::Value>())
            && ["agents", "people"]
                .iter()
                .any(|section| loose.get(section).is_some())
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
        match built {
            // Its text is stored first, since records will name it.
            Ok(live) => match self
                .store
                .save_policy(&live.policy.hash, &live.policy.bundle)
                .await
            {
                Ok(()) => {
                    self.tried = files;
                    self.forget_leavers(&kept, &live).await;
                    self.install(live);
                }
                Err(error) => self.refuse(kept, error.to_string()),
            },
            Err(error) => {
                self.tried = files;
                let details = vec![("error", Redactor::basic(&kept.secrets).clean(&error))];
                self.refuse(kept, error);
                if let Ok(slot) = self.store.record_slot().await {
                    slot.write(Line::new("policy.refused", clock::now(), GATEWAY).with(details))
                        .await
                        .ok();
                }
            }
        }
    }

    /// Or whoever is next given a leaver's name would share it with the leaver's passkeys.
    async fn forget_leavers(&self, before: &LiveConfig, now: &LiveConfig) {
        for name in before
            .config
            .directory
            .people
            .keys()
            .filter(|name| !now.config.directory.people.contains_key(*name))
        {
            if let Err(error) = self.store.remove_passkeys(name, GATEWAY).await {
                tracing::error!("run `tillkeeper passkey remove {name}`: {error}");
            }
        }
    }

    fn install(&self, live: LiveConfig) {
        if live.config.fixed != self.fixed {
            tracing::warn!(
                "`listen`, `store`, `key_file`, `egress` and the paths under `tls` change only when the server is restarted"
            );
        }
        live.problems()
            .iter()
            .for_each(|problem| tracing::warn!("{problem}"));
        let policy = live.policy.clone();
        metrics::reload_failed(false);
        self.store.notify(live.config.notify.clone());
        self.live.store(Arc::new(live));
        tracing::info!(policy = policy.hash, "loaded the configuration and policy");
    }

    fn refuse(&self, kept: LiveConfig, error: String) {
        let error = Redactor::basic(&kept.secrets).text(&error);
        if kept.error.as_ref() != Some(&error) {
            tracing::error!(
                "the changed files are refused, and the last good ones stay in force: {error}"
            );
        }
        metrics::reload_failed(true);
        self.live.store(Arc::new(LiveConfig {
            error: Some(error),
            ..kept
        }));
    }

    async fn follow_secrets(&mut self) {
        let Ok(secrets) = self.store.secrets().await else {
            return;
        };
        fn plain(
            secrets: &BTreeMap<String, SecretString>,
        ) -> impl Iterator<Item = (&String, &str)> {
            secrets
                .iter()
                .map(|(name, value)| (name, value.expose_secret()))
        }
        let old = self.live.load_full();
        if plain(&old.config.with_outside_secrets(&secrets)).eq(plain(&old.values)) {
            return self.secrets = secrets;
        }
        match LiveConfig::new(
            old.config.clone(),
            old.policy.clone(),
            &secrets,
            &self.store.vault().tagger,
            Some(&old),
            old.loaded_at,
        ) {
            Ok(live) => {
                live.problems()
                    .iter()
                    .for_each(|problem| tracing::warn!("{problem}"));
                self.live.store(Arc::new(LiveConfig {
                    error: old.error.clone(),
                    ..live
                }));
                self.secrets = secrets;
                tracing::info!("loaded the changed secrets");
            }
            Err(error) => self.refuse(LiveConfig::clone(&old), error),
        }
    }
}
