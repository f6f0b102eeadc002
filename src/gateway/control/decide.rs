//! A person's decision on a call.

use std::sync::Arc;

use super::Control;
use crate::{
    domain::{
        call::{Call, CallId, Refusal},
        redact::Clean,
    },
    policy::admit::ReadSet,
};

/// What a person does to a call.
pub enum PersonDecision {
    /// Signs the call as it was shown. `passkey` is the proof, if they signed with one.
    Approve {
        digest: String,
        passkey: Option<Clean>,
    },
    /// Ends a held call. The agent is told the `reason`.
    Reject { reason: Option<String> },
    /// Withdraws a call that has not started.
    Cancel,
    /// Makes a new call from an expired one.
    Renew,
    /// Says what became of a call whose outcome is unknown.
    Resolve { succeeded: bool },
}

impl PersonDecision {
    /// Who may approve or reject depends on the hold, and is checked with it.
    fn needs_admin(&self) -> bool {
        match self {
            Self::Approve { .. } | Self::Reject { .. } => false,
            Self::Cancel | Self::Renew | Self::Resolve { .. } => true,
        }
    }
}

impl Control {
    /// Applies a decision, and gives the call as it then is. For a renewal that is the new call.
    pub async fn decide(
        &self,
        id: CallId,
        decision: PersonDecision,
        comment: Option<&str>,
    ) -> Result<Arc<Call>, Refusal> {
        if decision.needs_admin() {
            self.require_admin()?;
        }
        // Roles are those of this moment, however long the request took to arrive.
        let live = self.gateway.live_config();
        let store = &self.gateway.store;
        let Some(call) = store.call(id).await? else {
            return Err(Refusal::no_such_call(id));
        };
        let reason = match &decision {
            PersonDecision::Reject { reason } => reason.as_deref(),
            _ => None,
        };
        let mut by = self.actor(comment, reason, live.redactor_for(&call.inputs));
        let read_set = ReadSet::calls([id].into_iter().chain(call.verdict.original).collect());
        match decision {
            PersonDecision::Approve { digest, passkey } => {
                if let Some(proof) = passkey {
                    by.add_passkey(proof);
                }
                store
                    .transact(read_set, move |set| set.sign(id, &digest, &by, &*live))
                    .await?
            }
            PersonDecision::Reject { .. } => {
                store
                    .transact(read_set, move |set| set.reject(id, &by, &*live))
                    .await?
            }
            PersonDecision::Cancel => {
                store
                    .transact(read_set, move |set| set.cancel(id, &by))
                    .await?
            }
            PersonDecision::Resolve { succeeded } => {
                store
                    .transact(read_set, move |set| set.resolve(id, succeeded, &by))
                    .await?
            }
            PersonDecision::Renew => {
                // Through the writer, so that a call whose time has just run out counts as expired.
                let old = store
                    .transact(read_set, move |set| set.existing(id))
                    .await??;
                self.call(self.gateway.renew(old, by).await?).await
            }
        }
    }
}
