//! A tool, with all the policy that covers it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Expr, Identities, Limit, Rule, Scope,
    decide::{Authority, Repeat},
    derive::{Step, Work, former::Former},
    expr::{Functions, is_met},
    file::Body,
    outcome::{OutcomeRule, Paid},
    route::Route,
    schema::{Schema, publish},
};
use crate::{
    domain::{
        call::{Code, Inputs, Refusal, Request},
        money::Units,
        redact::{self, Redactor},
        time::Time,
        wire::{Shape, Value, WireError},
    },
    policy::config::{Agent, UpstreamConfig},
};

/// One operation that agents may call, with every rule, limit and fact that covers it.
/// They are gathered at compile time, so that judging a call searches nothing.
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub action: String,
    pub upstream: Arc<UpstreamConfig>,
    pub routes: Vec<Route>,
    pub read: bool,
    pub schema: Schema,
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
    pub redaction: redact::Rules,
    pub identities: Arc<Identities>,
    pub(super) same_as: Option<String>,
    pub(super) differs_from: Vec<String>,
    pub(super) former: Former,
    pub(super) body: Body,
    /// The arguments that the upstream reads from a write's query, if policy says.
    pub(super) query: Option<Vec<String>>,
    pub(super) judged_headers: BTreeSet<String>,
    /// One of its expressions may compare each item of a list with each other.
    pub is_pairwise: bool,
    pub(super) matcher: Option<Arc<Expr>>,
    pub(super) account: Option<Arc<Expr>>,
    /// Facts, values, subject, customer, amount and labels, each after those that it reads.
    pub(super) steps: Vec<Step>,
    pub(super) outcomes: Vec<OutcomeRule>,
    pub(super) provider_id: Option<Arc<Expr>>,
    pub(super) paid: Option<Paid>,
    /// `None` if the action has no rows.
    pub(super) authority: Option<Vec<Arc<Authority>>>,
    pub(super) repeat: Option<Arc<Repeat>>,
    pub answers: Arc<BTreeMap<String, String>>,
    pub(super) units: Units,
    pub(super) functions: Functions,
    pub(super) policy_hash: String,
}

impl Tool {
    /// What this tool's expressions can read about a call.
    pub fn scope<'a>(&'a self, inputs: &'a Inputs, now: Time) -> Scope<'a> {
        Scope {
            inputs,
            now,
            reply: None,
            body_is_unreadable: false,
            functions: &self.functions,
        }
    }

    /// What agents are told of the tool, with the conditions that its published schema cannot state.
    pub fn published_description(&self) -> Option<String> {
        publish::describe(
            self.description.as_deref(),
            &self.schema.published.conditions,
        )
    }

    /// The refusal both for a tool that does not exist and for one that is not the agent's, so that it learns of neither.
    pub fn unknown() -> Refusal {
        Code::UnknownTool.because("This agent has no such tool. Nothing was sent. GET /_tillkeeper/tools lists the tools that it has.")
    }

    /// Reads a request as the one tool on its route whose `match` is true.
    pub(super) fn identify(
        candidates: &[Arc<Self>],
        agent: &Agent,
        request: &Request,
        shape: Shape,
        now: Time,
    ) -> Result<(Arc<Self>, Inputs), Refusal> {
        let mut matched = Vec::new();
        let mut first_unreadable = None;
        for tool in candidates {
            let args = match tool.read_args(request, shape) {
                Ok(args) => args,
                Err(error) => {
                    // The error would describe the tool, so only an agent that has it may be told.
                    if first_unreadable.is_none() && agent.may_call(&tool.name, &tool.action) {
                        first_unreadable = Some(error);
                    }
                    continue;
                }
            };
            let inputs = tool.inputs(agent, args, request, now);
            let is_match =
                is_met(tool.matcher.as_deref(), &tool.scope(&inputs, now)).map_err(|_| {
                    WireError::Invalid("its arguments do not say which tool it is".into())
                })?;
            if is_match {
                matched.push((tool.clone(), inputs));
            }
        }

        if matched.len() > 1 {
            return Err(WireError::Invalid("its arguments match more than one tool".into()).into());
        }
        let Some((tool, inputs)) = matched.pop() else {
            return Err(first_unreadable.map_or_else(Self::unknown, Refusal::from));
        };
        if !agent.may_call(&tool.name, &tool.action) {
            return Err(Self::unknown());
        }
        Ok((tool, inputs))
    }

    fn inputs(&self, agent: &Agent, args: Value, request: &Request, now: Time) -> Inputs {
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

    /// The headers that name the account. A fact on the same upstream is read with them.
    pub fn account_headers(&self) -> impl Iterator<Item = &str> {
        self.account
            .iter()
            .flat_map(|expr| &expr.paths)
            .filter_map(|path| path.strip_prefix("call.headers."))
    }

    /// Notes what notifications and answers show in place of a subject, customer or reference that policy redacts.
    pub fn redact_names(&self, inputs: &mut Inputs, redactor: Redactor<'_>) {
        let names = [
            ("subject", &inputs.subject),
            ("customer", &inputs.customer),
            ("reference", &inputs.reference),
        ];
        for (name, value) in names {
            let Some(value) = value else { continue };
            if let Some(step) = self.step_that_gives(name)
                && self.copies_redacted_field(step)
            {
                inputs.redacted.insert(name.into(), redact::MARK.into());
            } else if let Some(text) = redactor.changed_field(name, value) {
                inputs.redacted.insert(name.into(), text);
            }
        }
    }

    /// The step that works out the `subject`, the `customer` or the `amount`, if the tool has one.
    pub(super) fn step_that_gives(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| match step.work {
            Work::Subject(_) => name == "subject",
            Work::Customer(_) => name == "customer",
            Work::Amount(_) => name == "amount",
            _ => false,
        })
    }

    /// Every name that a step reads, directly or through `values`.
    pub(super) fn paths_behind<'t>(&'t self, step: &'t Step) -> Vec<&'t str> {
        let mut paths = Vec::new();
        let mut wanted = step.after.clone();
        paths.extend(step.work.paths());
        // A step reads only earlier ones, so one pass from the end finds them all.
        for (index, earlier) in self.steps.iter().enumerate().rev() {
            if wanted.contains(&index) && !matches!(earlier.work, Work::Fact(_)) {
                wanted.extend(&earlier.after);
                paths.extend(earlier.work.paths());
            }
        }
        paths
    }

    /// Whether a step reads a redacted field.
    fn copies_redacted_field(&self, step: &Step) -> bool {
        let paths = self.paths_behind(step).into_iter();
        let mut keys = paths.flat_map(|path| path.split('.').skip(1));
        keys.any(|key| self.redaction.names_key(key))
    }
}
