//! Checks an export or a receipt with nothing but a public key.

mod export;
mod lines;
mod receipt;
mod records;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::{export::export, lines::FileError, receipt::receipt, records::Records};
use super::note::{Checkpoint, NoteError, VerifierKey};

const LINE_BYTES: u64 = 256 << 20;

/// What a successful check found: which log it was, and how much of it was there.
#[derive(Default, Serialize)]
pub struct Report {
    pub origin: String,
    pub size: u64,
    pub root: String,
    pub records: u64,
    /// Leading records that the log itself says were pruned. Only their hashes are here.
    pub pruned: u64,
    pub details: u64,
    /// Details that a record names and that are not here. Erasure is allowed, and looks like this.
    pub details_absent: u64,
    #[serde(skip)]
    pub last_absent: Option<u64>,
    pub policies: usize,
    /// The key that signed it.
    pub key: String,
}

impl Report {
    fn open(note: &str, keys: &[VerifierKey]) -> Result<(Self, Checkpoint), NoteError> {
        let checkpoint = Checkpoint::open(note, keys)?;
        let signer = keys
            .iter()
            .find(|key| Checkpoint::open(note, std::slice::from_ref(key)).is_ok())
            .ok_or(NoteError::NoSingleSigner)?;
        let report = Self {
            origin: checkpoint.origin.clone(),
            size: checkpoint.size,
            root: checkpoint.root.to_string(),
            key: signer.to_string(),
            ..Self::default()
        };
        Ok((report, checkpoint))
    }
}

/// Whether `hash`, in hex, is the SHA-256 of `text`.
fn is_hash_of(hash: Option<&str>, text: &str) -> bool {
    let Some(hash) = hash else {
        return false;
    };
    let mut expected = [0; 32];
    hex::decode_to_slice(hash, &mut expected).is_ok() && Sha256::digest(text)[..] == expected
}

/// Reads a text file, up to a bound.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(LINE_BYTES).read_to_string(&mut text))
        .map_err(|error| FileError::Unreadable {
            path: path.into(),
            error,
        })?;
    Ok(text)
}

/// Why a checkpoint file is not accepted.
#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {error}", path.display())]
    Note { path: PathBuf, error: NoteError },
}

/// Reads a checkpoint file that one of `keys` has signed.
pub fn read_checkpoint(path: &Path, keys: &[VerifierKey]) -> Result<Checkpoint, CheckpointError> {
    Checkpoint::open(&read_text(path)?, keys).map_err(|error| CheckpointError::Note {
        path: path.into(),
        error,
    })
}

/// Why a log does not continue from an earlier checkpoint.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(
        "the earlier checkpoint is of `{earlier}` and this log is `{now}`: it was restored, or is another log"
    )]
    OtherLog { earlier: String, now: String },
    #[error("the earlier checkpoint has {earlier} records, and this one only {now}")]
    Shorter { earlier: u64, now: u64 },
    #[error("the first {0} records are not those of the earlier checkpoint: history was changed")]
    Changed(u64),
}

/// Checks that the log continues from `since`. `extends` is whether the hashes say so.
fn check_since(since: &Checkpoint, now: &Checkpoint, extends: bool) -> Result<(), HistoryError> {
    if since.origin != now.origin {
        return Err(HistoryError::OtherLog {
            earlier: since.origin.clone(),
            now: now.origin.clone(),
        });
    }
    if extends {
        return Ok(());
    }
    if since.size > now.size {
        return Err(HistoryError::Shorter {
            earlier: since.size,
            now: now.size,
        });
    }
    Err(HistoryError::Changed(since.size))
}
