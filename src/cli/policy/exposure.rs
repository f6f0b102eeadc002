//! `policy exposure`: the most that can leave with nobody asked.

use std::collections::BTreeSet;

use crate::{
    cli::{
        Context, Done,
        output::{self, table},
    },
    domain::{
        money::{Currency, Money, Sums},
        time::Time,
    },
    policy::{
        Policy,
        config::Config,
        exposure::{ActionExposure, Exposure, OBSERVE},
    },
};

const HEADING: &str = "The most that can leave with nobody asked";

#[derive(clap::Args)]
pub struct Options {
    /// Fail if all actions together can pay more than this in any 24 hours, such as "5000 USD"
    #[arg(long, value_name = "MONEY")]
    at_most: Option<Money>,
}

pub fn run(context: &Context, config: &Config, policy: &Policy, options: &Options) -> Done {
    let now = Time::now();
    let exposure = policy.exposure(config, now);
    context.show(&exposure, describe(config, policy, &exposure))?;

    let Some(most) = options.at_most else {
        return Ok(());
    };
    let worth = policy.worth_of_a_day(config, most.currency, now);
    let unrated = without_rate(policy, &exposure, most.currency);
    if worth.is_some() && !unrated.is_empty() {
        output::remark(&format!(
            "warning: there is no rate for {}, so each such figure is taken to be worth the one beside it, or its face value if that is more; add `rates`",
            unrated.join(", ")
        ));
    }
    match worth {
        Some(worth) if worth <= most.minor.into() => Ok(()),
        Some(worth) => {
            let worth = Sums([(most.currency, worth)].into());
            Err(format!("{worth} can leave in a day with nobody asked, which is more than {most}").into())
        }
        None if exposure.0.values().any(|action| action.day.most.is_none()) => Err(format!(
            "a day has no bound, which is more than {most}; add a limit with a `total` and no `when` or `per`, and end any `observe`"
        )
        .into()),
        None => Err(format!(
            "a day's bound is in other currencies than {}; give `--at-most` in one of those, or add `rates`",
            most.currency.code()
        )
        .into()),
    }
}

/// The currencies of a day's figures that cannot be converted into this one.
fn without_rate(policy: &Policy, exposure: &Exposure, base: Currency) -> Vec<&'static str> {
    let rates = policy.globals.rates.as_ref();
    let has_rate = |currency| rates.is_some_and(|rates| rates.of(currency).is_some());
    let days = exposure.0.values().flat_map(|action| &action.day.most);
    let currencies: BTreeSet<_> = days.flat_map(|sums| sums.0.keys()).collect();
    currencies
        .into_iter()
        .filter(|currency| **currency != base)
        .filter(|currency| !has_rate(**currency) || !has_rate(base))
        .map(|currency| currency.code())
        .collect()
}

/// Each action that can pay something, with its figures and the entries behind them, and what is in no figure.
pub fn describe(config: &Config, policy: &Policy, exposure: &Exposure) -> String {
    let mut text = describe_figures(policy, exposure);
    let unmeasured = Vec::from_iter(policy.allowed_without_amount(config));
    if !unmeasured.is_empty() {
        text += &format!(
            "These writes can be allowed and have no `amount`, so they are in no figure: {}.\n",
            unmeasured.join(", ")
        );
    }
    text
}

fn describe_figures(policy: &Policy, exposure: &Exposure) -> String {
    let (nothing, paying): (Vec<_>, Vec<_>) = exposure
        .0
        .iter()
        .partition(|(_, action)| action.is_nothing());
    if paying.is_empty() {
        return "No action with an `amount` can pay with nobody asked.\n".into();
    }
    let is_observed = |action: &ActionExposure| action.call.entries.contains(OBSERVE);
    let (observed, paying): (Vec<_>, Vec<_>) = paying
        .into_iter()
        .partition(|(_, action)| is_observed(action));
    let mut rows = Vec::new();
    for (name, action) in &paying {
        for (index, (_, span, figure)) in action.figures().into_iter().enumerate() {
            let word = if figure.most.is_some() {
                "by"
            } else {
                "through"
            };
            let entries: Vec<_> = figure.entries.iter().map(String::as_str).collect();
            rows.push([
                if index == 0 {
                    format!("  {name}")
                } else {
                    String::new()
                },
                span.into(),
                policy.describe_exposure(figure),
                format!("{word} {}", entries.join(", ")),
            ]);
        }
    }
    let mut text = format!("{HEADING}:\n{}", table(rows));
    if !observed.is_empty() {
        let names: Vec<_> = observed.iter().map(|(name, _)| name.as_str()).collect();
        text += &format!("  no bound, through observe: {}\n", names.join(", "));
    }
    let is_behind_a_day = |name| {
        paying
            .iter()
            .any(|(_, action)| action.day.entries.contains(name))
    };
    let mut by_calendar = policy.limits.iter().filter(|limit| limit.period.is_some());
    if by_calendar.any(|limit| is_behind_a_day(&limit.cause.name)) {
        text += "Any 24 hours can touch two of the calendar's windows, or three days with daylight saving. A `24h` limit counts once.\n";
    }
    if !nothing.is_empty() {
        let names: Vec<_> = nothing.iter().map(|(name, _)| name.as_str()).collect();
        text += &format!("Nothing leaves unasked by: {}.\n", names.join(", "));
    }
    text
}

/// Rows of action, span, before and after. An action that can pay nothing under either is left out.
pub fn before_and_after(
    before: Option<(&Policy, &Exposure)>,
    after: (&Policy, &Exposure),
) -> Vec<[String; 4]> {
    let mut actions = BTreeSet::new();
    for (_, exposure) in before.into_iter().chain([after]) {
        let paying = exposure.0.iter().filter(|(_, action)| !action.is_nothing());
        actions.extend(paying.map(|(name, _)| name));
    }
    let nothing = ActionExposure::nothing();
    let mut rows = Vec::new();
    for name in actions {
        let figures = |(policy, exposure): (&Policy, &Exposure)| {
            let action = exposure.0.get(name).unwrap_or(&nothing);
            action.figures().map(|(_, span, figure)| {
                (span, policy.describe_exposure(figure), figure.most.clone())
            })
        };
        let were = before.map(figures);
        for (index, (span, mut now, most)) in figures(after).into_iter().enumerate() {
            let mut was = String::from("not known");
            if let Some(were) = &were {
                let (_, text, most_before) = &were[index];
                was.clone_from(text);
                // A changed rate moves only figures that the short text leaves out.
                if let (true, Some(old), Some(new)) = (was == now, most_before, &most) {
                    was += &differing(old, new);
                    now += &differing(new, old);
                }
            }
            rows.push([name.clone(), span.into(), was, now]);
        }
    }
    rows
}

/// Those of `sums` that `others` does not have, to follow a figure.
fn differing(sums: &Sums, others: &Sums) -> String {
    let mut own = sums.clone();
    own.0
        .retain(|currency, minor| others.0.get(currency) != Some(minor));
    if own.0.is_empty() {
        return String::new();
    }
    format!(", with {own}")
}

/// The rows for a terminal.
pub fn describe_change(rows: &[[String; 4]], has_before: bool) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let lines = rows.iter().map(|[action, span, before, after]| {
        let change = match (has_before, before == after) {
            (false, _) => after.clone(),
            (true, true) => format!("{after}, as before"),
            (true, false) => format!("{after}, where it was {before}"),
        };
        [format!("  {action}"), span.clone(), change]
    });
    format!("{HEADING}:\n{}", table(lines))
}
