//! Agents, approvers and faults, all at once, on two replicas whose files differ. `model` judges what they saw.
//! `TILLKEEPER_TEST_CALLS`, `_FAULTS` and `_SEED` change the run. The seed fixes the choices, not their timing.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread::{self, sleep},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    model::{self, Intent, Seen},
    neighbours::{ONE_MORE_TOOL, replica_with},
    on_postgres,
    relay::Relay,
    stall,
    support::*,
};

const AGENTS: usize = 24;
const POLICY: &str = "
tools:
  refund_plainly:
    upstream: plain
    route: POST /refunds
    action: refund
    args: { properties: { order_id: { type: string }, amount: { type: number } } }
    subject: facts.order.id
    customer: facts.order.customer
    amount: { value: args.amount, unit: major, currency: facts.order.currency }
    values: { refundable_minor: facts.order.total - facts.order.refunded, disputed: facts.order.disputed }
limits: [{ name: each, for: refund, per: [call.customer], window: 3650d, total: 900 USD, effect: deny }]";

/// Only the second replica has it, as in a roll-out. It changes what is counted and none of the verdicts.
const ONE_MORE_LIMIT: &str =
    "limits: [{ name: week, for: refund, window: 7d, total: 100000000 USD, effect: deny }]";
const MID_RESULT: &str = "SIGSTOP in the middle of a result";

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(format!("TILLKEEPER_TEST_{name}")).map_or(usual, |text| text.parse().unwrap())
}

struct Run {
    app: App,
    seed: u64,
    calls: u64,
    next: AtomicU64,
    over: AtomicBool,
    /// Each replica's two listeners.
    addresses: RwLock<[[String; 2]; 2]>,
    seen: Mutex<Seen>,
    /// Each request holds it for reading, so that a stall can be set up in a quiet moment.
    traffic: RwLock<()>,
}

/// Stops the other threads even if one fails.
struct Finish<'r>(&'r AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Run {
    fn send(&self, request: &Request, listener: usize, rng: &mut StdRng) -> Option<Message> {
        let _under_way = self.traffic.read();
        let address = self.addresses.read()[rng.random_range(0..2)][listener].clone();
        request.clone().to(&address).try_send().ok()
    }

    fn agent(&self) {
        while let Some(number) =
            Some(self.next.fetch_add(1, SeqCst)).filter(|number| *number < self.calls)
        {
            let rng = &mut StdRng::seed_from_u64((self.seed << 32) + number);
            let dollars = if rng.random_ratio(1, 5) {
                rng.random_range(101..300)
            } else {
                rng.random_range(1..100)
            };
            let (order, customer, keyed) = (
                format!("o-{number}"),
                format!("c-{}", number / 12),
                rng.random(),
            );
            self.app.shop.order(&order, "customer", customer.as_str());
            let request = Request::new(
                "",
                if keyed {
                    "POST /shop/refunds"
                } else {
                    "POST /plain/refunds"
                },
            );
            let request = request
                .by("bot")
                .json(json!({ "order_id": order, "amount": dollars }))
                .key(&order);

            let mut told = Vec::new();
            until("an agent gets an answer", || {
                let reply = self.send(&request, 0, rng);
                let clear = reply.as_ref().is_some_and(|reply| {
                    !["unavailable", "in_progress", "rate_limited"].contains(&reply.code())
                });
                told.extend(reply.as_ref().map(model::Told::new));
                clear && rng.random_ratio(4, 5)
            });
            if told.iter().any(|told| told.status == 200) && rng.random_ratio(1, 10) {
                let again = self.send(&request.key(&format!("again-{order}")), 0, rng);
                assert!(
                    again.is_none_or(|reply| ["duplicate", "unavailable"].contains(&reply.code())),
                    "{order}"
                );
            }
            self.seen.lock().intents.insert(
                order,
                Intent {
                    dollars,
                    customer,
                    keyed,
                    told,
                },
            );
        }
    }

    /// Both take the oldest holds, so they race. The second rejects some.
    fn approver(&self, name: &str, rejects: bool) {
        let rng = &mut StdRng::seed_from_u64(self.seed + u64::from(rejects));
        while !self.over.load(SeqCst) {
            sleep(Duration::from_millis(50));
            let Some(page) = self.send(
                &Request::new("", "GET /v1/approvals?limit=32").by(name),
                1,
                rng,
            ) else {
                continue;
            };
            let calls = page.json["data"].as_array().cloned().unwrap_or_default();
            let seeds: Vec<u64> = calls.iter().map(|_| rng.random()).collect();
            together(calls.len(), |index| {
                let (call, rng) = (&calls[index], &mut StdRng::seed_from_u64(seeds[index]));
                let (id, order) = (
                    call["id"].as_str().unwrap(),
                    call["subject"].as_str().unwrap().to_owned(),
                );
                let decide = |verb: &str, body| {
                    Request::new("", &format!("POST /v1/approvals/{id}/{verb}"))
                        .by(name)
                        .json(body)
                };
                if rejects && rng.random_ratio(1, 3) {
                    let reply = self.send(&decide("reject", json!({})), 1, rng);
                    self.seen
                        .lock()
                        .rejected
                        .extend(reply.filter(|reply| reply.status == 200).map(|_| order));
                } else {
                    let reply = self.send(
                        &decide("approve", json!({ "digest": call["digest"] })),
                        1,
                        rng,
                    );
                    let refused = reply.is_some_and(|reply| (400..500).contains(&reply.status));
                    self.seen
                        .lock()
                        .maybe_approved
                        .extend((!refused).then_some(order));
                }
            });
        }
    }

    fn start(&self, index: usize) -> Process {
        let process = match index {
            0 => self.app.spawn(self.app.command("serve")),
            _ => replica_with(&self.app, &format!("{ONE_MORE_TOOL}{ONE_MORE_LIMIT}")),
        };
        self.addresses.write()[index] = [process.agents.clone(), process.control.clone()];
        process
    }

    /// The other replica must commit before the stalled one is let go.
    fn stall(&self, stalled: &Process, other: &Process) {
        let quiet = self.traffic.write();
        let mut waiting = None;
        until("it has stalled with the lock", || {
            stalled.signal("CONT");
            waiting = stall::in_the_middle_of_a_result(&self.app, stalled);
            waiting.is_some()
        });
        drop(quiet);
        let freeze = Request::new(&other.control, "POST /v1/freezes").by("ops");
        freeze.json(json!({ "agent": "reader" })).send().ok();
        stalled.signal("CONT");
    }

    fn cause(
        &self,
        faults: u64,
        replicas: &mut [Process; 2],
        relay: &Relay,
    ) -> BTreeMap<&'static str, u64> {
        let (rng, mut caused) = (&mut StdRng::seed_from_u64(self.seed), BTreeMap::new());
        for fault in 0..faults {
            until("the agents go on", || {
                self.next.load(SeqCst) > self.calls * fault / faults
            });
            let (index, pause) = (
                rng.random_range(0..2),
                Duration::from_millis(rng.random_range(50..600)),
            );
            let mut kind =
                ["SIGKILL", "SIGSTOP past the lease", "database cut"][rng.random_range(0..3)];
            // It takes seconds of real time, so it is rare.
            if fault % 12 == 6 {
                kind = MID_RESULT;
            }
            match kind {
                MID_RESULT => self.stall(&replicas[index], &replicas[1 - index]),
                "SIGKILL" => {
                    replicas[index].kill();
                    replicas[index] = self.start(index);
                }
                "database cut" => {
                    relay.cut();
                    sleep(pause);
                    relay.mend();
                }
                _ => {
                    replicas[index].signal("STOP");
                    self.app.advance(20 * SECOND);
                    sleep(pause);
                    replicas[index].signal("CONT");
                }
            }
            *caused.entry(kind).or_default() += 1;
        }
        caused
    }
}

#[test]
fn the_promises_hold_under_seeded_faults() {
    let (seed, calls, faults) = (
        setting("SEED", 1),
        setting("CALLS", 2000),
        setting("FAULTS", 24),
    );
    let app = on_postgres().with(POLICY);
    app.write(
        "policies/stall.yaml",
        format!("version: 1{}", stall::POLICY),
    );
    let (relay, plain) = (Relay::to(&app.database.url), Shop::start());
    let upstream = json!({ "url": plain.url, "timeout": "2s", "pass_headers": ["accept"] });
    let app = app
        .set("store", relay.url.as_str())
        .set("upstreams.plain", upstream)
        .set("upstreams.shop.timeout", "2s");
    app.secret("shop-key", SHOP_KEY);
    for shop in [&app.shop, &plain] {
        let mut rng = StdRng::seed_from_u64(seed);
        shop.books().mood = Some(Box::new(move || match rng.random_range(0..200) {
            0 => Act::Drop,
            1 => Act::PayThen(Vec::new()),
            2 => Act::PayThen(b"HTTP/1.1 500 X\r\ncontent-length: 0\r\n\r\n".into()),
            3 => json_reply(402, "{}"),
            4 => Act::Stall,
            _ => Act::Normal,
        }));
    }
    let (next, over, addresses, seen, traffic) = Default::default();
    let mut run = Run {
        app,
        seed,
        calls,
        next,
        over,
        addresses,
        seen,
        traffic,
    };
    let mut replicas = [0, 1].map(|index| run.start(index));

    let caused = thread::scope(|scope| {
        let (run, _finish) = (&run, Finish(&run.over));
        scope.spawn(|| run.approver("lead", false));
        scope.spawn(|| run.approver("finance-1", true));
        scope.spawn(|| {
            for tick in (1u64..).take_while(|_| !run.over.load(SeqCst)) {
                sleep(Duration::from_millis(50));
                run.app.advance(SECOND / 10);
                [&run.app.shop, &plain]
                    .into_iter()
                    .filter(|_| tick % 50 == 0)
                    .for_each(Shop::release);
            }
        });
        let agents = scope.spawn(|| together(AGENTS, |_| run.agent()));
        let caused = run.cause(faults, &mut replicas, &relay);
        agents.join().unwrap();
        for tool in ["refund_order", "refund_plainly"] {
            for state in ["pending_approval", "approved", "executing"] {
                let line = format!("GET /v1/calls?tool={tool}&state={state}&limit=1");
                let list = Request::new(&replicas[0].control, &line).by("ops");
                until("every call has run its course", || {
                    list.send().json["data"] == json!([])
                });
            }
        }
        caused
    });

    replicas.iter().for_each(|replica| replica.signal("TERM"));
    replicas
        .iter_mut()
        .for_each(|replica| drop(replica.child.wait()));
    run.app.serve_by(run.app.command("serve --no-worker"));
    let (mut stored, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page = run.app.get(&format!("/v1/calls?limit=500{cursor}"));
        after = page.json["next"]
            .as_str()
            .map(|next| format!("&after={next}"));
        let calls = page.data();
        let refunds = calls.iter().filter(|call| call["tool"] != "note");
        stored.extend(refunds.map(model::Stored::new));
    }
    let states = model::check(&run.seen.lock(), &stored, [&run.app.shop, &plain]);
    let records = run.app.export("export")["records"].take();
    println!(
        "seed {seed}: {calls} refunds, {records} records verified\nfaults: {caused:?}\ncalls: {states:?}"
    );
    for state in [
        "succeeded",
        "failed",
        "outcome_unknown",
        "rejected",
        "denied",
    ] {
        assert!(
            states.contains_key(state),
            "no call ended as {state}, so this run proves too little"
        );
    }
}
