//! Starts the listeners and the worker, and stops them without cutting off a send.

pub mod certificate;
mod connections;
mod counted;
mod listener;

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::{JoinError, JoinSet},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

pub use listener::Listener;

use self::{
    certificate::{Certificate, CertificateError},
    connections::Audience,
    listener::BindError,
};
use super::{agents, api, common::RequestBody, console};
use crate::{
    gateway::{Gateway, OwnUrls, StartError, Startup},
    policy::config::Fixed,
    system::files,
};

/// Beyond the slowest upstream's timeout, how long sends get to be recorded when the server stops.
const STOP_MARGIN: Duration = Duration::from_secs(10);
/// After the sends have ended, how long their replies get to reach the agents.
const REPLY_GRACE: Duration = Duration::from_secs(2);

/// Both listeners' connections, one to an upstream for each request under way, and the rest.
const WANTED_FILES: u64 = 16_384;

/// Which parts of the gateway one process runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Everything,
    NoWorker,
    /// Serves only health and metrics, at this address.
    Worker(Option<SocketAddr>),
}

/// Why the server could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Bind(#[from] BindError),
    /// Carries how the part's task ended.
    #[error("a part of the server failed: {0:?}")]
    PartEnded(Option<Result<(), JoinError>>),
}

/// A running gateway, with its listeners and background work.
pub struct Server {
    pub agents_url: Option<String>,
    pub control_url: Option<String>,
    gateway: Arc<Gateway>,
    background: JoinSet<()>,
    connections: TaskTracker,
    stopping: CancellationToken,
    stop_signals: [Signal; 2],
}

impl Server {
    /// Binds the listeners that `role` needs, opens the store, and begins to serve.
    pub async fn start(config_path: &Path, role: Role) -> Result<Self, ServerError> {
        let listen_for = |kind| signal(kind).map_err(ServerError::Signals);
        let hangup = listen_for(SignalKind::hangup())?;
        let stop_signals = [
            listen_for(SignalKind::terminate())?,
            listen_for(SignalKind::interrupt())?,
        ];
        allow_many_files();
        let startup = Startup::load(config_path, role != Role::Everything)?;
        let fixed = startup.fixed().clone();
        let certificate = match &fixed.tls {
            Some(files) => Some(Certificate::load(files)?),
            None => None,
        };
        let listeners = Listeners::bind(&fixed, role, certificate.as_ref())?;
        let own_urls = OwnUrls {
            people: listeners.own_url(&fixed),
            agents: listeners
                .agents
                .as_ref()
                .map(Listener::url)
                .unwrap_or_default(),
        };
        let Listeners { agents, control } = listeners;

        let mut background = JoinSet::new();
        let gateway = startup
            .start(own_urls, role != Role::NoWorker, hangup, &mut background)
            .await?;
        let mut server = Self {
            agents_url: agents.as_ref().map(Listener::url),
            control_url: control.as_ref().map(Listener::url),
            gateway,
            background,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stop_signals,
        };

        if let Some(certificate) = certificate {
            server.background.spawn(certificate.follow());
        }
        if let Some(listener) = control {
            server.serve_control(listener, role);
        }
        if let Some(listener) = agents {
            server.serve_agents(listener);
        }
        Ok(server)
    }

    fn serve_control(&mut self, listener: Listener, role: Role) {
        let routes = match role {
            Role::Worker(_) => api::probes().fallback(api::no_route),
            Role::Everything | Role::NoWorker => api::routes().merge(console::routes()),
        };
        let service = api::service(routes, self.gateway.clone());
        let handler = move |request: http::Request<RequestBody>| service.clone().oneshot(request);
        self.background.spawn(listener.serve(
            Audience::People,
            handler,
            self.gateway.clone(),
            self.connections.clone(),
            self.stopping.clone(),
        ));
    }

    fn serve_agents(&mut self, listener: Listener) {
        let gateway = self.gateway.clone();
        let handler = move |request| {
            let gateway = gateway.clone();
            async move { Ok(agents::handle(gateway, request).await) }
        };
        self.background.spawn(listener.serve(
            Audience::Agents,
            handler,
            self.gateway.clone(),
            self.connections.clone(),
            self.stopping.clone(),
        ));
    }

    /// Serves until SIGTERM or SIGINT.
    pub async fn run(mut self) -> Result<(), ServerError> {
        let [terminate, interrupt] = &mut self.stop_signals;
        let result = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            // A gateway whose worker or listener has died must not go on looking healthy.
            ended = self.background.join_next() => Err(ServerError::PartEnded(ended)),
        };
        self.stop().await;
        result
    }

    /// Takes no more calls, and waits for those under way to be sent and recorded.
    pub async fn stop(mut self) {
        let gateway = &self.gateway;
        let live = gateway.live_config();
        gateway.begin_stopping();
        tracing::info!("stopping, after the calls that are under way");
        self.background.shutdown().await;
        self.stopping.cancel();
        self.connections.close();
        let slowest = live
            .config
            .upstreams
            .values()
            .map(|upstream| upstream.timeout)
            .max()
            .unwrap_or(Duration::ZERO);
        let finish = async {
            gateway.calls_ended().await;
            timeout(REPLY_GRACE, self.connections.wait()).await.ok();
            gateway.calls_ended().await;
            gateway.flush_records().await
        };
        if !matches!(timeout(slowest + STOP_MARGIN, finish).await, Ok(true)) {
            tracing::warn!(
                "stopped before everything was recorded; sends that were under way will show as unknown"
            );
        }
    }
}

fn allow_many_files() {
    match files::raise_open_limit(WANTED_FILES) {
        Ok(limit) if limit >= WANTED_FILES => {}
        Ok(limit) => tracing::warn!(
            "the system lets this process open only {limit} files, so a flood of connections could use them up; raise the hard limit to {WANTED_FILES}"
        ),
        Err(error) => tracing::warn!("cannot raise the limit on open files: {error}"),
    }
}

/// The sockets of one process. A worker has none for agents, and may have none at all.
struct Listeners {
    agents: Option<Listener>,
    control: Option<Listener>,
}

impl Listeners {
    fn bind(
        fixed: &Fixed,
        role: Role,
        certificate: Option<&Arc<Certificate>>,
    ) -> Result<Self, ServerError> {
        let tls = certificate.map(Certificate::acceptor).transpose()?;
        let bind_control = |address| Listener::bind(address, "listen.control", tls.clone());
        Ok(match role {
            Role::Worker(address) => Self {
                agents: None,
                control: address.map(bind_control).transpose()?,
            },
            Role::Everything | Role::NoWorker => Self {
                agents: Some(Listener::bind(fixed.agents, "listen.agents", tls.clone())?),
                control: Some(bind_control(fixed.control)?),
            },
        })
    }

    /// Where people find the console, if `public_url` is not set. A worker has none, so it names the configured one.
    fn own_url(&self, fixed: &Fixed) -> String {
        let url = match &self.control {
            Some(control) if self.agents.is_some() => control.url(),
            _ => format!("http://{}", fixed.control),
        };
        // Browsers make passkeys for a name, and not for an address.
        url.replace("//127.0.0.1:", "//localhost:")
            .replace("//0.0.0.0:", "//localhost:")
    }
}
