//! An MCP server as an upstream. The held bytes are a tool's arguments; the envelope and the session are of the moment.

mod child;
mod session;

use std::sync::{Arc, atomic::AtomicU64};

use serde::Deserialize;
use tokio::{sync::Mutex, time::timeout_at};

use self::session::Session;
use super::{Credentials, Exchange, Outgoing, Reply, Web};
use crate::{
    domain::wire::{
        Shape, json,
        mcp::{self, Message},
        path,
    },
    policy::config::UpstreamConfig,
};

pub(super) struct Server {
    config: Arc<UpstreamConfig>,
    credentials: Arc<Credentials>,
    /// `None` for a command.
    web: Option<Web>,
    response_bytes: usize,
    /// Locked while one is opened.
    session: Arc<Mutex<Option<Arc<Session>>>>,
    next_id: Arc<AtomicU64>,
}

impl Server {
    pub fn new(
        config: Arc<UpstreamConfig>,
        credentials: Arc<Credentials>,
        response_bytes: usize,
        running: Option<&Self>,
    ) -> Result<Arc<Self>, String> {
        let is_local = config.command.is_some();
        let web = (!is_local)
            .then(|| Web::new(&config, credentials.clone(), response_bytes))
            .transpose()?;
        let kept = running
            .filter(|_| is_local)
            .map(|server| (server.session.clone(), server.next_id.clone()));
        let (session, next_id) = kept.unwrap_or_default();
        let server = Arc::new(Self {
            config,
            credentials,
            web,
            response_bytes,
            session,
            next_id,
        });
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
    ) -> Result<Arc<Session>, String> {
        let mut slot = self.session.clone().lock_owned().await;
        slot.take_if(|open| {
            open.has_ended() || stale.is_some_and(|stale| Arc::ptr_eq(open, stale))
        });
        if let Some(open) = &*slot {
            return Ok(open.clone());
        }
        let server = self.clone();
        let open = async move { Ok(slot.insert(Arc::new(Session::open(&server).await?)).clone()) };
        tokio::spawn(open)
            .await
            .map_err(|error| error.to_string())?
    }

    pub async fn reach(self: &Arc<Self>) -> Result<(), String> {
        self.session(None).await.map(drop)
    }

    /// A hold may outlive its session. That is found out first, so that the call itself is sent once.
    pub async fn write(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Exchange {
        let live = async {
            let session = self.session(None).await?;
            if session.responds(self).await {
                Ok(session)
            } else {
                self.session(Some(&session)).await
            }
        };
        match timeout_at(outgoing.start_by.min(outgoing.end_by).into(), live).await {
            Ok(Ok(session)) => self.call(&session, outgoing, true).await,
            Ok(Err(why)) => Exchange::NotSent(why),
            Err(_) => Exchange::NotSent("no MCP session in time".into()),
        }
    }

    pub async fn read(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Exchange {
        let mut stale = None;
        loop {
            let session =
                match timeout_at(outgoing.end_by.into(), self.session(stale.as_ref())).await {
                    Ok(Ok(session)) => session,
                    Ok(Err(why)) => return Exchange::NotSent(why),
                    Err(_) => return Exchange::NotSent("no MCP session in time".into()),
                };
            match self.call(&session, outgoing, false).await {
                Exchange::NotSent(_) if stale.is_none() => stale = Some(session),
                exchange => return exchange,
            }
        }
    }

    async fn call(&self, session: &Session, outgoing: Outgoing<'_>, is_write: bool) -> Exchange {
        let request = outgoing.request;
        let name = path::segments(&request.target).unwrap_or_default().concat();
        let params = format!(
            r#""name":{},"arguments":{}"#,
            json::write(&name),
            request.body
        );
        let mut headers = vec![("mcp-name".to_owned(), mcp::encode_header(&name))];
        if let Some(mirrored) = session.mirrored.get(&name) {
            let args = json::parse(&request.body, Shape::TRUSTED).unwrap_or_default();
            for (header, path) in mirrored {
                let value = args
                    .at(path.iter().map(String::as_str))
                    .filter(|value| !value.is_null());
                let text = value.map(|value| {
                    value
                        .as_id()
                        .map_or_else(|| value.to_string(), mcp::encode_header)
                });
                headers.extend(text.map(|text| (header.clone(), text)));
            }
        }
        match session
            .ask(self, mcp::CALL, &params, headers, outgoing, is_write)
            .await
        {
            // The protocol says 404 for a session that has ended. Some servers say 400, which only a read may trust.
            (id, Exchange::Answered(reply))
                if session.id.is_some()
                    && (reply.status == 404 || (reply.status == 400 && !is_write)) =>
            {
                // A server may also pass on a 404 from behind the tool, after running it.
                let answered = Message::read(&reply.decoded().unwrap_or_default())
                    .is_some_and(|message| message.answers() == Some(id));
                match is_write && (answered || !session.is_gone(self).await) {
                    true => Exchange::Unknown(
                        "it answered 404, and its session may not have ended".into(),
                    ),
                    false => Exchange::NotSent("the MCP session had ended".into()),
                }
            }
            (id, Exchange::Answered(reply)) => unwrap(reply, id),
            (_, failure) => failure,
        }
    }
}

/// Takes off the envelope, and gives the result the status that an HTTP API would have.
fn unwrap(reply: Reply, id: u64) -> Exchange {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Signs {
        result_type: Option<String>,
        is_error: Option<bool>,
        task: Option<serde::de::IgnoredAny>,
        code: Option<i64>,
    }
    let body = reply.decoded().unwrap_or_default();
    let message = Message::read(&body).filter(|message| message.answers() == Some(id));
    let part = message.and_then(|message| {
        Some((
            message.error.is_some(),
            message.error.or(message.result)?.get(),
        ))
    });
    let read = part
        .and_then(|(failed, text)| Some((failed, text, serde_json::from_str::<Signs>(text).ok()?)));
    let (status, text) = match read {
        _ if reply.status >= 300 => return Exchange::Answered(reply),
        None => {
            return Exchange::Unknown(
                "its answer is too large, or is not a JSON-RPC response".into(),
            );
        }
        // Only these are raised before a tool runs.
        Some((
            true,
            text,
            Signs {
                code: Some(mcp::PARSE_ERROR | -32601..=-32600 | -32022..=-32020),
                ..
            },
        )) => (400, text),
        // Some servers also raise this when a tool has run, and its result fails their own schema.
        Some((
            true,
            text,
            Signs {
                code: Some(mcp::INVALID_PARAMS),
                ..
            },
        )) => (422, text),
        Some((true, text, _)) => (500, text),
        Some((_, _, signs))
            if signs.task.is_some()
                || signs
                    .result_type
                    .as_ref()
                    .is_some_and(|kind| kind != "complete") =>
        {
            return Exchange::Unknown(
                "it started a task or asked for input, so it may still act".into(),
            );
        }
        Some((_, text, signs)) => (
            if signs.is_error == Some(true) {
                422
            } else {
                200
            },
            text,
        ),
    };
    Exchange::Answered(reply.narrowed(status, body.slice_ref(text.as_bytes())))
}
