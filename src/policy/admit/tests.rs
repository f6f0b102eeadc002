//! What the tests of `admit` drive: the real thing, in memory, under one small policy.

mod cases;
mod model;

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::*;
use crate::{
    domain::{
        call::{CallId, Code, Delegation, Inputs, Request, Signers, State},
        redact::{Redacted, Redactor, Secrets},
        time::Time,
    },
    policy::{AtHand, FactRead, Lookup, Policy, RuleVerdict, config::Config, yaml::Source},
};

const CONFIG: &str = "
version: 1
upstreams: { shop: { url: 'http://127.0.0.1:1' } }
agents: { bot: { token_sha256: '1111111111111111111111111111111111111111111111111111111111111111', tools: refund } }
people: { lead: { roles: lead } }
";

const POLICY: &str = "
version: 1
tools:
  refund:
    upstream: shop
    route: POST /refunds
    args: { properties: { order: { type: integer }, amount: { type: integer } } }
    subject: args.order
    customer: args.order % 2
    amount: { value: args.amount, currency: USD, unit: major }
rules:
  - { name: small, for: refund, up_to: 100 USD, effect: allow }
  - { name: large, for: refund, over: 100 USD, effect: hold, approvers: { roles: lead }, expires: 5h }
limits:
  - { name: day, for: refund, per: call.customer, window: 24h, total: 300 USD, effect: deny }
  - { name: pace, for: refund, window: 6h, count: 4, effect: hold, approvers: { roles: lead }, expires: 5h }
";

const LEASE_HOURS: i64 = 2;

struct OneLead;

impl Signers for OneLead {
    fn has_role(&self, person: &str, _groups: &[String], role: &str) -> bool {
        person == "lead" && role == "lead"
    }

    fn owns_agent_of(&self, _person: &str, _call: &Inputs) -> bool {
        false
    }

    fn names_of(&self, _bearer: &crate::domain::call::Bearer) -> Vec<String> {
        Vec::new()
    }

    fn config_hash(&self) -> &str {
        ""
    }

    fn permits(&self, _delegation: &Delegation, _now: Time) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
enum Told {
    Made(State, Option<Code>),
    Known(usize),
    Conflict,
    Busy,
}

struct Real {
    config: Config,
    policy: Arc<Policy>,
    set: WorkingSet,
    ids: Vec<CallId>,
}

impl Real {
    fn new() -> Self {
        let config = Config::parse(
            &Source::new("config", CONFIG),
            Path::new("config"),
            &Default::default(),
        )
        .unwrap();
        let policy = Arc::new(
            Policy::compile(
                &config,
                &[Source::new("policy", POLICY)],
                &Default::default(),
                &Default::default(),
            )
            .unwrap(),
        );
        let set = WorkingSet::in_memory(&policy);
        Self {
            config,
            policy,
            set,
            ids: Vec::new(),
        }
    }

    fn judge(&self, order: i64, amount: i64) -> (Request, Inputs, RuleVerdict) {
        let (tool, now) = (&self.policy.tools["refund"], self.set.now);
        let request = tool
            .build_request(
                [
                    ("order".into(), order.into()),
                    ("amount".into(), amount.into()),
                ]
                .into(),
            )
            .unwrap();
        let agent = &self.config.directory.agents["bot"];
        let (_, inputs) = crate::policy::identify::identify(
            std::slice::from_ref(tool),
            agent,
            &request,
            self.config.bounds.shape,
            now,
            crate::policy::schema::Strictness::Usual,
        )
        .unwrap();
        let mut facts = AtHand(|_: &FactRead| Lookup::NotFound);
        let inputs = tool
            .derive(inputs, now, &mut facts)
            .now_or_never()
            .unwrap()
            .inputs;
        let verdict = tool.decide(&inputs, now, &self.set.tagger);
        (request, inputs, verdict)
    }

    fn arrival(&self, order: i64, amount: i64, key: Option<u8>) -> Arrival {
        let (request, inputs, verdict) = self.judge(order, amount);
        let key = key.map(|key| key.to_string());
        Arrival {
            callback: None,
            id: CallId::new(Time(self.ids.len() as i64), [0; 10]),
            salt: [0; 16],
            retry_tags: RetryTags::new(
                &self.set.tagger,
                &self.policy.tools["refund"],
                &inputs,
                &request,
                key.as_deref(),
            ),
            inputs: Arc::new(inputs),
            request: Arc::new(request),
            upstream_key: None,
            policy: self.policy.clone(),
            verdict,
            facts_version: None,
            terms: terms(1),
            open_holds: 1000,
            details: Vec::new(),
            renewal: None,
        }
    }

    fn ask(&mut self, order: i64, amount: i64, key: Option<u8>) -> Told {
        let admission = match self.set.arrive(self.arrival(order, amount, key)) {
            Next::Send(started) => Admission::Made(started.into_call()),
            Next::Stop(admission) => admission,
        };
        match admission {
            Admission::Made(call) => {
                self.ids.push(call.id);
                Told::Made(call.state(), call.verdict.code)
            }
            Admission::Known(call) => Told::Known(self.ids.binary_search(&call.id).unwrap()),
            Admission::Conflict(_) => Told::Conflict,
            Admission::Busy(_) => Told::Busy,
            _ => panic!("an admission that these steps cannot cause"),
        }
    }

    fn approve_and_start(&mut self, index: usize, order: i64, amount: i64, attempt: u64) {
        let id = self.ids[index];
        let digest = self
            .set
            .call(id)
            .unwrap()
            .hold
            .as_ref()
            .unwrap()
            .digest
            .clone();
        self.set.sign(id, &digest, &lead(), &OneLead).unwrap();
        let (_, today, verdict) = self.judge(order, amount);
        let (today, policy) = (Arc::new(today), self.policy.clone());
        let check = Recheck {
            call: self.set.call(id).unwrap().clone(),
            salt: [0; 16],
            today,
            policy,
            verdict,
            facts_version: None,
            terms: terms(attempt),
            details: Vec::new(),
        };
        self.set.start(check, &OneLead);
    }
}

fn terms(attempt: u64) -> SendTerms {
    SendTerms {
        attempt,
        lease: Duration::from_secs(3600) * LEASE_HOURS as u32,
        ..SendTerms::default()
    }
}

fn lead() -> Actor {
    Actor::new("lead", None, None, Redactor::basic(&Secrets::none()))
}

fn empty_reply() -> Redacted {
    Redactor::basic(&Secrets::none()).reply(
        200,
        Vec::new(),
        Ok(Default::default()),
        &Default::default(),
    )
}
