//! An agent's own OpenAPI document. `tests/peers` makes a client of it with a public generator.

use crate::support::*;

fn document(app: &App, agent: &str) -> Json {
    app.agent("GET /_tillkeeper/openapi.json")
        .by(agent)
        .send()
        .ok()
        .json
}

fn operations(document: &Json) -> Vec<&str> {
    let paths = document["paths"].as_object().unwrap().values();
    let all = paths.flat_map(|methods| methods.as_object().unwrap().values());
    let mut ids: Vec<_> = all
        .map(|one| one["operationId"].as_str().unwrap())
        .collect();
    ids.sort_unstable();
    ids
}

#[test]
fn it_has_one_typed_operation_for_each_of_the_agents_own_tools_and_follows_the_files() {
    let mut app = App::running();
    let of_reader = document(&app, "reader");
    assert_eq!(
        operations(&of_reader),
        ["get_customer", "tillkeeper_get_call"]
    );
    assert_lacks(&of_reader, "refund_order");

    let of_bot = document(&app, "bot");
    assert_eq!(operations(&of_bot).len(), 6);
    assert_eq!(
        of_bot["servers"],
        json!([{ "url": format!("http://{}", app.server().agents) }])
    );
    let arguments = |document: &Json| {
        let operation = &document["paths"]["/_tillkeeper/tools/refund_order"]["post"];
        operation["requestBody"]["content"]["application/json"]["schema"].clone()
    };
    assert_eq!(
        arguments(&of_bot)["required"],
        json!(["order_id", "amount"])
    );
    assert_eq!(arguments(&of_bot)["properties"]["amount"]["type"], "number");
    assert_lacks(&arguments(&of_bot), "callback");
    // Policy's rules and the provider's address are not the agent's to see.
    for private in [&app.shop.url, "too-much", "finance"] {
        assert_lacks(&of_bot, private);
    }

    app.change("agents.bot.tools", "refund_order");
    app.change(
        "agents.bot.callbacks",
        json!({ "prefixes": "https://bot.example.com/", "secret": "hook" }),
    );
    app.change("mcp.url", "https://pay.example.com/_tillkeeper/mcp");
    app.load();
    let changed = document(&app, "bot");
    assert_eq!(
        operations(&changed),
        ["refund_order", "tillkeeper_get_call"]
    );
    assert_eq!(
        changed["servers"],
        json!([{ "url": "https://pay.example.com" }])
    );
    let own = &arguments(&changed)["properties"]["_tillkeeper"]["properties"];
    assert_eq!(own["callback"]["type"], "string");
}

#[test]
fn real_replies_fit_what_it_says_of_them() {
    let app = App::running();
    let document = document(&app, "bot");
    let path = "/_tillkeeper/tools/refund_order";
    for (amount, status) in [(5, "200"), (240, "202"), (20_000, "default")] {
        let args = json!({ "order_id": "o-1", "amount": amount });
        let reply = app.agent(&format!("POST {path}")).json(args).send();
        assert_eq!(reply.status.to_string(), status.replace("default", "403"));
        let described = &document["paths"][path]["post"]["responses"][status];
        let mut schema = described["content"]["application/json"]["schema"].clone();
        schema["components"] = document["components"].clone();
        let validator = jsonschema::validator_for(&schema).unwrap();
        assert!(validator.is_valid(&reply.json), "{reply}");
        assert!(!validator.is_valid(&json!({})));
    }
}
