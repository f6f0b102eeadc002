//! The record proves itself to someone who has only a public key.

use std::fs;

use crate::support::{database::Database, *};

/// With a paid call that was approved, whose id is returned.
fn busy() -> (App, String) {
    let app = App::running();
    app.refund("o-1", 5).send().ok();
    app.agent("GET /shop/customers/c-1").send().ok();
    app.agent("DELETE /shop/customers/c-1")
        .send()
        .is(403, "denied");
    let id = app.refund("o-2", 240).send().held();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    (app, id)
}

#[test]
fn any_change_to_an_export_fails_and_says_where() {
    let (mut app, _) = busy();
    let report = app.export("export");
    app.kill();
    fs::remove_dir_all(app.path("config")).unwrap();
    let verify = || app.run("audit verify export --key keys.txt");
    let original = app.read("export/records.jsonl");
    let lines: Vec<_> = original.split_inclusive('\n').collect();
    assert_eq!(
        (report["records"].as_u64(), &report["policies"]),
        (Some(lines.len() as u64), &json!(1))
    );
    for index in 0..lines.len() {
        let changed = lines[index].replace("2026-", "2025-");
        type Edit<'e> = &'e dyn Fn(&mut Vec<&str>);
        let edits: [Edit; 2] = [&|lines| _ = lines.remove(index), &|lines| {
            lines.swap(
                index,
                (index + 1) % report["records"].as_u64().unwrap() as usize,
            )
        }];
        for edit in edits {
            let mut edited = lines.clone();
            edit(&mut edited);
            app.write("export/records.jsonl", edited.concat());
            verify().fails("records.jsonl");
        }
        app.write(
            "export/records.jsonl",
            [&lines[..index], &[&changed], &lines[index + 1..]]
                .concat()
                .concat(),
        );
        verify().fails(&format!("records.jsonl:{}:", index + 1));
    }
    app.write("export/records.jsonl", &original);

    // The folder has the summaries of the configuration too, in no particular order.
    let files = fs::read_dir(app.path("export/policies")).unwrap();
    let policy = files
        .map(|file| format!("policies/{}", file.unwrap().file_name().display()))
        .find(|name| app.read(&format!("export/{name}")).contains("100 USD"))
        .unwrap();
    for (file, from, to, saying) in [
        ("records.jsonl", "\n", "\r\n", "CRLF"),
        ("details.jsonl", "240", "241", "details.jsonl:"),
        ("details.jsonl", "\n", "\n\n", "the line is empty"),
        (
            "checkpoint",
            &format!("\n{}\n", lines.len()),
            "\n1\n",
            "signature does not match",
        ),
        (&policy, "100 USD", "900 USD", "not the policy"),
    ] {
        let (name, whole) = (
            format!("export/{file}"),
            app.read(&format!("export/{file}")),
        );
        app.write(&name, whole.replace(from, to));
        verify().fails(saying);
        app.write(&name, whole);
    }
    app.run(&format!(
        "audit verify export --key {}",
        App::new().run("audit keys").ok()
    ))
    .fails("not signed by the key");
    verify().ok();
}

#[test]
fn a_receipt_tells_the_story_and_cannot_be_edited() {
    let (app, id) = busy();
    // Enough records for the proofs to use stored inner nodes.
    together(4, |_| {
        (0..150).for_each(|_| drop(app.agent("GET /shop/customers/c-1").send()))
    });
    app.write("early", app.run("audit checkpoint").ok());
    let size = app.read("early").lines().nth(1).unwrap().to_owned();
    app.refund("o-3", 5).send().ok();
    app.write("keys.txt", app.get("/v1/keys").data()[0].as_str().unwrap());
    let receipt = app
        .run_as("lead", &format!("calls receipt {id} --since {size}"))
        .json();
    let verify = |receipt: &Json| {
        app.write("receipt.json", receipt.to_string());
        app.run("audit verify receipt.json --key keys.txt --since early")
    };
    let story = verify(&receipt).ok();
    let verbs: Vec<_> = story
        .lines()
        .filter(|line| line.starts_with("2026"))
        .map(|line| line.split_whitespace().nth(1).unwrap())
        .collect();
    assert_eq!(
        verbs,
        [
            "asked", "checked", "held", "signed", "approved", "checked", "sent", "answered"
        ]
    );
    assert_has(&story, "by lead, on digest");

    let mut dropped = receipt.clone();
    dropped["records"].as_array_mut().unwrap().remove(1);
    verify(&dropped).fails("record 2");
    for (from, to) in [("lead", "owner"), ("o-2", "o-9")] {
        verify(&serde_json::from_str(&receipt.to_string().replace(from, to)).unwrap())
            .fails("changed");
    }
    app.person("risk", &format!("GET /v1/calls/{id}/receipt"))
        .send()
        .is(404, "not_found");
    app.person("lead", "GET /v1/audit")
        .send()
        .is(403, "not_authorized");
}

#[test]
fn a_record_edited_in_the_store_fails_the_export() {
    let (app, _) = busy();
    app.database
        .run("UPDATE records SET line = replace(line, '\"lead\"', '\"owner\"')");
    app.run("audit export export").fails("was altered");
}

#[test]
fn pruning_and_erasing_break_no_proof() {
    let (mut app, id) = busy();
    app.export("first");
    app.refund("o-3", 5).key("k").send().ok();
    for file in ["first/records.jsonl", "first/details.jsonl"] {
        let whole = app.read(file);
        app.write(file, "");
        app.run("audit prune first").fails("nothing was pruned");
        app.write(file, whole);
    }
    let pruned = app.run("audit prune first --json").json()["pruned"].take();
    assert_eq!(app.export("second")["pruned"], pruned);
    assert_lacks(&app.read("second/records.jsonl"), &id);
    assert_has(&app.read("second/details.jsonl"), "o-3");

    app.change("retention", json!({ "requests": "1d", "details": "2d" }));
    app.reload();
    app.advance(DAY + 1);
    until("the request is erased", || {
        app.call(&id)["request"].is_null()
    });
    assert_eq!(app.call(&id)["args"]["order_id"], "o-2");
    app.advance(DAY);
    until("the details are erased", || {
        app.call(&id)["args"].is_null() && !app.get("/v1/audit").body.contains("o-3")
    });
    assert_eq!(app.export("third")["details"], 0);
    app.run("audit verify third --key keys.txt --since first")
        .ok();
    app.run("audit verify first --key keys.txt --since third")
        .fails("only");
    app.run("audit prune third").ok();
    assert_eq!(
        app.refund("o-3", 5)
            .key("k")
            .send()
            .header("tillkeeper-state"),
        Some("succeeded")
    );
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn the_csv_is_safe_in_a_spreadsheet() {
    let app = App::running();
    app.shop.order("o-1", "customer", "+SUM(A1)\n\"x\"");
    app.refund("o-1", 19.9)
        .header("tillkeeper-reference", "=1+1,@x")
        .send()
        .ok();
    app.run("audit export calls.csv").fails("add `--csv`");
    app.run("audit export calls.csv --csv").ok();
    let mut reader = csv::Reader::from_path(app.path("calls.csv")).unwrap();
    let rows: Vec<std::collections::BTreeMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(
        ["amount", "currency", "reference", "customer"].map(|name| &rows[0][name]),
        ["19.90", "USD", "'=1+1,@x", "'+SUM(A1)\\n\"x\""]
    );
    app.run("audit export calls.csv --csv").fails("exists");
}

#[test]
fn after_a_restore_nothing_that_the_lost_time_may_have_paid_is_sent() {
    let mut app = App::running();
    let id = app.refund("o-1", 240).send().held();
    let copy = if app.database.is_postgres() {
        app.run("backup copy.db").fails("pg_dump");
        app.kill();
        let (copy, server) = (
            Database::new(&app.path("")),
            database::postgres_server().unwrap(),
        );
        database::run(&server, &format!("DROP DATABASE {}", copy.name));
        database::run(
            &server,
            &format!(
                "CREATE DATABASE {} TEMPLATE {}",
                copy.name, app.database.name
            ),
        );
        app.restart();
        copy
    } else {
        app.run("backup copy.db").ok();
        app.run("backup copy.db").fails("name a new file");
        app.run("serve").fails("another server");
        app.run("restored").fails("stop it first");
        Database::sqlite(&app.path("copy.db"))
    };
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    app.export("lost");

    app.kill();
    app.change("store", copy.url.as_str());
    assert_eq!(app.run("restored --json").json()["unknown"], 1);
    app.restart();
    app.refund("o-2", 5).send().is(403, "frozen");
    app.run_as("ops", "unfreeze").ok();
    app.approve("lead", &id).is(409, "not_pending");
    app.advance(HOUR);
    app.let_worker_run();
    assert_eq!(
        (&app.call(&id)["state"], app.shop.count()),
        (&json!("outcome_unknown"), 1)
    );
    app.export("new");
    app.run("audit verify new --key keys.txt --since lost")
        .fails("it was restored");
}
