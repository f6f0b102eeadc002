//! Verifies the signed-in user's token against the company's published keys.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::{
    domain::{
        call::{Code, Refusal},
        time::Time,
        wire::Value,
    },
    policy::config::Users,
    system::net,
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Keys are fetched again after this, so that a withdrawn one stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// While the provider is down, the last keys serve for this long.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// Made-up key ids cause at most one fetch in this time.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const CLOCK_LEEWAY: Duration = Duration::from_secs(30);
const MAX_KEYS: usize = 64;

pub struct UserVerifier {
    settings: Users,
    /// What `ca_file` held when `client` was made.
    root: Option<Vec<u8>>,
    client: reqwest::Client,
    keys: ArcSwap<Keys>,
    /// When a fetch was last tried. Locked during one.
    tried: Mutex<Time>,
}

#[derive(Default)]
struct Keys {
    fetched: Time,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Keys {
    fn named<'k>(&'k self, id: Option<&'k String>) -> impl Iterator<Item = &'k DecodingKey> {
        self.keys
            .iter()
            .filter(move |(own, _)| id.is_none() || own.as_ref() == id)
            .map(|(_, key)| key)
    }
}

fn read_root(settings: &Users) -> Option<Vec<u8>> {
    std::fs::read(settings.ca_file.as_ref()?).ok()
}

pub fn bad_user(why: &str) -> Refusal {
    Code::Unauthenticated.because(format!(
        "The Tillkeeper-User token was refused: {why}. Nothing was sent."
    ))
}

impl UserVerifier {
    pub fn new(settings: &Users) -> Result<Self, String> {
        let root = read_root(settings);
        let client = net::client(settings.ca_file.as_deref(), FETCH_TIMEOUT)?;
        Ok(Self {
            settings: settings.clone(),
            root,
            client,
            keys: ArcSwap::default(),
            tried: Mutex::default(),
        })
    }

    /// Whether a new verifier for these settings would be the same as this one.
    pub fn is_for(&self, settings: &Users) -> bool {
        self.settings == *settings && self.root == read_root(settings)
    }

    /// The token's claims.
    pub async fn verify(&self, token: &str) -> Result<Value, Refusal> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| bad_user("it is not a signed JWT"))?;
        let keys = self.keys_for(header.kid.as_ref()).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "sub"]);
        // The library would read the system's clock.
        (validation.validate_exp, validation.validate_nbf) = (false, false);
        let claims = keys
            .named(header.kid.as_ref())
            .find_map(|key| jsonwebtoken::decode::<Value>(token, key, &validation).ok());
        let claims = claims
            .ok_or_else(|| bad_user("its signature, issuer, audience or subject is wrong"))?
            .claims;

        let time = |name| {
            claims.get(name).map(|claim| {
                Some(Time(
                    claim
                        .as_id()?
                        .split('.')
                        .next()?
                        .parse::<i64>()
                        .ok()?
                        .checked_mul(1000)?,
                ))
            })
        };
        let now = Time::now();
        if time("exp")
            .flatten()
            .is_none_or(|expiry| expiry + CLOCK_LEEWAY <= now)
        {
            return Err(bad_user(
                "it has expired, or has no expiry; the user must sign in again",
            ));
        }
        if time("nbf").is_some_and(|start| start.is_none_or(|start| start - CLOCK_LEEWAY > now)) {
            return Err(bad_user("it is not valid yet"));
        }
        Ok(claims)
    }

    async fn keys_for(&self, id: Option<&String>) -> Result<Arc<Keys>, Refusal> {
        let (keys, now) = (self.keys.load_full(), Time::now());
        let known = keys.named(id).next().is_some() && keys.fetched + USABLE_FOR > now;
        if known && keys.fetched + FRESH_FOR > now {
            return Ok(keys);
        }
        // With a usable key in hand, nobody queues behind a slow provider.
        let turn = if known {
            self.tried.try_lock().ok()
        } else {
            Some(self.tried.lock().await)
        };
        if let Some(mut tried) = turn.filter(|tried| **tried + FETCH_PAUSE <= now) {
            match self.fetch().await {
                Ok(keys) => self.keys.store(Arc::new(Keys { fetched: now, keys })),
                Err(why) => {
                    tracing::warn!(
                        "cannot read the users' keys at {}: {why}",
                        self.settings.jwks_url
                    )
                }
            }
            *tried = Time::now();
        }
        Some(self.keys.load_full()).filter(|keys| keys.fetched + USABLE_FOR > now).ok_or_else(|| {
            Code::Unavailable.because(
                "The login provider's keys cannot be read. Nothing was sent. Retry with the same key.",
            )
        })
    }

    pub async fn fetch(&self) -> Result<Vec<(Option<String>, DecodingKey)>, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let (status, body) = net::fetch(
            self.client.get(&self.settings.jwks_url),
            net::SMALL_REPLY_BYTES,
        )
        .await?;
        let set: Set = serde_json::from_str(&body)
            .ok()
            .filter(|_| status == 200)
            .ok_or(format!("it answered {status} with no key set"))?;
        let usable = |entry| {
            let jwk = serde_json::from_value::<Jwk>(entry)
                .ok()
                .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
            // Anyone who can read a published HMAC key can sign with it.
            let key = DecodingKey::from_jwk(&jwk)
                .ok()
                .filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, key))
        };
        Ok(set
            .keys
            .into_iter()
            .filter_map(usable)
            .take(MAX_KEYS)
            .collect())
    }
}
