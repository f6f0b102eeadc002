//! Checks a receipt: one call's records, each with a proof that it is in the signed log.

use super::{Report, check_since, is_hash_of};
use crate::domain::{
    audit::{
        Line, ProvenRecord, Receipt, VERSION, merkle,
        note::{Checkpoint, VerifierKey},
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
) -> Result<(Report, Vec<(Line, Option<String>)>), String> {
    let receipt: Receipt = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("this is not a receipt: {error}"))?;
    if receipt.version > VERSION {
        return Err(format!(
            "this receipt has version {}; use a newer tillkeeper",
            receipt.version
        ));
    }
    let (mut report, checkpoint) = Report::open(&receipt.checkpoint, keys)
        .map_err(|error| format!("the checkpoint: {error}"))?;
    let mut lines = Vec::new();
    for (record, step) in receipt.records.into_iter().zip(1..) {
        let line = check_record(&record, receipt.call, step, &checkpoint)
            .map_err(|error| format!("record {step}: {error}"))?;
        if record.details.is_some() {
            report.details += 1;
        } else if line.details.is_some() {
            report.details_absent += 1;
        }
        report.records += 1;
        lines.push((line, record.details));
    }
    if lines.is_empty() {
        return Err("the receipt has no records".into());
    }
    if let Some(since) = since {
        let needs_proof = since.size < checkpoint.size && since.origin == checkpoint.origin;
        let proof = match receipt.consistency {
            Some(given) if given.since == since.size => given.proof,
            _ => {
                if needs_proof {
                    return Err(format!(
                        "the receipt has no proof back to that checkpoint; fetch it again with `--since {}`",
                        since.size
                    ));
                }
                Vec::new()
            }
        };
        let extends = since.size == 0
            || merkle::is_consistent(
                (since.size, since.root),
                (checkpoint.size, checkpoint.root),
                &proof,
            );
        check_since(since, &checkpoint, extends).map_err(|error| error.to_string())?;
    }
    Ok((report, lines))
}

/// Why one record of a receipt is refused.
#[derive(Debug, thiserror::Error)]
enum RecordError {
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
