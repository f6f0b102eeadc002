//! The dashboard. Its charts are SVG, drawn on the server, since the pages allow no inline style.

mod bars;
mod columns;

use std::time::Duration;

use askama::Template;

use self::{bars::BarChart, columns::ColumnChart};
use super::{
    Frame, PageResult,
    format::{self, grouped, span},
    page,
    session::SignedIn,
};
use crate::{
    domain::time::Time, gateway::control::insights::Insights, policy::simulate::backtest::Tally,
};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Dashboard {
    frame: Frame,
    days: u64,
    first_date: String,
    last_date: String,
    insights: Insights,
    tiles: Vec<Tile>,
    column_charts: Vec<ColumnChart>,
    bar_charts: Vec<BarChart>,
}

/// One headline figure, with a smaller line below it.
struct Tile {
    title: &'static str,
    figure: String,
    detail: String,
}

pub(super) async fn show(session: SignedIn) -> PageResult {
    let period = session.request.query(&["days"])?.period()?;
    let insights = session.insights(period).await?;
    let now = Time::now();
    let days = period.as_secs() / DAY.as_secs();
    // The period starts partway through a day, so it touches one more date than it has days.
    let dates: Vec<_> = (0..=days as u32)
        .rev()
        .map(|ago| (now - DAY * ago).date())
        .collect();
    Ok(page(&Dashboard {
        frame: session.frame("Dashboard").await?,
        days,
        first_date: (now - period).date(),
        last_date: now.date(),
        tiles: tiles(&insights),
        column_charts: columns::charts(&insights, &dates),
        bar_charts: bars::charts(&insights),
        insights,
    }))
}

fn tiles(insights: &Insights) -> Vec<Tile> {
    vec![
        tally_tile("Waiting", &insights.waiting),
        tally_tile("Succeeded", &insights.succeeded),
        Tile {
            title: "Median latency",
            figure: span(insights.latency_ms.median),
            detail: format!("95% within {}", span(insights.latency_ms.p95)),
        },
        tally_tile("Duplicates blocked", &insights.duplicates_blocked),
        tally_tile("Reversed after approval", &insights.reversed_after_approval),
        tally_tile("Disputed after approval", &insights.disputed_after_approval),
    ]
}

fn tally_tile(title: &'static str, tally: &Tally) -> Tile {
    let detail = if tally.amount.0.is_empty() {
        String::new()
    } else {
        grouped(&tally.amount)
    };
    Tile {
        title,
        figure: grouped(tally.calls),
        detail,
    }
}
