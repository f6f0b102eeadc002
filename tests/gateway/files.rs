//! Configuration and policy files: mistakes, the ways people save them, and reloading.

use crate::support::*;

#[test]
fn a_slip_in_policy_is_underlined_with_a_hint() {
    let app = App::new();
    let rule = |rest: &str| format!("rules: [{{ name: new, for: refund, {rest} }}]");
    let when = |expression: &str| rule(&format!("effect: deny, when: \"{expression}\""));
    for (policy, span, saying) in [
        (when("args.ammount > 5"), "ammount", "did you mean `amount`"),
        (when("facts.ordr.total > 5"), "ordr", "did you mean `order`"),
        (when("facts.order.totl > 5"), "totl", "did you mean `total`"),
        (when("values.disputd"), "disputd", "did you mean `disputed`"),
        (when("call.custmer == 'a'"), "custmer", "did you mean `customer`"),
        (when("args.note.startswith('a')"), "startswith", "did you mean `startsWith`"),
        (when("amount.currency == 'usd'"), "usd", "write `USD`"),
        (when("args.amount == '150'"), "150", "can never be"),
        (when("amount < 50"), "amount", "use `up_to` or `over`"),
        ("\n\ntools: { t: { upstream: shop, route: GET /t/{id} } }".into(), "", "\"line\":4"),
        (when("user.sub == 'a'"), "user", "no login is configured"),
        (when("args.amount >"), "\"args.amount >\"", "cannot read this expression"),
        (when(&format!("{}true{}", "(".repeat(900), ")".repeat(900))), "", "cannot read this expression"),
        (rule("efect: deny"), "efect", "did you mean `effect`"),
        (rule("effect: alow"), "alow", "did you mean `allow`"),
        (rule("effect: deny, over: [100 UDS]"), "100 UDS", "did you mean `USD`"),
        (rule("effect: deny, over: [1,000 USD]"), "", "quotes"),
        (rule("effect: deny, over: '1.000 USD'"), "'1.000 USD'", "ambiguous"),
        (rule("effect: allow, over: 5 USD"), "5 USD", "takes `up_to`"),
        (rule("effect: allow, up_to: "), "", "no value"),
        (rule("effect: hold"), "hold", "needs `approvers`"),
        (rule("effect: hold, approvers: { roles: [finanse] }"), "finanse", "did you mean `finance`"),
        (rule("effect: hold, approvers: { roles: [risk] }"), "risk", "no authority row"),
        (rule("effect: deny").replace("refund", "refunds"), "refunds", "did you mean `refund`"),
        (rule("effect: deny, over: 5 USD").replace("refund", "get_page"), "5 USD", "has no amount"),
        (rule("effect: deny").replace("new", "small"), "small", "also used"),
        ("tools: { again: { upstream: shop, route: POST /refunds } }".into(), "", "share a route"),
        (
            "tools: { t: { upstream: shop, route: POST /t, args: { properties: { a: { maximun: 1 } } } } }"
                .into(),
            "maximun",
            "did you mean `maximum`",
        ),
        (
            "tools: { t: { upstream: shop, route: POST /t, query: dyr, args: { properties: { dry: {} } } } }"
                .into(),
            "dyr",
            "did you mean `dry`",
        ),
        (
            "extend: [{ for: refund, args: { properties: { extra: { maximum: 5 } } } }]".into(),
            "maximum",
            "add `type: integer`",
        ),
        (
            "extend: [{ for: refund, args: { properties: { note: { enum: [a] } } } }, \
             { for: refund, args: { properties: { note: { enum: [b] } } } }]"
                .into(),
            "enum",
            "sets `args.properties.note.enum` too",
        ),
        (
            "tools: { t: { upstream: shop, route: POST /t, args: { not: { maxProperties: 0 } } } }\n\
             extend: [{ for: t, args: { not: { minProperties: 9 } } }]"
                .into(),
            "not",
            "under `allOf`",
        ),
        (
            "extend: [{ for: refund, args: { allOf: [{ properties: { note: { maximum: 5 } } }] } }]".into(),
            "maximum",
            "text would get past",
        ),
        (
            "extend: [{ for: refund, args: { additionalProperties: false } }, \
             { for: refund, args: { additionalProperties: true } }]"
                .into(),
            "additionalProperties",
            "keep one",
        ),
        (
            "limits: [{ name: l, for: refund, window: 1 day, count: 1, effect: deny }]".into(),
            "1 day",
            "not a duration",
        ),
        ("answers: [{ for: refund, failed: 'Sorry: {facts}' }]".into(), "facts", "cannot show"),
    ] {
        app.write_policy(&policy);
        let output = app.run("policy check --json");
        let problem = serde_json::from_str::<Json>(&output.stdout).unwrap()["problems"][0].take();
        assert_eq!(output.status, 1, "{policy}");
        assert_has(&problem, saying);
        assert!(span.is_empty() || problem["span"] == span, "{policy}: {problem}");
    }
    app.write_policy(&format!("\n{}", when("args.ammount > 5")));
    let shown = app.run("serve").fails("policies/more.yaml:3:");
    assert_has(&shown, &format!("{}───────", " ".repeat(60)));
}

#[test]
fn what_is_valid_but_unlikely_is_warned_of_wherever_policy_is_loaded() {
    let limit = "limits: [{ name: l, for: delete_customer, per: call.customer, window: 1h, count: 1, \
                 effect: hold, approvers: { roles: risk, quorum: 9 } }]";
    let app = App::new().with(limit).start();
    for told in [
        app.run("policy check").ok(),
        app.run("policy test").ok(),
        app.log(),
    ] {
        assert_has(&told, "`delete_customer` has no `customer`");
        assert_has(&told, "could sign");
    }
}

#[test]
fn a_configuration_that_would_not_be_enforced_is_refused() {
    let mut app = App::new();
    for (key, value, saying) in [
        (
            "notify",
            json!([{ "slack": "url", "on": "aproved" }]),
            "did you mean `approved`",
        ),
        (
            "notify",
            json!([{ "webhook": "https://example.com/" }]),
            "give `webhook` and `secret`",
        ),
        (
            "login",
            json!({ "issuer": "https://example.com", "client_id": "a" }),
            "give every person the `email`",
        ),
        (
            "upstreams.shop.timout",
            json!("1s"),
            "did you mean `timeout`",
        ),
        (
            "upstreams.shop.url",
            json!("http://shop.example.com"),
            "only for loopback",
        ),
        (
            "upstreams.shop.pack",
            json!("strip"),
            "did you mean `stripe`",
        ),
        ("agents.bot.owner", json!("ownr"), "did you mean `owner`"),
        ("agents.bot.tools", json!("refnd"), "did you mean `refund`"),
        (
            "agents.bot.token_sha256",
            json!(digest("lead")),
            "has this token too",
        ),
        ("version", json!(2), "version: 1"),
    ] {
        let before = app.config.clone();
        app.change(key, value);
        app.run("policy check").fails(saying);
        app.config = before;
    }
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let app = App::new();
    let test = |amount: &str, effect: &str| {
        let order = "{ id: o-1, currency: usd, total: 900000, refunded: 0, disputed: false }";
        format!(
            "  - {{ name: t, call: {{ agent: bot, tool: refund_order, args: {{ order_id: o-1, amount: {amount} }} }}, facts: {{ order: {order} }}, expect: {{ effect: {effect} }} }}\n"
        )
    };
    for figure in [
        "1000 USD",
        "1,000.00 USD",
        "usd 1000",
        "1000usd",
        "1000\u{a0}USD",
    ] {
        let policy = format!(
            "version: 1\nrules:\n  - name: cap\n    for: refund\n    over: {figure}\n    effect: deny\ntests:\n{}{}",
            test("1000", "hold"),
            test("1000.01", "deny")
        );
        app.write(
            "policies/deep/MORE.YML",
            format!("\u{feff}---\n{policy}").replace('\n', "\r\n"),
        );
        assert_has(&app.run("policy test").ok(), "2 passed");
    }
    for (bytes, saying) in [
        (&b"\xff\xfev\0"[..], "UTF-16"),
        (b"version: 1\n# caf\xe9\n", "line 2"),
        (b"", "empty"),
        (b"version: 1\nrules: []\nrules: []\n", "rules"),
    ] {
        app.write("policies/deep/MORE.YML", bytes);
        app.run("policy check").fails(saying);
    }
}

#[test]
fn a_bad_reload_keeps_the_old_policy_but_not_a_removed_token() {
    let mut app = App::running();
    let mut connection = Connection::open(&app.server().agents);
    let hash = app.get("/v1/policy").json["hash"].take();
    app.write_policy("rules: [{ name: none, for: refund, when: args.ammount > 0, effect: deny }]");
    until("the error shows", || {
        app.get("/v1/policy").json["error"]
            .to_string()
            .contains("more.yaml:2")
    });
    assert_eq!(app.get("/v1/policy").json["hash"], hash);
    assert_has(&app.get("/metrics"), "tillkeeper_reload_failed 1");
    connection.send(&app.refund("o-1", 5)).ok();

    app.change("agents.bot.tools", "refund*");
    app.change("people.lead", json!(null));
    until("the token is refused", || {
        app.person("lead", "GET /v1/approvals").send().status == 401
    });
    connection.send(&app.refund("o-2", 5)).ok();
    connection
        .send(&app.agent("GET /shop/customers/c-1"))
        .is(404, "unknown_tool");
    app.write_policy("rules: [{ name: none, for: refund, when: args.amount > 0, effect: deny }]");
    until("the good save applies", || {
        app.get("/v1/policy").json["hash"] != hash
    });
    connection.send(&app.refund("o-3", 5)).is(403, "denied");
    assert_eq!(
        (
            app.events("event=policy.loaded").len(),
            &app.get("/v1/policy").json["error"]
        ),
        (2, &json!(null))
    );
}

#[test]
fn the_shipped_files_pass_their_tests_and_fit_the_shipped_schemas() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let run = |line: &str| Output::of(binary().args(line.split(' ')).current_dir(root), "");
    let fits = |kind: &str, file: std::path::PathBuf| {
        let schema =
            std::fs::read_to_string(root.join(format!("config/schemas/{kind}.json"))).unwrap();
        assert_eq!(
            run(&format!("policy schema {kind}")).ok(),
            schema,
            "write it again with `tillkeeper policy schema {kind}`"
        );
        let document: Json =
            serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        jsonschema::validate(&serde_json::from_str(&schema).unwrap(), &document).unwrap();
    };
    for pack in root.join("policies/packs").read_dir().unwrap() {
        let pack = pack.unwrap().path();
        fits("pack", pack.join("pack.yaml"));
        fits("config", pack.join("init/config/tillkeeper.yaml"));
        for policy in pack.join("init/policies").read_dir().unwrap() {
            fits("policy", policy.unwrap().path());
        }
    }
    for (config, folder) in [
        ("tillkeeper", "starter"),
        ("staging", "starter"),
        ("shop", "shop"),
        ("airline", "airline"),
    ] {
        run(&format!(
            "policy test --strict --config config/{config}.yaml"
        ))
        .ok();
        fits("config", root.join(format!("config/{config}.yaml")));
        root.join("policies")
            .join(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().unwrap() == "yaml")
            .for_each(|path| fits("policy", path));
    }
}

#[test]
fn every_pack_and_its_set_up_pass_their_own_tests() {
    let packs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("policies/packs");
    for pack in packs
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        let app = App::new();
        assert_has(
            &app.run(&format!("policy test --pack {pack}")).ok(),
            "0 failed",
        );
        app.run(&format!("init new --pack {pack}")).ok();
        app.run("policy test --strict --config new/config/tillkeeper.yaml")
            .ok();
    }
}

#[test]
fn a_misspelt_name_cannot_leave_a_deny_that_never_matches() {
    for (path, wrong, right) in [
        ("call.tool", "refund_ordr", "refund_order"),
        ("call.action", "refnd", "refund"),
        ("call.upstream", "shp", "shop"),
        ("agent.name", "bott", "bot"),
    ] {
        let app = App::new().with(&format!(
            "rules: [{{ name: no, for: refund, when: {path} == '{wrong}', effect: deny }}]"
        ));
        app.run("policy check")
            .fails(&format!("did you mean `{right}`"));
    }
}
