//! Finds all that the store has about one customer, to export or erase it.
//!
//! Reads and refusals have no index, and a name may be anywhere in a text, so this opens every call and record.

mod export;
mod mentions;

use std::collections::{BTreeMap, BTreeSet};

pub use export::export;
pub use mentions::Wanted;

use self::mentions::Kinds;
use crate::{
    domain::{
        audit::{AuditEvent, Line, OPERATOR},
        call::{Call, CallId, Erased, State},
        wire::{Shape, Value, json},
    },
    policy::admit::{ReadSet, WorkingSet},
    store::{CallFilter, RecordFilter, Store, StoreError},
};

const PAGE: usize = 500;
/// How many calls and records one command works on.
const MAX_FOUND: usize = 1_000_000;
/// How many calls one message names.
pub const CALLS_NAMED: usize = 20;
/// The records of these say who had authority, and are never about a customer.
const NOT_ABOUT_CUSTOMERS: [&str; 4] = ["delegation.", "passkey.", "session.", "slack."];

#[derive(Debug, thiserror::Error)]
pub enum CustomerError {
    #[error(
        "nothing was erased, since an open call needs its details: {0}. Decide, cancel or resolve it, and run this again"
    )]
    OpenCalls(String),
    #[error(
        "more than {MAX_FOUND} calls and records fit; is the id, or a text after `--also`, a common word?"
    )]
    TooMany,
    #[error(
        "{0} came for this customer, or changed, while the rest was being erased; run this again once it has ended"
    )]
    CameMeanwhile(CallId),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Where the customer's details are.
#[derive(Default)]
pub struct Traces {
    /// Policy gave these this customer.
    pub own: BTreeSet<CallId>,
    /// These have no customer, and name this one or one of their orders or tickets.
    pub unattributed: BTreeSet<CallId>,
    /// These are other customers' calls, and mention this one.
    pub mentioning: BTreeSet<CallId>,
    /// The records of all those calls.
    pub records_of_calls: Vec<u64>,
    /// The records of their reads and refused requests, which are no calls.
    pub requests: Vec<u64>,
    /// Other records that mention them, such as a freeze's comment.
    pub other_records: Vec<u64>,
    open: Vec<(CallId, State)>,
}

impl Traces {
    pub async fn find(store: &Store, mut wanted: Wanted) -> Result<Self, CustomerError> {
        let mut traces = Self::default();
        traces.find_own(store, &mut wanted).await?;
        let everything = CallFilter::default();
        each_call(store, everything, |call| traces.consider(call, &wanted)).await?;
        traces.find_in_results(store, &wanted).await?;
        traces.find_records(store, &wanted).await?;
        Ok(traces)
    }

    pub fn calls(&self) -> impl Iterator<Item = CallId> {
        let all = self.mentioning.iter().chain(&self.unattributed);
        all.chain(&self.own).copied()
    }

    fn has_call(&self, id: CallId) -> bool {
        self.own.contains(&id) || self.unattributed.contains(&id) || self.mentioning.contains(&id)
    }

    pub fn records(&self) -> Vec<u64> {
        [
            &self.records_of_calls[..],
            &self.requests,
            &self.other_records,
        ]
        .concat()
    }

    fn check_size(&self) -> Result<(), CustomerError> {
        let calls = self.own.len() + self.unattributed.len() + self.mentioning.len();
        let records = self.records_of_calls.len() + self.requests.len() + self.other_records.len();
        if calls + records > MAX_FOUND {
            return Err(CustomerError::TooMany);
        }
        Ok(())
    }

    /// Also teaches `wanted` their orders and tickets, but those that another customer's calls have too.
    async fn find_own(&mut self, store: &Store, wanted: &mut Wanted) -> Result<(), CustomerError> {
        let mut subjects = BTreeMap::<String, Kinds>::new();
        let mut references = BTreeMap::new();
        let id = wanted.id.clone();
        each_call(store, of_customer(&id), |call| {
            self.own.insert(call.id);
            wanted.add_own_id(id.clone(), mentions::kinds_of(&id, call));
            if let Some(subject) = &call.inputs.subject {
                let kinds = mentions::kinds_of(subject, call);
                subjects.entry(subject.clone()).or_default().extend(kinds);
            }
            if let Some(reference) = &call.inputs.reference {
                references.insert(reference.clone(), mentions::kinds_of_ticket());
            }
            self.check_size()
        })
        .await?;

        for (subject, kinds) in subjects {
            let filter = CallFilter {
                subject: Some(subject.clone()),
                ..CallFilter::default()
            };
            if !self.has_others_calls(store, filter).await? {
                wanted.add_own_id(subject, kinds);
            }
        }
        for (reference, kinds) in references {
            let filter = CallFilter {
                reference: Some(reference.clone()),
                ..CallFilter::default()
            };
            if !self.has_others_calls(store, filter).await? {
                wanted.add_own_id(reference, kinds);
            }
        }
        Ok(())
    }

    async fn has_others_calls(
        &self,
        store: &Store,
        filter: CallFilter,
    ) -> Result<bool, CustomerError> {
        let mut has_one = false;
        each_call(store, filter, |call| {
            has_one |= call.inputs.customer.is_some() && !self.own.contains(&call.id);
            Ok(())
        })
        .await?;
        Ok(has_one)
    }

    fn consider(&mut self, call: &Call, wanted: &Wanted) -> Result<(), CustomerError> {
        if call.erased == Erased::Details {
            return Ok(());
        }
        // One that came since the first look is theirs too.
        if call.inputs.customer.as_ref() == Some(&wanted.id) {
            self.own.insert(call.id);
        }
        if !self.own.contains(&call.id) {
            let details = mentions::details_of(call);
            let has_no_customer = call.inputs.customer.is_none();
            if has_no_customer && wanted.is_about(&details, &call.inputs.tool) {
                self.unattributed.insert(call.id);
            } else if wanted.is_mentioned_in(&details) {
                self.mentioning.insert(call.id);
            } else {
                return Ok(());
            }
        }
        if call.state().is_open() {
            self.open.push((call.id, call.state()));
        }
        self.check_size()
    }

    async fn find_in_results(
        &mut self,
        store: &Store,
        wanted: &Wanted,
    ) -> Result<(), CustomerError> {
        let mut last = 0;
        loop {
            let page = store.results_after(last).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (id, number, reply) in page {
                last = number;
                if !self.has_call(id)
                    && wanted.is_mentioned_in(&reply.document())
                    && let Some(call) = store.call(id).await?
                {
                    // It may be a list, with other customers in it.
                    self.mentioning.insert(id);
                    if call.state().is_open() {
                        self.open.push((id, call.state()));
                    }
                }
            }
            self.check_size()?;
        }
    }

    async fn find_records(&mut self, store: &Store, wanted: &Wanted) -> Result<(), CustomerError> {
        let mut filter = RecordFilter {
            limit: PAGE,
            with_details: true,
            ..RecordFilter::default()
        };
        loop {
            let page = store.records(&filter).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            filter.after = Some(last.index);
            for record in page {
                let (Some(line), Some(details)) = (record.line, record.details) else {
                    continue;
                };
                let damaged = || StoreError::Damaged(format!("record {}", record.index));
                let line: Line = serde_json::from_str(&line).map_err(|_| damaged())?;
                if line.call.is_some_and(|id| self.has_call(id)) {
                    self.records_of_calls.push(record.index);
                    continue;
                }
                let details = json::parse(&details, Shape::TRUSTED).unwrap_or(Value::Text(details));
                if NOT_ABOUT_CUSTOMERS
                    .iter()
                    .any(|start| line.event.starts_with(start))
                    || !wanted.is_about(&details, line.tool.as_deref().unwrap_or_default())
                {
                    continue;
                }
                let is_of_stored_call = match line.call {
                    Some(id) => store.call(id).await?.is_some(),
                    None => false,
                };
                if line.event.starts_with("call.") && !is_of_stored_call {
                    self.requests.push(record.index);
                } else if wanted.is_mentioned_in(&details) {
                    self.other_records.push(record.index);
                }
            }
            self.check_size()?;
        }
    }

    /// Refuses if any of the calls is still open.
    pub fn check_none_open(&self) -> Result<(), CustomerError> {
        if self.open.is_empty() {
            return Ok(());
        }
        let first = self.open.iter().take(CALLS_NAMED);
        let mut named: Vec<_> = first
            .map(|(id, state)| format!("{id} is {state}"))
            .collect();
        if self.open.len() > CALLS_NAMED {
            named.push(format!("{} more", self.open.len() - CALLS_NAMED));
        }
        Err(CustomerError::OpenCalls(named.join(", ")))
    }

    /// The customer's own calls go last, since all else is found through them. So a run that is cut short can be made again.
    pub async fn erase(&self, store: &Store, customer: &str) -> Result<(), CustomerError> {
        self.check_none_open()?;
        let records = self.records();
        // First, so that no details are ever gone without a word in the log. It does not say whose they were.
        let line = Line {
            count: Some(records.len() as u64),
            ..Line::new(AuditEvent::CustomerErased, store.now(), OPERATOR)
        };
        store.record(line.with(Vec::new())).await?;
        store.erase_details_of(&records).await?;
        store
            .erase_notifications_of(&self.calls().collect())
            .await?;
        for id in self.calls() {
            let erase = move |set: &mut WorkingSet| set.erase_on_request(id);
            store.transact(ReadSet::call(id), erase).await?;
        }
        each_call(store, of_customer(customer), |call| {
            Err(CustomerError::CameMeanwhile(call.id))
        })
        .await
    }
}

/// For an id that is no call's customer: the customers of the calls that a search for it finds.
pub async fn customers_found_by(store: &Store, text: &str) -> Result<BTreeSet<String>, StoreError> {
    let filter = CallFilter {
        find: Some(text.into()),
        limit: CALLS_NAMED,
        ..CallFilter::default()
    };
    let (calls, _) = store.calls(&filter).await?;
    Ok(calls
        .iter()
        .filter_map(|call| call.inputs.customer.clone())
        .collect())
}

fn of_customer(id: &str) -> CallFilter {
    CallFilter {
        customer: Some(id.into()),
        ..CallFilter::default()
    }
}

/// Oldest first, a page at a time.
async fn each_call(
    store: &Store,
    mut filter: CallFilter,
    mut visit: impl FnMut(&Call) -> Result<(), CustomerError>,
) -> Result<(), CustomerError> {
    filter.limit = PAGE;
    filter.oldest_first = true;
    loop {
        let (calls, next) = store.every_call(&filter).await?;
        for call in &calls {
            visit(call)?;
        }
        if next.is_none() {
            return Ok(());
        }
        filter.after = next;
    }
}
