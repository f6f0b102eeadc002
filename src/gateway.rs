//! The gateway: the path that every call takes, and all the work around it. Start with `path.rs`.
//!
//! Only this layer has the store. Agents' doors come in through [`AgentAccess`], and people's through
//! [`control::Control`].

mod accounts;
mod agent_access;
mod allowance;
mod approvers;
mod as_now;
pub mod books;
mod compartment;
pub mod control;
mod counting;
mod csv_file;
pub mod customer;
mod details;
mod effort;
pub mod fact_database;
pub mod facts;
pub mod findings;
pub mod health;
pub mod jobs;
pub mod live_config;
pub mod maintenance;
mod new_call;
pub mod past_refunds;
mod path;
mod preview;
mod read;
pub mod readable;
mod refusals;
mod refused_ids;
mod reparse;
mod report;
mod resume;
pub mod rights;
mod run;
mod send;
pub mod sign_in;
pub mod slack;
mod startup;
mod steps;
mod superseded;
mod turns;
pub mod upstream;
mod view;

use std::sync::{Arc, atomic::AtomicU64};

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

pub use agent_access::{AgentAccess, Stopped};
pub use allowance::Allowance;
pub use new_call::Incoming;
pub use preview::Preview;
pub use refused_ids::RefusedIds;
pub use report::{Failure, Report};
pub use sign_in::agents::AgentTokens;
pub use startup::{OwnUrls, StartError, Startup};
pub use view::PersonView;

use self::{live_config::LiveConfig, turns::Turns};
use crate::{policy::config::Config, store::Store};

/// One for each process.
pub struct Gateway {
    store: Store,
    live: Arc<ArcSwap<LiveConfig>>,
    /// Calls run here, so that an agent that hangs up cannot cut a payment off from its record.
    tasks: TaskTracker,
    turns: Turns,
    /// Requests with an unknown token, since the count was last recorded.
    bad_tokens: AtomicU64,
    floods: parking_lot::Mutex<refusals::Floods>,
    /// Held while unknown outcomes are added up for the metrics.
    adding_up: tokio::sync::Mutex<()>,
    own_urls: OwnUrls,
}

impl Gateway {
    /// The files and secrets in force. A pass over the path keeps one version from start to end.
    pub fn live_config(&self) -> Arc<LiveConfig> {
        self.live.load_full()
    }

    pub fn public_url(&self) -> String {
        self.live
            .load()
            .config
            .public_url
            .as_ref()
            .unwrap_or(&self.own_urls.people)
            .clone()
    }

    /// Where agents reach the gateway: the address that `mcp.url` implies, or else this process's own.
    pub fn agents_url<'a>(&'a self, config: &'a Config) -> &'a str {
        let public = config.mcp.listener_url.as_deref();
        public.unwrap_or(&self.own_urls.agents)
    }

    /// The keys that verify the log, the current one first. They are public.
    pub fn verifier_keys(&self) -> Vec<String> {
        self.store.vault().verifier_keys()
    }

    /// From now on no send starts.
    pub fn begin_stopping(&self) {
        self.tasks.close();
    }

    /// Returns once the gateway is stopping and every call under way has been recorded.
    pub async fn calls_ended(&self) {
        self.tasks.wait().await;
    }

    /// Writes the records that are still queued. Returns whether all are on disk.
    pub async fn flush_records(&self) -> bool {
        self.record_counts().await;
        self.store.drain().await.is_ok()
    }
}
