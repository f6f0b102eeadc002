//! Starts the listeners and the worker, and stops them without cutting off a send.

pub mod certificate;
mod listener;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use hyper::body::Incoming;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

pub use listener::Listener;

use super::{agents, api};
use crate::gateway::{Gateway, StartError, Startup};

/// Beyond the slowest upstream's timeout, how long sends get to be recorded when the server stops.
const STOP_MARGIN: Duration = Duration::from_secs(10);
/// After the sends have ended, how long their replies get to reach the agents.
const REPLY_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Everything,
    NoWorker,
    /// Serves only health and metrics, at this address.
    Worker(Option<SocketAddr>),
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Other(String),
}

impl From<String> for ServerError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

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
    pub async fn start(config_path: &Path, role: Role) -> Result<Self, ServerError> {
        let listen_for =
            |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        let (hangup, stop_signals) = (
            listen_for(SignalKind::hangup())?,
            [
                listen_for(SignalKind::terminate())?,
                listen_for(SignalKind::interrupt())?,
            ],
        );
        let startup = Startup::open(config_path, role != Role::Everything).await?;
        let fixed = startup.fixed().clone();
        let certificate = fixed
            .tls
            .as_ref()
            .map(certificate::Certificate::load)
            .transpose()?;
        let tls = certificate
            .as_ref()
            .map(|certificate| certificate.acceptor())
            .transpose()?;
        let (agents, control, routes) = match role {
            Role::Worker(address) => (None, address, api::probes()),
            _ => (
                Some(fixed.agents),
                Some(fixed.control),
                api::routes().merge(crate::http::console::routes()),
            ),
        };
        let bind = |address: Option<SocketAddr>, key| {
            address
                .map(|address| Listener::bind(address, key, tls.clone()))
                .transpose()
        };
        let (agents, control) = (
            bind(agents, "listen.agents")?,
            bind(control, "listen.control")?,
        );

        let own_url = control
            .as_ref()
            .filter(|_| agents.is_some())
            .map_or(format!("http://{}", fixed.control), Listener::url);
        // Browsers make passkeys for a name, and not for an address.
        let own_url = own_url
            .replace("//127.0.0.1:", "//localhost:")
            .replace("//0.0.0.0:", "//localhost:");
        let mut background = JoinSet::new();
        let gateway = startup
            .start(own_url, role != Role::NoWorker, hangup, &mut background)
            .await?;
        let mut server = Self {
            agents_url: agents.as_ref().map(Listener::url),
            control_url: control.as_ref().map(Listener::url),
            gateway: gateway.clone(),
            background,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stop_signals,
        };

        certificate.map(|certificate| server.background.spawn(certificate.follow()));
        if let Some(listener) = control {
            let service = api::service(routes, gateway.clone());
            let answer = move |request: http::Request<Incoming>| service.clone().oneshot(request);
            server.background.spawn(listener.serve(
                answer,
                gateway.clone(),
                server.connections.clone(),
                server.stopping.clone(),
            ));
        }
        if let Some(listener) = agents {
            let shared = gateway.clone();
            let answer = move |request| {
                let gateway = shared.clone();
                async move { Ok(agents::handle(gateway, request).await) }
            };
            server.background.spawn(listener.serve(
                answer,
                gateway,
                server.connections.clone(),
                server.stopping.clone(),
            ));
        }
        Ok(server)
    }

    /// Serves until SIGTERM or SIGINT.
    pub async fn run(mut self) -> Result<(), String> {
        let [terminate, interrupt] = &mut self.stop_signals;
        let result = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            // A gateway whose worker or listener has died must not go on looking healthy.
            ended = self.background.join_next() => Err(format!("a part of the server failed: {ended:?}")),
        };
        self.stop().await;
        result
    }

    pub async fn stop(mut self) {
        let (gateway, live) = (&self.gateway, self.gateway.live_config());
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
            .unwrap_or_default();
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
