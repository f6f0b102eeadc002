//! What a backtest makes of holds and of its own blind spots, and backtests of an export or of a provider's refunds.

use crate::support::*;

/// The JSON of a backtest of the store. One of an export, with no store or key, must have the same figures.
fn backtest(app: &App) -> Json {
    let from_store = app.run("policy backtest --json").json();
    let folder = format!("export-{}", rand::random::<u32>());
    app.run(&format!("audit export {folder}")).ok();
    let mut config = app.config.clone();
    config["store"] = json!("sqlite://none.db");
    config["key_file"] = json!("none.key");
    app.write("config/ci.yaml", config.to_string());
    let from_export = app
        .run(&format!(
            "policy backtest --json --config config/ci.yaml --export {folder}"
        ))
        .json();
    assert_eq!(from_export, from_store);
    assert!(!app.path("config/none.db").exists());
    from_store
}

fn assert_no_change(found: &Json) {
    assert_eq!(
        (&found["unchanged"], &found["examples"]),
        (&found["calls"], &json!([])),
        "{found}"
    );
    assert_eq!(found["holds_before"], found["holds_after"]);
}

fn four_holds(app: &App) -> [String; 4] {
    let ids = ["o-1", "o-2", "o-3", "o-4"].map(|order| app.refund(order, 240).send().held());
    for id in &ids {
        app.advance(SECOND);
        app.approve("lead", id).ok();
        until("it ends", || {
            app.call(id)["state"] == "succeeded" || app.call(id)["state"] == "denied"
        });
    }
    ids
}

const LIMIT: &str =
    "limits: [{ name: day, for: refund, window: 24h, total: 500 USD, effect: deny }]";

#[test]
fn holds_that_were_paid_are_held_against_a_new_limit_when_they_were_sent() {
    let app = App::running();
    let ids = four_holds(&app);
    app.write_policy(LIMIT);
    let found = backtest(&app);
    assert_eq!(
        found["newly_denied"],
        json!({ "calls": 2, "amount": { "USD": 48_000 } })
    );
    assert_eq!(
        (&found["unchanged"], &found["examples"][0]["call"]),
        (&json!(2), &json!(ids[2]))
    );
    assert_eq!(found["exposure"]["before"]["refund"]["day"], json!(null));
    assert_eq!(found["exposure"]["after"]["refund"]["day"]["USD"], 50_000);
    assert_has(
        &app.run("policy backtest").ok(),
        "500.00 USD, where it was no bound",
    );
}

#[test]
fn holds_that_a_limit_stopped_at_sending_would_be_paid_without_it() {
    let app = App::new().with(LIMIT).start();
    four_holds(&app);
    assert_no_change(&backtest(&app));
    app.write_policy("");
    assert_eq!(backtest(&app)["paid_after_review"]["calls"], 2);
}

#[test]
fn the_policy_in_force_changes_nothing_whatever_the_history() {
    let policy = "
        rules: [{ name: viewed, for: refund, when: facts.order.customer == 'c-new', effect: hold, approvers: { roles: lead } }]
        limits: [{ name: day, for: refund, window: 24h, total: 400 USD, effect: deny }]";
    let mut app = App::new()
        .with(policy)
        .set("upstreams.shop.idempotency", json!(null))
        .start();
    // It comes back for new signatures, with facts under which it would never have been held.
    app.shop.order("o-1", "customer", "c-new");
    let returned = app.refund("o-1", 50).send().held();
    app.shop.order("o-1", "customer", "c-1");
    app.approve("lead", &returned).ok();
    until("it comes back", || {
        app.call(&returned)["changes"] != json!([])
    });
    app.approve("lead", &returned).ok();
    app.reaches(&returned, "succeeded");

    // An unknown outcome fills the budget for a while, and then turns out to have paid nothing.
    app.shop.next_writes([Act::Drop]);
    let unknown = app.refund("o-2", 100).send().id();
    app.refund("o-3", 300).send().is(403, "limit_exceeded");
    app.admin(
        &format!("calls/{unknown}/resolve"),
        json!({ "outcome": "failed", "comment": "Not there." }),
    )
    .ok();
    let expired = app.refund("o-3", 300).send().held();
    app.advance(2 * HOUR);
    app.reaches(&expired, "expired");
    app.admin(&format!("calls/{expired}/renew"), json!({})).ok();
    app.refund("o-1", 50).send().is(403, "duplicate");
    app.refund("no-such-order", 5).send().is(403, "denied");
    app.agent("GET /shop/customers/c-1").send().ok();

    // Or it might load an edit between the two backtests that are compared.
    app.kill();
    assert_no_change(&backtest(&app));
    // Nor does a change that none of these calls meets.
    app.edit_policy("[2000 USD,", "[1999 USD,");
    assert_no_change(&backtest(&app));
    app.edit_policy("up_to: [100 USD,", "up_to: [99 USD,");
    assert_eq!(backtest(&app)["newly_denied"]["calls"], 1);
}

#[test]
fn an_earlier_edit_is_not_laid_at_the_proposals_door() {
    let app = App::new().start();
    app.refund("o-1", 80).send().ok();
    app.edit_policy("[100 USD,", "[50 USD,");
    app.load();
    // Until it has judged a call, the edit is what is being tried.
    assert_eq!(backtest(&app)["unchanged"], 0);
    app.refund("o-2", 5).send().ok();
    let found = backtest(&app);
    assert_no_change(&found);
    assert_eq!(found["changed_earlier"], 1);

    // Going back pays it unreviewed once more, although that is what really happened to it.
    app.edit_policy("[50 USD,", "[100 USD,");
    assert_eq!(backtest(&app)["paid_unreviewed"]["calls"], 1);
}

#[test]
fn a_review_shows_a_changed_rate_a_missing_figure_and_an_observed_agent() {
    let rates = "rates: { base: USD, EUR: '1.1', GBP: '1.25', JPY: '0.005', CHF: '1.1' }";
    let mut app = App::new().with(rates).start();
    app.shop.order("o-1", "currency", "CHF");
    app.refund("o-1", 5).send().ok();
    app.run("audit export out").ok();
    let review = |app: &App| app.run("policy backtest --export out").ok();

    app.write_policy(&rates.replace("0.005", "0.0005"));
    assert_has(&review(&app), "with 200000 JPY**");
    assert_has(&app.run("policy check").ok(), "1 JPY is 0.0005 USD");
    app.write_policy("rates: { base: USD }");
    assert_has(&review(&app), "no figure or rate for CHF");
    let observe = json!({ "until": "2026-01-03", "upstreams": "shop" });
    app.change("agents.bot.observe", observe);
    assert_has(&review(&app), "**bot is only observed until");
    app.change("agents.bot.observe.until", "2025-01-03");
    assert_has(&app.run("policy check").ok(), "ended on 2025-01-03");
}

#[test]
fn calls_on_an_unknown_route_are_judged_by_the_tool_that_a_proposal_gives_it() {
    let observe = json!({ "until": "2026-01-03", "upstreams": "shop" });
    let app = App::new().set("agents.bot.observe", observe).start();
    for cents in [500, 90_000, -500] {
        let request = app.agent("POST /shop/customers/c-1/credits");
        request.form(&format!("cents={cents}")).send().ok();
    }
    app.write_policy(
        "
        tools:
          credit:
            upstream: shop
            route: POST /customers/{id}/credits
            body: form
            args: { properties: { cents: { type: integer } } }
            amount: { value: args.cents, currency: USD, unit: minor }
        rules: [{ name: small-credits, for: credit, when: args.id == 'c-1', up_to: 10 USD, effect: allow }]",
    );
    let found = app.run("policy backtest --json").json();
    assert_eq!(
        (&found["paid_unreviewed"], &found["unchanged"]),
        (&json!({ "calls": 1, "amount": { "USD": 500 } }), &json!(2))
    );
}

#[test]
fn an_observed_week_is_replayed_as_if_it_had_been_enforced() {
    let observe = json!({ "until": "2026-01-03", "upstreams": "shop" });
    let app = App::new().set("agents.bot.observe", observe).start();
    app.refund("o-1", 200).send().ok();
    app.refund("o-2", 900).send().ok();
    app.agent("POST /shop/notes").json("{}").send().ok();
    app.edit_policy("[100 USD,", "[250 USD,");
    let found = backtest(&app);
    assert_eq!(
        (&found["holds_before"], &found["holds_after"]),
        (&json!(2), &json!(1))
    );
    assert_eq!(
        found["cannot_tell"],
        json!({ "it was observed on a route that no tool had": 1 })
    );
}

#[test]
fn the_markdown_of_an_export_has_only_totals_and_call_ids() {
    let app = App::running();
    app.shop.order("o-private", "customer", "c-private");
    let first = app.refund("o-private", 61.17).send().ok().id();
    app.refund("o-2", 70)
        .header("tillkeeper-reference", "T-private")
        .send()
        .ok();
    app.run("audit export out").ok();
    app.edit_policy("[100 USD,", "[50 USD,");
    let text = app.run("policy backtest --export out").ok();
    for part in [
        "| Newly held | 2 | 131.17 USD |",
        "| `review` | 2 |",
        &format!("`{first}`"),
        "| `refund` | a call | 90.00 EUR or 100.00 USD | **90.00 EUR or 50.00 USD** |",
    ] {
        assert_has(&text, part);
    }
    for part in ["private", "61.17"] {
        assert_lacks(&text, part);
    }

    let records = app.read("out/records.jsonl");
    app.write(
        "out/records.jsonl",
        records.split_inclusive('\n').take(2).collect::<String>(),
    );
    app.run("policy backtest --export out")
        .fails("the export ends after 2 of its");
    app.run("policy backtest --export policies")
        .fails("`tillkeeper audit export`");
}

#[test]
fn an_export_says_so_where_it_lacks_what_policy_reads() {
    let app = App::new()
        .with("redact: [{ for: refund, fields: [note] }]")
        .start();
    app.agent("POST /shop/refunds")
        .json(json!({ "order_id": "o-1", "amount": 5, "note": "gift" }))
        .send()
        .ok();
    app.run("audit export out").ok();
    for (policy, why) in [
        (
            "rules: [{ name: r, for: refund, when: args.note != 'gift', effect: deny }]",
            "policy reads `args.note`, which an export lacks or has redacted",
        ),
        (
            "rules: [{ name: r, for: refund, when: \"call.headers['x-a'] == null\", effect: deny }]",
            "policy reads `call.headers.x-a`, which an export lacks or has redacted",
        ),
        (
            "extend: [{ for: refund, keep: { order: [country] } }]",
            "`facts.order.country` was not stored",
        ),
        (
            "facts: { risk: { for: refund, http: { upstream: shop, path: /risk }, keep: [score] } }",
            "the fact `risk` was not stored",
        ),
    ] {
        app.write_policy(policy);
        assert_eq!(
            app.run("policy backtest --json --export out").json()["cannot_tell"],
            json!({ why: 1 })
        );
    }
}

#[test]
fn a_providers_own_refunds_are_replayed_by_reads_alone() {
    let mut app = crate::stripe::app();
    app.change("agents.support-bot.accounts", json!(null));
    let refund = |id: &str, charge: &str, amount: i64, days_ago: i64, status: &str| {
        let created = (START - days_ago * DAY) / 1000;
        json!({ "id": id, "charge": charge, "amount": amount, "currency": "usd", "created": created, "status": status, "reason": "fraudulent" })
    };
    for (id, amount, refunded, disputed) in [
        ("ch_whole", 9000, 9000, false),
        ("ch_parts", 90_000, 44_000, false),
        ("ch_disputed", 9000, 100, true),
    ] {
        let charge = json!({ "id": id, "currency": "usd", "amount": amount, "amount_refunded": refunded, "created": 1, "disputed": disputed });
        app.shop
            .page(&format!("/v1/charges/{id}"), json_reply(200, charge));
    }
    app.shop.page("/v1/charges/ch_down", json_reply(500, "{}"));
    let newest = [
        refund("re_7", "ch_down", 100, 1, "succeeded"),
        refund("re_6", "ch_whole", 9000, 2, "succeeded"),
        refund("re_5", "ch_whole", 9000, 3, "failed"),
        refund("re_4", "ch_disputed", 100, 4, "succeeded"),
    ];
    let older = [
        refund("re_3", "ch_parts", 10_000, 5, "succeeded"),
        refund("re_2", "ch_parts", 24_000, 89, "succeeded"),
        refund("re_1", "ch_parts", 10_000, 91, "succeeded"),
    ];
    app.shop.page(
        "/v1/refunds?limit=100",
        json_reply(200, json!({ "data": newest, "has_more": true })),
    );
    app.shop.page(
        "/v1/refunds?limit=100&starting_after=re_4",
        json_reply(200, json!({ "data": older, "has_more": true })),
    );

    let found = app.run("policy backtest --provider stripe --json").json();
    // The refund of a whole charge is allowed, although today nothing of that is left.
    assert_eq!(
        (&found["calls"], &found["unchanged"], &found["failed"]),
        (&json!(5), &json!(1), &json!(1))
    );
    assert_eq!(
        found["newly_held"],
        json!({ "calls": 2, "amount": { "USD": 34_000 } })
    );
    assert_eq!(found["by_rule"]["each-payment"]["calls"], 1);
    assert_eq!(
        found["cannot_tell"],
        json!({ "the fact `charge` could not be read": 1 })
    );
    let text = app.run("policy backtest --provider stripe").ok();
    for part in [
        "re_4  1.00 USD",
        "by no-open-dispute",
        "today's, not that day's",
        "`facts.charge.disputed`",
    ] {
        assert_has(&text, part);
    }
    assert_eq!(
        (app.shop.count(), app.get("/v1/calls").data().len()),
        (0, 0)
    );

    app.run("policy backtest --provider strip")
        .fails("did you mean `stripe`?");
    App::new()
        .run("policy backtest --provider shop")
        .fails("only a pack with `past_refunds`");
}
