//! Works out what earlier files would have called a new call's subject and customer.

use std::{collections::BTreeMap, sync::Arc};

use super::{FactSource, Work, fact::fields_of};
use crate::{
    domain::{
        call::Inputs,
        time::Time,
        wire::{Map, Value},
    },
    policy::{Expr, Scope, Tool},
};

/// Spelling out values can multiply an expression's length. One that is longer than this cannot be parsed anyway.
const MAX_SPELT_OUT_BYTES: usize = 4096;

/// The expressions that a tool had under earlier files, newest first.
#[derive(Default)]
pub struct Former {
    pub subjects: Vec<Arc<Expr>>,
    pub customers: Vec<Arc<Expr>>,
}

impl Former {
    pub(super) fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.customers.is_empty()
    }

    pub(super) fn paths_in<'f>(&'f self, fact: &'f str) -> impl Iterator<Item = &'f str> {
        let exprs = self.subjects.iter().chain(&self.customers);
        let paths = exprs.flat_map(|expr| &expr.paths);
        paths.filter_map(move |path| {
            path.strip_prefix("facts.")?
                .strip_prefix(fact)?
                .strip_prefix('.')
        })
    }

    /// What these expressions read of a fact, whether or not policy still keeps it. Nothing of it is stored.
    pub(super) fn fields_of(&self, fact: &str, document: &Value) -> Option<(String, Value)> {
        let mut fields = self.paths_in(fact).peekable();
        fields.peek()?;
        Some((fact.into(), fields_of(document, fields)))
    }
}

impl Tool {
    /// `facts` stand in for the call's own of the same names.
    pub(super) fn add_former_names(&self, inputs: &mut Inputs, facts: Map, now: Time) {
        let former = &self.former;
        if former.is_empty() {
            return;
        }
        let mut as_then = inputs.clone();
        as_then.facts.extend(facts);
        let scope = self.scope(&as_then, now);
        inputs.former_subjects = other_values(&former.subjects, &scope, &inputs.subject);
        inputs.former_customers = other_values(&former.customers, &scope, &inputs.customer);
    }
}

/// What the expressions give, apart from today's value. One that can no longer run gives nothing.
fn other_values(exprs: &[Arc<Expr>], scope: &Scope<'_>, today: &Option<String>) -> Vec<String> {
    let mut values = Vec::new();
    for expr in exprs {
        if let Ok(Some(value)) = expr.id(scope)
            && Some(&value) != today.as_ref()
            && !values.contains(&value)
        {
            values.push(value);
        }
    }
    values
}

impl Inputs {
    /// Copies of the call, one for each other pair of subject and customer that earlier files would have given it.
    pub(in crate::policy) fn under_former_names(&self) -> Vec<Self> {
        let mut copies = Vec::new();
        if self.former_subjects.is_empty() && self.former_customers.is_empty() {
            return copies;
        }
        for subject in with_today(&self.subject, &self.former_subjects) {
            for customer in with_today(&self.customer, &self.former_customers) {
                if subject != self.subject || customer != self.customer {
                    copies.push(Self {
                        subject: subject.clone(),
                        customer,
                        ..self.clone()
                    });
                }
            }
        }
        copies
    }
}

fn with_today(today: &Option<String>, former: &[String]) -> Vec<Option<String>> {
    let former = former.iter().cloned().map(Some);
    [today.clone()].into_iter().chain(former).collect()
}

impl Tool {
    /// The expression of the `subject` or the `customer`, with each of `values` written in, since those may change too.
    pub(in crate::policy) fn spelt_out(&self, name: &str) -> Option<String> {
        let expr = self.step_that_gives(name)?.work.expressions().pop()?;
        let mut text = expr.source.to_string();
        // A step reads only earlier ones, so one pass from the end leaves none.
        for step in self.steps.iter().rev() {
            if let Work::Value(_, value) = &step.work
                && text.len() < MAX_SPELT_OUT_BYTES
            {
                text = replace_name(&text, &step.work.name(), &format!("({})", value.source));
            }
        }
        Some(text)
    }

    /// By name: each fact's path or query, without what the call puts in. A renamed fact is known again by it.
    pub(in crate::policy) fn fact_places(&self) -> BTreeMap<String, String> {
        let mut places = BTreeMap::new();
        for step in &self.steps {
            let Work::Fact(fact) = &step.work else {
                continue;
            };
            let place = match &fact.source {
                FactSource::Http {
                    pieces, graphql, ..
                } => {
                    let query = graphql.iter().map(|source| source.query.text());
                    pieces
                        .iter()
                        .map(|(text, _)| text.as_str())
                        .chain(query)
                        .collect()
                }
                FactSource::Sql { query, .. } => query.clone(),
            };
            places.insert(fact.name.clone(), place);
        }
        places
    }
}

/// Replaces `name` wherever it is not the start of a longer name.
pub fn replace_name(text: &str, name: &str, replacement: &str) -> String {
    let mut pieces = text.split(name);
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let goes_on = piece.starts_with(|next: char| next.is_alphanumeric() || next == '_');
        replaced.push_str(if goes_on { name } else { replacement });
        replaced.push_str(piece);
    }
    replaced
}
