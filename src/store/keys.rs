//! Secrets, and the rotation of keys.

use secrecy::SecretString;

use super::{Store, StoreError, database::Connection, sql::params};
use crate::{
    domain::{
        audit::{Line, OPERATOR},
        time::Time,
    },
    policy::admit::ReadSet,
    store::vault::{Keyring, MasterKey, Vault},
};

pub(super) async fn open_vault(
    connection: &mut Connection,
    master: &MasterKey,
) -> Result<Vault, StoreError> {
    let row = connection
        .run(
            "SELECT sealed FROM keyrings WHERE master = ?",
            params![master.fingerprint()],
        )
        .await?
        .pop();
    let row = row.ok_or_else(|| {
        StoreError::Refused(
            "the master key is wrong: it is not one that this store is sealed with; \
             check TILLKEEPER_MASTER_KEY and `key_file`, and for a backup use the key of its time. Nothing was changed"
                .into(),
        )
    })?;
    master
        .unwrap_keyring(&row.get::<Vec<u8>>(0)?)
        .map(Vault::new)
        .ok_or_else(|| StoreError::Damaged("the keyring".into()))
}

impl Store {
    pub async fn secrets(
        &self,
    ) -> Result<std::collections::BTreeMap<String, SecretString>, StoreError> {
        let rows = self
            .shared
            .database
            .read(
                "SELECT name, sealed, (SELECT keyring FROM head) FROM secrets ORDER BY name",
                Vec::new(),
            )
            .await?;
        if rows
            .first()
            .map(|row| row.get::<i64>(2))
            .transpose()?
            .is_some_and(|version| version != self.vault().keyring.version)
        {
            self.check().await?;
        }
        let vault = self.vault();
        let read = |row: &super::sql::Row| {
            let name: String = row.get(0)?;
            let value = vault
                .open("secret", &name, &row.get::<Vec<u8>>(1)?)
                .and_then(|plain| String::from_utf8(plain).ok());
            let value = value.ok_or_else(|| StoreError::Damaged(format!("the secret `{name}`")))?;
            Ok((name, value.into()))
        };
        rows.iter().map(read).collect()
    }

    /// Each name, and when it was set. This works even where a value is damaged, so that it can be replaced.
    pub async fn secret_names(&self) -> Result<Vec<(String, Time)>, StoreError> {
        let rows = self
            .shared
            .database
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
        use secrecy::ExposeSecret;
        self.write(ReadSet::default(), move |transaction| {
            let now = transaction.set.now;
            transaction
                .statements
                .push(("DELETE FROM secrets WHERE name = ?", params![name.as_str()]));
            if let Some(value) = &value {
                let sealed =
                    transaction
                        .vault
                        .seal("secret", &name, value.expose_secret().as_bytes());
                transaction.statements.push((
                    "INSERT INTO secrets VALUES (?, ?, ?)",
                    params![name.as_str(), now, sealed],
                ));
            }
            let event = if value.is_some() {
                "secret.set"
            } else {
                "secret.removed"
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
            .shared
            .database
            .read("SELECT master FROM keyrings ORDER BY ordinal", Vec::new())
            .await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Lets one more master key open the store.
    pub async fn add_master_key(&self, master: MasterKey) -> Result<(), StoreError> {
        self.write(ReadSet::default(), move |transaction| {
            let row = params![
                master.fingerprint(),
                master.wrap(&transaction.vault.keyring)
            ];
            transaction.statements.push((
                "INSERT INTO keyrings SELECT ?, max(ordinal) + 1, ? FROM keyrings",
                row,
            ));
            transaction.set.record(
                Line::new("key.added", transaction.set.now, OPERATOR)
                    .named(master.fingerprint())
                    .with(Vec::new()),
            );
        })
        .await
    }

    /// Changes the keyring, which from then on only `master` opens. Secrets are sealed again under its newest key.
    pub async fn replace_keyring(
        &self,
        master: MasterKey,
        event: &'static str,
        change: fn(&mut Keyring),
    ) -> Result<(), StoreError> {
        let secrets = self
            .shared
            .database
            .read("SELECT name, sealed FROM secrets", Vec::new())
            .await?;
        let secrets = secrets
            .iter()
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .collect::<Result<Vec<(String, Vec<u8>)>, StoreError>>()?;
        self.write(ReadSet::default(), move |transaction| {
            let mut keyring = transaction.vault.keyring.clone();
            change(&mut keyring);
            let vault = Vault::new(keyring);
            transaction.keyring_version = vault.keyring.version;
            transaction
                .statements
                .push(("DELETE FROM keyrings", Vec::new()));
            transaction.statements.push((
                "INSERT INTO keyrings VALUES (?, 1, ?)",
                params![master.fingerprint(), master.wrap(&vault.keyring)],
            ));
            for (name, old) in secrets {
                let Some(plain) = vault
                    .open("secret", &name, &old)
                    .map(zeroize::Zeroizing::new)
                else {
                    continue;
                };
                let row = params![vault.seal("secret", &name, &plain), name, old];
                transaction.statements.push((
                    "UPDATE secrets SET sealed = ? WHERE name = ? AND sealed = ?",
                    row,
                ));
            }
            let line = Line::new(event, transaction.set.now, OPERATOR)
                .named(vault.signer.verifier().to_string());
            transaction.set.record(line.with(Vec::new()));
        })
        .await?;
        self.check().await
    }
}
