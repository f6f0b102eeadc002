//! The product, through its real binary. The same tests run on SQLite and, with `TILLKEEPER_TEST_POSTGRES`, on PostgreSQL.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[path = "../support/mod.rs"]
mod support;

mod admin_pages;
mod agent_openapi;
mod agent_tokens;
mod approvals;
mod audit;
mod authority;
mod backtests;
mod books;
mod bounds;
mod callbacks;
mod clock;
mod commands;
mod connections;
mod console;
mod counting;
mod courtesy;
mod coverage;
mod crashes;
mod customers;
mod delegations;
mod desk;
mod disk;
mod edits;
mod empty_keys;
mod exposure;
mod facts;
mod files;
mod follow;
mod formats;
mod graphql;
mod identity;
mod joins;
mod keys;
mod limits;
mod lists;
mod mcp_authorization;
mod mcp_door;
mod mcp_upstreams;
mod memory;
mod migrations;
mod month;
mod notifications;
mod observing;
mod operations;
mod ordinary_apis;
mod outcomes;
mod packs;
mod queue;
mod rates_and_calendar;
mod recheck;
mod rehearsals;
mod renames;
mod repeats;
mod replies;
mod requests;
mod retries;
mod search;
mod second_chances;
mod secret_files;
mod settlement;
mod signals;
mod stages;
mod stored_once;
mod stripe;
mod texts;
mod tls;
mod tool_schemas;
mod truth;
mod variables;
