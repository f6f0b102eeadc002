//! What an upstream is spared: more than its `rate` and `concurrency`, requests during a `Retry-After`, and writes while it fails.

use std::thread;

use crate::support::*;

fn running(settings: Json) -> (App, Shop) {
    let (app, bank) = App::new().with_other_agent().with_plain("bank", settings);
    (app.start(), bank)
}

fn received(shop: &Shop) -> usize {
    shop.books().received.len()
}

fn wait_for(status: u16, retry_after: &str) -> Act {
    reply(status, &format!("retry-after: {retry_after}\r\n"), "{}")
}

#[test]
fn a_rate_counts_facts_and_writes_and_its_refusal_names_it() {
    let mut app = App::new().set("upstreams.shop.rate", "4/h").start();
    app.refund("o-1", 5).key("first").send().ok();
    app.refund("o-2", 5).send().ok();
    // A reload and a rename do not start the hour again.
    let settings = app.config["upstreams"]["shop"].clone();
    app.change("upstreams", json!({ "store": settings }));
    app.change("upstreams.store.mount", "/shop");
    app.edit_policy("upstream: shop", "upstream: store");
    app.load();

    let refused = app.refund("o-3", 5).key("k").send().is(503, "unavailable");
    assert_has(
        &refused,
        "`store` has as many requests as its `rate` allows",
    );
    assert_eq!(refused.json["error"]["sent"], false);
    assert!(
        refused
            .header("retry-after")
            .unwrap()
            .parse::<i64>()
            .unwrap()
            > 3000
    );
    app.refund("o-1", 5).key("first").send().ok();
    assert_eq!(received(&app.shop), 4);

    app.advance(2 * HOUR);
    app.refund("o-3", 5).key("k").send().ok();
}

#[test]
fn a_call_that_is_not_sent_uses_none_of_the_rate() {
    let (app, bank) = running(json!({ "rate": "2/h" }));
    app.pay("bank", "a", 5).send().ok();
    for key in 0..5 {
        app.pay("bank", "a", 5)
            .key(&key.to_string())
            .send()
            .is(403, "duplicate");
    }
    app.pay("bank", "b", 240).send().held();
    app.pay("bank", "c", 5).send().ok();
    assert_eq!(bank.count(), 2);
}

#[test]
fn concurrency_is_kept_and_agents_take_turns() {
    let (app, bank) = running(json!({ "concurrency": 1 }));
    bank.next_writes(vec![Act::Stall; 13]);
    let under_way = || app.metric("buffered_bytes{pool=\"requests\"}").unwrap() / (24 << 10);
    thread::scope(|scope| {
        let app = &app;
        for n in 0..12 {
            scope.spawn(move || app.pay("bank", &format!("flood-{n}"), 5).send().ok());
        }
        until("the flood waits", || under_way() == 12 && bank.count() == 1);
        scope.spawn(|| app.pay("bank", "lone", 5).by("other").send().ok());
        until("the other agent waits", || under_way() == 13);
        app.get("/readyz").ok();
        for sent in 1..=13 {
            until("the next has come", || bank.count() >= sent);
            assert_eq!(bank.count(), sent);
            bank.release();
        }
    });
    let place = bank
        .writes()
        .iter()
        .position(|write| write.json["order"] == "lone");
    assert!(place.unwrap() <= 3, "{place:?}");
}

#[test]
fn retry_after_pauses_the_whole_upstream_for_at_most_five_minutes() {
    let cases = [
        (429, "60", 60),
        (503, "Thu, 01 Jan 2026 00:01:30 GMT", 90),
        (429, "99999999999999999999999", 300),
    ];
    for (status, header, seconds) in cases {
        let (app, bank) = running(json!({}));
        bank.next_writes([wait_for(status, header)]);
        let first = app.pay("bank", "a", 5).send();
        assert_eq!(
            first.header("tillkeeper-state"),
            Some(if status == 429 {
                "failed"
            } else {
                "outcome_unknown"
            })
        );

        app.advance((seconds - 20) * SECOND);
        for request in [
            app.pay("bank", "b", 5),
            app.agent("GET /bank/customers/c-1").by("other"),
        ] {
            let refused = request.send().is(503, "unavailable");
            assert_has(&refused, "asked for a pause with `Retry-After`");
            assert_eq!(refused.header("retry-after"), Some("20"));
        }
        app.refund("o-1", 5).send().ok();
        assert_eq!(received(&bank), 1);
        assert_eq!(
            app.metric("upstream_throttled_total{upstream=\"bank\"}"),
            Some(1)
        );
        app.advance(19 * SECOND);
        assert_eq!(app.metric("upstream_paused{upstream=\"bank\"}"), Some(1));
        app.advance(SECOND);
        app.pay("bank", "b", 5).send().ok();
    }
}

#[test]
fn a_short_pause_is_waited_out_and_an_unreadable_one_is_none() {
    let (app, bank) = running(json!({}));
    bank.next_writes([wait_for(429, "soon"), wait_for(429, "2")]);
    app.pay("bank", "a", 5).send().is(429, "");
    app.pay("bank", "a", 5).send().is(429, "");
    thread::scope(|scope| {
        scope.spawn(|| app.pay("bank", "a", 5).send().ok());
        app.let_worker_run();
        assert_eq!(bank.count(), 2);
        app.advance(2 * SECOND);
    });
    assert_eq!(bank.count(), 3);
}

#[test]
fn a_backlog_keeps_below_the_rate_and_a_new_call_does_not_wait_for_it() {
    let (app, bank) = running(json!({ "rate": "10/s" }));
    let ids: Vec<_> = (0..40)
        .map(|n| app.pay("bank", &format!("b-{n}"), 240).send().held())
        .collect();
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    app.let_worker_run();
    assert_eq!(bank.count(), 3);
    // The clock stands still, so this could not have waited for a turn.
    app.pay("bank", "live", 5).by("other").send().ok();

    let mut sent_by_tenth = vec![0];
    until("the backlog is paid", || {
        sent_by_tenth.push(bank.count());
        app.advance(SECOND / 10);
        thread::sleep(std::time::Duration::from_millis(40));
        bank.count() == 41
    });
    assert!(
        sent_by_tenth
            .windows(10)
            .all(|second| second[9] - second[0] <= 10),
        "{sent_by_tenth:?}"
    );
}

#[test]
fn after_a_retry_after_a_backlog_goes_on_slower_than_the_provider_took_it() {
    let (app, bank) = running(json!({}));
    let ids: Vec<_> = (0..40)
        .map(|n| app.pay("bank", &format!("b-{n}"), 240).send().held())
        .collect();
    bank.next_writes([wait_for(429, "1")]);
    app.pay("bank", "first", 5).send().is(429, "");
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    app.let_worker_run();
    assert_eq!(bank.count(), 1);

    app.advance(SECOND);
    until("the backlog has begun", || bank.count() == 4);
    app.let_worker_run();
    assert_eq!(bank.count(), 4);
    ids.iter()
        .for_each(|id| drop(app.reaches_in_time(id, "succeeded")));
    assert_eq!(bank.count(), 41);
}

#[test]
fn ten_failed_writes_pause_an_upstream_and_trials_at_growing_intervals_end_that() {
    let (app, bank) = running(json!({}));
    app.pay("bank", "paid", 5).key("paid").send().ok();
    bank.books().mood = Some(Box::new(|| json_reply(500, "{}")));
    let codes: Vec<_> = (0..30)
        .map(|n| {
            app.pay("bank", &format!("b-{n}"), 5)
                .send()
                .code()
                .to_owned()
        })
        .collect();
    assert_eq!(
        codes,
        [
            ["outcome_unknown"; 10],
            ["unavailable"; 10],
            ["unavailable"; 10]
        ]
        .concat()
    );
    assert_has(
        &app.pay("bank", "c", 5).send(),
        "is paused, after 10 writes in a row",
    );
    assert_eq!(bank.count(), 11);

    // All that needs no write of this upstream goes on.
    app.agent("GET /bank/customers/c-1").send().ok();
    app.pay("bank", "paid", 5).key("paid").send().ok();
    app.refund("o-1", 5).send().ok();
    let held = app.pay("bank", "held", 240).send().held();

    for (seconds, sent) in [(4, 11), (1, 12), (9, 12), (1, 13), (19, 13), (1, 14)] {
        app.advance(seconds * SECOND);
        together(4, |n| {
            app.pay("bank", &format!("t-{sent}-{seconds}-{n}"), 5)
                .send()
        });
        assert_eq!(bank.count(), sent);
    }
    app.approve("lead", &held).ok();
    app.let_worker_run();
    assert_eq!(bank.count(), 14);

    bank.books().mood = None;
    app.advance(40 * SECOND);
    app.reaches(&held, "succeeded");
    app.pay("bank", "c", 5).send().ok();
    until("both are in the log", || {
        let mut events = app.events("");
        events.retain(|event| event.starts_with("upstream."));
        events == ["upstream.paused", "upstream.resumed"]
    });
}

#[test]
fn a_backlog_leaves_no_more_unknown_outcomes_than_pause_after() {
    let (app, bank) = running(json!({ "pause_after": 3 }));
    let ids: Vec<_> = (0..30)
        .map(|n| app.pay("bank", &format!("b-{n}"), 240).send().held())
        .collect();
    let freeze = app
        .admin("freezes", json!({ "upstream": "bank" }))
        .ok()
        .json["id"]
        .take();
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    bank.books().mood = Some(Box::new(|| Act::Drop));
    app.run_as("ops", &format!("unfreeze {}", freeze.as_str().unwrap()))
        .ok();
    until("it is paused", || {
        app.metric("upstream_paused{upstream=\"bank\"}") == Some(1)
    });
    app.let_worker_run();
    assert_eq!(bank.count(), 3);
}

#[test]
fn one_key_that_always_gets_its_500_again_pauses_nothing() {
    let app = App::new().set("upstreams.shop.pause_after", 2).start();
    app.shop.next_writes(vec![json_reply(500, "{}"); 5]);
    app.refund("o-1", 5).send().is(502, "outcome_unknown");
    until("it has been sent five times", || {
        app.advance(SECOND / 2);
        app.shop.count() >= 5
    });
    app.refund("o-2", 5).send().ok();
    assert_lacks(&app.log(), "is paused");
}

#[test]
fn a_resend_that_fails_keeps_no_new_write_waiting() {
    let app = App::new().set("upstreams.shop.pause_after", 1).start();
    app.shop.books().mood = Some(Box::new(|| json_reply(500, "{}")));
    app.refund("o-1", 5).send().is(502, "outcome_unknown");
    until("a resend has been the trial", || {
        app.advance(SECOND / 2);
        app.shop.count() >= 2
    });
    app.let_worker_run();
    app.shop.books().mood = None;
    app.refund("o-2", 5).send().ok();
}

#[test]
fn the_agent_whose_writes_failed_leaves_the_trial_to_another_that_waits() {
    let (app, bank) = running(json!({ "pause_after": 2 }));
    bank.next_writes(vec![json_reply(500, "{}"); 2]);
    for order in ["a", "b"] {
        app.pay("bank", order, 5).send().is(502, "outcome_unknown");
    }
    let others = app.pay("bank", "good", 5).by("other");
    others.send().is(503, "unavailable");
    app.advance(5 * SECOND);
    app.pay("bank", "c", 5).send().is(503, "unavailable");
    others.send().ok();
    assert_eq!(bank.count(), 3);
}

/// Approves as many calls of each agent, and lets them all go at once.
fn queue_up(app: &App, counts: [(&str, usize); 2]) {
    let hold = |agent, n| {
        app.pay("bank", &format!("{agent}-{n}"), 240)
            .by(agent)
            .send()
            .held()
    };
    let ids: Vec<_> = counts
        .iter()
        .flat_map(|(agent, count)| (0..*count).map(|n| hold(agent, n)))
        .collect();
    let freeze = app
        .admin("freezes", json!({ "upstream": "bank" }))
        .ok()
        .json["id"]
        .take();
    ids.iter().for_each(|id| drop(app.approve("lead", id).ok()));
    app.let_worker_run();
    app.run_as("ops", &format!("unfreeze {}", freeze.as_str().unwrap()))
        .ok();
}

#[test]
fn agents_backlogs_take_turns_at_the_rate() {
    let (app, bank) = running(json!({ "rate": "1/s" }));
    queue_up(&app, [("bot", 20), ("other", 2)]);
    until("four are sent", || {
        app.advance(SECOND / 10);
        bank.count() >= 4
    });
    let is_others = |write: &&Message| write.body.contains("other-");
    assert_eq!(bank.writes()[..4].iter().filter(is_others).count(), 2);
}

#[test]
fn all_backlogs_together_leave_a_new_call_a_place() {
    let (app, bank) = running(json!({ "concurrency": 5 }));
    bank.next_writes(vec![Act::Stall; 4]);
    queue_up(&app, [("bot", 6), ("other", 6)]);
    until("they have their places", || bank.count() >= 4);
    app.let_worker_run();
    assert_eq!(bank.count(), 4);
    app.pay("bank", "live", 5).send().ok();
}

#[test]
fn settings_that_cannot_be_meant_are_refused_by_name() {
    for (key, value, advice) in [
        ("upstreams.shop.rate", json!("100 a second"), "write `50/s`"),
        (
            "upstreams.shop.concurrency",
            json!(0),
            "leave `concurrency` out",
        ),
        ("upstreams.shop.pause_after", json!(0), "at least 1"),
        (
            "upstreams.shop.pause_after",
            json!("30s"),
            "a whole number such as",
        ),
        ("bounds.memory", json!("128MiB"), "from `512MiB`"),
    ] {
        App::new().set(key, value).run("policy check").fails(advice);
    }
}
