//! The dashboard. Its charts are SVG, drawn here, since the pages allow no inline style.

use std::time::Duration;

use askama::Template;

use super::{
    Frame, PageResult,
    format::{self, grouped, span},
    page,
    session::SignedIn,
};
use crate::{
    domain::time::Time,
    gateway::control::insights::{AGES, Day, Insights, Rate},
    policy::simulate::backtest::Tally,
};

const DAY: Duration = Duration::from_secs(86_400);

/// One column for each day, each of stacked parts.
struct Columns {
    title: &'static str,
    top: String,
    legend: &'static [(&'static str, &'static str)],
    columns: Vec<(String, Vec<Part>)>,
}

/// A class, where it starts and its height, in hundredths.
type Part = (&'static str, u64, u64);

/// Rows of a label, a percentage and a figure.
struct Bars {
    title: &'static str,
    note: &'static str,
    rows: Vec<(String, u64, String)>,
}

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Dashboard {
    frame: Frame,
    days: u64,
    dates: [String; 2],
    found: Insights,
    tiles: Vec<(&'static str, String, String)>,
    charts: [Columns; 2],
    bars: Vec<Bars>,
}

/// Scales the values to the largest.
fn relative(rows: impl Iterator<Item = (String, u64, String)>) -> Vec<(String, u64, String)> {
    let rows: Vec<_> = rows.collect();
    let max = rows
        .iter()
        .map(|(_, value, _)| *value)
        .max()
        .unwrap_or(0)
        .max(1);
    rows.into_iter()
        .map(|(label, value, text)| (label, (100 * value).div_ceil(max), text))
        .collect()
}

fn columns(
    title: &'static str,
    legend: &'static [(&'static str, &'static str)],
    days: &[(&String, &Day)],
    values: fn(&Day) -> Vec<u64>,
    unit: fn(u64) -> String,
) -> Columns {
    let max = days
        .iter()
        .map(|(_, day)| values(day).iter().sum())
        .max()
        .unwrap_or(0)
        .max(1);
    let column = |(date, day): &(&String, &Day)| {
        let (mut floor, mut text) = (0, format!("{date}:"));
        let mut part = |(&(class, label), value): (&(&'static str, &str), u64)| {
            floor += value;
            text += &format!(
                " {label} {}",
                unit(if class == "tail" { floor } else { value })
            );
            (
                class,
                100 - 100 * floor / max,
                100 * floor / max - 100 * (floor - value) / max,
            )
        };
        let parts = legend.iter().zip(values(day)).map(&mut part).collect();
        (text, parts)
    };
    Columns {
        title,
        top: unit(max),
        legend,
        columns: days.iter().map(column).collect(),
    }
}

pub(super) async fn show(visit: SignedIn) -> PageResult {
    let period = visit.request.query(&["days"])?.period()?;
    let (found, now, quiet) = (visit.insights(period).await?, Time::now(), Day::default());
    let count = period.as_secs() / DAY.as_secs();
    let dates: Vec<_> = (0..=count as u32)
        .rev()
        .map(|ago| (now - DAY * ago).date())
        .collect();
    let days: Vec<_> = dates
        .iter()
        .map(|date| (date, found.days.get(date).unwrap_or(&quiet)))
        .collect();
    let verdicts = &[("good", "Allowed"), ("wait", "Held"), ("bad", "Denied")];
    let latency = |day: &Day| {
        vec![
            day.latency_ms.median.unsigned_abs(),
            day.latency_ms.p95.abs_diff(day.latency_ms.median),
        ]
    };
    let charts = [
        columns(
            "Calls a day",
            verdicts,
            &days,
            |day| vec![day.allowed, day.held, day.denied],
            grouped,
        ),
        columns(
            "Time for the provider to answer",
            &[("main", "Median"), ("tail", "95th percentile")],
            &days,
            latency,
            |ms| span(ms as i64),
        ),
    ];

    let money = |tally: &Tally| {
        if tally.amount.0.is_empty() {
            String::new()
        } else {
            grouped(&tally.amount)
        }
    };
    let tile = |title, tally: &Tally| (title, grouped(tally.calls), money(tally));
    let tiles = vec![
        tile("Waiting", &found.waiting),
        tile("Succeeded", &found.succeeded),
        (
            "Median latency",
            span(found.latency_ms.median),
            format!("95% within {}", span(found.latency_ms.p95)),
        ),
        tile("Duplicates blocked", &found.duplicates_blocked),
        tile("Reversed after approval", &found.reversed_after_approval),
        tile("Disputed after approval", &found.disputed_after_approval),
    ];
    let rate = |(name, rate): (&String, &Rate)| {
        (
            name.clone(),
            rate.percent,
            format!("{}% of {}", rate.percent, grouped(rate.of)),
        )
    };
    let counted = |name: String, tally: &Tally| {
        (
            name,
            tally.calls,
            [grouped(tally.calls), money(tally)]
                .join(" · ")
                .trim_end_matches(" · ")
                .to_owned(),
        )
    };
    let decisions = found.decision_ms_by_tier.iter().map(|(tier, spread)| {
        (
            tier.clone(),
            spread.median.unsigned_abs(),
            span(spread.median),
        )
    });
    let ages = AGES
        .iter()
        .zip(found.queue_age)
        .filter(|_| found.waiting.calls > 0)
        .map(|((age, _), calls)| (format::words(age), calls, grouped(calls)));
    let limits = found.limits.iter().map(|(name, peak)| {
        (
            name.clone(),
            peak.peak_percent.min(100),
            format!("{}% · exceeded {}×", peak.peak_percent, peak.exceeded),
        )
    });
    let bars = [
        (
            "Automatic approval",
            "Allowed with nobody asked, by category",
            found.automatic_by_category.iter().map(rate).collect(),
        ),
        (
            "Overrides",
            "Holds that people approved, by rule",
            found.overridden_by_rule.iter().map(rate).collect(),
        ),
        ("Time to decision", "Median, by tier", relative(decisions)),
        (
            "Blocks",
            "Denied calls, by gate",
            relative(
                found
                    .blocks_by_gate
                    .iter()
                    .map(|(gate, tally)| counted(gate.clone(), tally)),
            ),
        ),
        ("Queue age", "Calls that wait now", relative(ages)),
        (
            "Limit use",
            "The fullest that a call found any budget",
            limits.collect(),
        ),
        (
            "Settlement",
            "What the provider has said since",
            relative(
                found
                    .settlements
                    .iter()
                    .map(|(name, tally)| counted(format::words(name), tally)),
            ),
        ),
    ];
    let bars = bars
        .into_iter()
        .map(|(title, note, rows)| Bars { title, note, rows })
        .collect();
    let dates = [dates.first(), dates.last()].map(|date| date.cloned().unwrap_or_default());
    Ok(page(&Dashboard {
        frame: visit.frame("Dashboard").await?,
        days: count,
        dates,
        found,
        tiles,
        charts,
        bars,
    }))
}
