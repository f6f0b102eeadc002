//! A seeded simulation of agents, approvers, admins and a provider around the real binary and the real store.
//!
//! `steps.rs` makes a history, `world.rs` plays it, and `judge.rs` reads only the provider's books and what each party
//! was told. A history that fails is cut down to a short one and printed. `docs/testing.md` has the settings.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod judge;
mod provider;
mod replica;
mod steps;
mod world;

use std::{collections::BTreeMap, ops::Range, path::PathBuf, time::Instant};

use provider::Provider;
use steps::Step;
use world::{Played, World};

/// How many histories are played to shorten one that fails.
const MAX_SHRINKS: usize = 400;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(format!("TILLKEEPER_TEST_{name}")).map_or(usual, |text| text.parse().unwrap())
}

struct Simulation {
    provider: Provider,
    /// The binary that histories begin on, if they begin before the upgrade.
    first_release: Option<PathBuf>,
    /// Whether the provider asks for pauses, limits are slow to count, and admins resolve in bulk.
    has_trouble: bool,
    /// Whether holds have stages, and people delegate.
    has_people: bool,
}

impl Simulation {
    fn play(&self, steps: &[Step]) -> Played {
        World::new(&self.provider, self.first_release.clone(), self.has_trouble).play(steps)
    }

    /// With `is_doubled`, the history is played again without the edits that keep the meaning, and must go the same way.
    fn check(&self, steps: &[Step], is_doubled: bool) -> Played {
        let mut played = self.play(steps);
        if played.fault.is_some() || !is_doubled {
            return played;
        }
        let unedited: Vec<_> = steps.iter().map(Step::without_rewording).collect();
        let plain = self.play(&unedited);
        let mut pairs = played.verdicts.iter().zip(&plain.verdicts);
        if let Some(index) = pairs.position(|(ours, theirs)| ours != theirs) {
            played.verdicts.truncate(index + 1);
            let without = &plain.verdicts[index];
            played.fault = Some(format!(
                "an edit changed a verdict: without the edits, it is `{without}`"
            ));
        }
        played
    }

    /// Drops steps for as long as the same kind of fault remains.
    fn shorten(&self, mut steps: Vec<Step>, mut played: Played) -> (Vec<Step>, Played) {
        let kind = |played: &Played| Some(played.fault.as_ref()?.split(':').next()?.to_owned());
        let wanted = kind(&played);
        let is_doubled = wanted.as_deref() == Some("an edit changed a verdict");
        steps.truncate(played.verdicts.len());
        let mut chunk = steps.len().div_ceil(2);
        let mut start = 0;
        for _ in 0..MAX_SHRINKS {
            if start >= steps.len() {
                if chunk == 1 {
                    break;
                }
                chunk = chunk.div_ceil(2);
                start = 0;
            }
            let mut fewer = steps.clone();
            fewer.drain(start..(start + chunk).min(steps.len()));
            let again = self.check(&fewer, is_doubled);
            if kind(&again) == wanted {
                fewer.truncate(again.verdicts.len());
                steps = fewer;
                played = again;
            } else {
                start += chunk;
            }
        }
        (steps, played)
    }

    /// Plays one history for each seed, and returns how often each thing happened.
    fn run(&self, seeds: Range<u64>) -> BTreeMap<String, u64> {
        let length = setting("STEPS", 250) as usize;
        let doubled_every = setting("DOUBLED_EVERY", 2);
        let began = Instant::now();
        let mut tally = BTreeMap::new();
        for seed in seeds {
            let mut steps = steps::history(seed, length, self.first_release.is_some());
            if self.has_trouble {
                steps::add_trouble(&mut steps, seed);
            }
            if self.has_people {
                steps::add_people(&mut steps, seed);
            }
            let is_doubled = seed % doubled_every == 0;
            if is_doubled {
                steps.iter_mut().for_each(Step::jump_only_ahead);
            }
            let played = self.check(&steps, is_doubled);
            if played.fault.is_some() {
                let (steps, played) = self.shorten(steps, played);
                let lines = steps.iter().zip(&played.verdicts);
                let history: String = lines
                    .map(|(step, verdict)| format!("  {step:?}\n      {verdict}\n"))
                    .collect();
                panic!(
                    "{}\n{history}Repeat it with TILLKEEPER_TEST_SEED={seed} TILLKEEPER_TEST_HISTORIES=1 TILLKEEPER_TEST_STEPS={length} TILLKEEPER_TEST_DOUBLED_EVERY={doubled_every}",
                    played.fault.unwrap()
                );
            }
            let own = [
                ("histories", 1),
                ("histories played twice", is_doubled.into()),
                ("steps", steps.len() as u64),
            ];
            for (what, count) in played
                .tally
                .into_iter()
                .chain(own.map(|(what, count)| (what.into(), count)))
            {
                *tally.entry(what).or_default() += count;
            }
        }
        println!("{tally:#?}\nin {} s", began.elapsed().as_secs());
        tally
    }
}

fn seeds(usual_count: u64) -> Range<u64> {
    let first = setting("SEED", 1);
    first..first + setting("HISTORIES", usual_count)
}

#[test]
fn nothing_is_paid_twice_and_nobody_is_misled_whatever_is_edited() {
    let simulation = Simulation {
        provider: Provider::start(),
        first_release: None,
        has_trouble: false,
        has_people: false,
    };
    let tally = simulation.run(seeds(8));
    // A history in which nothing was paid or stopped would pass too.
    for what in [
        "payments",
        "told duplicate",
        "told approval_required",
        "edits",
        "called back succeeded",
        "callbacks refused",
    ] {
        assert!(
            tally["histories"] == 1 || tally.contains_key(what),
            "no {what}"
        );
    }
}

#[test]
fn the_same_holds_in_trouble_and_no_pause_is_broken() {
    let simulation = Simulation {
        provider: Provider::start(),
        first_release: None,
        has_trouble: true,
        has_people: false,
    };
    let tally = simulation.run(seeds(4));
    for what in ["payments", "pauses", "resolved in bulk"] {
        assert!(
            tally["histories"] == 1 || tally.contains_key(what),
            "no {what}"
        );
    }
}

#[test]
fn the_same_holds_with_stages_escalation_and_delegates() {
    let simulation = Simulation {
        provider: Provider::start(),
        first_release: None,
        has_trouble: false,
        has_people: true,
    };
    let tally = simulation.run(seeds(4));
    for what in [
        "payments",
        "signed by cover",
        "signed by manager",
        "signed out of turn",
        "signatures checked offline",
    ] {
        assert!(
            tally["histories"] == 1 || tally.contains_key(what),
            "no {what}"
        );
    }
}

#[test]
#[ignore = "it needs TILLKEEPER_TEST_FIRST_RELEASE, a debug build of commit 08f1fbe; .ci/run runs it"]
fn the_same_holds_of_a_store_that_the_first_release_began() {
    let binary = std::env::var_os("TILLKEEPER_TEST_FIRST_RELEASE");
    let simulation = Simulation {
        provider: Provider::start(),
        first_release: Some(binary.expect("set TILLKEEPER_TEST_FIRST_RELEASE").into()),
        has_trouble: false,
        has_people: false,
    };
    assert!(simulation.run(seeds(3)).contains_key("upgrades"));
}
