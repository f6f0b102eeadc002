//! GraphQL tools and facts, against a mock with one route.

use crate::support::*;

const POLICY: &str = r#"
version: 1
tools:
  refund:
    upstream: shop
    route: ["POST /v2/graphql", "POST /{version}/graphql"]
    graphql: { mutation: refund }
    args: { required: [order, amount], properties: { order: { type: string }, amount: { type: integer } } }
    may_select: [result.id, result.code, { result.lines: [nodes.id] }, problems.*]
    must_select: [result.id, problems]
    nested_args: [result.lines.first]
    document: "mutation($order: ID!, $amount: Int!, $key: String!) { refund(order: $order, amount: $amount) @once(key: $key) { result { id } problems { text } } }"
    subject: facts.shop.order.id
    amount: { value: args.amount, currency: facts.shop.order.currency, unit: major }
    provider_id: reply.body.data.refund.result.id
    outcome: [{ when: "reply.body.data.refund.problems != null && size(reply.body.data.refund.problems) > 0", state: failed }]
  cancel: { upstream: shop, route: "POST /{version}/graphql", graphql: { mutation: cancel, keyed: false } }
  customer: { upstream: shop, route: POST /v2/graphql, graphql: { query: customer } }
facts:
  shop:
    for: refund
    http: { upstream: shop, path: /facts, graphql: "query($id: ID!) { order(id: $id) { id currency } }", variables: { id: args.order } }
    keep: [order.id, order.currency]
rules:
  - { name: others, for: [cancel, customer], effect: allow }
  - { name: small, for: refund, up_to: 100 USD, effect: allow }
  - { name: large, for: refund, over: 100 USD, effect: hold, approvers: { roles: lead } }
redact: [{ for: "*", fields: [code] }]
"#;
const SELECTION: &str = "{ result { id } problems { text } }";

/// The mock answers facts itself, and anything else with the next of `next_writes`, or else a success.
fn app() -> App {
    let app = App::new().set("agents.reader.tools", "customer").set(
        "upstreams.shop.idempotency",
        json!({ "directive": "once", "kept": "24h" }),
    );
    app.write("policies/base.yaml", POLICY);
    app.start()
}

fn script(app: &App, mut acts: Vec<Act>) {
    acts.reverse();
    app.shop.books().script = Some(Box::new(move |request, _| {
        if request.line != "POST /facts" {
            return acts.pop().unwrap_or_else(paid);
        }
        json_reply(
            200,
            match request.json["variables"]["id"].as_str().unwrap() {
                "gone" => json!({ "data": { "order": null } }),
                "hidden" => {
                    json!({ "data": { "order": null }, "errors": [{ "message": "Needs read_orders.", "extensions": { "code": "ACCESS_DENIED" } }] })
                }
                id => json!({ "data": { "order": { "id": id, "currency": "USD" } } }),
            },
        )
    }));
}

fn answer(data: Json) -> Act {
    json_reply(200, json!({ "data": data }))
}

fn paid() -> Act {
    answer(json!({ "refund": { "result": { "id": "r-1" }, "problems": [] } }))
}

fn send(app: &App, document: &str) -> Message {
    app.agent("POST /shop/v2/graphql")
        .json(json!({ "query": document }))
        .send()
}

fn refund(app: &App, order: &str, amount: u32, directive: &str) -> Message {
    send(
        app,
        &format!(
            "mutation {{ refund(order: \"{order}\", amount: {amount}) {directive} {SELECTION} }}"
        ),
    )
}

/// The documents that reached the mock, but for facts.
fn sent(app: &App) -> Vec<Message> {
    let writes = app.shop.writes().into_iter();
    writes
        .filter(|request| request.line != "POST /facts")
        .collect()
}

#[test]
fn a_mutation_is_judged_by_its_resolved_arguments_and_sent_as_it_was_written() {
    let app = app();
    script(
        &app,
        vec![answer(
            json!({ "x": { "made": { "n": "r-7" }, "problems": [] } }),
        )],
    );
    let document = "mutation M($n: Int = 240) { ...F } fragment F on Mutation { x: refund(order: \"o-1\", amount: $n) { made: result { n: id } problems { text } } }";
    let id = send(&app, document).held();
    assert_eq!(app.call(&id)["amount"]["text"], "240.00 USD");
    assert!(sent(&app).is_empty());
    app.approve("lead", &id).ok();
    assert_eq!(app.reaches(&id, "succeeded")["provider_id"], "r-7");
    let [only] = &sent(&app)[..] else { panic!() };
    assert_eq!(only.body, json!({ "query": document }).to_string());

    // A tool on the wider route is not hidden by the narrower one.
    script(&app, vec![answer(json!({ "cancel": true }))]);
    send(&app, "mutation { cancel }").ok();
}

#[test]
fn nothing_is_sent_for_a_document_that_no_tool_takes() {
    let app = app();
    script(&app, Vec::new());
    let call = "refund(order: \"o-1\", amount: 5)";
    for (document, saying) in [
        (
            format!("mutation {{ {call} {SELECTION} b: {call} {SELECTION} }}"),
            "more than one root",
        ),
        (
            format!("query Q {{ customer }} mutation M {{ {call} {SELECTION} }}"),
            "2 operations",
        ),
        (
            format!("mutation {{ {call} {{ result {{ id }} }} }}"),
            "must select `problems`",
        ),
        (
            format!(
                "mutation {{ {call} {{ result {{ id }} problems @skip(if: true) {{ text }} }} }}"
            ),
            "must select",
        ),
        (
            format!("mutation {{ {call} {{ ... @include(if: false) {SELECTION} }} }}"),
            "must select",
        ),
        (
            format!(
                "mutation {{ {call} {{ result {{ ... on Node {{ ... on Order {{ id }} }} }} problems {{ text }} }} }}"
            ),
            "must select `result.id`",
        ),
        (
            format!("mutation {{ {call} {{ result {{ id: email }} problems {{ text }} }} }}"),
            "may not select `result.email`",
        ),
        (
            format!("mutation {{ {call} {{ shop {{ __typename }} ... {SELECTION} }} }}"),
            "may not select",
        ),
        (
            format!("mutation {{ {call} {{ result(first: 0) {{ id }} problems {{ text }} }} }}"),
            "the argument `first`",
        ),
        (
            format!("mutation {{ {call} @other {SELECTION} }}"),
            "`@other`",
        ),
        (
            format!("mutation {{ {call} @once(key: 5) {SELECTION} }}"),
            "takes only `key`",
        ),
        (
            format!("mutation {{ refund(order: \"o-1\", amount: 5, all: true) {SELECTION} }}"),
            "not an argument",
        ),
    ] {
        assert_has(&send(&app, &document).is(400, "invalid_request"), saying);
    }
    for document in [
        "mutation { giveAway }",
        "query { refund }",
        "{ __schema { types { name } } }",
    ] {
        send(&app, document).is(404, "unknown_tool");
    }
    let good = json!({ "query": format!("mutation {{ {call} {SELECTION} }}") });
    app.agent("POST /shop/v2/graphql")
        .json(&good)
        .by("reader")
        .send()
        .is(404, "unknown_tool");
    app.agent("POST /shop/v2/graphql?query=mutation%7Bx%7D")
        .json(&good)
        .send()
        .is(400, "invalid_request");
    app.agent("POST /shop/v2/graphql")
        .bytes("application/graphql", good.to_string().as_bytes())
        .send()
        .is(400, "invalid_request");
    send(&app, &"{ customer ".repeat(5000)).is(413, "too_large");
    assert!(app.shop.books().received.is_empty());

    let lines = "result { __typename lines(first: 1) { edges { __typename node { id } } } }";
    send(
        &app,
        &format!("mutation {{ {call} {{ {lines} ... {SELECTION} }} }}"),
    )
    .ok();
}

#[test]
fn an_alias_hides_no_field_from_redaction_now_or_later() {
    let app = app();
    script(
        &app,
        vec![
            answer(json!({ "r": { "result": { "key": "r-1", "id": "SECRET" }, "problems": [] } })),
            answer(json!({ "customer": { "name": "a@example.com", "n": "Ada" } })),
        ],
    );
    let document = "mutation { r: refund(order: \"o-1\", amount: 5) @once(key: \"k\") { result { key: id id: code } problems { text } } }";
    let reply = send(&app, document).ok();
    assert_eq!(
        reply.json["data"]["r"]["result"],
        json!({ "key": "r-1", "id": "[REDACTED]" })
    );

    app.write_policy("redact: [{ for: refund, fields: $.data.refund.result.id }, { for: customer, keep: [name] }]");
    app.load();
    assert_eq!(
        send(&app, document).ok().json["data"]["r"]["result"]["key"],
        "[REDACTED]"
    );
    let read = send(&app, "{ customer { name: email n: name } }").ok();
    assert_eq!(
        read.json["data"]["customer"],
        json!({ "name": "[REDACTED]", "n": "Ada" })
    );
    assert_lacks(&app.get("/v1/audit?limit=500").body, "SECRET");
}

#[test]
fn a_path_redacts_its_field_however_the_reply_spells_the_way_to_it() {
    let app = app();
    let rules = "redact: [{ for: customer, fields: ['$.customer.ssn', '$.data.customer.orders.nodes[*].lines.edges[*].node.sku', '$.customer.cards.edges'] }]";
    app.write_policy(rules);
    app.load();
    let line = json!({ "sku": "SECRET", "id": "shown" });
    let order = json!({ "lines": { "nodes": [line], "edges": [{ "node": line }] } });
    let orders = json!({ "nodes": [order], "edges": [{ "node": order }] });
    let customer =
        json!({ "ssn": "SECRET", "orders": orders, "cards": { "nodes": [{ "id": "SECRET" }] } });
    script(&app, vec![answer(json!({ "customer": customer }))]);
    let reply = send(&app, "{ customer { ssn } }").ok();
    assert_lacks(&reply.body, "SECRET");
    assert_eq!(reply.body.matches("shown").count(), 4);
}

#[test]
fn a_facts_record_loses_what_is_redacted_for_the_query_of_the_same_field() {
    let app = app();
    app.write_policy(
        "tools: { order: { upstream: shop, route: POST /facts, graphql: { query: order } } }
redact: [{ for: order, fields: $.data.order.currency }]",
    );
    app.load();
    script(&app, Vec::new());
    refund(&app, "o-1", 5, "").ok();
    assert_has(
        &app.get("/v1/audit?limit=500").body,
        r#"{"currency":"[REDACTED]","id":"o-1"}"#,
    );
}

#[test]
fn only_a_clear_answer_ends_a_mutation_and_only_a_keyed_one_is_sent_again() {
    let app = app();
    let refused =
        || answer(json!({ "refund": { "result": null, "problems": [{ "text": "No." }] } }));
    let errors = json_reply(
        200,
        json!({ "errors": [{ "message": "Oops" }], "data": { "refund": { "result": { "id": "r-1" } } } }),
    );
    script(
        &app,
        vec![
            refused(),
            errors,
            answer(json!({ "refund": null })),
            Act::Drop,
        ],
    );
    assert_eq!(
        refund(&app, "o-1", 5, "").ok().header("tillkeeper-state"),
        Some("failed")
    );
    for reply in [
        refund(&app, "o-2", 5, ""),
        refund(&app, "o-3", 5, ""),
        send(&app, "mutation { cancel @once(key: \"c\") }"),
    ] {
        assert_eq!(
            app.call(&reply.is(502, "outcome_unknown").id())["retry_at"],
            json!(null)
        );
    }

    // The resend may be refused because the first send paid.
    script(&app, vec![Act::Drop, refused(), paid()]);
    let id = refund(&app, "o-4", 5, "@once(key: \"k\")")
        .is(502, "outcome_unknown")
        .id();
    app.reaches_in_time(&id, "succeeded");
    assert_eq!(
        refund(&app, "o-4", 5, "@once(key: \"k\")")
            .ok()
            .header("tillkeeper-replayed"),
        Some("true")
    );
    refund(&app, "o-4", 6, "@once(key: \"k\")").is(422, "idempotency_conflict");
    assert_eq!(sent(&app).len(), 7);
}

#[test]
fn a_call_by_name_sends_the_tools_document_with_a_key_of_the_gateways_own() {
    let app = app();
    script(&app, Vec::new());
    let by_name = |order: &str, amount: u32| {
        app.agent("POST /_tillkeeper/tools/refund")
            .json(json!({ "order": order, "amount": amount }))
    };
    let first = by_name("o-1", 5).key("k").send().ok().id();
    assert_eq!(by_name("o-1", 5).key("k").send().ok().id(), first);
    assert_eq!(refund(&app, "o-1", 5, "@once(key: \"k\")").ok().id(), first);
    let [only] = &sent(&app)[..] else { panic!() };
    assert_eq!(only.line, "POST /v2/graphql");
    assert_eq!(
        only.json["variables"],
        json!({ "order": "o-1", "amount": 5, "key": app.call(&first)["upstream_key"] })
    );
    assert_ne!(only.json["variables"]["key"], "k");

    // With no key, the same arguments join the call that waits.
    assert_eq!(
        by_name("o-2", 240).send().is(202, "").id(),
        by_name("o-2", 240).send().is(202, "").id()
    );
    assert_has(
        &app.agent("POST /_tillkeeper/tools/cancel")
            .send()
            .is(400, "invalid_request"),
        "no `document`",
    );
    assert_lacks(
        &app.rpc("tools/list", json!({})).send().ok().body,
        "\"cancel\"",
    );
    assert_has(&app.run("policy backtest").ok(), "2 calls");
}

#[test]
fn a_fact_that_is_null_is_not_found_and_one_with_errors_has_failed() {
    let app = app();
    script(&app, Vec::new());
    assert_has(&refund(&app, "gone", 5, "").is(403, "denied"), "not found");
    assert_has(
        &refund(&app, "hidden", 5, "").is(503, "unavailable"),
        "Needs read_orders",
    );
    app.edit_policy(
        "[order.id, order.currency]",
        "[data.order.id, data.order.currency]",
    );
    app.edit_policy("facts.shop.order", "facts.shop.data.order");
    app.load();
    refund(&app, "gone", 5, "").is(403, "denied");
    refund(&app, "o-1", 5, "").ok();
    assert_eq!(sent(&app).len(), 1);
}

#[test]
fn mistakes_in_a_graphql_tool_are_underlined() {
    let app = App::new().set("agents.reader.tools", "customer");
    let app = app.set(
        "upstreams.shop.idempotency",
        json!({ "directive": "once", "kept": "24h" }),
    );
    for (from, to, saying) in [
        ("query($id: ID!)", "mutation($id: ID!)", "only a query"),
        (
            "variables: { id:",
            "variables: { ids:",
            "declares no `$ids`",
        ),
        (
            "amount: $amount)",
            "amount: 5)",
            "drop the argument `amount`",
        ),
        ("key: $key", "key: \\\"k\\\"", "a variable of its own"),
        (
            "result { id } problems { text } } }\"",
            "result { id } } }\"",
            "must select `problems`",
        ),
        (", problems.*]", "]", "and may not be"),
        ("result.code", "result..code", "not a path"),
        (", graphql: { query: customer }", "", "only one is GraphQL"),
        (
            "route: POST /v2/graphql, graphql: { query: customer }",
            "route: 'POST /v2/{any}'",
            "only one is GraphQL",
        ),
        ("mutation: cancel", "mutation: refund", "share a root field"),
        (
            "route: POST /v2/graphql,",
            "route: GET /v2/graphql,",
            "is a POST",
        ),
    ] {
        assert!(POLICY.contains(from), "{from}");
        app.write("policies/base.yaml", POLICY.replace(from, to));
        assert_has(&app.run("policy check").fails(saying), "base.yaml:");
    }
}

#[test]
fn an_observed_agent_may_use_any_field_and_aliases_still_hide_nothing() {
    let mut app = app();
    app.change(
        "agents.bot.observe",
        json!({ "until": "2026-01-03", "upstreams": "shop" }),
    );
    app.load();
    let card = json!({ "data": { "card": { "harmless": "private" } } });
    script(&app, vec![json_reply(200, &card), json_reply(200, &card)]);
    let post = |query: &str| {
        app.agent("POST /shop/v2/graphql")
            .json(json!({ "query": query }))
            .send()
    };
    for _ in 0..2 {
        assert_eq!(
            post("{ card { harmless: code } }").ok().json["data"]["card"]["harmless"],
            "[REDACTED]"
        );
    }
    let refund = r#"mutation { refund(order: "o-1", amount: 900) { result { id note } problems { text } } }"#;
    post(refund).ok();
    assert_has(&post(refund), "duplicate");
    assert_has(
        &post("mutation { one { id } two { id } }"),
        "invalid_request",
    );
    let sent = app
        .shop
        .writes()
        .into_iter()
        .filter(|write| write.line != "POST /facts");
    assert_eq!(sent.count(), 3);

    app.write(
        "policies/draft.yaml",
        app.run("policy observed --draft").ok(),
    );
    assert_has(
        &app.read("policies/draft.yaml"),
        r#"graphql: {"query":"card"}"#,
    );
    app.run("policy check").ok();
}
