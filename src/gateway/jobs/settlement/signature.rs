//! The ways in which providers sign what they post.

use std::collections::BTreeMap;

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
    gateway::upstream::{Exchange, Party, Upstream},
    policy::{
        ReadPermit,
        config::{Pack, pack::Scheme},
    },
};

/// Anyone can post, so strangers must not be able to spend the provider's rate limit.
static QUESTIONS: Semaphore = Semaphore::const_new(2);

/// How many signatures of one post are tried. There are two while the provider's secret is being rolled.
const MAX_SIGNATURES: usize = 8;

/// A request to a webhook's address, as it arrived. Anyone may have sent it.
pub struct Posted<'a> {
    pub parts: &'a http::request::Parts,
    pub body: &'a str,
}

impl Posted<'_> {
    fn header(&self, name: &str) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }
}

/// The events in a post, if every one of them is the provider's.
pub(super) async fn events(
    pack: &Pack,
    secret: &str,
    upstream: &Upstream,
    posted: &Posted<'_>,
) -> Result<Vec<Value>, Refusal> {
    let webhooks = &pack.settings.webhooks;
    let document = json::parse(posted.body, Shape::TRUSTED).map_err(|_| refused())?;
    let mut events = match &webhooks.items {
        None => vec![document],
        Some(key) => match document.get(key) {
            Some(Value::List(items)) if !items.is_empty() => items.clone(),
            _ => return Err(refused()),
        },
    };
    let is_genuine = match &webhooks.signature {
        Scheme::TimestampedHmac {
            header,
            tolerance_seconds,
        } => has_timestamped_hmac(posted, secret, header, *tolerance_seconds),
        Scheme::UrlHmac { header } => has_url_hmac(posted, secret, header, upstream),
        Scheme::FieldsHmac {
            within,
            field,
            over,
        } => {
            // An item with no event in it becomes null, which has no signature.
            events = events
                .iter()
                .map(|item| item.get(within).cloned().unwrap_or(Value::Null))
                .collect();
            let key = hex::decode(secret)
                .map_err(|_| Code::Unavailable.because("The webhook's secret is not in hex."))?;
            events
                .iter()
                .all(|event| has_fields_hmac(event, &key, field, over))
        }
        Scheme::AskProvider {
            headers,
            secret: secret_field,
            event: event_field,
            expect,
            ..
        } => {
            let body =
                question(posted, headers, secret_field, secret, event_field).ok_or_else(refused)?;
            let permit = ReadPermit::check_event(pack, body).ok_or_else(refused)?;
            reading::matches(expect, &ask_provider(upstream, &permit).await?)
        }
    };
    if is_genuine {
        Ok(events)
    } else {
        Err(refused())
    }
}

fn refused() -> Refusal {
    Code::Unauthenticated.because("The event's signature is missing, wrong or too old.")
}

/// Whether `signature` is the HMAC of the parts of `message`, joined. It is `None` if it could not be decoded.
fn is_signed(key: &[u8], message: &[&str], signature: Option<Vec<u8>>) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    signature.is_some_and(|signature| {
        hmac::verify(&key, message.concat().as_bytes(), &signature).is_ok()
    })
}

fn has_timestamped_hmac(
    posted: &Posted<'_>,
    secret: &str,
    header: &str,
    tolerance_seconds: u64,
) -> bool {
    let Some(header) = posted.header(header) else {
        return false;
    };
    let parts = || {
        header
            .split(',')
            .filter_map(|part| part.trim().split_once('='))
    };
    let Some((_, time)) = parts().find(|(key, _)| *key == "t") else {
        return false;
    };
    let is_fresh = time
        .parse::<i64>()
        .is_ok_and(|time| time.abs_diff(Time::now().0 / 1000) <= tolerance_seconds);
    if !is_fresh {
        return false;
    }
    let message = [time, ".", posted.body];
    parts()
        .filter(|(key, _)| *key == "v1")
        .take(MAX_SIGNATURES)
        .any(|(_, given)| is_signed(secret.as_bytes(), &message, hex::decode(given).ok()))
}

fn has_url_hmac(posted: &Posted<'_>, secret: &str, header: &str, upstream: &Upstream) -> bool {
    let is_signed_for = |url: &str| {
        let signature = posted
            .header(header)
            .and_then(|given| STANDARD.decode(given).ok());
        is_signed(secret.as_bytes(), &[url, posted.body], signature)
    };
    if let Some(url) = &upstream.config.webhook_url {
        return is_signed_for(url);
    }
    // A proxy may have ended TLS, so the provider may have used either scheme.
    let uri = &posted.parts.uri;
    let authority = uri.authority().map(|authority| authority.as_str());
    let host = posted.header("host").or(authority).unwrap_or("");
    let path = uri.path_and_query().map_or("", |path| path.as_str());
    is_signed_for(&format!("https://{host}{path}"))
        || is_signed_for(&format!("http://{host}{path}"))
}

fn has_fields_hmac(event: &Value, key: &[u8], field: &str, over: &[String]) -> bool {
    // The provider signs a field that is absent as empty text.
    let fields: Vec<_> = over
        .iter()
        .map(|path| reading::text(event, path).unwrap_or_default())
        .collect();
    let signature = reading::text(event, field).and_then(|given| STANDARD.decode(given).ok());
    is_signed(key, &[&fields.join(":")], signature)
}

/// The JSON that asks a provider whether it sent this post. `None` if the post lacks one of `headers`.
fn question(
    posted: &Posted<'_>,
    headers: &BTreeMap<String, String>,
    secret_field: &str,
    secret: &str,
    event_field: &str,
) -> Option<String> {
    let member = |name: &str, json: &str| format!("{}:{json}", json::write(name));
    let mut members = Vec::new();
    for (field, header) in headers {
        members.push(member(field, &json::write(posted.header(header)?)));
    }
    members.push(member(secret_field, &json::write(secret)));
    // The event goes back byte for byte, since that is what was signed.
    members.push(member(event_field, posted.body));
    Some(format!("{{{}}}", members.join(",")))
}

async fn ask_provider(upstream: &Upstream, permit: &ReadPermit) -> Result<Value, Refusal> {
    let later = || {
        Code::Unavailable
            .because("The provider cannot be asked about this event now. Send it again.")
    };
    let _turn = QUESTIONS.try_acquire().map_err(|_| later())?;
    match upstream.read(permit, Party::Events, None).await {
        Ok(Exchange::Answered(reply)) if reply.status == 200 => {
            reply.document().map_err(|_| later())
        }
        _ => Err(later()),
    }
}
