//! The only way in for an agent. Bad tokens are counted here, the rate is applied, refusals are recorded and messages
//! are scrubbed, so that no door can forget any of those.

use std::{sync::Arc, time::Duration};

use super::{
    Allowance, Failure, Gateway, Incoming, RefusedIds, Report,
    live_config::{LiveConfig, Place},
    new_call::Sender,
    sign_in::agents::{AgentTokens, Credential},
};
use crate::{
    domain::{
        call::{Call, CallId, Code, Refusal},
        redact::Redactor,
    },
    policy::{
        Tool,
        admit::{Actor, ReadSet},
        config::Agent,
    },
    store::{CallFilter, Visibility},
    system::cpu::CpuShare,
};

/// One request from a known agent, under one version of the files.
pub struct AgentAccess {
    gateway: Arc<Gateway>,
    live: Arc<LiveConfig>,
    agent: Arc<Agent>,
    credential: Credential,
    allowance: Arc<Allowance>,
}

/// A request that ended early. A door cannot read it, except through [`AgentAccess::explain`].
pub struct Stopped {
    refusal: Refusal,
    needs_record: bool,
    /// The method and the path of a request that no tool took.
    route: Option<(String, Box<[String]>)>,
    ids: Option<Box<RefusedIds>>,
}

impl Stopped {
    /// For a question that failed, such as one about a call that does not exist. The log has no use for those.
    pub fn question(refusal: Refusal) -> Self {
        Self {
            refusal,
            needs_record: false,
            route: None,
            ids: None,
        }
    }

    /// For a request on a route that the agent has no tool for. Its record says which.
    pub fn at_route(refusal: Refusal, method: &str, segments: &[String]) -> Self {
        Self {
            route: Some((method.into(), segments.into())),
            ..refusal.into()
        }
    }

    /// For a call by name whose arguments make no request. Its record has the ids in them.
    pub fn with_ids(refusal: Refusal, ids: RefusedIds) -> Self {
        Self {
            ids: Some(Box::new(ids)),
            ..refusal.into()
        }
    }

    /// Whether the door itself found that the agent has no such tool.
    pub fn is_unknown_tool(&self) -> bool {
        self.needs_record && self.refusal.code == Code::UnknownTool
    }
}

impl<E: Into<Refusal>> From<E> for Stopped {
    fn from(refusal: E) -> Self {
        Self {
            refusal: refusal.into(),
            needs_record: true,
            route: None,
            ids: None,
        }
    }
}

impl Gateway {
    /// `tokens` is an error if the door could not read them.
    pub async fn sign_in_agent(
        self: &Arc<Self>,
        live: Arc<LiveConfig>,
        tokens: Result<AgentTokens<'_>, Refusal>,
        header_bytes: usize,
    ) -> Result<AgentAccess, Refusal> {
        let found = match tokens {
            Ok(tokens) => live.find_agent(&tokens).await,
            Err(refusal) => Err(refusal),
        };
        let (agent, credential) = found.inspect_err(|refusal| {
            // While its issuer is down, nobody knows that a token is bad.
            if refusal.code != Code::Unavailable {
                self.count_bad_token();
            }
        })?;
        let pace = live.pace(&agent.name)?.clone();
        Ok(AgentAccess {
            allowance: Arc::new(Allowance::new(pace, header_bytes)),
            gateway: self.clone(),
            live,
            agent,
            credential,
        })
    }
}

/// The refusal of a question about a call says nothing of whether that call was sent.
fn about_another_request(refusal: Refusal) -> Refusal {
    Refusal {
        sent: None,
        ..refusal
    }
}

impl AgentAccess {
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    pub fn live(&self) -> &LiveConfig {
        &self.live
    }

    /// Where agents reach the gateway.
    pub fn listener_url(&self) -> &str {
        self.gateway.agents_url(&self.live.config)
    }

    /// The tools that this agent may call.
    pub fn tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.live
            .policy
            .tools
            .values()
            .filter(|tool| self.agent.may_call(&tool.name, &tool.action))
    }

    /// Applies the agent's rate, and waits for its turn. A door does this before it reads the body.
    pub async fn enter(&self) -> Result<Place, Stopped> {
        self.allowance.cover(0)?;
        Ok(self.allowance.pace.enter().await?)
    }

    pub fn allowance(&self) -> &Arc<Allowance> {
        &self.allowance
    }

    /// The agent's turn at the cores, for reading or writing a large message.
    pub fn cpu(&self) -> &CpuShare {
        &self.allowance.pace.compartment.cpu
    }

    /// Takes a request down the path. `place` is given up when its work ends, even if the agent has gone.
    pub async fn call(&self, incoming: Incoming, place: Place) -> Result<Report, Stopped> {
        let sender = Sender {
            agent: self.agent.clone(),
            credential: self.credential.clone(),
            allowance: self.allowance.clone(),
        };
        let called = self
            .gateway
            .call(self.live.clone(), sender, incoming, place);
        // The path has recorded its own refusal.
        called.await.map_err(|refusal| Stopped {
            refusal,
            needs_record: false,
            route: None,
            ids: None,
        })
    }

    /// Records a refusal if that has not been done, and gives what the agent may be told of it.
    pub async fn explain(&self, stopped: Stopped) -> Failure {
        let Stopped {
            refusal,
            needs_record,
            route,
            ids,
        } = stopped;
        if needs_record {
            let details = route.map_or(Vec::new(), |(method, segments)| {
                self.live.route_details(&method, &segments)
            });
            let ids = ids.map(|ids| *ids);
            self.gateway
                .record_refusal(&self.agent.name, &self.credential, ids, &refusal, details)
                .await;
        }
        // The message may quote the request.
        let message = Redactor::basic(&self.live.secrets).text(&refusal.message);
        Failure {
            message,
            ..refusal.into()
        }
    }

    /// A page of this agent's calls, without their results, and where the next one starts.
    pub async fn calls(&self, filter: CallFilter) -> Result<(Vec<Report>, Option<i64>), Refusal> {
        let names = self.live.policy.identities.agents.labels(&self.agent.name);
        let filter = CallFilter {
            agent: None,
            visibility: Some(Visibility {
                agents: names.into_iter().map(String::from).collect(),
                ..Visibility::default()
            }),
            ..filter
        };
        let _turn = self.allowance.pace.lister().await?;
        let (mut calls, next) = self.gateway.store.calls(&filter).await?;
        calls.retain(|call| self.may_fetch(call));
        let calls = self.gateway.all_as_now(calls).await?;
        Ok((
            calls.iter().map(|call| Report::of(call, None)).collect(),
            next,
        ))
    }

    /// One of this agent's calls, once it has ended or `wait` has passed.
    pub async fn report(&self, id: CallId, wait: Option<Duration>) -> Result<Report, Refusal> {
        let call = self.own_call(id).await?;
        let mut _waiter = None;
        if wait.is_some() && call.state().is_open() {
            _waiter = Some(
                self.allowance
                    .pace
                    .waiter()
                    .map_err(about_another_request)?,
            );
        }
        let call = self.gateway.wait_for_call(call, wait, Duration::ZERO).await;
        self.gateway.report_to_agent(&call, &self.allowance).await
    }

    /// Withdraws one of this agent's calls that has not started.
    pub async fn cancel(&self, id: CallId) -> Result<Report, Refusal> {
        let read_set = ReadSet::of(&*self.own_call(id).await?);
        let redactor = Redactor::basic(&self.live.secrets);
        let mut by = Actor::new(&self.agent.name, None, None, redactor);
        by.add_details(self.live.subject_details(self.credential.subject()));
        let call = self
            .gateway
            .store
            .transact(read_set, move |set| set.cancel(id, &by))
            .await??;
        let call = self.gateway.as_now(call.clone()).await.unwrap_or(call);
        Ok(Report::of(&call, None))
    }

    /// It refuses a call that does not exist and another agent's in the same words.
    pub async fn own_call(&self, id: CallId) -> Result<Arc<Call>, Refusal> {
        let _turn = self
            .allowance
            .pace
            .reader()
            .await
            .map_err(about_another_request)?;
        let call = self.gateway.store.call(id).await;
        let call = call.map_err(|error| about_another_request(error.into()))?;
        let call = call.filter(|call| self.may_fetch(call));
        let call = call.ok_or_else(|| Refusal::no_such_call(id))?;
        self.allowance
            .cover_waiting(call.inputs.large_bytes())
            .map_err(about_another_request)?;
        Ok(call)
    }

    fn may_fetch(&self, call: &Call) -> bool {
        let agents = &self.live.policy.identities.agents;
        agents.is_same(call.inputs.agent_id(), agents.id(&self.agent.name)) && !call.is_plain_read()
    }
}
