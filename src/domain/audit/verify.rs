//! Checks an export or a receipt with nothing but a public key.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    DetailsLine, Line, Receipt, VERSION, export,
    merkle::{self, Frontier, Hash},
    note::{Checkpoint, VerifierKey},
};

const LINE_BYTES: u64 = 256 << 20;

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
    fn open(note: &str, keys: &[VerifierKey]) -> Result<(Self, Checkpoint), String> {
        let checkpoint = Checkpoint::open(note, keys)?;
        let signer = keys
            .iter()
            .find(|key| Checkpoint::open(note, std::slice::from_ref(key)).is_ok());
        let report = Self {
            origin: checkpoint.origin.clone(),
            size: checkpoint.size,
            root: checkpoint.root.to_string(),
            key: signer.map(VerifierKey::to_string).unwrap_or_default(),
            ..Self::default()
        };
        Ok((report, checkpoint))
    }
}

/// The little of a line that verifying needs.
#[derive(Deserialize)]
struct Links<'a> {
    #[serde(borrow)]
    event: Cow<'a, str>,
    details: Option<&'a str>,
    policy: Option<&'a str>,
    count: Option<u64>,
}

/// Reads one line at a time, so that memory does not grow with the file.
struct Lines {
    path: PathBuf,
    reader: Option<BufReader<File>>,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    fn open(path: PathBuf, required: bool) -> Result<Self, String> {
        let reader = match File::open(&path) {
            Ok(file) => Some(BufReader::with_capacity(1 << 18, file)),
            Err(error) if required || path.exists() => {
                return Err(format!("cannot read {}: {error}", path.display()));
            }
            Err(_) => None,
        };
        Ok(Self {
            path,
            reader,
            line: Vec::new(),
            number: 0,
        })
    }

    fn advance(&mut self) -> Result<bool, String> {
        self.line.clear();
        self.number += 1;
        let Some(reader) = &mut self.reader else {
            return Ok(false);
        };
        let read = reader
            .take(LINE_BYTES)
            .read_until(b'\n', &mut self.line)
            .map_err(|error| self.at(&error.to_string()))?;
        match self.line.pop() {
            Some(b'\n') if self.line.ends_with(b"\r") => {
                Err(self.at("its line ends were changed to CRLF; copy the export as binary"))
            }
            Some(b'\n') if self.line.is_empty() => Err(self.at("the line is empty")),
            Some(b'\n') | None => Ok(read > 0),
            Some(_) => Err(self.at("the line is cut short")),
        }
    }

    fn at(&self, problem: &str) -> String {
        format!("{}:{}: {problem}", self.path.display(), self.number)
    }

    fn details(&self) -> Result<Option<DetailsLine<'_>>, String> {
        let parse = || {
            serde_json::from_slice(&self.line)
                .map_err(|error| self.at(&format!("these are not details: {error}")))
        };
        (!self.line.is_empty()).then(parse).transpose()
    }
}

fn names(hash: Option<&str>, details: &str) -> bool {
    let mut expected = [0; 32];
    hash.is_some_and(|hash| hex::decode_to_slice(hash, &mut expected).is_ok())
        && Sha256::digest(details)[..] == expected
}

pub fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(LINE_BYTES).read_to_string(&mut text));
    read.map(|_| text)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

pub fn read_checkpoint(path: &Path, keys: &[VerifierKey]) -> Result<Checkpoint, String> {
    Checkpoint::open(&read_text(path)?, keys)
        .map_err(|error| format!("{}: {error}", path.display()))
}

fn check_since(since: &Checkpoint, now: &Checkpoint, holds: bool) -> Result<(), String> {
    if holds && since.origin == now.origin {
        Ok(())
    } else if since.origin != now.origin {
        Err(format!(
            "the earlier checkpoint is of `{}` and this log is `{}`: it was restored, or is another log",
            since.origin, now.origin
        ))
    } else if since.size > now.size {
        Err(format!(
            "the earlier checkpoint has {} records, and this one only {}",
            since.size, now.size
        ))
    } else {
        Err(format!(
            "the first {} records are not those of the earlier checkpoint: history was changed",
            since.size
        ))
    }
}

pub fn export(
    folder: &Path,
    keys: &[VerifierKey],
    since: Option<&Checkpoint>,
) -> Result<Report, String> {
    let path = folder.join(export::CHECKPOINT);
    let (mut report, checkpoint) = Report::open(&read_text(&path)?, keys)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let mut tree = Frontier::default();
    let mut earlier_holds = since.is_some_and(|since| since.size == 0);
    let mut push = |tree: &mut Frontier, hash| {
        tree.push(hash, |_, _, _| {});
        earlier_holds |=
            since.is_some_and(|since| since.size == tree.size() && since.root == tree.root());
    };

    let mut pruned = Lines::open(folder.join(export::PRUNED), false)?;
    while pruned.advance()? {
        let hash = str::from_utf8(&pruned.line)
            .ok()
            .and_then(Hash::from_base64);
        push(
            &mut tree,
            hash.ok_or_else(|| pruned.at("this is not a hash"))?,
        );
    }
    report.pruned = tree.size();

    let mut records = Lines::open(folder.join(export::RECORDS), true)?;
    let mut details = Lines::open(folder.join(export::DETAILS), false)?;
    let mut locator = Locator::open(folder, report.pruned)?;
    let (mut policies, mut vouched_pruned, mut detail_problem) = (BTreeSet::new(), 0, None);
    details.advance()?;
    while records.advance()? {
        let index = tree.size();
        let links: Links<'_> = serde_json::from_slice(&records.line)
            .map_err(|error| records.at(&format!("this is not a record: {error}")))?;
        let leaf = merkle::leaf(&records.line);
        locator.compare(leaf, records.number);
        push(&mut tree, leaf);
        match details.details()?.filter(|line| line.index <= index) {
            Some(line) => {
                if line.index != index || !names(links.details, line.details.get()) {
                    detail_problem.get_or_insert_with(|| {
                        details.at(&format!(
                            "these are not the details that record {index} names"
                        ))
                    });
                }
                report.details += 1;
                details.advance()?;
            }
            None if links.details.is_some() => {
                (report.details_absent, report.last_absent) =
                    (report.details_absent + 1, Some(index))
            }
            None => {}
        }
        if let Some(policy) = links.policy.filter(|policy| !policies.contains(*policy)) {
            policies.insert(policy.to_owned());
        }
        if links.event == "audit.pruned" {
            vouched_pruned = vouched_pruned.max(links.count.unwrap_or(0));
        }
    }
    report.records = tree.size() - report.pruned;

    if tree.size() != checkpoint.size || tree.root() != checkpoint.root {
        return Err(format!(
            "{}{}: records were changed, dropped, added or reordered; the checkpoint signs {} and these {} do not hash to its root",
            records.path.display(),
            locator
                .first_difference
                .map(|line| format!(":{line}"))
                .unwrap_or_default(),
            checkpoint.size,
            tree.size(),
        ));
    }
    if report.pruned > vouched_pruned {
        return Err(format!(
            "{} stands in for {} records, but the log says that {vouched_pruned} were pruned",
            export::PRUNED,
            report.pruned
        ));
    }
    detail_problem.map_or(Ok(()), Err)?;
    if details.details()?.is_some() {
        return Err(details.at("these details belong to no record"));
    }
    for hash in &policies {
        let path = folder.join(export::POLICIES).join(format!("{hash}.json"));
        if !names(Some(hash), &read_text(&path)?) {
            return Err(format!(
                "{}: this is not the policy that the records name",
                path.display()
            ));
        }
    }
    report.policies = policies.len();
    since.map_or(Ok(()), |since| {
        check_since(since, &checkpoint, earlier_holds)
    })?;
    Ok(report)
}

/// A root says that something changed, not where. The export's list of short leaf hashes says where.
/// It is only a hint: nothing is accepted on its word.
struct Locator {
    reader: Option<BufReader<File>>,
    first_difference: Option<u64>,
}

impl Locator {
    fn open(folder: &Path, pruned: u64) -> Result<Self, String> {
        let mut reader = Lines::open(folder.join(export::LOCATOR), false)?.reader;
        if let Some(reader) = &mut reader {
            reader
                .seek_relative((pruned as i64).saturating_mul(export::LOCATOR_BYTES as i64))
                .ok();
        }
        Ok(Self {
            reader,
            first_difference: None,
        })
    }

    fn compare(&mut self, leaf: Hash, line: u64) {
        let mut short = [0; export::LOCATOR_BYTES];
        if self.reader.as_mut().is_some_and(|reader| {
            reader.read_exact(&mut short).is_err() || !leaf.0.starts_with(&short)
        }) {
            self.first_difference.get_or_insert(line);
        }
    }
}

/// Also returns the receipt's lines, each with its details.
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
        let at = |problem: &str| format!("record {step}: {problem}");
        if !merkle::is_included(
            merkle::leaf(record.line.as_bytes()),
            record.index,
            checkpoint.size,
            &record.proof,
            checkpoint.root,
        ) {
            return Err(at(
                "it is not in the signed log; it or its proof was changed",
            ));
        }
        let line: Line =
            serde_json::from_str(&record.line).map_err(|error| at(&error.to_string()))?;
        if line.call != Some(receipt.call) || line.step != Some(step) {
            return Err(at(
                "it is not the next record of this call; one was dropped, moved or added",
            ));
        }
        match &record.details {
            Some(details) if !names(line.details.as_deref(), details) => {
                return Err(at("its details were changed"));
            }
            Some(_) => report.details += 1,
            None => report.details_absent += u64::from(line.details.is_some()),
        }
        report.records += 1;
        lines.push((line, record.details));
    }
    if lines.is_empty() {
        return Err("the receipt has no records".into());
    }
    if let Some(since) = since {
        let proof = receipt
            .consistency
            .filter(|given| given.since == since.size)
            .map(|given| given.proof);
        if proof.is_none() && since.size < checkpoint.size && since.origin == checkpoint.origin {
            return Err(format!(
                "the receipt has no proof back to that checkpoint; fetch it again with `--since {}`",
                since.size
            ));
        }
        let holds = merkle::is_consistent(
            (since.size, since.root),
            (checkpoint.size, checkpoint.root),
            &proof.unwrap_or_default(),
        );
        check_since(since, &checkpoint, holds || since.size == 0)?;
    }
    Ok((report, lines))
}
