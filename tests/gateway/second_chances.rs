//! Renewals, late proofs and approvals: what is true at sending decides.

use crate::{settlement::*, stripe, support::*};

const HOLD_REPEATS: &str =
    "repeats: [{ for: refund, effect: hold, approvers: { roles: [finance] } }]";

#[test]
fn a_renewal_looks_back_to_the_first_request() {
    let app = App::running();
    let first = app.refund("o-1", 240).send().held();
    app.advance(2 * HOUR);
    app.reaches(&first, "expired");
    let renewed = app
        .admin(&format!("calls/{first}/renew"), json!({}))
        .ok()
        .id();
    app.advance(2 * HOUR);
    app.reaches(&renewed, "expired");
    let second = app.refund("o-1", 240).send().held();
    app.approve("lead", &second).ok();
    app.reaches(&second, "succeeded");

    app.advance(3 * DAY);
    let refusal = app
        .admin(&format!("calls/{renewed}/renew"), json!({}))
        .is(403, "duplicate");
    assert_has(&refusal, &format!("{second}, which was paid"));
    assert_eq!(app.shop.count(), 1);
}

/// A refund whose answer was lost, which a person has marked as failed.
fn taken_for_failed(app: &App, amount: u32) -> String {
    app.shop.next_writes([Act::Drop]);
    let id = stripe::refund(app, &format!("charge=ch_1&amount={amount}"))
        .send()
        .id();
    if amount > 10_000 {
        app.approve("lead", &id).ok();
    }
    app.reaches(&id, "outcome_unknown");
    app.admin(
        &format!("calls/{id}/resolve"),
        json!({ "outcome": "failed" }),
    )
    .ok();
    id
}

fn prove_paid(app: &App, id: &str, amount: u32) {
    let proof = event(
        object("re_1", amount, "succeeded"),
        &app.call(id)["upstream_key"],
    );
    signed(app, &proof, "whsec_test", NOW).send().ok();
    assert_eq!(app.call(id)["state"], "succeeded");
}

#[test]
fn a_late_proof_stops_the_second_request_or_returns_it_with_the_truth() {
    for (policy, state) in [("", "denied"), (HOLD_REPEATS, "pending_approval")] {
        let app = stripe::app();
        app.write_policy(policy);
        app.load();
        let first = taken_for_failed(&app, 12_000);
        let second = stripe::refund(&app, "charge=ch_1&amount=12000")
            .send()
            .held();
        prove_paid(&app, &first, 12_000);
        app.approve("lead", &second).ok();
        let call = app.reaches(&second, state);
        assert_has(
            &call["reasons"],
            &format!("It repeats {first}, which was paid."),
        );
        assert_eq!(app.shop.count(), 1);

        if state == "pending_approval" {
            app.approve("lead", &second).ok();
            app.reaches(&second, "succeeded");
        }
    }
}

#[test]
fn a_late_proof_ends_the_resends_of_the_second_request() {
    let app = stripe::app();
    let charge = json!({ "id": "ch_2", "currency": "usd", "amount": 50_000, "amount_captured": 50_000, "amount_refunded": 0, "created": 1_767_000_000 });
    app.shop.page("/v1/charges/ch_2", json_reply(200, charge));
    let first = taken_for_failed(&app, 500);
    app.shop.next_writes([Act::Drop, Act::Drop]);
    let second = stripe::refund(&app, "charge=ch_1&amount=500").send().id();
    let other = stripe::refund(&app, "charge=ch_2&amount=600").send().id();
    prove_paid(&app, &first, 500);
    app.reaches_in_time(&other, "succeeded");
    app.advance(600 * SECOND);
    let marker = stripe::refund(&app, "charge=ch_2&amount=12000")
        .send()
        .held();
    app.approve("lead", &marker).ok();
    app.reaches(&marker, "succeeded");
    assert_eq!(app.call(&second)["state"], "outcome_unknown");
    assert_eq!(app.shop.count(), 5);
}

#[test]
fn reconcile_finds_a_refund_that_was_paid_twice() {
    let app = stripe::app();
    let first = taken_for_failed(&app, 500);
    paid(&app, "re_2", 500);
    paid(&app, "re_3", 600);
    let refunds = [("re_1", 500), ("re_2", 500), ("re_3", 600)]
        .map(|(id, amount)| object(id, amount, "succeeded"));
    list(&app, REFUNDS, "", page(json!(refunds), false));
    let origin = event(refunds[0].clone(), &app.call(&first)["upstream_key"]);
    list(&app, EVENTS, "", page(json!([origin]), false));
    // The first run is what proves it.
    for _ in 0..2 {
        assert_eq!(findings(&app), json!([["paid_twice", "re_1"]]));
    }
    app.run("reconcile stripe --since 2025-12-25")
        .fails("paid_twice");
}

const TWO_ABOVE_300: &str = "limits: [{ name: day, for: refund, window: 24h, total: 300 USD, effect: hold, approvers: { roles: [finance], quorum: 2 } }]";

#[test]
fn an_amount_that_grows_past_a_hold_limit_needs_that_limits_people() {
    let app = App::new().with(TWO_ABOVE_300);
    app.edit_policy(
        "value: args.amount, unit: major",
        "value: values.refundable_minor, unit: minor",
    );
    let app = app.start();
    app.shop.order("o-1", "total", 15_000);
    let id = app.refund("o-1", 1).send().held();
    app.shop.order("o-1", "total", 50_000);
    app.approve("lead", &id).ok();
    let call = app.reaches(&id, "pending_approval");
    assert_eq!(call["rules"], json!(["review", "day"]));
    for person in ["lead", "finance-1"] {
        assert_eq!(
            app.approve(person, &id).ok().json["state"],
            "pending_approval"
        );
    }
    app.approve("finance-2", &id).ok();
    app.reaches(&id, "succeeded");

    // It is no longer a refund of 150.
    app.shop.order("o-1", "total", 15_100);
    let next = app.refund("o-1", 2).send().held();
    assert_eq!(app.call(&next)["amount"]["minor"], 15_000);
}

#[test]
fn a_hold_limit_counts_at_sending_the_calls_that_started_or_came_earlier() {
    for is_later_paid in [false, true] {
        let app = App::new().with(TWO_ABOVE_300).start();
        let first = app.refund("o-1", 200).send().held();
        let later = app.refund("o-2", 200).send().held();
        if is_later_paid {
            app.approve("finance-1", &later).ok();
            app.approve("finance-2", &later).ok();
            app.reaches(&later, "succeeded");
        }
        app.approve("lead", &first).ok();
        app.reaches(
            &first,
            if is_later_paid {
                "pending_approval"
            } else {
                "succeeded"
            },
        );
        assert_eq!(app.shop.count(), 1);
    }
}

#[test]
fn a_limit_that_is_newly_exceeded_returns_the_call_whoever_signed_and_a_renamed_one_does_not() {
    let app = App::new()
        .with(&TWO_ABOVE_300.replace("quorum: 2", "quorum: 1"))
        .start();
    let first = app.refund("o-1", 200).send().held();
    let later = app.refund("o-2", 200).send().held();
    app.edit_policy("name: day", "name: daily");
    app.load();
    app.approve("finance-1", &later).ok();
    app.reaches(&later, "succeeded");

    app.approve("finance-1", &first).ok();
    assert_has(
        &app.reaches(&first, "pending_approval")["changes"],
        "limits.daily",
    );
    assert_eq!(app.shop.count(), 1);
    app.approve("finance-1", &first).ok();
    app.reaches(&first, "succeeded");
}

#[test]
fn a_limit_that_is_newly_exceeded_is_not_taken_for_one_that_was_removed() {
    let limit = |name: &str, total: u32| {
        format!(
            "{{ name: {name}, for: refund, window: 24h, total: {total} USD, effect: hold, approvers: {{ roles: [lead] }} }}"
        )
    };
    let app = App::new()
        .with(&format!(
            "limits: [{}, {}]",
            limit("low", 50),
            limit("high", 500)
        ))
        .start();
    let id = app.refund("o-1", 60).send().held();
    app.write_policy(&format!("limits: [{}]", limit("high", 55)));
    app.load();
    app.approve("lead", &id).ok();
    assert_has(
        &app.reaches(&id, "pending_approval")["changes"],
        "limits.high",
    );
    assert_eq!(app.shop.count(), 0);
}

/// A held refund of 240, and a held repeat of it by the other route.
fn original_and_repeat() -> (App, String, String) {
    let app = App::new().with(HOLD_REPEATS);
    app.edit_policy("volatile: [views]", "volatile: [refunded]");
    let app = app.start();
    let original = app.refund("o-1", 240).send().held();
    let repeat = app
        .agent("POST /shop/orders/o-1/refund")
        .form("amount=240")
        .send()
        .held();
    (app, original, repeat)
}

#[test]
fn a_held_repeat_says_what_is_true_now_and_is_signed_only_on_that() {
    let (app, original, repeat) = original_and_repeat();
    let before = app.call(&repeat);
    assert_has(&before["reasons"], "has not been paid");
    app.approve("lead", &original).ok();
    app.reaches(&original, "succeeded");

    for shown in [
        app.call(&repeat),
        app.get("/v1/approvals").data()[0].clone(),
        app.agent(&format!("GET /_tillkeeper/calls/{repeat}"))
            .send()
            .json,
    ] {
        assert_has(
            &shown["reasons"],
            &format!("It repeats {original}, which was paid."),
        );
    }
    app.approve_digest("finance-1", &repeat, &before["digest"])
        .is(409, "digest_mismatch");
    assert_eq!(app.shop.count(), 1);
    app.approve("finance-1", &repeat).ok();
    app.reaches(&repeat, "succeeded");
}

#[test]
fn of_two_held_twins_the_one_that_is_sent_second_comes_back() {
    let (app, original, repeat) = original_and_repeat();
    app.approve("finance-1", &repeat).ok();
    app.reaches(&repeat, "succeeded");
    app.approve("finance-1", &original).ok();
    let call = app.reaches(&original, "pending_approval");
    assert_has(&call["changes"], &format!("{repeat}, which was paid"));
    assert_eq!(app.shop.count(), 1);
}
