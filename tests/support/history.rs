//! A store with a call in every state, for tests of what an upgrade must keep.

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
