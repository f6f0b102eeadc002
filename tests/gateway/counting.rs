//! While a changed limit counts the stored calls, writes go on where an earlier count can judge them.

use crate::support::*;

const LIMIT: &str = "limits: [{ name: day, for: refund, per: [call.customer], window: 24h, total: 100 USD, effect: deny }]";

/// A page of the count has two calls, and the worker takes no turn, so nothing counts but the calls themselves.
fn restart_without_background(app: &mut App) -> std::os::unix::net::UnixListener {
    let socket = app.path("turns");
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let mut command = app.command("serve");
    command
        .env("TILLKEEPER_TEST_TURNS", socket)
        .env("TILLKEEPER_TEST_RECOUNT_CALLS", "2");
    app.kill();
    app.serve_by(command);
    listener
}

/// Pays `count` refunds of 2 USD.
fn pay(app: &App, name: &str, count: usize) {
    (0..count).for_each(|n| drop(app.refund(&format!("o-{name}-{n}"), 2).send().ok()));
}

fn assert_left(app: &App, dollars: i64) {
    app.refund("o-too-much", dollars + 1)
        .send()
        .is(403, "limit_exceeded");
    app.refund("o-rest", dollars).send().ok();
    app.refund("o-beyond", 1).send().is(403, "limit_exceeded");
}

#[test]
fn a_longer_window_counts_only_the_calls_that_the_shorter_one_has_lost() {
    let mut app = App::new().with(LIMIT).start();
    pay(&app, "old", 5);
    app.advance(24 * HOUR + HOUR / 2);
    pay(&app, "new", 30);
    let _turns = restart_without_background(&mut app);
    app.edit_policy("window: 24h", "window: 25h");
    app.load();

    assert_left(&app, 30);
    assert!(app.metric("calls_uncounted") > Some(25));
    assert_eq!(app.shop.reads_of("/orders/o-rest"), 1);

    // The same holds once all are counted, and none is counted twice.
    app.restart();
    until("all are counted", || {
        app.metric("calls_uncounted") == Some(0)
    });
    app.refund("o-beyond", 1).send().is(403, "limit_exceeded");
    app.advance(HOUR);
    app.refund("o-later", 11).send().is(403, "limit_exceeded");
    app.refund("o-later", 10).send().ok();
}

#[test]
fn a_shorter_window_or_one_more_tool_needs_no_count_before_a_write() {
    let one_more_tool = "
tools:
  refund_again:
    upstream: shop
    route: POST /again
    action: refund
    args: { properties: { order_id: { type: string }, amount: { type: number } } }
    subject: facts.order.id
    customer: facts.order.customer
    amount: { value: args.amount, unit: major, currency: facts.order.currency }
    values: { refundable_minor: facts.order.total, disputed: facts.order.disputed }
limits:";
    for (from, to, left) in [
        ("window: 24h", "window: 20h", 60),
        ("limits:", one_more_tool, 50),
    ] {
        let mut app = App::new().with(LIMIT).start();
        pay(&app, "old", 5);
        app.advance(22 * HOUR);
        pay(&app, "new", 20);
        let _turns = restart_without_background(&mut app);
        app.edit_policy(from, to);
        app.load();

        app.refund("o-new-3", 2)
            .key("again")
            .send()
            .is(403, "duplicate");
        assert_left(&app, left);
        assert!(app.metric("calls_uncounted") > Some(25));
        assert_eq!(app.shop.reads_of("/orders/o-too-much"), 1);
    }
}

#[test]
fn a_limit_that_counts_in_a_new_way_makes_only_its_own_writes_wait_for_the_whole_count() {
    let (app, _bank) = App::new().with(LIMIT).with_plain("bank", json!({}));
    let mut app = app.start();
    for n in 0..20 {
        app.shop
            .order(&format!("o-old-{n}"), "customer", format!("c-{n}"));
    }
    pay(&app, "old", 20);
    let _turns = restart_without_background(&mut app);
    app.edit_policy("per: [call.customer], ", "");
    app.load();

    app.pay("bank", "b", 5).send().ok();
    assert!(app.metric("calls_uncounted") > Some(20));
    assert_left(&app, 60);
    assert_eq!(app.metric("calls_uncounted"), Some(0));
}
