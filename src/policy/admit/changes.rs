//! The one way in which a call changes, which keeps limits' counts, its history and the log in step.

use std::sync::Arc;

use super::{Defect, Obstacle, WorkingSet};
use crate::domain::{
    audit::{AuditEvent, Details, GATEWAY, Line},
    call::{Call, CallEvent, CallId, Capacity, Event, State},
};

/// A call keeps its first and latest events. The log has them all.
const HISTORY_EVENTS: usize = 64;

/// Who caused an event, and what they or the upstream said.
pub(super) struct EventNote<'a> {
    pub actor: &'a str,
    pub comment: Option<String>,
    pub details: Details,
    pub capacity: Capacity,
}

impl<'a> EventNote<'a> {
    pub fn by(actor: &'a str, details: Details) -> Self {
        Self {
            actor,
            comment: None,
            details,
            capacity: Capacity::default(),
        }
    }

    pub fn gateway(details: Details) -> Self {
        Self::by(GATEWAY, details)
    }
}

impl WorkingSet {
    /// Adds a new call, with its first record.
    pub(super) fn insert(&mut self, mut call: Call, note: EventNote<'_>) -> Arc<Call> {
        for share in &call.uses {
            self.count(&call, share);
        }
        self.count_hold(call.inputs.agent_id(), None, call.state());
        let event = CallEvent::Became(call.state());
        self.append_event(&mut call, event, note);

        let tool = call.inputs.tool_id();
        if !call.inputs.read
            && call.state() != State::Denied
            && !self.global.used_tools.contains(tool)
        {
            self.global.used_tools.insert(tool.into());
        }
        if call.tags.more().next().is_some() {
            self.changes.retagged.insert(call.id);
        }

        let call = Arc::new(call);
        self.index(&call);
        self.put_back(call.clone());
        call
    }

    /// Changes a call, and keeps the counts of limits and holds in step with it.
    pub(super) fn edit(&mut self, id: CallId, change: impl FnOnce(&mut Call)) {
        let Some(mut call) = self.take_out(id) else {
            return;
        };
        let old_state = call.state();
        let old_uses = call.uses.clone();
        let old_amount = call.counted_amount();
        let old_tags = call.tags.clone();
        let was_repeatable = call.may_be_repeated();

        let was_queued = call.ready_at().is_some();
        change(Arc::make_mut(&mut call));

        if was_queued {
            self.changes.dequeued.insert(id);
        }
        if call.sending.is_waited_for && !call.state().is_in_flight() {
            Arc::make_mut(&mut call).sending.is_waited_for = false;
            self.changes.lifted.insert(Obstacle::Call(call.number));
        }

        if call.tags != old_tags || call.may_be_repeated() != was_repeatable {
            self.changes.retagged.insert(id);
            self.index(&call);
            let lost = old_tags
                .more()
                .filter(|old| call.tags.more().all(|tag| tag != *old));
            self.changes.untagged.extend(lost.map(|tag| (tag, id)));
        }
        if call.state() != old_state || call.uses != old_uses || call.counted_amount() != old_amount
        {
            self.release(call.number, old_state, &old_uses, old_amount);
            for share in &call.uses {
                // A payment is never released, so it must not be counted again.
                let is_counted = old_state == State::Succeeded && old_uses.contains(share);
                if !is_counted {
                    self.count(&call, share);
                }
            }
            self.count_hold(call.inputs.agent_id(), Some(old_state), call.state());
        }
        self.put_back(call);
    }

    /// Moves a call to another state, with its record. A move that the table lacks is a defect, and gives `None`.
    pub(super) fn advance(
        &mut self,
        id: CallId,
        next: State,
        note: EventNote<'_>,
        change: impl FnOnce(&mut Call),
    ) -> Option<&Arc<Call>> {
        let now = self.now;
        let version = self.global.version + 1;
        let mut moved = Ok(());
        self.edit(id, |call| {
            let was_in_flight = call.state().is_in_flight();
            moved = call.move_to(next);
            if moved.is_err() {
                return;
            }
            if was_in_flight || next == State::Succeeded {
                call.sending.landed_version = Some(version);
            }
            call.ended_at = if next.is_open() { None } else { Some(now) };
            call.sending.lease_until = None;
            call.sending.retry_at = None;
            call.sending.put_off_because = None;
            change(call);
        });
        if let Err(illegal) = moved {
            self.report(Defect::IllegalMove(illegal));
            return None;
        }
        self.note(id, CallEvent::Became(next), note);
        self.call(id)
    }

    /// Adds an event to a call's history, a record to the log, and notifications to the outbox.
    pub(super) fn note(&mut self, id: CallId, event: CallEvent, note: EventNote<'_>) {
        if let Some(mut call) = self.take_out(id) {
            self.append_event(Arc::make_mut(&mut call), event, note);
            self.put_back(call);
        }
    }

    fn append_event(&mut self, call: &mut Call, event: CallEvent, note: EventNote<'_>) {
        let EventNote {
            actor,
            comment,
            mut details,
            capacity,
        } = note;
        if call.history.len() >= HISTORY_EVENTS {
            call.history.remove(HISTORY_EVENTS / 2);
        }
        call.history.push(Event {
            time: self.now,
            event,
            actor: actor.into(),
            comment,
            on_behalf_of: capacity.on_behalf_of.clone(),
            via: capacity.via,
        });
        call.steps += 1;

        let mut line = Line {
            on_behalf_of: capacity.on_behalf_of,
            via: capacity.via,
            roles: capacity.roles,
            stage: capacity.stage,
            groups: capacity.groups,
            passkey: capacity.passkey,
            config: capacity.config,
            requirements: capacity.requirements,
            call: Some(call.id),
            step: Some(call.steps),
            rules: call.rules(),
            policy: Some(call.verdict.policy.clone()),
            digest: call.hold.as_ref().map(|hold| hold.digest.clone()),
            code: call.verdict.code,
            amount: call.amount(),
            ..Line::new(AuditEvent::Call(event), self.now, actor).about(&call.inputs)
        };
        if call.steps == 1 {
            line.shadow = call.verdict.shadow.clone();
            line.observed = call.verdict.observed.clone();
        }
        // What a repeat says of its original may have changed by the time that it is signed.
        let tells_reasons = match event {
            CallEvent::Became(State::Denied | State::PendingApproval | State::Executing) => true,
            CallEvent::Signed => call.verdict.original.is_some(),
            _ => false,
        };
        if tells_reasons {
            // People read the record, so it has the reasons that an exclusive deny keeps from the agent.
            let causes = call.verdict.causes.iter();
            let reasons: Vec<_> = causes.filter_map(|cause| cause.reason.as_ref()).collect();
            if !reasons.is_empty() {
                details.push(("reasons", self.redactor().clean(&reasons)));
            }
        }
        // A receipt then shows what its signatures had to meet.
        if event == CallEvent::Became(State::PendingApproval)
            && let Some(hold) = &call.hold
        {
            details.push(("requirements", self.redactor().clean(&hold.requirements)));
        }
        if matches!(event, CallEvent::Became(_) | CallEvent::Settled(_)) {
            line.status = call.sending.status;
            if let Some(answer) = call.answer() {
                details.push(("answer", self.redactor().clean(&answer)));
            }
        }
        self.record(line.with(details));
        self.queue_notifications(call, event);
        if matches!(event, CallEvent::Became(_)) {
            self.queue_callbacks(call);
        }
    }

    fn count_hold(&mut self, agent: &str, from: Option<State>, to: State) {
        let was_held = from == Some(State::PendingApproval);
        let is_held = to == State::PendingApproval;
        if was_held != is_held {
            let holds = self.global.holds.entry(agent.into()).or_default();
            *holds = if is_held {
                *holds + 1
            } else {
                holds.saturating_sub(1)
            };
        }
    }

    /// Writes a call again from its sealed form, which mends plain columns that were edited.
    pub(super) fn rewrite(&mut self, id: CallId) {
        self.edit(id, |_| {});
        self.changes.retagged.insert(id);
        self.changes.dequeued.insert(id);
    }
}
