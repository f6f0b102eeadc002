//! Reads the audit log, and builds proofs from it.

use std::{ops::Range, sync::atomic::Ordering};

use super::{
    Store, StoreError,
    calls::where_all,
    flush::TILE_HEIGHT,
    sql::{Param, params},
    writer::Head,
};
use crate::{
    domain::{
        audit::{
            self, Consistency, Line, ProvenRecord, Receipt,
            merkle::{self, Frontier, Hash},
        },
        call::CallId,
        time::Time,
    },
    policy::admit::ReadSet,
};

const RECEIPT_RECORDS: usize = 10_000;

#[derive(Clone, Default)]
pub struct RecordFilter {
    pub call: Option<CallId>,
    pub event: Option<String>,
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

fn hash(bytes: Vec<u8>) -> Result<Hash, StoreError> {
    bytes
        .try_into()
        .map(Hash)
        .map_err(|_| StoreError::Damaged("a hash".into()))
}

impl Store {
    pub(super) async fn head(&self) -> Result<Head, StoreError> {
        let rows = self
            .shared
            .database
            .read("SELECT sealed FROM head", Vec::new())
            .await?;
        Head::open(
            &rows
                .first()
                .ok_or_else(|| StoreError::Damaged("the head".into()))?
                .get::<Vec<u8>>(0)?,
            &self.vault(),
        )
    }

    /// Whether a transaction can run. It also picks up a rotated keyring.
    pub async fn check(&self) -> Result<(), StoreError> {
        self.transact(ReadSet::default(), |_| {}).await
    }

    /// The settings under which a commit could be lost, and how far the store's clock is ahead of ours.
    pub async fn health(&self) -> Result<(Vec<String>, i64), StoreError> {
        let mut connection = self.shared.database.connect().await?;
        let sql = match connection.is_postgres() {
            true => {
                "SELECT name::text FROM pg_settings WHERE name IN ('fsync', 'full_page_writes', 'synchronous_commit') AND setting = 'off'"
            }
            false => {
                "SELECT 'synchronous' FROM pragma_synchronous WHERE synchronous < 2 \
                UNION SELECT 'journal_mode' FROM pragma_journal_mode WHERE journal_mode <> 'wal'"
            }
        };
        let unsafe_settings = connection
            .run(sql, Vec::new())
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect::<Result<_, _>>()?;
        // A write, so that a read-only or full store shows.
        let ahead = self.transact(ReadSet::default(), |set| {
            set.changes.global = true;
            set.now.0 - crate::system::clock::now().0
        });
        Ok((unsafe_settings, ahead.await?))
    }

    /// Whether a change can be committed. A full disk still lets a transaction read, so after a failure this writes.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let doubtful = self.shared.write_failed.load(Ordering::Relaxed);
        self.transact(ReadSet::default(), move |set| {
            set.changes.global |= doubtful
        })
        .await
    }

    /// A signed note over all that is committed, and the tree that it signs.
    pub async fn checkpoint(&self) -> Result<(String, Frontier), StoreError> {
        let log = self.head().await?.log;
        Ok((log.sign(&self.vault()), log.tree))
    }

    pub async fn records(&self, filter: &RecordFilter) -> Result<Vec<StoredRecord>, StoreError> {
        let (order, beyond) = if filter.newest_first {
            ("DESC", "position < ?")
        } else {
            ("ASC", "position > ?")
        };
        let select = format!(
            "SELECT position, hash, line, {} FROM records",
            if filter.with_details {
                "sealed"
            } else {
                "NULL"
            }
        );
        let (sql, mut params) = where_all(
            &select,
            [
                ("call_id = ?", filter.call.map(Param::from)),
                ("event = ?", filter.event.as_deref().map(Param::from)),
                ("time >= ?", filter.since.map(Param::from)),
                ("time < ?", filter.until.map(Param::from)),
                (beyond, filter.after.map(Param::from)),
            ],
        );
        params.push((filter.limit as i64).into());
        let kept = if filter.with_pruned {
            ""
        } else {
            "AND line IS NOT NULL"
        };
        let rows = self
            .shared
            .database
            .read(
                &format!("{sql} {kept} ORDER BY position {order} LIMIT ?"),
                params,
            )
            .await?;
        let vault = self.vault();
        let read = |row: &super::sql::Row| {
            let (index, line) = (
                row.get::<i64>(0)?.unsigned_abs(),
                row.get::<Option<String>>(2)?,
            );
            let sealed = if filter.with_details {
                row.get::<Option<Vec<u8>>>(3)?
            } else {
                None
            };
            let open = |sealed: Vec<u8>| {
                // The hash of the details is the line's last field.
                let named = line.as_deref()?.strip_suffix("\"}")?.rsplit('"').next()?;
                String::from_utf8(vault.open("details", named, &sealed)?).ok()
            };
            let details = sealed
                .map(|sealed| {
                    open(sealed).ok_or_else(|| StoreError::Damaged(format!("record {index}")))
                })
                .transpose()?;
            Ok(StoredRecord {
                index,
                hash: hash(row.get(1)?)?,
                line,
                details,
            })
        };
        rows.iter().map(read).collect()
    }

    /// `None` if the log has no record of the call, or has pruned its first.
    pub async fn receipt(
        &self,
        call: CallId,
        since: Option<u64>,
    ) -> Result<Option<Receipt>, StoreError> {
        let (checkpoint, tree) = self.checkpoint().await?;
        let filter = RecordFilter {
            call: Some(call),
            limit: RECEIPT_RECORDS,
            with_details: true,
            ..RecordFilter::default()
        };
        let mut records = Vec::new();
        for StoredRecord {
            index,
            line,
            details,
            ..
        } in self.records(&filter).await?
        {
            let Some(line) = line.filter(|_| index < tree.size()) else {
                break;
            };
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
        let consistency = match since {
            Some(since) => Some(Consistency {
                since,
                proof: self
                    .proof(merkle::consistency_path(since, tree.size()))
                    .await?,
            }),
            None => None,
        };
        Ok(first
            .filter(|first| first.step == Some(1))
            .map(|_| Receipt {
                version: audit::VERSION,
                call,
                checkpoint,
                records,
                consistency,
            }))
    }

    pub(super) async fn proof(&self, path: Vec<Range<u64>>) -> Result<Vec<Hash>, StoreError> {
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
        let (stored, height) = (level - level % TILE_HEIGHT, level % TILE_HEIGHT);
        let from = if stored == 0 {
            "records WHERE 0 = ?"
        } else {
            "nodes WHERE level = ?"
        };
        let sql =
            format!("SELECT hash FROM {from} AND position >= ? AND position < ? ORDER BY position");
        let mut tile = Frontier::default();
        for row in self
            .shared
            .database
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

    /// Keeps a policy's text, so that an export can hold every policy that a record names.
    pub async fn save_policy(&self, hash: &str, bundle: &str) -> Result<(), StoreError> {
        let (row, hash) = (params![hash, bundle], hash.to_owned());
        self.write(ReadSet::default(), |transaction| {
            transaction.statements.push((
                "INSERT INTO policies VALUES (?, ?) ON CONFLICT (hash) DO NOTHING",
                row,
            ));
            let line = Line {
                policy: Some(hash),
                ..Line::new("policy.loaded", transaction.set.now, audit::GATEWAY)
            };
            transaction.set.record(line.with(Vec::new()));
        })
        .await
    }

    pub async fn policy(&self, hash: &str) -> Result<Option<String>, StoreError> {
        let rows = self
            .shared
            .database
            .read("SELECT bundle FROM policies WHERE hash = ?", params![hash])
            .await?;
        rows.first().map(|row| row.get(0)).transpose()
    }

    /// The hash and text of the next stored policy, in order of hash.
    pub async fn policy_after(&self, hash: &str) -> Result<Option<(String, String)>, StoreError> {
        let rows = self
            .shared
            .database
            .read(
                "SELECT hash, bundle FROM policies WHERE hash > ? ORDER BY hash LIMIT 1",
                params![hash],
            )
            .await?;
        rows.first()
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .transpose()
    }
}
