//! An agent's `observe`: for a while, its calls are sent whatever rules and limits say.

use std::time::Duration;

use super::{
    Agent, Config,
    file::{ConfigFile, ObserveFile},
};
use crate::{
    domain::time::Time,
    policy::yaml::{Place, Problems, suggest},
};

const MAX_AHEAD: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub struct Observation {
    /// 00:00 UTC on the date that the file gives.
    pub until: Time,
    pub upstreams: Vec<String>,
    place: Place,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a date; write one such as `2026-01-31`, on which observing ends at 00:00 UTC"
)]
pub(super) struct NotADate(String);

pub(super) fn parse_date(text: &str) -> Result<Time, NotADate> {
    let midnight = format!("{text}T00:00:00Z");
    midnight.parse().map_err(|_| NotADate(text.into()))
}

impl Observation {
    pub(super) fn new(
        file: &ObserveFile,
        config: &ConfigFile,
        problems: &mut Problems,
    ) -> Option<Self> {
        if file.upstreams.items.is_empty() {
            let problem = file.upstreams.place.problem("this names no upstream");
            problems.add(problem.help("name one, or remove `observe`"));
        }
        for name in &file.upstreams.items {
            if !config.upstreams.contains_key(name) {
                let problem = name.problem(format!("`{name}` is not under `upstreams`"));
                let known = config.upstreams.keys().map(|known| known.as_str());
                problems.add(problem.help(suggest(name, known)));
            }
        }
        Some(Self {
            until: problems.read(&file.until, parse_date)?,
            upstreams: file.upstreams.texts(),
            place: file.until.place.clone(),
        })
    }
}

impl Agent {
    /// The upstreams at which it is only observed now.
    pub fn observed_at(&self, now: Time) -> &[String] {
        match &self.observe {
            // A clock that is far behind must not bring an old observation back.
            Some(own) if now < own.until && own.until <= now + MAX_AHEAD => &own.upstreams,
            _ => &[],
        }
    }

    pub fn is_observed_at(&self, upstream: &str, now: Time) -> bool {
        self.observed_at(now).iter().any(|name| name == upstream)
    }
}

impl Config {
    /// The check that needs today's date.
    pub fn check_dates(&self, now: Time) -> Result<(), Problems> {
        let mut problems = Problems::default();
        let agents = self.directory.agents.values();
        for observation in agents.flat_map(|agent| &agent.observe) {
            if observation.until > now + MAX_AHEAD {
                let problem = observation.place.problem("this is more than 30 days ahead");
                let last = (now + MAX_AHEAD).date();
                problems.add(problem.help(format!("write {last} or an earlier date")));
            }
        }
        problems.finish(())
    }

    /// A sentence for each `observe` whose date has passed. Its year may be a slip.
    pub fn ended_observations(&self, now: Time) -> Vec<String> {
        let mut sentences = Vec::new();
        for agent in self.directory.agents.values() {
            if let Some(observation) = agent.observe.as_ref().filter(|own| own.until <= now) {
                sentences.push(format!(
                    "the `observe` of {} ended on {}, so policy is enforced; remove it, or give a later date",
                    agent.name,
                    observation.until.date()
                ));
            }
        }
        sentences
    }

    /// A sentence for each agent that is only observed now.
    pub fn observations(&self, now: Time) -> Vec<String> {
        let mut sentences = Vec::new();
        for agent in self.directory.agents.values() {
            let upstreams = agent.observed_at(now);
            if let Some(observation) = &agent.observe
                && !upstreams.is_empty()
            {
                sentences.push(format!(
                    "{} is only observed until {} 00:00 UTC: its calls to {} are sent whatever rules and limits say",
                    agent.name,
                    observation.until.date(),
                    upstreams.join(", ")
                ));
            }
        }
        sentences
    }
}
