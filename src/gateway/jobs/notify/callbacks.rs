//! Tells an agent's own URL that its call has ended. Each agent has a channel of its own in the outbox.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{sync::Semaphore, time::timeout};

use super::{DeliveryError, LONGEST_DELAY, call_of, post_json, send, webhook};
use crate::{
    domain::{time::Time, wire::json},
    gateway::{Gateway, Report, live_config::LiveConfig},
    policy::{
        admit::{Notification, callback_channel},
        config::{Agent, CallbackError, CallbackSettings},
    },
    store::{Claimed, StoreError},
    system::net,
};

/// A larger reply is left out, since many receivers refuse a large post. The agent can fetch it.
const MAX_RESULT_BYTES: usize = 64 << 10;
/// A provider that is slow to say what it paid delays a callback by this much.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(5);
/// A receiver's way to say that it wants no more tries.
const GONE: u16 = 410;

/// A call may be large, so few are in memory at once. No receiver is waited for meanwhile.
static LOADING: Semaphore = Semaphore::const_new(4);

#[derive(Serialize)]
struct Body {
    r#type: String,
    timestamp: Time,
    data: Report,
}

/// What people see an agent's channel called.
pub fn name(agent: &Agent) -> String {
    format!("callback to {}", agent.name)
}

/// Each agent by its channel, and by those of agents that were merged into it. One that has lost its `callbacks` may
/// still have some queued, whose tries must fail where people see it.
pub fn channels(live: &LiveConfig) -> BTreeMap<i64, &Arc<Agent>> {
    let mut channels = BTreeMap::new();
    for agent in live.config.directory.agents.values() {
        for id in live.policy.identities.agents.ids(&agent.name) {
            channels.insert(callback_channel(id), agent);
        }
    }
    channels
}

/// The channels that have a callback due, in one question to the store however many agents there are.
pub(super) async fn due(
    gateway: &Gateway,
    live: &LiveConfig,
) -> Result<Vec<(i64, Arc<Agent>)>, StoreError> {
    let channels = channels(live);
    let store = &gateway.store;
    let ids = channels.keys().copied().collect();
    // No try is put off for so long, unless the clock was ahead at the time.
    let now = store.now();
    let too_late = now + 2 * LONGEST_DELAY;
    let mut due = Vec::new();
    for id in store.channels_due(ids, now, too_late).await? {
        store.bring_forward(id, now, too_late).await?;
        due.extend(channels.get(&id).map(|agent| (id, Arc::clone(agent))));
    }
    Ok(due)
}

pub(super) async fn deliver(
    gateway: &Gateway,
    live: &LiveConfig,
    agent: &Agent,
    claimed: &Claimed,
) -> Result<(), DeliveryError> {
    let queued = claimed.readable()?;
    let url = agent.check_callback(queued.callback.as_deref().unwrap_or_default())?;
    let settings = agent.callbacks.as_ref();
    let settings = settings.ok_or(CallbackError::NotConfigured)?;
    let key = webhook::signing_key(live.secret(&settings.secret)?)?;
    let Some(report) = report(gateway, live, queued).await? else {
        return Ok(());
    };
    let body = json::write(&Body {
        r#type: format!("call.{}", report.state),
        timestamp: queued.time,
        data: report,
    });
    let post = post_json(url.as_str(), settings.ca_file.as_deref())?;
    match send(webhook::signed(post, &key, &claimed.id, body)).await {
        Err(DeliveryError::Refused { status: GONE }) => Ok(()),
        sent => sent,
    }
}

/// The call as its agent would be shown it now. `None` if this end has been overtaken by another, which has its own
/// callback: a URL that works only once must get the one that is true.
async fn report(
    gateway: &Gateway,
    live: &LiveConfig,
    queued: &Notification,
) -> Result<Option<Report>, DeliveryError> {
    let turn = LOADING.acquire().await;
    let call = call_of(gateway, queued.id).await?;
    if call.state() != queued.state || call.renewed_as.is_some() {
        return Ok(None);
    }
    let mut result = None;
    if let Some(0..=MAX_RESULT_BYTES) = gateway.store.result_bytes(&call).await? {
        let stored = gateway.store.result(&call).await?;
        result = stored.map(|reply| gateway.live_config().redact_again(&call, reply));
    }
    let report = Report::of(&call, result);
    if !call.awaits_paid {
        return Ok(Some(report));
    }
    // The customer's answer needs the figure, and the sender may not have looked it up yet.
    let upstream = live.policy.identities.upstream_of(&call.inputs).to_owned();
    drop(call);
    drop(turn);
    let paid = gateway.with_what_was_paid(live, &upstream, report.clone());
    Ok(Some(
        timeout(LOOK_UP_PATIENCE, paid).await.unwrap_or(report),
    ))
}

/// Whether the secret and `ca_file` are of the right kind. It tells nobody anything.
pub fn check(live: &LiveConfig, settings: &CallbackSettings) -> Result<(), DeliveryError> {
    webhook::signing_key(live.secret(&settings.secret)?)?;
    net::tls(settings.ca_file.as_deref()).map_err(net::ClientError::from)?;
    Ok(())
}
