//! Figures over recent calls, for the dashboard. They are worked out on request, so that calls pay nothing for them.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Serialize;

use super::Control;
use crate::{
    domain::{
        call::{Call, Code, Effect, Refusal, Settlement, State},
        money::{Amount, Currency, Money},
        time::Time,
    },
    gateway::live_config::LiveConfig,
    policy::simulate::backtest::Tally,
    store::CallFilter,
};

const MAX_CALLS: usize = 20_000;
const PAGE: usize = 250;
const MAX_CATEGORIES: usize = 20;
const CATEGORY_CHARS: usize = 60;
/// A rule is pointed out when people have decided this many of its holds, and approved this share.
const ENOUGH_DECISIONS: usize = 20;
const NEARLY_ALWAYS_PERCENT: u64 = 95;
pub const AGES: [(&str, i64); 4] = [
    ("under 15 min", 900_000),
    ("under 1 h", 3_600_000),
    ("under 4 h", 14_400_000),
    ("older", i64::MAX),
];

#[derive(Default, Serialize, JsonSchema)]
pub struct Insights {
    /// The start of the period. It is later than was asked if `truncated`.
    pub since: Time,
    pub truncated: bool,
    pub calls: u64,
    pub waiting: Tally,
    /// Waiting calls by age: under 15 minutes, an hour, four hours, and older.
    pub queue_age: [u64; 4],
    pub oldest_waiting: Option<Time>,
    pub outcome_unknown: Tally,
    pub succeeded: Tally,
    /// From sending to the recorded answer.
    pub latency_ms: Spread,
    /// By UTC date.
    pub days: BTreeMap<String, Day>,
    /// Allowed, of those allowed or held; by the label `category`, or else the action.
    pub automatic_by_category: BTreeMap<String, Rate>,
    /// Approved, of the holds that people decided.
    pub overridden_by_rule: BTreeMap<String, Rate>,
    /// By the label `tier`, or else the rule.
    pub decision_ms_by_tier: BTreeMap<String, Spread>,
    pub duplicates_blocked: Tally,
    /// By the label `gate`, or else the rule.
    pub blocks_by_gate: BTreeMap<String, Tally>,
    pub limits: BTreeMap<String, LimitPeak>,
    pub settlements: BTreeMap<&'static str, Tally>,
    pub reversed_after_approval: Tally,
    pub disputed_after_approval: Tally,
    pub suggestions: Vec<Suggestion>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Day {
    pub allowed: u64,
    pub held: u64,
    pub denied: u64,
    pub succeeded: u64,
    pub latency_ms: Spread,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Rate {
    pub count: u64,
    pub of: u64,
    pub percent: u64,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Spread {
    pub median: i64,
    pub p95: i64,
    #[serde(skip)]
    samples: Vec<i64>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct LimitPeak {
    /// The most of any one budget that a call found already used.
    pub peak_percent: u64,
    pub exceeded: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Suggestion {
    pub rule: String,
    pub approved: Rate,
    /// People approved every hold up to this, and none was later reversed or disputed.
    pub up_to: Amount,
    pub holds_saved: usize,
}

impl Rate {
    fn add(&mut self, counts: bool) {
        (self.count, self.of) = (self.count + u64::from(counts), self.of + 1);
        self.percent = 100 * self.count / self.of;
    }
}

impl Spread {
    fn finish(&mut self) {
        self.samples.sort_unstable();
        let at = |percent: usize| {
            self.samples
                .get(
                    (self.samples.len() * percent)
                        .div_ceil(100)
                        .saturating_sub(1),
                )
                .copied()
                .unwrap_or(0)
        };
        (self.median, self.p95) = (at(50), at(95));
    }
}

/// By rule and currency: each decided amount, whether it was approved, and whether that went well.
type Decided = BTreeMap<(String, Currency), Vec<(i64, bool, bool)>>;

impl Control {
    /// Over the calls that this person may see. A read that was not held is no call.
    pub async fn insights(&self, period: Duration) -> Result<Insights, Refusal> {
        let now = Time::now();
        let (mut found, mut decided) = (
            Insights {
                since: now - period,
                ..Insights::default()
            },
            Decided::new(),
        );
        for state in [
            None,
            Some(State::PendingApproval),
            Some(State::OutcomeUnknown),
        ] {
            let since = Some(found.since).filter(|_| state.is_none());
            let mut filter = CallFilter {
                state,
                since,
                oldest_first: state.is_some(),
                limit: PAGE,
                ..CallFilter::default()
            };
            for page in 1..=MAX_CALLS / PAGE {
                let (calls, next) = self.calls(filter.clone()).await?;
                for call in &calls {
                    match state {
                        None => found.add(call, &self.live, &mut decided),
                        Some(State::PendingApproval) => found.add_waiting(call, now),
                        Some(_) => found.outcome_unknown.add(call.inputs.amount),
                    }
                }
                filter.after = next;
                if next.is_none() {
                    break;
                } else if page == MAX_CALLS / PAGE {
                    found.truncated = true;
                    found.since = calls
                        .last()
                        .filter(|_| state.is_none())
                        .map_or(found.since, |oldest| oldest.inputs.created_at);
                }
            }
        }
        let days = found.days.values_mut().map(|day| &mut day.latency_ms);
        days.chain(found.decision_ms_by_tier.values_mut())
            .chain([&mut found.latency_ms])
            .for_each(Spread::finish);
        found.suggestions = decided
            .into_iter()
            .filter_map(|((rule, currency), all)| suggest(rule, currency, &all))
            .collect();
        Ok(found)
    }
}

impl Insights {
    fn add_waiting(&mut self, call: &Call, now: Time) {
        self.waiting.add(call.inputs.amount);
        self.oldest_waiting.get_or_insert(call.inputs.created_at);
        self.queue_age[AGES
            .iter()
            .position(|(_, max)| now.0 - call.inputs.created_at.0 < *max)
            .unwrap_or(3)] += 1;
    }

    fn add(&mut self, call: &Call, live: &LiveConfig, decided: &mut Decided) {
        let (inputs, verdict, amount) = (&call.inputs, &call.verdict, call.inputs.amount);
        let labelled = |name: &str| -> std::collections::BTreeSet<_> {
            verdict
                .causes
                .iter()
                .map(|cause| cause.labels.get(name).unwrap_or(&cause.name).clone())
                .collect()
        };
        self.calls += 1;
        let day = self.days.entry(inputs.created_at.date()).or_default();
        *match verdict.effect {
            Effect::Allow => &mut day.allowed,
            Effect::Hold => &mut day.held,
            Effect::Deny => &mut day.denied,
        } += 1;
        if call.state() == State::Succeeded {
            day.succeeded += 1;
            self.succeeded.add(amount);
            let took = call
                .sending
                .status
                .and(call.sending.started_at.zip(call.ended_at))
                .map(|(from, to)| to.0 - from.0);
            [&mut day.latency_ms, &mut self.latency_ms]
                .into_iter()
                .for_each(|spread| spread.samples.extend(took));
        }
        if let Some(settlement) = call.settlement {
            self.settlements
                .entry(settlement.name())
                .or_default()
                .add(amount);
        }
        if verdict.effect != Effect::Deny {
            // A label may hold an agent's words.
            let category = live
                .redactor_for(&inputs.tool)
                .text(inputs.labels.get("category").unwrap_or(&inputs.action));
            let category: String = category.chars().take(CATEGORY_CHARS).collect();
            let fits = self.automatic_by_category.len() < MAX_CATEGORIES
                || self.automatic_by_category.contains_key(&category);
            self.automatic_by_category
                .entry(if fits { category } else { "other".into() })
                .or_default()
                .add(verdict.effect == Effect::Allow);
        }
        if verdict.code == Some(Code::Duplicate) {
            self.duplicates_blocked.add(amount);
        }
        if call.state() == State::Denied {
            labelled("gate")
                .into_iter()
                .for_each(|gate| self.blocks_by_gate.entry(gate).or_default().add(amount));
        }
        for standing in &verdict.limits {
            let peak = self.limits.entry(standing.name.clone()).or_default();
            peak.peak_percent = peak
                .peak_percent
                .max(live.policy.percent_used(standing).unwrap_or(0));
            peak.exceeded += u64::from(standing.exceeded);
        }

        let Some(hold) = &call.hold else { return };
        let Some(decided_at) = hold
            .approved_at
            .or(call.ended_at.filter(|_| call.state() == State::Rejected))
        else {
            return;
        };
        let (approved, reversed) = (
            hold.approved_at.is_some(),
            call.settlement == Some(Settlement::Reversed),
        );
        [
            (reversed, &mut self.reversed_after_approval),
            (call.disputed, &mut self.disputed_after_approval),
        ]
        .into_iter()
        .filter(|(happened, _)| *happened)
        .for_each(|(_, tally)| tally.add(amount));
        for tier in labelled("tier")
            .into_iter()
            .filter(|_| call.state() != State::Denied)
        {
            self.decision_ms_by_tier
                .entry(tier)
                .or_default()
                .samples
                .push(decided_at.0 - inputs.created_at.0);
        }
        for rule in hold.requirements.iter().map(|needed| &needed.rule) {
            self.overridden_by_rule
                .entry(rule.clone())
                .or_default()
                .add(approved);
            if let Some(money) = amount.and_then(Amount::exact) {
                decided
                    .entry((rule.clone(), money.currency))
                    .or_default()
                    .push((
                        money.minor,
                        approved,
                        approved && !reversed && !call.disputed,
                    ));
            }
        }
    }
}

fn suggest(rule: String, currency: Currency, all: &[(i64, bool, bool)]) -> Option<Suggestion> {
    let mut approved = Rate::default();
    all.iter().for_each(|(_, yes, _)| approved.add(*yes));
    let first_bad = all
        .iter()
        .filter(|(.., went_well)| !went_well)
        .map(|(minor, ..)| *minor)
        .min()
        .unwrap_or(i64::MAX);
    let below: Vec<_> = all
        .iter()
        .map(|(minor, ..)| *minor)
        .filter(|minor| *minor < first_bad)
        .collect();
    let up_to = Amount::Exact(Money {
        minor: *below.iter().max()?,
        currency,
    });
    (below.len() >= ENOUGH_DECISIONS && approved.percent >= NEARLY_ALWAYS_PERCENT).then_some(
        Suggestion {
            rule,
            approved,
            up_to,
            holds_saved: below.len(),
        },
    )
}
