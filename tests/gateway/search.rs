//! Finding a call by any id, as people type it.

use crate::{
    console::sign_in,
    settlement::{lost, object},
    stripe,
    support::*,
};

fn found(app: &App, typed: &str) -> Vec<String> {
    let calls = app.get(&format!("/v1/calls?find={typed}")).data();
    let mut ids: Vec<_> = calls
        .iter()
        .map(|call| call["id"].as_str().unwrap().into())
        .collect();
    ids.sort();
    ids
}

#[test]
fn a_refund_is_found_by_what_a_ticket_or_the_provider_calls_it() {
    let app = stripe::app();
    app.shop
        .next_writes([json_reply(200, object("re_1", 500, "pending"))]);
    let request = stripe::refund(&app, "payment_intent=pi_1&amount=500");
    let id = request
        .header("tillkeeper-reference", "T-4393")
        .send()
        .ok()
        .id();
    stripe::refund(&app, "charge=ch_jpy&amount=5").send().id();
    let auditor = sign_in(&app, "auditor");
    for typed in [
        "T-4393",
        "t-4393",
        "%23T-4393",
        "+T-4393+",
        "4393",
        "T4393",
        "ticket+%234393",
        "(T%E2%80%934393).",
        "re_1",
        "RE_1",
        "pi_1",
        "ch_1",
    ] {
        assert_eq!(found(&app, typed), [id.as_str()], "{typed}");
        assert_has(
            &auditor.page(&format!("/calls?find={typed}")),
            &format!("<tr id=\"{id}\""),
        );
    }
    assert_eq!(found(&app, &id.to_uppercase()), [id.as_str()]);
    // With no answer, the key is all that the provider knows a call by.
    let unknown = lost(&app, 600);
    let key = app.call(&unknown)["upstream_key"].take();
    assert_eq!(found(&app, key.as_str().unwrap()), [unknown]);
    assert_has(
        &app.run_as("auditor", "calls list --find #t-4393").ok(),
        &id,
    );
    for typed in ["T-439", "re_", "%25", "'", "%23"] {
        assert_eq!(found(&app, typed), [""; 0], "{typed}");
    }
}

#[test]
fn one_number_finds_the_order_the_customer_and_the_ticket() {
    let app = App::running();
    app.shop.order("o-a", "id", "1042");
    app.shop.order("o-b", "customer", "1042");
    let mut ids = vec![
        app.refund("o-a", 10).send().ok().id(),
        app.refund("o-b", 11).send().ok().id(),
        app.refund("o-c", 12)
            .header("tillkeeper-reference", "#1042")
            .send()
            .ok()
            .id(),
    ];
    // An amount is no id.
    app.refund("o-d", 1042).send().held();
    ids.sort();
    assert_eq!(found(&app, "1042"), ids);
    assert_lacks(&app.at_rest().to_lowercase(), "#1042");
}

#[test]
fn a_refund_that_was_refused_is_found_by_its_order() {
    let app = App::running();
    let freeze = app.freeze();
    app.refund("o-frozen", 10).send().is(403, "frozen");
    app.unfreeze(&freeze);
    app.shop.page("/orders/o-outage", json_reply(503, "{}"));
    assert_eq!(app.refund("o-outage", 10).send().status, 503);
    app.refund("o-negative", -5)
        .send()
        .is(400, "invalid_request");
    app.refund("o-words", "ten")
        .send()
        .is(400, "invalid_request");
    app.tool(
        "refund_order",
        json!({ "order_id": "o-by-name", "amount": "ten" }),
    );
    assert_eq!(app.shop.count(), 0);

    let (auditor, lead) = (sign_in(&app, "auditor"), sign_in(&app, "lead"));
    assert_has(
        &auditor.page("/calls?find=o-negative"),
        "the amount is negative",
    );
    for order in ["o-frozen", "O-Outage", "o-negative", "o-words", "o-by-name"] {
        let refusals = app.get(&format!("/v1/refusals?find={order}")).data();
        assert_eq!(refusals.len() + found(&app, order).len(), 1, "{order}");
        assert_lacks(
            &auditor.page(&format!("/calls?find={order}")),
            "Nothing matches",
        );
        assert_lacks(
            &lead.page(&format!("/calls?find={order}")),
            "id=\"refusals\"",
        );
    }
}
