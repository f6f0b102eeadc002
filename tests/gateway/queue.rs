//! Calls that wait for the worker: they cost nothing while they cannot go on, and one lane does not delay another.

use crate::support::*;

/// It changes with every commit.
fn head(app: &App) -> Vec<Vec<u8>> {
    app.database.run("SELECT sealed FROM head")
}

/// Lets the worker look for some minutes of the gateway's time.
fn assert_idle(app: &App) {
    let before = (head(app), app.shop.books().received.len());
    for _ in 0..4 {
        app.advance(10 * SECOND);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert!((head(app), app.shop.books().received.len()) == before);
}

#[test]
fn frozen_calls_are_idle_until_the_freeze_is_lifted_across_a_restart_too() {
    let mut app = App::running();
    let ids: Vec<_> = (0..40)
        .map(|n| app.refund(&format!("o-{n}"), 240).send().held())
        .collect();
    app.admin("freezes", json!({})).ok();
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    app.restart();
    until("all are parked", || app.parked() == 40);
    assert_idle(&app);
    assert_eq!(app.metric("calls_queued"), Some(40));

    // The clock stands still, so only the lifting can have woken them.
    app.run_as("ops", "unfreeze").ok();
    ids.iter().for_each(|id| drop(app.reaches(id, "succeeded")));
    assert_eq!(
        (app.shop.count(), app.metric("calls_queued")),
        (40, Some(0))
    );
}

#[test]
fn a_parked_call_still_expires_and_stays_parked_under_a_second_freeze() {
    let app = App::running();
    let id = app.refund("o-1", 240).send().held();
    let first = app.admin("freezes", json!({})).ok().json["id"].take();
    app.admin("freezes", json!({ "agent": "bot" })).ok();
    app.approve("lead", &id).ok();
    until("it is parked", || app.parked() == 1);
    app.run_as("ops", &format!("unfreeze {}", first.as_str().unwrap()))
        .ok();
    until("it is parked again", || app.parked() == 1);
    app.advance(2 * HOUR);
    app.reaches(&id, "expired");
    assert_eq!((app.shop.count(), app.parked()), (0, 0));
}

#[test]
fn calls_behind_an_unknown_outcome_read_no_facts_until_it_is_resolved() {
    let app = App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .start();
    let ids: Vec<_> = (101..111)
        .map(|amount| app.refund("o-1", amount).send().held())
        .collect();
    app.shop.next_writes([Act::Drop]);
    let unknown = app.refund("o-1", 5).send().is(502, "outcome_unknown").id();
    let reads = app.shop.reads_of("/orders/o-1");
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    until("all are parked", || app.parked() == 10);
    assert_idle(&app);
    assert_eq!(app.shop.reads_of("/orders/o-1"), reads);

    app.admin(
        &format!("calls/{unknown}/resolve"),
        json!({ "outcome": "failed" }),
    )
    .ok();
    // One is paid. That changes the order, so the others go back to people.
    until("all have moved on", || {
        app.metric("calls_queued") == Some(0)
    });
    until("one is paid", || app.shop.books().paid.len() == 1);
}

#[test]
fn approved_calls_on_a_hung_upstream_do_not_delay_another_upstreams() {
    let (app, bank) =
        App::new().with_plain("bank", json!({ "pause_after": 1000, "timeout": "80s" }));
    let app = app.start();
    bank.books().mood = Some(Box::new(|| Act::Stall));
    together(4, |thread| {
        for n in 0..40 {
            let id = app
                .pay("bank", &format!("b-{thread}-{n}"), 240)
                .send()
                .held();
            app.approve("lead", &id).ok();
        }
    });
    let id = app.refund("o-1", 240).send().held();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    assert_eq!((bank.count(), app.metric("calls_unknown")), (32, Some(0)));
}

fn with_unknown_outcomes(count: usize) -> (App, Shop, Vec<String>) {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let app = app.start();
    bank.next_writes(vec![Act::Drop; count]);
    let ids = (0..count).map(|n| {
        app.pay("bank", &format!("b-{n}"), 20)
            .send()
            .is(502, "outcome_unknown")
            .id()
    });
    let ids = ids.collect();
    (app, bank, ids)
}

#[test]
fn many_unknown_outcomes_are_resolved_at_once_and_each_stands_alone() {
    let (app, bank, ids) = with_unknown_outcomes(5);
    let paid = app.pay("bank", "paid", 5).send().ok().id();
    let body = |calls: &[&String]| json!({ "calls": calls, "outcome": "failed", "comment": "none at the bank" });
    app.person("lead", "POST /v1/calls/resolve")
        .json(body(&[&ids[0]]))
        .send()
        .is(403, "not_authorized");
    app.admin("calls/resolve", body(&[]))
        .is(400, "invalid_request");
    app.admin("calls/resolve", body(&[&ids[0], &"re_1".into()]))
        .is(400, "invalid_request");
    assert_eq!(app.metric("calls_unknown"), Some(5));

    let results = app
        .admin("calls/resolve", body(&[&ids[0], &paid, &ids[1], &ids[0]]))
        .data();
    let told: Vec<_> = results
        .iter()
        .map(|one| one["state"].as_str().or(one["error"]["code"].as_str()))
        .collect();
    assert_eq!(told, [Some("failed"), Some("wrong_state"), Some("failed")]);
    assert_has(&app.call(&ids[1])["history"], "none at the bank");

    let text = app
        .run_as(
            "ops",
            &format!("calls resolve {} {} --outcome succeeded", ids[2], ids[3]),
        )
        .ok();
    assert_eq!(
        text,
        format!("{} is succeeded.\n{} is succeeded.\n", ids[2], ids[3])
    );
    let again = app.run_as(
        "ops",
        &format!("calls resolve {} {} --outcome failed", ids[3], ids[4]),
    );
    assert_has(
        &again.fails("1 call could not be resolved"),
        &format!("{} is failed.", ids[4]),
    );
    assert_eq!(app.call(&ids[3])["state"], "succeeded");
    assert_eq!((app.metric("calls_unknown"), bank.count()), (Some(0), 6));
}
