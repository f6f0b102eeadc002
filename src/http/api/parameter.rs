//! The parameters of routes, each with its type. A handler accepts the same list that the OpenAPI
//! document shows.

use schemars::SchemaGenerator;
use serde_json::{Value as Json, json};

use crate::domain::{
    books::Figure,
    call::{CallId, State},
};

/// One named value in a route's path or query string.
#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub name: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    CallId,
    State,
    Time,
    Date,
    Zone,
    Figure,
    Word(&'static [&'static str]),
    Count { max: u32 },
    Cursor,
    CheckpointSize,
}

pub(super) const CALL_ID: Parameter = Parameter::new("id", Kind::CallId);
pub(super) const CALL: Parameter = Parameter::new("call", Kind::CallId);
pub(super) const STATE: Parameter = Parameter::new("state", Kind::State);
pub(super) const SINCE: Parameter = Parameter::new("since", Kind::Time);
pub(super) const UNTIL: Parameter = Parameter::new("until", Kind::Time);
pub(super) const SINCE_CHECKPOINT: Parameter = Parameter::new("since", Kind::CheckpointSize);
pub(super) const FROM: Parameter = Parameter::new("from", Kind::Date);
pub(super) const TO: Parameter = Parameter::new("to", Kind::Date);
pub(super) const TIMEZONE: Parameter = Parameter::new("timezone", Kind::Zone);
pub(super) const FIGURE: Parameter = Parameter::new("figure", Kind::Figure);
pub(super) const DAYS: Parameter = Parameter::new("days", Kind::Count { max: 366 });
pub(super) const ORDER: Parameter = Parameter::word("order", &["asc", "desc"]);
pub(super) const LIMIT: Parameter = Parameter::new("limit", Kind::Count { max: 500 });
pub(super) const AFTER: Parameter = Parameter::new("after", Kind::Cursor);

impl Parameter {
    const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind }
    }

    /// A parameter that takes any text.
    pub const fn text(name: &'static str) -> Self {
        Self::new(name, Kind::Text)
    }

    /// A parameter that takes one of these words.
    pub const fn word(name: &'static str, words: &'static [&'static str]) -> Self {
        Self::new(name, Kind::Word(words))
    }

    /// The JSON Schema of its values. A named type is added to `types`, and referred to.
    pub fn schema(&self, types: &mut SchemaGenerator) -> Json {
        match self.kind {
            Kind::Text => json!({ "type": "string" }),
            Kind::CallId => json!(types.subschema_for::<CallId>()),
            Kind::State => json!(types.subschema_for::<State>()),
            Kind::Time => json!({ "type": "string", "format": "date-time" }),
            Kind::Date => json!({ "type": "string", "format": "date" }),
            Kind::Zone => json!({ "type": "string", "description": "Such as America/New_York." }),
            Kind::Figure => json!(types.subschema_for::<Figure>()),
            Kind::Word(words) => json!({ "enum": words }),
            Kind::Count { max } => json!({ "type": "integer", "minimum": 1, "maximum": max }),
            Kind::Cursor => json!({
                "type": "string",
                "pattern": "^[0-9]{1,18}$",
                "description": "The last page's `next`.",
            }),
            Kind::CheckpointSize => json!({
                "type": "integer",
                "minimum": 0,
                "description": "An earlier checkpoint's size.",
            }),
        }
    }
}
