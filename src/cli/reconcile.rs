//! `reconcile`. It exits with 1 if anything needs a person.

use super::{
    Context, Done, live_config,
    output::{count, table},
};
use crate::{
    domain::{
        audit::OPERATOR,
        books::{Finding, StoredFinding},
        time::Time,
    },
    gateway::{
        findings,
        jobs::settlement::reconcile::{self, Comparison},
        live_config::LiveConfig,
    },
    policy::yaml::suggest,
    store::Store,
};

#[derive(clap::Args)]
pub struct Options {
    upstream: String,
    /// A date or a time, such as 2026-01-31. The default is seven days ago
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Record that a finding is explained, and ask the provider nothing. Give the refund's id or the call's
    #[arg(
        long,
        value_name = "ID",
        requires = "comment",
        conflicts_with = "since"
    )]
    acknowledge: Vec<String>,
    /// What explains it, and who says so
    #[arg(long, value_name = "WHY", requires = "acknowledge")]
    comment: Option<String>,
}

/// Reconciles one upstream now, and prints what was found.
pub async fn run(context: &Context, options: Options) -> Done {
    let name = options.upstream;
    let mut config = context.load()?;
    crate::system::net::use_egress(config.fixed.egress.as_ref());
    let (store, policy) = context.store_and_policy(&config).await?;
    if let Some(doubt) = policy.succession.refusal() {
        return Err(doubt.into());
    }
    let unknown = format!(
        "there is no upstream `{name}`; {}",
        suggest(&name, config.upstreams.keys())
    );
    config.upstreams.retain(|other, _| *other == name);
    let live = live_config(&store, config, policy).await?;
    let upstream = live.upstreams.get(&name).ok_or(unknown)?;
    if let Some(comment) = &options.comment {
        return acknowledge(context, &store, &live, &name, &options.acknowledge, comment).await;
    }

    let since = options
        .since
        .unwrap_or(Time::now() - reconcile::USUAL_PERIOD);
    let comparison = reconcile::run(&store, &live, upstream, since)
        .await
        .map_err(|error| format!("`{name}` was not reconciled: {error}"))?;
    context.show(&comparison, describe(&comparison, &name, since))?;
    match comparison.findings.len() {
        0 => Ok(()),
        findings => Err(format!(
            "{} for a person to look at; once one is explained, run `tillkeeper reconcile {name} --acknowledge ID --comment WHY`",
            count(findings, "finding")
        )
        .into()),
    }
}

async fn acknowledge(
    context: &Context,
    store: &Store,
    live: &LiveConfig,
    upstream: &str,
    ids: &[String],
    comment: &str,
) -> Done {
    store.require_books()?;
    let mut all = Vec::new();
    for id in ids {
        let named = findings::acknowledge(store, live, Some(upstream), id, OPERATOR, comment).await;
        all.extend(named.map_err(|refusal| refusal.message)?);
    }
    let text = format!("Acknowledged:\n{}", table(all.iter().map(acknowledged_row)));
    context.show(&serde_json::json!({ "acknowledged": all }), text)
}

fn describe(comparison: &Comparison, upstream: &str, since: Time) -> String {
    let mut text = format!(
        "Since {since}, {upstream} lists {}; {} passed through the gateway.\n",
        count(comparison.listed, "refund"),
        comparison.matched
    );
    if comparison.has_no_list {
        text = format!(
            "{upstream} has no list of refunds, so one that did not pass through the gateway would not show.\n"
        );
    }
    if comparison.followed > 0 {
        text += &format!(
            "{} checked for a late failure.\n",
            count(comparison.followed, "call")
        );
    }
    if comparison.not_followed > 0 {
        text += &format!(
            "{} that may yet fail could not be checked.\n",
            count(comparison.not_followed, "call")
        );
    }
    for id in &comparison.resolved {
        text += &format!("{id} was unknown, and is now succeeded.\n");
    }
    text += &table(comparison.findings.iter().map(row));
    if !comparison.acknowledged.is_empty() {
        text += "Acknowledged:\n";
        text += &table(comparison.acknowledged.iter().map(acknowledged_row));
    }
    text
}

/// It has the explanation in place of the message.
fn acknowledged_row(stored: &StoredFinding) -> [String; 5] {
    let mut cells = row(&stored.finding);
    if let Some(given) = &stored.acknowledged {
        cells[4] = format!("{}: {}", given.by, given.comment);
    }
    cells
}

fn row(finding: &Finding) -> [String; 5] {
    [
        finding.kind.to_string(),
        cell(finding.provider_id.as_ref()),
        cell(finding.call),
        cell(finding.amount),
        finding.message.clone(),
    ]
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}
