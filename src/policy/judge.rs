//! The one `judge`: what policy alone says of a call. New calls, approved calls and simulations all come here.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    FactReader, ReadPermit, RuleVerdict, Stop, Tool,
    config::Agent,
    derive::Derived,
    identify::identify,
    observe::{Identified, UnknownRoutes},
    schema::Strictness,
};
use crate::domain::{
    call::{Bearer, Cause, Code, Effect, Inputs, Refusal, Request, Tagger},
    money::Amount,
    redact::{Redactor, Secrets},
    time::Time,
    wire::{Shape, Value, WireError},
};

/// A request that has been read as one tool's. Nothing has been looked up or judged yet.
#[derive(Clone)]
pub struct ParsedCall {
    tool: Arc<Tool>,
    request: Arc<Request>,
    inputs: Arc<Inputs>,
    /// Why it is denied before any fact is read.
    barred: Option<Arc<Cause>>,
    /// How it would have been refused, if its agent were not observed.
    misfit: Option<Code>,
}

/// Who is asking, and what came beside the request itself.
pub struct Caller<'a> {
    pub agent: &'a Agent,
    /// Set if the agent's token is a signed one.
    pub bearer: Option<Box<Bearer>>,
    /// The verified claims of the signed-in customer, or null.
    pub user: Value,
    pub reference: Option<String>,
    pub evidence: Option<String>,
    /// Set if the agent is only observed at the request's upstream.
    pub observing: Option<Arc<UnknownRoutes>>,
}

/// A call with its facts, and the rules' verdict on it. Repeats and limits may still make that stricter.
pub struct Judged {
    pub inputs: Arc<Inputs>,
    pub verdict: RuleVerdict,
    /// False if its account, a fact or an expression stopped the call before the rules.
    pub reached_rules: bool,
    /// Set for a read that is allowed and that no limit counts, which may be sent without the store.
    pub read_permit: Option<ReadPermit>,
}

/// Why a call got no verdict.
pub enum Unjudged {
    /// Its amount or an id cannot be used. `inputs` is what had been worked out by then.
    Invalid {
        why: String,
        inputs: Box<Inputs>,
    },
    FactUnavailable {
        fact: String,
    },
    /// The gateway had no room to read a fact, or may not ask its upstream just now.
    Refused(Refusal),
}

impl ParsedCall {
    /// `candidates` are the tools on the request's route.
    pub fn new(
        candidates: &[Arc<Tool>],
        request: Arc<Request>,
        caller: Caller<'_>,
        shape: Shape,
        secrets: &Secrets,
        now: Time,
    ) -> Result<Self, Refusal> {
        let agent = caller.agent;
        let Identified {
            tool,
            mut inputs,
            misfit,
        } = match &caller.observing {
            Some(unknown) => unknown.identify(candidates, agent, &request, shape, now)?,
            None => {
                let (tool, inputs) =
                    identify(candidates, agent, &request, shape, now, Strictness::Usual)?;
                Identified {
                    tool,
                    inputs,
                    misfit: None,
                }
            }
        };
        inputs.is_observed = caller.observing.is_some();
        inputs.misfit = misfit.as_ref().map(|refusal| refusal.cause().into());
        inputs.bearer = caller.bearer;
        inputs.user = caller.user;
        inputs.reference = caller.reference;
        inputs.evidence = caller.evidence;
        let mut named = tool.name_account(&mut inputs, &agent.accounts, now);
        if let (Ok(()), Some(unknown), Some(_)) = (&named, &caller.observing, &misfit) {
            let places = &unknown.accounts;
            named = places.check(&tool, &request, &mut inputs, &agent.accounts, now);
        }
        // A call that is barred or frozen gets no further, and people are still told of it.
        tool.redact_names(
            &mut inputs,
            Redactor {
                rules: &tool.redaction,
                secrets,
            },
        );
        Ok(Self {
            tool,
            request,
            inputs: Arc::new(inputs),
            barred: named.err(),
            misfit: misfit.map(|refusal| refusal.code),
        })
    }

    /// For a stored call that is judged again: it keeps its age, and its agent's owner of that time stays banned.
    pub fn keep_arrival_of(&mut self, stored: &Inputs) {
        let inputs = Arc::make_mut(&mut self.inputs);
        inputs.created_at = stored.created_at;
        inputs.owner = stored.owner.clone();
    }

    pub(super) fn add_to_values(&mut self, added: &BTreeMap<String, i64>) {
        Arc::make_mut(&mut self.inputs)
            .added_to_values
            .clone_from(added);
    }

    pub fn tool(&self) -> &Arc<Tool> {
        &self.tool
    }

    pub fn request(&self) -> &Arc<Request> {
        &self.request
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn shared_inputs(&self) -> Arc<Inputs> {
        self.inputs.clone()
    }

    fn with_verdict(
        &self,
        inputs: Arc<Inputs>,
        verdict: RuleVerdict,
        reached_rules: bool,
    ) -> Judged {
        let is_free_read =
            self.tool.read && verdict.effect == Effect::Allow && verdict.limits.is_empty();
        let read_permit = if is_free_read {
            Some(ReadPermit::allowed(self.request.clone()))
        } else {
            None
        };
        Judged {
            inputs,
            verdict,
            reached_rules,
            read_permit,
        }
    }

    fn apply_rules(&self, mut inputs: Arc<Inputs>, tagger: &Tagger, now: Time) -> Judged {
        let verdict = self.tool.decide(&inputs, now, tagger);
        if verdict.is_exclusive() {
            self.tool.conceal(Arc::make_mut(&mut inputs));
        }
        self.with_verdict(inputs, verdict, true)
    }

    /// Allows the call, and notes what would have become of it. `derived` says whether all about it could be worked out.
    fn judge_observed(
        &self,
        mut inputs: Inputs,
        derived: Result<(), Stop>,
        tagger: &Tagger,
        now: Time,
    ) -> Judged {
        let tool = &self.tool;
        let reached_rules = self.misfit.is_none() && derived.is_ok();
        let refused = |code| RuleVerdict {
            causes: Vec::new(),
            ..tool.refuse(Arc::default(), code)
        };
        let would = match (self.misfit, derived) {
            (Some(code), _) => refused(code),
            (None, Ok(())) => tool.decide(&inputs, now, tagger),
            (None, Err(Stop::Denied(cause))) => tool.refuse(cause, Code::Denied),
            (None, Err(Stop::Invalid(why))) => {
                inputs.misfit = Some(why);
                refused(Code::InvalidRequest)
            }
            (None, Err(Stop::Unavailable { fact })) => {
                let cause = Cause::denial(&format!("facts.{fact}"), "It could not be read.", None);
                tool.refuse(cause, Code::Unavailable)
            }
        };
        if tool.has_amount() {
            inputs.amount.get_or_insert(Amount::Unknown);
        }
        let verdict = tool.observe(would, &inputs, now, tagger);
        self.with_verdict(Arc::new(inputs), verdict, reached_rules)
    }

    /// Denies the call without reading any fact.
    pub fn deny(&self, cause: Arc<Cause>, code: Code) -> Judged {
        Judged::denial(self.inputs.clone(), self.tool.refuse(cause, code))
    }
}

impl Judged {
    pub fn denial(inputs: impl Into<Arc<Inputs>>, verdict: RuleVerdict) -> Self {
        Self {
            inputs: inputs.into(),
            verdict,
            reached_rules: false,
            read_permit: None,
        }
    }
}

/// Reads a call's facts, works out its amount, and applies the rules.
pub async fn judge(
    call: &ParsedCall,
    facts: &mut impl FactReader,
    secrets: &Secrets,
    tagger: &Tagger,
    now: Time,
) -> Result<Judged, Unjudged> {
    if let Some(cause) = &call.barred {
        return Ok(call.deny(cause.clone(), Code::Denied));
    }
    // Most reads have nothing to work out, and need no copy of their inputs.
    if call.tool.derives_nothing() && !call.inputs.is_observed {
        return Ok(call.apply_rules(call.inputs.clone(), tagger, now));
    }
    Box::pin(derive_and_judge(call, facts, secrets, tagger, now)).await
}

async fn derive_and_judge(
    call: &ParsedCall,
    facts: &mut impl FactReader,
    secrets: &Secrets,
    tagger: &Tagger,
    now: Time,
) -> Result<Judged, Unjudged> {
    let tool = &call.tool;
    let Derived {
        mut inputs,
        result,
        done,
        outage,
    } = tool.derive(Inputs::clone(&call.inputs), now, facts).await;
    inputs.rates = tool.rates_for(inputs.amount);
    tool.redact_names(
        &mut inputs,
        Redactor {
            rules: &tool.redaction,
            secrets,
        },
    );
    if inputs.is_observed {
        // Without its subject and amount, a write could be neither told from its repeats nor given its turn.
        if let Some(fact) = outage
            && !tool.read
            && !tool.has_worked_out(&["subject", "amount"], &done)
        {
            return Err(Unjudged::FactUnavailable { fact });
        }
        return Ok(call.judge_observed(inputs, result, tagger, now));
    }
    if result.is_err()
        && let Some(cause) = tool.exclusive_denial(&inputs, &done, now)
    {
        tool.conceal(&mut inputs);
        return Ok(Judged::denial(inputs, tool.refuse(cause, Code::Denied)));
    }
    match result {
        Ok(()) => {}
        Err(Stop::Denied(cause)) => {
            return Ok(Judged::denial(inputs, tool.refuse(cause, Code::Denied)));
        }
        Err(Stop::Invalid(why)) => {
            return Err(Unjudged::Invalid {
                why,
                inputs: Box::new(inputs),
            });
        }
        Err(Stop::Unavailable { fact }) => return Err(Unjudged::FactUnavailable { fact }),
    }
    Ok(call.apply_rules(Arc::new(inputs), tagger, now))
}

impl From<Unjudged> for Refusal {
    fn from(unjudged: Unjudged) -> Self {
        match unjudged {
            Unjudged::Refused(refusal) => refusal,
            Unjudged::Invalid { why, .. } => WireError::Invalid(why).into(),
            Unjudged::FactUnavailable { fact } => Code::Unavailable.because(format!(
                "The fact `{fact}` could not be read. Nothing was sent. Retry with the same key."
            )),
        }
    }
}
