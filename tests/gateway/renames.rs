//! A name is a label: renaming forgets no payment, key, unknown outcome, budget or freeze.

use crate::{settlement, stripe, support::*};

const BUDGET: &str =
    "limits: [{ name: day, for: refund, window: 24h, total: 600 USD, effect: deny }]";

/// The shop does not de-duplicate, so every write that reaches it is paid.
fn app() -> App {
    App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .set("upstreams.shop.mount", "/shop")
        .with(BUDGET)
        .start()
}

/// Returns once the running gateway has it.
fn add_secret(app: &App, name: &str, value: &str) {
    let loads = || app.log().matches("loaded the changed secrets").count();
    let before = loads();
    app.secret(name, value);
    until("the secret is loaded", || loads() != before);
}

fn rename_upstream(app: &mut App, from: &str, to: &str) {
    let upstream = app.config["upstreams"][from].clone();
    app.change("upstreams", json!({ to: upstream }));
    app.edit_policy(&format!("upstream: {from}"), &format!("upstream: {to}"));
}

/// Pays 90 on `o-1`, leaves `o-2` unknown, and holds `o-3`. Returns the first and the last.
fn history(app: &App) -> (String, String) {
    let paid = app.refund("o-1", 90).key("k").send().ok().id();
    app.shop.next_writes([Act::Drop]);
    app.refund("o-2", 10).send().is(502, "outcome_unknown");
    (paid, app.refund("o-3", 450).send().held())
}

fn assert_remembered(app: &App, (paid, held): (String, String)) {
    assert_eq!(app.refund("o-1", 90).key("k").send().ok().id(), paid);
    app.refund("o-1", 90).key("new").send().is(403, "duplicate");
    app.refund("o-2", 11).send().is(409, "in_progress");
    assert_eq!(app.refund("o-3", 450).send().held(), held);
    app.agent(&format!("GET /_tillkeeper/calls/{paid}"))
        .send()
        .ok();
    assert_eq!(
        app.agent("GET /_tillkeeper/calls").send().data()[1]["id"],
        held
    );
    assert_eq!(app.shop.count(), 2);

    app.approve("lead", &held).ok();
    app.reaches(&held, "succeeded");
    app.refund("o-4", 51).send().is(403, "limit_exceeded");
    app.refund("o-4", 50).send().ok();
    assert_eq!(app.shop.count(), 4);
}

#[test]
fn renaming_anything_forgets_nothing_by_a_reload_or_across_a_restart() {
    let upstream: fn(&mut App) = |app| rename_upstream(app, "shop", "store");
    let tool_and_action: fn(&mut App) = |app| {
        app.edit_policy("refund_order", "pay_back");
        app.edit_policy("action: refund", "action: repay");
        app.edit_policy("for: refund", "for: repay");
        app.edit_policy("name: day", "name: daily");
    };
    let agent: fn(&mut App) = |app| {
        let bot = app.config["agents"]["bot"].clone();
        app.change("agents", json!({ "helper": bot }));
    };
    let all = vec![upstream, tool_and_action, agent];
    for (renames, restarts) in [
        (vec![upstream], false),
        (vec![tool_and_action], false),
        (all.clone(), false),
        (all, true),
    ] {
        let mut app = app();
        let history = history(&app);
        if restarts {
            app.kill();
        }
        for rename in renames {
            rename(&mut app);
        }
        if restarts {
            app.restart()
        } else {
            app.load()
        }
        assert_remembered(&app, history);
    }
}

#[test]
fn a_freeze_follows_each_of_its_names() {
    let mut app = app();
    let scope = json!({ "agent": "bot", "upstream": "shop", "action": "refund" });
    let freeze = app.admin("freezes", scope).ok().json;
    rename_upstream(&mut app, "shop", "store");
    app.edit_policy("action: refund", "action: repay");
    app.edit_policy("for: refund", "for: repay");
    app.change("agents", json!({ "helper": app.config["agents"]["bot"] }));
    app.load();
    app.refund("o-1", 5).send().is(403, "frozen");

    let scope = json!({ "agent": "helper", "upstream": "store", "action": "repay" });
    let listed = app.get("/v1/freezes").data();
    assert_eq!(
        ["agent", "upstream", "action"].map(|key| &listed[0][key]),
        ["helper", "store", "repay"]
    );
    assert_eq!(app.admin("freezes", scope).ok().json["id"], freeze["id"]);
    app.run_as("ops", "unfreeze").ok();
    app.refund("o-1", 5).send().ok();
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_rename_that_may_be_a_replacement_is_refused_with_the_line_for_either_meaning() {
    for (line, code) in [("same_as", "duplicate"), ("differs_from", "")] {
        let mut app = app();
        add_secret(&app, "store-key", "sk_store_1");
        app.refund("o-1", 90).send().ok();
        rename_upstream(&mut app, "shop", "store");
        app.change("upstreams.store.auth.bearer", "store-key");
        // A misspelt answer is none.
        app.change("upstreams.store.same_as", "shpo");
        until("the files are refused", || {
            app.log().contains("cannot tell")
        });
        assert_has(
            &app.log(),
            "add `same_as: shop` if it reaches the same account, or `differs_from: shop`",
        );
        assert_has(
            &app.log(),
            "`same_as: shpo` is left from an earlier rename, or names no other",
        );
        app.run("doctor").fails("same_as: shop");
        app.refund("o-1", 90).send().is(403, "duplicate");

        // At start-up there are no last good files.
        for _ in 0..2 {
            app.restart();
            app.agent("GET /shop/customers/c-1").send().ok();
            assert_has(
                &app.refund("o-1", 90).send().is(503, "unavailable"),
                "same_as",
            );
        }
        assert_eq!(app.shop.count(), 1);

        app.change(&format!("upstreams.store.{line}"), "shop");
        app.load();
        assert_eq!(app.refund("o-1", 90).send().code(), code);
    }
}

#[track_caller]
fn assert_refused(app: &App, line: &str) {
    app.run("doctor").fails(line);
    until("the files are refused", || app.log().contains(line));
}

#[test]
fn a_line_that_is_left_in_the_files_or_names_itself_says_nothing_of_the_next_rename() {
    let mut app = app();
    add_secret(&app, "key-2", "sk_second");
    app.refund("o-0", 5).send().ok();
    rename_upstream(&mut app, "shop", "store");
    app.change("upstreams.store.auth.bearer", "key-2");
    app.change("upstreams.store.differs_from", "shop");
    app.load();
    app.refund("o-1", 90).send().ok();

    rename_upstream(&mut app, "store", "market");
    app.load();
    app.refund("o-1", 90).send().is(403, "duplicate");

    add_secret(&app, "key-3", "sk_third");
    app.kill();
    rename_upstream(&mut app, "market", "stall");
    app.change("upstreams.stall.auth.bearer", "key-3");
    app.change("upstreams.stall.same_as", "stall");
    app.restart();
    assert_refused(&app, "add `same_as: market`");
    app.refund("o-1", 90).send().is(503, "unavailable");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_same_as_that_answered_one_rename_does_not_answer_the_next() {
    let mut app = app();
    add_secret(&app, "key-2", "sk_second");
    add_secret(&app, "key-3", "sk_third");
    app.refund("o-1", 90).send().ok();
    rename_upstream(&mut app, "shop", "store");
    app.change("upstreams.store.auth.bearer", "key-2");
    app.change("upstreams.store.same_as", "shop");
    app.load();
    app.admin("freezes", json!({ "upstream": "store" })).ok();

    app.kill();
    rename_upstream(&mut app, "store", "eu");
    app.change("upstreams.eu.auth.bearer", "key-3");
    for _ in 0..2 {
        app.restart();
        assert_refused(&app, "add `same_as: store`");
    }
    app.change("upstreams.eu.differs_from", "store");
    app.load();
    assert_has(
        &app.log(),
        "a freeze names the upstream `store`, which the files no longer have",
    );
    app.load();
    app.refund("o-1", 90).send().ok();
}

#[test]
fn tools_that_move_to_another_upstream_need_it_to_say_which_account_it_reaches() {
    for (line, code) in [("same_as", "frozen"), ("differs_from", "")] {
        for renames_tool in [false, true] {
            let mut app = app();
            app.refund("o-1", 90).send().ok();
            app.admin("freezes", json!({ "upstream": "shop" })).ok();
            app.kill();
            app.change("upstreams.pay", app.config["upstreams"]["shop"].clone());
            app.change("upstreams.shop.mount", "/old");
            app.edit_policy("upstream: shop\n", "upstream: pay\n");
            if renames_tool {
                app.edit_policy("refund_order", "pay_back");
            }
            for _ in 0..2 {
                app.restart();
                assert_refused(&app, "in `upstreams.pay`, add `same_as: shop`");
                app.refund("o-1", 90).send().is(503, "unavailable");
            }

            app.change(&format!("upstreams.pay.{line}"), "shop");
            app.load();
            assert_eq!(app.refund("o-1", 90).send().code(), code);
            if line == "same_as" {
                app.run_as("ops", "unfreeze").ok();
                app.refund("o-1", 90).send().is(403, "duplicate");
                assert_eq!(app.shop.count(), 1);
            }
        }
    }
}

#[test]
fn an_upstream_for_reads_that_takes_the_old_secret_does_not_take_the_payments_with_it() {
    let mut app = app();
    add_secret(&app, "key-2", "sk_second");
    app.refund("o-1", 90).send().ok();
    app.kill();
    app.change("upstreams.reads", app.config["upstreams"]["shop"].clone());
    app.change("upstreams.reads.mount", "/reads");
    app.change("upstreams.shop.auth.bearer", "key-2");
    app.restart();
    assert_refused(&app, "in `upstreams.shop`, add `same_as: reads`");
    app.change("upstreams.shop.same_as", "reads");
    app.load();
    app.refund("o-1", 90).send().is(403, "duplicate");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_tool_that_leaves_an_action_which_goes_on_takes_its_payments_along() {
    for is_renamed in [false, true] {
        let app = app();
        app.refund("o-1", 90).send().ok();
        let mut policy = POLICY
            .replacen("action: refund", "action: repay", 1)
            .replace("for: refund", "for: 're*'");
        let mut path = "/shop/refunds";
        if is_renamed {
            policy = policy
                .replace("refund_order", "pay_back")
                .replace("POST /refunds", "POST /v2/refunds");
            path = "/shop/v2/refunds";
            app.write("policies/base.yaml", &policy);
            assert_refused(&app, "in `tools.pay_back`, add `same_as: refund_order`");
            policy = policy.replace("action: repay", "action: repay\n    same_as: refund_order");
        }
        app.write("policies/base.yaml", policy);
        app.load();
        let body = json!({ "order_id": "o-1", "amount": 90 });
        app.agent(&format!("POST {path}"))
            .json(body)
            .send()
            .is(403, "duplicate");
        assert_eq!(app.shop.count(), 1);
    }
}

#[test]
fn a_renamed_agent_keeps_its_open_holds_and_one_that_cannot_be_followed_is_warned_of() {
    let mut app = App::new().set("bounds.open_holds", 1).start();
    app.refund("o-1", 240).send().held();
    app.change("agents", json!({ "helper": app.config["agents"]["bot"] }));
    app.load();
    assert_eq!(app.refund("o-2", 240).send().status, 429);

    app.admin("freezes", json!({ "agent": "helper" })).ok();
    app.change(
        "agents",
        json!({ "other": { "token_sha256": digest("other"), "tools": "*" } }),
    );
    app.load();
    assert_has(
        &app.log(),
        "a freeze names the agent `helper`, which the files no longer have",
    );
}

#[test]
fn a_removal_loads_and_what_comes_back_later_is_known_again() {
    let mut app = app();
    let history = history(&app);
    let shop = app.config["upstreams"]["shop"].clone();
    app.change("upstreams", json!({}));
    app.change("agents.bot.tools", json!([]));
    app.change("agents.reader", json!(null));
    app.write("policies/base.yaml", "version: 1");
    app.write_policy("");
    app.load();

    app.change("upstreams", json!({ "store": shop }));
    app.change("agents.bot.tools", "*");
    app.write(
        "policies/base.yaml",
        POLICY.replace("upstream: shop", "upstream: store"),
    );
    app.write_policy(BUDGET);
    app.load();
    assert_remembered(&app, history);
}

/// A second way to the same shop, at `/eu`.
fn add_twin(app: &mut App, same_as: Json) {
    app.change(
        "upstreams.eu",
        json!({ "url": app.shop.url, "auth": { "bearer": "shop-key" } }),
    );
    app.change("upstreams.eu.same_as", same_as);
    app.write_policy(
        "
        tools:
          refund_eu:
            upstream: eu
            route: POST /refunds
            action: refund
            args: { properties: { order_id: { type: string }, amount: { type: number } } }
            subject: args.order_id
            amount: { value: args.amount, unit: major, currency: USD }
            values: { refundable_minor: '100000', disputed: 'false' }",
    );
}

fn through_twin(app: &App, order: &str, amount: u32) -> Message {
    let body = json!({ "order_id": order, "amount": amount });
    app.agent("POST /eu/refunds").json(body).send()
}

#[test]
fn upstreams_that_are_the_same_share_repeats_turns_and_freezes() {
    let mut app = app();
    history(&app);
    add_twin(&mut app, json!(null));
    assert_has(&app.run("policy check").ok(), "give it `same_as: eu`");
    add_twin(&mut app, json!("shop"));
    app.load();
    through_twin(&app, "o-1", 90).is(403, "duplicate");
    through_twin(&app, "o-2", 11).is(409, "in_progress");
    through_twin(&app, "o-5", 20).ok();
    app.admin("freezes", json!({ "upstream": "shop" })).ok();
    through_twin(&app, "o-6", 20).is(403, "frozen");
    app.run_as("ops", "unfreeze").ok();

    // What it paid is remembered after it has gone.
    app.change("upstreams.eu", json!(null));
    app.write_policy("");
    app.load();
    app.refund("o-5", 20).send().is(403, "duplicate");
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_tool_is_known_again_when_it_is_renamed_as_it_moves_to_a_twin() {
    let mut app = app();
    let history = history(&app);
    app.kill();
    app.change("upstreams.pay", app.config["upstreams"]["shop"].clone());
    app.change("upstreams.pay.same_as", "shop");
    app.change("upstreams.shop.mount", "/old");
    app.edit_policy("upstream: shop\n", "upstream: pay\n");
    app.edit_policy("refund_order", "pay_back");
    app.restart();
    assert_remembered(&app, history);
}

#[test]
fn a_name_that_is_used_again_does_not_take_the_memory_of_the_upstream_that_had_it() {
    let mut app = app();
    app.refund("o-1", 90).send().ok();
    app.admin("freezes", json!({ "upstream": "shop" })).ok();
    let other = Shop::start();
    rename_upstream(&mut app, "shop", "store");
    add_twin(&mut app, json!(null));
    app.change("upstreams.eu", json!(null));
    app.change(
        "upstreams.shop",
        json!({ "url": other.url, "mount": "/eu" }),
    );
    app.edit_policy("upstream: eu", "upstream: shop");
    app.load();
    app.refund("o-1", 5).send().is(403, "frozen");
    through_twin(&app, "o-1", 90).ok();
    assert_eq!((app.shop.count(), other.count()), (1, 1));
}

#[test]
fn a_tool_whose_name_action_and_route_all_change_must_say_what_it_was() {
    let app = app();
    app.refund("o-1", 90).send().ok();
    app.write(
        "policies/base.yaml",
        POLICY
            .replace("refund_order", "pay_back")
            .replace("refund_by_form", "pay_by_form")
            .replace(": refund", ": repay")
            .replace("POST /refunds", "POST /v2/refunds")
            .replace("/refund\n", "/repay\n"),
    );
    app.write_policy(&BUDGET.replace(": refund", ": repay"));
    assert_refused(&app, "in `tools.pay_back`, add `same_as: refund_order`");

    app.edit_policy(
        "route: POST /v2/refunds",
        "route: POST /v2/refunds\n    same_as: refund_order",
    );
    app.load();
    let body = json!({ "order_id": "o-1", "amount": 90 });
    app.agent("POST /shop/v2/refunds")
        .json(body)
        .send()
        .is(403, "duplicate");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn ruling_out_one_former_tool_leaves_the_doubt_about_another() {
    let app = App::new().set("agents.reader", json!(null));
    let policy = |tools: &[&str]| {
        let tools = tools.iter().map(|tool| format!("  {tool}\n"));
        format!(
            "version: 1\nrules: [{{ name: all, for: '*', effect: allow }}]\ntools:\n{}",
            String::from_iter(tools)
        )
    };
    let both = [
        "a: { upstream: shop, route: POST /a }",
        "b: { upstream: shop, route: POST /b }",
    ];
    app.write("policies/base.yaml", policy(&both));
    let app = app.start();
    for path in ["a", "b"] {
        app.shop.next_writes([json_reply(200, json!({}))]);
        app.agent(&format!("POST /shop/{path}")).send().ok();
    }
    let third = |differs_from: &str| {
        let tool = format!("c: {{ upstream: shop, route: POST /c, differs_from: {differs_from} }}");
        app.write("policies/base.yaml", policy(&[&tool]));
    };
    third("b");
    assert_refused(
        &app,
        "add `same_as: a` if it does the same thing, or `differs_from: [b, a]`",
    );
    third("[b, a]");
    app.load();
}

#[test]
fn a_tool_that_takes_the_route_of_another_upstreams_tool_is_in_doubt_too() {
    let mut app = app();
    add_twin(&mut app, json!(null));
    add_secret(&app, "eu-key", "sk_europe_1");
    app.change("upstreams.eu.auth.bearer", "eu-key");
    app.load();
    app.refund("o-1", 90).send().ok();
    app.kill();
    app.write_policy("");
    app.write(
        "policies/base.yaml",
        POLICY.replacen("upstream: shop", "upstream: eu", 1),
    );
    app.restart();
    assert_refused(&app, "in `upstreams.eu`, add `same_as: shop`");
    through_twin(&app, "o-1", 90).is(503, "unavailable");
}

#[test]
fn an_unknown_call_is_resent_after_a_rename_under_the_key_that_it_had() {
    let mut app = App::new().set("upstreams.shop.mount", "/shop").start();
    app.shop.next_writes([Act::PayThen(Vec::new())]);
    let id = app.refund("o-1", 5).send().is(502, "outcome_unknown").id();
    rename_upstream(&mut app, "shop", "store");
    app.edit_policy("refund_order", "pay_back");
    app.load();
    app.reaches_in_time(&id, "succeeded");
    assert_eq!((app.shop.count(), app.shop.books().paid.len()), (2, 1));
}

#[test]
fn a_packs_events_and_lists_find_the_calls_of_its_former_name() {
    let mut app = stripe::app();
    let id = settlement::paid(&app, "re_1", 500);
    app.change(
        "upstreams",
        json!({ "cards": app.config["upstreams"]["stripe"] }),
    );
    app.edit_policy("stripe_", "cards_");
    app.load();
    stripe::refund(&app, "charge=ch_1&amount=500")
        .send()
        .is(403, "duplicate");

    let refunds = json!([settlement::object("re_1", 500, "succeeded")]);
    settlement::list(
        &app,
        settlement::REFUNDS,
        "",
        settlement::page(refunds, false),
    );
    settlement::list(
        &app,
        settlement::EVENTS,
        "",
        settlement::page(json!([]), false),
    );
    app.run("reconcile cards --since 2025-12-25").ok();
    assert_eq!(app.call(&id)["settlement"], "confirmed");
    let backtest = app.run("policy backtest --json").json();
    assert_eq!(
        (&backtest["calls"], &backtest["unchanged"]),
        (&json!(2), &json!(2))
    );
}
