//! What counts as the same payment: by any route, under any entry of `repeats`, and however it is spelt.

use crate::{settlement, stripe, support::*};

#[test]
fn a_stricter_entry_for_one_tool_still_meets_the_other_routes() {
    let app = stripe::app();
    app.write_policy("repeats: [{ for: stripe_create_refund, by: [call.subject], window: 7d }]");
    app.load();
    let by_charge = |charge: &str| {
        app.agent(&format!("POST /v1/charges/{charge}/refunds"))
            .form("amount=500")
            .send()
    };
    stripe::refund(&app, "charge=ch_1&amount=500").send().ok();
    by_charge("ch_1").is(403, "duplicate");
    app.advance(2 * DAY);
    by_charge("ch_1").is(403, "duplicate");
    stripe::refund(&app, "charge=ch_1&amount=600")
        .send()
        .is(403, "duplicate");

    app.advance(6 * DAY);
    by_charge("ch_1").ok();
    stripe::refund(&app, "charge=ch_1&amount=500")
        .send()
        .is(403, "duplicate");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn by_tells_two_payments_apart_only_where_both_have_a_value() {
    let app = App::new()
        .with("repeats: [{ for: refund, by: [call.subject, args.note] }]")
        .start();
    let refund = |note: Option<&str>| {
        let mut body = json!({ "order_id": "o-1", "amount": 5 });
        if let Some(note) = note {
            body["note"] = note.into();
        }
        app.agent("POST /shop/refunds").json(body).send()
    };
    refund(Some("line 1")).ok();
    refund(Some("line 2")).ok();
    refund(Some("line 1")).is(403, "duplicate");
    refund(None).is(403, "duplicate");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_by_that_does_not_divide_the_subject_only_adds_to_the_default() {
    let app = App::new()
        .with("repeats: [{ for: refund, by: [args.note] }]")
        .start();
    let refund = |order: &str, note: &str| {
        let body = json!({ "order_id": order, "amount": 5, "note": note });
        app.agent("POST /shop/refunds").json(body).send()
    };
    refund("o-1", "ticket 1").ok();
    refund("o-2", "ticket 1").is(403, "duplicate");
    refund("o-1", "ticket 2").is(403, "duplicate");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_key_that_comes_to_another_route_of_its_tool_is_a_conflict() {
    let app = App::new()
        .with("tools: { end: { upstream: shop, route: ['POST /holds/{id}/capture', 'POST /holds/{id}/void'] } }\nrules: [{ name: ends, for: end, effect: allow }]")
        .start();
    app.shop.next_writes([json_reply(200, json!({}))]);
    app.agent("POST /shop/holds/1/capture").key("k").send().ok();
    app.agent("POST /shop/holds/1/void")
        .key("k")
        .send()
        .is(422, "idempotency_conflict");
    assert_eq!(app.shop.count(), 1);
}

fn paypal(repeats: &str) -> App {
    let app = App::new();
    app.write(
        "policies/base.yaml",
        format!(
            "version: 1\nrules: [{{ name: all, for: '*', effect: allow }}]\nrepeats: [{repeats}]"
        ),
    );
    let upstream =
        json!({ "url": app.shop.url, "pack": "paypal", "auth": { "bearer": "shop-key" } });
    app.set("upstreams", json!({ "paypal": upstream }))
        .set("agents.reader", json!(null))
        .start()
}

fn payout(app: &App, batch: &str, receiver: &str, value: &str) -> Message {
    let item = json!({ "receiver": receiver, "amount": { "value": value, "currency": "USD" } });
    let body = json!({ "sender_batch_header": { "sender_batch_id": batch }, "items": [item] });
    app.agent("POST /paypal/v1/payments/payouts")
        .json(body)
        .send()
}

#[test]
fn the_admins_entry_applies_over_the_packs_and_keeps_what_that_compares() {
    let app = paypal("{ for: payout, window: 7d }");
    payout(&app, "1", "ann@example.com", "10").ok();
    app.advance(2 * DAY);
    payout(&app, "2", "Ann@Example.com", "10.00").is(403, "duplicate");
    payout(&app, "3", "bo@example.com", "10").ok();
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn only_an_entry_that_names_the_tool_loosens_the_packs() {
    let app = paypal("{ for: '*', effect: allow }");
    assert_has(
        &app.run("policy check").ok(),
        "write `for: paypal_create_payout`",
    );
    payout(&app, "1", "ann@example.com", "10").ok();
    payout(&app, "2", "ann@example.com", "10").is(403, "duplicate");
    let holding = "{ for: '*', window: 30d, effect: hold, approvers: { roles: [finance] } }";
    app.edit_policy("{ for: '*', effect: allow }", holding);
    app.load();
    app.advance(2 * DAY);
    payout(&app, "2", "ann@example.com", "10").is(403, "duplicate");
    app.edit_policy(holding, "{ for: paypal_create_payout, effect: allow }");
    app.load();
    payout(&app, "2", "ann@example.com", "10").ok();
}

#[test]
fn meanings_are_compared_and_not_spellings() {
    let app = stripe::app();
    app.write_policy(
        "
        rules: [{ name: payouts, for: payout, effect: allow }]
        limits: [{ name: each-currency, for: payout, per: [args.currency], window: 24h, count: 2, effect: deny }]",
    );
    app.load();
    let payout = |form: &str| app.agent("POST /v1/payouts").form(form).send();
    app.shop.next_writes([Act::Drop]);
    payout("amount=500&currency=usd").is(502, "outcome_unknown");
    payout("amount=500&currency=USD").is(403, "duplicate");
    payout("currency=Usd&amount=500&description=").is(403, "duplicate");
    payout("amount=600&currency=USD").ok();
    payout("amount=700&currency=uSd").is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_key_and_its_arguments_get_their_result_at_any_door_and_a_conflict_says_what_was_paid() {
    let app = App::new()
        .with("repeats: [{ for: refund, effect: allow }]")
        .start();
    let body = r#"{ "order_id": "o-1", "amount": 5.0 }"#;
    let id = app
        .agent("POST /shop/refunds")
        .json(body)
        .key("k")
        .send()
        .ok()
        .id();
    let by_name = |amount: u32| {
        let request = app.agent("POST /_tillkeeper/tools/refund_order").key("k");
        request
            .json(json!({ "amount": amount, "order_id": "o-1" }))
            .send()
    };
    assert_eq!(by_name(5).ok().id(), id);
    let conflict = by_name(6).is(422, "idempotency_conflict");
    assert_has(&conflict, &format!("{id}, which was paid"));
    assert_lacks(&conflict, "Nothing was sent");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_credit_note_whose_refund_part_fails_cannot_be_issued_again() {
    let app = stripe::app();
    app.write_policy("rules: [{ name: credits, for: credit, effect: allow }]");
    app.load();
    let invoice = json!({ "id": "in_1", "currency": "usd", "status": "paid", "total": 50_000 });
    app.shop.page("/v1/invoices/in_1", json_reply(200, invoice));
    app.shop.next_writes([json_reply(
        200,
        json!({ "object": "credit_note", "refund": "re_1" }),
    )]);
    let note = app
        .agent("POST /v1/credit_notes")
        .form("invoice=in_1&amount=10000&refund_amount=1000&credit_amount=9000");
    let id = note.clone().key("k").send().ok().id();
    let failed = settlement::event(settlement::object("re_1", 1000, "failed"), &json!(null));
    settlement::signed(&app, &failed, "whsec_test", settlement::NOW)
        .send()
        .ok();
    assert_eq!(app.call(&id)["settlement"], "reversed");

    assert_has(
        &note.send().is(403, "duplicate"),
        "of which a part was paid",
    );
    assert_has(
        &note.key("k").send(),
        "10.00 USD of it, which did not arrive",
    );
    assert_eq!(app.shop.count(), 1);
}
