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
    policy::{Identities, admit::ReadSet},
    store::{CallFilter, Store, StoreError},
};

/// How many of a subject's calls are looked at, newest first.
const CALLS_OF_SUBJECT: usize = 200;

/// An account at a provider, which upstreams of several names may reach or have reached.
struct Merchant<'a> {
    identities: &'a Identities,
    upstream_id: &'a str,
}

impl<'a> Merchant<'a> {
    fn of(live: &'a LiveConfig, upstream: &'a Upstream) -> Self {
        let identities = &live.policy.identities;
        Self {
            identities,
            upstream_id: identities.upstreams.id(&upstream.config.name),
        }
    }

    fn got(&self, call: &Call) -> bool {
        self.identities.reaches(&call.inputs, self.upstream_id)
    }

    async fn call_named(&self, store: &Store, name: &str) -> Result<Option<Arc<Call>>, StoreError> {
        for upstream_id in self.identities.merchant_ids(self.upstream_id) {
            if let Some(call) = store.call_named(upstream_id, name).await? {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }
}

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
    let settings = &pack.settings;
    let actor = format!("webhook:{}", config.name);
    for event in signature::events(pack, secret, upstream, posted).await? {
        let Some(notice) = reading::notice(&settings.webhooks.events, settings, &event) else {
            continue;
        };
        for call in calls_concerned(store, &Merchant::of(live, upstream), &notice).await? {
            apply(store, call.id, &notice, &actor).await?;
        }
    }
    Ok(())
}

/// The calls that a notice is about. It refuses if that cannot be known yet, so that the provider posts it again.
async fn calls_concerned(
    store: &Store,
    merchant: &Merchant<'_>,
    notice: &Notice,
) -> Result<Vec<Arc<Call>>, Refusal> {
    let known = known_call(store, merchant, notice).await?;
    if notice.status == ProviderStatus::Disputed {
        return Ok(calls_of_subject(store, merchant, notice).await?);
    }
    if let Some(call) = known {
        return Ok(vec![call]);
    }
    // The event may have overtaken the reply that gives its id.
    if awaits_its_id(store, merchant, notice).await? {
        return Err(
            Code::Unavailable.because("A call on this payment is under way. Send the event again.")
        );
    }
    // That reply may also have been recorded since the first look.
    if let Some(call) = known_call(store, merchant, notice).await? {
        return Ok(vec![call]);
    }
    Ok(unnamed_call(store, merchant, notice)
        .await?
        .into_iter()
        .collect())
}

/// The call that the notice names by the provider's id, or by our key.
async fn known_call(
    store: &Store,
    merchant: &Merchant<'_>,
    notice: &Notice,
) -> Result<Option<Arc<Call>>, StoreError> {
    if let Some(call) = merchant.call_named(store, &notice.id).await? {
        return Ok(Some(call));
    }
    let Some(key) = &notice.key else {
        return Ok(None);
    };
    let call = merchant.call_named(store, key).await?;
    Ok(call.filter(|call| call.provider_id.is_none()))
}

/// A paid call whose reply gave no id. The store finds only calls in doubt by their key.
async fn unnamed_call(
    store: &Store,
    merchant: &Merchant<'_>,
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
    Ok(calls_of_subject(store, merchant, notice)
        .await?
        .into_iter()
        .find(is_it))
}

/// Whether a call that the notice may be about is being sent, or will be again.
async fn awaits_its_id(
    store: &Store,
    merchant: &Merchant<'_>,
    notice: &Notice,
) -> Result<bool, StoreError> {
    let mut calls = calls_of_subject(store, merchant, notice).await?;
    if notice.subject.is_none() {
        calls.extend(calls_in_doubt(store, notice).await?);
    }
    let is_being_sent = |call: &Call| match call.state() {
        State::Executing => true,
        State::OutcomeUnknown => call.ready_at().is_some(),
        _ => false,
    };
    Ok(calls
        .iter()
        .any(|call| merchant.got(call) && is_being_sent(call)))
}

/// The oldest calls with no outcome yet that were first sent early enough to have caused the notice.
async fn calls_in_doubt(store: &Store, notice: &Notice) -> Result<Vec<Arc<Call>>, StoreError> {
    let began_before = |call: &Arc<Call>| {
        notice
            .created
            .is_none_or(|made| call.sending.first_at <= Some(made + reconcile::SLACK))
    };
    let mut calls = Vec::new();
    for state in [State::Executing, State::OutcomeUnknown] {
        let filter = CallFilter {
            state: Some(state),
            oldest_first: true,
            limit: CALLS_OF_SUBJECT,
            ..CallFilter::default()
        };
        let (page, _) = store.calls(&filter).await?;
        calls.extend(page.into_iter().filter(began_before));
    }
    Ok(calls)
}

/// This upstream's newest writes on the payment that the notice names.
async fn calls_of_subject(
    store: &Store,
    merchant: &Merchant<'_>,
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
    calls.retain(|call| merchant.got(call) && !call.inputs.read);
    Ok(calls)
}

/// Records a notice on a call. Returns whether it told anything new.
async fn apply(
    store: &Store,
    id: CallId,
    notice: &Notice,
    actor: &str,
) -> Result<bool, StoreError> {
    let notice = notice.clone();
    let actor = actor.to_owned();
    store
        .transact(ReadSet::call(id), move |set| {
            set.apply_notice(id, &notice, &actor)
        })
        .await
}
