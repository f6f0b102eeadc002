//! Finds what each upstream in today's files was before.

use std::sync::Arc;

use super::{
    Lineage, Memory, Succession,
    trace::{Doubt, Entry, Known},
    traits::UpstreamTraits,
};
use crate::policy::{
    Tool,
    config::{Config, UpstreamConfig},
};

impl Memory {
    pub(super) fn follow_upstreams(&self, config: &Config, tools: &[Tool], next: &mut Succession) {
        let mut with_memory = self.frozen_upstreams.clone();
        for tool in self.lineage.tools.all() {
            if self.has_used(tool) {
                with_memory.extend(tool.traits.upstream_ids.iter().cloned());
            }
        }
        let entries = config.upstreams.values().map(|upstream| Entry {
            name: &upstream.name,
            traits: UpstreamTraits::of(upstream, tools),
            same_as: self.lineage.same_as_of(upstream, config),
            differs_from: &upstream.differs_from,
        });
        next.lineage.note_shared_urls(config);
        let traced = next.lineage.upstreams.trace(entries.collect(), |old| {
            old.ids.iter().any(|id| with_memory.contains(id))
        });
        next.notes.extend(traced.notes("upstream"));
        next.warnings.extend(traced.warnings("upstream"));

        for Doubt {
            new,
            old,
            differs_from,
        } in &traced.doubts
        {
            let mut doubt = format!(
                "cannot tell whether the upstream `{new}` is `{old}` under a new name, whose payments and freezes it would have to keep; \
                 in `upstreams.{new}`, add `same_as: {old}` if it reaches the same account, or `differs_from: {differs_from}` if it does not"
            );
            if let Some(name) = config
                .upstreams
                .get(new)
                .and_then(|upstream| upstream.same_as.as_ref())
            {
                doubt += &format!(
                    ". Its `same_as: {name}` is left from an earlier rename, or names no other upstream that this store has known"
                );
            }
            for tool in tools.iter().filter(|tool| tool.upstream.name == *new) {
                next.doubts.insert(tool.name.clone(), doubt.clone());
            }
        }
    }
}

impl Lineage {
    /// An upstream's `same_as`, unless it names itself, or answered an earlier rename and has been left in the files through
    /// another. To follow such a line could send approved calls with another account's secret.
    fn same_as_of<'c>(&self, upstream: &'c UpstreamConfig, config: &Config) -> Option<&'c str> {
        let name = upstream.same_as.as_deref()?;
        let is_spent_on = |old: &Known<UpstreamTraits>| {
            let is_still_there = |today: &Arc<UpstreamConfig>| {
                let traits = UpstreamTraits::of(today, &[]);
                today.name == old.name()
                    || (traits.url == old.traits.url && traits.secrets == old.traits.secrets)
            };
            let has_just_left = old.is_recent() && !config.upstreams.values().any(is_still_there);
            let is_ruled_out = upstream
                .differs_from
                .iter()
                .any(|other| other == old.name());
            (has_just_left || is_ruled_out)
                && old.traits.same_as.as_deref() == Some(name)
                && old.name() != name
                && old.was_called(name)
        };
        if name == upstream.name || self.upstreams.all().iter().any(is_spent_on) {
            return None;
        }
        Some(name)
    }

    /// Format 1 recorded no secrets. Two of its upstreams with one URL must not be taken for one another.
    fn note_shared_urls(&mut self, config: &Config) {
        let present = self.upstreams.all().iter().filter(|known| known.is_present);
        let before: Vec<_> = present.map(|known| known.traits.url.clone()).collect();
        for known in self.upstreams.all_mut() {
            let traits = &mut known.traits;
            let today = config.upstreams.values();
            let today = today.filter(|upstream| upstream.url == traits.url).count();
            let before = before.iter().filter(|url| **url == traits.url).count();
            traits.shares_url |= traits.secrets.is_none() && today.max(before) > 1;
        }
    }
}
