//! What the provider really did: its signed events, and `reconcile`.

use aws_lc_rs::hmac;

use crate::{
    stripe::{app, refund},
    support::*,
};

pub const NOW: i64 = START / SECOND;

pub fn object(id: &str, amount: u32, status: &str) -> Json {
    json!({ "object": "refund", "id": id, "charge": "ch_1", "amount": amount, "currency": "usd", "status": status, "created": NOW })
}

pub fn event(refund: Json, key: &Json) -> Json {
    json!({ "type": "refund.updated", "data": { "object": refund }, "request": { "idempotency_key": key } })
}

pub fn signed(app: &App, event: &Json, secret: &str, time: i64) -> Request {
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        format!("{time}.{event}").as_bytes(),
    );
    let request = app
        .agent("POST /_tillkeeper/webhooks/stripe")
        .without("authorization")
        .json(event);
    request.header(
        "stripe-signature",
        &format!("t={time},v1=00,v1={}", hex::encode(tag)),
    )
}

pub fn paid(app: &App, id: &str, amount: u32) -> String {
    app.shop
        .next_writes([json_reply(200, object(id, amount, "pending"))]);
    refund(app, &format!("charge=ch_1&amount={amount}"))
        .key(id)
        .send()
        .ok()
        .id()
}

pub fn lost(app: &App, amount: u32) -> String {
    app.shop.next_writes([Act::Drop]);
    refund(app, &format!("charge=ch_1&amount={amount}"))
        .send()
        .is(502, "outcome_unknown")
        .id()
}

#[test]
fn only_a_signed_event_settles_and_only_forward() {
    let app = app();
    let (id, none) = (paid(&app, "re_1", 500), json!(null));
    let (confirmed, failed) = (
        event(object("re_1", 500, "succeeded"), &none),
        event(object("re_1", 500, "failed"), &none),
    );
    let good = signed(&app, &confirmed, "whsec_test", NOW);
    for bad in [
        good.clone().without("stripe-signature"),
        good.clone().json(&failed),
        signed(&app, &failed, "other", NOW),
        signed(&app, &failed, "whsec_test", NOW - 301),
    ] {
        bad.send().is(401, "unauthenticated");
    }
    let settlement_after = |event: &Json| {
        (
            signed(&app, event, "whsec_test", NOW).send().ok(),
            app.call(&id)["settlement"].take(),
        )
            .1
    };
    assert_eq!(
        settlement_after(&event(object("re_other", 500, "failed"), &none)),
        "submitted"
    );
    assert_eq!(
        [&confirmed, &confirmed, &failed, &confirmed].map(settlement_after),
        ["confirmed", "confirmed", "reversed", "reversed"]
    );
    settlement_after(
        &json!({ "type": "charge.dispute.created", "data": { "object": { "id": "dp_1", "charge": "ch_1" } } }),
    );
    assert_eq!(
        app.events(&format!("call={id}"))[2..],
        ["call.confirmed", "call.reversed", "call.disputed"]
    );

    // Nobody is told any more that it was paid, and it can be made again.
    let retry = refund(&app, "charge=ch_1&amount=500").key("re_1").send();
    assert_eq!(
        (retry.status, &retry.json["error"]["answer"]),
        (502, &json!(null))
    );
    paid(&app, "re_2", 500);
}

#[test]
fn an_event_with_our_key_proves_an_unknown_call_and_an_early_one_is_asked_for_again() {
    let app = app();
    app.shop.next_writes([Act::Stall]);
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&refund(&app, "charge=ch_1&amount=400").wire());
    until("the provider has it", || app.shop.count() == 1);
    let post = |key: &Json| {
        signed(
            &app,
            &event(object("re_1", 500, "succeeded"), key),
            "whsec_test",
            NOW,
        )
        .send()
    };
    post(&json!(null)).is(503, "unavailable");
    app.shop.release();
    Message::read(&mut connection.0).unwrap().ok();

    let id = lost(&app, 500);
    // While resends go on, the reply that names this refund may yet come.
    post(&json!("someone-elses")).is(503, "unavailable");
    let call = app.call(&id);
    assert_eq!(call["state"], "outcome_unknown");
    post(&call["upstream_key"]).ok();
    assert_eq!(
        ["state", "settlement", "provider_id"].map(|key| app.call(&id)[key].take()),
        ["succeeded", "confirmed", "re_1"]
    );
}

#[test]
fn an_event_with_our_key_names_a_refund_whose_reply_did_not() {
    let app = app();
    app.shop
        .next_writes([json_reply(200, json!({ "object": "charge", "id": "ch_1" }))]);
    let id = app
        .agent("POST /v1/charges/ch_1/refund")
        .form("amount=500")
        .send()
        .ok()
        .id();
    for (status, key) in [
        ("pending", app.call(&id)["upstream_key"].take()),
        ("failed", json!(null)),
    ] {
        signed(
            &app,
            &event(object("re_1", 500, status), &key),
            "whsec_test",
            NOW,
        )
        .send()
        .ok();
    }
    assert_eq!(app.call(&id)["settlement"], "reversed");
}

pub fn list(app: &App, what: &str, after: &str, act: Act) {
    app.shop.page(&format!("/v1/{what}{after}"), act);
}

pub fn page(items: Json, more: bool) -> Act {
    json_reply(200, json!({ "data": items, "has_more": more }))
}

pub const REFUNDS: &str = "refunds?limit=100";
pub const EVENTS: &str = "events?limit=100&type=refund.created";

pub fn findings(app: &App) -> Json {
    let report: Json =
        serde_json::from_str(&app.run("reconcile stripe --since 2025-12-25 --json").stdout)
            .unwrap();
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| json!([found["kind"], found["provider_id"]]))
        .collect()
}

#[test]
fn reconcile_reports_every_difference_and_resolves_only_on_proof() {
    let app = app();
    let [good, ..] = [("re_1", 100), ("re_2", 200), ("re_3", 300), ("re_4", 400)]
        .map(|(id, amount)| paid(&app, id, amount));
    let unknown = lost(&app, 500);
    app.admin("freezes", json!({})).ok();
    app.advance(HOUR);
    let first = json!([
        object("re_1", 100, "succeeded"),
        object("re_2", 200, "failed")
    ]);
    list(&app, REFUNDS, "", page(first, true));
    list(
        &app,
        REFUNDS,
        "&starting_after=re_2",
        page(
            json!([
                object("re_3", 301, "pending"),
                object("re_5", 500, "pending")
            ]),
            false,
        ),
    );
    // The same amount at the same moment, but made by hand.
    list(
        &app,
        EVENTS,
        "",
        page(
            json!([event(object("re_5", 500, "pending"), &json!(null))]),
            false,
        ),
    );
    let standing = [
        json!(["reversed", "re_2"]),
        json!(["amount_differs", "re_3"]),
    ];
    let more = [
        json!(["bypass", "re_5"]),
        json!(["still_unknown", null]),
        json!(["not_listed", "re_4"]),
    ];
    assert_eq!(findings(&app), json!([&standing[..], &more].concat()));
    assert_eq!(
        (&app.call(&good)["settlement"], &app.call(&unknown)["state"]),
        (&json!("confirmed"), &json!("outcome_unknown"))
    );

    list(
        &app,
        EVENTS,
        "",
        page(
            json!([event(
                object("re_5", 500, "pending"),
                &app.call(&unknown)["upstream_key"]
            )]),
            false,
        ),
    );
    assert_eq!(findings(&app), json!([&standing[..], &more[2..]].concat()));
    assert_eq!(
        (&app.call(&unknown)["state"], app.shop.count()),
        (&json!("succeeded"), 5)
    );
    assert!(
        app.shop
            .books()
            .received
            .iter()
            .any(|request| request.header("stripe-account") == Some("acct_1"))
    );
}

#[test]
fn two_refunds_that_fit_prove_nothing_and_a_broken_page_stops_it() {
    let mut app = app();
    let id = lost(&app, 500);
    list(&app, EVENTS, "", page(json!([]), false));
    list(
        &app,
        REFUNDS,
        "",
        page(json!([object("re_1", 500, "succeeded")]), true),
    );
    for (act, saying) in [
        (json_reply(429, "{}"), "rate limit"),
        (json_reply(200, "{}"), "not in the shape of a list"),
        (json_reply(200, r#"{"data":["#), "not strict JSON"),
        (
            page(json!([{ "id": "re_2" }]), false),
            "no readable id or amount",
        ),
        (
            page(json!([object("re_1", 500, "succeeded")]), true),
            "leads back to itself",
        ),
    ] {
        list(&app, REFUNDS, "&starting_after=re_1", act);
        assert_has(
            &app.run("reconcile stripe").fails(saying),
            "page 2 of /v1/refunds",
        );
    }
    list(
        &app,
        REFUNDS,
        "&starting_after=re_1",
        page(json!([object("re_2", 500, "succeeded")]), false),
    );
    assert_eq!(
        findings(&app),
        json!([
            ["unclear", "re_1"],
            ["unclear", "re_2"],
            ["still_unknown", null]
        ])
    );

    let mut too_old = object("re_0", 500, "succeeded");
    too_old["created"] = 1.into();
    list(
        &app,
        REFUNDS,
        "&starting_after=re_1",
        page(json!([too_old]), true),
    );
    app.admin("freezes", json!({})).ok();
    app.advance(HOUR);
    app.change("upstreams.stripe.reconcile", "1h");
    app.reaches(&id, "succeeded");
    until("the run is shown", || {
        app.get("/v1/upstreams").data()[0]["reconciled"]["findings"] == 0
    });
    assert_has(
        &app.get("/metrics").body,
        "tillkeeper_reconcile_findings{upstream=\"stripe\"} 0",
    );
}

#[test]
fn an_earlier_refund_proves_nothing_and_a_refused_call_that_was_paid_is_reported() {
    let app = app();
    app.shop.next_writes([json_reply(400, "{}")]);
    let key = app.call(&refund(&app, "charge=ch_1&amount=300").send().id())["upstream_key"].take();
    lost(&app, 500);
    let (mut earlier, refused) = (
        object("re_1", 500, "succeeded"),
        object("re_2", 300, "succeeded"),
    );
    earlier["created"] = (NOW - 45).into();
    list(&app, REFUNDS, "", page(json!([refused, earlier]), false));
    list(&app, EVENTS, "", page(json!([event(refused, &key)]), false));
    assert_eq!(
        findings(&app),
        json!([
            ["bypass", "re_1"],
            ["paid_but_failed", "re_2"],
            ["still_unknown", null]
        ])
    );
}
