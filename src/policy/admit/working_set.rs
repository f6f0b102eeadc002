//! The snapshot that decisions read, and the one way in which a call changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Counter, Freeze};
use crate::{
    domain::{
        audit::{Details, GATEWAY, Line, Record},
        call::{Call, CallId, Erased, Event, Request, State, Tag, Tagger},
        redact::{Redacted, Redactor, Secrets},
        time::Time,
    },
    policy::{Policy, RuleVerdict},
};

/// A call keeps its first and latest events. The log has them all.
const HISTORY_EVENTS: usize = 64;

/// What must be in the book before a decision runs.
#[derive(Clone, Default)]
pub struct ReadSet {
    pub calls: Vec<CallId>,
    /// The call that this idempotency key names.
    pub key: Option<Tag>,
    /// Open calls with this identity.
    pub request: Option<Tag>,
    /// Calls with this repeat tag that are open, or ended within the window.
    pub repeat: Option<(Tag, Duration)>,
    /// Calls on this subject that are in flight, or were after `facts_version`.
    pub subject: Option<Tag>,
    pub facts_version: Option<i64>,
    pub counters: Vec<Tag>,
    /// Stored calls that this policy's limits have yet to count.
    pub policy: Option<Arc<Policy>>,
    /// Leaves `calls` as they were stored, even if their time has run out.
    pub as_stored: bool,
}

impl ReadSet {
    pub fn call(id: CallId) -> Self {
        Self {
            calls: vec![id],
            ..Self::default()
        }
    }

    pub(super) fn judging(
        policy: &Arc<Policy>,
        verdict: &RuleVerdict,
        subject: Option<Tag>,
        facts_version: Option<i64>,
    ) -> Self {
        Self {
            subject,
            facts_version,
            counters: verdict
                .limits
                .iter()
                .map(|(_, share)| share.counter)
                .collect(),
            policy: Some(policy.clone()),
            ..Self::default()
        }
    }
}

/// The small state that every transaction sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GlobalState {
    /// How many transactions have committed.
    pub version: i64,
    pub last_number: i64,
    pub freezes: Vec<Freeze>,
    /// By upstream: the last scheduled or manual `reconcile`.
    pub reconciled: BTreeMap<String, super::Reconciled>,
    /// Calls that wait for approval, by agent.
    pub holds: BTreeMap<String, u32>,
    /// For each limit's definition: `None` if it has counted every call, or else the last number that it has seen.
    pub(super) meters: BTreeMap<Tag, Option<i64>>,
    /// The same for repeats, whose tags stored calls carry for one definition only.
    pub(super) repeat_meter: Option<(Tag, Option<i64>)>,
}

#[derive(Default)]
pub struct Changes {
    pub global: bool,
    pub calls: BTreeSet<CallId>,
    /// Those of `calls` that the store must now find by other tags.
    pub retagged: BTreeSet<CallId>,
    pub keys: BTreeMap<Tag, CallId>,
    pub counters: BTreeSet<Tag>,
    pub requests: Vec<(CallId, Arc<Request>)>,
    pub results: BTreeMap<CallId, Redacted>,
    pub erased: Vec<CallId>,
    pub records: Vec<Record>,
    /// Each with its channel's id.
    pub notifications: Vec<(i64, super::Notification)>,
    /// The call that the last decision marked as started.
    pub started: Option<CallId>,
}

pub struct WorkingSet {
    pub now: Time,
    pub tagger: Tagger,
    pub global: GlobalState,
    pub keys: HashMap<Tag, CallId>,
    pub counters: HashMap<Tag, Counter>,
    pub changes: Changes,
    pub channels: Arc<Vec<crate::policy::config::Channel>>,
    /// In a replay: the one of [`WorkingSet::keep_only`]'s results that the next call may repeat.
    pub forgotten_repeat: Option<(Tag, Time)>,
    calls: BTreeMap<CallId, Arc<Call>>,
    by_tag: HashMap<Tag, BTreeSet<CallId>>,
}

/// Who did something to a call, and what they or the upstream said.
pub(super) struct EventNote<'a> {
    pub actor: &'a str,
    pub comment: Option<String>,
    pub details: Details,
}

impl EventNote<'static> {
    pub fn gateway(details: Details) -> Self {
        Self {
            actor: GATEWAY,
            comment: None,
            details,
        }
    }
}

impl WorkingSet {
    pub fn new(now: Time, tagger: Tagger, global: GlobalState) -> Self {
        let (keys, counters, calls, by_tag) = Default::default();
        Self {
            now,
            tagger,
            global,
            keys,
            counters,
            changes: Changes::default(),
            channels: Arc::default(),
            forgotten_repeat: None,
            calls,
            by_tag,
        }
    }

    pub fn call(&self, id: CallId) -> Option<&Arc<Call>> {
        self.calls.get(&id)
    }

    pub fn calls(&self) -> impl ExactSizeIterator<Item = &Arc<Call>> {
        self.calls.values()
    }

    /// Adds a call to the snapshot, or replaces it.
    pub fn put(&mut self, call: Arc<Call>) {
        self.index(&call);
        self.calls.insert(call.id, call);
    }

    fn index(&mut self, call: &Call) {
        for tag in [Some(call.tags.request), call.tags.repeat, call.tags.subject]
            .into_iter()
            .flatten()
        {
            self.by_tag.entry(tag).or_default().insert(call.id);
        }
    }

    /// For rehearsals, where nobody signs and nothing is sent: takes a call straight to a state.
    pub fn simulate_state(&mut self, id: CallId, state: State) {
        let now = self.now;
        self.edit(id, |call| {
            (call.state, call.ended_at) = (state, (!state.is_open()).then_some(now));
            call.sending.started_at = Some(now);
            call.erase_details();
        });
    }

    /// Drops all other calls, so that a long replay's memory stays flat.
    /// Returns the repeat tag of each that could be repeated, and when it ended.
    pub fn keep_only(&mut self, kept: impl Iterator<Item = CallId>) -> Vec<(Tag, Time)> {
        let mut calls = std::mem::take(&mut self.calls);
        self.by_tag.clear();
        kept.filter_map(|id| calls.remove(&id))
            .for_each(|call| self.put(call));
        self.counters
            .retain(|_, counter| counter.idle_from().is_none_or(|idle| idle > self.now));
        let repeatable = calls.into_values().filter(|call| call.may_be_repeated());
        repeatable
            .filter_map(|call| Some((call.tags.repeat?, call.ended_at.unwrap_or(Time::NEVER))))
            .collect()
    }

    /// Newest first. A call may have lost the tag since it was indexed.
    pub(super) fn tagged(&self, tag: Tag) -> impl Iterator<Item = &Arc<Call>> {
        self.by_tag
            .get(&tag)
            .into_iter()
            .flatten()
            .rev()
            .filter_map(|id| self.calls.get(id))
    }

    pub fn record(&mut self, record: Record) {
        self.changes.records.push(record);
    }

    /// Changes a call, and keeps the counts of limits and holds in step with it. Every change goes through here.
    pub(super) fn edit(&mut self, id: CallId, change: impl FnOnce(&mut Call)) {
        let Some(mut call) = self.calls.remove(&id) else {
            return;
        };
        let (state, uses, amount) = (call.state, call.uses.clone(), call.inputs.amount);
        let found_by = (call.tags, call.may_be_repeated());
        change(Arc::make_mut(&mut call));
        if found_by != (call.tags, call.may_be_repeated()) {
            self.changes.retagged.insert(id);
            self.index(&call);
        }
        if (state, &uses, amount) != (call.state, &call.uses, call.inputs.amount) {
            self.release(state, &uses, amount);
            let newly = |share: &&_| state != State::Succeeded || !uses.contains(share);
            call.uses
                .iter()
                .filter(newly)
                .for_each(|share| self.count(&call, share));
            self.count_hold(&call.inputs.agent, Some(state), call.state);
        }
        self.changes.calls.insert(id);
        self.calls.insert(id, call);
    }

    pub(super) fn insert(&mut self, call: Call, act: EventNote<'_>) {
        let id = call.id;
        call.uses.iter().for_each(|share| self.count(&call, share));
        self.count_hold(&call.inputs.agent, None, call.state);
        let event = call.state.name();
        self.put(Arc::new(call));
        self.note(id, event, act);
    }

    fn count_hold(&mut self, agent: &str, from: Option<State>, to: State) {
        let (was, is) = (
            from == Some(State::PendingApproval),
            to == State::PendingApproval,
        );
        if was != is {
            let holds = self.global.holds.entry(agent.into()).or_default();
            *holds = if is {
                *holds + 1
            } else {
                holds.saturating_sub(1)
            };
        }
    }

    /// Moves a call to another state, if the table allows it, with its record.
    pub(super) fn advance(
        &mut self,
        id: CallId,
        next: State,
        act: EventNote<'_>,
        change: impl FnOnce(&mut Call),
    ) {
        if !self
            .call(id)
            .is_some_and(|call| call.state.may_become(next))
        {
            return;
        }
        let (now, version) = (self.now, self.global.version + 1);
        self.edit(id, |call| {
            if call.state.is_in_flight() || next == State::Succeeded {
                call.sending.landed_version = Some(version);
            }
            call.state = next;
            call.ended_at = (!next.is_open()).then_some(now);
            (call.sending.lease_until, call.sending.retry_at) = (None, None);
            change(call);
        });
        self.note(id, next.name(), act);
    }

    /// Adds an event to a call's history, and a record to the log.
    pub(super) fn note(
        &mut self,
        id: CallId,
        event: &str,
        EventNote {
            actor,
            comment,
            mut details,
        }: EventNote<'_>,
    ) {
        let time = self.now;
        self.edit(id, |call| {
            if call.history.len() >= HISTORY_EVENTS {
                call.history.remove(HISTORY_EVENTS / 2);
            }
            call.history.push(Event {
                time,
                event: event.into(),
                actor: actor.into(),
                comment,
            });
            call.steps += 1;
        });
        let Some(call) = self.call(id) else { return };
        let moved = event == call.state.name()
            || call
                .settlement
                .is_some_and(|settlement| event == settlement.name());
        if let Some(answer) = call.answer().filter(|_| moved) {
            details.push((
                "answer",
                Redactor::basic(&Secrets::default()).clean(&answer),
            ));
        }
        let line = Line {
            call: Some(id),
            step: Some(call.steps),
            rules: call.rules(),
            shadow: if call.steps == 1 {
                call.verdict.shadow.clone()
            } else {
                Vec::new()
            },
            policy: Some(call.verdict.policy.clone()),
            digest: call.hold.as_ref().map(|hold| hold.digest.clone()),
            code: call.verdict.code,
            status: call.sending.status.filter(|_| moved),
            ..Line::new(format!("call.{event}"), time, actor).about(&call.inputs)
        };
        self.record(line.with(details));
        self.queue_notifications(id, event);
    }

    /// Writes a call again from its sealed form, which mends plain columns that were edited.
    pub fn rewrite(&mut self, id: CallId) {
        self.edit(id, |_| {});
        self.changes.retagged.insert(id);
    }

    /// Erases the request, or the details too, of a call that ended by `cutoff`.
    pub fn erase(&mut self, id: CallId, what: Erased, cutoff: Time) {
        if self.call(id).is_some_and(|call| {
            call.ended_at.is_some_and(|ended| ended <= cutoff) && call.erased < what
        }) {
            self.changes.erased.push(id);
            self.edit(id, |call| {
                call.erased = what;
                if what == Erased::Details {
                    call.erase_details();
                }
            });
        }
        self.rewrite(id);
    }
}

impl Call {
    fn erase_details(&mut self) {
        self.inputs = Arc::new(self.inputs.without_details());
        self.verdict.rejection = None;
        (self.tags.customer, self.tags.reference) = (None, None);
        self.history
            .iter_mut()
            .for_each(|event| event.comment = None);
        // An expression's error may quote a value.
        self.verdict
            .causes
            .iter_mut()
            .for_each(|cause| Arc::make_mut(cause).note = None);
        if let Some(hold) = &mut self.hold {
            hold.changes.clear();
            hold.signatures
                .iter_mut()
                .for_each(|signature| signature.comment = None);
        }
    }
}
