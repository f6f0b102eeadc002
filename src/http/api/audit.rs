//! The audit log, receipts and keys.

use std::sync::Arc;

use axum::extract::State;

use super::{ApiRequest, ApiResult};
use crate::{
    gateway::{Gateway, control::RecordFilter},
    http::common::{self, Reply},
};

pub(super) const FILTERS: [&str; 7] =
    ["call", "event", "since", "until", "order", "limit", "after"];

pub(super) async fn records(visit: ApiRequest) -> ApiResult {
    let query = visit.query(&FILTERS)?;
    let newest_first = match query.get::<String>("order")?.as_deref() {
        None | Some("asc") => false,
        Some("desc") => true,
        Some(_) => return Err(common::invalid("`order` is `asc` or `desc`")),
    };
    let (records, next) = visit
        .control
        .records(RecordFilter {
            newest_first,
            ..query.records()?
        })
        .await?;
    Ok(common::list_reply(&records, next))
}

pub(super) async fn receipt(visit: ApiRequest) -> ApiResult {
    Ok(common::json_reply(
        200,
        &visit
            .control
            .receipt(visit.call_id()?, visit.query(&["since"])?.get("since")?)
            .await?,
    ))
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub(super) struct Checkpoint {
    /// A C2SP signed note.
    checkpoint: String,
    size: u64,
}

pub(super) async fn checkpoint(visit: ApiRequest) -> ApiResult {
    let (checkpoint, size) = visit.control.checkpoint().await?;
    Ok(common::json_reply(200, &Checkpoint { checkpoint, size }))
}

pub(super) async fn keys(State(gateway): State<Arc<Gateway>>) -> Reply {
    common::list_reply(&gateway.verifier_keys(), None::<String>)
}
