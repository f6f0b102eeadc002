//! Pages through one of a provider's lists. It is read whole or not at all: a gap would look like "no refund".

use std::collections::BTreeMap;

use super::reading;
use crate::{
    domain::{
        call::Notice,
        time::Time,
        wire::{Value, path::encode_query_value},
    },
    gateway::upstream::{Exchange, Upstream},
    policy::{
        ReadPermit,
        config::pack::{Listing, Paging, Settings},
    },
};

const MAX_PAGES: usize = 2000;

/// By the provider's id.
pub(super) async fn read(
    upstream: &Upstream,
    settings: &Settings,
    listing: &Listing,
    account: Option<&String>,
    since: Time,
) -> Result<BTreeMap<String, Notice>, String> {
    let first = listing
        .path
        .replace("{time}", &encode_query_value(&since.to_string()));
    let headers: Vec<_> = settings
        .account_header
        .clone()
        .zip(account.cloned())
        .into_iter()
        .collect();
    let (mut notices, mut target) = (BTreeMap::new(), first.clone());
    for number in 1..=MAX_PAGES {
        let at = |why: &str| {
            let whose = account
                .map(|account| format!(" in {account}"))
                .unwrap_or_default();
            format!(
                "page {number} of {}{whose}: {why}",
                first.split('?').next().unwrap_or_default()
            )
        };
        let permit = ReadPermit::get(target, headers.clone());
        let page = match upstream.read(&permit).await {
            Exchange::Answered(reply) if reply.status == 200 => {
                reply.document().map_err(|why| at(&why))?
            }
            Exchange::Answered(reply) if reply.status == 429 => {
                return Err(at(
                    "the provider's rate limit was reached (429); try again later",
                ));
            }
            Exchange::Answered(reply) => {
                return Err(at(&format!(
                    "the provider answered {}; check that the key may read this list",
                    reply.status
                )));
            }
            Exchange::NotSent(why) | Exchange::Unknown(why) => return Err(at(&why)),
        };
        let broken = || at("it is not in the shape of a list");
        let items = match (page.get(&listing.items), &listing.paging) {
            (Some(Value::List(items)), _) => &items[..],
            (None, Paging::Cursor(cursor))
                if page
                    .as_map()
                    .is_some_and(|page| page.keys().all(|key| key == cursor)) =>
            {
                &[]
            }
            _ => return Err(broken()),
        };
        let mut is_past = false;
        for item in items {
            let notice = reading::notice(&listing.each, settings, item)
                .filter(|notice| notice.amount.is_some());
            let notice = notice.ok_or_else(|| at("an item has no readable id or amount"))?;
            is_past = notice.created.is_some_and(|created| created < since);
            if !is_past {
                notices.insert(notice.id.clone(), notice);
            }
        }
        let next = match &listing.paging {
            Paging::Cursor(name) => reading::text(&page, name)
                .filter(|cursor| !cursor.is_empty())
                .map(|cursor| (name, cursor)),
            Paging::AfterLast { more, parameter } => match page.get(more) {
                Some(Value::Bool(more)) if !more || is_past => None,
                Some(Value::Bool(true)) => Some((
                    parameter,
                    items
                        .last()
                        .and_then(|last| reading::text(last, "id"))
                        .ok_or_else(broken)?,
                )),
                _ => return Err(broken()),
            },
        };
        let Some((parameter, cursor)) = next else {
            return Ok(notices);
        };
        target = format!("{first}&{parameter}={}", encode_query_value(&cursor));
        if target == permit.request().target {
            return Err(at("it leads back to itself"));
        }
    }
    Err(format!(
        "the list has more than {MAX_PAGES} pages; name a later `--since`"
    ))
}
