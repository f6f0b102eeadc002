//! A page's form of filters, as it was filled in.

use super::session::SignedIn;
use crate::{
    domain::{calendar::Zone, call::Refusal, wire::path::encode_query_value},
    http::common::Query,
};

/// Where a list's pages lead, and the values for its form.
pub(super) struct Filters {
    pub query: Query,
    /// The zone of its days: the one that it names, or else the browser's.
    pub zone: Zone,
    /// Each filter that has a value, as it was written. The cursor and the zone are none.
    pairs: Vec<String>,
    /// The `after` of the next page, and the `before` of the one before.
    pub next: Option<String>,
    pub previous: Option<String>,
}

impl Filters {
    pub fn new(session: &SignedIn, known: &[&str]) -> Result<Self, Refusal> {
        let query = session.request.query(known)?;
        let is_filter = |pair: &&str| {
            let name = pair.split('=').next().unwrap_or_default();
            !["after", "before", "timezone"].contains(&name) && !pair.ends_with('=')
        };
        let pairs = session
            .request
            .query_pairs(known)
            .into_iter()
            .filter(is_filter);
        let usual_zone = session.request.browser_zone();
        Ok(Self {
            zone: query.zone(usual_zone.unwrap_or(session.live.policy.own_zone()))?,
            pairs: pairs.map(String::from).collect(),
            query,
            next: None,
            previous: None,
        })
    }

    /// A file does not show its filters, so one that is misspelt is refused.
    pub fn for_download(session: &SignedIn, known: &[&str]) -> Result<Self, Refusal> {
        Query::parse(session.request.parts.uri.query(), known)?;
        Self::new(session, known)
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// What a field was filled in with, which may be nothing.
    pub fn value(&self, name: &str) -> String {
        self.query.get(name).ok().flatten().unwrap_or_default()
    }

    /// The query string for links that keep the filters. It names the zone, so a colleague sees the same days.
    pub fn link(&self) -> String {
        self.link_without(&[])
    }

    pub fn link_without(&self, names: &[&str]) -> String {
        let is_kept = |pair: &&String| !names.contains(&pair.split('=').next().unwrap_or_default());
        let mut pairs: Vec<_> = self.pairs.iter().filter(is_kept).cloned().collect();
        pairs.push(pair("timezone", &self.zone.to_string()));
        pairs.join("&")
    }
}

pub(super) fn pair(name: &str, value: &str) -> String {
    format!("{name}={}", encode_query_value(value))
}
