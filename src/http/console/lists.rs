//! The inbox, the calls and the audit log.

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{
    Frame, PageResult, download,
    format::{self, Row},
    page,
    session::SignedIn,
};
use crate::{
    domain::{
        call::{CallId, Code, Refusal, State},
        wire::json,
    },
    gateway::control::{CallFilter, RecordFilter, calls_csv, records},
    http::common::Query,
};

const CALL_FIELDS: [&str; 7] = ["find", "state", "agent", "tool", "since", "until", "after"];
const RECORD_FIELDS: [&str; 5] = ["call", "event", "since", "until", "after"];
/// A download is made in memory. `audit export` has no such bound.
const DOWNLOAD_BYTES: usize = 16 << 20;
const DOWNLOAD_PAGE: usize = 100;

/// A list's form as it was filled in, and where its pages lead.
struct Filters {
    query: Query,
    /// Without `after`.
    link: String,
    next: Option<String>,
}

impl Filters {
    fn new(visit: &SignedIn, known: &[&str]) -> Result<Self, Refusal> {
        let pairs = visit
            .request
            .parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&');
        let link = pairs
            .filter(|pair| !pair.starts_with("after=") && !pair.ends_with('=') && !pair.is_empty())
            .collect::<Vec<_>>()
            .join("&");
        Ok(Self {
            query: visit.request.query(known)?,
            link,
            next: None,
        })
    }

    fn value(&self, name: &str) -> String {
        self.query.get(name).ok().flatten().unwrap_or_default()
    }

    /// `find` is a subject, a customer or a reference: whichever has calls.
    async fn calls(&self, visit: &SignedIn, state: Option<State>) -> Result<CallFilter, Refusal> {
        let given = self.query.calls()?;
        let filter = CallFilter {
            state: state.or(given.state),
            oldest_first: state.is_some(),
            ..given
        };
        let find = self.query.get::<String>("find")?;
        for guess in [
            CallFilter {
                subject: find.clone(),
                ..filter.clone()
            },
            CallFilter {
                customer: find.clone(),
                ..filter.clone()
            },
        ] {
            if find.is_none()
                || !visit
                    .calls(CallFilter {
                        limit: 1,
                        after: None,
                        ..guess.clone()
                    })
                    .await?
                    .0
                    .is_empty()
            {
                return Ok(guess);
            }
        }
        Ok(CallFilter {
            reference: find,
            ..filter
        })
    }
}

#[derive(Template)]
#[template(path = "calls.html")]
struct Calls<'a> {
    frame: Frame,
    is_inbox: bool,
    filters: Filters,
    rows: Vec<Row>,
    agents: Vec<&'a String>,
    tools: Vec<&'a String>,
}

pub(super) async fn inbox(visit: SignedIn) -> PageResult {
    list(&visit, Some(State::PendingApproval)).await
}

pub(super) async fn calls(visit: SignedIn) -> PageResult {
    list(&visit, None).await
}

async fn list(visit: &SignedIn, queue: Option<State>) -> PageResult {
    let mut filters = Filters::new(visit, &CALL_FIELDS)?;
    if let Ok(id) = filters.value("find").parse::<CallId>() {
        return Ok(Redirect::to(&format!("/calls/{id}")).into_response());
    }
    let (calls, next) = visit.calls(filters.calls(visit, queue).await?).await?;
    filters.next = next.map(|after| after.to_string());
    Ok(page(&Calls {
        frame: visit
            .frame(if queue.is_some() { "Inbox" } else { "Calls" })
            .await?,
        is_inbox: queue.is_some(),
        filters,
        rows: calls.iter().map(|call| Row::new(call, visit)).collect(),
        agents: visit.live.config.directory.agents.keys().collect(),
        tools: visit.live.policy.tools.keys().collect(),
    }))
}

fn check_size(bytes: &[u8]) -> Result<(), Refusal> {
    let advice =
        "That is too much for one download. Narrow the dates, or use `tillkeeper audit export`.";
    if bytes.len() > DOWNLOAD_BYTES {
        Err(Code::TooLarge.because(advice))
    } else {
        Ok(())
    }
}

pub(super) async fn calls_csv(visit: SignedIn) -> PageResult {
    let broken = |_| Code::Unavailable.because("The file could not be written.");
    let mut filter = CallFilter {
        limit: DOWNLOAD_PAGE,
        ..Filters::new(&visit, &CALL_FIELDS)?
            .calls(&visit, None)
            .await?
    };
    let mut writer = calls_csv::start(Vec::new()).map_err(broken)?;
    loop {
        let (calls, next) = visit.calls(filter.clone()).await?;
        calls
            .iter()
            .try_for_each(|call| writer.write_record(calls_csv::row(call)))
            .and_then(|()| Ok(writer.flush()?))
            .map_err(broken)?;
        check_size(writer.get_ref())?;
        filter.after = next;
        if next.is_none() {
            return Ok(download(
                "text/csv; charset=utf-8",
                "calls.csv",
                writer.get_ref().clone(),
            ));
        }
    }
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    frame: Frame,
    filters: Filters,
    records: Vec<records::Shown>,
}

pub(super) async fn audit(visit: SignedIn) -> PageResult {
    let mut filters = Filters::new(&visit, &RECORD_FIELDS)?;
    let (records, next) = visit
        .records(RecordFilter {
            newest_first: true,
            ..filters.query.records()?
        })
        .await?;
    filters.next = next.map(|after| after.to_string());
    Ok(page(&Audit {
        frame: visit.frame("Audit").await?,
        filters,
        records,
    }))
}

pub(super) async fn audit_lines(visit: SignedIn) -> PageResult {
    let (mut filter, mut text) = (
        RecordFilter {
            limit: DOWNLOAD_PAGE,
            ..visit.request.query(&RECORD_FIELDS)?.records()?
        },
        String::new(),
    );
    loop {
        let (records, next) = visit.records(filter.clone()).await?;
        text.extend(records.iter().map(|record| json::write(record) + "\n"));
        check_size(text.as_bytes())?;
        filter.after = next;
        if next.is_none() {
            return Ok(download("application/jsonl", "audit.jsonl", text.into()));
        }
    }
}
