//! Stored requests that take the path again: an approved call, a resend, and a renewal.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Gateway,
    live_config::LiveConfig,
    new_call::NewCall,
    refusals,
    run::{Handled, MAX_RENEWALS},
    upstream::{Party, Purpose},
};
use crate::{
    domain::call::{Call, CallId, Cause, Code, Effect, Refusal, Request, State},
    policy::{
        Judged, ParsedCall, RuleVerdict, Unjudged,
        admit::{Actor, Next, NotStarted, ReadSet, Recheck, Renewal, SendTerms},
    },
    store::{Due, StoreError},
    system::faults,
};

/// How often the facts are read again before an approved call is postponed.
const MAX_CHECKS: usize = 8;
/// How long it waits for stored calls to be counted.
const COUNT_PATIENCE: Duration = Duration::from_secs(30);

/// How one try at sending a stored call went.
enum Resumed {
    /// It was sent, or the store has put it where it belongs.
    Done,
    CheckAgain,
    /// A fact, its tool or its upstream is missing or busy just now. The sentence says which, for people.
    Later(String),
}

impl Gateway {
    /// Expires a call or gives up on its send, since its deadline has passed. Loading it does that.
    pub(super) async fn apply_deadline(&self, due: &Due) -> Result<(), StoreError> {
        let id = due.id;
        let read_set = ReadSet {
            large_bytes: due.bytes,
            ..ReadSet::call(id)
        };
        self.store
            .transact(read_set, move |set| set.mend_unless_changed(id))
            .await
    }

    /// Starts a call from the queue, or sends it again.
    pub(super) async fn send_queued(&self, id: CallId) -> Result<(), StoreError> {
        let Some(seen) = self.store.call(id).await? else {
            return Ok(());
        };
        let mut why = "Its facts kept changing while it was being checked.".to_owned();
        for _ in 0..MAX_CHECKS {
            let read_set = ReadSet::readiness(&seen, &self.store.vault().tagger);
            let seen = seen.clone();
            let ready = self
                .store
                .transact(read_set, move |set| set.ready(&seen))
                .await?;
            let Some((call, version)) = ready else {
                return Ok(());
            };
            let live = self.live_config();
            let request = self.stored_request(&call).await?;
            let resumed = if call.state() == State::Approved {
                self.start_approved(&live, &call, request, version).await?
            } else {
                self.resend(&live, &call, request).await?
            };
            match resumed {
                Resumed::Done => return Ok(()),
                Resumed::CheckAgain => {}
                Resumed::Later(because) => {
                    why = because;
                    break;
                }
            }
        }
        self.store
            .transact(ReadSet::of(&seen), move |set| set.postpone(id, Some(why)))
            .await
    }

    /// A damaged request counts as a missing one, which denies the call.
    async fn stored_request(&self, call: &Call) -> Result<Option<Request>, StoreError> {
        match self.store.request(call).await {
            Err(error @ StoreError::Damaged(_)) => {
                tracing::error!(call = %call.id, "{error}");
                Ok(None)
            }
            request => request,
        }
    }

    /// Judges an approved call by today's facts and policy, and sends it if it passes. `version` is the store's, from
    /// before any fact was read.
    async fn start_approved(
        &self,
        live: &Arc<LiveConfig>,
        call: &Arc<Call>,
        request: Option<Request>,
        version: i64,
    ) -> Result<Resumed, StoreError> {
        let mut parsed = live.parse_stored(call, request).await;
        // While the files are refused or in doubt, a rename cannot be told from a removal.
        let is_unclear = match &parsed {
            Ok(parsed) => live
                .policy
                .succession
                .doubts
                .contains_key(&parsed.tool().name),
            Err(_) => live.error.is_some(),
        };
        if is_unclear {
            return Ok(Resumed::Later("The changed policy files were refused, or leave its tool in doubt. An admin must mend them.".into()));
        }
        let judged = match &mut parsed {
            Ok(parsed) => {
                parsed.keep_arrival_of(&call.inputs);
                match self.judge(live, parsed, true).await {
                    Ok(judged) => judged,
                    Err(Unjudged::FactUnavailable { fact }) => {
                        return Ok(Resumed::Later(format!(
                            "The fact `{fact}` cannot be read just now, and it must be checked before sending."
                        )));
                    }
                    Err(Unjudged::Refused(_)) => {
                        return Ok(Resumed::Later("Its facts cannot be checked just now: their source is busy, paused or refuses the key.".into()));
                    }
                    Err(Unjudged::Invalid { why, inputs }) => {
                        let cause =
                            Cause::denial("amount", format!("It is no longer valid: {why}."), None);
                        Judged::denial(*inputs, parsed.tool().refuse(cause, Code::Denied))
                    }
                }
            }
            Err(cause) => {
                let verdict =
                    RuleVerdict::denial(cause.clone(), Code::Denied, None, &live.policy.hash);
                Judged::denial(call.inputs.without_details(), verdict)
            }
        };
        faults::step("approved.judged");
        let mut slot = None;
        if judged.verdict.effect != Effect::Deny
            && let Some(upstream) = live.upstream_of(&judged.inputs)
        {
            let purpose = if call.inputs.read {
                Purpose::Read
            } else {
                Purpose::Write
            };
            match upstream.slot(Party::Backlog, purpose).await {
                Ok(granted) => slot = Some(granted),
                Err(busy) => {
                    return Ok(Resumed::Later(format!(
                        "The upstream `{}` {busy}.",
                        upstream.config.name
                    )));
                }
            }
        }
        if live.superseded.is_set() {
            return Ok(Resumed::CheckAgain);
        }

        let parsed = parsed.ok();
        let check = recheck(live, call, parsed.as_ref(), judged, version);
        // Roles are those of this moment, not of when the facts began to be read.
        let signers = self.live_config();
        match (
            self.clear(self.store.start_approved(check, signers))
                .await?,
            parsed,
        ) {
            (Next::Send(clearance), Some(parsed)) => {
                self.send_and_record(live, parsed.tool(), clearance, slot, parsed.request())
                    .await;
                Ok(Resumed::Done)
            }
            (Next::Stop(NotStarted::CheckAgain), _) => Ok(Resumed::CheckAgain),
            (Next::Stop(NotStarted::Counting(needed)), _) => {
                drop(slot);
                let is_counted = self
                    .count_for(needed, Instant::now() + COUNT_PATIENCE)
                    .await?;
                Ok(if is_counted {
                    Resumed::CheckAgain
                } else {
                    Resumed::Later(
                        "Earlier calls are being counted for a limit that has changed.".into(),
                    )
                })
            }
            // A call that could not be parsed was denied, so it has no clearance.
            (Next::Stop(NotStarted::Done), _) | (Next::Send(_), None) => Ok(Resumed::Done),
        }
    }

    async fn resend(
        &self,
        live: &LiveConfig,
        call: &Call,
        request: Option<Request>,
    ) -> Result<Resumed, StoreError> {
        let tool = live.policy.tool_of(&call.inputs);
        let upstream = live.upstream_of(&call.inputs);
        let (Some(request), Some(tool), Some(upstream)) = (request, tool, upstream) else {
            return Ok(Resumed::Later(
                "Its request, tool or upstream is gone.".into(),
            ));
        };
        let Ok(slot) = upstream.slot(Party::Backlog, Purpose::Resend).await else {
            return Ok(Resumed::Later("Its upstream is busy or paused.".into()));
        };
        let terms = upstream.terms(&request.method, &call.inputs);
        if let Next::Send(clearance) = self.clear(self.store.start_resend(call, terms)).await? {
            self.send_and_record(live, tool, clearance, Some(slot), &request)
                .await;
        }
        Ok(Resumed::Done)
    }

    /// Makes a new call from an expired one, judged afresh. Returns its id.
    pub(super) async fn renew(
        self: &Arc<Self>,
        old: Arc<Call>,
        by: Actor,
    ) -> Result<CallId, Refusal> {
        if !old.is_renewable() {
            return Err(refusals::not_renewable());
        }
        // It would be denied, and a call is renewed only once.
        let live = self.live_config();
        if self
            .store
            .global()
            .await?
            .is_frozen(&old.inputs, &live.policy.identities)
        {
            return Err(Code::WrongState.because(format!(
                "{} is under a freeze. Lift that, then renew it.",
                old.id
            )));
        }
        let parsed = live
            .parse_stored(&old, self.stored_request(&old).await?)
            .await
            .map_err(|cause| {
                let reason = cause.reason.as_deref().unwrap_or_default();
                Code::WrongState.because(format!("{} cannot be renewed. {reason}", old.id))
            })?;

        let of = self.with_first_request_time(old).await?;
        let mut call = NewCall::renewing(live, parsed, Renewal { of, by });
        let gateway = self.clone();
        let task = self
            .tasks
            .spawn(async move { gateway.run(&mut call).await });
        let failed_midway = |_| {
            Code::Unavailable
                .because("The renewal failed midway. Look at the call before you try again.")
        };
        match task.await.map_err(failed_midway)?? {
            Handled::Known(call, _) => {
                let message = format!("The agent has already asked again, as {}.", call.id);
                Err(Code::Duplicate.because(message).naming(call.id))
            }
            Handled::Made(call) => Ok(call.id),
            Handled::Done(report) => Ok(report.id),
        }
    }

    /// A renewal of format 1 does not say when the agent asked, so that is taken from the calls before it.
    async fn with_first_request_time(&self, mut call: Arc<Call>) -> Result<Arc<Call>, StoreError> {
        let mut earliest = call.clone();
        for _ in 0..MAX_RENEWALS {
            let (None, Some(id)) = (earliest.first_asked_at, earliest.renews) else {
                break;
            };
            let Some(earlier) = self.store.call(id).await? else {
                break;
            };
            earliest = earlier;
        }
        Arc::make_mut(&mut call).first_asked_at = Some(earliest.asked_at());
        Ok(call)
    }
}

/// `parsed` is `None` for a call that today's files cannot read, which is denied.
pub(super) fn recheck(
    live: &LiveConfig,
    call: &Arc<Call>,
    parsed: Option<&ParsedCall>,
    judged: Judged,
    version: i64,
) -> Recheck {
    let mut terms = SendTerms::default();
    let mut facts_version = None;
    if let Some(parsed) = parsed {
        if let Some(upstream) = live.upstreams.get(&parsed.tool().upstream.name) {
            terms = upstream.terms(&parsed.request().method, &judged.inputs);
        }
        if parsed.tool().has_facts() {
            facts_version = Some(version);
        }
    }
    Recheck {
        call: call.clone(),
        salt: rand::random(),
        policy: live.policy.clone(),
        facts_version,
        terms,
        details: live.details(&judged.inputs),
        today: judged.inputs,
        verdict: judged.verdict,
    }
}
