//! The audit log, as a person may read it: pages of [`RecordView`], and a call's receipt.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Control;
use crate::{
    domain::{
        audit::{Line, Receipt},
        call::{CallId, Code, Refusal},
        time::Time,
    },
    store::{RecordFilter, StoreError, StoredRecord},
};

const REFUSALS_SHOWN: usize = 50;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Record")]
pub struct RecordView {
    pub index: u64,
    #[serde(flatten)]
    pub line: Line,
    details_sha256: Option<String>,
    /// Absent if the record has none, or they were erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub details: Option<Box<RawValue>>,
}

impl RecordView {
    pub fn new(record: StoredRecord) -> Result<Self, StoreError> {
        let line = record
            .line
            .and_then(|line| serde_json::from_str::<Line>(&line).ok());
        let mut line =
            line.ok_or_else(|| StoreError::Damaged(format!("record {}", record.index)))?;
        let details = record
            .details
            .and_then(|text| RawValue::from_string(text).ok());
        Ok(Self {
            index: record.index,
            details_sha256: line.details.take(),
            line,
            details,
        })
    }
}

impl Control {
    /// Auditors read the whole log. Others read the records of a call that they may see.
    async fn require_reader(&self, call: Option<CallId>) -> Result<(), Refusal> {
        if !self.person.reads_everything() {
            let Some(id) = call else {
                return Err(Code::NotAuthorized.because(
                    "The whole log needs the `auditor` or `admin` role. Name a `call` to see its records.",
                ));
            };
            self.call(id).await?;
        }
        // So that a read which this replica has just served is in the log. If that fails, what is
        // already there can still be shown.
        self.gateway.store.drain().await.ok();
        self.become_reader().await
    }

    /// A page of records, and where the next one starts.
    pub async fn records(
        &self,
        filter: RecordFilter,
    ) -> Result<(Vec<RecordView>, Option<u64>), Refusal> {
        self.require_reader(filter.call).await?;
        let limit = filter.limit;
        // One more than the page takes shows whether there is a next page.
        let one_more = RecordFilter {
            limit: limit + 1,
            with_pruned: false,
            ..filter
        };
        let (records, was_cut) = self.gateway.store.page_of_records(&one_more).await?;
        let has_more = was_cut || records.len() > limit;
        let page = records
            .into_iter()
            .take(limit)
            .map(RecordView::new)
            .collect::<Result<Vec<_>, _>>()?;
        let next = match page.last() {
            Some(last) if has_more => Some(last.index),
            _ => None,
        };
        Ok((page, next))
    }

    /// The newest requests that had this id in them, and were refused before they became calls. It has only those
    /// whose action this person sees, or whose agent they own, and says whether there may be older ones.
    pub async fn refusals(
        &self,
        text: &str,
        during: Option<Range<Time>>,
    ) -> Result<(Vec<RecordView>, bool), Refusal> {
        // A refusal's record is queued. If writing it fails, what is already there can still be shown.
        self.gateway.store.drain().await.ok();
        let filter = RecordFilter {
            find: Some(text.into()),
            since: during.as_ref().map(|times| times.start),
            until: during.as_ref().map(|times| times.end),
            newest_first: true,
            with_details: true,
            limit: REFUSALS_SHOWN,
            ..RecordFilter::default()
        };
        let records = self.gateway.store.records(&filter).await?;
        let has_more = records.len() == REFUSALS_SHOWN;
        let mut views = Vec::new();
        for record in records {
            let view = RecordView::new(record)?;
            if self.sees_refusal(&view.line) {
                views.push(view);
            }
        }
        Ok((views, has_more))
    }

    fn sees_refusal(&self, line: &Line) -> bool {
        let live = &self.live;
        let tool = line
            .tool
            .as_ref()
            .and_then(|name| live.policy.tools.get(name));
        let is_owned = |agent: &String| live.config.directory.owns(&self.person.name, agent);
        self.person.reads_everything()
            || tool.is_some_and(|tool| self.sees_action(&tool.action))
            || line.agent.as_ref().is_some_and(is_owned)
    }

    /// A call's records with their proofs. `since` is the size of an earlier checkpoint, which the
    /// receipt then proves that the log has grown from.
    pub async fn receipt(&self, id: CallId, since: Option<u64>) -> Result<Receipt, Refusal> {
        self.require_reader(Some(id)).await?;
        let missing = || {
            Code::NotFound.because(format!(
                "The log has no records of {id}, or they were pruned. An earlier export would hold them."
            ))
        };
        self.gateway
            .store
            .receipt(id, since)
            .await?
            .ok_or_else(missing)
    }
}
