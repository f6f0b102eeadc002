//! Keys, joins and repeats: asking again never pays again.

use crate::support::*;

#[test]
fn one_key_is_one_call_before_and_after_approval() {
    let app = App::running();
    let request = app.refund("o-1", 240).key("k");
    let ids = together(3, |_| request.send().held());
    assert!(ids.iter().all(|id| *id == ids[0]) && app.get("/v1/approvals").data().len() == 1);
    app.approve("lead", &ids[0]).ok();
    // The second is long after the provider has forgotten the key.
    for wait in [0, 29 * DAY] {
        app.advance(wait);
        let reply = request.send().ok();
        assert_eq!(
            (reply.header("tillkeeper-replayed"), &reply.json["id"]),
            (Some("true"), &json!("re-1"))
        );
    }
    app.refund("o-1", 241)
        .key("k")
        .send()
        .is(422, "idempotency_conflict");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn an_identical_write_joins_the_open_call_and_binds_its_key() {
    let app = App::running();
    let request = app.refund("o-1", 240);
    let id = request.send().held();
    assert_eq!(
        [
            request.send().held(),
            request.clone().key("new").send().held()
        ],
        [id.clone(), id.clone()]
    );
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    assert_eq!(request.key("new").send().ok().id(), id);
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn the_same_refund_is_a_duplicate_under_new_keys_and_by_another_route() {
    let app = App::running();
    let replies = together(20, |n| app.refund("o-1", 40).key(&format!("k-{n}")).send());
    let paid = replies
        .iter()
        .find(|reply| reply.status == 200)
        .unwrap()
        .id();
    assert!(
        replies
            .iter()
            .all(|reply| reply.id() == paid || reply.code() == "duplicate")
    );
    let again = app
        .agent("POST /shop/orders/o-1/refund")
        .form("amount=40.00")
        .send()
        .is(403, "duplicate");
    assert_eq!(again.json["error"]["original"], paid);
    assert_has(&again, "which was paid");
    assert_eq!(app.shop.count(), 1);

    app.advance(DAY);
    app.refund("o-1", 40).send().ok();
}

#[test]
fn a_rejected_refund_cannot_simply_be_asked_again() {
    let app = App::running();
    app.reject("lead", &app.refund("o-1", 240).send().held())
        .ok();
    assert_has(
        &app.refund("o-1", 240)
            .key("new")
            .send()
            .is(403, "duplicate"),
        "not paid",
    );
}

#[test]
fn a_repeats_entry_holds_or_allows() {
    let app = App::new()
        .with("repeats: [{ for: refund, by: [call.customer], effect: hold, approvers: { roles: [lead] } }]")
        .start();
    app.refund("o-1", 5).send().ok();
    app.refund("o-2", 6).send().held();
    app.write_policy("repeats: [{ for: refund, effect: allow }]");
    app.reload();
    for key in ["a", "b", "b"] {
        app.refund("o-3", 7).key(key).send().ok();
    }
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_paid_call_is_never_told_denied_or_frozen() {
    let app = App::running();
    app.shop.order("o-1", "total", 10_000);
    let request = app.refund("o-1", 80).key("k");
    let first = request.send().ok();
    assert_eq!(request.send().ok().body, first.body);
    app.admin("freezes", json!({})).ok();
    app.shop.page("/orders/o-1", Act::Drop);
    assert_eq!(request.send().ok().body, first.body);
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_call_that_did_not_run_leaves_its_key_free() {
    let app = App::running();
    let request = app.refund("o-1", 5).key("k");
    app.shop.order("o-1", "disputed", true);
    request.send().is(403, "denied");
    app.shop.order("o-1", "disputed", false);
    app.shop.next_writes([json_reply(429, "{}")]);
    request.send().is(429, "");
    request.send().ok();
    assert_eq!(app.shop.books().paid.len(), 1);
}

#[test]
fn a_waiting_client_gets_the_result_and_one_that_gives_up_loses_nothing() {
    let app = App::running();
    let request = app.refund("o-1", 240).key("k").header("prefer", "wait=60");
    let mut impatient = Connection::open(&app.server().agents);
    impatient.write(&request.wire());
    until("it is held", || app.get("/v1/approvals").data().len() == 1);
    drop(impatient);
    let id = request.clone().header("prefer", "wait=1").send().held();
    let replies = together(2, |n| {
        if n == 0 {
            request.send()
        } else {
            app.approve("lead", &id)
        }
    });
    assert_eq!(replies[0].json["id"], "re-1");
    assert_eq!(
        app.agent(&format!("GET /_tillkeeper/calls/{id}"))
            .send()
            .json["result"]["body"]["id"],
        "re-1"
    );
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn hanging_up_does_not_cut_a_payment_off_from_its_record() {
    let app = App::running();
    app.shop.next_writes([Act::Stall]);
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&app.refund("o-1", 5).wire());
    until("the shop has it", || app.shop.count() == 1);
    // The server closes its own side once it has seen the hang-up, and has dropped the request.
    connection
        .0
        .get_ref()
        .shutdown(std::net::Shutdown::Write)
        .unwrap();
    assert_eq!(connection.rest(), "");
    app.shop.release();
    app.reaches(
        app.get("/v1/calls").data()[0]["id"].as_str().unwrap(),
        "succeeded",
    );
}

#[test]
fn a_change_to_repeats_forgets_no_payment() {
    let app = App::running();
    app.refund("o-1", 5).send().ok();
    for (policy, amount) in [
        (
            "repeats: [{ for: refund, by: [call.subject], window: 7d }]",
            6,
        ),
        ("", 5),
    ] {
        app.write_policy(policy);
        app.reload();
        app.refund("o-1", amount).send().is(403, "duplicate");
    }
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_retry_follows_a_renewal() {
    let app = App::running();
    let request = app.refund("o-1", 240).key("k");
    let old = request.send().held();
    app.advance(HOUR);
    let new = app
        .admin(&format!("calls/{old}/renew"), json!({}))
        .ok()
        .id();
    app.approve("lead", &new).ok();
    assert_eq!((request.send().ok().id(), app.shop.count()), (new, 1));
}

#[test]
fn a_renewal_outlasts_a_freeze_and_names_the_key_in_its_body() {
    let app = App::new()
        .set(
            "upstreams.shop.idempotency",
            json!({ "field": "note", "kept": "1h" }),
        )
        .start();
    let old = app
        .agent("POST /shop/refunds")
        .json(json!({ "order_id": "o-1", "amount": 240, "note": "k" }))
        .send()
        .held();
    app.advance(HOUR);
    let renew = || app.admin(&format!("calls/{old}/renew"), json!({}));
    app.admin("freezes", json!({})).ok();
    renew().is(409, "wrong_state");
    app.run_as("ops", "unfreeze").ok();
    assert_eq!(app.call(&renew().ok().id())["upstream_key"], "k");
}
