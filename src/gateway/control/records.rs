//! The audit log, as a person may read it.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Control;
use crate::{
    domain::{
        audit::{Line, Receipt},
        call::{CallId, Code, Refusal},
    },
    store::{RecordFilter, StoreError, StoredRecord},
};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Record")]
pub struct Shown {
    pub index: u64,
    #[serde(flatten)]
    pub line: Line,
    details_sha256: Option<String>,
    /// Absent if the record has none, or they were erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub details: Option<Box<RawValue>>,
}

impl Shown {
    fn new(record: StoredRecord) -> Result<Self, StoreError> {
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
        match call {
            _ if self.person.reads_everything() => {}
            Some(id) => drop(self.call(id).await?),
            None => {
                return Err(Code::NotAuthorized.because(
                    "The whole log needs the `auditor` or `admin` role. Name a `call` to see its records.",
                ));
            }
        }
        // So that a read which this replica has just answered is in the log.
        self.gateway.store.drain().await.ok();
        Ok(())
    }

    /// A page, and where the next one starts.
    pub async fn records(
        &self,
        filter: RecordFilter,
    ) -> Result<(Vec<Shown>, Option<u64>), Refusal> {
        self.require_reader(filter.call).await?;
        let limit = filter.limit;
        let records = self
            .gateway
            .store
            .records(&RecordFilter {
                limit: limit + 1,
                with_pruned: false,
                ..filter
            })
            .await?;
        let more = records.len() > limit;
        let shown = records
            .into_iter()
            .take(limit)
            .map(Shown::new)
            .collect::<Result<Vec<_>, _>>()?;
        let next = shown.last().filter(|_| more).map(|last| last.index);
        Ok((shown, next))
    }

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
