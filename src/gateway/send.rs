//! The end of the path: send, redact, record.

use std::{sync::Arc, time::Duration};

use super::{
    Gateway, Report,
    parsed_call::{ParsedCall, details},
};
use crate::{
    domain::{
        audit::Line,
        call::{Call, CallId, Effect, Inputs, Refusal, Request, State},
    },
    gateway::{live_config::LiveConfig, upstream::Exchange},
    policy::{
        RuleVerdict, Tool,
        admit::{ReadSet, SendResult, WorkingSet},
    },
    store::{Clearance, Store, StoreError, Uncleared},
    system::clock,
};

/// An answer that cannot be recorded is kept and tried this often, this far apart. After that it stays unknown.
const RECORD_TRIES: usize = 2400;
const RECORD_PAUSE: Duration = Duration::from_millis(250);
/// How long the agent waits for those tries.
const RECORD_PATIENCE: Duration = Duration::from_secs(2);

impl Gateway {
    /// Runs a decision that may start a send.
    #[tracing::instrument(target = "traces", name = "admit", skip_all)]
    pub(super) async fn clear<T: Send + 'static>(
        &self,
        read_set: ReadSet,
        decide: impl FnOnce(&mut WorkingSet) -> T + Send + 'static,
    ) -> Result<(T, Option<Clearance>), StoreError> {
        // A stop waits as long as one send can take, so a later one could be cut off from its record.
        if self.tasks.is_closed() {
            return Err(StoreError::Unavailable("this process is stopping".into()));
        }
        self.store
            .clear(read_set, decide)
            .await
            .map_err(|Uncleared { error, attempt }| {
                // The store may show it as started. Only this process knows that it never was.
                if let Some((id, attempt)) = attempt {
                    let result = SendResult::NotSent("the store did not confirm the start".into());
                    self.tasks
                        .spawn(keep_recording(self.store.clone(), id, attempt, result));
                }
                error
            })
    }

    pub(super) async fn send(
        &self,
        live: &LiveConfig,
        tool: &Arc<Tool>,
        clearance: Clearance,
        request: &Request,
    ) -> Report {
        let started = clearance.call().clone();
        let (id, attempt) = (started.id, started.sending.attempt);
        let exchange = match live.upstreams.get(&started.inputs.upstream) {
            Some(upstream) => upstream.send(clearance, request).await,
            None => Exchange::NotSent("its upstream is gone".into()),
        };
        let result = redact(live, tool, &started.inputs, exchange).await;

        let mut recorded = record(&self.store, id, attempt, result.clone())
            .await
            .ok()
            .flatten();
        if recorded.is_none() {
            let retries = self.tasks.spawn(keep_recording(
                self.store.clone(),
                id,
                attempt,
                result.clone(),
            ));
            recorded = tokio::time::timeout(RECORD_PATIENCE, retries)
                .await
                .ok()
                .and_then(Result::ok)
                .flatten();
        }
        let Some(call) = recorded else {
            return Report {
                state: State::OutcomeUnknown,
                sent: None,
                answer: None,
                ..Report::of(&started, None)
            };
        };
        if call.state == State::OutcomeUnknown {
            tracing::warn!(call = %id, "the outcome is unknown: {}", result.summary());
        } else if call
            .history
            .last()
            .is_some_and(|event| event.event == "alarm")
        {
            tracing::error!(call = %id, "the upstream paid a call that a person had marked as failed");
        } else if matches!(result, SendResult::NotSent(_)) {
            tracing::warn!(call = %id, "{}", result.summary());
        }
        match result {
            SendResult::Answered(reply, outcome) if outcome.state == call.state => {
                Report::of(&call, Some(reply))
            }
            _ => Report::of(&call, None),
        }
    }

    /// A read that is neither held nor limited. It touches the store only to add its record.
    pub(super) async fn read(
        &self,
        asked: &ParsedCall,
        inputs: Inputs,
        verdict: RuleVerdict,
    ) -> Result<Report, Refusal> {
        let slot = self.store.record_slot().await?;
        let redactor = asked.live.redactor(&asked.tool);
        let mut details = details(redactor, &inputs, &verdict);
        let (state, sent, result) = if verdict.effect == Effect::Allow {
            let exchange = asked.upstream()?.read(&asked.request).await;
            let result = redact(&asked.live, &asked.tool, &inputs, exchange).await;
            // What agents read is often personal, so its record names it by hash.
            details.extend(result.details(0));
            match result {
                SendResult::Answered(reply, outcome) => (outcome.state, Some(true), Some(reply)),
                failure => {
                    tracing::warn!(call = %asked.id, "a read failed: {}", failure.summary());
                    (
                        State::Failed,
                        matches!(failure, SendResult::NotSent(_)).then_some(false),
                        None,
                    )
                }
            }
        } else {
            (State::Denied, Some(false), None)
        };
        let report = Report::of_read(asked.id, &inputs, &verdict, state, sent, result);
        let line = Line {
            call: Some(asked.id),
            step: Some(1),
            rules: verdict
                .causes
                .iter()
                .map(|cause| cause.name.clone())
                .collect(),
            shadow: verdict.shadow,
            policy: Some(verdict.policy),
            code: report.code,
            status: report.result.as_ref().map(|reply| reply.status()),
            ..Line::new(format!("call.{state}"), clock::now(), &inputs.agent).about(&inputs)
        };
        slot.write(line.with(details)).await?;
        Ok(report)
    }
}

async fn redact(
    live: &LiveConfig,
    tool: &Arc<Tool>,
    inputs: &Inputs,
    exchange: Exchange,
) -> SendResult {
    let answered = |tool: &Tool, inputs: &Inputs, reply: crate::gateway::upstream::Reply| {
        // Policy may redact the very field that says whether money moved.
        let whole = tool.reads_outcome().then(|| reply.barely_redacted());
        let reply = reply.redact(&tool.redaction);
        let outcome = tool.outcome(inputs, whole.as_ref().unwrap_or(&reply), clock::now());
        SendResult::Answered(reply, outcome)
    };
    match exchange {
        Exchange::NotSent(why) => SendResult::NotSent(live.redactor(tool).text(&why)),
        Exchange::Unknown(why) => SendResult::Unknown(live.redactor(tool).text(&why)),
        Exchange::Answered(reply) if reply.is_large() => {
            let (tool, inputs) = (tool.clone(), inputs.clone());
            let work = tokio::task::spawn_blocking(move || answered(&tool, &inputs, reply));
            work.await
                .unwrap_or_else(|_| SendResult::Unknown("the answer could not be redacted".into()))
        }
        Exchange::Answered(reply) => answered(tool, inputs, reply),
    }
}

async fn record(
    store: &Store,
    id: CallId,
    attempt: u64,
    result: SendResult,
) -> Result<Option<Arc<Call>>, StoreError> {
    store
        .transact(ReadSet::call(id), move |set| {
            set.finish(id, attempt, result);
            set.call(id).cloned()
        })
        .await
}

async fn keep_recording(
    store: Store,
    id: CallId,
    attempt: u64,
    result: SendResult,
) -> Option<Arc<Call>> {
    for _ in 0..RECORD_TRIES {
        if let Ok(call) = record(&store, id, attempt, result.clone()).await {
            return call;
        }
        tokio::time::sleep(RECORD_PAUSE).await;
    }
    tracing::error!(call = %id, "could not record how a send ended: {}", result.summary());
    None
}
