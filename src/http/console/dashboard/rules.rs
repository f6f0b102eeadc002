//! The dashboard's second page: how the rules are working, over the newest calls.

use askama::Template;

use super::{
    bars::{self, BarChart},
    columns::{ColumnChart, Series},
};
use crate::{
    domain::{
        books::{Date, Days},
        time::Time,
    },
    gateway::control::insights::{Day, Insights},
    http::console::{
        Frame, PageResult,
        filters::Filters,
        format::{self, grouped, span},
        page,
        session::SignedIn,
    },
};

const VERDICTS: &[Series] = &[
    Series {
        class: "good",
        label: "Allowed",
        is_cumulative: false,
    },
    Series {
        class: "wait",
        label: "Held",
        is_cumulative: false,
    },
    Series {
        class: "bad",
        label: "Denied",
        is_cumulative: false,
    },
];
const LATENCY: &[Series] = &[
    Series {
        class: "main",
        label: "Median",
        is_cumulative: false,
    },
    Series {
        class: "tail",
        label: "95th percentile",
        is_cumulative: true,
    },
];

#[derive(Template)]
#[template(path = "dashboard_rules.html")]
struct Page {
    frame: Frame,
    day_count: u64,
    days: Days,
    partial: Option<String>,
    insights: Insights,
    tiles: Vec<Tile>,
    column_charts: [ColumnChart; 2],
    bar_charts: Vec<BarChart>,
}

/// One headline figure, with a smaller line below it.
struct Tile {
    title: &'static str,
    figure: String,
    detail: String,
}

pub async fn show(session: SignedIn) -> PageResult {
    let filters = Filters::new(&session, &["days", "timezone"])?;
    let period = filters.query.period()?;
    let zone = filters.zone;
    let insights = session.insights(period, zone).await?;
    let now = Time::now();
    let days = Days {
        from: Date::at(now - period, zone),
        to: Date::at(now, zone),
        zone,
    };
    Ok(page(&Page {
        frame: session.frame("Dashboard").await?,
        day_count: period.as_secs() / 86_400,
        days,
        partial: insights.partial.then(|| session.partial_words()),
        tiles: tiles(&insights),
        column_charts: charts(&insights, days),
        bar_charts: bars::charts(&insights),
        insights,
    }))
}

fn tiles(insights: &Insights) -> Vec<Tile> {
    let counted = [
        ("Waiting now", &insights.waiting),
        ("Duplicates blocked", &insights.duplicates_blocked),
        ("Reversed after approval", &insights.reversed_after_approval),
        ("Disputed after approval", &insights.disputed_after_approval),
    ];
    let mut tiles = Vec::from(counted.map(|(title, tally)| Tile {
        title,
        figure: grouped(tally.calls),
        detail: if tally.amount.0.is_empty() {
            String::new()
        } else {
            grouped(&tally.amount)
        },
    }));
    tiles.push(Tile {
        title: "Median latency",
        figure: span(insights.latency_ms.median),
        detail: format!("95% within {}", span(insights.latency_ms.p95)),
    });
    tiles
}

fn charts(insights: &Insights, days: Days) -> [ColumnChart; 2] {
    let quiet_day = Day::default();
    let mut verdicts = Vec::new();
    let mut latencies = Vec::new();
    for date in days.dates() {
        let day = insights.days.get(&date.to_string()).unwrap_or(&quiet_day);
        verdicts.push((
            date,
            [day.allowed, day.held, day.denied].map(u128::from).into(),
        ));
        let spread = [day.latency_ms.median, day.latency_ms.p95];
        latencies.push((date, spread.map(|ms| u128::from(ms.unsigned_abs())).into()));
    }
    [
        ColumnChart::new("Calls a day", VERDICTS, &verdicts, grouped),
        ColumnChart::new(
            "Time for the provider to answer",
            LATENCY,
            &latencies,
            |ms| grouped(format!("{ms} ms")),
        ),
    ]
}
