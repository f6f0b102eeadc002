//! The migration steps that write plain columns again from calls' sealed form, which they leave as it is.

use crate::store::{
    StoreError,
    database::Connection,
    keys, load, postings, search,
    sql::{Insert, OnConflict, params},
    tables::{CallRow, CallTermRow, PostingRow, QueueRow},
    vault::MasterKey,
};

const CALLS_AT_ONCE: i64 = 500;
const KEEP_SEALED: OnConflict = OnConflict::UpdateExcept(&["sealed"]);

/// The rows for one page of calls.
#[derive(Default)]
struct Page {
    calls: Vec<CallRow>,
    queued: Vec<QueueRow>,
    postings: Vec<PostingRow>,
    terms: Vec<CallTermRow>,
    last_number: Option<i64>,
}

/// Does one page of the calls after this number. Returns the last number done, or `None` if there were none left.
pub(super) async fn page(
    connection: &mut Connection,
    master: &MasterKey,
    after: i64,
) -> Result<Option<i64>, StoreError> {
    let sql = "SELECT id, sealed, number FROM calls WHERE number > ? ORDER BY number LIMIT ?";
    let page = read(connection, master, sql, after).await?;
    let inserts = vec![
        Insert::new(page.calls, KEEP_SEALED),
        Insert::new(page.queued, OnConflict::KeepOld),
        Insert::new(page.postings, OnConflict::UPDATE),
        Insert::new(page.terms, OnConflict::KeepOld),
    ];
    connection.insert(inserts).await?;
    Ok(page.last_number)
}

/// The same for the calls that may belong in the queue, which it puts there.
pub(super) async fn queue_page(
    connection: &mut Connection,
    master: &MasterKey,
    after: i64,
) -> Result<Option<i64>, StoreError> {
    let sql = "SELECT id, sealed, number FROM calls WHERE state IN ('approved', 'outcome_unknown') AND number > ? \
               ORDER BY number LIMIT ?";
    let page = read(connection, master, sql, after).await?;
    let inserts = vec![
        Insert::new(page.calls, KEEP_SEALED),
        Insert::new(page.queued, OnConflict::UPDATE),
    ];
    connection.insert(inserts).await?;
    Ok(page.last_number)
}

async fn read(
    connection: &mut Connection,
    master: &MasterKey,
    sql: &str,
    after: i64,
) -> Result<Page, StoreError> {
    // Read under the lock, since a replica of an older release may have rotated the keyring.
    let vault = keys::open_vault(connection, master).await?;
    let (stored, _) = connection.page(sql, params![after, CALLS_AT_ONCE]).await?;

    let mut page = Page::default();
    for row in &stored {
        let number: i64 = row.get(2)?;
        page.last_number = Some(number);
        match load::call(row, &vault) {
            Ok(call) if call.number == number => {
                page.calls
                    .push(CallRow::new(&call, row.sealed(1)?, &vault.tagger));
                page.queued.extend(QueueRow::new(&call, None));
                page.postings
                    .extend(postings::rows(number, call.booking().as_ref()));
                page.terms.extend(search::call_rows(&call, &vault.tagger));
            }
            // It was of no use before either, and must not keep every other call from being served.
            _ => tracing::error!(
                "call number {number} was altered or is damaged; the upgrade leaves it as it is"
            ),
        }
    }
    Ok(page)
}
