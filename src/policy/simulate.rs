//! Runs calls through the same `derive`, `decide` and `admit` as live traffic, in memory, sending nothing.

pub mod backtest;
mod past;
pub mod shadow;
pub mod test_case;
pub mod trace;

use std::sync::Arc;

use crate::{
    domain::{
        call::{Call, CallId, Code, Found, Inputs, Refusal},
        redact::{Redactor, Secrets},
        wire::{Map, Value, path},
    },
    policy::{
        FactRead, Lookup, Policy, RuleVerdict, Stop, Tool,
        admit::{Admission, Arrival, RetryTags, SendTerms, WorkingSet},
        config::Config,
    },
};

pub struct Simulation<'c> {
    config: &'c Config,
    policy: Arc<Policy>,
    set: WorkingSet,
    past: Option<past::Past>,
    made: u64,
}

pub struct SimulatedCall {
    pub tool: Arc<Tool>,
    pub verdict: RuleVerdict,
    /// False if a fact or an expression stopped the call before the rules.
    pub reached_rules: bool,
    pub call: Arc<Call>,
}

/// What the gateway would answer, or why the rehearsal cannot know.
pub type Simulated = Result<Result<SimulatedCall, Refusal>, String>;

impl<'c> Simulation<'c> {
    pub fn new(config: &'c Config, policy: Arc<Policy>) -> Self {
        Self {
            config,
            set: WorkingSet::empty_for(&policy),
            policy,
            past: None,
            made: 0,
        }
    }

    /// `asked` has what an agent gives. `look_up` fails where it cannot know a fact.
    fn judge(
        &mut self,
        asked: &Inputs,
        mut look_up: impl FnMut(&FactRead) -> Result<Lookup, String>,
    ) -> Simulated {
        let (now, policy) = (asked.created_at, self.policy.clone());
        let agent = self
            .config
            .directory
            .agents
            .get(&asked.agent)
            .ok_or_else(|| format!("the agent `{}` is not configured", asked.agent))?;
        let named = policy
            .tools
            .get(&asked.tool)
            .ok_or_else(|| format!("the policy has no tool `{}`", asked.tool))?;
        let read = || {
            let mut request = named.build_request(without_nulls(asked.args.as_map()))?;
            request.headers.extend(
                asked
                    .headers
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| name != "content-type"),
            );
            let segments = path::segments(request.path_and_query().0)?;
            let candidates = policy
                .router
                .find_below(&named.upstream.name, &request.method, &segments)
                .unwrap_or_default();
            Tool::identify(candidates, agent, &request, self.config.bounds.shape, now)
                .map(|found| (found, request))
        };
        let ((tool, inputs), request) = match read() {
            Ok(read) => read,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (mut inputs, mut unknown) = (
            Inputs {
                user: asked.user.clone(),
                reference: asked.reference.clone(),
                ..inputs
            },
            None,
        );
        let (mut inputs, derived) = match tool.name_account(&mut inputs, &agent.accounts, now) {
            Err(stop) => (inputs, Err(stop)),
            Ok(()) => tool.derive(inputs, now, |read| {
                look_up(read)
                    .unwrap_or_else(|why| Lookup::Failed(unknown.get_or_insert(why).clone()))
            }),
        };
        unknown.map_or(Ok(()), Err)?;
        tool.redact_names(
            &mut inputs,
            Redactor {
                rules: &tool.redaction,
                secrets: &Secrets::default(),
            },
        );
        let (reached_rules, verdict) = match derived {
            Ok(()) => (true, tool.decide(&inputs, now, &self.set.tagger)),
            Err(Stop::Denied(cause)) => (false, tool.refuse(cause, Code::Denied)),
            Err(stop) => return Ok(Err(stop.into())),
        };

        if let (Some(past), Some((_, tag))) = (&self.past, &verdict.repeat) {
            let ended = past
                .find(*tag)
                .map_err(|error| format!("a temporary file failed: {error}"))?;
            self.set.forgotten_repeat = ended.map(|ended| (*tag, ended));
        }
        self.made += 1;
        let mut serial = [0; 10];
        serial[2..].copy_from_slice(&self.made.to_be_bytes());
        let id = CallId::new(now, serial);
        (self.set.now, self.set.changes) = (now, Default::default());
        let arrival = Arrival {
            id,
            salt: [0; 16],
            // Each is a call of its own, never a retry.
            retry_tags: RetryTags {
                request: crate::domain::call::Tag(id.uuid().into_bytes()),
                key: None,
                joins: false,
            },
            inputs: Arc::new(inputs),
            request: Arc::new(request),
            upstream_key: None,
            policy,
            verdict: verdict.clone(),
            facts_version: None,
            terms: SendTerms::default(),
            open_holds: u32::MAX,
            details: Vec::new(),
            renewal: None,
        };
        Ok(match self.set.arrive(arrival) {
            Admission::Made(call) => Ok(SimulatedCall {
                tool,
                verdict,
                reached_rules,
                call,
            }),
            _ => {
                Err(Code::InProgress
                    .because("An earlier call on the same subject is still in flight."))
            }
        })
    }

    /// A stored call, on the facts that were read for it.
    pub fn judge_stored(&mut self, stored: &Call) -> Simulated {
        if stored.erased == crate::domain::call::Erased::Details {
            return Err("its details were erased".into());
        }
        let inputs = &stored.inputs;
        self.judge(inputs, |FactRead { fact, locator, .. }| {
            let reading = inputs
                .readings
                .get(&fact.name)
                .filter(|reading| reading.source == locator.to_string());
            let found = reading
                .ok_or_else(|| format!("the fact `{}` was not stored", fact.name))?
                .found;
            let is_stored = |path: &&String| {
                inputs
                    .facts
                    .get(&fact.name)
                    .and_then(|value| value.at(path.split('.')))
                    .is_some()
            };
            match fact
                .keep
                .iter()
                .find(|path| found == Found::Yes && !is_stored(path))
            {
                Some(path) => Err(format!("`facts.{}.{path}` was not stored", fact.name)),
                None => Ok(inputs.recall(&fact.name)),
            }
        })
    }
}

/// Stored arguments have a null for each that was declared and absent.
fn without_nulls(map: Option<&Map>) -> Map {
    fn strip(value: &Value) -> Value {
        match value {
            Value::Map(map) => Value::Map(without_nulls(Some(map))),
            Value::List(items) => Value::List(items.iter().map(strip).collect()),
            other => other.clone(),
        }
    }
    map.into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), strip(value)))
        .collect()
}
