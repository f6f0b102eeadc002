//! A call's states, and the one table of moves between them.

use std::{fmt, str::FromStr};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Encode,
    Decode,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[cbor(index_only)]
pub enum State {
    #[n(0)]
    Denied,
    #[n(1)]
    PendingApproval,
    #[n(2)]
    Approved,
    #[n(3)]
    Rejected,
    #[n(4)]
    Expired,
    #[n(5)]
    Cancelled,
    #[n(6)]
    Executing,
    #[n(7)]
    Succeeded,
    #[n(8)]
    Failed,
    #[n(9)]
    OutcomeUnknown,
}

use State::*;

/// A change of state that the table does not have. It is always a bug in the gateway.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{call} is {from}, and cannot become {to}")]
pub struct IllegalMove {
    pub call: super::CallId,
    pub from: State,
    pub to: State,
}

impl State {
    pub const ALL: [Self; 10] = [
        Denied,
        PendingApproval,
        Approved,
        Rejected,
        Expired,
        Cancelled,
        Executing,
        Succeeded,
        Failed,
        OutcomeUnknown,
    ];

    /// Whether a call may move from this state to `next`. No other move is ever made.
    pub fn may_become(self, next: Self) -> bool {
        matches!(
            (self, next),
            (PendingApproval, Approved | Rejected | Expired | Cancelled)
                | (Approved, Executing | Denied | Expired | Cancelled | PendingApproval)
                | (Executing, Succeeded | Failed | OutcomeUnknown | Approved)
                | (OutcomeUnknown, Succeeded | Failed)
                // A late success, over a person's word that it failed.
                | (Failed, Succeeded)
                // After a restore, the lost future may have sent it.
                | (PendingApproval | Approved, OutcomeUnknown)
        )
    }

    pub fn is_open(self) -> bool {
        self.is_waiting() || self.is_in_flight()
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, PendingApproval | Approved)
    }

    /// The upstream may have acted, and has not said so.
    pub fn is_in_flight(self) -> bool {
        matches!(self, Executing | OutcomeUnknown)
    }

    pub fn name(self) -> &'static str {
        match self {
            Denied => "denied",
            PendingApproval => "pending_approval",
            Approved => "approved",
            Rejected => "rejected",
            Expired => "expired",
            Cancelled => "cancelled",
            Executing => "executing",
            Succeeded => "succeeded",
            Failed => "failed",
            OutcomeUnknown => "outcome_unknown",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Text that names no state.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a state; use one of {names}", names = State::ALL.map(State::name).join(", "))]
pub struct ParseStateError(String);

impl FromStr for State {
    type Err = ParseStateError;
    fn from_str(text: &str) -> Result<Self, ParseStateError> {
        Self::ALL
            .into_iter()
            .find(|state| state.name() == text)
            .ok_or_else(|| ParseStateError(text.into()))
    }
}

/// In order of strength: deny beats hold beats allow.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[cbor(index_only)]
pub enum Effect {
    #[n(0)]
    Allow,
    #[n(1)]
    Hold,
    #[default]
    #[n(2)]
    Deny,
}

impl Effect {
    /// The state that a call with this effect comes to, if nothing goes wrong.
    pub fn leads_to(self) -> State {
        match self {
            Self::Allow => Succeeded,
            Self::Hold => PendingApproval,
            Self::Deny => Denied,
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Hold => "hold",
            Self::Deny => "deny",
        })
    }
}

/// What became of the money after the upstream accepted the call.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[cbor(index_only)]
pub enum Settlement {
    /// Someone must still act, such as by presenting a card, so nothing is paid yet.
    #[n(0)]
    AwaitingAction,
    #[n(1)]
    Submitted,
    #[n(2)]
    Confirmed,
    #[n(3)]
    Reversed,
}

impl Settlement {
    pub fn name(self) -> &'static str {
        match self {
            Self::AwaitingAction => "awaiting_action",
            Self::Submitted => "submitted",
            Self::Confirmed => "confirmed",
            Self::Reversed => "reversed",
        }
    }
}
