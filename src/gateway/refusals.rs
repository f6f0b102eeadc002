//! Requests that are turned away without becoming a call: what the agent is told, and what the log keeps.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use super::{Gateway, RefusedIds, sign_in::agents::Credential};
use crate::{
    domain::{
        audit::{AuditEvent, Details, GATEWAY, Line},
        call::{Call, Code, Fate, Refusal, State},
        redact::Redactor,
        time::Time,
    },
    store::StoreError,
    system::metrics,
};

/// By agent: its `rate_limited` refusals since they were last recorded.
pub(super) type Floods = BTreeMap<String, Flood>;

#[derive(Default)]
pub(super) struct Flood {
    count: u64,
    last_message: String,
}

pub(super) fn key_conflict(original: &Call) -> Refusal {
    let advice = match original.fate() {
        Fate::NotPaid => "Use a new key.",
        _ => "Use a new key only if this is meant as another one, beside it.",
    };
    let fate = match original.inputs.amount {
        Some(_) => original.fate().words().to_owned(),
        None => format!("which is {}", original.state()),
    };
    let message = format!(
        "This idempotency key belongs to a different request: {}, {fate}. This request was not sent. {advice}",
        original.id
    );
    Code::IdempotencyConflict
        .because(message)
        .naming(original.id)
}

pub(super) fn overtaken(original: &Call) -> Refusal {
    let message = format!(
        "It was not renewed, since it would repeat {}, {}.",
        original.id,
        original.fate().words()
    );
    Code::Duplicate.because(message).naming(original.id)
}

pub(super) fn still_counting() -> Refusal {
    Code::Unavailable.because("Earlier calls are still being counted under changed policy. Nothing was sent. Retry with the same key.")
}

pub(super) fn subject_busy(other: &Call) -> Refusal {
    let next = if other.state() == State::OutcomeUnknown {
        "Its outcome is unknown, and must be resolved first"
    } else {
        "Retry with the same key"
    };
    let message = format!(
        "{} is acting on the same subject. This request was not sent. {next}.",
        other.id
    );
    Code::InProgress.because(message).naming(other.id)
}

pub(super) fn kept_changing() -> Refusal {
    Code::Unavailable.because("The facts or limits behind this call kept changing. Nothing was sent. Retry with the same key.")
}

pub(super) fn too_many_holds() -> Refusal {
    Code::RateLimited.because("Too many of this agent's calls are waiting for approval. Nothing was held or sent. Wait for some to be decided.")
}

pub(super) fn not_renewable() -> Refusal {
    Code::WrongState.because("Only an expired call can be renewed, and only once.")
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::Uncertain(_)) {
            let message = "The store failed while it recorded this request. Retry with the same key to learn whether it stands.";
            return Self {
                sent: None,
                ..Code::Unavailable.because(message)
            };
        }
        if let StoreError::TooMuch(why) = error {
            return Code::Unavailable.because(format!(
                "The store will not load so much at once: {why}. This try sent nothing."
            ));
        }
        Code::Unavailable.because("The gateway is stopping, or its store is unavailable. This try sent nothing. Retry with the same key.")
    }
}

impl Gateway {
    /// A refusal stands even if its record cannot be queued. Those that come in floods are only counted.
    pub(super) async fn record_refusal(
        &self,
        agent: &str,
        credential: &Credential,
        ids: Option<RefusedIds>,
        refusal: &Refusal,
        mut details: Details,
    ) {
        if refusal.code == Code::RateLimited {
            let mut floods = self.floods.lock();
            let flood = floods.entry(agent.into()).or_default();
            flood.count += 1;
            flood.last_message.clone_from(&refusal.message);
            return;
        }
        let live = self.live_config();
        let tool = ids.as_ref().map(|ids| &ids.tool);
        let redactor = match tool {
            Some(tool) => live.redactor(tool),
            None => Redactor::basic(&live.secrets),
        };
        let line = Line {
            agent: Some(agent.into()),
            tool: tool.map(|tool| tool.name.clone()),
            code: Some(refusal.code),
            policy: Some(live.policy.hash.clone()),
            ..Line::new(AuditEvent::CallRefused, Time::now(), agent)
        };
        details.insert(0, ("message", redactor.clean(&refusal.message)));
        if let Some(ids) = &ids {
            details.extend(ids.details(&live));
        }
        details.extend(live.subject_details(credential.subject()));
        for (_, detail) in &mut details {
            detail.abridge();
        }
        let record = line.with(details);
        if let Err(error) = self.store.record_soon(record).await {
            tracing::warn!(agent, "a refusal was not recorded: {error}");
        }
    }

    /// Strangers get a count, not a record each, so that they cannot fill the log.
    pub(super) fn count_bad_token(&self) {
        self.bad_tokens.fetch_add(1, Ordering::Relaxed);
    }

    /// Makes one record of each count. If the store fails, the counts are kept for the next time.
    pub(super) async fn record_counts(&self) {
        self.record_bad_tokens().await;
        let floods = std::mem::take(&mut *self.floods.lock());
        let live = self.live_config();
        for (agent, flood) in floods {
            let line = Line {
                agent: Some(agent.clone()),
                code: Some(Code::RateLimited),
                count: Some(flood.count),
                policy: Some(live.policy.hash.clone()),
                ..Line::new(AuditEvent::CallRefused, Time::now(), &agent)
            };
            let message = Redactor::basic(&live.secrets).clean(&flood.last_message);
            if self
                .store
                .record(line.with(vec![("message", message)]))
                .await
                .is_ok()
            {
                metrics::rate_limited(&agent, flood.count);
            } else {
                let mut floods = self.floods.lock();
                let later = floods.entry(agent).or_default();
                later.count += flood.count;
                later.last_message = flood.last_message;
            }
        }
    }

    async fn record_bad_tokens(&self) {
        let count = self.bad_tokens.swap(0, Ordering::Relaxed);
        if count == 0 {
            return;
        }
        let line = Line {
            code: Some(Code::Unauthenticated),
            count: Some(count),
            ..Line::new(AuditEvent::CallRefused, Time::now(), GATEWAY)
        };
        if self.store.record(line.with(Vec::new())).await.is_err() {
            self.bad_tokens.fetch_add(count, Ordering::Relaxed);
        }
    }
}
