//! What the OpenAPI document says of one route.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::parameter::Parameter;

/// Gives a type's schema, and adds the types that it names to the generator.
pub(super) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// One route: who may call it, what it takes and how it replies. The document is made from these alone.
pub(super) struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub caller: Caller,
    pub summary: &'static str,
    pub path_parameter: Option<Parameter>,
    pub query: &'static [Parameter],
    pub body: Option<SchemaOf>,
    pub reply: ReplyKind,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Get,
    Post,
    Delete,
}

/// Who may call a route. This only describes it: the handler is what asks for the token.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// On the control listener, with no token.
    Anyone,
    /// On the control listener, with a person's token.
    Person,
    /// On the agents' listener, with an agent's token.
    Agent,
    /// On the agents' listener, with a signature in place of a token.
    Provider,
}

/// What a route replies when it succeeds.
#[derive(Clone, Copy)]
pub(super) enum ReplyKind {
    Json(SchemaOf),
    /// The same JSON with 200 for a call that has run, and with 202 for one that waits.
    JsonOrWaiting(SchemaOf),
    /// JSON, unless the query asks for CSV.
    JsonOrCsv(SchemaOf),
    /// A JSON-RPC response, or an empty 202 for a notification. Its errors are JSON-RPC's too.
    JsonRpc,
    OpenMetrics,
    /// Only the status matters.
    Acknowledgement,
}

/// A reply that is a `T`, as JSON.
pub(super) fn json<T: JsonSchema>() -> ReplyKind {
    ReplyKind::Json(SchemaGenerator::subschema_for::<T>)
}

impl Method {
    /// As OpenAPI writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Post => "post",
            Self::Delete => "delete",
        }
    }
}

impl Operation {
    /// A route that takes nothing. The methods below add what it says and takes.
    pub fn new(caller: Caller, method: Method, path: &'static str, reply: ReplyKind) -> Self {
        Self {
            method,
            path,
            caller,
            summary: "",
            path_parameter: None,
            query: &[],
            body: None,
            reply,
        }
    }

    pub fn summary(mut self, summary: &'static str) -> Self {
        self.summary = summary;
        self
    }

    pub fn in_path(mut self, parameter: Parameter) -> Self {
        self.path_parameter = Some(parameter);
        self
    }

    pub fn query(mut self, parameters: &'static [Parameter]) -> Self {
        self.query = parameters;
        self
    }

    pub fn body<T: JsonSchema>(mut self) -> Self {
        self.body = Some(SchemaGenerator::subschema_for::<T>);
        self
    }
}
