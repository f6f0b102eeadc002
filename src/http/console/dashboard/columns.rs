//! A chart over time: a column for each day, made of stacked parts, with a scale beside it and dates below.

use crate::domain::books::Date;

/// The scale has this many steps above nothing.
const STEPS: u128 = 4;
const DATES_SHOWN: usize = 5;

pub(super) struct ColumnChart {
    pub title: String,
    pub legend: &'static [Series],
    /// From the top down.
    pub scale: Vec<String>,
    pub columns: Vec<Column>,
}

/// One of the things that a chart stacks, from the bottom up.
pub(super) struct Series {
    /// The CSS class that colours it.
    pub class: &'static str,
    pub label: &'static str,
    /// Its value is the height of the whole stack so far, rather than of its own part.
    pub is_cumulative: bool,
}

pub(super) struct Column {
    /// Empty for most, so that the dates have room.
    pub label: String,
    pub tooltip: String,
    pub parts: Vec<Part>,
}

/// One rectangle, in thousandths of the chart's height. As in SVG, `y` runs down from the top.
pub(super) struct Part {
    pub class: &'static str,
    pub y: u128,
    pub height: u128,
}

impl ColumnChart {
    /// Each day has a value for each series. `write` gives a value with its unit.
    pub fn new(
        title: impl Into<String>,
        legend: &'static [Series],
        days: &[(Date, Vec<u128>)],
        write: impl Fn(u128) -> String,
    ) -> Self {
        let all_edges: Vec<_> = days
            .iter()
            .map(|(_, values)| edges(legend, values))
            .collect();
        let tallest = all_edges.iter().flatten().copied().max().unwrap_or(0);
        let step = round_step(tallest.div_ceil(STEPS));
        let label_every = days.len().div_ceil(DATES_SHOWN).max(1);

        let mut columns = Vec::new();
        for (index, ((date, values), edges)) in days.iter().zip(all_edges).enumerate() {
            let named = legend
                .iter()
                .zip(values)
                .map(|(series, value)| format!("{} {}", series.label, write(*value)));
            let has_label = index % label_every == label_every / 2;
            columns.push(Column {
                label: if has_label {
                    date.short()
                } else {
                    String::new()
                },
                tooltip: format!("{date}: {}", Vec::from_iter(named).join(", ")),
                parts: parts(legend, &edges, step * STEPS),
            });
        }
        Self {
            title: title.into(),
            legend,
            scale: (0..=STEPS).rev().map(|level| write(level * step)).collect(),
            columns,
        }
    }
}

/// Where each series ends, from the bottom.
fn edges(legend: &[Series], values: &[u128]) -> Vec<u128> {
    let mut top = 0;
    let mut edges = Vec::new();
    for (series, value) in legend.iter().zip(values) {
        top = if series.is_cumulative {
            top.max(*value)
        } else {
            top + value
        };
        edges.push(top);
    }
    edges
}

/// Each edge is rounded, rather than the height, so that the parts meet exactly.
fn parts(legend: &[Series], edges: &[u128], top_of_scale: u128) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut bottom = 0;
    for (series, edge) in legend.iter().zip(edges) {
        let top = (1000 * edge).div_ceil(top_of_scale);
        parts.push(Part {
            class: series.class,
            y: 1000 - top,
            height: top - bottom,
        });
        bottom = top;
    }
    parts
}

/// The least round number that is no less than `least`.
fn round_step(least: u128) -> u128 {
    let power = 10u128.pow(least.max(1).ilog10());
    let mut steps = [1, 2, 3, 5].into_iter().map(|factor| factor * power);
    steps.find(|step| *step >= least).unwrap_or(10 * power)
}
