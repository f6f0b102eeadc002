//! Who signs the tokens of customers, people or agents, and for which audience.

use std::path::{Path, PathBuf};

use super::{join, urls::web_url};
use crate::{
    domain::wire::Value,
    policy::yaml::{At, Problems},
};

/// What a signed token must say of where it comes from and whom it is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Issuer {
    pub name: String,
    pub audience: String,
    /// `None` is `aud`.
    pub audience_claim: Option<String>,
    pub keys: KeySource,
}

/// Where an issuer publishes its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct KeySource {
    pub jwks_url: String,
    pub ca_file: Option<PathBuf>,
}

impl KeySource {
    pub(super) fn new(
        jwks_url: &At<String>,
        ca_file: Option<&str>,
        folder: &Path,
        problems: &mut Problems,
    ) -> Option<Self> {
        let url = problems.read(jwks_url, |url| web_url(url, false))?;
        Some(Self {
            jwks_url: url.into(),
            ca_file: ca_file.map(|path| join(folder, path)),
        })
    }
}

impl Issuer {
    pub fn is_named_in(&self, claims: &Value) -> bool {
        has_text(claims.get("iss"), &self.name)
    }

    pub fn is_audience_of(&self, claims: &Value) -> bool {
        match self.audience_claim.as_deref() {
            None | Some("aud") => has_text(claims.get("aud"), &self.audience),
            Some(name) => claims.get(name).and_then(Value::as_text) == Some(&self.audience),
        }
    }
}

/// A claim's own name may have dots, as a URL does, so it is a path only if no claim has that name.
pub fn named_claim<'v>(claims: &'v Value, name: &str) -> Option<&'v Value> {
    claims.get(name).or_else(|| claims.at(name.split('.')))
}

/// Whether a claim is this text, or a list with it.
pub(super) fn has_text(claim: Option<&Value>, wanted: &str) -> bool {
    match claim {
        Some(Value::List(items)) => items.iter().any(|item| item.as_text() == Some(wanted)),
        Some(one) => one.as_text() == Some(wanted),
        None => false,
    }
}
