//! How the rules are working, over recent calls. Money is in `books.rs`. These figures are worked out on request, so that calls pay nothing for them.

mod count;
mod suggest;

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Serialize;

use self::count::Counter;
use super::Control;
use crate::{
    domain::{
        books::{Date, Days},
        calendar::Zone,
        call::{Call, Refusal, State},
        money::Amount,
        time::Time,
    },
    policy::simulate::backtest::Tally,
    store::{BookFilter, CallFilter},
};

/// How many calls one scan reads before it gives up.
const MAX_CALLS: usize = 20_000;
const PAGE_SIZE: usize = 250;

/// One of the ranges of age by which waiting calls are counted.
pub struct AgeBand {
    pub name: &'static str,
    under_ms: i64,
}

/// The bands of [`Insights::queue_age`], in its order.
pub const AGE_BANDS: [AgeBand; 4] = [
    AgeBand {
        name: "under 15 min",
        under_ms: 900_000,
    },
    AgeBand {
        name: "under 1 h",
        under_ms: 3_600_000,
    },
    AgeBand {
        name: "under 4 h",
        under_ms: 14_400_000,
    },
    AgeBand {
        name: "older",
        under_ms: i64::MAX,
    },
];

#[derive(Default, Serialize, JsonSchema)]
pub struct Insights {
    /// The start of the period. It is later than was asked if `truncated`.
    pub since: Time,
    pub truncated: bool,
    /// It leaves out calls that this person may not see.
    pub partial: bool,
    pub calls: u64,
    pub waiting: Tally,
    /// Waiting calls by age: under 15 minutes, an hour, four hours, and older.
    pub queue_age: [u64; 4],
    pub oldest_waiting: Option<Time>,
    pub outcome_unknown: Tally,
    /// Less what came back.
    pub succeeded: Tally,
    /// From sending to the recorded answer.
    pub latency_ms: Spread,
    /// By date. The API's are in UTC.
    pub days: BTreeMap<String, Day>,
    /// Allowed, of those allowed or held; by the label `category`, or else the action. It has only actions of
    /// which this person sees every call.
    pub automatic_by_category: BTreeMap<String, Rate>,
    /// Approved, of the holds that people decided.
    pub overridden_by_rule: BTreeMap<String, Rate>,
    /// Carried out and not undone, of the holds that have ended in any way.
    pub paid_by_rule: BTreeMap<String, Rate>,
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
        self.of += 1;
        if counts {
            self.count += 1;
        }
        self.percent = 100 * self.count / self.of;
    }
}

impl Spread {
    fn finish(&mut self) {
        self.samples.sort_unstable();
        self.median = percentile(&self.samples, 50);
        self.p95 = percentile(&self.samples, 95);
    }
}

/// By nearest rank. It is 0 where there are no samples.
fn percentile(sorted: &[i64], percent: usize) -> i64 {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0)
}

/// How a scan of calls ended.
struct Scanned {
    /// It stopped at [`MAX_CALLS`], with more to come.
    truncated: bool,
    /// When the last call on its last page was made.
    reached: Option<Time>,
}

impl Control {
    /// The figures for the last `period`, over the calls that this person may see. Reads are left
    /// out. Calls that wait, or whose outcome is unknown, count however old they are.
    pub async fn insights(&self, period: Duration, zone: Zone) -> Result<Insights, Refusal> {
        let now = Time::now();
        let since = now - period;
        let mut counter = Counter::new(self, since, now, zone);

        let in_period = CallFilter {
            since: Some(since),
            ..CallFilter::default()
        };
        let recent = self
            .scan(in_period, |call| counter.add_recent(call))
            .await?;
        let waiting = self
            .scan(oldest_in(State::PendingApproval), |call| {
                counter.add_waiting(call)
            })
            .await?;
        let unknown = self
            .scan(oldest_in(State::OutcomeUnknown), |call| {
                counter.add_outcome_unknown(call)
            })
            .await?;

        let mut insights = counter.finish();
        let in_days = CallFilter {
            visibility: self.visibility(),
            books: BookFilter {
                days: Some(Days {
                    from: Date::at(since, zone),
                    to: Date::at(now, zone),
                    zone,
                }),
                ..BookFilter::default()
            },
            ..CallFilter::default()
        };
        insights.partial = self.gateway.store.hides_calls(&in_days).await?;
        insights.truncated = recent.truncated || waiting.truncated || unknown.truncated;
        if recent.truncated
            && let Some(reached) = recent.reached
        {
            insights.since = reached;
        }
        Ok(insights)
    }

    /// Gives `count` each call that fits the filter, a page at a time.
    async fn scan(
        &self,
        mut filter: CallFilter,
        mut count: impl FnMut(&Call),
    ) -> Result<Scanned, Refusal> {
        filter.limit = PAGE_SIZE;
        let mut reached = None;
        for _ in 0..MAX_CALLS / PAGE_SIZE {
            let (calls, next) = self.calls(filter.clone()).await?;
            for call in calls.iter().filter(|call| !call.inputs.read) {
                count(call);
            }
            reached = calls.last().map(|call| call.inputs.created_at);
            filter.after = next;
            if next.is_none() {
                break;
            }
        }
        Ok(Scanned {
            truncated: filter.after.is_some(),
            reached,
        })
    }
}

fn oldest_in(state: State) -> CallFilter {
    CallFilter {
        state: Some(state),
        oldest_first: true,
        ..CallFilter::default()
    }
}
