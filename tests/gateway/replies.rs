//! What comes back from the upstream, and what the agent is given.

use std::io::Write;

use crate::support::*;

const JSON: &str = "content-type: application/json\r\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_redacted_reply_keeps_its_other_bytes_and_its_framing() {
    let app = App::running();
    let body = r#"{ "email":"zoë@example.com", "n": 1.10, "address": {"street": "1 High St", "city": "Zürich"}, "pay": "to DE89370400440532013000" }"#;
    app.shop.page(
        "/customers/c-1",
        reply(
            200,
            &format!("{JSON}etag: \"1\"\r\nx-echo: {SHOP_KEY}\r\nset-cookie: s=1\r\n"),
            body,
        ),
    );
    let mut connection = Connection::open(&app.server().agents);
    for _ in 0..2 {
        let reply = connection.send(&app.agent("GET /shop/customers/c-1")).ok();
        assert_eq!(
            reply.body,
            r#"{ "email":"[REDACTED]", "n": 1.10, "address": {"street": "[REDACTED]", "city": "Zürich"}, "pay": "to [REDACTED]" }"#
        );
        assert_eq!(
            ["etag", "x-echo", "set-cookie"].map(|name| reply.header(name)),
            [None, Some("[REDACTED]"), None]
        );
    }
}

#[test]
fn an_upstream_error_arrives_whole_and_redacted() {
    let app = App::running();
    for status in [401, 402, 429] {
        app.shop.next_writes([json_reply(
            status,
            format!(r#"{{"why":"bad key {SHOP_KEY}","receipt_email":"a@example.com"}}"#),
        )]);
        let reply = app.refund("o-1", 5).send().is(status, "");
        assert_eq!(
            (reply.body.as_str(), reply.header("tillkeeper-state")),
            (
                r#"{"why":"bad key [REDACTED]","receipt_email":"[REDACTED]"}"#,
                Some("failed")
            )
        );
    }
}

#[test]
fn compressed_and_chunked_replies_are_redacted_with_truthful_headers() {
    let app = App::running();
    let text = r#"{"card":"4242424242424242"}"#;
    let chunks: String = text
        .chars()
        .map(|character| format!("1\r\n{character}\r\n"))
        .collect();
    let chunked = format!(
        "HTTP/1.1 200 OK\r\n{JSON}upgrade: h2\r\nconnection: upgrade\r\ntransfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
    );
    for act in [
        reply(
            200,
            &format!("{JSON}content-encoding: gzip\r\n"),
            gzip(text.as_bytes()),
        ),
        Act::Raw(chunked.into()),
    ] {
        app.shop.page("/pages/p", act);
        let reply = app.agent("GET /shop/pages/p").send().ok();
        assert_eq!(reply.body, r#"{"card":"[REDACTED]"}"#);
        assert_eq!(
            ["content-encoding", "upgrade", "transfer-encoding"].map(|name| reply.header(name)),
            [None; 3]
        );
    }
}

#[test]
fn a_redirect_is_not_followed_and_the_log_names_it() {
    let (app, other) = (App::running(), Shop::start());
    app.shop.next_writes([reply(
        307,
        &format!("location: {}/refunds\r\n", other.url),
        "",
    )]);
    let id = app.refund("o-1", 5).send().is(502, "outcome_unknown").id();
    assert_has(&app.get(&format!("/v1/audit?call={id}")), &other.url);
    assert!(other.books().received.is_empty());
}

#[test]
fn a_reply_that_cannot_be_read_is_withheld_and_the_agent_learns_whether_it_ran() {
    let app = App::new().set("bounds.response_bytes", "64KiB").start();
    let unreadable = [
        json_reply(200, r#"{"email":"private@example.com""#),
        reply(
            200,
            "content-type: text/html\r\n",
            "<p>private@example.com</p>",
        ),
        reply(
            200,
            "content-type: image/png\r\n",
            b"\x89PNG\0private@example.com",
        ),
        reply(
            200,
            &format!("{JSON}content-encoding: br\r\n"),
            "private@example.com",
        ),
        reply(
            200,
            &format!("{JSON}content-encoding: gzip\r\n"),
            gzip(format!("{{}}{}", " ".repeat(1 << 20)).as_bytes()),
        ),
        json_reply(200, json!({ "long": "x".repeat(65 << 10) })),
        Act::Endless,
    ];
    for (act, number) in unreadable.into_iter().zip(1..) {
        app.shop.page("/customers/c-1", act.clone());
        assert_lacks(
            &app.agent("GET /shop/customers/c-1")
                .send()
                .is(502, "reply_withheld"),
            "private@",
        );
        app.shop.next_writes([act]);
        let error = app
            .refund("o-1", number)
            .send()
            .is(502, "reply_withheld")
            .json["error"]
            .take();
        assert_eq!(
            (&error["state"], &error["sent"]),
            (&json!("succeeded"), &json!(true))
        );
    }
}

#[test]
fn an_answer_shows_nothing_that_policy_redacts() {
    let policy = "answers: [{ for: refund_order, succeeded: 'Sent to {customer}.' }]\nredact: [{ for: refund, detect: [email] }]";
    let app = App::new().with(policy).start();
    app.shop.order("o-1", "customer", "zoe@example.com");
    assert_eq!(
        app.call(&app.refund("o-1", 5).send().ok().id())["answer"],
        "Sent to [REDACTED]."
    );
    assert_lacks(&app.get("/v1/audit"), "zoe@");
}

#[test]
fn a_result_of_several_megabytes_is_stored_whole_with_its_record() {
    let (app, body) = (
        App::running(),
        json!({ "note": "x".repeat(5 << 20) }).to_string(),
    );
    app.shop.next_writes([json_reply(200, body.clone())]);
    let id = app.refund("o-1", 5).key("k").send().ok().id();
    assert!(app.refund("o-1", 5).key("k").send().ok().body == body && app.shop.count() == 1);
    assert_eq!(app.get(&format!("/v1/audit?call={id}")).data().len(), 2);
}
