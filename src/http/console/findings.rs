//! What `reconcile` has found, and the form with which an admin explains it.

use std::collections::BTreeMap;

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{Frame, PageResult, filters::Filters, format, page, session::SignedIn};
use crate::{domain::books::StoredFinding, policy::admit::Reconciled};

const FIELDS: [&str; 6] = ["only", "find", "from", "to", "timezone", "after"];

#[derive(Template)]
#[template(path = "findings.html")]
struct Page {
    frame: Frame,
    filters: Filters,
    findings: Vec<StoredFinding>,
    reconciled: BTreeMap<String, Reconciled>,
}

pub(super) async fn show(session: SignedIn) -> PageResult {
    let mut filters = Filters::new(&session, &FIELDS)?;
    let (findings, next) = session
        .findings(&filters.query.findings(filters.zone)?)
        .await?;
    filters.next = next;
    Ok(page(&Page {
        frame: session.frame("Findings").await?,
        reconciled: session.reconciled().await?,
        filters,
        findings,
    }))
}

pub(super) async fn acknowledge(session: SignedIn) -> PageResult {
    let form = &session.request;
    let back = format!("/findings?{}", Filters::new(&session, &FIELDS)?.link());
    session
        .acknowledge(form.field("finding"), form.field("comment"))
        .await
        .map_err(|refusal| form.problem(&back, refusal))?;
    Ok(Redirect::to(&back).into_response())
}
