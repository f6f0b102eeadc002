//! The money report. The command, the API, the dashboard and a list's total are all made here, from the same sums.

pub mod statement;

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    domain::{
        books::{Date, Days, Figure},
        calendar::Zone,
        call::{Code, Refusal},
        money::{Currency, Rates, Rounding, Sums},
        wire::quote,
    },
    policy::{Policy, config::Config, yaml::suggest},
    store::{BookFilter, CallFilter, Label, Split, Store, StoreError, Sum, SumMoney, Visibility},
};

/// What `reconcile` compares, and so the action of money that left outside the gateway.
pub const OUTSIDE_ACTION: &str = "refund";
/// These stand in a row's key. No name in the files has a bracket.
pub const OUTSIDE: &str = "(outside the gateway)";
pub const NOBODY: &str = "(none)";

/// What a report's rows are.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum By {
    #[default]
    Day,
    Action,
    Agent,
    Rule,
    Approver,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MoneyReport {
    /// Both dates are included.
    pub from: String,
    pub to: String,
    pub timezone: String,
    pub by: By,
    /// It leaves out calls that this person may not see.
    pub partial: bool,
    /// The policy's base currency and rates, by which `in_base` is worked out.
    pub rates: Option<BTreeMap<String, String>>,
    pub total: Figures,
    pub rows: Vec<ReportRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReportRow {
    /// A date or a name. A call that several rules or people decided is in one row that names them all.
    pub key: String,
    pub figures: Figures,
}

/// It has every figure, even those that are nothing.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Figures(BTreeMap<Figure, Total>);

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Total {
    pub calls: u64,
    /// In minor units.
    pub amount: Sums,
    /// How many of the calls have an amount that is not known. They add nothing to `amount`.
    pub unknown_amounts: u64,
    /// `amount` in minor units of the base currency. Null if one of its currencies has no rate.
    pub in_base: Option<i128>,
}

impl By {
    const ALL: [Self; 5] = [
        Self::Day,
        Self::Action,
        Self::Agent,
        Self::Rule,
        Self::Approver,
    ];

    fn split(self) -> Split {
        Split {
            by_day: self == Self::Day,
            by_label: match self {
                Self::Day | Self::Action => None,
                Self::Agent => Some(Label::Agent),
                Self::Rule => Some(Label::Rules),
                Self::Approver => Some(Label::Deciders),
            },
        }
    }

    /// The key of the row that a sum belongs to, under today's names.
    fn key(self, sum: &Sum, policy: &Policy) -> String {
        let identities = &policy.identities;
        let key = match self {
            Self::Day => return sum.date.as_ref().map(Date::to_string).unwrap_or_default(),
            Self::Action if sum.figure == Figure::Outside => OUTSIDE_ACTION,
            Self::Action => identities.actions.name(&sum.action_id, &sum.action_id),
            _ if sum.figure == Figure::Outside => OUTSIDE,
            Self::Agent => identities.agents.name(&sum.label, &sum.label),
            _ if sum.label.is_empty() => NOBODY,
            _ => &sum.label,
        };
        key.into()
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a report is by `day`, `action`, `agent`, `rule` or `approver`, and not by {0}")]
pub struct ParseByError(String);

impl FromStr for By {
    type Err = ParseByError;
    fn from_str(text: &str) -> Result<Self, ParseByError> {
        let mut all = Self::ALL.into_iter();
        all.find(|by| by.to_string() == text)
            .ok_or_else(|| ParseByError(quote(text)))
    }
}

impl Figures {
    pub fn of<'s>(sums: impl IntoIterator<Item = &'s Sum>, rates: Option<&Rates>) -> Self {
        let mut totals = BTreeMap::from(Figure::ALL.map(|figure| (figure, Total::default())));
        for sum in sums {
            totals.entry(sum.figure).or_default().add(sum);
            if sum.figure.is_paid() {
                totals.entry(Figure::Paid).or_default().add(sum);
            }
        }
        for total in totals.values_mut() {
            total.in_base = rates.and_then(|rates| in_base(&total.amount, rates));
        }
        Self(totals)
    }

    pub fn get(&self, figure: Figure) -> &Total {
        static NOTHING: Total = Total {
            calls: 0,
            amount: Sums(BTreeMap::new()),
            unknown_amounts: 0,
            in_base: None,
        };
        self.0.get(&figure).unwrap_or(&NOTHING)
    }

    /// Every currency that some figure has.
    pub fn currencies(&self) -> Vec<Currency> {
        let all = self.0.values().flat_map(|total| total.amount.0.keys());
        let mut currencies: Vec<_> = all.copied().collect();
        currencies.sort();
        currencies.dedup();
        currencies
    }
}

impl Total {
    fn add(&mut self, sum: &Sum) {
        self.calls += sum.calls;
        match sum.money {
            SumMoney::Minor(currency, minor) => self.amount.add(currency, minor),
            SumMoney::Unknown => self.unknown_amounts += sum.calls,
            SumMoney::None => {}
        }
    }

    pub fn minor(&self, currency: Currency) -> i128 {
        self.amount.0.get(&currency).copied().unwrap_or(0)
    }
}

/// Each currency's sum is converted once, and rounded to the nearest unit.
fn in_base(amount: &Sums, rates: &Rates) -> Option<i128> {
    let mut total: i128 = 0;
    for (currency, minor) in &amount.0 {
        let converted = rates.convert(*minor, *currency, rates.base, Rounding::Nearest)?;
        total = total.saturating_add(converted);
    }
    Some(total)
}

/// The sums behind a report, which can be laid out in several ways.
pub struct Books<'p> {
    policy: &'p Policy,
    sums: Vec<Sum>,
    pub partial: bool,
}

impl<'p> Books<'p> {
    /// The calls that fit, without money that left outside the gateway.
    pub async fn of_calls(
        store: &Store,
        policy: &'p Policy,
        filter: &CallFilter,
        split: Split,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            policy,
            sums: store.sums(filter, split).await?,
            partial: store.hides_calls(filter).await?,
        })
    }

    /// The same with that money, where the filter has days and asks for nothing that only a call has.
    pub async fn read(
        store: &Store,
        policy: &'p Policy,
        filter: &CallFilter,
        split: Split,
    ) -> Result<Self, StoreError> {
        let mut books = Self::of_calls(store, policy, filter, split).await?;
        let refund_id = policy.identities.actions.id(OUTSIDE_ACTION).to_owned();
        let wanted = &filter.books;
        let wants_refunds = wanted
            .action_ids
            .as_ref()
            .is_none_or(|ids| ids.contains(&refund_id));
        if let Some(days) = wanted.days
            && wants_refunds
            && wanted.agent_ids.is_none()
        {
            let outside = store.outside_sums(days, split.by_day).await?;
            match &filter.visibility {
                Some(own) if !own.action_ids.contains(&refund_id) => {
                    books.partial |= !outside.is_empty()
                }
                _ => books.sums.extend(outside),
            }
        }
        Ok(books)
    }

    pub fn total(&self) -> Figures {
        Figures::of(&self.sums, self.policy.globals.rates.as_deref())
    }

    /// The sums must have been split by what is asked for.
    pub fn rows(&self, by: By) -> Vec<ReportRow> {
        let mut by_key = BTreeMap::<String, Vec<&Sum>>::new();
        for sum in &self.sums {
            by_key
                .entry(by.key(sum, self.policy))
                .or_default()
                .push(sum);
        }
        let rates = self.policy.globals.rates.as_deref();
        let rows = by_key.into_iter().map(|(key, sums)| ReportRow {
            key,
            figures: Figures::of(sums, rates),
        });
        rows.collect()
    }
}

/// What someone asks a report for.
pub struct ReportQuery {
    pub days: Days,
    pub by: By,
    pub action: Option<String>,
    pub agent: Option<String>,
}

impl MoneyReport {
    /// With no `visibility` it has every call.
    pub async fn read(
        store: &Store,
        config: &Config,
        policy: &Policy,
        visibility: Option<Visibility>,
        query: &ReportQuery,
    ) -> Result<Self, Refusal> {
        let ReportQuery { days, by, .. } = *query;
        let filter = CallFilter {
            books: BookFilter {
                days: Some(days),
                ..policy.book_filter(query.action.as_deref(), query.agent.as_deref())
            },
            visibility,
            ..CallFilter::default()
        };
        let books = Books::read(store, policy, &filter, by.split()).await?;
        // A name that has left the files may still have calls. With none, it is more likely misspelt.
        if books.sums.is_empty() {
            let actions = policy.tools.values().map(|tool| &tool.action);
            check_name("action", query.action.as_deref(), actions)?;
            check_name(
                "agent",
                query.agent.as_deref(),
                config.directory.agents.keys(),
            )?;
        }
        let total = books.total();
        let rates = policy.globals.rates.as_ref();
        Ok(Self {
            from: days.from.to_string(),
            to: days.to.to_string(),
            timezone: days.zone.to_string(),
            by,
            partial: books.partial,
            rates: rates.map(|rates| rates.excerpt(&total.currencies())),
            rows: books.rows(by),
            total,
        })
    }

    pub fn base(&self) -> Option<Currency> {
        self.rates.as_ref()?.get("base")?.parse().ok()
    }
}

impl Policy {
    /// The zone of a report that names none.
    pub fn own_zone(&self) -> Zone {
        self.globals
            .calendar
            .as_ref()
            .map_or(Zone::UTC, |calendar| calendar.zone)
    }

    /// Narrows calls to an action and an agent, under any name that they have had.
    pub fn book_filter(&self, action: Option<&str>, agent: Option<&str>) -> BookFilter {
        let owned = |ids: Vec<&str>| ids.into_iter().map(String::from).collect();
        BookFilter {
            action_ids: action.map(|name| owned(self.identities.actions.ids(name))),
            agent_ids: agent.map(|name| owned(self.identities.agents.ids(name))),
            ..BookFilter::default()
        }
    }
}

fn check_name<'k>(
    what: &str,
    name: Option<&str>,
    known: impl Iterator<Item = &'k String> + Clone,
) -> Result<(), Refusal> {
    match name {
        Some(name) if !known.clone().any(|own| own == name) => {
            let message = format!(
                "There is no {what} {} ({}).",
                quote(name),
                suggest(name, known)
            );
            Err(Code::InvalidRequest.because(message))
        }
        _ => Ok(()),
    }
}
