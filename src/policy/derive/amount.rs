//! Adds up the amount of a call, exactly or not at all.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    domain::{
        money::{Currency, Money, MoneyError, Units, parse_decimal},
        wire::Value,
    },
    policy::{
        Globals,
        expr::{Expr, ExprError, Scope},
        file::{AmountFile, Unit},
        yaml::Problems,
    },
};

/// Where an amount's currency comes from: the policy file, or the call.
pub(in crate::policy) enum CurrencySource {
    Fixed(Currency),
    Computed(Arc<Expr>),
}

impl CurrencySource {
    pub fn expression(&self) -> Option<&Arc<Expr>> {
        match self {
            Self::Fixed(_) => None,
            Self::Computed(expr) => Some(expr),
        }
    }

    pub fn evaluate(&self, scope: &Scope<'_>) -> Result<Value, ExprError> {
        match self {
            Self::Fixed(currency) => Ok(currency.code().into()),
            Self::Computed(expr) => expr.evaluate(scope),
        }
    }
}

/// Where an amount of money is, and how it is written.
pub(in crate::policy) struct Figure {
    pub value: Arc<Expr>,
    pub currency: CurrencySource,
    units: Units,
}

impl Figure {
    pub fn new(
        file: &AmountFile,
        decimals: &BTreeMap<Currency, u32>,
        globals: &Globals,
        problems: &mut Problems,
    ) -> Option<Self> {
        let is_code = file.currency.bytes().all(|byte| byte.is_ascii_alphabetic());
        let currency = if is_code {
            CurrencySource::Fixed(problems.read(&file.currency, str::parse)?)
        } else {
            CurrencySource::Computed(Arc::new(
                problems.keep(Expr::parse(&file.currency, globals))?,
            ))
        };
        Some(Self {
            value: Arc::new(problems.keep(Expr::parse(&file.value, globals))?),
            currency,
            units: Units {
                major: file.unit == Unit::Major,
                may_be_zero: file.may_be_zero,
                decimals: decimals.clone(),
            },
        })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Arc<Expr>> {
        [&self.value].into_iter().chain(self.currency.expression())
    }

    /// `None` if it is not there, or is no sum of money.
    pub fn read(&self, scope: &Scope<'_>) -> Option<Money> {
        let value = self.value.evaluate(scope).ok()?;
        let currency = self.currency.evaluate(scope).ok()?;
        sum(&value, &currency, &self.units).ok()
    }
}

/// Why a call's amount cannot be judged. The agent is shown the text.
#[derive(Debug, thiserror::Error)]
pub(in crate::policy) enum AmountError {
    #[error("the currency is missing")]
    NoCurrency,
    #[error("the amounts are in more than one currency")]
    MixedCurrencies,
    #[error("the amount is missing, or not a plain number")]
    NotANumber,
    #[error("the amount is negative")]
    Negative,
    #[error("the amount is too large")]
    TooLarge,
    #[error("the amount is zero")]
    Zero,
    #[error(transparent)]
    Money(#[from] MoneyError),
}

/// The total of a number or a list of numbers, written in the tool's units.
pub(in crate::policy) fn sum(
    value: &Value,
    currency: &Value,
    units: &Units,
) -> Result<Money, AmountError> {
    let currency = single_currency(currency)?;
    let mut minor = 0i64;
    for item in items(value) {
        let number = item
            .as_id()
            .and_then(parse_decimal)
            .ok_or(AmountError::NotANumber)?;
        // One negative line could hide a large one.
        if number.is_sign_negative() {
            return Err(AmountError::Negative);
        }
        minor = minor
            .checked_add(units.minor(number, currency)?)
            .ok_or(AmountError::TooLarge)?;
    }
    // An empty list may mean all of it, whatever zero does.
    if minor == 0 && (!units.may_be_zero || items(value).is_empty()) {
        return Err(AmountError::Zero);
    }
    Ok(Money { minor, currency })
}

/// The currency that a code, or every code in a list, names.
fn single_currency(codes: &Value) -> Result<Currency, AmountError> {
    let mut currencies: Vec<Currency> = Vec::new();
    for code in items(codes) {
        let code = code.as_text().ok_or(AmountError::NoCurrency)?;
        currencies.push(code.parse()?);
    }
    let first = *currencies.first().ok_or(AmountError::NoCurrency)?;
    if currencies.iter().any(|other| *other != first) {
        return Err(AmountError::MixedCurrencies);
    }
    Ok(first)
}

/// A list's items. Any other value counts as a list of one.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::List(items) => items,
        other => std::slice::from_ref(other),
    }
}
