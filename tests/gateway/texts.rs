//! Agents, customers and people are told what is true, by the rule that decided.

use crate::{identity, stripe, support::*};

/// The starter's policy, with a customer `c-1` who is signed in and an order of theirs that is this many days old.
fn starter(age_days: i64) -> App {
    let app = App::new();
    app.write(
        "policies/base.yaml",
        include_str!("../../policies/starter/refunds.yaml"),
    );
    app.write(
        "policies/tools.yaml",
        include_str!("../../policies/starter/tools.yaml"),
    );
    for name in ["company.yaml", "vip.csv", "blocked.csv"] {
        let path = format!("{}/policies/starter/{name}", env!("CARGO_MANIFEST_DIR"));
        app.write(&format!("policies/{name}"), std::fs::read(path).unwrap());
    }
    identity::publish(&app, 1);
    app.shop
        .page("/scores/c-1", json_reply(200, json!({ "score": 1 })));
    let paid_at = chrono::DateTime::from_timestamp_millis(START - age_days * DAY)
        .unwrap()
        .to_rfc3339();
    for (id, customer, disputed) in [("mine", "c-1", false), ("theirs", "c-2", true)] {
        let order = json!({ "id": id, "customer_id": customer, "currency": "USD", "total_cents": 30_000, "refunded_cents": 0, "paid_at": paid_at, "disputed": disputed });
        app.shop
            .page(&format!("/orders/{id}"), json_reply(200, order));
    }
    let url = app.shop.url.clone();
    app.set("upstreams.risk", json!({ "url": url }))
        .set(
            "users",
            json!({ "issuer": "login", "audience": "support", "jwks_url": format!("{url}/jwks") }),
        )
        .set("people.lead.roles", json!(["support-lead"]))
        .set("agents.reader", json!(null))
        .start()
}

fn ask(app: &App, order: &str, amount: Json) -> Message {
    let body = json!({ "order_id": order, "amount": amount, "reason": "damaged" });
    let request = app.agent("POST /shop/refunds").json(body);
    request
        .header("tillkeeper-user", &identity::user(1, json!({})))
        .send()
}

#[test]
fn another_customers_order_looks_just_like_one_that_does_not_exist() {
    let app = starter(100);
    for amount in [json!(5), json!(900), json!(5.001)] {
        let [theirs, absent] = ["theirs", "absent"].map(|order| {
            let reply = ask(&app, order, amount.clone()).is(403, "denied");
            let report = app
                .agent(&format!("GET /_tillkeeper/calls/{}", reply.id()))
                .send();
            format!("{} {}", reply.body, report.body).replace(&reply.id(), "ID")
        });
        assert_eq!(theirs, absent);
    }

    let for_people = app.call(&ask(&app, "theirs", json!(900)).id());
    assert_eq!(for_people["amount"]["minor"], 90_000);
    assert_has(&for_people["rules"], "no-open-dispute");
}

#[test]
fn a_customer_who_asks_again_is_told_where_the_first_refund_stands() {
    let app = starter(1);
    let answer = |amount: Json| {
        ask(&app, "mine", amount).is(403, "duplicate").json["error"]["answer"].take()
    };
    ask(&app, "mine", json!(20)).ok();
    assert_eq!(
        answer(json!(20)),
        "We have already issued your refund of 20.00 USD."
    );

    let held = ask(&app, "mine", json!(150)).held();
    assert_eq!(
        answer(json!(150.0)),
        "We are reviewing your refund of 150.00 USD."
    );
    app.reject("lead", &held).ok();
    assert_has(&answer(json!(150)), "We have reviewed your request");

    let app = App::running();
    app.refund("o-1", 5).send().ok();
    assert_eq!(
        app.refund("o-1", 5).send().is(403, "duplicate").json["error"]["answer"],
        json!(null)
    );
}

#[test]
fn a_refund_asked_for_on_its_last_day_may_be_approved_on_the_next() {
    let app = starter(90);
    let id = ask(&app, "mine", json!(20)).held();
    app.advance(23 * HOUR);
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
}

#[test]
fn a_currency_that_a_limit_cannot_measure_is_named_as_the_cause() {
    let app = stripe::app();
    let reply = stripe::refund(&app, "charge=ch_jpy&amount=5")
        .send()
        .is(403, "limit_exceeded");
    assert_has(&reply, "no figure in JPY");
    assert_lacks(&reply, "is spent");

    let app = App::new();
    app.edit_policy("up_to: [5000 USD,", "up_to: [100 GBP, 5000 USD,");
    let app = app.start();
    app.shop.order("o-1", "currency", "GBP");
    assert_has(
        &app.refund("o-1", 5).send().is(403, "approval_required"),
        "no figure in GBP",
    );
}

#[test]
fn a_receipt_gives_the_reason_that_decided() {
    let app = App::new()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 300 USD, effect: deny, reason: The budget is spent. }]")
        .start();
    let held = app.refund("o-1", 240).send().held();
    app.refund("o-2", 90).send().ok();
    let on_arrival = app.refund("o-3", 240).send().is(403, "limit_exceeded").id();
    app.approve("lead", &held).ok();
    app.reaches(&held, "denied");
    for id in [on_arrival, held] {
        let receipt = app.get(&format!("/v1/calls/{id}/receipt")).ok().json;
        let last = receipt["records"].as_array().unwrap().last().unwrap();
        assert_has(last, "The budget is spent.");
        assert_lacks(last, "It is large.");
    }
}

#[test]
fn the_shipped_stripe_policy_hides_an_invoices_copy_of_the_customer() {
    let app = stripe::app();
    let invoice = json!({ "id": "in_1", "customer_email": "a@example.com", "customer_phone": "555", "customer_address": { "line1": "Elm Row" } });
    app.shop.page("/v1/invoices/in_1", json_reply(200, invoice));
    let reply = app.agent("GET /v1/invoices/in_1").send().ok().json;
    assert_eq!(
        ["customer_email", "customer_phone", "customer_address"].map(|key| &reply[key]),
        ["[REDACTED]"; 3]
    );
}

#[test]
fn what_was_really_paid_is_told_and_exported_and_limits_keep_the_larger_figure() {
    for (really, room) in [(10, 110), (150, 50)] {
        let app = App::new().with(
            "limits: [{ name: day, for: refund, window: 24h, total: 200 USD, effect: deny }]",
        );
        app.edit_policy("    route: POST /refunds\n", "    route: POST /refunds\n    paid: { value: reply.body.cents, currency: USD, unit: minor }\n");
        let app = app.start();
        app.shop
            .next_writes([json_reply(200, json!({ "cents": really * 100 }))]);
        let call = app.call(&app.refund("o-1", 90).send().ok().id());
        assert_eq!(call["answer"], format!("We have refunded {really}.00 USD."));
        assert_eq!(call["amount"]["minor"], really * 100);
        app.run("audit export --csv calls.csv").ok();
        assert_has(&app.read("calls.csv"), &format!("\"{really}.00\""));

        app.refund("o-2", room + 1).send().is(403, "limit_exceeded");
        assert_ne!(app.refund("o-2", room).send().code(), "limit_exceeded");
    }
}
