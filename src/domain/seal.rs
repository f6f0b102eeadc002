//! Sealing with AES-256-GCM: the cipher and its byte format. The store's vault holds the keys.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SEAL_VERSION: u8 = 1;
pub const SALT_BYTES: usize = 28;
const HEAD_BYTES: usize = 3 + SALT_BYTES;
pub const STAMP_BYTES: usize = HEAD_BYTES;
const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;

/// What sealed bytes are for. It is authenticated with them, so they cannot be moved to another use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Call,
    Counter,
    Details,
    Finding,
    Head,
    Item,
    Keyring,
    Login,
    Notification,
    Request,
    Result,
    Secret,
}

impl Purpose {
    /// These names are on disk. Changing one makes all that was sealed under it unreadable.
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Counter => "counter",
            Self::Details => "details",
            Self::Finding => "finding",
            Self::Head => "head",
            Self::Item => "item",
            Self::Keyring => "keyring",
            Self::Login => "login",
            Self::Notification => "letter",
            Self::Request => "request",
            Self::Result => "result",
            Self::Secret => "secret",
        }
    }
}

/// A version, the key's generation and a salt, then the ciphertext and its tag.
#[derive(Clone, Debug, PartialEq)]
pub struct Sealed(pub Vec<u8>);

impl Sealed {
    /// Its first bytes. They are random, so they tell one sealing of a row from every other.
    pub fn stamp(&self) -> &[u8] {
        self.0.get(..STAMP_BYTES).unwrap_or_default()
    }

    /// Which of a keyring's data keys sealed it.
    pub fn generation(&self) -> Option<u16> {
        Some(u16::from_be_bytes(*self.0.get(1..)?.first_chunk()?))
    }
}

/// Proof that bytes are just as they were sealed, for this purpose. Only [`SealingKey::open`] makes one.
pub struct Unsealed {
    purpose: Purpose,
    bytes: Vec<u8>,
}

impl Unsealed {
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// A key from which each message gets a key of its own, through a random salt. With one key and random nonces,
/// GCM is safe for only 2^32 messages, which a busy gateway would reach.
pub struct SealingKey {
    key: Hmac<Sha256>,
    generation: u16,
}

impl SealingKey {
    pub fn new(key: &[u8; 32], generation: u16) -> Self {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        let key = Hmac::new_from_slice(key).expect("an HMAC key");
        Self { key, generation }
    }

    fn cipher(&self, head: &[u8]) -> LessSafeKey {
        let key = self.key.clone().chain_update(head).finalize().into_bytes();
        #[expect(clippy::expect_used, reason = "the hash is as long as a key")]
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("an AES key"))
    }

    /// `salt` must be random. `row` names the place where the result is kept, and is authenticated too.
    pub fn seal(
        &self,
        salt: [u8; SALT_BYTES],
        purpose: Purpose,
        row: &str,
        plain: &[u8],
    ) -> Sealed {
        let mut sealed = Vec::with_capacity(HEAD_BYTES + plain.len() + TAG_BYTES);
        sealed.push(SEAL_VERSION);
        sealed.extend_from_slice(&self.generation.to_be_bytes());
        sealed.extend_from_slice(&salt);
        sealed.extend_from_slice(plain);

        let (head, body) = sealed.split_at_mut(HEAD_BYTES);
        let place = place(purpose, row);
        #[expect(
            clippy::expect_used,
            reason = "it fails only beyond 64 GiB, and every body is bounded"
        )]
        let tag = self
            .cipher(head)
            .seal_in_place_separate_tag(nonce(), Aad::from(place), body)
            .expect("a bounded message");
        sealed.extend_from_slice(tag.as_ref());
        Sealed(sealed)
    }

    /// `None` if the bytes were changed, or were sealed under another key or for another place.
    pub fn open(&self, purpose: Purpose, row: &str, sealed: &Sealed) -> Option<Unsealed> {
        let (head, body) = sealed.0.split_at_checked(HEAD_BYTES)?;
        let mut bytes = body.to_vec();
        let place = Aad::from(place(purpose, row));
        let length = self
            .cipher(head)
            .open_in_place(nonce(), place, &mut bytes)
            .ok()?
            .len();
        bytes.truncate(length);
        Some(Unsealed { purpose, bytes })
    }
}

/// Each key seals only one message.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_BYTES])
}

fn place(purpose: Purpose, row: &str) -> String {
    [purpose.stored_name(), " ", row].concat()
}
