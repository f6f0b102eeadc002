//! Secrets, credentials and the rotation of keys.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

#[test]
fn nothing_private_is_at_rest_in_a_log_or_in_a_listing() {
    let app = App::running();
    app.agent("GET /shop/customers/c-1").send().ok();
    let body = json!({ "order_id": "o-private", "amount": 240, "note": format!("4242424242424242 {} {SHOP_KEY}", token("bot")) });
    let id = app
        .agent("POST /shop/refunds")
        .json(body)
        .key("private-key")
        .header("tillkeeper-evidence", "private evidence")
        .send()
        .held();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    app.agent(&format!("GET /shop/nothing/{}", token("bot")))
        .send()
        .is(404, "unknown_tool");
    let listings = [
        "/v1/audit",
        "/v1/calls",
        "/v1/upstreams",
        "/v1/policy",
        "/metrics",
        &format!("/v1/calls/{id}"),
    ]
    .map(|path| app.get(path).ok().body);
    app.export("export");
    let shown = listings.concat()
        + &app.run("secret list").ok()
        + &app.read("export/details.jsonl")
        + &app.read("export/records.jsonl");
    assert_has(&shown, "{\"bearer\":\"***\"}");
    let at_rest = app.at_rest();
    assert_has(&at_rest, &id);
    for secret in [
        SHOP_KEY,
        &token("bot"),
        &token("lead"),
        "private@example.com",
        "4242424242424242",
    ] {
        assert!(
            !shown.contains(secret) && !at_rest.contains(secret),
            "{secret}"
        );
    }
    for sealed in ["o-private", "private evidence", "private-key"] {
        assert!(!at_rest.contains(sealed), "{sealed}");
    }
}

#[test]
fn every_kind_of_credential_is_sent() {
    let mut app = App::new();
    app.secret("pair", "client-id:client-secret");
    app = app.start();
    let basic = format!("Basic {}", STANDARD.encode("client-id:client-secret"));
    let oauth = json!({ "oauth2": "pair", "token_url": format!("{}/token", app.shop.url) });
    let grant = |token: &str| json_reply(200, json!({ "access_token": token, "expires_in": 600 }));
    app.shop
        .next_writes([grant("first-access"), grant("second-access")]);
    app.shop
        .page("/pages/p", json_reply(200, r#"["first-access"]"#));
    let sent = |app: &App, name: &str| {
        let reply = app.agent("GET /shop/pages/p").send().ok();
        (
            app.shop
                .books()
                .received
                .last()
                .unwrap()
                .header(name)
                .map(String::from),
            reply.body,
        )
    };
    for (auth, name, value) in [
        (json!(null), "authorization", None),
        (
            json!({ "basic": "pair" }),
            "authorization",
            Some(basic.as_str()),
        ),
        (
            json!({ "headers": { "X-Shop-Key": "shop-key" } }),
            "x-shop-key",
            Some(SHOP_KEY),
        ),
        (oauth, "authorization", Some("Bearer first-access")),
    ] {
        app.change("upstreams.shop.auth", auth);
        app.restart();
        assert_eq!(sent(&app, name).0.as_deref(), value);
    }
    assert_eq!(sent(&app, "authorization").1, r#"["[REDACTED]"]"#);
    app.advance(600 * SECOND);
    assert_eq!(
        sent(&app, "authorization").0.unwrap(),
        "Bearer second-access"
    );
    let grants = app.shop.writes();
    assert_eq!(
        (
            grants.len(),
            grants[0].header("authorization"),
            grants[0].body.as_str()
        ),
        (2, Some(basic.as_str()), "grant_type=client_credentials")
    );
}

#[test]
fn a_secret_changes_beside_a_running_server() {
    let app = App::running();
    app.run("secret remove shop-ky")
        .fails("did you mean `shop-key`");
    app.run("secret set shop-key").fails("empty");
    app.run("secret remove shop-key").ok();
    until("it is missed", || {
        app.get("/v1/upstreams")
            .body
            .contains("secret set shop-key")
    });
    app.refund("o-1", 5).send().is(503, "unavailable");
    app.secret("shop-key", "new value\r");
    until("it is taken", || app.refund("o-1", 5).send().status == 200);
    assert_eq!(
        app.shop.writes()[0].header("authorization"),
        Some("Bearer new value")
    );
    assert_eq!(
        (
            app.events("event=secret.set").len(),
            app.events("event=secret.removed").len()
        ),
        (2, 1)
    );
}

#[test]
fn a_wrong_master_key_is_named_and_changes_nothing() {
    let mut app = App::running();
    app.kill();
    let head = app.database.run("SELECT sealed FROM head");
    for line in ["serve", "secret set other", "key rotate", "restored"] {
        Output::of(
            app.command(line)
                .env("TILLKEEPER_MASTER_KEY", STANDARD.encode([9; 32])),
            "x",
        )
        .fails("the master key is wrong");
    }
    Output::of(
        app.command("serve").env("TILLKEEPER_MASTER_KEY", "short"),
        "",
    )
    .fails("32 bytes in base64");
    std::fs::remove_file(app.path("data/master.key")).unwrap();
    app.run("serve").fails("cannot read the master key");
    assert!(
        app.database.run("SELECT sealed FROM head") == head
            && !app.path("data/master.key").exists()
    );
}

#[test]
fn the_master_key_rotates_with_calls_pending_and_if_killed_midway() {
    let mut app = App::running();
    let (id, old) = (
        app.refund("o-1", 240).send().held(),
        app.read("data/master.key"),
    );
    for line in ["key rotate", "key rotate --finish"] {
        let crashes = (1..50).take_while(|nth| {
            app.write("own-fault", format!("crash {nth}"));
            let status = Output::of(
                app.command(line)
                    .env("TILLKEEPER_TEST_FAULT", app.path("own-fault")),
                "",
            )
            .status;
            assert_has(&app.run("secret list").ok(), "shop-key");
            assert_ne!(status, 1);
            status != 0
        });
        assert!((3..49).contains(&crashes.count()));
    }
    Output::of(
        app.command("secret list").env("TILLKEEPER_MASTER_KEY", old),
        "",
    )
    .fails("the master key is wrong");
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    app.restart();
    app.refund("o-2", 5).send().ok();
    assert!(
        app.shop
            .writes()
            .iter()
            .all(|write| write.header("authorization").unwrap().ends_with(SHOP_KEY))
    );
    app.export("export");
}

#[test]
fn the_signing_key_rotates_and_old_checkpoints_still_verify() {
    let app = App::running();
    app.export("before");
    app.write("old.txt", app.read("keys.txt"));
    app.run("key rotate --signing").ok();
    until("the server has the new key", || {
        app.get("/v1/keys").data().len() == 2
    });
    app.export("after");
    app.run("audit verify after --key old.txt")
        .fails("not signed by the key");
    assert_lacks(
        &app.run("audit verify after --key keys.txt --since before/checkpoint")
            .ok(),
        "retired",
    );
    assert_has(
        &app.run("audit verify before --key keys.txt").ok(),
        "before that key was retired",
    );
}

#[test]
fn sessions_and_undelivered_notifications_are_sealed_at_rest_too() {
    let listener = Shop::start();
    listener.books().mood = Some(Box::new(|| json_reply(500, "{}")));
    let app = App::new().set(
        "notify",
        json!([{ "webhook": listener.url, "secret": "hook" }]),
    );
    app.secret("hook", "whsec_c2VjcmV0LWtleQ==");
    let app = app.start();
    app.refund("o-private", 240).send().held();
    until("delivery has failed", || {
        app.log().contains("it answered 500")
    });
    assert_has(&listener.writes()[0].body, "o-private");
    let login = Request::new(&app.server().control, "POST /login")
        .form(&format!("token={}", token("lead")))
        .send();
    let session = login
        .header("set-cookie")
        .unwrap()
        .split(['=', ';'])
        .nth(1)
        .unwrap();

    let at_rest = app.at_rest();
    let outbox = app.database.texts("SELECT id FROM outbox");
    assert_has(&at_rest, &outbox[0]);
    let item = app.database.run("SELECT sealed FROM items").remove(0);
    assert_has(
        &at_rest,
        String::from_utf8_lossy(&item).trim_matches(|c: char| !c.is_ascii_alphanumeric()),
    );
    for sealed in ["o-private", session, "Token"] {
        assert!(!at_rest.contains(sealed), "{sealed}");
    }
}
