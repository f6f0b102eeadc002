//! At most once, or we say "unknown".

use crate::support::*;

fn without_idempotency() -> App {
    App::new().set("upstreams.shop.idempotency", json!(null))
}

fn resolve(app: &App, id: &str, outcome: &str) -> Message {
    app.admin(
        &format!("calls/{id}/resolve"),
        json!({ "outcome": outcome, "comment": "Asked the provider." }),
    )
}

fn edit_config(app: &App, from: &str, to: &str) {
    app.write(
        "config/tillkeeper.yaml",
        app.read("config/tillkeeper.yaml").replace(from, to),
    );
    app.reload();
}

/// Sends a refund that the shop sits on, and returns its id.
fn stalled(app: &App) -> (Connection, String) {
    stalled_by(app, Act::Stall)
}

fn stalled_by(app: &App, stall: Act) -> (Connection, String) {
    app.shop.next_writes([stall]);
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&app.refund("o-1", 5).key("k").wire());
    until("the shop has it", || app.shop.count() == 1);
    (
        connection,
        app.get("/v1/calls").data()[0]["id"]
            .as_str()
            .unwrap()
            .into(),
    )
}

#[test]
fn without_idempotency_a_lost_answer_is_never_sent_again() {
    let mut app = without_idempotency().start();
    app.shop.next_writes([Act::PayThen(Vec::new())]);
    let reply = app
        .refund("o-1", 5)
        .key("k")
        .send()
        .is(502, "outcome_unknown");
    assert_eq!(reply.json["error"]["sent"], json!(null));
    app.restart();
    app.advance(HOUR);
    app.let_worker_run();
    app.refund("o-1", 5)
        .key("k")
        .send()
        .is(502, "outcome_unknown");
    app.refund("o-1", 5)
        .key("new")
        .send()
        .is(502, "outcome_unknown");
    assert_eq!(
        app.refund("o-1", 6).send().is(409, "in_progress").json["error"]["original"],
        reply.id()
    );
    assert_eq!(app.shop.count(), 1);

    app.person("lead", &format!("POST /v1/calls/{}/resolve", reply.id()))
        .json(json!({ "outcome": "failed" }))
        .send()
        .is(403, "not_authorized");
    resolve(&app, &reply.id(), "succeeded").ok();
    resolve(&app, &reply.id(), "failed").is(409, "wrong_state");
    app.refund("o-1", 5).send().is(403, "duplicate");
    app.refund("o-1", 6).send().ok();
}

#[test]
fn unclear_answers_are_unknown() {
    let app = without_idempotency()
        .set("upstreams.shop.timeout", "2s")
        .start();
    let cut_short = Act::PayThen(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{".into());
    let acts = [408, 409, 500, 503]
        .map(|status| json_reply(status, "{}"))
        .into_iter()
        .chain([Act::Stall, cut_short]);
    for (act, number) in acts.zip(1..) {
        app.shop.next_writes([act]);
        app.refund(&format!("o-{number}"), 5)
            .send()
            .is(502, "outcome_unknown");
        assert_eq!(app.shop.count(), number);
    }
}

#[test]
fn a_resend_has_the_same_key_and_bytes_and_only_proof_settles_it() {
    let app = App::new()
        .with("limits: [{ name: one, for: refund, window: 1s, count: 1, effect: deny }]")
        .start();
    app.shop.next_writes([
        Act::PayThen(Vec::new()),
        json_reply(409, "{}"),
        json_reply(401, "{}"),
        json_reply(400, "{}"),
        Act::Stall,
    ]);
    let id = app
        .refund("o-1", 5)
        .key("k")
        .send()
        .is(502, "outcome_unknown")
        .id();
    until("three resends were refused", || {
        app.shop.count() == 5 || (app.advance(SECOND / 10), false).1
    });
    assert_eq!(app.call(&id)["state"], "outcome_unknown");
    app.refund("o-2", 5).send().is(403, "limit_exceeded");
    resolve(&app, &id, "failed").is(409, "in_progress");

    app.shop.release();
    app.reaches(&id, "succeeded");
    assert_eq!(app.refund("o-1", 5).key("k").send().ok().json["id"], "re-1");
    let writes = app.shop.writes();
    assert!(
        writes
            .iter()
            .all(|write| (&write.headers, &write.body) == (&writes[0].headers, &writes[0].body))
    );
    assert_eq!((writes.len(), app.shop.books().paid.len()), (5, 1));
}

#[test]
fn there_is_no_resend_late_frozen_under_another_secret_or_after_resolve() {
    let changes: [fn(&App, &str); 6] = [
        |app, _| edit_config(app, "24h", "2s"),
        |app, _| edit_config(app, "Idempotency-Key", "X-Key"),
        |app, _| app.advance(12 * HOUR),
        |app, id| drop(resolve(app, id, "failed").ok()),
        |app, _| {
            app.secret("shop-key", "another-account");
            until("the secret is loaded", || {
                app.log().contains("loaded the changed secrets")
            });
        },
        |app, _| drop(app.admin("freezes", json!({ "agent": "second" })).ok()),
    ];
    for change in changes {
        let app = App::new()
            .set(
                "agents.second",
                json!({ "token_sha256": digest("second"), "tools": "refund" }),
            )
            .start();
        app.shop.next_writes([Act::Drop]);
        let id = app
            .refund("o-1", 5)
            .by("second")
            .send()
            .is(502, "outcome_unknown")
            .id();
        change(&app, &id);
        app.advance(5 * SECOND);
        app.let_worker_run();
        app.let_worker_run();
        assert_eq!(app.shop.count(), 1);
    }
}

#[test]
fn a_late_success_overrides_a_persons_failed_and_raises_an_alarm() {
    let app = without_idempotency().start();
    let (_connection, id) = stalled(&app);
    resolve(&app, &id, "failed").is(409, "in_progress");
    app.advance(60 * SECOND);
    app.reaches(&id, "outcome_unknown");
    resolve(&app, &id, "failed").ok();
    app.shop.release();
    app.reaches(&id, "succeeded");
    assert_eq!(
        app.events(&format!("call={id}")).last().unwrap(),
        "call.alarm"
    );
    until("the alarm is logged", || {
        app.log().contains("a person had marked as failed")
    });
}

#[test]
fn a_late_success_of_an_erased_call_is_counted_and_its_reply_is_not_kept() {
    let app = without_idempotency().start();
    let late = reply(
        201,
        "content-type: application/json\r\nlocation: /customers/c-1/refunds/re-1\r\n",
        r#"{"id":"re-1","customer":"c-1"}"#,
    );
    let (_connection, id) = stalled_by(&app, Act::StallThen(Box::new(late)));
    app.advance(60 * SECOND);
    app.reaches(&id, "outcome_unknown");
    resolve(&app, &id, "failed").ok();
    app.run("customer erase c-1 --yes").ok();
    app.shop.release();
    app.reaches(&id, "succeeded");

    assert_eq!(app.shop.count(), 1);
    assert!(
        app.database
            .texts("SELECT number || '' FROM results")
            .is_empty()
    );
    let records = app
        .get(&format!("/v1/audit?call={id}&event=call.succeeded"))
        .ok();
    assert_has(&records, "call.succeeded");
    assert_lacks(&records, "/customers/c-1");
    assert_lacks(&records, r#""c-1""#);
}

#[test]
fn a_try_that_provably_did_not_run_leaves_a_call_approved() {
    let app = without_idempotency().start();
    let id = app.refund("o-1", 240).send().held();
    app.shop
        .next_writes([json_reply(429, "{}"), json_reply(401, "{}")]);
    app.approve("lead", &id).ok();
    app.reaches_in_time(&id, "succeeded");
    assert_eq!((app.shop.count(), app.shop.books().paid.len()), (3, 1));
}

#[test]
fn an_allowed_call_that_cannot_connect_fails_as_not_sent() {
    // Bound and not listening, so connections are refused and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let policy = "tools: { ping: { upstream: down, route: POST /ping } }\nrules: [{ name: pings, for: ping, effect: allow }]";
    let mut app = App::new()
        .set(
            "upstreams.down.url",
            format!("http://{}", socket.local_addr().unwrap()),
        )
        .with(policy)
        .start();
    let ping = app.agent("POST /down/ping").key("k");
    let error = ping.send().is(503, "unavailable").json["error"].take();
    assert_eq!(
        (&error["state"], &error["sent"]),
        (&json!("failed"), &json!(false))
    );
    app.change("upstreams.down.url", app.shop.url.clone());
    app.reload();
    ping.send().ok();
}

#[test]
fn sigterm_finishes_the_sends_under_way() {
    let mut app = App::running();
    let (mut connection, id) = stalled(&app);
    app.agent("GET /shop/customers/c-1").send().ok();
    app.server().signal("TERM");
    until("it is stopping", || app.log().contains("stopping"));
    app.shop.release();
    assert_has(&connection.rest(), "re-1");
    assert!(app.process().child.wait().unwrap().success());
    app.restart();
    assert_eq!(
        (
            &app.call(&id)["state"],
            app.events("event=call.succeeded").len(),
            app.shop.count()
        ),
        (&json!("succeeded"), 2, 1)
    );
}

#[test]
fn no_send_starts_after_sigterm() {
    let app = App::running();
    app.shop.page("/orders/o-1", Act::Stall);
    let mut connection = Connection::open(&app.server().agents);
    connection.write(&app.refund("o-1", 5).wire());
    until("its fact is being read", || {
        app.shop.reads_of("/orders/o-1") == 1
    });
    app.server().signal("TERM");
    until("it is stopping", || app.log().contains("stopping"));
    app.shop.release();
    Message::read(&mut connection.0)
        .unwrap()
        .is(503, "unavailable");
    assert_eq!(app.shop.count(), 0);
}

fn app_with_outcome(rules: &str) -> App {
    let tool = format!(
        "tools: {{ pay: {{ upstream: shop, route: 'POST /pay/{{id}}', outcome: {rules} }} }}"
    );
    App::new()
        .with(&format!(
            "{tool}\nrules: [{{ name: pay, for: pay, effect: allow }}]"
        ))
        .start()
}

fn state_after(app: &App, act: Act) -> String {
    let sent = app.shop.count();
    app.shop.next_writes([act]);
    let reply = app.agent(&format!("POST /shop/pay/{sent}")).send();
    assert_eq!(app.shop.count(), sent + 1);
    reply.header("tillkeeper-state").unwrap().into()
}

#[test]
fn a_reply_that_outcome_cannot_read_is_never_a_success() {
    let app = app_with_outcome(r#"[{ when: "reply.body.result == 'Error'", state: failed }]"#);
    assert_eq!(
        state_after(&app, json_reply(200, "\u{feff}{\"result\":\"Error\"}")),
        "failed"
    );
    assert_eq!(
        state_after(&app, json_reply(200, "\u{feff}{\"result\":\"Paid\"}")),
        "succeeded"
    );
    let utf16: Vec<u8> = r#"{"result":"Error"}"#.bytes().flat_map(|byte| [byte, 0]).collect();
    let unreadable = [
        json_reply(200, r#"{"result":"Paid","result":"Error"}"#),
        json_reply(200, r#""{\"result\":\"Error\"}""#),
        json_reply(200, r#"[{"result":"Error"}]"#),
        json_reply(200, "null"),
        json_reply(200, ""),
        reply(
            200,
            "content-type: text/html\r\n",
            r#"Warning: line 3 {"result":"Error"}"#,
        ),
        reply(200, "content-type: text/xml\r\n", "<result>Error</result>"),
        reply(200, "content-type: text/plain\r\n", utf16),
    ];
    for (number, act) in unreadable.into_iter().enumerate() {
        assert_eq!(state_after(&app, act), "outcome_unknown", "reply {number}");
    }
    assert_eq!(state_after(&app, reply(204, "", "")), "succeeded");
    assert_eq!(
        state_after(
            &app,
            reply(400, "content-type: text/html\r\n", "Bad request")
        ),
        "failed"
    );
}

#[test]
fn an_unreadable_reply_decides_nothing_unless_the_rules_do_not_need_its_fields() {
    let text = |status, body| reply(status, "content-type: text/plain\r\n", body);
    let app = app_with_outcome(
        "[{ when: '!has(reply.body.error)', state: succeeded }, { when: 'true', state: failed }]",
    );
    assert_eq!(
        state_after(&app, text(200, "Paid, perhaps")),
        "outcome_unknown"
    );
    assert_eq!(
        state_after(&app, text(400, "Bad request")),
        "outcome_unknown"
    );

    let app = app_with_outcome(
        r#"[{ when: "reply.status == 202 && reply.body.queued", state: outcome_unknown }, { when: "reply.body == 'NO'", state: failed }]"#,
    );
    assert_eq!(state_after(&app, text(200, "OK")), "succeeded");
    assert_eq!(state_after(&app, text(200, "\u{feff}NO")), "failed");
}

#[test]
fn no_guard_in_a_rule_lets_an_unreadable_reply_pass_for_a_success() {
    for when in [
        "has(reply.body.error)",
        "reply.body != null && reply.body.error == 'No'",
        "type(reply.body) == map && reply.body.error == 'No'",
        "'error' in reply.body",
    ] {
        let app = app_with_outcome(&format!(r#"[{{ when: "{when}", state: failed }}]"#));
        for body in ["", "null", r#"[{"error":"No"}]"#] {
            assert_eq!(
                state_after(&app, json_reply(200, body)),
                "outcome_unknown",
                "{when}: {body}"
            );
        }
        assert_eq!(
            state_after(&app, json_reply(200, r#"{"error":"No"}"#)),
            "failed"
        );
        assert_eq!(
            state_after(&app, json_reply(200, r#"{"id":"1"}"#)),
            "succeeded"
        );
    }
}

#[test]
fn a_reversal_is_not_missed_in_an_empty_body_or_in_an_object_that_was_encoded_twice() {
    let app = app_with_outcome(
        r#"[{ when: "reply.body.data.result == 'Error'", settlement: reversed }]"#,
    );
    for body in ["", r#"{"data":"{\"result\":\"Error\"}"}"#] {
        assert_eq!(
            state_after(&app, json_reply(200, body)),
            "outcome_unknown",
            "{body}"
        );
    }
    assert_eq!(
        state_after(&app, json_reply(200, r#"{"data":"fine"}"#)),
        "succeeded"
    );
}
