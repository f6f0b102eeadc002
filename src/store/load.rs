//! Opens stored calls into the working set.

use std::sync::Arc;

use super::{StoreError, sql::Row, vault::Vault};
use crate::{
    domain::{call::Call, seal::Purpose},
    policy::admit::WorkingSet,
};

/// Opens a row that starts with `id, sealed`.
pub(super) fn call(row: &Row, vault: &Vault) -> Result<Arc<Call>, StoreError> {
    let opened = vault.open_compact(Purpose::Call, &row.get::<String>(0)?, &row.sealed(1)?);
    opened.map(Arc::new)
}

/// A call that is in the set already stays as it is there.
pub(super) fn put(set: &mut WorkingSet, row: &Row, vault: &Vault) -> Result<Arc<Call>, StoreError> {
    if let Ok(id) = row.get::<String>(0)?.parse()
        && let Some(known) = set.loaded_call(id)
    {
        return Ok(known.clone());
    }
    let call = call(row, vault)?;
    set.put(call.clone());
    Ok(call)
}
