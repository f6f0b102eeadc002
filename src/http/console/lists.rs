//! The inbox, and the list of all calls with its total and its export.

use std::collections::BTreeSet;

use askama::Template;
use axum::response::{IntoResponse, Redirect};

use super::{
    Frame, PageResult, check_size, download,
    figures::{self, Cell},
    filters::Filters,
    format, page,
    pages::Page,
    row::Row,
    session::SignedIn,
};
use crate::{
    domain::{
        books::{Days, Figure},
        call::{CallId, Refusal, State},
        search,
        time::Time,
    },
    gateway::control::{CallFilter, FindingFilter, calls_csv::CallsCsv, records::RecordView},
    http::common,
};

const INBOX_FIELDS: [&str; 5] = ["find", "agent", "tool", "after", "before"];
const CALL_FIELDS: [&str; 15] = [
    "find", "state", "figure", "action", "agent", "tool", "rule", "approver", "from", "to",
    "timezone", "since", "until", "after", "before",
];
const DOWNLOAD_PAGE: usize = 500;

#[derive(Template)]
#[template(path = "calls.html")]
struct Calls<'a> {
    frame: Frame,
    is_inbox: bool,
    /// An admin is looking at the unknown outcomes, and can choose some to resolve.
    is_resolving: bool,
    filters: Filters,
    rows: Vec<Row>,
    /// For the inbox: how many calls wait.
    count: String,
    is_first_page: bool,
    agents: Vec<&'a String>,
    tools: Vec<&'a String>,
    actions: BTreeSet<&'a String>,
    beside: Beside,
}

/// What the list of all calls shows beside its rows.
#[derive(Default)]
struct Beside {
    days: Option<Days>,
    /// Of all its pages.
    totals: Vec<Cell>,
    /// Says what this person does not see, if there is any.
    partial: Option<String>,
    /// The rest is for a search.
    refusals: Vec<Refused>,
    has_older_refusals: bool,
    has_findings: bool,
}

/// A request that never became a call.
struct Refused {
    time: Time,
    agent: String,
    tool: String,
    message: String,
}

impl Refused {
    fn new(record: RecordView) -> Self {
        let details = record
            .details
            .and_then(|raw| serde_json::from_str::<serde_json::Value>(raw.get()).ok())
            .unwrap_or_default();
        Self {
            time: record.line.time,
            agent: record.line.agent.unwrap_or_default(),
            tool: record.line.tool.unwrap_or_default(),
            message: details["message"].as_str().unwrap_or_default().into(),
        }
    }
}

/// The calls that wait for approval, oldest first.
pub(super) async fn inbox(session: SignedIn) -> PageResult {
    let filters = Filters::new(&session, &INBOX_FIELDS)?;
    let filter = CallFilter {
        state: Some(State::PendingApproval),
        oldest_first: true,
        ..filters
            .query
            .calls_for_people(&session.live.policy, filters.zone)?
    };
    list(&session, filters, filter, None).await
}

pub(super) async fn calls(session: SignedIn) -> PageResult {
    let filters = Filters::new(&session, &CALL_FIELDS)?;
    let filter = call_filter(&session, &filters)?;
    let beside = Beside::read(&session, &filters, &filter).await?;
    list(&session, filters, filter, Some(beside)).await
}

fn call_filter(session: &SignedIn, filters: &Filters) -> Result<CallFilter, Refusal> {
    let policy = &session.live.policy;
    let mut filter = filters.query.calls_for_people(policy, filters.zone)?;
    // As in a report, an agent has the calls that it made under earlier names.
    let agent = filter.agent.take();
    filter.books.agent_ids = policy.book_filter(None, agent.as_deref()).agent_ids;
    Ok(filter)
}

impl Beside {
    async fn read(
        session: &SignedIn,
        filters: &Filters,
        filter: &CallFilter,
    ) -> Result<Self, Refusal> {
        let books = session.books_of_list(filter.clone()).await?;
        let total = books.total();
        let query = filters.link_without(&["figure"]);
        let mut shown = figures::with_calls(&Figure::ALL, &total);
        if filter.books.figure.is_some_and(Figure::is_paid) {
            shown.retain(|figure| *figure != Figure::Paid);
        }
        let mut beside = Self {
            days: filter.books.days,
            totals: shown
                .into_iter()
                .map(|figure| Cell::new(figure, &total, &query, &session.live))
                .collect(),
            ..Self::default()
        };
        if books.partial {
            beside.partial = Some(session.partial_words());
        }
        if let (Some(text), None) = (&filter.find, filter.after) {
            let (records, has_more) = session.refusals(text, beside.days.map(Days::times)).await?;
            beside.refusals = records.into_iter().map(Refused::new).collect();
            beside.has_older_refusals = has_more;
            if session.sees_findings() {
                let named = FindingFilter {
                    find: Some(text.clone()),
                    limit: 1,
                    ..FindingFilter::default()
                };
                beside.has_findings = !session.findings(&named).await?.0.is_empty();
            }
        }
        Ok(beside)
    }
}

/// With nothing `beside` it, it is the inbox.
async fn list(
    session: &SignedIn,
    mut filters: Filters,
    filter: CallFilter,
    beside: Option<Beside>,
) -> PageResult {
    if let Ok(id) = search::normalise(&filters.value("find")).parse::<CallId>() {
        return Ok(Redirect::to(&format!("/calls/{id}")).into_response());
    }
    let is_inbox = beside.is_none();
    let is_of_unknowns =
        filter.state == Some(State::OutcomeUnknown) || filter.books.figure == Some(Figure::Unknown);
    let before = filters.query.get("before")?;
    let found = Page::read(session, &filter, before).await?;
    filters.next = found.next.map(|after| after.to_string());
    filters.previous = found.previous.map(|before| before.to_string());
    let mut count = String::new();
    if is_inbox {
        count = found.count_in_words(session, &filter).await?;
    }
    let section = if is_inbox { "Inbox" } else { "Calls" };
    Ok(page(&Calls {
        frame: session.frame(section).await?,
        is_inbox,
        is_resolving: is_of_unknowns && session.person.is_admin(),
        filters,
        count,
        is_first_page: filter.after.is_none() && before.is_none(),
        rows: found
            .calls
            .iter()
            .map(|call| Row::new(call, session))
            .collect(),
        agents: session.live.config.directory.agents.keys().collect(),
        tools: session.live.policy.tools.keys().collect(),
        actions: session.live.policy.write_actions(),
        beside: beside.unwrap_or_default(),
    }))
}

/// Every call that fits the filters, as a file.
pub(super) async fn calls_csv(session: SignedIn) -> PageResult {
    let filters = Filters::for_download(&session, &CALL_FIELDS)?;
    let mut filter = call_filter(&session, &filters)?;
    filter.limit = DOWNLOAD_PAGE;
    let is_partial = session.is_partial(filter.clone()).await?;
    let directory = &session.live.config.directory;
    let mut file =
        CallsCsv::start(Vec::new(), filters.zone, directory).map_err(common::unwritable)?;
    loop {
        let (calls, next) = session.every_call(filter.clone()).await?;
        for call in &calls {
            file.add(call).map_err(common::unwritable)?;
        }
        file.writer
            .flush()
            .map_err(|error| common::unwritable(error.into()))?;
        check_size(file.writer.get_ref())?;
        if next.is_none() {
            let name = if is_partial {
                "calls-partial.csv"
            } else {
                "calls.csv"
            };
            return Ok(download(
                "text/csv; charset=utf-8",
                name,
                file.writer.get_ref().clone(),
            ));
        }
        filter.after = next;
    }
}
