//! Several processes on one PostgreSQL store. `TILLKEEPER_TEST_POSTGRES` names the server.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod faults;
mod model;
mod neighbours;
mod pooler;
mod relay;
mod stall;

use sqlx::{Connection as _, Executor, PgConnection};

/// Nothing is running yet.
fn on_postgres() -> support::App {
    let app = support::App::new();
    assert!(
        app.database.is_postgres(),
        "set TILLKEEPER_TEST_POSTGRES, as in postgres://USER@127.0.0.1/postgres"
    );
    app
}

/// Does something while another connection holds the lock that this statement takes.
fn while_locked<T>(app: &support::App, lock: &'static str, work: impl FnOnce() -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut locker = runtime
        .block_on(PgConnection::connect(&app.database.url))
        .unwrap();
    runtime.block_on(locker.execute("BEGIN")).unwrap();
    runtime.block_on(locker.execute(lock)).unwrap();
    let result = work();
    runtime.block_on(locker.execute("COMMIT")).unwrap();
    result
}
