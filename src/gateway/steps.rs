//! The first steps of the path: finding a retry, judging, and admitting.

use std::sync::Arc;

use super::{Gateway, facts::LiveFacts, live_config::LiveConfig, new_call::NewCall};
use crate::{
    domain::{call::Refusal, time::Time},
    policy::{
        self, Judged, ParsedCall, Policy, Unjudged,
        admit::{Admission, Next, Precheck, ReadSet},
    },
    store::{Clearance, StoreError},
    system::faults,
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
        let inputs = call.parsed.inputs().clone();
        let _place = call.place_at_store().await?;
        Ok(self
            .store
            .transact(tags.read_set(), move |set| set.precheck(&tags, &inputs))
            .await?)
    }

    /// Runs policy's `judge` on live facts.
    pub(super) async fn judge(
        &self,
        live: &LiveConfig,
        call: &ParsedCall,
    ) -> Result<Judged, Unjudged> {
        let mut facts = LiveFacts {
            live,
            tool: call.tool(),
        };
        policy::judge(
            call,
            &mut facts,
            &live.secrets,
            &self.store.vault().tagger,
            Time::now(),
        )
        .await
    }

    /// Counts and tags one more page of stored calls for a policy. Returns whether none remain.
    pub(super) async fn catch_up(&self, policy: &Arc<Policy>) -> Result<bool, StoreError> {
        let policy = policy.clone();
        let read_set = ReadSet {
            policy: Some(policy.clone()),
            ..ReadSet::default()
        };
        self.store
            .transact(read_set, move |set| set.has_caught_up(&policy))
            .await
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
        Ok(self.clear(self.store.admit(arrival)).await?)
    }
}
