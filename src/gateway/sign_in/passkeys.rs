//! Passkeys: enrolment by a one-time link, and assertions that are bound to one purpose.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::sync::Semaphore;
use webauthn_rs::prelude::{
    Passkey, PasskeyAuthentication, PasskeyRegistration, Url, Uuid, Webauthn, WebauthnBuilder,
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

/// The library will not take a chosen challenge, so its own is bound to this in a row that is used once.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "decision")]
pub enum Purpose {
    SignIn,
    Approve { call: CallId, digest: String },
}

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

/// `None` if their passkeys have been removed since.
async fn still(gateway: &Gateway, holder: Option<Holder>) -> Result<Option<Holder>, Refusal> {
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

pub async fn begin_enrolment(gateway: &Gateway, link: &str) -> Result<Json, Refusal> {
    let holder = still(gateway, gateway.store.item(ItemKind::Link, link).await?)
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
    let holder = still(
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

pub async fn challenge(gateway: &Gateway, person: &str, purpose: Purpose) -> Result<Json, Refusal> {
    let _turn = (purpose == Purpose::SignIn)
        .then(|| CHALLENGES.try_acquire())
        .transpose()
        .map_err(|_| Code::RateLimited.because("Try again in a moment."))?;
    let holder = Holder::current(&gateway.store, person).await?;
    let known = passkeys(gateway, &holder).await?;
    if known.is_empty() {
        return Err(Code::NotFound
            .because("No passkey is enrolled under that name. An admin can make you a link."));
    }
    let (options, state) = relying_party(gateway)?
        .start_passkey_authentication(&known)
        .map_err(refused)?;
    let (name, challenge) = (
        random_name(),
        Challenge {
            holder,
            purpose,
            options: json!(options.public_key),
            state,
        },
    );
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

/// Whose assertion it is, and the proof for the record.
pub async fn verify(
    gateway: &Gateway,
    name: &str,
    assertion: &str,
    purpose: &Purpose,
) -> Result<(Holder, Clean), Refusal> {
    let stale = || refused("its challenge has been used, has expired, or was for something else");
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
    let holder = still(gateway, Some(holder))
        .await?
        .ok_or_else(|| refused("it has been removed"))?;
    let assertion = serde_json::from_str(assertion).map_err(refused)?;
    let result = relying_party(gateway)?
        .finish_passkey_authentication(&assertion, &state)
        .map_err(refused)?;

    let mut all = passkeys(gateway, &holder).await?;
    if all
        .iter_mut()
        .find_map(|passkey| passkey.update_credential(&result))
        .ok_or_else(|| refused("it has been removed"))?
    {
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

pub async fn has_any(gateway: &Gateway, person: &str) -> Result<bool, Refusal> {
    Ok(
        !passkeys(gateway, &Holder::current(&gateway.store, person).await?)
            .await?
            .is_empty(),
    )
}
