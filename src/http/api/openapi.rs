//! Writes `/openapi.json`, for both listeners. A provider's own paths are not in it: policy defines those.

use schemars::{Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value as Json, json};

use super::operation::{Caller, Operation, ReplyKind};
use crate::gateway::Failure;

/// The OpenAPI document of these operations.
pub(super) fn document(operations: &[Operation]) -> Json {
    let mut types = Types::new();
    let mut paths = json!({});
    for operation in operations {
        paths[operation.path][operation.method.name()] = describe(operation, &mut types);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "tillkeeper",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Operations tagged `agents` are on the agents' listener, and take an agent's token. The rest take a person's.",
        },
        "paths": paths,
        "components": {
            "schemas": types.into_definitions(),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

/// The named types that the operations refer to. Requests and replies are kept apart, since a
/// field that may be left out of one may always be written in the other.
struct Types {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    /// The `error` object of a reply.
    failure: Schema,
}

impl Types {
    fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        let requests = settings.clone().into_generator();
        let mut replies = settings.for_serialize().into_generator();
        let failure = replies.subschema_for::<Failure>();
        Self {
            requests,
            replies,
            failure,
        }
    }

    fn into_definitions(mut self) -> serde_json::Map<String, Json> {
        let mut definitions = self.requests.take_definitions(true);
        definitions.extend(self.replies.take_definitions(true));
        definitions
    }
}

fn describe(operation: &Operation, types: &mut Types) -> Json {
    let is_on_agents_listener = matches!(operation.caller, Caller::Agent | Caller::Provider);
    let tag = if is_on_agents_listener {
        "agents"
    } else {
        "control"
    };
    let security = match operation.caller {
        Caller::Person | Caller::Agent => json!([{ "token": [] }]),
        Caller::Anyone | Caller::Provider => json!([]),
    };
    let responses = responses(operation.reply, types);
    let mut entry = json!({
        "operationId": operation_id(operation),
        "summary": operation.summary,
        "tags": [tag],
        "security": security,
        "parameters": parameters(operation, &mut types.replies),
        "responses": responses,
    });
    if is_on_agents_listener {
        entry["servers"] = json!([{
            "url": "{agents}",
            "variables": { "agents": { "default": "http://127.0.0.1:8080" } },
        }]);
    }
    if let Some(schema_of) = operation.body {
        entry["requestBody"] = json!({ "content": json_content(schema_of(&mut types.requests)) });
    }
    entry
}

/// `GET /v1/calls/{id}` is `get_v1_calls_id`.
fn operation_id(operation: &Operation) -> String {
    let path = operation
        .path
        .replace(['{', '}'], "")
        .replace(['/', '.'], "_");
    format!("{}{path}", operation.method.name())
}

fn parameters(operation: &Operation, types: &mut SchemaGenerator) -> Vec<Json> {
    let mut all = Vec::new();
    if let Some(parameter) = operation.path_parameter {
        let schema = parameter.schema(types);
        all.push(
            json!({ "name": parameter.name, "in": "path", "required": true, "schema": schema }),
        );
    }
    for parameter in operation.query {
        let schema = parameter.schema(types);
        all.push(
            json!({ "name": parameter.name, "in": "query", "required": false, "schema": schema }),
        );
    }
    all
}

fn responses(reply: ReplyKind, types: &mut Types) -> Json {
    let done = match reply {
        ReplyKind::Json(schema_of) | ReplyKind::JsonOrWaiting(schema_of) => {
            json_content(schema_of(&mut types.replies))
        }
        ReplyKind::JsonOrCsv(schema_of) => {
            let mut content = json_content(schema_of(&mut types.replies));
            content["text/csv"] = json!({ "schema": { "type": "string" } });
            content
        }
        ReplyKind::JsonRpc => json_content(types.replies.subschema_for::<Json>()),
        ReplyKind::OpenMetrics => {
            json!({ "application/openmetrics-text": { "schema": { "type": "string" } } })
        }
        ReplyKind::Acknowledgement => json!({}),
    };
    let error = match reply {
        ReplyKind::JsonRpc => json!({ "required": ["error"] }),
        _ => json!({ "required": ["error"], "properties": { "error": types.failure } }),
    };
    let mut responses = json!({
        "200": { "description": "Done.", "content": done },
        "default": { "description": "An error.", "content": json_content(error) },
    });
    match reply {
        ReplyKind::JsonOrWaiting(_) => {
            responses["202"] =
                json!({ "description": "It waits, and has not run.", "content": done });
        }
        ReplyKind::JsonRpc => {
            responses["202"] = json!({ "description": "A notification was accepted." });
        }
        ReplyKind::Json(_)
        | ReplyKind::JsonOrCsv(_)
        | ReplyKind::OpenMetrics
        | ReplyKind::Acknowledgement => {}
    }
    responses
}

fn json_content(schema: impl serde::Serialize) -> Json {
    json!({ "application/json": { "schema": schema } })
}
