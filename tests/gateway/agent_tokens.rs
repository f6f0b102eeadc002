//! Agents that sign in with a JWT. `tests/peers` gets real ones from an OAuth server.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{console::sign_in, support::*};

pub const ISSUER: &str = "https://login.example.com";
const SUBJECT: &str = "system:serviceaccount:support:bot";

pub fn settings(issuer: &Shop, changes: Json) -> Json {
    let url = format!("{}/jwks", issuer.url);
    let usual =
        json!({ "issuer": ISSUER, "audience": "tillkeeper", "jwks_url": url, "subject": SUBJECT });
    let mut settings = jwt::with(usual, changes);
    settings
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    settings
}

fn claims(changes: Json) -> Json {
    let usual = json!({ "iss": ISSUER, "aud": ["tillkeeper"], "sub": SUBJECT, "exp": (START + DAY) / SECOND });
    jwt::with(usual, changes)
}

pub fn signed(changes: Json) -> String {
    jwt::signed(1, claims(changes))
}

/// `bot` has no fixed token, and nothing is running yet.
pub fn app() -> (App, Shop) {
    let issuer = Shop::start();
    jwt::publish(&issuer, 1);
    let app = App::new()
        .set("agents.bot.token_sha256", json!(null))
        .set("agents.bot.jwt", settings(&issuer, json!({})));
    (app, issuer)
}

fn running() -> (App, Shop) {
    let (app, issuer) = app();
    (app.start(), issuer)
}

fn bearing(request: Request, token: &str) -> Message {
    request
        .header("authorization", &format!("Bearer {token}"))
        .send()
}

#[test]
fn a_signed_token_opens_every_door_and_reaches_no_provider_or_record() {
    let (app, issuer) = running();
    let token = signed(json!({}));
    let basic = format!("Basic {}", STANDARD.encode(format!("{token}:")));
    let places = [
        ("authorization", &format!("Bearer {token}")),
        ("authorization", &basic),
        ("x-api-key", &token),
        ("tillkeeper-token", &token),
    ];
    for (index, (header, value)) in places.into_iter().enumerate() {
        let request = app
            .refund(&format!("o-{index}"), 5)
            .without("authorization");
        let request = request
            .header("x-sdk-copy", &token)
            .header("tillkeeper-evidence", &token);
        request.header(header, value).send().ok();
    }
    let args = |order| json!({ "order_id": order, "amount": 5 });
    bearing(
        app.agent("POST /_tillkeeper/tools/refund_order")
            .json(args("o-8")),
        &token,
    )
    .ok();
    let call = json!({ "name": "refund_order", "arguments": args("o-9") });
    let reply = bearing(app.rpc("tools/call", call), &token).ok();
    assert_eq!(reply.json["result"]["isError"], false);
    assert_eq!(
        bearing(app.agent("GET /_tillkeeper/calls"), &token)
            .data()
            .len(),
        6
    );

    assert_has(
        &bearing(app.refund(&token, 5), &token).is(400, "invalid_request"),
        "own token",
    );
    until("it is recorded", || {
        app.events("event=call.refused").len() == 1
    });

    assert_eq!((app.shop.count(), issuer.reads_of("/jwks")), (6, 1));
    for write in app.shop.writes() {
        assert_lacks(&write, &token);
    }
    assert_lacks(
        &(app.get("/v1/audit").body + &app.get("/v1/calls").body + &app.log()),
        &token,
    );
    let at_control = app.person("ops", "GET /v1/calls");
    bearing(at_control, &token).is(401, "unauthenticated");
}

#[test]
fn it_goes_wherever_a_providers_sdk_puts_its_key() {
    let (app, _issuer) = app();
    app.write("policies/base.yaml", "version: 1");
    let pack = |name| json!({ "url": app.shop.url, "pack": name });
    let upstreams =
        json!({ "paypal": pack("paypal"), "mollie": pack("mollie"), "shopify": pack("shopify") });
    let app = app
        .set("upstreams", upstreams)
        .set("agents.reader", json!(null))
        .start();
    let token = signed(json!({}));
    // This SDK first asks for an access token, and gets back what it came with.
    let basic = format!("Basic {}", STANDARD.encode(format!("id:{token}")));
    let granted = app
        .agent("POST /paypal/v1/oauth2/token")
        .header("authorization", &basic);
    assert_eq!(granted.send().ok().json["access_token"], token);
    // Only a known agent is told that there is no such tool.
    bearing(app.agent("GET /mollie/nothing"), &format!("test_{token}")).is(404, "unknown_tool");
    let by_header = app.agent("GET /shopify/nothing").without("authorization");
    by_header
        .header("x-shopify-access-token", &token)
        .send()
        .is(404, "unknown_tool");
}

#[test]
fn a_token_that_is_not_this_agents_is_refused_and_only_its_holder_learns_why() {
    let (app, issuer) = app();
    let users =
        json!({ "issuer": ISSUER, "audience": "shop", "jwks_url": format!("{}/jwks", issuer.url) });
    let app = app.set("users", users).start();
    let wrong = [
        (json!({ "aud": "other" }), "another audience"),
        (json!({ "aud": null }), "another audience"),
        (json!({ "aud": "shop" }), "another audience"),
        (json!({ "aud": ["shop", "tillkeeper"] }), "for a customer"),
        (
            json!({ "iss": "https://login.example.com/" }),
            "letter for letter",
        ),
        (
            json!({ "sub": "system:serviceaccount:support:bot2" }),
            "no agent has its subject",
        ),
        (json!({ "sub": null }), "no subject"),
        (json!({ "exp": START / SECOND - 60 }), "has expired"),
        (json!({ "exp": null }), "has expired"),
        (json!({ "nbf": START / SECOND + 600 }), "not valid yet"),
        (json!({ "cnf": { "jkt": "x" } }), "only bearer tokens"),
        (
            json!({ "padding": "x".repeat(20_000) }),
            "missing or unknown",
        ),
    ];
    for (changes, why) in wrong {
        let refusal = bearing(app.refund("o-1", 5), &signed(changes)).is(401, "unauthenticated");
        assert_has(&refusal, why);
    }
    for (alg, seed) in [("EdDSA", 2), ("HS256", 1), ("none", 1)] {
        let forged = |changes| {
            let token = jwt::signed_as(json!({ "alg": alg, "kid": "1" }), seed, claims(changes));
            bearing(app.refund("o-1", 5), &token)
                .is(401, "unauthenticated")
                .body
        };
        assert_eq!(
            forged(json!({})),
            forged(json!({ "sub": "guess", "aud": "guess" }))
        );
    }
    app.refund("o-1", 5)
        .by("lead")
        .send()
        .is(401, "unauthenticated");
    // Nor is an agent a customer.
    let token = signed(json!({}));
    bearing(
        app.refund("o-1", 5).header("tillkeeper-user", &token),
        &token,
    )
    .is(401, "unauthenticated");
    assert_eq!(app.shop.count(), 0);
    bearing(app.refund("o-1", 5), &token).ok();
    assert_eq!(issuer.reads_of("/jwks"), 1);
}

#[test]
fn claims_choose_the_agent_and_a_token_that_fits_two_is_refused() {
    let (app, issuer) = app();
    let by_claims = |claims| settings(&issuer, json!({ "subject": null, "claims": claims }));
    let in_cluster =
        json!({ "kubernetes.io": { "namespace": "support" }, "ci.attempt": 1, "verified": true });
    let app = app
        .set("agents.bot.jwt", by_claims(in_cluster))
        .set(
            "agents.reader.jwt",
            by_claims(json!({ "scope": "read list", "groups": "helpers" })),
        )
        .start();
    let of_bot = json!({ "kubernetes.io": { "namespace": "support" }, "ci": { "attempt": "1" }, "verified": true });
    let of_reader = json!({ "scope": "list openid read", "groups": ["staff", "helpers"] });
    let refund = |claims: &Json, changes| {
        bearing(
            app.refund("o-1", 5),
            &signed(jwt::with(claims.clone(), changes)),
        )
    };
    refund(&of_reader, json!({})).is(404, "unknown_tool");
    refund(&of_reader, json!({ "scope": "read listing" })).is(401, "unauthenticated");
    refund(&of_reader, json!({ "groups": "helpers-old" })).is(401, "unauthenticated");
    refund(&of_bot, json!({ "verified": false })).is(401, "unauthenticated");
    refund(&of_bot, json!({ "kubernetes.io": null })).is(401, "unauthenticated");
    let of_both = refund(&of_bot, of_reader.clone()).is(401, "unauthenticated");
    assert_has(&of_both, "more than one agent");
    let beside_fixed = app.refund("o-1", 5).header("x-api-key", &token("reader"));
    bearing(beside_fixed, &signed(of_bot.clone())).is(400, "invalid_request");
    assert_eq!(app.shop.count(), 0);
    refund(&of_bot, json!({})).ok();
}

#[test]
fn two_clusters_with_the_same_names_are_told_apart_by_their_keys() {
    let (app, _issuer) = app();
    let staging = Shop::start();
    jwt::publish(&staging, 2);
    let app = app
        .set("agents.reader.jwt", settings(&staging, json!({})))
        .start();
    let of_staging = jwt::signed(2, claims(json!({})));
    bearing(app.refund("o-1", 5), &of_staging).is(404, "unknown_tool");
    bearing(app.refund("o-1", 5), &signed(json!({}))).ok();
    assert_eq!(app.shop.count(), 1);

    staging.page("/jwks", Act::Drop);
    app.advance(HOUR / 2);
    bearing(app.refund("o-2", 5), &signed(json!({}))).ok();
    assert_eq!(staging.reads_of("/jwks"), 1);
}

#[test]
fn of_a_spiffe_bundle_only_the_keys_for_tokens_count() {
    let (app, issuer) = app();
    let keys = [(1, "jwt-svid"), (2, "x509-svid")]
        .map(|(seed, purpose)| jwt::with(jwt::public_key(seed), json!({ "use": purpose })));
    issuer.page("/jwks", json_reply(200, json!({ "keys": keys })));
    let id = "spiffe://example.com/support-bot";
    let app = app.set("agents.bot.jwt.subject", id).start();
    let refund = |seed| {
        bearing(
            app.refund("o-1", 5),
            &jwt::signed(seed, claims(json!({ "sub": id }))),
        )
    };
    refund(2).is(401, "unauthenticated");
    assert_eq!(app.shop.count(), 0);
    refund(1).ok();
}

#[test]
fn settings_that_would_let_in_too_much_or_nobody_do_not_load() {
    let (mut app, issuer) = app();
    app.change(
        "users",
        json!({ "issuer": "other", "audience": "shop", "jwks_url": issuer.url }),
    );
    for name in app.config["people"].as_object().unwrap().clone().keys() {
        app.change(
            &format!("people.{name}.email"),
            format!("{name}@example.com"),
        );
    }
    app.change(
        "login",
        json!({ "issuer": issuer.url, "client_id": "desk" }),
    );
    app.run("policy check").ok();
    let mistakes = [
        (json!({ "subject": null }), "whose tokens"),
        (json!({ "subject": null, "claims": {} }), "whose tokens"),
        (
            json!({ "subject": [], "claims": { "a": "b" } }),
            "whose tokens",
        ),
        (json!({ "subject": " " }), "this is empty"),
        (json!({ "subject": "repo:shop/*" }), "matched exactly"),
        (json!({ "claims": { "team": null } }), "this is empty"),
        (json!({ "claims": { "team": {} } }), "this is empty"),
        (
            json!({ "claims": { "team": ["a", "b"] } }),
            "takes one text",
        ),
        (
            json!({ "subject": null, "claims": { "aud": "tillkeeper" } }),
            "tells the agent apart",
        ),
        (
            json!({ "audience": "shop" }),
            "a customer's token would pass",
        ),
        (json!({ "audience": "desk" }), "a person's token would pass"),
        (
            json!({ "jwks_url": "http://login.example.com/keys" }),
            "plain `http`",
        ),
    ];
    for (changes, why) in mistakes {
        app.change("agents.bot.jwt", settings(&issuer, changes));
        app.run("policy check").fails(why);
    }
    app.change("agents.bot.jwt", json!(null));
    app.run("policy check").fails("no way to sign in");

    app.change(
        "agents.bot.jwt",
        settings(&issuer, json!({ "claims": { "team": "a" } })),
    );
    for overlap in [
        json!({ "subject": ["x", SUBJECT] }),
        json!({ "subject": null, "claims": { "team": "a" } }),
    ] {
        app.change("agents.reader.jwt", settings(&issuer, overlap));
        app.run("policy check").fails("would match both");
    }
}

#[test]
fn an_issuer_that_is_down_gives_unavailable_and_stops_nobody_else() {
    let (app, issuer) = app();
    let app = app.with_private_key_file().with_other_agent().start();
    let refund = |order, seed| bearing(app.refund(order, 5), &jwt::signed(seed, claims(json!({}))));
    for failure in [
        Act::Drop,
        json_reply(500, "{}"),
        reply(302, "location: /keys\r\n", ""),
        json_reply(200, "<html>"),
    ] {
        issuer.page("/jwks", failure);
        app.advance(10 * SECOND);
        let before = issuer.reads_of("/jwks");
        for reply in together(8, |_| refund("o-1", 1)) {
            assert!(reply.is(503, "unavailable").header("retry-after").is_some());
        }
        assert_eq!(issuer.reads_of("/jwks"), before + 1);
    }
    assert_eq!((app.shop.count(), issuer.reads_of("/keys")), (0, 0));
    assert_has(&app.run("doctor").stdout, "agents.bot.jwt.jwks_url");
    // A proxy in front may add a token of its own beside the fixed one.
    let fixed = app.refund("o-2", 5).header("x-api-key", &token("other"));
    bearing(fixed, &signed(json!({}))).ok();

    jwt::publish(&issuer, 1);
    app.advance(10 * SECOND);
    refund("o-3", 1).ok();
    issuer.page("/jwks", Act::Drop);
    app.advance(HOUR / 2);
    refund("o-4", 1).ok();
    refund("o-5", 2).is(503, "unavailable");
    app.advance(HOUR);
    refund("o-5", 1).is(503, "unavailable");
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn the_record_keeps_the_subject_and_a_held_call_outlives_the_token_and_a_rename() {
    let (mut app, _issuer) = running();
    let brief = signed(json!({ "exp": START / SECOND + 60 }));
    let id = bearing(app.refund("o-1", 240).key("k"), &brief).held();
    let withdrawn = bearing(app.refund("o-2", 240), &brief).held();
    bearing(
        app.agent(&format!("POST /_tillkeeper/calls/{withdrawn}/cancel")),
        &brief,
    )
    .ok();
    bearing(app.agent("GET /shop/customers/c-1"), &brief).ok();
    bearing(app.agent("GET /shop/nothing"), &brief).is(404, "unknown_tool");

    app.advance(HOUR / 2);
    let entry = app.config["agents"]["bot"].clone();
    app.change("agents.bot", json!(null));
    app.change("agents.support", entry);
    app.load();
    bearing(app.refund("o-1", 240).key("k"), &brief).is(401, "unauthenticated");
    app.approve("lead", &id).ok();
    assert_eq!(app.reaches(&id, "succeeded")["token_subject"], SUBJECT);
    let retry = bearing(app.refund("o-1", 240).key("k"), &signed(json!({}))).ok();
    assert_eq!((retry.id(), app.shop.count()), (id.clone(), 1));

    let has_subject = |event: &str| {
        let records = app.get(&format!("/v1/audit?event={event}")).data();
        records
            .iter()
            .any(|record| record["details"]["token_subject"] == SUBJECT)
    };
    for event in [
        "pending_approval",
        "cancelled",
        "executing",
        "succeeded",
        "refused",
    ] {
        until(event, || has_subject(&format!("call.{event}")));
    }
    assert_has(
        &app.get("/v1/audit?event=config.changed"),
        &format!("jwt.subject: {SUBJECT}"),
    );
    assert_has(&sign_in(&app, "ops").page(&format!("/calls/{id}")), SUBJECT);
    assert_has(
        &app.run_as("ops", &format!("calls show {id}")).ok(),
        SUBJECT,
    );
}

#[test]
fn a_subject_that_is_taken_away_stops_even_if_the_files_are_refused_or_its_request_waits() {
    let (app, issuer) = app();
    let mut app = app
        .set("agents.bot.jwt.subject", json!([SUBJECT, "stays"]))
        .start();
    let token = signed(json!({}));
    app.shop.next_writes([Act::Stall]);
    let mut connections = Vec::new();
    for amount in 1..=2 {
        let request = app.refund("o-1", amount).header("tillkeeper-token", &token);
        let mut connection = Connection::open(&app.server().agents);
        connection.write(&request.wire());
        connections.push(connection);
        until("it has been judged", || {
            app.shop.count() == 1 && app.shop.reads_of("/orders/o-1") >= amount
        });
    }
    app.write_policy("rules: nonsense");
    app.change("agents.bot.jwt.subject", json!(["stays", "new"]));
    app.reload();
    let refund =
        |app: &App, subject| bearing(app.refund("o-2", 5), &signed(json!({ "sub": subject })));
    until("it is withdrawn", || {
        bearing(app.agent("GET /_tillkeeper/tools"), &token).status == 401
    });
    assert_has(
        &app.log(),
        &format!("agents.bot.jwt.subject: removed {SUBJECT}"),
    );
    app.shop.release();
    Message::read(&mut connections[1].0)
        .unwrap()
        .is(401, "unauthenticated");
    refund(&app, "new").is(401, "unauthenticated");
    assert_eq!(app.shop.count(), 1);
    refund(&app, "stays").ok();

    app.change(
        "agents.bot.jwt",
        settings(
            &issuer,
            json!({ "subject": "stays", "claims": { "team": "a" } }),
        ),
    );
    until("the narrower entry withdraws it", || {
        refund(&app, "stays").status == 401
    });
}

#[test]
fn nobody_approves_what_they_asked_for_through_an_assistant() {
    let (app, issuer) = app();
    let of_assistant = json!({ "subject": null, "claims": { "client_id": "assistant" } });
    let mut app = app
        .set("agents.bot.jwt", settings(&issuer, of_assistant))
        .set("people.lead.email", "lead@example.com")
        .with("delegation: [{ role: lead, to: [risk], longest: 30d }]")
        .start();
    let cover = app.person("lead", "POST /v1/delegations");
    cover
        .json(json!({ "to": "risk", "until": "2026-01-20T00:00:00Z" }))
        .send()
        .ok();
    let ask = |app: &App, order, claims| {
        let token = signed(jwt::with(claims, json!({ "client_id": "assistant" })));
        bearing(app.refund(order, 240), &token).held()
    };
    let by_email = ask(
        &app,
        "o-1",
        json!({ "sub": "7", "email": "Lead@example.com" }),
    );
    let by_subject = ask(&app, "o-2", json!({ "sub": "lead@example.com" }));
    for name in app.config["people"].as_object().unwrap().clone().keys() {
        app.change(&format!("people.{name}.login"), format!("id-of-{name}"));
    }
    app.change(
        "login",
        json!({ "issuer": issuer.url, "client_id": "desk", "subject_claim": "oid" }),
    );
    app.load();
    let by_login = ask(&app, "o-3", json!({ "sub": "7", "oid": "id-of-lead" }));
    // A token that the console would take is a person's, whatever else it says.
    let of_console = signed(json!({ "client_id": "assistant", "aud": ["tillkeeper", "desk"] }));
    assert_has(
        &bearing(app.refund("o-4", 5), &of_console).is(401, "unauthenticated"),
        "for the console",
    );
    for id in [&by_email, &by_subject, &by_login] {
        assert_has(
            &app.approve("lead", id).is(403, "not_authorized"),
            "your own sign-in",
        );
        assert_has(
            &app.approve("risk", id).is(403, "not_authorized"),
            "sign-in of lead",
        );
    }
    assert_has(
        &sign_in(&app, "lead").page(&format!("/calls/{by_email}")),
        "your own sign-in",
    );
    // To have asked shows a call to nobody who could not see it otherwise.
    let by_outsider = ask(&app, "o-6", json!({ "sub": "9", "oid": "id-of-outsider" }));
    let entry =
        json!({ "roles": "sales", "login": "id-of-outsider", "token_sha256": digest("outsider") });
    app.change("people.outsider", entry);
    app.load();
    app.person("outsider", &format!("GET /v1/calls/{by_outsider}"))
        .send()
        .is(404, "not_found");

    // Nor does it help to be listed only afterwards, under another name.
    let by_newcomer = ask(
        &app,
        "o-5",
        json!({ "sub": "8", "email": "new@example.com" }),
    );
    let entry = json!({ "roles": "finance", "email": "new@example.com", "login": "8", "token_sha256": digest("new") });
    app.change("people.newcomer", entry);
    app.load();
    assert_has(
        &app.approve("new", &by_newcomer).is(403, "not_authorized"),
        "your own sign-in",
    );

    app.advance(2 * HOUR);
    app.reaches(&by_email, "expired");
    let renewal = app
        .admin(&format!("calls/{by_email}/renew"), json!({}))
        .ok();
    let renewal = renewal.json["id"].as_str().unwrap();
    app.approve("lead", renewal).is(403, "not_authorized");
    assert_eq!(app.shop.count(), 0);
    app.approve("finance-1", renewal).ok();
    app.reaches(renewal, "succeeded");
}
