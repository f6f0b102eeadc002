//! Works out a call's facts, values and amount. It asks for facts and is handed them, so live calls,
//! tests and backtests all run this same code.

pub(super) mod amount;
mod each;
mod fact;
pub(super) mod former;
pub(super) mod stored;

use std::sync::Arc;

pub(super) use amount::CurrencySource;
pub use each::EntryPlace;
pub use fact::{Fact, Locator, Lookup};
pub(super) use fact::{FactSource, GraphqlSource};

use super::{Expr, ExprError, Scope, Tool, expr::is_met};
use crate::domain::{
    call::{Cause, Found, Inputs, ItemReading},
    money::Amount,
    time::Time,
    wire::{Map, Value},
};

/// One thing to work out about a call, with what must be worked out before it.
pub(super) struct Step {
    pub work: Work,
    /// The earlier steps that it reads.
    pub after: Vec<usize>,
}

/// What a step works out, and from which expression or source.
pub(super) enum Work {
    Fact(Arc<Fact>),
    Value(String, Arc<Expr>),
    Label(String, Arc<Expr>),
    Subject(Arc<Expr>),
    Customer(Arc<Expr>),
    /// `None` is `amount: unknown`.
    Amount(Option<(Arc<Expr>, CurrencySource)>),
}

/// A fact that must be read before the derivation can go on.
pub struct FactRead {
    pub fact: Arc<Fact>,
    pub locator: Locator,
    /// Set for one entry of a fact with `each`.
    pub entry: Option<EntryPlace>,
    step: usize,
}

/// Why a call cannot go on to the rules.
#[derive(Clone, Debug)]
pub enum Stop {
    Denied(Arc<Cause>),
    Invalid(String),
    Unavailable { fact: String },
}

/// The denial of a call on which an expression failed. Only people see the error, since it may quote a fact.
pub(super) fn failed_expression(name: &str, error: ExprError) -> Arc<Cause> {
    Cause::denial(
        name,
        "Policy could not judge this call.",
        Some(error.to_string()),
    )
}

/// A call's inputs while they are being worked out. It pauses whenever it needs a fact.
pub struct Derivation<'t> {
    tool: &'t Tool,
    pub inputs: Inputs,
    now: Time,
    done: Vec<bool>,
    /// The steps of an observed call that failed, in order. It goes on with all that does not need them.
    failures: Vec<(usize, Stop)>,
    /// The facts again, with the fields that only the tool's former expressions read.
    former_facts: Map,
}

/// How far a derivation got.
pub(super) struct Derived {
    pub inputs: Inputs,
    pub result: Result<(), Stop>,
    /// For each of the tool's steps.
    pub done: Vec<bool>,
    /// A fact of an observed call that could not be read.
    pub outage: Option<String>,
}

impl Tool {
    /// The dotted paths that are read of a fact's document.
    pub fn paths_in<'t>(&'t self, fact: &'t Fact) -> Vec<&'t str> {
        let kept = fact.keep.iter().map(String::as_str);
        kept.chain(self.former.paths_in(&fact.name)).collect()
    }

    /// Whether a call's inputs are complete once its request has been read.
    pub(super) fn derives_nothing(&self) -> bool {
        self.steps.is_empty() && self.former.is_empty()
    }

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
        inputs.check_account(allowed)
    }

    /// Works out all that the rules read about a call. If that stops early, the inputs are as far as it got.
    pub(super) async fn derive(
        &self,
        inputs: Inputs,
        now: Time,
        facts: &mut impl FactReader,
    ) -> Derived {
        let mut derivation = Derivation::new(self, inputs, now);
        let result = derivation.run(facts).await;
        if result.is_ok() {
            self.add_former_names(&mut derivation.inputs, derivation.former_facts, now);
        }
        let mut stops = derivation.failures.iter().map(|(_, stop)| stop);
        let first = stops.clone().next().cloned();
        Derived {
            inputs: derivation.inputs,
            result: first.map_or(result, Err),
            done: derivation.done,
            outage: stops.find_map(|stop| match stop {
                Stop::Unavailable { fact } => Some(fact.clone()),
                _ => None,
            }),
        }
    }
}

/// Where a derivation gets its facts: from upstreams and databases, or from a test or a stored call.
pub trait FactReader {
    /// Looks these facts up, and hands each to [`Derivation::supply`], in order. None of them needs another.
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
            failures: Vec::new(),
            former_facts: Map::new(),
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
            if self.done[index]
                || self.has_failed(index)
                || !step.after.iter().all(|earlier| self.done[*earlier])
            {
                continue;
            }
            match self.run_step(index, &step.work) {
                Ok(needed) => {
                    self.done[index] = needed.is_empty();
                    reads.extend(needed);
                }
                Err(stop) => self.fail(index, stop)?,
            }
        }
        Ok(reads)
    }

    /// Stops the call, unless it is observed.
    fn fail(&mut self, step: usize, stop: Stop) -> Result<(), Stop> {
        if !self.inputs.is_observed {
            return Err(stop);
        }
        self.failures.push((step, stop));
        Ok(())
    }

    fn has_failed(&self, step: usize) -> bool {
        self.failures.iter().any(|(failed, _)| *failed == step)
    }

    /// Does one step, or returns what must be read for it.
    fn run_step(&mut self, index: usize, work: &Work) -> Result<Vec<FactRead>, Stop> {
        let scope = self.tool.scope(&self.inputs, self.now);
        let fail = |error| Stop::Denied(failed_expression(&work.name(), error));
        match work {
            Work::Fact(fact) => {
                if is_met(fact.when.as_deref(), &scope).map_err(fail)? {
                    if let Some(each) = &fact.each {
                        return self.start_entries(index, fact, each);
                    }
                    return Ok(vec![FactRead {
                        locator: fact.locate(&scope)?,
                        fact: fact.clone(),
                        entry: None,
                        step: index,
                    }]);
                }
                self.inputs.facts.insert(fact.name.clone(), Value::Null);
            }
            Work::Value(name, expr) => {
                let mut value = expr.evaluate(&scope).map_err(fail)?;
                if let Some(added) = self.inputs.added_to_values.get(name)
                    && let Some(Ok(today)) = value.as_id().map(str::parse::<i64>)
                {
                    value = today.saturating_add(*added).into();
                }
                self.inputs.values.insert(name.clone(), value.compact());
            }
            Work::Label(name, expr) => {
                let value = expr.evaluate(&scope).map_err(fail)?;
                if let Some(text) = label_text(&value) {
                    self.inputs.labels.insert(name.clone(), text);
                }
            }
            Work::Subject(expr) => {
                let subject = expr.id(&scope).map_err(fail)?;
                // Null would turn off repeats and turns without a word.
                if subject.is_none() && self.reads_missing_field(index, &scope) {
                    return Err(fail(ExprError::Null {
                        expression: expr.source.to_string(),
                    }));
                }
                self.inputs.subject = subject;
            }
            Work::Customer(expr) => self.inputs.customer = expr.id(&scope).map_err(fail)?,
            Work::Amount(None) => self.inputs.amount = Some(Amount::Unknown),
            Work::Amount(Some((value, currency))) => {
                let currency = currency.evaluate(&scope).map_err(fail)?;
                let value = value.evaluate(&scope).map_err(fail)?;
                let money = amount::sum(&value, &currency, &self.tool.units)
                    .map_err(|error| Stop::Invalid(error.to_string()))?;
                self.inputs.amount = Some(Amount::Exact(money));
            }
        }
        Ok(Vec::new())
    }

    /// Whether a step reads a field that its fact was found to lack.
    fn reads_missing_field(&self, index: usize, scope: &Scope<'_>) -> bool {
        let paths = self.tool.paths_behind(&self.tool.steps[index]);
        paths.into_iter().any(|path| {
            let is_field = path.starts_with("facts.") && path.split('.').count() > 2;
            is_field && scope.lookup(path).is_some_and(|value| value.is_null())
        })
    }

    /// Takes the result of looking a fact up. It stops the call if policy cannot do without the fact.
    pub fn supply(&mut self, read: &FactRead, lookup: Lookup) -> Result<(), Stop> {
        let fact = &read.fact;
        let (found, value) = match lookup {
            Lookup::Found(document) => match fact.kept(&document) {
                Ok(kept) => {
                    let former = self.tool.former.fields_of(&fact.name, &document);
                    self.former_facts.extend(former);
                    (Found::Yes, kept.compact())
                }
                Err(_) => (Found::Unreadable, Value::Null),
            },
            Lookup::NotFound => (Found::No, Value::Null),
            Lookup::Failed => (Found::Unreadable, Value::Null),
        };
        let source = read.locator.to_string();
        if read.entry.is_some() {
            // Entries are kept as they come, so that a call which one of them stops can still be replayed.
            self.add_entry(fact, ItemReading { source, found }, value);
            self.check_found(read, found)?;
            let is_last = read
                .entry
                .is_some_and(|place| place.index + 1 == place.count);
            self.done[read.step] = is_last && !self.has_failed(read.step);
            return Ok(());
        }
        let reading = fact.reading(source, found);
        self.inputs.readings.insert(fact.name.clone(), reading);
        self.check_found(read, found)?;
        if !self.has_failed(read.step) {
            self.inputs.facts.insert(fact.name.clone(), value);
            self.done[read.step] = true;
        }
        Ok(())
    }

    fn check_found(&mut self, read: &FactRead, found: Found) -> Result<(), Stop> {
        let fact = &read.fact;
        if found == Found::No && !fact.optional {
            return self.fail(read.step, Stop::Denied(fact.not_found()));
        }
        if found == Found::Unreadable && !fact.survives_error {
            let fact = fact.name.clone();
            return self.fail(read.step, Stop::Unavailable { fact });
        }
        Ok(())
    }
}

/// A value as a label shows it. Null gives no label.
fn label_text(value: &Value) -> Option<String> {
    if value.is_null() {
        return None;
    }
    match value.as_id() {
        Some(id) => Some(id.into()),
        None => Some(value.to_string()),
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

    /// Every name that the step's own expressions read.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let paths = self.expressions().into_iter().flat_map(|expr| &expr.paths);
        paths.map(String::as_str)
    }

    /// Every expression that the step runs.
    pub fn expressions(&self) -> Vec<&Arc<Expr>> {
        match self {
            Self::Fact(fact) => {
                let of_source = fact.source.expressions().into_iter();
                of_source.chain(&fact.when).chain(&fact.each).collect()
            }
            Self::Value(_, expr)
            | Self::Label(_, expr)
            | Self::Subject(expr)
            | Self::Customer(expr) => {
                vec![expr]
            }
            Self::Amount(Some((value, currency))) => {
                [value].into_iter().chain(currency.expression()).collect()
            }
            Self::Amount(None) => Vec::new(),
        }
    }
}
