//! Pages through one of a provider's lists. It is read whole or not at all: a gap would look like "no refund".

use std::collections::BTreeMap;

use crate::{
    domain::{
        call::Notice,
        time::Time,
        wire::{Value, WireError, path::encode_query_value},
    },
    gateway::{
        accounts::{Account, headers_for},
        upstream::{OwnRead, OwnReadError, Party, Upstream},
    },
    policy::{
        Fetch,
        config::pack::{Listing, ObjectError, Said, file::Paging},
    },
};

const MAX_PAGES: usize = 2000;
const MAX_ITEMS: usize = 250_000;

/// Why a list could not be read whole.
#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    /// `list` is the list's path, with the account if it is for one.
    #[error("page {number} of {list}: {error}")]
    Page {
        number: usize,
        list: String,
        error: PageError,
    },
    #[error(
        "the list has more than {MAX_PAGES} pages or {MAX_ITEMS} items; name a later `--since`"
    )]
    TooLong,
    #[error(transparent)]
    Request(#[from] WireError),
}

/// What was wrong with one page of a list.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    #[error(transparent)]
    Read(#[from] OwnReadError),
    #[error(
        "it is not in the shape of a list: it has none at `{0}`, where the pack's `items` leads"
    )]
    NotAList(String),
    #[error(
        "it is not in the shape of a list: `{0}` is not true or false, or there is no cursor; check the pack's `paging`"
    )]
    NoPaging(String),
    #[error("an item has no readable id or amount; check `{0}` in the pack's `each`")]
    BadItem(&'static str),
    #[error("an item cannot be read: {0}")]
    Item(ObjectError),
    #[error("it leads back to itself; check the `parameter` of the pack's `paging`")]
    Loop,
}

/// One page of a list.
struct Page {
    /// Its items that are not older than the time asked for.
    notices: Vec<Notice>,
    /// The cursor of the next page, or the link to it.
    next: Option<String>,
}

/// Reads one account's list back to `since`. The notices are keyed by the provider's id.
pub(in crate::gateway) async fn read(
    upstream: &Upstream,
    listing: &Listing,
    account: Account<'_>,
    since: Time,
) -> Result<BTreeMap<String, Notice>, ListingError> {
    let first = listing.request.fill(&[("time", &since.to_string())])?;
    read_from(first, upstream, listing, account, since, Party::Backlog).await
}

/// The same for the list of one subject, which an event has named.
pub(super) async fn read_of_subject(
    upstream: &Upstream,
    listing: &Listing,
    account: Account<'_>,
    subject: &str,
    since: Time,
) -> Result<BTreeMap<String, Notice>, ListingError> {
    let time = since.to_string();
    let first = listing
        .request
        .fill(&[("time", &time), ("subject", subject)])?;
    read_from(first, upstream, listing, account, since, Party::Events).await
}

async fn read_from(
    first: Fetch,
    upstream: &Upstream,
    listing: &Listing,
    account: Account<'_>,
    since: Time,
    party: Party<'_>,
) -> Result<BTreeMap<String, Notice>, ListingError> {
    let mut notices = BTreeMap::new();
    let mut cursor: Option<String> = None;
    for number in 1..=MAX_PAGES {
        let at_page = |error| ListingError::Page {
            number,
            list: name_of(&first.target, account),
            error,
        };
        let fetch = match (&listing.paging, &cursor) {
            (Some(paging), Some(cursor)) => next_page(&first, paging, cursor),
            _ => first.clone(),
        };
        let read = OwnRead::whole(fetch, headers_for(upstream, account), party);
        let document = upstream
            .read_own(read)
            .await
            .map_err(|error| at_page(error.into()))?;
        let page = Page::read(&document, listing, since).map_err(at_page)?;
        notices.extend(
            page.notices
                .into_iter()
                .map(|notice| (notice.id.clone(), notice)),
        );
        if page.next.is_none() {
            return Ok(notices);
        }
        if page.next == cursor {
            return Err(at_page(PageError::Loop));
        }
        if notices.len() > MAX_ITEMS {
            break;
        }
        cursor = page.next;
    }
    Err(ListingError::TooLong)
}

fn next_page(first: &Fetch, paging: &Paging, cursor: &str) -> Fetch {
    let mut next = first.clone();
    match (paging, &mut next.graphql) {
        // Only its query is taken, so that no answer can send the key elsewhere.
        (Paging::Link { .. }, _) => {
            let query = cursor.split_once('?').map_or("", |(_, query)| query);
            next.target = format!("{}?{query}", path_of(&first.target));
        }
        (
            Paging::AfterLast { parameter, .. } | Paging::Cursor { parameter, .. },
            Some((_, variables)),
        ) => {
            variables.insert(parameter.clone(), cursor.into());
        }
        (Paging::AfterLast { parameter, .. } | Paging::Cursor { parameter, .. }, None) => {
            let mark = if first.target.contains('?') { '&' } else { '?' };
            next.target += &format!("{mark}{parameter}={}", encode_query_value(cursor));
        }
    }
    next
}

fn path_of(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

/// What an error calls a list.
fn name_of(target: &str, account: Account<'_>) -> String {
    match account {
        Some(account) => format!("{} in {account}", path_of(target)),
        None => path_of(target).into(),
    }
}

impl Page {
    fn read(document: &Value, listing: &Listing, since: Time) -> Result<Self, PageError> {
        let items = items(document, listing)?;
        let mut notices = Vec::new();
        let mut last_is_too_old = false;
        for item in &items {
            let notice = match listing.each.read(item) {
                Ok(Said::Nothing) => continue,
                Ok(Said::Notice(notice)) if notice.amount.is_some() => notice,
                Ok(_) => return Err(PageError::BadItem("amount")),
                Err(ObjectError::NoId) => return Err(PageError::BadItem("id")),
                Err(error) => return Err(PageError::Item(error)),
            };
            last_is_too_old = notice.created.is_some_and(|created| created < since);
            if !last_is_too_old {
                notices.push(notice);
            }
        }
        let next = match &listing.paging {
            Some(paging) => next_cursor(document, &items, paging)?,
            None => None,
        };
        if listing.newest_first && last_is_too_old {
            return Ok(Self {
                notices,
                next: None,
            });
        }
        Ok(Self { notices, next })
    }
}

fn next_cursor(
    document: &Value,
    items: &[&Value],
    paging: &Paging,
) -> Result<Option<String>, PageError> {
    let text_at = |path: &str| {
        document
            .at(path.split('.'))?
            .as_id()
            .filter(|text| !text.is_empty())
    };
    let (more, cursor) = match paging {
        Paging::AfterLast { more, .. } => (
            Some(more),
            items.last().and_then(|last| last.get("id")?.as_id()),
        ),
        Paging::Cursor { field, more, .. } => (more.as_ref(), text_at(field)),
        Paging::Link { field } => (None, text_at(field)),
    };
    let Some(more) = more else {
        return Ok(cursor.map(String::from));
    };
    match (document.at(more.split('.')), cursor) {
        (Some(Value::Bool(false)), _) => Ok(None),
        (Some(Value::Bool(true)), Some(cursor)) => Ok(Some(cursor.into())),
        _ => Err(PageError::NoPaging(more.clone())),
    }
}

fn items<'d>(document: &'d Value, listing: &Listing) -> Result<Vec<&'d Value>, PageError> {
    let items = document.all_at(&listing.items);
    if items.iter().all(|item| item.as_map().is_some()) {
        return Ok(items);
    }
    // A provider that pages by cursor may leave an empty list out. The page then has nothing but its cursor.
    if let Some(Paging::Cursor { field, .. }) = &listing.paging
        && let Some(fields) = document.as_map()
        && fields.keys().all(|key| key == field)
    {
        return Ok(Vec::new());
    }
    Err(PageError::NotAList(listing.items.clone()))
}
