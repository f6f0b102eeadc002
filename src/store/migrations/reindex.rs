//! The migration step that writes all that is derived from calls' sealed form, which it leaves as it is.

use crate::store::{
    StoreError,
    database::Connection,
    keys, load,
    postings::Entries,
    search,
    sql::{Insert, OnConflict, params},
    tables::{CallRow, QueueRow},
    vault::MasterKey,
};

const CALLS_AT_ONCE: i64 = 500;
const KEEP_SEALED: OnConflict = OnConflict::UpdateExcept(&["sealed"]);

/// Does one page of the calls after this number. Returns the last number done, or `None` if there were none left.
pub(super) async fn page(
    connection: &mut Connection,
    master: &MasterKey,
    after: i64,
) -> Result<Option<i64>, StoreError> {
    if after == 0 {
        connection
            .script("DELETE FROM postings; DELETE FROM totals")
            .await?;
    }
    // Read under the lock, since a replica of an older release may have rotated the keyring.
    let vault = keys::open_vault(connection, master).await?;
    let sql = "SELECT id, sealed, number FROM calls WHERE number > ? ORDER BY number LIMIT ?";
    let (stored, _) = connection.page(sql, params![after, CALLS_AT_ONCE]).await?;

    let mut calls = Vec::new();
    let mut queued = Vec::new();
    let mut terms = Vec::new();
    let mut books = Entries::default();
    let mut last_number = None;
    for row in &stored {
        let number: i64 = row.get(2)?;
        last_number = Some(number);
        match load::call(row, &vault) {
            Ok(call) if call.number == number => {
                calls.push(CallRow::new(&call, row.sealed(1)?, &vault.tagger));
                queued.extend(QueueRow::new(&call, None));
                terms.extend(search::call_rows(&call, &vault.tagger));
                books.enter(number, None, call.booking().as_ref());
            }
            // It was of no use before either, and must not keep every other call from being served.
            _ => tracing::error!(
                "call number {number} was altered or is damaged; the upgrade leaves it as it is"
            ),
        }
    }
    let mut inserts = vec![
        Insert::new(calls, KEEP_SEALED),
        Insert::new(queued, OnConflict::KeepOld),
        Insert::new(terms, OnConflict::KeepOld),
    ];
    inserts.extend(books.into_changes().0);
    connection.insert(inserts).await?;
    Ok(last_number)
}
