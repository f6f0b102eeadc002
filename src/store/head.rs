//! The sealed content of the `head` row: the global state, and where the log stands.

use serde::{Deserialize, Serialize};

use super::{StoreError, tables::HeadRow, vault::Vault};
use crate::{
    domain::{
        audit::{merkle::Frontier, note::Checkpoint},
        seal::{Purpose, Sealed},
    },
    policy::admit::GlobalState,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    #[serde(rename = "registry")]
    pub global: GlobalState,
    pub log: Log,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Log {
    /// The name under which checkpoints are signed.
    pub origin: String,
    pub tree: Frontier,
    /// The records before this position have been pruned.
    pub pruned: u64,
    /// Those before this one have lost their details.
    pub erased: u64,
}

impl Head {
    pub fn new(vault: &Vault) -> Self {
        let log = Log {
            origin: vault.keyring.log_name.clone(),
            tree: Frontier::default(),
            pruned: 0,
            erased: 0,
        };
        Self {
            global: GlobalState::default(),
            log,
        }
    }

    pub fn open(sealed: &Sealed, vault: &Vault) -> Result<Self, StoreError> {
        vault.open_json(Purpose::Head, "", sealed)
    }

    pub fn to_row(&self, format: i64, keyring_version: i64, vault: &Vault) -> HeadRow {
        HeadRow {
            id: 1,
            format,
            keyring: keyring_version,
            sealed: vault.seal_json(Purpose::Head, "", self),
        }
    }
}

impl Log {
    /// The tree is sealed with the records that it covers, so a signature is made only when one is asked for.
    pub fn sign(&self, vault: &Vault) -> String {
        vault.signer.sign(&Checkpoint {
            origin: self.origin.clone(),
            size: self.tree.size(),
            root: self.tree.root(),
        })
    }
}
