//! Applies the rules to a call, and says which limits and repeats the store must check.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::{AtHand, Expr, FactRead, Policy, Scope, Tool, derive::failed_expression};
use crate::{
    domain::{
        call::{Cause, Code, Effect, Found, Inputs, LimitUse, Requirement, Shadow, Tag, Tagger},
        money::Threshold,
        time::{Time, millis},
        wire::{Value, json},
    },
    policy::config::{KeyPlace, Target},
};

pub struct Rule {
    pub cause: Arc<Cause>,
    pub when: Option<Arc<Expr>>,
    /// `up_to` on an allow, and `over` on a hold or a deny.
    pub threshold: Option<Threshold>,
    pub otherwise: bool,
    pub shadow: bool,
}

pub struct Limit {
    pub cause: Arc<Cause>,
    pub(super) targets: Vec<Target>,
    pub when: Option<Arc<Expr>>,
    pub per: Vec<Arc<Expr>>,
    pub window: Duration,
    pub total: Option<Threshold>,
    pub count: Option<i64>,
    /// Names what is counted. A new name or figure keeps it, so those need no recount.
    pub meter: Tag,
}

pub struct Authority {
    pub role: String,
    pub up_to: Option<Threshold>,
}

pub struct Repeat {
    pub cause: Arc<Cause>,
    pub(super) by: Option<Vec<Arc<Expr>>>,
    pub window: Duration,
}

pub enum Match {
    Yes,
    WrongAmount,
    ConditionFalse,
    Failed(String),
}

/// What policy alone can say. This comes first. Repeats and limits may still make it stricter.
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

    /// Leaves only the roles with authority over the amount.
    pub fn narrow(&self, requirement: &Requirement) -> Requirement {
        let mut narrowed = requirement.clone();
        narrowed.roles.retain(|role| {
            self.authorized
                .as_ref()
                .is_none_or(|roles| roles.contains(role))
        });
        narrowed
    }
}

impl Repeat {
    pub fn compares_subject(&self) -> bool {
        self.by.is_none()
    }
}

impl Rule {
    pub fn threshold_key(&self) -> &'static str {
        if self.cause.effect == Effect::Allow {
            "up_to"
        } else {
            "over"
        }
    }

    pub fn test(&self, scope: &Scope<'_>) -> Match {
        let wants_within = self.cause.effect == Effect::Allow;
        if self
            .threshold
            .as_ref()
            .is_some_and(|threshold| threshold.covers(scope.inputs.amount) != wants_within)
        {
            return Match::WrongAmount;
        }
        match self
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.is_true(scope))
        {
            Ok(true) => Match::Yes,
            Ok(false) => Match::ConditionFalse,
            Err(error) => Match::Failed(error),
        }
    }
}

/// A rule that matched, or that failed and so denies.
type Matched<'a> = (&'a Rule, Arc<Cause>);

/// Deny beats hold beats allow, and no match denies.
fn combine<'a>(
    matched: impl Iterator<Item = &'a Matched<'a>> + Clone,
) -> (Effect, Vec<Arc<Cause>>) {
    let allowed = matched
        .clone()
        .any(|(_, cause)| cause.effect == Effect::Allow);
    let yields =
        |(rule, cause): &&Matched<'_>| rule.otherwise && allowed && cause.effect == Effect::Hold;
    let causes = matched
        .filter(|matched| !yields(matched))
        .map(|(_, cause)| cause);
    match causes.clone().map(|cause| cause.effect).max() {
        Some(effect) => (
            effect,
            causes
                .filter(|cause| cause.effect == effect)
                .cloned()
                .collect(),
        ),
        None => (
            Effect::Deny,
            vec![Cause::denial("no-rule", "No rule allows this call.", None)],
        ),
    }
}

impl Tool {
    pub fn refuse(&self, cause: Arc<Cause>, code: Code) -> RuleVerdict {
        RuleVerdict::denial(cause, code, Some(self), &self.policy_hash)
    }

    pub(super) fn decide(&self, inputs: &Inputs, now: Time, tagger: &Tagger) -> RuleVerdict {
        let scope = self.scope(inputs, now);
        let matched: Vec<Matched<'_>> = (self.rules.iter())
            .filter_map(|rule| match rule.test(&scope) {
                Match::Yes => Some((&**rule, rule.cause.clone())),
                Match::Failed(error) => Some((&**rule, failed_expression(&rule.cause.name, error))),
                Match::WrongAmount | Match::ConditionFalse => None,
            })
            .collect();
        let enforced = matched.iter().filter(|(rule, _)| !rule.shadow);
        let (effect, causes) = combine(enforced.clone());
        let shadow = matched
            .iter()
            .filter(|(rule, _)| rule.shadow)
            .map(|one| Shadow {
                rule: one.1.name.clone(),
                would: combine(enforced.clone().chain([one])).0,
                instead_of: effect,
            });
        let (limits, repeat) = match self.checks(&scope, tagger) {
            Ok(checks) => checks,
            Err(cause) if effect != Effect::Deny => return self.refuse(cause, Code::Denied),
            Err(_) => Default::default(),
        };
        let covers = |row: &&Arc<Authority>| {
            row.up_to
                .as_ref()
                .is_none_or(|max| max.covers(inputs.amount))
        };
        RuleVerdict {
            effect,
            code: Code::Denied,
            shadow: shadow.collect(),
            causes,
            limits,
            repeat,
            authorized: self.authority.as_ref().map(|rows| {
                rows.iter()
                    .filter(covers)
                    .map(|row| row.role.clone())
                    .collect()
            }),
            answers: self.answers.clone(),
            policy: self.policy_hash.clone(),
        }
    }

    pub fn repeat_window(&self) -> Option<Duration> {
        self.repeat
            .as_ref()
            .filter(|_| !self.allows_repeats())
            .map(|repeat| repeat.window)
    }

    pub fn allows_repeats(&self) -> bool {
        self.repeat
            .as_ref()
            .is_some_and(|repeat| repeat.cause.effect == Effect::Allow)
    }

    pub fn authority(&self) -> &[Arc<Authority>] {
        self.authority.as_deref().unwrap_or_default()
    }

    #[expect(
        clippy::type_complexity,
        reason = "these are two of the verdict's fields"
    )]
    fn checks(
        &self,
        scope: &Scope<'_>,
        tagger: &Tagger,
    ) -> Result<(Vec<(Arc<Limit>, LimitUse)>, Option<(Arc<Repeat>, Tag)>), Arc<Cause>> {
        let mut limits = Vec::new();
        for limit in &self.limits {
            let fail = |error| failed_expression(&limit.cause.name, error);
            if limit
                .when
                .as_ref()
                .map_or(Ok(true), |when| when.is_true(scope))
                .map_err(fail)?
            {
                let values = limit
                    .per
                    .iter()
                    .map(|expr| expr.evaluate(scope))
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(fail)?;
                limits.push((limit.clone(), limit.share(&values, tagger)));
            }
        }
        let repeat = self.repeat.as_ref().map(|repeat| {
            let compared = self
                .compared(repeat, scope)
                .map_err(|error| failed_expression("repeat", error))?;
            Ok((
                repeat.clone(),
                tag_values(tagger, "repeat", &self.action, &compared),
            ))
        });
        Ok((
            limits,
            repeat.transpose().map_err(|cause: Arc<Cause>| cause)?,
        ))
    }

    fn compared(&self, repeat: &Repeat, scope: &Scope<'_>) -> Result<Vec<Value>, String> {
        let inputs = scope.inputs;
        if let Some(by) = &repeat.by {
            // A batch in another order pays the same people.
            let unordered = |mut value| {
                if let Value::List(items) = &mut value {
                    items.sort_by_cached_key(Value::to_string);
                }
                value
            };
            return by
                .iter()
                .map(|expr| expr.evaluate(scope).map(unordered))
                .collect();
        }
        let what = inputs.subject.as_deref().map_or_else(
            || {
                // Absent arguments are left out, so that declaring another does not hide earlier calls.
                let key_field = self.upstream.idempotency.as_ref().map(|idempotency| &idempotency.place);
                let is_key =
                    |name: &String| matches!(key_field, Some(KeyPlace::Field(field)) if field == name);
                let given = inputs
                    .args
                    .as_map()
                    .into_iter()
                    .flatten()
                    .filter(|(name, value)| !value.is_null() && !is_key(name));
                Value::List(vec![
                    inputs.account.as_deref().into(),
                    given.map(|(name, value)| (name, value.clone())).collect(),
                ])
            },
            Value::from,
        );
        Ok(vec![
            inputs.upstream.as_str().into(),
            what,
            Value::Text(json::write(&inputs.amount)),
        ])
    }
}

/// `7` and `"7"` are one value, since providers differ on how they write an id.
fn tag_values(tagger: &Tagger, purpose: &str, scope: &str, values: &[Value]) -> Tag {
    let texts: Vec<_> = values
        .iter()
        .map(|value| {
            value
                .as_id()
                .map_or_else(|| value.to_string(), |id| format!("'{id}"))
        })
        .collect();
    tagger.tag(
        purpose,
        [scope].into_iter().chain(texts.iter().map(String::as_str)),
    )
}

impl Limit {
    fn share(&self, per: &[Value], tagger: &Tagger) -> LimitUse {
        LimitUse {
            meter: self.meter,
            counter: tag_values(tagger, "counter", &hex::encode(self.meter.0), per),
            counts_waiting: self.cause.effect == Effect::Hold,
            window_ms: millis(self.window),
        }
    }
}

impl Tool {
    /// The tool may have gained a `customer` or a value since the call arrived.
    fn derive_stored(&self, stored: &Inputs) -> Option<Inputs> {
        let mut facts = AtHand(|read: &FactRead| stored.recall(&read.fact.name));
        let (inputs, result) = self
            .derive(stored.as_asked(), stored.created_at, &mut facts)
            .now_or_never()?;
        result.ok()?;
        Some(inputs)
    }
}

impl Policy {
    /// For display. It rounds down, and the limit itself does not.
    pub fn percent_used(&self, standing: &crate::domain::call::Standing) -> Option<u64> {
        let limit = self
            .limits
            .iter()
            .find(|limit| limit.cause.name == standing.name)?;
        let share =
            |used: i128, max: Option<i64>| used.saturating_mul(10_000).checked_div(max?.into());
        let totals =
            standing.total.0.iter().filter_map(|(currency, used)| {
                share(*used, limit.total.as_ref()?.figure(*currency))
            });
        u64::try_from(
            totals
                .sum::<i128>()
                .max(share(standing.count.into(), limit.count).unwrap_or(0))
                / 100,
        )
        .ok()
    }

    pub fn longest_repeat_window(&self) -> Duration {
        self.tools
            .values()
            .filter_map(|tool| tool.repeat_window())
            .max()
            .unwrap_or_default()
    }

    /// The tag by which this policy would know a repeat of a stored call.
    pub fn repeat_tag_of_stored(&self, stored: &Inputs, tagger: &Tagger) -> Option<Tag> {
        let tool = self.tools.get(&stored.tool)?;
        let derived = tool.derive_stored(stored);
        let compared = tool.compared(
            tool.repeat.as_ref()?,
            &tool.scope(derived.as_ref().unwrap_or(stored), stored.created_at),
        );
        Some(tag_values(tagger, "repeat", &tool.action, &compared.ok()?))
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
        let actions = [Some(&stored.action), tool.map(|tool| &tool.action)];
        let names = |target: &Target| {
            actions
                .iter()
                .flatten()
                .any(|action| target.closeness(&stored.tool, action).is_some())
        };
        if !limit.targets.iter().any(names) {
            return None;
        }
        let derived = tool.and_then(|tool| tool.derive_stored(stored));
        let inputs = derived.as_ref().unwrap_or(stored);
        let scope = tool
            .or(self.tools.values().next())?
            .scope(inputs, stored.created_at);
        let per: Vec<_> = limit
            .per
            .iter()
            .map(|expr| expr.evaluate(&scope).unwrap_or_default())
            .collect();
        limit
            .when
            .as_ref()
            .is_none_or(|when| when.is_true(&scope) != Ok(false))
            .then(|| limit.share(&per, tagger))
    }
}

impl Inputs {
    /// A fact as it was read for this call.
    pub fn recall(&self, fact: &str) -> super::Lookup {
        match (
            self.readings.get(fact).map(|reading| reading.found),
            self.facts.get(fact),
        ) {
            (Some(Found::Yes), Some(value)) => super::Lookup::Found(value.clone()),
            (Some(Found::No), _) => super::Lookup::NotFound,
            _ => super::Lookup::Failed("it was not read then".into()),
        }
    }
}
