//! Reads the audit log, and builds proofs from it.

use std::ops::Range;

use super::{
    Store, StoreError,
    head::Head,
    search,
    shared_reply::Cut,
    sql::{Conditions, PAGE_BYTES, Row, params},
    vault::Vault,
};
use crate::domain::{
    audit::{
        self, Consistency, Line, ProvenRecord, Receipt,
        merkle::{self, Frontier, Hash},
    },
    call::CallId,
    seal::{Purpose, Sealed},
    search::terms_of_typed,
    time::Time,
};

/// The tree's inner nodes are stored at every level that is a multiple of this.
pub(super) const TILE_HEIGHT: u32 = 8;
const RECEIPT_RECORDS: usize = 10_000;
const RECEIPT_PAGES: usize = 4;

#[derive(Clone, Default)]
pub struct RecordFilter {
    pub call: Option<CallId>,
    pub event: Option<String>,
    /// An id in a request that was refused, as a person typed it.
    pub find: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub newest_first: bool,
    /// The index of the last record on the page before.
    pub after: Option<u64>,
    pub limit: usize,
    pub with_details: bool,
    pub with_pruned: bool,
}

pub struct StoredRecord {
    pub index: u64,
    pub hash: Hash,
    /// `None` once it has been pruned.
    pub line: Option<String>,
    pub details: Option<String>,
}

/// SQL that holds for the `records` of the call with this id, which it names twice. All but the last test are there so
/// that `records_by_call` is used. Use it in a subquery for each call, since PostgreSQL would make a join read the whole log.
pub(super) fn is_of_call(id: &str) -> String {
    format!(
        "call_id IS NOT NULL AND substr(call_id, 6, 16) = substr({id}, 6, 16) AND call_id = {id}"
    )
}

fn hash(bytes: Vec<u8>) -> Result<Hash, StoreError> {
    bytes
        .try_into()
        .map(Hash)
        .map_err(|_| StoreError::Damaged("a hash".into()))
}

fn stored_record(row: &Row, vault: &Vault) -> Result<StoredRecord, StoreError> {
    let index = row.get::<i64>(0)?.unsigned_abs();
    let line: Option<String> = row.get(2)?;
    let details = match row.get::<Option<Vec<u8>>>(1)? {
        Some(sealed) => {
            let details = line
                .as_ref()
                .and_then(|line| open_details(line, &Sealed(sealed), vault));
            Some(details.ok_or_else(|| StoreError::Damaged(format!("record {index}")))?)
        }
        None => None,
    };
    Ok(StoredRecord {
        index,
        hash: hash(row.get(3)?)?,
        line,
        details,
    })
}

fn open_details(line: &str, sealed: &Sealed, vault: &Vault) -> Option<String> {
    let opened = vault.open(Purpose::Details, details_hash(line)?, sealed)?;
    String::from_utf8(opened.into_bytes()).ok()
}

/// Details are sealed under their hash, which is the line's last field.
fn details_hash(line: &str) -> Option<&str> {
    line.strip_suffix("\"}")?.rsplit('"').next()
}

impl Store {
    pub(super) async fn head(&self) -> Result<Head, StoreError> {
        let row = self.read_one("SELECT sealed FROM head", Vec::new()).await?;
        let row = row.ok_or_else(|| StoreError::Damaged("the head".into()))?;
        Head::open(&row.sealed(0)?, &self.vault())
    }

    /// A signed note over all that is committed, and the tree that it signs.
    pub async fn checkpoint(&self) -> Result<(String, Frontier), StoreError> {
        let log = self.head().await?.log;
        Ok((log.sign(&self.vault()), log.tree))
    }

    /// The first records that fit. With their details there may be fewer than the limit, although more remain.
    pub async fn records(&self, filter: &RecordFilter) -> Result<Vec<StoredRecord>, StoreError> {
        Ok(self.page_of_records(filter).await?.0)
    }

    /// The same, and whether the page was cut short by its size.
    pub async fn page_of_records(
        &self,
        filter: &RecordFilter,
    ) -> Result<(Vec<StoredRecord>, bool), StoreError> {
        let (order, beyond) = if filter.newest_first {
            ("DESC", "position < ?")
        } else {
            ("ASC", "position > ?")
        };
        let select = format!(
            "SELECT position, {}, line, hash FROM records",
            if filter.with_details {
                "sealed"
            } else {
                "NULL"
            }
        );
        let mut all = Conditions::default();
        if let Some(id) = filter.call {
            all.add(is_of_call("?"), params![id, id]);
        }
        all.add_if("event = ?", filter.event.as_deref());
        all.add_if("time >= ?", filter.since);
        all.add_if("time < ?", filter.until);
        all.add_if(beyond, filter.after);
        if let Some(text) = &filter.find {
            self.require_books()?;
            all.add_all(search::has_refusal_term(terms_of_typed(
                &self.vault().tagger,
                text,
            )));
        }
        if !filter.with_pruned {
            all.add("line IS NOT NULL", Vec::new());
        }
        let sql = format!(
            "{select} WHERE {} ORDER BY position {order} LIMIT ?",
            all.to_sql()
        );
        all.params.push((filter.limit as i64).into());
        let (rows, was_cut) = self.shared.database.page(&sql, all.params).await?;
        let vault = self.vault();
        let records = rows.iter().map(|row| stored_record(row, &vault));
        let mut records: Vec<_> = records.collect::<Result<_, _>>()?;
        self.put_replies_back(&mut records).await?;
        let was_cut = was_cut || records.len() < rows.len();
        Ok((records, was_cut))
    }

    /// Completes the details that lack their reply. It drops the records that a page then has no room for.
    async fn put_replies_back(&self, records: &mut Vec<StoredRecord>) -> Result<(), StoreError> {
        let mut cuts = Vec::new();
        let mut bytes = 0;
        let mut kept = 0;
        while kept < records.len() && bytes < PAGE_BYTES {
            let details = records[kept].details.as_deref().unwrap_or_default();
            bytes += details.len();
            if let Some(cut) = Cut::read(details) {
                bytes += cut.result_bytes;
                cuts.push((kept, cut));
            }
            kept += 1;
        }
        records.truncate(kept);

        let results = self
            .results_of(cuts.iter().map(|(_, cut)| cut.number))
            .await?;
        for (place, cut) in cuts {
            let record = &mut records[place];
            let Some(reply) = results.get(&cut.number) else {
                // The two are erased together, which may have happened since the page was read.
                if self.has_details(record.index).await? {
                    return Err(StoreError::Damaged(format!(
                        "the result of record {}",
                        record.index
                    )));
                }
                record.details = None;
                continue;
            };
            let hash = record.line.as_deref().and_then(details_hash);
            record.details = hash.and_then(|hash| cut.fill(reply, hash));
            if record.details.is_none() {
                return Err(StoreError::Damaged(format!("record {}", record.index)));
            }
        }
        Ok(())
    }

    async fn records_of(&self, call: CallId) -> Result<Vec<StoredRecord>, StoreError> {
        let mut filter = RecordFilter {
            call: Some(call),
            limit: RECEIPT_RECORDS,
            with_details: true,
            ..RecordFilter::default()
        };
        let mut records = Vec::new();
        for _ in 0..RECEIPT_PAGES {
            let (page, was_cut) = self.page_of_records(&filter).await?;
            filter.after = page.last().map(|last| last.index);
            records.extend(page);
            if !was_cut {
                return Ok(records);
            }
        }
        Err(StoreError::TooMuch(format!(
            "the records of {call} exceed {} MiB, so only an export can hold them",
            (RECEIPT_PAGES * PAGE_BYTES) >> 20
        )))
    }

    /// `None` if the log has no record of the call, or has pruned its first.
    pub async fn receipt(
        &self,
        call: CallId,
        since: Option<u64>,
    ) -> Result<Option<Receipt>, StoreError> {
        let (checkpoint, tree) = self.checkpoint().await?;
        let mut records = Vec::new();
        for StoredRecord {
            index,
            line,
            details,
            ..
        } in self.records_of(call).await?
        {
            let Some(line) = line else { break };
            if index >= tree.size() {
                break;
            }
            let proof = self
                .proof(merkle::inclusion_path(index, tree.size()))
                .await?;
            if !merkle::is_included(
                merkle::leaf(line.as_bytes()),
                index,
                tree.size(),
                &proof,
                tree.root(),
            ) {
                return Err(StoreError::Damaged(format!(
                    "the log around record {index}"
                )));
            }
            records.push(ProvenRecord {
                index,
                line,
                details,
                proof,
            });
        }
        let first = records
            .first()
            .and_then(|first| serde_json::from_str::<Line>(&first.line).ok());
        if first.is_none_or(|first| first.step != Some(1)) {
            return Ok(None);
        }
        let consistency = match since {
            Some(since) => {
                let proof = self
                    .proof(merkle::consistency_path(since, tree.size()))
                    .await?;
                Some(Consistency { since, proof })
            }
            None => None,
        };
        Ok(Some(Receipt {
            version: audit::VERSION,
            call,
            checkpoint,
            records,
            consistency,
        }))
    }

    /// Whether the log, as it is now, began with a tree of this size and root.
    pub async fn extends(&self, size: u64, root: Hash) -> Result<bool, StoreError> {
        let tree = self.head().await?.log.tree;
        let proof = self
            .proof(merkle::consistency_path(size, tree.size()))
            .await?;
        Ok(merkle::is_consistent(
            (size, root),
            (tree.size(), tree.root()),
            &proof,
        ))
    }

    async fn proof(&self, path: Vec<Range<u64>>) -> Result<Vec<Hash>, StoreError> {
        let mut proof = Vec::new();
        for range in path {
            let mut subtrees = Vec::new();
            for (level, position) in merkle::subtrees(range) {
                subtrees.push(self.subtree(level, position).await?);
            }
            proof.push(merkle::join(&subtrees));
        }
        Ok(proof)
    }

    /// The root of a perfect subtree, from the stored level below it.
    async fn subtree(&self, level: u32, position: u64) -> Result<Hash, StoreError> {
        let height = level % TILE_HEIGHT;
        let stored = level - height;
        let from = if stored == 0 {
            "records WHERE 0 = ?"
        } else {
            "nodes WHERE level = ?"
        };
        let sql =
            format!("SELECT hash FROM {from} AND position >= ? AND position < ? ORDER BY position");
        let mut tile = Frontier::default();
        for row in self
            .read(
                &sql,
                params![
                    i64::from(stored),
                    position << height,
                    (position + 1) << height
                ],
            )
            .await?
        {
            tile.push(hash(row.get(0)?)?, |_, _, _| {});
        }
        if tile.size() == 1 << height {
            Ok(tile.root())
        } else {
            Err(StoreError::Damaged("the log's tree".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{database::Database, migrations};

    /// Some versions of SQLite put the id in place of `call_id`, and then see no use for the index.
    #[tokio::test]
    async fn a_calls_records_are_found_by_their_index() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let database = Database::sqlite(file.path());
        migrations::define_tables(&mut database.connect().await.unwrap())
            .await
            .unwrap();
        let sql = format!(
            "EXPLAIN QUERY PLAN SELECT line FROM records WHERE {} ORDER BY position LIMIT 50",
            is_of_call("?")
        );
        let plan = database
            .read(&sql, params!["call_1", "call_1"])
            .await
            .unwrap();
        let step: String = plan[0].get(3).unwrap();
        assert!(step.contains("records_by_call"), "{step}");
    }
}
