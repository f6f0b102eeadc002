//! A client of the control API.

use std::{env, path::PathBuf, time::Duration};

use http::Method;

use super::{Context, Done, describe::text};
use crate::{
    domain::wire::{Shape, Value, json},
    system::net,
};

const TIMEOUT: Duration = Duration::from_secs(90);
pub const REPLY_BYTES: usize = 512 << 20;
const PAGE: usize = 200;

/// A connection to a running gateway, with the token from `TILLKEEPER_TOKEN`.
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
}

/// An environment variable, trimmed. One that is empty counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// A listener's address, from the configuration file.
fn configured_url(context: &Context, for_agents: bool) -> Done<String> {
    if !context.config.exists() {
        let name = if for_agents { "agents'" } else { "control" };
        let port = if for_agents { 8080 } else { 8081 };
        return Err(format!(
            "set TILLKEEPER_URL to the {name} listener, such as http://127.0.0.1:{port}"
        )
        .into());
    }
    // A freeze must not wait for the files to be mended.
    let config = context.load().map_err(|why| {
        format!("{why}\n\nTo reach the running gateway without this file, set TILLKEEPER_URL.")
    })?;
    let scheme = if config.fixed.tls.is_some() {
        "https"
    } else {
        "http"
    };
    if for_agents {
        return Ok(format!("{scheme}://{}", config.fixed.agents));
    }
    match config.public_url {
        Some(url) => Ok(url),
        None => Ok(format!("{scheme}://{}", config.fixed.control)),
    }
}

impl Client {
    pub fn has_token() -> bool {
        variable("TILLKEEPER_TOKEN").is_some()
    }

    /// A client of the control listener.
    pub fn new(context: &Context) -> Done<Self> {
        Self::of_listener(context, false)
    }

    /// A client of the agents' listener, or of the control listener.
    pub fn of_listener(context: &Context, for_agents: bool) -> Done<Self> {
        let token = variable("TILLKEEPER_TOKEN").ok_or(
            "set TILLKEEPER_TOKEN to your own token; `tillkeeper init` and `demo` make the first ones",
        )?;
        let url = match variable("TILLKEEPER_URL") {
            Some(url) if url.starts_with("http://") || url.starts_with("https://") => url,
            Some(_) => return Err("TILLKEEPER_URL must start with http:// or https://".into()),
            None => configured_url(context, for_agents)?,
        };
        let http = net::client(
            variable("TILLKEEPER_CA_FILE").map(PathBuf::from).as_deref(),
            TIMEOUT,
        )?;
        Ok(Self {
            http,
            url: url.trim_end_matches('/').into(),
            token,
        })
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
    }

    /// Sends a request and reads its JSON. Any status but 200 is an error.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Done<Value> {
        let (status, body) = net::fetch(request, REPLY_BYTES).await.map_err(|why| {
            format!(
                "no answer from {}: {why}; check TILLKEEPER_URL, and that the gateway is running",
                self.url
            )
        })?;
        let document = json::parse(&body, Shape::TRUSTED)
            .map_err(|_| format!("{} answered {status}, and not as tillkeeper does", self.url))?;
        if status == 200 {
            return Ok(document);
        }
        let url = &self.url;
        let Some(error) = document.get("error") else {
            return Err(format!("{url} answered {status}").into());
        };
        let message = text(error, "message");
        if message.starts_with("The agent's token") {
            return Err(format!(
                "{url} is the agents' listener; set TILLKEEPER_URL to the control listener"
            )
            .into());
        }
        let code = text(error, "code");
        Err(super::output::one_line(&format!("{message} ({code})")).into())
    }

    pub async fn get(&self, path: &str) -> Done<Value> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &serde_json::Value) -> Done<Value> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    /// Fetches up to `max` items, over as many pages as it takes, as one page.
    pub async fn list(
        &self,
        path: &str,
        filters: &[(&str, Option<String>)],
        max: usize,
        mut after: Option<String>,
    ) -> Done<Value> {
        let mut items = Vec::new();
        let mut is_partial = false;
        while items.len() < max {
            let paging = [
                ("limit", Some((max - items.len()).min(PAGE).to_string())),
                ("after", after.take()),
            ];
            let request = self
                .request(Method::GET, path)
                .query(filters)
                .query(&paging);
            let page = self.send(request).await?;
            items.extend_from_slice(super::describe::items(&page, "data"));
            is_partial |= page.get("partial").is_some();
            after = page.get("next").and_then(Value::as_text).map(String::from);
            if after.is_none() {
                break;
            }
        }
        let mut fields = vec![
            ("data", Value::List(items)),
            ("next", after.as_deref().into()),
        ];
        if is_partial {
            fields.push(("partial", Value::Bool(true)));
        }
        Ok(fields.into_iter().collect())
    }
}
