//! The routes of the agents' listener, for the OpenAPI document. `http::agents` serves them.

use schemars::SchemaGenerator;
use serde_json::Value as Json;

use super::{
    operation::{
        Caller::{Agent, Provider},
        Method::{Get, Post},
        Operation, ReplyKind, json,
    },
    parameter::{self, CALL_ID, Parameter},
};
use crate::{gateway::Report, http::common::Page};

type Object = serde_json::Map<String, Json>;

const CALL_FILTERS: &[Parameter] = &[
    parameter::STATE,
    Parameter::text("tool"),
    Parameter::text("reference"),
    parameter::LIMIT,
    parameter::AFTER,
];

pub(super) fn all() -> Vec<Operation> {
    let call_or_waiting = ReplyKind::JsonOrWaiting(SchemaGenerator::subschema_for::<Report>);
    vec![
        Operation::new(Agent, Get, "/_tillkeeper/tools", json::<Page<Json>>())
            .summary("The agent's tools, with their schemas"),
        Operation::new(Agent, Get, "/_tillkeeper/openapi.json", json::<Object>())
            .summary("The agent's tools as an OpenAPI document, one operation each"),
        Operation::new(Agent, Post, "/_tillkeeper/tools/{name}", call_or_waiting)
            .summary("Call a tool with JSON arguments")
            .in_path(Parameter::text("name"))
            .body::<Object>(),
        Operation::new(Agent, Get, "/_tillkeeper/calls", json::<Page<Report>>())
            .summary("The agent's calls, newest first")
            .query(CALL_FILTERS),
        Operation::new(Agent, Get, "/_tillkeeper/calls/{id}", json::<Report>())
            .summary("One of the agent's calls")
            .in_path(CALL_ID),
        Operation::new(
            Agent,
            Post,
            "/_tillkeeper/calls/{id}/cancel",
            json::<Report>(),
        )
        .summary("Withdraw a call that has not started")
        .in_path(CALL_ID),
        Operation::new(Agent, Post, "/_tillkeeper/mcp", ReplyKind::JsonRpc)
            .summary("The MCP endpoint, which answers in JSON-RPC")
            .body::<Object>(),
        Operation::new(
            Provider,
            Post,
            "/_tillkeeper/webhooks/{name}",
            ReplyKind::Acknowledgement,
        )
        .summary("A provider's signed events")
        .in_path(Parameter::text("name"))
        .body::<Object>(),
    ]
}

#[cfg(test)]
mod tests {
    use super::CALL_FILTERS;
    use crate::http::agents;

    #[test]
    fn the_document_shows_the_filters_that_the_listener_takes() {
        let shown: Vec<_> = CALL_FILTERS.iter().map(|filter| filter.name).collect();
        assert_eq!(shown, agents::CALL_FILTERS);
    }
}
