//! Opens a store, creating it if it is new.

use std::{fs::File, io::ErrorKind, path::Path, sync::Arc};

use arc_swap::ArcSwap;

use super::{
    Shared, Store, StoreError,
    database::{Connection, Database},
    keys,
    sql::params,
    writer::{self, Head},
};
use crate::{
    policy::config::{Fixed, StoreAddress},
    store::vault::{Keyring, MasterKey, Vault},
    system::files,
};

pub(super) const FORMAT: i64 = 1;
/// Any number that other users of the database do not take.
const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(1953066092)";

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// Creates the store if need be. A SQLite file takes one server only.
    Server,
    /// Creates the store if need be, and works beside a server.
    Create,
    /// Works beside a server, and refuses a store that does not exist.
    Existing,
    /// Refuses a store that does not exist, and a SQLite file that a server has.
    Alone,
}

pub(super) fn check_format(format: i64) -> Result<(), StoreError> {
    if format == FORMAT {
        return Ok(());
    }
    if format < 0 {
        return Err(StoreError::Refused(
            "this store was moved to PostgreSQL; name that one under `store`".into(),
        ));
    }
    Err(StoreError::Refused(format!(
        "the store has format {format}, which is newer than this tillkeeper knows ({FORMAT}); run the newer release"
    )))
}

impl Store {
    pub async fn open(fixed: &Fixed, opening: Opening) -> Result<Self, StoreError> {
        let absent = || {
            StoreError::Refused(
                "the store does not exist yet; `tillkeeper serve` or `tillkeeper migrate` creates it".into(),
            )
        };
        if let StoreAddress::Sqlite(path) = &fixed.store
            && !path.exists()
        {
            if matches!(opening, Opening::Existing | Opening::Alone) {
                return Err(absent());
            }
            // Only here is it certain that no sealed data waits for a key that has gone missing.
            if !MasterKey::is_from_environment() && !fixed.key_file.exists() {
                MasterKey::generate()
                    .save(&fixed.key_file)
                    .map_err(|error| unwritable(&fixed.key_file, &error))?;
                tracing::warn!(
                    "made a new master key in {}; keep a copy of it somewhere safe",
                    fixed.key_file.display()
                );
            }
        }
        let master = MasterKey::load(&fixed.key_file).map_err(StoreError::Refused)?;
        let (database, server_lock) = match &fixed.store {
            StoreAddress::Sqlite(path) => (Database::sqlite(path), prepare_file(path, opening)?),
            StoreAddress::Postgres(url) => (Database::postgres(url)?, None),
        };
        let mut connection = database.connect().await.map_err(|error| {
            StoreError::Refused(format!(
                "{error}; check `store` or DATABASE_URL, and that the database is running"
            ))
        })?;
        if !exists(&mut connection).await? {
            if matches!(opening, Opening::Existing | Opening::Alone) {
                return Err(absent());
            }
            create(&mut connection, &master).await?;
        }
        for row in connection
            .run("SELECT format FROM head", Vec::new())
            .await?
        {
            check_format(row.get(0)?)?;
        }
        let vault = keys::open_vault(&mut connection, &master).await?;
        let shared = Shared {
            database,
            vault: ArcSwap::from_pointee(vault),
            key_file: fixed.key_file.clone(),
            watchers: super::Watchers::default(),
            write_failed: false.into(),
            channels: ArcSwap::default(),
            server_lock,
        };
        Ok(writer::spawn(Arc::new(shared), connection))
    }
}

fn unwritable(path: &Path, error: &std::io::Error) -> StoreError {
    StoreError::Refused(format!(
        "cannot write {}: {error}; check the folder and its permissions",
        path.display()
    ))
}

pub(super) fn prepare_file(path: &Path, opening: Opening) -> Result<Option<File>, StoreError> {
    match files::create_private(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists || !path.exists() => {
            return Err(unwritable(path, &error));
        }
        _ if !matches!(opening, Opening::Server | Opening::Alone) => return Ok(None),
        _ => {}
    }
    let lock_path = path
        .canonicalize()
        .unwrap_or_else(|_| path.into())
        .with_added_extension("lock");
    let lock = File::create(&lock_path).map_err(|error| unwritable(&lock_path, &error))?;
    lock.try_lock().map_err(|_| {
        let otherwise = if opening == Opening::Server {
            ", or use PostgreSQL to run several"
        } else {
            " first"
        };
        StoreError::Refused(format!(
            "another server is using {}; stop it{otherwise}",
            path.display()
        ))
    })?;
    Ok(Some(lock))
}

async fn exists(connection: &mut Connection) -> Result<bool, StoreError> {
    let sql = if connection.is_postgres() {
        "SELECT 1 FROM pg_tables WHERE tablename = 'keyrings' AND schemaname = ANY (current_schemas(false))"
    } else {
        "SELECT 1 FROM sqlite_master WHERE name = 'keyrings'"
    };
    Ok(!connection.run(sql, Vec::new()).await?.is_empty())
}

/// Begins a transaction, and makes the tables unless they exist. Once, however many replicas start together.
pub(super) async fn begin_creating(connection: &mut Connection) -> Result<bool, StoreError> {
    let mut schema = include_str!("schema.sql").to_owned();
    connection
        .begin(if connection.is_postgres() {
            MIGRATION_LOCK
        } else {
            "SELECT 1"
        })
        .await?;
    if !connection.is_postgres() {
        schema = schema
            .replace("BIGINT", "INTEGER")
            .replace("BYTEA", "BLOB")
            .replace("/* keyed */", "WITHOUT ROWID");
    }
    if exists(connection).await? {
        return Ok(false);
    }
    connection.script(&schema).await.map(|()| true)
}

async fn create(connection: &mut Connection, master: &MasterKey) -> Result<(), StoreError> {
    if begin_creating(connection).await? {
        let vault = Vault::new(Keyring::generate());
        connection
            .run(
                "INSERT INTO keyrings VALUES (?, 1, ?)",
                params![master.fingerprint(), master.wrap(&vault.keyring)],
            )
            .await?;
        let head = Head::new(&vault).seal(&vault);
        connection
            .run(
                "INSERT INTO head VALUES (1, ?, ?, ?)",
                params![FORMAT, vault.keyring.version, head],
            )
            .await?;
    }
    connection.script("COMMIT").await
}
