//! The dashboard's charts by name: a horizontal bar for each rule, tier, limit and so on.

use std::collections::BTreeMap;

use crate::{
    gateway::control::insights::{AGE_BANDS, Insights, Rate},
    http::console::format::{grouped, span, words},
    policy::simulate::backtest::Tally,
};

pub(super) struct BarChart {
    pub title: &'static str,
    pub note: &'static str,
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub label: String,
    /// From 0 to 100, once the chart is made.
    pub length: u64,
    pub figure: String,
}

pub(super) fn charts(insights: &Insights) -> Vec<BarChart> {
    vec![
        BarChart {
            title: "Automatic approval",
            note: "Allowed with nobody asked, by category, for actions that you see whole",
            bars: rates(&insights.automatic_by_category),
        },
        BarChart {
            title: "Overrides",
            note: "Approved and paid, of all the holds that ended, by rule",
            bars: rates(&insights.paid_by_rule),
        },
        BarChart {
            title: "Time to decision",
            note: "Median, by tier",
            bars: decision_times(insights),
        },
        BarChart {
            title: "Blocks",
            note: "Denied calls, by gate",
            bars: blocks(insights),
        },
        BarChart {
            title: "Queue age",
            note: "Calls that wait now",
            bars: queue_ages(insights),
        },
        BarChart {
            title: "Limit use",
            note: "The fullest that a call found any budget",
            bars: limit_peaks(insights),
        },
        BarChart {
            title: "Settlement",
            note: "What the provider has said since",
            bars: settlements(insights),
        },
    ]
}

fn rates(by_name: &BTreeMap<String, Rate>) -> Vec<Bar> {
    let bars = by_name.iter().map(|(name, rate)| Bar {
        label: name.clone(),
        length: rate.percent,
        figure: format!("{}% of {}", rate.percent, grouped(rate.of)),
    });
    bars.collect()
}

fn decision_times(insights: &Insights) -> Vec<Bar> {
    let by_tier = &insights.decision_ms_by_tier;
    let bars = by_tier.iter().map(|(tier, spread)| Bar {
        label: tier.clone(),
        length: spread.median.unsigned_abs(),
        figure: span(spread.median),
    });
    scaled_to_longest(bars.collect())
}

fn blocks(insights: &Insights) -> Vec<Bar> {
    let bars = insights
        .blocks_by_gate
        .iter()
        .map(|(gate, tally)| tally_bar(gate.clone(), tally));
    scaled_to_longest(bars.collect())
}

fn queue_ages(insights: &Insights) -> Vec<Bar> {
    if insights.waiting.calls == 0 {
        return Vec::new();
    }
    let bands = AGE_BANDS.iter().zip(insights.queue_age);
    let bars = bands.map(|(band, calls)| Bar {
        label: words(band.name),
        length: calls,
        figure: grouped(calls),
    });
    scaled_to_longest(bars.collect())
}

fn limit_peaks(insights: &Insights) -> Vec<Bar> {
    let bars = insights.limits.iter().map(|(name, peak)| Bar {
        label: name.clone(),
        length: peak.peak_percent.min(100),
        figure: format!("{}% · exceeded {}×", peak.peak_percent, peak.exceeded),
    });
    bars.collect()
}

fn settlements(insights: &Insights) -> Vec<Bar> {
    let bars = insights
        .settlements
        .iter()
        .map(|(name, tally)| tally_bar(words(name), tally));
    scaled_to_longest(bars.collect())
}

fn tally_bar(label: String, tally: &Tally) -> Bar {
    let figure = if tally.amount.0.is_empty() {
        grouped(tally.calls)
    } else {
        format!("{} · {}", grouped(tally.calls), grouped(&tally.amount))
    };
    Bar {
        label,
        length: tally.calls,
        figure,
    }
}

/// Makes the longest bar 100 long. Rounding up keeps a small bar visible.
fn scaled_to_longest(mut bars: Vec<Bar>) -> Vec<Bar> {
    let longest = bars.iter().map(|bar| bar.length).fold(1, u64::max);
    for bar in &mut bars {
        bar.length = (100 * bar.length).div_ceil(longest);
    }
    bars
}
