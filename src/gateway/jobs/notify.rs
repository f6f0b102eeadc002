//! Delivers the outbox, at least once, with backoff. One channel's trouble does not hold up another.

pub mod callbacks;
mod mail;
mod render;
mod slack_app;
mod webhook;

use std::{collections::BTreeSet, iter::from_fn, path::Path, sync::Arc, time::Duration};

use serde_json::json;
use tokio::{task::JoinSet, time::timeout};
use tracing::field;

use self::mail::{Letter, MailError};
use super::trouble::Trouble;
use crate::{
    domain::{
        call::{Call, CallEvent, CallId, State},
        redact::Redactor,
    },
    gateway::{
        Gateway,
        live_config::{LiveConfig, MissingSecret},
        slack::{self, SlackError},
    },
    policy::{
        admit::Notification,
        config::{Agent, CallbackError, Channel, Destination},
    },
    store::{Claimed, StoreError},
    system::{metrics, net},
};

const POLL: Duration = Duration::from_millis(250);
const AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
const LEASE: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const MAX_IN_A_RUN: usize = 1024;

/// Why a notification was not delivered, or could not be.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    /// Carries the text of the store's error.
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("its call is gone")]
    NoCall,
    #[error("its channel names no secret")]
    NoSecretNamed,
    #[error(transparent)]
    Secret(#[from] MissingSecret),
    #[error("its secret is not `whsec_` and base64")]
    BadSigningKey,
    #[error("its secret is not a URL")]
    BadUrl,
    #[error("the files have changed: {0}")]
    Callback(#[from] CallbackError),
    #[error(transparent)]
    Client(#[from] net::ClientError),
    #[error(transparent)]
    Fetch(#[from] net::FetchError),
    #[error("it answered {status}")]
    Refused { status: u16 },
    #[error(transparent)]
    Mail(#[from] MailError),
    #[error(transparent)]
    Slack(#[from] SlackError),
    #[error("no answer in time")]
    Timeout,
}

/// For the simulation: delivers the callbacks that are due, and returns when each has been tried.
pub(super) async fn deliver_callbacks(gateway: &Arc<Gateway>) -> Result<(), StoreError> {
    let live = gateway.live_config();
    for (id, agent) in callbacks::due(gateway, &live).await? {
        drain(gateway.clone(), live.clone(), id, Queue::Agent(agent)).await?;
    }
    Ok(())
}

/// Whose notifications a channel of the outbox has.
#[derive(Clone)]
enum Queue {
    /// The entry at this index of `notify`.
    Notify(usize),
    /// This agent's callbacks.
    Agent(Arc<Agent>),
}

/// Works on every channel's notifications for as long as the gateway runs.
pub async fn run(gateway: Arc<Gateway>) {
    let mut trouble = Trouble::new("working on the outbox");
    let mut under_way = JoinSet::new();
    let mut busy = BTreeSet::new();
    loop {
        let live = gateway.live_config();
        let mut queues = Vec::new();
        for (index, channel) in live.config.notify.iter().enumerate() {
            queues.push((channel.id, Queue::Notify(index)));
        }
        let due = callbacks::due(&gateway, &live).await;
        for (id, agent) in trouble.check(due).unwrap_or_default() {
            queues.push((id, Queue::Agent(agent)));
        }
        for (id, queue) in queues {
            if !busy.insert(id) {
                continue;
            }
            // In a task of its own, so that even a panic frees the channel.
            let task = tokio::spawn(drain(gateway.clone(), live.clone(), id, queue));
            under_way.spawn(async move { (id, task.await) });
        }
        tokio::time::sleep(POLL).await;
        while let Some(Ok((id, drained))) = under_way.try_join_next() {
            busy.remove(&id);
            if let Some(Err(error)) = trouble.check(drained) {
                trouble.note(error);
            }
        }
    }
}

/// Delivers what is due on one channel, for as long as these files are in force.
async fn drain(
    gateway: Arc<Gateway>,
    live: Arc<LiveConfig>,
    id: i64,
    queue: Queue,
) -> Result<(), StoreError> {
    if let Queue::Notify(index) = queue {
        let channel = &live.config.notify[index];
        if let Some(app) = channel.slack_app() {
            return slack_app::deliver_due(&gateway, &live, channel, app).await;
        }
    }
    // A place is filled as soon as it is free, so that one receiver that hangs holds up no other.
    let mut tries = JoinSet::new();
    let mut under_way = BTreeSet::new();
    let mut begun = 0;
    loop {
        let room = AT_ONCE - tries.len();
        if room > 0 && begun < MAX_IN_A_RUN && !live.superseded.is_set() {
            let now = gateway.store.now();
            let claimed = gateway
                .store
                .claim_notifications(id, now, now + LEASE, room as i64);
            for one in claimed.await? {
                // If the clock jumps past its lease, one that is under way is claimed again.
                if under_way.insert(one.id.clone()) {
                    begun += 1;
                    let id = one.id.clone();
                    let attempt = attempt(gateway.clone(), live.clone(), queue.clone(), one);
                    tries.spawn(async move { attempt.await.map(|()| id) });
                }
            }
        }
        let first = match timeout(POLL, tries.join_next()).await {
            Ok(None) => return Ok(()),
            Ok(ended) => ended,
            Err(_) => None,
        };
        // A try that panicked is made again when its lease ends.
        let others = from_fn(|| tries.try_join_next());
        for recorded in first.into_iter().chain(others).flatten() {
            under_way.remove(&recorded?);
        }
    }
}

/// Tries once, and records how it went.
async fn attempt(
    gateway: Arc<Gateway>,
    live: Arc<LiveConfig>,
    queue: Queue,
    claimed: Claimed,
) -> Result<(), StoreError> {
    let (name, delivered) = match &queue {
        Queue::Notify(index) => {
            let channel = &live.config.notify[*index];
            let delivery = deliver(&gateway, &live, channel, &claimed);
            (channel.name(), timeout(TIMEOUT, delivery).await)
        }
        Queue::Agent(agent) => {
            // Reading the call must not use up the time that the receiver has.
            let delivery = callbacks::deliver(&gateway, &live, agent, &claimed);
            (callbacks::name(agent), timeout(2 * TIMEOUT, delivery).await)
        }
    };
    let error = delivered.unwrap_or(Err(DeliveryError::Timeout)).err();
    record(
        &gateway,
        &live,
        &name,
        LONGEST_DELAY,
        claimed,
        error.as_ref(),
    )
    .await
}

/// Removes a notification that was delivered, or sets when one that failed is tried again.
async fn record(
    gateway: &Gateway,
    live: &LiveConfig,
    channel_name: &str,
    longest_delay: Duration,
    claimed: Claimed,
    error: Option<&DeliveryError>,
) -> Result<(), StoreError> {
    let Some(error) = error else {
        metrics::notification_delivered();
        return gateway.store.record_delivery(claimed.id, None).await;
    };
    metrics::notification_failed();
    let why = Redactor::basic(&live.secrets).text(&error.to_string());
    let call = claimed
        .readable()
        .ok()
        .map(|queued| field::display(queued.id));
    tracing::warn!(call, tries = claimed.tries, "{channel_name} failed: {why}");
    let delay = FIRST_DELAY * (1 << claimed.tries.saturating_sub(1).min(16));
    let retry_at = gateway.store.now() + delay.min(longest_delay);
    gateway
        .store
        .record_delivery(claimed.id, Some((retry_at, why)))
        .await
}

impl Claimed {
    fn readable(&self) -> Result<&Notification, DeliveryError> {
        let notification = self.notification.as_ref();
        notification.map_err(|error| DeliveryError::Unreadable(error.to_string()))
    }
}

/// The call as it is now. What a repeat says of its original, and what policy redacts, may have changed meanwhile.
async fn call_of(gateway: &Gateway, id: CallId) -> Result<Arc<Call>, DeliveryError> {
    let call = gateway.store.call(id).await?;
    Ok(gateway.as_now(call.ok_or(DeliveryError::NoCall)?).await?)
}

/// A reminder is needless once the call has moved on, or waits for other people than this channel's.
fn is_needless(
    notification: &Notification,
    call: &Call,
    channel: &Channel,
    live: &LiveConfig,
) -> bool {
    let (State::PendingApproval, Some(hold)) = (call.state(), &call.hold) else {
        return notification.event == CallEvent::Expiring;
    };
    // Entries with one address share an id, and may have different roles.
    let mut entries = live
        .config
        .notify
        .iter()
        .filter(|entry| entry.id == channel.id);
    let is_wanted = Some(hold.expires_at) == notification.expires_at
        && entries.any(|entry| entry.is_for_any(&hold.roles_in_turn()));
    notification.event == CallEvent::Expiring && !is_wanted
}

async fn deliver(
    gateway: &Gateway,
    live: &LiveConfig,
    channel: &Channel,
    claimed: &Claimed,
) -> Result<(), DeliveryError> {
    let notification = claimed.readable()?;
    let call = call_of(gateway, notification.id).await?;
    // An update was queued for a Slack app that had this entry's name.
    if notification.is_update || is_needless(notification, &call, channel, live) {
        return Ok(());
    }
    let notification = &notification.renewed(&call);
    let link = format!("{}/calls/{}", gateway.public_url(), notification.id);
    let request = match &channel.destination {
        Destination::Webhook(url) => {
            let key = webhook::signing_key(secret_of(live, channel)?)?;
            let body = json!({
                "type": format!("call.{}", notification.event),
                "timestamp": notification.time,
                "data": notification,
                "url": link,
            });
            webhook::signed(post_json(url, None)?, &key, &claimed.id, body.to_string())
        }
        Destination::Slack(url) => {
            let url = match url {
                Some(url) => url,
                None => secret_of(live, channel)?,
            };
            post_json(url, None)?.body(render::slack(notification, &link).to_string())
        }
        Destination::Email { to, from } => {
            let url = secret_of(live, channel)?;
            let delegations = gateway.delegations(live).await?;
            let approvers = gateway.approvers(live, &delegations);
            let recipients = mail::recipients(to, notification, &call, live, approvers);
            let letter = Letter {
                id: &claimed.id,
                from,
                notification,
                link: &link,
            };
            return Ok(mail::send(url, recipients, letter).await?);
        }
        Destination::SlackApp(_) => return Err(DeliveryError::NoSecretNamed),
    };
    send(request).await
}

/// Only the status counts, so the reply's body is never read. A redirect is a refusal.
async fn send(request: reqwest::RequestBuilder) -> Result<(), DeliveryError> {
    match net::send(request).await?.status().as_u16() {
        200..300 => Ok(()),
        status => Err(DeliveryError::Refused { status }),
    }
}

fn secret_of<'a>(live: &'a LiveConfig, channel: &Channel) -> Result<&'a str, DeliveryError> {
    let name = channel
        .secret
        .as_ref()
        .ok_or(DeliveryError::NoSecretNamed)?;
    Ok(live.secret(name)?)
}

fn post_json(
    url: &str,
    ca_file: Option<&Path>,
) -> Result<reqwest::RequestBuilder, net::ClientError> {
    let client = net::client(ca_file, TIMEOUT)?;
    Ok(client.post(url).header("content-type", "application/json"))
}

/// Whether the channel's secret is of the right kind, and whether Slack takes an app's tokens. It tells nobody anything.
pub async fn check(live: &LiveConfig, channel: &Channel) -> Result<(), DeliveryError> {
    if let Some(app) = channel.slack_app() {
        return Ok(slack::check(live, app).await?);
    }
    let Some(name) = &channel.secret else {
        return Ok(());
    };
    let secret = live.secret(name)?;
    match &channel.destination {
        Destination::Webhook(_) => {
            webhook::signing_key(secret)?;
        }
        Destination::Slack(_) => {
            url::Url::parse(secret).map_err(|_| DeliveryError::BadUrl)?;
        }
        Destination::Email { from, .. } => {
            mail::transport(secret, from)?;
        }
        Destination::SlackApp(_) => {}
    }
    Ok(())
}
