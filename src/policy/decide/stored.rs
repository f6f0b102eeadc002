//! Reads stored calls under today's policy, so that a new limit or repeat entry counts them too.

use futures_util::FutureExt;

use crate::{
    domain::{
        call::{Found, Inputs, LimitUse, Tag, Tagger},
        wire::Value,
    },
    policy::{AtHand, FactRead, Limit, Lookup, Policy, Tool, config::Target, expr::is_met},
};

impl Policy {
    /// The tag by which this policy would know a repeat of a stored call.
    pub fn repeat_tag_of_stored(&self, stored: &Inputs, tagger: &Tagger) -> Option<Tag> {
        let tool = self.tools.get(&stored.tool)?;
        let repeat = tool.repeat.as_ref()?;
        let derived = tool.derive_stored(stored);
        let scope = tool.scope(derived.as_ref().unwrap_or(stored), stored.created_at);
        tool.repeat_tag(repeat, &scope, tagger).ok()
    }

    /// The share that a stored call has in a limit which did not exist when it arrived.
    /// Where that cannot be told, the call counts.
    pub fn share_of_stored(
        &self,
        limit: &Limit,
        stored: &Inputs,
        tagger: &Tagger,
    ) -> Option<LimitUse> {
        let tool = self.tools.get(&stored.tool);
        let covers = |action: &str| {
            let names_it = |target: &Target| target.closeness(&stored.tool, action).is_some();
            limit.targets.iter().any(names_it)
        };
        // The tool's action may have changed since the call arrived.
        let is_covered = covers(&stored.action) || tool.is_some_and(|tool| covers(&tool.action));
        if !is_covered {
            return None;
        }

        let derived = tool.and_then(|tool| tool.derive_stored(stored));
        let inputs = derived.as_ref().unwrap_or(stored);
        // If the tool has left the policy, another lends its functions.
        let lender = tool.or(self.tools.values().next())?;
        let scope = lender.scope(inputs, stored.created_at);
        if is_met(limit.when.as_deref(), &scope) == Ok(false) {
            return None;
        }
        let per: Vec<_> = limit
            .per
            .iter()
            .map(|expr| expr.evaluate(&scope).unwrap_or(Value::Null))
            .collect();
        Some(limit.share(&per, tagger))
    }
}

impl Tool {
    /// Derives a stored call again, since the tool may have gained a `customer` or a value.
    fn derive_stored(&self, stored: &Inputs) -> Option<Inputs> {
        let mut facts = AtHand(|read: &FactRead| stored.recall(&read.fact.name));
        let (inputs, result) = self
            .derive(stored.as_asked(), stored.created_at, &mut facts)
            .now_or_never()?;
        match result {
            Ok(()) => Some(inputs),
            Err(_) => None,
        }
    }
}

impl Inputs {
    /// A fact as it was read for this call.
    pub fn recall(&self, fact: &str) -> Lookup {
        let found = self.readings.get(fact).map(|reading| reading.found);
        match (found, self.facts.get(fact)) {
            (Some(Found::Yes), Some(value)) => Lookup::Found(value.clone()),
            (Some(Found::No), _) => Lookup::NotFound,
            _ => Lookup::Failed,
        }
    }
}
