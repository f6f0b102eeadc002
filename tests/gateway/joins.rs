//! Facts for `each` item, and further fields that `extend` keeps.

use crate::support::*;

const POLICY: &str = r#"
    extend: [{ for: refund, keep: { order: [parcels] } }]
    facts:
      parcels:
        for: refund
        each: facts.order.parcels
        http: { upstream: shop, path: "/customers/{item.id}" }
        keep: [status, depot, email, seen]
        volatile: [seen]
      depots: { for: refund, each: "facts.parcels.map(one, one.depot)", http: { upstream: shop, path: "/depots/{item}" }, keep: [open], optional: true }
    rules:
      - { name: delivered, for: refund, when: "facts.parcels.exists(one, one.status == 'delivered')", effect: deny }
      - { name: closed, for: refund, when: "facts.depots.exists(one, one == null || !one.open)", effect: hold, approvers: { roles: lead } }"#;

fn parcel(app: &App, id: &str, status: &str, depot: &str, seen: u32) {
    let parcel =
        json!({ "status": status, "depot": depot, "seen": seen, "email": "private@example.com" });
    app.shop
        .page(&format!("/customers/{id}"), json_reply(200, parcel));
}

fn order(app: &App, id: &str, parcels: &[&str]) {
    let parcels: Vec<_> = parcels.iter().map(|id| json!({ "id": id })).collect();
    app.shop.order(id, "parcels", parcels);
}

fn app() -> App {
    let app = App::new().with(POLICY).start();
    app.shop
        .page("/depots/north", json_reply(200, json!({ "open": true })));
    parcel(&app, "p-1", "lost", "north", 0);
    parcel(&app, "p-2", "lost", "gone", 0);
    parcel(&app, "p-3", "delivered", "north", 0);
    app
}

#[test]
fn each_item_is_read_and_a_fact_may_run_over_anothers_entries() {
    let app = app();
    app.shop.page("/customers/p-down", json_reply(500, "{}"));
    app.shop.page("/customers/p-none", json_reply(404, "{}"));
    for (index, (parcels, code)) in [
        (&[][..], ""),
        (&["p-1", "p-1"], ""),
        (&["p-1", "p-2"], "approval_required"),
        (&["p-1", "p-3"], "denied"),
        (&["p-1", "p-none"], "denied"),
        (&["p-1", "p-down"], "unavailable"),
        (&["p-1"; 100], ""),
        (&["p-many"; 101], "denied"),
    ]
    .into_iter()
    .enumerate()
    {
        let id = format!("o-{index}");
        order(&app, &id, parcels);
        assert_eq!(app.refund(&id, 5).send().code(), code, "{index}");
    }
    assert_eq!(
        (app.shop.count(), app.shop.reads_of("/customers/p-many")),
        (3, 0)
    );

    // An entry's record loses what a tool on its route redacts, and it can still be replayed.
    app.export("out");
    assert_lacks(&app.read("out/details.jsonl"), "private@example.com");
    app.edit_policy("'delivered'", "'lost'");
    let found = app.run("policy backtest --json").json();
    assert_eq!(
        (&found["newly_denied"]["calls"], &found["cannot_tell"]),
        (&json!(3), &json!({}))
    );
}

#[test]
fn the_entries_are_read_side_by_side() {
    let app = app();
    let lost = json_reply(200, json!({ "status": "lost", "depot": "north" }));
    for id in ["a", "b", "c"] {
        app.shop.page(
            &format!("/customers/{id}"),
            Act::StallThen(Box::new(lost.clone())),
        );
    }
    order(&app, "o-1", &["a", "b", "c"]);
    std::thread::scope(|threads| {
        threads.spawn(|| app.refund("o-1", 5).send().ok());
        until("all three are asked for", || {
            ["a", "b", "c"]
                .iter()
                .all(|id| app.shop.reads_of(&format!("/customers/{id}")) == 1)
        });
        app.shop.release();
    });
}

#[test]
fn an_approval_covers_each_entry_but_for_its_volatile_fields() {
    let app = app();
    order(&app, "o-1", &["p-1", "p-2"]);
    let id = app.refund("o-1", 5).send().held();
    parcel(&app, "p-2", "found", "gone", 0);
    app.approve("lead", &id).ok();
    until("it comes back", || app.call(&id)["changes"] != json!([]));
    assert_eq!(
        app.call(&id)["changes"],
        json!([{ "what": "facts.parcels[1].status", "was": "lost", "now": "found" }])
    );
    assert_eq!(app.shop.count(), 0);

    parcel(&app, "p-2", "found", "gone", 9);
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
}

#[test]
fn slips_in_each_and_keep_fail_check() {
    let app = App::new();
    for (from, to, saying) in [
        (
            "facts.parcels.exists(one, one.status == 'delivered')",
            "facts.parcels.status == 'delivered'",
            "is a list, since it has `each`",
        ),
        ("/depots/{item}", "/depots/north", "use `item`"),
        (
            "each: facts.order.parcels",
            "each: item.parcels",
            "nothing here is called `item`",
        ),
        (
            "{ order: [parcels] }",
            "{ ordre: [parcels] }",
            "did you mean `order`?",
        ),
        (
            "{ order: [parcels] }",
            "{ order: [other] }",
            "does not keep `parcels`",
        ),
    ] {
        app.write_policy(&POLICY.replace(from, to));
        app.run("policy check").fails(saying);
    }
}

#[test]
fn extend_keeps_a_further_field_of_a_packs_fact() {
    let app = crate::stripe::app();
    app.write_policy(
        "extend: [{ for: refund, keep: { charge: [metadata.region] } }]
rules: [{ name: region, for: refund, when: facts.charge.metadata.region == 'eu', effect: deny }]",
    );
    app.load();
    let charge = json!({ "id": "ch_eu", "currency": "usd", "amount": 9000, "amount_refunded": 0, "created": 1, "metadata": { "region": "eu", "other": "x" } });
    app.shop.page("/v1/charges/ch_eu", json_reply(200, charge));
    let id = crate::stripe::refund(&app, "charge=ch_eu&amount=100")
        .send()
        .is(403, "denied")
        .id();
    assert_eq!(
        app.call(&id)["facts"]["charge"]["metadata"],
        json!({ "region": "eu" })
    );
    crate::stripe::refund(&app, "charge=ch_1&amount=100")
        .send()
        .ok();
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn an_amount_is_zero_only_where_its_tool_says_that_it_may_be() {
    let app = App::running();
    app.refund("o-1", 0).send().is(400, "invalid_request");
    app.edit_policy("unit: major,", "unit: major, may_be_zero: true,");
    app.load();
    app.refund("o-1", 0).send().ok();
    app.refund("o-1", -1).send().is(400, "invalid_request");
}
