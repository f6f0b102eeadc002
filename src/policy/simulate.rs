//! Runs calls through the same `judge` and `admit` as live traffic, in memory, sending nothing.

pub mod backtest;
mod past;
pub mod shadow;
pub mod test_case;
pub mod trace;

use std::sync::Arc;

use futures_util::FutureExt;

use super::{
    AtHand, Caller, FactRead, Judged, Lookup, ParsedCall, Policy, RuleVerdict, Tool,
    admit::{Admission, Arrival, Next, RetryTags, SendTerms, WorkingSet},
    config::{Agent, Config},
    judge,
};
use crate::domain::{
    call::{Call, CallId, Code, Found, Inputs, Refusal, Tag},
    redact::Secrets,
    time::Time,
    wire::{Map, Value, path},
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
            set: WorkingSet::in_memory(&policy),
            policy,
            past: None,
            made: 0,
        }
    }

    /// `asked` has what an agent gives. `look_up` fails where it cannot know a fact.
    fn run(
        &mut self,
        asked: &Inputs,
        mut look_up: impl FnMut(&FactRead) -> Result<Lookup, String>,
    ) -> Simulated {
        let now = asked.created_at;
        let policy = self.policy.clone();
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
        let secrets = Secrets::none();
        let call = match self.parse(asked, named, agent, &secrets) {
            Ok(call) => call,
            Err(refusal) => return Ok(Err(refusal)),
        };

        let mut unknown_fact = None;
        let mut facts = AtHand(|read: &FactRead| match look_up(read) {
            Ok(lookup) => lookup,
            Err(why) => Lookup::Failed(unknown_fact.get_or_insert(why).clone()),
        });
        let judged = judge(&call, &mut facts, &secrets, self.set.tagger(), now).now_or_never();
        if let Some(why) = unknown_fact {
            return Err(why);
        }
        match judged.ok_or("a fact was not at hand")? {
            Ok(judged) => self.admit(&call, judged, now),
            Err(unjudged) => Ok(Err(unjudged.into())),
        }
    }

    /// Builds the request that these arguments stand for, and reads it as the gateway would.
    fn parse(
        &self,
        asked: &Inputs,
        named: &Tool,
        agent: &Agent,
        secrets: &Secrets,
    ) -> Result<ParsedCall, Refusal> {
        let mut request = named.build_request(without_nulls(asked.args.as_map()))?;
        let headers = asked.headers.clone().into_iter();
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
            user: asked.user.clone(),
            reference: asked.reference.clone(),
            evidence: None,
        };
        ParsedCall::new(
            candidates.unwrap_or_default(),
            request,
            caller,
            self.config.bounds.shape,
            secrets,
            asked.created_at,
        )
    }

    fn admit(&mut self, parsed: &ParsedCall, judged: Judged, now: Time) -> Simulated {
        if let (Some(past), Some((_, tag))) = (&self.past, &judged.verdict.repeat) {
            let ended = past
                .find(*tag)
                .map_err(|error| format!("a temporary file failed: {error}"))?;
            self.set.recall_repeat(*tag, ended);
        }
        self.made += 1;
        let mut serial = [0; 10];
        serial[2..].copy_from_slice(&self.made.to_be_bytes());
        let id = CallId::new(now, serial);

        self.set.now = now;
        let next = self.set.arrive(Arrival {
            id,
            salt: [0; 16],
            // Each is a call of its own, never a retry.
            retry_tags: RetryTags {
                request: Tag(id.uuid().into_bytes()),
                key: None,
                joins: false,
            },
            inputs: Arc::new(judged.inputs),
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
        self.set
            .take_changes()
            .map_err(|defect| defect.to_string())?;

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
        }))
    }

    /// A stored call, on the facts that were read for it.
    pub fn judge_stored(&mut self, stored: &Call) -> Simulated {
        if stored.erased == crate::domain::call::Erased::Details {
            return Err("its details were erased".into());
        }
        let inputs = &stored.inputs;
        self.run(inputs, |FactRead { fact, locator, .. }| {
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
