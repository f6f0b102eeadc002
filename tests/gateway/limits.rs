//! Limits hold under concurrency, restarts and changes of policy.

use crate::support::*;

fn limit(rest: &str) -> String {
    format!("limits: [{{ name: day, for: refund, per: [call.customer], window: 24h, {rest} }}]")
}

#[test]
fn of_200_concurrent_refunds_exactly_six_are_paid() {
    let mut app = App::new()
        .with(&limit("total: 300 USD, effect: deny"))
        .start();
    let replies = together(200, |n| app.refund(&format!("o-{n}"), 49).send());
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.code() == "limit_exceeded")
            .count(),
        194
    );
    assert_eq!(app.shop.count(), 6);

    app.restart();
    app.agent("POST /shop/orders/o-a/refund")
        .form("amount=6.01")
        .send()
        .is(403, "limit_exceeded");
    app.refund("o-a", 6).send().ok();
    app.shop.order("o-b", "customer", "c-2");
    app.refund("o-b", 49).send().ok();
    app.advance(DAY - 1);
    app.refund("o-c", 49).send().is(403, "limit_exceeded");
    app.advance(1);
    app.refund("o-c", 49).send().ok();
}

#[test]
fn a_read_that_a_limit_counts_leaves_no_reply_behind() {
    let app = App::new()
        .with("limits: [{ name: pace, for: get_customer, window: 1h, count: 1, effect: deny }]")
        .start();
    let read = app.agent("GET /shop/customers/c-1");
    let reply = read.send().ok();
    assert_has(&reply, "gold");
    read.send().is(403, "limit_exceeded");
    app.agent(&format!("GET /_tillkeeper/calls/{}", reply.id()))
        .send()
        .is(404, "not_found");
    assert!(app.agent("GET /_tillkeeper/calls").send().data().is_empty());
    assert_lacks(&app.call(&reply.id()), "gold");
    assert_lacks(&app.get("/v1/audit"), "gold");
}

#[test]
fn currencies_share_one_budget() {
    let app = App::new()
        .with(&limit("total: [100 USD, 80 EUR], effect: deny"))
        .start();
    app.shop.order("o-2", "currency", "eur");
    app.refund("o-1", 50).send().ok();
    app.refund("o-2", 40.01).send().is(403, "limit_exceeded");
    app.refund("o-2", 40).send().ok();
    app.refund("o-1", 0.01).send().is(403, "limit_exceeded");
}

#[test]
fn a_hold_limit_counts_waiting_calls_until_they_end() {
    let app = App::new()
        .with(&limit(
            "count: 1, effect: hold, approvers: { roles: [finance] }",
        ))
        .start();
    let first = app.refund("o-1", 240).send().held();
    let second = app.refund("o-2", 5).send().held();
    assert_eq!(app.call(&second)["rules"], json!(["day"]));
    app.reject("lead", &first).ok();
    app.reject("finance-1", &second).ok();
    app.shop.next_writes([json_reply(402, "{}")]);
    app.refund("o-3", 5).send().is(402, "");
    app.refund("o-4", 5).send().ok();
}

#[test]
fn a_deny_limit_is_checked_again_at_sending() {
    let app = App::new()
        .with(&limit("total: 500 USD, effect: deny"))
        .start();
    let ids: Vec<_> = (0..5)
        .map(|n| app.refund(&format!("o-{n}"), 240).send().held())
        .collect();
    together(5, |n| app.approve("lead", &ids[n]).ok());
    let count = |state: &str| app.get(&format!("/v1/calls?state={state}")).data().len();
    until("all have ended", || {
        count("succeeded") + count("denied") == 5
    });
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_new_or_changed_limit_is_filled_from_stored_calls() {
    let app = App::running();
    app.refund("o-1", 90).send().ok();
    for (policy, refused, paid) in [
        (limit("total: 100 USD, effect: deny"), 11, 1),
        (
            limit("total: 100 USD, effect: deny")
                .replace("day", "renamed")
                .replace("24h", "2d"),
            10,
            2,
        ),
        (
            limit("total: 1000 USD, effect: deny, when: args.amount > 1000")
                .replace("deny", "deny, count: 0"),
            1001,
            3,
        ),
        (limit("total: 100 USD, effect: deny"), 5, 4),
    ] {
        app.write_policy(&policy);
        app.reload();
        app.refund("o-2", refused).send().is(403, "limit_exceeded");
        app.refund("o-2", paid).send().ok();
    }
}

#[test]
fn writes_on_one_subject_run_in_turn_on_fresh_facts() {
    let app = App::running();
    app.shop.order("o-1", "total", 10_000);
    let replies = together(12, |n| app.refund("o-1", 34 + n).send());
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.code() == "denied")
            .count(),
        10
    );
    assert_eq!(app.shop.count(), 2);
}

#[test]
fn a_limit_is_filled_again_when_what_it_reads_indirectly_changes() {
    let policy = |who: &str| {
        format!(
            "extend: [{{ for: refund, customer: values.who, values: {{ who: {who} }} }}]\n{}",
            limit("total: 10 USD, effect: deny")
        )
    };
    let mut app = App::new().with(&policy("facts.order.customer")).start();
    app.refund("o-1", 9).send().ok();
    app.write_policy(&policy("facts.order.customer.upperAscii()"));
    app.reload();
    app.refund("o-2", 9).send().is(403, "limit_exceeded");
    app.change("retention.details", "1h");
    app.run("policy check")
        .fails("would erase what this limit needs");
}

#[test]
fn a_call_that_comes_back_keeps_its_limits_expiry() {
    let app = App::new()
        .with(&limit(
            "count: 0, effect: hold, approvers: { roles: [lead] }, expires: 3d",
        ))
        .start();
    let id = app.refund("o-1", 5).send().held();
    app.shop.order("o-1", "refunded", 1);
    app.approve("lead", &id).ok();
    assert_eq!(
        app.reaches(&id, "pending_approval")["expires_at"],
        "2026-01-04T00:00:00.000Z"
    );
}

#[test]
fn facts_are_read_again_if_a_write_on_the_subject_ended_meanwhile() {
    let app = App::running();
    app.shop.page("/orders/o-1", Act::Stall);
    std::thread::scope(|threads| {
        let slow = threads.spawn(|| app.refund("o-1", 5).send());
        until("its fact is being read", || {
            app.shop.reads_of("/orders/o-1") == 1
        });
        app.shop.page("/orders/o-1", Act::Normal);
        app.refund("o-1", 6).send().ok();
        app.shop.release();
        slow.join().unwrap().ok();
    });
    assert_eq!((app.shop.reads_of("/orders/o-1"), app.shop.count()), (3, 2));
}

#[test]
fn check_warns_while_a_large_refund_can_pass_as_many_small_ones() {
    let warning = "lets a large refund pass as many small ones";
    assert_has(&App::new().run("policy check").text, warning);
    let app = App::new().with(
        "limits: [{ name: each, for: refund, per: [call.subject], window: 365d, total: 300 USD, effect: deny }]",
    );
    assert!(!app.run("policy check").text.contains(warning));
}
