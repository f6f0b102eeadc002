//! Counts calls into [`Insights`], one at a time.

use std::collections::BTreeSet;

use super::{
    AGE_BANDS, Insights,
    suggest::{DecidedHolds, Outcome},
};
use crate::{
    domain::{
        books::{Date, Figure},
        calendar::Zone,
        call::{Call, Code, Effect, Fate, Hold, Settlement, State},
        money::Amount,
        time::Time,
    },
    gateway::control::Control,
};

const MAX_CATEGORIES: usize = 20;
const CATEGORY_CHARS: usize = 60;

/// [`Insights`] while they are being counted. Percentiles and suggestions come with `finish`.
pub(super) struct Counter<'a> {
    control: &'a Control,
    zone: Zone,
    now: Time,
    insights: Insights,
    decided: DecidedHolds,
}

impl<'a> Counter<'a> {
    pub fn new(control: &'a Control, since: Time, now: Time, zone: Zone) -> Self {
        Self {
            control,
            zone,
            now,
            insights: Insights {
                since,
                ..Insights::default()
            },
            decided: DecidedHolds::default(),
        }
    }

    /// Counts a call that waits for approval now. The oldest must come first.
    pub fn add_waiting(&mut self, call: &Call) {
        let insights = &mut self.insights;
        insights.waiting.add(call.amount());
        if insights.oldest_waiting.is_none() {
            insights.oldest_waiting = Some(call.inputs.created_at);
        }
        let age_ms = self.now.0 - call.inputs.created_at.0;
        for (band, calls) in AGE_BANDS.iter().zip(&mut insights.queue_age) {
            if age_ms < band.under_ms {
                *calls += 1;
                break;
            }
        }
    }

    pub fn add_outcome_unknown(&mut self, call: &Call) {
        self.insights.outcome_unknown.add(call.amount());
    }

    /// Counts a call that was made in the period.
    pub fn add_recent(&mut self, call: &Call) {
        self.insights.calls += 1;
        self.add_to_day(call);
        self.add_settlement(call);
        self.add_category(call);
        self.add_blocks(call);
        self.add_limits(call);
        if let Some(hold) = &call.hold {
            self.add_decision(call, hold);
            self.add_end_of_hold(call, hold);
        }
    }

    fn add_to_day(&mut self, call: &Call) {
        let insights = &mut self.insights;
        let day = insights
            .days
            .entry(Date::at(call.inputs.created_at, self.zone).to_string())
            .or_default();
        match call.verdict.effect {
            Effect::Allow => day.allowed += 1,
            Effect::Hold => day.held += 1,
            Effect::Deny => day.denied += 1,
        }
        if call.state() != State::Succeeded {
            return;
        }
        day.succeeded += 1;
        for posting in call.postings() {
            if posting.figure.is_paid() || posting.figure == Figure::Done {
                insights.succeeded.add(posting.amount);
            }
        }
        if let Some(latency_ms) = latency_ms(call) {
            day.latency_ms.samples.push(latency_ms);
            insights.latency_ms.samples.push(latency_ms);
        }
    }

    fn add_settlement(&mut self, call: &Call) {
        if let Some(settlement) = call.settlement {
            let tally = self
                .insights
                .settlements
                .entry(settlement.name())
                .or_default();
            tally.add(call.amount());
        }
    }

    fn add_category(&mut self, call: &Call) {
        let inputs = &call.inputs;
        // Someone who sees only holds would be told that nothing is automatic.
        let action = self.control.live.policy.identities.action_of(inputs);
        if call.verdict.effect == Effect::Deny || !self.control.sees_action(action) {
            return;
        }
        let label = inputs.labels.get("category").unwrap_or(&inputs.action);
        // A label may carry an agent's words, so it is redacted and bounded.
        let redacted = self.control.live.redactor_for(inputs).text(label);
        let mut category: String = redacted.chars().take(CATEGORY_CHARS).collect();
        let rates = &mut self.insights.automatic_by_category;
        if rates.len() >= MAX_CATEGORIES && !rates.contains_key(&category) {
            category = "other".into();
        }
        let rate = rates.entry(category).or_default();
        rate.add(call.verdict.effect == Effect::Allow);
    }

    fn add_blocks(&mut self, call: &Call) {
        let amount = call.amount();
        if call.verdict.code == Some(Code::Duplicate) {
            self.insights.duplicates_blocked.add(amount);
        }
        if call.state() == State::Denied {
            for gate in labels_or_names(call, "gate") {
                let tally = self.insights.blocks_by_gate.entry(gate).or_default();
                tally.add(amount);
            }
        }
    }

    fn add_limits(&mut self, call: &Call) {
        for standing in &call.verdict.limits {
            let peak = self
                .insights
                .limits
                .entry(standing.name.clone())
                .or_default();
            if let Some(percent) = self.control.live.policy.percent_used(standing) {
                peak.peak_percent = peak.peak_percent.max(percent);
            }
            if standing.exceeded {
                peak.exceeded += 1;
            }
        }
    }

    /// Counts a hold, if people approved or rejected it.
    fn add_decision(&mut self, call: &Call, hold: &Hold) {
        let Some(decided_at) = decided_at(call, hold) else {
            return;
        };
        let insights = &mut self.insights;
        let amount = call.amount();
        let is_approved = hold.approved_at.is_some();
        let is_reversed = call.settlement == Some(Settlement::Reversed);
        if is_reversed {
            insights.reversed_after_approval.add(amount);
        }
        if call.disputed {
            insights.disputed_after_approval.add(amount);
        }
        // The causes of a call that was denied after its approval are no longer those of its hold.
        if call.state() != State::Denied {
            for tier in labels_or_names(call, "tier") {
                let spread = insights.decision_ms_by_tier.entry(tier).or_default();
                spread.samples.push(decided_at.0 - call.inputs.created_at.0);
            }
        }

        for rule in rules_of(hold) {
            let rate = insights.overridden_by_rule.entry(rule.clone()).or_default();
            rate.add(is_approved);
        }
    }

    /// Counts a hold that has ended. One that expired, or that a later check stopped, speaks against loosening its rule.
    fn add_end_of_hold(&mut self, call: &Call, hold: &Hold) {
        if call.state().is_open() || call.renewed_as.is_some() {
            return;
        }
        let outcome = if hold.approved_at.is_none() {
            Outcome::NotApproved
        } else if call.fate() == Fate::Paid && !call.disputed {
            Outcome::WentWell
        } else {
            Outcome::WentWrong
        };
        let action = self.control.live.policy.identities.action_of(&call.inputs);
        // A threshold cannot be judged by those holds alone that one role may decide.
        let sees_all = self.control.sees_action(action);
        for rule in rules_of(hold) {
            let rate = self.insights.paid_by_rule.entry(rule.clone()).or_default();
            rate.add(outcome == Outcome::WentWell);
            if let (Some(Amount::Exact(money)), true) = (call.amount(), sees_all) {
                self.decided.add(rule, money, outcome);
            }
        }
    }

    pub fn finish(self) -> Insights {
        let mut insights = self.insights;
        insights.latency_ms.finish();
        for day in insights.days.values_mut() {
            day.latency_ms.finish();
        }
        for spread in insights.decision_ms_by_tier.values_mut() {
            spread.finish();
        }
        insights.suggestions = self.decided.suggestions();
        insights
    }
}

/// A rule's later stages are the same decision.
fn rules_of(hold: &Hold) -> impl Iterator<Item = &String> {
    let first_stages = hold
        .requirements
        .iter()
        .filter(|needed| needed.stage <= Some(1));
    first_stages.map(|needed| &needed.rule)
}

/// From sending to the recorded reply. A call that ended with no reply has none.
fn latency_ms(call: &Call) -> Option<i64> {
    match (call.sending.status, call.sending.started_at, call.ended_at) {
        (Some(_), Some(started_at), Some(ended_at)) => Some(ended_at.0 - started_at.0),
        _ => None,
    }
}

fn decided_at(call: &Call, hold: &Hold) -> Option<Time> {
    if hold.approved_at.is_none() && call.state() == State::Rejected {
        return call.ended_at;
    }
    hold.approved_at
}

/// The value of one label on each cause of the verdict, or the cause's name where it has none.
fn labels_or_names(call: &Call, label: &str) -> BTreeSet<String> {
    call.verdict
        .causes
        .iter()
        .map(|cause| cause.labels.get(label).unwrap_or(&cause.name).clone())
        .collect()
}
