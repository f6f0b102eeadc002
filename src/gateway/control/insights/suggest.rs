//! Finds rules whose holds people nearly always approve, and a threshold that would spare them that.

use std::collections::BTreeMap;

use super::{Rate, Suggestion};
use crate::domain::money::{Amount, Currency, Money};

/// A rule is pointed out when this many of its holds went well, and people approved this share of all that ended.
const ENOUGH_DECISIONS: usize = 20;
const NEARLY_ALWAYS_PERCENT: u64 = 95;

/// The holds that have ended, by rule and currency.
#[derive(Default)]
pub(super) struct DecidedHolds(BTreeMap<(String, Currency), Vec<DecidedHold>>);

struct DecidedHold {
    amount_minor: i64,
    outcome: Outcome,
}

/// What people did with a hold, and what came of that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    /// It was rejected or cancelled, or it expired.
    NotApproved,
    /// It was approved, and then stopped, failed, came back or was disputed.
    WentWrong,
    WentWell,
}

impl DecidedHolds {
    pub fn add(&mut self, rule: &str, amount: Money, outcome: Outcome) {
        let holds = self.0.entry((rule.into(), amount.currency)).or_default();
        holds.push(DecidedHold {
            amount_minor: amount.minor,
            outcome,
        });
    }

    pub fn suggestions(self) -> Vec<Suggestion> {
        self.0
            .into_iter()
            .filter_map(|((rule, currency), holds)| suggest(rule, currency, &holds))
            .collect()
    }
}

fn suggest(rule: String, currency: Currency, holds: &[DecidedHold]) -> Option<Suggestion> {
    let mut approved = Rate::default();
    let mut smallest_bad = i64::MAX;
    for hold in holds {
        approved.add(hold.outcome != Outcome::NotApproved);
        if hold.outcome != Outcome::WentWell {
            smallest_bad = smallest_bad.min(hold.amount_minor);
        }
    }
    let safe_amounts: Vec<_> = holds
        .iter()
        .map(|hold| hold.amount_minor)
        .filter(|minor| *minor < smallest_bad)
        .collect();
    if safe_amounts.len() < ENOUGH_DECISIONS || approved.percent < NEARLY_ALWAYS_PERCENT {
        return None;
    }
    let minor = *safe_amounts.iter().max()?;
    Some(Suggestion {
        rule,
        approved,
        up_to: Amount::Exact(Money { minor, currency }),
        holds_saved: safe_amounts.len(),
    })
}
