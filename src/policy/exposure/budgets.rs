//! The most that many calls can pay together, which only limits bound.

use std::{collections::BTreeSet, time::Duration};

use rust_decimal::Decimal;

use super::{
    AnyCurrency, Bound, DAY, Span,
    one_call::{certain_limits, currencies_named, most_for_one_call, within},
};
use crate::{
    domain::{
        calendar::PeriodUnit,
        money::{Currency, Rates, Rounding},
        time::millis,
    },
    policy::{
        Expr, Limit, Tool,
        config::{Agent, Config},
        derive::Work,
    },
};

/// The ways to write "the customer, or else the subject", without their spaces.
const CUSTOMER_OR_SUBJECT: [&str; 3] = [
    "call.customer!=null?call.customer:call.subject",
    "call.customer==null?call.subject:call.customer",
    "has(call.customer)?call.customer:call.subject",
];

/// Some tools, and the agents that can spend their limits.
pub(super) struct Budgets<'p> {
    /// Only those that some agent has.
    pub tools: Vec<&'p Tool>,
    pub currencies: Vec<AnyCurrency>,
    agents: Vec<&'p Agent>,
}

impl<'p> Budgets<'p> {
    pub fn new(config: &'p Config, mut tools: Vec<&'p Tool>) -> Self {
        let agents: Vec<&Agent> = config
            .directory
            .agents
            .values()
            .map(AsRef::as_ref)
            .collect();
        tools.retain(|tool| agents.iter().any(|agent| has(agent, tool)));
        let named = tools.iter().flat_map(|tool| currencies_named(tool));
        let currencies: BTreeSet<_> = named.map(Some).chain([None]).collect();
        Self {
            tools,
            currencies: currencies.into_iter().collect(),
            agents,
        }
    }

    /// The time over which a span's calls are added up.
    pub fn time_of(&self, span: Span) -> Duration {
        let mut longest = DAY;
        for tool in &self.tools {
            for limit in self.own_limits(tool, span) {
                longest = longest.max(match limit.period.map(|period| period.unit) {
                    None => limit.window,
                    // The longest that can touch only two periods.
                    Some(PeriodUnit::Day) => DAY,
                    Some(PeriodUnit::Week) => 6 * DAY,
                    Some(PeriodUnit::Month) => 27 * DAY,
                });
            }
        }
        longest
    }

    /// The limits that give each subject, or each customer, a budget of its own. Where a tool cannot tell them apart, a
    /// budget that they share for longer than two days stands in.
    fn own_limits(&self, tool: &'p Tool, span: Span) -> impl Iterator<Item = &'p Limit> {
        certain_limits(tool).filter(move |limit| {
            let is_per_party = limit.per.iter().any(|per| is_one_party(per, tool, span));
            let party = if span == Span::Subject {
                "subject"
            } else {
                "customer"
            };
            let stands_in = span != Span::Day
                && tool.step_that_gives(party).is_none()
                && limit.window > 2 * DAY;
            (is_per_party || stands_in) && self.how_many(limit, &[tool], span).is_some()
        })
    }

    /// The most that the calls of one span can pay in this time, all in one currency.
    pub fn most(&self, span: Span, time: Duration, currency: AnyCurrency) -> Bound {
        let mut paying = self.tools.clone();
        paying.retain(|tool| most_for_one_call(tool, currency).most != Some(0));
        // Without a limit of its own, a payment or a customer could be paid for ever.
        let has_no_end =
            |tool: &&&Tool| span != Span::Day && self.own_limits(tool, span).next().is_none();
        let most = match paying.iter().find(has_no_end) {
            Some(_) => None,
            None => tightest(&paying, |limit, tools| {
                let one_call = tools.iter().map(|tool| most_for_one_call(tool, currency));
                let one_call = one_call.max_by_key(Bound::size)?;
                let total = limit.total.as_ref().map(|total| within(total, currency));
                let times = self
                    .how_many(limit, tools, span)?
                    .saturating_mul(windows_in(limit, time));
                Some(one_budget(limit, total, one_call)?.times(times))
            }),
        };
        most.unwrap_or_else(|| {
            let calls = paying.iter().map(|tool| most_for_one_call(tool, currency));
            Bound {
                most: None,
                entries: calls.flat_map(|bound| bound.entries).collect(),
            }
        })
    }

    /// Whether these entries give each currency a budget of its own.
    pub fn divides_by_currency(&self, entries: &BTreeSet<String>) -> bool {
        let limits = self.tools.iter().flat_map(|tool| certain_limits(tool));
        limits
            .filter(|limit| entries.contains(&limit.cause.name))
            .any(|limit| limit.per.iter().any(|per| per.reads("amount.currency")))
    }

    /// The most that a day's calls can be worth in one currency, whichever currencies they are in.
    pub fn worth_of_a_day(&self, base: Currency, rates: Option<&Rates>) -> Option<i128> {
        let pays = |tool: &Tool, currency| most_for_one_call(tool, currency).most != Some(0);
        let mut paying = self.tools.clone();
        paying.retain(|tool| self.currencies.iter().any(|currency| pays(tool, *currency)));
        let bound = tightest(&paying, |limit, tools| {
            let mut currencies = self.currencies.clone();
            currencies.retain(|currency| tools.iter().any(|tool| pays(tool, *currency)));
            let total = limit.total.as_ref().and_then(|total| {
                let figures = currencies
                    .iter()
                    .map(|currency| (*currency, Some(within(total, *currency))));
                largest_worth(figures, base, rates)
            });
            let mut one_call = Some(0);
            for tool in tools {
                let figures = currencies
                    .iter()
                    .map(|currency| (*currency, most_for_one_call(tool, *currency).most));
                one_call = one_call
                    .zip(largest_worth(figures, base, rates))
                    .map(|(one, other)| one.max(other));
            }
            let mut times = self
                .how_many(limit, tools, Span::Day)?
                .saturating_mul(windows_in(limit, DAY));
            if limit.per.iter().any(|per| per.reads("amount.currency")) {
                times = times.saturating_mul(currencies.len() as i128);
            }
            Some(one_budget(limit, total, Bound::new(one_call, ""))?.times(times))
        });
        bound?.most
    }

    /// Over how many of a limit's budgets the calls of one span, in one currency, can be spread. `None` if the agent can
    /// choose ever new ones.
    fn how_many(&self, limit: &Limit, tools: &[&Tool], span: Span) -> Option<i128> {
        let distinct = |name: fn(&Tool) -> &String| {
            BTreeSet::from_iter(tools.iter().map(|tool| name(tool))).len()
        };
        let agents = self
            .agents
            .iter()
            .filter(|agent| tools.iter().any(|tool| has(agent, tool)));
        let mut budgets: i128 = 1;
        let mut counted = BTreeSet::new();
        for per in &limit.per {
            if tools.iter().all(|tool| is_one_party(per, tool, span)) {
                continue;
            }
            // An expression has no more values than the names that it reads have together.
            for path in per.paths.iter().filter(|path| counted.insert(*path)) {
                let values = match path.as_str() {
                    "agent.name" | "agent.owner" | "agent" => agents.clone().count(),
                    "call.tool" => tools.len(),
                    "call.action" => distinct(|tool| &tool.action),
                    "call.upstream" => distinct(|tool| &tool.upstream.name),
                    "call.account" => {
                        1 + BTreeSet::from_iter(agents.clone().flat_map(|agent| &agent.accounts))
                            .len()
                    }
                    "amount.currency" => 1,
                    other if other.starts_with("vars.") => 1,
                    _ => return None,
                };
                budgets = budgets.saturating_mul(values as i128);
            }
        }
        Some(budgets)
    }
}

fn has(agent: &Agent, tool: &Tool) -> bool {
    agent.may_call(&tool.name, &tool.action)
}

impl Bound {
    fn times(self, times: i128) -> Self {
        Self {
            most: self.most.map(|most| most.saturating_mul(times)),
            ..self
        }
    }
}

/// What one budget of a limit lets out in one window: its total, or its count of the largest calls.
fn one_budget(limit: &Limit, total: Option<i128>, one_call: Bound) -> Option<Bound> {
    let by_total = Bound::new(total, &limit.cause.name);
    let mut by_count = match limit.count {
        Some(count) => one_call.times(count.into()),
        None => Bound::new(None, ""),
    };
    by_count.entries.push(limit.cause.name.clone());
    let least = if by_total.size() <= by_count.size() {
        by_total
    } else {
        by_count
    };
    least.most?;
    Some(least)
}

/// How many of a limit's windows a time of this length can touch.
fn windows_in(limit: &Limit, time: Duration) -> i128 {
    let fit = |length: Duration| {
        millis(time)
            .unsigned_abs()
            .div_ceil(millis(length).unsigned_abs())
    };
    match limit.period {
        // It can start in the last moment of one. So 24 hours touch three days where one of those has 23.
        Some(period) => i128::from(fit(period.shortest())) + 1,
        None => fit(limit.window).into(),
    }
}

/// The least that limits let these tools pay together: by one that covers them all, or by the best of each one's own.
/// `None` if some tool has no bound. `bound_of` gives what a limit lets those tools pay.
fn tightest(
    tools: &[&Tool],
    bound_of: impl Fn(&Limit, &[&Tool]) -> Option<Bound>,
) -> Option<Bound> {
    let bound_for_all_it_covers = |limit: &Limit| {
        let mut covered = tools.to_vec();
        covered.retain(|tool| certain_limits(tool).any(|own| std::ptr::eq(own, limit)));
        Some((bound_of(limit, &covered)?, covered.len()))
    };
    let mut sum = Bound::nothing();
    let mut chosen = BTreeSet::new();
    let mut common = Vec::new();
    for tool in tools {
        let mut own = Vec::new();
        for limit in certain_limits(tool) {
            let Some((bound, covered)) = bound_for_all_it_covers(limit) else {
                continue;
            };
            if covered == tools.len() {
                common.push(bound.clone());
            }
            own.push((&limit.cause.name, bound));
        }
        let (name, best) = own.into_iter().min_by_key(|(_, bound)| bound.size())?;
        if chosen.insert(name) {
            sum.most = Some(sum.size().saturating_add(best.size()));
            sum.entries.extend(best.entries);
        }
    }
    common.into_iter().chain([sum]).min_by_key(Bound::size)
}

/// The largest of one entry's figures, in the base currency. One with no rate is taken to be worth what stands
/// beside it, or its face value if that is more. `None` if one has no bound, or none can be converted.
fn largest_worth(
    figures: impl Iterator<Item = (AnyCurrency, Option<i128>)>,
    base: Currency,
    rates: Option<&Rates>,
) -> Option<i128> {
    let mut largest = None;
    let mut at_face_value = 0;
    for (currency, most) in figures.filter(|(_, most)| *most != Some(0)) {
        let (currency, most) = currency.zip(most)?;
        let worth = match rates {
            _ if currency == base => Some(most),
            Some(rates) => rates.convert(most, currency, base, Rounding::Up),
            None => None,
        };
        if worth.is_none() {
            let par = Rates::new(base, [(currency, Decimal::ONE)].into());
            at_face_value = at_face_value.max(par.convert(most, currency, base, Rounding::Up)?);
        }
        largest = largest.max(worth);
    }
    Some(largest?.max(at_face_value))
}

/// Whether this expression of `per` has one value for all the tool's calls on one subject, or for one customer.
fn is_one_party(per: &Expr, tool: &Tool, span: Span) -> bool {
    let text = |expr: &Expr| expr.source.split_whitespace().collect::<String>();
    let is = |name: &str| {
        let own = tool
            .step_that_gives(name)
            .and_then(|step| step.work.expressions().pop());
        own.is_some_and(|own| text(per) == text(own) || text(per) == format!("call.{name}"))
    };
    let is_customer_or_subject = CUSTOMER_OR_SUBJECT.contains(&text(per).as_str());
    let has_customers = tool.step_that_gives("customer").is_some();
    let has_subjects = tool.step_that_gives("subject").is_some();
    match span {
        Span::Day => false,
        Span::Customer => is("customer") || (is_customer_or_subject && has_customers),
        Span::Subject if is("subject") => true,
        Span::Subject if is_customer_or_subject && !has_customers => has_subjects,
        Span::Subject => {
            (is("customer") || is_customer_or_subject) && has_one_customer_per_subject(tool)
        }
    }
}

/// Whether the agent cannot name another customer for the same subject: both come from one fact, or the customer is
/// looked up by the subject alone.
fn has_one_customer_per_subject(tool: &Tool) -> bool {
    let (Some(subject), Some(customer)) = (
        tool.step_that_gives("subject"),
        tool.step_that_gives("customer"),
    ) else {
        return false;
    };
    let sources = |step| {
        let paths = tool.paths_behind(step).into_iter();
        let read = paths.filter(|path| !path.starts_with("values.") && !path.starts_with("vars."));
        BTreeSet::from_iter(read.map(|path| path.splitn(3, '.').take(2).collect::<Vec<_>>()))
    };
    let of_customer = sources(customer);
    let Some(["facts", name]) = of_customer.first().map(Vec::as_slice) else {
        return false;
    };
    if of_customer.len() > 1 {
        return false;
    }
    if sources(subject) == of_customer {
        return true;
    }
    let id = subject
        .work
        .expressions()
        .pop()
        .and_then(|expr| expr.bare_path.as_deref());
    tool.steps.iter().any(|step| {
        matches!(&step.work, Work::Fact(fact) if fact.name == *name)
            && step
                .work
                .paths()
                .all(|path| Some(path) == id || path == "call.subject")
    })
}
