//! Delivers the outbox, at least once, with backoff. One channel's trouble does not hold up another.

mod mail;
mod render;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::JoinSet;

use super::trouble::Trouble;
use crate::{
    domain::{
        call::{CallEvent, State},
        redact::Redactor,
        time::Time,
    },
    gateway::{Gateway, live_config::LiveConfig},
    policy::config::{Channel, Destination},
    store::{Claimed, StoreError},
    system::{metrics, net},
};

const POLL: Duration = Duration::from_millis(250);
const AT_ONCE: i64 = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
const LEASE: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const MAX_BATCHES: usize = 64;

pub async fn run(gateway: Arc<Gateway>) {
    let mut trouble = Trouble::new("working on the outbox");
    let mut under_way = JoinSet::new();
    let mut busy = BTreeSet::new();
    loop {
        let live = gateway.live_config();
        for (index, channel) in live.config.notify.iter().enumerate() {
            if !busy.insert(channel.id) {
                continue;
            }
            let id = channel.id;
            // In a task of its own, so that even a panic frees the channel.
            let task = tokio::spawn(drain(gateway.clone(), live.clone(), index));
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

/// Delivers what is due on the channel at this index of `notify`.
async fn drain(
    gateway: Arc<Gateway>,
    live: Arc<LiveConfig>,
    index: usize,
) -> Result<(), StoreError> {
    let channel = &live.config.notify[index];
    for _ in 0..MAX_BATCHES {
        let now = Time::now();
        let claimed = gateway
            .store
            .claim_notifications(channel.id, now, now + LEASE, AT_ONCE)
            .await?;
        if claimed.is_empty() {
            break;
        }
        let attempts = claimed
            .into_iter()
            .map(|one| attempt(&gateway, &live, channel, one));
        for recorded in join_all(attempts).await {
            recorded?;
        }
    }
    Ok(())
}

/// Tries once, and records how it went.
async fn attempt(
    gateway: &Gateway,
    live: &LiveConfig,
    channel: &Channel,
    claimed: Claimed,
) -> Result<(), StoreError> {
    let delivered = tokio::time::timeout(TIMEOUT, deliver(gateway, live, channel, &claimed)).await;
    let delivered = delivered.unwrap_or(Err("no answer in time".into()));
    metrics::notified(delivered.is_ok());
    let Err(why) = delivered else {
        return gateway.store.record_delivery(claimed.id, None).await;
    };
    let why = Redactor::basic(&live.secrets).text(&why);
    tracing::warn!(tries = claimed.tries, "{} failed: {why}", channel.name());
    let delay = FIRST_DELAY * (1 << claimed.tries.saturating_sub(1).min(16));
    let retry_at = Time::now() + delay.min(LONGEST_DELAY);
    gateway
        .store
        .record_delivery(claimed.id, Some((retry_at, why)))
        .await
}

async fn deliver(
    gateway: &Gateway,
    live: &LiveConfig,
    channel: &Channel,
    claimed: &Claimed,
) -> Result<(), String> {
    let notification = claimed.notification.as_ref().map_err(ToString::to_string)?;
    let call = gateway
        .store
        .call(notification.id)
        .await
        .map_err(|error| error.to_string())?
        .ok_or("its call is gone")?;
    let still_waits = call.state() == State::PendingApproval
        && call.hold.as_ref().map(|hold| hold.expires_at) == notification.expires_at;
    if notification.event == CallEvent::Expiring && !still_waits {
        return Ok(());
    }
    let link = format!("{}/calls/{}", gateway.public_url(), notification.id);
    let secret = channel
        .secret
        .as_ref()
        .map(|name| live.secret(name))
        .transpose()?
        .unwrap_or_default();
    let post = |url: &str| {
        Ok::<_, String>(
            net::client(None, TIMEOUT)?
                .post(url)
                .header("content-type", "application/json"),
        )
    };
    let request = match &channel.destination {
        Destination::Webhook(url) => {
            let body = json!({ "type": format!("call.{}", notification.event), "timestamp": notification.time, "data": notification, "url": link }).to_string();
            let time = Time::now().0 / 1000;
            let signature = hmac::sign(
                &signing_key(secret)?,
                format!("{}.{time}.{body}", claimed.id).as_bytes(),
            );
            let request = post(url)?
                .header("webhook-id", &claimed.id)
                .header("webhook-timestamp", time);
            request
                .header(
                    "webhook-signature",
                    format!("v1,{}", STANDARD.encode(signature)),
                )
                .body(body)
        }
        Destination::Slack(url) => post(url.as_deref().unwrap_or(secret))?
            .body(render::slack(notification, &link).to_string()),
        Destination::Email { to, from } => {
            return mail::send(
                secret,
                from,
                mail::recipients(to, &call, live),
                notification,
                &link,
            )
            .await;
        }
    };
    match net::fetch(request, net::SMALL_REPLY_BYTES).await? {
        (200..300, _) => Ok(()),
        (status, _) => Err(format!("it answered {status}")),
    }
}

fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    let key = STANDARD
        .decode(secret.trim_start_matches("whsec_"))
        .map_err(|_| "its secret is not `whsec_` and base64")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
}

/// Whether the channel's secret is of the right kind. It sends nothing.
pub fn check(live: &LiveConfig, channel: &Channel) -> Result<(), String> {
    let Some(secret) = channel
        .secret
        .as_ref()
        .map(|name| live.secret(name))
        .transpose()?
    else {
        return Ok(());
    };
    match channel.destination {
        Destination::Webhook(_) => signing_key(secret).map(drop),
        Destination::Slack(_) => url::Url::parse(secret)
            .map(drop)
            .map_err(|_| "its secret is not a URL".into()),
        Destination::Email { .. } => mail::transport(secret).map(drop),
    }
}
