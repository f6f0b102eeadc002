//! Keys, and sealing with AES-256-GCM. The master key wraps a keyring, whose keys do the work.

use std::{env, fs, io, path::Path};

use aes_gcm::{
    Aes256Gcm, KeyInit,
    aead::{Aead, AeadInOut, Payload},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::{Zeroize, Zeroizing};

use crate::{
    domain::{
        audit::note::Signer,
        call::{Tagger, sha256},
        wire::json,
    },
    system::files,
};

const KEY_VARIABLE: &str = "TILLKEEPER_MASTER_KEY";
const FORMAT: u8 = 1;
const SALT_BYTES: usize = 28;
const HEAD_BYTES: usize = 3 + SALT_BYTES;
const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;

#[derive(Clone)]
pub struct MasterKey(Zeroizing<[u8; 32]>);

impl MasterKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    pub fn is_from_environment() -> bool {
        env::var_os(KEY_VARIABLE).is_some_and(|value| !value.is_empty())
    }

    pub fn load(file: &Path) -> Result<Self, String> {
        let (origin, text) = if Self::is_from_environment() {
            (
                KEY_VARIABLE.to_owned(),
                env::var(KEY_VARIABLE).unwrap_or_default(),
            )
        } else {
            let text = fs::read_to_string(file).map_err(|error| {
                format!(
                    "cannot read the master key {}: {error}; put the key file there, or set {KEY_VARIABLE}",
                    file.display()
                )
            })?;
            (file.display().to_string(), text)
        };
        let text = Zeroizing::new(text);
        let bytes = Zeroizing::new(
            STANDARD
                .decode(text.trim_start_matches('\u{feff}').trim())
                .unwrap_or_default(),
        );
        let key = <[u8; 32]>::try_from(bytes.as_slice());
        key.map(|key| Self(Zeroizing::new(key)))
            .map_err(|_| format!("{origin} is not a master key; it must hold 32 bytes in base64"))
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

    pub fn wrap(&self, keyring: &Keyring) -> Vec<u8> {
        SealingKey::new(&self.0).seal(
            0,
            "keyring",
            "",
            Zeroizing::new(json::write(keyring)).as_bytes(),
        )
    }

    pub fn unwrap_keyring(&self, wrapped: &[u8]) -> Option<Keyring> {
        serde_json::from_slice(&Zeroizing::new(
            SealingKey::new(&self.0).open("keyring", "", wrapped)?,
        ))
        .ok()
    }
}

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
            data_keys: keyring.data_keys.iter().map(SealingKey::new).collect(),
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
    pub fn seal(&self, purpose: &str, row: &str, plain: &[u8]) -> Vec<u8> {
        let newest = self.data_keys.len() - 1;
        self.data_keys[newest].seal(newest as u16, purpose, row, plain)
    }

    pub fn open(&self, purpose: &str, row: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let generation = u16::from_be_bytes(*sealed.get(1..)?.first_chunk()?);
        self.data_keys
            .get(usize::from(generation))?
            .open(purpose, row, sealed)
    }
}

/// Each message gets a key of its own, derived from a random salt. With one key and random nonces,
/// GCM is safe for only 2^32 messages, which a busy gateway would reach.
struct SealingKey(Hmac<Sha256>);

impl SealingKey {
    fn new(key: &[u8; 32]) -> Self {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        Self(Hmac::new_from_slice(key).expect("an HMAC key"))
    }

    fn cipher(&self, head: &[u8]) -> Aes256Gcm {
        Aes256Gcm::new(&self.0.clone().chain_update(head).finalize().into_bytes())
    }

    /// Format, generation, salt, then the ciphertext and its tag.
    fn seal(&self, generation: u16, purpose: &str, row: &str, plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEAD_BYTES + plain.len() + TAG_BYTES);
        for part in [
            &[FORMAT],
            &generation.to_be_bytes()[..],
            &rand::random::<[u8; SALT_BYTES]>(),
            plain,
        ] {
            sealed.extend_from_slice(part);
        }
        let (head, body) = sealed.split_at_mut(HEAD_BYTES);
        #[expect(
            clippy::expect_used,
            reason = "it fails only beyond 64 GiB, and every body is bounded"
        )]
        let tag = (self.cipher(head))
            .encrypt_inout_detached(
                &[0; NONCE_BYTES].into(),
                [purpose, " ", row].concat().as_bytes(),
                body.into(),
            )
            .expect("a bounded message");
        sealed.extend_from_slice(&tag);
        sealed
    }

    fn open(&self, purpose: &str, row: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (head, body) = sealed.split_at_checked(HEAD_BYTES)?;
        let associated = format!("{purpose} {row}");
        self.cipher(head)
            .decrypt(
                &[0; NONCE_BYTES].into(),
                Payload {
                    msg: body,
                    aad: associated.as_bytes(),
                },
            )
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_bytes_open_only_unchanged_and_in_their_place() {
        let vault = Vault::new(Keyring::generate());
        let sealed = vault.seal("request", "a", b"refund");
        assert_eq!(vault.open("request", "a", &sealed).unwrap(), b"refund");
        assert_ne!(sealed, vault.seal("request", "a", b"refund"));
        assert!(vault.open("request", "b", &sealed).is_none());
        assert!(vault.open("result", "a", &sealed).is_none());
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(vault.open("request", "a", &changed).is_none());
            assert!(vault.open("request", "a", &sealed[..at]).is_none());
        }
    }

    #[test]
    fn a_new_data_key_opens_the_past_and_closes_the_future() {
        let old = Vault::new(Keyring::generate());
        let mut keyring = old.keyring.clone();
        keyring.add_data_key();
        let new = Vault::new(keyring);
        assert!(
            new.open("call", "a", &old.seal("call", "a", b"x"))
                .is_some()
        );
        assert!(
            old.open("call", "a", &new.seal("call", "a", b"x"))
                .is_none()
        );
    }
}
