//! Upgrading a store, on the fixtures of each format. `tests/upgrade.rs` does the same beside the first release's binary.

use std::fs;

use crate::{books::dollars, support::*};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

/// A store of this format that `history::write` made on the database under test, with nothing running, and its calls
/// as its own release showed them.
fn stored_history(format: i64) -> (App, Json) {
    let app = history::app();
    let mut folder = format!("format-{format}");
    if app.database.is_postgres() {
        folder += "-postgres";
        let sql = fixture(&format!("{folder}/store.sql"));
        app.database.run(&String::from_utf8(sql).unwrap());
    } else {
        app.write("data/tillkeeper.db", fixture(&format!("{folder}/store.db")));
    }
    for name in ["keys.txt", "checkpoint"] {
        app.write(name, fixture(&format!("{folder}/{name}")));
    }
    app.advance(2 * HOUR);
    assert_eq!(app.database.format(), format);
    let calls = serde_json::from_slice(&fixture(&format!("{folder}/calls.json"))).unwrap();
    (app, calls)
}

/// The same for format 1, whose fixture for SQLite has other calls.
fn format_1() -> (App, Json) {
    let app = App::new();
    if app.database.is_postgres() {
        return stored_history(1);
    }
    app.write("data/tillkeeper.db", fixture("format-1/store.db"));
    app.write("checkpoint", fixture("format-1/export/checkpoint"));
    app.write("keys.txt", fixture("format-1/keys.txt"));
    app.advance(HOUR);
    assert_eq!(app.database.format(), 1);
    let calls = serde_json::from_slice(&fixture("format-1/calls.json")).unwrap();
    (app, calls)
}

/// All but `due_at`, whose times for sending have moved to the queue.
const CALL_COLUMNS: &str = "number, id, agent, tool, created_at, state, roles, ended_at, erased, identity_tag, repeat_tag, \
    subject_tag, subject_repeat_tag, busy_until, customer_tag, reference_tag, provider_tag, sealed";

const LATER_TABLES: [&str; 7] = [
    "formats",
    "queue",
    "postings",
    "totals",
    "call_terms",
    "refusal_terms",
    "findings",
];

/// Every cell of the tables that format 1 has, but for the head's number.
fn contents(app: &App) -> Vec<Vec<u8>> {
    let mut cells = app.database.run("SELECT sealed FROM head");
    for table in app
        .database
        .tables()
        .iter()
        .filter(|table| *table != "head" && !LATER_TABLES.contains(&table.as_str()))
    {
        let columns = if table == "calls" { CALL_COLUMNS } else { "*" };
        cells.extend(
            app.database
                .run(&format!("SELECT {columns} FROM {table} ORDER BY 1, 2")),
        );
    }
    cells
}

/// The report has each of the first release's writes once, and a search finds them.
fn assert_in_the_books(app: &App) {
    let calls = app.get("/v1/calls?state=succeeded").data();
    let cents = calls
        .iter()
        .filter_map(|call| call["amount"]["minor"].as_i64());
    assert_eq!(
        dollars(app, "paid") + dollars(app, "reversed"),
        cents.sum::<i64>()
    );
    assert!(dollars(app, "paid") > 0);
    for call in &calls {
        if let Some(subject) = call["subject"].as_str() {
            let found = app.get(&format!("/v1/calls?find={}", subject.to_uppercase()));
            assert_has(&found, call["id"].as_str().unwrap());
        }
    }
}

#[test]
fn serve_upgrades_by_itself_and_a_waiting_call_then_runs_once() {
    let (mut app, calls) = format_1();
    app.restart();
    assert_has(&app.log(), "upgrading the store from format 1 to 2");
    assert_eq!(app.database.format(), 2);
    history::assert_unchanged(&app, &calls);
    if app.database.is_postgres() {
        history::assert_remembered(&app, &calls);
    } else {
        app.run_as("ops", "unfreeze").ok();
    }

    // The mock is at a new address, so the old approval comes back for a signature.
    let id = calls["approved"]["id"].as_str().unwrap();
    app.reaches_in_time(id, "pending_approval");
    app.approve("lead", id).ok();
    app.reaches(id, "succeeded");
    let bodies: Vec<_> = app
        .shop
        .writes()
        .into_iter()
        .map(|write| json!(write.body))
        .collect();
    assert_eq!(bodies, [calls["approved"]["request"]["body"].clone()]);
    history::assert_log_extends(&app);
}

#[test]
fn a_kill_at_any_step_of_a_migration_loses_nothing() {
    let mut steps = Vec::new();
    for nth in 1..100 {
        let (mut app, calls) = format_1();
        let before = contents(&app);
        app.write("fault", format!("crash {nth}"));
        let status = app.run("migrate").status;
        let Some(step) = app.read("fault").strip_prefix("hit ").map(String::from) else {
            assert_eq!(status, 0);
            break;
        };
        assert_ne!(status, 0);
        assert!(contents(&app) == before, "after a kill at {step}");

        app.run("migrate").ok();
        assert!(contents(&app) == before, "after going on from {step}");
        assert_eq!(app.database.format(), 2);
        let queued = app.database.texts("SELECT id FROM queue");
        assert!(queued.iter().any(|id| calls["approved"]["id"] == **id));
        app.restart();
        history::assert_unchanged(&app, &calls);
        assert_in_the_books(&app);
        steps.push(step);
    }
    // The SQL, a page of calls, and the look that finds no more.
    assert_eq!(
        steps
            .iter()
            .filter(|step| *step == "migration.committed")
            .count(),
        3,
        "{steps:?}"
    );
}

#[test]
fn other_commands_leave_an_older_store_as_it_is_and_refuse_a_half_upgraded_one() {
    let (mut app, _) = format_1();
    app.secret("other", "value");
    app.export("export");
    assert_has(
        &app.run("doctor").text,
        "it is 1; `serve` or `migrate` will bring it to 2",
    );
    assert_eq!(app.database.format(), 1);

    // The fourth step comes after the first commit.
    app.write("fault", "crash 4");
    app.run("migrate");
    assert_eq!(app.read("fault"), "hit migration.committed");
    app.run("secret list")
        .fails("`tillkeeper migrate` or `serve` will finish it");
    app.restart();
    assert_has(&app.log(), "going on with the upgrade");
    assert_has(&app.run("secret list").ok(), "other");
}

#[test]
fn a_wrong_master_key_upgrades_nothing() {
    let (app, _) = format_1();
    app.write(
        "data/master.key",
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\n",
    );
    app.run("migrate").fails("the master key is wrong");
    assert_eq!(app.database.format(), 1);
}

#[test]
fn an_upgrade_mends_plain_columns_and_steps_over_a_damaged_call() {
    let (app, _) = format_1();
    let columns = || {
        app.database.run(&format!(
            "SELECT {CALL_COLUMNS} FROM calls WHERE number > 1 ORDER BY number"
        ))
    };
    let before = columns();
    app.database.run(
        "UPDATE calls SET state = 'failed', subject_tag = NULL, identity_tag = NULL WHERE number > 1;
         UPDATE calls SET sealed = (SELECT sealed FROM calls WHERE number = 2) WHERE number = 1",
    );
    let output = app.run("migrate");
    assert_has(&output.text, "call number 1 was altered or is damaged");
    output.ok();
    assert!(columns() == before);
}

#[test]
fn a_later_format_lets_this_release_go_on_only_if_it_says_so() {
    let mut app = App::running();
    app.refund("o-1", 5).send().ok();
    app.database.run(
        "ALTER TABLE calls ADD COLUMN later TEXT;
         ALTER TABLE head ADD COLUMN later TEXT;
         INSERT INTO formats VALUES (3, 2, 1, 0);
         UPDATE head SET format = 3",
    );
    app.refund("o-2", 5).send().ok();
    app.restart();
    app.refund("o-3", 5).send().ok();
    app.run("migrate").ok();
    assert_eq!(app.database.format(), 3);

    app.database
        .run("INSERT INTO formats VALUES (4, 3, 0, 0); UPDATE head SET format = 4");
    app.refund("o-4", 5).send().is(503, "unavailable");
    app.kill();
    app.run("serve").fails("run the newer release");
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_server_that_cannot_listen_upgrades_nothing() {
    let (app, _) = format_1();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let app = app.set("listen.agents", taken.local_addr().unwrap().to_string());
    app.run("serve").fails("listen.agents");
    assert_eq!(app.database.format(), 1);
}

#[test]
fn a_backup_that_was_restored_over_an_upgraded_database_upgrades_again() {
    let (app, _) = format_1();
    app.run("migrate").ok();
    app.database.run("UPDATE head SET format = 1");
    app.run("migrate").ok();
    assert_eq!(app.database.format(), 2);
}

#[test]
fn a_store_of_format_2_opens_whole() {
    let (mut app, calls) = stored_history(2);
    app.restart();

    history::assert_unchanged(&app, &calls);
    assert_in_the_books(&app);
    history::assert_remembered(&app, &calls);
    history::assert_log_extends(&app);
    let reply = calls["succeeded"]["result"]["body"]["id"].as_str().unwrap();
    assert_has(&app.read("after/details.jsonl"), reply);
}
