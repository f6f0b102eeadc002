//! A policy gateway between AI agents and payment APIs. `docs/architecture.md` has the map.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod cli;
mod domain;
mod gateway;
mod http;
mod policy;
mod store;
mod system;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
