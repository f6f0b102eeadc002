//! Follows agents, tools, actions and upstreams from one version of the files to the next, so that a name is only a label.
//!
//! The store keeps a [`Lineage`]. Each load holds the files against it, which gives the [`Identities`] of today's names
//! and the next lineage.

mod from_calls;
pub(super) mod meters;
mod moves;
mod trace;
mod traits;
mod upstreams;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::{
    trace::{Doubt, Entry, Family, Known},
    traits::{ActionTraits, AgentTraits, ToolTraits, UpstreamTraits},
};
use super::{Identities, Tool, config::Config};

/// All that the files have ever had. Its serialised names are on disk.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    upstreams: Family<UpstreamTraits>,
    tools: Family<ToolTraits>,
    actions: Family<ActionTraits>,
    agents: Family<AgentTraits>,
    /// Oldest first.
    #[serde(default)]
    meters: Vec<meters::Definition>,
}

/// What the store knows that bears on a load. The default is that of a new store.
#[derive(Clone, Default)]
pub struct Memory {
    pub lineage: Lineage,
    /// Rises whenever a lineage is saved.
    pub version: i64,
    /// The ids of the tools that have made a write, and of the upstreams and agents that are frozen.
    pub used_tools: BTreeSet<String>,
    pub frozen_upstreams: BTreeSet<String>,
    pub frozen_agents: BTreeSet<String>,
}

/// What came of holding the files against the store's memory.
#[derive(Default)]
pub struct Succession {
    pub lineage: Lineage,
    /// By tool: why its writes must be refused until the files say what it is.
    pub doubts: BTreeMap<String, String>,
    /// For the log: each rename that was found.
    pub notes: Vec<String>,
    /// What is valid, and is probably a slip.
    pub warnings: Vec<String>,
}

impl Succession {
    /// Each doubt once, on a line of its own. `None` if there are none.
    pub fn refusal(&self) -> Option<String> {
        let doubts: BTreeSet<_> = self.doubts.values().map(String::as_str).collect();
        if doubts.is_empty() {
            return None;
        }
        Some(Vec::from_iter(doubts).join("\n"))
    }
}

impl Lineage {
    /// The expressions that this tool's `subject` and `customer` had before its present ones, newest first.
    pub(super) fn former_expressions(&self, tool: &str) -> (&[String], &[String]) {
        match self.tools.present(tool) {
            Some(known) => (
                &known.traits.former_subjects,
                &known.traits.former_customers,
            ),
            None => (&[], &[]),
        }
    }

    /// The same for each tool of an action.
    pub(super) fn former_expressions_of_action(&self, action: &str) -> Vec<(&[String], &[String])> {
        let tools = self.tools.all().iter();
        let its_own = tools.filter(|tool| tool.is_present && tool.traits.action == action);
        its_own
            .map(|tool| self.former_expressions(tool.name()))
            .collect()
    }
}

impl Memory {
    /// Finds what each thing in the files was before.
    pub(super) fn follow(&self, config: &Config, tools: &[Tool]) -> (Identities, Succession) {
        let mut next = Succession {
            lineage: self.lineage.clone(),
            ..Succession::default()
        };
        let mut identities = Identities::default();

        self.follow_upstreams(config, tools, &mut next);
        identities.upstreams = next.lineage.upstreams.roster();
        identities.merchants = next.lineage.upstreams.groups();

        self.doubt_moved_tools(config, tools, &identities, &mut next);
        self.follow_tools(tools, &identities, &mut next);
        identities.tools = next.lineage.tools.roster();

        let mut actions = BTreeMap::<&str, ActionTraits>::new();
        for tool in tools {
            let ids = identities.tools.ids(&tool.name).into_iter();
            let traits = actions.entry(&tool.action).or_default();
            traits.tool_ids.extend(ids.map(String::from));
        }
        let actions = actions.into_iter().map(Entry::from).collect();
        let traced = next.lineage.actions.trace(actions, |_| false);
        next.notes.extend(traced.notes("action"));
        identities.actions = next.lineage.actions.roster();

        let agents = config.directory.agents.keys().map(|name| {
            let tokens = config.directory.token_digests_of(name);
            Entry::from((name.as_str(), AgentTraits { tokens }))
        });
        let traced = next.lineage.agents.trace(agents.collect(), |_| false);
        next.notes.extend(traced.notes("agent"));
        identities.agents = next.lineage.agents.roster();
        self.warn_of_idle_freezes(&identities, &mut next);
        (identities, next)
    }

    /// A freeze whose agent or upstream has gone stops nothing, although it is still listed.
    fn warn_of_idle_freezes(&self, identities: &Identities, next: &mut Succession) {
        let mut gone = Vec::new();
        for id in &self.frozen_agents {
            let known = next.lineage.agents.with_id(id);
            if known.is_none_or(|agent| !agent.is_present) {
                gone.push(("agent", known.map_or(id.as_str(), Known::name)));
            }
        }
        let upstreams = &next.lineage.upstreams;
        for id in &self.frozen_upstreams {
            let mut linked = identities
                .merchant_ids(id)
                .into_iter()
                .filter_map(|id| upstreams.with_id(id));
            if linked.all(|upstream| !upstream.is_present) {
                gone.push((
                    "upstream",
                    upstreams.with_id(id).map_or(id.as_str(), Known::name),
                ));
            }
        }
        for (kind, name) in gone {
            next.warnings.push(format!(
                "a freeze names the {kind} `{name}`, which the files no longer have; freeze what has taken its place, if that must stop too"
            ));
        }
    }

    fn has_used(&self, tool: &Known<ToolTraits>) -> bool {
        tool.ids.iter().any(|id| self.used_tools.contains(id))
    }

    fn follow_tools(&self, tools: &[Tool], identities: &Identities, next: &mut Succession) {
        // Only upstreams can be the same while both are in the files.
        let is_former = |name: &&str| tools.iter().all(|tool| tool.name != *name);
        let mut entries = Vec::new();
        for tool in tools {
            if !next.doubts.contains_key(&tool.name) {
                entries.push(Entry {
                    name: &tool.name,
                    traits: ToolTraits::of(tool, identities),
                    same_as: tool.same_as.as_deref().filter(is_former),
                    differs_from: &tool.differs_from,
                });
            }
        }
        let traced = next.lineage.tools.trace(entries, |old| self.has_used(old));
        next.notes.extend(traced.notes("tool"));
        next.warnings.extend(traced.warnings("tool"));

        for Doubt {
            new,
            old,
            differs_from,
        } in traced.doubts
        {
            let mut doubt = format!(
                "cannot tell whether the tool `{new}` is `{old}` with a new name, action and route, whose payments it would have to keep; \
                 in `tools.{new}`, add `same_as: {old}` if it does the same thing, or `differs_from: {differs_from}` if it does not"
            );
            if tools
                .iter()
                .any(|tool| tool.name == new && tool.upstream.pack.is_some())
            {
                doubt += &format!(
                    ". If `{new}` comes from a pack, remove `{old}` in an edit of its own first"
                );
            }
            next.doubts.insert(new, doubt);
        }
    }
}
