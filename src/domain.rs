//! The values that every other layer speaks of: money, time, calls, audit records, redaction and strict readers.

pub mod audit;
pub mod books;
pub mod calendar;
pub mod call;
pub mod clock_watch;
pub mod compact;
pub mod json_schemas;
pub mod money;
mod now;
pub mod redact;
pub mod seal;
pub mod search;
pub mod time;
pub mod wire;
