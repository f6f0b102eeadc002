//! The tools for writing policy.

mod backtest;
mod bypass;
mod coverage;
mod draft;
mod explain;
mod exposure;
mod observed;
mod openapi;
mod pack_tests;
mod shadow;
mod test;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use clap::Subcommand;
use schemars::{
    Schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value as Json, json};

use super::{
    Context, Done,
    output::{self, count},
};
use crate::{
    domain::{audit::Line, time::Time},
    policy::{
        Policy,
        config::{Config, file::ConfigFile, pack::file::PackFile},
        file::PolicyFile,
        yaml::Problems,
    },
    store::{Opening, RecordFilter, Store},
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
        /// Run only this pack's own tests, with no configuration: a built-in name, or ./FOLDER
        #[arg(long, value_name = "PACK", conflicts_with = "strict")]
        pack: Option<String>,
    },
    /// Trace a stored or made-up call through facts, rules, limits and requirements
    Explain(explain::Options),
    /// Replay past calls under a proposed policy, limits included
    #[command(
        after_help = "Examples:\n  cp -r policies proposed   # then edit proposed/\n  tillkeeper policy backtest --policies proposed --since 2026-01-01\n  \
            tillkeeper policy backtest --export export > review.md\n  tillkeeper policy backtest --provider stripe"
    )]
    Backtest(backtest::Options),
    /// Say how much can leave with nobody asked: for a call, a payment, a customer and a day
    Exposure(exposure::Options),
    /// Report what would have been held, denied or unknown while agents were only observed
    Observed(observed::Options),
    /// Compare policy with an OpenAPI file, or look for ways around the gateway in source code
    Coverage(coverage::Options),
    /// Report what shadow rules and limits would have done
    Shadow(Period),
    /// Print the JSON Schema that gives editors completion
    Schema {
        #[arg(value_parser = ["policy", "config", "pack"], default_value = "policy")]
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

/// The JSON Schemas of policy files, the configuration and `pack.yaml`, each with its name.
pub fn schemas() -> impl Iterator<Item = (&'static str, String)> {
    let mut policy = schemars::schema_for!(PolicyFile);
    RecursiveTransform(admit_variables).transform(&mut policy);
    [
        ("policy", policy),
        ("config", schemars::schema_for!(ConfigFile)),
        ("pack", schemars::schema_for!(PackFile)),
    ]
    .into_iter()
    .map(|(name, schema)| (name, format!("{:#}\n", schema.to_value())))
}

/// Any value of a policy file may be a `${name}`, which an editor must not mark as a mistake.
fn admit_variables(schema: &mut Schema) {
    let properties = schema.get_mut("properties").and_then(Json::as_object_mut);
    for property in properties.into_iter().flat_map(|all| all.values_mut()) {
        let Some(own) = property.as_object_mut() else {
            continue;
        };
        let takes_text = match own.get("type") {
            Some(Json::Array(types)) => types.contains(&"string".into()),
            other => other.is_some_and(|one| one == "string"),
        };
        if takes_text {
            continue;
        }
        let description = own.remove("description");
        let variable = json!({ "type": "string", "pattern": r"^\$\{\w+\}$" });
        *property = json!({ "anyOf": [property.take(), variable] });
        if let Some(description) = description {
            property["description"] = description;
        }
    }
}

fn load(context: &Context, folder: Option<PathBuf>) -> Result<(Config, Arc<Policy>), Problems> {
    let mut config = Config::load(&context.config)?;
    config.check_dates(Time::now())?;
    if let Some(folder) = folder {
        config.policies = folder;
    }
    let policy = Policy::load(&config)?;
    Ok((config, Arc::new(policy)))
}

/// The policy as a server on this store would have it, so that stored calls are known across renames.
async fn load_for(config: &Config, store: &Store) -> Done<Arc<Policy>> {
    let policy = Policy::load_with(config, &store.memory().await?);
    Ok(Arc::new(policy.map_err(|problems| problems.render())?))
}

/// Hands `take` each record of the period whose line has this field.
async fn records_with(
    config: &Config,
    period: &Period,
    field: &str,
    with_details: bool,
    mut take: impl FnMut(&Line, Option<&str>),
) -> Done {
    const PAGE: usize = 1000;
    let store = Store::open(config, Opening::Existing).await?;
    let key = format!("\"{field}\":");
    let mut filter = RecordFilter {
        since: period.since,
        until: period.until,
        limit: PAGE,
        with_details,
        ..RecordFilter::default()
    };
    loop {
        let page = store.records(&filter).await?;
        for record in &page {
            if let Some(line) = record.line.as_ref().filter(|line| line.contains(&key)) {
                take(&serde_json::from_str(line)?, record.details.as_deref());
            }
        }
        let Some(last) = page.last() else {
            return Ok(());
        };
        filter.after = Some(last.index);
    }
}

pub async fn run(context: &Context, Options { policies, command }: Options) -> Done {
    if let Command::Schema { of } = &command {
        let (_, schema) = schemas()
            .find(|(name, _)| name == of)
            .ok_or_else(|| format!("there is no schema `{of}`"))?;
        return output::print(&schema);
    }
    if let Command::Test {
        pack: Some(pack), ..
    } = &command
    {
        return test::run_pack(context, pack);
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
        Command::Test { strict, .. } => test::run(context, &config, &policy, strict),
        Command::Explain(options) => {
            explain::run(context, &config, policy, proposed, options).await
        }
        Command::Backtest(options) => backtest::run(context, &config, policy, options).await,
        Command::Exposure(options) => exposure::run(context, &config, &policy, &options),
        Command::Observed(options) => observed::run(context, &config, &policy, options).await,
        Command::Coverage(options) => coverage::run(context, &config, &policy, options),
        Command::Shadow(period) => shadow::run(context, &config, &policy, period).await,
    }
}

fn check(context: &Context, config: &Config, policy: &Policy) -> Done {
    let now = Time::now();
    let mut warnings = policy.warnings(config);
    warnings.extend(config.observations(now));
    warnings.extend(config.ended_observations(now));
    let exposure = policy.exposure(config, now);
    let globals = &policy.globals;
    let lists: BTreeMap<_, _> = globals
        .lists
        .iter()
        .map(|(name, list)| (name, list.size()))
        .collect();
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
        "vars": globals.vars, "lists": lists, "exposure": exposure,
        "tools": policy.tools.len(), "rules": policy.rules.len(), "limits": policy.limits.len(), "tests": policy.tests.len(),
    });
    let mut text = format!(
        "{listed}The files are valid: {}.\n",
        sizes.map(|(size, noun)| count(size, noun)).join(", ")
    );
    for (name, size) in &lists {
        text += &format!("The list `{name}` has {}.\n", count(*size, "id"));
    }
    if let Some(rates) = &globals.rates {
        text += &format!("The rates say that {rates}.\n");
    }
    for (name, value) in &config.vars {
        text += &format!("The configuration sets `{name}` to {value}.\n");
    }
    text += &exposure::describe(config, policy, &exposure);
    context.show(&data, text)
}
