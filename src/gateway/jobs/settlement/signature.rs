//! The ways in which providers sign what they post.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::Semaphore;

use super::reading;
use crate::{
    domain::{
        call::{Code, Refusal},
        time::Time,
        wire::{Shape, Value, json},
    },
    gateway::upstream::{Exchange, Upstream},
    policy::{
        ReadPermit,
        config::{Pack, pack::Scheme},
    },
};

/// Anyone can post, so strangers must not be able to spend the provider's rate limit.
static QUESTIONS: Semaphore = Semaphore::const_new(2);

pub struct Posted<'a> {
    pub parts: &'a http::request::Parts,
    pub body: &'a str,
}

fn is_signed(key: &[u8], message: &[&str], signature: Option<Vec<u8>>) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    signature.is_some_and(|signature| {
        hmac::verify(&key, message.concat().as_bytes(), &signature).is_ok()
    })
}

/// The events in a post, if every one of them is the provider's.
pub(super) async fn events(
    pack: &Pack,
    secret: &str,
    upstream: &Upstream,
    posted: &Posted<'_>,
) -> Result<Vec<Value>, Refusal> {
    let webhooks = &pack.settings.webhooks;
    let refused =
        || Code::Unauthenticated.because("The event's signature is missing, wrong or too old.");
    let header = |name: &str| {
        posted
            .parts
            .headers
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let document = json::parse(posted.body, Shape::TRUSTED).map_err(|_| refused())?;
    let mut events = match webhooks.items.as_ref().map(|key| document.get(key)) {
        None => vec![document],
        Some(Some(Value::List(items))) if !items.is_empty() => items.clone(),
        Some(_) => return Err(refused()),
    };
    let signed = match &webhooks.signature {
        Scheme::TimestampedHmac {
            header: name,
            tolerance_seconds,
        } => {
            let parts = || {
                header(name)
                    .unwrap_or_default()
                    .split(',')
                    .filter_map(|part| part.trim().split_once('='))
            };
            let time = parts()
                .find(|(key, _)| *key == "t")
                .map_or("", |(_, time)| time);
            let fresh = time
                .parse::<i64>()
                .is_ok_and(|time| time.abs_diff(Time::now().0 / 1000) <= *tolerance_seconds);
            // There are two while the provider's secret is being rolled.
            let mut signatures = parts().filter(|(key, _)| *key == "v1").take(8);
            fresh
                && signatures.any(|(_, given)| {
                    is_signed(
                        secret.as_bytes(),
                        &[time, ".", posted.body],
                        hex::decode(given).ok(),
                    )
                })
        }
        Scheme::UrlHmac { header: name } => {
            let uri = &posted.parts.uri;
            let host = header("host")
                .or(uri.authority().map(|authority| authority.as_str()))
                .unwrap_or_default();
            let seen = ["https", "http"].map(|scheme| {
                format!(
                    "{scheme}://{host}{}",
                    uri.path_and_query().map_or("", |path| path.as_str())
                )
            });
            let urls = upstream
                .config
                .webhook_url
                .as_ref()
                .map_or(&seen[..], std::slice::from_ref);
            urls.iter().any(|url| {
                is_signed(
                    secret.as_bytes(),
                    &[url, posted.body],
                    header(name).and_then(|given| STANDARD.decode(given).ok()),
                )
            })
        }
        Scheme::FieldsHmac {
            within,
            field,
            over,
        } => {
            events = events
                .iter()
                .map(|item| item.get(within).cloned().unwrap_or_default())
                .collect();
            let key = hex::decode(secret)
                .map_err(|_| Code::Unavailable.because("The webhook's secret is not in hex."))?;
            events.iter().all(|event| {
                let fields: Vec<_> = over
                    .iter()
                    .map(|path| reading::text(event, path).unwrap_or_default())
                    .collect();
                is_signed(
                    &key,
                    &[&fields.join(":")],
                    reading::text(event, field).and_then(|given| STANDARD.decode(given).ok()),
                )
            })
        }
        Scheme::AskProvider {
            headers,
            secret: secret_key,
            event,
            expect,
            ..
        } => {
            let pair =
                |key: &str, value: &str| format!("{}:{},", json::write(key), json::write(value));
            let given: Option<String> = headers
                .iter()
                .map(|(key, name)| Some(pair(key, header(name)?)))
                .collect();
            // The event goes back byte for byte, since that is what was signed.
            let body = format!(
                "{{{}{}{}:{}}}",
                given.ok_or_else(refused)?,
                pair(secret_key, secret),
                json::write(event),
                posted.body
            );
            let permit = ReadPermit::check_event(pack, body).ok_or_else(refused)?;
            let later = || {
                Code::Unavailable
                    .because("The provider cannot be asked about this event now. Send it again.")
            };
            let _turn = QUESTIONS.try_acquire().map_err(|_| later())?;
            match upstream.read(&permit).await {
                Exchange::Answered(reply) if reply.status == 200 => {
                    reading::matches(expect, &reply.document().map_err(|_| later())?)
                }
                _ => return Err(later()),
            }
        }
    };
    if signed { Ok(events) } else { Err(refused()) }
}
