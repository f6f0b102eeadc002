//! Who had authority when: what the log says of it, and what an auditor can check offline.

use crate::{books::csv_rows, console::sign_in, support::*};

fn records(app: &App, event: &str) -> Vec<Json> {
    app.get(&format!("/v1/audit?event={event}")).data()
}

fn set_roles(app: &mut App, person: &str, roles: Json) {
    app.change(&format!("people.{person}.roles"), roles);
    app.load();
}

fn signatures(app: &App, folder: &str) -> Json {
    app.export(folder);
    let line = format!("audit verify {folder} --key keys.txt --signatures --json");
    app.run(&line).json()["signatures"].take()
}

#[test]
fn a_role_that_is_granted_used_and_removed_leaves_all_three_in_the_log() {
    let mut app = App::running();
    let id = app.refund("o-1", 900).send().held();
    set_roles(&mut app, "lead", json!(["lead", "finance"]));
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    set_roles(&mut app, "lead", json!(["lead"]));

    let changed = records(&app, "config.changed");
    assert_eq!(
        Vec::from_iter(changed[1..].iter().map(|record| &record["changes"])),
        [
            &json!(["people.lead.roles: added finance"]),
            &json!(["people.lead.roles: removed finance"])
        ]
    );
    assert_eq!(records(&app, "call.signed")[0]["roles"], json!(["finance"]));
    assert_has(
        &sign_in(&app, "auditor").page("/audit"),
        "people.lead.roles: added finance",
    );
    app.refund("o-2", 10).send().ok();
    assert_eq!(
        signatures(&app, "export"),
        json!({ "sent_automatically": 1, "signed_as_required": 1, "unchecked": 0, "faulty": 0, "faults": [] })
    );

    // The export cannot be made to say that they had it all along.
    let name = format!(
        "export/policies/{}.json",
        changed[1]["config"].as_str().unwrap()
    );
    app.write(&name, app.read(&name).replace("finance", "risk"));
    assert_eq!(
        app.run("audit verify export --key keys.txt --signatures")
            .status,
        1
    );
}

#[test]
fn a_change_while_it_is_stopped_is_recorded_once_and_shows_no_secret() {
    let mut app = App::running();
    app.restart();
    app.load();
    assert_eq!(records(&app, "config.changed").len(), 1);
    app.kill();
    app.change("agents.bot.token_sha256", digest("new"));
    app.change("agents.reader", Json::Null);
    app.change("upstreams.shop.url", format!("{}/v2", app.shop.url));
    app.change("roles", json!({ "lead": { "sees": ["refund"] } }));
    app.restart();
    let changed = records(&app, "config.changed");
    assert_eq!(changed.len(), 2);
    for place in [
        "agents.bot.tokens: added",
        "agents.reader: removed",
        "upstreams.shop.url",
        "roles.lead: added",
    ] {
        assert_has(&changed[1]["changes"], place);
    }
    for secret in [digest("new"), token("new"), SHOP_KEY.into()] {
        assert_lacks(&changed[1], &secret);
    }
}

#[test]
fn a_signer_who_stops_counting_is_left_out() {
    let mut app = App::new()
        .set(
            "people.finance-4",
            json!({ "roles": ["finance"], "token_sha256": digest("finance-4") }),
        )
        .start();
    let id = app.refund("o-1", 3000).send().held();
    let signed_by = |app: &App| {
        csv_rows(&sign_in(app, "auditor").page("/calls.csv")).remove(0)["signed_by"].clone()
    };
    app.approve("finance-1", &id).ok();
    app.approve("finance-2", &id).ok();
    set_roles(&mut app, "finance-1", json!(["risk"]));
    assert_eq!(signed_by(&app), "finance-2");
    app.approve("finance-3", &id).ok();
    app.approve("finance-4", &id).ok();
    app.reaches(&id, "succeeded");
    // What happens afterwards changes nothing.
    set_roles(&mut app, "finance-2", json!(["risk"]));
    assert_eq!(signed_by(&app), "finance-2 finance-3 finance-4");
    let report = app.get("/v1/report?by=approver").json;
    assert_eq!(
        report["rows"][0]["key"],
        "finance-2 + finance-3 + finance-4"
    );
    assert_eq!(signatures(&app, "export")["signed_as_required"], 1);
}

#[test]
fn a_renewal_bars_the_owner_under_whom_it_was_asked_for() {
    let mut app = App::running();
    let mut id = app.refund("o-1", 240).send().held();
    for owner in ["lead", "risk"] {
        app.advance(2 * HOUR);
        app.reaches(&id, "expired");
        app.change("agents.bot.owner", owner);
        app.load();
        id = app.admin(&format!("calls/{id}/renew"), json!({})).ok().id();
    }
    for former in ["owner", "lead"] {
        assert_eq!(app.approve(former, &id).status, 403, "{former}");
    }
    app.let_worker_run();
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn what_refused_files_take_away_is_in_the_log_and_the_export_verifies() {
    let mut app = App::running();
    let id = app.refund("o-1", 240).send().held();
    app.change("agents.bot.nonsense", 1);
    app.change("people.finance-3", Json::Null);
    app.reload();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    until("it is recorded", || {
        records(&app, "config.changed").len() == 2
    });
    assert_has(
        &records(&app, "config.changed")[1]["changes"],
        "people.finance-3",
    );
    app.change("agents.bot.nonsense", Json::Null);
    assert_eq!(signatures(&app, "export")["signed_as_required"], 1);
}
