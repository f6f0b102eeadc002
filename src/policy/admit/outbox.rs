//! Notifications are written with the change that they tell of, so none is lost and none is early.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::WorkingSet;
use crate::domain::{
    call::{Call, CallEvent, CallId, Settlement, State},
    money::Amount,
    time::Time,
};

/// A call as it stood at the event, with nothing that policy redacts and none of the internal trail.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notification {
    pub event: CallEvent,
    /// When it is to be sent.
    pub time: Time,
    pub id: CallId,
    /// Rises with each of the call's events. Notifications may arrive out of order.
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

impl Notification {
    fn new(call: &Call, event: CallEvent, time: Time) -> Self {
        let inputs = &call.inputs;
        let shown = |name: &str, value: &Option<String>| {
            inputs.redacted.get(name).or(value.as_ref()).cloned()
        };
        Self {
            event,
            time,
            id: call.id,
            step: call.steps,
            state: call.state(),
            settlement: call.settlement,
            tool: inputs.tool.clone(),
            action: inputs.action.clone(),
            agent: inputs.agent.clone(),
            amount: call.amount(),
            subject: shown("subject", &inputs.subject),
            customer: shown("customer", &inputs.customer),
            reference: shown("reference", &inputs.reference),
            reasons: call.reasons(),
            answer: call.answer(),
            expires_at: call.hold.as_ref().map(|hold| hold.expires_at),
        }
    }

    /// The notification with the words that the call has now, if it is still where it was. Either way it loses what
    /// policy has come to redact.
    pub fn renewed(&self, call: &Call) -> Self {
        let current = Self::new(call, self.event, self.time);
        let mut renewed = self.clone();
        let names = [
            (&mut renewed.subject, "subject"),
            (&mut renewed.customer, "customer"),
            (&mut renewed.reference, "reference"),
        ];
        for (shown, name) in names {
            if let Some(redacted) = call.inputs.redacted.get(name)
                && let Some(old) = shown.replace(redacted.clone())
            {
                renewed.answer = renewed.answer.map(|answer| answer.replace(&old, redacted));
            }
        }
        if call.state() == self.state && call.settlement == self.settlement {
            renewed.reasons = current.reasons;
            renewed.answer = current.answer;
        }
        renewed
    }
}

impl WorkingSet {
    /// Tells the channels that want this event. A new hold also gets a reminder, for when a quarter of its time is left.
    pub(super) fn queue_notifications(&mut self, call: &Call, event: CallEvent) {
        self.queue_at(call, event, self.now);
        if event == CallEvent::Became(State::PendingApproval)
            && let Some(hold) = &call.hold
        {
            let quarter_ms = (hold.expires_at.0 - self.now.0) / 4;
            self.queue_at(
                call,
                CallEvent::Expiring,
                Time(hold.expires_at.0 - quarter_ms),
            );
        }
    }

    fn queue_at(&mut self, call: &Call, event: CallEvent, time: Time) {
        let channels = self.surroundings.channels.iter();
        let identities = &self.surroundings.identities;
        let tool = identities.tool_of(&call.inputs);
        let action = identities.action_of(&call.inputs);
        let wanting = channels.filter(|channel| channel.wants(event, tool, action));
        // Two entries with one address have one id, and are told once.
        let ids: BTreeSet<_> = wanting.map(|channel| channel.id).collect();
        for id in ids {
            self.changes
                .notifications
                .push((id, Notification::new(call, event, time)));
        }
    }
}
