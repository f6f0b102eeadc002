//! What an MCP client is told before it has a token, and which web pages may be one.

use crate::{
    agent_tokens::{ISSUER, app, settings, signed},
    support::*,
};

const METADATA: &str = "/.well-known/oauth-protected-resource/_tillkeeper/mcp";
const PUBLIC: &str = "https://pay.example.com/gateway/_tillkeeper/mcp";

fn stranger(app: &App, line: &str) -> Request {
    Request::new(&app.server().agents, line)
}

fn list_tools(app: &App) -> Request {
    app.rpc("tools/list", json!({})).without("authorization")
}

#[test]
fn the_401_leads_to_the_issuers_with_the_one_for_this_address_first() {
    let (app, issuer) = app();
    let agent = |changes| json!({ "tools": "*", "jwt": settings(&issuer, changes) });
    let mut app = app
        .set(
            "agents.chat",
            agent(json!({ "issuer": "https://oauth.example.com/", "audience": PUBLIC })),
        )
        .set(
            "agents.mesh",
            agent(json!({ "issuer": "spiffe://example.com" })),
        )
        .set("agents.twin", agent(json!({ "subject": "twin" })))
        .start();
    let own = format!("http://{}/_tillkeeper/mcp", app.server().agents);
    let asked = stranger(&app, &format!("GET {METADATA}")).header("host", "elsewhere.example.com");
    assert_eq!(asked.send().ok().json["resource"], own);

    app.change(
        "mcp",
        json!({ "url": PUBLIC, "scopes": ["refunds", "orders"] }),
    );
    app.load();
    let document = stranger(&app, &format!("GET {METADATA}")).send().ok().json;
    assert_eq!(document["resource"], PUBLIC);
    assert_eq!(
        document["authorization_servers"],
        json!(["https://oauth.example.com/", ISSUER])
    );
    assert_eq!(document["scopes_supported"], json!(["refunds", "orders"]));

    let challenge = format!(
        r#"Bearer realm="tillkeeper", resource_metadata="https://pay.example.com/gateway{METADATA}", scope="refunds orders""#
    );
    for request in [list_tools(&app), stranger(&app, "GET /_tillkeeper/mcp")] {
        let refusal = request.send().is(401, "unauthenticated");
        assert_eq!(refusal.header("www-authenticate"), Some(&*challenge));
    }
    let expired = format!("Bearer {}", signed(json!({ "exp": 1 })));
    let refusal = list_tools(&app).header("authorization", &expired).send();
    assert_eq!(
        refusal.header("www-authenticate").unwrap(),
        format!(r#"{challenge}, error="invalid_token""#)
    );
}

#[test]
fn with_only_fixed_tokens_nothing_points_at_oauth() {
    let app = App::running();
    stranger(&app, &format!("GET {METADATA}"))
        .send()
        .is(404, "not_found");
    let refusal = list_tools(&app).send().is(401, "unauthenticated");
    assert_eq!(
        refusal.header("www-authenticate"),
        Some(r#"Bearer realm="tillkeeper""#)
    );
}

#[test]
fn only_a_listed_origin_is_let_in_and_may_read_replies() {
    let mut app = App::new()
        .set("mcp.origins", json!(["https://Claude.ai:443/"]))
        .start();
    let call = json!({ "name": "refund_order", "arguments": { "order_id": "o-1", "amount": 5 } });
    let from = |origin| {
        app.rpc("tools/call", call.clone())
            .header("origin", origin)
            .send()
    };
    let ask_first = |origin| {
        let request = stranger(&app, "OPTIONS /_tillkeeper/mcp").header("origin", origin);
        request
            .header("access-control-request-headers", "authorization")
            .send()
    };
    for origin in [
        "https://claude.ai.example.com",
        "http://claude.ai",
        "https://claude.ai:8443",
        "null",
    ] {
        let refusal = from(origin);
        assert_eq!(
            (
                refusal.status,
                refusal.header("access-control-allow-origin")
            ),
            (403, None)
        );
        assert_eq!(ask_first(origin).status, 401);
    }
    assert_eq!(app.shop.count(), 0);
    // Loopback may call, as a desktop client does, but a page there cannot read.
    assert_eq!(ask_first("http://localhost:3000").status, 401);
    assert_eq!(
        from("http://localhost:3000")
            .ok()
            .header("access-control-allow-origin"),
        None
    );

    let permission = ask_first("https://claude.ai");
    assert_eq!(
        (
            permission.status,
            permission.header("access-control-allow-headers")
        ),
        (204, Some("authorization"))
    );
    assert_eq!(
        from("https://claude.ai")
            .ok()
            .header("access-control-allow-origin"),
        Some("https://claude.ai")
    );

    for origin in [
        "*",
        "https://*.claude.ai",
        "claude.ai",
        "https://claude.ai/chat",
        "null",
    ] {
        app.change("mcp.origins", origin);
        app.run("policy check").fails("not an origin");
    }
}

#[test]
fn the_agents_listener_has_nothing_of_the_peoples_and_shows_a_stranger_no_tool() {
    let (app, _issuer) = app();
    let app = app.with_other_agent().start();
    let peoples = [
        "/",
        "/v1/calls",
        "/v1/approvals",
        "/metrics",
        "/readyz",
        "/openapi.json",
        "/login",
    ];
    let agents = [
        "/_tillkeeper/tools",
        "/_tillkeeper/openapi.json",
        "/_tillkeeper/calls",
        "/shop/customers/c-1",
    ];
    for path in peoples.into_iter().chain(agents) {
        let request = || stranger(&app, &format!("GET {path}"));
        request().send().is(401, "unauthenticated");
        request().by("ops").send().is(401, "unauthenticated");
        if peoples.contains(&path) {
            request().by("other").send().is(404, "unknown_tool");
        }
    }
}
