//! What the OpenAPI file says of one route.

use schemars::{Schema, SchemaGenerator};

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    pub query: &'static [&'static str],
    pub body: Option<Describe>,
    pub reply: Describe,
}
