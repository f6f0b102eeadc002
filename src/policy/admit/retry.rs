//! Recognises a retry: by its idempotency key, or as a request identical to one that is still open.

use super::{Admission, ReadSet, WorkingSet};
use crate::domain::call::{CallId, Inputs, Request, Tag, Tagger};

/// The tags by which a request is recognised as a retry.
#[derive(Clone, Copy)]
pub struct RetryTags {
    /// Equal for identical requests.
    pub request: Tag,
    pub key: Option<Tag>,
    /// False where repeats are allowed and a key is given: a new key is then a new call.
    pub joins: bool,
}

/// What can be said of a request before any fact is read.
pub enum Precheck {
    /// It is a retry, or its key belongs to another request.
    Retry(Admission),
    Frozen,
    /// It is new. With the store's version, admission can tell whether facts read from now on have gone stale.
    New {
        facts_version: Option<i64>,
    },
}

impl RetryTags {
    pub fn new(
        tagger: &Tagger,
        inputs: &Inputs,
        request: &Request,
        key: Option<&str>,
        repeats_allowed: bool,
    ) -> Self {
        Self {
            request: tagger.tag("request", Self::texts(inputs, request)),
            key: key.map(|key| tagger.tag("key", [inputs.agent.as_str(), key])),
            joins: !(repeats_allowed && key.is_some()),
        }
    }

    /// Two requests are identical when these are.
    pub fn texts<'a>(inputs: &'a Inputs, request: &'a Request) -> [&'a str; 7] {
        let user = inputs
            .user
            .get("sub")
            .and_then(|sub| sub.as_id())
            .unwrap_or_default();
        let account = inputs.account.as_deref().unwrap_or_default();
        [
            &inputs.agent,
            &inputs.tool,
            &request.method,
            &request.target,
            &request.body,
            account,
            user,
        ]
    }

    pub fn read_set(&self) -> ReadSet {
        ReadSet {
            key: self.key,
            request: Some(self.request),
            ..ReadSet::default()
        }
    }
}

impl WorkingSet {
    pub fn precheck(&mut self, tags: RetryTags, inputs: &Inputs) -> Precheck {
        if let Some(admission) = self.find_retry(tags) {
            Precheck::Retry(admission)
        } else if self.global.is_frozen(inputs) {
            Precheck::Frozen
        } else {
            Precheck::New {
                facts_version: Some(self.global.version),
            }
        }
    }

    /// A key that has been used decides first. Otherwise the request joins an identical call that is open.
    pub(super) fn find_retry(&mut self, tags: RetryTags) -> Option<Admission> {
        if let Some(key) = tags.key
            && let Some(call) = self.keyed(key)
            && call.uses_up_key()
        {
            if call.tags.request == tags.request {
                return Some(Admission::Known(call.clone()));
            }
            return Some(Admission::Conflict(call.id));
        }
        if !tags.joins {
            return None;
        }
        let open = self
            .tagged(tags.request)
            .find(|call| call.state().is_open() && (!call.inputs.read || call.hold.is_some()))?
            .clone();
        self.bind_key(tags.key, open.id);
        Some(Admission::Known(open))
    }

    pub(super) fn bind_key(&mut self, key: Option<Tag>, id: CallId) {
        if let Some(key) = key {
            self.put_key(key, id);
            self.changes.keys.insert(key, id);
        }
    }
}
