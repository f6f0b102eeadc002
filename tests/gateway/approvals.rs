//! A call is held, people decide, and exactly what they saw is sent.

use crate::support::*;

#[test]
fn the_upstream_gets_the_held_bytes_once_and_only_after_approval() {
    let app = App::running();
    let body = "{ \"amount\" : 2.4e2,\r\n\t\"order_id\":\"o-\\u0031\" }";
    let request = app
        .agent("POST /shop/refunds?note=a%2Bb+c")
        .json(body)
        .key("k")
        .header("x-trace", "t-1");
    let reply = request
        .header("cookie", "a=b")
        .header("tillkeeper-reference", "T-7")
        .send()
        .is(403, "approval_required");
    let (id, error) = (reply.id(), &reply.json["error"]);
    assert_eq!(
        reply.header("location").unwrap(),
        format!("/_tillkeeper/calls/{id}")
    );
    assert_eq!(
        (&error["sent"], &error["answer"]),
        (&json!(false), &json!("We are reviewing 240.00 USD."))
    );
    assert_has(&error["message"], "It is large.");

    let shown = app.call(&id);
    assert_eq!(
        (
            &shown["request"]["body"],
            &shown["amount"]["minor"],
            &shown["args"]["note"]
        ),
        (&json!(body), &json!(24000), &json!("a+b c"))
    );
    app.let_worker_run();
    assert_eq!(app.shop.count(), 0);

    app.approve("lead", &id).ok();
    let call = app.reaches(&id, "succeeded");
    let [sent] = &app.shop.writes()[..] else {
        panic!("not one write")
    };
    assert_eq!(
        (sent.line.as_str(), sent.body.as_str()),
        ("POST /refunds?note=a%2Bb+c", body)
    );
    assert_eq!(
        sent.header("authorization").unwrap(),
        format!("Bearer {SHOP_KEY}")
    );
    assert_eq!(
        (
            sent.header("x-trace"),
            sent.header("cookie"),
            sent.header("tillkeeper-reference")
        ),
        (Some("t-1"), None, None)
    );
    assert_eq!(
        sent.header("idempotency-key"),
        call["upstream_key"].as_str()
    );
    assert_eq!(
        (
            &call["settlement"],
            &call["result"]["body"]["receipt_email"]
        ),
        (&json!("submitted"), &json!("[REDACTED]"))
    );
    assert_eq!(
        app.events(&format!("call={id}")),
        [
            "call.pending_approval",
            "call.signed",
            "call.approved",
            "call.executing",
            "call.succeeded"
        ]
    );
}

#[test]
fn only_the_right_person_with_the_right_digest_approves() {
    let app = App::running();
    let (id, large) = (
        app.refund("o-1", 240).send().held(),
        app.refund("o-2", 800).send().held(),
    );
    app.approve_digest("lead", &id, &app.call(&large)["digest"])
        .is(409, "digest_mismatch");
    for person in ["owner", "ops", "auditor", "risk"] {
        app.approve(person, &id).is(403, "not_authorized");
        app.reject(person, &id).is(403, "not_authorized");
    }
    app.approve("lead", &large).is(403, "not_authorized");
    app.approve("bot", &id).is(401, "unauthenticated");
    app.refund("o-3", 5)
        .by("lead")
        .send()
        .is(401, "unauthenticated");
    app.get(&format!("/v1/approvals/{id}/approve"))
        .is(405, "invalid_request");
    let forged = json!({ "digest": app.call(&id)["digest"], "actor": "finance-1" });
    app.person("owner", &format!("POST /v1/approvals/{id}/approve"))
        .json(forged)
        .send()
        .is(400, "invalid_request");

    let inbox = |person| app.person(person, "GET /v1/approvals").send().data().len();
    assert_eq!(
        ["lead", "finance-1", "owner", "risk"].map(inbox),
        [1, 2, 2, 0]
    );
    app.person("risk", &format!("GET /v1/calls/{id}"))
        .send()
        .is(404, "not_found");
    app.let_worker_run();
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_rejected_cancelled_or_expired_call_is_never_sent() {
    let app = App::running();
    let requests = ["o-1", "o-2", "o-3"].map(|order| app.refund(order, 240).key(order));
    let ids = requests.clone().map(|request| request.send().held());
    app.reject("lead", &ids[0]).ok();
    app.agent(&format!("POST /_tillkeeper/calls/{}/cancel", ids[1]))
        .send()
        .ok();
    app.advance(HOUR);
    app.reaches(&ids[2], "expired");
    let later = app.refund("o-4", 240).send().held();
    for ((request, id), code) in requests
        .iter()
        .zip(&ids)
        .zip(["rejected", "cancelled", "expired"])
    {
        app.approve("lead", id).is(409, "not_pending");
        let reply = request.send().is(403, code);
        assert_eq!(reply.body.contains("Ask for a photo."), code == "rejected");
        assert_lacks(&reply, "Seen before");
    }
    app.let_worker_run();
    assert_eq!(
        (app.shop.count(), &app.call(&later)["state"]),
        (0, &json!("pending_approval"))
    );
}

#[test]
fn a_hold_and_an_approval_survive_sigkill() {
    let mut app = App::running();
    let id = app.refund("o-1", 240).send().held();
    let before = app.call(&id);
    app.restart();
    assert_eq!(app.call(&id), before);

    app.shop.page("/orders/o-1", Act::Stall);
    app.approve("lead", &id).ok();
    until("the worker reads the order", || {
        app.shop.reads_of("/orders/o-1") == 2
    });
    app.shop.page("/orders/o-1", Act::Normal);
    app.restart();
    assert_eq!(
        app.reaches(&id, "succeeded")["signatures"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn an_approval_counts_until_the_last_millisecond() {
    let app = App::running();
    let [early, late] = ["o-1", "o-2"].map(|order| app.refund(order, 240).send().held());
    let digest = app.call(&late)["digest"].clone();
    app.advance(HOUR - 1);
    app.approve("lead", &early).ok();
    app.advance(1);
    app.approve_digest("lead", &late, &digest)
        .is(409, "not_pending");
    app.reaches(&early, "succeeded");
    assert_eq!(
        app.agent(&format!("GET /_tillkeeper/calls/{late}"))
            .send()
            .json["state"],
        "expired"
    );
    assert_eq!(
        app.events(&format!("call={late}")),
        ["call.pending_approval", "call.expired"]
    );
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn one_person_signing_three_times_is_one_signature() {
    let app = App::running();
    let id = app.refund("o-1", 2400).send().held();
    for reply in together(3, |_| app.approve("finance-1", &id)) {
        assert_eq!(reply.ok().json["signatures"].as_array().unwrap().len(), 1);
    }
    let call = app.approve("finance-2", &id).ok().json;
    let met: Vec<_> = call["requirements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|needed| (needed["rule"].clone(), needed["met"].clone()))
        .collect();
    assert_eq!(
        met,
        [
            (json!("review"), json!(true)),
            (json!("three"), json!(false))
        ]
    );
    app.let_worker_run();
    assert_eq!(app.shop.count(), 0);

    app.approve("finance-3", &id).ok();
    app.reaches(&id, "succeeded");
    app.approve("finance-3", &id).ok();
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn an_amount_above_all_authority_is_denied_with_nobody_asked() {
    let app = App::running();
    assert_has(
        &app.refund("o-1", 5000.01).send().is(403, "denied"),
        "Nobody has the authority",
    );
    app.shop.order("o-2", "currency", "GBP");
    app.refund("o-2", 1).send().is(403, "denied");
    assert_eq!(
        (app.get("/v1/approvals").data().len(), app.shop.count()),
        (0, 0)
    );
}

#[test]
fn an_expired_call_is_renewed_once_and_judged_afresh() {
    let app = App::running();
    let [old, disputed] = ["o-1", "o-2"].map(|order| app.refund(order, 240).send().held());
    app.admin(&format!("calls/{old}/renew"), json!({}))
        .is(409, "wrong_state");
    app.advance(HOUR);
    app.person("lead", &format!("POST /v1/calls/{old}/renew"))
        .send()
        .is(403, "not_authorized");
    let renewed: Vec<_> = together(4, |_| app.admin(&format!("calls/{old}/renew"), json!({})))
        .into_iter()
        .filter(|reply| reply.status == 200)
        .collect();
    let [new] = &renewed[..] else {
        panic!("renewed {} times", renewed.len())
    };
    assert_eq!(
        (&new.json["renews"], &app.call(&old)["renewed_as"]),
        (&json!(old), &json!(new.id()))
    );

    app.shop.order("o-2", "disputed", true);
    assert_eq!(
        app.admin(&format!("calls/{disputed}/renew"), json!({}))
            .ok()
            .json["state"],
        "denied"
    );
    app.approve("lead", &new.id()).ok();
    app.reaches(&new.id(), "succeeded");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn the_agent_never_sees_the_internal_trail_and_people_see_evidence_as_unverified() {
    let app = App::running();
    app.shop.order("o-1", "disputed", true);
    let reply = app
        .refund("o-1", 5)
        .header("tillkeeper-evidence", "{\"boss\":\"said yes\"}")
        .send()
        .is(403, "denied");
    assert_eq!(reply.json["error"]["answer"], "We cannot refund this.");
    let own = app
        .agent(&format!("GET /_tillkeeper/calls/{}", reply.id()))
        .send()
        .ok();
    for word in ["chargeback", "disputed", "c-1"] {
        assert_lacks(&format!("{reply}{own}"), word);
    }
    let call = app.call(&reply.id());
    assert_eq!(
        call["evidence"],
        json!({ "verified": false, "text": "{\"boss\":\"said yes\"}" })
    );
    assert_has(&call["notes"], "chargeback");
    app.agent(&format!("GET /_tillkeeper/calls/{}", reply.id()))
        .by("reader")
        .send()
        .is(404, "not_found");
    assert!(
        app.agent("GET /_tillkeeper/calls")
            .by("reader")
            .send()
            .data()
            .is_empty()
    );
}

#[test]
fn lists_are_filtered_and_paged() {
    let app = App::running();
    app.shop.order("o-2", "customer", "c-2");
    let ids: Vec<_> = (0..3)
        .map(|n| {
            app.refund(&format!("o-{n}"), 240)
                .header("tillkeeper-reference", &format!("T-{n}"))
                .send()
                .held()
        })
        .collect();
    let listed = |query: &str| {
        app.get(query)
            .data()
            .iter()
            .map(|call| call["id"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(listed("/v1/approvals?limit=2"), ids[..2]);
    assert_eq!(
        listed(&format!(
            "/v1/approvals?after={}",
            app.get("/v1/approvals?limit=2").json["next"]
                .as_str()
                .unwrap()
        )),
        ids[2..]
    );
    for query in [
        "customer=c-2",
        "subject=o-2",
        "reference=T-2",
        "state=pending_approval&limit=1",
    ] {
        assert_eq!(listed(&format!("/v1/calls?{query}")), ids[2..]);
    }
    assert!(
        listed("/v1/calls?agent=x%27+OR+1%3D1--").is_empty()
            && listed("/v1/calls?since=2026-01-02").is_empty()
    );
    assert_has(
        &app.get("/v1/calls?custmer=c-2").is(400, "invalid_request"),
        "did you mean `customer`",
    );
}
