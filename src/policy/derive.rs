//! Works out a call's facts, values and amount. It asks for facts and is handed them, so live calls,
//! tests and backtests all run this same code.

use std::sync::Arc;

use super::{Expr, Scope, Tool};
use crate::domain::{
    call::{Cause, Found, Inputs, Reading},
    money::{Amount, Currency, Money, Units, parse_decimal},
    time::Time,
    wire::{Map, Value, path, quote},
};

pub(super) struct Step {
    pub work: Work,
    /// The earlier steps that it reads.
    pub after: Vec<usize>,
}

pub(super) enum Work {
    Fact(Arc<Fact>),
    Value(String, Arc<Expr>),
    Label(String, Arc<Expr>),
    Subject(Arc<Expr>),
    Customer(Arc<Expr>),
    /// `None` is `amount: unknown`.
    Amount(Option<(Arc<Expr>, CurrencySource)>),
}

pub(super) enum CurrencySource {
    Fixed(Currency),
    Computed(Arc<Expr>),
}

pub struct Fact {
    pub name: String,
    pub keep: Vec<String>,
    pub(super) when: Option<Arc<Expr>>,
    pub(super) source: FactSource,
    pub(super) volatile: Vec<String>,
    pub(super) optional: bool,
    pub(super) survives_error: bool,
    pub(super) reason: Option<String>,
}

pub(super) enum FactSource {
    /// Literal text, each piece followed by an expression or the end.
    Http {
        upstream: String,
        pieces: Vec<(String, Option<Arc<Expr>>)>,
    },
    Sql {
        database: String,
        query: String,
        params: Vec<Arc<Expr>>,
    },
}

/// A fact that must be read before the derivation can go on.
pub struct FactRead {
    pub fact: Arc<Fact>,
    pub locator: Locator,
    step: usize,
}

pub enum Locator {
    Http {
        upstream: String,
        target: String,
    },
    Sql {
        database: String,
        query: String,
        params: Vec<Value>,
    },
}

pub enum Lookup {
    Found(Value),
    NotFound,
    Failed(String),
}

/// Why a call cannot go on to the rules.
#[derive(Clone, Debug)]
pub enum Stop {
    Denied(Arc<Cause>),
    Invalid(String),
    Unavailable { fact: String },
}

pub(super) fn failed_expression(name: &str, error: String) -> Arc<Cause> {
    Cause::denial(name, "Policy could not judge this call.", Some(error))
}

pub struct Derivation<'t> {
    tool: &'t Tool,
    pub inputs: Inputs,
    now: Time,
    done: Vec<bool>,
}

impl Tool {
    pub fn has_facts(&self) -> bool {
        self.fact_names().next().is_some()
    }

    pub fn fact_names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| {
            if let Work::Fact(fact) = &step.work {
                Some(fact.name.as_str())
            } else {
                None
            }
        })
    }

    /// Finds the sub-account that the call names, which the agent must be allowed.
    pub(super) fn name_account(
        &self,
        inputs: &mut Inputs,
        allowed: &[String],
        now: Time,
    ) -> Result<(), Arc<Cause>> {
        let Some(expr) = &self.account else {
            return Ok(());
        };
        inputs.account = expr
            .id(&self.scope(inputs, now))
            .map_err(|error| failed_expression("account", error))?;
        match &inputs.account {
            Some(account) if !allowed.contains(account) => {
                let reason = format!("This agent may not act for the account {}.", quote(account));
                Err(Cause::denial("account", reason, None))
            }
            _ => Ok(()),
        }
    }

    /// Works out all that the rules read about a call. If that stops early, the inputs are as far as it got.
    pub(super) async fn derive(
        &self,
        inputs: Inputs,
        now: Time,
        facts: &mut impl FactReader,
    ) -> (Inputs, Result<(), Stop>) {
        let mut derivation = Derivation::new(self, inputs, now);
        let result = derivation.run(facts).await;
        (derivation.inputs, result)
    }
}

/// Where a derivation gets its facts: from upstreams and databases, or from a test or a stored call.
pub trait FactReader {
    /// Looks these facts up, and hands each to [`Derivation::supply`]. None of them needs another.
    fn read(
        &mut self,
        reads: &[FactRead],
        derivation: &mut Derivation<'_>,
    ) -> impl Future<Output = Result<(), Stop>>;
}

/// Facts that a function gives without waiting. A derivation on these is ready the first time it is polled.
pub struct AtHand<F>(pub F);

impl<F: FnMut(&FactRead) -> Lookup> FactReader for AtHand<F> {
    async fn read(
        &mut self,
        reads: &[FactRead],
        derivation: &mut Derivation<'_>,
    ) -> Result<(), Stop> {
        for read in reads {
            derivation.supply(read, self.0(read))?;
        }
        Ok(())
    }
}

impl<'t> Derivation<'t> {
    fn new(tool: &'t Tool, inputs: Inputs, now: Time) -> Self {
        Self {
            tool,
            inputs,
            now,
            done: vec![false; tool.steps.len()],
        }
    }

    async fn run(&mut self, facts: &mut impl FactReader) -> Result<(), Stop> {
        loop {
            let reads = self.advance()?;
            if reads.is_empty() {
                return Ok(());
            }
            facts.read(&reads, self).await?;
        }
    }

    /// Does all that can be done, and returns the facts that can now be read side by side. None means finished.
    fn advance(&mut self) -> Result<Vec<FactRead>, Stop> {
        let mut reads = Vec::new();
        for (index, step) in self.tool.steps.iter().enumerate() {
            if self.done[index] || !step.after.iter().all(|earlier| self.done[*earlier]) {
                continue;
            }
            let scope = self.tool.scope(&self.inputs, self.now);
            let fail = |error| Stop::Denied(failed_expression(&step.work.name(), error));
            match &step.work {
                Work::Fact(fact)
                    if fact
                        .when
                        .as_ref()
                        .map_or(Ok(true), |when| when.is_true(&scope))
                        .map_err(fail)? =>
                {
                    reads.push(FactRead {
                        locator: fact.locate(&scope)?,
                        fact: fact.clone(),
                        step: index,
                    });
                    continue;
                }
                Work::Fact(fact) => drop(self.inputs.facts.insert(fact.name.clone(), Value::Null)),
                Work::Value(name, expr) => {
                    let value = expr.evaluate(&scope).map_err(fail)?;
                    self.inputs.values.insert(name.clone(), value);
                }
                Work::Label(name, expr) => {
                    let value = expr.evaluate(&scope).map_err(fail)?;
                    if !value.is_null() {
                        self.inputs.labels.insert(
                            name.clone(),
                            value
                                .as_id()
                                .map_or_else(|| value.to_string(), String::from),
                        );
                    }
                }
                Work::Subject(expr) => self.inputs.subject = expr.id(&scope).map_err(fail)?,
                Work::Customer(expr) => self.inputs.customer = expr.id(&scope).map_err(fail)?,
                Work::Amount(None) => self.inputs.amount = Some(Amount::Unknown),
                Work::Amount(Some((value, currency))) => {
                    let currency = match currency {
                        CurrencySource::Fixed(currency) => currency.code().into(),
                        CurrencySource::Computed(expr) => expr.evaluate(&scope).map_err(fail)?,
                    };
                    let money = sum(
                        &value.evaluate(&scope).map_err(fail)?,
                        &currency,
                        &self.tool.units,
                    );
                    self.inputs.amount = Some(Amount::Exact(money.map_err(Stop::Invalid)?));
                }
            }
            self.done[index] = true;
        }
        Ok(reads)
    }

    pub fn supply(&mut self, read: &FactRead, lookup: Lookup) -> Result<(), Stop> {
        let fact = &read.fact;
        let kept = match lookup {
            Lookup::Found(document) => fact.kept(&document).map(Some),
            Lookup::NotFound => Ok(None),
            Lookup::Failed(why) => Err(why),
        };
        let found = kept.as_ref().map_or(Found::Unreadable, |kept| {
            if kept.is_some() {
                Found::Yes
            } else {
                Found::No
            }
        });
        let reading = Reading {
            source: read.locator.to_string(),
            found,
            volatile: fact.volatile.clone(),
        };
        self.inputs.readings.insert(fact.name.clone(), reading);
        let value = match kept {
            Ok(None) if !fact.optional => {
                let reason = fact.reason.clone().unwrap_or_else(|| {
                    format!("The {} was not found.", fact.name.replace('_', " "))
                });
                return Err(Stop::Denied(Cause::denial(
                    &format!("facts.{}", fact.name),
                    reason,
                    None,
                )));
            }
            Err(_) if !fact.survives_error => {
                return Err(Stop::Unavailable {
                    fact: fact.name.clone(),
                });
            }
            kept => kept.ok().flatten().unwrap_or_default(),
        };
        self.inputs.facts.insert(fact.name.clone(), value);
        self.done[read.step] = true;
        Ok(())
    }
}

impl Work {
    /// The name by which expressions read its result.
    pub fn name(&self) -> String {
        match self {
            Self::Fact(fact) => format!("facts.{}", fact.name),
            Self::Value(name, _) => format!("values.{name}"),
            Self::Label(name, _) => format!("labels.{name}"),
            Self::Subject(_) => "call.subject".into(),
            Self::Customer(_) => "call.customer".into(),
            Self::Amount(_) => "amount".into(),
        }
    }

    pub fn expressions(&self) -> Vec<&Arc<Expr>> {
        match self {
            Self::Fact(fact) => match &fact.source {
                FactSource::Http { pieces, .. } => pieces
                    .iter()
                    .flat_map(|(_, expr)| expr)
                    .chain(&fact.when)
                    .collect(),
                FactSource::Sql { params, .. } => params.iter().chain(&fact.when).collect(),
            },
            Self::Value(_, expr)
            | Self::Label(_, expr)
            | Self::Subject(expr)
            | Self::Customer(expr) => {
                vec![expr]
            }
            Self::Amount(Some((value, CurrencySource::Computed(currency)))) => {
                vec![value, currency]
            }
            Self::Amount(amount) => amount.iter().map(|(value, _)| value).collect(),
        }
    }
}

impl Fact {
    fn locate(&self, scope: &Scope<'_>) -> Result<Locator, Stop> {
        let fail = |error| Stop::Denied(failed_expression(&format!("facts.{}", self.name), error));
        match &self.source {
            FactSource::Sql {
                database,
                query,
                params,
            } => Ok(Locator::Sql {
                database: database.clone(),
                query: query.clone(),
                params: params
                    .iter()
                    .map(|expr| expr.evaluate(scope))
                    .collect::<Result<_, _>>()
                    .map_err(fail)?,
            }),
            FactSource::Http { upstream, pieces } => {
                let mut target = String::new();
                for (text, expr) in pieces {
                    target.push_str(text);
                    let Some(expr) = expr else { continue };
                    let id = expr
                        .id(scope)
                        .map_err(fail)?
                        .ok_or_else(|| fail(format!("`{}` is null", expr.source)))?;
                    target.push_str(
                        &path::encode(&id).map_err(|error| Stop::Invalid(error.to_string()))?,
                    );
                }
                Ok(Locator::Http {
                    upstream: upstream.clone(),
                    target,
                })
            }
        }
    }

    pub fn kept(&self, document: &Value) -> Result<Value, String> {
        // `{}` or an error with status 200 would otherwise read as all nulls, which no `==` objects to.
        if !self.keep.iter().any(|path| {
            path.split('.')
                .next()
                .is_some_and(|first| document.get(first).is_some())
        }) {
            return Err("the answer has none of the kept fields".into());
        }
        let mut kept = Map::new();
        for path in &self.keep {
            let steps: Vec<_> = path.split('.').collect();
            put(
                &mut kept,
                &steps,
                document
                    .at(steps.iter().copied())
                    .cloned()
                    .unwrap_or_default(),
            );
        }
        Ok(Value::Map(kept))
    }
}

fn put(map: &mut Map, path: &[&str], value: Value) {
    match path {
        [] => {}
        [last] => drop(map.insert((*last).into(), value)),
        [first, rest @ ..] => {
            if let Value::Map(inner) = map.entry((*first).into()).or_insert(Value::Map(Map::new()))
            {
                put(inner, rest, value);
            }
        }
    }
}

impl std::fmt::Display for Locator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Http { upstream, target } => write!(f, "{upstream}: GET {target}"),
            Self::Sql {
                database,
                query,
                params,
            } => {
                write!(
                    f,
                    "{database}: {query} with {}",
                    Value::List(params.clone())
                )
            }
        }
    }
}

fn sum(value: &Value, currency: &Value, units: &Units) -> Result<Money, String> {
    fn items(value: &Value) -> &[Value] {
        if let Value::List(items) = value {
            items
        } else {
            std::slice::from_ref(value)
        }
    }
    let code = |code: &Value| {
        code.as_text()
            .ok_or("the currency is missing")?
            .parse::<Currency>()
    };
    let currencies = items(currency)
        .iter()
        .map(code)
        .collect::<Result<Vec<_>, _>>()?;
    let currency = *currencies.first().ok_or("the currency is missing")?;
    if currencies.iter().any(|other| *other != currency) {
        return Err("the amounts are in more than one currency".into());
    }
    let mut minor = 0i64;
    for item in items(value) {
        let number = item
            .as_id()
            .and_then(parse_decimal)
            .ok_or("the amount is missing, or not a plain number")?;
        // One negative line could hide a large one.
        if number.is_sign_negative() {
            return Err("the amount is negative".into());
        }
        minor = minor
            .checked_add(units.minor(number, currency)?)
            .ok_or("the amount is too large")?;
    }
    if minor == 0 {
        Err("the amount is zero".into())
    } else {
        Ok(Money { minor, currency })
    }
}
