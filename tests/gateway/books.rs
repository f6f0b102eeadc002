//! The figures: what counts where, who sees them, and what is refused. `month.rs` compares them with a provider's books.

use std::collections::BTreeMap;

use crate::{
    console::sign_in,
    settlement::{self, EVENTS, NOW, REFUNDS, event, list, object, page, signed},
    stripe,
    support::*,
};

/// Of a figure with its currency's own number of decimals. An empty cell is nothing.
pub fn minor_units(figure: &str) -> i64 {
    format!("0{}", figure.replace([',', '.'], ""))
        .parse()
        .unwrap()
}

pub fn csv_rows(text: &str) -> Vec<BTreeMap<String, String>> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[derive(Default)]
pub struct Tile {
    pub amounts: BTreeMap<String, i64>,
    pub link: String,
}

/// One of the figures that a page sets out as cards. It is empty if the page has no such card.
pub fn tile(page: &str, figure: &str) -> Tile {
    let start = format!("<div class=\"card\" data-figure=\"{figure}\">");
    let Some((_, rest)) = page.split_once(&start) else {
        return Tile::default();
    };
    let card = rest.split("</div>").next().unwrap();
    let texts = card
        .split("<span>")
        .skip(1)
        .filter_map(|part| part.split('<').next()?.split_once(' '));
    let link = card
        .split("href=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next());
    Tile {
        amounts: texts
            .filter(|(_, code)| code.len() == 3)
            .map(|(number, code)| (code.into(), minor_units(number)))
            .collect(),
        link: link.unwrap_or_default().replace("&#38;", "&"),
    }
}

/// Today's figure in cents.
pub fn dollars(app: &App, figure: &str) -> i64 {
    let report = app.get("/v1/report").ok().json;
    report["total"][figure]["amount"]["USD"]
        .as_i64()
        .unwrap_or(0)
}

fn reviewed(app: &App, order: &str, amount: i64) -> String {
    let id = app.refund(order, amount).send().held();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    id
}

#[test]
fn a_partial_view_says_so_and_sees_gives_the_whole() {
    let mut app = App::running();
    let automatic = app.refund("o-1", 70).send().ok().id();
    reviewed(&app, "o-2", 130);
    let report = |app: &App| app.person("finance-1", "GET /v1/report").send().ok().json;
    let finance = sign_in(&app, "finance-1");
    assert_eq!(report(&app)["partial"], true);
    assert_eq!(
        report(&app)["total"]["paid"]["amount"],
        json!({ "USD": 13_000 })
    );
    for path in [
        "/dashboard",
        "/dashboard/rules",
        "/calls",
        "/calls?find=o-1",
    ] {
        assert_has(&finance.page(path), "id=\"partial\"");
    }
    assert_lacks(&finance.page("/calls?find=o-1"), "Nothing matches");
    assert_has(
        &finance.page("/report.csv"),
        "Only the calls that you may see",
    );
    assert_has(&app.run_as("finance-1", "report").text, "This is partial");

    let list = app
        .person("finance-1", "GET /v1/calls?find=o-1")
        .send()
        .json;
    assert_eq!(list, json!({ "data": [], "next": null, "partial": true }));
    assert_has(
        &app.run_as("risk", "report --csv").ok(),
        "Only the calls that you may see",
    );

    app.change("roles", json!({ "finance": { "sees": ["refund"] } }));
    app.load();
    assert_eq!(report(&app), app.get("/v1/report").json);
    assert_eq!(report(&app)["partial"], false);
    let finance = sign_in(&app, "finance-1");
    assert_lacks(&finance.page("/dashboard"), "id=\"partial\"");
    assert_has(&finance.page("/calls?find=o-1"), &automatic);
    let open = |person| {
        app.person(person, &format!("GET /v1/calls/{automatic}"))
            .send()
            .status
    };
    assert_eq!(["finance-1", "lead"].map(open), [200, 404]);
}

#[test]
fn the_owners_delegate_gets_no_sum_of_calls_that_they_may_not_see() {
    let app = App::new()
        .with("delegation: [{ role: lead, to: [risk], longest: 30d }]")
        .start();
    reviewed(&app, "o-1", 240);
    let paid_after_delegation_from = |giver| {
        let body = json!({ "to": "risk", "until": "2026-01-10" });
        app.person(giver, "POST /v1/delegations")
            .json(body)
            .send()
            .ok();
        let report = app.person("risk", "GET /v1/report").send().json;
        (
            report["total"]["paid"]["calls"].clone(),
            app.person("risk", "GET /v1/calls").send().data().len(),
        )
    };
    assert_eq!(
        ["owner", "lead"].map(paid_after_delegation_from),
        [(json!(0), 0), (json!(1), 1)]
    );
}

#[test]
fn seeing_a_call_is_not_deciding_it() {
    let app = App::new().set("roles", json!({ "risk": { "sees": ["refund"] } }));
    let app = app.set("people.owner.roles", json!(["lead"])).start();
    let id = app.refund("o-1", 240).send().held();
    app.person("risk", &format!("GET /v1/calls/{id}"))
        .send()
        .ok();
    assert_eq!(
        [
            app.approve("risk", &id).status,
            app.reject("risk", &id).status
        ],
        [403; 2]
    );
    app.let_worker_run();
    assert_eq!(
        (app.call(&id)["state"].take(), app.shop.count()),
        (json!("pending_approval"), 0)
    );
}

#[test]
fn a_misspelt_action_under_sees_is_named() {
    let app = App::new().set("roles", json!({ "finance": { "sees": ["refnud"] } }));
    assert_has(&app.run("policy check").fails("refnud"), "refund");
    let app = app.set("roles", json!({ "fiance": { "sees": ["refund"] } }));
    assert_has(
        &app.run("policy check").text,
        "nobody has the role `fiance`",
    );
}

#[test]
fn actions_reversals_and_disputes_are_told_apart_and_reads_are_nowhere() {
    let app = stripe::app();
    app.write(
        "policies/base.yaml",
        "version: 1
rules: [{ name: all, for: [read, refund, credit], effect: allow }]
limits: [{ name: reads, for: read, window: 24h, count: 100, effect: deny }]",
    );
    app.load();
    app.agent("GET /v1/charges/ch_1").send().ok();
    settlement::paid(&app, "re_1", 500);
    let reversed = settlement::paid(&app, "re_2", 700);
    let invoice = json!({ "id": "in_1", "currency": "usd", "status": "paid" });
    app.shop.page("/v1/invoices/in_1", json_reply(200, invoice));
    let note = json!({ "id": "cn_1", "refunds": [{ "refund": object("re_3", 1000, "pending") }] });
    app.shop.next_writes([json_reply(200, note)]);
    let form = "invoice=in_1&amount=10000&refund_amount=1000&credit_amount=9000";
    app.agent("POST /v1/credit_notes").form(form).send().ok();
    for event in [
        event(object("re_2", 700, "failed"), &Json::Null),
        event(object("re_3", 1000, "failed"), &Json::Null),
        json!({ "type": "charge.dispute.created", "data": { "object": { "id": "dp_1", "charge": "ch_1" } } }),
    ] {
        signed(&app, &event, "whsec_test", NOW).send().ok();
    }

    let rows = csv_rows(&app.run("report --by action --csv").ok());
    let cells = |row: &BTreeMap<String, String>| {
        ["action", "paid", "reversed", "disputed"].map(|name| row[name].clone())
    };
    assert_eq!(
        rows.iter().map(cells).collect::<Vec<_>>(),
        [
            ["credit", "90.00", "10.00", "0.00"],
            ["refund", "5.00", "7.00", "5.00"]
        ]
    );
    let auditor = sign_in(&app, "auditor");
    assert_eq!(csv_rows(&auditor.page("/calls.csv")).len(), 3);
    assert_eq!(app.get("/v1/insights").json["calls"], 3);

    let link = tile(&auditor.page("/dashboard?action=refund"), "reversed").link;
    let behind = auditor.page(&link);
    assert_eq!(behind.matches("<tr id=\"call_").count(), 1);
    assert_has(&behind, &reversed);
}

#[test]
fn a_call_moves_from_figure_to_figure_and_is_never_in_two() {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let app = app.start();
    let figures = || ["waiting", "unknown", "paid", "failed"].map(|figure| dollars(&app, figure));
    let id = app.pay("bank", "o-1", 240).send().held();
    assert_eq!(figures(), [24_000, 0, 0, 0]);
    bank.next_writes([Act::Drop]);
    app.approve("lead", &id).ok();
    app.reaches(&id, "outcome_unknown");
    assert_eq!(figures(), [0, 24_000, 0, 0]);
    app.advance(2 * DAY);
    app.admin(
        &format!("calls/{id}/resolve"),
        json!({ "outcome": "succeeded" }),
    )
    .ok();
    assert_eq!(figures(), [0, 0, 24_000, 0]);
    // On the day on which it was sent.
    let rows = csv_rows(&app.run("report --csv").ok());
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["day"])),
        ["2026-01-01"]
    );
}

#[test]
fn holds_that_nobody_approved_are_no_reason_for_a_higher_cap() {
    let app = App::running();
    for number in 0..20 {
        reviewed(&app, &format!("o-paid-{number}"), 101 + number);
    }
    assert_eq!(
        app.get("/v1/insights").json["suggestions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for number in 0..3 {
        let order = format!("o-disputed-{number}");
        let id = app.refund(&order, 102).send().held();
        app.shop.order(&order, "disputed", true);
        app.approve("lead", &id).ok();
        app.reaches(&id, "denied");
    }
    let expiring: Vec<_> = (0..22)
        .map(|number| app.refund(&format!("o-late-{number}"), 103).send().held())
        .collect();
    app.advance(2 * HOUR);
    for id in expiring {
        app.reaches(&id, "expired");
    }
    let insights = app.get("/v1/insights").json;
    assert_eq!(insights["suggestions"], json!([]));
    assert_eq!(
        insights["paid_by_rule"]["review"],
        json!({ "count": 20, "of": 45, "percent": 44 })
    );
}

#[test]
fn a_day_is_the_viewers_and_its_zone_is_named() {
    let app = App::running();
    app.advance(DAY + 7 * HOUR);
    let evening = app.refund("o-1", 10).send().ok().id();
    app.advance(2 * HOUR);
    let night = app.refund("o-2", 20).send().ok().id();
    let auditor = sign_in(&app, "auditor");
    let request = auditor.request("GET /calls?from=2026-01-01&to=2026-01-01");
    let cookies = format!(
        "{}; tillkeeper_timezone=America/Los_Angeles",
        auditor.cookie
    );
    let page = request.header("cookie", &cookies).send().ok().body;
    assert_has(&page, &evening);
    assert_lacks(&page, &night);
    assert_has(&page, "Times are in America/Los_Angeles");
    // Nepal is 5:45 ahead.
    app.advance(9 * HOUR + 15 * 60 * SECOND - 1);
    app.refund("o-3", 30).send().ok();
    app.advance(1);
    app.refund("o-4", 40).send().ok();
    let rows = csv_rows(&app.run("report --timezone Asia/Kathmandu --csv").ok());
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["paid"])),
        ["60.00", "40.00"]
    );
}

#[test]
fn an_impossible_date_zone_or_name_is_named() {
    let app = App::running();
    let auditor = sign_in(&app, "auditor");
    for (name, value, saying) in [
        ("from", "2026-02-30", "2026-02-30"),
        ("to", "01/02/2026", "01/02/2026"),
        ("from", "2026-03-01&to=2026-02-01", "2026-03-01"),
        ("timezone", "Mars/Olympus", "Mars/Olympus"),
        ("timezone", "America/Los_Angles", "America/Los_Angeles"),
    ] {
        for path in ["/v1/report", "/v1/calls"] {
            assert_has(
                &app.get(&format!("{path}?{name}={value}"))
                    .is(400, "invalid_request"),
                saying,
            );
        }
        for path in [
            "/dashboard",
            "/calls",
            "/calls.csv",
            "/report.csv",
            "/findings",
        ] {
            let reply = auditor
                .request(&format!("GET {path}?{name}={value}"))
                .send();
            assert_eq!(reply.status, 400, "{path} {value}");
            assert_has(&reply.body, saying);
        }
        let output = app.run(&format!(
            "report --{name} {}",
            value.replace("&to=", " --to ")
        ));
        assert_ne!(output.status, 0);
        assert_has(&output.text, saying);
    }
    assert_has(
        &app.get("/v1/report?by=week").is(400, "invalid_request"),
        "`approver`",
    );
    app.run("report --action refnud").fails("refund");
}

#[test]
fn cells_stay_text_in_a_spreadsheet() {
    let app = App::running();
    app.shop.order("o-1", "customer", "=HYPERLINK(\"x\",\"y\")");
    app.refund("o-1", 10)
        .header("tillkeeper-reference", "@SUM(A1)")
        .send()
        .ok();
    app.run("audit export --csv calls.csv --from 2026-01-01")
        .ok();
    for text in [
        sign_in(&app, "auditor").page("/calls.csv"),
        app.read("calls.csv"),
    ] {
        let row = csv_rows(&text).remove(0);
        assert_eq!(
            ["customer", "reference", "paid"].map(|name| &row[name]),
            ["'=HYPERLINK(\"x\",\"y\")", "'@SUM(A1)", "10.00"]
        );
    }
}

#[test]
fn a_finding_is_shown_until_it_is_acknowledged_and_its_money_stays_in_the_books() {
    let app = stripe::app();
    app.advance(HOUR);
    let by_hand = json!([
        object("re_8", 800, "succeeded"),
        object("re_9", 900, "succeeded")
    ]);
    list(&app, REFUNDS, "", page(by_hand, false));
    list(&app, EVENTS, "", page(json!([]), false));
    app.run("reconcile stripe").fails("2 findings");
    let ops = sign_in(&app, "ops");
    assert_has(&ops.page("/findings?only=open"), "re_8");
    assert_has(&ops.page("/calls?find=RE_8"), "/findings?find=");
    app.person("lead", "GET /v1/findings")
        .send()
        .is(403, "not_authorized");
    assert_eq!(
        app.person("lead", "GET /v1/report").send().json["partial"],
        true
    );

    let acknowledge = |person, id, comment| {
        let request = app.person(person, &format!("POST /v1/findings/{id}/acknowledge"));
        request.json(json!({ "comment": comment })).send()
    };
    acknowledge("auditor", "re_8", "Fine.").is(403, "not_authorized");
    acknowledge("ops", "re_8", "  ").is(400, "invalid_request");
    app.run("reconcile stripe --acknowledge re_7 --comment Why")
        .fails("`re_7`");
    app.run("reconcile stripe --acknowledge re_8 --comment Goodwill")
        .ok();
    // The first explanation stands.
    assert_has(&acknowledge("ops", "re_8", "Other").ok(), "Goodwill");
    app.run("reconcile stripe").fails("1 finding");
    let reply = ops
        .post("/findings", "finding=re_9&comment=%3Cb%3EBy+hand")
        .send();
    assert_eq!(reply.status, 303);
    assert_has(&app.run("reconcile stripe").ok(), "ops: <b>By hand");

    assert_lacks(&ops.page("/findings?only=open"), "re_8");
    assert_lacks(&ops.page("/findings"), "<b>By hand");
    assert_eq!(app.events("event=reconcile.acknowledged").len(), 2);
    assert_eq!(dollars(&app, "outside"), 1700);
    // One that then fails has paid nothing.
    let later = json!([
        object("re_8", 800, "succeeded"),
        object("re_9", 900, "failed")
    ]);
    list(&app, REFUNDS, "", page(later, false));
    app.run("reconcile stripe").ok();
    assert_eq!(dollars(&app, "outside"), 800);
}
