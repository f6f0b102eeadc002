//! What replicas share, and how they recover.

use crate::{on_postgres, relay::Relay, support::*, while_locked};

#[test]
fn a_limit_a_key_and_a_freeze_hold_across_replicas() {
    let app = on_postgres()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 300 USD, effect: deny }]")
        .start();
    let other = app.spawn(app.command("serve"));
    let addresses = [&app.server().agents, &other.agents];

    let same = together(20, |n| {
        app.refund("o-same", 1)
            .key("k")
            .to(addresses[n % 2])
            .send()
            .ok()
            .id()
    });
    assert!(same.iter().all(|id| *id == same[0]));
    together(200, |n| {
        app.refund(&format!("o-{n}"), 49)
            .to(addresses[n % 2])
            .send()
    });
    assert_eq!(app.shop.count(), 1 + 6);

    app.admin("freezes", json!({})).ok();
    app.refund("o-last", 1)
        .to(&other.agents)
        .send()
        .is(403, "frozen");
    app.export("export");
}

#[test]
fn replicas_that_start_together_create_one_store() {
    let app = on_postgres();
    let replicas = together(4, |_| app.spawn(app.command("serve")));
    let keys: Vec<_> = replicas
        .iter()
        .map(|one| Request::new(&one.control, "GET /v1/keys").send().ok().body)
        .collect();
    assert!(keys.iter().all(|key| *key == keys[0]));
}

#[test]
fn separate_workers_send_each_approved_call_once() {
    let mut app = on_postgres().set("upstreams.shop.idempotency", json!(null));
    app.run("migrate").ok();
    app.secret("shop-key", SHOP_KEY);
    app.serve_by(app.command("serve --no-worker"));
    let ids: Vec<_> = (0..30)
        .map(|n| app.refund(&format!("o-{n}"), 240).send().held())
        .collect();
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    assert_eq!(app.shop.count(), 0);

    let workers = together(3, |_| app.spawn(app.command("worker --listen 127.0.0.1:0")));
    ids.iter().for_each(|id| drop(app.reaches(id, "succeeded")));
    assert_eq!(app.shop.count(), 30);
    Request::new(&workers[0].control, "GET /readyz").send().ok();
    Request::new(&workers[0].control, "GET /v1/calls")
        .by("ops")
        .send()
        .is(404, "not_found");
}

#[test]
fn a_lost_database_sends_nothing_and_its_return_is_noticed() {
    let app = on_postgres();
    let relay = Relay::to(&app.database.url);
    let app = app.set("store", relay.url.as_str()).start();
    let id = app.refund("o-1", 240).send().held();
    let digest = app.call(&id)["digest"].take();

    relay.cut();
    app.refund("o-2", 5).key("k").send().is(503, "unavailable");
    app.approve_digest("lead", &id, &digest)
        .is(503, "unavailable");
    app.get("/readyz").is(503, "unavailable");
    app.get("/healthz").ok();
    app.run("serve").fails("the database is running");
    assert_eq!(app.shop.count(), 0);

    relay.mend();
    until("it is ready", || app.get("/readyz").status == 200);
    app.refund("o-2", 5).key("k").send().ok();
    app.approve_digest("lead", &id, &digest).ok();
    app.reaches(&id, "succeeded");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_stalled_replica_leaves_an_unknown_outcome_until_it_wakes() {
    let app = on_postgres()
        .set("upstreams.shop.idempotency", json!(null))
        .start();
    let stalled = app.spawn(app.command("serve --no-worker"));
    app.shop.next_writes([Act::Stall]);
    let mut connection = Connection::open(&stalled.agents);
    connection.write(&app.refund("o-1", 5).key("k").wire());
    until("the shop has it", || app.shop.count() == 1);
    stalled.signal("STOP");
    app.shop.release();

    app.advance(60 * SECOND);
    let id = app
        .refund("o-1", 5)
        .key("k")
        .send()
        .is(502, "outcome_unknown")
        .id();
    stalled.signal("CONT");
    app.reaches(&id, "succeeded");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn the_end_of_a_send_keeps_what_another_replica_wrote_in_its_call() {
    let app = on_postgres().start();
    let sender = app.spawn(app.command("serve --no-worker"));
    let held = app.refund("o-1", 240).send().held();
    app.shop.next_writes([Act::Stall]);
    let mut connection = Connection::open(&sender.agents);
    connection.write(&app.refund("o-1", 5).wire());
    until("the shop has it", || app.shop.count() == 1);

    // The worker notes in the first call that this one waits for it, and only that note wakes it.
    app.approve("lead", &held).ok();
    until("it is parked", || app.parked() == 1);
    app.shop.release();
    Message::read(&mut connection.0).unwrap().ok();
    until("it is woken", || app.parked() == 0);
}

#[test]
fn facts_are_read_without_the_lock_and_a_repeat_that_joins_a_waiting_batch_is_seen() {
    let app = on_postgres().start();
    app.refund("o-1", 5).send().ok();
    let ask = |order: &str, reads: usize| {
        let mut connection = Connection::open(&app.server().agents);
        connection.write(&app.refund(order, 5).wire());
        until("the fact is read", || {
            app.shop.reads_of(&format!("/orders/{order}")) == reads
        });
        connection
    };
    let waiting = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let [mut new, mut repeat] = while_locked(&app, "SELECT FROM head FOR UPDATE", || {
        let new = ask("o-2", 1);
        until("a batch waits", || !app.database.texts(waiting).is_empty());
        let repeat = ask("o-1", 2);
        // Time for its fact to come back. A repeat that missed the batch would only test less.
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert_eq!(app.shop.count(), 1);
        [new, repeat]
    });
    Message::read(&mut new.0).unwrap().ok();
    Message::read(&mut repeat.0).unwrap().is(403, "duplicate");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_sqlite_store_moves_in_with_every_call_limit_and_proof() {
    let app = on_postgres()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 290 USD, effect: deny }]");
    let (url, mut app) = (
        app.database.url.clone(),
        app.set("store", json!(null)).start(),
    );
    let paid = app.refund("o-1", 50).key("k").send().ok().body;
    let id = app.refund("o-2", 240).send().held();
    together(4, |_| {
        (0..150).for_each(|_| drop(app.agent("GET /shop/customers/c-1").send()))
    });
    let before = app.get("/v1/calls").json;
    app.export("before");

    app.change("store", url.as_str());
    app.run("migrate --from data/tillkeeper.db")
        .fails("another server");
    app.kill();
    app.run("migrate --from data/tillkeeper.db").ok();
    app.run("migrate --from data/tillkeeper.db")
        .fails("holds a store already");
    Output::of(
        app.command("serve")
            .env("DATABASE_URL", "sqlite://../data/tillkeeper.db"),
        "",
    )
    .fails("was moved");

    app.restart();
    assert_eq!(
        (
            app.get("/v1/calls").json,
            app.refund("o-1", 50).key("k").send().ok().body
        ),
        (before, paid)
    );
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    app.refund("o-3", 1).send().is(403, "limit_exceeded");
    app.get(&format!("/v1/calls/{id}/receipt")).ok();
    app.export("after");
    app.run("audit verify after --key keys.txt --since before")
        .ok();
}

#[test]
fn two_workers_post_each_callback_once_whichever_replica_took_its_url() {
    let receiver = Shop::start();
    receiver.books().mood = Some(Box::new(|| json_reply(200, "{}")));
    let app = on_postgres();
    app.secret("resume", "whsec_c2VjcmV0");
    let callbacks = json!({ "prefixes": format!("{}/", receiver.url), "secret": "resume" });
    let app = app.set("agents.bot.callbacks", callbacks).start();
    let other = app.spawn(app.command("serve"));
    let addresses = [&app.server().agents, &other.agents];

    // Each refund is asked for at both replicas at once, with two URLs.
    let ids = together(40, |n| {
        let request = app
            .refund(&format!("o-{}", n / 2), 240)
            .to(addresses[n % 2]);
        request
            .header("tillkeeper-callback", &format!("{}/{n}", receiver.url))
            .send()
            .held()
    });
    together(20, |n| app.approve("lead", &ids[2 * n]).ok());
    until("all are told", || {
        receiver.count() >= 40 && app.database.run("SELECT id FROM outbox").is_empty()
    });
    let posts = receiver.writes();
    assert_eq!((app.shop.count(), posts.len()), (20, 40));
    for (n, id) in ids.iter().enumerate() {
        let post = posts
            .iter()
            .find(|post| post.line == format!("POST /{n}"))
            .unwrap();
        assert_eq!(post.json["data"]["id"], *id);
        assert_eq!(post.json["type"], "call.succeeded");
    }
}
