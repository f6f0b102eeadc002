//! The migration step that writes calls' plain columns again from their sealed form, which it leaves as it is.

use crate::store::{
    StoreError,
    database::Connection,
    keys, load,
    sql::{Insert, OnConflict, params},
    tables::CallRow,
    vault::MasterKey,
};

const CALLS_AT_ONCE: i64 = 500;

/// Does one page of the calls after this number. Returns the last number done, or `None` if there were none left.
pub(super) async fn page(
    connection: &mut Connection,
    master: &MasterKey,
    after: i64,
) -> Result<Option<i64>, StoreError> {
    // Read under the lock, since a replica of an older release may have rotated the keyring.
    let vault = keys::open_vault(connection, master).await?;
    let sql = "SELECT id, sealed, number FROM calls WHERE number > ? ORDER BY number LIMIT ?";
    let (stored, _) = connection.page(sql, params![after, CALLS_AT_ONCE]).await?;

    let mut rows = Vec::new();
    let mut last = None;
    for row in &stored {
        let number: i64 = row.get(2)?;
        last = Some(number);
        match load::call(row, &vault) {
            Ok(call) if call.number == number => {
                rows.push(CallRow::new(&call, row.sealed(1)?, &vault.tagger))
            }
            // It was of no use before either, and must not keep every other call from being served.
            _ => tracing::error!(
                "call number {number} was altered or is damaged; the upgrade leaves it as it is"
            ),
        }
    }
    connection
        .insert(vec![Insert::new(
            rows,
            OnConflict::UpdateExcept(&["sealed"]),
        )])
        .await?;
    Ok(last)
}
