//! Reports over stored history: `policy backtest` and `policy shadow`.

use std::sync::Arc;

use super::Period;
use crate::{
    cli::{
        Context, Done,
        output::{self, count, table},
    },
    policy::{
        Policy,
        config::Config,
        simulate::{
            Simulation,
            backtest::{Backtest, Example, Findings, Tally},
            shadow::ShadowReport,
        },
    },
    store::{CallFilter, Opening, RecordFilter, Store},
};

const PAGE: usize = 1000;

pub async fn backtest(
    context: &Context,
    config: &Config,
    policy: Arc<Policy>,
    period: Period,
) -> Done {
    let store = Store::open(config, Opening::Existing).await?;
    let mut backtest = Backtest::new(
        Simulation::new(config, policy),
        period.since.unwrap_or_default(),
    );
    let filter = CallFilter {
        since: Some(backtest.starts_at()),
        until: period.until,
        oldest_first: true,
        limit: PAGE,
        ..CallFilter::default()
    };
    let last = store.global().await?.last_number;
    let progress = output::progress(last.unsigned_abs());
    // The next page is read and unsealed while this one is replayed.
    let read = |after| {
        let (store, filter) = (
            store.clone(),
            CallFilter {
                after,
                ..filter.clone()
            },
        );
        tokio::spawn(async move { store.every_call(&filter).await })
    };
    let mut reading = Some(read(None));
    while let Some(page) = reading {
        let (calls, next) = page.await??;
        reading = next.filter(|next| *next < last).map(Some).map(read);
        calls.iter().try_for_each(|call| backtest.replay(call))?;
        progress.set_position(next.unwrap_or(last).unsigned_abs());
    }
    drop(progress);
    context.show(&backtest.findings, describe(&backtest.findings))
}

fn money(tally: &Tally) -> String {
    match tally.amount.0.is_empty() {
        true => count(tally.calls, "call"),
        false => format!("{} ({})", tally.amount, count(tally.calls, "call")),
    }
}

fn describe(found: &Findings) -> String {
    let (before, after) = (found.holds_before, found.holds_after);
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
    lines.push(match before.cmp(&after) {
        std::cmp::Ordering::Equal => format!("As many holds as before: {before}."),
        std::cmp::Ordering::Greater => {
            format!(
                "{}: {after} instead of {before}.",
                count(before - after, "fewer hold")
            )
        }
        std::cmp::Ordering::Less => {
            format!(
                "{}: {after} instead of {before}.",
                count(after - before, "more hold")
            )
        }
    });
    let part = |words: &str, tally: &Tally| {
        if tally.calls == 0 {
            String::new()
        } else {
            format!("; of that, {words} {}", money(tally))
        }
    };
    let sums = [
        (
            &found.paid_unreviewed,
            "more paid unreviewed",
            part("people had rejected", &found.of_which_rejected)
                + &part("policy had denied", &found.of_which_denied),
        ),
        (&found.newly_held, "newly held", String::new()),
        (
            &found.newly_denied,
            "newly denied",
            part("the provider had paid", &found.of_which_paid),
        ),
    ];
    lines.extend(
        sums.iter()
            .filter(|(tally, ..)| tally.calls > 0)
            .map(|(tally, what, rest)| format!("{} {what}{rest}.", money(tally))),
    );
    lines.extend(
        found
            .cannot_tell
            .iter()
            .map(|(why, calls)| format!("Cannot tell for {}: {why}.", count(*calls, "call"))),
    );
    let list = |examples: &[Example]| {
        table(examples.iter().map(|one| {
            [
                format!("  {}", one.call),
                one.amount
                    .map(|amount| amount.to_string())
                    .unwrap_or_default(),
                one.change.clone(),
            ]
        }))
    };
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

pub async fn shadow(
    context: &Context,
    config: &Config,
    policy: &Policy,
    Period { since, until }: Period,
) -> Done {
    let store = Store::open(config, Opening::Existing).await?;
    let (mut report, mut filter) = (
        ShadowReport::default(),
        RecordFilter {
            since,
            until,
            limit: PAGE,
            ..RecordFilter::default()
        },
    );
    report.rules.extend(
        policy
            .rules
            .iter()
            .filter(|rule| rule.shadow)
            .map(|rule| (rule.cause.name.clone(), Default::default())),
    );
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
    let mut text = String::from(if report.rules.is_empty() {
        "No rule has `shadow: true`."
    } else {
        ""
    });
    for (name, rule) in &report.rules {
        let none = if rule.changed.is_empty() {
            ", and would have changed none"
        } else {
            ""
        };
        text += &format!("{name} matched {}{none}.\n", count(rule.matched, "call"));
        text.extend(
            rule.changed
                .iter()
                .map(|(change, tally)| format!("  {change}: {}\n", money(tally))),
        );
        text.extend(
            rule.examples
                .iter()
                .map(|id| format!("  for example {id}\n")),
        );
    }
    context.show(&report, text)
}
