//! One exchange over HTTP.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri, header};
use http_body_util::Full;
use tokio::time::timeout_at;

use super::{Exchange, READ_IDLE, Reply, credential::Credentials, pool::Pool};
use crate::{domain::call::Request, policy::config::UpstreamConfig, system::net};

/// A connection that the server has just closed makes an unknown outcome, so writes take only fresh ones.
const WRITE_IDLE: Duration = Duration::from_millis(750);

pub(super) struct Web {
    pool: Pool,
    credentials: Arc<Credentials>,
    host: HeaderValue,
    base_path: String,
    response_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub request: &'a Request,
    /// The idempotency header, and our key.
    pub key: Option<(&'a str, &'a str)>,
    /// If the reply is an event stream, only the answer to this JSON-RPC id is wanted.
    pub awaits: Option<u64>,
    pub start_by: Instant,
    pub end_by: Instant,
}

impl Web {
    pub fn new(
        config: &UpstreamConfig,
        credentials: Arc<Credentials>,
        response_bytes: usize,
    ) -> Result<Self, String> {
        let uri: Uri = config
            .url
            .parse()
            .map_err(|error| format!("the URL of `{}`: {error}", config.name))?;
        let host = uri
            .authority()
            .and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        Ok(Self {
            host: host.ok_or_else(|| format!("the URL of `{}` has no host", config.name))?,
            base_path: if path == "/" && !config.url.ends_with('/') {
                String::new()
            } else {
                path.into()
            },
            pool: Pool::new(uri, net::tls(config.ca_file.as_deref())?),
            credentials,
            response_bytes,
        })
    }

    /// Connects, and sends nothing.
    pub async fn reach(&self) -> Result<(), String> {
        self.credentials.current().await?;
        self.pool.take(Duration::ZERO).await.map(drop)
    }

    pub async fn write(&self, outgoing: Outgoing<'_>) -> Exchange {
        self.exchange(outgoing, WRITE_IDLE).await.0
    }

    pub async fn read(&self, outgoing: Outgoing<'_>) -> Exchange {
        match self.exchange(outgoing, READ_IDLE).await {
            (Exchange::Unknown(_), true) => {
                Box::pin(self.exchange(outgoing, Duration::ZERO)).await.0
            }
            (exchange, _) => exchange,
        }
    }

    /// Also says whether it failed on a connection that had been idle, and so may have been closed.
    async fn exchange(&self, outgoing: Outgoing<'_>, idle: Duration) -> (Exchange, bool) {
        let not_sent = |why: String| (Exchange::NotSent(why), false);
        let Outgoing {
            request,
            key,
            awaits,
            start_by,
            end_by,
        } = outgoing;
        let start_by = start_by.min(end_by);
        let credential = match timeout_at(start_by.into(), self.credentials.current()).await {
            Ok(Ok(credential)) => credential,
            Ok(Err(why)) => return not_sent(why),
            Err(_) => return not_sent("no access token came in time".into()),
        };
        let mut message = match self.message(request, key, &credential.headers) {
            Ok(message) => message,
            Err(error) => return not_sent(format!("the request cannot be written: {error}")),
        };
        // Ends when a fresh connection has been tried, or the idle ones and the time have run out.
        loop {
            let mut connection = match timeout_at(start_by.into(), self.pool.take(idle)).await {
                Ok(Ok(connection)) => connection,
                Ok(Err(why)) => return not_sent(format!("no connection: {why}")),
                Err(_) => return not_sent("no connection in time".into()),
            };
            if Instant::now() >= start_by {
                return not_sent("its time to start had passed".into());
            }
            let response = match timeout_at(
                end_by.into(),
                connection.sender.try_send_request(message),
            )
            .await
            {
                Ok(Ok(response)) => response,
                // hyper hands the request back only if it wrote none of it.
                Ok(Err(mut error)) => match error.take_message() {
                    Some(unsent) if connection.reused => {
                        message = unsent;
                        continue;
                    }
                    Some(_) => return not_sent("the upstream closed the connection".into()),
                    None => {
                        return (
                            Exchange::Unknown(format!(
                                "no answer: {}",
                                net::describe(error.error())
                            )),
                            connection.reused,
                        );
                    }
                },
                Err(_) => return (Exchange::Unknown("no answer in time".into()), false),
            };
            if response.status() == 401 {
                self.credentials.refused(&credential);
            }
            let reply = timeout_at(
                end_by.into(),
                Reply::read(
                    response,
                    awaits,
                    self.response_bytes,
                    credential.secrets.clone(),
                ),
            )
            .await;
            return match reply.unwrap_or_else(|_| Err("the answer did not end in time".into())) {
                Ok(reply) => {
                    if reply.is_whole() {
                        self.pool.put_back(connection);
                    }
                    (Exchange::Answered(reply), false)
                }
                Err(why) => (Exchange::Unknown(why), false),
            };
        }
    }

    fn message(
        &self,
        request: &Request,
        key: Option<(&str, &str)>,
        credential: &[(HeaderName, HeaderValue)],
    ) -> Result<http::Request<Full<Bytes>>, http::Error> {
        let start = http::Request::builder()
            .method(request.method.as_str())
            .uri(format!("{}{}", self.base_path, request.target));
        let builder = request.headers.iter().fold(
            start.header(header::HOST, &self.host),
            |builder, (name, value)| builder.header(name, value),
        );
        let mut message =
            builder.body(Full::new(Bytes::copy_from_slice(request.body.as_bytes())))?;
        let headers = message.headers_mut();
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        if request.body.is_empty() && matches!(request.method.as_str(), "POST" | "PUT" | "PATCH") {
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        if let Some((name, key)) = key {
            headers.insert(HeaderName::try_from(name)?, key.try_into()?);
        }
        for (name, value) in credential {
            headers.insert(name, value.clone());
        }
        Ok(message)
    }
}
