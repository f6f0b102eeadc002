//! Finds out which revision a server speaks, and asks it things in that one.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Instant};

use serde_json::{Value as Json, json};

use super::{Exchange, Outgoing, Server, child::Child};
use crate::domain::{call::Request, wire::mcp};

const MAX_TOOL_PAGES: usize = 100;

#[derive(Default)]
pub(super) struct Session {
    /// Empty until a handshake has ended.
    version: String,
    pub id: Option<String>,
    child: Option<Child>,
    /// By tool: the arguments that the server wants mirrored in headers.
    pub mirrored: BTreeMap<String, Vec<(String, Vec<String>)>>,
}

impl Session {
    pub async fn open(server: &Server) -> Result<Self, String> {
        server.credentials.problem().map_or(Ok(()), Err)?;
        let start = |command| {
            Child::start(
                command,
                &server.credentials.environment,
                server.response_bytes,
            )
        };
        let mut session = Self {
            child: server.config.command.as_ref().map(start).transpose()?,
            ..Self::default()
        };
        // An old program may exit on a message that it does not know, so it is greeted the old way first.
        let opened = match session.child.is_some() {
            true => match session.initialize(server).await {
                Err(why) => session.discover(server).await.map_err(|_| why),
                opened => opened,
            },
            false if session.discover(server).await.is_ok() => Ok(()),
            false => session.initialize(server).await,
        };
        opened
            .map(|()| session)
            .map_err(|why| format!("no MCP session: {why}"))
    }

    async fn discover(&mut self, server: &Server) -> Result<(), String> {
        self.version = mcp::MODERN.into();
        let (result, _) = self.result_of(server, "server/discover", json!({})).await?;
        if !result["supportedVersions"]
            .as_array()
            .is_some_and(|versions| versions.contains(&mcp::MODERN.into()))
        {
            return Err("it speaks another revision".into());
        }
        let mut params = Some(json!({})).filter(|_| self.child.is_none());
        for _ in 0..MAX_TOOL_PAGES {
            let Some(page) = params else { break };
            let (list, _) = self.result_of(server, "tools/list", page).await?;
            for tool in list["tools"].as_array().into_iter().flatten() {
                let found = mirrored(&tool["inputSchema"], &[]);
                self.mirrored.extend(
                    tool["name"]
                        .as_str()
                        .filter(|_| !found.is_empty())
                        .map(|name| (name.into(), found)),
                );
            }
            params = list["nextCursor"]
                .as_str()
                .map(|cursor| json!({ "cursor": cursor }));
        }
        Ok(())
    }

    async fn initialize(&mut self, server: &Server) -> Result<(), String> {
        self.version.clear();
        let params = json!({ "protocolVersion": mcp::LEGACY[0], "capabilities": {}, "clientInfo": mcp::implementation() });
        let (result, id) = self.result_of(server, "initialize", params).await?;
        (self.version, self.id) = (
            result["protocolVersion"]
                .as_str()
                .ok_or("it named no revision")?
                .into(),
            id,
        );
        self.result_of(server, "notifications/initialized", json!({}))
            .await
            .ok();
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.child.as_ref().is_some_and(Child::has_ended)
    }

    fn probe(&self) -> &'static str {
        if self.version == mcp::MODERN {
            "server/discover"
        } else {
            "ping"
        }
    }

    pub async fn responds(&self, server: &Server) -> bool {
        (self.id.is_none() && self.child.is_none())
            || self
                .result_of(server, self.probe(), json!({}))
                .await
                .is_ok()
    }

    /// Only a 404 says so. Any other failure proves nothing.
    pub async fn is_gone(&self, server: &Server) -> bool {
        matches!(self.request(server, self.probe(), json!({})).await, Exchange::Answered(reply) if reply.status == 404)
    }

    async fn request(&self, server: &Server, method: &str, params: Json) -> Exchange {
        let (params, end_by) = (params.to_string(), Instant::now() + server.config.timeout);
        let outgoing = Outgoing {
            request: &Request::default(),
            key: None,
            awaits: None,
            start_by: end_by,
            end_by,
        };
        self.ask(
            server,
            method,
            &params[1..params.len() - 1],
            Vec::new(),
            outgoing,
            false,
        )
        .await
        .1
    }

    /// For the protocol's own requests. Also returns the reply's session id.
    async fn result_of(
        &self,
        server: &Server,
        method: &str,
        params: Json,
    ) -> Result<(Json, Option<String>), String> {
        match self.request(server, method, params).await {
            Exchange::Answered(reply) => {
                let mut message: Json =
                    serde_json::from_slice(&reply.decoded().map_err(|why| why.to_string())?)
                        .unwrap_or_default();
                let result = message.get_mut("result").map(Json::take);
                let refused = || format!("it refused `{method}`, with status {}", reply.status);
                Ok((
                    result.ok_or_else(refused)?,
                    reply.header(mcp::SESSION_HEADER).map(String::from),
                ))
            }
            Exchange::NotSent(why) | Exchange::Unknown(why) => Err(why),
        }
    }

    /// `params` is the inside of an object. Returns the JSON-RPC id too.
    pub async fn ask(
        &self,
        server: &Server,
        method: &str,
        params: &str,
        mut headers: Vec<(String, String)>,
        outgoing: Outgoing<'_>,
        is_write: bool,
    ) -> (u64, Exchange) {
        let id = server.next_id.fetch_add(1, Ordering::Relaxed) + 1;
        let awaits = Some(id).filter(|_| !method.starts_with("notifications/"));
        let meta = json!({
            mcp::VERSION_KEY: mcp::MODERN,
            mcp::CAPABILITIES_KEY: {},
            "io.modelcontextprotocol/clientInfo": mcp::implementation(),
        });
        let meta = if self.version == mcp::MODERN {
            format!(r#""_meta":{meta}"#)
        } else {
            String::new()
        };
        let comma = if params.is_empty() || meta.is_empty() {
            ""
        } else {
            ","
        };
        let numbered = awaits
            .map(|id| format!(r#""id":{id},"#))
            .unwrap_or_default();
        let body = format!(
            r#"{{"jsonrpc":"2.0",{numbered}"method":"{method}","params":{{{params}{comma}{meta}}}}}"#
        );

        let standard = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("mcp-method", method),
            (mcp::VERSION_HEADER, &self.version),
            (mcp::SESSION_HEADER, self.id.as_deref().unwrap_or_default()),
        ];
        headers.extend(
            standard
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name.into(), value.into())),
        );
        let request = &Request {
            method: "POST".into(),
            target: String::new(),
            headers,
            body,
        };
        let outgoing = Outgoing {
            request,
            awaits,
            ..outgoing
        };
        let exchange = match (&self.child, &server.web) {
            (Some(child), _) => child.exchange(outgoing, &server.credentials).await,
            (_, Some(web)) if is_write => web.write(outgoing).await,
            (_, Some(web)) => web.read(outgoing).await,
            (None, None) => Exchange::NotSent("the program is not running".into()),
        };
        (id, exchange)
    }
}

/// Each `x-mcp-header` in a schema, with the path of its argument. serde_json bounds the depth.
fn mirrored(schema: &Json, path: &[String]) -> Vec<(String, Vec<String>)> {
    let own = schema["x-mcp-header"]
        .as_str()
        .map(|name| (format!("mcp-param-{name}"), path.to_vec()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    own.into_iter()
        .chain(properties.flat_map(|(name, inner)| {
            mirrored(inner, &[path, std::slice::from_ref(name)].concat())
        }))
        .collect()
}
