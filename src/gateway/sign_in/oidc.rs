//! Signs a person in at the company's login provider: OpenID Connect's code flow, with PKCE.
//!
//! [`begin`] says where to send the browser. [`finish`] takes what the browser comes back with, and says who it is.

mod claims;

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use self::claims::text_at;
use super::{jwt::Verifier, random_name, sessions::Proof};
use crate::{
    domain::{
        seal::{Purpose, Sealed},
        time::Time,
        wire::{Shape, Value, json, path::encode_query_value, quote, text::one_line},
    },
    gateway::{
        Gateway,
        live_config::{LiveConfig, MissingSecret},
    },
    policy::config::{Issuer, KeySource, Login, file::ClientAuth},
    system::net,
};

/// How long a person has to sign in at the provider.
pub const ATTEMPT_LIFE: Duration = Duration::from_secs(600);
const SHOWN_ERROR_BYTES: usize = 600;
const TIMEOUT: Duration = Duration::from_secs(10);

/// A login that has begun.
pub struct Begun {
    /// The provider's page, to which the browser is sent.
    pub url: Url,
    /// What the browser must keep and bring back, so that only the browser that began can finish.
    pub sealed_attempt: Vec<u8>,
}

/// What a browser brings back from the provider. None of it is trusted yet.
pub struct Callback<'a> {
    pub sealed_attempt: Option<Vec<u8>>,
    pub state: Option<&'a str>,
    pub code: Option<&'a str>,
    pub error: Option<&'a str>,
    pub error_description: Option<&'a str>,
}

/// A login that has ended.
pub struct Finished {
    pub proof: Result<Proof, LoginError>,
    /// The page that the person wanted when they began.
    pub next: String,
}

/// Why a login failed. The text is shown to the person, and logged.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("no `login` is configured")]
    NotConfigured,
    #[error(transparent)]
    Client(#[from] net::ClientError),
    #[error(transparent)]
    Fetch(#[from] net::FetchError),
    #[error(transparent)]
    Secret(#[from] MissingSecret),
    #[error("the provider answered {status}")]
    NoDocument { status: u16 },
    #[error("its discovery document: {0}")]
    BadDiscovery(serde_json::Error),
    #[error("the provider calls itself {}; write that as `login.issuer`", quote(.0))]
    OtherIssuer(String),
    #[error("the provider names an address without TLS")]
    NoTls,
    #[error("{0}")]
    BadEndpoint(url::ParseError),
    #[error("it was not begun in this browser at `public_url`, or it took too long")]
    NoAttempt,
    #[error("the provider said: {0}")]
    Refused(String),
    #[error("its ID token does not verify")]
    BadIdToken,
    #[error("its ID token is from another attempt")]
    OtherAttempt,
    #[error("its user information is about someone else")]
    OtherSubject,
    #[error(
        "it gave no verified email address (if it never sends `email_verified`, see `login.subject_claim`)"
    )]
    NoVerifiedEmail,
    #[error("this address cannot be a name; list it under `people`")]
    EmailIsNoName,
    #[error("it gave no `{0}` claim that can name a person")]
    NoSubject(String),
    #[error(
        "it left out your groups, since there are too many; have it send only the groups that are assigned to this application, or use app roles"
    )]
    TooManyGroups,
}

impl LoginError {
    /// An OAuth error, with as much of the provider's own explanation as a page has room for.
    fn refused(error: &str, description: Option<&str>) -> Self {
        let said = match description {
            Some(description) => format!("{error} ({description})"),
            None => error.into(),
        };
        Self::Refused(one_line(
            &said[..said.floor_char_boundary(SHOWN_ERROR_BYTES)],
        ))
    }
}

/// The secrets of one login, from its start to its end. The browser keeps them, sealed.
#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    next: String,
    until: Time,
}

/// What the provider publishes about itself.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

/// The configured provider, once its discovery document has been read and checked.
struct Provider<'a> {
    login: &'a Login,
    client: reqwest::Client,
    discovery: Discovery,
}

/// Begins a login. `next` is the page to go to afterwards.
pub async fn begin(gateway: &Gateway, next: String) -> Result<Begun, LoginError> {
    let live = gateway.live_config();
    let login = live
        .config
        .login
        .as_ref()
        .ok_or(LoginError::NotConfigured)?;
    let provider = Provider::discover(login).await?;
    let attempt = Attempt {
        state: random_name(),
        nonce: random_name(),
        verifier: random_name(),
        next,
        until: Time::now() + ATTEMPT_LIFE,
    };
    Ok(Begun {
        url: provider.authorization_url(&attempt, &redirect_uri(gateway))?,
        sealed_attempt: attempt.seal(gateway),
    })
}

/// Ends a login: exchanges the provider's code for tokens, and reads from them who has signed in.
pub async fn finish(gateway: &Gateway, mut callback: Callback<'_>) -> Finished {
    let sealed = callback.sealed_attempt.take();
    match sealed.and_then(|sealed| Attempt::open(gateway, sealed)) {
        Some(attempt) => Finished {
            proof: prove(gateway, &attempt, callback).await,
            next: attempt.next,
        },
        None => Finished {
            proof: Err(LoginError::NoAttempt),
            next: String::new(),
        },
    }
}

async fn prove(
    gateway: &Gateway,
    attempt: &Attempt,
    callback: Callback<'_>,
) -> Result<Proof, LoginError> {
    if attempt.until <= Time::now() || callback.state != Some(&attempt.state) {
        return Err(LoginError::NoAttempt);
    }
    let Some(code) = callback.code else {
        return Err(LoginError::refused(
            callback.error.unwrap_or("nothing"),
            callback.error_description,
        ));
    };

    let live = gateway.live_config();
    let login = live
        .config
        .login
        .as_ref()
        .ok_or(LoginError::NotConfigured)?;
    let provider = Provider::discover(login).await?;
    let tokens = provider
        .exchange_code(&live, code, attempt, &redirect_uri(gateway))
        .await?;
    let claims = provider.verify_id_token(&tokens, attempt).await?;
    let claims = provider.with_user_info(claims, &tokens).await?;
    claims::proof_from(&claims, login, &live.config.directory)
}

/// Whether the provider can be reached, and describes itself as configured. It signs nobody in.
pub async fn reach(login: &Login) -> Result<(), LoginError> {
    Provider::discover(login).await?;
    Ok(())
}

fn redirect_uri(gateway: &Gateway) -> String {
    format!("{}/login/callback", gateway.public_url())
}

impl Attempt {
    fn seal(&self, gateway: &Gateway) -> Vec<u8> {
        gateway.store.vault().seal_json(Purpose::Login, "", self).0
    }

    fn open(gateway: &Gateway, sealed: Vec<u8>) -> Option<Self> {
        gateway
            .store
            .vault()
            .open_json(Purpose::Login, "", &Sealed(sealed))
            .ok()
    }
}

impl Discovery {
    fn client_auth(&self) -> ClientAuth {
        let takes = |method: &str| {
            self.token_endpoint_auth_methods_supported
                .iter()
                .any(|own| own == method)
        };
        if takes("client_secret_post") && !takes("client_secret_basic") {
            ClientAuth::Body
        } else {
            ClientAuth::Basic
        }
    }

    /// Whether every endpoint has TLS, or is on this machine.
    fn is_secure(&self) -> bool {
        [
            &self.authorization_endpoint,
            &self.token_endpoint,
            &self.jwks_uri,
        ]
        .into_iter()
        .chain(&self.userinfo_endpoint)
        .all(|url| {
            Url::parse(url).is_ok_and(|url| url.scheme() == "https" || net::is_loopback(&url))
        })
    }
}

impl<'a> Provider<'a> {
    async fn discover(login: &'a Login) -> Result<Self, LoginError> {
        let client = net::client(login.ca_file.as_deref(), TIMEOUT)?;
        let issuer = login.issuer.trim_end_matches('/');
        let url = format!("{issuer}/.well-known/openid-configuration");
        let document = fetch_json(client.get(url)).await?;
        let discovery: Discovery =
            serde_json::from_value(document.to_serde()).map_err(LoginError::BadDiscovery)?;
        if discovery.issuer != login.issuer {
            return Err(LoginError::OtherIssuer(discovery.issuer));
        }
        if !discovery.is_secure() {
            return Err(LoginError::NoTls);
        }
        Ok(Self {
            login,
            client,
            discovery,
        })
    }

    fn authorization_url(&self, attempt: &Attempt, redirect_uri: &str) -> Result<Url, LoginError> {
        let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier));
        let parameters = [
            ("response_type", "code"),
            ("client_id", &self.login.client_id),
            ("redirect_uri", redirect_uri),
            ("scope", &self.login.scopes),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        Url::parse_with_params(&self.discovery.authorization_endpoint, parameters)
            .map_err(LoginError::BadEndpoint)
    }

    /// Returns the token endpoint's document, which has the ID token and the access token.
    async fn exchange_code(
        &self,
        live: &LiveConfig,
        code: &str,
        attempt: &Attempt,
        redirect_uri: &str,
    ) -> Result<Value, LoginError> {
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let client_id = self.login.client_id.as_str();
        let secret = match &self.login.client_secret {
            Some(name) => Some(live.secret(name)?),
            None => None,
        };
        let mut request = self.client.post(&self.discovery.token_endpoint);
        // The client is named in one place only. Okta refuses a request that names it in two.
        match (
            secret,
            self.login
                .client_auth
                .unwrap_or(self.discovery.client_auth()),
        ) {
            (Some(secret), ClientAuth::Basic) => {
                request = request.basic_auth(
                    encode_query_value(client_id),
                    Some(encode_query_value(secret)),
                );
            }
            (Some(secret), ClientAuth::Body) => {
                fields.extend([("client_id", client_id), ("client_secret", secret)])
            }
            (None, _) => fields.push(("client_id", client_id)),
        }
        fetch_json(request.form(&fields)).await
    }

    /// Returns the ID token's claims, if the provider signed it for this client and this attempt.
    async fn verify_id_token(
        &self,
        tokens: &Value,
        attempt: &Attempt,
    ) -> Result<Value, LoginError> {
        let issuer = Issuer {
            name: self.discovery.issuer.clone(),
            audience: self.login.client_id.clone(),
            audience_claim: None,
            keys: KeySource {
                jwks_url: self.discovery.jwks_uri.clone(),
                ca_file: self.login.ca_file.clone(),
            },
        };
        let verifier = Verifier::new(&issuer.keys)?;
        let id_token = text_at(tokens, "id_token").ok_or(LoginError::BadIdToken)?;
        let claims = verifier
            .verify(id_token, &issuer)
            .await
            .map_err(|_| LoginError::BadIdToken)?;
        let is_for_us = claims
            .get("azp")
            .is_none_or(|party| party.as_text() == Some(&self.login.client_id));
        if !is_for_us || text_at(&claims, "nonce") != Some(&attempt.nonce) {
            return Err(LoginError::OtherAttempt);
        }
        Ok(claims)
    }

    /// Many providers keep the email address, its verification or the groups out of the ID token, so they are asked for apart.
    async fn with_user_info(&self, claims: Value, tokens: &Value) -> Result<Value, LoginError> {
        let Some(url) = &self.discovery.userinfo_endpoint else {
            return Ok(claims);
        };
        if claims::are_enough(&claims, self.login) {
            return Ok(claims);
        }
        // If the provider gave no access token, its own refusal says so.
        let access_token = text_at(tokens, "access_token").unwrap_or("");
        let user_info = fetch_json(self.client.get(url).bearer_auth(access_token)).await?;
        if user_info.get("sub") != claims.get("sub") {
            return Err(LoginError::OtherSubject);
        }
        Ok(claims::joined(&claims, &user_info))
    }
}

async fn fetch_json(request: reqwest::RequestBuilder) -> Result<Value, LoginError> {
    let (status, body) = net::fetch(request, net::SMALL_REPLY_BYTES).await?;
    let document =
        json::parse(&body, Shape::TRUSTED).map_err(|_| LoginError::NoDocument { status })?;
    if status == 200 {
        return Ok(document);
    }
    // Okta has names of its own for some errors.
    let description =
        text_at(&document, "error_description").or(text_at(&document, "errorSummary"));
    match text_at(&document, "error").or(text_at(&document, "errorCode")) {
        Some(error) => Err(LoginError::refused(error, description)),
        None => Err(LoginError::NoDocument { status }),
    }
}
