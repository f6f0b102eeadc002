//! An agent that is only observed, and `policy observed`.

use crate::support::*;

const LIMIT: &str =
    "limits: [{ name: day, for: refund, window: 7d, total: 300 USD, effect: deny }]";

fn observed(app: App) -> App {
    app.set(
        "agents.bot.observe",
        json!({ "until": "2026-01-03", "upstreams": ["shop"] }),
    )
}

fn would(app: &App, reply: Message) -> Json {
    app.call(&reply.ok().id())["observed"].take()
}

#[test]
fn calls_are_sent_whatever_rules_and_limits_say_until_the_date_and_then_count() {
    let (app, bank) = App::new()
        .with(LIMIT)
        .with_other_agent()
        .with_plain("bank", json!({}));
    let app = observed(app).start();
    app.shop.order("o-3", "disputed", true);
    let refund = |order, amount: i64| would(&app, app.refund(order, amount).send());
    assert_eq!(
        refund("o-1", 50),
        json!({ "would": "allow", "rules": ["small"] })
    );
    assert_eq!(
        refund("o-2", 200),
        json!({ "would": "hold", "rules": ["review"] })
    );
    assert_eq!(
        refund("o-3", 10),
        json!({ "would": "deny", "code": "denied", "rules": ["disputed"] })
    );
    assert_eq!(refund("o-4", 41)["code"], "limit_exceeded");
    assert_eq!(refund("no-such-order", 5)["rules"], json!(["facts.order"]));
    assert_eq!(app.shop.count(), 5);

    // Only that agent, and only at that upstream.
    app.refund("o-5", 1)
        .by("other")
        .send()
        .is(403, "limit_exceeded");
    app.pay("bank", "o-6", 200).send().held();
    app.agent("POST /bank/other")
        .json("{}")
        .send()
        .is(404, "unknown_tool");
    assert_eq!(bank.count(), 0);

    let report = app.run("policy observed --json").json();
    assert_eq!(
        report["held"],
        json!({ "calls": 1, "amount": { "USD": 20_000 } })
    );
    assert_eq!(
        report["denied"],
        json!({ "calls": 3, "amount": { "USD": 5100 } })
    );
    assert_has(
        &app.run("policy observed").ok(),
        "review       hold  200.00 USD (1 call)",
    );

    app.advance(2 * DAY - 1);
    refund("o-7", 1);
    app.advance(1);
    app.refund("o-8", 1).send().is(403, "limit_exceeded");
    app.agent("POST /shop/notes")
        .json("{}")
        .send()
        .is(404, "unknown_tool");
    assert_eq!(app.shop.count(), 6);
}

#[test]
fn unknown_routes_and_arguments_are_sent_as_written_with_every_redaction_of_the_upstream() {
    let app = observed(App::new())
        .set("agents.bot.tools", "refund")
        .start();
    let body = r#"{"order_id":"o-1", "amount":5, "speed":{"fast":true}}"#;
    let reply = app.agent("POST /shop/refunds").json(body).send();
    assert_eq!(would(&app, reply)["code"], "invalid_request");
    let note = r#"{"text":"Hello","email":"private@example.com"}"#;
    for order in ["o-1", "o-2"] {
        let reply = app
            .agent(&format!("POST /shop/orders/{order}/notes"))
            .json(note)
            .send()
            .ok();
        assert_eq!(reply.json["receipt_email"], "[REDACTED]");
    }
    app.agent("PUT /shop/files/label")
        .bytes("text/plain", b"any text")
        .send()
        .ok();
    app.agent("DELETE /shop/customers/c-1").send().ok();
    let read = app
        .agent("GET /shop/customers/c-1/cards?limit=3")
        .send()
        .ok();
    assert_eq!(read.json, json!({ "email": "[REDACTED]", "plan": "gold" }));
    let bodies: Vec<_> = app
        .shop
        .writes()
        .into_iter()
        .map(|write| write.body)
        .collect();
    assert_eq!(bodies, [body, note, note, "any text", ""]);
    app.export("out");
    let details = app.read("out/details.jsonl");
    let notes: Vec<_> = details
        .lines()
        .filter(|line| line.contains("Hello"))
        .collect();
    assert!(!notes.is_empty());
    assert_lacks(&notes.concat(), "private@example.com");

    let report = app.run("policy observed --json").json();
    assert_eq!(
        report["unknown"],
        json!({ "calls": 6, "amount": { "USD": 500 } })
    );
    assert_eq!(
        report["routes"]["shop: POST /orders/{path_id}/notes"]["calls"],
        2
    );
    assert_has(
        &report["arguments"],
        "refund_order: `speed` is not an argument",
    );

    // The draft loads, takes what was seen, and allows nothing.
    app.write(
        "policies/draft.yaml",
        app.run("policy observed --draft").ok(),
    );
    let app = app
        .set("agents.bot.observe", json!(null))
        .set("agents.bot.tools", "*");
    app.load();
    app.agent("POST /shop/orders/o-3/notes")
        .json(note)
        .send()
        .is(403, "denied");
    app.agent("GET /shop/customers/c-2/cards?limit=3")
        .send()
        .is(403, "denied");
    assert_has(&app.run("policy observed --draft").ok(), "tools: {}");
}

#[test]
fn keys_duplicates_turns_and_unknown_outcomes_still_apply() {
    let app = observed(App::new())
        .set("upstreams.shop.idempotency", json!(null))
        .start();
    let first = app.refund("o-1", 900).key("k").send().ok().id();
    assert_eq!(app.refund("o-1", 900).key("k").send().ok().id(), first);
    app.refund("o-1", 901)
        .key("k")
        .send()
        .is(422, "idempotency_conflict");
    app.refund("o-1", 900).send().is(403, "duplicate");
    let with_more = json!({ "order_id": "o-1", "amount": "900.00", "speed": "fast" });
    app.agent("POST /shop/refunds")
        .json(with_more)
        .send()
        .is(403, "duplicate");
    app.refund("no-such-order", 5).send().ok();
    app.refund("no-such-order", 5).send().is(403, "duplicate");

    let note = |text: &str| {
        app.agent("POST /shop/notes")
            .bytes("text/plain", text.as_bytes())
            .key("n")
            .send()
    };
    assert_eq!(note("a").ok().id(), note("a").ok().id());
    note("b").is(422, "idempotency_conflict");

    app.shop.next_writes([Act::PayThen(Vec::new())]);
    assert_eq!(app.refund("o-2", 5).send().code(), "outcome_unknown");
    app.refund("o-2", 6).send().is(409, "in_progress");

    // Without the order, a repeat could not be told.
    app.shop.page("/orders/o-1", json_reply(500, "{}"));
    app.refund("o-1", 900).send().is(503, "unavailable");
    app.shop.page("/orders/o-1", json_reply(404, "{}"));
    app.refund("o-1", 900).send().is(403, "duplicate");
    assert_eq!(app.shop.count(), 4);
}

#[test]
fn a_fact_that_only_rules_need_stops_nothing() {
    let fact =
        "facts: { risk: { for: refund, http: { upstream: shop, path: /risk }, keep: [score] } }";
    let app = observed(App::new().with(fact)).start();
    app.shop.page("/risk", json_reply(500, "{}"));
    assert_eq!(
        would(&app, app.refund("o-1", 5).send())["code"],
        "unavailable"
    );
    app.refund("o-1", 5).send().is(403, "duplicate");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn freezes_bounds_and_the_refusal_of_ambiguous_requests_still_apply() {
    let app = observed(App::new())
        .set("bounds.request_bytes", 1000)
        .start();
    for (line, body) in [
        (
            "POST /shop/refunds",
            r#"{"order_id":"o-1","amount":5,"amount":500}"#,
        ),
        (
            "POST /shop/refunds",
            r#"{"order_id":"o-1","amount":5,"Amount":500}"#,
        ),
        (
            "POST /shop/refunds?amount=500",
            r#"{"order_id":"o-1","amount":5}"#,
        ),
        ("POST /shop/Refunds", r#"{"order_id":"o-1","amount":5}"#),
        ("POST /shop/refunds/", r#"{"order_id":"o-1","amount":5}"#),
        (
            "POST /shop/notes/../refunds",
            r#"{"order_id":"o-1","amount":5}"#,
        ),
        ("POST /shop/notes", r#"{"a":1,"a":2}"#),
        ("POST /shop/notes?_method=DELETE", "{}"),
        ("TRACE /shop/notes", "{}"),
        ("POST /shop/notes", &format!("\"{}\"", "x".repeat(1000))),
    ] {
        let reply = app.agent(line).json(body).send();
        assert!(
            ["invalid_request", "unknown_tool", "too_large"].contains(&reply.code()),
            "{line} {body}: {reply}"
        );
    }
    app.admin("freezes", json!({ "action": "refund" })).ok();
    assert_eq!(app.refund("o-1", 5).send().code(), "frozen");
    assert_eq!(
        app.agent("POST /shop/other-refunds")
            .json("{}")
            .send()
            .code(),
        "frozen"
    );
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn accounts_still_apply_on_any_route() {
    let mut app = crate::stripe::app();
    app.change(
        "agents.support-bot.observe",
        json!({ "until": "2026-01-03", "upstreams": "stripe" }),
    );
    app.load();
    for (line, form) in [
        ("POST /v1/refunds", "charge=ch_1&amount=100"),
        ("POST /v1/topups", "amount=100"),
    ] {
        let send = |account| {
            app.agent(line)
                .form(form)
                .header("stripe-account", account)
                .send()
        };
        send("acct_2").is(403, "denied");
        send("acct_1").ok();
    }
    app.agent("POST /v1/accounts/acct_2/external_accounts")
        .form("external_account=btok_1")
        .send()
        .is(403, "denied");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn an_account_is_found_wherever_some_tool_of_the_upstream_reads_one() {
    let tools = "
        tools:
          payout: { upstream: shop, route: 'POST /accounts/{id}/payouts', account: args.id }
          capture: { upstream: shop, route: POST /captures, args: { properties: { merchant: { type: string } } }, account: args.merchant }";
    let app = observed(App::new().with(tools))
        .set("agents.bot.accounts", json!(["mine"]))
        .start();
    let json = "application/json";
    let with_refund = r#"{"order_id":"o-1","amount":5,"merchant":"other"}"#;
    for (line, media_type, body) in [
        ("POST /shop/accounts/other/transfers", json, "{}"),
        ("DELETE /shop/Accounts/other", json, ""),
        ("POST /shop/x", json, r#"{"merchant":"other"}"#),
        ("POST /shop/x", json, r#"{"Merchant":"other"}"#),
        ("POST /shop/x", json, r#"{"merchant":["other"]}"#),
        ("POST /shop/x", json, r#"[{"merchant":"other"}]"#),
        ("POST /shop/x", "text/plain", r#"{"merchant":"other"}"#),
        (
            "POST /shop/x",
            "application/x-www-form-urlencoded",
            r#"{"merchant":"other"}"#,
        ),
        ("POST /shop/refunds", json, with_refund),
    ] {
        let reply = app.agent(line).bytes(media_type, body.as_bytes()).send();
        assert_eq!(reply.code(), "denied", "{line} {body}");
    }
    assert_eq!(app.shop.count(), 0);
    for (line, body) in [
        ("POST /shop/accounts/mine/transfers", "{}"),
        ("POST /shop/x", r#"{"merchant":"mine","id":"other"}"#),
    ] {
        app.agent(line).json(body).send().ok();
    }
}

#[test]
fn an_undeclared_argument_cannot_bring_in_what_another_tool_hides() {
    let tool = "tools: { get_order: { upstream: shop, route: 'GET /whole/{id}' } }";
    let app = observed(App::new().with(tool)).start();
    let order = json!({ "id": "o-1", "customer": { "email": "private@example.com" } });
    app.shop
        .page("/whole/o-1?expand=customer", json_reply(200, order));
    let reply = app.agent("GET /shop/whole/o-1?expand=customer").send().ok();
    assert_eq!(
        reply.json,
        json!({ "id": "o-1", "customer": { "email": "[REDACTED]" } })
    );
}

#[test]
fn a_call_by_name_is_observed_too() {
    let app = observed(App::new()).start();
    let result = app.tool(
        "refund_order",
        json!({ "order_id": "o-1", "amount": 900, "speed": "fast" }),
    );
    assert_ne!(result["isError"], true, "{result}");
    assert_eq!(app.shop.writes()[0].json["speed"], "fast");
}

#[test]
fn observing_is_at_most_30_days_and_is_said_wherever_people_look() {
    let mut app = App::new().with_private_key_file().with(LIMIT);
    for (observe, saying) in [
        (
            json!({ "until": "2026-02-01", "upstreams": "shop" }),
            "write 2026-01-31 or an earlier date",
        ),
        (
            json!({ "until": "01/03/2026", "upstreams": "shop" }),
            "is not a date",
        ),
        (
            json!({ "until": "2026-01-03", "upstreams": "shp" }),
            "did you mean `shop`?",
        ),
        (json!({ "until": "2026-01-03" }), "`upstreams` is missing"),
    ] {
        app.change("agents.bot.observe", observe);
        app.run("policy check").fails(saying);
        app.run("serve").fails(saying);
    }
    app.change(
        "agents.bot.observe",
        json!({ "until": "2026-01-31", "upstreams": "shop" }),
    );
    let mut app = app.start();
    let page = crate::console::sign_in(&app, "lead")
        .request("GET /")
        .send()
        .body;
    for text in [
        page,
        app.run("doctor").ok(),
        app.run("policy check").ok(),
        app.log(),
    ] {
        assert_has(&text, "bot is only observed until 2026-01-31");
    }
    let exposure = app.run("policy exposure --json").json();
    assert!(exposure["refund"]["call"].is_null() && exposure["refund"]["day"].is_null());

    // It ends at once, even if the rest of the file is refused.
    app.config["mistake"] = json!(1);
    app.change("agents.bot.observe", json!(null));
    app.reload();
    app.refund("o-1", 200).send().held();
}
