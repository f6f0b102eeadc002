//! The calls that a person may see.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::Control;
use crate::{
    domain::{
        call::{Call, CallId, CannotSign, Event, Offer, Refusal, Signature, State},
        redact::Redactor,
    },
    gateway::{PersonView, Preview, Report, view},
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

    /// The same for a file, which fails rather than leave a damaged call out.
    pub async fn every_call(
        &self,
        mut filter: CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), Refusal> {
        filter.visibility = self.visibility();
        self.become_reader().await?;
        let (mut calls, next) = self.gateway.store.every_call(&filter).await?;
        calls.retain(|call| self.sees(call));
        Ok((calls, next))
    }

    /// Whether a list with this filter may leave out calls that this person may not see.
    pub async fn is_partial(&self, mut filter: CallFilter) -> Result<bool, Refusal> {
        filter.visibility = self.visibility();
        Ok(self.gateway.store.hides_calls(&filter).await?)
    }

    /// What a view that leaves calls out says of itself.
    pub fn partial_words(&self) -> String {
        let seen = Vec::from_iter(self.seen_actions()).join(", ");
        let own = "the calls that you may decide and those of agents that you own";
        if seen.is_empty() {
            return format!(
                "This view is partial. It has only {own}, and so no other call that was paid automatically. An admin can let your role see more, with “sees” in the configuration."
            );
        }
        format!(
            "This view is partial. It has every call of {seen}. Of other actions it has only {own}."
        )
    }

    /// What lets the store narrow a list for this person. `sees` has the last word on each call.
    pub(super) fn visibility(&self) -> Option<Visibility> {
        let person = &self.person;
        if person.reads_everything() {
            return None;
        }
        let identities = &self.live.policy.identities;
        let agents_of = |owner: &str| -> Vec<&str> {
            let all = self.live.config.directory.agents.values();
            all.filter(|agent| agent.owner.as_deref() == Some(owner))
                .map(|agent| agent.name.as_str())
                .collect()
        };
        let ids_of_agents_of = |owner: &str| -> Vec<String> {
            let ids = agents_of(owner)
                .into_iter()
                .flat_map(|name| identities.agents.ids(name));
            ids.map(String::from).collect()
        };
        let names = agents_of(&person.name)
            .into_iter()
            .flat_map(|name| identities.agents.labels(name));
        let given = self.approvers().given_to(&person.name);
        let mut visibility = Visibility {
            roles: person.roles.clone(),
            borrowed: given
                .map(|one| (one.role.clone(), ids_of_agents_of(&one.from)))
                .collect(),
            agents: names.map(String::from).collect(),
            agent_ids: ids_of_agents_of(&person.name),
            action_ids: Vec::new(),
        };
        for action in self.seen_actions() {
            let ids = identities.actions.ids(action).into_iter();
            visibility.action_ids.extend(ids.map(String::from));
        }
        Some(visibility)
    }

    /// The actions of which this person's roles see every call.
    fn seen_actions(&self) -> BTreeSet<&str> {
        let actions = self
            .live
            .policy
            .tools
            .values()
            .map(|tool| tool.action.as_str());
        actions.filter(|action| self.sees_action(action)).collect()
    }

    pub fn sees_action(&self, action: &str) -> bool {
        self.person.reads_everything()
            || self.live.config.directory.sees_action(&self.person, action)
    }

    /// The key by which the provider's dashboard finds the call, if it took one.
    pub fn upstream_key<'c>(&self, call: &'c Call) -> Option<&'c str> {
        view::upstream_key(call, &self.live)
    }

    /// The signature that this person would give the call now, in their own name.
    fn signature_on(&self, call: &Call, passkey: bool) -> Signature {
        let digest = call.hold.as_ref().map_or("", |hold| &hold.digest);
        let actor = self.actor(None, None, Redactor::basic(&self.live.secrets));
        Signature {
            passkey,
            ..actor.signature(digest, self.gateway.store.now())
        }
    }

    /// Whether this person has a say at any of the call's stages.
    pub fn may_decide(&self, call: &Call) -> bool {
        call.standings(&self.signature_on(call, false), self.approvers())
            .is_ok()
    }

    /// What this person's signature would add now, with or without their passkey.
    pub fn offer(&self, call: &Call, passkey: bool) -> Result<Offer, CannotSign> {
        call.offer(&self.signature_on(call, passkey), self.approvers())
    }

    /// Whether this person sees all of its action, may decide the call or could if they had not asked for it, owns its agent,
    /// or decided it as a delegate.
    pub fn sees(&self, call: &Call) -> bool {
        let name = &self.person.name;
        let as_delegate = |event: &Event| event.actor == *name && event.on_behalf_of.is_some();
        if self.sees_action(self.live.policy.identities.action_of(&call.inputs)) {
            return true;
        }
        let standings = call.standings(&self.signature_on(call, false), self.approvers());
        matches!(standings, Ok(_) | Err(CannotSign::Asker))
            || call.is_owned_by(name, &*self.live)
            || call.history.iter().any(as_delegate)
    }

    /// How many calls of a list this person may see. It counts to one more than the filter's limit.
    pub async fn count_calls(&self, mut filter: CallFilter) -> Result<usize, Refusal> {
        filter.visibility = self.visibility();
        Ok(self.gateway.store.count_calls(&filter).await?)
    }

    /// What a check before sending would find now. `None` unless the call waits for people.
    pub async fn preview(&self, call: &Arc<Call>) -> Option<Preview> {
        if call.state() != State::PendingApproval {
            return None;
        }
        Some(self.gateway.preview(&self.live, call).await)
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
        let mut view =
            PersonView::new(call, report, request.as_ref(), &self.live, self.approvers());
        view.waits_because = self.why_it_waits(call).await?;
        Ok(view)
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
                self.approvers(),
            )
        };
        Ok(calls.iter().map(view).collect())
    }
}
