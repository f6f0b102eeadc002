//! Reports, refused requests, and what `reconcile` has found.

use http::{HeaderValue, header};
use http_body_util::Full;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    ApiRequest, ApiResult,
    parameter::{self, Parameter},
};
use crate::{
    gateway::books::statement,
    http::common::{self, Reply},
};

pub(super) const REPORT_QUERY: &[Parameter] = &[
    parameter::FROM,
    parameter::TO,
    parameter::TIMEZONE,
    Parameter::word("by", &["day", "action", "agent", "rule", "approver"]),
    Parameter::text("action"),
    Parameter::text("agent"),
    Parameter::word("format", &["json", "csv"]),
];
pub(super) const REFUSAL_QUERY: &[Parameter] = &[Parameter::text("find")];
pub(super) const FINDING_FILTERS: &[Parameter] = &[
    Parameter::word("only", &["open", "outside"]),
    Parameter::text("find"),
    parameter::FROM,
    parameter::TO,
    parameter::TIMEZONE,
    parameter::LIMIT,
    Parameter::text("after"),
];

pub(super) async fn report(request: ApiRequest) -> ApiResult {
    let query = request.query(REPORT_QUERY)?.without_empty();
    let is_csv = match query.get::<String>("format")?.as_deref() {
        None | Some("json") => false,
        Some("csv") => true,
        Some(_) => return Err(common::invalid("`format` is `json` or `csv`")),
    };
    let zone = query.zone(request.control.live.policy.own_zone())?;
    let report = request
        .control
        .report(&query.report(query.days(zone)?)?)
        .await?;
    if !is_csv {
        return Ok(common::json_reply(200, &report));
    }
    let mut reply = Reply::new(Full::from(
        statement::write(&report).map_err(common::unwritable)?,
    ));
    let media_type = HeaderValue::from_static("text/csv; charset=utf-8");
    reply.headers_mut().insert(header::CONTENT_TYPE, media_type);
    Ok(reply)
}

pub(super) async fn refusals(request: ApiRequest) -> ApiResult {
    let Some(text) = request.query(REFUSAL_QUERY)?.get::<String>("find")? else {
        return Err(common::invalid("`find` is required"));
    };
    let (records, _) = request.control.refusals(&text, None).await?;
    Ok(common::list_reply(&records, None::<String>))
}

pub(super) async fn findings(request: ApiRequest) -> ApiResult {
    let query = request.query(FINDING_FILTERS)?;
    let zone = query.zone(request.control.live.policy.own_zone())?;
    let (findings, next) = request.control.findings(&query.findings(zone)?).await?;
    Ok(common::list_reply(&findings, next))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Explanation {
    comment: String,
}

pub(super) async fn acknowledge(request: ApiRequest) -> ApiResult {
    let Explanation { comment } = request.json()?;
    let findings = request.control.acknowledge(&request.id, &comment).await?;
    Ok(common::list_reply(&findings, None::<String>))
}
