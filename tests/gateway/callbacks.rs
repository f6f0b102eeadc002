//! An agent's own URL is told when its call ends. `tests/peers` checks the signature with software that others wrote.

use std::collections::BTreeSet;

use crate::{
    settlement::{NOW, event, object, signed},
    stripe,
    support::*,
};

const SECRET: &str = "whsec_Y2FsbGJhY2tzLWtleQ==";

/// A receiver that takes every post, and the `callbacks` that lead to it.
fn receiver(app: &App) -> (Shop, Json) {
    let receiver = Shop::start();
    receiver.books().mood = Some(Box::new(|| reply(200, "", [0xff, 0xfe])));
    app.secret("resume", SECRET);
    let settings = json!({ "prefixes": [format!("{}/resume/", receiver.url)], "secret": "resume" });
    (receiver, settings)
}

fn app() -> (App, Shop) {
    let app = App::new();
    let (receiver, settings) = receiver(&app);
    (app.set("agents.bot.callbacks", settings), receiver)
}

fn running() -> (App, Shop) {
    let (app, receiver) = app();
    (app.start(), receiver)
}

fn url(receiver: &Shop, run: &str) -> String {
    format!("{}/resume/{run}", receiver.url)
}

fn calling_back(request: Request, receiver: &Shop, run: &str) -> Message {
    request
        .header("tillkeeper-callback", &url(receiver, run))
        .send()
}

fn queued(app: &App) -> usize {
    app.database.run("SELECT id FROM outbox").len()
}

/// Once nothing is queued: each post as `RUN TYPE`, sorted.
#[track_caller]
fn told(app: &App, receiver: &Shop) -> Vec<String> {
    until("the outbox is empty", || queued(app) == 0);
    let describe = |post: &Message| {
        let run = post.line.trim_start_matches("POST /resume/");
        format!("{run} {}", post.json["type"].as_str().unwrap())
    };
    let mut all: Vec<_> = receiver.writes().iter().map(describe).collect();
    all.sort();
    all
}

fn problem(app: &App) -> String {
    let channels = app.get("/v1/notifications").data();
    channels[0]["problem"].as_str().unwrap_or_default().into()
}

#[test]
fn the_end_of_a_hold_is_posted_once_with_the_agents_own_view_and_the_url_shows_nowhere() {
    let (app, receiver) = running();
    let paid = json!({ "id": "r-1", "receipt_email": "private@example.com" });
    app.shop.next_writes([json_reply(200, paid)]);
    let id = calling_back(app.refund("o-1", 240), &receiver, "run-7?signature=hush").held();
    app.let_worker_run();
    assert_eq!(receiver.count(), 0);
    let approval = json!({ "digest": app.call(&id)["digest"], "comment": "between us" });
    app.person("lead", &format!("POST /v1/approvals/{id}/approve"))
        .json(approval)
        .send()
        .ok();
    app.reaches(&id, "succeeded");

    assert_eq!(
        told(&app, &receiver),
        ["run-7?signature=hush call.succeeded"]
    );
    let post = &receiver.writes()[0];
    let own_view = app
        .agent(&format!("GET /_tillkeeper/calls/{id}"))
        .send()
        .ok()
        .json;
    let whole = json!({ "type": "call.succeeded", "timestamp": "2026-01-01T00:00:00.000Z", "data": own_view });
    assert_eq!(post.json, whole);
    assert_eq!(own_view["answer"], "We have refunded 240.00 USD.");
    assert_eq!(own_view["result"]["body"]["id"], "r-1");
    for private in ["private@example.com", "between us", "lead", "c-1"] {
        assert_lacks(&post.body, private);
    }
    let for_people =
        app.get("/v1/audit?limit=500").body + &app.get(&format!("/v1/calls/{id}")).body;
    assert_lacks(
        &(app.at_rest() + &for_people + &app.shop.writes()[0].to_string()),
        "hush",
    );
}

#[test]
fn every_end_is_told_at_every_door_and_a_call_that_never_waited_is_not() {
    let (app, receiver) = running();
    let args = |order, run| json!({ "order_id": order, "amount": 240, "_tillkeeper": { "callback": url(&receiver, run) } });
    let by_name = app
        .agent("POST /_tillkeeper/tools/refund_order")
        .json(args("o-1", "a"));
    app.reject("lead", &by_name.send().is(202, "").id()).ok();
    let held = app.tool("refund_order", args("o-2", "b"));
    let id = held["structuredContent"]["error"]["call"].as_str().unwrap();
    app.agent(&format!("POST /_tillkeeper/calls/{id}/cancel"))
        .send()
        .ok();

    let disputed = calling_back(app.refund("o-3", 240), &receiver, "c").held();
    app.shop.order("o-3", "disputed", true);
    app.approve("lead", &disputed).ok();
    app.reaches(&disputed, "denied");
    let declined = calling_back(app.refund("o-4", 240), &receiver, "d").held();
    app.shop
        .next_writes([json_reply(402, json!({ "padding": "x".repeat(100_000) }))]);
    app.approve("lead", &declined).ok();
    app.reaches(&declined, "failed");

    calling_back(app.refund("o-5", 5), &receiver, "paid-at-once").ok();
    calling_back(app.refund("o-3", 5), &receiver, "denied-at-once").is(403, "denied");
    calling_back(app.agent("GET /shop/customers/c-1"), &receiver, "read").ok();
    let expired = calling_back(app.refund("o-6", 240), &receiver, "e").held();
    told(&app, &receiver);
    app.advance(2 * HOUR);
    app.reaches(&expired, "expired");

    let ends = [
        "a call.rejected",
        "b call.cancelled",
        "c call.denied",
        "d call.failed",
        "e call.expired",
    ];
    assert_eq!(told(&app, &receiver), ends);
    for post in receiver.writes() {
        assert!(post.body.len() < 2000, "{post}");
        assert_lacks(&post, "chargeback");
    }
    assert_lacks(&app.shop.writes()[0], "resume");
}

#[test]
fn an_unknown_outcome_is_told_when_it_is_known_and_again_if_that_was_wrong() {
    let mut app = stripe::app();
    let (receiver, settings) = receiver(&app);
    app.change("agents.support-bot.callbacks", settings);
    app.load();
    let taken_for_failed = |amount, run| {
        app.shop.next_writes([Act::Drop]);
        let refund = stripe::refund(&app, &format!("charge=ch_1&amount={amount}"));
        let id = calling_back(refund, &receiver, run)
            .is(502, "outcome_unknown")
            .id();
        assert_eq!(queued(&app), 0);
        app.admin(
            &format!("calls/{id}/resolve"),
            json!({ "outcome": "failed" }),
        )
        .ok();
        id
    };
    let prove_paid = |id: &str, amount| {
        let proof = event(
            object(&format!("re_{amount}"), amount, "succeeded"),
            &app.call(id)["upstream_key"],
        );
        signed(&app, &proof, "whsec_test", NOW).send().ok();
    };
    let first = taken_for_failed(500, "a");
    assert_eq!(told(&app, &receiver), ["a call.failed"]);
    prove_paid(&first, 500);
    assert_eq!(told(&app, &receiver), ["a call.failed", "a call.succeeded"]);

    // A failure that could not be delivered is never told after the success.
    receiver.books().received.clear();
    receiver.next_writes([Act::Drop]);
    let second = taken_for_failed(600, "b");
    until("the try has failed", || !problem(&app).is_empty());
    prove_paid(&second, 600);
    app.advance(10 * SECOND);
    assert_eq!(told(&app, &receiver), ["b call.failed", "b call.succeeded"]);
}

#[test]
fn an_agent_that_was_told_unknown_because_the_store_failed_is_told_the_end() {
    let (app, receiver) = running();
    app.shop.next_writes([Act::Stall]);
    let request = app
        .refund("o-1", 5)
        .header("tillkeeper-callback", &url(&receiver, "a"));
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&request.wire());
    until("it has been sent", || app.shop.count() == 1);
    app.write("fault", "full");
    app.shop.release();
    let id = Message::read(&mut connection.0)
        .unwrap()
        .is(502, "outcome_unknown")
        .id();
    app.write("fault", "");
    app.reaches(&id, "succeeded");
    assert_eq!(told(&app, &receiver), ["a call.succeeded"]);
}

#[test]
fn a_callback_outside_the_prefixes_is_refused_and_nothing_is_held() {
    let (app, receiver) = app();
    let app = app.with_other_agent().start();
    let own = &receiver.url;
    let host = own.trim_start_matches("http://");
    let port = host.split(':').nth(1).unwrap();
    let outside = [
        format!("{}/resume/hush", app.shop.url),
        format!("http://localhost:{port}/resume/hush"),
        format!("https://{host}/resume/hush"),
        "http://127.0.0.1/resume/hush".into(),
        format!("http://hush@{host}/resume/x"),
        format!("http://@{host}/resume/hush"),
        format!("{own}@localhost/resume/hush"),
        format!("{own}\\@localhost/resume/hush"),
        format!("{own}/resume"),
        format!("{own}/resume-old/hush"),
        format!("{own}/Resume/hush"),
        format!("{own}/?/resume/hush"),
        format!("{own}/resume/../hush"),
        format!("{own}/other/../resume/hush"),
        format!("{own}/resume/./hush"),
        format!("{own}/resume/%2E%2e/hush"),
        format!("{own}/resume/%252e%252E/hush"),
        format!("{own}/resume/..%2fhush"),
        format!("{own}/resume/..;/hush"),
        format!("{own}/resume/..\\hush"),
        format!("{own}/resume/.\t./hush"),
        format!("{own}/resume//hush"),
        format!("{own}/resume/hush#x"),
        format!("{own}/resume/hush%0d%0a"),
        format!("{own}/resume/hush{}", "x".repeat(3000)),
        format!("//{host}/resume/hush"),
        "/resume/hush".into(),
        "file:///resume/hush".into(),
    ];
    for callback in &outside {
        let by_header = app
            .refund("o-1", 240)
            .header("tillkeeper-callback", callback);
        assert_lacks(&by_header.send().is(400, "invalid_request"), "hush");
        let args =
            json!({ "order_id": "o-1", "amount": 5, "_tillkeeper": { "callback": callback } });
        let refusal = &app.tool("refund_order", args)["structuredContent"]["error"];
        assert_eq!(refusal["code"], "invalid_request", "{callback}");
    }
    let of_another = calling_back(app.refund("o-1", 240).by("other"), &receiver, "a");
    assert_has(&of_another.is(400, "invalid_request"), "has no `callbacks`");
    let args = json!({ "order_id": "o-1", "amount": 240, "_tillkeeper": { "callback": url(&receiver, "b") } });
    let by_name = app.agent("POST /_tillkeeper/tools/refund_order").json(args);
    assert_has(
        &calling_back(by_name, &receiver, "a").is(400, "invalid_request"),
        "two different",
    );

    until("each refusal is recorded", || {
        app.events("event=call.refused").len() == 2 * outside.len() + 2
    });
    assert_lacks(&(app.get("/v1/audit?limit=500").body + &app.log()), "hush");
    assert!(app.get("/v1/calls").data().is_empty());
    assert_eq!((app.shop.count(), receiver.count()), (0, 0));
}

#[test]
fn a_prefix_that_would_cover_more_than_it_seems_to_does_not_load() {
    let (mut app, _receiver) = app();
    let mistakes = [
        (json!("https://bot.example.com"), "ends in `/`"),
        (json!("https://bot.example.com/hooks"), "ends in `/`"),
        (json!("https://bot.example.com/?to=/"), "no query"),
        (json!("https://*.example.com/"), "no `*`"),
        (json!("https://bot.example.com/hooks/../"), "dot segment"),
        (json!("https://user@bot.example.com/"), "credential"),
        (json!("http://bot.internal/"), "insecure: true"),
        (json!([]), "names no prefix"),
    ];
    for (prefixes, why) in mistakes {
        app.change("agents.bot.callbacks.prefixes", prefixes);
        app.run("policy check").fails(why);
    }
    app.change("agents.bot.callbacks.prefixes", "http://bot.internal/");
    app.change("agents.bot.callbacks.insecure", true);
    let check = |app: &App| app.run("policy check").ok();
    assert_lacks(&check(&app), "another use");
    app.change("agents.bot.callbacks.secret", "shop-key");
    assert_has(&check(&app), "another use");
}

#[test]
fn it_is_tried_again_under_one_id_across_a_restart_and_a_rename_and_follows_no_redirect() {
    let (mut app, receiver) = running();
    let elsewhere = format!("location: {}\r\n", url(&receiver, "elsewhere"));
    receiver.next_writes([reply(307, &elsewhere, ""), json_reply(409, "{}")]);
    let id = calling_back(app.refund("o-1", 240), &receiver, "a").held();
    app.restart();
    app.reject("lead", &id).ok();
    until("the failure shows", || problem(&app) == "it answered 307");
    assert_eq!(
        app.get("/v1/notifications").data()[0]["channel"],
        "callback to bot"
    );

    app.kill();
    let entry = app.config["agents"]["bot"].clone();
    app.change("agents.bot", json!(null));
    app.change("agents.support", entry);
    app.restart();
    until("it is delivered", || {
        app.advance(SECOND / 10);
        queued(&app) == 0
    });
    assert_eq!(told(&app, &receiver), ["a call.rejected"; 3]);
    let posts = receiver.writes();
    assert!(
        posts
            .iter()
            .all(|post| post.header("webhook-id") == posts[0].header("webhook-id"))
    );
    assert_ne!(
        posts[0].header("webhook-signature"),
        posts[2].header("webhook-signature")
    );

    receiver.next_writes([json_reply(410, "{}")]);
    let gone = calling_back(app.refund("o-2", 240), &receiver, "b").held();
    app.reject("lead", &gone).ok();
    assert_eq!(told(&app, &receiver).len(), 4);
}

#[test]
fn a_retry_that_joins_adds_its_own_within_a_bound_and_a_renewal_keeps_them() {
    let (app, receiver) = running();
    let id = app.refund("o-1", 240).key("k").send().held();
    let replies = together(20, |index| {
        calling_back(
            app.refund("o-1", 240),
            &receiver,
            &format!("run-{}", index / 2),
        )
    });
    let dropped = replies
        .iter()
        .filter(|reply| reply.json["error"]["callback_dropped"] == true);
    assert_eq!(dropped.count(), 4);
    assert!(replies.into_iter().all(|reply| reply.held() == id));

    app.advance(2 * HOUR);
    app.reaches(&id, "expired");
    assert_eq!(told(&app, &receiver).len(), 8);
    let renewal = app.admin(&format!("calls/{id}/renew"), json!({})).ok();
    let renewal = renewal.json["id"].as_str().unwrap();
    app.approve("lead", renewal).ok();
    app.reaches(renewal, "succeeded");
    // Its own reply tells a retry that comes after the end.
    calling_back(app.refund("o-1", 240).key("k"), &receiver, "late").ok();
    let all = told(&app, &receiver);
    assert_eq!(
        all.iter()
            .filter(|post| post.ends_with("call.succeeded"))
            .count(),
        8
    );
    assert_eq!((all.len(), app.shop.count()), (16, 1));
    assert_eq!(receiver.writes()[15].json["data"]["renews"], id);
}

#[test]
fn the_prefixes_are_checked_again_at_delivery_even_while_the_files_are_refused() {
    for policy in ["", "rules: nonsense"] {
        let (mut app, receiver) = running();
        let id = calling_back(app.refund("o-1", 240), &receiver, "a").held();
        let prefixes = app.config["agents"]["bot"]["callbacks"]["prefixes"].clone();
        app.change("agents.bot.callbacks.prefixes", url(&receiver, "narrower/"));
        app.write_policy(policy);
        app.reload();
        until("the prefix is withdrawn", || {
            calling_back(app.agent("GET /shop/customers/c-1"), &receiver, "a").status == 400
        });
        app.reject("lead", &id).ok();
        until("the failure shows", || {
            problem(&app).contains("not below any")
        });
        assert_eq!(receiver.count(), 0);

        app.change("agents.bot.callbacks.prefixes", prefixes);
        app.write_policy("");
        app.load();
        app.advance(10 * SECOND);
        assert_eq!(told(&app, &receiver), ["a call.rejected"]);
    }
}

#[test]
fn one_that_waits_for_an_agent_that_has_lost_its_callbacks_shows() {
    let (mut app, receiver) = running();
    let id = calling_back(app.refund("o-1", 240), &receiver, "a").held();
    app.change("agents.bot.callbacks", json!(null));
    app.load();
    app.reject("lead", &id).ok();
    until("it shows", || {
        app.get("/v1/notifications")
            .body
            .contains("`callbacks`, has changed or gone")
    });
    assert_eq!(receiver.count(), 0);
}

#[test]
fn nothing_is_posted_unsigned_and_the_doctor_says_why() {
    let (app, receiver) = app();
    let app = app
        .with_private_key_file()
        .set("agents.bot.callbacks.secret", "unset")
        .start();
    let id = calling_back(app.refund("o-1", 240), &receiver, "a").held();
    app.reject("lead", &id).ok();
    until("the failure shows", || {
        problem(&app).contains("secret set unset")
    });
    app.secret("unset", "whsec_");
    assert_has(&app.run("doctor").stdout, "not `whsec_` and base64");
    assert_eq!(receiver.count(), 0);
    app.secret("unset", SECRET);
    until("it is delivered", || {
        app.advance(SECOND / 10);
        receiver.count() > 0
    });
}

#[test]
fn a_receiver_that_hangs_delays_no_payment_and_no_other_agents_callback() {
    let (app, stalled) = app();
    let (healthy, settings) = receiver(&app);
    let app = app
        .with_other_agent()
        .set("agents.other.callbacks", settings)
        .start();
    stalled.books().mood = Some(Box::new(|| Act::Stall));
    let hold = |order| calling_back(app.refund(&format!("o-{order}"), 240), &stalled, "a").held();
    let ids: Vec<_> = (1..=16).map(hold).collect();
    let of_other = calling_back(app.refund("o-99", 240).by("other"), &healthy, "b").held();
    app.reject("lead", &ids[0]).ok();
    until("one hangs", || stalled.count() == 1);
    // Past its lease, it is not posted again beside itself.
    app.advance(HOUR / 10);
    together(15, |index| app.reject("lead", &ids[index + 1]).ok());
    until("the rest begin beside it", || stalled.count() >= 16);
    app.approve("lead", &of_other).ok();
    until("the other is told", || healthy.count() == 1);

    // None had to fail first.
    assert_eq!((problem(&app), app.shop.count()), (String::new(), 1));
    let posts = stalled.writes();
    let distinct: BTreeSet<_> = posts.iter().map(|post| post.header("webhook-id")).collect();
    assert_eq!((distinct.len(), posts.len()), (16, 16));
}

#[test]
fn one_that_was_put_off_while_the_clock_was_ahead_does_not_wait_for_that_time() {
    let (app, receiver) = running();
    receiver.next_writes([Act::Drop]);
    let id = calling_back(app.refund("o-1", 240), &receiver, "a").held();
    app.reject("lead", &id).ok();
    until("the try has failed", || !problem(&app).is_empty());
    let far = START + 200 * HOUR;
    app.database
        .run(&format!("UPDATE outbox SET due_at = {far}"));
    assert_eq!(told(&app, &receiver), ["a call.rejected"; 2]);
}

#[test]
fn erasing_a_customer_drops_their_conversations_urls() {
    let (app, receiver) = running();
    let expired = calling_back(app.refund("o-1", 240), &receiver, "a").held();
    receiver.next_writes([Act::Drop]);
    app.advance(2 * HOUR);
    app.reaches(&expired, "expired");
    until("the try has failed", || !problem(&app).is_empty());
    app.run("customer erase c-1 --yes").ok();
    assert_eq!((queued(&app), receiver.count()), (0, 1));
}
