//! The tools for writing policy.

mod bypass;
mod coverage;
mod draft;
mod explain;
mod history;
mod openapi;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use clap::Subcommand;
use serde_json::json;

use super::{
    Context, Done,
    output::{self, count},
};
use crate::{
    domain::time::Time,
    policy::{
        Policy,
        config::{Config, file::ConfigFile},
        file::PolicyFile,
        simulate::{Simulation, differences},
        yaml::Problems,
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// Read the policy files in this folder, rather than the configured one
    #[arg(long, global = true, value_name = "DIR")]
    policies: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the configuration and the policy files
    Check,
    /// Run the files' tests offline, and name the rules that none reached
    Test {
        /// Fail if a rule or a limit was not reached
        #[arg(long)]
        strict: bool,
    },
    /// Trace a stored or made-up call through facts, rules, limits and requirements
    Explain(explain::Options),
    /// Replay stored calls under a proposed policy, limits included
    #[command(
        after_help = "Example:\n  cp -r policies proposed   # then edit proposed/\n  tillkeeper policy backtest --policies proposed --since 2026-01-01"
    )]
    Backtest(Period),
    /// Compare policy with an OpenAPI file, or look for ways around the gateway in source code
    Coverage(coverage::Options),
    /// Report what the shadow rules would have done
    Shadow(Period),
    /// Print the JSON Schema that gives editors completion
    Schema {
        #[arg(value_parser = ["policy", "config"], default_value = "policy")]
        of: String,
    },
}

#[derive(clap::Args)]
struct Period {
    /// A date or a time, such as 2026-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
}

pub fn schemas() -> impl Iterator<Item = (&'static str, String)> {
    [
        ("policy", schemars::schema_for!(PolicyFile)),
        ("config", schemars::schema_for!(ConfigFile)),
    ]
    .into_iter()
    .map(|(name, schema)| (name, format!("{:#}\n", schema.to_value())))
}

fn load(context: &Context, folder: Option<PathBuf>) -> Result<(Config, Arc<Policy>), Problems> {
    let mut config = Config::load(&context.config)?;
    config.policies = folder.unwrap_or(config.policies);
    Policy::load(&config).map(|policy| (config, Arc::new(policy)))
}

pub async fn run(context: &Context, Options { policies, command }: Options) -> Done {
    if let Command::Schema { of } = &command {
        return schemas()
            .filter(|(name, _)| name == of)
            .try_for_each(|(_, schema)| output::print(&schema));
    }
    let proposed = policies.is_some();
    let (config, policy) = match load(context, policies) {
        Ok(loaded) => loaded,
        Err(problems) if context.json => {
            context.show(&json!({ "ok": false, "problems": problems }), "")?;
            return Err("the files have problems".into());
        }
        Err(problems) => return Err(problems.render().into()),
    };
    match command {
        Command::Check | Command::Schema { .. } => check(context, &config, &policy),
        Command::Test { strict } => test(context, &config, &policy, strict),
        Command::Explain(options) => {
            explain::run(context, &config, policy, proposed, options).await
        }
        Command::Backtest(period) => history::backtest(context, &config, policy, period).await,
        Command::Coverage(options) => coverage::run(context, &config, &policy, options),
        Command::Shadow(period) => history::shadow(context, &config, &policy, period).await,
    }
}

fn check(context: &Context, config: &Config, policy: &Policy) -> Done {
    let warnings = policy.warnings(config);
    let sizes = [
        (policy.tools.len(), "tool"),
        (policy.rules.len(), "rule"),
        (policy.limits.len(), "limit"),
        (policy.tests.len(), "test"),
    ];
    let listed: String = warnings
        .iter()
        .map(|warning| format!("warning: {warning}\n"))
        .collect();
    let data = json!({
        "ok": true, "hash": policy.hash, "problems": [], "warnings": warnings,
        "tools": policy.tools.len(), "rules": policy.rules.len(), "limits": policy.limits.len(), "tests": policy.tests.len(),
    });
    context.show(
        &data,
        format!(
            "{listed}The files are valid: {}.",
            sizes.map(|(size, noun)| count(size, noun)).join(", ")
        ),
    )
}

fn test(context: &Context, config: &Config, policy: &Arc<Policy>, strict: bool) -> Done {
    let causes = policy
        .rules
        .iter()
        .map(|rule| &rule.cause)
        .chain(policy.limits.iter().map(|limit| &limit.cause));
    let mut unreached: BTreeSet<_> = causes.map(|cause| cause.name.clone()).collect();
    let (mut text, mut results, mut failed) = (String::new(), Vec::new(), 0);
    for test in &policy.tests {
        let problems = Simulation::new(config, policy.clone())
            .play(test, Time::now())
            .map_or_else(
                |why| vec![why.to_string()],
                |result| {
                    for name in result.iter().flat_map(|judged| judged.reached()) {
                        unreached.remove(&name);
                    }
                    differences(&test.expect, &result)
                },
            );
        if problems.is_empty() {
            text += &format!("ok    {}\n", test.name);
        } else {
            failed += 1;
            text += &format!(
                "FAIL  {} ({})\n      {}\n",
                test.name,
                test.name.place,
                problems.join("\n      ")
            );
        }
        results.push(json!({ "name": test.name.value, "place": test.name.place.to_string(), "passed": problems.is_empty(), "problems": problems }));
    }
    let passed = results.len() - failed;
    text += &if results.is_empty() {
        "The files have no `tests`.\n".into()
    } else {
        format!("\n{passed} passed, {failed} failed.\n")
    };
    text.extend(
        policy
            .warnings(config)
            .iter()
            .map(|warning| format!("warning: {warning}\n")),
    );
    if !unreached.is_empty() {
        text += &format!(
            "No test reached: {}",
            unreached.iter().cloned().collect::<Vec<_>>().join(", ")
        );
    }
    context.show(
        &json!({ "passed": passed, "failed": failed, "tests": results, "unreached": unreached }),
        text,
    )?;
    match failed {
        0 if strict && !unreached.is_empty() => {
            Err("with --strict, every rule and limit needs a test that reaches it".into())
        }
        0 => Ok(()),
        _ => Err(format!(
            "{} failed; `policy explain --test NAME` traces one",
            count(failed, "test")
        )
        .into()),
    }
}
