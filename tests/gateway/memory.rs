//! Each agent and upstream has its share of memory and of the cores. `benches/run.py neighbours` has the same kinds of
//! trouble at full size.

use crate::support::*;

/// 961 KB, which would take a hundred times that as a tree.
fn small_objects() -> String {
    let list = format!("[{}]", vec![r#"{"a":1}"#; 1000].join(","));
    format!(r#"{{"lists":[{}]}}"#, vec![list; 120].join(","))
}

fn large_reply(megabytes: usize) -> Act {
    json_reply(200, json!({ "text": "x".repeat(megabytes << 20) }))
}

#[test]
fn large_holds_that_expire_while_it_is_stopped_start_in_little_memory() {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let mut app = app.start();
    let extra = small_objects();
    let hold = |n: usize| {
        let body = format!(r#"{{"order":"b-{n}","amount":240,"extra":{extra}}}"#);
        app.agent("POST /bank/payments").json(body).send().held()
    };
    let ids = together(4, hold);
    app.approve("lead", &ids[0]).ok();
    app.reaches(&ids[0], "succeeded");
    assert_has(&bank.writes()[0].body, &extra);
    // Four trees at once would take more. Without `/proc` there is no figure, and the rest still holds.
    assert!(app.server().peak_megabytes() < Some(330));

    app.kill();
    app.advance(2 * HOUR);
    app.restart();
    until("all have expired", || {
        app.metric("calls_waiting") == Some(0)
    });
    assert_eq!(
        app.call(&ids[1])["args"]["extra"]["lists"][119][999]["a"],
        1
    );
    assert!(app.server().peak_megabytes() < Some(150));
}

#[test]
fn rules_and_repeats_read_into_large_arguments_at_every_door() {
    let (app, bank) = App::new()
        .with("rules: [{ name: blocked, for: pay_bank, when: args.extra.deep.er.who == 'x' || size(args.extra.lines) > 900, effect: deny }]
repeats: [{ for: pay_bank, by: [args.extra.lines] }]")
        .with_plain("bank", json!({}));
    let app = app.start();
    let args = |order: &str, who: &str, lines: Vec<usize>| {
        let lines: Vec<_> = lines.into_iter().map(|n| json!({ "n": n })).collect();
        json!({ "order": order, "amount": 5, "extra": { "deep": { "er": { "who": who } }, "lines": lines } })
    };
    let proxied = |args: Json| app.agent("POST /bank/payments").json(args).send();
    proxied(args("a", "x", (0..500).collect())).is(403, "denied");
    proxied(args("a", "y", (0..901).collect())).is(403, "denied");
    proxied(args("a", "y", (0..500).collect())).ok();
    let by_name = app.agent("POST /_tillkeeper/tools/pay_bank");
    by_name
        .json(args("b", "y", (0..500).rev().collect()))
        .send()
        .is(403, "duplicate");
    assert_has(
        &app.tool("pay_bank", args("c", "x", (0..600).collect())),
        "denied",
    );
    assert_eq!(
        app.tool("pay_bank", args("c", "y", (0..600).collect()))["isError"],
        false
    );
    assert_eq!(bank.writes()[1].json, args("c", "y", (0..600).collect()));
    assert_eq!(bank.count(), 2);
}

#[test]
fn a_large_fact_is_cut_down_to_what_is_kept_and_that_has_a_bound() {
    let app = App::running();
    let junk = vec![r#"{"a":1}"#; 500_000].join(",");
    let order = |field: &str| {
        format!(
            r#"{{"{field}":[{junk}],"id":"o-1","customer":"c","currency":"USD","total":900,"refunded":0,"disputed":false}}"#
        )
    };
    app.shop.page("/orders/o-1", json_reply(200, order("junk")));
    app.refund("o-1", 5).send().ok();
    app.shop
        .page("/orders/o-1", json_reply(200, order("views")));
    app.refund("o-1", 6).send().is(503, "unavailable");
    assert_has(&app.log(), "the fields that are read take more than 4 MiB");
    assert!(app.server().peak_megabytes() < Some(150));
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_reply_of_small_objects_is_read_for_its_outcome_and_passed_on_without_becoming_a_tree() {
    let app = App::new();
    app.edit_policy("    action: refund\n    args: &refund", "    action: refund\n    outcome: [{ when: reply.body.result == 'Error', state: failed }]\n    args: &refund");
    let app = app.start();
    let body = format!(
        r#"{{"junk":[{}],"result":"Error"}}"#,
        vec![r#"{"a":1}"#; 400_000].join(",")
    );
    app.shop.next_writes([json_reply(200, body)]);
    let by_name = app.agent("POST /_tillkeeper/tools/refund_order");
    let reply = by_name
        .json(json!({ "order_id": "o-1", "amount": 5 }))
        .send()
        .ok();
    assert_eq!(reply.json["state"], "failed");
    assert_eq!(
        app.call(&reply.id())["result"]["body"]["junk"][399_999]["a"],
        1
    );
    assert!(app.server().peak_megabytes() < Some(150));
}

#[test]
fn unread_replies_stop_only_their_own_agent_and_no_write_loses_its_reply() {
    let app = App::new().with_other_agent().start();
    app.shop.page("/pages/large", large_reply(15));
    let read = app.agent("GET /shop/pages/large");
    let mut unread = Vec::new();
    let refused = loop {
        assert!(unread.len() < 8, "nothing bounds them");
        let mut connection = Connection::open(&app.server().agents);
        connection.write(&read.wire());
        if connection.peek_status() != 200 {
            break Message::read(&mut connection.0).unwrap();
        }
        unread.push(connection);
    };
    assert_has(
        &refused.is(429, "rate_limited"),
        "unread replies that fill its share of `bounds.memory`",
    );

    // With another agent's unread reply too, the first has no room left for the reply to a write.
    let mut others = Connection::open(&app.server().agents);
    others.write(&read.by("other").wire());
    assert_eq!(others.peek_status(), 200);
    unread.push(others);
    // No larger: a debug build could take longer to store it than PostgreSQL lets a transaction idle.
    app.shop.next_writes([large_reply(3)]);
    let refund = app.refund("o-1", 5).key("k");
    assert_has(
        &refund.send().is(502, "reply_withheld"),
        "was executed and succeeded",
    );
    drop(unread);
    until("the room is free", || {
        app.metric("buffered_bytes{pool=\"replies\"}") == Some(0)
    });
    assert!(refund.send().ok().body.len() > 3 << 20);
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn stalled_large_reads_leave_room_for_other_upstreams_and_for_every_write() {
    let (app, bank) = App::new().with_plain("bank", json!({ "timeout": "80s" }));
    let app = app.with_other_agent().start();
    let head = b"HTTP/1.1 200 OK\r\ncontent-length: 16000000\r\n\r\n";
    bank.page(
        "/customers/stalls",
        Act::Raw([&head[..], &vec![b'x'; 8 << 20]].concat()),
    );
    let stalled: Vec<_> = (0..20)
        .map(|_| Connection::open(&app.server().agents))
        .collect();
    for mut connection in stalled.iter().map(|one| one.0.get_ref()) {
        std::io::Write::write_all(
            &mut connection,
            &app.agent("GET /bank/customers/stalls").wire(),
        )
        .unwrap();
    }
    until("they fill the upstream's share", || {
        app.metric("buffered_bytes{pool=\"replies\"}") > Some(32 << 20)
    });

    app.shop.page("/pages/large", large_reply(2));
    app.agent("GET /shop/pages/large").by("other").send().ok();
    for (shop, write) in [
        (&app.shop, app.refund("o-1", 5)),
        (&bank, app.pay("bank", "b", 5)),
    ] {
        shop.next_writes([large_reply(2)]);
        assert!(write.send().ok().body.len() > 2 << 20);
    }
    assert!(app.metric("buffered_bytes{pool=\"replies\"}") < Some(64 << 20));
}

#[test]
fn requests_that_fill_one_agents_share_are_refused_by_name_and_another_goes_on() {
    let (app, bank) = App::new().with_plain("bank", json!({ "timeout": "80s" }));
    let app = app
        .with_other_agent()
        .set("bounds.read_timeout", "2s")
        .start();
    bank.books().mood = Some(Box::new(|| Act::Stall));
    let large = |order: String| {
        let body =
            json!({ "order": order, "amount": 5, "extra": { "text": "x".repeat(1_000_000) } });
        app.agent("POST /bank/payments").json(body)
    };
    let mut under_way = Vec::new();
    for n in 0..7 {
        let mut connection = Connection::open(&app.server().agents);
        connection.write(&large(format!("b-{n}")).wire());
        under_way.push(connection);
        until("it is being sent", || bank.count() == n + 1);
    }
    assert_has(
        &large("more".into()).send().is(429, "rate_limited"),
        "fill its share of `bounds.memory`",
    );
    bank.books().mood = None;
    large("other".into()).by("other").send().ok();
    assert_eq!(bank.count(), 8);
}

#[test]
fn an_expression_that_goes_over_its_budget_denies_the_call() {
    let pairwise = "args.extra.ids.all(a, args.extra.ids.exists_one(b, a == b))";
    let cut_short = [
        format!("'!{pairwise}'"),
        // Each of these would be false, and so allow, if its loops were only cut short.
        "'args.extra.ids.exists(a, args.extra.ids.filter(b, a == b).size() > 1)'".into(),
        "'args.extra.lists.exists(l, l.map(n, l[0] + n).size() > 1000)'".into(),
    ];
    for when in cut_short {
        let app = App::new().with(&format!(
            "rules: [{{ name: twice, for: pay_bank, when: {when}, effect: deny }}]"
        ));
        let (app, bank) = app.with_plain("bank", json!({}));
        let app = app.start();
        let pay = |count: usize| {
            let extra = json!({ "ids": Vec::from_iter(0..count), "lists": vec![vec![0; count]; count * 2 / 5] });
            app.agent("POST /bank/payments")
                .json(json!({ "order": count.to_string(), "amount": 5, "extra": extra }))
                .send()
        };
        pay(100).ok();
        let denied = pay(1000).is(403, "denied").id();
        assert_has(&app.call(&denied)["notes"], "went over the cost budget");
        assert_eq!(bank.count(), 1);
    }
}

#[test]
fn arguments_that_would_swell_are_refused() {
    let app = App::new();
    app.edit_policy(
        "note: { type: string }",
        "note: { type: object, additionalProperties: true }",
    );
    let app = app.start();
    let note = json!({ "k".repeat(100_000): vec![0; 1000] });
    let by_name = app.agent("POST /_tillkeeper/tools/refund_by_form");
    let refused = by_name
        .json(json!({ "order_id": "o-1", "amount": 5, "note": note }))
        .send();
    assert_has(&refused.is(413, "too_large"), "as a form");
    assert!(app.shop.books().received.is_empty());
}

#[test]
fn the_validator_sees_the_arguments_that_are_sent() {
    let app = App::new();
    app.edit_policy(
        "note: { type: string }",
        "note: { type: object, required: [ticket], additionalProperties: true }",
    );
    let app = app.start();
    let disguised = json!({ "$serde_json::private::RawValue": r#"{"ticket":"1"}"# });
    for note in [disguised.clone(), json!({ "ticket": [disguised] })] {
        let body = json!({ "order_id": "o-1", "amount": 5, "note": note });
        app.agent("POST /shop/refunds")
            .json(body)
            .send()
            .is(400, "invalid_request");
    }
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_reply_to_a_write_outwaits_a_stalled_one_even_past_its_own_deadline() {
    let (app, bank) = App::new().with_plain("bank", json!({ "timeout": "8s" }));
    let app = app.with_other_agent().start();
    let head = b"HTTP/1.1 200 OK\r\ncontent-length: 16000000\r\n\r\n";
    let stalls = Act::Raw([&head[..], &vec![b'x'; 13 << 20]].concat());
    // The first is sent first and answered last, so its time runs out while the second has all the room.
    bank.next_writes([Act::StallThen(Box::new(large_reply(2))), stalls]);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| app.pay("bank", "a", 5).by("other").send());
        until("the first is sent", || bank.count() == 1);
        app.let_worker_run();
        scope.spawn(|| app.pay("bank", "b", 5).send().is(502, "outcome_unknown"));
        until("the second fills the share", || {
            app.metric("buffered_bytes{pool=\"write_replies\"}") >= Some(13 << 20)
        });
        bank.release();
        assert!(first.join().unwrap().ok().body.len() > 2 << 20);
    });
    assert_eq!(bank.count(), 2);
}
