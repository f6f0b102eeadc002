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

/// How long the allocator keeps what was freed. At its default of a second, large bodies that follow one another take
/// the process past `bounds.memory`. At none, every small call has to fault its pages in again.
const KEEP_FREED_MILLISECONDS: std::ffi::c_long = 10;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(
        mimalloc::sys::mi_option_purge_delay,
        KEEP_FREED_MILLISECONDS,
    );
    cli::main()
}
