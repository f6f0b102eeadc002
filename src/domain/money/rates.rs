//! The exchange rates that policy fixes. They are for judging and for reports, and no request is ever changed by them.

use std::{collections::BTreeMap, fmt};

use num_bigint::BigInt;
use rust_decimal::Decimal;

use super::Currency;

#[derive(Debug)]
pub struct Rates {
    pub base: Currency,
    /// What one major unit is worth in the base currency. Each is above zero, and the base's own is 1.
    worth: BTreeMap<Currency, Decimal>,
}

/// Which way a conversion rounds.
#[derive(Clone, Copy)]
pub enum Rounding {
    /// For an amount that is asked for.
    Up,
    /// For a bound.
    Down,
    /// For a report.
    Nearest,
}

/// As in `1 EUR is 1.08 USD, 1 JPY is 0.0067 USD`, so that a rate which is upside down shows.
impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut each = Vec::new();
        for (currency, rate) in &self.worth {
            if *currency != self.base || self.worth.len() == 1 {
                each.push(format!(
                    "1 {} is {rate} {}",
                    currency.code(),
                    self.base.code()
                ));
            }
        }
        f.write_str(&each.join(", "))
    }
}

impl Rates {
    pub fn new(base: Currency, mut worth: BTreeMap<Currency, Decimal>) -> Self {
        worth.retain(|_, rate| *rate > Decimal::ZERO);
        worth.insert(base, Decimal::ONE);
        Self { base, worth }
    }

    pub fn currencies(&self) -> impl Iterator<Item = Currency> {
        self.worth.keys().copied()
    }

    pub fn of(&self, currency: Currency) -> Option<Decimal> {
        self.worth.get(&currency).copied()
    }

    /// Minor units of one currency as minor units of another. `None` if either has no rate.
    pub fn convert(
        &self,
        minor: i128,
        from: Currency,
        to: Currency,
        rounding: Rounding,
    ) -> Option<i128> {
        let from_rate = self.of(from)?;
        let to_rate = self.of(to)?;
        let ten = BigInt::from(10);
        let above = BigInt::from(minor.max(0))
            * from_rate.mantissa()
            * ten.pow(to_rate.scale() + to.decimals());
        let below = to_rate.mantissa() * ten.pow(from_rate.scale() + from.decimals());
        let converted = match rounding {
            Rounding::Up => (above + &below - 1) / below,
            Rounding::Down => above / below,
            Rounding::Nearest => (above * 2 + &below) / (below * 2),
        };
        Some(i128::try_from(converted).unwrap_or(i128::MAX))
    }

    /// The rates that [`Self::excerpt`] wrote.
    pub fn from_excerpt(excerpt: &BTreeMap<String, String>) -> Option<Self> {
        let mut worth = BTreeMap::new();
        for (code, rate) in excerpt.iter().filter(|(code, _)| *code != "base") {
            worth.insert(code.parse().ok()?, rate.parse().ok()?);
        }
        Some(Self::new(excerpt.get("base")?.parse().ok()?, worth))
    }

    /// The base and the rates of these currencies, as the policy file writes them.
    pub fn excerpt(&self, currencies: &[Currency]) -> BTreeMap<String, String> {
        let mut excerpt = BTreeMap::from([("base".to_owned(), self.base.code().to_owned())]);
        for (currency, rate) in &self.worth {
            if *currency != self.base && currencies.contains(currency) {
                excerpt.insert(currency.code().into(), rate.to_string());
            }
        }
        excerpt
    }
}
