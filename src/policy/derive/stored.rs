//! Derives a stored call again under today's files, from the facts that were kept for it.

use super::{Derivation, Fact, Work};
use crate::{
    domain::{
        call::{Inputs, Reading},
        wire::Value,
    },
    policy::{Tool, expr::is_met},
};

/// A stored call as today's files see it. What they cannot work out for it stays as it was.
pub struct Rederived {
    pub inputs: Inputs,
    /// Today's files may give a new call on the same subject, or for the same customer, another name for it.
    pub may_have_old_names: bool,
}

impl Tool {
    pub(in crate::policy) fn derive_stored(&self, stored: &Inputs) -> Rederived {
        let inputs = self.identities.renamed(stored);
        let mut derivation = Derivation::new(self, inputs, stored.created_at);
        let mut may_have_old_names = false;
        for (index, step) in self.steps.iter().enumerate() {
            let is_derived = match &step.work {
                Work::Fact(fact) => derivation.recall(fact, stored),
                // A field that was not kept then is missing, which fails. It never reads as null.
                work => derivation.run_step(index, work).is_ok(),
            };
            let gives_name = matches!(step.work, Work::Subject(_) | Work::Customer(_));
            let is_read = matches!(step.work, Work::Fact(_) | Work::Value(..));
            may_have_old_names |= !is_derived && (gives_name || is_read);
        }

        let mut inputs = derivation.inputs;
        inputs.amount = stored.amount.or(inputs.amount);
        if inputs.subject.is_none() {
            inputs.subject.clone_from(&stored.subject);
        }
        if inputs.customer.is_none() {
            inputs.customer.clone_from(&stored.customer);
        }
        Rederived {
            inputs,
            may_have_old_names,
        }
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
