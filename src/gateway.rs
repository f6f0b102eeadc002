//! The one path that every call takes:
//! identify, read arguments, known key, facts, decide, admit, clearance, send, redact, record, reply.

pub mod control;
pub mod facts;
pub mod jobs;
pub mod live_config;
mod parsed_call;
mod report;
mod resume;
mod send;
pub mod sign_in;
mod turns;
pub mod upstream;
mod view;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

pub use report::{Failure, Report};
pub use view::PersonView;

use self::{live_config::LiveConfig, parsed_call::ParsedCall, turns::Turns};
use crate::{
    domain::{
        audit::{GATEWAY, Line},
        call::{Call, Cause, Code, Effect, Refusal, Request, State},
        redact::Redactor,
    },
    policy::{
        Stop, Tool,
        admit::{Admission, Precheck, RetryTags},
        config::Agent,
    },
    store::{Store, StoreError},
    system::{clock, faults, metrics},
};

/// How often a write may read its facts again, or wait behind another, before it gives up.
const MAX_TRIES: usize = 64;

pub struct Gateway {
    pub store: Store,
    live: Arc<ArcSwap<LiveConfig>>,
    /// Calls run here, so that an agent that hangs up cannot cut a payment off from its record.
    pub tasks: TaskTracker,
    turns: Turns,
    bad_tokens: AtomicU64,
    /// Where this process serves people, for when `public_url` is not set.
    own_url: String,
}

/// What a door hands over.
pub struct Incoming {
    pub agent: Arc<Agent>,
    /// The tools on the request's route.
    pub candidates: Vec<Arc<Tool>>,
    /// Set by a door at which the agent named the tool.
    pub named: Option<String>,
    pub request: Request,
    pub key: Option<String>,
    pub user_token: Option<String>,
    pub reference: Option<String>,
    pub evidence: Option<String>,
    pub wait: Option<Duration>,
    pub span: tracing::Span,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Handled {
    Done(Report),
    /// It is held, or is a retry of a call that exists. The caller may wait on it.
    Stands {
        call: Arc<Call>,
        known: bool,
    },
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Uncertain(_) => Self {
                sent: None,
                ..Code::Unavailable.because("The store failed while it recorded this request. Retry with the same key to learn whether it stands.")
            },
            _ => Code::Unavailable.because("The gateway is stopping, or its store is unavailable. This try sent nothing. Retry with the same key."),
        }
    }
}

impl Gateway {
    pub fn new(store: Store, live: Arc<ArcSwap<LiveConfig>>, own_url: String) -> Arc<Self> {
        Arc::new(Self {
            own_url,
            store,
            live,
            tasks: TaskTracker::new(),
            turns: Turns::default(),
            bad_tokens: AtomicU64::new(0),
        })
    }

    pub fn public_url(&self) -> String {
        self.live
            .load()
            .config
            .public_url
            .as_ref()
            .unwrap_or(&self.own_url)
            .clone()
    }

    pub fn live_config(&self) -> Arc<LiveConfig> {
        self.live.load_full()
    }

    /// `guard` is kept until the call's own work ends, even if the agent has gone.
    pub fn call(
        self: &Arc<Self>,
        live: Arc<LiveConfig>,
        incoming: Incoming,
        guard: impl Send + 'static,
    ) -> impl Future<Output = Result<Report, Refusal>> {
        let (gateway, wait, span) = (self.clone(), incoming.wait, incoming.span.clone());
        let timeout = incoming
            .candidates
            .first()
            .map_or(Duration::ZERO, |tool| tool.upstream.timeout);
        let work = Box::pin(async move {
            let (agent, _guard, began) = (incoming.agent.clone(), guard, Instant::now());
            let asked = ParsedCall::read(live, incoming).await;
            let handled = match &asked {
                Ok(asked) => {
                    tracing::Span::current()
                        .record("call", tracing::field::display(asked.id))
                        .record("tool", &asked.tool.name);
                    gateway.handle(asked).await
                }
                Err(refusal) => Err(refusal.clone()),
            };
            let tool = asked.as_ref().ok().map(|asked| &*asked.tool);
            if let Err(refusal) = &handled {
                Box::pin(gateway.record_refusal(&agent.name, tool, refusal)).await;
            }
            tool.inspect(|tool| {
                (if tool.read {
                    &metrics::READS
                } else {
                    &metrics::WRITES
                })
                .took(began.elapsed())
            });
            handled
        });
        self.finish(
            self.tasks
                .spawn(tracing::Instrument::instrument(work, span)),
            wait,
            timeout,
        )
    }

    async fn finish(
        &self,
        task: tokio::task::JoinHandle<Result<Handled, Refusal>>,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> Result<Report, Refusal> {
        let lost = |_| Refusal {
            sent: None,
            ..Code::OutcomeUnknown
                .because("The gateway failed midway. Retry with the same key to learn the outcome.")
        };
        match task.await.map_err(lost)?? {
            Handled::Done(report) => Ok(report),
            Handled::Stands { mut call, known } => {
                Box::pin(async move {
                    // A retry asks after the refund, which a renewal may have paid.
                    for _ in 0..MAX_TRIES {
                        let Some(id) = call.renewed_as else { break };
                        call = self.store.call(id).await?.unwrap_or(call);
                    }
                    let call = self.wait_for_call(call, wait, timeout).await;
                    Ok(Report {
                        replayed: known,
                        ..self.report(&call).await?
                    })
                })
                .await
            }
        }
    }

    async fn handle(self: &Arc<Self>, asked: &ParsedCall) -> Result<Handled, Refusal> {
        let (tool, tagger) = (&asked.tool, &self.store.vault().tagger);
        let give_up_at = Instant::now() + tool.upstream.timeout;
        let retry_tags = || {
            RetryTags::new(
                tagger,
                &asked.inputs,
                &asked.request,
                asked.key.as_deref(),
                tool.allows_repeats(),
            )
        };
        let mut turn = None;
        for _ in 0..MAX_TRIES {
            // A retry is answered from the record, without waiting for facts.
            let (mut barred, mut facts_version) =
                (asked.barred.clone().map(|stop| (stop, Code::Denied)), None);
            if tool.has_facts() && !tool.read {
                match Box::pin(self.precheck(asked, retry_tags())).await? {
                    Precheck::Retry(admission) => return conclude(admission),
                    Precheck::Frozen => {
                        barred = Some((Stop::Denied(Cause::frozen()), Code::Frozen))
                    }
                    Precheck::Proceed { version } => facts_version = Some(version),
                }
            }

            let now = clock::now();
            let (inputs, derived) = match barred {
                Some(barred) => (asked.inputs.clone(), Err(barred)),
                None => {
                    let (inputs, derived) =
                        facts::derive(&asked.live, tool, asked.inputs.clone(), now).await;
                    (inputs, derived.map_err(|stop| (stop, Code::Denied)))
                }
            };
            let verdict = match derived {
                Ok(()) => tool.decide(&inputs, now, tagger),
                Err((Stop::Denied(cause), code)) => tool.refuse(cause, code),
                // The facts may have failed because this very request was paid meanwhile.
                Err((stop, _)) if !tool.read => {
                    match Box::pin(self.precheck(asked, retry_tags())).await? {
                        Precheck::Retry(admission) => return conclude(admission),
                        _ => return Err(stop.into()),
                    }
                }
                Err((stop, _)) => return Err(stop.into()),
            };
            let needs_store = verdict.effect == Effect::Hold
                || (verdict.effect == Effect::Allow && !verdict.limits.is_empty());
            if tool.read && !needs_store && asked.renewal.is_none() {
                return self.read(asked, inputs, verdict).await.map(Handled::Done);
            }

            faults::step("call.judged");
            let subject = inputs.subject.clone();
            let arrival = Box::new(asked.arrival(retry_tags(), inputs, verdict, facts_version)?);
            let place = asked.place_at_store().await?;
            let (admission, clearance) =
                Box::pin(self.clear(arrival.read_set(tagger), |set| set.arrive(*arrival))).await?;
            drop(place);
            if let Some(clearance) = clearance {
                return Ok(Handled::Done(
                    Box::pin(self.send(&asked.live, tool, clearance, &asked.request)).await,
                ));
            }
            let blocker = match admission {
                Admission::Busy(other) if other.state == State::Executing => Some(other),
                Admission::Stale | Admission::Counting => None,
                admission => return conclude(admission),
            };

            // Contenders queue here, so that they do not all read the facts again each time one of them ends.
            if let (None, Some(subject)) = (&turn, subject) {
                turn = self
                    .turns
                    .take(&tool.upstream.name, &subject, give_up_at)
                    .await;
            }
            if let Some(other) = blocker {
                let ended = Box::pin(
                    self.store
                        .wait_for(other.id, give_up_at, |call| call.state != State::Executing),
                )
                .await?;
                if let Some(other) =
                    ended.filter(|call| call.state.is_in_flight() || Instant::now() >= give_up_at)
                {
                    return conclude(Admission::Busy(other));
                }
            }
            if Instant::now() >= give_up_at {
                break;
            }
        }
        conclude(Admission::Stale)
    }

    async fn precheck(
        &self,
        asked: &ParsedCall,
        retry_tags: RetryTags,
    ) -> Result<Precheck, Refusal> {
        let (inputs, _place) = (
            asked.inputs.without_details(),
            asked.place_at_store().await?,
        );
        Ok(self
            .store
            .transact(retry_tags.read_set(), move |set| {
                set.precheck(retry_tags, &inputs)
            })
            .await?)
    }

    /// Waits as the agent asked, and in any case for a call that is about to be answered.
    pub async fn wait_for_call(
        &self,
        mut call: Arc<Call>,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> Arc<Call> {
        type Done = fn(&Call) -> bool;
        let phases: [(Duration, Done); 2] = [
            (wait.unwrap_or_default(), |call| !call.state.is_open()),
            (timeout, |call| {
                !matches!(call.state, State::Approved | State::Executing)
            }),
        ];
        let (began, is_frozen) = (Instant::now(), self.waits_for_unfreezing(&call).await);
        for (patience, done) in phases.into_iter().take(if is_frozen { 1 } else { 2 }) {
            if !patience.is_zero() && !done(&call) {
                // If the store fails meanwhile, what was last known is still true of its time.
                call = self
                    .store
                    .wait_for(call.id, began + patience, done)
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or(call);
            }
        }
        call
    }

    pub async fn report(&self, call: &Call) -> Result<Report, Refusal> {
        let result = self.store.result(call).await.map_err(|error| Refusal {
            sent: call.sending.sent,
            ..error.into()
        })?;
        Ok(Report {
            frozen: self.waits_for_unfreezing(call).await,
            ..Report::of(call, result)
        })
    }

    async fn waits_for_unfreezing(&self, call: &Call) -> bool {
        call.state == State::Approved
            && self
                .store
                .global()
                .await
                .is_ok_and(|global| global.is_frozen(&call.inputs))
    }

    /// A refusal stands even if its record cannot be queued.
    pub async fn record_refusal(&self, agent: &str, tool: Option<&Tool>, refusal: &Refusal) {
        let live = self.live_config();
        let redactor = tool.map_or_else(
            || Redactor::basic(&live.secrets),
            |tool| live.redactor(tool),
        );
        let line = Line {
            agent: Some(agent.into()),
            tool: tool.map(|tool| tool.name.clone()),
            code: Some(refusal.code),
            policy: Some(live.policy.hash.clone()),
            ..Line::new("call.refused", clock::now(), agent)
        };
        if let Ok(slot) = self.store.record_slot().await {
            slot.write(line.with(vec![("message", redactor.clean(&refusal.message))]))
                .await
                .ok();
        }
    }

    /// Strangers get a count, not a record each, so that they cannot fill the log.
    pub fn count_bad_token(&self) {
        self.bad_tokens.fetch_add(1, Ordering::Relaxed);
    }

    pub async fn record_bad_tokens(&self) {
        let count = self.bad_tokens.swap(0, Ordering::Relaxed);
        let line = Line {
            code: Some(Code::Unauthenticated),
            count: Some(count),
            ..Line::new("call.refused", clock::now(), GATEWAY)
        };
        if count > 0 && self.store.record(line.with(Vec::new())).await.is_err() {
            self.bad_tokens.fetch_add(count, Ordering::Relaxed);
        }
    }
}

fn conclude(admission: Admission) -> Result<Handled, Refusal> {
    Err(match admission {
        Admission::Made(call) => return Ok(Handled::Stands { call, known: false }),
        Admission::Known(call) => return Ok(Handled::Stands { call, known: true }),
        Admission::Conflict(original) => Code::IdempotencyConflict
            .because(format!("This idempotency key belongs to {original}, which is a different request. Nothing was sent. Use a new key."))
            .naming(original),
        Admission::Busy(other) => {
            let next = if other.state == State::OutcomeUnknown { "Its outcome is unknown, and must be resolved first" } else { "Retry with the same key" };
            Code::InProgress.because(format!("{} is acting on the same subject. This request was not sent. {next}.", other.id)).naming(other.id)
        }
        Admission::Stale | Admission::Counting => {
            Code::Unavailable.because("The facts or limits behind this call kept changing. Nothing was sent. Retry with the same key.")
        }
        Admission::TooManyHolds => Code::RateLimited
            .because("Too many of this agent's calls are waiting for approval. Nothing was held or sent. Wait for some to be decided."),
        Admission::NotRenewable => Code::WrongState.because("Only an expired call can be renewed, and only once."),
    })
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Invalid(why) => crate::domain::wire::WireError::Invalid(why).into(),
            Stop::Denied(cause) => Code::Denied.because(cause.reason.clone().unwrap_or_default()),
            Stop::Unavailable { fact } => Code::Unavailable.because(format!(
                "The fact `{fact}` could not be read. Nothing was sent. Retry with the same key."
            )),
        }
    }
}
