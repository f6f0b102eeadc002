//! Writes `/_tillkeeper/openapi.json`: one agent's own tools, for platforms and generators that import an API.

use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};

use super::{by_name, mcp::GET_CALL};
use crate::{
    domain::wire::path,
    gateway::{AgentAccess, Failure, Report},
    policy::{Tool, config::Agent},
};

const ABOUT: &str = "Calls pass through a policy gateway. A reply of 202 means that the call has not run: \
    it runs by itself if people approve it, so do not send it again. `answer` is what the customer may be told.";

/// The document for this agent. It has the schemas that model APIs take, since a platform hands them to a model.
pub(super) fn document(access: &AgentAccess) -> Json {
    let mut paths = json!({ "/_tillkeeper/calls/{id}": { "get": get_call() } });
    for tool in access.tools().filter(|tool| tool.can_be_called_by_name()) {
        let name = path::encode_query_value(&tool.name);
        paths[format!("/_tillkeeper/tools/{name}")]["post"] = call_tool(tool, access.agent());
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "tillkeeper", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "servers": [{ "url": access.listener_url() }],
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": reply_schemas(),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

/// `AgentCall`, `Error`, and the types that they name.
fn reply_schemas() -> serde_json::Map<String, Json> {
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut types = settings.into_generator();
    types.subschema_for::<Report>();
    let failure = types.subschema_for::<Failure>();
    let mut schemas = types.take_definitions(true);
    let error =
        json!({ "type": "object", "required": ["error"], "properties": { "error": failure } });
    schemas.insert("Error".into(), error);
    schemas
}

fn call_tool(tool: &Tool, agent: &Agent) -> Json {
    let arguments = by_name::arguments_schema(tool, agent);
    json!({
        "operationId": tool.name,
        "summary": tool.name,
        "description": tool.published_description().unwrap_or_else(|| tool.name.clone()),
        "tags": ["tools"],
        "requestBody": { "required": true, "content": { "application/json": { "schema": arguments } } },
        "responses": {
            "200": reply("The provider has answered, in `result`. `state` is `succeeded` or `failed`.", "AgentCall"),
            "202": reply("It waits for people or for its turn, and has no result yet.", "AgentCall"),
            "default": reply("There is no result. `error.message` says why, and what to do.", "Error"),
        },
    })
}

fn get_call() -> Json {
    json!({
        "operationId": GET_CALL,
        "summary": GET_CALL,
        "description": "Get the state and the result of an earlier call, such as one that was held for approval. It runs nothing.",
        "tags": ["calls"],
        "parameters": [{
            "name": "id",
            "in": "path",
            "required": true,
            "description": "The call's id, which starts with call_.",
            "schema": { "type": "string" },
        }],
        "responses": {
            "200": reply("The call, as it stands now.", "AgentCall"),
            "default": reply("An error.", "Error"),
        },
    })
}

fn reply(description: &str, schema: &str) -> Json {
    let schema = json!({ "$ref": format!("#/components/schemas/{schema}") });
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}
