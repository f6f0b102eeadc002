//! `vars`, and one policy in several environments.

use crate::support::*;

const POLICY: &str = r#"
    vars: { cap: 20 USD, pace: 2, trial: false, who: [finance], age: 30d, env: production, why: "No: \"${amount}\", #1" }
    rules:
      - { name: cap, for: refund, over: ${cap}, shadow: ${trial}, effect: hold, approvers: { roles: "${who}" } }
      - name: staging
        for: refund
        when: vars.env == 'staging' && amount.minor > vars.cap.minor / 2 && now - duration(vars.age) < now
        effect: deny
        reason: ${why} # ${not_a_variable}
    limits:
      - { name: pace, for: refund, window: 1h, count: ${pace}, effect: deny }
    answers: [{ for: refund_order, succeeded: "Paid: ${amount}" }]"#;

fn hash(app: &App) -> Json {
    app.run("policy check --json").json()["hash"].take()
}

#[test]
fn a_variable_stands_for_any_whole_value_and_the_configuration_overrides_it() {
    let mut app = App::new().with(POLICY).start();
    let before = hash(&app);
    let paid = app.refund("o-1", 20).send().ok().id();
    assert_eq!(app.call(&paid)["answer"], "Paid: $20.00 USD");
    let held = app.refund("o-2", 21).send().held();
    assert_eq!(
        app.call(&held)["requirements"][0]["roles"],
        json!(["finance"])
    );

    app.change(
        "vars",
        json!({ "cap": "40 usd", "env": "staging", "pace": 3, "trial": true }),
    );
    app.load();
    assert_ne!(hash(&app), before);
    assert_eq!(app.get("/v1/policy").json["vars"]["cap"], "40 usd");
    let denied = app.refund("o-3", 21).send().is(403, "denied");
    assert_has(&denied.json["error"], r##"No: \"${amount}\", #1"##);
    app.refund("o-4", 19).send().ok();
    app.refund("o-5", 18).send().ok();
    app.refund("o-6", 17).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 3);

    // A stored call is explained with the values of its time.
    assert_has(
        &app.run(&format!("policy explain {held}")).ok(),
        "21.00 USD is above [20.00 USD]",
    );
}

#[test]
fn one_text_overrides_a_list_as_a_list_of_one() {
    let policy = "
        vars: { barred: [o-1, o-2] }
        rules: [{ name: barred, for: refund, when: args.order_id in vars.barred, effect: deny }]";
    let app = App::new().with(policy).set("vars.barred", "o-2").start();
    app.refund("o-1", 5).send().ok();
    app.refund("o-2", 5).send().is(403, "denied");
}

#[test]
fn a_bad_value_names_its_variable_and_where_that_was_set() {
    let app = App::new().with(POLICY).set("vars.cap", "10 GPB");
    let told = app.run("policy check").fails("did you mean `GBP`?");
    assert_has(&told, "this is `${cap}`, set at config/tillkeeper.yaml:");
    app.edit_policy("[100 USD,", "[$auto_cap,");
    app.run("policy check").fails("`${name}` for a variable");
}

#[test]
fn a_slip_in_a_variable_fails_check_and_names_the_fix() {
    let rule = |keys: &str| {
        format!(
            "vars: {{ auto_cap: 50 USD, id: 7 }}\nrules: [{{ name: r, for: refund, effect: deny, {keys} }}]"
        )
    };
    let mut app = App::new();
    for (policy, saying) in [
        (rule("over: ${auto_cpa}"), "did you mean `auto_cap`?"),
        (
            rule("when: amount.minor > vars.autocap.minor"),
            "did you mean `auto_cap`?",
        ),
        (
            rule("when: amount.minor > vars.auto_cap"),
            "`vars.auto_cap.minor`",
        ),
        (rule("when: call.customer == vars.id"), "can never"),
        (rule("over: '${id} USD'"), "only for a whole value"),
        (rule("when: 'amount.minor > ${id}'"), "write `vars.id`"),
        ("vars: { a: 1, b: '${a}' }".into(), "cannot use another"),
        ("vars: { a: }".into(), "`a` has no value"),
        ("vars: { auto-cap: 1 }".into(), "letters, digits and `_`"),
        (
            "rules: [{ name: r, for: refund, over: ${cap}, effect: deny }]".into(),
            "there is no variable `cap`",
        ),
    ] {
        app.write_policy(&policy);
        app.run("policy check").fails(saying);
    }

    app.write_policy(&rule("over: ${auto_cap}"));
    for (vars, saying) in [
        (json!({ "auto_kap": "5 USD" }), "did you mean `auto_cap`?"),
        (json!({ "auto_cap": 5 }), "this is a number"),
        (json!({ "auto_cap": "5 UDS" }), "did you mean `USD`?"),
    ] {
        app.change("vars", vars);
        app.run("policy check").fails(saying);
    }
    app.change("vars", json!(null));
    app.write("policies/twice.yaml", "version: 1\nvars: { id: 8 }");
    app.run("policy check").fails("also defined at");
}

#[test]
fn text_that_only_looks_like_a_variable_still_loads() {
    let app = App::new().with("answers: [{ for: refund_order, succeeded: '${amount}' }]");
    assert_has(&app.run("policy check").ok(), "it is taken as text");
}

#[test]
fn a_changed_variable_counts_the_stored_calls_again() {
    let limit = "limits: [{ name: l, for: refund, when: amount.minor >= vars.from, window: 24h, total: 100 USD, effect: deny }]";
    let mut app = App::new()
        .with(&format!("vars: {{ from: 9000 }}\n{limit}"))
        .start();
    app.refund("o-1", 60).send().ok();
    app.change("vars.from", 1000);
    app.load();
    app.refund("o-2", 60).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn the_starter_passes_its_tests_in_production_and_in_staging_with_keys_of_their_own() {
    let app = App::new();
    app.run("init new --starter").ok();
    let day = |config: &str| {
        let config = format!("--config new/config/{config}.yaml");
        app.run(&format!("policy test --strict {config}")).ok();
        assert_lacks(&app.run(&format!("policy check {config}")).ok(), "warning");
        app.run(&format!("policy exposure --json {config}")).json()["refund"]["day"].take()
    };
    let (production, staging) = (day("tillkeeper"), day("staging"));
    assert_eq!(production.as_object().unwrap().len(), 12);
    assert_eq!(
        (&production["USD"], &staging["USD"]),
        (&json!(3_000_000), &json!(1_500_000))
    );
    assert_ne!(
        app.read("new/data/master.key"),
        app.read("new/data/staging.key")
    );
    assert_lacks(&app.read("new/config/staging.yaml"), "11111111");
}
