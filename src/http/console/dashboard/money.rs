//! The dashboard's first page: the report for a period, in which each figure leads to its calls.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;

use super::columns::{ColumnChart, Series};
use crate::{
    domain::{
        books::{Date, Days, Figure},
        call::Refusal,
        money::Currency,
        time::Time,
    },
    gateway::{
        books::{Books, By, Figures, ReportRow, Total, statement},
        control::{BookFilter, CallFilter, Label, Split},
        live_config::LiveConfig,
    },
    http::{
        common,
        console::{
            Frame, PageResult, download,
            figures::{self, Cell},
            filters::{Filters, pair},
            format::{self, grouped},
            page,
            session::SignedIn,
        },
    },
};

const FIELDS: [&str; 6] = ["from", "to", "timezone", "action", "days", "by"];
/// These always have a tile, and the rest only when they have calls.
const HEADLINE: [Figure; 6] = [
    Figure::Paid,
    Figure::PaidAutomatically,
    Figure::PaidAfterReview,
    Figure::Reversed,
    Figure::Unknown,
    Figure::Outside,
];
const IN_TABLES_IF_ANY: [Figure; 4] = [
    Figure::Reversed,
    Figure::Unknown,
    Figure::Outside,
    Figure::Disputed,
];
const MAX_CHARTS: usize = 4;
const PAID: &[Series] = &[
    Series {
        class: "good",
        label: "Automatically",
        is_cumulative: false,
    },
    Series {
        class: "info",
        label: "After review",
        is_cumulative: false,
    },
];

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Page<'a> {
    frame: Frame,
    filters: Filters,
    days: Days,
    /// The query string of what the page shows.
    query: String,
    /// Each with its name, its query string, and whether it is the one shown.
    periods: Vec<(&'static str, String, bool)>,
    actions: BTreeSet<&'a String>,
    partial: Option<String>,
    headline: Vec<Cell>,
    others: Vec<Cell>,
    charts: Vec<ColumnChart>,
    columns: Vec<Figure>,
    tables: [Table; 3],
    rates: Option<String>,
}

struct Table {
    by: By,
    rows: Vec<(String, Vec<Cell>)>,
}

/// With no dates it is the last `days`, today among them.
fn period(filters: &Filters) -> Result<Days, Refusal> {
    if let Some(days) = filters.query.days_if_named(filters.zone)? {
        return Ok(days);
    }
    let today = Date::at(Time::now(), filters.zone);
    let count = filters.query.period()?.as_secs() / 86_400;
    Ok(Days {
        from: today.plus(1 - count as i64),
        to: today,
        zone: filters.zone,
    })
}

/// The filters of the Calls list that give these days, with an action or an agent if there is one.
fn query_string(days: Days, action: &str, agent: &str) -> String {
    let all = [
        ("from", days.from.to_string()),
        ("to", days.to.to_string()),
        ("timezone", days.zone.to_string()),
        ("action", action.into()),
        ("agent", agent.into()),
    ];
    let given = all.iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(given.map(|(name, value)| pair(name, value))).join("&")
}

fn usual_periods(shown: Days, action: &str) -> Vec<(&'static str, String, bool)> {
    let today = Date::at(Time::now(), shown.zone);
    let end_of_last_month = today.first_of_month().plus(-1);
    let all = [
        ("Today", today, today),
        ("Yesterday", today.plus(-1), today.plus(-1)),
        ("14 days", today.plus(-13), today),
        ("This month", today.first_of_month(), today),
        (
            "Last month",
            end_of_last_month.first_of_month(),
            end_of_last_month,
        ),
    ];
    Vec::from(all.map(|(name, from, to)| {
        let days = Days { from, to, ..shown };
        (name, query_string(days, action, ""), days == shown)
    }))
}

pub async fn show(session: SignedIn) -> PageResult {
    let live = &session.live;
    let filters = Filters::new(&session, &FIELDS)?;
    let days = period(&filters)?;
    let action = filters.query.get::<String>("action")?;
    let filter = CallFilter {
        books: BookFilter {
            days: Some(days),
            ..live.policy.book_filter(action.as_deref(), None)
        },
        ..CallFilter::default()
    };
    let split = Split {
        by_day: true,
        by_label: Some(Label::Agent),
    };
    let books = session.books(filter, split).await?;
    let total = books.total();

    let action = action.unwrap_or_default();
    let query = query_string(days, &action, "");
    let cell = |figure| Cell::new(figure, &total, &query, live);
    let mut others = figures::with_calls(&Figure::ALL, &total);
    others.retain(|figure| !HEADLINE.contains(figure));
    let mut headline = Vec::from(HEADLINE);
    // "None" would not be true for someone who may not know.
    headline.retain(|figure| *figure != Figure::Outside || session.sees_findings());
    let columns = [
        &HEADLINE[..3],
        &figures::with_calls(&IN_TABLES_IF_ANY, &total),
    ]
    .concat();
    Ok(page(&Page {
        frame: session.frame("Dashboard").await?,
        periods: usual_periods(days, &action),
        actions: live.policy.write_actions(),
        partial: books.partial.then(|| session.partial_words()),
        headline: headline.into_iter().map(cell).collect(),
        others: others.into_iter().map(cell).collect(),
        charts: charts(&books.rows(By::Day), &total, days, live),
        tables: [By::Action, By::Day, By::Agent]
            .map(|by| table(by, &books, &columns, days, &action, live)),
        rates: live.policy.globals.rates.as_ref().map(ToString::to_string),
        columns,
        filters,
        days,
        query,
    }))
}

fn table(
    by: By,
    books: &Books<'_>,
    columns: &[Figure],
    days: Days,
    action: &str,
    live: &LiveConfig,
) -> Table {
    let mut rows = Vec::new();
    for ReportRow { key, figures } in books.rows(by) {
        let query = match (by, key.parse::<Date>()) {
            (By::Day, Ok(date)) => query_string(
                Days {
                    from: date,
                    to: date,
                    ..days
                },
                action,
                "",
            ),
            (By::Action, _) => query_string(days, &key, ""),
            _ => query_string(days, action, &key),
        };
        if !figures::with_calls(columns, &figures).is_empty() {
            let cells = columns
                .iter()
                .map(|figure| Cell::new(*figure, &figures, &query, live));
            rows.push((key, cells.collect()));
        }
    }
    if by == By::Day {
        rows.reverse();
    }
    Table { by, rows }
}

/// One chart in the base currency if every currency has a rate, and else one for each.
fn charts(rows: &[ReportRow], total: &Figures, days: Days, live: &LiveConfig) -> Vec<ColumnChart> {
    let paid = total.get(Figure::Paid);
    if days.count() == 1 || paid.amount.0.is_empty() {
        return Vec::new();
    }
    let by_date: BTreeMap<_, _> = rows
        .iter()
        .map(|row| (row.key.as_str(), &row.figures))
        .collect();
    let chart = |title: String, currency: Currency, minor: &dyn Fn(&Total) -> i128| {
        let values = |date: Date| {
            let figures = by_date.get(date.to_string().as_str());
            let value = |figure| figures.map_or(0, |own| minor(own.get(figure)).unsigned_abs());
            (
                date,
                vec![
                    value(Figure::PaidAutomatically),
                    value(Figure::PaidAfterReview),
                ],
            )
        };
        let write = |minor: u128| grouped(currency.number(minor as i128));
        ColumnChart::new(
            title,
            PAID,
            &Vec::from_iter(days.dates().map(values)),
            write,
        )
    };
    if let (Some(rates), Some(_), true) = (
        &live.policy.globals.rates,
        paid.in_base,
        paid.amount.0.len() > 1,
    ) {
        let title = format!("Paid each day, all in {}", rates.base.code());
        return vec![chart(title, rates.base, &|total| {
            total.in_base.unwrap_or(0)
        })];
    }
    let in_currency = |currency: &Currency| {
        let title = format!("Paid each day, in {}", currency.code());
        chart(title, *currency, &|total| total.minor(*currency))
    };
    paid.amount
        .0
        .keys()
        .take(MAX_CHARTS)
        .map(in_currency)
        .collect()
}

/// The report of the page's period, as a file.
pub async fn statement(session: SignedIn) -> PageResult {
    let filters = Filters::for_download(&session, &FIELDS)?;
    let report = session
        .report(&filters.query.report(period(&filters)?)?)
        .await?;
    let bytes = statement::write(&report).map_err(common::unwritable)?;
    let name = format!("statement-{}-to-{}.csv", report.from, report.to);
    Ok(download("text/csv; charset=utf-8", &name, bytes))
}
