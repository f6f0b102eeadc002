//! Applies a provider's notice to the call that it is about. Settlement only moves forward, so order and repeats do not matter.

use serde::{Deserialize, Serialize};

use super::{WorkingSet, working_set::EventNote};
use crate::domain::{
    call::{CallId, Notice, ProviderStatus, Settlement, State},
    redact::{Redactor, Secrets},
    time::Time,
};

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reconciled {
    pub at: Time,
    /// How many things need a person. `None` if it has not finished, or failed.
    pub findings: Option<usize>,
}

impl WorkingSet {
    /// The caller has shown that the notice is about this call. `actor` says how it came. Returns whether anything changed.
    pub fn apply_notice(&mut self, id: CallId, notice: &Notice, actor: &str) -> bool {
        let Some(before) = self.call(id).cloned() else {
            return false;
        };
        let act = || {
            let details = vec![(
                "provider_id",
                Redactor::basic(&Secrets::default()).clean(&notice.id),
            )];
            EventNote {
                actor,
                comment: None,
                details,
            }
        };
        if notice.status == ProviderStatus::Disputed {
            if before.state == State::Succeeded && !before.disputed {
                self.edit(id, |call| call.disputed = true);
                self.note(id, "disputed", act());
            }
        } else if before.state == State::OutcomeUnknown
            || (before.state == State::Failed && before.sending.resolved)
        {
            self.advance(id, State::Succeeded, act(), |call| {
                (
                    call.sending.sent,
                    call.sending.status,
                    call.sending.resolved,
                ) = (Some(true), None, false);
                let reversed = notice.status == ProviderStatus::Reversed;
                // Set at once, so that nobody is told of a success that has already come undone.
                call.settlement = Some(if reversed {
                    Settlement::Reversed
                } else {
                    Settlement::Submitted
                });
                call.provider_id = Some(notice.id.clone());
            });
            match notice.status {
                ProviderStatus::Reversed => self.note(id, "reversed", act()),
                _ if before.state == State::Failed => self.raise_alarm(id),
                _ => {}
            }
        } else if before.state == State::Succeeded && before.provider_id.is_none() {
            self.edit(id, |call| call.provider_id = Some(notice.id.clone()));
        }

        let standing = self
            .call(id)
            .filter(|call| call.state == State::Succeeded)
            .map(|call| call.settlement);
        let next = match (notice.status, standing) {
            (ProviderStatus::Confirmed, Some(None | Some(Settlement::Submitted))) => {
                Some(Settlement::Confirmed)
            }
            (ProviderStatus::Reversed, Some(standing))
                if standing != Some(Settlement::Reversed) =>
            {
                Some(Settlement::Reversed)
            }
            _ => None,
        };
        if let Some(next) = next {
            self.edit(id, |call| call.settlement = Some(next));
            self.note(id, next.name(), act());
        }
        self.call(id).is_some_and(|call| call.steps != before.steps)
    }
}
