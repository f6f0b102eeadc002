//! A store that the first release's own binary writes, opened by this one. `TILLKEEPER_TEST_FIRST_RELEASE` names that
//! binary, in a debug build. It runs on SQLite and, with `TILLKEEPER_TEST_POSTGRES`, on PostgreSQL.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod support;

use std::{collections::BTreeSet, path::PathBuf};

use support::*;

fn first_release() -> PathBuf {
    let path = std::env::var_os("TILLKEEPER_TEST_FIRST_RELEASE");
    path.expect("set TILLKEEPER_TEST_FIRST_RELEASE to a debug build of commit 08f1fbe")
        .into()
}

fn on_first_release(mut app: App) -> App {
    app.binary = first_release();
    let app = app.start();
    assert_eq!(app.database.format(), 1);
    app
}

#[test]
fn all_that_the_first_release_stored_opens_whole_and_goes_on() {
    let listener = Shop::start();
    listener.books().mood = Some(Box::new(|| json_reply(500, "{}")));
    let mut app = history::app().set(
        "notify",
        json!([{ "webhook": listener.url, "secret": "hook", "on": "rejected" }]),
    );
    app.binary = first_release();
    app.secret("hook", "whsec_c2VjcmV0LWtleQ==");
    let mut app = on_first_release(app);
    let login = Request::new(&app.server().control, "POST /login")
        .form(&format!("token={}", token("lead")))
        .send();
    let cookie = login
        .header("set-cookie")
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let calls = history::write(&mut app);
    let id = |state: &str| calls[state]["id"].as_str().unwrap();
    let sent = app.shop.count();

    app.binary = BINARY.into();
    app.restart();
    assert_eq!(app.database.format(), 2);
    history::assert_unchanged(&app, &calls);
    Request::new(&app.server().control, "GET /")
        .header("cookie", cookie)
        .send()
        .ok();
    history::assert_remembered(&app, &calls);

    // Both waiting calls run on the signatures and digests that they had.
    assert_eq!(
        app.reaches_in_time(id("approved"), "succeeded")["digest"],
        calls["approved"]["digest"]
    );
    for person in ["finance-2", "finance-3"] {
        app.approve_digest(
            person,
            id("pending_approval"),
            &calls["pending_approval"]["digest"],
        )
        .ok();
    }
    app.reaches(id("pending_approval"), "succeeded");

    listener.books().mood = None;
    app.advance(HOUR);
    app.reaches(id("executing"), "outcome_unknown");
    until("the queued notification is delivered", || {
        listener.books().paid.len() == 1
    });
    assert_eq!(listener.books().paid[0].json["data"]["id"], id("rejected"));
    let bodies: Vec<_> = app.shop.writes()[sent..]
        .iter()
        .map(|write| json!(write.body))
        .collect();
    assert_eq!(
        bodies,
        ["approved", "pending_approval"].map(|state| calls[state]["request"]["body"].clone())
    );
    history::assert_log_extends(&app);
}

/// Each tool's name, and the path of each of its arguments at any depth.
fn offered(app: &App) -> BTreeSet<String> {
    fn add(names: &mut BTreeSet<String>, path: &str, schema: &Json) {
        names.insert(path.into());
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            add(names, &format!("{path}.{name}"), inner);
        }
        if schema["items"].is_object() {
            add(names, path, &schema["items"]);
        }
    }
    let mut names = BTreeSet::new();
    let listing = app.rpc("tools/list", json!({})).send().ok().json;
    for tool in listing["result"]["tools"].as_array().unwrap() {
        add(
            &mut names,
            tool["name"].as_str().unwrap(),
            &tool["inputSchema"],
        );
    }
    names
}

#[test]
fn an_agent_with_every_tool_of_the_first_releases_packs_gains_nothing() {
    let provider = Shop::start();
    let mut app = App::new().set("agents.reader", json!(null));
    app.write(
        "policies/base.yaml",
        "version: 1\nrules: [{ name: anything, for: '*', effect: allow }]",
    );
    for pack in ["stripe", "adyen", "paypal", "square"] {
        let url = format!("{}/{pack}", provider.url);
        let upstream = json!({ "url": url, "pack": pack, "auth": { "bearer": "shop-key" } });
        app.change(&format!("upstreams.{pack}"), upstream);
    }
    let try_what_is_new = |app: &App| {
        let form = |line: &str, body: &str| app.agent(line).form(body);
        let unlinked = r#"{"idempotency_key":"k","unlinked":true,"destination_id":"d","location_id":"l",
            "amount_money":{"amount":5,"currency":"USD"}"#;
        let requests = [
            app.agent("GET /stripe/v1/customers?email=a@example.com"),
            app.agent("GET /stripe/v1/charges?customer=cus_1&created[gte]=1"),
            app.agent("GET /stripe/v1/charges/ch_1/"),
            app.agent("GET /stripe/v1/payment_methods?customer=cus_1"),
            form("POST /stripe/v1/customers/cus_1", "email=a@example.com"),
            form(
                "POST /stripe/v1/subscriptions/sub_1",
                "cancel_at_period_end=true",
            ),
            form("POST /stripe/v1/coupons", "percent_off=100"),
            form("POST /stripe/v1/invoices/in_1/void", ""),
            form("POST /stripe/v1/billing_portal/sessions", "customer=cus_1"),
            form(
                "POST /stripe/v1/credit_notes",
                "invoice=in_1&amount=5&email_type=none",
            ),
            app.agent("POST /square/v2/refunds")
                .json(format!(r#"{unlinked},"cash_details":{{}}}}"#)),
            app.agent("POST /square/v2/refunds").bytes(
                "application/vnd.api+json",
                format!("{unlinked}}}").as_bytes(),
            ),
        ];
        for request in requests {
            let reply = request.send();
            assert!(matches!(reply.status, 400 | 404), "{}", reply.json);
        }
        assert_eq!(provider.books().received.len(), 0);
    };

    let mut app = on_first_release(app);
    let before = offered(&app);
    assert!(before.contains("stripe_create_refund.charge"));
    try_what_is_new(&app);
    app.kill();

    app.binary = BINARY.into();
    app.restart();
    assert_eq!(Vec::from_iter(offered(&app).difference(&before)), [""; 0]);
    try_what_is_new(&app);
}

#[test]
fn a_rename_that_comes_with_the_upgrade_forgets_no_payment_or_freeze() {
    let mut app = on_first_release(App::new().set("upstreams.shop.mount", "/shop"));
    let paid = app.refund("o-1", 90).key("k").send().ok().id();
    app.shop.next_writes([Act::Drop]);
    app.refund("o-2", 10).send().is(502, "outcome_unknown");
    app.admin("freezes", json!({ "upstream": "shop" })).ok();
    app.kill();

    let upstream = app.config["upstreams"]["shop"].clone();
    app.change("upstreams", json!({ "store": upstream }));
    app.edit_policy("upstream: shop", "upstream: store");
    app.edit_policy("refund_order", "pay_back");
    app.binary = BINARY.into();
    app.restart();

    app.refund("o-3", 5).send().is(403, "frozen");
    app.run_as("ops", "unfreeze").ok();
    assert_eq!(app.refund("o-1", 90).key("k").send().ok().id(), paid);
    app.refund("o-1", 90).key("new").send().is(403, "duplicate");
    app.refund("o-2", 11).send().is(409, "in_progress");
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn two_upstreams_with_one_url_that_are_renamed_with_the_upgrade_must_say_which_is_which() {
    let app = App::new().set("upstreams.shop.mount", "/shop");
    let eu = json!({ "url": app.shop.url, "auth": { "bearer": "eu-key" } });
    let app = app
        .set("upstreams.eu", eu.clone())
        .with("tools: { close: { upstream: eu, route: POST /closings } }");
    let mut app = on_first_release(app);
    app.secret("eu-key", "sk_europe_1");
    app.refund("o-1", 90).send().ok();
    app.kill();

    let shop = app.config["upstreams"]["shop"].clone();
    app.change("upstreams", json!({ "a": eu, "b": shop }));
    app.edit_policy("upstream: eu", "upstream: a");
    app.edit_policy("upstream: shop", "upstream: b");
    app.binary = BINARY.into();
    app.restart();
    app.refund("o-1", 90).send().is(503, "unavailable");

    app.change("upstreams.a.same_as", "eu");
    app.change("upstreams.b.same_as", "shop");
    app.load();
    app.refund("o-1", 90).send().is(403, "duplicate");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_first_release_that_is_left_running_sends_nothing_after_an_upgrade() {
    let mut app = on_first_release(App::new());
    let held = app.refund("o-1", 240).send().held();
    let digest = app.call(&held)["digest"].take();

    app.binary = BINARY.into();
    if app.database.is_postgres() {
        app.run("migrate").ok();
        app.refund("o-2", 5).send().is(503, "unavailable");
        app.approve_digest("lead", &held, &digest)
            .is(503, "unavailable");
        assert_eq!(app.get("/readyz").status, 503);
        app.kill();
    } else {
        app.run("migrate").fails("stop it first");
        assert_eq!(app.database.format(), 1);
        app.kill();
        app.run("migrate").ok();
    }
    app.binary = first_release();
    app.run("serve").fails("run the newer release");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn the_first_release_goes_on_after_this_ones_commands_and_from_its_backup() {
    let mut app = on_first_release(App::new());
    app.refund("o-1", 5).key("k").send().ok();
    app.binary = BINARY.into();
    app.secret("other", "value");
    app.export("export");
    if !app.database.is_postgres() {
        app.run("backup data/copy.db").ok();
        app.change("store", "sqlite://../data/copy.db");
    }
    app.binary = first_release();
    app.restart();
    app.refund("o-1", 5).key("k").send().ok();
    app.refund("o-2", 5).send().ok();
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_migration_of_many_pages_ends_although_it_is_killed_again_and_again() {
    const CALLS: usize = 1200;
    let limit =
        format!("limits: [{{ name: all, for: refund, window: 7d, count: {CALLS}, effect: deny }}]");
    let mut app = on_first_release(App::new().with(&limit));
    together(8, |thread| {
        for number in (thread..CALLS).step_by(8) {
            app.refund(&format!("o-{number}"), 5)
                .key(&number.to_string())
                .send()
                .ok();
        }
    });
    app.kill();
    let columns = |app: &App| app.database.run("SELECT * FROM calls ORDER BY number");
    let before = columns(&app);
    // If a page were skipped, its calls would keep this.
    app.database.run("UPDATE calls SET subject_tag = NULL");

    // Each run gets one transaction done, and dies in the next.
    app.binary = BINARY.into();
    let mut kills = 0;
    loop {
        app.write("fault", "crash 7");
        if app.run("migrate").status == 0 {
            break;
        }
        kills += 1;
        assert!(kills < 15, "it does not go on from where it was");
    }
    app.write("fault", "");
    assert!(kills >= 3, "{kills}");
    assert!(columns(&app) == before);

    app.restart();
    app.refund("o-700", 5).key("700").send().ok();
    app.refund("o-1199", 5).send().is(403, "duplicate");
    app.refund("o-new", 5).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), CALLS);
}

#[test]
fn processes_that_start_together_share_one_upgrade() {
    let mut app = on_first_release(history::app());
    let calls = history::write(&mut app);
    app.binary = BINARY.into();
    let outputs = together(4, |_| app.run("migrate"));
    assert!(outputs.iter().any(|output| output.status == 0));
    // Only one process at a time may upgrade a SQLite file.
    for output in outputs.into_iter().filter(|output| output.status != 0) {
        assert!(!app.database.is_postgres(), "{}", output.text);
        output.fails("stop it first");
    }
    app.restart();
    history::assert_unchanged(&app, &calls);
}
