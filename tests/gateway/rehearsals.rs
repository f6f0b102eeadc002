//! `policy test`, `explain`, `backtest` and `shadow`.

use crate::support::*;

#[test]
fn a_policy_test_fails_when_it_should_and_unreached_rules_are_named() {
    let app = App::new();
    let test = |args: &str, expect: &str| {
        let facts =
            "{ order: { id: o-1, currency: USD, total: 90000, refunded: 0, disputed: false } }";
        app.write_policy(&format!("tests: [{{ name: t, call: {{ agent: bot, tool: refund_order, args: {{ {args} }} }}, facts: {facts}, expect: {{ {expect} }} }}]"));
        app.run("policy test")
    };
    let args = "order_id: o-1, amount: 240";
    assert_has(
        &test(args, "effect: hold, amount: 240 usd").ok(),
        "No test reached: disputed, reads, small, three, too-much",
    );
    app.run("policy test --strict").fails("--strict");
    for (expect, saying) in [
        ("effect: allow", "expected allow, got hold"),
        ("rules: [small]", "got [review]"),
        ("amount: 24 USD", "got 240.00 USD"),
        (
            "approvers: { roles: [lead], quorum: 2 }",
            "got 1 of [finance, lead]",
        ),
        ("code: denied", "got approval_required"),
        ("answer: Done.", "got We are reviewing"),
        ("", "could never fail"),
    ] {
        test(args, expect).fails(saying);
    }
    test("order_id: o-1, amont: 240", "effect: deny").fails("did you mean `amount`");
    assert!(!app.path("data/tillkeeper.db").exists() && app.shop.books().received.is_empty());
}

#[test]
fn explain_traces_a_stored_call_under_the_policy_that_judged_it() {
    let app = App::new().with("limits: [{ name: day, for: refund, per: [call.customer], window: 24h, total: 100 USD, effect: deny }]").start();
    app.refund("o-1", 70).send().ok();
    let id = app.refund("o-2", 40).send().is(403, "limit_exceeded").id();
    app.write_policy("");
    let trace = app.run(&format!("policy explain {id}")).ok();
    for part in [
        "GET /orders/o-2",
        "amount.minor = 4000, values.refundable_minor = 1000000",
        "70.00 USD of [100.00 USD]",
        "deny (limit_exceeded), by day",
    ] {
        assert_has(&trace, part);
    }
    assert_eq!(
        app.run(&format!("policy explain {id} --policies policies --json"))
            .json()["effect"],
        "allow"
    );

    let made_up =
        r#"policy explain --json --tool refund_order --args {"order_id":"o-1","amount":800}"#;
    app.run(made_up).fails("give the fact `order`");
    let trace = app.run(&format!(r#"{made_up} --facts {{"order":{{"id":"o-1","currency":"USD","total":90000,"refunded":0,"disputed":false}}}}"#)).json();
    assert_eq!(
        trace["requirements"],
        json!([{ "rule": "review", "roles": ["finance"], "quorum": 1 }])
    );
}

#[test]
fn a_backtest_answers_in_money_and_reviews() {
    let app = App::running();
    app.refund("o-1", 50).send().ok();
    let [approved, rejected, waiting] = [("o-2", 150), ("o-3", 200), ("o-4", 400)]
        .map(|(order, amount)| app.refund(order, amount).send().held());
    app.approve("lead", &approved).ok();
    app.reaches(&approved, "succeeded");
    app.reject("lead", &rejected).ok();
    app.advance(SECOND);
    app.refund("o-5", 60).send().ok();
    let backtest = |policy: String, flags: &str| {
        app.write("proposed/base.yaml", policy);
        app.run(&format!("policy backtest --policies proposed {flags}"))
    };
    let same = backtest(POLICY.into(), "--json").json();
    assert_eq!(
        (&same["calls"], &same["unchanged"], &same["waiting"]),
        (&json!(5), &json!(5), &json!([]))
    );

    let looser = backtest(POLICY.replace("[100 USD,", "[250 USD,"), "").ok();
    assert_has(&looser, "2 fewer holds");
    assert_has(
        &looser,
        "350.00 USD (2 calls) more paid unreviewed; of that, people had rejected 200.00 USD (1 call)",
    );

    // The rejected 200 USD does not count, and the calls before --since do.
    let limited = |total| {
        format!(
            "{POLICY}limits: [{{ name: day, for: refund, window: 24h, total: {total} USD, effect: deny }}]"
        )
    };
    assert_eq!(
        backtest(limited(260), "--json --since 2026-01-01T00:00:01Z").json()["unchanged"],
        1
    );
    assert_eq!(
        backtest(limited(259), "--json --since 2026-01-01T00:00:01Z").json()["of_which_paid"]["amount"]
            ["USD"],
        6000
    );
    assert_has(
        &backtest(limited(259), "").ok(),
        &format!("{waiting}  400.00 USD  would be denied, by day"),
    );
    assert_has(
        &backtest(POLICY.replace("[2000 USD,", "[300 USD,"), "").ok(),
        "would need 3 of finance",
    );
    assert_has(
        &backtest(
            POLICY.replace("views]\n    vol", "views, country]\n    vol"),
            "",
        )
        .ok(),
        "Cannot tell for 5 calls: `facts.order.country` was not stored",
    );
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_backtest_finds_a_repeat_of_a_call_that_it_has_dropped_from_memory() {
    let app = App::new()
        .with("repeats: [{ for: refund, effect: allow }]")
        .start();
    app.refund("o-1", 10).send().ok();
    app.advance(23 * HOUR);
    app.refund("o-2", 20).send().ok();
    app.refund("o-3", 300).send().held();
    std::thread::scope(|threads| {
        for _ in 0..32 {
            threads.spawn(|| {
                (0..33).for_each(|_| {
                    drop(
                        app.agent("DELETE /shop/customers/c-1")
                            .send()
                            .is(403, "denied"),
                    )
                })
            });
        }
    });
    app.refund("o-3", 300).key("again").send().held();
    app.advance(2 * HOUR);
    app.refund("o-1", 10).send().ok();
    app.refund("o-2", 20).send().ok();
    app.write("proposed/base.yaml", POLICY);
    let found = app.run("policy backtest --policies proposed --json").json();
    assert_eq!(
        (&found["calls"], &found["newly_denied"]["amount"]["USD"]),
        (&json!(1062), &json!(32000))
    );
}

#[test]
fn a_shadow_rule_is_reported_and_not_enforced() {
    let app = App::new()
        .with("rules: [{ name: trial, for: refund, over: 20 USD, effect: deny, shadow: true }]")
        .start();
    for amount in [10, 30, 40] {
        app.refund("o-1", amount).send().ok();
    }
    assert_has(
        &app.run("policy shadow").ok(),
        "trial matched 2 calls.\n  deny instead of allow: 70.00 USD (2 calls)",
    );
}

#[test]
fn a_shadow_rule_changes_nothing_for_calls_that_are_stopped_anyway() {
    let policy = "
        rules: [{ name: trial, for: refund, effect: hold, approvers: { roles: lead }, shadow: true }]
        limits: [{ name: day, for: refund, window: 24h, total: 50 USD, effect: deny }]";
    let app = App::new().with(policy).start();
    app.refund("o-1", 30).send().ok();
    for _ in 0..4 {
        app.refund("o-1", 30).send().is(403, "duplicate");
    }
    app.refund("o-2", 30).send().is(403, "limit_exceeded");
    assert_eq!(
        app.run("policy shadow --json").json()["rules"]["trial"]["changed"],
        json!({ "hold instead of allow": { "calls": 1, "amount": { "USD": 3000 } } })
    );
}

#[test]
fn a_shadow_limit_counts_and_stops_nothing_until_it_is_enforced() {
    let policy = "
        limits:
          - { name: trial, for: refund, window: 24h, total: 100 USD, effect: deny, shadow: true }
          - { name: broken, for: refund, per: 'args.note.size()', window: 24h, count: 9, effect: deny, shadow: true }";
    let app = App::new().with(policy).start();
    let held = app.refund("o-1", 101).send().held();
    app.refund("o-2", 60).send().ok();
    app.refund("o-3", 50).send().ok();
    app.approve("lead", &held).ok();
    app.reaches(&held, "succeeded");
    let report = app.run("policy shadow").ok();
    assert_has(
        &report,
        "trial matched 2 calls.\n  deny instead of allow: 50.00 USD (1 call)\n  deny instead of hold: 101.00 USD",
    );
    assert_has(&report, "broken matched 3 calls");

    app.edit_policy(
        "100 USD, effect: deny, shadow: true",
        "220 USD, effect: deny",
    );
    app.load();
    app.refund("o-4", 10).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_test_gives_its_own_variables_lists_and_entries_and_may_expect_shadows() {
    let app = App::new();
    app.write("policies/vip.csv", "id\nc-1\n");
    let test = |keys: &str| {
        app.write_policy(&format!(
            "vars: {{ cap: 20 USD }}
lists: {{ vip: {{ file: vip.csv, column: id }} }}
facts: {{ parts: {{ for: refund, each: '[1, 2]', http: {{ upstream: shop, path: '/parts/{{item}}' }}, keep: [id] }} }}
limits: [{{ name: trial, for: refund, when: call.customer in lists.vip, window: 1h, total: '${{cap}}', effect: deny, shadow: true }}]
tests:
  - name: t
    call: {{ agent: bot, tool: refund_order, args: {{ order_id: o-1, amount: 30 }} }}
    facts: {{ order: {{ id: o-1, customer: c-1, currency: USD, total: 9000, refunded: 0, disputed: false }}, parts: [{{ id: 1 }}, {{ id: 2 }}] }}
    {keys}"
        ));
        app.run("policy test")
    };
    test("expect: { effect: allow, shadow: [trial] }").ok();
    test("expect: { shadow: [] }").fails("got [trial]");
    test("expect: { shadow: [] }\n    vars: { cap: 30 USD }").ok();
    test("expect: { shadow: [] }\n    lists: { vip: [c-2] }").ok();
    test("expect: { shadow: [] }\n    lists: { vips: [] }").fails("did you mean `vip`?");
    test("expect: { shadow: [] }\n    vars: { caps: 1 USD }").fails("did you mean `cap`?");
    app.edit_policy(", { id: 2 }]", "]");
    app.edit_policy("caps", "cap");
    app.run("policy test").fails("as a list of 2");
}

#[test]
fn check_warns_of_a_hold_that_nobody_could_approve_above_some_amount() {
    let app = App::new();
    let warning =
        "no role of `review` or `three` has the authority for a `refund` above 5000.00 USD";
    assert_has(&app.run("policy check").ok(), warning);
    for mended in [
        "rules: [{ name: top, for: refund, over: [5000 USD, 4500 EUR], effect: deny }]",
        "authority: [{ role: finance, for: refund }]",
    ] {
        app.write_policy(mended);
        assert_lacks(&app.run("policy check").ok(), "has the authority");
    }
}

#[test]
fn numbers_in_quotes_load_and_a_long_mistake_is_shown_as_an_excerpt() {
    let app = App::new()
        .set("version", "1")
        .set("upstreams.shop.concurrency", "8");
    let limit = "limits: [{ name: l, for: refund, window: 1h, count: '5', effect: hold, approvers: { roles: finance, quorum: '2' } }]";
    app.write("policies/more.yaml", format!("version: \"1\"\n{limit}"));
    app.run("policy check").ok();
    app.edit_policy("'5'", "'five'");
    app.run("policy check").fails("this is not a count");

    let long = "amount.minor > 1 && ".repeat(5000) + "true";
    for rule in [
        format!("when: {long}"),
        format!("over: {long}"),
        format!("when: >-\n      {}", long.replace("&& ", "&&\n      ")),
    ] {
        app.write(
            "policies/more.yaml",
            format!(
                "version: 1\nrules:\n  - name: r\n    for: refund\n    effect: deny\n    {rule}\n"
            ),
        );
        for flags in ["", "--json"] {
            let told = app
                .run(&format!("policy check {flags}"))
                .fails("amount.minor > 1");
            assert!(told.len() < 4000, "{}", told.len());
        }
    }
}
