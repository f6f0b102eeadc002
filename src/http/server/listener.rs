//! Accepts connections, over TLS or not, for HTTP/1.1 and HTTP/2, and gets rid of those that dawdle.

use std::{
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header};
use hyper::{
    body::{Body, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    connections::{Audience, Connection, Connections},
    counted::Counted,
};
use crate::{gateway::Gateway, http::common::RequestBody, policy::config::Bounds};

const BACKLOG: u32 = 4096;
const STREAMS_PER_CONNECTION: u32 = 256;
/// How much of its requests' bodies an HTTP/2 connection may send before they are read.
const HTTP_2_WINDOW_BYTES: u32 = 256 << 10;
const MAX_HEADERS: usize = 100;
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
        audience: Audience,
        handler: impl Fn(http::Request<RequestBody>) -> F + Clone + Send + Sync + 'static,
        gateway: Arc<Gateway>,
        connections: TaskTracker,
        stopping: CancellationToken,
    ) where
        F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        let open = Connections::new(audience);
        for number in 0u64.. {
            let Ok((stream, _)) = self.socket.accept().await else {
                // Most likely the process is out of file descriptors.
                open.evict_one();
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Some(entry) = open.add(number) else {
                continue;
            };
            stream.set_nodelay(true).ok();
            let tls = self.tls.clone();
            let handler = handler.clone();
            let stopping = stopping.clone();
            let bounds = gateway.live_config().config.bounds;
            connections.spawn(async move {
                let served = async {
                    match tls {
                        None => serve_one(stream, handler, &entry, bounds, &stopping).await,
                        Some(tls) => {
                            Box::pin(async {
                                if let Ok(Ok(stream)) =
                                    timeout(bounds.read_timeout, tls.accept(stream)).await
                                {
                                    serve_one(stream, handler, &entry, bounds, &stopping).await;
                                }
                            })
                            .await
                        }
                    }
                };
                tokio::select! {
                    biased;
                    () = served => {}
                    () = entry.evicted() => {}
                }
            });
        }
    }
}

async fn serve_one<F, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Fn(http::Request<RequestBody>) -> F,
    entry: &Arc<Connection>,
    bounds: Bounds,
    stopping: &CancellationToken,
) where
    F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    let service = service_fn(|request: http::Request<Incoming>| {
        let is_http_2 = request.version() == Version::HTTP_2;
        let under_way = entry.start_request(owner_of(request.headers()), is_http_2);
        // A client that asks first has not sent its body, and must not be invited to by a refusal.
        let asks_first = request.headers().contains_key(header::EXPECT);
        let (parts, body) = request.into_parts();
        let (body, rest) = RequestBody::new(body);
        let reply = Box::pin(handler(http::Request::from_parts(parts, body)));
        async move {
            let mut reply = reply.await?;
            if !is_http_2
                && !rest
                    .drain(if asks_first { 0 } else { bounds.request_bytes })
                    .await
            {
                reply
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            under_way.note_reply(reply.body().size_hint().lower() as usize);
            Ok::<_, Infallible>(reply)
        }
    });
    // hyper's own refusal has no JSON body, so it gets room for our handlers to refuse first.
    let header_room = 2 * bounds.header_bytes + (16 << 10);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        // hyper would time an idle connection as if it were a slow request.
        .header_read_timeout(None)
        .max_buf_size(header_room)
        .max_headers(MAX_HEADERS);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .initial_connection_window_size(HTTP_2_WINDOW_BYTES)
        .max_header_list_size(header_room as u32);
    let stream = Counted {
        stream,
        connection: entry.clone(),
    };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    let watchdog = entry.gone_quiet(bounds.read_timeout);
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

/// Tells one client's connections from another's, by where a token can be. It need not be a true one.
fn owner_of(headers: &HeaderMap) -> u64 {
    static PLACES: [HeaderName; 4] = [
        header::AUTHORIZATION,
        HeaderName::from_static("tillkeeper-token"),
        HeaderName::from_static("x-api-key"),
        header::COOKIE,
    ];
    let mut hasher = DefaultHasher::new();
    for name in &PLACES {
        headers.get(name).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_one_owner_in_whatever_order_its_headers_come() {
        let owner = |headers: &[(&'static str, &'static str)]| {
            let mut map = HeaderMap::new();
            for (name, value) in headers {
                map.append(*name, HeaderValue::from_static(value));
            }
            owner_of(&map)
        };
        let first = owner(&[("authorization", "a"), ("cookie", "b")]);
        assert_eq!(first, owner(&[("cookie", "b"), ("authorization", "a")]));
        assert_eq!(
            first,
            owner(&[("authorization", "a"), ("cookie", "b"), ("cookie", "c")])
        );
        assert_ne!(first, owner(&[("authorization", "z"), ("cookie", "b")]));
    }
}
