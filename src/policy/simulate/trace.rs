//! Why a call got its verdict: each fact, rule, limit and requirement, with the values that decided it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::SimulatedCall;
use crate::{
    domain::{
        call::{Call, Code, Effect, Found, Reading, Requirement, Standing},
        money::{Amount, Sums, Threshold},
        time::Time,
        wire::{Map, Value},
    },
    policy::{Expr, Limit, Match, Rule, Scope, decide::Authority},
};

/// How one call was judged, step by step, for `policy explain` and the console.
#[derive(Serialize)]
pub struct Trace {
    pub agent: String,
    pub tool: String,
    pub args: Value,
    pub amount: Option<Amount>,
    /// The base currency and the rates by which the amount was converted, if it was.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rates: BTreeMap<String, String>,
    pub subject: Option<String>,
    pub customer: Option<String>,
    pub facts: Vec<FactTrace>,
    pub values: Map,
    pub rules: Vec<Check>,
    pub limits: Vec<Check>,
    /// Each role's bound, and whether it covers the amount.
    pub authority: Vec<String>,
    pub requirements: Vec<Requirement>,
    pub expires_at: Option<Time>,
    pub effect: Effect,
    pub code: Option<Code>,
    pub decided_by: Vec<String>,
    pub reasons: Vec<String>,
    pub notes: BTreeMap<String, String>,
    pub answer: Option<String>,
}

/// One fact of a trace: where it was read, and what was found.
#[derive(Serialize)]
pub struct FactTrace {
    pub name: String,
    pub source: String,
    pub found: Found,
    pub value: Value,
}

/// One rule or limit of a trace: whether it applied to the call, and why.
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
        .map(|path| {
            let lists = &scope.functions.globals.lists;
            match path.strip_prefix("lists.").and_then(|name| lists.get(name)) {
                Some(list) => format!("{path} = a list of {}", list.size()),
                None => format!("{path} = {}", scope.lookup(path).unwrap_or_default()),
            }
        })
        .collect();
    let source = expr.source.split_whitespace().collect::<Vec<_>>().join(" ");
    if values.is_empty() {
        format!("`{source}` {verb}")
    } else {
        format!("`{source}` {verb} ({})", values.join(", "))
    }
}

/// What the threshold takes the amount to be worth, in brackets, if it has to convert it.
fn converted(threshold: &Threshold, amount: Amount) -> String {
    let mut asked = Sums::default();
    asked.add_amount(Some(amount));
    let measured = threshold.measured(&asked);
    if measured == asked || measured.0.is_empty() {
        return String::new();
    }
    format!(" (worth {measured})")
}

fn check_rule(rule: &Rule, scope: &Scope<'_>, call: &Call) -> Check {
    let result = rule.test(scope);
    let mut why = Vec::new();
    if let Some(threshold) = &rule.threshold
        && let Some(amount) = scope.inputs.amount
    {
        let side = if threshold.covers(Some(amount)) {
            "within"
        } else {
            "above"
        };
        why.push(format!(
            "{amount}{} is {side} [{threshold}]",
            converted(threshold, amount)
        ));
    }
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

fn check_limit(limit: &Limit, scope: &Scope<'_>, call: &Call) -> Check {
    let standing = call
        .verdict
        .limits
        .iter()
        .find(|standing| standing.name == limit.cause.name);
    let why = if let Some(standing) = standing {
        describe_use(limit, standing, scope)
    } else if let Some(when) = &limit.when
        && when.is_true(scope) == Ok(false)
    {
        with_values(when, "is false", scope)
    } else {
        "not checked".into()
    };
    let matched = standing.is_some_and(|standing| standing.exceeded);
    Check {
        name: limit.cause.name.clone(),
        effect: limit.cause.effect,
        shadow: limit.shadow,
        matched,
        why,
    }
}

/// How much of a limit had been used, and under which values of `per`.
fn describe_use(limit: &Limit, standing: &Standing, scope: &Scope<'_>) -> String {
    let mut used = Vec::new();
    if let Some(total) = &limit.total {
        used.push(format!("{} of [{total}]", standing.total));
    }
    if let Some(max) = limit.count {
        used.push(format!("{} of {max} calls", standing.count));
    }
    let mut text = format!(
        "before this call, {} used in {}",
        used.join(" and "),
        limit.window_in_words()
    );
    for expr in &limit.per {
        let value = expr.evaluate(scope).unwrap_or(Value::Null);
        text += &format!(" for {} = {value}", expr.source);
    }
    text
}

fn describe_authority(row: &Authority, amount: Option<Amount>) -> String {
    let role = &row.role;
    let Some(max) = &row.up_to else {
        return format!("{role} may approve any amount");
    };
    let verdict = if max.covers(amount) {
        "enough"
    } else {
        "not enough"
    };
    format!("{role} may approve up to [{max}]: {verdict}")
}

impl Trace {
    pub fn new(judged: &SimulatedCall) -> Self {
        let SimulatedCall { tool, call, .. } = judged;
        let inputs = &call.inputs;
        let scope = tool.scope(inputs, inputs.created_at);
        let mut facts = Vec::new();
        for (name, reading) in &inputs.readings {
            let value = inputs.facts.get(name).cloned().unwrap_or_default();
            if reading.items.is_empty() {
                facts.push(FactTrace {
                    name: name.clone(),
                    source: reading.source.clone(),
                    found: reading.found,
                    value,
                });
            }
            for (index, item) in reading.items.iter().enumerate() {
                let entry = inputs.entry_read_from(Reading::place_in(&item.source), name);
                facts.push(FactTrace {
                    name: format!("{name}[{index}]"),
                    source: item.source.clone(),
                    found: item.found,
                    value: entry.map(|(_, value)| value).unwrap_or_default(),
                });
            }
        }
        let mut rules = Vec::new();
        let mut limits = Vec::new();
        if judged.reached_rules {
            for rule in &tool.rules {
                rules.push(check_rule(rule, &scope, call));
            }
            for limit in &tool.limits {
                limits.push(check_limit(limit, &scope, call));
            }
        }
        let mut authority = Vec::new();
        if judged.verdict.effect != Effect::Deny && call.verdict.effect != Effect::Allow {
            for row in tool.authority() {
                authority.push(describe_authority(row, inputs.amount));
            }
        }
        let requirements = match &call.hold {
            Some(hold) => hold.requirements.clone(),
            None => Vec::new(),
        };
        Self {
            agent: inputs.agent.clone(),
            tool: tool.name.clone(),
            args: inputs.args.clone(),
            amount: inputs.amount,
            rates: inputs.rates.clone(),
            subject: inputs.subject.clone(),
            customer: inputs.customer.clone(),
            facts,
            values: inputs.values.clone(),
            rules,
            limits,
            authority,
            requirements,
            expires_at: call.hold.as_ref().map(|hold| hold.expires_at),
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
