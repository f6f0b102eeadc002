//! Admits a new call. The checks run in this order: key, join, freeze, subject, rules, repeats, limits.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Actor, CountNeeded, Next, ReadSet, RetryTags, SendTerms, Started, WorkingSet,
    changes::EventNote,
    final_verdict::{FinalVerdict, requirements},
    repeats::Seeker,
    sending::Blocker,
};
use crate::{
    domain::{
        audit::Details,
        call::{
            Call, CallEvent, CallId, CallStart, Cause, Code, Effect, Inputs, Request, State,
            StoredVerdict, Tagger, Tags,
        },
    },
    policy::{Policy, RuleVerdict},
};

/// A judged request, with all that admission needs to make a call of it.
pub struct Arrival {
    pub id: CallId,
    /// Random. It goes into the digest if the call is held.
    pub salt: [u8; 16],
    pub retry_tags: RetryTags,
    pub inputs: Arc<Inputs>,
    pub request: Arc<Request>,
    pub upstream_key: Option<String>,
    pub policy: Arc<Policy>,
    pub verdict: RuleVerdict,
    /// The store's version before the facts were read, if there are any.
    pub facts_version: Option<i64>,
    pub terms: SendTerms,
    /// How many of its agent's calls may wait for approval at once.
    pub open_holds: u32,
    pub details: Details,
    pub renewal: Option<Renewal>,
    /// Where its agent wants to be told of its end.
    pub callback: Option<String>,
}

/// Says that an admin is making this call from an expired one.
#[derive(Clone)]
pub struct Renewal {
    pub of: Arc<Call>,
    pub by: Actor,
}

/// What became of an arrival that is not to be sent now.
pub enum Admission {
    /// The call was recorded as denied or held.
    Made(Arc<Call>),
    /// It is a retry of this call, or has joined it.
    Known(Arc<Call>),
    /// Its key belongs to this call, which is another request.
    Conflict(Arc<Call>),
    /// It is a renewal, and this call has made the same payment since.
    Overtaken(Arc<Call>),
    /// This call on the same subject is in flight.
    Busy(Arc<Call>),
    /// A write on the subject ended, or the files were replaced, after the facts began to be read.
    Stale,
    /// Stored calls that bear on it are still being counted or tagged for this policy.
    Counting(Arc<CountNeeded>),
    TooManyHolds,
    NotRenewable,
}

impl Arrival {
    pub fn read_set(&self, tagger: &Tagger) -> ReadSet {
        let subjects = Tags::subjects_of(tagger, &self.inputs);
        let retries = self.retry_tags.read_set();
        ReadSet {
            calls: self.renewal.iter().map(|renewal| renewal.of.id).collect(),
            keys: retries.keys,
            requests: retries.requests,
            repeats: self.seeker().lookup(tagger),
            large_bytes: self.large_bytes(),
            agent: self.inputs.agent.clone(),
            ..ReadSet::judging(&self.policy, &self.verdict, subjects, self.facts_version)
        }
    }

    fn large_bytes(&self) -> usize {
        self.inputs.large_bytes() + self.request.large_bytes().unwrap_or(0)
    }

    /// Drops the large parts of a call that is denied.
    fn abridge(&mut self) {
        if self.inputs.large_bytes() > 0 {
            self.inputs = Arc::new(self.inputs.abridged());
        }
        if self.request.large_bytes().is_some() {
            self.request = Arc::new(self.request.abridged());
        }
        for (_, detail) in &mut self.details {
            detail.abridge();
        }
    }

    fn seeker(&self) -> Seeker<'_> {
        Seeker {
            policy: &self.policy,
            verdict: &self.verdict,
            inputs: &self.inputs,
            request: self.retry_tags.request,
            earlier_self: self.renewal.as_ref().map(|renewal| &*renewal.of),
        }
    }
}

impl WorkingSet {
    pub fn arrive(&mut self, arrival: Arrival) -> Next<Started, Admission> {
        if let Some(renewal) = &arrival.renewal
            && !self
                .call(renewal.of.id)
                .is_some_and(|old| old.is_renewable())
        {
            return Next::Stop(Admission::NotRenewable);
        }
        if let Some(admission) = self.find_retry(&arrival.retry_tags, &arrival.inputs) {
            return Next::Stop(admission);
        }

        let tags = Tags::new(
            &self.tagger,
            arrival.retry_tags.request,
            &arrival.inputs,
            arrival.verdict.fingerprints(),
        );
        if self.is_frozen(&arrival.inputs) {
            let verdict = FinalVerdict::denial(vec![Cause::frozen()], Code::Frozen);
            return self.make_call(arrival, tags, verdict);
        }
        match self.blocker(&arrival.inputs, arrival.facts_version) {
            // To wait for a subject would show that it exists.
            _ if arrival.verdict.is_exclusive() => {}
            Some(Blocker::InFlight(other)) => return Next::Stop(Admission::Busy(other)),
            Some(Blocker::StaleFacts) => return Next::Stop(Admission::Stale),
            None => {}
        }
        if !self.can_judge(&arrival.policy, &arrival.verdict, &arrival.inputs) {
            let needed = CountNeeded::new(arrival.policy, arrival.verdict, arrival.inputs);
            return Next::Stop(Admission::Counting(needed));
        }

        let verdict = self.final_verdict(&arrival.seeker());
        if arrival.renewal.is_some()
            && verdict.code == Some(Code::Duplicate)
            && let Some(original) = verdict.original
        {
            return Next::Stop(Admission::Overtaken(original));
        }
        let holds = self.global.holds.get(arrival.inputs.agent_id());
        if verdict.effect() == Effect::Hold
            && holds.is_some_and(|holds| *holds >= arrival.open_holds)
        {
            return Next::Stop(Admission::TooManyHolds);
        }
        self.make_call(arrival, tags, verdict)
    }

    fn make_call(
        &mut self,
        mut arrival: Arrival,
        tags: Tags,
        verdict: FinalVerdict,
    ) -> Next<Started, Admission> {
        let id = arrival.id;
        let effect = verdict.effect();
        let request_sha256 = arrival.request.sha256();
        if effect == Effect::Deny {
            arrival.abridge();
        }
        let rules = &arrival.verdict;
        self.mark_missed(&arrival.policy, self.global.last_number + 1);
        self.global.last_number += 1;

        let mut call = Call::new(CallStart {
            id,
            number: self.global.last_number,
            inputs: arrival.inputs.clone(),
            url: arrival.terms.url.clone(),
            request_sha256,
            upstream_key: arrival.upstream_key,
            tags,
            verdict: StoredVerdict {
                effect,
                policy: rules.policy.clone(),
                causes: verdict.causes.clone(),
                shadow: verdict.shadows(rules),
                observed: verdict.observed(),
                limits: verdict.standings.clone(),
                answers: answers_within_reach(&rules.answers, effect),
                code: verdict.code,
                ..StoredVerdict::default()
            },
        });
        call.request_bytes = arrival.request.large_bytes();
        verdict.name_original(&mut call);
        if let Some(url) = arrival.callback
            && effect != Effect::Deny
        {
            call.callbacks.add(url);
        }
        if let Some(renewal) = &arrival.renewal {
            // The conversation was last told that its call had expired.
            call.callbacks = renewal.of.callbacks.clone();
            call.renews = Some(renewal.of.id);
            call.first_asked_at = Some(renewal.of.asked_at());
            call.former_owners = renewal.of.former_owners.clone();
            if let Some(owner) = &renewal.of.inputs.owner
                && !call.former_owners.contains(owner)
            {
                call.former_owners.push(owner.clone());
            }
        } else if !self.clock_doubt.is_zero() {
            call.first_asked_at = Some(self.earliest_now());
        }
        if effect == Effect::Deny {
            call.ended_at = Some(self.now);
        } else {
            call.uses = self.shares(&rules.limits);
        }
        if effect == Effect::Hold {
            call.put_on_hold(
                requirements(&call.verdict.causes, rules),
                arrival.salt,
                self.now,
            );
        }
        if effect == Effect::Hold
            && let Some(original) = &verdict.original
        {
            self.follow_original(id, original.id);
        }
        if call.uses_up_key() && (!call.inputs.read || call.hold.is_some()) {
            self.bind_key(arrival.retry_tags.key, id);
        }
        self.changes.requests.push((id, arrival.request));

        let actor = arrival
            .renewal
            .as_ref()
            .map_or(&arrival.inputs.agent, |renewal| &renewal.by.name);
        let note = EventNote::by(actor, arrival.details);
        let next = self.insert_arrival(call, &arrival.terms, note);
        if let Some(renewal) = &arrival.renewal {
            self.edit(renewal.of.id, |old| old.renewed_as = Some(id));
            self.note(renewal.of.id, CallEvent::Renewed, renewal.by.note());
        }
        match next {
            Next::Send(started) => Next::Send(started),
            Next::Stop(call) => Next::Stop(Admission::Made(call)),
        }
    }
}

/// A call that is sent at once is never held or refused, so it need not keep the texts for those.
fn answers_within_reach(
    answers: &Arc<BTreeMap<String, String>>,
    effect: Effect,
) -> Arc<BTreeMap<String, String>> {
    if effect != Effect::Allow || answers.is_empty() {
        return answers.clone();
    }
    let out_of_reach = [
        State::PendingApproval,
        State::Approved,
        State::Rejected,
        State::Expired,
        State::Cancelled,
        State::Denied,
    ]
    .map(State::name);
    let kept = answers
        .iter()
        .filter(|(key, _)| *key != "duplicate" && !out_of_reach.contains(&key.as_str()));
    Arc::new(
        kept.map(|(key, text)| (key.clone(), text.clone()))
            .collect(),
    )
}

impl Call {
    /// An expired call can be renewed, once.
    pub fn is_renewable(&self) -> bool {
        self.state() == State::Expired && self.renewed_as.is_none()
    }
}
