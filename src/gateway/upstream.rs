//! The only code that keeps a provider's credential, attaches it, or sends to a provider.
//!
//! A write needs a [`Clearance`] and a read a [`ReadPermit`]. `credential.rs` makes the headers, and `web.rs` attaches them.

mod credential;
mod mcp;
mod pool;
mod reply;
mod web;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use secrecy::SecretString;

pub use reply::Reply;

use self::{
    credential::Credentials,
    web::{Outgoing, Web},
};
use crate::{
    domain::{
        call::{Inputs, Request, Tagger},
        redact::Secrets,
    },
    policy::{
        ReadPermit,
        admit::SendTerms,
        config::{KeyPlace, UpstreamConfig, file::Protocol},
    },
    store::Clearance,
    system::faults,
};

const READ_IDLE: Duration = Duration::from_secs(30);
/// Time to record the answer before the lease ends.
const LEASE_MARGIN: Duration = Duration::from_secs(3);

pub struct Upstream {
    pub config: Arc<UpstreamConfig>,
    credentials: Arc<Credentials>,
    link: Link,
}

enum Link {
    Web(Box<Web>),
    Mcp(Arc<mcp::Server>),
}

pub enum Exchange {
    /// No byte of the request left.
    NotSent(String),
    Answered(Reply),
    /// The request may have arrived.
    Unknown(String),
}

impl Upstream {
    /// A local MCP server goes on running from `before`, unless its command or its secrets have changed.
    pub fn new(
        config: Arc<UpstreamConfig>,
        whole: &crate::policy::config::Config,
        values: &BTreeMap<String, SecretString>,
        secrets: Arc<Secrets>,
        tagger: &Tagger,
        before: Option<&Self>,
    ) -> Result<Self, String> {
        let missing = config
            .auth
            .secrets()
            .into_iter()
            .find(|name| !values.contains_key(*name))
            .map(|name| whole.lacks_secret(name));
        let (credentials, response_bytes) = (
            Arc::new(Credentials::new(&config, values, missing, secrets, tagger)?),
            whole.bounds.response_bytes,
        );
        let same = |before: &&Self| {
            (
                &before.config.command,
                &before.config.auth,
                before.credentials.fingerprint,
            ) == (&config.command, &config.auth, credentials.fingerprint)
        };
        let link = match (
            config.protocol,
            before.filter(same).map(|before| &before.link),
        ) {
            (Protocol::Http, _) => Link::Web(Box::new(Web::new(
                &config,
                credentials.clone(),
                response_bytes,
            )?)),
            (Protocol::Mcp, before) => {
                let running = if let Some(Link::Mcp(server)) = before {
                    Some(&**server)
                } else {
                    None
                };
                Link::Mcp(mcp::Server::new(
                    config.clone(),
                    credentials.clone(),
                    response_bytes,
                    running,
                )?)
            }
        };
        Ok(Self {
            config,
            credentials,
            link,
        })
    }

    /// Why no call can be sent, if a secret is missing or unusable.
    pub fn problem(&self) -> Option<&str> {
        self.credentials.problem()
    }

    /// Whether a call could be sent now. It makes none.
    pub async fn reach(&self) -> Result<(), String> {
        let reach = async {
            match &self.link {
                Link::Web(web) => web.reach().await,
                Link::Mcp(server) => server.reach().await,
            }
        };
        tokio::time::timeout(self.config.timeout, reach)
            .await
            .unwrap_or(Err("no connection in time".into()))
    }

    pub fn terms(&self, method: &str, inputs: &Inputs) -> SendTerms {
        let keyed =
            self.config
                .idempotency_for(method)
                .filter(|idempotency| match &idempotency.place {
                    KeyPlace::Header(_) => true,
                    place => place
                        .in_args(&inputs.args)
                        .is_some_and(|key| !key.is_empty()),
                });
        SendTerms {
            attempt: rand::random(),
            url: self.config.url.clone(),
            lease: Clearance::VALID_FOR + self.config.timeout + LEASE_MARGIN,
            resend_for: keyed.map(|idempotency| idempotency.kept / 2),
            credential: self.credentials.fingerprint,
        }
    }

    fn outgoing<'r>(&self, request: &'r Request) -> Outgoing<'r> {
        let end_by = Instant::now() + self.config.timeout;
        Outgoing {
            request,
            key: None,
            awaits: None,
            start_by: end_by,
            end_by,
        }
    }

    /// Sends the request that a clearance was given for, once.
    #[tracing::instrument(target = "traces", skip_all, fields(otel.kind = "client", upstream = self.config.name, call = %clearance.call().id))]
    pub async fn send(&self, clearance: Clearance, request: &Request) -> Exchange {
        let call = clearance.call();
        if call.request_sha256 != request.sha256() || call.url != self.config.url {
            return Exchange::NotSent("the request is not the one that was cleared".into());
        }
        let key = match self
            .config
            .idempotency_for(&request.method)
            .map(|idempotency| &idempotency.place)
        {
            Some(KeyPlace::Header(name)) => {
                call.upstream_key.as_deref().map(|key| (name.as_str(), key))
            }
            _ => None,
        };
        faults::step("send.cleared");
        let outgoing = Outgoing {
            key,
            start_by: clearance.deadline(),
            ..self.outgoing(request)
        };
        let exchange = match &self.link {
            Link::Web(web) => web.write(outgoing).await,
            Link::Mcp(server) => Box::pin(server.write(outgoing)).await,
        };
        faults::step("send.answered");
        exchange
    }

    /// Sends a request that changes nothing, and tries once more if its connection had been closed.
    pub async fn read(&self, permit: &ReadPermit) -> Exchange {
        let request = permit.request();
        match &self.link {
            Link::Web(web) => web.read(self.outgoing(request)).await,
            Link::Mcp(server) => Box::pin(server.read(self.outgoing(request))).await,
        }
    }
}
