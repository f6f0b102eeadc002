//! Checkpoints, as C2SP signed notes under Ed25519.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use sha2::{Digest, Sha256};

use super::merkle::Hash;

const ED25519_TYPE: u8 = 1;
const MAX_SIGNATURES: usize = 100;

/// Why a signed note is not accepted as a checkpoint.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoteError {
    #[error("it is not a signed note, or its line ends were changed")]
    NotANote,
    #[error("a signature line is damaged")]
    DamagedSignature,
    #[error("its signature does not match its text")]
    WrongSignature,
    #[error(
        "it is not signed by the key that was given; if the key was rotated, ask for today's `audit keys`"
    )]
    OtherKey,
    #[error("it is signed, but by none of the keys alone")]
    NoSingleSigner,
    #[error("it is signed, but is not an origin, a size and a root")]
    NotACheckpoint,
}

/// A log's name, size and Merkle root. Signing one commits the gateway to every record so far.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    /// Reads a note that one of `keys` has signed.
    pub fn open(note: &str, keys: &[VerifierKey]) -> Result<Self, NoteError> {
        Self::parse(open(note, keys)?).ok_or(NoteError::NotACheckpoint)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let origin = lines.next()?.to_owned();
        let size = lines.next()?.parse().ok()?;
        let root = Hash::from_base64(lines.next()?)?;
        Some(Self { origin, size, root })
    }
}

/// The private key that signs checkpoints.
pub struct Signer {
    pair: Ed25519KeyPair,
    verifier: VerifierKey,
}

impl Signer {
    pub fn new(name: &str, seed: &[u8; 32]) -> Self {
        #[expect(clippy::expect_used, reason = "any 32 bytes are a seed")]
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("an Ed25519 seed");
        Self {
            verifier: VerifierKey::new(name, pair.public_key().as_ref()),
            pair,
        }
    }

    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    pub fn sign(&self, checkpoint: &Checkpoint) -> String {
        let text = format!(
            "{}\n{}\n{}\n",
            checkpoint.origin, checkpoint.size, checkpoint.root
        );
        let signature = STANDARD.encode(
            [
                &self.verifier.id[..],
                self.pair.sign(text.as_bytes()).as_ref(),
            ]
            .concat(),
        );
        format!("{text}\n— {} {signature}\n", self.verifier.name)
    }
}

/// The public key that checks a signed note. It is written `name+id+key`.
#[derive(Clone, Debug)]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    public: Vec<u8>,
}

impl VerifierKey {
    fn new(name: &str, public: &[u8]) -> Self {
        let hash = Sha256::new()
            .chain_update(name)
            .chain_update([b'\n', ED25519_TYPE])
            .chain_update(public)
            .finalize();
        Self {
            name: name.into(),
            id: [hash[0], hash[1], hash[2], hash[3]],
            public: public.into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().splitn(3, '+');
        let name = parts.next()?;
        let id = parts.next()?;
        let bytes = STANDARD.decode(parts.next()?).ok()?;
        let public = bytes.strip_prefix(&[ED25519_TYPE])?;
        let key = Self::new(name, public);
        if public.len() != 32 || hex::encode(key.id) != id {
            return None;
        }
        Some(key)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}+{}+{}",
            self.name,
            hex::encode(self.id),
            STANDARD.encode([&[ED25519_TYPE], &self.public[..]].concat())
        )
    }
}

/// Text that is not a verifier key. The message leaves it out, in case it is a secret given by mistake.
#[derive(Debug, thiserror::Error)]
#[error(
    "this is not a verifier key; give a line that `tillkeeper audit keys` prints, or a file of them"
)]
pub struct ParseKeyError;

impl FromStr for VerifierKey {
    type Err = ParseKeyError;
    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        Self::parse(text).ok_or(ParseKeyError)
    }
}

/// The note's text, if one of `keys` signed it.
pub fn open<'n>(note: &'n str, keys: &[VerifierKey]) -> Result<&'n str, NoteError> {
    let end = note.rfind("\n\n").ok_or(NoteError::NotANote)?;
    let text = &note[..=end];
    let mut signed = false;
    for line in note[end + 2..].lines().take(MAX_SIGNATURES) {
        let (name, bytes) = parse_signature(line).ok_or(NoteError::DamagedSignature)?;
        for key in keys
            .iter()
            .filter(|key| key.name == name && bytes.starts_with(&key.id))
        {
            UnparsedPublicKey::new(&ED25519, &key.public)
                .verify(text.as_bytes(), &bytes[key.id.len()..])
                .map_err(|_| NoteError::WrongSignature)?;
            signed = true;
        }
    }
    if signed {
        Ok(text)
    } else {
        Err(NoteError::OtherKey)
    }
}

/// Splits a signature line into the key's name and the bytes: the key's id, then the signature.
fn parse_signature(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
    Some((name, STANDARD.decode(encoded).ok()?))
}
