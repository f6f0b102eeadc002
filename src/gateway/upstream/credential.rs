//! Turns secrets into the headers that an upstream expects.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::{
    domain::{
        call::{Tag, Tagger},
        redact::Secrets,
        time::Time,
    },
    policy::config::{Auth, UpstreamConfig},
    system::net,
};

/// The life of an access token whose issuer does not say.
const DEFAULT_TOKEN_SECONDS: u64 = 300;

pub(super) struct Credential {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub secrets: Arc<Secrets>,
}

pub(super) struct Credentials {
    /// Changes when a secret does, or the place of the idempotency key.
    pub fingerprint: Option<Tag>,
    /// For a command.
    pub environment: Vec<(String, SecretString)>,
    kind: Kind,
}

enum Kind {
    Fixed(Arc<Credential>),
    Oauth2(Arc<Oauth2>),
    Unusable(String),
}

/// An access token, and until when to use it.
type Token = (Arc<Credential>, Time);

struct Oauth2 {
    client: reqwest::Client,
    token_url: String,
    login: Credential,
    /// Locked while a token is fetched, so that a crowd fetches one.
    token: Arc<Mutex<Option<Token>>>,
}

fn sensitive(name: HeaderName, text: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some((name, value))
}

fn headers(
    auth: &Auth,
    values: &BTreeMap<String, SecretString>,
) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let header = |name: HeaderName, secret: &str, write: fn(&str) -> Option<String>| {
        let fix = format!("run `tillkeeper secret set {secret}`");
        let text = values
            .get(secret)
            .and_then(|value| write(value.expose_secret()))
            .ok_or_else(|| format!("the secret `{secret}` must be `id:secret`; {fix}"))?;
        sensitive(name, &text).ok_or_else(|| {
            format!("the secret `{secret}` has a character that a header cannot carry; {fix}")
        })
    };
    match auth {
        Auth::None | Auth::Env(_) => Ok(Vec::new()),
        Auth::Bearer(secret) => Ok(vec![header(header::AUTHORIZATION, secret, |value| {
            Some(format!("Bearer {value}"))
        })?]),
        Auth::Basic(secret) | Auth::Oauth2 { secret, .. } => {
            let basic = |value: &str| {
                value
                    .contains(':')
                    .then(|| format!("Basic {}", STANDARD.encode(value)))
            };
            Ok(vec![header(header::AUTHORIZATION, secret, basic)?])
        }
        Auth::Headers(named) => (named.iter())
            .map(|(name, secret)| {
                header(
                    name.parse().map_err(|_| "bad header name")?,
                    secret,
                    |value| Some(value.into()),
                )
            })
            .collect(),
    }
}

impl Credentials {
    pub fn new(
        config: &UpstreamConfig,
        values: &BTreeMap<String, SecretString>,
        missing: Option<String>,
        secrets: Arc<Secrets>,
        tagger: &Tagger,
    ) -> Result<Self, String> {
        let used: Option<Vec<_>> = config
            .auth
            .secrets()
            .into_iter()
            .map(|name| Some(values.get(name)?.expose_secret()))
            .collect();
        let kind = match (
            missing.map_or_else(|| headers(&config.auth, values), Err),
            &config.auth,
        ) {
            (Err(why), _) => Kind::Unusable(why),
            (Ok(headers), Auth::Oauth2 { token_url, .. }) => Kind::Oauth2(Arc::new(Oauth2 {
                client: net::client(config.ca_file.as_deref(), config.timeout)?,
                token_url: token_url.clone(),
                login: Credential { headers, secrets },
                token: Arc::default(),
            })),
            (Ok(headers), _) => Kind::Fixed(Arc::new(Credential { headers, secrets })),
        };
        let key_name = config
            .idempotency
            .as_ref()
            .map(|idempotency| idempotency.place.name());
        let variables = if let Auth::Env(named) = &config.auth {
            &named[..]
        } else {
            &[]
        };
        let environment = variables
            .iter()
            .filter_map(|(name, secret)| Some((name.clone(), values.get(secret)?.clone())));
        Ok(Self {
            fingerprint: used
                .map(|used| tagger.tag("credential", used.into_iter().chain(key_name))),
            environment: environment.collect(),
            kind,
        })
    }

    pub fn problem(&self) -> Option<&str> {
        match &self.kind {
            Kind::Unusable(why) => Some(why),
            _ => None,
        }
    }

    pub async fn current(&self) -> Result<Arc<Credential>, String> {
        match &self.kind {
            Kind::Fixed(credential) => Ok(credential.clone()),
            Kind::Unusable(why) => Err(why.clone()),
            Kind::Oauth2(oauth) => Box::pin(oauth.current()).await,
        }
    }

    /// The upstream answered 401, so an access token is fetched afresh next time.
    pub fn refused(&self, credential: &Arc<Credential>) {
        if let Kind::Oauth2(oauth) = &self.kind
            && let Ok(mut token) = oauth.token.try_lock()
        {
            token.take_if(|(current, _)| Arc::ptr_eq(current, credential));
        }
    }
}

impl Oauth2 {
    async fn current(self: &Arc<Self>) -> Result<Arc<Credential>, String> {
        let mut token = self.token.clone().lock_owned().await;
        if let Some((credential, _)) = token.as_ref().filter(|(_, until)| *until > Time::now()) {
            return Ok(credential.clone());
        }
        // In a task of its own, so that a token which comes too late for this call is there for the next.
        let oauth = self.clone();
        let fetch = async move { Ok(token.insert(oauth.fetch().await?).0.clone()) };
        tokio::spawn(fetch)
            .await
            .map_err(|error| error.to_string())?
    }

    async fn fetch(&self) -> Result<Token, String> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<serde_json::Value>,
        }
        let request = self
            .client
            .post(&self.token_url)
            .headers(self.login.headers.iter().cloned().collect());
        let (status, body) = net::fetch(
            request.form(&[("grant_type", "client_credentials")]),
            net::SMALL_REPLY_BYTES,
        )
        .await
        .map_err(|why| format!("no access token: {why}"))?;
        let unusable =
            || format!("the token endpoint answered {status} with no usable access token");
        let granted: Granted = serde_json::from_str(&body)
            .ok()
            .filter(|_| status == 200)
            .ok_or_else(unusable)?;
        let mut secrets = (*self.login.secrets).clone();
        secrets.add(&granted.access_token);
        let header = sensitive(
            header::AUTHORIZATION,
            &format!("Bearer {}", granted.access_token),
        )
        .ok_or_else(unusable)?;
        let credential = Arc::new(Credential {
            headers: vec![header],
            secrets: Arc::new(secrets),
        });
        // Some issuers write the number as text.
        let seconds = granted
            .expires_in
            .and_then(|life| life.as_u64().or_else(|| life.as_str()?.parse().ok()));
        let life = Duration::from_secs(seconds.unwrap_or(DEFAULT_TOKEN_SECONDS));
        Ok((credential, Time::now() + (life - life / 5)))
    }
}
