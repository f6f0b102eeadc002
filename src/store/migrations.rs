//! The store's format.

use super::{OpenError, StoreError, database::Connection};

pub const FORMAT: i64 = 1;

/// Whether this release may write to a store whose head has this format.
pub(super) async fn check_writable(
    _connection: &mut Connection,
    stored: i64,
) -> Result<(), StoreError> {
    match stored {
        FORMAT => Ok(()),
        ..=0 => Err(OpenError::Moved.into()),
        _ => Err(OpenError::Newer {
            stored,
            known: FORMAT,
        }
        .into()),
    }
}
