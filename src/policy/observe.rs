//! Reads the requests of an agent that is only observed. What no tool takes is read as far as it can be, so that
//! duplicates and turns still apply on a tool's route. What a server could read in two ways is refused, as it always is.

mod accounts;

use std::{borrow::Cow, sync::Arc};

pub(super) use accounts::AccountPlaces;

use super::{
    Policy, Tool,
    config::{Agent, file::Protocol},
    identify::identify,
    schema::{self, Strictness},
};
use crate::domain::{
    call::{Code, Inputs, Refusal, Request, sha256},
    redact,
    time::Time,
    wire::{
        Map, Shape, Value, WireError,
        form::{self, ListStyle},
        graphql::{self, Aliases, Kind},
        json,
    },
};

/// The one argument that stands for a body which is neither a JSON object nor a form.
const BODY_HASH: &str = "body_sha256";

/// What stands in for a tool on one upstream's other routes. It has every redaction of that upstream.
pub struct UnknownRoutes {
    pub(super) read: Arc<Tool>,
    pub(super) write: Arc<Tool>,
    pub(super) accounts: AccountPlaces,
}

/// An observed agent's request, read as some tool's.
pub(super) struct Identified {
    pub tool: Arc<Tool>,
    pub inputs: Inputs,
    /// How it would have been refused, if its agent were not observed.
    pub misfit: Option<Refusal>,
}

impl Policy {
    /// `Some` if this agent is only observed at the upstream now.
    pub fn observing(
        &self,
        agent: &Agent,
        upstream: &str,
        now: Time,
    ) -> Option<Arc<UnknownRoutes>> {
        if !agent.is_observed_at(upstream, now) {
            return None;
        }
        self.unknown_routes.get(upstream).cloned()
    }

    /// What to hide in a call and its reply. An argument that its tool does not declare may bring in other tools' data.
    pub fn redaction_of<'t>(&self, tool: &'t Tool, inputs: &Inputs) -> Cow<'t, redact::Rules> {
        let mut rules = Cow::Borrowed(&tool.redaction);
        if inputs.misfit.is_some()
            && let Some(unknown) = self.unknown_routes.get(&tool.upstream.name)
        {
            rules.to_mut().add_named_by(&unknown.read.redaction);
        }
        rules
    }

    /// For a request that none of its agent's tools takes: those that may take it, if the agent is observed there.
    pub fn observed_candidates(
        &self,
        agent: &Agent,
        method: &str,
        segments: &[String],
        now: Time,
    ) -> Option<&[Arc<Tool>]> {
        let mount = &self.router.mounted(segments)?.mount;
        let observed = agent.observed_at(now).iter();
        let mut routes = observed.filter_map(|name| self.unknown_routes.get(name));
        let unknown = routes.find(|routes| routes.read.upstream.mount == *mount)?;
        let upstream = &unknown.read.upstream;
        let below = &segments[mount.len()..];
        if let Some(tools) = self.router.find_below(&upstream.name, method, below) {
            return Some(tools);
        }
        // A server may take `/Refunds` for a tool's route, and the repeat of a refund would then pass unseen.
        if upstream.protocol != Protocol::Http
            || self.router.nearly_has(&upstream.name, method, below)
        {
            return None;
        }
        unknown.for_method(method).map(std::slice::from_ref)
    }
}

impl UnknownRoutes {
    fn for_method(&self, method: &str) -> Option<&Arc<Tool>> {
        match method {
            "GET" | "HEAD" => Some(&self.read),
            "POST" | "PUT" | "PATCH" | "DELETE" => Some(&self.write),
            _ => None,
        }
    }

    /// Tries ever looser readings, and takes the first that fits.
    pub(super) fn identify(
        &self,
        candidates: &[Arc<Tool>],
        agent: &Agent,
        request: &Request,
        shape: Shape,
        now: Time,
    ) -> Result<Identified, Refusal> {
        let read = |strictness| identify(candidates, agent, request, shape, now, strictness);
        let refusal = match read(Strictness::Usual) {
            Ok((tool, inputs)) => {
                return Ok(Identified {
                    tool,
                    inputs,
                    misfit: None,
                });
            }
            Err(refusal) => refusal,
        };
        let (tool, inputs) =
            match read(Strictness::AnyTool).or_else(|_| read(Strictness::AnyArguments)) {
                Ok(found) => found,
                Err(loose) if loose.code == Code::UnknownTool => {
                    self.read_unknown(candidates, agent, request, shape, now)?
                }
                Err(ambiguous) => return Err(ambiguous),
            };
        Ok(Identified {
            tool,
            inputs,
            misfit: Some(refusal),
        })
    }

    fn read_unknown(
        &self,
        candidates: &[Arc<Tool>],
        agent: &Agent,
        request: &Request,
        shape: Shape,
        now: Time,
    ) -> Result<(Arc<Tool>, Inputs), Refusal> {
        let mut tool = self.for_method(&request.method).ok_or_else(Tool::unknown)?;
        tool.check_headers(request)?;
        let (path, query) = request.path_and_query();
        let mut route = format!("{} {path}", request.method);
        let mut aliases = Aliases::default();
        let args = if candidates.iter().any(|known| known.graphql.is_some()) {
            if !query.is_empty() {
                return Err(
                    WireError::Invalid("a GraphQL request has no query string".into()).into(),
                );
            }
            let operation = graphql::read_request(&request.body, shape)?;
            if operation.kind == Kind::Query {
                tool = &self.read;
            }
            route += &format!(" {} {}", operation.kind.name(), operation.root.name);
            aliases = Aliases::of_reply(&operation.root);
            tool.schema.read_any(Map::new(), operation.root.args)?
        } else {
            tool.read_unknown_arguments(request, shape)?
        };
        let inputs = Inputs {
            route: Some(route),
            aliases,
            ..tool.inputs_of(agent, request, args, now)
        };
        Ok((tool.clone(), inputs))
    }
}

impl Tool {
    /// The arguments in the query and the body. Of a body that is neither a JSON object nor a form, only its hash.
    fn read_unknown_arguments(&self, request: &Request, shape: Shape) -> Result<Value, WireError> {
        let read_form = |text: &str| match form::parse(text, shape, ListStyle::Brackets, |_| false)
        {
            Err(_) if self.list_style == ListStyle::Repeat => {
                form::parse(text, shape, ListStyle::Repeat, |_| true)
            }
            parsed => parsed,
        };
        let mut text = read_form(request.path_and_query().1)?;
        let mut typed = Map::new();
        if !request.body.is_empty() {
            if self.read {
                return Err(WireError::Invalid("a GET has no body".into()));
            }
            let media_type = request
                .header("content-type")
                .unwrap_or("")
                .to_ascii_lowercase();
            let mut document = Value::Null;
            if media_type.contains("json") {
                document = json::parse(&request.body, shape)?;
            }
            if let Value::Map(fields) = document {
                typed = fields;
            } else if media_type.starts_with("application/x-www-form-urlencoded") {
                schema::join(&mut text, read_form(&request.body)?)?;
            } else {
                let hash = hex::encode(sha256([request.body.as_str()]));
                typed.insert(BODY_HASH.into(), Value::Text(hash));
            }
        }
        self.schema.read_any(text, typed)
    }
}
