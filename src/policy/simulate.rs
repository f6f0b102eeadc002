//! Runs calls through the same `judge` and `admit` as live traffic, in memory, sending nothing.

mod afterwards;
pub mod backtest;
mod error;
pub mod example;
mod expect;
pub mod exported;
pub mod observed;
mod outside;
mod past;
pub mod shadow;
pub mod test_case;
pub mod trace;

use std::sync::Arc;

use futures_util::FutureExt;

pub use error::{EarlierError, SimulationError};
pub use expect::differences;
pub use outside::History;

use super::{
    AtHand, Caller, FactRead, Judged, Lookup, ParsedCall, Policy, RuleVerdict, Tool, Unjudged,
    admit::{Admission, Arrival, Next, RetryTags, SendTerms, WorkingSet},
    config::{Agent, Config},
    judge,
};
use crate::domain::{
    call::{Call, CallId, Code, Erased, Found, Inputs, Reading, Refusal, Tag},
    redact::Secrets,
    time::Time,
    wire::{Map, Value, path},
};

/// A gateway in memory, for tests, traces and backtests. Its calls count toward the limits of those that follow.
pub struct Simulation<'c> {
    config: &'c Config,
    policy: Arc<Policy>,
    set: WorkingSet,
    past: Option<past::Past>,
    calls_made: u64,
}

/// A call that a simulation made, with the tool and the rules' verdict that explain it.
pub struct SimulatedCall {
    pub tool: Arc<Tool>,
    pub verdict: RuleVerdict,
    /// False if a fact or an expression stopped the call before the rules.
    pub reached_rules: bool,
    pub call: Arc<Call>,
    /// The same call after a test's `reply` and `event`.
    pub ended: Option<Arc<Call>>,
}

/// The call or the refusal that the gateway would give, or why the simulation cannot know.
pub type Simulated = Result<Result<SimulatedCall, Refusal>, SimulationError>;

impl<'c> Simulation<'c> {
    pub fn new(config: &'c Config, policy: Arc<Policy>) -> Self {
        Self {
            config,
            set: WorkingSet::in_memory(&policy),
            policy,
            past: None,
            calls_made: 0,
        }
    }

    /// Simulates one call. `given` has what an agent gives. `look_up` fails where it cannot know a fact.
    fn run(
        &mut self,
        given: &Inputs,
        look_up: impl FnMut(&FactRead) -> Result<Lookup, SimulationError>,
    ) -> Simulated {
        let call = match self.parse(given)? {
            Ok(call) => call,
            Err(refusal) => return Ok(Err(refusal)),
        };
        match self.judge(&call, look_up)? {
            Ok(judged) => self.admit(&call, judged, given.created_at),
            Err(unjudged) => Ok(Err(unjudged.into())),
        }
    }

    /// What the rules say of a call. Nothing is counted.
    fn judge(
        &self,
        call: &ParsedCall,
        mut look_up: impl FnMut(&FactRead) -> Result<Lookup, SimulationError>,
    ) -> Result<Result<Judged, Unjudged>, SimulationError> {
        let now = call.inputs().created_at;
        let mut unknown_fact = None;
        let mut facts = AtHand(|read: &FactRead| match look_up(read) {
            Ok(lookup) => lookup,
            Err(error) => {
                // The first one is the reason why the whole call cannot be simulated.
                unknown_fact.get_or_insert(error);
                Lookup::Failed
            }
        });
        let judged =
            judge(call, &mut facts, &Secrets::none(), self.set.tagger(), now).now_or_never();
        if let Some(error) = unknown_fact {
            return Err(error);
        }
        judged.ok_or(SimulationError::WouldWait)
    }

    /// Builds the request that these arguments stand for, and reads it as the gateway would.
    pub fn parse(&self, given: &Inputs) -> Result<Result<ParsedCall, Refusal>, SimulationError> {
        let agents = &self.config.directory.agents;
        let agent = agents
            .get(self.policy.identities.agent_of(given))
            .ok_or_else(|| SimulationError::AgentGone(given.agent.clone()))?;
        let named = self
            .policy
            .tool_of(given)
            .ok_or_else(|| SimulationError::ToolGone(given.tool.clone()))?;
        Ok(self.parse_as(given, named, agent))
    }

    fn parse_as(&self, given: &Inputs, named: &Tool, agent: &Agent) -> Result<ParsedCall, Refusal> {
        let mut request = named.build_request(without_nulls(given.args.as_map()))?;
        let headers = given.headers.clone().into_iter();
        request
            .headers
            .extend(headers.filter(|(name, _)| name != "content-type"));
        let segments = path::segments(request.path_and_query().0)?;
        let candidates =
            self.policy
                .router
                .find_below(&named.upstream.name, &request.method, &segments);
        let caller = Caller {
            agent,
            bearer: None,
            user: given.user.clone(),
            reference: given.reference.clone(),
            evidence: None,
            // A simulation says what policy does once it is enforced.
            observing: None,
        };
        let mut call = ParsedCall::new(
            candidates.unwrap_or(&[]),
            Arc::new(request),
            caller,
            self.config.bounds.shape,
            &Secrets::none(),
            given.created_at,
        )?;
        call.add_to_values(&given.added_to_values);
        Ok(call)
    }

    fn admit(&mut self, parsed: &ParsedCall, judged: Judged, now: Time) -> Simulated {
        self.set.dropped_repeat_ended = self.dropped_repeat(&judged.verdict)?;
        self.calls_made += 1;
        let id = CallId::new(now, serial(0, self.calls_made));

        self.set.now = now;
        let next = self.set.arrive(Arrival {
            callback: None,
            id,
            salt: [0; 16],
            // Each is a call of its own, never a retry.
            retry_tags: RetryTags {
                request: Tag(id.uuid().into_bytes()),
                key: None,
                former_requests: Vec::new(),
                former_keys: Vec::new(),
                joins: false,
            },
            inputs: judged.inputs,
            request: parsed.request().clone(),
            upstream_key: None,
            policy: self.policy.clone(),
            verdict: judged.verdict.clone(),
            facts_version: None,
            terms: SendTerms::default(),
            open_holds: u32::MAX,
            details: Vec::new(),
            renewal: None,
        });
        // Nothing is stored, and a long replay must not keep them.
        self.set.take_changes()?;

        let call = match next {
            Next::Send(started) => started.into_call(),
            Next::Stop(Admission::Made(call)) => call,
            Next::Stop(_) => {
                return Ok(Err(Code::InProgress.because(
                    "An earlier call on the same subject is still in flight.",
                )));
            }
        };
        Ok(Ok(SimulatedCall {
            tool: parsed.tool().clone(),
            verdict: judged.verdict,
            reached_rules: judged.reached_rules,
            call,
            ended: None,
        }))
    }

    /// When the last call ended that this one repeats, among those that were dropped from memory.
    fn dropped_repeat(&self, verdict: &RuleVerdict) -> Result<Option<Time>, SimulationError> {
        let Some(past) = &self.past else {
            return Ok(None);
        };
        // Without their details `by` cannot tell calls apart, so it is then all that is compared.
        let own = verdict.fingerprints();
        let has_by = own.iter().any(|fingerprint| fingerprint.is_from_by);
        let mut last = None;
        for fingerprint in own.iter().filter(|own| own.is_from_by == has_by) {
            last = last.max(
                past.find(fingerprint.tag)
                    .map_err(SimulationError::TemporaryFile)?,
            );
        }
        Ok(last)
    }

    /// Ends a call that nobody reviews: one that was allowed is paid, and one that was held is withdrawn.
    #[cfg(test)]
    pub(super) fn pay_or_withdraw(&mut self, call: &Call) {
        use crate::domain::call::State;
        match call.state() {
            State::Executing => self.set.simulate_state(call.id, State::Succeeded),
            State::PendingApproval => self.set.simulate_state(call.id, State::Cancelled),
            _ => {}
        }
    }

    /// Simulates a stored call, on the facts that were read for it.
    pub fn judge_stored(&mut self, stored: &Call) -> Simulated {
        if stored.erased == Erased::Details {
            return Err(SimulationError::Erased);
        }
        if stored.inputs.is_abridged {
            return Err(SimulationError::Abridged);
        }
        if stored.inputs.is_on_unknown_route() {
            let given = self.as_a_tools(&stored.inputs);
            let given = given.ok_or(SimulationError::UnknownRoute)?;
            return self.run(&given, |read| stored_fact(&given, read));
        }
        self.run(&stored.inputs, |read| stored_fact(&stored.inputs, read))
    }

    /// A call that was observed on an unknown route, as one to the tool that this policy has there.
    fn as_a_tools(&self, observed: &Inputs) -> Option<Inputs> {
        // As in `POST /graphql mutation refund`.
        let mut words = observed.route.as_ref()?.splitn(3, ' ');
        let (method, path, label) = (words.next()?, words.next()?, words.next());
        let segments = path::segments(path).ok()?;
        let identities = &self.policy.identities;
        let upstream = identities.upstream_of(observed);
        let tools = self.policy.router.find_below(upstream, method, &segments)?;
        let has_label =
            |tool: &&Arc<Tool>| tool.graphql.as_ref().map(|own| own.label()).as_deref() == label;
        let tool = tools.iter().find(has_label)?;

        let mut args = observed.args.opened().as_map()?.clone();
        if label.is_none() {
            let mut routes = tool.routes.iter();
            args.extend(routes.find_map(|route| route.bind(method, &segments))?);
        }
        Some(Inputs {
            agent: identities.agent_of(observed).into(),
            tool: tool.name.clone(),
            args: Value::Map(args),
            headers: observed.headers.clone(),
            user: observed.user.clone(),
            reference: observed.reference.clone(),
            created_at: observed.created_at,
            ..Inputs::default()
        })
    }
}

/// What stands for the random part of a call's id. Calls of different kinds never share one.
fn serial(kind: u8, number: u64) -> [u8; 10] {
    let mut serial = [kind; 10];
    serial[2..].copy_from_slice(&number.to_be_bytes());
    serial
}

/// A fact as it was stored, if it came from the same place and has every field that policy now keeps.
fn stored_fact(inputs: &Inputs, read: &FactRead) -> Result<Lookup, SimulationError> {
    let name = &read.fact.name;
    let source = read.locator.to_string();
    let place = Reading::place_in(&source);
    let stored = match inputs.fact_read_from(place, name) {
        Some(stored_as) if read.entry.is_none() => Some(inputs.recall(stored_as)),
        _ => inputs
            .entry_read_from(place, name)
            .map(|(found, entry)| match found {
                Found::Yes => Lookup::Found(entry),
                Found::No => Lookup::NotFound,
                Found::Unreadable => Lookup::Failed,
            }),
    };
    let lookup = stored.ok_or_else(|| SimulationError::FactNotStored(name.clone()))?;
    if let Lookup::Found(fact) = &lookup {
        for path in &read.fact.keep {
            if fact.part(path.split('.')).is_none() && !is_below_null(fact, path) {
                return Err(SimulationError::FieldNotStored {
                    fact: name.clone(),
                    path: path.clone(),
                });
            }
        }
    }
    Ok(lookup)
}

/// Whether a field on the way to this path was kept, and was null.
fn is_below_null(fact: &Value, path: &str) -> bool {
    let mut starts = path.match_indices('.').map(|(at, _)| &path[..at]);
    starts.any(|start| {
        fact.part(start.split('.'))
            .is_some_and(|value| value.is_null())
    })
}

/// The arguments as an agent would give them. Stored ones have a null for each that was declared and absent.
fn without_nulls(map: Option<&Map>) -> Map {
    fn strip(value: &Value) -> Value {
        match value {
            Value::Map(map) => Value::Map(without_nulls(Some(map))),
            Value::List(items) => Value::List(items.iter().map(strip).collect()),
            Value::Packed(packed) => strip(&packed.open()).packed(),
            other => other.clone(),
        }
    }
    map.into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), strip(value)))
        .collect()
}
