//! The keys. The master key wraps a keyring, whose keys seal, tag and sign.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zeroize::{Zeroize, Zeroizing};

use super::StoreError;
use crate::{
    domain::{
        audit::note::Signer,
        call::{CallId, Tagger, sha256},
        compact,
        seal::{Purpose, Sealed, SealingKey, Unsealed},
        wire::json,
    },
    system::files,
};

const KEY_VARIABLE: &str = "TILLKEEPER_MASTER_KEY";

#[derive(Clone, Debug, thiserror::Error)]
pub enum MasterKeyError {
    #[error("cannot read the master key {}: {why}; put the key file there, or set {KEY_VARIABLE}", path.display())]
    Unreadable { path: PathBuf, why: String },
    /// Names the file or the variable.
    #[error("{0} is not a master key; it must hold 32 bytes in base64")]
    Malformed(String),
}

/// The one key that is kept outside the store. Nothing opens without it.
#[derive(Clone)]
pub struct MasterKey(Zeroizing<[u8; 32]>);

impl MasterKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    pub fn is_from_environment() -> bool {
        env::var_os(KEY_VARIABLE).is_some_and(|value| !value.is_empty())
    }

    pub fn load(file: &Path) -> Result<Self, MasterKeyError> {
        if Self::is_from_environment() {
            let key = env::var(KEY_VARIABLE).ok().and_then(Self::parse);
            return key.ok_or_else(|| MasterKeyError::Malformed(KEY_VARIABLE.into()));
        }
        let text = fs::read_to_string(file).map_err(|error| MasterKeyError::Unreadable {
            path: file.into(),
            why: error.to_string(),
        })?;
        Self::parse(text).ok_or_else(|| MasterKeyError::Malformed(file.display().to_string()))
    }

    fn parse(text: String) -> Option<Self> {
        let text = Zeroizing::new(text);
        let bytes = Zeroizing::new(
            STANDARD
                .decode(text.trim_start_matches('\u{feff}').trim())
                .ok()?,
        );
        Some(Self(Zeroizing::new(bytes.as_slice().try_into().ok()?)))
    }

    pub fn to_base64(&self) -> Zeroizing<String> {
        Zeroizing::new(STANDARD.encode(self.0.as_slice()))
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        files::replace_private(file, format!("{}\n", *self.to_base64()).as_bytes())
    }

    /// Names the key without giving it away.
    pub fn fingerprint(&self) -> String {
        hex::encode(&sha256(["tillkeeper master key", &self.to_base64()])[..8])
    }

    pub fn wrap(&self, keyring: &Keyring) -> Sealed {
        let plain = Zeroizing::new(json::write(keyring));
        SealingKey::new(&self.0, 0).seal(rand::random(), Purpose::Keyring, "", plain.as_bytes())
    }

    pub fn unwrap_keyring(&self, wrapped: &Sealed) -> Option<Keyring> {
        let plain = SealingKey::new(&self.0, 0).open(Purpose::Keyring, "", wrapped)?;
        serde_json::from_slice(&Zeroizing::new(plain.into_bytes())).ok()
    }
}

/// The store's own keys, as they are kept under the master key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keyring {
    /// Rises with each change, so that a running server knows to read it again.
    pub version: i64,
    /// The newest seals; all of them open.
    data_keys: Vec<[u8; 32]>,
    /// Never replaced: stored calls are found by hashes under it.
    lookup_key: [u8; 32],
    signing_seed: [u8; 32],
    pub log_name: String,
    retired_verifier_keys: Vec<String>,
}

impl Keyring {
    pub fn generate() -> Self {
        Self {
            version: 1,
            data_keys: vec![rand::random()],
            lookup_key: rand::random(),
            signing_seed: rand::random(),
            log_name: format!("tillkeeper/{}", hex::encode(rand::random::<[u8; 8]>())),
            retired_verifier_keys: Vec::new(),
        }
    }

    /// What is sealed from now on stays closed to whoever had an earlier keyring.
    pub fn add_data_key(&mut self) {
        self.data_keys.push(rand::random());
        self.version += 1;
    }

    pub fn replace_signing_key(&mut self) {
        self.retired_verifier_keys.push(
            Signer::new(&self.log_name, &self.signing_seed)
                .verifier()
                .to_string(),
        );
        self.signing_seed = rand::random();
        self.version += 1;
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        self.data_keys.zeroize();
        self.lookup_key.zeroize();
        self.signing_seed.zeroize();
    }
}

/// A keyring that is ready for use.
pub struct Vault {
    pub keyring: Keyring,
    pub tagger: Tagger,
    pub signer: Signer,
    data_keys: Vec<SealingKey>,
}

impl Vault {
    pub fn new(keyring: Keyring) -> Self {
        Self {
            tagger: Tagger::new(&keyring.lookup_key),
            signer: Signer::new(&keyring.log_name, &keyring.signing_seed),
            data_keys: keyring
                .data_keys
                .iter()
                .zip(0..)
                .map(|(key, generation)| SealingKey::new(key, generation))
                .collect(),
            keyring,
        }
    }

    /// The current one first.
    pub fn verifier_keys(&self) -> Vec<String> {
        [self.signer.verifier().to_string()]
            .into_iter()
            .chain(self.keyring.retired_verifier_keys.iter().rev().cloned())
            .collect()
    }

    /// `purpose` and `row` are authenticated, so sealed bytes cannot be moved to another place.
    pub fn seal(&self, purpose: Purpose, row: &str, plain: &[u8]) -> Sealed {
        let newest = &self.data_keys[self.data_keys.len() - 1];
        newest.seal(rand::random(), purpose, row, plain)
    }

    pub fn open(&self, purpose: Purpose, row: &str, sealed: &Sealed) -> Option<Unsealed> {
        self.data_keys
            .get(usize::from(sealed.generation()?))?
            .open(purpose, row, sealed)
    }

    pub fn seal_json(&self, purpose: Purpose, row: &str, value: &impl Serialize) -> Sealed {
        self.seal(purpose, row, json::write(value).as_bytes())
    }

    pub fn open_json<T: DeserializeOwned>(
        &self,
        purpose: Purpose,
        row: &str,
        sealed: &Sealed,
    ) -> Result<T, StoreError> {
        let damaged = || StoreError::Damaged(format!("the {} {row}", purpose.stored_name()));
        let plain = self.open(purpose, row, sealed).ok_or_else(damaged)?;
        serde_json::from_slice(&plain.into_bytes()).map_err(|_| damaged())
    }
}

/// Calls and requests, which are sealed under their call's id.
impl Vault {
    /// A store of format 1 gets JSON, since the first release may open it again.
    pub fn seal_compact(
        &self,
        purpose: Purpose,
        id: CallId,
        value: &(impl Serialize + Encode<()>),
        format: i64,
    ) -> Sealed {
        let plain = if format > 1 {
            compact::write(value)
        } else {
            json::write(value).into_bytes()
        };
        self.seal(purpose, &String::from(id), &plain)
    }

    pub fn open_compact<T: DeserializeOwned + for<'b> Decode<'b, ()>>(
        &self,
        purpose: Purpose,
        id: &str,
        sealed: &Sealed,
    ) -> Result<T, StoreError> {
        self.open(purpose, id, sealed)
            .and_then(|plain| compact::read(&plain.into_bytes()))
            .ok_or_else(|| StoreError::Damaged(format!("the {} {id}", purpose.stored_name())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_bytes_open_only_unchanged_and_in_their_place() {
        let vault = Vault::new(Keyring::generate());
        let sealed = vault.seal(Purpose::Request, "a", b"refund");
        assert_eq!(
            vault
                .open(Purpose::Request, "a", &sealed)
                .unwrap()
                .into_bytes(),
            b"refund"
        );
        assert_ne!(sealed, vault.seal(Purpose::Request, "a", b"refund"));
        assert!(vault.open(Purpose::Request, "b", &sealed).is_none());
        assert!(vault.open(Purpose::Result, "a", &sealed).is_none());
        for at in 0..sealed.0.len() {
            let mut changed = sealed.clone();
            changed.0[at] ^= 1;
            assert!(vault.open(Purpose::Request, "a", &changed).is_none());
            assert!(
                vault
                    .open(Purpose::Request, "a", &Sealed(sealed.0[..at].into()))
                    .is_none()
            );
        }
    }

    #[test]
    fn a_new_data_key_opens_the_past_and_closes_the_future() {
        let old = Vault::new(Keyring::generate());
        let mut keyring = old.keyring.clone();
        keyring.add_data_key();
        let new = Vault::new(keyring);
        assert!(
            new.open(Purpose::Call, "a", &old.seal(Purpose::Call, "a", b"x"))
                .is_some()
        );
        assert!(
            old.open(Purpose::Call, "a", &new.seal(Purpose::Call, "a", b"x"))
                .is_none()
        );
    }
}
