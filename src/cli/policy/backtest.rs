//! `policy backtest`: replays the store's calls, an export's, or a provider's own refunds.

mod export;
mod markdown;
mod provider;
mod text;

use std::{path::PathBuf, sync::Arc};

use serde::Serialize;

use super::Period;
use crate::{
    cli::{Context, Done, output},
    domain::time::Time,
    policy::{
        Policy,
        config::Config,
        exposure::Exposure,
        simulate::{
            Simulation,
            backtest::{Backtest, Findings},
        },
    },
    store::{CallFilter, Opening, Store},
};

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    period: Period,
    /// Read the calls from what `audit export` wrote, with no store or key, and print Markdown
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    /// Replay this upstream's own refunds, by reads alone. The default period is the last 90 days
    #[arg(long, value_name = "UPSTREAM", conflicts_with = "export")]
    provider: Option<String>,
    /// Print Markdown with only totals and ids, for a pull request
    #[arg(long)]
    markdown: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    findings: Findings,
    exposure: Exposures,
    /// Set for a provider's own refunds.
    #[serde(flatten)]
    provider: Option<provider::Notes>,
}

#[derive(Serialize)]
struct Exposures {
    /// `None` if no policy is in force, or that one does not fit today's configuration.
    before: Option<Exposure>,
    after: Exposure,
    /// Action, span, before and after, for people.
    #[serde(skip)]
    rows: Vec<[String; 4]>,
    /// A sentence for each agent that is only observed. Both sides have today's configuration, so neither shows that.
    #[serde(skip)]
    observations: Vec<String>,
}

impl Exposures {
    fn new(config: &Config, in_force: Option<&Policy>, proposed: &Policy) -> Self {
        let now = Time::now();
        let before = in_force.map(|policy| policy.exposure(config, now));
        let after = proposed.exposure(config, now);
        let rows =
            super::exposure::before_and_after(in_force.zip(before.as_ref()), (proposed, &after));
        Self {
            before,
            after,
            rows,
            observations: config.observations(now),
        }
    }
}

pub async fn run(
    context: &Context,
    config: &Config,
    policy: Arc<Policy>,
    options: Options,
) -> Done {
    let period = options.period;
    let report = match (&options.export, &options.provider) {
        (Some(folder), _) => export::replay(config, policy, folder, &period)?,
        (None, Some(upstream)) => provider::replay(config, upstream, &period).await?,
        (None, None) => replay_store(config, &period).await?,
    };
    if options.markdown || options.export.is_some() {
        return context.show(&report, markdown::describe(&report));
    }
    context.show(&report, text::describe(&report))
}

async fn replay_store(config: &Config, period: &Period) -> Done<Report> {
    let store = Store::open(config, Opening::Existing).await?;
    let proposed = super::load_for(config, &store).await?;
    let in_force = store.policy_before(&proposed, config).await?.map(Arc::new);
    let exposure = Exposures::new(config, in_force.as_deref(), &proposed);
    let mut backtest = Backtest::new(
        Simulation::new(config, proposed),
        in_force.map(|policy| Simulation::new(config, policy)),
        period.since.unwrap_or_default(),
    );
    replay_calls(&store, &mut backtest, period.until).await?;
    Ok(Report {
        findings: backtest.finish()?,
        exposure,
        provider: None,
    })
}

async fn replay_calls(store: &Store, backtest: &mut Backtest<'_>, until: Option<Time>) -> Done {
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
