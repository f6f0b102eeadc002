//! Reads stored calls under today's policy, so that a new limit or repeat entry counts them too.

use super::Fingerprint;
use crate::{
    domain::{
        call::{Call, Found, Inputs, LimitUse, Tagger, Tags},
        money::Amount,
    },
    policy::{
        Limit, Lookup, Policy, Tool,
        config::Target,
        derive::stored::Rederived,
        expr::{evaluate_all, is_met},
    },
};

/// A stored call's part in a limit that did not exist when it arrived.
#[derive(Default)]
pub struct StoredShares {
    pub shares: Vec<LimitUse>,
    /// One of them is in a stand-in counter, which later calls must then read too.
    pub has_stand_in: bool,
}

impl Policy {
    /// The tags that today's files give a stored call. `None` if they no longer have its tool.
    pub fn tags_of_stored(&self, call: &Call, tagger: &Tagger) -> Option<Tags> {
        let tool = self.tool_of(&call.inputs)?;
        let today = tool.derive_stored(&call.inputs);

        // The same request would now get its tool's present action, and the amount that today's files read.
        let mut if_asked_today = today.inputs.clone();
        if_asked_today.action.clone_from(&tool.action);
        if_asked_today.ids.action = self.identities.actions.id_if_other(&tool.action);
        if_asked_today.amount = today.amount_today.or(today.inputs.amount);

        let mut fingerprints = Vec::new();
        if tool.repeat.is_some() {
            for inputs in [&today.inputs, &if_asked_today] {
                fingerprints.extend(tool.fingerprints_of_stored(inputs, tagger));
                if today.may_have_old_names {
                    fingerprints.push(tool.fingerprint_of_arguments(inputs, tagger));
                }
            }
            if today.may_be_read_otherwise {
                fingerprints.push(Fingerprint::of_request(call.tags.request, tagger));
            }
        }
        Some(Tags::new(
            tagger,
            call.tags.request,
            &today.inputs,
            &fingerprints,
        ))
    }

    /// Where it cannot be told whether a limit's `when` held, the call counts.
    pub fn shares_of_stored(&self, limit: &Limit, call: &Call, tagger: &Tagger) -> StoredShares {
        let stored = &*call.inputs;
        if stored.is_on_unknown_route() {
            return StoredShares::default();
        }
        let tool = self.tool_of(stored);
        let covers = |action: &str| {
            let name = self.identities.tool_of(stored);
            let names_it = |target: &Target| target.closeness(name, action).is_some();
            limit.targets.iter().any(names_it)
        };
        // The tool may have moved to another action since the call arrived.
        let is_covered = covers(self.identities.action_of(stored))
            || tool.is_some_and(|tool| covers(&tool.action));
        // If the tool has left the policy, another lends its functions.
        let (true, Some(lender)) = (is_covered, tool.or(self.tools.values().next())) else {
            return StoredShares::default();
        };
        let mut today = match tool {
            Some(tool) => tool.derive_stored(stored),
            None => Rederived {
                inputs: self.identities.renamed(stored),
                may_have_old_names: true,
                ..Rederived::default()
            },
        };
        let mut found = limit.shares_of(&today, call, lender, tagger);
        // Its corrected amount may bring it under the limit's `when`, or into another budget.
        if today.amount_today.is_some() && today.amount_today != today.inputs.amount {
            today.inputs.amount = today.amount_today;
            let corrected = limit.shares_of(&today, call, lender, tagger);
            found.shares.extend(corrected.shares);
            found.has_stand_in |= corrected.has_stand_in;
        }
        let larger = |amount: &Amount| amount.outweighs(stored.amount);
        for share in &mut found.shares {
            share.at_least = today.amount_today.filter(larger);
        }
        found
    }
}

impl Limit {
    fn shares_of(
        &self,
        today: &Rederived,
        call: &Call,
        lender: &Tool,
        tagger: &Tagger,
    ) -> StoredShares {
        let stored = &call.inputs;
        let scope = lender.scope(&today.inputs, stored.created_at);
        let is_sure = self.when.iter().all(|when| !today.leaves_open(when));
        if is_sure && is_met(self.when.as_deref(), &scope) == Ok(false) {
            return StoredShares::default();
        }
        let needs_unknown = self.per.iter().any(|expr| today.leaves_open(expr));
        let (Ok(per), false) = (evaluate_all(&self.per, &scope), needs_unknown) else {
            if let Some(party) = call.erased_party {
                return StoredShares {
                    shares: vec![self.stand_in_for_erased(party, tagger)],
                    has_stand_in: true,
                };
            }
            // A call whose details retention erased has no arguments, and belongs to nobody any more.
            if stored.args.is_null() {
                return StoredShares::default();
            }
            // Its own budget cannot be found, so it counts against its customer's later calls, whichever theirs is.
            let party = today
                .inputs
                .customer
                .as_ref()
                .or(today.inputs.subject.as_ref());
            return StoredShares {
                shares: vec![self.stand_in_for_party(party.map(String::as_str), tagger)],
                has_stand_in: true,
            };
        };

        let mut shares = vec![self.share(&per, tagger)];
        let has_stand_in = today.may_have_old_names && !per.is_empty();
        if has_stand_in {
            shares.push(self.stand_in(&per, tagger));
        }
        // It also keeps the subject and the customer that it had.
        let mut as_then = today.inputs.clone();
        as_then.subject = stored.subject.clone().or(as_then.subject);
        as_then.customer = stored.customer.clone().or(as_then.customer);
        let then = evaluate_all(&self.per, &lender.scope(&as_then, stored.created_at));
        if let Ok(then) = then
            && then != per
        {
            shares.push(self.share(&then, tagger));
        }
        StoredShares {
            shares,
            has_stand_in,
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
