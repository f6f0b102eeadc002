//! The snapshot that decisions read, and the changes that they leave for the store to write.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{Counter, GlobalState, Notification, Obstacle, ReadSet};
use crate::{
    domain::{
        audit::Record,
        books::Booking,
        call::{Call, CallId, IllegalMove, Inputs, Request, Tag, Tagger},
        redact::{Redacted, Redactor, Secrets},
        time::Time,
    },
    policy::{Identities, config::Channel},
};

/// The rows that one batch of decisions works on.
pub struct WorkingSet {
    /// The time of the whole batch.
    pub now: Time,
    /// How far `now` may be ahead of the truth, after the clock has jumped.
    pub clock_doubt: Duration,
    pub(super) tagger: Tagger,
    pub(super) surroundings: Arc<Surroundings>,
    pub(super) global: GlobalState,
    pub(super) changes: Changes,
    /// In a replay: when the last call ended that the next one may repeat, and that was dropped from memory.
    pub dropped_repeat_ended: Option<Time>,
    calls: BTreeMap<CallId, Arc<Call>>,
    calls_by_tag: HashMap<Tag, BTreeSet<CallId>>,
    keys: HashMap<Tag, CallId>,
    counters: HashMap<Tag, Counter>,
    /// What the store has looked for. `None` in a simulation, where nothing else exists.
    looked_up: Option<LookedUp>,
    defect: OnceLock<Defect>,
}

/// What decisions need of the configuration in force, whichever call they are about.
pub struct Surroundings {
    /// Changes to calls leave notifications for these.
    pub channels: Arc<Vec<Channel>>,
    /// Text that goes into a record is searched for these.
    pub secrets: Arc<Secrets>,
    pub identities: Arc<Identities>,
}

#[derive(Default)]
struct LookedUp {
    calls: BTreeSet<CallId>,
    tags: BTreeSet<Tag>,
}

/// What the decisions have changed.
#[derive(Default)]
pub struct Changes {
    /// The global state must be written, even if nothing else is.
    pub global: bool,
    pub calls: BTreeSet<CallId>,
    /// How those of `calls` that were stored already stood before their first change.
    pub before: BTreeMap<CallId, Before>,
    /// Those of `calls` that the store must now find by other tags.
    pub retagged: BTreeSet<CallId>,
    /// Tags that have no column, and that a call has lost, each with that call.
    pub untagged: Vec<(Tag, CallId)>,
    pub keys: BTreeMap<Tag, CallId>,
    pub counters: BTreeSet<Tag>,
    pub requests: Vec<(CallId, Arc<Request>)>,
    pub results: BTreeMap<CallId, Redacted>,
    pub erased: Vec<CallId>,
    /// Calls that were in the queue, and may have left it.
    pub dequeued: BTreeSet<CallId>,
    pub parked: BTreeMap<CallId, Obstacle>,
    /// These have ended, so the calls that are parked behind them can go on.
    pub lifted: BTreeSet<Obstacle>,
    pub records: Vec<Record>,
    /// Each with its channel's id.
    pub notifications: Vec<(i64, Notification)>,
}

/// What the store's totals and its search index were made from.
pub struct Before {
    pub booking: Option<Booking>,
    inputs: Arc<Inputs>,
    had_provider_id: bool,
    was_in_doubt: bool,
}

impl Before {
    fn of(call: &Call) -> Self {
        Self {
            booking: call.booking(),
            inputs: call.inputs.clone(),
            had_provider_id: call.provider_id.is_some(),
            was_in_doubt: call.is_in_doubt(),
        }
    }

    /// Whether the call, as it is now, may have ids that it did not have then.
    pub fn lacks_ids_of(&self, call: &Call) -> bool {
        !Arc::ptr_eq(&self.inputs, &call.inputs)
            || self.had_provider_id != call.provider_id.is_some()
            || self.was_in_doubt != call.is_in_doubt()
    }
}

/// A bug in a decision. The working set keeps it, so no caller can ignore it, and then gives up no changes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Defect {
    /// To read such a row as absent would let a call past a limit, a key or a repeat.
    #[error("a decision read {0} that its read set does not name")]
    NotLoaded(&'static str),
    #[error(transparent)]
    IllegalMove(IllegalMove),
}

/// What the store does with a working set.
impl WorkingSet {
    /// An empty snapshot, for the store to load.
    pub fn new(
        now: Time,
        tagger: Tagger,
        global: GlobalState,
        surroundings: Arc<Surroundings>,
    ) -> Self {
        Self {
            now,
            tagger,
            surroundings,
            global,
            changes: Changes::default(),
            clock_doubt: Duration::ZERO,
            dropped_repeat_ended: None,
            calls: BTreeMap::new(),
            calls_by_tag: HashMap::new(),
            keys: HashMap::new(),
            counters: HashMap::new(),
            looked_up: Some(LookedUp::default()),
            defect: OnceLock::new(),
        }
    }

    /// Notes that the store has looked for these calls, so that any which is absent does not exist.
    pub fn mark_loaded(&mut self, read_set: &ReadSet) {
        if let Some(looked_up) = &mut self.looked_up {
            let repeats = read_set
                .repeats
                .iter()
                .flat_map(|lookup| &lookup.fingerprints);
            looked_up.calls.extend(&read_set.calls);
            looked_up.tags.extend(repeats.map(|sought| sought.tag));
            for tags in [&read_set.keys, &read_set.requests, &read_set.subjects] {
                looked_up.tags.extend(tags);
            }
        }
    }

    /// Adds a call to the snapshot, or replaces it.
    pub fn put(&mut self, call: Arc<Call>) {
        self.index(&call);
        self.calls.insert(call.id, call);
    }

    pub fn put_key(&mut self, key: Tag, id: CallId) {
        self.keys.insert(key, id);
    }

    /// Adds a counter that the store has looked for. One that it did not find is empty.
    pub fn put_counter(&mut self, tag: Tag, counter: Counter) {
        self.counters.insert(tag, counter);
    }

    /// A call if it is here already. Decisions use [`Self::call`].
    pub fn loaded_call(&self, id: CallId) -> Option<&Arc<Call>> {
        self.calls.get(&id)
    }

    pub fn loaded_calls(&self) -> impl ExactSizeIterator<Item = &Arc<Call>> {
        self.calls.values()
    }

    pub fn loaded_counter(&self, tag: Tag) -> Option<&Counter> {
        self.counters.get(&tag)
    }

    pub fn global(&self) -> &GlobalState {
        &self.global
    }

    /// The time by which windows are measured, so that a clock that jumps ahead forgets nothing.
    pub fn earliest_now(&self) -> Time {
        self.now - self.clock_doubt
    }

    /// Says that a lineage is saved with this batch, unless another has been since the version that it follows.
    /// `used_tools` has those that made writes under format 1.
    pub fn advance_lineage(&mut self, follows: i64, used_tools: BTreeSet<String>) -> bool {
        let is_next = self.global.lineage_version == follows;
        if is_next {
            self.global.lineage_version += 1;
            self.global.used_tools.extend(used_tools);
        }
        is_next
    }

    /// Says that the log tells of this configuration with this batch, unless it has told of another since `follows`.
    pub fn advance_config(&mut self, follows: Option<&str>, hash: &str) -> bool {
        let is_next = self.global.config.as_deref() == follows;
        if is_next {
            self.global.config = Some(hash.into());
        }
        is_next
    }

    /// Makes the batch commit, even if it changes nothing else.
    pub fn force_commit(&mut self) {
        self.changes.global = true;
    }

    /// Adds a record to the log.
    pub fn record(&mut self, record: Record) {
        self.changes.records.push(record);
    }

    /// Hands over the changes so far, unless a decision had a defect.
    pub fn take_changes(&mut self) -> Result<Changes, Defect> {
        match self.defect.get() {
            Some(defect) => Err(defect.clone()),
            None => Ok(std::mem::take(&mut self.changes)),
        }
    }
}

/// What decisions read. Each of these checks that the store looked for the row.
impl WorkingSet {
    /// `None` if there is no such call.
    pub fn call(&self, id: CallId) -> Option<&Arc<Call>> {
        let call = self.calls.get(&id);
        if call.is_none()
            && self
                .looked_up
                .as_ref()
                .is_some_and(|known| !known.calls.contains(&id))
        {
            self.report(Defect::NotLoaded("a call"));
        }
        call
    }

    /// The calls with this request, repeat or subject tag, newest first. One may have lost the tag since it was loaded.
    pub(super) fn tagged(&self, tag: Tag) -> impl Iterator<Item = &Arc<Call>> {
        self.require(tag, "a tag");
        let ids = self.calls_by_tag.get(&tag).into_iter().flatten();
        ids.rev().filter_map(|id| self.calls.get(id))
    }

    /// The call that an idempotency key names.
    pub(super) fn keyed(&self, key: Tag) -> Option<&Arc<Call>> {
        self.require(key, "a key");
        self.call(*self.keys.get(&key)?)
    }

    /// `None` if it has counted nothing.
    pub(super) fn counter(&self, tag: Tag) -> Option<&Counter> {
        let counter = self.counters.get(&tag);
        if counter.is_none() && self.looked_up.is_some() {
            self.report(Defect::NotLoaded("a counter"));
        }
        counter
    }

    pub(super) fn counter_mut(&mut self, tag: Tag) -> &mut Counter {
        self.counter(tag);
        self.changes.counters.insert(tag);
        self.counters.entry(tag).or_default()
    }

    pub(super) fn redactor(&self) -> Redactor<'_> {
        Redactor::basic(&self.surroundings.secrets)
    }

    fn require(&self, tag: Tag, what: &'static str) {
        if self
            .looked_up
            .as_ref()
            .is_some_and(|known| !known.tags.contains(&tag))
        {
            self.report(Defect::NotLoaded(what));
        }
    }

    pub(super) fn report(&self, defect: Defect) {
        self.defect.get_or_init(|| defect);
    }

    /// Takes a call out, so that it can be changed without a copy. The caller puts it back.
    pub(super) fn take_out(&mut self, id: CallId) -> Option<Arc<Call>> {
        self.call(id)?;
        let call = self.calls.remove(&id)?;
        // A simulation has no store to tell.
        if self.looked_up.is_some() && !self.changes.calls.contains(&id) {
            self.changes.before.insert(id, Before::of(&call));
        }
        Some(call)
    }

    /// Puts back a call that was taken out, and notes that it has changed.
    pub(super) fn put_back(&mut self, call: Arc<Call>) {
        self.changes.calls.insert(call.id);
        self.calls.insert(call.id, call);
    }

    pub(super) fn index(&mut self, call: &Call) {
        let tags = call.tags.fingerprints().chain(call.tags.subjects());
        for tag in tags.chain([call.tags.request]) {
            self.calls_by_tag.entry(tag).or_default().insert(call.id);
        }
    }

    /// For a simulation: all that exists is here, so nothing needs looking up.
    pub(super) fn assume_complete(&mut self) {
        self.looked_up = None;
    }

    /// For a simulation: empties the set of its calls, and of the counters that count nothing.
    pub(super) fn drain_calls(&mut self) -> BTreeMap<CallId, Arc<Call>> {
        let now = self.now;
        self.counters
            .retain(|_, counter| counter.idle_from().is_none_or(|idle| idle > now));
        self.calls_by_tag.clear();
        std::mem::take(&mut self.calls)
    }
}
