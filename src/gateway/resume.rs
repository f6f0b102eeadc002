//! Stored requests that take the path again: an approved call, a resend, and a renewal.

use std::sync::Arc;

use super::{
    Gateway, Handled,
    parsed_call::{ParsedCall, details},
};
use crate::{
    domain::{
        call::{Call, CallId, Cause, Code, Inputs, Refusal, Request, State},
        wire::path,
    },
    gateway::{facts, live_config::LiveConfig},
    policy::{
        RuleVerdict, Stop, Tool,
        admit::{Actor, ReadSet, Recheck, Renewal, Start},
    },
    store::StoreError,
    system::{clock, faults},
};

/// How often the facts are read again before an approved call is put off.
const MAX_CHECKS: usize = 8;

/// Reads a stored request as today's policy would, or says why it no longer can.
fn reread(
    live: &Arc<LiveConfig>,
    call: &Call,
    request: Option<Request>,
) -> Result<ParsedCall, Arc<Cause>> {
    let stored = &call.inputs;
    let altered = || {
        Cause::denial(
            "integrity",
            "Its stored request is missing or was altered.",
            None,
        )
    };
    let request = request
        .filter(|request| request.sha256() == call.request_sha256)
        .ok_or_else(altered)?;
    let agent = live.config.directory.agents.get(&stored.agent);
    let agent =
        agent.ok_or_else(|| Cause::denial("agent-gone", "The agent has been removed.", None))?;
    let gone = |note| {
        Cause::denial(
            "tool-gone",
            "The agent no longer has a tool that takes this request.",
            note,
        )
    };
    let segments = path::segments(request.path_and_query().0).map_err(|_| altered())?;
    let candidates = live
        .policy
        .router
        .find_below(&stored.upstream, &request.method, &segments)
        .unwrap_or_default();
    let (tool, inputs) = Tool::identify(
        candidates,
        agent,
        &request,
        live.config.bounds.shape,
        clock::now(),
    )
    .map_err(|refusal| gone(Some(refusal.message)))?;
    if (&tool.name, tool.read) != (&stored.tool, stored.read) {
        return Err(gone(None));
    }
    let inputs = Inputs {
        user: stored.user.clone(),
        reference: stored.reference.clone(),
        evidence: stored.evidence.clone(),
        ..inputs
    };
    Ok(ParsedCall::new(live.clone(), agent, tool, request, inputs))
}

impl Gateway {
    async fn stored_request(&self, call: &Call) -> Result<Option<Request>, StoreError> {
        match self.store.request(call).await {
            Err(error @ StoreError::Damaged(_)) => {
                tracing::error!(call = %call.id, "{error}");
                Ok(None)
            }
            request => request,
        }
    }

    /// Does whatever is due for a call: expires it, starts it, or sends it again.
    pub async fn run_due(&self, id: CallId) -> Result<(), StoreError> {
        for _ in 0..MAX_CHECKS {
            let Some((call, version)) = self
                .store
                .transact(ReadSet::call(id), move |set| set.ready(id))
                .await?
            else {
                return Ok(());
            };
            let (live, request) = (self.live_config(), self.stored_request(&call).await?);
            let start = match call.state {
                State::Approved => self.start(live, &call, request, version).await?,
                _ => self.resend(&live, &call, request).await?,
            };
            match start {
                Some(Start::Done) => return Ok(()),
                Some(Start::Again) => {}
                None => break,
            }
        }
        self.store
            .transact(ReadSet::call(id), move |set| set.postpone(id))
            .await
    }

    /// Reads the facts and applies today's policy, then sends. `None` if that cannot be done now.
    async fn start(
        &self,
        live: Arc<LiveConfig>,
        call: &Call,
        request: Option<Request>,
        version: i64,
    ) -> Result<Option<Start>, StoreError> {
        let (vault, now) = (self.store.vault(), clock::now());
        let asked = reread(&live, call, request);
        let (today, verdict) = match &asked {
            Err(cause) => (
                call.inputs.without_details(),
                RuleVerdict::denial(cause.clone(), Code::Denied, None, &live.policy.hash),
            ),
            Ok(ParsedCall {
                tool,
                inputs,
                barred,
                ..
            }) => {
                // The owner at arrival stays banned, and the call keeps its age.
                let inputs = Inputs {
                    created_at: call.inputs.created_at,
                    owner: call.inputs.owner.clone(),
                    ..inputs.clone()
                };
                let (today, derived) = match barred {
                    Some(stop) => (inputs, Err(stop.clone())),
                    None => facts::derive(&live, tool, inputs, now).await,
                };
                let verdict = match derived {
                    Ok(()) => tool.decide(&today, now, &vault.tagger),
                    Err(Stop::Denied(cause)) => tool.refuse(cause, Code::Denied),
                    Err(Stop::Invalid(why)) => tool.refuse(
                        Cause::denial("amount", format!("It is no longer valid: {why}."), None),
                        Code::Denied,
                    ),
                    Err(Stop::Unavailable { .. }) => return Ok(None),
                };
                (today, verdict)
            }
        };
        faults::step("approved.judged");
        let asked = asked.ok();
        let terms = asked
            .as_ref()
            .and_then(|asked| Some(asked.upstream().ok()?.terms(&asked.request.method, &today)));
        let check = Recheck {
            id: call.id,
            digest: call
                .hold
                .as_ref()
                .map(|hold| hold.digest.clone())
                .unwrap_or_default(),
            salt: rand::random(),
            policy: live.policy.clone(),
            facts_version: asked
                .as_ref()
                .is_some_and(|asked| asked.tool.has_facts())
                .then_some(version),
            terms: terms.unwrap_or_default(),
            details: details(live.redactor_for(&today.tool), &today, &verdict),
            today: Arc::new(today),
            verdict,
        };
        // Roles are those of this moment, not of when the facts began to be read.
        let latest = self.live_config();
        let (start, clearance) = self
            .clear(check.read_set(&vault.tagger), move |set| {
                set.start(check, &latest.config.directory)
            })
            .await?;
        if let Some((clearance, asked)) = clearance.zip(asked) {
            self.send(&live, &asked.tool, clearance, &asked.request)
                .await;
        }
        Ok(Some(start))
    }

    async fn resend(
        &self,
        live: &LiveConfig,
        call: &Call,
        request: Option<Request>,
    ) -> Result<Option<Start>, StoreError> {
        let (id, inputs) = (call.id, &call.inputs);
        let (Some(request), Some(tool), Some(upstream)) = (
            request,
            live.policy.tools.get(&inputs.tool),
            live.upstreams.get(&inputs.upstream),
        ) else {
            return Ok(None);
        };
        let terms = upstream.terms(&request.method, inputs);
        if let ((), Some(clearance)) = self
            .clear(ReadSet::call(id), move |set| set.resend(id, &terms))
            .await?
        {
            self.send(live, tool, clearance, &request).await;
        }
        Ok(Some(Start::Done))
    }

    /// Makes a new call from an expired one, judged afresh. Returns its id.
    pub async fn renew(self: &Arc<Self>, old: &Call, by: Actor) -> Result<CallId, Refusal> {
        if old.state != State::Expired || old.renewed_as.is_some() {
            return super::conclude(crate::policy::admit::Admission::NotRenewable).map(|_| old.id);
        }
        let cannot = |cause: Arc<Cause>| {
            Code::WrongState.because(format!(
                "{} cannot be renewed. {}",
                old.id,
                cause.reason.as_deref().unwrap_or_default()
            ))
        };
        // It would be denied, and a call is renewed only once.
        if self.store.global().await?.is_frozen(&old.inputs) {
            return Err(Code::WrongState.because(format!(
                "{} is under a freeze. Lift that, then renew it.",
                old.id
            )));
        }
        let asked =
            reread(&self.live_config(), old, self.stored_request(old).await?).map_err(cannot)?;
        let (gateway, asked) = (
            self.clone(),
            ParsedCall {
                renewal: Some(Renewal { of: old.id, by }),
                ..asked
            },
        );
        let handled = self
            .tasks
            .spawn(async move { gateway.handle(&asked).await })
            .await;
        match handled.map_err(|_| StoreError::Uncertain("the renewal failed midway".into()))?? {
            Handled::Stands { call, known: true } => Err(Code::Duplicate
                .because(format!(
                    "The agent has already asked again, as {}.",
                    call.id
                ))
                .naming(call.id)),
            Handled::Stands { call, .. } => Ok(call.id),
            Handled::Done(report) => Ok(report.id),
        }
    }
}
