//! JSON Schemas for the types that write themselves by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::domain::{
    audit::merkle::Hash,
    call::CallId,
    money::{Amount, Sums},
    redact::Clean,
    time::Time,
};

macro_rules! schemas {
    ($($type:ident => $schema:tt),* $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Time => { "type": "string", "format": "date-time" },
    CallId => { "type": "string", "pattern": "^call_[0-9a-f]{32}$" },
    Hash => { "type": "string", "contentEncoding": "base64" },
    Clean => { "description": "Any JSON, redacted." },
    Sums => { "type": "object", "description": "Minor units, by currency.", "additionalProperties": { "type": "integer" } },
    Amount => {
        "type": "object",
        "description": "In ISO 4217 minor units. An unknown amount has nulls.",
        "required": ["minor", "currency", "text"],
        "properties": { "minor": { "type": ["integer", "null"] }, "currency": { "type": ["string", "null"] }, "text": { "type": "string" } }
    },
}
