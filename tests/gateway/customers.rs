//! `customer export` and `customer erase`.

use std::fs;

use crate::{books::dollars, console::sign_in, support::*};

const LIMIT: &str = "limits: [{ name: each-customer, for: refund, per: [call.customer], window: 30d, total: 400 USD, effect: deny }]";
/// All that tells who she is.
const HERS: [&str; 8] = [
    "c-zoe",
    "o-zoe-paid",
    "o-zoe-held",
    "o-zoe-bad",
    "T-77123",
    "Zoe Quill",
    "zoe@example.com",
    "her parcel",
];

fn refund(app: &App, order: &str, customer: &str, amount: i64, note: &str) -> Request {
    app.shop.order(order, "customer", customer);
    let body = json!({ "order_id": order, "amount": amount, "note": note });
    app.agent("POST /shop/refunds").json(body)
}

/// Her calls, a read, a refusal, and a call of someone else's. It returns the first and the last.
fn history(app: &App) -> (String, String) {
    let request = refund(app, "o-zoe-paid", "c-zoe", 60, "For Zoe Quill");
    let paid = request
        .key("k-1")
        .header("tillkeeper-reference", "T-77123")
        .send()
        .ok()
        .id();
    let held = refund(app, "o-zoe-held", "c-zoe", 300, "Write to zoe@example.com")
        .send()
        .held();
    let body = json!({ "digest": app.call(&held)["digest"], "comment": "I saw her parcel." });
    app.person("lead", &format!("POST /v1/approvals/{held}/approve"))
        .json(body)
        .send()
        .ok();
    app.reaches(&held, "succeeded");
    app.agent("GET /shop/customers/c-zoe").send().ok();
    refund(app, "o-zoe-bad", "c-zoe", -1, "For Zoe Quill")
        .send()
        .is(400, "invalid_request");
    (
        paid,
        refund(app, "o-other", "c-zoe-2", 20, "Not hers")
            .send()
            .ok()
            .id(),
    )
}

/// Everything that the gateway will show to anyone.
fn all_that_is_shown(app: &App, folder: &str) -> String {
    app.export(folder);
    let mut text = app.run("audit follow --once --details").ok();
    for file in fs::read_dir(app.path(folder)).unwrap() {
        text += &fs::read_to_string(file.unwrap().path()).unwrap_or_default();
    }
    let auditor = sign_in(app, "auditor");
    for path in [
        "/",
        "/calls",
        "/calls.csv",
        "/audit",
        "/dashboard",
        "/dashboard/rules",
    ] {
        text += &auditor.page(path);
    }
    for call in app.get("/v1/calls").data() {
        let id = call["id"].as_str().unwrap();
        text += &app.call(id).to_string();
        text += &auditor.page(&format!("/calls/{id}"));
        text += &app
            .agent(&format!("GET /_tillkeeper/calls/{id}"))
            .send()
            .body;
    }
    text
}

#[test]
fn after_an_erasure_her_details_are_nowhere_and_her_money_still_counts() {
    let (app, listener) = (App::new().with(LIMIT), Shop::start());
    app.secret("hook", "whsec_c2VjcmV0LWtleQ==");
    let mut app = app
        .set(
            "notify",
            json!([{ "webhook": listener.url, "secret": "hook" }]),
        )
        .start();
    // So that what is to be said about her is still waiting.
    listener.books().mood = Some(Box::new(|| json_reply(500, "{}")));
    let (paid, other) = history(&app);
    let before = all_that_is_shown(&app, "before");
    for detail in HERS {
        assert_has(&before, detail);
    }
    until("a notification has failed", || listener.count() > 0);

    app.run("customer erase c-zoe --also o-zoe-bad")
        .fails("add `--yes`");
    assert_eq!(app.call(&paid)["customer"], "c-zoe");
    app.run("customer erase c-zoe --also o-zoe-bad --yes").ok();

    app.restart();
    let told_before = listener.count();
    listener.books().mood = None;
    let marker = refund(&app, "o-marker", "c-marker", 200, "").send().held();
    until("the outbox is empty", || {
        app.advance(60 * SECOND);
        let is_told = listener.writes()[told_before..]
            .iter()
            .any(|post| post.body.contains(&marker));
        is_told && app.database.texts("SELECT id FROM outbox").is_empty()
    });
    let told = listener.writes().into_iter().skip(told_before);
    let after = all_that_is_shown(&app, "after")
        + &app.at_rest()
        + &String::from_iter(told.map(|post| post.body));
    for detail in HERS {
        assert_lacks(&after.replace("c-zoe-2", ""), detail);
        let typed = detail.replace(' ', "+");
        assert!(
            app.get(&format!("/v1/calls?find={typed}"))
                .data()
                .is_empty(),
            "{detail}"
        );
        assert!(
            app.get(&format!("/v1/refusals?find={typed}"))
                .data()
                .is_empty(),
            "{detail}"
        );
    }
    assert_eq!(app.call(&other)["args"]["note"], "Not hers");
    assert_eq!(app.events("event=customer.erased").len(), 1);
    app.run("audit verify after --key keys.txt --signatures")
        .ok();
    assert_eq!(dollars(&app, "paid"), 38_000);
    assert_has(&app.run("customer erase c-zoe --yes").ok(), "no details");

    refund(&app, "o-zoe-paid", "c-zoe", 60, "Again")
        .send()
        .is(403, "duplicate");
    let request = refund(&app, "o-zoe-paid", "c-zoe", 60, "For Zoe Quill");
    assert_eq!(
        request
            .key("k-1")
            .header("tillkeeper-reference", "T-77123")
            .send()
            .id(),
        paid
    );
    refund(&app, "o-zoe-new", "c-zoe", 41, "")
        .send()
        .is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn an_open_call_stops_an_erasure_and_is_named() {
    let app = App::running();
    let (paid, _) = history(&app);
    let open = refund(&app, "o-zoe-open", "c-zoe", 200, "").send().held();
    app.run("customer erase c-zoe --yes")
        .fails(&format!("{open} is pending_approval"));
    assert_eq!(app.call(&paid)["customer"], "c-zoe");
    assert!(app.events("event=customer.erased").is_empty());
    app.run("customer erase c-zoe --also Z --yes")
        .fails("too short");
    app.advance(2 * HOUR);
    app.reaches(&open, "expired");
    app.run("customer erase c-zoe --yes").ok();
    // Its request is gone, so there is nothing to send.
    assert_eq!(
        app.admin(&format!("calls/{open}/renew"), json!({})).status,
        409
    );
}

#[test]
fn an_export_has_her_calls_and_reads_and_nobody_elses() {
    let app = App::running();
    history(&app);
    let gift = refund(&app, "o-gift", "c-friend", 5, "A gift from zoe@example.com")
        .send()
        .ok()
        .id();
    let export = app
        .run("customer export c-zoe --also zoe@example.com")
        .json();
    assert_eq!(export["calls"].as_array().unwrap().len(), 2);
    assert_has(&export["reads_and_refusals"], "get_customer");
    assert_eq!(export["mentioned_in"], json!([gift]));
    for theirs in ["o-other", "Not hers", "c-friend"] {
        assert_lacks(&export, theirs);
    }
    assert_eq!(app.events("event=customer.exported").len(), 1);

    app.run("customer erase c-zoe --also ZOE@example.com --yes")
        .ok();
    assert_lacks(&app.call(&gift), "zoe@");
}

#[test]
fn a_limit_that_changes_after_an_erasure_still_counts_her_refunds() {
    let app = App::new().with(LIMIT).start();
    history(&app);
    app.run("customer erase c-zoe --yes").ok();
    for (number, (from, to)) in [
        ("30d", "40d"),
        ("[call.customer]", "[facts.order.customer]"),
    ]
    .into_iter()
    .enumerate()
    {
        app.edit_policy(from, to);
        app.load();
        let order = format!("o-new-{number}");
        refund(&app, &order, "c-zoe", 41, "")
            .send()
            .is(403, "limit_exceeded");
        refund(&app, &format!("{order}-b"), "c-other", 41, "")
            .send()
            .ok();
    }
    assert_eq!(app.shop.count(), 5);
}

#[test]
fn a_number_is_hers_only_as_what_it_is() {
    let app = App::running();
    let order = |id: &str, customer: &str| {
        let facts = json!({ "id": id, "customer": customer, "currency": "USD", "total": 9000, "refunded": 0, "disputed": false });
        app.shop
            .page(&format!("/orders/{id}"), json_reply(200, facts));
    };
    order("5001", "1042");
    order("1042", "7");
    app.refund("5001", 10).send().ok();
    app.agent("GET /shop/customers/1042").send().ok();
    app.refund("5001", -1)
        .header("tillkeeper-reference", "T-hers")
        .send()
        .is(400, "invalid_request");
    // The same two numbers, as someone else's.
    app.agent("GET /shop/customers/5001").send().ok();
    app.agent("DELETE /shop/customers/5001")
        .header("tillkeeper-evidence", "Not hers")
        .send()
        .is(403, "denied");
    app.refund("1042", -1)
        .header("tillkeeper-reference", "T-other")
        .send()
        .is(400, "invalid_request");
    app.get("/v1/audit").ok();

    let export = app.run("customer export 1042").json();
    let count = |key: &str| export[key].as_array().unwrap().len();
    assert_eq!(
        ["calls", "reads_and_refusals", "mentioned_in"].map(count),
        [1, 2, 0],
        "{export}"
    );
    assert_has(&export, "T-hers");
    assert_lacks(&export, "T-other");
}

#[test]
fn an_id_that_is_nearly_right_gives_no_empty_answer() {
    let app = App::running();
    history(&app);
    app.run("customer export C-ZOE")
        .fails("did you mean `c-zoe`");
    assert_has(
        &app.run("customer export T-77123").text,
        "finds calls of `c-zoe`",
    );
}
