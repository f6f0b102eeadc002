//! Why a call got its verdict: each fact, rule, limit and requirement, with the values that decided it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::SimulatedCall;
use crate::{
    domain::{
        call::{Call, Code, Effect, Found, Requirement},
        money::Amount,
        time::format_duration,
        wire::{Map, Value},
    },
    policy::{Expr, Limit, Match, Rule, Scope},
};

#[derive(Serialize)]
pub struct Trace {
    pub agent: String,
    pub tool: String,
    pub args: Value,
    pub amount: Option<Amount>,
    pub subject: Option<String>,
    pub customer: Option<String>,
    pub facts: Vec<FactTrace>,
    pub values: Map,
    pub rules: Vec<Check>,
    pub limits: Vec<Check>,
    /// Each role's bound, and whether it covers the amount.
    pub authority: Vec<String>,
    pub requirements: Vec<Requirement>,
    pub effect: Effect,
    pub code: Option<Code>,
    pub decided_by: Vec<String>,
    pub reasons: Vec<String>,
    pub notes: BTreeMap<String, String>,
    pub answer: Option<String>,
}

#[derive(Serialize)]
pub struct FactTrace {
    pub name: String,
    pub source: String,
    pub found: Found,
    pub value: Value,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub effect: Effect,
    pub shadow: bool,
    pub matched: bool,
    pub why: String,
}

/// An expression, and the value of each name in it.
fn with_values(expr: &Expr, verb: &str, scope: &Scope<'_>) -> String {
    let values: Vec<_> = expr
        .paths
        .iter()
        .map(|path| format!("{path} = {}", scope.lookup(path).unwrap_or_default()))
        .collect();
    let source = expr.source.split_whitespace().collect::<Vec<_>>().join(" ");
    format!(
        "`{source}` {verb}{}",
        if values.is_empty() {
            String::new()
        } else {
            format!(" ({})", values.join(", "))
        }
    )
}

fn rule(rule: &Rule, scope: &Scope<'_>, call: &Call) -> Check {
    let (result, amount) = (rule.test(scope), scope.inputs.amount);
    let mut why: Vec<_> = (rule.threshold.iter().zip(amount))
        .map(|(threshold, amount)| {
            format!(
                "{amount} is {} [{threshold}]",
                if threshold.covers(Some(amount)) {
                    "within"
                } else {
                    "above"
                }
            )
        })
        .collect();
    match (&result, &rule.when) {
        (Match::Failed(error), _) => why.push(format!("{error}, which denies")),
        (Match::Yes, Some(when)) => why.push(with_values(when, "is true", scope)),
        (Match::ConditionFalse, Some(when)) => why.push(with_values(when, "is false", scope)),
        (Match::Yes, None) if why.is_empty() => why.push("it has no condition".into()),
        _ => {}
    }
    let mut matched = matches!(result, Match::Yes | Match::Failed(_));
    if matched && rule.otherwise && !rule.shadow && !call.rules().contains(&rule.cause.name) {
        matched = false;
        why.push("but it is `otherwise`, and another rule decides".into());
    }
    Check {
        name: rule.cause.name.clone(),
        effect: rule.cause.effect,
        shadow: rule.shadow,
        matched,
        why: why.join("; "),
    }
}

fn limit(limit: &Limit, scope: &Scope<'_>, call: &Call) -> Check {
    let standing = call
        .verdict
        .limits
        .iter()
        .find(|standing| standing.name == limit.cause.name);
    let why = match (standing, &limit.when) {
        (Some(used), _) => {
            let per = limit.per.iter().map(|expr| {
                format!(
                    " for {} = {}",
                    expr.source,
                    expr.evaluate(scope).unwrap_or_default()
                )
            });
            let total = limit
                .total
                .iter()
                .map(|total| format!("{} of [{total}]", used.total));
            let used: Vec<_> = total
                .chain(
                    limit
                        .count
                        .map(|max| format!("{} of {max} calls", used.count)),
                )
                .collect();
            format!(
                "before this call, {} used in {}{}",
                used.join(" and "),
                format_duration(limit.window),
                per.collect::<String>()
            )
        }
        (None, Some(when)) if when.is_true(scope) == Ok(false) => {
            with_values(when, "is false", scope)
        }
        (None, _) => "not checked".into(),
    };
    let matched = standing.is_some_and(|standing| standing.exceeded);
    Check {
        name: limit.cause.name.clone(),
        effect: limit.cause.effect,
        shadow: false,
        matched,
        why,
    }
}

impl Trace {
    pub fn new(judged: &SimulatedCall) -> Self {
        let SimulatedCall { tool, call, .. } = judged;
        let inputs = &call.inputs;
        let scope = tool.scope(inputs, inputs.created_at);
        let facts = inputs.readings.iter().map(|(name, reading)| FactTrace {
            name: name.clone(),
            source: reading.source.clone(),
            found: reading.found,
            value: inputs.facts.get(name).cloned().unwrap_or_default(),
        });
        let authority = tool
            .authority()
            .iter()
            .filter(|_| judged.verdict.effect != Effect::Deny)
            .map(|row| match &row.up_to {
                Some(max) => format!(
                    "{} may approve up to [{max}]: {}enough",
                    row.role,
                    if max.covers(inputs.amount) {
                        ""
                    } else {
                        "not "
                    }
                ),
                None => format!("{} may approve any amount", row.role),
            });
        Self {
            agent: inputs.agent.clone(),
            tool: tool.name.clone(),
            args: inputs.args.clone(),
            amount: inputs.amount,
            subject: inputs.subject.clone(),
            customer: inputs.customer.clone(),
            facts: facts.collect(),
            values: inputs.values.clone(),
            rules: tool
                .rules
                .iter()
                .filter(|_| judged.reached_rules)
                .map(|one| rule(one, &scope, call))
                .collect(),
            limits: tool
                .limits
                .iter()
                .filter(|_| judged.reached_rules)
                .map(|one| limit(one, &scope, call))
                .collect(),
            authority: authority
                .filter(|_| call.verdict.effect != Effect::Allow)
                .collect(),
            requirements: call
                .hold
                .iter()
                .flat_map(|hold| hold.requirements.clone())
                .collect(),
            effect: call.verdict.effect,
            code: judged.code(),
            decided_by: call.rules(),
            reasons: call.reasons(),
            notes: call
                .verdict
                .causes
                .iter()
                .filter_map(|cause| Some((cause.name.clone(), cause.note.clone()?)))
                .collect(),
            answer: judged.answer(),
        }
    }
}
