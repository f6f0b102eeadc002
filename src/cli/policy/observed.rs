//! `policy observed`: what would have become of the calls of agents that are only observed.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Period, records_with};
use crate::{
    cli::{
        Context, Done,
        output::{self, count, money, table},
    },
    domain::time::Time,
    policy::{
        Policy, Route,
        config::Config,
        simulate::observed::{ObservedReport, UnknownRoute},
    },
};

const DRAFT_HEADING: &str = "# Drafted from observed calls, so each tool takes only the arguments that were seen. No rule allows them yet.\nversion: 1\n\ntools:";
const MAX_NAME_CHARS: usize = 56;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    period: Period,
    /// Print a policy file with a tool for each unknown route
    #[arg(long)]
    draft: bool,
}

pub async fn run(context: &Context, config: &Config, policy: &Policy, options: Options) -> Done {
    let mut report = ObservedReport::default();
    records_with(
        config,
        &options.period,
        "observed",
        true,
        |line, details| {
            report.add(
                line,
                details.and_then(|text| serde_json::from_str(text).ok()),
            );
        },
    )
    .await?;
    if options.draft {
        return output::print(&draft(&report, policy));
    }
    context.show(&report, describe(&report, config))
}

fn describe(report: &ObservedReport, config: &Config) -> String {
    let observations = config.observations(Time::now());
    let mut text: String = observations
        .iter()
        .map(|sentence| format!("{sentence}.\n"))
        .collect();
    if report.calls == 0 {
        if observations.is_empty() {
            return "No call was observed. Give an agent `observe: { until: DATE, upstreams: [NAME] }`.".into();
        }
        return text + "No call has been observed yet.";
    }
    text += &format!(
        "{} observed. If policy had been enforced:\n",
        count(report.calls, "call")
    );
    let totals = [
        ("allowed", &report.allowed),
        ("held", &report.held),
        ("denied", &report.denied),
        ("unknown", &report.unknown),
    ];
    text += &table(totals.map(|(what, tally)| [format!("  {what}"), money(tally)]));

    let rules = report.rules.iter().map(|(name, stopped)| {
        let example = stopped.examples.first().map(|id| format!("such as {id}"));
        [
            format!("  {name}"),
            stopped.would.to_string(),
            money(&stopped.tally),
            example.unwrap_or_default(),
        ]
    });
    text += &section("By rule or limit:", table(rules));
    let routes = report.routes.iter();
    text += &section(
        "Routes that no tool has (`--draft` prints tools for them):",
        table(routes.map(|(route, seen)| [format!("  {route}"), count(seen.calls, "call")])),
    );
    let arguments = report.arguments.iter();
    text += &section(
        "What a tool would have refused (`extend` adds arguments, and an agent's `tools` adds tools):",
        table(arguments.map(|(why, tally)| [format!("  {}", money(tally)), why.clone()])),
    );
    text
}

fn section(heading: &str, rows: String) -> String {
    if rows.is_empty() {
        return rows;
    }
    format!("\n{heading}\n{rows}")
}

/// What agents sent is written as JSON, which is YAML too, so that it stays text.
fn draft(report: &ObservedReport, policy: &Policy) -> String {
    let mut text = String::new();
    let mut names: BTreeSet<_> = policy.tools.keys().cloned().collect();
    for seen in report.routes.values() {
        let route = format!("{} {}", seen.method, seen.path);
        let Ok(parsed) = route.parse::<Route>() else {
            text += &format!("\n  # No tool can have the route {}.\n", json!(route));
            continue;
        };
        if has_tool(policy, seen, &parsed) {
            continue;
        }
        let mut name = tool_name(seen);
        if !names.insert(name.clone()) {
            // The text only grows, so its length is a suffix that no other tool has.
            name += &format!("_{}", text.len());
        }
        text += &format!("\n  {name}:\n{}", tool_keys(seen, &route));
    }
    let empty = if names.len() == policy.tools.len() {
        " {}\n"
    } else {
        ""
    };
    format!("{DRAFT_HEADING}{empty}{text}")
}

/// Whether the files have gained a tool for the route since it was seen.
fn has_tool(policy: &Policy, seen: &UnknownRoute, route: &Route) -> bool {
    policy.tools.values().any(|tool| {
        let label = tool.graphql.as_ref().map(|graphql| graphql.label());
        let fits = |own: &Route| {
            if label.is_some() {
                own.overlaps(route)
            } else {
                own.same_shape(route)
            }
        };
        tool.upstream.name == seen.upstream && label == seen.graphql && tool.routes.iter().any(fits)
    })
}

fn tool_name(seen: &UnknownRoute) -> String {
    let route = format!("{} {}", seen.method.to_lowercase(), seen.path);
    let described = format!(
        "{} {}",
        seen.upstream,
        seen.graphql.as_ref().unwrap_or(&route)
    );
    let words = described.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words
        .filter(|word| !word.is_empty() && *word != "path")
        .collect();
    words.join("_").chars().take(MAX_NAME_CHARS).collect()
}

fn tool_keys(seen: &UnknownRoute, route: &str) -> String {
    let mut text = format!("    # Seen in {}.\n", count(seen.calls, "call"));
    text += &format!(
        "    upstream: {}\n    route: {}\n",
        json!(seen.upstream),
        json!(route)
    );
    let mut is_write = !matches!(seen.method.as_str(), "GET" | "HEAD");
    if let Some((kind, field)) = seen
        .graphql
        .as_ref()
        .and_then(|label| label.split_once(' '))
    {
        is_write = kind != "query";
        text += &format!("    graphql: {}\n", json!({ kind: field }));
    }
    if seen.is_form {
        text += "    body: form\n";
    }
    text += &format!("    args: {}\n", seen.args);
    if is_write {
        text += "    # If it moves money, give it an `action` and a `subject`, and say where its amount is. If not, remove this.\n    amount: unknown\n";
    } else {
        text += "    # With `action: read`, your rules for that action would cover it.\n";
    }
    text
}
