//! Follows agents, tools, actions and upstreams from one version of the files to the next, so that a name is only a label.
//!
//! The store keeps a [`Lineage`]. Each load holds the files against it, which gives the [`Identities`] of today's names
//! and the next lineage.

mod from_calls;
mod trace;
mod traits;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::{
    trace::{Entry, Family, NONE},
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
}

/// What the store knows that bears on a load. The default is that of a new store.
#[derive(Clone, Default)]
pub struct Memory {
    pub lineage: Lineage,
    /// Rises whenever a lineage is saved.
    pub version: i64,
    /// The ids of the tools that have made a write, and of the upstreams that are frozen.
    pub used_tools: BTreeSet<String>,
    pub frozen_upstreams: BTreeSet<String>,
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

        self.follow_tools(tools, &identities, &mut next);
        identities.tools = next.lineage.tools.roster();

        let mut actions = BTreeMap::<&str, ActionTraits>::new();
        for tool in tools {
            let ids = identities.tools.ids(&tool.name).into_iter();
            let traits = actions.entry(&tool.action).or_default();
            traits.tool_ids.extend(ids.map(String::from));
        }
        let actions = actions.into_iter().map(Entry::from).collect();
        let traced = next.lineage.actions.trace(actions, |_, _| false);
        next.notes.extend(traced.notes("action"));
        identities.actions = next.lineage.actions.roster();

        let agents = config.directory.agents.keys().map(|name| {
            let tokens = config.directory.token_digests_of(name);
            Entry::from((name.as_str(), AgentTraits { tokens }))
        });
        let traced = next.lineage.agents.trace(agents.collect(), |_, _| false);
        next.notes.extend(traced.notes("agent"));
        identities.agents = next.lineage.agents.roster();
        (identities, next)
    }

    fn follow_upstreams(&self, config: &Config, tools: &[Tool], next: &mut Succession) {
        let mut with_memory = self.frozen_upstreams.clone();
        for tool in self.lineage.tools.all() {
            if tool.ids.iter().any(|id| self.used_tools.contains(id)) {
                with_memory.extend(tool.traits.upstream_ids.iter().cloned());
            }
        }
        let entries = config.upstreams.values().map(|upstream| Entry {
            name: &upstream.name,
            traits: UpstreamTraits::of(upstream, tools),
            same_as: upstream.same_as.as_deref(),
        });
        let traced = next.lineage.upstreams.trace(entries.collect(), |old, _| {
            old.ids.iter().any(|id| with_memory.contains(id))
        });
        next.notes.extend(traced.notes("upstream"));
        next.warnings.extend(traced.warnings("upstream"));

        for (new, old) in &traced.doubts {
            let doubt = format!(
                "cannot tell whether the upstream `{new}` is `{old}` under a new name, whose payments and freezes it would have to keep; \
                 in `upstreams.{new}`, add `same_as: {old}` if it reaches the same account, or `same_as: {NONE}` if it does not"
            );
            for tool in tools.iter().filter(|tool| tool.upstream.name == *new) {
                next.doubts.insert(tool.name.clone(), doubt.clone());
            }
        }
    }

    fn follow_tools(&self, tools: &[Tool], identities: &Identities, next: &mut Succession) {
        let mut entries = Vec::new();
        for tool in tools {
            if !next.doubts.contains_key(&tool.name) {
                entries.push(Entry {
                    name: &tool.name,
                    traits: ToolTraits::of(tool, &identities.upstreams),
                    same_as: tool.same_as.as_deref(),
                });
            }
        }
        // While either action is in both versions of the files, it carries the repeats, limits and freezes.
        let traced = next.lineage.tools.trace(entries, |old, new| {
            old.ids.iter().any(|id| self.used_tools.contains(id))
                && tools.iter().all(|tool| tool.action != old.traits.action)
                && self.lineage.actions.present(&new.action).is_none()
        });
        next.notes.extend(traced.notes("tool"));
        next.warnings.extend(traced.warnings("tool"));

        for (new, old) in traced.doubts {
            let doubt = format!(
                "cannot tell whether the tool `{new}` is `{old}` with a new name, action and route, whose payments it would have to keep; \
                 in `tools.{new}`, add `same_as: {old}` if it does the same thing, or `same_as: {NONE}` if it does not"
            );
            next.doubts.insert(new, doubt);
        }
    }
}
