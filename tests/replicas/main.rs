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

/// Nothing is running yet.
fn on_postgres() -> support::App {
    let app = support::App::new();
    assert!(
        app.database.is_postgres(),
        "set TILLKEEPER_TEST_POSTGRES, as in postgres://USER@127.0.0.1/postgres"
    );
    app
}
