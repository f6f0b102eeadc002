//! A backtest over a provider's own refunds, for a gateway that no agent has used yet.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{Exposures, Period, Report};
use crate::{
    cli::{
        Done,
        output::{self, count},
    },
    domain::time::Time,
    gateway::live_config::LiveConfig,
    policy::{
        config::Config,
        simulate::{Simulation, backtest::Backtest},
        yaml::suggest,
    },
    store::{Opening, Store},
    system::net,
};

const USUAL_PERIOD: Duration = Duration::from_secs(90 * 86_400);

/// What such a replay cannot know.
#[derive(Serialize)]
pub(super) struct Notes {
    upstream: String,
    since: Time,
    /// Refunds that failed at the provider, and were left out.
    failed: u64,
    /// What policy read as it is today, and not as it was on the day of each refund.
    todays_facts: BTreeSet<String>,
    /// The value to which the refunds made since were added back.
    restored: Option<String>,
}

impl Notes {
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = vec![format!(
            "These are the refunds that {} has made since {}, as if an agent had asked for each. Nothing was sent, and limits start empty.",
            self.upstream,
            self.since.date()
        )];
        if self.failed > 0 {
            sentences.push(format!(
                "Left out: {} that failed.",
                count(self.failed, "refund")
            ));
        }
        if !self.todays_facts.is_empty() {
            let facts: Vec<_> = self
                .todays_facts
                .iter()
                .map(|path| format!("`{path}`"))
                .collect();
            sentences.push(format!(
                "These facts are today's, not that day's: {}.",
                facts.join(", ")
            ));
        }
        if let Some(value) = &self.restored {
            sentences.push(format!(
                "`values.{value}` is that day's: the refunds made since were added back."
            ));
        }
        sentences
    }
}

pub(super) async fn replay(config: &Config, name: &str, period: &Period) -> Done<Report> {
    if !config.upstreams.contains_key(name) {
        let help = suggest(name, config.upstreams.keys());
        return Err(format!("there is no upstream `{name}`; {help}").into());
    }
    net::use_egress(config.fixed.egress.as_ref());
    // The store has the provider's key, unless that is under `secrets`.
    let store = Store::open(config, Opening::Create).await?;
    let policy = crate::cli::policy::load_for(config, &store).await?;
    let vault = store.vault();
    let now = Time::now();
    let secrets = store.secrets().await?;
    let live = LiveConfig::new(
        config.clone(),
        policy.clone(),
        &secrets,
        &vault.tagger,
        None,
        now,
    )?;
    let upstream = live.upstreams.get(name).ok_or("the upstream is gone")?;

    let failed = |error| format!("the refunds of `{name}` were not replayed: {error}");
    let since = period.since.unwrap_or(now - USUAL_PERIOD);
    let listed = live
        .past_refunds(upstream, since, period.until)
        .await
        .map_err(failed)?;
    let mut backtest = Backtest::new(
        Simulation::new(config, policy.clone()),
        None,
        Time::default(),
    );
    let progress = output::progress(listed.refunds.len() as u64);
    let replayed = listed.replay(&mut backtest, &vault.tagger, || progress.inc(1));
    let todays_facts = replayed.await.map_err(failed)?;

    let pack = upstream.config.pack.as_ref();
    let how = pack.and_then(|pack| pack.past_refunds.as_ref());
    Ok(Report {
        findings: backtest.finish()?,
        exposure: Exposures::new(config, None, &policy),
        provider: Some(Notes {
            upstream: name.into(),
            since,
            failed: listed.failed,
            todays_facts,
            restored: how.and_then(|how| how.refundable.clone()),
        }),
    })
}
