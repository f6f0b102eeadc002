//! A difference between a provider's books and ours, and a person's explanation of it. The serialised names are on disk.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::{call::CallId, money::Amount, time::Time};

/// Something that `reconcile` found, for a person to look at.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub provider_id: Option<String>,
    pub call: Option<CallId>,
    pub amount: Option<Amount>,
    pub message: String,
    /// When the provider made the refund, if it says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_at: Option<Time>,
    /// Its money has left, and no call accounts for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paid_outside: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Bypass,
    Reversed,
    AwaitingAction,
    PaidButFailed,
    PaidTwice,
    AmountDiffers,
    Unclear,
    NotListed,
    Unreadable,
    StillUnknown,
}

impl std::fmt::Display for FindingKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A finding as the store keeps it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct StoredFinding {
    /// The same at every run that finds it.
    pub id: String,
    pub upstream: String,
    /// When a run first found it.
    pub found_at: Time,
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledged: Option<Acknowledgement>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledgement {
    pub by: String,
    pub at: Time,
    pub comment: String,
}

impl StoredFinding {
    /// The time by which reports and lists place it.
    pub fn time(&self) -> Time {
        self.finding.made_at.unwrap_or(self.found_at)
    }
}
