//! Pages through one of a provider's lists. It is read whole or not at all: a gap would look like "no refund".

use std::collections::BTreeMap;

use super::reading;
use crate::{
    domain::{
        call::Notice,
        time::Time,
        wire::{Value, path::encode_query_value},
    },
    gateway::upstream::{Busy, DocumentError, Exchange, Party, Upstream},
    policy::{
        ReadPermit,
        config::pack::{Listing, Paging, Settings},
    },
};

const MAX_PAGES: usize = 2000;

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
    #[error("the list has more than {} pages; name a later `--since`", MAX_PAGES)]
    TooLong,
}

/// What was wrong with one page of a list.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    /// Carries the text of an [`Exchange`] that had no reply.
    #[error("{0}")]
    NoReply(String),
    #[error("the provider's rate limit was reached (429); try again later")]
    RateLimited,
    #[error("the upstream {0}; try again later")]
    Busy(#[from] Busy),
    #[error("the provider answered {status}; check that the key may read this list")]
    Refused { status: u16 },
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("it is not in the shape of a list")]
    NotAList,
    #[error("an item has no readable id or amount")]
    BadItem,
    #[error("it leads back to itself")]
    Loop,
}

/// One page of a list.
struct Page {
    /// Its items that are not older than the time asked for.
    notices: Vec<Notice>,
    /// The query parameter that asks for the next page, as `name=value`.
    next: Option<String>,
}

/// Reads one account's list back to `since`. The notices are keyed by the provider's id.
pub(super) async fn read(
    upstream: &Upstream,
    settings: &Settings,
    listing: &Listing,
    account: Option<&String>,
    since: Time,
) -> Result<BTreeMap<String, Notice>, ListingError> {
    let first = listing
        .path
        .replace("{time}", &encode_query_value(&since.to_string()));
    let mut headers = Vec::new();
    if let Some(header) = &settings.account_header
        && let Some(account) = account
    {
        headers.push((header.clone(), account.clone()));
    }
    let mut notices = BTreeMap::new();
    let mut target = first.clone();
    for number in 1..=MAX_PAGES {
        let at_page = |error| ListingError::Page {
            number,
            list: name_of(&first, account),
            error,
        };
        let permit = ReadPermit::get(target, headers.clone());
        let document = fetch(upstream, &permit).await.map_err(at_page)?;
        let page = Page::read(&document, settings, listing, since).map_err(at_page)?;
        for notice in page.notices {
            notices.insert(notice.id.clone(), notice);
        }
        let Some(next) = page.next else {
            return Ok(notices);
        };
        target = format!("{first}&{next}");
        if target == permit.request().target {
            return Err(at_page(PageError::Loop));
        }
    }
    Err(ListingError::TooLong)
}

/// What an error calls a list.
fn name_of(target: &str, account: Option<&String>) -> String {
    let path = target.split_once('?').map_or(target, |(path, _)| path);
    match account {
        Some(account) => format!("{path} in {account}"),
        None => path.into(),
    }
}

async fn fetch(upstream: &Upstream, permit: &ReadPermit) -> Result<Value, PageError> {
    let reply = match upstream.read(permit, Party::Backlog, None).await? {
        Exchange::Answered(reply) => reply,
        Exchange::NotSent(why) | Exchange::Unknown(why) => return Err(PageError::NoReply(why)),
    };
    match reply.status {
        200 => {
            let cpu = &upstream.compartment.cpu;
            Ok(cpu.run(reply.effort(), move || reply.document()).await?)
        }
        429 => Err(PageError::RateLimited),
        status => Err(PageError::Refused { status }),
    }
}

impl Page {
    fn read(
        document: &Value,
        settings: &Settings,
        listing: &Listing,
        since: Time,
    ) -> Result<Self, PageError> {
        let items = items(document, listing)?;
        let mut notices = Vec::new();
        let mut last_is_too_old = false;
        for item in items {
            let notice = reading::notice(&listing.each, settings, item)
                .filter(|notice| notice.amount.is_some())
                .ok_or(PageError::BadItem)?;
            last_is_too_old = notice.created.is_some_and(|created| created < since);
            if !last_is_too_old {
                notices.push(notice);
            }
        }
        let query = |name: &str, value: &str| format!("{name}={}", encode_query_value(value));
        let next = match &listing.paging {
            Paging::Cursor(name) => reading::text(document, name)
                .filter(|cursor| !cursor.is_empty())
                .map(|cursor| query(name, &cursor)),
            Paging::AfterLast { more, parameter } => {
                let Some(Value::Bool(has_more)) = document.get(more) else {
                    return Err(PageError::NotAList);
                };
                if *has_more && !last_is_too_old {
                    let last_id = items.last().and_then(|last| reading::text(last, "id"));
                    Some(query(parameter, &last_id.ok_or(PageError::NotAList)?))
                } else {
                    None
                }
            }
        };
        Ok(Self { notices, next })
    }
}

fn items<'d>(document: &'d Value, listing: &Listing) -> Result<&'d [Value], PageError> {
    if let Some(items) = document.get(&listing.items) {
        let Value::List(items) = items else {
            return Err(PageError::NotAList);
        };
        return Ok(items);
    }
    // A provider that pages by cursor may leave an empty list out. The page then has nothing but its cursor.
    if let Paging::Cursor(cursor) = &listing.paging
        && let Some(fields) = document.as_map()
        && fields.keys().all(|key| key == cursor)
    {
        return Ok(&[]);
    }
    Err(PageError::NotAList)
}
