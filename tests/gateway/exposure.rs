//! `policy exposure`. Its property test is beside its code.

use crate::support::*;

const LIMITS: &str = "
    limits:
      - { name: order, for: refund, per: call.subject, window: 30d, total: 150 USD, effect: hold, approvers: { roles: lead } }
      - { name: customer, for: refund, per: call.customer, window: 7d, count: 2, effect: deny }
      - { name: hour, for: refund, window: 12h, total: [400 USD, 300 EUR], effect: deny }
      - { name: trial, for: refund, window: 24h, total: 1 USD, effect: deny, shadow: true }
      - { name: sometimes, for: refund, when: values.disputed, window: 24h, total: 1 USD, effect: deny }";

fn at_most(app: &App, money: &str) -> Output {
    Output::of(app.command("policy exposure --at-most").arg(money), "")
}

#[test]
fn each_figure_names_its_entries_and_null_is_no_bound() {
    let app = App::new();
    let exposure = || app.run("policy exposure --json").json();
    let refund = exposure()["refund"].take();
    assert_eq!(refund["call"], json!({ "USD": 10_000, "EUR": 9000 }));
    assert!(
        ["subject", "customer", "day"]
            .iter()
            .all(|key| refund[key].is_null())
    );
    at_most(&app, "5000 USD").fails("a day has no bound");

    // The limit per order has no figure in euros, so it holds every refund in them.
    app.write_policy(LIMITS);
    let expected = json!({ "refund": {
        "call": { "USD": 10_000 }, "subject": { "USD": 15_000 }, "customer": { "USD": 20_000 }, "day": { "USD": 80_000 },
        "entries": { "call": ["small"], "subject": ["order"], "customer": ["customer", "small"], "day": ["hour"] },
        "within": { "subject": "30d", "customer": "7d" },
    } });
    assert_eq!(exposure(), expected);
    assert_eq!(app.run("policy check --json").json()["exposure"], expected);
    assert_has(&app.run("policy check").ok(), "150.00 USD in any 30d");
    at_most(&app, "800 USD").ok();
    at_most(&app, "799.99 USD").fails("800.00 USD can leave in a day");
    at_most(&app, "5000 GBP").fails("add `rates`");
}

#[test]
fn at_most_adds_up_all_actions_and_currencies() {
    let limits = "
        rates: { base: USD, EUR: '2' }
        limits:
          - { name: refunds, for: refund, window: 24h, total: [400 USD, 300 EUR], effect: deny }
          - { name: payments, for: pay_bank, window: 24h, total: 100 USD, effect: deny }";
    let (app, _) = App::new().with(limits).with_plain("bank", json!({}));
    at_most(&app, "700 USD").ok();
    at_most(&app, "699 USD").fails("700.00 USD can leave");
}

#[test]
fn no_currency_and_no_write_is_passed_over_in_silence() {
    let app = App::new();
    let limit = |more: &str| {
        app.write_policy(&format!(
            "limits: [{{ name: day, for: refund, window: 24h, effect: deny, {more} }}]"
        ));
    };
    limit("total: [100 USD, 1000000 EUR]");
    let told = at_most(&app, "100 USD").fails("1000000.00 USD can leave");
    assert_has(&told, "no rate for EUR");

    limit("total: [100 USD, 90 EUR]");
    assert_has(
        &at_most(&app, "100 USD").ok(),
        "90.00 EUR or 100.00 USD  by day",
    );
    limit("total: [100 USD, 90 EUR], per: amount.currency");
    assert_has(&app.run("policy check").ok(), "90.00 EUR and 100.00 USD");

    app.write_policy(
        "
        tools:
          pay_all: { upstream: shop, route: POST /pay }
          pay_by_get: { upstream: shop, route: GET /pay, amount: { value: '5', currency: USD, unit: major } }
        rules: [{ name: any, for: 'pay_*', effect: allow }]",
    );
    assert_has(&app.run("policy check").ok(), "in no figure: pay_all.");
    let exposure = app.run("policy exposure --json").json();
    assert_eq!(exposure["pay_by_get"]["entries"]["call"], json!(["any"]));
}

#[test]
fn a_greedy_agent_reaches_the_figures_at_the_upstream_and_no_more() {
    let app = App::new().with(LIMITS).start();
    let paid = || {
        let writes = app.shop.books().paid.clone();
        writes
            .iter()
            .map(|write| 100 * write.json["amount"].as_i64().unwrap())
            .sum::<i64>()
    };
    for half in 0..2 {
        for number in 0..8 {
            let order = format!("o-{half}-{number}");
            app.shop.order(&order, "customer", order.as_str());
            for amount in [101, 100, 60, 50, 1] {
                let reply = app.refund(&order, amount).send();
                if reply.code() == "approval_required" {
                    app.reject("lead", &reply.id()).ok();
                }
            }
        }
        app.advance(12 * HOUR);
    }
    assert_eq!(
        json!(paid()),
        app.run("policy exposure --json").json()["refund"]["day"]["USD"]
    );
    let page = crate::console::sign_in(&app, "lead")
        .request("GET /policy")
        .send()
        .body;
    assert_has(&page, "800.00 USD");
}

#[test]
fn every_shipped_policy_bounds_a_payment_and_a_customer_and_has_no_warning() {
    let app = App::new();
    let packs = ["stripe", "adyen", "paypal", "square", "mollie", "shopify"]
        .map(|pack| format!("--pack {pack}"));
    for (index, flags) in packs
        .iter()
        .map(String::as_str)
        .chain(["", "--starter"])
        .enumerate()
    {
        app.run(&format!("init new-{index} {flags}")).ok();
        let checked = app
            .run(&format!(
                "policy check --json --config new-{index}/config/tillkeeper.yaml"
            ))
            .json();
        assert_eq!(checked["warnings"], json!([]), "{flags}");
        for key in ["subject", "customer"] {
            let most = checked["exposure"]["refund"][key]["USD"].as_i64();
            assert!(most.is_some_and(|most| most <= 50_000), "{flags}: {key}");
        }
    }
}
