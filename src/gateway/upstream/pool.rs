//! Connections to one upstream. A ready-made client would hide the moment of the first byte, and with it
//! the difference between "not sent" and "unknown".

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use parking_lot::Mutex;
use tower::ServiceExt;

use crate::system::net;

const IDLE_CONNECTIONS: usize = 256;
const HEADER_BYTES: usize = 128 << 10;

/// The idle connections to one upstream, and what it takes to open another.
pub(super) struct Pool {
    uri: Uri,
    tls: rustls::ClientConfig,
    /// Oldest first.
    idle: Mutex<VecDeque<(SendRequest<Full<Bytes>>, Instant)>>,
}

/// An HTTP/1.1 connection that is ready for one request.
pub(super) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    /// Whether it has been idle in the pool, in which time the server may have closed it.
    pub reused: bool,
}

/// Why a connection could not be opened, with each cause down to the system's.
#[derive(Debug, thiserror::Error)]
#[error("{}", net::describe(&**cause))]
pub struct ConnectError {
    cause: Box<dyn std::error::Error + Send + Sync>,
}

impl Pool {
    pub fn new(uri: Uri, tls: rustls::ClientConfig) -> Self {
        Self {
            uri,
            tls,
            idle: Mutex::default(),
        }
    }

    /// A connection that has been idle for less than `max`, or else a new one.
    pub async fn take(&self, max: Duration) -> Result<Connection, ConnectError> {
        let newest = || {
            self.idle
                .lock()
                .pop_back_if(|(_, since)| since.elapsed() < max)
        };
        while let Some((mut sender, _)) = newest() {
            if sender.ready().await.is_ok() {
                return Ok(Connection {
                    sender,
                    reused: true,
                });
            }
        }
        // Boxed, so that the usual path's future stays small.
        Box::pin(self.connect()).await
    }

    async fn connect(&self) -> Result<Connection, ConnectError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let secure = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls.clone())
            .https_or_http()
            .enable_http1();
        let stream = match self.uri.host().and_then(net::proxy_for) {
            Some(proxy) => {
                secure
                    .wrap_connector(Tunnel::new(proxy.clone(), tcp))
                    .oneshot(self.uri.clone())
                    .await
            }
            None => secure.wrap_connector(tcp).oneshot(self.uri.clone()).await,
        };
        let stream = stream.map_err(|cause| ConnectError { cause })?;
        let handshake = http1::Builder::new()
            .max_buf_size(HEADER_BYTES)
            .handshake(stream)
            .await;
        let (sender, connection) = handshake.map_err(|error| ConnectError {
            cause: error.into(),
        })?;
        tokio::spawn(connection);
        Ok(Connection {
            sender,
            reused: false,
        })
    }

    /// Keeps a connection for later, and closes those that are too many or too old.
    pub fn put_back(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        idle.push_back((connection.sender, now));
        while idle.len() > IDLE_CONNECTIONS
            || idle
                .front()
                .is_some_and(|(_, since)| now - *since > super::READ_IDLE)
        {
            idle.pop_front();
        }
    }
}
