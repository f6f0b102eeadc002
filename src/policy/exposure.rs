//! The most that can leave with nobody asked. It is worked out from the files alone, and is never too low: each allow's
//! `when` is taken to hold, and a hold, a deny or a limit with a `when` is taken not to apply.

mod budgets;
mod one_call;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Serialize, Serializer};
use serde_json::json;

use self::{budgets::Budgets, one_call::most_for_one_call};
use super::{Policy, Tool, config::Config};
use crate::domain::{
    call::UNKNOWN_TOOL,
    money::{Currency, Rounding, Sums},
    time::{Time, format_duration},
};

/// The entry behind the figures of an upstream at which an agent is only observed.
pub const OBSERVE: &str = "observe";
const DAY: Duration = Duration::from_secs(86_400);
/// For people, the figures of more currencies than this are summed up by the base currency's.
const MAX_LISTED_CURRENCIES: usize = 3;

/// By action, for each that has an amount.
#[derive(Serialize)]
pub struct Exposure(pub BTreeMap<String, ActionExposure>);

#[derive(Clone)]
pub struct ActionExposure {
    pub call: Figure,
    pub subject: Figure,
    pub customer: Figure,
    /// Any 24 hours.
    pub day: Figure,
}

#[derive(Clone, Default, PartialEq)]
pub struct Figure {
    /// The most in each currency, if all of it is asked for in that one. `None` is no bound.
    pub most: Option<Sums>,
    /// The rules and limits that set it. With no bound, those that let the money out.
    pub entries: BTreeSet<String>,
    /// For a subject or a customer: the time that the figure is for. It is the longest window of their own limits.
    pub within: Option<Duration>,
    /// The currencies share no budget, so an agent may get the figure in each.
    pub adds_up: bool,
}

/// What the calls that are added up have in common.
#[derive(Clone, Copy, PartialEq)]
enum Span {
    Subject,
    Customer,
    Day,
}

/// A currency, or `None` for all those that policy does not name, and for an amount that is not known.
type AnyCurrency = Option<Currency>;

/// The most in one currency, in minor units.
#[derive(Clone)]
struct Bound {
    /// `None` is no bound.
    most: Option<i128>,
    entries: Vec<String>,
}

impl Bound {
    fn new(most: Option<i128>, entry: &str) -> Self {
        Self {
            most,
            entries: vec![entry.into()],
        }
    }

    fn nothing() -> Self {
        Self {
            most: Some(0),
            entries: Vec::new(),
        }
    }

    /// For ordering: no bound is the largest.
    fn size(&self) -> i128 {
        self.most.unwrap_or(i128::MAX)
    }
}

impl Figure {
    fn unbounded(entry: &str) -> Self {
        Self {
            entries: [entry.to_owned()].into(),
            ..Self::default()
        }
    }

    fn of(currencies: &[AnyCurrency], bound_in: impl Fn(AnyCurrency) -> Bound) -> Self {
        let mut sums = Sums::default();
        let mut behind_sums = BTreeSet::new();
        let mut unbounded = None;
        let mut sets_of_entries = BTreeSet::new();
        for currency in currencies {
            let bound = bound_in(*currency);
            match (currency, bound.most) {
                (_, Some(0)) => {}
                (Some(currency), Some(most)) => {
                    sums.add(*currency, most);
                    behind_sums.extend(bound.entries.clone());
                    sets_of_entries.insert(bound.entries);
                }
                _ => unbounded
                    .get_or_insert(BTreeSet::new())
                    .extend(bound.entries),
            }
        }
        let (most, entries) = match unbounded {
            Some(entries) => (None, entries),
            None => (Some(sums), behind_sums),
        };
        Self {
            most,
            entries,
            within: None,
            adds_up: sets_of_entries.len() > 1,
        }
    }
}

impl Policy {
    pub fn exposure(&self, config: &Config, now: Time) -> Exposure {
        let mut by_action = BTreeMap::<&str, Vec<&Tool>>::new();
        for tool in self.paying_tools() {
            by_action.entry(&tool.action).or_default().push(tool);
        }
        let observed = observed_upstreams(config, now);
        let mut actions = BTreeMap::new();
        for (action, tools) in by_action {
            let is_observed = tools
                .iter()
                .any(|tool| observed.contains(&&tool.upstream.name));
            let exposure = if is_observed {
                ActionExposure::observed()
            } else {
                self.exposure_of(&Budgets::new(config, tools))
            };
            actions.insert(action.to_owned(), exposure);
        }
        if !observed.is_empty() {
            actions.insert(UNKNOWN_TOOL.into(), ActionExposure::observed());
        }
        Exposure(actions)
    }

    /// The most that all actions together can pay in any 24 hours, as minor units of this currency. `None` if there is no
    /// bound, or none that can be put in that currency.
    pub fn worth_of_a_day(&self, config: &Config, currency: Currency, now: Time) -> Option<i128> {
        if !observed_upstreams(config, now).is_empty() {
            return None;
        }
        let budgets = Budgets::new(config, self.paying_tools());
        budgets.worth_of_a_day(currency, self.globals.rates.as_deref())
    }

    /// The actions that are in no figure, although some agent may get a write of theirs with nobody asked.
    pub fn allowed_without_amount<'a>(&'a self, config: &'a Config) -> BTreeSet<&'a str> {
        let paying: BTreeSet<_> = self
            .paying_tools()
            .iter()
            .map(|tool| &tool.action)
            .collect();
        let others = self.tools.values().map(AsRef::as_ref);
        let others = others.filter(|tool: &&Tool| !tool.read && !paying.contains(&tool.action));
        let had = Budgets::new(config, others.collect()).tools.into_iter();
        had.filter(|tool| most_for_one_call(tool, None).most != Some(0))
            .map(|tool| tool.action.as_str())
            .collect()
    }

    /// The writes of each action that has an amount. A GET with an amount is taken to pay it.
    fn paying_tools(&self) -> Vec<&Tool> {
        let writes = self
            .tools
            .values()
            .map(AsRef::as_ref)
            .filter(|tool: &&Tool| !tool.read || tool.has_amount());
        let with_amount = writes.clone().filter(|tool| tool.has_amount());
        let actions: BTreeSet<_> = with_amount.map(|tool| &tool.action).collect();
        writes
            .filter(|tool| actions.contains(&tool.action))
            .collect()
    }

    fn exposure_of(&self, budgets: &Budgets<'_>) -> ActionExposure {
        let currencies = &budgets.currencies;
        let over = |span| {
            let time = budgets.time_of(span);
            let figure = Figure::of(currencies, |currency| budgets.most(span, time, currency));
            let is_some_money = figure.most.as_ref().is_some_and(|sums| !sums.0.is_empty());
            Figure {
                within: if span != Span::Day && is_some_money {
                    Some(time)
                } else {
                    None
                },
                adds_up: figure.adds_up || budgets.divides_by_currency(&figure.entries),
                ..figure
            }
        };
        let call = Figure::of(currencies, |currency| {
            let bounds = budgets
                .tools
                .iter()
                .map(|tool| most_for_one_call(tool, currency));
            bounds
                .max_by_key(Bound::size)
                .unwrap_or_else(Bound::nothing)
        });
        ActionExposure {
            call: Figure {
                adds_up: false,
                ..call
            },
            subject: over(Span::Subject),
            customer: over(Span::Customer),
            day: over(Span::Day),
        }
    }
}

fn observed_upstreams(config: &Config, now: Time) -> Vec<&String> {
    let agents = config.directory.agents.values();
    agents.flat_map(|agent| agent.observed_at(now)).collect()
}

impl ActionExposure {
    /// That of an action which a policy does not have.
    pub fn nothing() -> Self {
        Self::all(Figure {
            most: Some(Sums::default()),
            ..Figure::default()
        })
    }

    fn observed() -> Self {
        Self::all(Figure::unbounded(OBSERVE))
    }

    fn all(figure: Figure) -> Self {
        Self {
            call: figure.clone(),
            subject: figure.clone(),
            customer: figure.clone(),
            day: figure,
        }
    }

    /// Each figure, with its key in JSON and its name for people.
    pub fn figures(&self) -> [(&'static str, &'static str, &Figure); 4] {
        [
            ("call", "a call", &self.call),
            ("subject", "a payment", &self.subject),
            ("customer", "a customer", &self.customer),
            ("day", "a day", &self.day),
        ]
    }

    pub fn is_nothing(&self) -> bool {
        self.call
            .most
            .as_ref()
            .is_some_and(|sums| sums.0.is_empty())
    }
}

impl Serialize for ActionExposure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = json!({ "entries": {}, "within": {} });
        for (key, _, figure) in self.figures() {
            object[key] = json!(figure.most.as_ref().map(saturated));
            object["entries"][key] = json!(figure.entries);
            if let Some(time) = figure.within {
                object["within"][key] = format_duration(time).into();
            }
        }
        object.serialize(serializer)
    }
}

/// JSON has no room for more, and no provider could pay it.
fn saturated(sums: &Sums) -> BTreeMap<&'static str, i64> {
    let each = sums.0.iter();
    each.map(|(currency, minor)| (currency.code(), i64::try_from(*minor).unwrap_or(i64::MAX)))
        .collect()
}

impl Policy {
    /// A figure, for people.
    pub fn describe_exposure(&self, figure: &Figure) -> String {
        let Some(sums) = &figure.most else {
            return "no bound".into();
        };
        let one =
            |(currency, minor): (&Currency, &i128)| Sums([(*currency, *minor)].into()).to_string();
        let amounts = match self.base_that_covers(sums) {
            _ if sums.0.is_empty() => "nothing".into(),
            Some(base) if sums.0.len() > MAX_LISTED_CURRENCIES => {
                let others = sums.0.len() - 1;
                let how = if figure.adds_up {
                    "and as much again in each of"
                } else {
                    "or its worth in"
                };
                format!("{} ({how} {others} other currencies)", one(base))
            }
            _ if figure.adds_up => Vec::from_iter(sums.0.iter().map(one)).join(" and "),
            _ => Vec::from_iter(sums.0.iter().map(one)).join(" or "),
        };
        match figure.within {
            Some(DAY) => format!("{amounts} in any 24h"),
            Some(time) => format!("{amounts} in any {}", format_duration(time)),
            None => amounts,
        }
    }

    /// The figure in the base currency, if no other is worth more.
    fn base_that_covers<'s>(&self, sums: &'s Sums) -> Option<(&'s Currency, &'s i128)> {
        let rates = self.globals.rates.as_ref()?;
        let (base, most) = sums.0.get_key_value(&rates.base)?;
        for (currency, minor) in &sums.0 {
            if rates.convert(*minor, *currency, *base, Rounding::Down)? > *most {
                return None;
            }
        }
        Some((base, most))
    }
}
