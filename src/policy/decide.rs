//! Applies the rules to a call, and says which limits and repeats the store must check.

mod limit;
mod repeat;
mod rule;
mod stored;

use std::{collections::BTreeMap, sync::Arc};

pub use limit::Limit;
pub use repeat::Repeat;
pub use rule::{Match, Rule};

use super::{Scope, Tool, derive::failed_expression};
use crate::domain::{
    call::{Cause, Code, Effect, Inputs, LimitUse, Requirement, Shadow, Tag, Tagger},
    money::Threshold,
    time::Time,
    wire::Value,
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
    pub limits: Vec<(Arc<Limit>, LimitUse)>,
    pub repeat: Option<(Arc<Repeat>, Tag)>,
    /// The roles whose authority covers the amount. `None` if the action has no rows.
    pub authorized: Option<Vec<String>>,
    pub answers: Arc<BTreeMap<String, String>>,
    pub policy: String,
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
        }
    }

    /// The entry of `repeats` that applies and the call's tag under it, unless it allows repeats.
    pub fn repeat_to_check(&self) -> Option<(&Repeat, Tag)> {
        let (repeat, tag) = self.repeat.as_ref()?;
        if repeat.cause.effect == Effect::Allow {
            None
        } else {
            Some((repeat, *tag))
        }
    }

    /// The requirement with only those roles that have authority over the amount.
    pub fn narrow(&self, requirement: &Requirement) -> Requirement {
        let mut narrowed = requirement.clone();
        if let Some(authorized) = &self.authorized {
            narrowed.roles.retain(|role| authorized.contains(role));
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
    limits: Vec<(Arc<Limit>, LimitUse)>,
    repeat: Option<(Arc<Repeat>, Tag)>,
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
        }
    }

    /// How much each role may approve for this tool's action.
    pub fn authority(&self) -> &[Arc<Authority>] {
        self.authority.as_deref().unwrap_or(&[])
    }

    fn matching_rules(&self, scope: &Scope<'_>) -> Vec<Matched<'_>> {
        let mut matched = Vec::new();
        for rule in &self.rules {
            let cause = match rule.test(scope) {
                Match::Yes => rule.cause.clone(),
                Match::Failed(error) => failed_expression(&rule.cause.name, error),
                Match::WrongAmount | Match::ConditionFalse => continue,
            };
            matched.push(Matched { rule, cause });
        }
        matched
    }

    fn store_checks(&self, scope: &Scope<'_>, tagger: &Tagger) -> Result<StoreChecks, Arc<Cause>> {
        let mut checks = StoreChecks::default();
        for limit in &self.limits {
            let share = limit
                .share_of_call(scope, tagger)
                .map_err(|error| failed_expression(&limit.cause.name, error))?;
            if let Some(share) = share {
                checks.limits.push((limit.clone(), share));
            }
        }
        if let Some(repeat) = &self.repeat {
            let tag = self
                .repeat_tag(repeat, scope, tagger)
                .map_err(|error| failed_expression("repeat", error))?;
            checks.repeat = Some((repeat.clone(), tag));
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

/// A tag for a list of values. `7` and `"7"` are one value, since providers differ on how they write an id.
fn tag_values(tagger: &Tagger, purpose: &str, within: &str, values: &[Value]) -> Tag {
    let text = |value: &Value| match value.as_id() {
        Some(id) => format!("'{id}"),
        None => value.to_string(),
    };
    let texts: Vec<_> = values.iter().map(text).collect();
    let parts = [within].into_iter().chain(texts.iter().map(String::as_str));
    tagger.tag(purpose, parts)
}
