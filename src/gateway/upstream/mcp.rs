//! An MCP server as an upstream. A call keeps only a tool's arguments. The JSON-RPC envelope and the session are added
//! when it is sent, since a hold may outlive them.

mod child;
mod envelope;
mod mirror;
mod session;

use std::sync::{Arc, atomic::AtomicU64};

use tokio::{sync::Mutex, time::timeout_at};

pub use session::SessionError;

use self::session::{Rpc, RpcExchange, Session};
use super::{
    BuildError, Credentials, Exchange, Outgoing, ReachError, Reply, Web,
    reply::{Buffers, MAX_DOCUMENT_BYTES},
};
use crate::{
    domain::{
        call::Request,
        wire::{self, WireError, json, mcp, path},
    },
    policy::config::UpstreamConfig,
};

/// Whether a request may change something, which decides whether it may be tried twice.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Read,
    Write,
}

/// One MCP server, reached over HTTP or run as a child process, and its current session.
pub(super) struct Server {
    config: Arc<UpstreamConfig>,
    credentials: Arc<Credentials>,
    /// `None` for a command.
    web: Option<Web>,
    buffers: Buffers,
    /// Locked while a session is opened, so that a crowd opens one.
    session: Arc<Mutex<Option<Arc<Session>>>>,
    next_id: Arc<AtomicU64>,
}

impl Server {
    /// Prepares a server. A local one takes over the program of `running`, or else starts its own at once.
    pub fn new(
        config: Arc<UpstreamConfig>,
        credentials: Arc<Credentials>,
        buffers: Buffers,
        running: Option<&Self>,
    ) -> Result<Arc<Self>, BuildError> {
        let is_local = config.command.is_some();
        let web = if is_local {
            None
        } else {
            Some(Web::new(&config, credentials.clone(), buffers.clone())?)
        };
        let mut server = Self {
            config,
            credentials,
            web,
            buffers,
            session: Arc::default(),
            next_id: Arc::default(),
        };
        if is_local && let Some(running) = running {
            server.session = running.session.clone();
            server.next_id = running.next_id.clone();
        }
        let server = Arc::new(server);
        if is_local {
            // A program may take longer to start than a clearance lasts.
            let starting = server.clone();
            tokio::spawn(async move {
                if let Err(why) = starting.session(None).await {
                    tracing::warn!("upstream `{}`: {why}", starting.config.name);
                }
            });
        }
        Ok(server)
    }

    /// The open session, unless it is `stale`. Opening goes on even if the caller gives up.
    async fn session(
        self: &Arc<Self>,
        stale: Option<&Arc<Session>>,
    ) -> Result<Arc<Session>, SessionError> {
        let mut slot = self.session.clone().lock_owned().await;
        slot.take_if(|open| {
            open.has_ended() || stale.is_some_and(|stale| Arc::ptr_eq(open, stale))
        });
        if let Some(open) = &*slot {
            return Ok(open.clone());
        }
        let server = self.clone();
        let open = async move {
            let session = Arc::new(Session::open(&server).await?);
            *slot = Some(session.clone());
            Ok(session)
        };
        tokio::spawn(open).await.map_err(SessionError::Task)?
    }

    /// A session that has just been seen to work.
    async fn responding_session(self: &Arc<Self>) -> Result<Arc<Session>, SessionError> {
        let session = self.session(None).await?;
        if session.responds(self).await {
            return Ok(session);
        }
        self.session(Some(&session)).await
    }

    /// Opens a session, and calls no tool.
    pub async fn reach(self: &Arc<Self>) -> Result<(), ReachError> {
        self.session(None).await?;
        Ok(())
    }

    /// Calls a tool that may move money. The session is checked first, so that the call itself is sent once.
    pub async fn write(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Exchange {
        let start_by = outgoing.start_by.min(outgoing.end_by);
        match timeout_at(start_by.into(), self.responding_session()).await {
            Ok(Ok(session)) => self.call(&session, outgoing, Effect::Write).await,
            Ok(Err(error)) => Exchange::NotSent(error.to_string()),
            Err(_) => Exchange::NotSent("no MCP session in time".into()),
        }
    }

    /// Calls a tool that changes nothing. If it was not sent, it is tried once more in a new session.
    pub async fn read(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Exchange {
        let mut stale = None;
        loop {
            let session =
                match timeout_at(outgoing.end_by.into(), self.session(stale.as_ref())).await {
                    Ok(Ok(session)) => session,
                    Ok(Err(error)) => return Exchange::NotSent(error.to_string()),
                    Err(_) => return Exchange::NotSent("no MCP session in time".into()),
                };
            match self.call(&session, outgoing, Effect::Read).await {
                Exchange::NotSent(_) if stale.is_none() => stale = Some(session),
                exchange => return exchange,
            }
        }
    }

    async fn call(&self, session: &Session, outgoing: Outgoing<'_>, effect: Effect) -> Exchange {
        let rpc = match tool_call(session, outgoing.request, effect) {
            Ok(rpc) => rpc,
            Err(error) => {
                return Exchange::NotSent(format!("the request cannot be written: {error}"));
            }
        };
        let RpcExchange { id, exchange } = session.send(self, rpc, outgoing).await;
        let Exchange::Answered(reply) = exchange else {
            return exchange;
        };
        // The protocol says 404 for a session that has ended. Some servers say 400, which only a read may trust.
        let says_ended = reply.status == 404 || (reply.status == 400 && effect == Effect::Read);
        if session.id.is_none() || !says_ended {
            return envelope::open(reply, id);
        }
        // A server may also pass on a 404 from behind the tool, after running it.
        if effect == Effect::Write
            && (envelope::responds_to(&reply, id) || !session.is_gone(self).await)
        {
            return Exchange::Unknown("it answered 404, and its session may not have ended".into());
        }
        Exchange::NotSent("the MCP session had ended".into())
    }
}

/// The `tools/call` for a request, whose target is the tool's name and whose body is its arguments.
fn tool_call(
    session: &Session,
    request: &Request,
    effect: Effect,
) -> Result<Rpc<'static>, WireError> {
    let name = path::segments(&request.target)?.concat();
    let mut headers = vec![("mcp-name".to_owned(), mcp::encode_header(&name))];
    if let Some(mirrors) = session.mirrors.get(&name) {
        let arguments = wire::parse_parts(&request.body, &[""], MAX_DOCUMENT_BYTES)?;
        for mirror in mirrors {
            if let Some(value) = mirror.value_in(&arguments) {
                headers.push((mirror.header.clone(), value));
            }
        }
    }
    Ok(Rpc {
        method: mcp::CALL,
        params: format!(
            r#""name":{},"arguments":{}"#,
            json::write(&name),
            request.body
        ),
        headers,
        effect,
    })
}
