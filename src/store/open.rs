//! Opens a store, creating it if it is new and upgrading it if it is old.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::Path,
    sync::Arc,
};

use arc_swap::ArcSwap;

use super::{
    OpenError, Shared, Store, StoreError,
    database::{Connection, Database},
    head::Head,
    keys,
    migrations::{self, FORMAT, Status},
    peers::Peers,
    sql::{Insert, OnConflict, Statement},
    tables::KeyringRow,
    vault::{Keyring, MasterKey, Vault},
    watch::Watchers,
    writer,
};
use crate::{
    policy::{
        admit::Surroundings,
        config::{Config, Fixed, StoreAddress},
    },
    system::files,
};

/// Any number that other users of the database do not take.
const CREATION_LOCK: &str = "SELECT pg_advisory_xact_lock(1953066092)";

/// Who is opening the store, which decides what they may do to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// Creates or upgrades the store if need be. A SQLite file takes one server only.
    Server,
    /// Creates or upgrades the store if need be. It works beside a server, unless it must upgrade a SQLite file.
    Migrate,
    /// Creates the store if need be, and works beside a server.
    Create,
    /// Works beside a server, and refuses a store that does not exist.
    Existing,
    /// Refuses a store that does not exist, and a SQLite file that a server has.
    Alone,
}

impl Opening {
    /// An upgrade may stop older replicas and cannot be undone, so no other command does one in passing.
    fn upgrades(self) -> bool {
        matches!(self, Self::Server | Self::Migrate)
    }

    fn may_create(self) -> bool {
        !matches!(self, Self::Existing | Self::Alone)
    }
}

impl Store {
    /// Fails as `open` would for a server, if the master key or the SQLite file cannot be had. It upgrades nothing.
    pub fn check_for_server(config: &Config) -> Result<(), StoreError> {
        prepare(&config.fixed, Opening::Server)?;
        Ok(())
    }

    pub async fn open(config: &Config, opening: Opening) -> Result<Self, StoreError> {
        let fixed = &config.fixed;
        let (master, server_lock) = prepare(fixed, opening)?;
        let database = match &fixed.store {
            StoreAddress::Sqlite(path) => Database::sqlite(path),
            StoreAddress::Postgres(url) => Database::postgres(url)?,
        };

        let mut connection = database
            .connect()
            .await
            .map_err(|error| OpenError::Unreachable(Box::new(error)))?;
        if !exists(&mut connection).await? {
            if !opening.may_create() {
                return Err(OpenError::Absent.into());
            }
            create(&mut connection, &master).await?;
        }
        // An older format is no reason to refuse someone who is about to upgrade it.
        let format = migrations::stored_format(&mut connection).await?;
        if !(0..FORMAT).contains(&format) || !opening.upgrades() {
            migrations::check_writable(&mut connection, format).await?;
        }
        let vault = keys::open_vault(&mut connection, &master).await?;
        let status = migrations::status(&mut connection).await?;
        match status {
            Status::Current => {}
            status if opening.upgrades() => {
                // A SQLite file is never upgraded under a server that is using it.
                let _no_server = match (&fixed.store, &server_lock) {
                    (StoreAddress::Sqlite(path), None) => Some(lock_file(path, opening)?),
                    _ => None,
                };
                upgrade(&mut connection, &master, status).await?;
            }
            Status::Older(_) => {}
            Status::Unfinished => return Err(OpenError::Unfinished.into()),
        }

        let surroundings = Surroundings {
            channels: config.notify.clone(),
            identities: Arc::default(),
            secrets: Arc::new(keys::secrets_to_redact(&mut connection, &vault).await?),
        };
        let shared = Shared {
            database,
            vault: ArcSwap::from_pointee(vault),
            key_file: fixed.key_file.clone(),
            watchers: Watchers::default(),
            peers: Peers::default(),
            surroundings: ArcSwap::from_pointee(surroundings),
            is_upgraded: status == Status::Current || opening.upgrades(),
            write_failed: false.into(),
            found_full_at: None.into(),
            server_lock,
        };
        let shared = Arc::new(shared);
        // From the start, since a stalled replica may hold the lock that this one needs for its first load.
        if opening == Opening::Server {
            tokio::spawn(watch_peers(shared.clone()));
        }
        Ok(writer::spawn(shared, connection))
    }
}

async fn watch_peers(shared: Arc<Shared>) {
    if let Database::Postgres(options, _) = &shared.database {
        shared.peers.watch(options, &shared.watchers).await;
    }
}

/// Loads the master key. For SQLite it makes the file and the key if need be, and returns the server's lock if `opening` needs it.
fn prepare(fixed: &Fixed, opening: Opening) -> Result<(MasterKey, Option<File>), OpenError> {
    let StoreAddress::Sqlite(path) = &fixed.store else {
        return Ok((MasterKey::load(&fixed.key_file)?, None));
    };
    if !path.exists() {
        if !opening.may_create() {
            return Err(OpenError::Absent);
        }
        // Only here is it certain that no sealed data waits for a key that has gone missing.
        ensure_master_key(&fixed.key_file)?;
    }
    let master = MasterKey::load(&fixed.key_file)?;
    Ok((master, prepare_file(path, opening)?))
}

async fn upgrade(
    connection: &mut Connection,
    master: &MasterKey,
    status: Status,
) -> Result<(), StoreError> {
    if let Status::Older(format) = status {
        tracing::warn!(
            "upgrading the store from format {format} to {FORMAT}; if this is cut short, it goes on at the next start"
        );
    } else {
        tracing::warn!("going on with the upgrade of the store to format {FORMAT}");
    }
    migrations::upgrade(connection, master).await?;
    tracing::info!("the store has format {FORMAT}");
    Ok(())
}

fn ensure_master_key(file: &Path) -> Result<(), OpenError> {
    if !MasterKey::is_from_environment() && !file.exists() {
        MasterKey::generate()
            .save(file)
            .map_err(|error| unwritable(file, &error))?;
        tracing::warn!(
            "made a new master key in {}; keep a copy of it somewhere safe",
            file.display()
        );
    }
    Ok(())
}

fn unwritable(path: &Path, error: &io::Error) -> OpenError {
    OpenError::Unwritable {
        path: path.into(),
        why: error.to_string(),
    }
}

/// Makes a SQLite file that only its owner can read, if there is none. Returns the server's lock if `opening` needs it.
fn prepare_file(path: &Path, opening: Opening) -> Result<Option<File>, OpenError> {
    if let Err(error) = files::create_private(path)
        && (error.kind() != ErrorKind::AlreadyExists || !path.exists())
    {
        return Err(unwritable(path, &error));
    }
    match opening {
        Opening::Server | Opening::Alone => lock_file(path, opening).map(Some),
        _ => Ok(None),
    }
}

/// Keeps every server off a SQLite file until the result is dropped.
pub(super) fn lock_file(path: &Path, opening: Opening) -> Result<File, OpenError> {
    let lock_path = path
        .canonicalize()
        .unwrap_or_else(|_| path.into())
        .with_added_extension("lock");
    let lock = File::create(&lock_path).map_err(|error| unwritable(&lock_path, &error))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(_) if opening == Opening::Server => Err(OpenError::SecondServer(path.into())),
        Err(_) => Err(OpenError::InUse(path.into())),
    }
}

async fn exists(connection: &mut Connection) -> Result<bool, StoreError> {
    let sql = if connection.is_postgres() {
        "SELECT 1 FROM pg_tables WHERE tablename = 'keyrings' AND schemaname = ANY (current_schemas(false))"
    } else {
        "SELECT 1 FROM sqlite_master WHERE name = 'keyrings'"
    };
    Ok(!connection.run(sql, Vec::new()).await?.is_empty())
}

/// Begins a transaction, and makes the tables unless they exist. Returns whether it made them, which happens once
/// however many replicas start together.
pub(super) async fn begin_creating(connection: &mut Connection) -> Result<bool, StoreError> {
    connection.begin().await?;
    if connection.is_postgres() {
        connection.script(CREATION_LOCK).await?;
    }
    if exists(connection).await? {
        return Ok(false);
    }
    migrations::define_tables(connection).await?;
    Ok(true)
}

async fn create(connection: &mut Connection, master: &MasterKey) -> Result<(), StoreError> {
    if begin_creating(connection).await? {
        let vault = Vault::new(Keyring::generate());
        let keyring = KeyringRow {
            master: master.fingerprint(),
            ordinal: 1,
            sealed: master.wrap(&vault.keyring),
        };
        let head = Head::new(&vault).to_row(FORMAT, vault.keyring.version, &vault);
        connection
            .change(Statement::insert(keyring, OnConflict::Fail))
            .await?;
        connection
            .change(Statement::insert(head, OnConflict::Fail))
            .await?;
        connection
            .insert(vec![Insert::new(migrations::all_done(), OnConflict::Fail)])
            .await?;
    }
    connection.script("COMMIT").await
}
