//! Reads an export's records with their details, for work that needs no proof of them.

use std::path::Path;

use super::{
    export::current_details,
    is_hash_of,
    lines::{FileError, Lines},
    read_text,
};
use crate::domain::audit::{
    Line,
    export::{CHECKPOINT, DETAILS, PRUNED, RECORDS},
};

pub struct Records {
    records: Lines,
    details: Lines,
    /// Of the next record.
    index: u64,
    /// How many the checkpoint says that there are.
    size: u64,
}

pub struct ExportedRecord {
    pub index: u64,
    pub line: Line,
    /// `None` if it has none, or they were erased.
    pub details: Option<String>,
}

impl Records {
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let path = folder.join(CHECKPOINT);
        let checkpoint = read_text(&path)?;
        let size = checkpoint.lines().nth(1).and_then(|line| line.parse().ok());
        let size = size.ok_or_else(|| FileError::Line {
            path,
            number: 2,
            problem: "this is not the size of a log".into(),
        })?;
        let mut pruned = Lines::optional(folder.join(PRUNED))?;
        let mut index = 0;
        while pruned.advance()? {
            index += 1;
        }
        let mut details = Lines::optional(folder.join(DETAILS))?;
        details.advance()?;
        Ok(Self {
            records: Lines::required(folder.join(RECORDS))?,
            details,
            index,
            size,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `None` after the last one.
    pub fn next_record(&mut self) -> Result<Option<ExportedRecord>, FileError> {
        let records = &mut self.records;
        if !records.advance()? {
            if self.index != self.size {
                let problem = format!(
                    "the export ends after {} of its {} records",
                    self.index, self.size
                );
                return Err(records.error(problem));
            }
            return Ok(None);
        }
        let line: Line = serde_json::from_slice(&records.line)
            .map_err(|error| records.error(format!("this is not a record: {error}")))?;
        let index = self.index;
        self.index += 1;

        let mut details = None;
        if let Some(current) = current_details(&self.details)?.filter(|own| own.index <= index) {
            if !is_hash_of(line.details.as_deref(), current.details.get()) {
                let problem = format!("these are not the details that record {index} names");
                return Err(self.details.error(problem));
            }
            details = Some(current.details.get().to_owned());
            self.details.advance()?;
        }
        Ok(Some(ExportedRecord {
            index,
            line,
            details,
        }))
    }
}
