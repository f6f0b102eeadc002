//! The last steps of the path: getting a clearance, sending, redacting and recording.

use std::{sync::Arc, time::Duration};

use super::{
    Gateway, Report,
    live_config::LiveConfig,
    upstream::{Exchange, Reply, Slot},
};
use crate::{
    domain::{
        call::{Call, CallEvent, CallId, Inputs, Request, State},
        time::Time,
    },
    policy::{
        Policy, Tool,
        admit::{ReadSet, SendResult},
    },
    store::{Clearance, Outage, Store, StoreError, Uncleared},
    system::{cpu::Effort, memory::Lease},
};

/// A result that cannot be recorded is kept and tried this often, this far apart. After that it stays unknown.
const RECORD_TRIES: usize = 2400;
const RECORD_PAUSE: Duration = Duration::from_millis(250);
/// How long the agent waits for those tries.
const RECORD_PATIENCE: Duration = Duration::from_secs(2);

/// The send whose end is to be recorded.
#[derive(Clone)]
struct Attempt {
    id: CallId,
    number: u64,
    call_bytes: usize,
    agent: String,
    /// Its agent may be told that the outcome is unknown before this is recorded.
    is_late: bool,
}

impl Gateway {
    /// Runs one of the store's decisions that may start a send.
    #[tracing::instrument(target = "traces", name = "admit", skip_all)]
    pub(super) async fn clear<T>(
        &self,
        decision: impl Future<Output = Result<T, Uncleared>>,
    ) -> Result<T, StoreError> {
        // A stop waits as long as one send can take, so a later one could be cut off from its record.
        if self.tasks.is_closed() {
            return Err(Outage::Stopping.into());
        }
        let Uncleared { error, attempt } = match decision.await {
            Ok(next) => return Ok(next),
            Err(uncleared) => uncleared,
        };
        // The store may show it as started. Only this process knows that it never was.
        if let Some((id, number)) = attempt {
            let attempt = Attempt {
                id,
                number,
                call_bytes: 0,
                agent: String::new(),
                is_late: false,
            };
            let result = SendResult::NotSent("the store did not confirm the start".into());
            self.tasks
                .spawn(keep_recording(self.store.clone(), attempt, result));
        }
        Err(error)
    }

    /// Applies the redactions of today's files too, if `live` was replaced while a request was under way.
    pub(super) fn redact_by_newer_files(
        &self,
        live: &LiveConfig,
        inputs: &Inputs,
        result: SendResult,
    ) -> SendResult {
        match result {
            SendResult::Answered(reply, outcome) if live.superseded.is_set() => {
                let again = self.live_config().redactor_for(inputs).again(reply);
                SendResult::Answered(again, outcome)
            }
            result => result,
        }
    }

    /// Records how a send ended. If that cannot be done in time, the agent is told that the outcome is unknown.
    pub(super) async fn record_result(&self, started: &Call, result: SendResult) -> Report {
        let attempt = Attempt {
            id: started.id,
            number: started.sending.attempt,
            call_bytes: started.inputs.large_bytes(),
            agent: started.inputs.agent.clone(),
            is_late: false,
        };
        let Some(call) = self.record_patiently(attempt, &result).await else {
            return Report {
                state: State::OutcomeUnknown,
                sent: None,
                answer: None,
                ..Report::of(started, None)
            };
        };
        if call.state() == State::OutcomeUnknown {
            tracing::warn!(call = %call.id, "the outcome is unknown: {}", result.summary());
        } else if call
            .history
            .last()
            .is_some_and(|last| last.event == CallEvent::Alarm)
        {
            tracing::error!(call = %call.id, "the upstream paid a call that a person had marked as failed");
        } else if matches!(result, SendResult::NotSent(_)) {
            tracing::warn!(call = %call.id, "{}", result.summary());
        }
        match result {
            SendResult::Answered(reply, outcome) if outcome.state == call.state() => {
                Report::of(&call, Some(reply))
            }
            _ => Report::of(&call, None),
        }
    }

    async fn record_patiently(&self, attempt: Attempt, result: &SendResult) -> Option<Arc<Call>> {
        if let Ok(Some(call)) = record(&self.store, &attempt, result.clone()).await {
            return Some(call);
        }
        // The tries go on after the agent has been answered.
        let attempt = Attempt {
            is_late: true,
            ..attempt
        };
        let tries = self
            .tasks
            .spawn(keep_recording(self.store.clone(), attempt, result.clone()));
        tokio::time::timeout(RECORD_PATIENCE, tries)
            .await
            .ok()?
            .ok()?
    }
}

pub(super) async fn send(
    live: &LiveConfig,
    clearance: Clearance,
    slot: Option<Slot>,
    request: &Request,
) -> Exchange {
    let (Some(upstream), Some(slot)) = (live.upstream_of(&clearance.call().inputs), slot) else {
        return Exchange::NotSent("its upstream is gone".into());
    };
    let exchange = upstream.send(clearance, request, &live.superseded).await;
    slot.finish(&exchange);
    exchange
}

/// Redacts all that came back, and reads the outcome from it. The reply is counted against its upstream until the
/// lease is dropped.
pub(super) async fn redact(
    live: &LiveConfig,
    tool: &Arc<Tool>,
    inputs: &Inputs,
    exchange: Exchange,
) -> (SendResult, Option<Lease>) {
    let mut reply = match exchange {
        Exchange::NotSent(why) => {
            return (SendResult::NotSent(live.redactor(tool).text(&why)), None);
        }
        Exchange::Unknown(why) => {
            return (SendResult::Unknown(live.redactor(tool).text(&why)), None);
        }
        Exchange::Answered(reply) => reply,
    };
    let lease = reply.take_lease();
    let effort = reply.effort();
    let result = match live.upstream_of(inputs) {
        Some(upstream) if effort > Effort::Light => {
            let policy = live.policy.clone();
            let tool = tool.clone();
            let inputs = inputs.clone();
            upstream
                .compartment
                .cpu
                .run(effort, move || read_reply(&policy, &tool, &inputs, reply))
                .await
        }
        _ => read_reply(&live.policy, tool, inputs, reply),
    };
    (result, lease)
}

fn read_reply(policy: &Policy, tool: &Tool, inputs: &Inputs, reply: Reply) -> SendResult {
    let outcome = tool.outcome(inputs, reply.status, || reply.private(), Time::now());
    let rules = policy.redaction_of(tool, inputs);
    SendResult::Answered(reply.redact(&rules, &inputs.aliases), outcome)
}

async fn record(
    store: &Store,
    attempt: &Attempt,
    result: SendResult,
) -> Result<Option<Arc<Call>>, StoreError> {
    let Attempt {
        id,
        number,
        is_late,
        ..
    } = *attempt;
    let read_set = ReadSet {
        large_bytes: attempt.call_bytes + result.bytes(),
        agent: attempt.agent.clone(),
        ..ReadSet::call(id)
    };
    store
        .transact(read_set, move |set| {
            set.finish(id, number, result);
            if is_late {
                set.call_back_anyway(id);
            }
            set.call(id).cloned()
        })
        .await
}

async fn keep_recording(store: Store, attempt: Attempt, result: SendResult) -> Option<Arc<Call>> {
    for _ in 0..RECORD_TRIES {
        // The store's writer logs why it fails.
        if let Ok(call) = record(&store, &attempt, result.clone()).await {
            return call;
        }
        tokio::time::sleep(RECORD_PAUSE).await;
    }
    tracing::error!(call = %attempt.id, "could not record how a send ended: {}", result.summary());
    None
}
