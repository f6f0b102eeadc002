//! `reconcile`. It exits with 1 if anything needs a person.

use std::sync::Arc;

use super::{
    Context, Done,
    output::{count, table},
};
use crate::{
    domain::{time::Time, wire::json},
    gateway::{
        jobs::settlement::reconcile::{self, Finding},
        live_config::LiveConfig,
    },
    policy::{Policy, yaml::suggest},
    store::Opening,
};

#[derive(clap::Args)]
pub struct Options {
    upstream: String,
    /// A date or a time, such as 2026-01-31. The default is seven days ago
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
}

pub async fn run(
    context: &Context,
    Options {
        upstream: name,
        since,
    }: Options,
) -> Done {
    let mut config = context.load()?;
    crate::system::net::use_egress(config.fixed.egress.as_ref());
    let policy = Policy::load(&config).map_err(|problems| problems.render())?;
    let unknown = format!(
        "there is no upstream `{name}`; {}",
        suggest(&name, config.upstreams.keys())
    );
    config.upstreams.retain(|other, _| *other == name);
    let store = context.store(Opening::Existing).await?;
    let live = LiveConfig::new(
        config,
        Arc::new(policy),
        &store.secrets().await?,
        &store.vault().tagger,
        None,
        Time::now(),
    )?;

    store.set_surroundings(live.surroundings());
    let since = since.unwrap_or(Time::now() - reconcile::USUAL_PERIOD);
    let found = reconcile::run(
        &store,
        &live,
        live.upstreams.get(&name).ok_or(unknown)?,
        since,
    )
    .await;
    let found = found.map_err(|why| format!("`{name}` was not reconciled: {why}"))?;
    let mut text = format!(
        "Since {since}, {name} lists {}; {} passed through the gateway.\n",
        count(found.listed, "refund"),
        found.matched
    );
    text.extend(
        found
            .resolved
            .iter()
            .map(|id| format!("{id} was unknown, and is now succeeded.\n")),
    );
    let row = |Finding {
                   kind,
                   provider_id,
                   call,
                   amount,
                   message,
               }: &Finding| {
        let [call, amount] = [
            call.map(|id| id.to_string()),
            amount.map(|amount| amount.to_string()),
        ]
        .map(Option::unwrap_or_default);
        [
            json::write(kind).replace('"', ""),
            provider_id.clone().unwrap_or_default(),
            call,
            amount,
            message.clone(),
        ]
    };
    context.show(&found, text + &table(found.findings.iter().map(row)))?;
    match found.findings.len() {
        0 => Ok(()),
        findings => Err(format!("{} for a person to look at", count(findings, "finding")).into()),
    }
}
