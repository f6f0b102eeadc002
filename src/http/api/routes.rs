//! The one table of the control API's routes. The router and the OpenAPI document are both made from it.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    routing::{self, MethodRouter},
};
use schemars::SchemaGenerator;
use serde_json::Value as Json;

use super::{
    agent_operations, audit, books,
    calls::{self, Approval, Comment, Rejection, Resolution, Resolutions, Resolved},
    delegations::{self, DelegationView, NewDelegation},
    openapi,
    operation::{
        Caller::{Anyone, Person},
        Method::{Delete, Get, Post},
        Operation, ReplyKind, json,
    },
    parameter::{CALL_ID, Parameter},
    system,
};
use crate::{
    domain::{audit::Receipt, books::StoredFinding},
    gateway::{
        Gateway, PersonView,
        books::MoneyReport,
        control::{insights::Insights, records::RecordView},
    },
    http::common::{self, Page, Reply},
    policy::admit::Freeze,
};

type Call = PersonView<'static>;

/// An operation, and the handler that serves it.
struct Route {
    operation: Operation,
    handler: MethodRouter<Arc<Gateway>>,
}

/// Health and metrics, which are all that a lone worker serves.
pub fn probes() -> Router<Arc<Gateway>> {
    router(probe_routes())
}

/// The whole control API.
pub fn routes() -> Router<Arc<Gateway>> {
    router(all_routes())
}

fn router(routes: Vec<Route>) -> Router<Arc<Gateway>> {
    let mut router = Router::new();
    for route in routes {
        router = router.route(route.operation.path, route.handler);
    }
    router
}

fn all_routes() -> Vec<Route> {
    let groups = [
        probe_routes(),
        public_routes(),
        approval_routes(),
        delegation_routes(),
        call_routes(),
        book_routes(),
        audit_routes(),
        system_routes(),
    ];
    groups.into_iter().flatten().collect()
}

fn probe_routes() -> Vec<Route> {
    vec![
        Operation::new(Anyone, Get, "/healthz", json::<system::Status>())
            .summary("The process is running")
            .served_by(system::health),
        Operation::new(Anyone, Get, "/readyz", json::<system::Status>())
            .summary("The store can be written")
            .served_by(system::ready),
        Operation::new(Anyone, Get, "/metrics", ReplyKind::OpenMetrics)
            .summary("Metrics, in OpenMetrics text")
            .served_by(system::metrics),
    ]
}

fn public_routes() -> Vec<Route> {
    vec![
        Operation::new(Anyone, Get, "/openapi.json", json::<Json>())
            .summary("This file")
            .served_by(openapi_document),
        Operation::new(Anyone, Get, "/v1/keys", json::<Page<String>>())
            .summary("The keys that verify the log, the current one first")
            .served_by(audit::keys),
    ]
}

fn approval_routes() -> Vec<Route> {
    vec![
        Operation::new(Person, Get, "/v1/approvals", json::<Page<Call>>())
            .summary("The calls that wait for a decision, oldest first")
            .query(calls::APPROVAL_FILTERS)
            .served_by(calls::approvals),
        Operation::new(Person, Get, "/v1/approvals/{id}", json::<Call>())
            .summary("One call")
            .in_path(CALL_ID)
            .served_by(calls::show),
        Operation::new(Person, Post, "/v1/approvals/{id}/approve", json::<Call>())
            .summary("Sign a call's digest")
            .in_path(CALL_ID)
            .body::<Approval>()
            .served_by(calls::approve),
        Operation::new(Person, Post, "/v1/approvals/{id}/reject", json::<Call>())
            .summary("End a call, so that it is never sent")
            .in_path(CALL_ID)
            .body::<Rejection>()
            .served_by(calls::reject),
    ]
}

fn delegation_routes() -> Vec<Route> {
    vec![
        Operation::new(
            Person,
            Get,
            "/v1/delegations",
            json::<Page<DelegationView>>(),
        )
        .summary("The delegations that you gave or got")
        .served_by(delegations::list),
        Operation::new(Person, Post, "/v1/delegations", json::<DelegationView>())
            .summary("Let someone sign with one of your roles, for a time")
            .body::<NewDelegation>()
            .served_by(delegations::create),
        Operation::new(
            Person,
            Delete,
            "/v1/delegations/{id}",
            json::<DelegationView>(),
        )
        .summary("End a delegation")
        .in_path(Parameter::text("id"))
        .served_by(delegations::end),
    ]
}

fn call_routes() -> Vec<Route> {
    vec![
        Operation::new(Person, Get, "/v1/calls", json::<Page<Call>>())
            .summary("Calls, newest first")
            .query(calls::CALL_FILTERS)
            .served_by(calls::list),
        Operation::new(Person, Get, "/v1/calls/{id}", json::<Call>())
            .summary("One call")
            .in_path(CALL_ID)
            .served_by(calls::show),
        Operation::new(Person, Post, "/v1/calls/{id}/cancel", json::<Call>())
            .summary("Withdraw a call that has not started")
            .in_path(CALL_ID)
            .body::<Comment>()
            .served_by(calls::cancel),
        Operation::new(Person, Post, "/v1/calls/{id}/renew", json::<Call>())
            .summary("Make a new call from an expired one")
            .in_path(CALL_ID)
            .body::<Comment>()
            .served_by(calls::renew),
        Operation::new(Person, Post, "/v1/calls/{id}/resolve", json::<Call>())
            .summary("Say what became of an unknown outcome")
            .in_path(CALL_ID)
            .body::<Resolution>()
            .served_by(calls::resolve),
        Operation::new(Person, Post, "/v1/calls/resolve", json::<Page<Resolved>>())
            .summary("Say what became of many unknown outcomes")
            .body::<Resolutions>()
            .served_by(calls::resolve_all),
    ]
}

fn book_routes() -> Vec<Route> {
    let report = ReplyKind::JsonOrCsv(SchemaGenerator::subschema_for::<MoneyReport>);
    vec![
        Operation::new(Person, Get, "/v1/report", report)
            .summary("The money of a period, by day, action, agent, rule or approver")
            .query(books::REPORT_QUERY)
            .served_by(books::report),
        Operation::new(Person, Get, "/v1/refusals", json::<Page<RecordView>>())
            .summary("The newest requests with this id that were refused before they became calls")
            .query(books::REFUSAL_QUERY)
            .served_by(books::refusals),
        Operation::new(Person, Get, "/v1/findings", json::<Page<StoredFinding>>())
            .summary("What `reconcile` has found, newest first")
            .query(books::FINDING_FILTERS)
            .served_by(books::findings),
        Operation::new(
            Person,
            Post,
            "/v1/findings/{id}/acknowledge",
            json::<Page<StoredFinding>>(),
        )
        .summary("Record what explains a finding")
        .in_path(Parameter::text("id"))
        .body::<books::Explanation>()
        .served_by(books::acknowledge),
    ]
}

fn audit_routes() -> Vec<Route> {
    vec![
        Operation::new(Person, Get, "/v1/calls/{id}/receipt", json::<Receipt>())
            .summary("A call's records, with their proofs")
            .in_path(CALL_ID)
            .query(audit::RECEIPT_QUERY)
            .served_by(audit::receipt),
        Operation::new(Person, Get, "/v1/audit", json::<Page<RecordView>>())
            .summary("The log's records, oldest first")
            .query(audit::RECORD_FILTERS)
            .served_by(audit::records),
        Operation::new(Person, Get, "/v1/checkpoint", json::<audit::Checkpoint>())
            .summary("A signed checkpoint of the log")
            .served_by(audit::checkpoint),
    ]
}

fn system_routes() -> Vec<Route> {
    vec![
        Operation::new(Person, Get, "/v1/freezes", json::<Page<Freeze>>())
            .summary("The freezes that stand")
            .served_by(system::freezes),
        Operation::new(Person, Post, "/v1/freezes", json::<Freeze>())
            .summary("Refuse new writes and send nothing")
            .body::<system::Scope>()
            .served_by(system::freeze),
        Operation::new(Person, Delete, "/v1/freezes/{id}", json::<Freeze>())
            .summary("Lift a freeze")
            .in_path(Parameter::text("id"))
            .body::<Comment>()
            .served_by(system::unfreeze),
        Operation::new(Person, Get, "/v1/insights", json::<Insights>())
            .summary("How the rules are working, over the newest 20,000 calls")
            .query(system::INSIGHTS_QUERY)
            .served_by(system::insights),
        Operation::new(Person, Get, "/v1/policy", json::<Json>())
            .summary("The policy in force, its hash, and the last reload's error")
            .served_by(system::policy),
        Operation::new(Person, Get, "/v1/upstreams", json::<Page<Json>>())
            .summary("Upstreams, with secrets shown as ***")
            .served_by(system::upstreams),
        Operation::new(
            Person,
            Get,
            "/v1/notifications",
            json::<Page<system::Delivery>>(),
        )
        .summary("Each channel's failing notifications")
        .served_by(system::notifications),
    ]
}

async fn openapi_document() -> Reply {
    common::json_reply(200, &openapi::document(&all_operations()))
}

/// The operations of both listeners.
fn all_operations() -> Vec<Operation> {
    let control = all_routes().into_iter().map(|route| route.operation);
    control.chain(agent_operations::all()).collect()
}

impl Operation {
    fn served_by<T: 'static>(self, handler: impl Handler<T, Arc<Gateway>>) -> Route {
        let handler = match self.method {
            Get => routing::get(handler),
            Post => routing::post(handler),
            Delete => routing::delete(handler),
        };
        Route {
            operation: self,
            handler,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::all_operations;

    #[test]
    fn every_operation_has_a_summary_and_declares_the_parameter_in_its_path() {
        for operation in all_operations() {
            let in_path = operation.path.split(['{', '}']).nth(1);
            let declared = operation.path_parameter.map(|parameter| parameter.name);
            assert_eq!(declared, in_path, "{}", operation.path);
            assert!(!operation.summary.is_empty(), "{}", operation.path);
        }
    }
}
