//! Notifications are written with the change that they tell of, so none is lost and none is early.

use serde::{Deserialize, Serialize};

use super::WorkingSet;
use crate::domain::{
    call::{CallId, Settlement, State},
    money::Amount,
    time::Time,
};

/// A call as it stood at the event, with nothing that policy redacts and none of the internal trail.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notification {
    pub event: String,
    /// When it is to be sent.
    pub time: Time,
    pub id: CallId,
    /// Rises with each of the call's events. Letters may arrive out of order.
    pub step: u32,
    pub state: State,
    pub settlement: Option<Settlement>,
    pub tool: String,
    pub action: String,
    pub agent: String,
    pub amount: Option<Amount>,
    pub subject: Option<String>,
    pub customer: Option<String>,
    pub reference: Option<String>,
    pub reasons: Vec<String>,
    pub answer: Option<String>,
    pub expires_at: Option<Time>,
}

impl WorkingSet {
    pub(super) fn queue_notifications(&mut self, id: CallId, event: &str) {
        let Some(call) = self.call(id).filter(|_| !self.channels.is_empty()).cloned() else {
            return;
        };
        let (inputs, expires_at) = (&call.inputs, call.hold.as_ref().map(|hold| hold.expires_at));
        // When a quarter of the time is left.
        let reminder = expires_at
            .filter(|_| event == State::PendingApproval.name())
            .map(|at| ("expiring", Time(at.0 - (at.0 - self.now.0) / 4)));
        for (event, time) in [(event, self.now)].into_iter().chain(reminder) {
            let wanted = self
                .channels
                .iter()
                .filter(|channel| channel.wants(event, &inputs.tool, &inputs.action));
            let channels: std::collections::BTreeSet<_> =
                wanted.map(|channel| channel.id).collect();
            let shown = |name: &str, value: &Option<String>| {
                inputs.redacted.get(name).or(value.as_ref()).cloned()
            };
            let notification = || Notification {
                event: event.into(),
                time,
                id,
                step: call.steps,
                state: call.state,
                settlement: call.settlement,
                tool: inputs.tool.clone(),
                action: inputs.action.clone(),
                agent: inputs.agent.clone(),
                amount: inputs.amount,
                subject: shown("subject", &inputs.subject),
                customer: shown("customer", &inputs.customer),
                reference: shown("reference", &inputs.reference),
                reasons: call.reasons(),
                answer: call.answer(),
                expires_at,
            };
            self.changes.notifications.extend(
                channels
                    .into_iter()
                    .map(|channel| (channel, notification())),
            );
        }
    }
}
