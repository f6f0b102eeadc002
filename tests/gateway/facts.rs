//! Facts come from the company's own systems, and their failure never pays.

use crate::support::{database::Database, *};

#[test]
fn an_invented_order_or_more_than_was_paid_is_denied() {
    let app = App::running();
    app.refund("invented", 5).send().is(403, "denied");
    app.refund("x/../o-1", 5).send().is(400, "invalid_request");
    app.refund("x?id=o-1", 5).send().is(403, "denied");
    assert_eq!(app.shop.reads_of("/orders/x%3Fid%3Do-1"), 1);
    app.shop.order("o-1", "total", 5000);
    app.refund("o-1", 50.01).send().is(403, "denied");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_source_that_is_slow_down_or_nonsense_pays_nothing() {
    let app = App::new()
        .set("upstreams.shop.timeout", "1s")
        .set("bounds.response_bytes", "64KiB")
        .start();
    let order = |field: &str, value: Json| {
        let mut order = json!({ "id": "o-1", "currency": "USD", "total": 1000, "refunded": 0, "disputed": false });
        order[field] = value;
        json_reply(200, order)
    };
    let down = [
        Act::Stall,
        Act::Drop,
        Act::Endless,
        json_reply(500, "{}"),
        reply(302, "location: /orders/o-2\r\n", ""),
        Act::Raw(b"nonsense\r\n\r\n".into()),
    ];
    let garbled = [
        "",
        "{}",
        "[]",
        "null",
        "<html>",
        r#"{"error":"busy"}"#,
        r#"{"total":1,"total":1000}"#,
    ]
    .map(|body| json_reply(200, body));
    for act in down.into_iter().chain(garbled) {
        app.shop.page("/orders/o-1", act);
        app.refund("o-1", 5).send().is(503, "unavailable");
    }
    for act in [
        order("total", json!("1000")),
        order("refunded", json!(null)),
        order("disputed", json!("no")),
        order("currency", json!("???")),
    ] {
        app.shop.page("/orders/o-1", act);
        assert_has(
            "denied invalid_request",
            app.refund("o-1", 5).send().json["error"]["code"]
                .as_str()
                .unwrap(),
        );
    }
    assert_eq!(app.shop.count(), 0);
    assert_has(&app.log(), "none of the kept fields");
}

const RISK: &str = r#"
    facts:
      risk: { for: refund, http: { upstream: shop, path: "/scores/{args.order_id}" }, keep: [score], on_error: continue, optional: true }
      plan: { for: refund, when: args.amount > 50, http: { upstream: shop, path: "/customers/{facts.order.customer}" }, keep: [plan] }
    authority: [{ role: risk, for: refund }]
    rules:
      - { name: risky, for: refund, when: facts.risk == null || facts.risk.score > 70, effect: hold, approvers: { roles: [risk] } }
"#;

#[test]
fn a_fraud_score_or_its_outage_routes_a_call_to_another_team() {
    let app = App::new().with(RISK).start();
    app.shop.page(
        "/scores/o-1",
        json_reply(200, r#"{"score":3,"secret":"not kept"}"#),
    );
    app.shop
        .page("/scores/o-2", json_reply(200, r#"{"score":99}"#));
    app.shop.page("/scores/o-3", json_reply(503, "{}"));
    let facts = app.call(&app.refund("o-1", 5).send().ok().id())["facts"].take();
    assert_eq!(
        (&facts["risk"], &facts["plan"]),
        (&json!({ "score": 3 }), &json!(null))
    );
    for order in ["o-2", "o-3", "o-unscored"] {
        let id = app.refund(order, 60).send().held();
        assert_eq!(app.call(&id)["facts"]["plan"], json!({ "plan": "gold" }));
        app.approve("finance-1", &id).is(403, "not_authorized");
        app.approve("risk", &id).ok();
        app.reaches(&id, "succeeded");
    }
    assert_eq!(app.shop.count(), 4);
}

#[test]
fn independent_facts_are_read_side_by_side() {
    let app = App::new().with(RISK).start();
    let pages = ["/orders/o-1", "/scores/o-1"];
    pages
        .iter()
        .for_each(|page| app.shop.page(page, Act::Stall));
    together(2, |n| match n {
        0 => drop(app.refund("o-1", 5).send().held()),
        _ => {
            until("both are asked before either answers", || {
                pages.iter().all(|page| app.shop.reads_of(page) == 1)
            });
            app.shop.release();
        }
    });
}

#[test]
fn sql_facts_bind_their_parameters_and_cannot_write() {
    let policy = |query: &str| {
        format!(
            "facts: {{ flag: {{ for: refund, sql: {{ database: crm, query: \"{query}\", params: [args.note] }}, keep: [blocked] }} }}\n\
             rules: [{{ name: blocked, for: refund, when: facts.flag.blocked, effect: deny, reason: Blocked. }}]"
        )
    };
    let app = App::new()
        .set("databases.crm.url", "crm-url")
        .with(&policy("SELECT blocked FROM flags WHERE name = $1"));
    let crm = Database::new(&app.path("crm.db"));
    crm.run("CREATE TABLE flags (name TEXT, blocked BOOLEAN); INSERT INTO flags VALUES ('good', false), ('bad', true), ('twice', false), ('twice', true)");
    app.secret("crm-url", &crm.url);
    let app = app.start();
    let refund = |note| {
        app.agent("POST /shop/refunds")
            .json(json!({ "order_id": "o-1", "amount": 5, "note": note }))
            .send()
    };
    assert_has(&refund("bad").is(403, "denied"), "Blocked.");
    assert_has(&refund("x' OR name = 'good").is(403, "denied"), "not found");
    refund("twice").is(503, "unavailable");
    refund("good").ok();

    app.write_policy(
        &policy("SELECT blocked FROM flags WHERE name = 'bad' AND 10 + 10 >= $1")
            .replace("args.note", "args.amount"),
    );
    app.reload();
    assert_has(
        &app.refund("o-2", 19.99).send().is(403, "denied"),
        "Blocked.",
    );

    for query in [
        "DELETE FROM flags WHERE name = $1 RETURNING blocked",
        "SELECT $1) x; DELETE FROM flags; SELECT * FROM (SELECT 1",
    ] {
        app.write_policy(&policy(query));
        app.reload();
        refund("good").is(503, "unavailable");
    }
    assert_eq!(
        (crm.run("SELECT name FROM flags").len(), app.shop.count()),
        (4, 1)
    );
}

#[test]
fn a_sqlite_file_that_is_replaced_is_read_at_once() {
    let policy = "facts: { flag: { for: refund, sql: { database: crm, query: SELECT blocked FROM flags }, keep: [blocked] } }\n\
        rules: [{ name: blocked, for: refund, when: facts.flag.blocked, effect: deny }]";
    let app = App::new().set("databases.crm.url", "crm-url").with(policy);
    let live = app.path("crm.db");
    let export = |name: &str, blocked: bool| {
        let file = app.path(name);
        Database::sqlite(&file).run(&format!(
            "CREATE TABLE flags (blocked BOOLEAN); INSERT INTO flags VALUES ({blocked})"
        ));
        file
    };
    let files = [
        ("crm.db", false),
        ("moved", true),
        ("copied", false),
        ("linked", true),
    ];
    let [_, moved, copied, linked] = files.map(|(name, blocked)| export(name, blocked));
    app.secret("crm-url", &Database::sqlite(&live).url);
    let app = app.start();

    app.refund("o-1", 5).send().ok();
    std::fs::rename(moved, &live).unwrap();
    app.refund("o-2", 5).send().is(403, "denied");
    std::fs::copy(copied, &live).unwrap();
    app.refund("o-3", 5).send().ok();
    std::fs::remove_file(&live).unwrap();
    app.refund("o-4", 5).send().is(503, "unavailable");
    std::os::unix::fs::symlink(linked, &live).unwrap();
    app.refund("o-5", 5).send().is(403, "denied");
    assert_eq!(app.shop.count(), 2);
}
