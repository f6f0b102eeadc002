//! Accepts connections, over TLS or not, for HTTP/1.1 and HTTP/2, and gets rid of those that dawdle.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use hyper::{
    body::{Body, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{gateway::Gateway, policy::config::Bounds};

const MAX_CONNECTIONS: usize = 4096;
const BACKLOG: u32 = 4096;
const STREAMS_PER_CONNECTION: u32 = 256;
const MAX_HEADERS: usize = 100;
/// A connection with no request for this long is closed. That also ends a client that never reads its reply.
const IDLE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// A bound socket, which serves HTTP once [`Listener::serve`] runs.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

/// Why an address could not be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}; stop what is using it, or change `{key}`")]
pub struct BindError {
    address: SocketAddr,
    key: String,
    error: io::Error,
}

/// What one connection is doing.
#[derive(Default)]
struct Activity {
    started: AtomicU64,
    under_way: AtomicUsize,
    evicted: CancellationToken,
}

impl Activity {
    /// Counts a request as under way, until the result is dropped.
    fn start_request(self: &Arc<Self>) -> UnderWay {
        self.started.fetch_add(1, Ordering::Relaxed);
        self.under_way.fetch_add(1, Ordering::Relaxed);
        UnderWay(self.clone())
    }

    /// Returns once the connection has made no first request within `check_every`, or has been idle for [`IDLE`].
    async fn gone_quiet(&self, check_every: Duration) {
        let mut seen = 0;
        let mut quiet_since = Instant::now();
        loop {
            sleep(check_every).await;
            let started = self.started.load(Ordering::Relaxed);
            if started != seen || self.under_way.load(Ordering::Relaxed) > 0 {
                seen = started;
                quiet_since = Instant::now();
            } else if started == 0 || quiet_since.elapsed() >= IDLE {
                return;
            }
        }
    }
}

/// A request that is being served.
struct UnderWay(Arc<Activity>);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The open connections, oldest first.
#[derive(Clone, Default)]
struct Open(Arc<Mutex<BTreeMap<u64, Arc<Activity>>>>);

impl Open {
    /// Closes the oldest connection that has never made a request, or else the oldest idle one,
    /// so that a crowd of silent clients cannot keep honest ones out. Returns whether there was one to close.
    fn evict(&self) -> bool {
        let mut open = self.0.lock();
        let silent = open
            .iter()
            .find(|(_, activity)| activity.started.load(Ordering::Relaxed) == 0);
        let victim = silent.or_else(|| {
            open.iter()
                .find(|(_, activity)| activity.under_way.load(Ordering::Relaxed) == 0)
        });
        let Some((&number, activity)) = victim else {
            return false;
        };
        activity.evicted.cancel();
        open.remove(&number);
        true
    }
}

impl Listener {
    /// Binds to `address`. `key` is the setting that names it, for the error.
    pub fn bind(
        address: SocketAddr,
        key: &str,
        tls: Option<TlsAcceptor>,
    ) -> Result<Self, BindError> {
        Self::listen(address, tls).map_err(|error| BindError {
            address,
            key: key.into(),
            error,
        })
    }

    fn listen(address: SocketAddr, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls,
        })
    }

    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.address
        )
    }

    /// Accepts connections until it is dropped, and gives each of their requests to `handler`.
    pub async fn serve<F, B>(
        self,
        handler: impl Fn(http::Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        gateway: Arc<Gateway>,
        connections: TaskTracker,
        stopping: CancellationToken,
    ) where
        F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        let open = Open::default();
        for number in 0u64.. {
            let Ok((stream, _)) = self.socket.accept().await else {
                // Most likely the process is out of file descriptors.
                open.evict();
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if open.0.lock().len() >= MAX_CONNECTIONS && !open.evict() {
                continue;
            }
            stream.set_nodelay(true).ok();
            let activity = Arc::new(Activity::default());
            open.0.lock().insert(number, activity.clone());
            let open = open.clone();
            let tls = self.tls.clone();
            let handler = handler.clone();
            let stopping = stopping.clone();
            let bounds = gateway.live_config().config.bounds;
            connections.spawn(async move {
                let served = async {
                    match tls {
                        None => serve_one(stream, handler, &activity, bounds, &stopping).await,
                        Some(tls) => {
                            Box::pin(async {
                                if let Ok(Ok(stream)) =
                                    timeout(bounds.read_timeout, tls.accept(stream)).await
                                {
                                    serve_one(stream, handler, &activity, bounds, &stopping).await;
                                }
                            })
                            .await
                        }
                    }
                };
                activity.evicted.run_until_cancelled(served).await;
                open.0.lock().remove(&number);
            });
        }
    }
}

async fn serve_one<F, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Fn(http::Request<Incoming>) -> F,
    activity: &Arc<Activity>,
    bounds: Bounds,
    stopping: &CancellationToken,
) where
    F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    let service = service_fn(|request| {
        let under_way = activity.start_request();
        let reply = Box::pin(handler(request));
        async move {
            let _under_way = under_way;
            reply.await
        }
    });
    // hyper's own refusal has no JSON body, so it gets room for our handlers to refuse first.
    let header_room = 2 * bounds.header_bytes + (16 << 10);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(bounds.read_timeout)
        .max_buf_size(header_room)
        .max_headers(MAX_HEADERS);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_header_list_size(header_room as u32);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    // hyper times neither the bytes that tell the two protocols apart nor an HTTP/2 connection that says nothing.
    let watchdog = activity.gone_quiet(bounds.read_timeout);
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = watchdog => {}
        () = stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}
