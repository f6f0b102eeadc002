//! What surrounds the path: a call's own task, its wait for a turn, its further tries, and the agent's wait.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::{Instrument, Span, field};

use super::{
    Allowance, Gateway, Incoming, RefusedIds, Report,
    live_config::{LiveConfig, Place},
    new_call::{NewCall, Sender},
    path::Pass,
    refusals,
};
use crate::{
    domain::{
        call::{Call, Code, Refusal, State},
        redact::Redacted,
    },
    policy::admit::{Admission, ReadSet},
    system::{cpu::Effort, metrics},
};

/// How often a write may read its facts again, or wait behind another, before it gives up.
const MAX_PASSES: usize = 64;
/// How long a chain of renewals a retry follows.
pub(super) const MAX_RENEWALS: usize = 64;

/// What became of a request that was not refused.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Handled {
    Done(Report),
    /// It was recorded as held or denied.
    Made(Arc<Call>),
    /// It is a retry of this call, and came with this callback.
    Known(Arc<Call>, Option<String>),
}

impl Gateway {
    /// Runs an agent's request in a task of its own, and records a refusal. `place` is kept until the call's own work
    /// ends, even if the agent has gone.
    pub(super) fn call(
        self: &Arc<Self>,
        live: Arc<LiveConfig>,
        sender: Sender,
        incoming: Incoming,
        place: Place,
    ) -> impl Future<Output = Result<Report, Refusal>> {
        let gateway = self.clone();
        let wait = incoming.wait;
        let span = incoming.span.clone();
        let timeout = incoming
            .candidates
            .first()
            .map_or(Duration::ZERO, |tool| tool.upstream.timeout);
        let allowance = sender.allowance.clone();
        let work = Box::pin(async move {
            let _place = place;
            gateway.parse_and_run(live, sender, incoming).await
        });
        let task = self.tasks.spawn(work.instrument(span));

        async move {
            let failed = |_| Refusal {
                sent: None,
                ..Code::OutcomeUnknown.because(
                    "The gateway failed midway. Retry with the same key to learn the outcome.",
                )
            };
            let (call, callback, replayed) = match task.await.map_err(failed)?? {
                Handled::Done(report) => return Ok(report),
                Handled::Made(call) => (call, None, false),
                Handled::Known(call, callback) => (call, callback, true),
            };
            let report = self.follow(call, callback, wait, timeout, &allowance);
            let report = Box::pin(report).await?;
            Ok(Report { replayed, ..report })
        }
    }

    async fn parse_and_run(
        &self,
        live: Arc<LiveConfig>,
        sender: Sender,
        incoming: Incoming,
    ) -> Result<Handled, Refusal> {
        let began = Instant::now();
        let agent = sender.agent.clone();
        let credential = sender.credential.clone();
        let tool = incoming
            .candidates
            .iter()
            .find(|tool| agent.may_call(&tool.name, &tool.action))
            .cloned();
        let request = incoming.request.clone();
        let reference = incoming.reference.clone();
        let reference = reference.map(|text| credential.hidden_in(text));
        let mut call = match NewCall::parse(live, sender, incoming).await {
            Ok(call) => call,
            Err(refusal) => {
                let tool = if credential.is_inside(&request) {
                    None
                } else {
                    tool
                };
                let ids =
                    tool.map(|tool| RefusedIds::of_request(&tool, &request, reference.as_deref()));
                Box::pin(self.record_refusal(&agent.name, &credential, ids, &refusal, Vec::new()))
                    .await;
                return Err(refusal);
            }
        };
        drop(request);
        Span::current()
            .record("call", field::display(call.id))
            .record("tool", &call.parsed.tool().name);

        let handled = self.run(&mut call).await;
        let tool = call.parsed.tool();
        if let Err(refusal) = &handled {
            let inputs = call.parsed.inputs();
            let ids = RefusedIds::new(tool, inputs.args.as_map(), inputs.reference.as_deref());
            Box::pin(self.record_refusal(&agent.name, &credential, Some(ids), refusal, Vec::new()))
                .await;
        }
        let timer = if tool.read {
            &metrics::READS
        } else {
            &metrics::WRITES
        };
        timer.took(began.elapsed());
        handled
    }

    /// Takes the path, and takes it again while the call only has to wait: for its subject, or for a limit's count.
    /// Each pass is under the files that are in force when it begins.
    pub(super) async fn run(&self, call: &mut NewCall) -> Result<Handled, Refusal> {
        let give_up_at = Instant::now() + call.parsed.tool().upstream.timeout;
        let mut turn = None;
        for _ in 0..MAX_PASSES {
            if call.live.superseded.is_set() {
                Box::pin(call.switch_files(self.live_config())).await?;
            }
            call.check_doubt()?;
            let (admission, subject) = match self.take_path(call).await? {
                Pass::Done(report) => return Ok(Handled::Done(report)),
                Pass::Stopped { admission, subject } => (admission, subject),
            };
            let blocker = match admission {
                Admission::Made(call) => return Ok(Handled::Made(call)),
                Admission::Known(known) => return Ok(Handled::Known(known, call.callback.take())),
                Admission::Conflict(original) => return Err(refusals::key_conflict(&original)),
                Admission::Overtaken(original) => return Err(refusals::overtaken(&original)),
                Admission::TooManyHolds => return Err(refusals::too_many_holds()),
                Admission::NotRenewable => return Err(refusals::not_renewable()),
                Admission::Busy(other) if other.state() != State::Executing => {
                    return Err(refusals::subject_busy(&other));
                }
                Admission::Busy(other) => Some(other),
                Admission::Stale => None,
                Admission::Counting(needed) => {
                    if !Box::pin(self.count_for(needed, give_up_at)).await? {
                        return Err(refusals::still_counting());
                    }
                    None
                }
            };

            // Contenders queue here, so that they do not all read the facts again each time one of them ends.
            if turn.is_none()
                && let Some(subject) = subject
            {
                turn = self
                    .turns
                    .take(call.parsed.inputs().merchant_id(), &subject, give_up_at)
                    .await;
            }
            if let Some(other) = blocker {
                Box::pin(self.wait_behind(&other, give_up_at)).await?;
            }
            if Instant::now() >= give_up_at {
                break;
            }
        }
        Err(refusals::kept_changing())
    }

    /// Waits for another call's send to end. It refuses if that takes too long, or leaves the outcome unknown.
    async fn wait_behind(&self, other: &Call, deadline: Instant) -> Result<(), Refusal> {
        match self
            .store
            .wait_for(other.id, deadline, |call| call.state() != State::Executing)
            .await?
        {
            Some(other) if other.state().is_in_flight() || Instant::now() >= deadline => {
                Err(refusals::subject_busy(&other))
            }
            _ => Ok(()),
        }
    }

    /// Reports on a stored call. A retry asks after the refund, which a renewal may have paid.
    async fn follow(
        &self,
        mut call: Arc<Call>,
        callback: Option<String>,
        wait: Option<Duration>,
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Report, Refusal> {
        for _ in 0..MAX_RENEWALS {
            let Some(id) = call.renewed_as else { break };
            let Some(renewal) = self.store.call(id).await? else {
                break;
            };
            call = renewal;
        }
        let mut callback_dropped = false;
        if let Some(url) = callback {
            call = self.add_callback(call, &url, allowance).await?;
            callback_dropped = !call.callbacks.has(&url);
        }
        // The call stands, so an agent that may not wait for it is told at once where it stands.
        let has_room = allowance.cover_waiting(call.inputs.large_bytes()).is_ok();
        let call = match allowance.pace.waiter() {
            Ok(_waiter) if has_room => self.wait_for_call(call, wait, timeout).await,
            _ => self.wait_for_call(call, None, Duration::ZERO).await,
        };
        let report = self.report_to_agent(&call, allowance).await?;
        Ok(Report {
            callback_dropped: callback_dropped && report.state.is_open(),
            ..report
        })
    }

    /// Has a retry's own URL told too. If the call ends first, the retry's reply tells it.
    async fn add_callback(
        &self,
        call: Arc<Call>,
        url: &str,
        allowance: &Allowance,
    ) -> Result<Arc<Call>, Refusal> {
        let callbacks = &call.callbacks;
        let would_change_nothing =
            callbacks.are_awaited && (callbacks.has(url) || !callbacks.has_room());
        if would_change_nothing || !call.state().is_open() {
            return Ok(call);
        }
        let id = call.id;
        let url = url.to_owned();
        let _place = allowance.pace.at_store().await?;
        let added = self
            .store
            .transact(ReadSet::of(&call), move |set| set.add_callback(id, url))
            .await?;
        Ok(added.unwrap_or(call))
    }

    /// Waits up to `wait` for the call to end, and in any case up to `timeout` for one that is about to be answered.
    pub async fn wait_for_call(
        &self,
        call: Arc<Call>,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> Arc<Call> {
        let began = Instant::now();
        let is_frozen = self.waits_for_unfreezing(&call).await;
        let has_ended = |call: &Call| !call.state().is_open();
        let call = self
            .wait_until(call, began, wait.unwrap_or_default(), has_ended)
            .await;
        let is_at_rest = |call: &Call| !matches!(call.state(), State::Approved | State::Executing);
        let timeout = if is_frozen { Duration::ZERO } else { timeout };
        let call = self.wait_until(call, began, timeout, is_at_rest).await;
        // If the store fails meanwhile, the words that are stored are still true of their time.
        self.as_now(call.clone()).await.unwrap_or(call)
    }

    async fn wait_until(
        &self,
        call: Arc<Call>,
        began: Instant,
        patience: Duration,
        done: fn(&Call) -> bool,
    ) -> Arc<Call> {
        if patience.is_zero() || done(&call) {
            return call;
        }
        match self.store.wait_for(call.id, began + patience, done).await {
            Ok(Some(latest)) => latest,
            // If the store fails meanwhile, what was last known is still true of its time.
            _ => call,
        }
    }

    /// The call as its agent sees it, with its stored result once the agent has room for that.
    pub(super) async fn report_to_agent(
        &self,
        call: &Arc<Call>,
        allowance: &Allowance,
    ) -> Result<Report, Refusal> {
        let report = async {
            let Some(bytes) = self.store.result_bytes(call).await? else {
                return Ok(self.report(call, None).await);
            };
            allowance.make_room_for_reply(bytes).await?;
            let turn = allowance.pace.reader().await?;
            let result = self.store.result(call).await?;
            drop(turn);
            let live = self.live_config();
            let stored = call.clone();
            let redact = move || result.map(|reply| live.redact_again(&stored, reply));
            let result = allowance
                .pace
                .compartment
                .cpu
                .run(Effort::of(4 * bytes), redact)
                .await;
            Ok(self.report(call, result).await)
        };
        report.await.map_err(|refusal: Refusal| Refusal {
            sent: call.sending.sent,
            ..refusal
        })
    }

    pub(super) async fn report(&self, call: &Call, result: Option<Redacted>) -> Report {
        Report {
            frozen: self.waits_for_unfreezing(call).await,
            ..Report::of(call, result)
        }
    }

    async fn waits_for_unfreezing(&self, call: &Call) -> bool {
        call.state() == State::Approved
            && self.store.global().await.is_ok_and(|global| {
                global.is_frozen(&call.inputs, &self.live_config().policy.identities)
            })
    }
}
