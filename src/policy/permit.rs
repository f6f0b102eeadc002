//! Proof that a request changes nothing at its upstream.

use std::sync::Arc;

use super::config::{Pack, pack::Scheme};
use crate::domain::call::Request;

/// A request that may be sent with no record of its start, and sent again if its connection fails. There are three
/// kinds, and a write is none of them: it needs a clearance from the store.
pub struct ReadPermit(Arc<Request>);

impl ReadPermit {
    /// A GET that the gateway makes for itself: a fact, or a page of a provider's list.
    pub fn get(target: String, headers: Vec<(String, String)>) -> Self {
        Self(Arc::new(Request {
            method: "GET".into(),
            target,
            headers,
            body: String::new(),
        }))
    }

    /// Asks a provider whether it sent an event, at the path that its pack names for that. `None` if it names none.
    pub fn check_event(pack: &Pack, body: String) -> Option<Self> {
        let Scheme::AskProvider { path, .. } = &pack.settings.webhooks.signature else {
            return None;
        };
        let headers = vec![("content-type".into(), "application/json".into())];
        Some(Self(Arc::new(Request {
            method: "POST".into(),
            target: path.clone(),
            headers,
            body,
        })))
    }

    /// An agent's call to a tool that only reads, once `judge` has allowed it.
    pub(super) fn allowed(request: Arc<Request>) -> Self {
        Self(request)
    }

    pub fn request(&self) -> &Request {
        &self.0
    }
}
