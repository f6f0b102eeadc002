//! The values that every other layer speaks of: money, time, calls, audit records, redaction and strict readers.

pub mod audit;
pub mod call;
pub mod json_schemas;
pub mod money;
pub mod redact;
pub mod time;
pub mod wire;
