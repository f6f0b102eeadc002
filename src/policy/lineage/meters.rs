//! Remembers what earlier meters counted, so that a new one can be judged by an old one while it counts the stored calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Lineage, Memory};
use crate::domain::call::Tag;

/// A definition that is forgotten only makes writes wait for a count.
const REMEMBERED: usize = 64;

/// A meter, in the parts by which it can be compared with another. Its serialised names are on disk.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub meter: Tag,
    /// The hash of all that is neither its window nor one of its tools.
    pub shape: Tag,
    pub window_ms: i64,
    /// By a tool's id: the hash of how it works out what the meter reads.
    pub tools: BTreeMap<String, Tag>,
}

/// An earlier meter that counts the same calls in the same way, perhaps over another window.
#[derive(Clone, Copy)]
pub struct Kin {
    pub meter: Tag,
    pub window_ms: i64,
}

impl Memory {
    /// The longest window comes first. `has_no_calls` says whether a tool that only the new meter has makes no
    /// difference, and `is_in_files` whether today's files have a tool at all.
    pub(in crate::policy) fn kin_of(
        &self,
        new: &Definition,
        has_no_calls: impl Fn(&str) -> bool,
        is_in_files: impl Fn(&str) -> bool,
    ) -> Vec<Kin> {
        let mut kin = Vec::new();
        for old in &self.lineage.meters {
            let reads_alike = new.tools.iter().all(|(id, hash)| match old.tools.get(id) {
                Some(old_hash) => old_hash == hash,
                None => has_no_calls(id),
            });
            // A tool that has left the meter would go on making calls that the old one has to count.
            let mut dropped = old.tools.keys().filter(|id| !new.tools.contains_key(*id));
            let drops_nothing = dropped.all(|id| !self.used_tools.contains(id) && !is_in_files(id));
            if old.shape == new.shape && old.meter != new.meter && reads_alike && drops_nothing {
                kin.push(Kin {
                    meter: old.meter,
                    window_ms: old.window_ms,
                });
            }
        }
        kin.sort_by_key(|kin| std::cmp::Reverse(kin.window_ms));
        kin
    }
}

impl Lineage {
    pub(in crate::policy) fn remember_meters(&mut self, today: Vec<Definition>) {
        let kept = REMEMBERED + today.len();
        self.meters
            .retain(|old| today.iter().all(|new| new.meter != old.meter));
        self.meters.extend(today);
        self.meters.drain(..self.meters.len().saturating_sub(kept));
    }
}
