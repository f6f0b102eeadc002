//! Derives a stored call again under today's files, from the facts that were kept for it.

use super::{Derivation, Fact, Locator, Work};
use crate::{
    domain::{
        call::{Found, Inputs, Reading},
        money::Amount,
        wire::Value,
    },
    policy::{
        Expr, Tool,
        expr::{is_met, touches},
    },
};

/// A stored call as today's files see it. What they cannot work out for it stays as it was.
#[derive(Default)]
pub struct Rederived {
    /// These keep the amount that the call was judged by.
    pub inputs: Inputs,
    /// What today's files make of its amount, if they can work that out.
    pub amount_today: Option<Amount>,
    /// Today's files may give a new call on the same subject, or for the same customer, another name for it.
    pub may_have_old_names: bool,
    /// Today's files would read the same request as other arguments, or might give it another amount.
    pub may_be_read_otherwise: bool,
    /// `call.subject` or `call.customer`, if the call had none and today's files cannot say whether it has one; and
    /// the values that read those.
    pub unknown: Vec<String>,
}

impl Rederived {
    /// Whether an expression would take for null something that is only unknown.
    pub fn leaves_open(&self, expr: &Expr) -> bool {
        let is_unknown = |path: &String| self.unknown.iter().any(|name| touches(path, name));
        expr.paths.iter().any(is_unknown)
    }
}

impl Tool {
    pub(in crate::policy) fn derive_stored(&self, stored: &Inputs) -> Rederived {
        let inputs = self.identities.renamed(stored);
        let mut derivation = Derivation::new(self, inputs, stored.created_at);
        let mut today = Rederived {
            may_be_read_otherwise: self.lacks_an_argument_of(stored),
            ..Rederived::default()
        };
        for (index, step) in self.steps.iter().enumerate() {
            let is_derived = match &step.work {
                Work::Fact(fact) => derivation.recall(fact, stored),
                // A field that was not kept then is missing, which fails. It never reads as null.
                work => derivation.run_step(index, work).is_ok(),
            };
            match (&step.work, is_derived) {
                (Work::Amount(_), true) => today.amount_today = derivation.inputs.amount,
                (Work::Amount(_), false) => today.may_be_read_otherwise = true,
                (Work::Subject(_), false) if stored.subject.is_none() => {
                    today.unknown.push(step.work.name());
                }
                (Work::Customer(_), false) if stored.customer.is_none() => {
                    today.unknown.push(step.work.name());
                }
                (Work::Value(_, expr), _) if today.leaves_open(expr) => {
                    today.unknown.push(step.work.name());
                }
                (Work::Label(..), _) | (_, true) => {}
                (_, false) => today.may_have_old_names = true,
            }
        }

        let mut inputs = derivation.inputs;
        inputs.amount = stored.amount.or(inputs.amount);
        for (key, name, had) in [
            ("subject", &mut inputs.subject, &stored.subject),
            ("customer", &mut inputs.customer, &stored.customer),
        ] {
            let is_dropped = name.is_none() || self.step_that_gives(key).is_none();
            today.may_have_old_names |= is_dropped && had.is_some();
            *name = name.take().or(had.clone());
        }
        today.may_have_old_names |= !today.unknown.is_empty();
        Rederived { inputs, ..today }
    }

    /// Whether the call has an argument that the tool no longer declares, such as a renamed parameter of its path.
    fn lacks_an_argument_of(&self, stored: &Inputs) -> bool {
        let declared = &self.schema.root.properties;
        let mut arguments = stored.args.as_map().into_iter().flatten();
        arguments.any(|(name, value)| !value.is_null() && !declared.contains_key(name))
    }
}

impl Derivation<'_> {
    /// Gives a fact what was read from the same place, under whatever name. Returns whether there was such a reading.
    fn recall(&mut self, fact: &Fact, stored: &Inputs) -> bool {
        let scope = self.tool.scope(&self.inputs, self.now);
        if is_met(fact.when.as_deref(), &scope) == Ok(false) {
            self.inputs.facts.insert(fact.name.clone(), Value::Null);
            return true;
        }
        if let Some(each) = &fact.each {
            let entry = |locator: &Locator| {
                let source = locator.to_string();
                let (found, entry) =
                    stored.entry_read_from(Reading::place_in(&source), &fact.name)?;
                // An observed call goes on past an entry that it could not read.
                let is_known = match found {
                    Found::Yes => true,
                    Found::No => fact.optional,
                    Found::Unreadable => fact.survives_error,
                };
                is_known.then_some(entry)
            };
            let value = match fact.locate_each(each, &scope) {
                Ok(Some(locators)) => locators
                    .iter()
                    .map(entry)
                    .collect::<Option<_>>()
                    .map(Value::List),
                Ok(None) => Some(Value::Null),
                Err(_) => None,
            };
            let Some(value) = value else { return false };
            self.inputs.facts.insert(fact.name.clone(), value);
            return true;
        }
        let Ok(locator) = fact.locate(&scope) else {
            return false;
        };
        let source = locator.to_string();
        let name = stored.fact_read_from(Reading::place_in(&source), &fact.name);
        let Some(value) = name.and_then(|name| stored.facts.get(name)) else {
            return false;
        };
        self.inputs.facts.insert(fact.name.clone(), value.clone());
        true
    }
}
