//! The listeners and their doors. A door translates between HTTP and the gateway, and never touches the store.

pub mod agents;
pub mod api;
pub mod common;
pub mod console;
pub mod server;
