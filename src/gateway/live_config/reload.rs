//! Follows the files and the secrets while the gateway runs. It polls, since file watchers miss
//! the swap of a link by which Kubernetes updates a ConfigMap.

use std::{fmt::Display, pin::pin, sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};

use tokio::{
    signal::unix::Signal,
    task::{JoinError, spawn_blocking},
    time::timeout,
};

use super::{LiveConfig, LoadError, files::Files};
use crate::{
    domain::{
        audit::{AuditEvent, GATEWAY, Line, config_summary::ConfigSummary},
        redact::Redactor,
        time::Time,
    },
    gateway::{jobs::trouble::Trouble, sign_in::holders, superseded::Superseded},
    policy::{config::Fixed, yaml::Problems},
    store::{Outage, SealedSecrets, Store, StoreError},
    system::metrics,
};

const POLL: Duration = Duration::from_millis(400);
/// How long a reload may wait for the store before the tokens and roles that it removes are stopped anyway.
const WITHDRAW_AFTER: Duration = Duration::from_secs(1);
/// How often the files are compiled again because another replica has saved a lineage meanwhile.
const MAX_LINEAGE_TRIES: usize = 16;

/// Keeps the live configuration in step with the files and the store's secrets.
pub struct Reloader {
    pub live: Arc<ArcSwap<LiveConfig>>,
    store: Store,
    fixed: Fixed,
    /// The files that were last acted on, whether or not they were good.
    tried: Files,
    /// Kept, so that files can be loaded while the store is down.
    secrets: SealedSecrets,
    /// What is left in force after a withdrawal, until the log has it.
    unrecorded: ArcSwapOption<ConfigSummary>,
}

/// Why files were not put in force.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("{0}")]
    Files(Problems),
    /// They would lose memory.
    #[error("{0}")]
    Doubt(String),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("other replicas kept loading other files meanwhile")]
    Contended,
    #[error(transparent)]
    Task(#[from] JoinError),
}

/// Makes a live configuration of the files, and has the store remember them. With none `before`, the process is
/// starting: files that would lose memory are then taken, and the writes that they affect are refused.
async fn prepare(
    files: &Files,
    store: &Store,
    secrets: &SealedSecrets,
    before: Option<&LiveConfig>,
) -> Result<LiveConfig, ReloadError> {
    for _ in 0..MAX_LINEAGE_TRIES {
        let memory = store.memory().await?;
        let files = files.clone();
        let (compiled, memory) = spawn_blocking(move || (files.compile(&memory), memory)).await?;
        let (config, policy) = compiled.map_err(ReloadError::Files)?;
        if before.is_some()
            && let Some(doubt) = policy.succession.refusal()
        {
            return Err(ReloadError::Doubt(doubt));
        }
        let tagger = &store.vault().tagger;
        let live = LiveConfig::new(
            config,
            Arc::new(policy),
            secrets,
            tagger,
            before,
            Time::now(),
        )?;
        let policy = &live.policy;
        if store
            .save_lineage(&memory, &policy.succession.lineage)
            .await?
        {
            // Their texts are stored first, since records will name them.
            store.save_config(&live.config.summary()).await?;
            store.save_policy(policy, live.config.retention).await?;
            for note in &policy.succession.notes {
                tracing::info!("{note}");
            }
            return Ok(live);
        }
    }
    Err(ReloadError::Contended)
}

impl Reloader {
    /// Puts the first version in force.
    pub async fn new(files: Files, store: Store) -> Result<Self, ReloadError> {
        let secrets = store.secrets().await?;
        let mut live = prepare(&files, &store, &secrets, None).await?;
        live.error = live.policy.succession.refusal();
        if live.error.is_some() {
            metrics::reload_failed();
        }
        store.set_surroundings(live.surroundings());
        log_problems(&live);
        Ok(Self {
            fixed: live.config.fixed.clone(),
            live: Arc::new(ArcSwap::from_pointee(live)),
            store,
            tried: files,
            unrecorded: ArcSwapOption::empty(),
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
            let with_store = async {
                self.record_withdrawal().await;
                self.follow_secrets().await
            };
            let followed = timeout(POLL * 2, with_store).await;
            trouble.check(followed.unwrap_or_else(|_| Err(Outage::Timeout.into())));
        }
    }

    async fn reload(&mut self, files: Files) {
        let before = self.live.load_full();
        let live = match self.prepare_or_withdraw(&files, &before).await {
            Ok(live) => live,
            // The same files are tried again.
            Err(error @ (ReloadError::Store(_) | ReloadError::Contended)) => {
                self.refuse(self.without_removed(&files), &error);
                return;
            }
            Err(error) => {
                let kept = self.without_removed(&files);
                self.tried = files;
                let details = vec![(
                    "error",
                    Redactor::basic(&kept.secrets).clean(&error.to_string()),
                )];
                self.refuse(kept, &error);
                self.record_withdrawal().await;
                let line = Line::new(AuditEvent::PolicyRefused, Time::now(), GATEWAY);
                if let Err(error) = self.store.record_soon(line.with(details)).await {
                    tracing::warn!("the refused reload was not recorded: {error}");
                }
                return;
            }
        };
        if self.unrecorded.load().is_some() {
            // The log must have it, and must end with what is in force.
            self.record_withdrawal().await;
            self.unrecorded.store(Some(Arc::new(live.config.summary())));
        }
        self.tried = files;
        self.forget_leavers(&before, &live).await;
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

    /// A store that hangs must not keep a removed token working. It is not stopped at once, since a rename looks like a removal.
    async fn prepare_or_withdraw(
        &self,
        files: &Files,
        before: &LiveConfig,
    ) -> Result<LiveConfig, ReloadError> {
        let mut preparing = pin!(prepare(files, &self.store, &self.secrets, Some(before)));
        if let Ok(prepared) = timeout(WITHDRAW_AFTER, &mut preparing).await {
            return prepared;
        }
        self.replace(LiveConfig {
            error: Some("the changed files are still being loaded".into()),
            ..self.without_removed(files)
        });
        preparing.await
    }

    /// What is in force, less each token, role and tool that the files no longer have, whatever becomes of the rest of them.
    fn without_removed(&self, files: &Files) -> LiveConfig {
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
            let before = kept.config.summary();
            kept.config.directory = kept.config.directory.restricted_to(&loose, &tools);
            let summary = kept.config.summary();
            if summary.hash() != before.hash() {
                for change in summary.changes_since(&before).0 {
                    tracing::warn!(
                        "withdrawn, although the changed files are not in force: {change}"
                    );
                }
                self.unrecorded.store(Some(Arc::new(summary)));
            }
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
        self.replace(live);
    }

    /// What the files take away is gone even while they are not loaded, so the log must say so.
    /// If the store does not take it, the next turn tries again.
    async fn record_withdrawal(&self) {
        let Some(summary) = self.unrecorded.load_full() else {
            return;
        };
        if let Ok(Ok(())) = timeout(POLL, self.store.save_config(&summary)).await {
            self.unrecorded.store(None);
        }
    }

    fn replace(&self, live: LiveConfig) {
        let old = self.live.swap(Arc::new(LiveConfig {
            superseded: Superseded::default(),
            ..live
        }));
        old.superseded.mark();
    }

    fn refuse(&self, kept: LiveConfig, error: &dyn Display) {
        let error = Redactor::basic(&kept.secrets).text(&error.to_string());
        if kept.error.as_ref() != Some(&error) {
            tracing::error!(
                "the changed files are refused, and the last good ones stay in force: {error}"
            );
        }
        metrics::reload_failed();
        self.replace(LiveConfig {
            error: Some(error),
            ..kept
        });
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
                    config_hash: old.config_hash.clone(),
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
