//! Finds the tool that a request names.

use std::{collections::BTreeSet, str::FromStr, sync::Arc};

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
    /// An empty one is a final slash.
    Literal(String),
    /// A name, and the fixed text after it, as in `{id}.json`.
    Parameter { name: String, suffix: String },
}

impl Part {
    /// Of two parts that fit one segment, the lower is tried first: a literal, then the longer suffix.
    fn rank(&self) -> usize {
        match self {
            Self::Literal(_) => 0,
            Self::Parameter { suffix, .. } => usize::MAX - suffix.len(),
        }
    }

    fn fits(&self, segment: &str, same: fn(&str, &str) -> bool) -> bool {
        match self {
            Self::Literal(text) => same(text, segment),
            Self::Parameter { suffix, .. } => {
                let end = segment
                    .len()
                    .checked_sub(suffix.len())
                    .and_then(|start| segment.get(start..));
                segment.len() > suffix.len() && end.is_some_and(|end| same(suffix, end))
            }
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(text), part) | (part, Self::Literal(text)) => part.fits(text, str::eq),
            (Self::Parameter { suffix: ours, .. }, Self::Parameter { suffix: theirs, .. }) => {
                ours.ends_with(theirs) || theirs.ends_with(ours)
            }
        }
    }

    fn is_final_slash(&self) -> bool {
        matches!(self, Self::Literal(text) if text.is_empty())
    }

    fn write(&self, text: &mut String, with_name: bool) {
        match self {
            Self::Literal(literal) => text.push_str(literal),
            Self::Parameter { name, suffix } if with_name => text.extend(["{", name, "}", suffix]),
            Self::Parameter { suffix, .. } => text.extend(["{}", suffix]),
        }
    }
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
            Part::Parameter { name, .. } => Some(name.as_str()),
            Part::Literal(_) => None,
        })
    }

    /// Whether the two differ only in the names of their parameters.
    pub fn same_shape(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len() && self.shape() == other.shape()
    }

    /// The route as text, without the names of its parameters.
    pub fn shape(&self) -> String {
        self.text(false)
    }

    fn text(&self, with_names: bool) -> String {
        const USUAL_BYTES: usize = 64;
        let mut text = String::with_capacity(USUAL_BYTES);
        text.extend([&self.method, " /"]);
        for (index, part) in self.parts.iter().enumerate() {
            if index > 0 {
                text.push('/');
            }
            part.write(&mut text, with_names);
        }
        text
    }

    /// Whether some request fits both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut pairs = self.parts.iter().zip(&other.parts);
        self.method == other.method
            && self.parts.len() == other.parts.len()
            && pairs.all(|(ours, theirs)| ours.overlaps(theirs))
    }

    pub(super) fn fits(&self, method: &str, segments: &[String]) -> bool {
        self.method == method && all_fit(&self.parts, segments, str::eq)
    }

    /// Whether it fits on a server that minds neither letter case nor a final slash.
    fn fits_loosely(&self, method: &str, segments: &[String]) -> bool {
        let segments = match segments {
            [rest @ .., last] if last.is_empty() => rest,
            all => all,
        };
        self.method == method && all_fit(self.named_parts(), segments, str::eq_ignore_ascii_case)
    }

    /// Its parts, less a final slash.
    fn named_parts(&self) -> &[Part] {
        match &self.parts[..] {
            [rest @ .., last] if last.is_final_slash() => rest,
            all => all,
        }
    }

    fn ranks(&self) -> Vec<usize> {
        self.named_parts().iter().map(Part::rank).collect()
    }

    /// The path's arguments, if the request fits.
    pub fn bind(&self, method: &str, segments: &[String]) -> Option<Map> {
        if !self.fits(method, segments) {
            return None;
        }
        let mut args = Map::new();
        for (part, segment) in self.parts.iter().zip(segments) {
            if let Part::Parameter { name, suffix } = part {
                args.insert(name.clone(), segment.strip_suffix(suffix)?.into());
            }
        }
        Some(args)
    }

    /// The route as far as the last of these parameters, if it has one.
    pub(super) fn up_to_last_of(&self, names: &BTreeSet<&str>) -> Option<Self> {
        let is_named = |part: &Part| matches!(part, Part::Parameter { name, .. } if names.contains(name.as_str()));
        let last = self.parts.iter().rposition(is_named)?;
        Some(Self {
            method: self.method.clone(),
            parts: self.parts[..=last].to_vec(),
        })
    }

    /// The path's arguments, if it starts as this route does, in any case and with any method.
    pub(super) fn bind_start(&self, segments: &[String]) -> Option<Map> {
        let mut args = Map::new();
        for (part, segment) in self.parts.iter().zip(segments.get(..self.parts.len())?) {
            match part {
                Part::Literal(text) if text.eq_ignore_ascii_case(segment) => {}
                Part::Literal(_) => return None,
                Part::Parameter { name, suffix } => {
                    let value = segment.strip_suffix(suffix).unwrap_or(segment);
                    args.insert(name.clone(), value.into());
                }
            }
        }
        Some(args)
    }

    /// Builds the path, taking its parameters out of `args`.
    pub fn build_path(&self, args: &mut Map) -> Result<String, WireError> {
        let mut segments = Vec::new();
        for part in &self.parts {
            match part {
                _ if part.is_final_slash() => segments.push(String::new()),
                Part::Literal(text) => segments.push(path::encode(text)?),
                Part::Parameter { name, suffix } => {
                    let value = args.remove(name);
                    let Some(text) = value.as_ref().and_then(Value::as_id) else {
                        return Err(WireError::Invalid(format!("`{name}` is required, as text")));
                    };
                    segments.push(path::encode(text)? + suffix);
                }
            }
        }
        Ok(format!("/{}", segments.join("/")))
    }
}

fn all_fit(parts: &[Part], segments: &[String], same: fn(&str, &str) -> bool) -> bool {
    parts.len() == segments.len()
        && parts
            .iter()
            .zip(segments)
            .all(|(part, segment)| part.fits(segment, same))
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
            let parameter = segment
                .strip_prefix('{')
                .and_then(|rest| rest.split_once('}'));
            let is_plain = |text: &str| !text.contains(['{', '}', '*', ' ']);
            let is_suffix = |text: &str| {
                text.chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.~:".contains(c))
            };
            let part = match parameter {
                None if is_plain(&segment) => Part::Literal(segment),
                Some((name, _)) if route.parameters().any(|known| known == name) => {
                    return Err(bad("a parameter is named twice"));
                }
                Some((name, suffix)) if !name.is_empty() && is_plain(name) && is_suffix(suffix) => {
                    Part::Parameter {
                        name: name.into(),
                        suffix: suffix.into(),
                    }
                }
                _ => {
                    return Err(bad(
                        "a `{name}` must be one whole segment, but for a fixed ending such as `.json`",
                    ));
                }
            };
            route.parts.push(part);
        }
        Ok(route)
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text(true))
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

    /// Whether a path below an upstream's mount is a tool's route, if case and a final slash are not minded.
    pub(super) fn nearly_has(&self, upstream: &str, method: &str, segments: &[String]) -> bool {
        let own = self
            .mounts
            .iter()
            .filter(|mounted| mounted.upstream.name == upstream);
        let mut routes = own.flat_map(|mounted| &mounted.routes);
        routes.any(|(route, _)| route.fits_loosely(method, segments))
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
        for tool in own_tools.clone() {
            for route in &tool.routes {
                match routes.iter_mut().find(|(known, _)| known.same_shape(route)) {
                    Some((_, sharing)) => sharing.push(tool.clone()),
                    None => routes.push((route.clone(), vec![tool.clone()])),
                }
            }
        }
        // GraphQL tools are told apart by their root fields, so a narrower route must not hide a wider one's tools.
        for (route, sharing) in &mut routes {
            if sharing.iter().all(|tool| tool.graphql.is_some()) {
                let is_on_route = |tool: &&Arc<Tool>| {
                    tool.graphql.is_some() && tool.routes.iter().any(|own| own.overlaps(route))
                };
                *sharing = own_tools.clone().filter(is_on_route).cloned().collect();
            }
        }
        routes.sort_by_cached_key(|(route, _)| route.ranks());
        Self {
            upstream: upstream.clone(),
            routes,
        }
    }

    /// The tools on the first route that fits.
    /// Every tool takes part, not only the agent's: `/customers/{id}` must not reach `/customers/export`,
    /// nor `/customers/EXPORT` on a server that ignores case, nor `/customers/{id}/` reach it with a slash.
    fn find(&self, method: &str, segments: &[String]) -> Option<&[Arc<Tool>]> {
        let mut fitting = self
            .routes
            .iter()
            .filter(|(route, _)| route.fits_loosely(method, segments));
        let (first, tools) = fitting.next()?;
        if first.fits(method, segments) {
            return Some(tools);
        }
        // Two routes may differ by a final slash alone.
        let (_, tools) = fitting.find(|(route, _)| {
            route.parts.len() != first.parts.len()
                && route.ranks() == first.ranks()
                && route.fits(method, segments)
        })?;
        Some(tools)
    }
}
