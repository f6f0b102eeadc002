//! A policy gateway between AI agents and payment APIs. `docs/architecture.md` has the map.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod admit;
mod api;
mod body;
mod call;
mod cli;
mod clock;
mod config;
mod console;
mod database;
mod demo;
mod desk;
mod door;
mod facts;
mod faults;
mod files;
mod gateway;
mod identity;
mod ledger;
mod metrics;
mod money;
mod net;
mod notify;
mod policy;
mod proxy;
mod redact;
mod rehearsal;
mod schemas;
mod server;
mod settlement;
mod setup;
mod source;
mod store;
mod telemetry;
mod time;
mod upstream;
mod vault;
mod wire;
mod worker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
