//! A seeded month of mixed history. Every view of it must equal the provider's own books.

use std::{collections::BTreeMap, fs, sync::Arc};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    books::{csv_rows, minor_units, tile},
    console::sign_in,
    settlement::{EVENTS, REFUNDS, event, list, page, signed},
    stripe,
    support::*,
};

const POLICY: &str = "version: 1
rates: { base: USD, EUR: '1.25', JPY: '0.01' }
rules:
  - { name: small, for: refund, up_to: 100 USD, effect: allow }
  - { name: review, for: refund, over: 100 USD, effect: hold, approvers: { roles: [finance] }, expires: 1h }
  - { name: disputed, for: refund, when: values.disputed, effect: deny }
";
const LOS_ANGELES: &str = "America/Los_Angeles";
/// 2026-03-08 10:00 UTC, when its clocks go forward.
const SUMMER_TIME: i64 = START + 66 * DAY + 10 * HOUR;
/// The history has a day on each side of March.
const FIRST_DAY: i64 = START + 58 * DAY;
const LAST_DAY: i64 = START + 91 * DAY;
const FIGURES: [&str; 6] = [
    "paid",
    "paid_automatically",
    "paid_after_review",
    "reversed",
    "disputed",
    "outside",
];

/// One entry in the provider's books.
struct Refund {
    id: String,
    charge: String,
    amount: i64,
    currency: &'static str,
    made_at: i64,
    /// One that was made by hand has none.
    key: Option<String>,
    has_failed: bool,
}

struct Charge {
    currency: &'static str,
    left: i64,
    is_disputed: bool,
}

#[derive(Default)]
struct Provider {
    charges: BTreeMap<String, Charge>,
    refunds: Vec<Refund>,
    loses_next_answer: bool,
}

impl Refund {
    fn object(&self) -> Json {
        let status = if self.has_failed {
            "failed"
        } else {
            "succeeded"
        };
        json!({
            "object": "refund", "id": self.id, "charge": self.charge, "amount": self.amount,
            "currency": self.currency.to_lowercase(), "status": status, "created": self.made_at / SECOND,
        })
    }

    /// Worked out with no table of zones, so that it shares nothing with the gateway.
    fn day(&self, zone: &str) -> String {
        let hours_behind = match zone {
            LOS_ANGELES if self.made_at < SUMMER_TIME => 8,
            LOS_ANGELES => 7,
            _ => 0,
        };
        let local = chrono::DateTime::from_timestamp_millis(self.made_at - hours_behind * HOUR);
        local.unwrap().date_naive().to_string()
    }
}

impl Provider {
    fn make(&mut self, charge: &str, amount: Option<i64>, key: Option<&str>, now: i64) {
        let Charge { currency, left, .. } = self.charges[charge];
        self.refunds.push(Refund {
            id: format!("re_{}", self.refunds.len()),
            charge: charge.into(),
            amount: amount.unwrap_or(left),
            currency,
            made_at: now,
            key: key.map(String::from),
            has_failed: false,
        });
    }

    fn answer(&mut self, request: &Message, now: i64) -> Act {
        let field = |name: &str| {
            request
                .body
                .split('&')
                .find_map(|pair| pair.strip_prefix(name))
        };
        let key = request.header("idempotency-key");
        let is_same = |refund: &&Refund| refund.key.as_deref() == key;
        if !self.refunds.iter().any(|refund| is_same(&refund)) {
            let amount = field("amount=").map(|text| text.parse().unwrap());
            self.make(field("charge=").unwrap(), amount, key, now);
        }
        if std::mem::take(&mut self.loses_next_answer) {
            return Act::Drop;
        }
        json_reply(200, self.refunds.iter().find(is_same).unwrap().object())
    }

    /// By day, figure and currency.
    fn books(&self, zone: &str) -> Ledger {
        let mut ledger = Ledger::new();
        for refund in &self.refunds {
            let cents = if refund.currency == "EUR" {
                refund.amount * 125
            } else {
                refund.amount * 100
            };
            let mut figures = match refund {
                Refund { key: None, .. } => vec!["outside"],
                Refund {
                    has_failed: true, ..
                } => vec!["reversed"],
                _ if cents > 10_000 * 100 => vec!["paid", "paid_after_review"],
                _ => vec!["paid", "paid_automatically"],
            };
            if figures[0] == "paid" && self.charges[&refund.charge].is_disputed {
                figures.push("disputed");
            }
            let day = refund.day(zone);
            for figure in figures.into_iter().filter(|_| day.starts_with("2026-03")) {
                add(&mut ledger, &day, figure, refund.currency, refund.amount);
            }
        }
        ledger
    }
}

type Ledger = BTreeMap<(String, String, String), i64>;

fn add(ledger: &mut Ledger, day: &str, figure: &str, currency: &str, minor: i64) {
    if minor != 0 {
        *ledger
            .entry((day.into(), figure.into(), currency.into()))
            .or_default() += minor;
    }
}

/// One figure by currency, on the days that start like this.
fn total(ledger: &Ledger, days: &str, figure: &str) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for ((day, own, currency), minor) in ledger {
        if day.starts_with(days) && own == figure {
            *sums.entry(currency.clone()).or_default() += minor;
        }
    }
    sums
}

struct Month {
    app: App,
    provider: Arc<Mutex<Provider>>,
    random: StdRng,
}

impl Month {
    fn start(seed: u64) -> Self {
        let app = stripe::app();
        app.write("policies/base.yaml", POLICY);
        app.load();
        app.advance(FIRST_DAY - START);
        let provider = Arc::<Mutex<Provider>>::default();
        let (shared, clock) = (provider.clone(), app.path("clock"));
        app.shop.books().script = Some(Box::new(move |request, _| {
            let now = fs::read_to_string(&clock).unwrap().parse().unwrap();
            shared.lock().answer(request, now)
        }));
        let random = StdRng::seed_from_u64(seed);
        Self {
            app,
            provider,
            random,
        }
    }

    fn now(&self) -> i64 {
        self.app.read("clock").parse().unwrap()
    }

    fn set_charge(&self, id: &str, currency: &'static str, left: i64) {
        let charge = json!({
            "id": id, "currency": currency.to_lowercase(), "amount": 90_000, "amount_captured": 90_000,
            "amount_refunded": 90_000 - left, "created": 1_767_000_000, "disputed": false,
        });
        self.app
            .shop
            .page(&format!("/v1/charges/{id}"), json_reply(200, charge));
        let charge = Charge {
            currency,
            left,
            is_disputed: false,
        };
        self.provider.lock().charges.insert(id.into(), charge);
    }

    fn tell(&self, event: &Json) {
        signed(&self.app, event, "whsec_test", self.now() / SECOND)
            .send()
            .ok();
    }

    fn approve_and_wait(&self, id: &str) {
        self.app.approve("lead", id).ok();
        self.app.reaches(id, "succeeded");
    }

    /// One thing that may happen to a new charge.
    fn step(&mut self, number: usize) {
        let charge = format!("ch_m{number}");
        let currency = ["USD", "EUR", "JPY"][self.random.random_range(0..3)];
        let (small, large) = (
            self.random.random_range(1..8000),
            self.random.random_range(10_001..80_000),
        );
        self.set_charge(&charge, currency, 90_000);
        let app = &self.app;
        let ask =
            |amount: i64| stripe::refund(app, &format!("charge={charge}&amount={amount}")).send();
        match self.random.random_range(0..11) {
            0 | 1 => drop(ask(small).ok()),
            2 => self.approve_and_wait(&ask(large).held()),
            3 => drop(app.reject("lead", &ask(large).held()).ok()),
            4 => {
                let expired = ask(large).held();
                app.advance(2 * HOUR);
                app.reaches(&expired, "expired");
                self.approve_and_wait(
                    &app.admin(&format!("calls/{expired}/renew"), json!({}))
                        .ok()
                        .id(),
                );
            }
            5 => {
                // All that is left, which changes after it is approved. So it returns to people.
                self.set_charge(&charge, currency, large);
                let id = stripe::refund(app, &format!("charge={charge}"))
                    .send()
                    .held();
                self.set_charge(&charge, currency, large + 7);
                app.approve("lead", &id).ok();
                until("it returns", || {
                    app.call(&id)["amount"]["minor"] == large + 7
                });
                self.approve_and_wait(&id);
            }
            6 => {
                self.provider.lock().loses_next_answer = true;
                app.reaches_in_time(&ask(small).id(), "succeeded");
            }
            7 => self
                .provider
                .lock()
                .make(&charge, Some(small), None, self.now()),
            8 | 9 => self.fail_an_earlier_refund(),
            _ => self.dispute_an_earlier_charge(),
        }
    }

    fn earlier_refund(&mut self) -> Option<usize> {
        let provider = self.provider.lock();
        let index = self.random.random_range(0..provider.refunds.len().max(1));
        provider.refunds.get(index)?.key.as_ref().map(|_| index)
    }

    fn fail_an_earlier_refund(&mut self) {
        let Some(index) = self.earlier_refund() else {
            return;
        };
        self.provider.lock().refunds[index].has_failed = true;
        let object = self.provider.lock().refunds[index].object();
        // The provider may say it twice.
        for _ in 0..2 {
            self.tell(&event(object.clone(), &Json::Null));
        }
    }

    fn dispute_an_earlier_charge(&mut self) {
        let Some(index) = self.earlier_refund() else {
            return;
        };
        let charge = self.provider.lock().refunds[index].charge.clone();
        self.provider
            .lock()
            .charges
            .get_mut(&charge)
            .unwrap()
            .is_disputed = true;
        self.tell(&json!({ "type": "charge.dispute.created", "data": { "object": { "id": "dp_1", "charge": charge } } }));
    }

    fn reconcile(&self) {
        let provider = self.provider.lock();
        let newest_first = || provider.refunds.iter().rev();
        let events = newest_first().map(|refund| event(refund.object(), &json!(refund.key)));
        let (refunds, events) = (
            newest_first().map(Refund::object).collect(),
            events.collect(),
        );
        drop(provider);
        list(&self.app, REFUNDS, "", page(refunds, false));
        list(&self.app, EVENTS, "", page(events, false));
        // Twice, since nothing may count double.
        for _ in 0..2 {
            self.app
                .run("reconcile stripe --since 2026-02-01")
                .fails("for a person to look at");
        }
    }
}

fn from_report(report: &Json) -> Ledger {
    let mut ledger = Ledger::new();
    for row in report["rows"].as_array().unwrap() {
        for figure in FIGURES {
            for (currency, minor) in row["figures"][figure]["amount"].as_object().unwrap() {
                add(
                    &mut ledger,
                    row["key"].as_str().unwrap(),
                    figure,
                    currency,
                    minor.as_i64().unwrap(),
                );
            }
        }
    }
    ledger
}

fn from_statement(text: &str) -> Ledger {
    let mut ledger = Ledger::new();
    for row in csv_rows(text) {
        for figure in FIGURES {
            add(
                &mut ledger,
                &row["day"],
                figure,
                &row["currency"],
                minor_units(&row[figure]),
            );
        }
    }
    ledger
}

fn from_calls(text: &str) -> Ledger {
    let mut ledger = Ledger::new();
    for row in csv_rows(text) {
        let columns = [
            ("paid", "paid"),
            (row["figure"].as_str(), "paid"),
            ("reversed", "reversed"),
            ("disputed", "disputed"),
        ];
        for (figure, column) in columns {
            add(
                &mut ledger,
                &row["day"],
                figure,
                &row["currency"],
                minor_units(&row[column]),
            );
        }
    }
    ledger
}

#[test]
fn every_view_of_a_month_equals_the_providers_books() {
    let mut month = Month::start(18);
    let mut number = 0;
    while month.now() < LAST_DAY + DAY {
        month.step(number);
        month
            .app
            .advance(month.random.random_range(SECOND..10 * HOUR));
        number += 1;
    }
    month.reconcile();
    let (app, provider) = (&month.app, month.provider.lock());
    assert_ne!(provider.books("UTC"), provider.books(LOS_ANGELES));
    let auditor = sign_in(app, "auditor");

    for zone in ["UTC", LOS_ANGELES] {
        let books = provider.books(zone);
        for figure in FIGURES {
            assert!(
                total(&books, "", figure).len() > 1,
                "the history has too little under {figure}"
            );
        }
        let mut of_calls = books.clone();
        of_calls.retain(|(_, figure, _), _| figure != "outside");
        let query = format!("from=2026-03-01&to=2026-03-31&timezone={zone}");
        let flags = format!("--from 2026-03-01 --to 2026-03-31 --timezone {zone}");

        assert_eq!(
            from_report(&app.get(&format!("/v1/report?{query}")).ok().json),
            books
        );
        assert_eq!(
            from_report(&app.run(&format!("report {flags} --json")).json()),
            books
        );
        assert_eq!(
            from_statement(&app.run_as("auditor", &format!("report {flags} --csv")).ok()),
            books
        );
        assert_eq!(
            from_statement(&auditor.page(&format!("/report.csv?{query}"))),
            books
        );
        assert_eq!(
            from_calls(&auditor.page(&format!("/calls.csv?{query}"))),
            of_calls
        );

        // The month, and the days around the one that has 23 hours.
        for (days, from, to) in [
            ("2026-03", 1, 31),
            ("2026-03-07", 7, 7),
            ("2026-03-08", 8, 8),
            ("2026-03-09", 9, 9),
        ] {
            let query = format!("from=2026-03-{from:02}&to=2026-03-{to:02}&timezone={zone}");
            let dashboard = auditor.page(&format!("/dashboard?{query}"));
            let calls = auditor.page(&format!("/calls?{query}"));
            for figure in FIGURES {
                assert_eq!(
                    tile(&dashboard, figure).amounts,
                    total(&books, days, figure),
                    "{figure}, {query}"
                );
                assert_eq!(
                    tile(&calls, figure).amounts,
                    total(&of_calls, days, figure),
                    "{figure}, {query}"
                );
            }
        }

        // However the rows are cut, they come to the same.
        for by in ["action", "agent", "rule", "approver"] {
            let report = from_report(&app.get(&format!("/v1/report?{query}&by={by}")).ok().json);
            for figure in FIGURES {
                assert_eq!(
                    total(&report, "", figure),
                    total(&books, "", figure),
                    "{figure} by {by}"
                );
            }
        }

        let paid = total(&books, "", "paid");
        let in_dollars = paid["USD"] + paid["JPY"] + (paid["EUR"] * 125 + 50) / 100;
        let report = app.get(&format!("/v1/report?{query}")).ok().json;
        assert_eq!(report["total"]["paid"]["in_base"], in_dollars);
    }
    drop(provider);

    app.export("export");
    let checked = app
        .run("audit verify export --key keys.txt --signatures --json")
        .json();
    let reviewed = app
        .get("/v1/calls?limit=500&state=succeeded&approver=lead")
        .data();
    assert_eq!(checked["signatures"]["signed_as_required"], reviewed.len());
}
