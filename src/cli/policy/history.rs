//! Reports over stored history: `policy backtest` and `policy shadow`.

use std::cmp::Ordering;

use super::Period;
use crate::{
    cli::{
        Context, Done,
        output::{self, count, table},
    },
    domain::time::Time,
    policy::{
        Policy,
        config::Config,
        simulate::{
            Simulation,
            backtest::{Backtest, Example, Findings, Tally},
            shadow::{Matches, ShadowReport},
        },
    },
    store::{CallFilter, Opening, RecordFilter, Store},
};

const PAGE: usize = 1000;

/// Replays the stored calls of a period under the configured policy, and prints what would have been different.
pub async fn backtest(context: &Context, config: &Config, period: Period) -> Done {
    let store = Store::open(config, Opening::Existing).await?;
    let policy = super::load_for(config, &store).await?;
    let mut backtest = Backtest::new(
        Simulation::new(config, policy),
        period.since.unwrap_or_default(),
    );
    replay(&store, &mut backtest, period.until).await?;
    context.show(&backtest.findings, describe(&backtest.findings))
}

async fn replay(store: &Store, backtest: &mut Backtest<'_>, until: Option<Time>) -> Done {
    let filter = CallFilter {
        since: Some(backtest.starts_at()),
        until,
        oldest_first: true,
        limit: PAGE,
        ..CallFilter::default()
    };
    let last = store.global().await?.last_number;
    let progress = output::progress(last.unsigned_abs());
    // The next page is read and unsealed while this one is replayed.
    let read = |after| {
        let store = store.clone();
        let filter = CallFilter {
            after,
            ..filter.clone()
        };
        tokio::spawn(async move { store.every_call(&filter).await })
    };
    let mut reading = Some(read(None));
    while let Some(page) = reading {
        let (calls, next) = page.await??;
        reading = match next {
            Some(next) if next < last => Some(read(Some(next))),
            _ => None,
        };
        for call in &calls {
            backtest.replay(call)?;
        }
        progress.set_position(next.unwrap_or(last).unsigned_abs());
    }
    Ok(())
}

fn money(tally: &Tally) -> String {
    let calls = count(tally.calls, "call");
    if tally.amount.0.is_empty() {
        calls
    } else {
        format!("{} ({calls})", tally.amount)
    }
}

fn describe(found: &Findings) -> String {
    let mut lines = vec![format!(
        "Replayed {}; {} would get the same verdict.",
        count(found.calls, "call"),
        found.unchanged
    )];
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
    if !found.examples.is_empty() {
        lines.push(format!(
            "\nThe first that change:\n{}",
            list(&found.examples).trim_end()
        ));
    }
    lines.push(format!(
        "\nThe change affects {} now waiting.\n{}",
        count(found.waiting_affected, "call"),
        list(&found.waiting)
    ));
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
            format!("  {}", example.call),
            amount,
            example.change.clone(),
        ]);
    }
    table(rows)
}

/// Prints what each shadow rule matched in a period, from the audit log.
pub async fn shadow(
    context: &Context,
    config: &Config,
    policy: &Policy,
    Period { since, until }: Period,
) -> Done {
    let store = Store::open(config, Opening::Existing).await?;
    let mut report = ShadowReport::default();
    // A rule that never matched is reported too.
    let rules = policy.rules.iter().filter(|rule| rule.shadow);
    let limits = policy.limits.iter().filter(|limit| limit.shadow);
    for cause in rules
        .map(|rule| &rule.cause)
        .chain(limits.map(|limit| &limit.cause))
    {
        report.rules.insert(cause.name.clone(), Matches::default());
    }
    let mut filter = RecordFilter {
        since,
        until,
        limit: PAGE,
        ..RecordFilter::default()
    };
    loop {
        let page = store.records(&filter).await?;
        for line in page
            .iter()
            .flat_map(|record| &record.line)
            .filter(|line| line.contains("\"shadow\":"))
        {
            report.add(&serde_json::from_str(line)?);
        }
        let Some(last) = page.last() else { break };
        filter.after = Some(last.index);
    }
    context.show(&report, describe_shadow(&report))
}

fn describe_shadow(report: &ShadowReport) -> String {
    if report.rules.is_empty() {
        return "No rule or limit has `shadow: true`.".into();
    }
    let mut text = String::new();
    for (name, rule) in &report.rules {
        let none = if rule.changed.is_empty() {
            ", and would have changed none"
        } else {
            ""
        };
        text += &format!("{name} matched {}{none}.\n", count(rule.matched, "call"));
        for (change, tally) in &rule.changed {
            text += &format!("  {change}: {}\n", money(tally));
        }
        for id in &rule.examples {
            text += &format!("  for example {id}\n");
        }
    }
    text
}
