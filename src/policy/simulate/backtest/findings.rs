//! What a backtest has found, in calls and money.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    domain::{
        call::{Call, CallId, Effect, Hold, Refusal, State},
        money::{Amount, Sums},
    },
    policy::{
        admit::required_today,
        simulate::{Simulated, SimulatedCall},
    },
};

/// How many changed calls, and how many waiting ones, are named.
const EXAMPLES: usize = 20;
const WAITING_NAMED: usize = 1000;

#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Tally {
    pub calls: u64,
    /// In minor units.
    pub amount: Sums,
}

impl Tally {
    pub fn add(&mut self, amount: Option<Amount>) {
        self.calls += 1;
        self.amount.add_amount(amount);
    }
}

/// What would have been different under the proposed policy.
#[derive(Default, Serialize)]
pub struct Findings {
    pub calls: u64,
    pub unchanged: u64,
    /// Of those, the ones to which an older policy gave another verdict than the one in force would.
    pub changed_earlier: u64,
    pub holds_before: u64,
    pub holds_after: u64,
    /// Allowed now, where it was held or denied.
    pub paid_unreviewed: Tally,
    pub of_which_rejected: Tally,
    pub of_which_denied: Tally,
    pub newly_held: Tally,
    pub newly_denied: Tally,
    pub of_which_paid: Tally,
    /// Approved and then denied before it was sent, where it would now be sent.
    pub paid_after_review: Tally,
    /// The calls that would be held or denied anew, by each rule or limit that would do that.
    pub by_rule: BTreeMap<String, Tally>,
    /// The currencies of calls that would be held or denied anew whatever their size.
    pub without_figure: BTreeSet<&'static str>,
    /// By reason.
    pub cannot_tell: BTreeMap<String, u64>,
    pub examples: Vec<Example>,
    pub waiting_affected: u64,
    pub waiting: Vec<Example>,
}

/// One call that would fare differently, and how.
#[derive(Serialize)]
pub struct Example {
    pub call: CallId,
    /// Set for a refund from the provider's own list, whose `call` is made up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    pub amount: Option<Amount>,
    pub change: String,
}

/// How a call stands without the proposal.
pub(super) struct Before<'a> {
    pub effect: Effect,
    /// `None` if it is not known whom it waits for.
    pub hold: Option<&'a Hold>,
    /// Another policy than the one in force judged it.
    pub is_older: bool,
    /// The proposal is not the cause of any difference from history.
    pub is_same: bool,
}

/// What policy said of a call when it came, whether or not that was enforced.
pub(super) fn first_effect(stored: &Call) -> Effect {
    match &stored.verdict.observed {
        Some(observed) => observed.would,
        None => stored.verdict.effect,
    }
}

impl Example {
    /// The id by which people can look it up.
    pub fn id(&self) -> String {
        self.provider_id
            .clone()
            .unwrap_or_else(|| self.call.to_string())
    }

    fn new(stored: &Call, amount: Option<Amount>, change: String) -> Self {
        let is_from_provider = stored.verdict.policy.is_empty();
        Self {
            call: stored.id,
            provider_id: if is_from_provider {
                stored.provider_id.clone()
            } else {
                None
            },
            amount,
            change,
        }
    }
}

impl Findings {
    /// What a reader should know beside the figures.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.changed_earlier > 0 {
            remarks.push(format!(
                "Earlier edits would have changed {} of them. That is left out, since the policy in force does the same.",
                self.changed_earlier
            ));
        }
        if !self.without_figure.is_empty() {
            remarks.push(format!(
                "Policy has no figure or rate for {}, so any such amount counts as too large. Add figures, or `rates`.",
                Vec::from_iter(self.without_figure.iter().copied()).join(", ")
            ));
        }
        remarks
    }

    /// Adds a call's arrival, and returns whether it gets the same verdict.
    pub(super) fn add(
        &mut self,
        stored: &Call,
        before: &Before<'_>,
        simulated: &Simulated,
    ) -> bool {
        self.calls += 1;
        let result = match simulated {
            Ok(result) => result,
            Err(why) => {
                self.add_unknown(stored, why.to_string());
                return false;
            }
        };
        let was = before.effect;
        let (replayed, by) = match result {
            Ok(judged) => (judged.call.verdict.effect, judged.call.rules()),
            Err(refusal) => (Effect::Deny, vec![refusal.code.to_string()]),
        };
        let now = if before.is_same { was } else { replayed };
        self.changed_earlier += u64::from(before.is_older && now != replayed);
        self.holds_before += u64::from(was == Effect::Hold);
        self.holds_after += u64::from(now == Effect::Hold);
        if stored.state().is_waiting()
            && now == replayed
            && let Some(change) = prospect(stored, before.hold, result, &by.join(", "))
        {
            self.add_waiting(stored, change);
        }
        if now == was {
            self.unchanged += 1;
            return true;
        }

        let amount = match result {
            Ok(judged) => judged.call.inputs.amount.or(stored.inputs.amount),
            Err(_) => stored.inputs.amount,
        };
        self.add_change(stored, was, now, amount, &by);
        if let Ok(judged) = result {
            self.without_figure.extend(currency_without_figure(judged));
        }
        let change = format!(
            "{was} ({}) becomes {now}, by {}",
            stored.state(),
            by.join(", ")
        );
        self.add_example(stored, amount, change);
        false
    }

    /// Adds what happens to an approved call that was counted as unchanged. `stops` are what would deny it now.
    pub(super) fn add_sending(&mut self, stored: &Call, stops: &[String]) {
        let amount = stored.inputs.amount;
        let change = match (stored.state() == State::Denied, stops.is_empty()) {
            (true, true) => {
                self.paid_after_review.add(amount);
                "approved and then denied becomes sent".into()
            }
            (false, false) => {
                self.add_change(stored, Effect::Hold, Effect::Deny, amount, stops);
                format!(
                    "approved ({}) becomes deny, by {}",
                    stored.state(),
                    stops.join(", ")
                )
            }
            _ => return,
        };
        self.unchanged -= 1;
        self.add_example(stored, amount, change);
    }

    fn add_change(
        &mut self,
        stored: &Call,
        was: Effect,
        now: Effect,
        amount: Option<Amount>,
        by: &[String],
    ) {
        match now {
            Effect::Allow => {
                self.paid_unreviewed.add(amount);
                if stored.state() == State::Rejected {
                    self.of_which_rejected.add(amount);
                } else if was == Effect::Deny {
                    self.of_which_denied.add(amount);
                }
                return;
            }
            Effect::Hold => self.newly_held.add(amount),
            Effect::Deny => {
                self.newly_denied.add(amount);
                if stored.state() == State::Succeeded {
                    self.of_which_paid.add(amount);
                }
            }
        }
        for name in by {
            self.by_rule.entry(name.clone()).or_default().add(amount);
        }
    }

    fn add_example(&mut self, stored: &Call, amount: Option<Amount>, change: String) {
        if self.examples.len() < EXAMPLES {
            self.examples.push(Example::new(stored, amount, change));
        }
    }

    fn add_unknown(&mut self, stored: &Call, why: String) {
        if stored.state().is_waiting() {
            self.add_waiting(stored, format!("cannot tell: {why}"));
        }
        *self.cannot_tell.entry(why).or_default() += 1;
    }

    fn add_waiting(&mut self, stored: &Call, change: String) {
        self.waiting_affected += 1;
        if self.waiting.len() < WAITING_NAMED {
            self.waiting
                .push(Example::new(stored, stored.inputs.amount, change));
        }
    }
}

/// The currency of a call that is stopped, if one of its tool's thresholds cannot measure that.
fn currency_without_figure(judged: &SimulatedCall) -> Option<&'static str> {
    let currency = judged.call.inputs.amount?.exact()?.currency;
    let mut thresholds = judged.tool.thresholds();
    if judged.call.verdict.effect != Effect::Allow
        && thresholds.any(|threshold| threshold.measure_of(currency).is_none())
    {
        return Some(currency.code());
    }
    None
}

/// What the check before sending would do to a call that waits now. `hold` is `None` if it is not known for whom.
fn prospect(
    stored: &Call,
    hold: Option<&Hold>,
    result: &Result<SimulatedCall, Refusal>,
    by: &str,
) -> Option<String> {
    let judged = match result {
        Ok(judged) if judged.call.verdict.code.is_none() => judged,
        _ => return Some(format!("would be denied, by {by}")),
    };
    let mut added = Vec::new();
    if let Some(hold) = hold {
        added = required_today(hold, &judged.verdict, &judged.call.verdict.causes);
        added.retain(|needed| !hold.requirements.contains(needed));
    }
    if added.iter().any(|needed| needed.roles.is_empty()) {
        Some("would be denied, since nobody would have the authority".into())
    } else if let Some(needed) = added.first() {
        Some(format!("would need {needed} ({})", needed.rule))
    } else if let Some(change) = stored.inputs.changes(&judged.call.inputs).first() {
        Some(format!(
            "would come back for approval, since its {} changes",
            change.what
        ))
    } else if judged.call.verdict.effect == Effect::Allow {
        Some("would be allowed if it were new, but still needs its approval".into())
    } else {
        None
    }
}
