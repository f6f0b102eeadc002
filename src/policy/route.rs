//! Finds the tool that a request names.

use std::{str::FromStr, sync::Arc};

use super::Tool;
use crate::{
    domain::wire::{Map, Value, WireError, mcp, path},
    policy::config::{Agent, UpstreamConfig},
};

/// A method and a path template, such as `GET /orders/{id}`.
#[derive(Clone, Debug)]
pub struct Route {
    pub method: String,
    pub parts: Vec<Part>,
}

/// One segment of a route's path.
#[derive(Clone, Debug)]
pub enum Part {
    Literal(String),
    Parameter(String),
}

/// Why text does not name a tool's route.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error(
        "`{text}` is not a route: {why}; write a method and a path, as in `GET /orders/{{id}}`"
    )]
    Http { text: String, why: String },
    #[error("this is not the name of an MCP tool; write one such as `create_refund`")]
    Mcp,
}

impl Route {
    /// The route of a tool on an MCP upstream. Its calls are stored and judged as a JSON body, sent
    /// to the tool's name.
    pub fn for_mcp(tool: &str) -> Result<Self, RouteError> {
        path::encode(tool).map_err(|_| RouteError::Mcp)?;
        Ok(Self {
            method: mcp::CALL.into(),
            parts: vec![Part::Literal(tool.into())],
        })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Parameter(name) => Some(name.as_str()),
            Part::Literal(_) => None,
        })
    }

    fn literals(&self) -> impl Iterator<Item = Option<&str>> {
        self.parts.iter().map(|part| match part {
            Part::Literal(text) => Some(text.as_str()),
            Part::Parameter(_) => None,
        })
    }

    /// Whether the two differ only in the names of their parameters.
    pub fn same_shape(&self, other: &Self) -> bool {
        self.method == other.method && self.literals().eq(other.literals())
    }

    /// The route as text, without the names of its parameters.
    pub fn shape(&self) -> String {
        let segments: Vec<_> = self.literals().map(|text| text.unwrap_or("{}")).collect();
        format!("{} /{}", self.method, segments.join("/"))
    }

    /// Whether some request fits both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let fit = self
            .literals()
            .zip(other.literals())
            .all(|(ours, theirs)| ours.zip(theirs).is_none_or(|(a, b)| a == b));
        self.method == other.method && self.parts.len() == other.parts.len() && fit
    }

    fn fits(&self, method: &str, segments: &[String], same: fn(&str, &str) -> bool) -> bool {
        self.parts.len() == segments.len()
            && self.method == method
            && self
                .literals()
                .zip(segments)
                .all(|(literal, segment)| literal.is_none_or(|text| same(text, segment)))
    }

    /// The path's arguments, if the request fits.
    pub fn bind(&self, method: &str, segments: &[String]) -> Option<Map> {
        if !self.fits(method, segments, str::eq) {
            return None;
        }
        let mut args = Map::new();
        for (part, segment) in self.parts.iter().zip(segments) {
            if let Part::Parameter(name) = part {
                args.insert(name.clone(), segment.as_str().into());
            }
        }
        Some(args)
    }

    /// Builds the path, taking its parameters out of `args`.
    pub fn build_path(&self, args: &mut Map) -> Result<String, WireError> {
        let mut segments = Vec::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => segments.push(path::encode(text)?),
                Part::Parameter(name) => {
                    let value = args.remove(name);
                    let Some(text) = value.as_ref().and_then(Value::as_id) else {
                        return Err(WireError::Invalid(format!("`{name}` is required, as text")));
                    };
                    segments.push(path::encode(text)?);
                }
            }
        }
        Ok(format!("/{}", segments.join("/")))
    }
}

impl FromStr for Route {
    type Err = RouteError;
    fn from_str(text: &str) -> Result<Self, RouteError> {
        let bad = |why: &str| RouteError::Http {
            text: text.into(),
            why: why.into(),
        };
        let (method, path) = text
            .trim()
            .split_once(' ')
            .ok_or_else(|| bad("it needs two parts"))?;
        let method = method.to_uppercase();
        if !["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"].contains(&method.as_str()) {
            return Err(bad("the method is unknown"));
        }
        let mut route = Self {
            method,
            parts: Vec::new(),
        };
        // `Problems::read` takes the first `; ` for the start of the help.
        let segments = path::segments(path.trim())
            .map_err(|error| bad(&error.to_string().replace("; ", ", ")))?;
        for segment in segments {
            let name = segment
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'));
            if name.unwrap_or(&segment).contains(['{', '}', '*', ' ']) || name == Some("") {
                return Err(bad("a `{name}` must be one whole segment"));
            }
            if route.parameters().any(|known| Some(known) == name) {
                return Err(bad("a parameter is named twice"));
            }
            let part = match name {
                Some(name) => Part::Parameter(name.into()),
                None => Part::Literal(segment),
            };
            route.parts.push(part);
        }
        Ok(route)
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |part: &Part| match part {
            Part::Literal(text) => text.clone(),
            Part::Parameter(name) => format!("{{{name}}}"),
        };
        write!(
            f,
            "{} /{}",
            self.method,
            self.parts.iter().map(text).collect::<Vec<_>>().join("/")
        )
    }
}

/// Every tool's routes, grouped by upstream, in the order in which they are tried.
#[derive(Default)]
pub struct Router {
    /// Longest mount first.
    mounts: Vec<Mounted>,
}

/// One upstream's routes, below its mount.
struct Mounted {
    upstream: Arc<UpstreamConfig>,
    /// A literal segment comes before a parameter. Tools that share a route stand together.
    routes: Vec<(Route, Vec<Arc<Tool>>)>,
}

impl Router {
    pub(super) fn new<'a>(
        upstreams: impl Iterator<Item = &'a Arc<UpstreamConfig>>,
        tools: &[Arc<Tool>],
    ) -> Self {
        let mut mounts: Vec<_> = upstreams
            .map(|upstream| Mounted::new(upstream, tools))
            .collect();
        mounts.sort_by_key(|mounted| std::cmp::Reverse(mounted.upstream.mount.len()));
        Self { mounts }
    }

    /// The upstream with the longest mount that this path is under.
    pub fn mounted(&self, segments: &[String]) -> Option<&Arc<UpstreamConfig>> {
        self.mounts
            .iter()
            .map(|mounted| &mounted.upstream)
            .find(|upstream| segments.starts_with(&upstream.mount))
    }

    /// The tools on the route that an agent's request fits. Upstreams that share a mount are told apart by the agent.
    pub fn find(&self, agent: &Agent, method: &str, segments: &[String]) -> Option<&[Arc<Tool>]> {
        let mount = &self.mounted(segments)?.mount;
        let sharing = self
            .mounts
            .iter()
            .filter(|mounted| mounted.upstream.mount == *mount);
        sharing
            .filter_map(|mounted| mounted.find(method, &segments[mount.len()..]))
            .find(|tools| {
                tools
                    .iter()
                    .any(|tool| agent.may_call(&tool.name, &tool.action))
            })
    }

    /// The tools on the route that fits a path below a known upstream's mount.
    pub fn find_below(
        &self,
        upstream: &str,
        method: &str,
        segments: &[String],
    ) -> Option<&[Arc<Tool>]> {
        self.mounts
            .iter()
            .find(|mounted| mounted.upstream.name == upstream)?
            .find(method, segments)
    }
}

impl Mounted {
    fn new(upstream: &Arc<UpstreamConfig>, tools: &[Arc<Tool>]) -> Self {
        let mut routes: Vec<(Route, Vec<Arc<Tool>>)> = Vec::new();
        let own_tools = tools
            .iter()
            .filter(|tool| tool.upstream.name == upstream.name);
        for tool in own_tools {
            for route in &tool.routes {
                match routes.iter_mut().find(|(known, _)| known.same_shape(route)) {
                    Some((_, sharing)) => sharing.push(tool.clone()),
                    None => routes.push((route.clone(), vec![tool.clone()])),
                }
            }
        }
        routes.sort_by_cached_key(|(route, _)| {
            route
                .literals()
                .map(|literal| literal.is_none())
                .collect::<Vec<_>>()
        });
        Self {
            upstream: upstream.clone(),
            routes,
        }
    }

    /// The tools on the first route that fits.
    /// Every tool takes part, not only the agent's: `/customers/{id}` must not reach `/customers/export`,
    /// nor `/customers/EXPORT` on a server that ignores case.
    fn find(&self, method: &str, segments: &[String]) -> Option<&[Arc<Tool>]> {
        let (route, tools) = self
            .routes
            .iter()
            .find(|(route, _)| route.fits(method, segments, str::eq_ignore_ascii_case))?;
        if !route.fits(method, segments, str::eq) {
            return None;
        }
        Some(tools)
    }
}
