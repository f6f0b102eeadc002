//! A report's figures as pages show them, each with the link to what is behind it.

use super::format::{self, grouped};
use crate::{
    domain::{books::Figure, money::Sums},
    gateway::{books::Figures, live_config::LiveConfig},
};

pub(super) struct Cell {
    pub figure: Figure,
    pub calls: u64,
    /// One for each currency, and one for amounts that are not known.
    pub amounts: Vec<String>,
    /// The same in the base currency, unless that is all there is.
    pub in_base: Option<String>,
    pub link: String,
}

impl Cell {
    /// `query` has the filters of the calls that `figures` are of.
    pub fn new(figure: Figure, figures: &Figures, query: &str, live: &LiveConfig) -> Self {
        let total = figures.get(figure);
        let money = |currency, minor| grouped(Sums([(currency, minor)].into()));
        let mut amounts: Vec<_> = total
            .amount
            .0
            .iter()
            .map(|(currency, minor)| money(*currency, *minor))
            .collect();
        if total.unknown_amounts > 0 {
            amounts.push(format!(
                "{} of unknown amount",
                grouped(total.unknown_amounts)
            ));
        }
        let mut in_base = None;
        if let (Some(rates), Some(minor)) = (&live.policy.globals.rates, total.in_base)
            && total
                .amount
                .0
                .keys()
                .any(|currency| *currency != rates.base)
        {
            in_base = Some(money(rates.base, minor));
        }
        Self {
            figure,
            calls: total.calls,
            amounts,
            in_base,
            link: match figure {
                Figure::Outside => format!("/findings?only=outside&{query}"),
                _ => format!("/calls?figure={figure}&{query}"),
            },
        }
    }

    pub fn count(&self) -> String {
        match (self.figure, self.calls) {
            (Figure::Outside, 1) => "1 refund".into(),
            (Figure::Outside, count) => format!("{} refunds", grouped(count)),
            (_, count) => grouped(format::calls(count as usize)),
        }
    }
}

/// Those of `wanted` that have any calls.
pub(super) fn with_calls(wanted: &[Figure], figures: &Figures) -> Vec<Figure> {
    let has_calls = |figure: &Figure| figures.get(*figure).calls > 0;
    wanted.iter().copied().filter(has_calls).collect()
}
