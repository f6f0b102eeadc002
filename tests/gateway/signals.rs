//! Trouble shows in `doctor`, `/readyz` and the metrics, and a log that nobody reads stops nothing.

use std::process::Stdio;

use crate::support::*;

#[test]
fn a_log_that_nobody_reads_loses_lines_and_stops_nothing() {
    let app = App::new();
    app.secret("shop-key", SHOP_KEY);
    let mut command = app.command("serve");
    command
        .env("TILLKEEPER_LOG_FORMAT", "json")
        .stderr(Stdio::piped());
    let (mut server, _) = Process::start(&mut command, "ready").unwrap();
    let read = Request::new("", "GET /shop/customers/c-1").by("bot");
    together(4, |_| {
        let mut connection = Connection::open(&server.agents);
        (0..2500).for_each(|_| drop(connection.send(&read).ok()));
    });
    Request::new(&server.control, "POST /v1/freezes")
        .by("ops")
        .send()
        .ok();
    assert!(server.metric("log_lines_dropped_total") > Some(0));
    server.signal("TERM");
    until("it has stopped", || server.has_ended());
}

#[test]
fn a_full_disk_shows_everywhere_and_ends_by_itself() {
    let app = App::running();
    assert_eq!(
        app.metric("store_failures_total{cause=\"disk_full\"}"),
        Some(0)
    );
    app.write("fault", "full");
    app.refund("o-1", 5).key("k").send().is(503, "unavailable");
    assert_eq!(app.metric("store_up"), Some(0));
    assert!(app.metric("store_failures_total{cause=\"disk_full\"}") > Some(0));
    assert_has(
        &app.get("/readyz").is(503, "unavailable"),
        "its disk is full",
    );
    app.run("doctor").fails("its disk is full");
    assert_eq!(app.shop.count(), 0);

    app.write("fault", "");
    assert_eq!(app.metric("store_up"), Some(1));
    app.refund("o-1", 5).key("k").send().ok();
}

#[test]
fn a_paused_upstream_and_the_budget_of_unknown_outcomes_show_and_the_replica_stays_ready() {
    let (app, bank) = App::new().with_plain("bank", json!({ "pause_after": 2 }));
    let app = app.with_private_key_file().start();
    app.run("doctor").ok();
    assert_eq!(app.get("/readyz").ok().json, json!({ "status": "ready" }));
    bank.next_writes(vec![json_reply(500, "{}"); 2]);
    let ids = ["a", "b"].map(|order| {
        app.pay("bank", order, 20)
            .send()
            .is(502, "outcome_unknown")
            .id()
    });

    until("the store knows", || {
        !app.events("event=upstream.paused").is_empty()
    });
    let report = app
        .run("doctor")
        .fails("the upstream `bank` is paused, after 2 writes");
    assert_has(&report, "limits count 2 calls for 40.00 USD until resolved");
    let warnings = app.get("/readyz").ok().json["warnings"].take();
    assert_has(&warnings, "`bank` is paused");
    assert_has(&warnings, "Unknown outcomes hold budget: 2.");
    assert_eq!(app.metric("upstream_paused{upstream=\"bank\"}"), Some(1));
    assert_eq!(app.metric("upstream_paused{upstream=\"shop\"}"), Some(0));
    assert_eq!(app.metric("unknown_minor{currency=\"USD\"}"), Some(4000));
    assert_has(
        &app.get("/v1/upstreams").data()[0]["paused"],
        "`pause_after`",
    );

    app.admin(
        "calls/resolve",
        json!({ "calls": ids, "outcome": "failed" }),
    )
    .ok();
    app.advance(5 * SECOND);
    app.pay("bank", "a", 20).send().ok();
    until("the doctor is content", || app.run("doctor").status == 0);
}
