//! Refusals cannot fill the disk, and what retention frees is used again.

use crate::support::*;

fn stored_bytes(app: &App) -> usize {
    let tables = ["calls", "requests", "records"].iter();
    tables
        .flat_map(|table| app.database.run(&format!("SELECT * FROM {table}")))
        .map(|cell| cell.len())
        .sum()
}

#[test]
fn a_flood_past_an_agents_rate_is_counted() {
    let app = App::new().set("agents.bot.rate", "1/h").start();
    let mut connection = Connection::open(&app.server().agents);
    let read = app.agent("GET /shop/customers/c-1");
    connection.send(&read).ok();
    (0..2000).for_each(|_| drop(connection.send(&read).is(429, "rate_limited")));
    until("all are counted", || {
        app.metric("rate_limited_total{agent=\"bot\"}") == Some(2000)
    });

    let records = app.get("/v1/audit?event=call.refused&limit=500").data();
    let counts: Vec<_> = records
        .iter()
        .map(|record| record["count"].as_i64().unwrap())
        .collect();
    assert_eq!(counts.iter().sum::<i64>(), 2000);
    assert!(counts.len() < 100);
    assert_eq!(
        (&records[0]["agent"], &records[0]["code"]),
        (&json!("bot"), &json!("rate_limited"))
    );
}

#[test]
fn a_large_request_that_is_denied_leaves_a_small_call_and_record() {
    let app = App::running();
    app.refund("o-paid", 5).send().ok();
    app.shop.order("o-disputed", "disputed", true);
    let long = "x".repeat(500_000);
    let refund = |order: &str, note: &str| {
        let body = json!({ "order_id": order, "amount": 5, "note": note });
        app.agent("POST /shop/refunds")
            .json(body)
            .header("tillkeeper-evidence", &long[..50_000])
    };
    let before = stored_bytes(&app);
    let denied = refund("o-disputed", &long).send().is(403, "denied").id();
    refund("o-paid", &long).send().is(403, "duplicate");
    refund(&long[..30_000], "").send().is(403, "denied");
    refund("o-1", "")
        .json(json!({ &long: 1 }))
        .send()
        .is(400, "invalid_request");
    app.admin("freezes", json!({})).ok();
    refund("o-2", &long).send().is(403, "frozen");
    app.export("export");
    assert!(
        stored_bytes(&app) - before < 5 * 6000,
        "{}",
        stored_bytes(&app) - before
    );

    let args = app.call(&denied)["args"].take();
    assert_eq!(
        args,
        json!({ "order_id": "o-disputed", "amount": 5, "note": "[500002 bytes left out]" })
    );
    assert_has(
        &app.run("policy backtest").text,
        "too large to be kept whole",
    );
}

#[test]
fn what_retention_and_pruning_free_is_used_again() {
    let (app, _bank) = App::new().with_plain("bank", json!({}));
    let app = app
        .set("retention", json!({ "requests": "1d", "details": "2d" }))
        .start();
    let pay_many = |round: &str| {
        together(8, |thread| {
            for n in 0..40 {
                let body = json!({ "order": format!("{round}-{thread}-{n}"), "amount": 5, "extra": { "text": "x".repeat(1200) } });
                app.agent("POST /bank/payments").json(body).send().ok();
            }
        })
    };
    let pages_in_use = || {
        let sql = if app.database.is_postgres() {
            // Its vacuum uses the room of rows that have shrunk by itself.
            "SELECT (sum(pg_column_size(c)) + (SELECT sum(pg_column_size(r)) FROM records r))::text FROM calls c"
        } else {
            "SELECT CAST(page_count - freelist_count AS TEXT) FROM pragma_page_count, pragma_freelist_count"
        };
        app.database.texts(sql)[0].parse::<usize>().unwrap()
    };
    pay_many("first");
    let full = pages_in_use();

    app.advance(3 * DAY);
    let left = "SELECT id FROM calls WHERE erased < 2 UNION ALL SELECT event FROM records WHERE sealed IS NOT NULL";
    until("all is erased", || app.database.texts(left).is_empty());
    app.export("export");
    app.run("audit prune export --before 2026-01-03").ok();
    assert!(
        pages_in_use() * 100 < full * 30,
        "{} of {full}",
        pages_in_use()
    );
    app.export("later");
}
