//! Sends one request over HTTP, and tells a request that never left from one that may have arrived.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri, header};
use http_body_util::Full;
use tokio::time::timeout_at;

use super::{
    BuildError, Exchange, READ_IDLE, ReachError, Reply,
    credential::{Credential, Credentials},
    pool::Pool,
    reply::{Buffers, Room},
};
use crate::{
    domain::call::Request,
    gateway::superseded::Superseded,
    policy::config::UpstreamConfig,
    system::{memory::Account, net},
};

/// A connection that the server has just closed makes an unknown outcome, so writes take only fresh ones.
const WRITE_IDLE: Duration = Duration::from_millis(750);

/// The HTTP client of one upstream.
pub(super) struct Web {
    pool: Pool,
    credentials: Arc<Credentials>,
    host: HeaderValue,
    base_path: String,
    /// For a request that has none of its own.
    default_headers: Vec<(String, String)>,
    buffers: Buffers,
}

/// A request that is about to be sent, with its deadlines.
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub request: &'a Request,
    /// The idempotency header, and our key.
    pub key: Option<(&'a str, &'a str)>,
    /// If the reply is an event stream, only the response to this JSON-RPC id is wanted.
    pub awaits: Option<u64>,
    /// After this, no byte of the request may leave.
    pub start_by: Instant,
    /// The files that a write was judged under.
    pub files: Option<&'a Superseded>,
    /// After this, the reply is no longer waited for.
    pub end_by: Instant,
    /// Whom an agent's read is for.
    pub reader: Option<&'a Account>,
}

impl<'a> Outgoing<'a> {
    /// A request with no key, which has `timeout` from now to start and end in.
    pub fn within(timeout: Duration, request: &'a Request) -> Self {
        let end_by = Instant::now() + timeout;
        Self {
            request,
            key: None,
            awaits: None,
            start_by: end_by,
            files: None,
            end_by,
            reader: None,
        }
    }

    /// Only a request that has a clearance is tied to the files.
    fn is_write(&self) -> bool {
        self.files.is_some()
    }

    /// Why the first byte may no longer leave, if it may not.
    pub fn too_late(&self) -> Option<&'static str> {
        if Instant::now() >= self.start_by.min(self.end_by) {
            Some("its time to start had passed")
        } else if self.files.is_some_and(Superseded::forbids_sending) {
            Some("the files that allowed it had been replaced")
        } else {
            None
        }
    }
}

/// How one try at a request ended.
enum Attempt {
    Ended(Exchange),
    /// No reply came on a connection that had been idle. The server may have closed it before the request arrived,
    /// or after, so only a read may be tried again.
    BrokeAfterIdle(String),
}

impl Attempt {
    fn not_sent(why: impl Into<String>) -> Self {
        Self::Ended(Exchange::NotSent(why.into()))
    }

    fn unknown(why: impl Into<String>) -> Self {
        Self::Ended(Exchange::Unknown(why.into()))
    }

    fn into_exchange(self) -> Exchange {
        match self {
            Self::Ended(exchange) => exchange,
            Self::BrokeAfterIdle(why) => Exchange::Unknown(why),
        }
    }
}

impl Web {
    pub fn new(
        config: &UpstreamConfig,
        credentials: Arc<Credentials>,
        buffers: Buffers,
    ) -> Result<Self, BuildError> {
        let uri: Uri = config.url.parse().map_err(|error| BuildError::BadUrl {
            upstream: config.name.clone(),
            error,
        })?;
        let host = uri
            .authority()
            .and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let mut default_headers = vec![("user-agent".to_owned(), net::USER_AGENT.to_owned())];
        if credentials.is_organisation_key {
            default_headers.extend(config.pack.iter().flat_map(|pack| pack.own_headers()));
        }
        Ok(Self {
            default_headers,
            host: host.ok_or_else(|| BuildError::NoHost {
                upstream: config.name.clone(),
            })?,
            base_path: if path == "/" && !config.url.ends_with('/') {
                String::new()
            } else {
                path.into()
            },
            pool: Pool::new(uri, net::tls(config.ca_file.as_deref())?),
            credentials,
            buffers,
        })
    }

    /// Connects, and sends nothing.
    pub async fn reach(&self) -> Result<(), ReachError> {
        self.credentials.current().await?;
        self.pool.take(Duration::ZERO).await?;
        Ok(())
    }

    /// Sends a request that may move money. Once a byte of it has left, it is not tried again.
    pub async fn write(&self, outgoing: Outgoing<'_>) -> Exchange {
        self.attempt(outgoing, WRITE_IDLE).await.into_exchange()
    }

    /// Sends a request that changes nothing. If an idle connection breaks, it tries once more on a new one.
    pub async fn read(&self, outgoing: Outgoing<'_>) -> Exchange {
        match self.attempt(outgoing, READ_IDLE).await {
            Attempt::Ended(exchange) => exchange,
            Attempt::BrokeAfterIdle(_) => Box::pin(self.attempt(outgoing, Duration::ZERO))
                .await
                .into_exchange(),
        }
    }

    /// Sends the request at most once, on a connection that has been idle for less than `max_idle`.
    async fn attempt(&self, outgoing: Outgoing<'_>, max_idle: Duration) -> Attempt {
        let Outgoing {
            request,
            key,
            awaits,
            start_by,
            end_by,
            ..
        } = outgoing;
        let start_by = start_by.min(end_by);
        let credential = match timeout_at(start_by.into(), self.credentials.current()).await {
            Ok(Ok(credential)) => credential,
            Ok(Err(error)) => return Attempt::not_sent(error.to_string()),
            Err(_) => return Attempt::not_sent("no access token came in time"),
        };
        let mut message = match self.message(request, key) {
            Ok(message) => message,
            Err(error) => {
                return Attempt::not_sent(format!("the request cannot be written: {error}"));
            }
        };
        attach_credential(&mut message, &credential);

        // Ends when a fresh connection has been tried, or the idle ones and the time have run out.
        loop {
            let mut connection = match timeout_at(start_by.into(), self.pool.take(max_idle)).await {
                Ok(Ok(connection)) => connection,
                Ok(Err(error)) => return Attempt::not_sent(format!("no connection: {error}")),
                Err(_) => return Attempt::not_sent("no connection in time"),
            };
            if let Some(why) = outgoing.too_late() {
                return Attempt::not_sent(why);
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
                    Some(_) => return Attempt::not_sent("the upstream closed the connection"),
                    None => {
                        let why = format!("no answer: {}", net::describe(error.error()));
                        if connection.reused {
                            return Attempt::BrokeAfterIdle(why);
                        }
                        return Attempt::unknown(why);
                    }
                },
                Err(_) => return Attempt::unknown("no answer in time"),
            };
            if response.status() == 401 {
                self.credentials.refused(&credential);
            }
            let secrets = credential.secrets.clone();
            let reply = match Reply::read(response, awaits, self.room_for(outgoing), secrets).await
            {
                Ok(reply) => reply,
                Err(error) => return Attempt::unknown(error.to_string()),
            };
            if reply.is_whole() {
                self.pool.put_back(connection);
            }
            return Attempt::Ended(Exchange::Answered(reply));
        }
    }

    fn room_for<'a>(&self, outgoing: Outgoing<'a>) -> Room<'a> {
        let compartment = &self.buffers.compartment;
        let account = if outgoing.is_write() {
            &compartment.write_replies
        } else {
            &compartment.replies
        };
        Room {
            lease: account.lease(),
            max_bytes: self.buffers.max_bytes,
            reader: outgoing.reader,
            is_for_write: outgoing.is_write(),
            end_by: outgoing.end_by,
        }
    }

    /// The request as it goes on the wire, but for the credential.
    fn message(
        &self,
        request: &Request,
        key: Option<(&str, &str)>,
    ) -> Result<http::Request<Full<Bytes>>, http::Error> {
        /// Room for those that are added here, and for the credential.
        const OWN_HEADERS: usize = 6;
        let mut message =
            http::Request::new(Full::new(Bytes::copy_from_slice(request.body.as_bytes())));
        *message.method_mut() = request.method.parse()?;
        *message.uri_mut() = [self.base_path.as_str(), &request.target]
            .concat()
            .try_into()?;
        let headers = message.headers_mut();
        headers.try_reserve(request.headers.len() + OWN_HEADERS)?;
        headers.insert(header::HOST, self.host.clone());
        let lacking = self
            .default_headers
            .iter()
            .filter(|(name, _)| request.header(name).is_none());
        for (name, value) in request.headers.iter().chain(lacking) {
            headers.try_append(HeaderName::try_from(name)?, value.try_into()?)?;
        }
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
        Ok(message)
    }
}

/// Puts the provider's credential on a request, in place of any header of the same name.
fn attach_credential(message: &mut http::Request<Full<Bytes>>, credential: &Credential) {
    for (name, value) in &credential.headers {
        message.headers_mut().insert(name, value.clone());
    }
}
