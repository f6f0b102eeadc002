//! What one batch works on between taking the lock and committing.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use super::{
    head::Log,
    shared_reply::Cut,
    sql::{Param, Row, Statement},
    vault::Vault,
};
use crate::{
    domain::{
        audit::{
            Record,
            merkle::{self, Hash},
        },
        call::CallId,
        redact::Redacted,
        seal::{Purpose, Sealed},
        search,
        time::Time,
    },
    policy::admit::WorkingSet,
};

pub(super) struct Transaction {
    pub set: WorkingSet,
    pub log: Log,
    pub vault: Arc<Vault>,
    pub format: i64,
    pub keyring_version: i64,
    /// No later than the reading of `set.now`.
    pub began: Instant,
    pub entries: Vec<Entry>,
    /// They run in order, after the working set's changes.
    pub statements: Vec<Statement>,
    /// The rows for each job that asked for some, in the jobs' order.
    pub returned: VecDeque<Vec<Row>>,
}

impl Transaction {
    pub fn run(&mut self, sql: &'static str, params: Vec<Param>) {
        self.statements.push(Statement::new(sql, params));
    }
}

/// A record that is sealed and hashed, and ready for its place in the log.
pub(super) struct Entry {
    pub event: String,
    pub time: Time,
    pub call: Option<CallId>,
    pub line: String,
    pub hash: Hash,
    pub details: Option<Sealed>,
    /// What a search finds a refusal by.
    pub terms: Vec<i64>,
}

impl Entry {
    pub fn new(record: Record, vault: &Vault) -> Self {
        Self::beside_result(record, None, vault)
    }

    /// `result` has the number and the stored reply of a call that the record says has succeeded.
    pub fn beside_result(record: Record, result: Option<(i64, &Redacted)>, vault: &Vault) -> Self {
        let terms = search::terms_of_refusal(&record, &vault.tagger);
        let (line, details) = record.finish(rand::random());
        let details = match (details, &line.details) {
            (Some(whole), Some(hash)) => {
                let cut = result.and_then(|(number, reply)| Cut::write(&whole, number, reply));
                Some(vault.seal(Purpose::Details, hash, cut.unwrap_or(whole).as_bytes()))
            }
            _ => None,
        };
        let text = line.to_json();
        Self {
            event: line.event,
            time: line.time,
            call: line.call,
            hash: merkle::leaf(text.as_bytes()),
            line: text,
            details,
            terms,
        }
    }

    pub fn bytes(&self) -> usize {
        self.line.len() + self.details.as_ref().map_or(0, |sealed| sealed.0.len())
    }
}
