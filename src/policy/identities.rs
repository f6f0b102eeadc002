//! Which agent, tool, action and upstream each of today's names stands for. `lineage.rs` works that out.

use std::collections::BTreeMap;

use crate::domain::call::{Ids, Inputs};

/// Today's names and their ids. In the default, every name is its own id.
#[derive(Default)]
pub struct Identities {
    pub agents: Roster,
    pub tools: Roster,
    pub actions: Roster,
    pub upstreams: Roster,
    /// For an upstream's id: those of all that reach the same account at the provider, oldest first.
    pub(super) merchants: BTreeMap<String, Vec<String>>,
}

/// The things of one kind that the files have now.
#[derive(Default)]
pub struct Roster {
    /// By name. New calls take the first id, and the rest are of things that were merged into it.
    ids: BTreeMap<String, Vec<String>>,
    /// By name: all that it has been called.
    labels: BTreeMap<String, Vec<String>>,
    /// By id.
    names: BTreeMap<String, String>,
}

impl Roster {
    pub(super) fn insert(&mut self, name: &str, ids: &[String], labels: &[String]) {
        for id in ids {
            self.names.insert(id.clone(), name.into());
        }
        self.ids.insert(name.into(), ids.into());
        self.labels.insert(name.into(), labels.into());
    }

    /// The id that new calls take.
    pub fn id<'a>(&'a self, name: &'a str) -> &'a str {
        let first = self.ids.get(name).and_then(|ids| ids.first());
        first.map_or(name, String::as_str)
    }

    /// Every id that stored calls may have for this name, starting with [`Self::id`].
    pub fn ids<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        listed(&self.ids, name)
    }

    /// Every name that stored calls may have for this one.
    pub fn labels<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        listed(&self.labels, name)
    }

    /// What the thing with this id is called today. If it is gone, that is the name that was `recorded`.
    pub fn name<'a>(&'a self, id: &str, recorded: &'a str) -> &'a str {
        self.names.get(id).map_or(recorded, String::as_str)
    }

    pub fn is_same(&self, id: &str, other: &str) -> bool {
        let name = self.names.get(id);
        id == other || (name.is_some() && name == self.names.get(other))
    }

    /// The id that goes beside this name, unless the name is the id.
    pub fn id_if_other(&self, name: &str) -> Option<String> {
        let id = self.id(name);
        if id == name { None } else { Some(id.into()) }
    }

    /// The same for a stored call's `id` and what that is called today. Something that has gone keeps its id.
    fn id_today(&self, id: &str, name: &str) -> Option<String> {
        if self.names.contains_key(id) {
            return self.id_if_other(name);
        }
        if id == name { None } else { Some(id.into()) }
    }

    /// Each name that stands for more than itself, with its ids.
    pub(super) fn renamed(&self) -> Vec<(&String, &Vec<String>)> {
        let all = self.ids.iter();
        all.filter(|(name, ids)| **ids != [name.as_str()]).collect()
    }
}

fn listed<'a>(lists: &'a BTreeMap<String, Vec<String>>, key: &'a str) -> Vec<&'a str> {
    match lists.get(key) {
        Some(list) => list.iter().map(String::as_str).collect(),
        None => vec![key],
    }
}

impl Identities {
    /// The ids for a new call, which has today's names.
    pub(super) fn ids_for(&self, call: &Inputs) -> Ids {
        let upstream = self.upstreams.id(&call.upstream);
        let oldest = self.merchants.get(upstream).and_then(|ids| ids.first());
        Ids {
            agent: self.agents.id_if_other(&call.agent),
            tool: self.tools.id_if_other(&call.tool),
            action: self.actions.id_if_other(&call.action),
            upstream: self.upstreams.id_if_other(&call.upstream),
            merchant: oldest.filter(|oldest| *oldest != upstream).cloned(),
        }
    }

    /// The ids of all the upstreams, present and former, that reach the same account as this one. The oldest is first.
    pub fn merchant_ids<'a>(&'a self, upstream_id: &'a str) -> Vec<&'a str> {
        listed(&self.merchants, upstream_id)
    }

    /// Whether a call went to the account that the upstream with this id reaches.
    pub fn reaches(&self, call: &Inputs, upstream_id: &str) -> bool {
        // A replica with newer files may have sent it through an upstream that these lack.
        let ids = self.merchant_ids(upstream_id);
        ids.contains(&call.upstream_id()) || ids.contains(&call.merchant_id())
    }

    /// What a stored call's agent is called today.
    pub fn agent_of<'a>(&'a self, call: &'a Inputs) -> &'a str {
        self.agents.name(call.agent_id(), &call.agent)
    }

    pub fn tool_of<'a>(&'a self, call: &'a Inputs) -> &'a str {
        self.tools.name(call.tool_id(), &call.tool)
    }

    pub fn action_of<'a>(&'a self, call: &'a Inputs) -> &'a str {
        self.actions.name(call.action_id(), &call.action)
    }

    pub fn upstream_of<'a>(&'a self, call: &'a Inputs) -> &'a str {
        self.upstreams.name(call.upstream_id(), &call.upstream)
    }

    /// A stored call's inputs, under today's names.
    pub fn renamed(&self, stored: &Inputs) -> Inputs {
        let mut inputs = stored.clone();
        inputs.agent = self.agent_of(stored).into();
        inputs.tool = self.tool_of(stored).into();
        inputs.action = self.action_of(stored).into();
        inputs.upstream = self.upstream_of(stored).into();
        // A replica with newer files may have sent it through an upstream that these lack.
        let linked = self.merchants.get(stored.upstream_id());
        let linked = linked.or(self.merchants.get(stored.merchant_id()));
        let oldest = linked.and_then(|ids| ids.first());
        inputs.ids = Ids {
            agent: self.agents.id_today(stored.agent_id(), &inputs.agent),
            tool: self.tools.id_today(stored.tool_id(), &inputs.tool),
            action: self.actions.id_today(stored.action_id(), &inputs.action),
            upstream: self
                .upstreams
                .id_today(stored.upstream_id(), &inputs.upstream),
            merchant: Some(oldest.map_or(stored.merchant_id(), String::as_str).into()),
        };
        inputs
    }
}
