//! The dashboard's charts over time: a column for each day, made of stacked parts.

use crate::{
    gateway::control::insights::{Day, Insights},
    http::console::format::{grouped, span},
};

pub(super) struct ColumnChart {
    pub title: &'static str,
    /// The figure at the top of the scale.
    pub top: String,
    pub legend: &'static [Series],
    pub columns: Vec<Column>,
}

/// One of the things that a chart stacks, from the bottom up.
pub(super) struct Series {
    /// The CSS class that colours it.
    pub class: &'static str,
    pub label: &'static str,
    /// How much it adds to a day's column.
    height: fn(&Day) -> u64,
    /// Its figure is the height of the whole stack so far, rather than of its own part.
    is_cumulative: bool,
}

pub(super) struct Column {
    pub tooltip: String,
    pub parts: Vec<Part>,
}

/// One rectangle, in hundredths of the chart's height. As in SVG, `y` runs down from the top.
pub(super) struct Part {
    pub class: &'static str,
    pub y: u64,
    pub height: u64,
}

const VERDICTS: &[Series] = &[
    Series {
        class: "good",
        label: "Allowed",
        height: |day| day.allowed,
        is_cumulative: false,
    },
    Series {
        class: "wait",
        label: "Held",
        height: |day| day.held,
        is_cumulative: false,
    },
    Series {
        class: "bad",
        label: "Denied",
        height: |day| day.denied,
        is_cumulative: false,
    },
];

const LATENCY: &[Series] = &[
    Series {
        class: "main",
        label: "Median",
        height: |day| day.latency_ms.median.unsigned_abs(),
        is_cumulative: false,
    },
    Series {
        class: "tail",
        label: "95th percentile",
        height: |day| day.latency_ms.p95.abs_diff(day.latency_ms.median),
        is_cumulative: true,
    },
];

/// Writes a value with its unit.
type Figure = fn(u64) -> String;

pub(super) fn charts(insights: &Insights, dates: &[String]) -> Vec<ColumnChart> {
    let quiet_day = Day::default();
    let days: Vec<_> = dates
        .iter()
        .map(|date| (date.as_str(), insights.days.get(date).unwrap_or(&quiet_day)))
        .collect();
    let duration: Figure = |ms| span(ms as i64);
    vec![
        chart("Calls a day", VERDICTS, &days, grouped),
        chart("Time for the provider to answer", LATENCY, &days, duration),
    ]
}

fn chart(
    title: &'static str,
    legend: &'static [Series],
    days: &[(&str, &Day)],
    figure: Figure,
) -> ColumnChart {
    // At least 1, since heights are divided by it.
    let mut tallest = 1;
    for (_, day) in days {
        let height: u64 = legend.iter().map(|series| (series.height)(day)).sum();
        tallest = height.max(tallest);
    }
    let columns = days
        .iter()
        .map(|(date, day)| column(date, day, legend, tallest, figure))
        .collect();
    ColumnChart {
        title,
        top: figure(tallest),
        legend,
        columns,
    }
}

fn column(date: &str, day: &Day, legend: &[Series], tallest: u64, figure: Figure) -> Column {
    let hundredths = |value: u64| 100 * value / tallest;
    let mut tooltip = format!("{date}:");
    let mut parts = Vec::new();
    let mut bottom = 0;
    for series in legend {
        let height = (series.height)(day);
        let top = bottom + height;
        let shown = if series.is_cumulative { top } else { height };
        tooltip += &format!(" {} {}", series.label, figure(shown));
        // Each edge is rounded, rather than the height, so that the parts meet exactly.
        parts.push(Part {
            class: series.class,
            y: 100 - hundredths(top),
            height: hundredths(top) - hundredths(bottom),
        });
        bottom = top;
    }
    Column { tooltip, parts }
}
