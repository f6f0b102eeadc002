//! A store with a call in every state, and what must be true of it after an upgrade.

use super::*;

/// Beside the fixture's policy. The history uses 22 USD of it: 5 paid, 8 unknown and 9 in flight.
pub const BUDGET: &str =
    "limits: [{ name: budget, for: refund, window: 30d, total: 9000 USD, effect: deny }]";

/// Set up as the history needs it, with nothing running. The shop does not de-duplicate, so nothing is resent.
pub fn app() -> App {
    App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .with(BUDGET)
}

/// Makes the calls, and kills the server with writes frozen. Returns each call as people saw it, by state.
/// `keys.txt` and `checkpoint` in the app's folder are what an auditor kept.
pub fn write(app: &mut App) -> Json {
    let refund = |state: &str, amount: u32| app.refund(&format!("o-{state}"), amount).key(state);
    let expired = refund("expired", 240).send().held();
    app.advance(2 * HOUR);
    app.reaches(&expired, "expired");

    refund("succeeded", 5)
        .header("tillkeeper-reference", "T-1")
        .send()
        .ok();
    refund("denied", 20_000).send().is(403, "denied");
    app.shop
        .next_writes([json_reply(402, r#"{"error":"declined"}"#), Act::Drop]);
    assert_eq!(refund("failed", 7).send().status, 402);
    refund("outcome_unknown", 8)
        .send()
        .is(502, "outcome_unknown");
    app.reject("lead", &refund("rejected", 240).send().held())
        .ok();
    app.admin(
        &format!("calls/{}/cancel", refund("cancelled", 240).send().held()),
        json!({}),
    )
    .ok();
    app.approve("finance-1", &refund("pending_approval", 2500).send().held())
        .ok();
    let approved = refund("approved", 240)
        .header("tillkeeper-evidence", "It broke.")
        .send()
        .held();

    let sent = app.shop.count();
    app.shop.next_writes([Act::Stall]);
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&refund("executing", 9).wire());
    until("the shop has it", || app.shop.count() > sent);
    app.admin("freezes", json!({})).ok();
    app.approve("lead", &approved).ok();

    let mut calls = json!({});
    for call in app.get("/v1/calls").data() {
        calls[call["state"].as_str().unwrap()] = app.call(call["id"].as_str().unwrap());
    }
    assert_eq!(calls.as_object().unwrap().len(), 10);
    app.write("keys.txt", app.run("audit keys").ok());
    app.write(
        "checkpoint",
        app.get("/v1/checkpoint").ok().json["checkpoint"]
            .as_str()
            .unwrap(),
    );
    app.kill();
    calls
}

/// Each call must show as it did. Only the one that was being sent may have moved on, since its sender is gone.
pub fn assert_unchanged(app: &App, calls: &Json) {
    for (state, was) in calls.as_object().unwrap() {
        let now = app.call(was["id"].as_str().unwrap());
        for (name, value) in was.as_object().unwrap() {
            let may_change = name == "retry_at" || (state == "executing" && name != "request");
            assert!(
                may_change || now[name] == *value,
                "{name} of the {state} call: {} was {value}",
                now[name]
            );
        }
    }
}

/// Lifts the freeze, and checks that the store still remembers: keys, repeats, unknown outcomes and the budget.
/// Nothing is sent for any of them.
pub fn assert_remembered(app: &App, calls: &Json) {
    let received = || {
        app.shop
            .writes()
            .iter()
            .filter(|write| write.json["order_id"] != "o-approved")
            .count()
    };
    let before = received();
    app.run_as("ops", "unfreeze").ok();
    let replayed = app.refund("o-succeeded", 5).key("succeeded").send().ok();
    assert_eq!(
        (json!(replayed.id()), &replayed.json),
        (
            calls["succeeded"]["id"].clone(),
            &calls["succeeded"]["result"]["body"]
        )
    );
    app.refund("o-other", 5)
        .key("succeeded")
        .send()
        .is(422, "idempotency_conflict");
    app.refund("o-succeeded", 5)
        .key("new")
        .send()
        .is(403, "duplicate");
    app.refund("o-rejected", 240)
        .key("rejected")
        .send()
        .is(403, "rejected");
    app.refund("o-outcome_unknown", 6)
        .send()
        .is(409, "in_progress");

    // With the 22 USD that it has counted, this goes above the budget. Without them, it would be refused as too large.
    app.refund("o-budget", 8979)
        .send()
        .is(403, "limit_exceeded");
    assert_eq!(received(), before);
}

/// The whole log verifies under the old keys, and extends the old checkpoint.
pub fn assert_log_extends(app: &App) {
    let keys = app.read("keys.txt");
    app.export("after");
    assert_eq!(app.read("keys.txt"), keys);
    app.run("audit verify after --key keys.txt --since checkpoint")
        .ok();
}
