//! Between approval and sending, the world may have changed.

use crate::support::*;

fn held() -> (App, String) {
    let app = App::running();
    let id = app.refund("o-1", 240).send().held();
    (app, id)
}

#[test]
fn a_dispute_opened_during_the_wait_stops_an_approved_refund() {
    let (app, id) = held();
    app.shop.order("o-1", "disputed", true);
    app.approve("lead", &id).ok();
    assert_eq!(app.reaches(&id, "denied")["rules"], json!(["disputed"]));
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_changed_fact_needs_a_new_approval_and_the_third_change_expires_the_call() {
    let (app, id) = held();
    for refunded in [100, 200] {
        let digest = app.call(&id)["digest"].take();
        app.shop.order("o-1", "refunded", refunded);
        app.approve("lead", &id).ok();
        let call = app.reaches(&id, "pending_approval");
        assert_eq!(
            call["changes"],
            json!([{ "what": "facts.order.refunded", "was": refunded - 100, "now": refunded }])
        );
        assert_eq!(call["signatures"], json!([]));
        app.approve_digest("lead", &id, &digest)
            .is(409, "digest_mismatch");
    }
    app.shop.order("o-1", "refunded", 300);
    app.approve("lead", &id).ok();
    app.reaches(&id, "expired");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_volatile_field_may_change_and_an_unreadable_fact_only_delays() {
    let (app, id) = held();
    app.shop.order("o-1", "views", 7);
    app.shop.page("/orders/o-1", json_reply(500, "{}"));
    app.approve("lead", &id).ok();
    app.let_worker_run();
    assert_eq!(
        (&app.call(&id)["state"], app.shop.count()),
        (&json!("approved"), 0)
    );
    app.shop.page("/orders/o-1", Act::Normal);
    app.reaches_in_time(&id, "succeeded");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_stricter_policy_applies_and_a_looser_one_releases_nothing() {
    let (app, id) = held();
    app.write(
        "policies/base.yaml",
        POLICY.replace("[100 USD,", "[300 USD,"),
    );
    app.reload();
    app.refund("o-2", 240).send().ok();
    assert_eq!(app.call(&id)["state"], "pending_approval");

    app.write_policy(
        "rules: [{ name: finance-too, for: refund, effect: hold, approvers: { roles: [finance] } }]",
    );
    app.reload();
    app.approve("lead", &id).ok();
    assert_has(
        &app.reaches(&id, "pending_approval")["changes"],
        "finance-too",
    );
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_new_url_a_lost_role_or_a_removed_tool_stops_the_send() {
    let (mut app, id) = held();
    let other = Shop::start();
    app.change("upstreams.shop.url", other.url.as_str());
    app.reload();
    app.approve("lead", &id).ok();
    assert_eq!(
        app.reaches(&id, "pending_approval")["changes"][0]["what"],
        "url"
    );

    app.admin("freezes", json!({})).ok();
    app.approve("lead", &id).ok();
    app.change("people.lead.roles", json!([]));
    app.reload();
    app.run_as("ops", "unfreeze").ok();
    app.reaches_in_time(&id, "pending_approval");

    app.change("agents.bot.tools", "get_customer");
    app.reload();
    app.approve("finance-1", &id).ok();
    app.reaches(&id, "denied");
    assert_eq!(app.shop.count() + other.count(), 0);
}

#[test]
fn a_freeze_stops_writes_and_lets_reads_and_approvals_go_on() {
    let (mut app, id) = held();
    app.person("lead", "POST /v1/freezes")
        .send()
        .is(403, "not_authorized");
    assert_has(
        &app.admin("freezes", json!({ "action": "refnd" }))
            .is(400, "invalid_request"),
        "did you mean `refund`",
    );
    app.admin("freezes", json!({ "agent": "reader" })).ok();
    app.refund("o-2", 5).send().ok();
    let freeze = app
        .admin("freezes", json!({ "action": "refund", "comment": "audit" }))
        .ok()
        .json["id"]
        .take();
    app.restart();
    app.refund("o-3", 5).send().is(403, "frozen");
    app.agent("GET /shop/customers/c-1").send().ok();
    app.approve("lead", &id).ok();
    until("the worker has parked it", || app.parked() == 1);
    assert_eq!(
        (&app.call(&id)["state"], app.shop.count()),
        (&json!("approved"), 1)
    );

    app.run_as("ops", &format!("unfreeze {}", freeze.as_str().unwrap()))
        .ok();
    app.reaches_in_time(&id, "succeeded");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn an_approved_call_that_cannot_start_in_time_expires() {
    let (app, id) = held();
    app.admin("freezes", json!({})).ok();
    app.approve("lead", &id).ok();
    app.advance(HOUR);
    app.run_as("ops", "unfreeze").ok();
    app.reaches(&id, "expired");
    assert_eq!(app.shop.count(), 0);
}
