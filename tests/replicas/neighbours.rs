//! One replica's files, stall or clock stop no other.

use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{on_postgres, stall, support::*};

/// How long the writer gives a batch.
const BATCH_LIMIT: Duration = Duration::from_secs(15);

/// A second replica, whose files are a copy of the first's with this policy beside them.
pub fn replica_with(app: &App, policy: &str) -> Process {
    app.write(
        "second/config/tillkeeper.yaml",
        app.read("config/tillkeeper.yaml"),
    );
    app.write("second/data/master.key", app.read("data/master.key"));
    for file in fs::read_dir(app.path("policies")).unwrap() {
        let name = format!("policies/{}", file.unwrap().file_name().display());
        app.write(&format!("second/{name}"), app.read(&name));
    }
    app.write("second/policies/own.yaml", policy);
    app.spawn(app.command("serve --config second/config/tillkeeper.yaml"))
}

pub const ONE_MORE_TOOL: &str = "
version: 1
tools:
  refund_anew:
    upstream: shop
    route: POST /anew
    action: refund
    args: { properties: { order_id: { type: string }, amount: { type: number } } }
    subject: facts.order.id
    customer: facts.order.customer
    amount: { value: args.amount, unit: major, currency: facts.order.currency }
    values: { refundable_minor: facts.order.total, disputed: facts.order.disputed }
";

#[test]
fn a_replica_with_one_more_tool_stops_no_write_and_the_limit_holds_across_both() {
    let app = on_postgres()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 1220 USD, effect: deny }]")
        .start();
    together(16, |thread| {
        (0..75).for_each(|n| drop(app.refund(&format!("o-{thread}-{n}"), 1).send().ok()))
    });
    let second = replica_with(&app, ONE_MORE_TOOL);
    let addresses = [&app.server().agents, &second.agents];
    let write = |n: usize| {
        app.refund(&format!("o-new-{n}"), 1)
            .to(addresses[n % 2])
            .send()
    };
    together(16, |n| write(n).ok());
    assert!((0..16).all(|n| app.shop.reads_of(&format!("/orders/o-new-{n}")) == 1));

    together(16, |n| write(16 + n));
    assert_eq!(app.shop.count(), 1220);
    app.refund("o-3-3", 1)
        .key("again")
        .to(&second.agents)
        .send()
        .is(403, "duplicate");
}

/// Stops a replica while PostgreSQL is sending it rows under the lock.
pub fn assert_stall_is_cut_off(app: App) {
    let app = app.with(stall::POLICY).start();
    let stalled = app.spawn(app.command("serve --no-worker"));
    let mut waiting = stall::in_the_middle_of_a_result(&app, &stalled).unwrap();
    let stopped_at = Instant::now();

    app.refund("o-1", 5).send().ok();
    app.admin("freezes", json!({ "agent": "reader" })).ok();
    assert_eq!(app.metric("replicas_cut_off_total"), Some(1));
    until("the stall shows", || {
        app.metric("replicas_stalled") == Some(1)
    });
    assert_has(&app.get("/readyz").ok(), "Other replicas have stalled: 1.");
    app.run("doctor").fails("1 replica stalled");

    // A batch's limit runs on the machine's own clock. Past it, the replica gives up on the batch.
    thread::sleep(BATCH_LIMIT.saturating_sub(stopped_at.elapsed()));
    stalled.signal("CONT");
    Message::read(&mut waiting.0)
        .unwrap()
        .is(503, "unavailable");
    let notes = "SELECT id FROM calls WHERE tool = 'note'";
    assert_eq!(app.database.texts(notes).len(), 1);
    until("it serves again", || {
        app.refund("o-2", 5)
            .key("k")
            .to(&stalled.agents)
            .send()
            .status
            == 200
    });
    until("the stall is over", || {
        app.metric("replicas_stalled") == Some(0)
    });
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_replica_that_stalls_in_the_middle_of_a_result_is_cut_off() {
    assert_stall_is_cut_off(on_postgres());
}

#[test]
fn waiters_ask_nothing_of_the_database_until_another_replica_wakes_them() {
    allow_many_files();
    let app = on_postgres().start();
    let relay = crate::relay::Relay::to(&app.database.url);
    let mut command = app.command("serve --no-worker");
    command.env("DATABASE_URL", &relay.url);
    let other = app.spawn(command);
    let id = app.refund("o-1", 240).send().held();
    let show = app
        .agent(&format!("GET /_tillkeeper/calls/{id}"))
        .to(&other.agents);
    let mut waiters: Vec<_> = (0..600).map(|_| Connection::open(&other.agents)).collect();
    let wait = show.clone().header("prefer", "wait=60").wire();
    waiters
        .iter_mut()
        .for_each(|waiter| _ = waiter.write(&wait));
    until("all have come", || {
        other.metric("buffered_bytes{pool=\"requests\"}") >= Some(600 * (24 << 10))
    });
    show.send().ok();

    // Polling each 250 ms, they would be sent the call 2,400 times in a second.
    until("a second passes with less than 30 calls' worth", || {
        let before = relay.bytes();
        thread::sleep(std::time::Duration::from_secs(1));
        relay.bytes() - before < 30_000
    });
    app.reject("lead", &id).ok();
    for waiter in &mut waiters {
        assert_eq!(
            Message::read(&mut waiter.0).unwrap().json["state"],
            "rejected"
        );
    }
}

/// On the machine's real clock, which libfaketime shifts for this process alone.
fn skewed(app: &App, line: &str, by: &str) -> Command {
    let library = Command::new("faketime")
        .args(["-f", "+0", "printenv", "LD_PRELOAD"])
        .output();
    let library = String::from_utf8(library.expect("install faketime").stdout).unwrap();
    let mut command = app.command(line);
    command
        .env_remove("TILLKEEPER_TEST_CLOCK")
        .env("LD_PRELOAD", library.trim())
        .env("FAKETIME", by)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

#[test]
fn a_replica_whose_clock_is_days_out_expires_nothing_and_forgets_nothing() {
    for by in ["+2d", "-2d"] {
        let mut app = on_postgres().with(
            "limits: [{ name: day, for: refund, window: 24h, total: 300 USD, effect: deny }]",
        );
        app.secret("shop-key", SHOP_KEY);
        app.serve_by(skewed(&app, "serve --no-worker", "+0"));
        let wrong = app.spawn(skewed(&app, "serve", by));
        let dates = [app.server(), &wrong].map(|replica| {
            let reply = Request::new(&replica.control, "GET /healthz").send();
            reply.header("date").unwrap()[..16].to_owned()
        });
        assert_ne!(dates[0], dates[1]);

        app.refund("o-1", 50).send().ok();
        let held = app.refund("o-2", 240).send().held();
        let there = |order, dollars| {
            app.refund(order, dollars)
                .key("again")
                .to(&wrong.agents)
                .send()
        };
        there("o-1", 50).is(403, "duplicate");
        // Only the wrong one has a worker.
        app.approve("lead", &held).ok();
        app.reaches(&held, "succeeded");
        there("o-3", 20).is(403, "limit_exceeded");
        there("o-3", 10).ok();
        app.refund("o-4", 1).send().is(403, "limit_exceeded");
        assert_eq!(app.shop.count(), 3);
    }
}
