//! What a provider really did, from its signed events and from its lists. Packs say where each of them writes what.

mod listing;
mod reading;
pub mod reconcile;
pub(super) mod schedule;
mod signature;

use std::sync::Arc;

pub use signature::Posted;

use crate::{
    domain::call::{Call, CallId, Code, Notice, ProviderStatus, Refusal, State},
    gateway::{Gateway, live_config::LiveConfig, upstream::Upstream},
    policy::admit::ReadSet,
    store::{CallFilter, Store, StoreError},
};

/// How many of a subject's calls are looked at, newest first.
const CALLS_OF_SUBJECT: usize = 200;

impl Gateway {
    /// Checks a provider's post, and applies its events. One about nothing of ours is accepted, and changes nothing.
    pub async fn receive_webhook(
        &self,
        live: &LiveConfig,
        upstream: &Upstream,
        posted: &Posted<'_>,
    ) -> Result<(), Refusal> {
        let received = receive(&self.store, live, upstream, posted).await;
        if received
            .as_ref()
            .is_err_and(|refusal| refusal.code == Code::Unauthenticated)
        {
            self.count_bad_token();
        }
        received
    }
}

async fn receive(
    store: &Store,
    live: &LiveConfig,
    upstream: &Upstream,
    posted: &Posted<'_>,
) -> Result<(), Refusal> {
    let config = &upstream.config;
    let (Some(pack), Some(secret)) = (&config.pack, &config.webhook_secret) else {
        return Ok(());
    };
    let secret = live
        .secret(secret)
        .map_err(|_| Code::Unavailable.because("The webhook's secret is not set yet."))?;
    let (settings, actor) = (&pack.settings, format!("webhook:{}", config.name));
    for event in signature::events(pack, secret, upstream, posted).await? {
        let Some(notice) = reading::notice(&settings.webhooks.events, settings, &event) else {
            continue;
        };
        let calls = match (notice.status, known_call(store, upstream, &notice).await?) {
            (ProviderStatus::Disputed, _) => calls_of_subject(store, upstream, &notice).await?,
            (_, Some(call)) => vec![call],
            // The event may have overtaken the reply that gives its id. That reply may also have been recorded just now.
            _ if awaits_its_id(store, upstream, &notice).await? => {
                return Err(Code::Unavailable
                    .because("A call on this payment is under way. Send the event again."));
            }
            _ => match known_call(store, upstream, &notice).await? {
                None => unnamed_call(store, upstream, &notice)
                    .await?
                    .into_iter()
                    .collect(),
                Some(call) => vec![call],
            },
        };
        for call in calls {
            apply(store, call.id, &notice, &actor).await?;
        }
    }
    Ok(())
}

/// The call that the notice names by the provider's id, or by our key.
async fn known_call(
    store: &Store,
    upstream: &Upstream,
    notice: &Notice,
) -> Result<Option<Arc<Call>>, StoreError> {
    let name = &upstream.config.name;
    match (store.call_named(name, &notice.id).await?, &notice.key) {
        (None, Some(key)) => Ok(store
            .call_named(name, key)
            .await?
            .filter(|call| call.provider_id.is_none())),
        (found, _) => Ok(found),
    }
}

/// A paid call whose reply gave no id. The store finds only calls in doubt by their key.
async fn unnamed_call(
    store: &Store,
    upstream: &Upstream,
    notice: &Notice,
) -> Result<Option<Arc<Call>>, StoreError> {
    if notice.key.is_none() {
        return Ok(None);
    }
    let is_it = |call: &Arc<Call>| {
        call.state() == State::Succeeded
            && call.provider_id.is_none()
            && call.upstream_key == notice.key
    };
    Ok(calls_of_subject(store, upstream, notice)
        .await?
        .into_iter()
        .find(is_it))
}

/// Whether a call that the notice may be about is being sent, or will be again.
async fn awaits_its_id(
    store: &Store,
    upstream: &Upstream,
    notice: &Notice,
) -> Result<bool, StoreError> {
    let mut calls = calls_of_subject(store, upstream, notice).await?;
    for state in [State::Executing, State::OutcomeUnknown]
        .into_iter()
        .filter(|_| notice.subject.is_none())
    {
        let filter = CallFilter {
            state: Some(state),
            oldest_first: true,
            limit: CALLS_OF_SUBJECT,
            ..CallFilter::default()
        };
        let began_before = |call: &Arc<Call>| {
            notice
                .created
                .is_none_or(|made| call.sending.first_at <= Some(made + reconcile::SLACK))
        };
        calls.extend(
            store
                .calls(&filter)
                .await?
                .0
                .into_iter()
                .filter(began_before),
        );
    }
    Ok(calls.iter().any(|call| {
        call.inputs.upstream == upstream.config.name
            && call.state().is_in_flight()
            && call.due_at().is_some()
    }))
}

async fn calls_of_subject(
    store: &Store,
    upstream: &Upstream,
    notice: &Notice,
) -> Result<Vec<Arc<Call>>, StoreError> {
    let Some(subject) = notice.subject.clone() else {
        return Ok(Vec::new());
    };
    let (mut calls, _) = store
        .every_call(&CallFilter {
            subject: Some(subject),
            limit: CALLS_OF_SUBJECT,
            ..CallFilter::default()
        })
        .await?;
    calls.retain(|call| call.inputs.upstream == upstream.config.name && !call.inputs.read);
    Ok(calls)
}

async fn apply(
    store: &Store,
    id: CallId,
    notice: &Notice,
    actor: &str,
) -> Result<bool, StoreError> {
    let (notice, actor) = (notice.clone(), actor.to_owned());
    store
        .transact(ReadSet::call(id), move |set| {
            set.apply_notice(id, &notice, &actor)
        })
        .await
}
