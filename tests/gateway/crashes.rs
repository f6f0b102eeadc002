//! The process aborted at every step, the store failing at every write, and rows edited behind its back.

use std::{collections::BTreeSet, process::Command};

use crate::support::*;

/// Runs one refund with its Nth step broken, then lets everything recover. Returns the step, if there was an Nth.
fn refund_with_fault(app: &mut App, fault: &str, amount: u32) -> Option<String> {
    let order = format!("o-{}-{amount}", fault.replace(' ', "-"));
    let received = |app: &App| {
        app.shop
            .writes()
            .iter()
            .filter(|write| write.json["order_id"] == order)
            .count()
    };
    let crashed = |app: &App| app.read("fault").starts_with("hit") && fault.starts_with("crash");
    let (mut told, mut asked_approval, mut approved) = (Vec::new(), false, false);
    app.restart();
    app.let_worker_run();
    app.write("fault", fault);

    // A client that retries, and an approver who does too.
    until("the refund has an outcome", || {
        if crashed(app) && app.process().has_ended() {
            assert!(
                amount <= 100 || asked_approval || received(app) == 0,
                "{fault}: sent unapproved"
            );
            app.restart();
            app.advance(60 * SECOND);
        }
        let sent_before = received(app);
        let Ok(reply) = app.refund(&order, amount).key(&order).try_send() else {
            return false;
        };
        told.push(reply.clone());
        match reply.code() {
            "approval_required" => {
                assert!(
                    !approved && received(app) == 0,
                    "{fault}: an approval was lost, or a held call was sent"
                );
                let digest = app
                    .person("lead", &format!("GET /v1/calls/{}", reply.id()))
                    .try_send()
                    .map(|call| call.json["digest"].clone());
                let approve = app.person(
                    "lead",
                    &format!("POST /v1/approvals/{}/approve", reply.id()),
                );
                asked_approval = true;
                approved = digest
                    .and_then(|digest| approve.json(json!({ "digest": digest })).try_send())
                    .is_ok_and(|reply| reply.status == 200);
            }
            "unavailable" if amount <= 100 => {
                assert_eq!(
                    received(app),
                    sent_before,
                    "{fault}: told `unavailable`, yet sent"
                )
            }
            "unavailable" | "in_progress" => app.advance(SECOND),
            code => assert!(
                reply.status == 200 || code == "outcome_unknown",
                "{fault}: {reply}"
            ),
        }
        reply.status == 200 || reply.code() == "outcome_unknown"
    });
    let step = app.read("fault").strip_prefix("hit ").map(String::from);
    app.write("fault", "");
    app.restart();
    app.advance(60 * SECOND);
    app.let_worker_run();

    let last = told.last().unwrap();
    assert!(received(app) <= 1, "{fault}: sent twice");
    assert!(
        last.status != 200 || received(app) == 1,
        "{fault}: told it was paid"
    );
    assert!(
        last.status == 200 || fault.starts_with("crash"),
        "{fault}: a store that came back left the call unknown"
    );
    assert_eq!(
        app.call(&last.id())["state"],
        last.header("tillkeeper-state").unwrap(),
        "{fault}"
    );
    for reply in told
        .iter()
        .filter(|reply| reply.header("tillkeeper-call").is_some())
    {
        app.call(&reply.id());
    }
    step
}

fn every_step(kind: &str, amount: u32) -> BTreeSet<String> {
    let limit = "limits: [{ name: all, for: refund, window: 7d, count: 1000, effect: deny }]";
    let mut app = App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .set("upstreams.shop.timeout", "3s")
        .with(limit)
        .start();
    let steps: Vec<_> = (1..200)
        .map_while(|nth| refund_with_fault(&mut app, &format!("{kind} {nth}"), amount))
        .collect();
    assert!((6..199).contains(&steps.len()), "{steps:?}");
    app.export("export");

    // The limit has counted exactly the calls that may have been paid.
    let counted: usize = ["succeeded", "outcome_unknown"]
        .map(|state| {
            app.get(&format!("/v1/calls?state={state}&limit=500"))
                .data()
                .len()
        })
        .iter()
        .sum();
    assert_eq!(
        app.call(&app.refund("o-last", 1).send().ok().id())["limits"][0]["count"],
        counted
    );
    println!("{kind}, {amount} USD: {} steps", steps.len());
    steps.into_iter().collect()
}

const STORE_STEPS: [&str; 3] = ["store.commit", "store.committed", "store.write"];

#[test]
fn a_crash_at_every_step_of_an_allowed_call() {
    assert!(
        every_step("crash", 5)
            .into_iter()
            .eq(["call.judged", "send.answered", "send.cleared"]
                .into_iter()
                .chain(STORE_STEPS))
    );
}

#[test]
fn a_crash_at_every_step_of_a_held_call() {
    let steps = [
        "approved.judged",
        "call.judged",
        "send.answered",
        "send.cleared",
    ];
    assert!(
        every_step("crash", 240)
            .into_iter()
            .eq(steps.into_iter().chain(STORE_STEPS))
    );
}

#[test]
fn a_failure_of_every_write_of_an_allowed_call() {
    assert!(every_step("fail", 5).into_iter().eq(STORE_STEPS));
}

#[test]
fn a_failure_of_every_write_of_a_held_call() {
    assert!(every_step("fail", 240).into_iter().eq(STORE_STEPS));
}

#[test]
fn a_store_that_cannot_grow_gives_503_and_sends_nothing() {
    let mut app = App::running();
    if app.database.is_postgres() {
        app.database.run(
            "CREATE FUNCTION is_full() RETURNS trigger AS $$ BEGIN RAISE disk_full; END $$ LANGUAGE plpgsql;
             CREATE TRIGGER is_full BEFORE UPDATE ON head EXECUTE FUNCTION is_full()",
        );
    } else {
        let mut limited = Command::new("sh");
        limited
            .args([
                "-c",
                "trap '' XFSZ; ulimit -f 2000; exec \"$0\" serve",
                BINARY,
            ])
            .current_dir(app.path(""))
            .env_clear();
        limited.env("TILLKEEPER_TEST_CLOCK", app.path("clock"));
        app.kill();
        app.serve_by(limited);
    }
    // A checkpoint may make room again for a while.
    let (mut asked, mut refused) = (0, 0);
    until("five calls are refused", || {
        let (sent, reply) = (
            app.shop.count(),
            app.refund(&format!("o-{asked}"), 5).send(),
        );
        let is_refused = reply.status == 503;
        assert_eq!(app.shop.count(), sent + usize::from(!is_refused), "{reply}");
        (asked, refused) = (asked + 1, refused + usize::from(is_refused));
        refused == 5
    });
    app.get("/healthz").ok();
    app.kill();
    app.export("export");
}

#[test]
fn edits_made_straight_in_the_database_send_nothing() {
    let mut app = App::running();
    let [state, signature, first, second, donor] =
        [1, 2, 3, 4, 5].map(|n| app.refund(&format!("o-{n}"), 240 + n).send().held());
    app.admin("freezes", json!({})).ok();
    app.approve("lead", &donor).ok();
    app.kill();
    // Calls are numbered from 1. Signatures lie inside the sealed call, so the nearest to a made-up one is a signed call's bytes.
    app.database.run(
        "UPDATE calls SET state = 'approved', due_at = 0 WHERE number IN (1, 2);
         UPDATE calls SET sealed = (SELECT sealed FROM calls WHERE number = 5) WHERE number = 2;
         UPDATE requests SET number = -number WHERE number IN (3, 4);
         UPDATE requests SET number = 7 + number WHERE number < 0",
    );
    app.restart();
    app.admin(&format!("calls/{donor}/cancel"), json!({})).ok();
    app.run_as("ops", "unfreeze").ok();
    for call in app
        .get("/v1/approvals")
        .data()
        .iter()
        .filter(|call| call["id"] == first || call["id"] == second)
    {
        app.approve_digest("lead", call["id"].as_str().unwrap(), &call["digest"]);
    }
    until("both swapped calls are denied", || {
        app.get("/v1/calls?state=denied").data().len() == 2
    });
    until("the forged call is set aside", || {
        app.log()
            .contains(&format!("set aside: the call {signature}"))
    });
    app.let_worker_run();
    assert_eq!(
        (&app.call(&state)["state"], app.shop.count()),
        (&json!("pending_approval"), 0)
    );
}

#[test]
fn a_newer_store_is_refused() {
    let mut app = App::running();
    app.database.run("UPDATE head SET format = format + 1");
    app.refund("o-1", 5).send().is(503, "unavailable");
    app.kill();
    app.run("serve").fails("newer than this tillkeeper");
    assert_eq!(app.shop.count(), 0);
}
