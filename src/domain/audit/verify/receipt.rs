//! Checks a receipt: one call's records, each with a proof that it is in the signed log.

use super::{HistoryError, Report, check_since, is_hash_of};
use crate::domain::{
    audit::{
        Consistency, Line, ProvenRecord, Receipt, VERSION, merkle,
        note::{Checkpoint, NoteError, VerifierKey},
    },
    call::CallId,
};

/// Checks a receipt, and returns a report and the receipt's lines, each with its details.
/// With `since`, the log must also continue from that earlier checkpoint.
#[expect(clippy::type_complexity, reason = "a line and its details")]
pub fn receipt(
    text: &str,
    keys: &[VerifierKey],
    since: Option<&Checkpoint>,
) -> Result<(Report, Vec<(Line, Option<String>)>), ReceiptError> {
    let receipt: Receipt = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(ReceiptError::Unreadable)?;
    if receipt.version > VERSION {
        return Err(ReceiptError::TooNew(receipt.version));
    }
    let (mut report, checkpoint) =
        Report::open(&receipt.checkpoint, keys).map_err(ReceiptError::Checkpoint)?;
    let mut lines = Vec::new();
    for (record, step) in receipt.records.into_iter().zip(1..) {
        let line = check_record(&record, receipt.call, step, &checkpoint)
            .map_err(|error| ReceiptError::Record { step, error })?;
        if record.details.is_some() {
            report.details += 1;
        } else if line.details.is_some() {
            report.details_absent += 1;
        }
        report.records += 1;
        lines.push((line, record.details));
    }
    if lines.is_empty() {
        return Err(ReceiptError::Empty);
    }
    if let Some(since) = since {
        check_consistency(receipt.consistency, since, &checkpoint)?;
    }
    Ok((report, lines))
}

/// Checks the receipt's proof that its log continues from `since`.
fn check_consistency(
    given: Option<Consistency>,
    since: &Checkpoint,
    checkpoint: &Checkpoint,
) -> Result<(), ReceiptError> {
    let needs_proof = since.size < checkpoint.size && since.origin == checkpoint.origin;
    let proof = if let Some(given) = given
        && given.since == since.size
    {
        given.proof
    } else if needs_proof {
        return Err(ReceiptError::NoProofSince(since.size));
    } else {
        Vec::new()
    };
    let extends = since.size == 0
        || merkle::is_consistent(
            (since.size, since.root),
            (checkpoint.size, checkpoint.root),
            &proof,
        );
    Ok(check_since(since, checkpoint, extends)?)
}

/// Why a receipt is refused.
#[derive(Debug, thiserror::Error)]
pub enum ReceiptError {
    #[error("this is not a receipt: {0}")]
    Unreadable(serde_json::Error),
    #[error("this receipt has version {0}; use a newer tillkeeper")]
    TooNew(u32),
    #[error("the checkpoint: {0}")]
    Checkpoint(NoteError),
    #[error("record {step}: {error}")]
    Record { step: u32, error: RecordError },
    #[error("the receipt has no records")]
    Empty,
    #[error("the receipt has no proof back to that checkpoint; fetch it again with `--since {0}`")]
    NoProofSince(u64),
    #[error(transparent)]
    History(#[from] HistoryError),
}

/// Why one record of a receipt is refused.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it is not in the signed log; it or its proof was changed")]
    NotInLog,
    #[error(transparent)]
    Unreadable(#[from] serde_json::Error),
    #[error("it is not the next record of this call; one was dropped, moved or added")]
    OutOfOrder,
    #[error("its details were changed")]
    DetailsChanged,
}

fn check_record(
    record: &ProvenRecord,
    call: CallId,
    step: u32,
    checkpoint: &Checkpoint,
) -> Result<Line, RecordError> {
    let leaf = merkle::leaf(record.line.as_bytes());
    if !merkle::is_included(
        leaf,
        record.index,
        checkpoint.size,
        &record.proof,
        checkpoint.root,
    ) {
        return Err(RecordError::NotInLog);
    }
    let line: Line = serde_json::from_str(&record.line)?;
    if line.call != Some(call) || line.step != Some(step) {
        return Err(RecordError::OutOfOrder);
    }
    if let Some(details) = &record.details
        && !is_hash_of(line.details.as_deref(), details)
    {
        return Err(RecordError::DetailsChanged);
    }
    Ok(line)
}
