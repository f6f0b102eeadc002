//! A key with nothing after it must never loosen anything.

use crate::support::*;

/// The keys that may be empty, as `Type.key`. Left out, each makes the gateway stricter, is required by another
/// check, or decides nothing. A new key is refused when empty unless it is added here.
const HARMLESS: &str = "
    PolicyFile.tools PolicyFile.answers PolicyFile.tests PolicyFile.vars PolicyFile.lists
    ToolFile.description ToolFile.route ToolFile.mcp ToolFile.args ToolFile.values ToolFile.labels
    ToolFile.nested_args ToolFile.document ToolFile.media_type RedactFile.not_cards HttpFact.graphql HttpFact.variables
    GraphqlFile.mutation GraphqlFile.query GraphqlFile.nested_args GraphqlFile.document
    ExtendFile.labels ExtendFile.keep
    FactFile.http FactFile.sql FactFile.volatile FactFile.on_error FactFile.reason SqlFact.params
    RuleFile.approvers RuleFile.labels RuleFile.reason RuleFile.note RuleFile.answer
    LimitFile.approvers LimitFile.labels LimitFile.reason LimitFile.note LimitFile.answer
    RepeatFile.effect RepeatFile.approvers RepeatFile.reason RepeatFile.answer AnswersFile.*
    TestFile.facts TestFile.user TestFile.now TestFile.vars TestFile.lists CallFile.* EarlierFile.* ReplyFile.*
    ConfigFile.listen Listen.* ConfigFile.public_url ConfigFile.upstreams ConfigFile.agents ConfigFile.people
    ConfigFile.bounds ConfigFile.login ConfigFile.notify ConfigFile.databases
    UpstreamFile.url UpstreamFile.command UpstreamFile.ca_file UpstreamFile.mount UpstreamFile.timeout
    UpstreamFile.webhook_url AuthFile.* IdempotencyFile.header IdempotencyFile.field IdempotencyFile.directive
    AgentFile.accounts PersonFile.roles PersonFile.token_sha256 EgressFile.except UsersFile.ca_file
    JwtFile.ca_file CallbacksFile.ca_file McpFile.origins McpFile.scopes
    LoginFile.client_secret LoginFile.client_auth LoginFile.groups LoginFile.groups_claim LoginFile.scopes LoginFile.ca_file
    NotifyFile.name NotifyFile.webhook NotifyFile.slack NotifyFile.slack_app NotifyFile.email NotifyFile.from NotifyFile.secret";

/// For each optional key of the format: its name, and a document that has only that key, empty.
fn empty_keys(root: &Json, schema: &Json, type_name: &str) -> Vec<(String, Json)> {
    if let Some(reference) = schema["$ref"].as_str() {
        return empty_keys(
            root,
            root.pointer(&reference[1..]).unwrap(),
            reference.rsplit('/').next().unwrap(),
        );
    }
    let within = |inner: &Json, wrap: &dyn Fn(Json) -> Json| -> Vec<_> {
        empty_keys(root, inner, type_name)
            .into_iter()
            .map(|(name, document)| (name, wrap(document)))
            .collect()
    };
    let mut found = Vec::new();
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        if !schema["required"]
            .as_array()
            .is_some_and(|required| required.contains(&json!(key)))
        {
            found.push((format!("{type_name}.{key}"), json!({ key: null })));
        }
        found.extend(within(inner, &|document| json!({ key: document })));
    }
    for branch in schema["anyOf"].as_array().into_iter().flatten() {
        found.extend(within(branch, &|document| document));
    }
    if let Some(inner) = schema.get("items") {
        found.extend(within(inner, &|document| json!([document])));
    }
    if let Some(inner) = schema.get("additionalProperties") {
        found.extend(within(inner, &|document| json!({ "name": document })));
    }
    found
}

#[test]
fn every_key_of_both_formats_is_refused_when_empty_unless_it_is_known_to_be_harmless() {
    let app = App::new();
    let mut loaded = Vec::new();
    let formats = [
        ("policy", "PolicyFile", "policies/more.yaml"),
        ("config", "ConfigFile", "config/tillkeeper.yaml"),
    ];
    for (format, type_name, file) in formats {
        let schema = app.run(&format!("policy schema {format}")).json();
        let keys = empty_keys(&schema, &schema, type_name);
        assert!(keys.len() > 50, "{keys:?}");
        for (name, document) in keys {
            let is_harmless = |entry: &str| {
                entry == name
                    || entry
                        .strip_suffix('*')
                        .is_some_and(|all| name.starts_with(all))
            };
            if HARMLESS.split_whitespace().any(is_harmless) {
                continue;
            }
            app.write(file, document.to_string().replace("null", " "));
            let output = app.run("policy check");
            assert_eq!(output.status, 1);
            // The document lacks required keys too, and that is told only if the empty one was accepted.
            if output.text.contains("is missing") {
                loaded.push(name);
            }
        }
    }
    assert_eq!(loaded, [""; 0]);
}

#[test]
fn an_empty_quorum_is_refused_at_its_line_and_the_old_one_stays_in_force() {
    let policy = |quorum: &str| {
        format!(
            "rules:\n  - name: two\n    for: refund\n    effect: hold\n    note:\n    approvers:\n      roles: finance\n      quorum:{quorum}\n"
        )
    };
    let app = App::new().with(&policy(" 2")).start();
    for empty in ["", " ~", " null", " # two"] {
        app.write_policy(&policy(empty));
        let told = app.run("policy check").fails("`quorum` has no value");
        assert_has(&told, "more.yaml:9");
    }
    app.reload();
    let id = app.refund("o-1", 5).send().held();
    assert_eq!(
        app.approve("finance-1", &id).ok().json["state"],
        "pending_approval"
    );

    assert_eq!(app.shop.count(), 0);
}

#[test]
fn an_empty_list_or_text_loosens_nothing_either() {
    let app = App::new();
    for policy in [
        "rules: [{ name: r, for: refund, up_to: [], effect: allow }]",
        "rules: [{ name: r, for: refund, when: '', effect: allow }]",
        "authority: [{ role: risk, for: refund, up_to: [] }]",
        "limits: [{ name: l, for: refund, window: 1h, total: [], count: 5, effect: deny }]",
        "extend: [{ for: refund, args: { properties: { amount: { maximum: } } } }]",
        "extend: [{ for: refund, args: { required: } }]",
        "extend: [{ for: refund, args: { properties: { note: } } }]",
    ] {
        app.write_policy(policy);
        assert_eq!(app.run("policy check").status, 1, "{policy}");
    }
}
