//! Records how a send ended, and what time alone does to a call.

use super::{WorkingSet, changes::EventNote};
use crate::{
    domain::{
        audit::Details,
        call::{Call, CallEvent, CallId, Erased, State},
        redact::{Redacted, Redactor},
    },
    policy::Outcome,
};

/// A longer reply is named in its record by its hash.
const RECORDED_BODY_BYTES: usize = 64 << 10;
const SHOWN_LOCATION_BYTES: usize = 500;

/// How a send ended. It is one of these, never a bare error, so that "not sent" cannot be confused with "unknown".
#[derive(Clone, Debug)]
pub enum SendResult {
    /// No byte of the request left.
    NotSent(String),
    Answered(Redacted, Outcome),
    /// The request may have arrived, and no whole reply came.
    Unknown(String),
}

impl SendResult {
    /// What a record keeps. A body longer than `body_bytes` is named by its hash.
    pub fn details(&self, redactor: Redactor<'_>, body_bytes: usize) -> Details {
        match self {
            Self::Answered(reply, _) => vec![("result", reply.summary(body_bytes))],
            Self::NotSent(why) | Self::Unknown(why) => vec![("problem", redactor.clean(why))],
        }
    }

    /// How many bytes it adds to the store.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Answered(reply, _) => reply.body().len(),
            Self::NotSent(_) | Self::Unknown(_) => 0,
        }
    }

    /// One line, for the call's history and the process's log.
    pub fn summary(&self) -> String {
        match self {
            Self::Answered(reply, _) => match (reply.status(), reply.header("location")) {
                (status @ 300..400, Some(location)) => {
                    format!(
                        "the upstream answered {status}, to {}, which was not followed",
                        location[..location.floor_char_boundary(SHOWN_LOCATION_BYTES)]
                            .escape_debug()
                    )
                }
                (status, _) => format!("the upstream answered {status}"),
            },
            Self::NotSent(why) => format!("not sent: {why}"),
            Self::Unknown(why) => why.clone(),
        }
    }

    /// The state that this result proves for the call.
    fn proven_state(&self, call: &Call, attempt: u64) -> State {
        // Unless a resend has started, this is the only send there was, and whatever it says is proof.
        let is_only_send = call.sending.attempt == attempt && call.sending.resends == 0;
        match self {
            Self::Answered(_, outcome) if outcome.proof || is_only_send => outcome.state,
            Self::NotSent(_) if is_only_send => State::Failed,
            Self::Unknown(_) if call.inputs.read => State::Failed,
            _ => State::OutcomeUnknown,
        }
    }

    fn forbids_resend(&self) -> bool {
        matches!(self, Self::Answered(_, outcome) if !outcome.resend)
    }
}

impl WorkingSet {
    /// Escalates or expires a call, or gives up on its send, if its time has come. This runs before any decision sees the call.
    pub(super) fn apply_deadline(&mut self, id: CallId) {
        let Some(call) = self.call(id) else { return };
        if call.deadline().is_none_or(|deadline| deadline > self.now) {
            return;
        }
        let has_time_left = call
            .hold
            .as_ref()
            .is_some_and(|hold| hold.expires_at > self.now);
        if call.state() == State::Executing {
            self.abandon(id);
        } else if call.state() == State::PendingApproval && has_time_left {
            self.escalate(id);
        } else {
            self.advance(id, State::Expired, EventNote::gateway(Vec::new()), |_| {});
        }
    }

    /// Gives up on a send whose sender is known to be gone.
    pub fn abandon(&mut self, id: CallId) {
        if let Some(call) = self.call(id)
            && call.state() == State::Executing
        {
            let why = "the gateway stopped or stalled before it recorded an answer";
            self.finish(id, call.sending.attempt, SendResult::Unknown(why.into()));
        }
    }

    /// Records the end of one attempt. It is safe to repeat, since a commit that seemed to fail may have succeeded.
    pub fn finish(&mut self, id: CallId, attempt: u64, result: SendResult) {
        let Some(call) = self.call(id).cloned() else {
            return;
        };
        let is_current = call.sending.attempt == attempt;
        let proven = result.proven_state(&call, attempt);
        let did_not_run = match &result {
            SendResult::Answered(reply, outcome) => {
                proven == State::Failed
                    && (matches!(reply.status(), 401 | 429) || outcome.is_throttled)
            }
            SendResult::NotSent(_) => true,
            SendResult::Unknown(_) => false,
        };
        let now = self.now;

        match (call.state(), proven) {
            (State::Executing, _) if !is_current => {}
            (State::Executing, _) if did_not_run && call.hold.is_some() => {
                self.advance(
                    id,
                    State::Approved,
                    self.result_note(&call, &result),
                    |call| {
                        call.sending.sent = Some(false);
                        call.sending.put_off_because =
                            Some(format!("Its last try did not run: {}.", result.summary()));
                        call.back_off(now);
                    },
                );
            }
            (State::Executing, _) | (State::OutcomeUnknown, State::Succeeded | State::Failed) => {
                self.end(&call, proven, result)
            }
            (State::Failed, State::Succeeded) if call.sending.resolved => {
                self.end(&call, proven, result);
                self.raise_alarm(id);
            }
            (State::OutcomeUnknown, _) => {
                self.edit(id, |call| {
                    if result.forbids_resend() {
                        call.sending.resend_until = None;
                    }
                    if is_current {
                        call.back_off(now);
                    }
                });
                self.note(
                    id,
                    CallEvent::StillUnknown,
                    self.result_note(&call, &result),
                );
            }
            // The call has moved on, and this late word adds nothing.
            _ => {}
        }
    }

    pub(super) fn raise_alarm(&mut self, id: CallId) {
        self.note_late_proof(id);
        let comment = Some("the upstream paid a call that a person had marked as failed".into());
        self.note(
            id,
            CallEvent::Alarm,
            EventNote {
                comment,
                ..EventNote::gateway(Vec::new())
            },
        );
    }

    fn result_note(&self, call: &Call, result: &SendResult) -> EventNote<'static> {
        // A late reply can come after its call was erased, and nothing would erase that call again.
        // Even its `location` header can name the customer.
        if call.erased == Erased::Details {
            return EventNote::gateway(Vec::new());
        }
        let body_bytes = if keeps_reply(call) {
            RECORDED_BODY_BYTES
        } else {
            0
        };
        EventNote {
            comment: Some(result.summary()),
            ..EventNote::gateway(result.details(self.redactor(), body_bytes))
        }
    }

    fn end(&mut self, call: &Call, state: State, result: SendResult) {
        let now = self.now;
        self.advance(call.id, state, self.result_note(call, &result), |call| {
            call.sending.resolved = false;
            match &result {
                SendResult::Answered(reply, outcome) => {
                    call.sending.sent = Some(true);
                    call.sending.status = Some(reply.status());
                    call.settlement = outcome.settlement;
                    call.paid = outcome.paid;
                    call.awaits_paid = outcome.awaits_paid;
                    call.sending.was_throttled = outcome.is_throttled;
                    call.provider_id = outcome.provider_id.clone();
                }
                SendResult::NotSent(_) => call.sending.sent = Some(false),
                SendResult::Unknown(_) => {}
            }
            if state == State::OutcomeUnknown {
                if result.forbids_resend() {
                    call.sending.resend_until = None;
                }
                call.sending.delays = 0;
                call.back_off(now);
            }
        });
        if let SendResult::Answered(reply, _) = result
            && keeps_reply(call)
        {
            self.changes.results.insert(call.id, reply);
        }
    }
}

fn keeps_reply(call: &Call) -> bool {
    !call.is_plain_read() && call.erased != Erased::Details
}
