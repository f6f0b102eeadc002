//! `policy exposure`: the most that can leave with nobody asked.

use std::collections::BTreeSet;

use crate::{
    cli::{Context, Done, output::table},
    domain::{
        money::{Money, Sums},
        time::Time,
    },
    policy::{
        Policy,
        config::Config,
        exposure::{ActionExposure, Exposure},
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
    let mut text = describe(policy, &exposure);
    let writes = policy.tools.values().filter(|tool| !tool.read);
    let without_amount: BTreeSet<_> = writes.map(|tool| tool.action.as_str()).collect();
    let without_amount: Vec<_> = without_amount
        .into_iter()
        .filter(|action| !exposure.0.contains_key(*action))
        .collect();
    if !without_amount.is_empty() {
        text += &format!(
            "These have no `amount`, so they are in no figure: {}.\n",
            without_amount.join(", ")
        );
    }
    context.show(&exposure, text)?;

    let Some(most) = options.at_most else {
        return Ok(());
    };
    match policy.worth_of_a_day(config, most.currency, now) {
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

/// Each action that can pay something, with its figures and the entries behind them.
pub fn describe(policy: &Policy, exposure: &Exposure) -> String {
    let (nothing, paying): (Vec<_>, Vec<_>) = exposure
        .0
        .iter()
        .partition(|(_, action)| action.is_nothing());
    if paying.is_empty() {
        return "No money can leave with nobody asked.\n".into();
    }
    let mut rows = Vec::new();
    for (name, action) in paying {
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
            action
                .figures()
                .map(|(_, span, figure)| (span, policy.describe_exposure(figure)))
        };
        let were = before.map(figures);
        for (index, (span, now)) in figures(after).into_iter().enumerate() {
            let was = were.as_ref().map_or("not known", |were| &were[index].1);
            rows.push([name.clone(), span.into(), was.into(), now]);
        }
    }
    rows
}

/// The same for a terminal.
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
