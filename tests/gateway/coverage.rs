//! `policy coverage`.

use crate::support::*;

const OPENAPI: &str = r##"
openapi: 3.1.0
paths:
  /refunds: { $ref: "#/components/pathItems/Plain" }
  /orders/{id}/{action}: { post: {} }
  /customers/{customer}: { get: {}, delete: {} }
  /tips: { post: { requestBody: { content: { application/json: { schema: { properties: { amount: { type: integer } } } } } } } }
  /gift-cards/{card}/load:
    post:
      operationId: "load card: #1"
      summary: "Adds\nmoney"
      parameters: [{ in: query, name: notify, schema: { type: boolean } }]
      requestBody: { content: { application/json: { schema: { $ref: "#/components/schemas/Load" } } } }
components:
  pathItems: { Plain: { post: {} } }
  schemas:
    Load: { required: [cents], properties: { cents: { type: integer, format: int32 }, parent: { $ref: "#/components/schemas/Load" } } }
"##;

#[test]
fn routes_are_classed_and_missing_tools_are_drafted() {
    let app = App::new().with("tools: { tip: { upstream: shop, route: POST /tips } }\nrules: [{ name: tips, for: tip, effect: allow }]");
    app.write(
        "api.yaml",
        format!("\u{feff}{}", OPENAPI.replace('\n', "\r\n")),
    );
    let output = app.run("policy coverage api.yaml --json");
    let report: Json = serde_json::from_str(&output.stdout).unwrap();
    let rows: Json = report["routes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|route| json!([route["path"], route["status"], route["moves_money"]]))
        .collect();
    let expected = json!([
        ["/customers/{customer}", "refused", false],
        ["/gift-cards/{card}/load", "refused", true],
        ["/orders/{id}/{action}", "governed", false],
        ["/refunds", "governed", true],
        ["/tips", "allowed_unconditionally", true],
    ]);
    assert_eq!(rows, expected);
    output.fails("allowed unconditionally");
    app.run("policy coverage config/tillkeeper.yaml")
        .fails("not an OpenAPI file");

    app.write(
        "policies/drafted.yaml",
        app.run("policy coverage api.yaml --draft").ok(),
    );
    let app = app.start();
    app.agent("POST /shop/gift-cards/g-1/load?notify=true")
        .json(json!({ "cents": 5 }))
        .send()
        .is(403, "denied");
    app.agent("POST /shop/gift-cards/g-1/load")
        .json(json!({}))
        .send()
        .is(400, "invalid_request");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn keys_and_hosts_in_source_are_named_and_not_printed() {
    let app = App::new();
    app.write("agent/node_modules/stripe/index.js", "api.stripe.com");
    app.run("policy coverage --source agent").ok();
    let key = format!("sk_{}_{}", "test", "0".repeat(24));
    app.write(
        "agent/.env",
        format!("A=1\nKEY={key}\nURL=https://checkout-test.adyen.com/\n"),
    );
    let text = app
        .run("policy coverage --source agent")
        .fails("agent/.env:2  what looks like a key for stripe");
    assert_has(&text, "agent/.env:3  the host adyen.com");
    assert_lacks(&text, &key);
}
