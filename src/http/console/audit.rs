//! The audit log.

use askama::Template;

use super::{
    Frame, PageResult, check_size, download, filters::Filters, format, page, session::SignedIn,
};
use crate::{
    domain::{
        call::{Refusal, State},
        wire::json,
    },
    gateway::control::{RecordFilter, records::RecordView},
};

const FIELDS: [&str; 8] = [
    "call", "event", "from", "to", "timezone", "since", "until", "after",
];
const DOWNLOAD_PAGE: usize = 100;

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    frame: Frame,
    filters: Filters,
    records: Vec<RecordView>,
}

fn record_filter(filters: &Filters) -> Result<RecordFilter, Refusal> {
    let mut filter = filters.query.records()?;
    if let Some(days) = filters.query.days_if_named(filters.zone)? {
        filter.since = Some(days.times().start);
        filter.until = Some(days.times().end);
    }
    Ok(filter)
}

pub(super) async fn show(session: SignedIn) -> PageResult {
    let mut filters = Filters::new(&session, &FIELDS)?;
    let filter = RecordFilter {
        newest_first: true,
        ..record_filter(&filters)?
    };
    let (records, next) = session.records(filter).await?;
    filters.next = next.map(|after| after.to_string());
    Ok(page(&Audit {
        frame: session.frame("Audit").await?,
        filters,
        records,
    }))
}

/// Every record that fits the filters, as a file with one on each line.
pub(super) async fn lines(session: SignedIn) -> PageResult {
    let mut filter = record_filter(&Filters::for_download(&session, &FIELDS)?)?;
    filter.limit = DOWNLOAD_PAGE;
    let mut text = String::new();
    loop {
        let (records, next) = session.records(filter.clone()).await?;
        text.extend(records.iter().map(|record| json::write(record) + "\n"));
        check_size(text.as_bytes())?;
        filter.after = next;
        if next.is_none() {
            return Ok(download("application/jsonl", "audit.jsonl", text.into()));
        }
    }
}
