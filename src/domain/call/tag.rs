//! Hashes over lists of text. Each part is framed by its length, so no two lists collide.

use hmac::{Hmac, KeyInit, Mac};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

/// The SHA-256 of a list of texts.
pub fn sha256<'a>(parts: impl IntoIterator<Item = &'a str>) -> [u8; 32] {
    let mut hash = Sha256::new();
    frame(parts, |bytes| hash.update(bytes));
    hash.finalize().into()
}

fn frame<'a>(parts: impl IntoIterator<Item = &'a str>, mut update: impl FnMut(&[u8])) {
    for part in parts {
        update(&(part.len() as u64).to_be_bytes());
        update(part.as_bytes());
    }
}

/// A keyed hash: without the key, nobody can test a guess at the customer behind one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Tag(#[cbor(with = "minicbor::bytes")] pub [u8; 16]);

impl Tag {
    /// Not keyed. It names a definition in policy, which is no secret.
    pub fn of(definition: &[String]) -> Self {
        let hash = sha256(definition.iter().map(String::as_str));
        let mut tag = [0; 16];
        tag.copy_from_slice(&hash[..16]);
        Self(tag)
    }

    /// A short form for database indexes. Matches are confirmed against the whole tag.
    pub fn index(self) -> i64 {
        (u128::from_be_bytes(self.0) >> 64) as i64
    }
}

/// Makes tags under the store's key.
#[derive(Clone)]
pub struct Tagger(Hmac<Sha256>);

impl Tagger {
    pub fn new(key: &[u8; 32]) -> Self {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        Self(Hmac::new_from_slice(key).expect("an HMAC key"))
    }

    pub fn tag<'a>(&self, purpose: &'a str, parts: impl IntoIterator<Item = &'a str>) -> Tag {
        let mut mac = self.0.clone();
        frame([purpose].into_iter().chain(parts), |bytes| {
            mac.update(bytes)
        });
        let mut tag = [0; 16];
        tag.copy_from_slice(&mac.finalize().into_bytes()[..16]);
        Tag(tag)
    }
}

impl Serialize for Tag {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(hex::Buffer::<16>::new().format(&self.0))
    }
}

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tag = [0; 16];
        hex::decode_to_slice(<&str>::deserialize(deserializer)?, &mut tag)
            .map_err(de::Error::custom)?;
        Ok(Self(tag))
    }
}
