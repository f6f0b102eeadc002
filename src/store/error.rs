//! How the store fails. The kind says whether a change may stand, and who can mend it.

use std::path::PathBuf;

use rusqlite::ErrorCode;

use super::vault::MasterKeyError;
use crate::policy::admit::Defect;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was changed, and a later try may work.
    #[error("the store is unavailable: {0}")]
    Unavailable(#[from] Outage),
    #[error("the store failed while committing, so the change may or may not stand: {0}")]
    Uncertain(Box<StoreError>),
    #[error("{0} in the store was altered or is damaged")]
    Damaged(String),
    /// The database works, and will not run this. Nothing was changed.
    #[error("the database refused a statement: {0}")]
    Rejected(String),
    /// One decision or query would load more than its bound. Others are not affected, and nothing was changed.
    #[error("{0}")]
    TooMuch(String),
    /// Nothing was changed.
    #[error("a bug in tillkeeper stopped a change to the store: {0}")]
    Defect(#[from] Defect),
    #[error(transparent)]
    CannotOpen(#[from] OpenError),
}

/// Why the store cannot be used just now.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Outage {
    #[error("{0}")]
    Connection(String),
    #[error("its disk is full ({0})")]
    DiskFull(String),
    #[error("it is read-only ({0})")]
    ReadOnly(String),
    #[error("it did not answer in time")]
    Timeout,
    #[error("its queue is full")]
    QueueFull,
    #[error("its writer stopped")]
    WriterStopped,
    #[error("this process is stopping")]
    Stopping,
    #[error("a test made this step fail")]
    Injected,
}

/// Why the store cannot be used as it is set up. Each names the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the store does not exist yet; `tillkeeper serve` or `tillkeeper migrate` creates it")]
    Absent,
    #[error("the store's URL is malformed; write `postgres://USER:PASSWORD@HOST/DATABASE`")]
    MalformedUrl,
    #[error("{0}; check `store` or DATABASE_URL, and that the database is running")]
    Unreachable(Box<StoreError>),
    #[error("cannot write {}: {why}; check the folder and its permissions", path.display())]
    Unwritable { path: PathBuf, why: String },
    #[error("another server is using {}; stop it, or use PostgreSQL to run several", .0.display())]
    SecondServer(PathBuf),
    #[error("another server is using {}; stop it first", .0.display())]
    InUse(PathBuf),
    #[error(transparent)]
    MasterKey(#[from] MasterKeyError),
    #[error(
        "the master key is wrong: it is not one that this store is sealed with; \
         check TILLKEEPER_MASTER_KEY and `key_file`, and for a backup use the key of its time. Nothing was changed"
    )]
    WrongMasterKey,
    #[error("this store was moved to PostgreSQL; name that one under `store`")]
    Moved,
    #[error(
        "the store has format {stored}, which is newer than this tillkeeper knows ({known}); run the newer release"
    )]
    Newer { stored: i64, known: i64 },
    #[error(
        "the store has format {stored}, and this tillkeeper needs {known}; back it up, and run `tillkeeper migrate`"
    )]
    Older { stored: i64, known: i64 },
    #[error(
        "an upgrade of the store has begun and not ended; if none is running, `tillkeeper migrate` or `serve` will finish it"
    )]
    Unfinished,
    #[error("name the PostgreSQL store first, under `store` or in DATABASE_URL")]
    NotPostgres,
    #[error("{} is not a file; name the SQLite store", .0.display())]
    NotAFile(PathBuf),
    #[error("the PostgreSQL database holds a store already; name an empty one")]
    NotEmpty,
    #[error("the file's name is not UTF-8")]
    FileName,
}

impl StoreError {
    pub(super) fn writer_stopped() -> Self {
        Self::Uncertain(Box::new(Outage::WriterStopped.into()))
    }

    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Uncertain(cause) => cause.is_disk_full(),
            other => matches!(other, Self::Unavailable(Outage::DiskFull(_))),
        }
    }

    /// By PostgreSQL's SQLSTATE.
    fn of_postgres(state: &str, message: String) -> Self {
        match (state, state.get(..2)) {
            ("53100", _) => Outage::DiskFull(message).into(),
            ("25006", _) => Outage::ReadOnly(message).into(),
            // Bad data, a broken constraint, or a missing table or right.
            (_, Some("22" | "23" | "42")) => Self::Rejected(message),
            _ => Outage::Connection(message).into(),
        }
    }

    fn of_sqlite(code: ErrorCode, message: String) -> Self {
        match code {
            ErrorCode::DiskFull => Outage::DiskFull(message).into(),
            ErrorCode::ReadOnly => Outage::ReadOnly(message).into(),
            // `Unknown` is SQLite's plain error, as for a missing table.
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::Unknown => {
                Self::Rejected(message)
            }
            _ => Outage::Connection(message).into(),
        }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let message = error.to_string();
        let Some(refusal) = error.as_database_error() else {
            return Outage::Connection(message).into();
        };
        let code = refusal.code().unwrap_or_default();
        let is_sqlite = refusal
            .try_downcast_ref::<sqlx::sqlite::SqliteError>()
            .is_some();
        match code.parse() {
            Ok(number) if is_sqlite => {
                Self::of_sqlite(rusqlite::ffi::Error::new(number).code, message)
            }
            _ => Self::of_postgres(&code, message),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(code) => Self::of_sqlite(code, error.to_string()),
            None => Self::Rejected(error.to_string()),
        }
    }
}
