//! Compiles `rates`.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use crate::{
    domain::money::{Currency, Rates, parse_decimal},
    policy::yaml::{At, Entries, Problems},
};

const BASE: &str = "base";

pub(super) fn compile(file: &At<Entries<At<String>>>, problems: &mut Problems) -> Option<Rates> {
    let Some((_, base)) = file.iter().find(|(key, _)| key.value == BASE) else {
        let problem = file.problem("`base` is missing");
        problems.add(problem.help("name the currency that the rates are in, as in `base: USD`"));
        return None;
    };
    let base: Currency = problems.read(base, str::parse)?;
    let mut worth = BTreeMap::new();
    for (key, text) in file.iter().filter(|(key, _)| key.value != BASE) {
        let currency = problems.read(key, str::parse::<Currency>);
        let (Some(currency), Some(rate)) = (currency, problems.read(text, parse_rate)) else {
            continue;
        };
        if worth.insert(currency, rate).is_some() {
            let problem = key.problem(format!("{} is listed twice", currency.code()));
            problems.add(problem.help("keep one rate"));
        }
        if currency == base && rate != Decimal::ONE {
            let problem = text.problem(format!("{} is the base, so it is worth 1", base.code()));
            problems.add(problem.help("remove this rate"));
        }
    }
    Some(Rates::new(base, worth))
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a rate; write what one unit is worth in the base currency, with a point and above zero, as in `\"1.08\"`"
)]
struct NotARate(String);

fn parse_rate(text: &str) -> Result<Decimal, NotARate> {
    match parse_decimal(text.trim()) {
        Some(rate) if rate > Decimal::ZERO => Ok(rate),
        _ => Err(NotARate(text.into())),
    }
}
