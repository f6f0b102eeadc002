//! Recognises a retry: by its idempotency key, or as a request identical to one that is still open.

use std::sync::Arc;

use super::{Admission, ReadSet, WorkingSet};
use crate::{
    domain::call::{Call, CallId, Erased, Inputs, Request, Tag, Tagger},
    policy::{Tool, decide::are_same_arguments},
};

/// The tags by which a request is recognised as a retry.
#[derive(Clone)]
pub struct RetryTags {
    /// Equal for identical requests.
    pub request: Tag,
    pub key: Option<Tag>,
    /// The same two under the ids of tools and agents that have been merged into this request's.
    pub former_requests: Vec<Tag>,
    pub former_keys: Vec<Tag>,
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
        tool: &Tool,
        inputs: &Inputs,
        request: &Request,
        key: Option<&str>,
    ) -> Self {
        let texts = Self::texts(inputs, request);
        let mut tags = Self {
            request: tagger.tag("request", texts),
            key: key.map(|key| tagger.tag("key", [inputs.agent_id(), key])),
            former_requests: Vec::new(),
            former_keys: Vec::new(),
            joins: !(tool.allows_repeats() && key.is_some()),
        };
        let [own_agent, own_tool, rest @ ..] = texts;
        for agent in tool.identities.agents.ids(&inputs.agent) {
            if agent != own_agent {
                tags.former_keys
                    .extend(key.map(|key| tagger.tag("key", [agent, key])));
            }
            for tool in tool.identities.tools.ids(&inputs.tool) {
                if agent != own_agent || tool != own_tool {
                    let texts = [agent, tool].into_iter().chain(rest);
                    tags.former_requests.push(tagger.tag("request", texts));
                }
            }
        }
        tags
    }

    /// Two requests are identical when these are.
    pub fn texts<'a>(inputs: &'a Inputs, request: &'a Request) -> [&'a str; 7] {
        [
            inputs.agent_id(),
            inputs.tool_id(),
            &request.method,
            &request.target,
            &request.body,
            inputs.account.as_deref().unwrap_or_default(),
            user_of(inputs),
        ]
    }

    fn keys(&self) -> impl Iterator<Item = Tag> {
        self.key.iter().chain(&self.former_keys).copied()
    }

    fn requests(&self) -> impl Iterator<Item = Tag> {
        [&self.request]
            .into_iter()
            .chain(&self.former_requests)
            .copied()
    }

    pub fn read_set(&self) -> ReadSet {
        ReadSet {
            keys: self.keys().collect(),
            requests: self.requests().collect(),
            ..ReadSet::default()
        }
    }
}

fn user_of(inputs: &Inputs) -> &str {
    let id = inputs.user.get("sub").and_then(|sub| sub.as_id());
    id.unwrap_or_default()
}

impl WorkingSet {
    pub fn precheck(&mut self, tags: &RetryTags, inputs: &Inputs) -> Precheck {
        if let Some(admission) = self.find_retry(tags, inputs) {
            Precheck::Retry(admission)
        } else if self.is_frozen(inputs) {
            Precheck::Frozen
        } else {
            Precheck::New {
                facts_version: Some(self.global.version),
            }
        }
    }

    /// A key that has been used decides first. Otherwise the request joins an identical call that is open.
    pub(super) fn find_retry(&mut self, tags: &RetryTags, inputs: &Inputs) -> Option<Admission> {
        let used = |key| self.keyed(key).filter(|call| call.uses_up_key());
        if let Some(call) = tags.keys().find_map(used) {
            let is_identical = tags.requests().any(|tag| tag == call.tags.request);
            if is_identical || self.means_the_same(call, inputs) {
                return Some(Admission::Known(call.clone()));
            }
            return Some(Admission::Conflict(call.clone()));
        }
        if !tags.joins {
            return None;
        }
        let is_open = |call: &&Arc<Call>| {
            call.state().is_open() && (!call.inputs.read || call.hold.is_some())
        };
        let open = tags
            .requests()
            .flat_map(|tag| self.tagged(tag))
            .find(is_open)?
            .clone();
        self.bind_key(tags.key, open.id);
        Some(Admission::Known(open))
    }

    /// Whether a request is this call in other bytes, as it is when it comes by another door.
    fn means_the_same(&self, call: &Call, inputs: &Inputs) -> bool {
        let stored = &call.inputs;
        let tools = &self.surroundings.identities.tools;
        call.erased < Erased::Details
            && tools.is_same(stored.tool_id(), inputs.tool_id())
            && (stored.route.is_none() || stored.route == inputs.route)
            && stored.account == inputs.account
            && user_of(stored) == user_of(inputs)
            && are_same_arguments(&stored.args, &inputs.args)
    }

    pub(super) fn bind_key(&mut self, key: Option<Tag>, id: CallId) {
        if let Some(key) = key {
            self.put_key(key, id);
            self.changes.keys.insert(key, id);
        }
    }
}
