//! What a provider says, after the fact, of something that it did.

use serde::{Deserialize, Serialize};

use super::{Call, Settlement, State};
use crate::domain::{money::Money, time::Time, wire::Value};

/// A provider's report on one refund or payment, from a webhook or a listing. The serialised names are on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    /// The provider's own id.
    pub id: String,
    pub status: ProviderStatus,
    pub subject: Option<String>,
    pub amount: Option<Money>,
    /// The part of `amount` that came back, where the provider tells that apart.
    pub failed: Option<Money>,
    /// The id that it had when it was asked for, if that was another.
    pub started_as: Option<String>,
    /// The idempotency key of the request that made it.
    pub key: Option<String>,
    pub created: Option<Time>,
    /// The arguments of the call that would have made it. Only a backtest asks for them.
    #[serde(skip)]
    pub args: Option<Value>,
}

/// What a notice says has become of the money.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderStatus {
    AwaitingAction,
    Submitted,
    Confirmed,
    Reversed,
    /// Of the subject, not of a refund.
    Disputed,
}

impl Call {
    /// Whether the refund that it makes may be only a part of it, as a credit note's is.
    pub fn may_refund_in_part(&self) -> bool {
        self.inputs.action == "credit"
    }

    /// The settlement that this status would move the call on to, if any. It never moves back.
    pub fn settlement_after(&self, status: ProviderStatus) -> Option<Settlement> {
        if self.state() != State::Succeeded {
            return None;
        }
        match (self.settlement, status) {
            (Some(Settlement::AwaitingAction), ProviderStatus::Submitted) => {
                Some(Settlement::Submitted)
            }
            (
                None | Some(Settlement::AwaitingAction | Settlement::Submitted),
                ProviderStatus::Confirmed,
            ) => Some(Settlement::Confirmed),
            (Some(Settlement::Reversed), _) => None,
            (_, ProviderStatus::Reversed) => Some(Settlement::Reversed),
            _ => None,
        }
    }
}
