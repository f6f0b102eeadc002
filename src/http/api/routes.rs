//! The one table of routes. The router and the OpenAPI file are both made from it.

use std::sync::Arc;

use axum::{
    Router,
    routing::{MethodRouter, delete, get, post},
};
use schemars::SchemaGenerator;
use serde_json::Value as Json;

use super::{
    audit,
    calls::{self, Approval, Comment, FILTERS, Rejection, Resolution},
    openapi,
    operation::{Describe, Operation},
    system,
};
use crate::{
    domain::audit::Receipt,
    gateway::{
        Gateway, PersonView,
        control::{insights::Insights, records::Shown},
    },
    http::common::{Page, Reply},
    policy::admit::Freeze,
};

macro_rules! table {
    ($($method:ident $path:literal $summary:literal => $handler:path, $query:expr, $($body:ty)? => $reply:ty;)*) => {
        vec![$((
            Operation {
                method: stringify!($method),
                path: $path,
                summary: $summary,
                query: $query,
                body: None$(.or(Some(SchemaGenerator::subschema_for::<$body> as Describe)))?,
                reply: SchemaGenerator::subschema_for::<$reply>,
            },
            $method($handler),
        )),*]
    };
}

type Table = Vec<(Operation, MethodRouter<Arc<Gateway>>)>;
type Call = PersonView<'static>;

/// All that a lone worker serves.
fn probe_table() -> Table {
    table! {
        get "/healthz" "The process is running" => system::health, &[], => system::Status;
        get "/readyz" "The store can be written" => system::ready, &[], => system::Status;
        get "/metrics" "Metrics, in OpenMetrics text" => system::metrics, &[], => String;
    }
}

fn table() -> Table {
    let mut all = probe_table();
    all.extend(table! {
        get "/openapi.json" "This file" => describe_api, &[], => Json;
        get "/v1/keys" "The keys that verify the log, the current one first" => audit::keys, &[], => Page<String>;
        get "/v1/approvals" "The calls that wait for a decision, oldest first" => calls::approvals, &FILTERS[1..], => Page<Call>;
        get "/v1/approvals/{id}" "One call" => calls::show, &[], => Call;
        post "/v1/approvals/{id}/approve" "Sign a call's digest" => calls::approve, &[], Approval => Call;
        post "/v1/approvals/{id}/reject" "End a call, so that it is never sent" => calls::reject, &[], Rejection => Call;
        get "/v1/calls" "Calls, newest first" => calls::list, &FILTERS, => Page<Call>;
        get "/v1/calls/{id}" "One call" => calls::show, &[], => Call;
        post "/v1/calls/{id}/cancel" "Withdraw a call that has not started" => calls::cancel, &[], Comment => Call;
        post "/v1/calls/{id}/renew" "Make a new call from an expired one" => calls::renew, &[], Comment => Call;
        post "/v1/calls/{id}/resolve" "Say what became of an unknown outcome" => calls::resolve, &[], Resolution => Call;
        get "/v1/calls/{id}/receipt" "A call's records, with their proofs" => audit::receipt, &["since"], => Receipt;
        get "/v1/audit" "The log's records, oldest first" => audit::records, &audit::FILTERS, => Page<Shown>;
        get "/v1/checkpoint" "A signed checkpoint of the log" => audit::checkpoint, &[], => audit::Checkpoint;
        get "/v1/freezes" "The freezes that stand" => system::freezes, &[], => Page<Freeze>;
        post "/v1/freezes" "Refuse new writes and send nothing" => system::freeze, &[], system::Scope => Freeze;
        delete "/v1/freezes/{id}" "Lift a freeze" => system::unfreeze, &[], Comment => Freeze;
        get "/v1/insights" "The dashboard's figures" => system::insights, &["days"], => Insights;
        get "/v1/policy" "The policy in force, its hash, and the last reload's error" => system::policy, &[], => Json;
        get "/v1/upstreams" "Upstreams, with secrets shown as ***" => system::upstreams, &[], => Page<Json>;
        get "/v1/notifications" "Each channel's failing notifications" => system::notifications, &[], => Page<system::Delivery>;
    });
    all
}

async fn describe_api() -> Reply {
    openapi::document(table().into_iter().map(|(operation, _)| operation))
}

fn router(table: Table) -> Router<Arc<Gateway>> {
    table
        .into_iter()
        .fold(Router::new(), |router, (operation, handler)| {
            router.route(operation.path, handler)
        })
}

pub fn probes() -> Router<Arc<Gateway>> {
    router(probe_table())
}

pub fn routes() -> Router<Arc<Gateway>> {
    router(table())
}
