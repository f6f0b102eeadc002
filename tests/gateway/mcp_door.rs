//! Agents that come by MCP pass the same gate.

use crate::support::*;

fn refund(app: &App, order: &str, amount: u32) -> Json {
    app.tool(
        "refund_order",
        json!({ "order_id": order, "amount": amount }),
    )
}

#[track_caller]
fn error_of(result: &Json) -> (&str, &str) {
    assert_eq!(result["isError"], true, "{result}");
    let error = &result["structuredContent"]["error"];
    (
        error["code"].as_str().unwrap(),
        error["call"].as_str().unwrap_or_default(),
    )
}

#[test]
fn three_clients_with_one_json_rpc_id_are_three_calls() {
    let app = App::running();
    let results = ["o-1", "o-2", "o-3"].map(|order| refund(&app, order, 240));
    let [first, second, third] = results.each_ref().map(|result| error_of(result).1);
    assert_has(
        &results[0]["content"][0]["text"],
        &format!("{first}. Not executed"),
    );
    assert_has(&results[0]["content"][0]["text"], "tillkeeper_get_call");
    assert_eq!(
        error_of(&refund(&app, "o-1", 240)),
        ("approval_required", first)
    );

    let get =
        |id: &str, wait: u32| app.tool("tillkeeper_get_call", json!({ "id": id, "wait": wait }));
    let waited = together(2, |n| {
        if n == 0 {
            get(second, 60)
        } else {
            app.approve("lead", second).ok().json
        }
    });
    assert_eq!(
        (&waited[0]["isError"], &waited[0]["structuredContent"]["id"]),
        (&json!(false), &json!("re-1"))
    );
    assert_has(&waited[0]["content"], "We have refunded 240.00 USD.");
    app.reject("lead", third).ok();
    assert_eq!(error_of(&get(third, 0)).0, "rejected");
    assert_has(&get(third, 0)["content"], "Ask for a photo.");
    assert_eq!(
        app.shop
            .writes()
            .iter()
            .map(|write| &write.json["order_id"])
            .collect::<Vec<_>>(),
        ["o-2"]
    );
}

#[test]
fn mcp_and_http_share_repeats_and_limits() {
    let app = App::new()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 100 USD, effect: deny }]")
        .start();
    let args = json!({ "order_id": "o-1", "amount": 60, "_tillkeeper": { "key": "k", "reference": "T-1", "evidence": "Damaged." } });
    let paid = app.tool("refund_order", args.clone());
    assert_eq!(app.tool("refund_order", args), paid);
    let call = app.call(paid["_meta"]["tillkeeper/call"]["id"].as_str().unwrap());
    assert_eq!(
        (&call["reference"], &call["evidence"]["text"]),
        (&json!("T-1"), &json!("Damaged."))
    );

    app.refund("o-1", 60).send().is(403, "duplicate");
    app.refund("o-2", 41).send().is(403, "limit_exceeded");
    app.refund("o-2", 40).send().ok();
    assert_eq!(error_of(&refund(&app, "o-3", 1)).0, "limit_exceeded");
    let sent = &app.shop.writes()[0];
    assert_eq!(
        (
            sent.body.as_str(),
            sent.header("mcp-name"),
            app.shop.count()
        ),
        (r#"{"amount":60,"order_id":"o-1"}"#, None, 2)
    );
}

#[test]
fn an_agent_sees_only_its_own_tools_and_tasks() {
    let app = App::running();
    let list = app
        .rpc("tools/list", json!({}))
        .by("reader")
        .send()
        .ok()
        .json["result"]
        .take();
    let names: Vec<_> = list["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["name"])
        .collect();
    assert_eq!(
        (json!(names), &list["cacheScope"]),
        (
            json!(["get_customer", "tillkeeper_get_call"]),
            &json!("private")
        )
    );

    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } } });
    let call = |order| {
        app.rpc("tools/call", json!({ "name": "refund_order", "arguments": { "order_id": order, "amount": 240 }, "_meta": meta }))
    };
    assert_eq!(
        call("o-1").by("reader").send().json["error"]["code"],
        -32602
    );
    let [paid, rejected, cancelled] = ["o-1", "o-2", "o-3"].map(|order| {
        let task = call(order).send().json["result"].take();
        assert_eq!(
            (&task["resultType"], &task["status"]),
            (&json!("task"), &json!("working"))
        );
        task["taskId"].as_str().unwrap().to_owned()
    });
    let task = |method: &str, id: &str| app.rpc(method, json!({ "taskId": id, "_meta": meta }));
    for method in ["tasks/get", "tasks/cancel", "tasks/update"] {
        assert_eq!(
            task(method, &paid).by("reader").send().json["error"]["code"],
            -32602
        );
    }
    assert_eq!(
        app.rpc("tasks/get", json!({ "taskId": paid })).send().json["error"]["code"],
        -32021
    );

    task("tasks/cancel", &cancelled).send().ok();
    app.reject("lead", &rejected).ok();
    app.approve("lead", &paid).ok();
    app.reaches(&paid, "succeeded");
    let ends =
        [paid, rejected, cancelled].map(|id| task("tasks/get", &id).send().json["result"].take());
    let ends = ends.map(|task| json!([task["status"], task["result"]["isError"]]));
    assert_eq!(
        (json!(ends), app.shop.count()),
        (
            json!([
                ["completed", false],
                ["completed", true],
                ["cancelled", null]
            ]),
            1
        )
    );
}

#[test]
fn bad_input_gets_the_protocols_own_error_and_nothing_runs() {
    let app = App::running();
    let params = json!({ "name": "refund_order", "arguments": { "order_id": "o-1", "amount": 5 } });
    let body =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    let (modern, legacy) = (
        app.rpc("tools/call", params),
        app.agent("POST /_tillkeeper/mcp").json(&body),
    );
    for (request, status, code) in [
        (legacy.clone().json(format!("[{body}]")), 400, -32600),
        (
            legacy.clone().json(body.replace(r#""id":1,"#, "")),
            400,
            -32600,
        ),
        (
            legacy
                .clone()
                .json(body.replace(r#""amount":5"#, r#""amount":5,"amount":900"#)),
            400,
            -32700,
        ),
        (
            legacy.clone().header("mcp-session-id", "someone-elses"),
            404,
            -32600,
        ),
        (
            legacy.clone().header("mcp-name", "get_customer"),
            400,
            -32020,
        ),
        (
            legacy.clone().header("mcp-protocol-version", "2031-01-01"),
            400,
            -32022,
        ),
        (
            legacy.clone().header("content-type", "text/plain"),
            415,
            -32600,
        ),
        (
            modern.clone().header("origin", "https://example.com"),
            403,
            -32600,
        ),
        (
            modern.clone().header("mcp-method", "tools/list"),
            400,
            -32020,
        ),
        (
            modern
                .clone()
                .header("mcp-name", "=?base64?Z2V0X2N1c3RvbWVy?="),
            400,
            -32020,
        ),
        (modern.clone().without("mcp-protocol-version"), 400, -32020),
        (app.rpc("resources/list", json!({})), 404, -32601),
        (app.agent("GET /_tillkeeper/mcp"), 405, -32600),
    ] {
        let reply = request.send();
        assert_eq!(
            (reply.status, &reply.json["error"]["code"]),
            (status, &json!(code)),
            "{reply}"
        );
    }
    assert_eq!(
        error_of(&app.tool("refund_order", json!({ "order_id": "o-1", "amont": 5 }))).0,
        "invalid_request"
    );
    assert!(app.shop.books().received.is_empty());
    assert_eq!(legacy.send().ok().json["result"]["isError"], false);
}
