//! A reply is stored once, and is both what a retry gets and what the record quotes.

use crate::support::*;

/// Pays, and has the provider answer with this body. Returns the call's id.
fn pay(app: &App, bank: &Shop, order: &str, body: &str) -> String {
    bank.next_writes([json_reply(200, body)]);
    app.pay("bank", order, 5).key(order).send().ok().id()
}

fn start() -> (App, Shop) {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let retention = json!({ "requests": "1d", "details": "2d" });
    (app.set("retention", retention).start(), bank)
}

/// The replies that an export quotes, in order.
fn quoted(app: &App, folder: &str) -> Vec<Json> {
    app.export(folder);
    let lines = app.read(&format!("{folder}/details.jsonl"));
    let details = lines
        .lines()
        .map(|line| serde_json::from_str::<Json>(line).unwrap());
    let results = details.map(|mut line| line["details"]["result"].take());
    results
        .filter(|result| !result.is_null())
        .map(|mut result| result["body"].take())
        .collect()
}

#[test]
fn a_reply_takes_its_own_size_once() {
    let (app, bank) = start();
    let stored = || -> usize {
        let tables = ["calls", "requests", "results", "records"].iter();
        let cells =
            tables.flat_map(|table| app.database.run(&format!("SELECT sealed FROM {table}")));
        cells.map(|cell| cell.len()).sum()
    };
    pay(&app, &bank, "o-1", "{}");
    let small = stored();
    let body = json!({ "text": "x".repeat(30_000) });
    pay(&app, &bank, "o-2", &body.to_string());
    // PostgreSQL's cells come as hex.
    let width = if app.database.is_postgres() { 2 } else { 1 };
    assert!(stored() - small < 32_000 * width, "{}", stored() - small);
    assert_eq!(quoted(&app, "export"), [json!({}), body]);
}

#[test]
fn every_kind_of_body_comes_back_in_its_record_and_to_a_retry() {
    let (app, bank) = start();
    let bodies = [
        ("{\r\n  \"id\": \"é\"\n}\n", json!({ "id": "é" })),
        (" [1, 2] ", json!([1, 2])),
        ("\u{feff}{\"marked\":1}", json!({ "marked": 1 })),
        (
            r#"{"a":",\"body\":","body":2}"#,
            json!({ "a": ",\"body\":", "body": 2 }),
        ),
        ("", json!(null)),
    ];
    for (n, (body, _)) in bodies.iter().enumerate() {
        let order = format!("o-{n}");
        let id = pay(&app, &bank, &order, body);
        assert_eq!(
            app.pay("bank", &order, 5).key(&order).send().ok().body,
            *body
        );
        app.write(
            "receipt.json",
            app.run_as("ops", &format!("calls receipt {id}")).ok(),
        );
        app.write("keys.txt", app.run("audit keys").ok());
        app.run("audit verify receipt.json --key keys.txt").ok();
    }
    assert_eq!(quoted(&app, "export"), bodies.map(|(_, read)| read));
    assert_eq!(bank.count(), 5);
}

#[test]
fn an_export_has_every_reply_although_they_fill_several_pages() {
    let (app, bank) = start();
    let bodies: Vec<_> = (0..80)
        .map(|n| json!({ "n": n, "text": "x".repeat(60_000) }))
        .collect();
    for (n, body) in bodies.iter().enumerate() {
        pay(&app, &bank, &format!("o-{n}"), &body.to_string());
    }
    assert!(quoted(&app, "export") == bodies);
}

#[test]
fn a_failure_keeps_its_own_reply_when_a_resend_replaces_the_result() {
    let app = App::running();
    app.shop
        .next_writes([json_reply(500, r#"{"error":"first"}"#)]);
    let id = app.refund("o-1", 5).send().id();
    app.reaches_in_time(&id, "succeeded");
    let replies = quoted(&app, "export");
    assert_eq!(
        (replies.len(), &replies[0]),
        (2, &json!({ "error": "first" }))
    );
}

#[test]
fn pruning_leaves_the_reply_for_a_retry_and_retention_takes_both() {
    let (app, bank) = start();
    pay(&app, &bank, "o-1", r#"{"id":1}"#);
    app.export("first");
    app.advance(HOUR);
    app.run("audit prune first").ok();
    assert_eq!(
        app.pay("bank", "o-1", 5).key("o-1").send().ok().json,
        json!({ "id": 1 })
    );

    pay(&app, &bank, "o-2", r#"{"id":2}"#);
    // A record from a clock that was far ahead holds up the erasure of those after it.
    app.database
        .run("UPDATE records SET time = time * 2 WHERE event = 'call.executing'");
    app.advance(3 * DAY);
    until("the results are erased", || {
        app.database.run("SELECT 1 FROM results").is_empty()
    });
    let left = "SELECT 1 FROM records WHERE event = 'call.succeeded' AND sealed IS NOT NULL";
    assert!(app.database.run(left).is_empty());
    assert!(quoted(&app, "second").is_empty());
    assert_eq!(bank.count(), 2);
}

#[test]
fn a_result_that_was_altered_or_deleted_fails_the_export() {
    for damage in [
        "UPDATE results SET sealed = (SELECT sealed FROM results WHERE number = 2) WHERE number = 1",
        "DELETE FROM results WHERE number = 1",
    ] {
        let (app, bank) = start();
        pay(&app, &bank, "o-1", r#"{"id":1}"#);
        pay(&app, &bank, "o-2", r#"{"id":2}"#);
        app.database.run(damage);
        app.run("audit export export")
            .fails("was altered or is damaged");
    }
}
