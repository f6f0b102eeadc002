//! Applies the rules to a call, and says which limits and repeats the store must check.

mod exclusive;
mod limit;
mod meaning;
mod observed;
mod repeat;
mod rule;
mod stored;

use std::{collections::BTreeMap, sync::Arc};

pub use limit::{Limit, LimitCheck, party_tag};
pub use meaning::are_same_arguments;
pub use observed::Unobserved;
pub use repeat::{Fingerprint, Repeat, RepeatCheck};
pub use rule::{Match, Rule};
pub use stored::StoredShares;

use super::{Scope, Tool, derive::failed_expression};
use crate::domain::{
    call::{Cause, Code, Effect, Inputs, REPEAT, Requirement, Shadow, Tagger},
    money::{Amount, Threshold},
    time::Time,
};

/// How much one role may approve for an action. With no `up_to`, it may approve any amount.
pub struct Authority {
    pub role: String,
    pub up_to: Option<Threshold>,
}

/// What a tool's rules say of a call. It is the first verdict: repeats and limits may still make it stricter.
#[derive(Clone)]
pub struct RuleVerdict {
    pub effect: Effect,
    /// The error code, if the effect is to deny.
    pub code: Code,
    pub causes: Vec<Arc<Cause>>,
    pub shadow: Vec<Shadow>,
    pub limits: Vec<LimitCheck>,
    pub repeat: Option<RepeatCheck>,
    /// The roles whose authority covers the amount. `None` if the action has no rows.
    pub authorized: Option<Vec<String>>,
    pub answers: Arc<BTreeMap<String, String>>,
    pub policy: String,
    /// Set if the call is allowed only because its agent is observed.
    pub unobserved: Option<Unobserved>,
}

impl RuleVerdict {
    /// The verdict that denies a call for one cause. `tool` is `None` if policy no longer has it.
    pub fn denial(cause: Arc<Cause>, code: Code, tool: Option<&Tool>, policy: &str) -> Self {
        Self {
            effect: Effect::Deny,
            code,
            causes: vec![cause],
            shadow: Vec::new(),
            limits: Vec::new(),
            repeat: None,
            authorized: None,
            answers: tool.map(|tool| tool.answers.clone()).unwrap_or_default(),
            policy: policy.into(),
            unobserved: None,
        }
    }

    /// What to look for, unless repeats are allowed.
    pub fn repeat_to_check(&self) -> Option<&RepeatCheck> {
        let check = self.repeat.as_ref();
        check.filter(|check| check.entry.cause.effect != Effect::Allow)
    }

    /// The fingerprints that the call gets, whether or not repeats are allowed today.
    pub fn fingerprints(&self) -> &[Fingerprint] {
        self.repeat.as_ref().map_or(&[], |check| &check.own)
    }

    pub fn is_exclusive(&self) -> bool {
        self.causes.iter().any(|cause| cause.exclusive)
    }

    /// The requirement with only those roles that have authority over the amount.
    pub fn narrow(&self, requirement: &Requirement) -> Requirement {
        let mut narrowed = requirement.clone();
        if let Some(authorized) = &self.authorized {
            narrowed.roles.retain(|role| authorized.contains(role));
            if let Some(escalation) = &mut narrowed.escalate {
                escalation.roles.retain(|role| authorized.contains(role));
            }
            narrowed
                .escalate
                .take_if(|escalation| escalation.roles.is_empty());
        }
        narrowed
    }
}

/// A rule that matched a call, or that failed and so denies it.
struct Matched<'a> {
    rule: &'a Rule,
    cause: Arc<Cause>,
}

/// What the store must check for a call, since it depends on other calls.
#[derive(Default)]
struct StoreChecks {
    limits: Vec<LimitCheck>,
    repeat: Option<RepeatCheck>,
    /// The shadow limits whose expressions failed, which would have denied the call.
    failed_shadows: Vec<String>,
}

impl Tool {
    /// The verdict that denies a call to this tool for one cause.
    pub fn refuse(&self, cause: Arc<Cause>, code: Code) -> RuleVerdict {
        RuleVerdict::denial(cause, code, Some(self), &self.policy_hash)
    }

    /// Applies this tool's rules to a call whose facts and amount have been derived.
    pub(super) fn decide(&self, inputs: &Inputs, now: Time, tagger: &Tagger) -> RuleVerdict {
        let scope = self.scope(inputs, now);
        let matched = self.matching_rules(&scope);
        let enforced = matched.iter().filter(|matched| !matched.rule.shadow);
        let (effect, causes) = combine(enforced.clone());

        let checks = match self.store_checks(&scope, tagger) {
            Ok(checks) => checks,
            Err(cause) => {
                if effect != Effect::Deny {
                    return self.refuse(cause, Code::Denied);
                }
                // The rules deny it anyway, and their reasons say more.
                StoreChecks::default()
            }
        };

        let mut shadow = Vec::new();
        for candidate in matched.iter().filter(|matched| matched.rule.shadow) {
            let (would, _) = combine(enforced.clone().chain([candidate]));
            shadow.push(Shadow {
                rule: candidate.cause.name.clone(),
                would,
                instead_of: effect,
            });
        }
        shadow.extend(checks.failed_shadows.into_iter().map(|rule| Shadow {
            rule,
            would: Effect::Deny,
            instead_of: effect,
        }));
        RuleVerdict {
            effect,
            code: Code::Denied,
            causes,
            shadow,
            limits: checks.limits,
            repeat: checks.repeat,
            authorized: self.authorized_roles(inputs),
            answers: self.answers.clone(),
            policy: self.policy_hash.clone(),
            unobserved: None,
        }
    }

    /// How much each role may approve for this tool's action.
    pub fn authority(&self) -> &[Arc<Authority>] {
        self.authority.as_deref().unwrap_or(&[])
    }

    /// The rates by which any of this tool's thresholds measures the amount, for the record.
    pub(super) fn rates_for(&self, amount: Option<Amount>) -> BTreeMap<String, String> {
        let money = amount.and_then(Amount::exact);
        let (Some(rates), Some(money)) = (&self.functions.globals.rates, money) else {
            return BTreeMap::new();
        };
        let of_roles = self.authority().iter().flat_map(|row| &row.up_to);
        let mut used = Vec::new();
        for threshold in self.thresholds().chain(of_roles) {
            if let Some(measure) = threshold.measure_of(money.currency)
                && measure.currency != money.currency
            {
                used.extend([money.currency, measure.currency]);
            }
        }
        if used.is_empty() {
            return BTreeMap::new();
        }
        rates.excerpt(&used)
    }

    fn matching_rules(&self, scope: &Scope<'_>) -> Vec<Matched<'_>> {
        let mut matched = Vec::new();
        for rule in &self.rules {
            let cause = match rule.test(scope) {
                Match::Yes => rule.cause_for(scope.inputs.amount),
                Match::Failed(error) => rule.cause_of_failure(error),
                Match::WrongAmount | Match::ConditionFalse => continue,
            };
            matched.push(Matched { rule, cause });
        }
        matched
    }

    fn store_checks(&self, scope: &Scope<'_>, tagger: &Tagger) -> Result<StoreChecks, Arc<Cause>> {
        let mut checks = StoreChecks::default();
        for limit in &self.limits {
            match limit.check_of_call(scope, tagger) {
                Ok(check) => checks.limits.extend(check),
                Err(_) if limit.shadow => checks.failed_shadows.push(limit.cause.name.clone()),
                Err(error) => return Err(failed_expression(&limit.cause.name, error)),
            }
        }
        if let Some(entry) = &self.repeat {
            let check = self
                .repeat_check(entry, scope.inputs, scope.now, tagger)
                .map_err(|error| failed_expression(REPEAT, error))?;
            checks.repeat = Some(check);
        }
        Ok(checks)
    }

    fn authorized_roles(&self, inputs: &Inputs) -> Option<Vec<String>> {
        let mut roles = Vec::new();
        for row in self.authority.as_ref()? {
            let max = row.up_to.as_ref();
            if max.is_none_or(|max| max.covers(inputs.amount)) {
                roles.push(row.role.clone());
            }
        }
        Some(roles)
    }
}

/// The effect of these rules together, and the causes that have it. Deny beats hold beats allow, and no match denies.
fn combine<'a>(
    matched: impl Iterator<Item = &'a Matched<'a>> + Clone,
) -> (Effect, Vec<Arc<Cause>>) {
    let is_allowed = matched
        .clone()
        .any(|matched| matched.cause.effect == Effect::Allow);
    // A hold marked `otherwise` applies only where no rule allows.
    let gives_way = |matched: &Matched<'_>| {
        is_allowed && matched.rule.otherwise && matched.cause.effect == Effect::Hold
    };
    let causes = matched
        .filter(|matched| !gives_way(matched))
        .map(|matched| &matched.cause);
    let Some(effect) = causes.clone().map(|cause| cause.effect).max() else {
        let cause = Cause::denial("no-rule", "No rule allows this call.", None);
        return (Effect::Deny, vec![cause]);
    };
    let deciding = causes.filter(|cause| cause.effect == effect);
    (effect, deciding.cloned().collect())
}
