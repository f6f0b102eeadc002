//! The company's login: OpenID Connect's code flow, with PKCE.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{PageResult, Problem, session::ConsoleRequest};
use crate::{
    domain::{
        call::Code,
        time::Time,
        wire::{Shape, Value, form, json, path::encode_query_value, quote},
    },
    gateway::sign_in::{random_name, sessions::Proof, user_token::UserVerifier},
    policy::{
        config::{Login, Users},
        yaml::is_name,
    },
    system::net,
};

const COOKIE: &str = "tillkeeper_login";
const ATTEMPT_LIFE: Duration = Duration::from_secs(600);
const TIMEOUT: Duration = Duration::from_secs(10);

/// It travels sealed in a cookie, so that only the browser that began can finish.
#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    next: String,
    until: Time,
}

#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
}

fn failed(why: String) -> Problem {
    tracing::warn!("the company's login failed: {why}");
    Problem {
        back: "/login".into(),
        ..Code::Unauthenticated
            .because(format!("The company's login failed: {why}."))
            .into()
    }
}

async fn document(request: reqwest::RequestBuilder) -> Result<Value, String> {
    let (status, body) = net::fetch(request, net::SMALL_REPLY_BYTES).await?;
    json::parse(&body, Shape::TRUSTED)
        .ok()
        .filter(|_| status == 200)
        .ok_or(format!("the provider answered {status}"))
}

async fn discover(login: Option<&Login>) -> Result<(&Login, reqwest::Client, Provider), String> {
    let login = login.ok_or("no `login` is configured")?;
    let client = net::client(login.ca_file.as_deref(), TIMEOUT)?;
    let found = document(client.get(format!(
        "{}/.well-known/openid-configuration",
        login.issuer.trim_end_matches('/')
    )))
    .await?;
    let provider: Provider = serde_json::from_value(found.to_serde())
        .map_err(|error| format!("its discovery document: {error}"))?;
    let is_safe = |url: &String| {
        url::Url::parse(url).is_ok_and(|url| url.scheme() == "https" || net::is_loopback(&url))
    };
    let all_safe = [
        &provider.authorization_endpoint,
        &provider.token_endpoint,
        &provider.jwks_uri,
    ]
    .into_iter()
    .chain(&provider.userinfo_endpoint)
    .all(is_safe);
    match provider.issuer == login.issuer {
        false => Err(format!(
            "the provider calls itself {}; write that as `login.issuer`",
            quote(&provider.issuer)
        )),
        true if all_safe => Ok((login, client, provider)),
        true => Err("the provider names an address without TLS".into()),
    }
}

/// For `doctor`.
pub async fn reach_login(login: &Login) -> Result<(), String> {
    discover(Some(login)).await.map(drop)
}

fn callback(request: &ConsoleRequest) -> String {
    format!("{}/login/callback", request.gateway.public_url())
}

pub(super) async fn begin(request: ConsoleRequest) -> PageResult {
    let (live, next) = (
        request.gateway.live_config(),
        request.query(&["next"])?.get("next")?.unwrap_or_default(),
    );
    let (login, _, provider) = discover(live.config.login.as_ref()).await.map_err(failed)?;
    let attempt = Attempt {
        state: random_name(),
        nonce: random_name(),
        verifier: random_name(),
        next,
        until: Time::now() + ATTEMPT_LIFE,
    };
    let parameters = [
        ("response_type", "code"),
        ("client_id", &login.client_id),
        ("redirect_uri", &callback(&request)),
        ("scope", &login.scopes),
        ("state", &attempt.state),
        ("nonce", &attempt.nonce),
        (
            "code_challenge",
            &URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier)),
        ),
        ("code_challenge_method", "S256"),
    ];
    let url = url::Url::parse_with_params(&provider.authorization_endpoint, parameters)
        .map_err(|error| failed(error.to_string()))?;
    let sealed = request.gateway.seal_login(&attempt);
    Ok(request.redirect_with_cookie(
        url.as_str(),
        COOKIE,
        &URL_SAFE_NO_PAD.encode(sealed),
        ATTEMPT_LIFE,
    ))
}

pub(super) async fn finish(request: ConsoleRequest) -> PageResult {
    let (proof, next) = identify(&request).await.map_err(failed)?;
    request.sign_in(proof, &next).await
}

async fn identify(request: &ConsoleRequest) -> Result<(Proof, String), String> {
    let pairs = form::pairs(request.parts.uri.query().unwrap_or_default()).unwrap_or_default();
    let given = |name: &str| {
        pairs
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    };
    let open = |cookie| {
        request
            .gateway
            .open_login::<Attempt>(URL_SAFE_NO_PAD.decode(cookie).ok()?)
    };
    let attempt = request
        .cookie(COOKIE)
        .and_then(open)
        .filter(|attempt| attempt.until > Time::now() && given("state") == Some(&attempt.state));
    let attempt =
        attempt.ok_or("it was not begun in this browser at `public_url`, or it took too long")?;
    let code = given("code").ok_or_else(|| {
        format!(
            "the provider said {}",
            quote(given("error").unwrap_or_default())
        )
    })?;

    let live = request.gateway.live_config();
    let (login, client, provider) = discover(live.config.login.as_ref()).await?;
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", &callback(request)),
        ("code_verifier", &attempt.verifier),
        ("client_id", &login.client_id),
    ];
    let mut exchange = client.post(&provider.token_endpoint).form(&fields);
    if let Some(secret) = &login.client_secret {
        exchange = exchange.basic_auth(
            encode_query_value(&login.client_id),
            Some(encode_query_value(live.secret(secret)?)),
        );
    }
    let tokens = document(exchange).await?;
    let token = |name| {
        tokens
            .get(name)
            .and_then(Value::as_text)
            .unwrap_or_default()
    };
    let issuer = Users {
        issuer: provider.issuer,
        audience: login.client_id.clone(),
        jwks_url: provider.jwks_uri,
        ca_file: login.ca_file.clone(),
    };
    let mut claims = UserVerifier::new(&issuer)?
        .verify(token("id_token"))
        .await
        .map_err(|_| "its ID token does not verify")?;
    let is_for_us = claims
        .get("azp")
        .is_none_or(|party| party.as_text() == Some(&login.client_id));
    if !is_for_us || claims.get("nonce").and_then(Value::as_text) != Some(&attempt.nonce) {
        return Err("its ID token is from another attempt".into());
    }
    // Many providers keep these out of the token.
    let lacks = ["email", &login.groups_claim]
        .iter()
        .any(|name| claims.get(name).is_none());
    if let (Some(url), true) = (&provider.userinfo_endpoint, lacks) {
        let more = document(client.get(url).bearer_auth(token("access_token"))).await?;
        if more.get("sub") != claims.get("sub") {
            return Err("its user information is about someone else".into());
        }
        claims = [more, claims]
            .iter()
            .filter_map(Value::as_map)
            .flatten()
            .map(|(name, value)| (name, value.clone()))
            .collect();
    }

    let is_verified = claims
        .get("email_verified")
        .map_or(login.trust_email, |flag| {
            *flag == Value::Bool(true) || flag.as_text() == Some("true")
        });
    let email = claims
        .get("email")
        .and_then(Value::as_text)
        .map(str::to_ascii_lowercase)
        .filter(|email| is_verified && email.contains('@'));
    let email = email.ok_or(
        "it gave no verified email address (if it never sends `email_verified`, see `login.trust_email`)",
    )?;
    let groups = match claims.get(&login.groups_claim) {
        Some(Value::List(groups)) => groups
            .iter()
            .filter_map(Value::as_id)
            .map(String::from)
            .collect(),
        other => other
            .and_then(Value::as_id)
            .map(String::from)
            .into_iter()
            .collect(),
    };
    let entry = live
        .config
        .directory
        .person_at(&email)
        .map(|person| person.name.clone());
    let listed = entry.is_some();
    let name = entry
        .or(Some(email).filter(|email| is_name(email)))
        .ok_or("this address cannot be a name; list it under `people`")?;
    let login = claims
        .get("sub")
        .and_then(Value::as_id)
        .ok_or("it gave no subject")?
        .into();
    Ok((
        Proof::Oidc {
            name,
            login,
            groups,
            listed,
        },
        attempt.next,
    ))
}
