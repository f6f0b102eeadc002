//! Records how a send ended, and what time alone does to a call.

use super::{WorkingSet, working_set::EventNote};
use crate::{
    domain::{
        audit::Details,
        call::{Call, CallId, State},
        redact::{Redacted, Redactor, Secrets},
    },
    policy::Outcome,
};

const RECORDED_BODY_BYTES: usize = 64 << 10;

/// A send ends in one of these, never in a bare error.
#[derive(Clone, Debug)]
pub enum SendResult {
    /// No byte of the request left.
    NotSent(String),
    Answered(Redacted, Outcome),
    /// The request may have arrived, and no whole answer came.
    Unknown(String),
}

impl SendResult {
    /// A body longer than `body_bytes` is named by its hash.
    pub fn details(&self, body_bytes: usize) -> Details {
        match self {
            Self::Answered(reply, _) => vec![("result", reply.summary(body_bytes))],
            Self::NotSent(why) | Self::Unknown(why) => {
                vec![("problem", Redactor::basic(&Secrets::default()).clean(why))]
            }
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Answered(reply, _) => {
                match reply
                    .header("location")
                    .filter(|_| (300..400).contains(&reply.status()))
                {
                    Some(location) => format!(
                        "the upstream answered {}, to {}, which was not followed",
                        reply.status(),
                        location.escape_debug()
                    ),
                    None => format!("the upstream answered {}", reply.status()),
                }
            }
            Self::NotSent(why) => format!("not sent: {why}"),
            Self::Unknown(why) => why.clone(),
        }
    }

    fn act(&self, call: &Call) -> EventNote<'static> {
        let body_bytes = if call.is_plain_read() {
            0
        } else {
            RECORDED_BODY_BYTES
        };
        EventNote {
            comment: Some(self.summary()),
            ..EventNote::gateway(self.details(body_bytes))
        }
    }
}

impl WorkingSet {
    /// Expires a call, or gives up on its send, if its time has come. Runs before any decision sees the call.
    pub fn apply_deadline(&mut self, id: CallId) {
        let Some(call) = self.call(id) else { return };
        let deadline = match (call.state, &call.hold) {
            (State::PendingApproval, Some(hold)) => Some(hold.expires_at),
            (State::Approved, Some(hold)) => Some(hold.start_by()),
            (State::Executing, _) => call.sending.lease_until,
            _ => None,
        };
        match deadline.filter(|deadline| *deadline <= self.now) {
            Some(_) if call.state == State::Executing => self.abandon(id),
            Some(_) => self.advance(id, State::Expired, EventNote::gateway(Vec::new()), |_| {}),
            None => {}
        }
    }

    /// For a call whose sender is known to be gone.
    pub fn abandon(&mut self, id: CallId) {
        if let Some(attempt) = self
            .call(id)
            .filter(|call| call.state == State::Executing)
            .map(|call| call.sending.attempt)
        {
            self.finish(
                id,
                attempt,
                SendResult::Unknown(
                    "the gateway stopped or stalled before it recorded an answer".into(),
                ),
            );
        }
    }

    /// Safe to repeat, since a commit that seemed to fail may have succeeded.
    pub fn finish(&mut self, id: CallId, attempt: u64, result: SendResult) {
        let Some(call) = self.call(id).cloned() else {
            return;
        };
        let current = call.sending.attempt == attempt;
        // Unless a resend has started, this is the only send there was, and whatever it says is proof.
        let only_send = current && call.sending.resends == 0;
        let told = match &result {
            SendResult::Answered(_, outcome) if outcome.proof || only_send => outcome.state,
            SendResult::NotSent(_) if only_send => State::Failed,
            SendResult::Unknown(_) if call.inputs.read => State::Failed,
            _ => State::OutcomeUnknown,
        };
        let did_not_run = match &result {
            SendResult::Answered(reply, _) => {
                told == State::Failed && matches!(reply.status(), 401 | 429)
            }
            SendResult::NotSent(_) => true,
            SendResult::Unknown(_) => false,
        };
        let now = self.now;
        match (call.state, told) {
            (State::Executing, _) if !current => {}
            (State::Executing, _) if did_not_run && call.hold.is_some() => {
                self.advance(id, State::Approved, result.act(&call), |call| {
                    call.sending.sent = Some(false);
                    call.back_off(now);
                })
            }
            (State::Executing, _) | (State::OutcomeUnknown, State::Succeeded | State::Failed) => {
                self.end(&call, told, result)
            }
            (State::Failed, State::Succeeded) if call.sending.resolved => {
                self.end(&call, told, result);
                self.raise_alarm(id);
            }
            (State::OutcomeUnknown, _) => {
                self.edit(id, |call| {
                    call.forbid_resend_if_told(&result);
                    if current {
                        call.back_off(now);
                    }
                });
                self.note(id, "still_unknown", result.act(&call));
            }
            _ => {}
        }
    }

    pub(super) fn raise_alarm(&mut self, id: CallId) {
        let comment = Some("the upstream paid a call that a person had marked as failed".into());
        self.note(
            id,
            "alarm",
            EventNote {
                comment,
                ..EventNote::gateway(Vec::new())
            },
        );
    }

    fn end(&mut self, call: &Call, state: State, result: SendResult) {
        let (id, now) = (call.id, self.now);
        self.advance(id, state, result.act(call), |call| {
            call.sending.resolved = false;
            match &result {
                SendResult::Answered(reply, outcome) => {
                    (call.sending.sent, call.sending.status) = (Some(true), Some(reply.status()));
                    (call.settlement, call.provider_id) =
                        (outcome.settlement, outcome.provider_id.clone());
                }
                SendResult::NotSent(_) => call.sending.sent = Some(false),
                SendResult::Unknown(_) => {}
            }
            if state == State::OutcomeUnknown {
                call.forbid_resend_if_told(&result);
                call.sending.delays = 0;
                call.back_off(now);
            }
        });
        if let (SendResult::Answered(reply, _), false) = (result, call.is_plain_read()) {
            self.changes.results.insert(id, reply);
        }
    }
}

impl Call {
    fn forbid_resend_if_told(&mut self, result: &SendResult) {
        if matches!(result, SendResult::Answered(_, outcome) if !outcome.resend) {
            self.sending.resend_until = None;
        }
    }
}
