//! Passkeys: enrolment by a one-time link, and assertions that are bound to one purpose.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::sync::Semaphore;
use webauthn_rs::prelude::{
    AuthenticationResult, Passkey, PasskeyAuthentication, PasskeyRegistration, Url, Uuid, Webauthn,
    WebauthnBuilder,
};

use super::{holders::Holder, random_name};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::{CallId, Code, Refusal},
        redact::{Clean, Redactor},
        time::Time,
    },
    gateway::Gateway,
    store::ItemKind,
};

const CHALLENGE_LIFE: Duration = Duration::from_secs(300);
const MAX_PASSKEYS: usize = 10;
/// Anyone may ask for a challenge to sign in with, and each is a write.
static CHALLENGES: Semaphore = Semaphore::const_new(4);

/// What an assertion is for. The library will not take a chosen challenge, so its own is bound to this in a row
/// that is used once.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "decision")]
pub enum Purpose {
    SignIn,
    Approve { call: CallId, digest: String },
}

/// A challenge that has been given out, as it is stored until it is used.
#[derive(Serialize, Deserialize)]
struct Challenge {
    holder: Holder,
    purpose: Purpose,
    options: Json,
    state: PasskeyAuthentication,
}

fn relying_party(gateway: &Gateway) -> Result<Webauthn, Refusal> {
    let build = || {
        let url = Url::parse(&gateway.public_url()).ok()?;
        WebauthnBuilder::new(url.domain()?, &url)
            .ok()?
            .rp_name("tillkeeper")
            .build()
            .ok()
    };
    build().ok_or_else(|| {
        Code::WrongState.because("Passkeys need `public_url` to have a host name, not an address.")
    })
}

fn refused(why: impl std::fmt::Display) -> Refusal {
    Code::NotAuthorized.because(format!("The passkey was refused: {why}."))
}

async fn passkeys(gateway: &Gateway, holder: &Holder) -> Result<Vec<Passkey>, Refusal> {
    Ok(gateway
        .store
        .item(ItemKind::Passkeys, &holder.key())
        .await?
        .unwrap_or_default())
}

/// The holder, or `None` if their passkeys have been removed since.
async fn if_current(gateway: &Gateway, holder: Option<Holder>) -> Result<Option<Holder>, Refusal> {
    let Some(holder) = holder else {
        return Ok(None);
    };
    if holder.is_current(&gateway.store).await? {
        Ok(Some(holder))
    } else {
        Ok(None)
    }
}

fn no_link() -> Refusal {
    Code::NotFound.because("This link has been used, or has expired. Ask an admin for a new one.")
}

/// The options with which a browser makes a passkey for the person whose link this is.
pub async fn begin_enrolment(gateway: &Gateway, link: &str) -> Result<Json, Refusal> {
    let holder = if_current(gateway, gateway.store.item(ItemKind::Link, link).await?)
        .await?
        .ok_or_else(no_link)?;
    let person = &holder.person;
    let known = passkeys(gateway, &holder)
        .await?
        .iter()
        .map(|passkey| passkey.cred_id().clone())
        .collect();
    let handle = Uuid::from_bytes(
        gateway
            .store
            .vault()
            .tagger
            .tag("passkey user", [person.as_str()])
            .0,
    );
    let (options, state) = relying_party(gateway)?
        .start_passkey_registration(handle, person, person, Some(known))
        .map_err(refused)?;
    gateway
        .store
        .put_item(
            ItemKind::Enrolment,
            link,
            &state,
            Time::now() + CHALLENGE_LIFE,
            None,
        )
        .await?;
    Ok(json!({ "challenge": link, "options": options.public_key }))
}

/// Checks and stores the passkey that the browser made, and uses up the link.
pub async fn finish_enrolment(
    gateway: &Gateway,
    link: &str,
    credential: &str,
) -> Result<(), Refusal> {
    let state: PasskeyRegistration = gateway
        .store
        .item(ItemKind::Enrolment, link)
        .await?
        .ok_or_else(no_link)?;
    let passkey = relying_party(gateway)?
        .finish_passkey_registration(&serde_json::from_str(credential).map_err(refused)?, &state)
        .map_err(refused)?;
    let holder = if_current(
        gateway,
        gateway.store.take_item(ItemKind::Link, link).await?,
    )
    .await?
    .ok_or_else(no_link)?;
    let live = gateway.live_config();
    let details = json!({  "id": passkey.cred_id(), "public_key": passkey.get_public_key() });
    let record = Line::new(AuditEvent::PasskeyEnrolled, Time::now(), &holder.person).with(vec![(
        "passkey",
        Redactor::basic(&live.secrets).clean(&details),
    )]);
    let mut all = passkeys(gateway, &holder).await?;
    all.insert(0, passkey);
    all.truncate(MAX_PASSKEYS);
    Ok(gateway
        .store
        .put_item(
            ItemKind::Passkeys,
            &holder.key(),
            &all,
            Time::NEVER,
            Some(record),
        )
        .await?)
}

/// Makes a challenge for one of this person's passkeys to sign, for one purpose.
pub async fn challenge(gateway: &Gateway, person: &str, purpose: Purpose) -> Result<Json, Refusal> {
    let _turn = match purpose {
        Purpose::SignIn => {
            let busy = |_| Code::RateLimited.because("Try again in a moment.");
            Some(CHALLENGES.try_acquire().map_err(busy)?)
        }
        Purpose::Approve { .. } => None,
    };
    let holder = Holder::current(&gateway.store, person).await?;
    let known = passkeys(gateway, &holder).await?;
    if known.is_empty() {
        return Err(Code::NotFound
            .because("No passkey is enrolled under that name. An admin can make you a link."));
    }
    let (options, state) = relying_party(gateway)?
        .start_passkey_authentication(&known)
        .map_err(refused)?;
    let name = random_name();
    let challenge = Challenge {
        holder,
        purpose,
        options: json!(options.public_key),
        state,
    };
    gateway
        .store
        .put_item(
            ItemKind::Challenge,
            &name,
            &challenge,
            Time::now() + CHALLENGE_LIFE,
            None,
        )
        .await?;
    Ok(json!({ "challenge": name, "options": challenge.options }))
}

/// Checks an assertion, and uses up its challenge. Returns whose it is, and the proof for the record.
pub async fn verify(
    gateway: &Gateway,
    name: &str,
    assertion: &str,
    purpose: &Purpose,
) -> Result<(Holder, Clean), Refusal> {
    let stale = || refused("its challenge has been used, has expired, or was for something else");
    // A read comes first, so that a made-up name costs no write.
    gateway
        .store
        .item::<serde::de::IgnoredAny>(ItemKind::Challenge, name)
        .await?
        .ok_or_else(stale)?;
    let challenge: Option<Challenge> = gateway.store.take_item(ItemKind::Challenge, name).await?;
    let Challenge {
        holder,
        options,
        state,
        ..
    } = challenge
        .filter(|challenge| challenge.purpose == *purpose)
        .ok_or_else(stale)?;
    let holder = if_current(gateway, Some(holder))
        .await?
        .ok_or_else(|| refused("it has been removed"))?;
    let assertion = serde_json::from_str(assertion).map_err(refused)?;
    let result = relying_party(gateway)?
        .finish_passkey_authentication(&assertion, &state)
        .map_err(refused)?;

    let mut all = passkeys(gateway, &holder).await?;
    let has_changed =
        update_counter(&mut all, &result).ok_or_else(|| refused("it has been removed"))?;
    if has_changed {
        gateway
            .store
            .put_item(ItemKind::Passkeys, &holder.key(), &all, Time::NEVER, None)
            .await?;
    }
    let proof = json!({ "person": holder.person, "bound_to": purpose, "challenge": options["challenge"], "assertion": assertion });
    Ok((
        holder,
        Redactor::basic(&gateway.live_config().secrets).clean(&proof),
    ))
}

/// Notes a use on the passkey that signed. Returns whether that changed it, or `None` if it is not among these.
fn update_counter(passkeys: &mut [Passkey], result: &AuthenticationResult) -> Option<bool> {
    for passkey in passkeys {
        if let Some(has_changed) = passkey.update_credential(result) {
            return Some(has_changed);
        }
    }
    None
}

/// Whether this person has a passkey enrolled.
pub async fn has_any(gateway: &Gateway, person: &str) -> Result<bool, Refusal> {
    let holder = Holder::current(&gateway.store, person).await?;
    Ok(!passkeys(gateway, &holder).await?.is_empty())
}
