//! A bound on amounts: a rule's `up_to` or `over`, a limit's `total`, or a row of `authority`.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};

use super::{Amount, Currency, Money, Rates, Rounding, Sums};

/// One figure for each currency. A currency that is not listed is converted, and counts as above if it has no rate.
#[derive(Clone, Debug, Default)]
pub struct Threshold {
    pub figures: Vec<Money>,
    pub rates: Option<Arc<Rates>>,
}

impl Threshold {
    /// The figure that is listed for this very currency.
    pub fn figure(&self, currency: Currency) -> Option<i64> {
        let mut figures = self.figures.iter();
        let listed = figures.find(|figure| figure.currency == currency)?;
        Some(listed.minor)
    }

    /// The figure that an amount in this currency is held against: its own, or else the base's, or else the least.
    pub fn measure_of(&self, currency: Currency) -> Option<Money> {
        if let Some(minor) = self.figure(currency) {
            return Some(Money { minor, currency });
        }
        let rates = self.rates.as_ref()?;
        let mut convertible = Vec::new();
        for figure in &self.figures {
            let minor = figure.minor.into();
            if let Some(worth) = rates.convert(minor, figure.currency, currency, Rounding::Down) {
                convertible.push((figure.currency != rates.base, worth, *figure));
            }
        }
        let first = convertible
            .into_iter()
            .min_by_key(|(is_other, worth, _)| (*is_other, *worth));
        first.map(|(_, _, figure)| figure)
    }

    /// The most that it covers in this currency, in minor units. `None` if it cannot measure that currency.
    pub fn most(&self, currency: Currency) -> Option<i128> {
        let measure = self.measure_of(currency)?;
        if measure.currency == currency {
            return Some(measure.minor.into());
        }
        let rates = self.rates.as_ref()?;
        rates.convert(
            measure.minor.into(),
            measure.currency,
            currency,
            Rounding::Down,
        )
    }

    /// Every currency that it can measure.
    pub fn currencies(&self) -> Vec<Currency> {
        let mut currencies: Vec<_> = self.figures.iter().map(|figure| figure.currency).collect();
        for rated in self.rates.iter().flat_map(|rates| rates.currencies()) {
            if !currencies.contains(&rated) && self.measure_of(rated).is_some() {
                currencies.push(rated);
            }
        }
        currencies
    }

    /// The sums in listed currencies alone, rounded up. What it cannot measure is left out.
    pub fn measured(&self, sums: &Sums) -> Sums {
        let mut measured = Sums::default();
        for (currency, minor) in &sums.0 {
            let Some(measure) = self.measure_of(*currency) else {
                continue;
            };
            let converted = match &self.rates {
                Some(rates) if measure.currency != *currency => {
                    rates.convert(*minor, *currency, measure.currency, Rounding::Up)
                }
                _ => Some(*minor),
            };
            measured.add(measure.currency, converted.unwrap_or(i128::MAX));
        }
        measured
    }

    /// For the agent: why this amount counts as above whatever its size, if it does.
    pub fn why_unmeasured(&self, amount: Option<Amount>) -> Option<String> {
        match amount? {
            Amount::Exact(money) if self.measure_of(money.currency).is_some() => None,
            Amount::Exact(money) => Some(format!(
                "Policy has no figure in {}, so any amount in that currency counts as too large.",
                money.currency.code()
            )),
            Amount::Unknown => Some("Its amount is not known, so it counts as too large.".into()),
        }
    }

    /// Whether the amount is known, and at or below the figure for its currency.
    pub fn covers(&self, amount: Option<Amount>) -> bool {
        amount.and_then(Amount::exact).is_some_and(|money| {
            self.most(money.currency)
                .is_some_and(|most| i128::from(money.minor) <= most)
        })
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures: Vec<_> = self.figures.iter().map(Money::to_string).collect();
        f.write_str(&figures.join(", "))
    }
}

impl Serialize for Threshold {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.figures.iter().map(Money::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threshold(figures: &[&str]) -> Threshold {
        let worth = [("EUR", "1.08"), ("JPY", "0.0067"), ("KWD", "3.25")];
        let worth = worth.map(|(code, rate)| (code.parse().unwrap(), rate.parse().unwrap()));
        Threshold {
            figures: figures.iter().map(|text| text.parse().unwrap()).collect(),
            rates: Some(Arc::new(Rates::new("USD".parse().unwrap(), worth.into()))),
        }
    }

    #[test]
    fn a_rate_rounds_against_the_agent_and_gives_way_to_a_listed_figure() {
        for (figures, within, above) in [
            (&["100 USD"][..], "92.59 EUR", "92.60 EUR"),
            (&["100 USD"], "14925 JPY", "14926 JPY"),
            (&["100 USD"], "30.769 KWD", "30.770 KWD"),
            (&["108 USD"], "100 EUR", "100.01 EUR"),
            (&["100 USD", "10 EUR"], "10 EUR", "10.01 EUR"),
            (&["100 USD", "10 EUR"], "14925 JPY", "14926 JPY"),
            (&["100 EUR", "1000 JPY"], "6.70 USD", "6.71 USD"),
            (&["100 USD"], "100 USD", "0.01 GBP"),
            (&["100 GBP"], "100 GBP", "0.01 USD"),
        ] {
            let covers =
                |text: &str| threshold(figures).covers(Some(Amount::Exact(text.parse().unwrap())));
            assert!(covers(within) && !covers(above), "{figures:?}: {within}");
        }
    }
}
