//! A clock that jumps makes the gateway forget nothing and erase nothing.

use crate::support::*;

fn app() -> App {
    let app = App::new()
        .set("retention", json!({ "requests": "24h", "details": "24h" }))
        .with("limits: [{ name: day, for: refund, window: 24h, total: 100 USD, effect: deny }]");
    app.set_wall_clock_off_by(0);
    app.start()
}

fn is_erased(app: &App, id: &str) -> bool {
    app.call(id)["args"].is_null()
}

#[test]
fn a_jump_ahead_is_logged_and_is_believed_only_after_an_hour() {
    let app = app();
    let id = app.refund("o-1", 90).send().ok().id();
    app.set_wall_clock_off_by(25 * HOUR);
    app.refund("o-1", 90).send().is(403, "duplicate");
    app.refund("o-2", 11).send().is(403, "limit_exceeded");
    assert_has(&app.log(), "the clock jumped by 90000 s");
    assert!(!is_erased(&app, &id));

    for _ in 0..6 {
        app.refund("o-2", 11).send().is(403, "limit_exceeded");
        app.advance_while_off(HOUR / 6, 25 * HOUR);
    }
    app.refund("o-2", 11).send().ok();
    until("its details are erased", || is_erased(&app, &id));
}

#[test]
fn a_payment_made_while_the_clock_is_behind_counts_for_its_whole_window() {
    let app = app();
    app.set_wall_clock_off_by(-25 * HOUR);
    app.refund("o-1", 90).send().ok();
    app.set_wall_clock_off_by(0);
    app.refund("o-1", 90).send().is(403, "duplicate");
    app.refund("o-2", 11).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_process_that_starts_under_a_wrong_clock_erases_nothing_and_drops_no_count() {
    let mut app = app();
    app.admin("freezes", json!({})).ok();
    let old = app.refund("o-0", 1).send().is(403, "frozen").id();
    app.run_as("ops", "unfreeze").ok();
    app.kill();
    app.advance(DAY + HOUR);
    app.set_wall_clock_off_by(0);
    app.restart();
    let id = app.refund("o-1", 90).send().ok().id();

    app.kill();
    app.set_wall_clock_off_by(25 * HOUR);
    app.restart();
    // This shows that a sweep has run.
    until("what is really old is erased", || is_erased(&app, &old));
    app.refund("o-2", 5).send().ok();
    app.kill();
    app.set_wall_clock_off_by(0);
    app.restart();
    assert!(!is_erased(&app, &id));
    app.refund("o-3", 6).send().is(403, "limit_exceeded");
}

#[test]
fn files_that_are_first_loaded_under_a_wrong_clock_count_all_that_matters_once_it_is_right() {
    let mut app = app();
    app.refund("o-1", 90).send().ok();
    app.kill();
    app.edit_policy("refund_order", "pay_back");
    app.set_wall_clock_off_by(25 * HOUR);
    app.restart();
    app.refund("o-2", 5).send().ok();
    app.kill();
    app.set_wall_clock_off_by(0);
    app.restart();
    app.refund("o-3", 6).send().is(403, "limit_exceeded");
}

#[test]
fn the_first_call_after_a_jump_is_still_seen_to_be_a_repeat() {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let app = app.start();
    app.set_wall_clock_off_by(0);
    app.pay("bank", "o-1", 5).send().ok();
    app.set_wall_clock_off_by(40 * DAY);
    app.pay("bank", "o-1", 5).send().is(403, "duplicate");
    assert_eq!(bank.count(), 1);
}
