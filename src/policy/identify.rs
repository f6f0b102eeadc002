//! Decides which of the tools on a route a request is for.

use std::sync::Arc;

use super::{Tool, arguments::RawArguments, config::Agent, expr::is_met, schema::Strictness};
use crate::domain::{
    call::{Code, Inputs, Refusal, Request, UNKNOWN_TOOL},
    time::Time,
    wire::{
        Shape, Value, WireError,
        graphql::{self, Aliases, Operation},
        quote,
    },
};

/// One request, on its way to being read as a tool's.
struct Reading<'a> {
    agent: &'a Agent,
    request: &'a Request,
    /// Its body, on a GraphQL route.
    operation: Option<Operation>,
    shape: Shape,
    now: Time,
    strictness: Strictness,
}

/// Reads a request as the one tool on its route that takes its arguments, and whose `match` is true.
pub(super) fn identify(
    candidates: &[Arc<Tool>],
    agent: &Agent,
    request: &Request,
    shape: Shape,
    now: Time,
    strictness: Strictness,
) -> Result<(Arc<Tool>, Inputs), Refusal> {
    let mut candidates: Vec<_> = candidates.iter().collect();
    candidates.retain(|tool| tool.name != UNKNOWN_TOOL);
    let mut operation = None;
    if candidates.iter().any(|tool| tool.graphql.is_some()) {
        let read = graphql::read_request(&request.body, shape)?;
        candidates.retain(|tool| {
            tool.graphql
                .as_ref()
                .is_some_and(|graphql| graphql.is_for(&read))
        });
        operation = Some(read);
    }
    let reading = Reading {
        agent,
        request,
        operation,
        shape,
        now,
        strictness,
    };
    reading.choose(&candidates)
}

impl Reading<'_> {
    fn choose(&self, candidates: &[&Arc<Tool>]) -> Result<(Arc<Tool>, Inputs), Refusal> {
        let mut matched = Vec::new();
        let mut complaints = Vec::new();
        for &tool in candidates {
            let read = self.gather(tool).and_then(|raw| match self.strictness {
                Strictness::AnyArguments => tool.schema.read_any(raw.text, raw.typed),
                _ => tool.schema.read(raw.text, raw.typed),
            });
            let inputs = match read {
                Ok(args) => self.inputs(tool, args),
                // The error would describe the tool, so only an agent that has it may be told.
                Err(_) if !self.has(tool) => continue,
                Err(error) => {
                    complaints.push((tool, error));
                    continue;
                }
            };
            let is_match = is_met(tool.matcher.as_deref(), &tool.scope(&inputs, self.now))
                .map_err(|_| {
                    WireError::Invalid("its arguments do not say which tool it is".into())
                })?;
            if is_match {
                matched.push((tool.clone(), inputs));
            }
        }

        if matched.len() > 1 {
            return Err(WireError::Invalid("its arguments match more than one tool".into()).into());
        }
        match matched.pop() {
            Some((tool, inputs)) if self.has(&tool) => Ok((tool, inputs)),
            Some(_) => Err(self.unknown()),
            None => {
                if complaints.len() > 1 {
                    complaints.sort_by_cached_key(|(tool, _)| self.distance(tool));
                }
                match complaints.into_iter().next() {
                    Some((_, nearest)) => Err(nearest.into()),
                    None => Err(self.unknown()),
                }
            }
        }
    }

    fn has(&self, tool: &Tool) -> bool {
        self.strictness != Strictness::Usual || self.agent.may_call(&tool.name, &tool.action)
    }

    fn gather(&self, tool: &Tool) -> Result<RawArguments, WireError> {
        tool.gather_args(
            self.request,
            self.operation.as_ref(),
            self.shape,
            self.strictness,
        )
    }

    /// How far the request is from a tool that refused it. A `match` that holds counts most, then the names of the arguments.
    fn distance(&self, tool: &Tool) -> (bool, usize) {
        let Ok(raw) = self.gather(tool) else {
            return (true, 0);
        };
        let (args, misfits) = tool.schema.sketch(raw.text, raw.typed);
        let inputs = self.inputs(tool, args);
        let is_match = is_met(tool.matcher.as_deref(), &tool.scope(&inputs, self.now));
        (is_match != Ok(true), misfits)
    }

    fn unknown(&self) -> Refusal {
        let Some(operation) = &self.operation else {
            return Tool::unknown();
        };
        Code::UnknownTool.because(format!(
            "This agent has no tool that takes this {} {}. Nothing was sent. GET /_tillkeeper/tools lists the tools that it has.",
            operation.kind.name(),
            quote(&operation.root.name)
        ))
    }

    fn inputs(&self, tool: &Tool, args: Value) -> Inputs {
        let mut inputs = tool.inputs_of(self.agent, self.request, args, self.now);
        if let Some((graphql, operation)) = tool.graphql.as_ref().zip(self.operation.as_ref()) {
            inputs.aliases = Aliases::of_reply(&operation.root);
            inputs.document_key = graphql.key_in(&operation.root);
        }
        inputs
    }
}

impl Tool {
    /// What is known of a call to this tool before anything is worked out.
    pub(super) fn inputs_of(
        &self,
        agent: &Agent,
        request: &Request,
        args: Value,
        now: Time,
    ) -> Inputs {
        let mut inputs = Inputs {
            agent: agent.name.clone(),
            owner: agent.owner.clone(),
            tool: self.name.clone(),
            action: self.action.clone(),
            upstream: self.upstream.name.clone(),
            route: self.route_of(request),
            read: self.read,
            created_at: now,
            args,
            headers: request.joined_headers(),
            ..Inputs::default()
        };
        inputs.ids = self.identities.ids_for(&inputs);
        inputs
    }
}
