//! Checks an exported folder: every record against the signed root, then the details and policies that they name.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    fs::File,
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{
    CheckpointError, HistoryError, Report, check_since, is_hash_of,
    lines::{FileError, Lines},
    read_text,
};
use crate::domain::audit::{
    DetailsLine,
    export::{CHECKPOINT, DETAILS, LOCATOR, LOCATOR_BYTES, POLICIES, PRUNED, RECORDS},
    merkle::{self, Frontier, Hash},
    note::{Checkpoint, VerifierKey},
};

/// Checks the export in `folder`. With `since`, it must also continue from that earlier checkpoint.
pub fn export(
    folder: &Path,
    keys: &[VerifierKey],
    since: Option<&Checkpoint>,
) -> Result<Report, ExportError> {
    let path = folder.join(CHECKPOINT);
    let (report, checkpoint) = Report::open(&read_text(&path)?, keys)
        .map_err(|error| CheckpointError::Note { path, error })?;
    let mut scan = Scan::new(report, since);
    scan.check(folder, &checkpoint)?;
    for hash in scan.policies.iter().chain(&scan.configs) {
        let path = folder.join(POLICIES).join(format!("{hash}.json"));
        if !is_hash_of(Some(hash), &read_text(&path)?) {
            return Err(ExportError::WrongPolicy(path));
        }
    }
    scan.report.policies = scan.policies.len();
    if let Some(since) = since {
        check_since(since, &checkpoint, scan.extends_since)?;
    }
    Ok(scan.report)
}

/// Why an export is not the log that was signed.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "{place}: records were changed, dropped, added or reordered; the checkpoint signs {signed} and these {found} do not hash to its root"
    )]
    WrongRoot {
        place: String,
        signed: u64,
        found: u64,
    },
    #[error("{PRUNED} stands in for {found} records, but the log says that {vouched} were pruned")]
    TooManyPruned { found: u64, vouched: u64 },
    #[error("{}: this is not the policy or configuration that the records name", .0.display())]
    WrongPolicy(PathBuf),
    #[error(transparent)]
    History(#[from] HistoryError),
}

/// The few fields of a record that verifying needs.
#[derive(Deserialize)]
struct Links<'a> {
    #[serde(borrow)]
    event: Cow<'a, str>,
    details: Option<&'a str>,
    policy: Option<&'a str>,
    config: Option<&'a str>,
    count: Option<u64>,
}

/// One pass over an export's records, and what it has gathered so far.
struct Scan<'a> {
    report: Report,
    tree: Frontier,
    since: Option<&'a Checkpoint>,
    /// Whether the tree has passed through the size and root of `since`.
    extends_since: bool,
    /// The hashes of the policies and the configurations that records name.
    policies: BTreeSet<String>,
    configs: BTreeSet<String>,
    /// How many records the log itself says were pruned.
    vouched_pruned: u64,
    /// The first details that differ from their record. This waits until the root is checked,
    /// since it may be the record that was changed.
    wrong_details: Option<FileError>,
}

impl<'a> Scan<'a> {
    fn new(report: Report, since: Option<&'a Checkpoint>) -> Self {
        Self {
            report,
            tree: Frontier::default(),
            since,
            extends_since: since.is_some_and(|since| since.size == 0),
            policies: BTreeSet::new(),
            configs: BTreeSet::new(),
            vouched_pruned: 0,
            wrong_details: None,
        }
    }

    fn check(&mut self, folder: &Path, checkpoint: &Checkpoint) -> Result<(), ExportError> {
        self.read_pruned(folder.join(PRUNED))?;

        let mut records = Lines::required(folder.join(RECORDS))?;
        let mut details = Lines::optional(folder.join(DETAILS))?;
        let mut locator = Locator::open(folder, self.report.pruned)?;
        details.advance()?;
        while records.advance()? {
            self.read_record(&records, &mut details, &mut locator)?;
        }
        self.report.records = self.tree.size() - self.report.pruned;

        if self.tree.size() != checkpoint.size || self.tree.root() != checkpoint.root {
            return Err(ExportError::WrongRoot {
                place: locator.place_in(&records.path),
                signed: checkpoint.size,
                found: self.tree.size(),
            });
        }
        if self.report.pruned > self.vouched_pruned {
            return Err(ExportError::TooManyPruned {
                found: self.report.pruned,
                vouched: self.vouched_pruned,
            });
        }
        if let Some(error) = self.wrong_details.take() {
            return Err(error.into());
        }
        if current_details(&details)?.is_some() {
            return Err(details.error("these details belong to no record").into());
        }
        Ok(())
    }

    /// Starts the tree with the hashes that stand in for pruned records.
    fn read_pruned(&mut self, path: PathBuf) -> Result<(), FileError> {
        let mut pruned = Lines::optional(path)?;
        while pruned.advance()? {
            let text = str::from_utf8(&pruned.line).ok();
            let Some(hash) = text.and_then(Hash::from_base64) else {
                return Err(pruned.error("this is not a hash"));
            };
            self.push(hash);
        }
        self.report.pruned = self.tree.size();
        Ok(())
    }

    fn read_record(
        &mut self,
        records: &Lines,
        details: &mut Lines,
        locator: &mut Locator,
    ) -> Result<(), FileError> {
        let index = self.tree.size();
        let links: Links<'_> = serde_json::from_slice(&records.line)
            .map_err(|error| records.error(format!("this is not a record: {error}")))?;
        let leaf = merkle::leaf(&records.line);
        locator.compare(leaf, records.number);
        self.push(leaf);
        self.read_details(index, links.details, details)?;
        if let Some(policy) = links.policy
            && !self.policies.contains(policy)
        {
            self.policies.insert(policy.to_owned());
        }
        self.configs.extend(links.config.map(String::from));
        if links.event == "audit.pruned" {
            self.vouched_pruned = self.vouched_pruned.max(links.count.unwrap_or(0));
        }
        Ok(())
    }

    /// Compares the current details with record `index`, unless they belong to a later one.
    fn read_details(
        &mut self,
        index: u64,
        hash: Option<&str>,
        details: &mut Lines,
    ) -> Result<(), FileError> {
        let Some(line) = current_details(details)?.filter(|line| line.index <= index) else {
            if hash.is_some() {
                self.report.details_absent += 1;
                self.report.last_absent = Some(index);
            }
            return Ok(());
        };
        let fits = line.index == index && is_hash_of(hash, line.details.get());
        if !fits && self.wrong_details.is_none() {
            let problem = format!("these are not the details that record {index} names");
            self.wrong_details = Some(details.error(problem));
        }
        self.report.details += 1;
        details.advance()?;
        Ok(())
    }

    fn push(&mut self, leaf: Hash) {
        self.tree.push(leaf, |_, _, _| {});
        if let Some(since) = self.since
            && since.size == self.tree.size()
            && since.root == self.tree.root()
        {
            self.extends_since = true;
        }
    }
}

/// The current line of the details file, or `None` at its end.
pub(super) fn current_details(details: &Lines) -> Result<Option<DetailsLine<'_>>, FileError> {
    if details.line.is_empty() {
        return Ok(None);
    }
    match serde_json::from_slice(&details.line) {
        Ok(line) => Ok(Some(line)),
        Err(error) => Err(details.error(format!("these are not details: {error}"))),
    }
}

/// Finds the first changed record from the export's list of short leaf hashes, since a root
/// says only that something changed. It is a hint: nothing is accepted on its word.
struct Locator {
    reader: Option<BufReader<File>>,
    first_difference: Option<u64>,
}

impl Locator {
    fn open(folder: &Path, pruned: u64) -> Result<Self, FileError> {
        let mut reader = Lines::optional(folder.join(LOCATOR))?.reader;
        if let Some(reader) = &mut reader {
            let skipped = (pruned as i64).saturating_mul(LOCATOR_BYTES as i64);
            reader.seek_relative(skipped).ok();
        }
        Ok(Self {
            reader,
            first_difference: None,
        })
    }

    fn compare(&mut self, leaf: Hash, line: u64) {
        let Some(reader) = &mut self.reader else {
            return;
        };
        let mut short = [0; LOCATOR_BYTES];
        if reader.read_exact(&mut short).is_err() || !leaf.0.starts_with(&short) {
            self.first_difference.get_or_insert(line);
        }
    }

    /// The file's name, with the line of the first difference if that is known.
    fn place_in(&self, records: &Path) -> String {
        match self.first_difference {
            Some(line) => format!("{}:{line}", records.display()),
            None => records.display().to_string(),
        }
    }
}
