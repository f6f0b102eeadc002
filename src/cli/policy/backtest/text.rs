//! A backtest's report for a terminal.

use std::cmp::Ordering;

use super::Report;
use crate::{
    cli::{
        output::{count, money, table},
        policy::exposure::describe_change,
    },
    policy::simulate::backtest::{Example, Findings, Tally},
};

pub(super) fn describe(report: &Report) -> String {
    let found = &report.findings;
    let mut lines: Vec<_> = report
        .provider
        .iter()
        .flat_map(|notes| notes.sentences())
        .collect();
    lines.push(format!(
        "Replayed {}; {} would get the same verdict.",
        count(found.calls, "call"),
        found.unchanged
    ));
    lines.extend(found.remarks());
    if !found.cannot_tell.is_empty() {
        let judged = found.calls - found.cannot_tell.values().sum::<u64>();
        lines.push(format!(
            "The figures below cover only the {} that could be judged.",
            count(judged, "call")
        ));
    }
    lines.push(describe_holds(found.holds_before, found.holds_after));
    lines.extend(describe_money(found));
    for (why, calls) in &found.cannot_tell {
        lines.push(format!("Cannot tell for {}: {why}.", count(*calls, "call")));
    }
    if !found.by_rule.is_empty() {
        let rows = found
            .by_rule
            .iter()
            .map(|(name, tally)| [format!("  {name}"), money(tally)]);
        lines.push(format!(
            "\nNewly held or denied by:\n{}",
            table(rows).trim_end()
        ));
    }
    if !found.examples.is_empty() {
        lines.push(format!(
            "\nThe first that change:\n{}",
            list(&found.examples).trim_end()
        ));
    }
    if report.provider.is_none() {
        let affected = count(found.waiting_affected, "call");
        let waiting = format!(
            "\nThe change affects {affected} now waiting.\n{}",
            list(&found.waiting)
        );
        lines.push(waiting.trim_end().into());
    }
    let exposure = &report.exposure;
    lines.push(format!(
        "\n{}",
        describe_change(&exposure.rows, exposure.before.is_some())
    ));
    let observations = exposure.observations.iter();
    lines.extend(observations.map(|sentence| format!("{sentence}.")));
    lines.join("\n")
}

fn describe_holds(before: u64, after: u64) -> String {
    let change = match before.cmp(&after) {
        Ordering::Equal => return format!("As many holds as before: {before}."),
        Ordering::Greater => count(before - after, "fewer hold"),
        Ordering::Less => count(after - before, "more hold"),
    };
    format!("{change}: {after} instead of {before}.")
}

/// A line for each way in which money would have gone differently.
fn describe_money(found: &Findings) -> Vec<String> {
    let mut lines = Vec::new();
    if found.paid_unreviewed.calls > 0 {
        lines.push(format!(
            "{} more paid unreviewed{}{}.",
            money(&found.paid_unreviewed),
            of_that("people had rejected", &found.of_which_rejected),
            of_that("policy had denied", &found.of_which_denied)
        ));
    }
    if found.paid_after_review.calls > 0 {
        lines.push(format!(
            "{} more paid after review.",
            money(&found.paid_after_review)
        ));
    }
    if found.newly_held.calls > 0 {
        lines.push(format!("{} newly held.", money(&found.newly_held)));
    }
    if found.newly_denied.calls > 0 {
        lines.push(format!(
            "{} newly denied{}.",
            money(&found.newly_denied),
            of_that("the provider had paid", &found.of_which_paid)
        ));
    }
    lines
}

fn of_that(words: &str, part: &Tally) -> String {
    if part.calls == 0 {
        String::new()
    } else {
        format!("; of that, {words} {}", money(part))
    }
}

fn list(examples: &[Example]) -> String {
    let mut rows = Vec::new();
    for example in examples {
        let amount = match example.amount {
            Some(amount) => amount.to_string(),
            None => String::new(),
        };
        rows.push([
            format!("  {}", example.id()),
            amount,
            example.change.clone(),
        ]);
    }
    table(rows)
}
