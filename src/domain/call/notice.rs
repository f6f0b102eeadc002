//! What a provider says, after the fact, of something that it did.

use serde::{Deserialize, Serialize};

use crate::domain::{money::Money, time::Time};

/// A provider's report on one refund or payment, from a webhook or a listing.
#[derive(Clone, Debug)]
pub struct Notice {
    /// The provider's own id.
    pub id: String,
    pub status: ProviderStatus,
    pub subject: Option<String>,
    pub amount: Option<Money>,
    /// The idempotency key of the request that made it.
    pub key: Option<String>,
    pub created: Option<Time>,
}

/// What a notice says has become of the money.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderStatus {
    Submitted,
    Confirmed,
    Reversed,
    /// Of the subject, not of a refund.
    Disputed,
}
