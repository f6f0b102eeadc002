//! `/openapi.json`, for both listeners. A provider's own paths are not in it: policy defines those.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value as Json, json};

use super::operation::{Describe, Operation};
use crate::{
    domain::call::{CallId, State},
    gateway::{Failure, Report},
    http::common::{self, Page, Reply},
};

const OPEN: [&str; 5] = [
    "/healthz",
    "/readyz",
    "/metrics",
    "/openapi.json",
    "/v1/keys",
];

fn agents_operations() -> [Operation; 7] {
    let (call, any): (Describe, Describe) = (
        SchemaGenerator::subschema_for::<Report>,
        SchemaGenerator::subschema_for::<Json>,
    );
    let object: Describe = SchemaGenerator::subschema_for::<serde_json::Map<String, Json>>;
    let new = |method, path, summary, body, reply| Operation {
        method,
        path,
        summary,
        query: &[],
        body,
        reply,
    };
    [
        new(
            "get",
            "/_tillkeeper/tools",
            "The agent's tools, with their schemas",
            None,
            SchemaGenerator::subschema_for::<Page<Json>>,
        ),
        new(
            "post",
            "/_tillkeeper/tools/{name}",
            "Call a tool with JSON arguments",
            Some(object),
            call,
        ),
        Operation {
            query: &crate::http::agents::CALL_FILTERS,
            ..new(
                "get",
                "/_tillkeeper/calls",
                "The agent's calls, newest first",
                None,
                SchemaGenerator::subschema_for::<Page<Report>>,
            )
        },
        new(
            "get",
            "/_tillkeeper/calls/{id}",
            "One of the agent's calls",
            None,
            call,
        ),
        new(
            "post",
            "/_tillkeeper/calls/{id}/cancel",
            "Withdraw a call that has not started",
            None,
            call,
        ),
        new(
            "post",
            "/_tillkeeper/mcp",
            "The MCP endpoint, which answers in JSON-RPC",
            Some(object),
            any,
        ),
        new(
            "post",
            "/_tillkeeper/webhooks/{name}",
            "A provider's signed events",
            Some(object),
            SchemaGenerator::subschema_for::<String>,
        ),
    ]
}

fn parameter(name: &str, place: &str, path: &str, types: &mut SchemaGenerator) -> Json {
    let schema = match name {
        "id" if path.contains("freezes") => json!({ "type": "string" }),
        "id" | "call" => json!(types.subschema_for::<CallId>()),
        "state" => json!(types.subschema_for::<State>()),
        "order" => json!({ "enum": ["asc", "desc"] }),
        "limit" | "days" => {
            json!({ "type": "integer", "minimum": 1, "maximum": if name == "days" { 366 } else { 500 } })
        }
        "since" if path.ends_with("receipt") => {
            json!({ "type": "integer", "minimum": 0, "description": "An earlier checkpoint's size." })
        }
        "since" | "until" => json!({ "type": "string", "format": "date-time" }),
        "after" => {
            json!({ "type": "string", "pattern": "^[0-9]{1,18}$", "description": "The last page's `next`." })
        }
        _ => json!({ "type": "string" }),
    };
    json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
}

/// `control` are the operations of the control listener.
pub(super) fn document(control: impl Iterator<Item = Operation>) -> Reply {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut asked, mut answered) = (
        settings.clone().into_generator(),
        settings.for_serialize().into_generator(),
    );
    let failure = answered.subschema_for::<Failure>();
    let content = |schema: Json| json!({ "application/json": { "schema": schema } });
    let mut paths = json!({});
    for operation in control.chain(agents_operations()) {
        let Operation {
            method,
            path,
            summary,
            query,
            body,
            reply,
        } = operation;
        let for_agents = path.starts_with("/_tillkeeper");
        let in_path = path.split(['{', '}']).nth(1).map(|name| (name, "path"));
        let parameters = in_path
            .into_iter()
            .chain(query.iter().map(|name| (*name, "query")));
        let (reply, is_rpc) = (json!(reply(&mut answered)), path.ends_with("/mcp"));
        let error = if is_rpc {
            json!({ "required": ["error"] })
        } else {
            json!({ "required": ["error"], "properties": { "error": failure } })
        };
        let done = match path {
            "/metrics" => json!({ "application/openmetrics-text": { "schema": reply } }),
            _ if path.contains("webhooks") => json!({}),
            _ => content(reply),
        };
        let mut entry = json!({
            "operationId": format!("{method}{}", path.replace(['{', '}'], "").replace(['/', '.'], "_")),
            "summary": summary,
            "tags": [if for_agents { "agents" } else { "control" }],
            "security": if OPEN.contains(&path) || path.contains("webhooks") { json!([]) } else { json!([{ "token": [] }]) },
            "parameters": parameters.map(|(name, place)| parameter(name, place, path, &mut answered)).collect::<Json>(),
            "responses": {
                "200": { "description": "Done.", "content": done },
                "default": { "description": "An error.", "content": content(error) },
            },
        });
        if for_agents {
            entry["servers"] = json!([{ "url": "{agents}", "variables": { "agents": { "default": "http://127.0.0.1:8080" } } }]);
        }
        if path.ends_with("tools/{name}") {
            entry["responses"]["202"] = json!({ "description": "It waits, and has not run.", "content": entry["responses"]["200"]["content"] });
        } else if is_rpc {
            entry["responses"]["202"] = json!({ "description": "A notification was accepted." });
        }
        if let Some(body) = body {
            entry["requestBody"] = json!({ "content": content(json!(body(&mut asked))) });
        }
        paths[path][method] = entry;
    }
    let mut schemas = asked.take_definitions(true);
    schemas.extend(answered.take_definitions(true));
    let document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "tillkeeper",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Operations tagged `agents` are on the agents' listener, and take an agent's token. The rest take a person's.",
        },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    });
    common::json_reply(200, &document)
}
