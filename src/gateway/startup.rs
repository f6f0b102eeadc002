//! Brings a gateway up, in two steps, so that a server that cannot listen stops before it upgrades the store.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicU64},
};

use tokio::{signal::unix::Signal, task::JoinSet};
use tokio_util::task::TaskTracker;

use super::{
    Gateway, jobs,
    live_config::{
        files::Files,
        reload::{ReloadError, Reloader},
    },
    turns::Turns,
};
use crate::{
    policy::{
        config::{Config, Fixed, StoreAddress},
        yaml::Problems,
    },
    store::{Opening, Store, StoreError},
    system::net,
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}", .0.render())]
    Files(Problems),
    #[error(
        "SQLite takes one process, so run plain `tillkeeper serve`; a separate worker needs PostgreSQL"
    )]
    SplitOnSqlite,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Load(#[from] ReloadError),
}

/// Where this process listens, for when the configuration gives no public address.
pub struct OwnUrls {
    pub people: String,
    pub agents: String,
}

/// The files are loaded. The store is not yet open.
pub struct Startup {
    files: Files,
    config: Config,
}

impl Startup {
    /// `is_split` says that the listeners and the worker run in different processes.
    pub fn load(config_path: &Path, is_split: bool) -> Result<Self, StartError> {
        let (files, config) = Files::load(config_path).map_err(StartError::Files)?;
        net::use_egress(config.fixed.egress.as_ref());
        if is_split && matches!(config.fixed.store, StoreAddress::Sqlite(_)) {
            return Err(StartError::SplitOnSqlite);
        }
        // A second server would otherwise be told only that its address is in use.
        Store::check_for_server(&config)?;
        Ok(Self { files, config })
    }

    pub fn fixed(&self) -> &Fixed {
        &self.config.fixed
    }

    /// Opens the store, and starts the gateway. Its jobs, and the reloading of its files, run in `background`.
    pub async fn start(
        self,
        own_urls: OwnUrls,
        is_worker: bool,
        hangup: Signal,
        background: &mut JoinSet<()>,
    ) -> Result<Arc<Gateway>, StartError> {
        let store = Store::open(&self.config, Opening::Server).await?;
        let reloader = Reloader::new(self.files, store.clone()).await?;
        let gateway = Arc::new(Gateway {
            store,
            live: reloader.live.clone(),
            tasks: TaskTracker::new(),
            turns: Turns::default(),
            bad_tokens: AtomicU64::new(0),
            floods: parking_lot::Mutex::default(),
            adding_up: tokio::sync::Mutex::default(),
            own_urls,
        });
        jobs::recover(&gateway).await?;
        background.spawn(reloader.run(hangup));
        jobs::spawn(&gateway, is_worker, background);
        Ok(gateway)
    }
}
