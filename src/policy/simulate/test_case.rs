//! Made-up calls: a policy's tests, and what they expect.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value as Json;

use super::{Simulated, SimulatedCall, Simulation};
use crate::{
    domain::{
        call::{Code, Effect, Inputs, Refusal, State},
        money::{Amount, Money},
        time::{Time, parse_duration},
        wire::Value,
    },
    policy::{
        Lookup, Match,
        file::{CallFile, ExpectFile, TestFile},
        yaml::suggest,
    },
};

const DEFAULT_AGO: Duration = Duration::from_secs(60);

impl Simulation<'_> {
    pub fn judge_made_up(
        &mut self,
        call: &CallFile,
        facts: &BTreeMap<String, Json>,
        user: Option<&Json>,
        now: Time,
    ) -> Simulated {
        let (agents, tools) = (&self.config.directory.agents, &self.policy.tools);
        if !agents.contains_key(&call.agent) {
            return Err(format!(
                "there is no agent `{}`; {}",
                call.agent,
                suggest(&call.agent, agents.keys())
            ));
        }
        if !tools.contains_key(&call.tool) {
            return Err(format!(
                "there is no tool `{}`; {}",
                call.tool,
                suggest(&call.tool, tools.keys())
            ));
        }
        let known: BTreeSet<_> = tools.values().flat_map(|tool| tool.fact_names()).collect();
        if let Some(name) = facts.keys().find(|name| !known.contains(name.as_str())) {
            return Err(format!(
                "there is no fact `{name}`; {}",
                suggest(name, known)
            ));
        }
        let asked = Inputs {
            agent: call.agent.clone(),
            tool: call.tool.clone(),
            created_at: now,
            args: call
                .args
                .iter()
                .map(|(name, value)| (name, Value::from_serde(value)))
                .collect(),
            headers: call
                .headers
                .iter()
                .map(|(name, value)| (name.to_lowercase(), value.clone()))
                .collect(),
            user: user.map(Value::from_serde).unwrap_or_default(),
            reference: call.reference.clone(),
            ..Inputs::default()
        };
        self.run(&asked, |read| match facts.get(&read.fact.name) {
            Some(Json::Null) => Ok(Lookup::NotFound),
            Some(outage) if outage == "unavailable" => {
                Ok(Lookup::Failed("it is given as unavailable".into()))
            }
            Some(document @ Json::Object(_)) => Ok(Lookup::Found(Value::from_serde(document))),
            _ => Err(format!(
                "give the fact `{}` under `facts`: its fields, `null` for not found, or `unavailable`",
                read.fact.name
            )),
        })
    }

    /// Plays a test's earlier calls, oldest first, and then its own.
    pub fn play(&mut self, test: &TestFile, now: Time) -> Simulated {
        let now = test.now.as_ref().map_or(Ok(now), |text| text.parse())?;
        let mut earlier = Vec::new();
        for (entry, number) in test.earlier.iter().zip(1..) {
            earlier.push((
                now - entry
                    .ago
                    .as_ref()
                    .map_or(Ok(DEFAULT_AGO), |text| parse_duration(text))?,
                number,
                entry,
            ));
        }
        earlier.sort_by_key(|(time, number, _)| (*time, *number));
        for (time, number, entry) in earlier {
            let facts = test
                .facts
                .clone()
                .into_iter()
                .chain(entry.facts.clone())
                .collect();
            let state = entry.state.unwrap_or(State::Succeeded);
            let problem = match self.judge_made_up(
                &entry.call,
                &facts,
                entry.user.as_ref().or(test.user.as_ref()),
                time,
            ) {
                Ok(Ok(SimulatedCall { call, .. }))
                    if call.state() != State::Denied || state == State::Denied =>
                {
                    self.set.simulate_state(call.id, state);
                    continue;
                }
                Ok(Ok(SimulatedCall { call, .. })) => {
                    format!("it would have been denied by {}", call.rules().join(", "))
                }
                Ok(Err(refusal)) => refusal.message,
                Err(why) => why,
            };
            return Err(format!("earlier call {number}: {problem}"));
        }
        self.judge_made_up(&test.call, &test.facts, test.user.as_ref(), now)
    }
}

impl SimulatedCall {
    /// The rules that matched, and the limits that the call went above.
    pub fn reached(&self) -> Vec<String> {
        let scope = self
            .tool
            .scope(&self.call.inputs, self.call.inputs.created_at);
        let rules = self
            .tool
            .rules
            .iter()
            .filter(|rule| self.reached_rules && matches!(rule.test(&scope), Match::Yes));
        let limits = self
            .call
            .verdict
            .limits
            .iter()
            .filter(|standing| standing.exceeded);
        rules
            .map(|rule| rule.cause.name.clone())
            .chain(limits.map(|standing| standing.name.clone()))
            .collect()
    }

    /// The error code that the agent would get.
    pub fn code(&self) -> Option<Code> {
        self.call
            .verdict
            .code
            .or(self.call.hold.as_ref().map(|_| Code::ApprovalRequired))
    }

    /// The customer's text, if an allowed call then succeeds.
    pub fn answer(&self) -> Option<String> {
        self.call.answer_in(self.call.verdict.effect.leads_to())
    }
}

/// Each way in which the result is not what the test expects.
pub fn differences(expect: &ExpectFile, result: &Result<SimulatedCall, Refusal>) -> Vec<String> {
    fn sorted(mut names: Vec<String>) -> String {
        names.sort();
        format!("[{}]", names.join(", "))
    }
    fn or_none(value: Option<impl ToString>) -> String {
        value.map_or("none".into(), |value| value.to_string())
    }
    let judged = result.as_ref().ok();
    let call = judged.map(|judged| &judged.call);
    let amount = expect.amount.as_ref().map(|text| match text.as_str() {
        "unknown" => Amount::Unknown.to_string(),
        text => text
            .parse::<Money>()
            .map_or_else(|why| why, |money| money.to_string()),
    });
    let requirement = |quorum: usize, roles| format!("{quorum} of {}", sorted(roles));
    let wanted = expect.approvers.as_ref().map(|wanted| {
        requirement(
            wanted.quorum.as_deref().copied().map_or(1, usize::from),
            wanted.roles.texts(),
        )
    });
    let mut needed: Vec<_> = call
        .iter()
        .flat_map(|call| &call.hold)
        .flat_map(|hold| &hold.requirements)
        .map(|one| requirement(one.quorum, one.roles.clone()))
        .collect();
    needed = wanted
        .clone()
        .filter(|wanted| needed.contains(wanted))
        .map_or(needed, |met| vec![met]);
    let checks = [
        (
            "effect",
            expect.effect.map(|effect| effect.to_string()),
            call.map_or(Effect::Deny, |call| call.verdict.effect)
                .to_string(),
        ),
        (
            "rules",
            expect.rules.as_ref().map(|rules| sorted(rules.texts())),
            sorted(call.map(|call| call.rules()).unwrap_or_default()),
        ),
        (
            "code",
            expect.code.map(|code| code.to_string()),
            or_none(
                result
                    .as_ref()
                    .map_or_else(|refusal| Some(refusal.code), SimulatedCall::code),
            ),
        ),
        (
            "amount",
            amount,
            or_none(call.and_then(|call| call.inputs.amount)),
        ),
        (
            "approvers",
            wanted,
            or_none(Some(needed.join(" and ")).filter(|text| !text.is_empty())),
        ),
        (
            "answer",
            expect.answer.clone(),
            or_none(judged.and_then(SimulatedCall::answer)),
        ),
    ];
    if checks.iter().all(|(_, wanted, _)| wanted.is_none()) {
        return vec!["`expect` is empty, so this test could never fail".into()];
    }
    let differs = |(what, wanted, got): (&str, Option<String>, String)| {
        wanted
            .filter(|wanted| *wanted != got)
            .map(|wanted| format!("{what}: expected {wanted}, got {got}"))
    };
    let mut differences: Vec<_> = checks.into_iter().filter_map(differs).collect();
    if let Some(call) = call.filter(|_| !differences.is_empty()) {
        differences.extend(call.verdict.causes.iter().map(|cause| {
            let why = cause.note.as_ref().or(cause.reason.as_ref());
            format!(
                "decided by `{}`{}",
                cause.name,
                why.map(|why| format!(": {why}")).unwrap_or_default()
            )
        }));
    }
    // A slip in the test's own arguments is refused too, and must not pass for the denial that was meant.
    if let Err(refusal) = result
        && (expect.code.is_none() || !differences.is_empty())
    {
        differences.push(format!(
            "it got `{}` before any rule: {} If that is meant, expect the `code`.",
            refusal.code, refusal.message
        ));
    }
    differences
}
