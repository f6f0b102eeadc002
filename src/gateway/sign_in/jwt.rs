//! Verifies a signed token against its issuer's published keys. Customers', people's and agents' tokens all come here.

use std::{fmt::Display, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{
    domain::{
        call::{Code, Refusal},
        time::Time,
        wire::Value,
    },
    policy::config::{Issuer, KeySource},
    system::net,
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Keys are fetched again after this, so that a withdrawn one stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// While the issuer is down, the last keys serve for this long.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// Made-up key ids cause at most one fetch in this time.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const CLOCK_LEEWAY: Duration = Duration::from_secs(30);
const MAX_KEYS: usize = 64;

/// Checks JWTs by the keys at one address, which it fetches and keeps for a while.
pub struct Verifier {
    source: KeySource,
    /// What was in `ca_file` when `client` was made.
    root: Option<Vec<u8>>,
    client: reqwest::Client,
    keys: ArcSwap<Keys>,
    /// Locked during a fetch.
    last_try: Arc<Mutex<LastTry>>,
}

#[derive(Default)]
struct LastTry {
    ended: Time,
    has_failed: bool,
}

/// Why a token was not accepted. Each completes "The token was refused: ".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("it is not a signed JWT")]
    NotAJwt,
    #[error("its signature or issuer is wrong, or its key is less than 5 s old")]
    NotSigned,
    #[error("its `iss` is not the configured `issuer`, letter for letter")]
    OtherIssuer,
    #[error("it has no subject")]
    NoSubject,
    #[error("it was made for another audience than the configured `audience`")]
    OtherAudience,
    #[error("it has expired, or has no expiry; get a new one")]
    Expired,
    #[error("it is not valid yet")]
    Early,
    /// The token may be good.
    #[error("its issuer's keys cannot be read")]
    IssuerDown,
}

impl TokenError {
    /// `token` says whose it is, as in "agent's token".
    pub fn refusal(self, token: &str) -> Refusal {
        if self == Self::IssuerDown {
            return Code::Unavailable.because(format!(
                "The {token} cannot be checked: {self}. Nothing was sent. Retry with the same key."
            ));
        }
        refused(token, self)
    }
}

/// The refusal of a request whose signed token is not good.
pub fn refused(token: &str, why: impl Display) -> Refusal {
    Code::Unauthenticated.because(format!("The {token} was refused: {why}. Nothing was sent."))
}

/// Why the issuer's keys could not be read.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    #[error(transparent)]
    Fetch(#[from] net::FetchError),
    #[error(
        "it answered {status} with no key set, which is at the `jwks_uri` of an issuer's discovery document"
    )]
    NoKeySet { status: u16 },
}

/// One of the issuer's public keys.
pub struct PublishedKey {
    id: Option<String>,
    key: DecodingKey,
}

impl PublishedKey {
    /// `None` if this entry of a key set is not fit for checking signatures.
    fn read(entry: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(entry).ok()?;
        match &jwk.common.public_key_use {
            Some(PublicKeyUse::Encryption) => return None,
            // A SPIFFE bundle also has the keys of its certificate authority.
            Some(PublicKeyUse::Other(name)) if name == "x509-svid" => return None,
            _ => {}
        }
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        // Anyone who can read a published HMAC key can sign with it.
        if key.family() == AlgorithmFamily::Hmac {
            return None;
        }
        Some(Self {
            id: jwk.common.key_id,
            key,
        })
    }
}

/// The issuer's keys, as they were when last fetched.
#[derive(Default)]
struct Keys {
    fetched: Time,
    keys: Vec<PublishedKey>,
}

impl Keys {
    /// The keys with this id, or all of them for a token that names none.
    fn named<'k>(&'k self, id: Option<&'k String>) -> impl Iterator<Item = &'k DecodingKey> {
        self.keys
            .iter()
            .filter(move |published| id.is_none() || published.id.as_ref() == id)
            .map(|published| &published.key)
    }
}

fn read_root(source: &KeySource) -> Option<Vec<u8>> {
    std::fs::read(source.ca_file.as_ref()?).ok()
}

/// Whether less than `span` has passed since `then`. After the clock has gone back, nobody can say so.
fn is_recent(then: Time, span: Duration) -> bool {
    (then..then + span).contains(&Time::now())
}

/// What a token says, before anything has checked it. It serves only to choose the keys to check it by.
pub fn unverified_claims(token: &str) -> Option<Value> {
    let decoded = jsonwebtoken::dangerous::insecure_decode::<Value>(token).ok()?;
    Some(decoded.claims.unpacked())
}

impl Verifier {
    pub fn new(source: &KeySource) -> Result<Arc<Self>, net::ClientError> {
        let root = read_root(source);
        let client = net::client(source.ca_file.as_deref(), FETCH_TIMEOUT)?;
        Ok(Arc::new(Self {
            source: source.clone(),
            root,
            client,
            keys: ArcSwap::default(),
            last_try: Arc::default(),
        }))
    }

    pub fn source(&self) -> &KeySource {
        &self.source
    }

    /// Whether a new verifier for this source would be the same as this one.
    pub fn is_for(&self, source: &KeySource) -> bool {
        self.source == *source && self.root == read_root(source)
    }

    /// Whether the keys in hand have the one that this token names. `None` if there are none that may still be used.
    pub fn has_key_for(&self, token: &str) -> Option<bool> {
        let keys = self.keys.load();
        if !is_recent(keys.fetched, USABLE_FOR) {
            return None;
        }
        let id = jsonwebtoken::decode_header(token).ok()?.kid;
        Some(keys.named(id.as_ref()).next().is_some())
    }

    /// Checks a token's signature, times, issuer and audience, and returns its claims.
    pub async fn verify(
        self: &Arc<Self>,
        token: &str,
        issuer: &Issuer,
    ) -> Result<Value, TokenError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::NotAJwt)?;
        let keys = self.keys_for(header.kid.as_ref()).await?;
        // The library checks only the signature. For the times it would read the system's clock.
        let mut validation = Validation::new(header.alg);
        validation.required_spec_claims.clear();
        validation.validate_aud = false;
        validation.validate_exp = false;
        validation.validate_nbf = false;
        let signed = keys
            .named(header.kid.as_ref())
            .find_map(|key| jsonwebtoken::decode::<Value>(token, key, &validation).ok());
        let claims = signed.ok_or(TokenError::NotSigned)?.claims.unpacked();
        if !issuer.is_named_in(&claims) {
            return Err(TokenError::OtherIssuer);
        }
        if !issuer.is_audience_of(&claims) {
            return Err(TokenError::OtherAudience);
        }
        if claims.get("sub").and_then(Value::as_text).is_none() {
            return Err(TokenError::NoSubject);
        }
        check_times(&claims, Time::now())?;
        Ok(claims)
    }

    /// The issuer's keys, fetched again if they are old or lack this id.
    async fn keys_for(self: &Arc<Self>, id: Option<&String>) -> Result<Arc<Keys>, TokenError> {
        let can_check =
            |keys: &Keys| keys.named(id).next().is_some() && is_recent(keys.fetched, USABLE_FOR);
        let keys = self.keys.load_full();
        if can_check(&keys) && is_recent(keys.fetched, FRESH_FOR) {
            return Ok(keys);
        }
        // With a usable key in hand, nobody queues behind a slow issuer.
        let last_try = match self.last_try.clone().try_lock_owned() {
            Ok(last_try) => last_try,
            Err(_) if can_check(&keys) => return Ok(keys),
            Err(_) => self.last_try.clone().lock_owned().await,
        };
        // In a task of its own, so that a stranger who hangs up cannot cut every fetch short.
        let refreshed = tokio::spawn(self.clone().refresh(last_try)).await;
        let is_issuer_up = refreshed.unwrap_or(false);
        let keys = self.keys.load_full();
        // A key that is not among the old ones may be a new one, which only the issuer can say.
        if can_check(&keys) || (is_issuer_up && is_recent(keys.fetched, FRESH_FOR)) {
            return Ok(keys);
        }
        Err(TokenError::IssuerDown)
    }

    /// Fetches the keys, unless that has just been tried. Returns whether the latest try worked.
    async fn refresh(self: Arc<Self>, mut last_try: OwnedMutexGuard<LastTry>) -> bool {
        if is_recent(last_try.ended, FETCH_PAUSE) {
            return !last_try.has_failed;
        }
        let fetched = self.fetch().await;
        *last_try = LastTry {
            ended: Time::now(),
            has_failed: fetched.is_err(),
        };
        match fetched {
            Ok(keys) => self.keys.store(Arc::new(Keys {
                fetched: last_try.ended,
                keys,
            })),
            Err(why) => tracing::warn!("cannot read the keys at {}: {why}", self.source.jwks_url),
        }
        !last_try.has_failed
    }

    /// Reads the keys that the issuer publishes now.
    pub async fn fetch(&self) -> Result<Vec<PublishedKey>, KeysError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let (status, body) = net::fetch(
            self.client.get(&self.source.jwks_url),
            net::SMALL_REPLY_BYTES,
        )
        .await?;
        if status != 200 {
            return Err(KeysError::NoKeySet { status });
        }
        let set: Set = serde_json::from_str(&body).map_err(|_| KeysError::NoKeySet { status })?;
        Ok(set
            .keys
            .into_iter()
            .filter_map(PublishedKey::read)
            .take(MAX_KEYS)
            .collect())
    }
}

/// A token must have an expiry. A time that cannot be read counts against it.
fn check_times(claims: &Value, now: Time) -> Result<(), TokenError> {
    let expiry = claims.get("exp").and_then(claimed_time);
    if expiry.is_none_or(|expiry| expiry + CLOCK_LEEWAY <= now) {
        return Err(TokenError::Expired);
    }
    if let Some(start) = claims.get("nbf")
        && claimed_time(start).is_none_or(|start| start - CLOCK_LEEWAY > now)
    {
        return Err(TokenError::Early);
    }
    Ok(())
}

/// Reads seconds since the epoch, and drops any fraction.
fn claimed_time(claim: &Value) -> Option<Time> {
    let seconds: i64 = claim.as_id()?.split('.').next()?.parse().ok()?;
    Some(Time(seconds.checked_mul(1000)?))
}
