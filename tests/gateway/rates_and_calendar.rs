//! `rates`, and the `calendar` with its windows and business hours.

use crate::support::*;

const NEW_YORK: &str = "calendar: { timezone: America/New_York, hours: Mon-Fri 09:00-17:00, holidays: [2026-01-01] }\n";

/// An app whose clock starts at this time, and the function that moves it on to another.
fn clock(app: &App) -> impl FnMut(&str) {
    let mut now = START;
    move |time| {
        let next = chrono::DateTime::parse_from_rfc3339(time)
            .unwrap()
            .timestamp_millis();
        app.advance(next - now);
        now = next;
    }
}

fn refund_in(app: &App, currency: &str, amount: impl Into<Json>) -> Message {
    let order = format!("o-{}", rand::random::<u64>());
    app.shop.order(&order, "currency", currency);
    app.refund(&order, amount).send()
}

#[test]
fn rates_put_every_currency_under_one_threshold_authority_and_budget() {
    let app = App::new()
        .with(
            "rates: { base: usd, gbp: '1.25', JPY: 0.0067, EUR: '2' }
limits: [{ name: day, for: refund, window: 24h, total: 1000 USD, effect: deny }]",
        )
        .start();
    let paid = refund_in(&app, "GBP", 80).ok().id();
    refund_in(&app, "JPY", 14_925).ok();
    refund_in(&app, "JPY", 14_926).held();
    // The rule has a figure of its own in euros, and the limit has none.
    refund_in(&app, "EUR", 90).ok();
    assert_has(
        &refund_in(&app, "CHF", 1).is(403, "limit_exceeded"),
        "no figure in CHF",
    );

    // 100 + 99.9975 + 180 USD are spent, which rounds up to 380.
    refund_in(&app, "GBP", 496.01).is(403, "limit_exceeded");
    let held = refund_in(&app, "GBP", 496).held();
    assert_eq!(
        app.call(&held)["requirements"][0]["roles"],
        json!(["finance"])
    );
    assert_eq!(app.shop.count(), 3);

    app.edit_policy("'1.25'", "'1.30'");
    app.load();
    assert_eq!(
        app.call(&paid)["rates"],
        json!({ "base": "USD", "GBP": "1.25" })
    );
    app.export("out");
    assert_has(
        &app.read("out/details.jsonl"),
        r#""rates":{"GBP":"1.25","base":"USD"}"#,
    );
    // What is true at sending decides.
    app.approve("finance-1", &held).ok();
    app.reaches(&held, "denied");
}

#[test]
fn a_calendar_day_follows_daylight_saving() {
    let limit = "limits: [{ name: day, for: refund, window: day, total: 100 USD, effect: deny }]";
    let app = App::new().with(&format!("{NEW_YORK}{limit}")).start();
    let mut at = clock(&app);
    for (time, is_paid) in [
        ("2026-03-07T23:59:59-05:00", true),
        ("2026-03-08T00:00:00-05:00", true),
        ("2026-03-08T23:59:59-04:00", false),
        // Only 23 hours later.
        ("2026-03-09T00:00:00-04:00", true),
        ("2026-11-01T00:00:00-04:00", true),
        // Nearly 25 hours later.
        ("2026-11-01T23:59:59-05:00", false),
        ("2026-11-02T00:00:00-05:00", true),
    ] {
        at(time);
        let code = if is_paid { "" } else { "limit_exceeded" };
        assert_eq!(refund_in(&app, "USD", 60).code(), code, "{time}");
    }
    assert_eq!(app.shop.count(), 5);
}

#[test]
fn a_new_month_limit_counts_only_this_months_calls_and_ends_with_the_month() {
    let mut app = App::running();
    {
        let mut at = clock(&app);
        at("2026-01-31T23:59:59-05:00");
        refund_in(&app, "USD", 70).ok();
        at("2026-02-01T00:00:00-05:00");
        refund_in(&app, "USD", 60).ok();
        at("2026-02-28T23:59:59-05:00");
    }
    let limit =
        "limits: [{ name: month, for: refund, window: month, total: 100 USD, effect: deny }]";
    app.write_policy(&format!("{NEW_YORK}{limit}"));
    app.load();
    refund_in(&app, "USD", 41).is(403, "limit_exceeded");
    refund_in(&app, "USD", 40).ok();
    app.restart();
    refund_in(&app, "USD", 1).is(403, "limit_exceeded");
    app.advance(SECOND);
    refund_in(&app, "USD", 100).ok();

    // In Los Angeles it is still February, and all of that counts.
    app.edit_policy("America/New_York", "America/Los_Angeles");
    app.edit_policy("total: 100 USD", "total: 140 USD");
    app.load();
    refund_in(&app, "USD", 1).is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 4);
}

#[test]
fn business_hours_open_a_rule_and_pace_an_expiry() {
    let rule = "rules: [{ name: night, for: refund, when: '!calendar.open', effect: hold, approvers: { roles: lead }, expires: 10 business hours }]";
    let app = App::new().with(&format!("{NEW_YORK}{rule}")).start();
    let mut at = clock(&app);
    at("2026-01-01T10:00:00-05:00");
    let on_holiday = app.refund("o-1", 5).send().held();
    at("2026-01-02T09:00:00-05:00");
    app.refund("o-2", 5).send().ok();
    // Eight hours on Friday, and two on Monday.
    assert_eq!(
        app.call(&on_holiday)["expires_at"],
        "2026-01-05T16:00:00.000Z"
    );
    at("2026-01-05T10:59:59-05:00");
    assert_eq!(app.call(&on_holiday)["state"], "pending_approval");
    app.advance(SECOND);
    app.reaches(&on_holiday, "expired");
}

#[test]
fn an_unknown_zone_or_currency_and_unclear_hours_fail_check_with_the_fix() {
    let app = App::new();
    for (policy, saying) in [
        (
            "calendar: { timezone: America/NewYork }",
            "did you mean `America/New_York`?",
        ),
        (
            "calendar: { timezone: berlin }",
            "did you mean `Europe/Berlin`?",
        ),
        (
            "calendar: { timezone: UTC, hours: Mon-Fri 9-5 }",
            "24-hour clock",
        ),
        (
            "calendar: { timezone: UTC, hours: Mon 09:00-17:00, holidays: [12/25/2026] }",
            "as in `2026-12-25`",
        ),
        ("rates: { base: USD, EUO: '1.08' }", "did you mean `EUR`?"),
        ("rates: { base: USD, EUR: '1,08' }", "with a point"),
        ("rates: { base: USD, EUR: 0 }", "above zero"),
        ("rates: { base: USD, EUR: '1', eur: '2' }", "listed twice"),
        ("rates: { EUR: '1.08' }", "`base` is missing"),
        (
            "limits: [{ name: l, for: refund, window: day, count: 1, effect: deny }]",
            "add `calendar:",
        ),
        (
            "limits: [{ name: l, for: refund, window: monthly, count: 1, effect: deny }]",
            "`day`, `week` or `month`",
        ),
        (
            "rules: [{ name: r, for: refund, when: calendar.open, effect: deny }]",
            "add `calendar:",
        ),
        (
            "rules: [{ name: r, for: refund, effect: hold, approvers: { roles: lead }, expires: 2 business hours }]",
            "add `calendar:",
        ),
        (
            "rules: [{ name: r, for: refund, when: \"now.getDayOfWeek('America/NewYork') == 0\", effect: deny }]",
            "did you mean `America/New_York`?",
        ),
    ] {
        app.write_policy(policy);
        app.run("policy check").fails(saying);
    }
}
