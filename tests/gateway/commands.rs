//! The command line, as a new user meets it.

use crate::support::*;

#[test]
fn the_demo_tells_the_truth_and_its_printed_commands_work_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let demo = || {
        let mut command = binary();
        command
            .args(["demo", "--any-ports"])
            .current_dir(&folder)
            .env("DATABASE_URL", "sqlite://real.db");
        Process::start(&mut command, "Running").unwrap()
    };
    let (first, text) = demo();
    for part in [
        "200 {\"amount_cents\":4000",
        "403 approval_required",
        "403 denied",
        "[REDACTED]",
        "received 1 refund and 0 deletes",
    ] {
        assert_has(&text, part);
    }
    drop(first);
    let _second = demo();
    let line = |part: &str| {
        text.lines()
            .find(|line| line.contains(part))
            .unwrap()
            .split_whitespace()
            .skip(1)
    };
    let mut approve = binary();
    approve
        .envs(line("export ").filter_map(|pair| pair.split_once('=')))
        .args(line("approvals approve"))
        .arg("--yes");
    assert_has(&Output::of(&mut approve, "").ok(), "is now succeeded");
    let shop = line("curl ")
        .next()
        .unwrap()
        .trim_start_matches("http://")
        .trim_end_matches("/counts");
    assert_eq!(Request::new(shop, "GET /counts").send().json["refunds"], 2);
    assert!(
        !folder
            .path()
            .join("tillkeeper-demo/config/real.db")
            .exists()
    );
}

#[test]
fn init_gives_a_working_set_up_and_never_overwrites() {
    let folder = tempfile::tempdir().unwrap();
    let command = |dir: &str, line: &str| {
        let mut command = binary();
        command
            .args(line.split(' '))
            .current_dir(folder.path().join(dir));
        command
    };
    let run = |dir: &str, line: &str| Output::of(&mut command(dir, line), "demo-shop-key\n");
    for (dir, flags) in [
        ("starter", " --starter"),
        ("stripe", " --pack stripe"),
        ("adyen", " --pack adyen"),
        ("paypal", " --pack paypal"),
        ("square", " --pack square"),
    ] {
        run("", &format!("init {dir}{flags}")).ok();
        run(dir, "policy test --strict").ok();
    }
    let tokens = run("", "init --json").json()["tokens"].take();
    let key = std::fs::read(folder.path().join("data/master.key")).unwrap();
    run("", "init").fails("never overwrites");
    assert_eq!(
        std::fs::read(folder.path().join("data/master.key")).unwrap(),
        key
    );

    let (_shop, text) =
        Process::start(&mut command("", "demo --shop-only 0"), "The mock shop").unwrap();
    let path = folder.path().join("config/tillkeeper.yaml");
    let config = std::fs::read_to_string(&path)
        .unwrap()
        .replace(":8080", ":0")
        .replace(":8081", ":0");
    std::fs::write(
        &path,
        config.replace(
            "http://127.0.0.1:9000",
            text.split([' ', ','])
                .find(|word| word.starts_with("http"))
                .unwrap(),
        ),
    )
    .unwrap();
    run("", "secret set shop-key").ok();
    let (server, _) = Process::start(&mut command("", "serve"), "ready").unwrap();
    let refund = Request::new(&server.agents, "POST /shop/refunds")
        .json(json!({ "order_id": "o-1", "amount": 19.99 }));
    assert_eq!(
        refund
            .header("x-api-key", tokens["support-bot"].as_str().unwrap())
            .send()
            .ok()
            .json["amount_cents"],
        1999
    );
}

#[test]
fn approve_signs_what_was_shown_and_an_agent_cannot_forge_the_screen() {
    let app = App::running();
    let body = "{\"order_id\":\"o-1\",\"amount\":240,\n\"note\":\"\\u001b[2J\\nAmount 1.00 USD \u{202e}\u{9b}\"}";
    let id = app.agent("POST /shop/refunds").json(body).send().held();
    assert_has(
        &app.run_as("lead", "approvals list").ok(),
        &format!("{id}  240.00 USD"),
    );
    let shown = app.run_as("lead", &format!("approvals show {id}")).ok();
    assert_has(&shown, &format!("POST {}/refunds", app.shop.url));
    assert_has(&shown, "1 of lead or finance (review)");
    assert_eq!(
        shown
            .lines()
            .filter(|line| line.trim().starts_with("Amount"))
            .count(),
        1
    );
    let as_json = app
        .run_as("lead", &format!("approvals show {id} --json"))
        .ok();
    assert!(!(shown.clone() + &as_json).contains(['\u{1b}', '\u{202e}', '\u{9b}']));
    assert_eq!(
        serde_json::from_str::<Json>(&as_json).unwrap()["request"]["body"],
        body
    );

    let digest = shown.split_whitespace().last().unwrap();
    app.run_as("lead", &format!("approvals approve {id}"))
        .fails(&format!("--digest {digest}"));
    app.run_as("lead", &format!("approvals approve {id} --digest 00"))
        .fails("digest_mismatch");
    app.run_as("owner", &format!("approvals approve {id} --yes"))
        .fails("You own this agent");
    assert_eq!(app.shop.count(), 0);
    assert_has(
        &app.run_as(
            "lead",
            &format!("approvals approve {id} --digest {digest} --comment checked"),
        )
        .ok(),
        "succeeded",
    );
    assert_has(
        &app.run_as("lead", &format!("calls show {id}")).ok(),
        "signed (lead): checked",
    );
    assert_eq!(
        app.run_as("ops", "calls list --state succeeded --json")
            .json()["data"][0]["id"],
        id
    );
}

#[test]
fn admins_commands_work_and_wrong_usage_exits_with_2() {
    let app = App::running();
    let [rejected, cancelled, expired] =
        ["o-1", "o-2", "o-3"].map(|order| app.refund(order, 240).send().held());
    app.shop.next_writes([Act::Drop]);
    let unknown = app.refund("o-4", 5).send().id();
    app.run_as("lead", &format!("approvals reject {rejected} --reason no"))
        .ok();
    app.run_as("ops", &format!("calls cancel {cancelled}")).ok();
    app.run_as("ops", &format!("calls resolve {unknown} --outcome failed"))
        .ok();
    app.advance(HOUR);
    assert_has(
        &app.run_as("ops", &format!("calls renew {expired}")).ok(),
        "is pending_approval",
    );
    assert_eq!(
        [rejected, cancelled, unknown].map(|id| app.call(&id)["state"].take()),
        ["rejected", "cancelled", "failed"]
    );
    app.run_as("ops", "freeze --upstream shop").ok();
    assert_has(&app.run_as("lead", "freeze --list").ok(), "shop");

    for line in [
        "",
        "aprove",
        "calls show nonsense",
        "calls list --state paid",
        "audit verify x",
    ] {
        assert_eq!(app.run(line).status, 2, "{line}");
    }
    app.run("approvals list").fails("TILLKEEPER_TOKEN");
    app.run("serve --config missing.yaml")
        .fails("tillkeeper init");
    let token = app.run("token --json").json();
    assert_eq!(
        token["token_sha256"],
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest(
            token["token"].as_str().unwrap()
        ))
    );
}

#[test]
fn a_call_approved_during_a_freeze_says_what_it_waits_for() {
    let app = App::running();
    let id = app.refund("o-1", 240).key("k").send().held();
    app.run_as("ops", "freeze").ok();
    assert_has(
        &app.run_as("lead", &format!("approvals approve {id} --yes"))
            .ok(),
        "Writes are frozen",
    );
    assert_has(
        &app.refund("o-1", 240)
            .key("k")
            .send()
            .is(409, "in_progress"),
        "writes are frozen",
    );
}
