//! The most that one call to a tool can pay with nobody asked.

use super::{AnyCurrency, Bound};
use crate::{
    domain::{
        call::Effect,
        money::{Currency, Threshold},
    },
    policy::{
        Limit, Tool,
        derive::{CurrencySource, Work},
    },
};

/// The most that a threshold covers. What it cannot measure counts as above it.
pub(super) fn within(threshold: &Threshold, currency: AnyCurrency) -> i128 {
    currency
        .and_then(|currency| threshold.most(currency))
        .unwrap_or(0)
}

/// The limits that are sure to apply to each of the tool's calls.
pub(super) fn certain_limits(tool: &Tool) -> impl Iterator<Item = &Limit> {
    let limits = tool.limits.iter().map(AsRef::as_ref);
    limits.filter(|limit: &&Limit| !limit.shadow && limit.when.is_none())
}

/// Every currency that could make a difference to the tool's verdicts.
pub(super) fn currencies_named(tool: &Tool) -> Vec<Currency> {
    let mut currencies: Vec<_> = tool.thresholds().flat_map(Threshold::currencies).collect();
    if let Some(Work::Amount(Some((_, CurrencySource::Fixed(currency))))) = amount_of(tool) {
        currencies.push(*currency);
    }
    currencies
}

fn amount_of(tool: &Tool) -> Option<&Work> {
    tool.step_that_gives("amount").map(|step| &step.work)
}

fn can_be_in(tool: &Tool, currency: AnyCurrency) -> bool {
    match amount_of(tool) {
        Some(Work::Amount(Some((_, CurrencySource::Fixed(fixed))))) => currency == Some(*fixed),
        Some(Work::Amount(Some(_))) => true,
        // Its amount is unknown, or it has none although its action moves money.
        _ => currency.is_none(),
    }
}

pub(super) fn most_for_one_call(tool: &Tool, currency: AnyCurrency) -> Bound {
    if !can_be_in(tool, currency) {
        return Bound::nothing();
    }
    let mut allowed = Bound::nothing();
    let mut ceilings = Vec::new();
    for rule in tool.rules.iter().filter(|rule| !rule.shadow) {
        let name = &rule.cause.name;
        let figure = rule
            .threshold
            .as_ref()
            .map(|threshold| within(threshold, currency));
        if rule.cause.effect == Effect::Allow {
            let bound = Bound::new(figure, name);
            if bound.size() > allowed.size() {
                allowed = bound;
            }
        } else if rule.when.is_none() && !rule.otherwise {
            // With no threshold it stops every call.
            ceilings.push(Bound::new(figure.or(Some(0)), name));
        }
    }
    for limit in certain_limits(tool) {
        let name = &limit.cause.name;
        if limit.count == Some(0) {
            ceilings.push(Bound::new(Some(0), name));
        } else if let Some(total) = &limit.total {
            ceilings.push(Bound::new(Some(within(total, currency)), name));
        }
    }
    match ceilings.into_iter().min_by_key(Bound::size) {
        Some(ceiling) if ceiling.size() < allowed.size() => ceiling,
        _ => allowed,
    }
}
