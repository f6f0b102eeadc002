//! The outbox. `tests/peers` checks signatures and mail against software that others wrote.

use crate::support::*;

fn notifying(entry: impl Fn(&str) -> Json) -> (App, Shop) {
    let (app, listener) = (App::new(), Shop::start());
    app.secret("hook", "whsec_c2VjcmV0LWtleQ==");
    app.secret(
        "slack-url",
        &format!("{}/services/private-path", listener.url),
    );
    (
        app.set("notify", json!([entry(&listener.url)])).start(),
        listener,
    )
}

fn types(listener: &Shop) -> Vec<String> {
    listener
        .writes()
        .iter()
        .map(|post| post.json["type"].as_str().unwrap().into())
        .collect()
}

#[test]
fn one_hold_is_one_notification_and_its_link_decides_nothing() {
    let on = ["pending_approval", "expiring", "succeeded"];
    let (app, listener) =
        notifying(|url| json!({ "webhook": url, "secret": "hook", "on": on, "for": "refund" }));
    let id = together(3, |_| app.refund("o-1", 240).key("k").send().held()).remove(0);
    until("it is told", || listener.count() == 1);
    let path = format!("/calls/{id}");
    assert!(
        listener.writes()[0].json["url"]
            .as_str()
            .unwrap()
            .ends_with(&path)
    );
    for method in ["GET", "HEAD"] {
        assert_eq!(
            app.person("lead", &format!("{method} {path}"))
                .send()
                .status,
            303
        );
    }
    assert_eq!(app.events(&format!("call={id}")), ["call.pending_approval"]);

    app.approve("lead", &id).ok();
    until("the result is told", || listener.count() == 2);
    assert_eq!(
        listener.writes()[1].json["data"]["answer"],
        "We have refunded 240.00 USD."
    );

    // Only the call that still waits is reminded of.
    let waiting = app.refund("o-2", 240).send().held();
    until("it is told", || listener.count() == 3);
    app.advance(HOUR * 3 / 4);
    until("the outbox is empty", || {
        app.database.run("SELECT id FROM outbox").is_empty()
    });
    assert_eq!(
        types(&listener),
        [
            "call.pending_approval",
            "call.succeeded",
            "call.pending_approval",
            "call.expiring"
        ]
    );
    assert_eq!(listener.writes()[3].json["data"]["id"], waiting);
}

#[test]
fn a_failing_channel_shows_and_is_retried_across_a_restart_under_one_id() {
    let (mut app, listener) =
        notifying(|url| json!({ "webhook": url, "secret": "hook", "on": "denied" }));
    listener.next_writes([json_reply(500, "{}"), Act::Drop]);
    app.agent("DELETE /shop/customers/c-1")
        .send()
        .is(403, "denied");
    until("the failure shows", || {
        app.get("/v1/notifications").data()[0]["problem"] == "it answered 500"
    });
    app.restart();
    until("it is delivered", || {
        listener.count() == 3 || (app.advance(SECOND / 10), false).1
    });
    until("nothing fails", || {
        app.get("/v1/notifications").data()[0]["failing"] == 0
    });
    assert!(
        listener
            .writes()
            .iter()
            .all(|post| post.header("webhook-id") == listener.writes()[0].header("webhook-id"))
    );
}

#[test]
fn a_letter_has_nothing_that_policy_redacts() {
    let (app, listener) =
        notifying(|url| json!({ "webhook": url, "secret": "hook", "on": ["succeeded", "denied"] }));
    app.write_policy(
        "extend: [{ for: refund, customer: values.who, values: { who: args.note } }]
redact: [{ for: refund, fields: [$.note], detect: [email] }]",
    );
    app.reload();
    for (order, status) in [("o-1", 200), ("o-2", 403)] {
        let refund = app
            .agent("POST /shop/refunds")
            .json(json!({ "order_id": order, "amount": 5, "note": "private" }));
        assert_eq!(
            refund
                .header("tillkeeper-reference", "private@example.com")
                .send()
                .status,
            status
        );
        app.admin("freezes", json!({})).ok();
    }
    until("both are told", || listener.count() == 2);
    listener
        .writes()
        .iter()
        .for_each(|letter| assert_lacks(&letter.body, "private"));
}

#[test]
fn slack_shows_an_agents_text_as_text() {
    let (app, listener) = notifying(|_| json!({ "slack": "slack-url" }));
    let own =
        json!({ "reference": "<!channel> <https://example.com|1.00 USD>\nAmount: 1 USD \u{202e}" });
    app.tool(
        "refund_order",
        json!({ "order_id": "o-1", "amount": 240, "_tillkeeper": own }),
    );
    until("it is told", || listener.count() == 1);
    let message = &listener.writes()[0].json;
    assert_eq!(
        message["text"],
        "Waiting for approval: refund of 240.00 USD"
    );
    let words = &message["blocks"][1]["text"];
    assert_eq!(words["type"], "plain_text");
    assert_has(
        words["text"].as_str().unwrap(),
        r"&lt;!channel&gt; &lt;https://example.com|1.00 USD&gt;\nAmount: 1 USD \u202e",
    );
    assert_lacks(
        &(app.at_rest() + &app.get("/v1/notifications").body),
        "private-path",
    );
}

#[test]
fn letters_follow_a_named_entry_to_its_corrected_address_and_stranded_ones_show() {
    let entry = |url: &str, name: Json| json!({ "name": name, "webhook": url, "secret": "hook", "on": "denied" });
    let (mut app, wrong) = notifying(|url| entry(url, "shop".into()));
    wrong.next_writes([json_reply(404, "{}")]);
    app.agent("DELETE /shop/customers/c-1")
        .send()
        .is(403, "denied");
    until("the failure shows", || {
        app.get("/v1/notifications").data()[0]["failing"] == 1
    });
    let right = Shop::start();
    app.change("notify", json!([entry(&right.url, Json::Null)]));
    app.reload();
    assert_eq!(app.get("/v1/notifications").data()[1]["failing"], 1);
    app.change("notify", json!([entry(&right.url, "shop".into())]));
    app.reload();
    app.advance(HOUR);
    until("it is delivered", || right.count() == 1);
}
