//! Secrets, and the rotation of keys.

use std::{collections::BTreeMap, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use super::{
    OpenError, Store, StoreError,
    database::Connection,
    sql::{OnConflict, Row, Statement, params},
    tables::{KeyringRow, SecretRow},
    vault::{Keyring, MasterKey, Vault},
};
use crate::domain::{
    audit::{AuditEvent, Line, OPERATOR},
    redact::Secrets,
    seal::{Purpose, Sealed},
    time::Time,
};

const ALL_SECRETS: &str =
    "SELECT name, sealed, (SELECT keyring FROM head) FROM secrets ORDER BY name";

/// The stored secrets, still sealed. Whoever keeps this holds no usable credential.
#[derive(Clone)]
pub struct SealedSecrets {
    vault: Arc<Vault>,
    values: Vec<(String, Sealed)>,
}

impl SealedSecrets {
    fn new(rows: &[Row], vault: Arc<Vault>) -> Result<Self, StoreError> {
        let mut values = Vec::new();
        for row in rows {
            values.push((row.get(0)?, row.sealed(1)?));
        }
        Ok(Self { vault, values })
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The values, by name. They are for the code that hands each to its one user; `tests/layers.rs` names it.
    pub fn unseal_all(&self) -> Result<BTreeMap<String, SecretString>, StoreError> {
        let mut secrets = BTreeMap::new();
        for (name, sealed) in &self.values {
            let value = open_secret(&self.vault, name, sealed);
            let value = value.ok_or_else(|| StoreError::Damaged(format!("the secret `{name}`")))?;
            secrets.insert(name.clone(), value);
        }
        Ok(secrets)
    }
}

fn open_secret(vault: &Vault, name: &str, sealed: &Sealed) -> Option<SecretString> {
    let plain = vault.open(Purpose::Secret, name, sealed)?;
    String::from_utf8(plain.into_bytes())
        .ok()
        .map(SecretString::from)
}

pub(super) async fn open_vault(
    connection: &mut Connection,
    master: &MasterKey,
) -> Result<Vault, StoreError> {
    let sql = "SELECT sealed FROM keyrings WHERE master = ?";
    let row = connection
        .run(sql, params![master.fingerprint()])
        .await?
        .pop()
        .ok_or(OpenError::WrongMasterKey)?;
    match master.unwrap_keyring(&row.sealed(0)?) {
        Some(keyring) => Ok(Vault::new(keyring)),
        None => Err(StoreError::Damaged("the keyring".into())),
    }
}

/// What records are searched for until a configuration is loaded. A damaged secret is left out, so that the command
/// which replaces it can run.
pub(super) async fn secrets_to_redact(
    connection: &mut Connection,
    vault: &Vault,
) -> Result<Secrets, StoreError> {
    let rows = connection.run(ALL_SECRETS, Vec::new()).await?;
    let open = |row: &Row| open_secret(vault, &row.get::<String>(0).ok()?, &row.sealed(1).ok()?);
    let values: Vec<_> = rows.iter().filter_map(open).collect();
    Ok(Secrets::new(values.iter().map(ExposeSecret::expose_secret)))
}

impl Store {
    /// It fails if any secret is damaged.
    pub async fn secrets(&self) -> Result<SealedSecrets, StoreError> {
        let rows = self.read(ALL_SECRETS, Vec::new()).await?;
        if let Some(first) = rows.first()
            && first.get::<i64>(2)? != self.vault().keyring.version
        {
            self.check().await?;
        }
        let secrets = SealedSecrets::new(&rows, self.vault())?;
        secrets.unseal_all()?;
        Ok(secrets)
    }

    /// Each name, and when it was set. This works even where a value is damaged, so that it can be replaced.
    pub async fn secret_names(&self) -> Result<Vec<(String, Time)>, StoreError> {
        let rows = self
            .read(
                "SELECT name, updated_at FROM secrets ORDER BY name",
                Vec::new(),
            )
            .await?;
        rows.iter()
            .map(|row| Ok((row.get(0)?, Time(row.get(1)?))))
            .collect()
    }

    /// `None` removes it.
    pub async fn set_secret(
        &self,
        name: String,
        value: Option<SecretString>,
    ) -> Result<(), StoreError> {
        self.write(move |transaction| {
            let now = transaction.set.now;
            let event = match value {
                Some(value) => {
                    let sealed = transaction.vault.seal(
                        Purpose::Secret,
                        &name,
                        value.expose_secret().as_bytes(),
                    );
                    let row = SecretRow {
                        name: name.clone(),
                        updated_at: now,
                        sealed,
                    };
                    transaction
                        .statements
                        .push(Statement::insert(row, OnConflict::UPDATE));
                    AuditEvent::SecretSet
                }
                None => {
                    transaction.run("DELETE FROM secrets WHERE name = ?", params![name.as_str()]);
                    AuditEvent::SecretRemoved
                }
            };
            transaction
                .set
                .record(Line::new(event, now, OPERATOR).named(name).with(Vec::new()));
        })
        .await
    }

    /// The fingerprints of the master keys that open the store, oldest first.
    pub async fn master_keys(&self) -> Result<Vec<String>, StoreError> {
        let rows = self
            .read("SELECT master FROM keyrings ORDER BY ordinal", Vec::new())
            .await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Lets one more master key open the store.
    pub async fn add_master_key(&self, master: MasterKey) -> Result<(), StoreError> {
        self.write(move |transaction| {
            transaction.run(
                "INSERT INTO keyrings (master, ordinal, sealed) SELECT ?, max(ordinal) + 1, ? FROM keyrings",
                params![master.fingerprint(), master.wrap(&transaction.vault.keyring)],
            );
            let line = Line::new(AuditEvent::KeyAdded, transaction.set.now, OPERATOR);
            transaction.set.record(line.named(master.fingerprint()).with(Vec::new()));
        })
        .await
    }

    /// Changes the keyring, which from then on only `master` opens. Secrets are sealed again under its newest key.
    pub async fn replace_keyring(
        &self,
        master: MasterKey,
        event: AuditEvent,
        change: fn(&mut Keyring),
    ) -> Result<(), StoreError> {
        let secrets = SealedSecrets::new(&self.read(ALL_SECRETS, Vec::new()).await?, self.vault())?;
        self.write(move |transaction| {
            let mut keyring = transaction.vault.keyring.clone();
            change(&mut keyring);
            let vault = Vault::new(keyring);
            transaction.keyring_version = vault.keyring.version;
            transaction.run("DELETE FROM keyrings", Vec::new());
            let row = KeyringRow {
                master: master.fingerprint(),
                ordinal: 1,
                sealed: master.wrap(&vault.keyring),
            };
            transaction
                .statements
                .push(Statement::insert(row, OnConflict::Fail));

            for (name, old) in secrets.values {
                let Some(plain) = vault.open(Purpose::Secret, &name, &old) else {
                    continue;
                };
                let sealed =
                    vault.seal(Purpose::Secret, &name, &Zeroizing::new(plain.into_bytes()));
                // One that has been set anew since it was read is left alone.
                transaction.run(
                    "UPDATE secrets SET sealed = ? WHERE name = ? AND sealed = ?",
                    params![sealed, name, old],
                );
            }
            let line = Line::new(event, transaction.set.now, OPERATOR);
            transaction.set.record(
                line.named(vault.signer.verifier().to_string())
                    .with(Vec::new()),
            );
        })
        .await?;
        self.check().await
    }
}
