//! A tool, with all the policy that covers it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Expr, Limit, Rule, Scope,
    decide::{Authority, Repeat},
    derive::{Step, Work},
    expr::Functions,
    file::Body,
    route::Route,
    schema::{Schema, publish},
};
use crate::{
    domain::{
        call::{Code, Inputs, Refusal, Request, Settlement, State},
        money::Units,
        redact::{self, Redacted, Redactor},
        time::Time,
        wire::{Shape, Value, WireError},
    },
    policy::config::{Agent, UpstreamConfig, file::Protocol},
};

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
    pub(super) body: Body,
    /// The arguments that the upstream reads from a write's query, if policy says.
    pub(super) query: Option<Vec<String>>,
    pub(super) judged_headers: BTreeSet<String>,
    pub(super) matcher: Option<Arc<Expr>>,
    pub(super) account: Option<Arc<Expr>>,
    /// Facts, values, subject, customer, amount and labels, each after those that it reads.
    pub(super) steps: Vec<Step>,
    pub(super) outcomes: Vec<OutcomeRule>,
    pub(super) provider_id: Option<Arc<Expr>>,
    /// `None` if the action has no rows.
    pub(super) authority: Option<Vec<Arc<Authority>>>,
    pub(super) repeat: Option<Arc<Repeat>>,
    pub(super) answers: Arc<BTreeMap<String, String>>,
    pub(super) units: Units,
    pub(super) functions: Functions,
    pub(super) policy_hash: String,
}

pub(super) struct OutcomeRule {
    pub when: Arc<Expr>,
    pub state: Option<State>,
    pub settlement: Option<Settlement>,
    pub resend: bool,
    pub proof: bool,
}

/// What a reply says about a call.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub provider_id: Option<String>,
    pub state: State,
    pub settlement: Option<Settlement>,
    /// Whether an unknown call may be sent again.
    pub resend: bool,
    /// Whether this also settles a call that was sent before. A resend may be refused because the first one paid.
    pub proof: bool,
}

impl Tool {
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

    pub fn unknown() -> Refusal {
        Code::UnknownTool.because("This agent has no such tool. Nothing was sent. GET /_tillkeeper/tools lists the tools that it has.")
    }

    /// Reads a request as the one tool on its route whose `match` holds.
    pub fn identify(
        candidates: &[Arc<Self>],
        agent: &Agent,
        request: &Request,
        shape: Shape,
        now: Time,
    ) -> Result<(Arc<Self>, Inputs), Refusal> {
        let (mut matched, mut unreadable) = (Vec::new(), None);
        for tool in candidates {
            match tool
                .read_args(request, shape)
                .map(|args| tool.inputs(agent, args, request, now))
            {
                Ok(inputs) => {
                    match tool
                        .matcher
                        .as_ref()
                        .map_or(Ok(true), |expr| expr.is_true(&tool.scope(&inputs, now)))
                    {
                        Ok(true) => matched.push((tool.clone(), inputs)),
                        Ok(false) => {}
                        Err(_) => {
                            return Err(WireError::Invalid(
                                "its arguments do not say which tool it is".into(),
                            )
                            .into());
                        }
                    }
                }
                Err(error) if agent.may_call(&tool.name, &tool.action) => {
                    unreadable = unreadable.or(Some(error))
                }
                Err(_) => {}
            }
        }
        match matched.pop() {
            Some(_) if !matched.is_empty() => {
                Err(WireError::Invalid("its arguments match more than one tool".into()).into())
            }
            Some((tool, inputs)) if agent.may_call(&tool.name, &tool.action) => Ok((tool, inputs)),
            Some(_) => Err(Self::unknown()),
            None => Err(unreadable.map_or_else(Self::unknown, Refusal::from)),
        }
    }

    fn inputs(&self, agent: &Agent, args: Value, request: &Request, now: Time) -> Inputs {
        Inputs {
            agent: agent.name.clone(),
            owner: agent.owner.clone(),
            tool: self.name.clone(),
            action: self.action.clone(),
            upstream: self.upstream.name.clone(),
            read: self.read,
            created_at: now,
            args,
            headers: request.joined_headers(),
            ..Inputs::default()
        }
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
        for (name, value) in names
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
        {
            let source = self.steps.iter().find(|step| {
                matches!(
                    (name, &step.work),
                    ("subject", Work::Subject(_)) | ("customer", Work::Customer(_))
                )
            });
            let changed = match source {
                Some(step) if self.copies_redacted_field(step) => Some(redact::MARK.into()),
                _ => redactor.changed_field(name, value),
            };
            inputs
                .redacted
                .extend(changed.map(|text| (name.into(), text)));
        }
    }

    /// Directly, or through `values`. Steps read only earlier ones, so this ends.
    fn copies_redacted_field(&self, step: &Step) -> bool {
        let (Work::Subject(expr) | Work::Customer(expr) | Work::Value(_, expr)) = &step.work else {
            return false;
        };
        expr.paths
            .iter()
            .flat_map(|path| path.split('.').skip(1))
            .any(|key| self.redaction.names_key(key))
            || step
                .after
                .iter()
                .any(|earlier| self.copies_redacted_field(&self.steps[*earlier]))
    }

    pub fn reads_outcome(&self) -> bool {
        !self.outcomes.is_empty() || self.provider_id.is_some()
    }

    /// Whether the rules could find, in the body of a reply with this status, that it means the opposite.
    fn body_decides(&self, status: u16) -> bool {
        let mut states = self.outcomes.iter().filter_map(|rule| rule.state);
        match status {
            // These say by themselves that there is no body, or that nothing ran.
            204 | 401 | 429 => false,
            200..300 => states.any(|state| state != State::Succeeded),
            _ => states.any(|state| state == State::Succeeded),
        }
    }

    pub fn outcome(&self, inputs: &Inputs, reply: &Redacted, now: Time) -> Outcome {
        let status = reply.status();
        let accepted = (200..300).contains(&status);
        let unclear = if self.read {
            State::Failed
        } else {
            State::OutcomeUnknown
        };
        let state = match status {
            _ if accepted => State::Succeeded,
            408 | 409 => unclear,
            // MCP has one sign for a refusal and for a failure after the money has moved.
            422 if self.upstream.protocol == Protocol::Mcp && inputs.amount.is_some() => unclear,
            400..500 => State::Failed,
            _ => unclear,
        };
        let mut outcome = Outcome {
            provider_id: None,
            state,
            settlement: None,
            resend: true,
            proof: accepted,
        };
        if self.reads_outcome() {
            let headers = reply
                .headers()
                .iter()
                .map(|(name, value)| (name, value.as_str().into()))
                .collect();
            let body = reply.document();
            // Null for every field would make a body that says "Error" in some other form look like one that does not.
            let body_is_unreadable = body.as_map().is_none() && self.body_decides(status);
            let document = [
                ("status", i64::from(status).into()),
                ("headers", headers),
                ("body", body),
            ];
            let document: Value = document.into_iter().collect();
            let scope = Scope {
                reply: Some(&document),
                body_is_unreadable,
                ..self.scope(inputs, now)
            };
            // The rules would read a withheld body as empty, and might miss what it reports.
            let blind = |rule: &OutcomeRule| {
                let matters = |other: State| other != state && (accepted || other != State::Failed);
                reply.withheld().is_some()
                    && !matches!(status, 401 | 429)
                    && rule.state.is_some_and(matters)
            };
            match self
                .outcomes
                .iter()
                .map(|rule| (rule, rule.when.is_true(&scope)))
                .find(|(rule, held)| *held != Ok(false) || blind(rule))
            {
                Some((rule, Ok(true))) => {
                    let state = rule.state.map_or(state, |state| {
                        if state == State::OutcomeUnknown {
                            unclear
                        } else {
                            state
                        }
                    });
                    let proof = accepted || rule.proof || state == State::Succeeded;
                    outcome = Outcome {
                        provider_id: None,
                        state,
                        settlement: rule.settlement,
                        resend: rule.resend,
                        proof,
                    };
                }
                Some(_) => outcome.state = unclear,
                None => {}
            }
            outcome.provider_id = self
                .provider_id
                .as_ref()
                .filter(|_| accepted)
                .and_then(|expr| expr.id(&scope).ok()?);
        }
        if outcome.state == State::Succeeded && inputs.amount.is_some() {
            outcome.settlement.get_or_insert(Settlement::Submitted);
        }
        outcome
    }
}
