//! Reads who has signed in from a provider's claims.

use super::LoginError;
use crate::{
    domain::wire::{Map, Value},
    gateway::sign_in::sessions::Proof,
    policy::{
        config::{Directory, Login, named_claim},
        yaml::is_name,
    },
};

pub(super) fn text_at<'v>(object: &'v Value, name: &str) -> Option<&'v str> {
    object.get(name)?.as_text()
}

/// Whether an ID token says all that is needed.
pub(super) fn are_enough(claims: &Value, login: &Login) -> bool {
    let names_someone = match &login.subject_claim {
        Some(name) => named_claim(claims, name).is_some(),
        None => {
            claims.get("email").is_some()
                && (login.trust_email || claims.get("email_verified").is_some())
        }
    };
    names_someone && (!login.uses_groups || named_claim(claims, &login.groups_claim).is_some())
}

/// Where both have a claim, the token's counts.
pub(super) fn joined(token: &Value, user_info: &Value) -> Value {
    let mut all: Map = user_info.as_map().cloned().unwrap_or_default();
    // A verification is of the address that stands beside it.
    if token
        .get("email")
        .is_some_and(|own| Some(own) != all.get("email"))
    {
        all.remove("email_verified");
    }
    all.extend(token.as_map().cloned().unwrap_or_default());
    Value::Map(all)
}

pub(super) fn proof_from(
    claims: &Value,
    login: &Login,
    directory: &Directory,
) -> Result<Proof, LoginError> {
    let subject_claim = login.subject_claim.as_deref().unwrap_or("sub");
    let no_subject = || LoginError::NoSubject(subject_claim.into());
    let subject = named_claim(claims, subject_claim)
        .and_then(Value::as_id)
        .ok_or_else(no_subject)?;
    let name = match directory.name_for_login(subject) {
        Some(name) => name,
        None => name_by_email(claims, login, directory)?,
    };
    if !is_name(&name) {
        return Err(no_subject());
    }
    let listed = directory.people.contains_key(&name);
    let has_own_roles = directory
        .people
        .get(&name)
        .is_some_and(|person| !person.roles.is_empty());
    // Past 200 groups, Entra sends only a pointer to them.
    let groups_were_left_out = claims.at(["_claim_names", &login.groups_claim]).is_some();
    if groups_were_left_out && login.uses_groups && !has_own_roles {
        return Err(LoginError::TooManyGroups);
    }
    Ok(Proof::Oidc {
        name,
        login: subject.into(),
        groups: groups(claims, login),
        listed,
    })
}

/// The entry under `people` with their verified address, or else the address itself.
fn name_by_email(
    claims: &Value,
    login: &Login,
    directory: &Directory,
) -> Result<String, LoginError> {
    let email = verified_email(claims, login).ok_or(LoginError::NoVerifiedEmail)?;
    match directory.person_at(&email) {
        Some(person) => Ok(person.name.clone()),
        None if is_name(&email) => Ok(email),
        None => Err(LoginError::EmailIsNoName),
    }
}

fn verified_email(claims: &Value, login: &Login) -> Option<String> {
    let is_verified = match claims.get("email_verified") {
        Some(flag) => *flag == Value::Bool(true) || flag.as_text() == Some("true"),
        None => login.trust_email,
    };
    let email = text_at(claims, "email")?;
    if !is_verified || !email.contains('@') {
        return None;
    }
    Some(email.to_ascii_lowercase())
}

/// The claim may be a list, or one group alone.
fn groups(claims: &Value, login: &Login) -> Vec<String> {
    let groups: &[Value] = match named_claim(claims, &login.groups_claim) {
        Some(Value::List(groups)) => groups,
        Some(group) => std::slice::from_ref(group),
        None => &[],
    };
    groups
        .iter()
        .filter_map(Value::as_id)
        .map(String::from)
        .collect()
}
