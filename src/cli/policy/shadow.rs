//! `policy shadow`: what shadow rules and limits would have done.

use super::{Period, records_with};
use crate::{
    cli::{
        Context, Done,
        output::{count, money},
    },
    policy::{
        Policy,
        config::Config,
        simulate::shadow::{Matches, ShadowReport},
    },
};

/// Prints what each shadow rule and limit matched in a period, from the audit log.
pub async fn run(context: &Context, config: &Config, policy: &Policy, period: Period) -> Done {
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
    records_with(config, &period, "shadow", false, |line, _| report.add(line)).await?;
    context.show(&report, describe(&report))
}

fn describe(report: &ShadowReport) -> String {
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
        let changed: u64 = rule.changed.values().map(|tally| tally.calls).sum();
        if changed > 0 && changed < rule.matched {
            let rest = count(rule.matched - changed, "call");
            text += &format!("  the same verdict anyway: {rest}\n");
        }
        for id in &rule.examples {
            text += &format!("  for example {id}\n");
        }
    }
    text
}
