//! The audit log, receipts and keys.

use std::sync::Arc;

use axum::extract::State;

use super::{
    ApiRequest, ApiResult,
    parameter::{self, Parameter},
};
use crate::{
    gateway::{Gateway, control::RecordFilter},
    http::common::{self, Reply},
};

pub(super) const RECORD_FILTERS: &[Parameter] = &[
    parameter::CALL,
    Parameter::text("event"),
    parameter::SINCE,
    parameter::UNTIL,
    parameter::ORDER,
    parameter::LIMIT,
    parameter::AFTER,
];
pub(super) const RECEIPT_QUERY: &[Parameter] = &[parameter::SINCE_CHECKPOINT];

pub(super) async fn records(request: ApiRequest) -> ApiResult {
    let query = request.query(RECORD_FILTERS)?;
    let newest_first = match query.get::<String>("order")?.as_deref() {
        None | Some("asc") => false,
        Some("desc") => true,
        Some(_) => return Err(common::invalid("`order` is `asc` or `desc`")),
    };
    let filter = RecordFilter {
        newest_first,
        ..query.records()?
    };
    let (records, next) = request.control.records(filter).await?;
    Ok(common::list_reply(&records, next))
}

pub(super) async fn receipt(request: ApiRequest) -> ApiResult {
    let id = request.call_id()?;
    let since = request.query(RECEIPT_QUERY)?.get("since")?;
    let receipt = request.control.receipt(id, since).await?;
    Ok(common::json_reply(200, &receipt))
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub(super) struct Checkpoint {
    /// A C2SP signed note.
    checkpoint: String,
    size: u64,
}

pub(super) async fn checkpoint(request: ApiRequest) -> ApiResult {
    let (checkpoint, size) = request.control.checkpoint().await?;
    Ok(common::json_reply(200, &Checkpoint { checkpoint, size }))
}

pub(super) async fn keys(State(gateway): State<Arc<Gateway>>) -> Reply {
    common::list_reply(&gateway.verifier_keys(), None::<String>)
}
