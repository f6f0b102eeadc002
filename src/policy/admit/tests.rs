//! `admit` against a naive model, which keeps every call in a list and adds them up afresh each time.

use std::{path::Path, sync::Arc, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config as Runs, RngSeed},
};

use super::*;
use crate::{
    domain::{
        call::{CallId, Code, IllegalMove, Inputs, Request, State},
        redact::{Redactor, Secrets},
        time::Time,
    },
    policy::{
        AtHand, FactRead, Lookup, Outcome, Policy, RuleVerdict, Tool, config::Config, yaml::Source,
    },
};
use futures_util::FutureExt;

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

const HOUR: i64 = 3_600_000;
const LEASE_HOURS: i64 = 2;

#[derive(Clone, Copy, Debug)]
enum Step {
    Ask {
        order: i64,
        amount: i64,
        key: Option<u8>,
    },
    /// The number counts back from the newest call that the step can apply to.
    ApproveAndStart(usize),
    Reject(usize),
    Answer(usize, State),
    Wait(i64),
}

#[derive(Debug, PartialEq)]
enum Told {
    Made(State, Option<Code>),
    Known(usize),
    Conflict,
    Busy,
}

#[derive(Clone, Copy)]
struct Entry {
    order: i64,
    amount: i64,
    state: State,
    was_held: bool,
    asked: i64,
    sent: i64,
    ended: i64,
}

#[derive(Default)]
struct Model {
    hour: i64,
    calls: Vec<Entry>,
    keys: Vec<(u8, usize)>,
}

impl Model {
    fn counted(&self, window: i64, waiting: bool) -> impl Iterator<Item = &Entry> {
        self.calls.iter().filter(move |call| match call.state {
            State::Executing | State::OutcomeUnknown => true,
            State::Succeeded => self.hour < call.sent + window,
            State::PendingApproval => waiting,
            _ => false,
        })
    }

    fn over_budget(&self, order: i64, amount: i64) -> bool {
        let customers = self
            .counted(24, false)
            .filter(|call| call.order % 2 == order % 2);
        customers.map(|call| call.amount).sum::<i64>() + amount > 300
    }

    fn is_busy(&self, order: i64) -> bool {
        self.calls.iter().any(|call| {
            call.order == order && matches!(call.state, State::Executing | State::OutcomeUnknown)
        })
    }

    fn ask(&mut self, order: i64, amount: i64, key: Option<u8>) -> Told {
        let same = |call: &Entry| (call.order, call.amount) == (order, amount);
        let used =
            |index: usize| self.calls[index].was_held || self.calls[index].state != State::Denied;
        if let Some((_, index)) = self
            .keys
            .iter()
            .find(|(known, index)| Some(*known) == key && used(*index))
        {
            return if same(&self.calls[*index]) {
                Told::Known(*index)
            } else {
                Told::Conflict
            };
        }
        if let Some(index) = self
            .calls
            .iter()
            .position(|call| same(call) && call.state.is_open())
        {
            self.keys.extend(key.map(|key| (key, index)));
            return Told::Known(index);
        }
        if self.is_busy(order) {
            return Told::Busy;
        }
        let recent = |call: &Entry| {
            matches!(call.state, State::Succeeded | State::Rejected) && self.hour < call.ended + 24
        };
        let (state, code) = if self.calls.iter().any(|call| same(call) && recent(call)) {
            (State::Denied, Some(Code::Duplicate))
        } else if self.over_budget(order, amount) {
            (State::Denied, Some(Code::LimitExceeded))
        } else if amount > 100 || self.counted(6, true).count() >= 4 {
            (State::PendingApproval, None)
        } else {
            (State::Executing, None)
        };
        self.keys.extend(key.map(|key| (key, self.calls.len())));
        let (hour, was_held) = (self.hour, state == State::PendingApproval);
        self.calls.push(Entry {
            order,
            amount,
            state,
            was_held,
            asked: hour,
            sent: hour,
            ended: hour,
        });
        Told::Made(state, code)
    }

    fn pick(&self, back: usize, fits: impl Fn(&Entry) -> bool) -> Option<usize> {
        let fitting: Vec<_> = (0..self.calls.len())
            .rev()
            .filter(|index| fits(&self.calls[*index]))
            .collect();
        fitting.get(back % fitting.len().max(1)).copied()
    }

    fn set(&mut self, index: usize, state: State) {
        let call = &mut self.calls[index];
        (call.state, call.ended) = (state, self.hour);
        call.sent = if state == State::Executing {
            self.hour
        } else {
            call.sent
        };
    }
}

struct Real {
    config: Config,
    policy: Arc<Policy>,
    set: WorkingSet,
    ids: Vec<CallId>,
}

impl Real {
    fn new() -> Self {
        let config = Config::parse(&Source::new("config", CONFIG), Path::new("config")).unwrap();
        let policy = Arc::new(Policy::compile(&config, &[Source::new("policy", POLICY)]).unwrap());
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
        let (_, inputs) = Tool::identify(
            std::slice::from_ref(tool),
            agent,
            &request,
            self.config.bounds.shape,
            now,
        )
        .unwrap();
        let mut facts = AtHand(|_: &FactRead| Lookup::NotFound);
        let (inputs, _) = tool.derive(inputs, now, &mut facts).now_or_never().unwrap();
        let verdict = tool.decide(&inputs, now, &self.set.tagger);
        (request, inputs, verdict)
    }

    fn arrival(&self, order: i64, amount: i64, key: Option<u8>) -> Arrival {
        let (request, inputs, verdict) = self.judge(order, amount);
        let key = key.map(|key| key.to_string());
        Arrival {
            id: CallId::new(Time(self.ids.len() as i64), [0; 10]),
            salt: [0; 16],
            retry_tags: RetryTags::new(&self.set.tagger, &inputs, &request, key.as_deref(), false),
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

    fn approve_and_start(&mut self, index: usize, entry: Entry, attempt: u64) {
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
        self.set
            .sign(id, &digest, &lead(), &self.config.directory)
            .unwrap();
        let (_, today, verdict) = self.judge(entry.order, entry.amount);
        let (today, policy) = (Arc::new(today), self.policy.clone());
        let check = Recheck {
            id,
            digest,
            salt: [0; 16],
            today,
            policy,
            verdict,
            facts_version: None,
            terms: terms(attempt),
            details: Vec::new(),
        };
        self.set.start(check, &self.config.directory);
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

fn take(step: Step, model: &mut Model, real: &mut Real) {
    match step {
        Step::Ask { order, amount, key } => {
            assert_eq!(real.ask(order, amount, key), model.ask(order, amount, key))
        }
        Step::ApproveAndStart(back) => {
            let ready =
                |call: &Entry| call.state == State::PendingApproval && !model.is_busy(call.order);
            let Some(index) = model.pick(back, ready) else {
                return;
            };
            let entry = model.calls[index];
            real.approve_and_start(index, entry, 1);
            model.set(
                index,
                if model.over_budget(entry.order, entry.amount) {
                    State::Denied
                } else {
                    State::Executing
                },
            );
        }
        Step::Reject(back) => {
            let Some(index) = model.pick(back, |call| call.state == State::PendingApproval) else {
                return;
            };
            real.set
                .reject(real.ids[index], &lead(), &real.config.directory)
                .unwrap();
            model.set(index, State::Rejected);
        }
        Step::Answer(back, state) => {
            let Some(index) = model.pick(back, |call| call.state.is_in_flight()) else {
                return;
            };
            let reply =
                Redactor::basic(&Secrets::none()).reply(200, Vec::new(), Ok(Default::default()));
            let outcome = Outcome {
                provider_id: None,
                state,
                settlement: None,
                resend: false,
                proof: false,
            };
            real.set
                .finish(real.ids[index], 1, SendResult::Answered(reply, outcome));
            model.set(index, state);
        }
        Step::Wait(hours) => {
            model.hour += hours;
            real.set.now = Time(model.hour * HOUR);
            real.ids.iter().for_each(|id| real.set.apply_deadline(*id));
            for call in &mut model.calls {
                call.state = match call.state {
                    State::PendingApproval if model.hour >= call.asked + 5 => State::Expired,
                    State::Executing if model.hour >= call.sent + LEASE_HOURS => {
                        State::OutcomeUnknown
                    }
                    state => state,
                };
            }
        }
    }
}

#[test]
fn word_that_a_rolled_back_start_sent_nothing_leaves_another_replicas_send_alone() {
    let (mut model, mut real) = (Model::default(), Real::new());
    take(
        Step::Ask {
            order: 1,
            amount: 150,
            key: None,
        },
        &mut model,
        &mut real,
    );
    let (id, stored) = (real.ids[0], real.set.call(real.ids[0]).unwrap().clone());
    let [lost, sending] = [7, 8].map(|attempt| {
        real.set.put(stored.clone());
        real.approve_and_start(0, model.calls[0], attempt);
        real.set.call(id).unwrap().sending.attempt
    });
    for (attempt, state) in [(lost, State::Executing), (sending, State::Approved)] {
        real.set
            .finish(id, attempt, SendResult::NotSent(String::new()));
        assert_eq!(real.set.call(id).unwrap().state(), state);
    }
}

#[test]
fn a_row_that_was_not_loaded_is_a_defect_and_never_reads_as_absent() {
    let real = Real::new();
    let outcome = |forget: fn(&mut ReadSet)| {
        let arrival = real.arrival(1, 10, Some(1));
        let mut read_set = arrival.read_set(&real.set.tagger);
        forget(&mut read_set);
        let mut set = WorkingSet::new(
            Time(0),
            real.set.tagger.clone(),
            real.set.global.clone(),
            real.set.surroundings.clone(),
        );
        set.mark_loaded(&read_set);
        for tag in read_set.counters {
            set.put_counter(tag, Counter::default());
        }
        set.arrive(arrival);
        set.take_changes().err()
    };
    assert_eq!(outcome(|_| {}), None);
    assert_eq!(
        outcome(|read_set| read_set.counters.truncate(1)),
        Some(Defect::NotLoaded("a counter"))
    );
    assert_eq!(
        outcome(|read_set| read_set.key = None),
        Some(Defect::NotLoaded("a key"))
    );
    assert_eq!(
        outcome(|read_set| read_set.request = None),
        Some(Defect::NotLoaded("a tag"))
    );
    assert_eq!(
        outcome(|read_set| read_set.repeat = None),
        Some(Defect::NotLoaded("a tag"))
    );
    assert_eq!(
        outcome(|read_set| read_set.subject = None),
        Some(Defect::NotLoaded("a tag"))
    );
}

#[test]
fn starting_a_call_that_nobody_approved_is_a_defect_and_gives_no_proof() {
    let mut real = Real::new();
    real.ask(1, 150, None);
    let call = real.ids[0];
    let note = changes::EventNote::gateway(Vec::new());
    assert!(
        real.set
            .begin_approved(call, &terms(1), note, |_| {})
            .is_none()
    );
    let illegal = IllegalMove {
        call,
        from: State::PendingApproval,
        to: State::Executing,
    };
    assert_eq!(
        real.set.take_changes().err(),
        Some(Defect::IllegalMove(illegal))
    );
}

#[test]
fn a_simulation_can_take_a_new_call_to_any_state() {
    for amount in [10, 150] {
        for state in State::ALL {
            let mut real = Real::new();
            real.ask(1, amount, None);
            real.set.simulate_state(real.ids[0], state);
            assert_eq!(real.set.call(real.ids[0]).unwrap().state(), state);
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let amount = prop::sample::select(vec![10, 50, 100, 150]);
    let state = prop::sample::select(vec![
        State::Succeeded,
        State::Succeeded,
        State::Failed,
        State::OutcomeUnknown,
    ]);
    prop_oneof![
        8 => (0..6i64, amount, prop::option::of(0..24u8)).prop_map(|(order, amount, key)| Step::Ask { order, amount, key }),
        3 => (0..4usize).prop_map(Step::ApproveAndStart),
        1 => (0..4usize).prop_map(Step::Reject),
        6 => (0..4usize, state).prop_map(|(back, state)| Step::Answer(back, state)),
        2 => (1..9i64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(Runs { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runs::default() })]

    #[test]
    fn admit_agrees_with_a_naive_model(steps in prop::collection::vec(step(), 1..120)) {
        let (mut model, mut real) = (Model::default(), Real::new());
        for step in steps {
            take(step, &mut model, &mut real);
            assert_eq!(real.set.take_changes().err(), None);
            let states: Vec<_> = real.ids.iter().map(|id| real.set.call(*id).unwrap().state()).collect();
            assert_eq!(states, model.calls.iter().map(|call| call.state).collect::<Vec<_>>());
        }
    }
}
