//! What a release stored opens in every later one. The files in `tests/fixtures/format-1` are never made again.

use std::fs;

use crate::support::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

#[test]
fn a_store_of_format_1_opens_whole_and_goes_on() {
    let mut app = App::new();
    app.write(
        "data/old.db",
        fs::read(format!("{FOLDER}/store.db")).unwrap(),
    );
    if app.database.is_postgres() {
        app.run("migrate --from data/old.db").ok();
    } else {
        app.change("store", "sqlite://../data/old.db");
    }
    app.advance(HOUR);
    app.restart();

    let stored: Json =
        serde_json::from_slice(&fs::read(format!("{FOLDER}/calls.json")).unwrap()).unwrap();
    assert_eq!(stored.as_object().unwrap().len(), 10);
    for (state, was) in stored.as_object().unwrap() {
        let now = app.call(was["id"].as_str().unwrap());
        let fields = was.as_object().unwrap().iter();
        // Its sender is gone, so that one has moved on by now.
        for (name, value) in fields.filter(|(name, _)| state != "executing" || *name == "request") {
            assert!(
                name == "retry_at" || now[name] == *value,
                "{name} of the {state} call: {}",
                now[name]
            );
        }
    }

    app.run_as("ops", "unfreeze").ok();
    let paid = app.refund("o-succeeded", 5).key("k").send().ok();
    assert_eq!(
        (paid.id().as_str(), app.shop.count()),
        (stored["succeeded"]["id"].as_str().unwrap(), 0)
    );
    app.refund("o-succeeded", 5)
        .key("other")
        .send()
        .is(403, "duplicate");

    // The mock is at a new address, so the old approval comes back for a signature.
    let id = stored["approved"]["id"].as_str().unwrap();
    app.reaches_in_time(id, "pending_approval");
    app.approve("lead", id).ok();
    app.reaches(id, "succeeded");
    let [sent] = &app.shop.writes()[..] else {
        panic!("not one write")
    };
    assert_eq!(sent.body, stored["approved"]["request"]["body"]);
    assert_has(sent.header("authorization").unwrap(), SHOP_KEY);

    app.export("new");
    app.write(
        "earlier",
        fs::read(format!("{FOLDER}/export/checkpoint")).unwrap(),
    );
    app.run("audit verify new --key keys.txt --since earlier")
        .ok();
}

#[test]
fn an_export_and_a_receipt_of_format_1_verify() {
    for path in ["export", "receipt.json"] {
        let mut verify = binary();
        verify
            .args(["audit", "verify", path, "--key", "keys.txt", "--json"])
            .current_dir(FOLDER);
        let report = Output::of(&mut verify, "").json();
        assert!(
            report["details"].as_u64() > Some(0) && report["details_absent"] == 0,
            "{report}"
        );
    }
}
