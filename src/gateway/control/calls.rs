//! The calls that a person may see.

use std::{sync::Arc, time::Duration};

use super::Control;
use crate::{
    domain::call::{Call, CallId, Refusal},
    gateway::{PersonView, Report, view},
    store::{CallFilter, Visibility},
};

const PAGE_REQUEST_BYTES: usize = 4 << 20;
/// A larger result is shown only in a turn at reading.
const LARGE_RESULT_BYTES: usize = 256 << 10;

impl Control {
    /// One call. It refuses a call that does not exist and one that this person may not see in the same words.
    pub async fn call(&self, id: CallId) -> Result<Arc<Call>, Refusal> {
        match self.gateway.store.call(id).await? {
            Some(call) if self.sees(&call) => Ok(self.gateway.as_now(call).await?),
            _ => Err(Refusal::no_such_call(id)),
        }
    }

    /// A page of the calls that this person may see, and where the next one starts.
    pub async fn calls(
        &self,
        mut filter: CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), Refusal> {
        filter.visibility = self.visibility();
        self.become_reader().await?;
        let (mut calls, mut next) = self.gateway.store.calls(&filter).await?;
        // A list shows each call's request, which can be far larger than the call.
        let mut bytes = 0;
        for index in 1..calls.len() {
            bytes += calls[index - 1].request_bytes.unwrap_or(0);
            if bytes > PAGE_REQUEST_BYTES {
                next = Some(calls[index - 1].number);
                calls.truncate(index);
                break;
            }
        }
        calls.retain(|call| self.sees(call));
        Ok((self.gateway.all_as_now(calls).await?, next))
    }

    /// What lets the store narrow a list for this person. `sees` has the last word on each call.
    fn visibility(&self) -> Option<Visibility> {
        let person = &self.person;
        if person.reads_everything() {
            return None;
        }
        let agents = self.live.config.directory.agents.values();
        let owned = agents.filter(|agent| agent.owner.as_ref() == Some(&person.name));
        let names = owned.flat_map(|agent| self.live.policy.identities.agents.labels(&agent.name));
        Some(Visibility {
            roles: person.roles.clone(),
            agents: names.map(String::from).collect(),
        })
    }

    /// The key by which the provider's dashboard finds the call, if it took one.
    pub fn upstream_key<'c>(&self, call: &'c Call) -> Option<&'c str> {
        view::upstream_key(call, &self.live)
    }

    pub fn may_decide(&self, call: &Call) -> bool {
        call.may_be_decided_by(&self.person.name, &self.person.groups, &*self.live)
    }

    /// Whether this person reads everything, may decide the call, or owns its agent.
    pub fn sees(&self, call: &Call) -> bool {
        self.person.reads_everything()
            || self.may_decide(call)
            || call.is_owned_by(&self.person.name, &*self.live)
    }

    /// The call once it has ended or `wait` has passed. One whose reply is about to come gets `timeout` in any case.
    pub async fn wait_for(
        &self,
        call: Arc<Call>,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> Arc<Call> {
        self.gateway.wait_for_call(call, wait, timeout).await
    }

    /// A call with its request and result.
    pub async fn view<'c>(&self, call: &'c Call) -> Result<PersonView<'c>, Refusal> {
        let store = &self.gateway.store;
        let mut result = None;
        if let Some(bytes) = store.result_bytes(call).await? {
            if bytes > LARGE_RESULT_BYTES {
                self.become_reader().await?;
            }
            result = store.result(call).await?;
        }
        let result = result.map(|reply| self.gateway.live_config().redact_again(call, reply));
        let report = self.gateway.report(call, result).await;
        let request = store.request(call).await?;
        Ok(PersonView::new(call, report, request.as_ref(), &self.live))
    }

    /// Calls with their requests. Results may be large, so a list leaves them out.
    pub async fn views<'c>(&self, calls: &'c [Arc<Call>]) -> Result<Vec<PersonView<'c>>, Refusal> {
        let requests = self.gateway.store.requests(calls).await?;
        let view = |call: &'c Arc<Call>| {
            PersonView::new(
                call,
                Report::of(call, None),
                requests.get(&call.id),
                &self.live,
            )
        };
        Ok(calls.iter().map(view).collect())
    }

    /// The latest calls for this call's customer. An approver needs that whole history, so it has calls that they could
    /// not open.
    pub async fn customer_history(
        &self,
        call: &Call,
        limit: usize,
    ) -> Result<Vec<Arc<Call>>, Refusal> {
        if call.inputs.customer.is_none() {
            return Ok(Vec::new());
        }
        let filter = CallFilter {
            customer: call.inputs.customer.clone(),
            limit,
            ..CallFilter::default()
        };
        self.become_reader().await?;
        let (calls, _) = self.gateway.store.calls(&filter).await?;
        Ok(calls)
    }
}
