//! Memory is added to and never replaced, and no send starts under files that are no longer in force.

use crate::support::*;

const PER_CUSTOMER: &str = "limits: [{ name: day, for: refund, per: [call.customer], window: 24h, total: 100 USD, effect: deny }]";

/// Orders have a second id and a second customer's id, which policy does not keep at first.
fn app(order_ref: &str, buyer: &str) -> App {
    let app = App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .with(PER_CUSTOMER);
    app.shop.order("o-1", "ref", order_ref);
    app.shop.order("o-2", "ref", "R-2");
    for order in ["o-1", "o-2"] {
        app.shop.order(order, "buyer", buyer);
    }
    app.start()
}

fn by_form(app: &App, order: &str, amount: u32) -> Message {
    let request = app.agent(&format!("POST /shop/orders/{order}/refund"));
    request.form(&format!("amount={amount}")).send()
}

#[test]
fn a_subject_or_customer_from_a_newly_kept_field_forgets_nothing_whatever_its_value() {
    for (order_ref, buyer) in [("o-1", "c-1"), ("R-1", "B-1")] {
        let app = app(order_ref, buyer);
        app.refund("o-1", 90).send().ok();
        app.edit_policy("keep: [id, customer,", "keep: [ref, buyer,");
        app.edit_policy("facts.order.id", "facts.order.ref");
        app.edit_policy("facts.order.customer", "facts.order.buyer");
        app.load();
        app.refund("o-1", 90).send().is(403, "duplicate");
        by_form(&app, "o-1", 90).is(403, "duplicate");
        app.refund("o-2", 11).send().is(403, "limit_exceeded");
        app.refund("o-2", 10).send().ok();
        app.refund("o-2", 1).send().is(403, "limit_exceeded");
        assert_eq!(app.shop.count(), 2);
    }
}

#[test]
fn a_tool_that_is_added_with_a_new_subject_finds_the_earlier_calls_of_its_action() {
    let app = app("R-1", "B-1");
    app.write("policies/base.yaml", without_the_second_route());
    app.load();
    app.refund("o-1", 90).send().ok();
    let policy = POLICY
        .replace("refund_by_form", "form_refund")
        .replace("/refund\n", "/repay\n")
        .replace("keep: [id,", "keep: [ref,")
        .replace("facts.order.id", "facts.order.ref");
    app.write("policies/base.yaml", policy);
    app.load();
    let request = app.agent("POST /shop/orders/o-1/repay").form("amount=90");
    request.send().is(403, "duplicate");
}

fn without_the_second_route() -> String {
    let (head, rest) = POLICY.split_once("  # A second route").unwrap();
    let (_, tail) = rest.split_once("*values\n").unwrap();
    format!("{head}{tail}")
}

#[test]
fn an_unknown_outcome_blocks_its_subject_under_a_new_name_for_it() {
    for subject in ["facts.order.ref", "facts.order.id.upperAscii()"] {
        let app = app("R-1", "B-1");
        app.shop.next_writes([Act::Drop]);
        let id = app.refund("o-1", 9).send().is(502, "outcome_unknown").id();
        app.edit_policy("keep: [id,", "keep: [id, ref,");
        app.edit_policy("subject: facts.order.id", &format!("subject: {subject}"));
        app.load();
        app.refund("o-1", 8).send().is(409, "in_progress");
        assert_eq!(app.shop.count(), 1);
        assert_eq!(app.get("/v1/calls?subject=o-1").data()[0]["id"], id);
        if subject.ends_with(')') {
            assert_eq!(app.get("/v1/calls?subject=O-1").data()[0]["id"], id);
        }
    }
}

#[test]
fn a_limit_per_a_newly_kept_field_counts_earlier_calls_against_their_customer() {
    let app = app("R-1", "B-1");
    app.shop.order("o-3", "customer", "c-2");
    app.refund("o-1", 90).send().ok();
    app.edit_policy("keep: [id,", "keep: [id, buyer,");
    app.edit_policy(
        "per: [call.customer]",
        "per: [facts.order.buyer], when: facts.order.buyer != 'staff'",
    );
    app.load();
    app.refund("o-2", 11).send().is(403, "limit_exceeded");
    app.refund("o-3", 100).send().ok();
}

/// One tool with these lines, whose every call is allowed. The shop does not de-duplicate.
fn one_tool(route: &str, lines: &str, more: &str) -> String {
    format!(
        "version: 1
tools:
  pay: {{ upstream: shop, route: 'POST {route}', args: {{ properties: {{ amount: {{ type: number }} }} }}, {lines} }}
rules: [{{ name: all, for: pay, effect: allow }}]
{more}"
    )
}

/// Pays 90 for `o-1` under the first policy, and then loads the second.
fn paid_then_edited(before: &str, after: &str) -> App {
    let app = App::new()
        .set("upstreams.shop.idempotency", json!(null))
        .set("agents.reader", json!(null));
    app.write("policies/base.yaml", before);
    let app = app.start();
    app.shop
        .next_writes([json_reply(200, json!({})), json_reply(200, json!({}))]);
    pay(&app, "o-1", 90).ok();
    app.write("policies/base.yaml", after);
    app.load();
    app
}

fn pay(app: &App, order: &str, amount: u32) -> Message {
    let request = app.agent(&format!("POST /shop/pay/{order}"));
    request.json(json!({ "amount": amount })).send()
}

const DOLLARS: &str = "amount: { value: args.amount, unit: major, currency: USD }";
const ORDER_FACT: &str = "facts: { order: { for: pay, http: { upstream: shop, path: '/orders/{args.id}' }, keep: [id, customer] } }\n";

fn limit_per(per: &str) -> String {
    format!(
        "limits: [{{ name: day, for: pay, per: [{per}], window: 24h, total: 100 USD, effect: deny }}]"
    )
}

#[test]
fn a_corrected_amount_knows_the_same_request_again_and_counts_it_as_corrected() {
    let limit = limit_per("args.id").replace("window", "when: amount.minor > 500, window");
    let after = one_tool("/pay/{id}", &format!("subject: args.id, {DOLLARS}"), &limit);
    for amount in [
        "amount: unknown".into(),
        DOLLARS.replace("major", "minor"),
        DOLLARS.replace("USD", "EUR"),
        "read: false".into(),
    ] {
        let before = one_tool("/pay/{id}", &format!("subject: args.id, {amount}"), "");
        let app = paid_then_edited(&before, &after);
        pay(&app, "o-1", 90).is(403, "duplicate");
        pay(&app, "o-1", 11).is(403, "limit_exceeded");
        pay(&app, "o-1", 10).ok();
        assert_eq!(app.shop.count(), 2, "{amount}");
    }
}

#[test]
fn the_same_request_is_known_again_when_what_its_fingerprint_read_has_gone() {
    let by_fact = format!("subject: facts.order.customer, {DOLLARS}");
    let of_order = "amount: { value: facts.order.total, unit: minor, currency: USD }";
    for (before, after) in [
        (
            one_tool("/pay/{id}", DOLLARS, ""),
            one_tool("/pay/{order}", DOLLARS, ""),
        ),
        (
            one_tool("/pay/{id}", &by_fact, ORDER_FACT),
            one_tool("/pay/{id}", DOLLARS, ""),
        ),
        (
            one_tool("/pay/{id}", DOLLARS, ""),
            one_tool(
                "/pay/{id}",
                of_order,
                &ORDER_FACT.replace("[id,", "[total,"),
            ),
        ),
    ] {
        let app = paid_then_edited(&before, &after);
        pay(&app, "o-1", 90).is(403, "duplicate");
        pay(&app, "o-2", 90).ok();
        assert_eq!(app.shop.count(), 2, "{after}");
    }
}

#[test]
fn a_budget_is_not_emptied_by_a_first_customer_or_a_renamed_argument() {
    let by_party = limit_per("'call.customer != null ? call.customer : call.subject'");
    let with_subject = format!("subject: args.id, {DOLLARS}");
    let with_customer = format!("customer: facts.order.customer, {with_subject}");
    let with_value = format!("values: {{ who: call.customer }}, {with_customer}");
    let by_value = limit_per("values.who").replace("window", "when: call.customer != null, window");
    for (before, after) in [
        (
            one_tool("/pay/{id}", &with_subject, ""),
            one_tool("/pay/{id}", &with_value, &format!("{ORDER_FACT}{by_value}")),
        ),
        (
            one_tool("/pay/{id}", &with_subject, &by_party),
            one_tool(
                "/pay/{id}",
                &with_customer,
                &format!("{ORDER_FACT}{by_party}"),
            ),
        ),
        (
            one_tool("/pay/{id}", DOLLARS, &limit_per("args.id")),
            one_tool("/pay/{order}", DOLLARS, &limit_per("args.order")),
        ),
    ] {
        let app = paid_then_edited(&before, &after);
        pay(&app, "o-1", 11).is(403, "limit_exceeded");
        pay(&app, "o-1", 10).ok();
        assert_eq!(app.shop.count(), 2, "{after}");
    }
}

#[test]
fn the_payments_of_a_removed_tool_stay_in_a_budget_whose_customer_changes() {
    let app = app("R-1", "B-1");
    by_form(&app, "o-1", 90).ok();
    app.write("policies/base.yaml", without_the_second_route());
    app.load();
    app.edit_policy("keep: [id,", "keep: [id, buyer,");
    app.edit_policy("facts.order.customer", "facts.order.buyer");
    app.load();
    app.refund("o-2", 11).send().is(403, "limit_exceeded");
    app.refund("o-2", 10).send().ok();
}

#[test]
fn a_renamed_fact_is_the_same_fact() {
    let app = app("R-1", "B-1");
    app.edit_policy("call.customer", "facts.order.customer");
    app.load();
    app.refund("o-1", 90).send().ok();
    app.shop.order("o-3", "customer", "c-2");
    app.edit_policy("total: 100 USD", "total: 150 USD");
    app.load();
    let held = app.refund("o-3", 120).send().held();
    app.edit_policy("facts.order.", "facts.purchase.");
    app.edit_policy("  order:\n", "  purchase:\n");
    app.load();
    app.refund("o-1", 90).send().is(403, "duplicate");
    app.refund("o-2", 61).send().is(403, "limit_exceeded");

    app.shop.order("o-3", "refunded", 1);
    app.approve("lead", &held).ok();
    assert_has(
        &app.reaches(&held, "pending_approval")["changes"],
        "refunded",
    );

    // Only where the old expression cannot run at all is there no bridge, and that is said.
    let warning = "which reads what the tool no longer has";
    assert_lacks(&app.log(), warning);
    app.edit_policy("facts.purchase.", "facts.sale.");
    app.edit_policy("  purchase:\n", "  sale:\n");
    app.edit_policy("{args.order_id}\"", "{args.order_id}?v=2\"");
    app.load();
    assert_has(&app.log(), warning);
}

#[test]
fn a_subject_that_its_fact_lacks_denies_the_call() {
    let app = App::new()
        .with(
            "extend: [{ for: refund_by_form, subject: values.id, values: { id: facts.order.id } }]",
        )
        .start();
    app.shop.order("o-1", "id", json!(null));
    let id = app.refund("o-1", 5).send().is(403, "denied").id();
    assert_has(&app.call(&id)["notes"], "`facts.order.id` is null");
    by_form(&app, "o-1", 5).is(403, "denied");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_null_amount_by_name_is_refused_even_if_a_value_reads_it() {
    let app = App::new();
    app.edit_policy("required: [order_id, amount]", "required: [order_id]");
    app.edit_policy("value: args.amount", "value: values.asked");
    app.edit_policy(
        "      disputed: facts",
        "      asked: 'args.amount != null ? args.amount : 50'\n      disputed: facts",
    );
    let app = app.start();
    let by_name = |args: Json| {
        app.agent("POST /_tillkeeper/tools/refund_order")
            .json(args)
            .send()
    };
    assert_has(
        &by_name(json!({ "order_id": "o-1", "amount": null })).is(400, "invalid_request"),
        "`amount` is null",
    );
    assert_eq!(app.shop.count(), 0);
    by_name(json!({ "order_id": "o-1", "note": null })).ok();
}

/// Queues refunds on one order behind one that stalls, edits the files, and lets them go. Returns their codes.
fn queued_through(edit: impl FnOnce(&mut App)) -> (App, Vec<String>) {
    let mut app = App::running();
    app.shop.next_writes([Act::Stall]);
    let mut connections = Vec::new();
    for amount in 1..=10 {
        let mut connection = Connection::open(&app.server().agents);
        connection.write(&app.refund("o-1", amount).wire());
        connections.push(connection);
        until("it has been judged", || {
            app.shop.count() == 1 && app.shop.reads_of("/orders/o-1") >= amount
        });
    }
    edit(&mut app);
    app.load();
    app.shop.release();
    let replies = connections
        .iter_mut()
        .map(|connection| Message::read(&mut connection.0).unwrap());
    let codes = replies.map(|reply| reply.code().to_owned()).collect();
    (app, codes)
}

#[test]
fn queued_calls_are_judged_by_the_files_in_force_when_their_turn_comes() {
    let (app, codes) =
        queued_through(|app| app.change("agents.bot.token_sha256", digest("another")));
    assert_eq!(codes[1..], ["unauthenticated"; 9]);
    assert_eq!(app.shop.count(), 1);

    let (app, codes) = queued_through(|app| {
        app.write_policy("rules: [{ name: stop, for: refund, effect: deny }]")
    });
    assert_eq!(codes[1..], ["denied"; 9]);
    assert_eq!(app.shop.count(), 1);

    let (app, codes) = queued_through(|app| app.edit_policy("refund_order", "pay_back"));
    assert_eq!(codes, [""; 10]);
    assert_eq!(app.shop.count(), 10);
}

#[test]
fn a_call_whose_fact_is_slow_is_judged_again_if_the_files_changed_meanwhile() {
    let app = App::running();
    let id = app.refund("o-1", 240).send().held();
    app.shop.page("/orders/o-1", Act::Stall);
    app.approve("lead", &id).ok();
    until("its fact is being read", || {
        app.shop.reads_of("/orders/o-1") == 2
    });
    app.shop.page("/orders/o-1", Act::Normal);
    app.write_policy("rules: [{ name: stop, for: refund, effect: deny }]");
    app.load();
    app.shop.release();
    app.reaches(&id, "denied");
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_new_redaction_covers_stored_replies_and_answers() {
    let app = App::new()
        .with("answers: [{ for: refund_order, succeeded: 'Paid to {customer}.' }]")
        .start();
    app.shop.next_writes([json_reply(
        200,
        json!({ "id": "re-1", "phone": "555-0100" }),
    )]);
    let request = app.refund("o-1", 5).key("k");
    let id = request.send().ok().id();
    app.edit_policy("fields: [receipt_email]", "fields: [phone, customer]");
    app.load();
    assert_eq!(request.send().ok().json["phone"], "[REDACTED]");
    let report = app
        .agent(&format!("GET /_tillkeeper/calls/{id}"))
        .send()
        .ok();
    assert_eq!(report.json["answer"], "Paid to [REDACTED].");
    assert_lacks(&report, "555-0100");
    assert_lacks(&app.call(&id), "555-0100");
}

#[test]
fn a_fact_loses_what_a_path_names_in_its_document() {
    let app = App::new()
        .with(
            "
            facts:
              buyer: { for: refund, http: { upstream: shop, path: '/customers/{facts.order.customer}' }, keep: [address] }
              parcel: { for: refund, http: { upstream: shop, path: /parcels/1 }, keep: [to] }
            redact: [{ for: refund, fields: [$.to.street] }]",
        )
        .start();
    app.shop.page(
        "/customers/c-1",
        json_reply(
            200,
            json!({ "address": { "street": "Elm Row", "city": "Leith" } }),
        ),
    );
    app.shop.page(
        "/parcels/1",
        json_reply(200, json!({ "to": { "street": "Oak Lane" } })),
    );
    app.refund("o-1", 5).send().ok();
    app.export("export");
    let details = app.read("export/details.jsonl");
    assert_has(&details, "Leith");
    assert_lacks(&details, "Elm Row");
    assert_lacks(&details, "Oak Lane");
}

#[test]
fn a_condition_that_can_never_hold_is_a_load_error_that_names_the_fix() {
    let app = App::new();
    for (when, fix) in [
        ("call.customer == 1042", "write `'1042'`"),
        ("call.subject in ['a', 7]", "write `'7'`"),
        ("call.reference != 5", "write `'5'`"),
        ("call.headers['x-retry'] == true", "write `'true'`"),
        ("values.who == 1042", "write `'1042'`"),
        ("amount.minor == '500'", "leave out the quotes"),
        ("amount.minor == 19.99", "minor units"),
        ("call.created_at == '2026-01-01'", "timestamp('2026-01-01')"),
        ("call.customer == args.amount", "string(…)"),
    ] {
        app.write_policy(&format!(
            "extend: [{{ for: refund, values: {{ who: call.customer }} }}]\nrules: [{{ name: x, for: refund, when: \"{when}\", effect: deny }}]"
        ));
        app.run("policy check").fails(fix);
    }
    app.write_policy("rules: [{ name: x, for: refund, when: \"call.customer == '1042' || call.customer == args.order_id\", effect: deny }]");
    app.run("policy check").ok();
}

#[test]
fn a_condition_that_holds_for_one_tool_or_in_one_spelling_loads() {
    let app = App::new();
    let policy = |when: &str| {
        format!(
            "
            extend:
              - {{ for: refund_order, args: {{ properties: {{ why: {{ enum: [late, other] }} }} }} }}
              - {{ for: refund_by_form, args: {{ properties: {{ why: {{ enum: [late] }} }} }} }}
            rules: [{{ name: x, for: refund, when: \"{when}\", effect: deny }}]"
        )
    };
    app.write_policy(&policy(
        "args.why == 'other' || call.customer in ['1042', 1042]",
    ));
    app.run("policy check").ok();
    app.write_policy(&policy("args.why == 'lost'"));
    app.run("policy check").fails("can never be");
}

#[test]
fn check_warns_that_guests_share_a_budget() {
    let app = App::new().with(PER_CUSTOMER);
    assert_has(
        &app.run("policy check").ok(),
        "guests, who have none, share one budget",
    );
    app.edit_policy(
        "[call.customer]",
        "['call.customer != null ? call.customer : call.subject']",
    );
    assert_lacks(&app.run("policy check").ok(), "guests");
}
