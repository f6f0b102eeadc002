//! Made-up calls: a policy's tests, and the calls that people ask to have explained.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value as Json;

use super::{EarlierError, Simulated, SimulatedCall, Simulation, SimulationError};
use crate::{
    domain::{
        call::{Code, Inputs, State},
        time::{Time, parse_duration},
        wire::Value,
    },
    policy::{
        FactRead, Lookup, Match, Policy,
        config::Config,
        file::{CallFile, EarlierFile, TestFile},
        yaml::suggest,
    },
};

const DEFAULT_AGO: Duration = Duration::from_secs(60);

impl Simulation<'_> {
    /// Simulates a call that never happened, on the facts and the user's claims that are given.
    pub fn judge_made_up(
        &mut self,
        call: &CallFile,
        facts: &BTreeMap<String, Json>,
        user: Option<&Json>,
        now: Time,
    ) -> Simulated {
        self.check_names(call, facts)?;
        let given = Inputs {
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
        self.run(&given, |read| given_fact(facts, read))
    }

    fn check_names(
        &self,
        call: &CallFile,
        facts: &BTreeMap<String, Json>,
    ) -> Result<(), SimulationError> {
        let agents = &self.config.directory.agents;
        if !agents.contains_key(&call.agent) {
            return Err(unknown_name("agent", &call.agent, agents.keys()));
        }
        let tools = &self.policy.tools;
        if !tools.contains_key(&call.tool) {
            return Err(unknown_name("tool", &call.tool, tools.keys()));
        }
        let known: BTreeSet<_> = tools.values().flat_map(|tool| tool.fact_names()).collect();
        if let Some(name) = facts.keys().find(|name| !known.contains(name.as_str())) {
            return Err(unknown_name("fact", name, known));
        }
        Ok(())
    }

    /// Plays a test in a simulation of its own.
    pub fn of_test(config: &Config, policy: &Arc<Policy>, test: &TestFile, now: Time) -> Simulated {
        let policy = policy
            .for_test(config, test)
            .map_err(SimulationError::Overrides)?;
        Simulation::new(config, policy).play(test, now)
    }

    /// Plays a test's earlier calls, oldest first, and then its own.
    fn play(&mut self, test: &TestFile, now: Time) -> Simulated {
        let now = match &test.now {
            Some(text) => text.parse()?,
            None => now,
        };
        let mut earlier = Vec::new();
        for (entry, number) in test.earlier.iter().zip(1..) {
            let ago = match &entry.ago {
                Some(text) => parse_duration(text)?,
                None => DEFAULT_AGO,
            };
            earlier.push((now - ago, number, entry));
        }
        earlier.sort_by_key(|(time, number, _)| (*time, *number));
        for (time, number, entry) in earlier {
            self.play_earlier(test, entry, time)
                .map_err(|error| SimulationError::Earlier {
                    number,
                    error: Box::new(error),
                })?;
        }
        let mut result = self.judge_made_up(&test.call, &test.facts, test.user.as_ref(), now)?;
        if let Ok(judged) = &mut result {
            self.play_afterwards(test, judged)?;
        }
        Ok(result)
    }

    /// Makes one earlier call, and puts it in the state that the test gives it.
    fn play_earlier(
        &mut self,
        test: &TestFile,
        entry: &EarlierFile,
        time: Time,
    ) -> Result<(), EarlierError> {
        let mut facts = test.facts.clone();
        facts.extend(entry.facts.clone());
        let user = entry.user.as_ref().or(test.user.as_ref());
        let call = match self.judge_made_up(&entry.call, &facts, user, time)? {
            Ok(simulated) => simulated.call,
            Err(refusal) => return Err(EarlierError::Refused(refusal.message)),
        };
        let state = entry.state.unwrap_or(State::Succeeded);
        if call.state() == State::Denied && state != State::Denied {
            return Err(EarlierError::Denied(call.rules()));
        }
        self.set.simulate_state(call.id, state);
        Ok(())
    }
}

fn unknown_name(
    kind: &'static str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> SimulationError {
    SimulationError::UnknownName {
        kind,
        name: name.into(),
        help: suggest(name, known),
    }
}

fn given_fact(facts: &BTreeMap<String, Json>, read: &FactRead) -> Result<Lookup, SimulationError> {
    let name = &read.fact.name;
    let given = match (read.entry, facts.get(name)) {
        (Some(place), Some(Json::Array(entries))) if entries.len() == place.count => {
            entries.get(place.index)
        }
        (Some(_), Some(outage)) if outage == "unavailable" => Some(outage),
        (Some(place), _) => {
            return Err(SimulationError::EntriesNotGiven {
                fact: name.clone(),
                count: place.count,
            });
        }
        (None, given) => given,
    };
    match given {
        Some(Json::Null) => Ok(Lookup::NotFound),
        Some(outage) if outage == "unavailable" => Ok(Lookup::Failed),
        Some(document @ Json::Object(_)) => Ok(Lookup::Found(Value::from_serde(document))),
        _ => Err(SimulationError::FactNotGiven(name.into())),
    }
}

impl SimulatedCall {
    /// The rules that matched, and the limits that the call went above.
    pub fn reached(&self) -> Vec<String> {
        let inputs = &self.call.inputs;
        let scope = self.tool.scope(inputs, inputs.created_at);
        let mut names = Vec::new();
        if self.reached_rules {
            for rule in &self.tool.rules {
                if matches!(rule.test(&scope), Match::Yes) {
                    names.push(rule.cause.name.clone());
                }
            }
        }
        for standing in &self.call.verdict.limits {
            if standing.exceeded {
                names.push(standing.name.clone());
            }
        }
        names
    }

    /// The error code that the agent would get.
    pub fn code(&self) -> Option<Code> {
        match (self.call.verdict.code, &self.call.hold) {
            (Some(code), _) => Some(code),
            (None, Some(_)) => Some(Code::ApprovalRequired),
            (None, None) => None,
        }
    }

    /// The customer's text, after the test's `reply` or else if an allowed call then succeeds.
    pub fn answer(&self) -> Option<String> {
        match &self.ended {
            Some(call) => call.answer(),
            None => self.call.answer_in(self.state()),
        }
    }

    /// Its state at the same point.
    pub fn state(&self) -> State {
        match &self.ended {
            Some(call) => call.state(),
            None => self.call.verdict.effect.leads_to(),
        }
    }
}
