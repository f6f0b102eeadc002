//! Notifications are written with the change that they tell of, so none is lost and none is early.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::WorkingSet;
use crate::domain::{
    call::{Call, CallEvent, CallId, Erased, Requirement, Settlement, State},
    money::Amount,
    time::Time,
};

const MAX_HELD_REPEATS: usize = 16;
const HELD: CallEvent = CallEvent::Became(State::PendingApproval);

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
    /// The roles whose turn it has become.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waits_for: BTreeSet<String>,
    /// The amount that the person who rejected it would take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggested: Option<Amount>,
    /// It tells nobody anew, and only brings a Slack message up to date.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_update: bool,
    /// Set for an agent's callback, which goes to this URL and to no entry of `notify`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<String>,
}

impl Notification {
    pub(super) fn new(call: &Call, event: CallEvent, time: Time) -> Self {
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
            waits_for: match (&call.hold, event) {
                (Some(hold), HELD | CallEvent::Escalated) => hold.turn.newest.clone(),
                _ => BTreeSet::new(),
            },
            suggested: call.verdict.suggested.map(Amount::Exact),
            is_update: false,
            callback: None,
        }
    }

    /// A copy with nothing in it that is about the customer.
    pub fn without_details(&self) -> Self {
        Self {
            subject: None,
            customer: None,
            reference: None,
            // These may have a rejection's own words, and the answer any of the three above.
            reasons: Vec::new(),
            answer: None,
            ..self.clone()
        }
    }

    /// The notification with the words that the call has now, if it is still where it was. Either way it loses what
    /// policy has come to redact.
    pub fn renewed(&self, call: &Call) -> Self {
        let current = Self::new(call, self.event, self.time);
        let mut renewed = if call.erased == Erased::Details {
            self.without_details()
        } else {
            self.clone()
        };
        if self.event == CallEvent::Expiring
            && let Some(hold) = &call.hold
        {
            renewed.waits_for = hold.roles_in_turn().into_iter().cloned().collect();
        }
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
        for repeat in &call.held_repeats {
            self.queue_updates_of(*repeat, call);
        }
        if event == HELD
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

    /// Tells the stage whose turn has come. To them it is a call that waits, like any other.
    pub(super) fn tell_of_turn(&mut self, id: CallId) {
        if let Some(call) = self.call(id).cloned() {
            self.queue_at(&call, HELD, self.now);
        }
    }

    /// Has the Slack messages of this call brought up to date, although nothing has happened to it.
    pub fn queue_update(&mut self, id: CallId) {
        if let Some(call) = self.call(id).cloned() {
            self.queue_updates_of(id, &call);
        }
    }

    /// An update needs only the id, so `cause` may be another call.
    fn queue_updates_of(&mut self, id: CallId, cause: &Call) {
        let channels = self.surroundings.channels.iter();
        for channel in channels.filter(|channel| channel.slack_app().is_some()) {
            let update = Notification {
                id,
                is_update: true,
                ..Notification::new(cause, CallEvent::Signed, self.now)
            };
            self.changes.notifications.push((channel.id, update));
        }
    }

    /// A held repeat's message says what has become of its original, so that must remember it.
    pub(super) fn follow_original(&mut self, repeat: CallId, original: CallId) {
        if self
            .surroundings
            .channels
            .iter()
            .all(|channel| channel.slack_app().is_none())
        {
            return;
        }
        self.edit(original, |original| {
            original.held_repeats.retain(|known| *known != repeat);
            original.held_repeats.insert(0, repeat);
            original.held_repeats.truncate(MAX_HELD_REPEATS);
        });
    }

    fn queue_at(&mut self, call: &Call, event: CallEvent, time: Time) {
        let identities = &self.surroundings.identities;
        let tool = identities.tool_of(&call.inputs);
        let action = identities.action_of(&call.inputs);
        let roles = roles_concerned(call, event);
        // Two entries with one address have one id, and are told once.
        let mut is_news = BTreeMap::<i64, bool>::new();
        for channel in self.surroundings.channels.iter() {
            if channel.wants(event, tool, action) && channel.is_for_any(&roles) {
                is_news.insert(channel.id, true);
            } else if channel.slack_app().is_some()
                && call.hold.is_some()
                && event != CallEvent::Expiring
            {
                // Whatever the entry asks for today, it may have posted this call.
                is_news.entry(channel.id).or_default();
            }
        }
        for (id, is_news) in is_news {
            let notification = Notification {
                is_update: !is_news,
                ..Notification::new(call, event, time)
            };
            self.changes.notifications.push((id, notification));
        }
    }
}

/// The roles by which an event is routed.
fn roles_concerned(call: &Call, event: CallEvent) -> BTreeSet<&String> {
    let Some(hold) = &call.hold else {
        return BTreeSet::new();
    };
    match event {
        HELD | CallEvent::Escalated => hold.turn.newest.iter().collect(),
        // A reminder is queued early, and goes only to those whose turn it is by then.
        CallEvent::Expiring => {
            let added = hold
                .requirements
                .iter()
                .flat_map(Requirement::escalation_roles);
            added.chain(hold.roles()).collect()
        }
        _ => hold.roles(),
    }
}
