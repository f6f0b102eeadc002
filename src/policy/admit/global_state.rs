//! The small state that every transaction sees. It is sealed in the store's `head` row.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Freeze, Pause};
use crate::domain::{
    call::{Delegation, Tag},
    money::Amount,
    time::Time,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GlobalState {
    /// How many transactions have committed.
    pub version: i64,
    /// The number of the newest call.
    pub last_number: i64,
    pub freezes: Vec<Freeze>,
    /// Those that have run out stay until the next one is made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delegations: Vec<Delegation>,
    /// By upstream: the last scheduled or manual `reconcile`.
    pub reconciled: BTreeMap<String, Reconciled>,
    /// Calls that wait for approval, by their agent's id.
    pub holds: BTreeMap<String, u32>,
    /// For each definition of a limit, or of how calls are tagged: `None` if it has seen every call, or else the last
    /// number that it has seen.
    pub(super) meters: BTreeMap<Tag, Option<i64>>,
    /// For each limit that is still counting: when the last call that it has counted was asked for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) counted_up_to: BTreeMap<Tag, Time>,
    /// The limits that have counted some stored call in a stand-in counter.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) with_stand_ins: BTreeSet<Tag>,
    /// The ids of the tools that have made a write.
    #[serde(default)]
    pub used_tools: BTreeSet<String>,
    /// Rises whenever the lineage is saved.
    #[serde(default)]
    pub lineage_version: i64,
    /// The hash of the configuration that the log last told of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The upstreams that some process has paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) pauses: Vec<Pause>,
    /// The latest alarms, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) late_proofs: Vec<LateProof>,
}

/// Word came that a call was paid, after a person had said that it failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LateProof {
    pub at: Time,
    /// The number of the newest call at that time.
    pub last_number: i64,
    pub amount: Option<Amount>,
    pub request: Tag,
    /// Earlier proofs were dropped, so it stands for any call.
    pub is_catch_all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reconciled {
    pub at: Time,
    /// How many things need a person. `None` if it has not finished, or failed.
    pub findings: Option<usize>,
}
