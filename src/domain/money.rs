//! Exact amounts, in ISO 4217 minor units.

mod rates;
mod threshold;

use std::{cmp::Ordering, collections::BTreeMap, fmt, str::FromStr};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode::Write};
use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use rates::{Rates, Rounding};
pub use threshold::Threshold;

use super::compact;

/// An amount in one currency, counted in whole minor units so that nothing is ever rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Money {
    #[n(0)]
    pub minor: i64,
    #[n(1)]
    pub currency: Currency,
}

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Amount::Exact(*self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = Amount::deserialize(deserializer)?;
        amount
            .exact()
            .ok_or_else(|| de::Error::custom("the amount is unknown"))
    }
}

/// What a call moves. An unknown amount is above every threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Amount {
    #[n(0)]
    Exact(#[n(0)] Money),
    #[n(1)]
    Unknown,
}

impl Amount {
    /// Whether a limit should count this, rather than an `earlier` reading of the same call.
    pub fn outweighs(self, earlier: Option<Self>) -> bool {
        match (self.exact(), earlier.and_then(Self::exact)) {
            (Some(ours), Some(theirs)) => {
                ours.currency != theirs.currency || ours.minor > theirs.minor
            }
            (ours, _) => ours.is_some(),
        }
    }

    pub fn exact(self) -> Option<Money> {
        match self {
            Self::Exact(money) => Some(money),
            Self::Unknown => None,
        }
    }
}

/// An ISO 4217 currency that has a minor unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Currency(iso_currency::Currency);

impl Currency {
    pub fn code(self) -> &'static str {
        self.0.code()
    }

    pub fn decimals(self) -> u32 {
        self.0.exponent().map_or(0, u32::from)
    }

    /// Minor units as a plain decimal, such as `1234.50`, which a spreadsheet can sum.
    pub fn number(self, minor: i128) -> String {
        let decimals = self.decimals() as usize;
        let sign = if minor < 0 { "-" } else { "" };
        let mut text = format!("{sign}{:01$}", minor.unsigned_abs(), decimals + 1);
        if decimals > 0 {
            text.insert(text.len() - decimals, '.');
        }
        text
    }
}

/// Why text or a number cannot be read as an exact amount of money.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MoneyError {
    #[error("`{0}` is not an ISO 4217 currency; write a code such as `USD`")]
    UnknownCurrency(String),
    #[error("`{text}` is not an ISO 4217 currency; did you mean `{near}`?")]
    MisspeltCurrency { text: String, near: &'static str },
    #[error(
        "`{0}` needs a number and a currency code, as in `100 USD`; \
             write a code for a symbol, and `${{name}}` for a variable; inside [ ], put quotes around a figure that has a comma"
    )]
    Incomplete(String),
    #[error("`{text}` is ambiguous or not an amount; write it like `{example}`")]
    Ambiguous { text: String, example: Money },
    #[error("{0} is too large")]
    TooLarge(Decimal),
    #[error("{number} is finer than the smallest unit of {}", currency.code())]
    TooFine { number: Decimal, currency: Currency },
}

impl FromStr for Currency {
    type Err = MoneyError;
    fn from_str(text: &str) -> Result<Self, MoneyError> {
        const COMMON: [&str; 20] = [
            "USD", "EUR", "GBP", "JPY", "CAD", "AUD", "CHF", "CNY", "INR", "BRL", "MXN", "SEK",
            "NOK", "DKK", "PLN", "NZD", "SGD", "HKD", "KRW", "ZAR",
        ];
        let code = text.to_ascii_uppercase();
        // Gold and the test codes have no minor unit, so no amount in them is exact.
        if let Some(known) = iso_currency::Currency::from_code(&code)
            && known.exponent().is_some()
        {
            return Ok(Self(known));
        }
        let near = COMMON
            .iter()
            .find(|common| strsim::damerau_levenshtein(common, &code) == 1);
        match near {
            Some(near) => Err(MoneyError::MisspeltCurrency {
                text: text.into(),
                near,
            }),
            None => Err(MoneyError::UnknownCurrency(text.into())),
        }
    }
}

impl<C> Encode<C> for Currency {
    fn encode<W: Write>(&self, to: &mut Encoder<W>, _: &mut C) -> compact::Written<W> {
        to.str(self.code())?.ok()
    }
}

impl<C> Decode<'_, C> for Currency {
    fn decode(from: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        from.str()?.parse().map_err(decode::Error::message)
    }
}

impl Ord for Currency {
    fn cmp(&self, other: &Self) -> Ordering {
        self.code().cmp(other.code())
    }
}

impl PartialOrd for Currency {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Running totals, by currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums(pub BTreeMap<Currency, i128>);

impl Sums {
    pub fn add(&mut self, currency: Currency, minor: i128) {
        let sum = self.0.entry(currency).or_default();
        *sum = sum.saturating_add(minor);
        if *sum == 0 {
            self.0.remove(&currency);
        }
    }

    pub fn add_amount(&mut self, amount: Option<Amount>) {
        if let Some(money) = amount.and_then(Amount::exact) {
            self.add(money.currency, money.minor.into());
        }
    }
}

/// How a tool writes its numbers.
#[derive(Clone, Debug, Default)]
pub struct Units {
    pub major: bool,
    /// Zero is an amount, and not a mistake.
    pub may_be_zero: bool,
    /// Where the provider's minor unit differs from ISO 4217's.
    pub decimals: BTreeMap<Currency, u32>,
}

impl Units {
    /// Converts a number in the tool's units to ISO 4217 minor units, exactly or not at all.
    pub fn minor(&self, number: Decimal, currency: Currency) -> Result<i64, MoneyError> {
        let theirs = if self.major {
            0
        } else {
            self.decimals
                .get(&currency)
                .copied()
                .unwrap_or(currency.decimals())
        };
        let number = number.normalize();
        let too_large = || MoneyError::TooLarge(number);
        let scaled = number
            .mantissa()
            .checked_mul(10i128.pow(currency.decimals()))
            .ok_or_else(too_large)?;
        let divisor = 10i128
            .checked_pow(number.scale() + theirs)
            .ok_or_else(too_large)?;
        if scaled % divisor != 0 || (!self.major && number.scale() > 0) {
            return Err(MoneyError::TooFine { number, currency });
        }
        (scaled / divisor).to_i64().ok_or_else(too_large)
    }
}

/// One spelling for each number: `10`, `10.00` and `1e1` all give `10`.
pub fn plain_number(text: &str) -> String {
    match parse_decimal(text) {
        Some(number) => number.normalize().to_string(),
        None => text.into(),
    }
}

/// Reads a JSON number, or a plain decimal, without rounding.
pub fn parse_decimal(text: &str) -> Option<Decimal> {
    let (digits, exponent) = match text.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, exponent.parse::<i8>().ok()?),
        None => (text, 0),
    };
    if !digits
        .trim_start_matches('-')
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        return None;
    }
    let number = Decimal::from_str_exact(digits).ok()?.normalize();
    let scale = i64::from(number.scale()) - i64::from(exponent);
    // A `Decimal` has no negative scale, so those places become zeros in the mantissa.
    let zeros = u32::try_from(-scale.min(0)).ok()?;
    let places = u32::try_from(scale.max(0)).ok()?;
    let mantissa = number.mantissa().checked_mul(10i128.checked_pow(zeros)?)?;
    let number = Decimal::try_from_i128_with_scale(mantissa, places).ok()?;
    Some(number.normalize())
}

/// Reads money as people write it: `100 USD`, `usd 19.99`, `1,000.00 USD`.
impl FromStr for Money {
    type Err = MoneyError;
    fn from_str(text: &str) -> Result<Self, MoneyError> {
        let text = text.trim();
        let number = text.trim_matches(|c: char| c.is_alphabetic() || c.is_whitespace());
        let code = text.replacen(number, "", 1);
        if code.trim().is_empty() || number.is_empty() || number.ends_with(['_', '$']) {
            return Err(MoneyError::Incomplete(text.into()));
        }
        let currency: Currency = code.trim().parse()?;
        let Some(decimal) = parse_figure(number, currency) else {
            let example = Self {
                minor: 1234 * 10i64.pow(currency.decimals()),
                currency,
            };
            return Err(MoneyError::Ambiguous {
                text: text.into(),
                example,
            });
        };
        let major_units = Units {
            major: true,
            ..Units::default()
        };
        let minor = major_units.minor(decimal, currency)?;
        Ok(Self { minor, currency })
    }
}

/// Reads a figure such as `1,000.00`, unless two readers could take it for different amounts.
fn parse_figure(number: &str, currency: Currency) -> Option<Decimal> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_plain = number
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b",.".contains(&byte));
    if !is_plain || fraction.contains(',') || fraction.len() > currency.decimals() as usize {
        return None;
    }
    if let Some((first, rest)) = whole.split_once(',') {
        let is_in_thousands = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(',').all(|group| group.len() == 3);
        // With three decimals, `1,000` is one dinar to some readers and a thousand to others.
        let has_two_readings = fraction.is_empty() && currency.decimals() == 3;
        if !is_in_thousands || has_two_readings {
            return None;
        }
    }
    parse_decimal(&number.replace(',', ""))
}

fn write_minor(f: &mut fmt::Formatter<'_>, minor: i128, currency: Currency) -> fmt::Result {
    write!(f, "{} {}", currency.number(minor), currency.code())
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_minor(f, self.minor.into(), self.currency)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(money) => money.fmt(f),
            Self::Unknown => f.write_str("an unknown amount"),
        }
    }
}

impl fmt::Display for Sums {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("nothing");
        }
        for (index, (currency, minor)) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_str(" + ")?;
            }
            write_minor(f, *minor, *currency)?;
        }
        Ok(())
    }
}

impl Serialize for Currency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> Deserialize<'de> for Currency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// The serialised form of an [`Amount`].
#[derive(Serialize, Deserialize)]
struct Written {
    minor: Option<i64>,
    currency: Option<Currency>,
    #[serde(skip_deserializing)]
    text: String,
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let money = self.exact();
        Written {
            minor: money.map(|m| m.minor),
            currency: money.map(|m| m.currency),
            text: self.to_string(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Written {
            minor, currency, ..
        } = Written::deserialize(deserializer)?;
        match (minor, currency) {
            (Some(minor), Some(currency)) => Ok(Self::Exact(Money { minor, currency })),
            _ => Ok(Self::Unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_read_as_people_write_it() {
        for (text, expected) in [
            ("19.99 USD", "19.99 USD"),
            ("1,000.00 usd", "1000.00 USD"),
            ("EUR\u{a0}1,234,567", "1234567.00 EUR"),
            ("15000JPY", "15000 JPY"),
            ("1.5 KWD", "1.500 KWD"),
            ("0 USD", "0.00 USD"),
        ] {
            assert_eq!(text.parse::<Money>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn ambiguous_money_is_refused() {
        for text in [
            "100",
            "USD",
            "$100",
            "1.000 EUR",
            "1,00 EUR",
            "1.000,00 EUR",
            "1,000 KWD",
            "1.5 JPY",
            "-5 USD",
            "1e3 USD",
            "1 000 USD",
            "0,100 USD",
            "5 XAU",
            "1k USD",
            "99999999999999999999 USD",
        ] {
            assert!(text.parse::<Money>().is_err(), "{text}");
        }
        assert!(
            "5 UDS"
                .parse::<Money>()
                .unwrap_err()
                .to_string()
                .contains("did you mean `USD`")
        );
    }

    #[test]
    fn numbers_convert_exactly_or_not_at_all() {
        let minor = |units: &Units, text, code: &str| {
            units
                .minor(parse_decimal(text).unwrap(), code.parse().unwrap())
                .ok()
        };
        let major = Units {
            major: true,
            ..Units::default()
        };
        assert_eq!(minor(&major, "19.99", "USD"), Some(1999));
        assert_eq!(minor(&major, "1.999e1", "USD"), Some(1999));
        assert_eq!(minor(&major, "2E2", "USD"), Some(20000));
        assert_eq!(minor(&major, "19.999", "USD"), None);
        assert_eq!(minor(&major, "1e20", "USD"), None);
        let stripe = Units {
            major: false,
            may_be_zero: false,
            decimals: [("ISK".parse().unwrap(), 2), ("MGA".parse().unwrap(), 0)].into(),
        };
        assert_eq!(minor(&stripe, "300000", "isk"), Some(3000));
        assert_eq!(minor(&stripe, "300050", "isk"), None);
        assert_eq!(minor(&stripe, "5", "mga"), Some(500));
        assert_eq!(minor(&stripe, "5.5", "mga"), None);
        assert_eq!(parse_decimal("1_000"), None);
    }
}
