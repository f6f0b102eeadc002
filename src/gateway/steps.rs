//! The first steps of the path: finding a retry, judging, waiting for the upstream, and admitting.

use std::sync::Arc;

use super::{
    Gateway,
    effort::effort_to_judge,
    facts::LiveFacts,
    live_config::LiveConfig,
    new_call::NewCall,
    upstream::{Party, Purpose, Slot},
};
use crate::{
    domain::{
        call::{Effect, Refusal, Tagger},
        time::Time,
    },
    policy::{
        self, Judged, ParsedCall, Unjudged,
        admit::{Admission, Next, Precheck, WorkingSet},
    },
    store::Clearance,
    system::{cpu::Effort, faults},
};

impl Gateway {
    /// Asks the store only for a write with facts. Admission finds any other call's retry as soon, in one trip fewer.
    pub(super) async fn find_retry(&self, call: &NewCall) -> Result<Precheck, Refusal> {
        let tool = call.parsed.tool();
        if tool.read || !tool.has_facts() {
            return Ok(Precheck::New {
                facts_version: None,
            });
        }
        Box::pin(self.precheck(call)).await
    }

    pub(super) async fn precheck(&self, call: &NewCall) -> Result<Precheck, Refusal> {
        let tags = call.retry_tags(&self.store.vault().tagger);
        let read_set = tags.read_set();
        let inputs = call.parsed.shared_inputs();
        let check = move |set: &mut WorkingSet| set.precheck(&tags, &inputs);
        let _place = call.place_at_store().await?;
        // Nothing is sent on this word alone. Any other answer is final, and a retry may bind its key, so those take the lock.
        if self.store.can_peek()
            && let Some(new @ Precheck::New { .. }) =
                self.store.peek(read_set.clone(), check.clone()).await
        {
            return Ok(new);
        }
        Ok(self.store.transact(read_set, check).await?)
    }

    /// Runs policy's `judge` on live facts. A call that may take long to judge waits for its agent's turn at the cores.
    pub(super) async fn judge(
        &self,
        live: &Arc<LiveConfig>,
        call: &ParsedCall,
        is_backlog: bool,
    ) -> Result<Judged, Unjudged> {
        let vault = self.store.vault();
        let effort = effort_to_judge(call);
        if effort == Effort::Light {
            return judge_now(live, call, &vault.tagger, is_backlog).await;
        }
        let pace = live.pace(&call.inputs().agent).map_err(Unjudged::Refused)?;
        let live = live.clone();
        let call = call.clone();
        let work = async move { judge_now(&live, &call, &vault.tagger, is_backlog).await };
        Box::pin(pace.compartment.cpu.poll(effort, work)).await
    }

    /// Waits for the right to send the call, if the rules allow it. Repeats and limits may still stop it.
    pub(super) async fn wait_for_upstream(
        &self,
        call: &NewCall,
        judged: &Judged,
    ) -> Result<Option<Slot>, Refusal> {
        if judged.verdict.effect != Effect::Allow {
            return Ok(None);
        }
        let upstream = call.upstream()?;
        let purpose = if judged.inputs.read {
            Purpose::Read
        } else {
            Purpose::Write
        };
        match upstream.slot(call.party(), purpose).await {
            Ok(slot) => Ok(Some(slot)),
            Err(busy) => Err(busy.refusal(&upstream.config.name)),
        }
    }

    pub(super) async fn admit(
        &self,
        call: &NewCall,
        judged: Judged,
        facts_version: Option<i64>,
    ) -> Result<Next<Clearance, Admission>, Refusal> {
        faults::step("call.judged");
        let arrival = Box::new(call.arrival(judged, facts_version, &self.store.vault().tagger)?);
        let _place = call.place_at_store().await?;
        Ok(self.clear(Box::pin(self.store.admit(arrival))).await?)
    }
}

async fn judge_now(
    live: &LiveConfig,
    call: &ParsedCall,
    tagger: &Tagger,
    is_backlog: bool,
) -> Result<Judged, Unjudged> {
    let mut facts = LiveFacts {
        live,
        tool: call.tool(),
        party: if is_backlog {
            Party::Backlog
        } else {
            Party::Agent(&call.inputs().agent)
        },
        refusal: None,
    };
    let judged = policy::judge(call, &mut facts, &live.secrets, tagger, Time::now()).await;
    match (judged, facts.refusal) {
        (Err(Unjudged::FactUnavailable { .. }), Some(refusal)) => Err(Unjudged::Refused(refusal)),
        (judged, _) => judged,
    }
}
