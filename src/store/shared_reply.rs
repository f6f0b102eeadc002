//! A reply is stored once. The record of a success quotes its body, so its details are sealed with that cut out, and
//! it is put back from `results` when they are read. Their hash is of the whole text, and is checked then.
//!
//! Nothing replaces the result of a call that has succeeded. `flush.rs` erases these details when it deletes that result.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{Store, StoreError, sql::one_of};
use crate::domain::{
    redact::Redacted,
    seal::{Purpose, Sealed},
};

/// What the body follows in a record's details.
const BEFORE_BODY: &str = ",\"body\":";

/// Details that lack their body. They are stored as the three numbers and the text, with spaces between.
pub(super) struct Cut {
    /// The number of the call.
    pub number: i64,
    /// About how much reading its result loads.
    pub result_bytes: usize,
    at: usize,
    rest: String,
}

impl Cut {
    /// The text to seal in place of `details`, if they quote this reply's body.
    pub fn write(details: &str, number: i64, reply: &Redacted) -> Option<String> {
        let at = details.find(BEFORE_BODY)? + BEFORE_BODY.len();
        let (before, rest) = details.split_at(at);
        let after = rest.strip_prefix(reply.body_on_one_line()?.trim_ascii())?;
        Some(format!("{number} {} {at} {before}{after}", reply.bytes()))
    }

    /// `None` for whole details, which start with a brace.
    pub fn read(stored: &str) -> Option<Self> {
        if stored.starts_with('{') {
            return None;
        }
        let mut parts = stored.splitn(4, ' ');
        Some(Self {
            number: parts.next()?.parse().ok()?,
            result_bytes: parts.next()?.parse().ok()?,
            at: parts.next()?.parse().ok()?,
            rest: parts.next()?.into(),
        })
    }

    /// The whole details, if with this reply they have the hash that their line names.
    pub fn fill(&self, reply: &Redacted, hash: &str) -> Option<String> {
        let (before, after) = self.rest.split_at_checked(self.at)?;
        let details = [before, reply.body_on_one_line()?.trim_ascii(), after].concat();
        (hex::encode(Sha256::digest(&details)) == hash).then_some(details)
    }
}

impl Store {
    /// The replies of the calls with these numbers. One that was erased is left out.
    pub(super) async fn results_of(
        &self,
        numbers: impl IntoIterator<Item = i64>,
    ) -> Result<BTreeMap<i64, Redacted>, StoreError> {
        let mut results = BTreeMap::new();
        let Some((marks, numbers)) = one_of(numbers) else {
            return Ok(results);
        };
        let sql = format!(
            "SELECT c.id, r.sealed, r.number FROM results r CROSS JOIN calls c \
             WHERE c.number = r.number AND r.number IN ({marks})"
        );
        for row in self.read(&sql, numbers).await? {
            let reply = self.open_result(&row.get::<String>(0)?, &row.sealed(1)?)?;
            results.insert(row.get(2)?, reply);
        }
        Ok(results)
    }

    pub(super) fn open_result(&self, id: &str, sealed: &Sealed) -> Result<Redacted, StoreError> {
        let stored = self.vault().open(Purpose::Result, id, sealed);
        stored
            .and_then(Redacted::from_stored)
            .ok_or_else(|| StoreError::Damaged(format!("the result of {id}")))
    }
}
