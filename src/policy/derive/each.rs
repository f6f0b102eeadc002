//! A fact with `each`: a list with one entry for each item of another list.

use std::sync::Arc;

use super::{Derivation, Fact, FactRead, Locator, Stop, failed_expression};
use crate::{
    domain::{
        call::{Cause, Found, ItemReading},
        wire::Value,
    },
    policy::{Expr, Scope},
};

/// How many reads one fact may cause for one call.
const MAX_ITEMS: usize = 100;

/// Which entry of its fact a read is for.
#[derive(Clone, Copy)]
pub struct EntryPlace {
    pub index: usize,
    pub count: usize,
}

impl Fact {
    /// Where each entry is read. `None` if `each` gives null, which makes the fact null.
    pub(super) fn locate_each(
        &self,
        each: &Expr,
        scope: &Scope<'_>,
    ) -> Result<Option<Vec<Locator>>, Stop> {
        let name = format!("facts.{}", self.name);
        let items = each
            .list(scope)
            .map_err(|error| Stop::Denied(failed_expression(&name, error)))?;
        let Some(items) = items else {
            return Ok(None);
        };
        if items.len() > MAX_ITEMS {
            let note = format!(
                "`each` gave {} items, and at most {MAX_ITEMS} are read.",
                items.len()
            );
            let reason = "This call has too many parts for policy to check.";
            return Err(Stop::Denied(Cause::denial(&name, reason, Some(note))));
        }
        let mut locators = Vec::new();
        for item in &items {
            locators.push(self.locate(&Scope {
                item: Some(item),
                ..*scope
            })?);
        }
        Ok(Some(locators))
    }
}

impl Derivation<'_> {
    /// The reads for a fact's entries. If there are none, the fact is complete.
    pub(super) fn start_entries(
        &mut self,
        step: usize,
        fact: &Arc<Fact>,
        each: &Expr,
    ) -> Result<Vec<FactRead>, Stop> {
        let scope = self.tool.scope(&self.inputs, self.now);
        let Some(locators) = fact.locate_each(each, &scope)? else {
            self.inputs.facts.insert(fact.name.clone(), Value::Null);
            return Ok(Vec::new());
        };
        let reading = fact.reading(format!("each: {}", each.source.trim()), Found::Yes);
        self.inputs.readings.insert(fact.name.clone(), reading);
        let count = locators.len();
        let entries = Value::List(Vec::with_capacity(count));
        self.inputs.facts.insert(fact.name.clone(), entries);
        let reads = locators
            .into_iter()
            .enumerate()
            .map(|(index, locator)| FactRead {
                fact: fact.clone(),
                locator,
                entry: Some(EntryPlace { index, count }),
                step,
            });
        Ok(reads.collect())
    }

    /// Adds the next entry to its fact, and where it was read.
    pub(super) fn add_entry(&mut self, fact: &Fact, item: ItemReading, entry: Value) {
        if let Some(reading) = self.inputs.readings.get_mut(&fact.name) {
            reading.items.push(item);
        }
        if let Some(Value::List(entries)) = self.inputs.facts.get_mut(&fact.name) {
            entries.push(entry);
        }
    }
}
