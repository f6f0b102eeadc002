//! The agents in the directory, and the tokens that stand for them.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use super::{Directory, Holder, Target, token_digest};
use crate::{
    domain::call::Bearer,
    policy::{
        config::{
            AgentJwt, CallbackSettings, Rate,
            file::{AgentFile, ConfigFile},
            observe::Observation,
        },
        yaml::{At, List, Problems, check_name, suggest},
    },
};

/// A program that calls tools through the gateway, and what it may reach.
#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub owner: Option<String>,
    pub tools: Vec<Target>,
    pub accounts: Vec<String>,
    pub rate: Option<Rate>,
    pub observe: Option<Observation>,
    pub jwt: Option<AgentJwt>,
    pub callbacks: Option<CallbackSettings>,
}

impl Agent {
    pub fn may_call(&self, tool: &str, action: &str) -> bool {
        self.tools
            .iter()
            .any(|target| target.closeness(tool, action).is_some())
    }
}

impl Directory {
    pub(super) fn add_agent(
        &mut self,
        name: &At<String>,
        file: &AgentFile,
        config: &ConfigFile,
        folder: &Path,
        problems: &mut Problems,
    ) {
        check_name(name, problems);
        let holder = Holder::Agent(name.to_string());
        self.add_tokens(List::items(&file.token_sha256), &holder, problems);
        if file.token_sha256.is_none() && file.jwt.is_none() {
            let problem = name.problem(format!("`{name}` has no way to sign in"));
            problems
                .add(problem.help("give it a `token_sha256` from `tillkeeper token`, or `jwt`"));
        }
        // A misspelt owner would be free to approve.
        if let Some(owner) = &file.owner
            && !self.people.contains_key(&owner.value)
        {
            let problem = owner.problem(format!("`{owner}` is not under `people`"));
            problems.add(problem.help(suggest(owner, self.people.keys())));
        }
        let jwt = file
            .jwt
            .as_ref()
            .and_then(|jwt| AgentJwt::new(jwt, config, folder, problems));
        if let Some(other) = jwt.as_ref().and_then(|jwt| self.rival_of(jwt)) {
            let problem =
                name.problem(format!("one token would match both `{name}` and `{other}`"));
            problems.add(problem.help("give each its own `subject`, `claims` or `audience`"));
        }
        let agent = Agent {
            name: name.to_string(),
            owner: file.owner.as_ref().map(At::to_string),
            tools: file.tools.items.iter().map(Target::new).collect(),
            accounts: file.accounts.iter().flat_map(List::texts).collect(),
            rate: problems.read_optional(&file.rate, Rate::parse),
            observe: file
                .observe
                .as_ref()
                .and_then(|observe| Observation::new(observe, config, problems)),
            jwt,
            callbacks: file
                .callbacks
                .as_ref()
                .map(|callbacks| CallbackSettings::new(callbacks, folder, problems)),
        };
        self.agents.insert(name.to_string(), Arc::new(agent));
    }

    /// An agent that is sure to share tokens with one that has `jwt`.
    fn rival_of(&self, jwt: &AgentJwt) -> Option<&String> {
        self.jwt_agents()
            .find(|(_, other)| jwt.is_shadowed_by(other) || other.is_shadowed_by(jwt))
            .map(|(agent, _)| &agent.name)
    }

    /// The agent that has this fixed token.
    pub fn agent_with(&self, token: &str) -> Option<&Arc<Agent>> {
        self.agent_with_digest(&token_digest(token))
    }

    pub fn agent_with_digest(&self, digest: &[u8; 32]) -> Option<&Arc<Agent>> {
        match self.tokens.get(digest)? {
            Holder::Agent(name) => self.agents.get(name),
            Holder::Person(_) => None,
        }
    }

    /// The agents that take signed tokens.
    pub fn jwt_agents(&self) -> impl Iterator<Item = (&Arc<Agent>, &AgentJwt)> {
        let agents = self.agents.values();
        agents.filter_map(|agent| Some((agent, agent.jwt.as_ref()?)))
    }

    /// The names under which the holder of an agent's token could sign for calls. One with no entry is known by their address.
    pub fn names_of(&self, bearer: &Bearer) -> Vec<String> {
        let login = bearer.login.as_ref();
        let mut names = Vec::from_iter(login.and_then(|login| self.name_for_login(login)));
        for address in &bearer.addresses {
            let listed = self.person_at(address);
            names.push(listed.map_or(address, |person| &person.name).clone());
        }
        names
    }

    /// The agents that may be called back.
    pub fn callback_agents(&self) -> impl Iterator<Item = (&Arc<Agent>, &CallbackSettings)> {
        let agents = self.agents.values();
        agents.filter_map(|agent| Some((agent, agent.callbacks.as_ref()?)))
    }

    /// The names of the secrets that sign callbacks.
    pub fn callback_secrets(&self) -> impl Iterator<Item = &String> {
        self.callback_agents()
            .map(|(_, callbacks)| &callbacks.secret)
    }

    /// The digests of an agent's fixed tokens and of its `jwt`, in hex.
    pub fn token_digests_of(&self, agent: &str) -> BTreeSet<String> {
        let is_its = |holder: &Holder| matches!(holder, Holder::Agent(name) if name == agent);
        let own = self.tokens.iter().filter(|(_, holder)| is_its(holder));
        let jwt = self.agents.get(agent).and_then(|agent| agent.jwt.as_ref());
        own.map(|(digest, _)| hex::encode(digest))
            .chain(jwt.into_iter().flat_map(AgentJwt::digests))
            .collect()
    }
}
