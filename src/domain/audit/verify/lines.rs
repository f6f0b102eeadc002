//! Reads the files of an export one line at a time, so that memory does not grow with the log.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::PathBuf,
};

use super::LINE_BYTES;

/// A file of an export that cannot be opened, or a line of one that is wrong.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{}:{number}: {problem}", path.display())]
    Line {
        path: PathBuf,
        number: u64,
        problem: String,
    },
}

/// A file and its current line. An optional file that is absent has no reader, and no lines.
pub(super) struct Lines {
    pub path: PathBuf,
    pub reader: Option<BufReader<File>>,
    /// The current line without its line break. It is empty at the end of the file.
    pub line: Vec<u8>,
    pub number: u64,
}

impl Lines {
    pub fn required(path: PathBuf) -> Result<Self, FileError> {
        match File::open(&path) {
            Ok(file) => Ok(Self::new(path, Some(file))),
            Err(error) => Err(FileError::Unreadable { path, error }),
        }
    }

    pub fn optional(path: PathBuf) -> Result<Self, FileError> {
        if path.exists() {
            Self::required(path)
        } else {
            Ok(Self::new(path, None))
        }
    }

    fn new(path: PathBuf, file: Option<File>) -> Self {
        Self {
            path,
            reader: file.map(|file| BufReader::with_capacity(1 << 18, file)),
            line: Vec::new(),
            number: 0,
        }
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool, FileError> {
        self.line.clear();
        self.number += 1;
        let Some(reader) = &mut self.reader else {
            return Ok(false);
        };
        reader
            .take(LINE_BYTES)
            .read_until(b'\n', &mut self.line)
            .map_err(|error| self.error(error.to_string()))?;
        let Some(last) = self.line.pop() else {
            return Ok(false);
        };
        if last != b'\n' {
            return Err(self.error("the line is cut short"));
        }
        if self.line.ends_with(b"\r") {
            return Err(self.error("its line ends were changed to CRLF; copy the export as binary"));
        }
        if self.line.is_empty() {
            return Err(self.error("the line is empty"));
        }
        Ok(true)
    }

    /// An error that points at the current line.
    pub fn error(&self, problem: impl Into<String>) -> FileError {
        FileError::Line {
            path: self.path.clone(),
            number: self.number,
            problem: problem.into(),
        }
    }
}
