//! Makes a call of what is known from outside the store: from an export, or from a provider's own list.

use std::sync::Arc;

use super::serial;
use crate::{
    domain::{
        call::{
            Call, CallId, CallStart, Code, Effect, Hold, Inputs, Observed, State, StoredVerdict,
            Tag, Tags,
        },
        time::Time,
    },
    policy::admit::walk,
};

/// What became of a call.
#[derive(Clone)]
pub struct History {
    pub effect: Effect,
    pub state: State,
    pub code: Option<Code>,
    pub sent_at: Option<Time>,
    pub ended_at: Option<Time>,
}

impl History {
    /// The call that a provider's refund would have been, if it had been allowed.
    pub fn paid_at_provider(number: u64, provider_id: String, inputs: Inputs) -> Call {
        let time = inputs.created_at;
        let history = Self {
            effect: Effect::Allow,
            state: State::Succeeded,
            code: None,
            sent_at: Some(time),
            ended_at: Some(time),
        };
        let id = CallId::new(time, serial(1, number));
        let mut call = history.into_call(id, number, inputs, String::new(), None);
        call.provider_id = Some(provider_id);
        call
    }

    /// `policy` is the hash of the one that judged it.
    pub(super) fn into_call(
        self,
        id: CallId,
        number: u64,
        inputs: Inputs,
        policy: String,
        observed: Option<Observed>,
    ) -> Call {
        let mut call = Call::new(CallStart {
            id,
            number: i64::try_from(number).unwrap_or(i64::MAX),
            inputs: Arc::new(inputs),
            url: String::new(),
            request_sha256: String::new(),
            upstream_key: None,
            tags: Tags::of_request(Tag(id.uuid().into_bytes())),
            verdict: StoredVerdict {
                effect: self.effect,
                policy,
                code: self.code,
                observed,
                ..StoredVerdict::default()
            },
        });
        if self.effect == Effect::Hold {
            call.hold = Some(Hold::default());
        }
        // Records that tell of an impossible move leave the call in the last state that it could reach.
        walk(&mut call, self.state).ok();
        call.sending.started_at = self.sent_at;
        call.ended_at = self.ended_at;
        call
    }
}
