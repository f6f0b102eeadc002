//! Matches the things of one kind in today's files with those that earlier files had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::traits::{Likeness, Traits};
use crate::policy::identities::Roster;

/// How many things of one kind are remembered after they have left the files.
const MAX_FORMER: usize = 10_000;

/// The things of one kind that the files have, or have had, oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Family<T>(Vec<Known<T>>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Known<T> {
    /// Its own, then those of the things that were merged into it.
    pub ids: Vec<String>,
    /// Its latest, then its earlier ones.
    pub names: Vec<String>,
    pub traits: T,
    /// Whether the files that were loaded last had it.
    pub is_present: bool,
    /// It has left the files, and something that looks like it has yet to say whether it is the same.
    pub is_in_doubt: bool,
    /// The id of what its `same_as` named while both were in the files.
    pub twin: Option<String>,
}

/// One thing in today's files.
pub(super) struct Entry<'a, T> {
    pub name: &'a str,
    pub traits: T,
    pub same_as: Option<&'a str>,
    pub differs_from: &'a [String],
}

/// What a match found, as pairs of a name of today and another name.
#[derive(Default)]
pub(super) struct Traced {
    renames: Vec<(String, String)>,
    /// A `same_as` that names nothing known.
    unknown: Vec<(String, String)>,
    pub doubts: Vec<Doubt>,
}

/// An entry that may be a thing which has left the files.
pub(super) struct Doubt {
    pub new: String,
    /// The likeliest.
    pub old: String,
    /// What its `differs_from` would have to say, if it is none of them.
    pub differs_from: String,
}

impl<'a, T> From<(&'a str, T)> for Entry<'a, T> {
    fn from((name, traits): (&'a str, T)) -> Self {
        Self {
            name,
            traits,
            same_as: None,
            differs_from: &[],
        }
    }
}

impl<T: Traits> Known<T> {
    pub fn new(id: &str, name: &str, traits: T) -> Self {
        Self {
            ids: vec![id.into()],
            names: vec![name.into()],
            traits,
            is_present: true,
            is_in_doubt: false,
            twin: None,
        }
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    pub fn was_called(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// Whether it was in the files until now, or until a doubt began that still stands.
    pub fn is_recent(&self) -> bool {
        self.is_present || self.is_in_doubt
    }

    fn likeness(&self, entry: &Entry<'_, T>) -> Likeness {
        self.traits.compare(&entry.traits, self.is_recent())
    }

    /// Only its latest name counts, so that a line which is left in the files says nothing about a later rename.
    fn is_ruled_out_by(&self, entry: &Entry<'_, T>) -> bool {
        entry.differs_from.iter().any(|name| name == self.name())
    }
}

type Sign<T> = fn(&Known<T>, &Entry<'_, T>) -> bool;

/// The signs that an entry is a known thing, from the surest down. What it reaches counts for more than its name, so
/// that two things can swap names.
fn signs<T: Traits>() -> [Sign<T>; 6] {
    [
        |old, new| old.name() == new.name && old.likeness(new) == Likeness::Same,
        |old, new| old.likeness(new) == Likeness::Same && !old.is_ruled_out_by(new),
        |old, new| old.name() == new.name,
        |old, new| new.same_as.is_some_and(|name| old.was_called(name)),
        |old, new| old.was_called(new.name) && new.same_as.is_none() && !old.is_ruled_out_by(new),
        |old, new| old.likeness(new) == Likeness::Successor && !old.is_ruled_out_by(new),
    ]
}

impl<T: Traits> Family<T> {
    pub fn all(&self) -> &[Known<T>] {
        &self.0
    }

    pub fn all_mut(&mut self) -> &mut [Known<T>] {
        &mut self.0
    }

    pub fn push(&mut self, known: Known<T>) {
        self.0.push(known);
    }

    pub fn present(&self, name: &str) -> Option<&Known<T>> {
        let mut all = self.0.iter();
        all.find(|known| known.is_present && known.name() == name)
    }

    /// Makes these entries the present things. One that may be a former thing is left out, as a doubt, if `would_lose`
    /// says that taking it for a new one would lose memory.
    pub fn trace(
        &mut self,
        entries: Vec<Entry<'_, T>>,
        would_lose: impl Fn(&Known<T>) -> bool,
    ) -> Traced {
        // For each known thing, the entry that it is.
        let mut owners: Vec<Option<usize>> = vec![None; self.0.len()];
        let mut is_matched = vec![false; entries.len()];
        for sign in signs() {
            for (index, entry) in entries.iter().enumerate() {
                if !is_matched[index]
                    && let Some(old) = self.find_free(&owners, |old| sign(old, entry))
                {
                    owners[old] = Some(index);
                    is_matched[index] = true;
                }
            }
        }
        self.give_leftovers(&entries, &is_matched, &mut owners);

        let mut traced = Traced::default();
        let mut doubted = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let is_answered = self.check_same_as(entry, &entries, &mut traced);
            if is_matched[index] {
                continue;
            }
            let may_be = |old: &Known<T>| {
                old.likeness(entry) != Likeness::Different
                    && !old.is_ruled_out_by(entry)
                    && would_lose(old)
            };
            match self.find_free(&owners, may_be) {
                Some(likeliest) if !is_answered => {
                    let mut names = entry.differs_from.to_vec();
                    for (place, old) in self.0.iter().enumerate() {
                        if owners[place].is_none() && may_be(old) {
                            names.push(old.name().into());
                            doubted.push(place);
                        }
                    }
                    traced.doubts.push(Doubt {
                        new: entry.name.into(),
                        old: self.0[likeliest].name().into(),
                        differs_from: match &names[..] {
                            [only] => only.clone(),
                            _ => format!("[{}]", names.join(", ")),
                        },
                    });
                }
                _ => {
                    let id = self.unused_id(entry.name);
                    self.push(Known::new(&id, entry.name, entry.traits.clone()));
                    owners.push(Some(index));
                }
            }
        }
        for (index, known) in self.0.iter_mut().enumerate() {
            known.is_in_doubt = doubted.contains(&index);
        }
        self.take_over(&entries, &owners, &mut traced);
        self.link_twins(&entries);
        traced
    }

    /// The newest known thing that fits, and that no entry has been matched with.
    fn find_free(
        &self,
        owners: &[Option<usize>],
        fits: impl Fn(&Known<T>) -> bool,
    ) -> Option<usize> {
        let free = (0..self.0.len()).filter(|old| owners[*old].is_none() && fits(&self.0[*old]));
        free.max_by_key(|old| self.0[*old].is_recent())
    }

    /// A thing that has left the files leaves its memory to one that stays, if that has its name or is the same thing.
    fn give_leftovers(
        &self,
        entries: &[Entry<'_, T>],
        is_matched: &[bool],
        owners: &mut [Option<usize>],
    ) {
        let [_, is_same, has_its_name, names_it, ..] = signs();
        for (old, owner) in self.0.iter().zip(owners) {
            for sign in [has_its_name, is_same, names_it] {
                if owner.is_none() {
                    *owner = (0..entries.len())
                        .find(|new| is_matched[*new] && sign(old, &entries[*new]));
                }
            }
        }
    }

    /// Whether the entry has a `same_as` that means something.
    fn check_same_as(
        &self,
        entry: &Entry<'_, T>,
        entries: &[Entry<'_, T>],
        traced: &mut Traced,
    ) -> bool {
        let Some(name) = entry.same_as else {
            return false;
        };
        let is_known = entries.iter().any(|other| other.name == name)
            || self.0.iter().any(|old| old.was_called(name));
        if !is_known && self.0.iter().any(|old| old.name() != entry.name) {
            traced.unknown.push((entry.name.into(), name.into()));
        }
        is_known
    }

    /// The name itself, unless it is the id of something that has since been renamed.
    fn unused_id(&self, name: &str) -> String {
        let is_free = |id: &String| self.0.iter().all(|known| !known.ids.contains(id));
        let numbered = (2_u64..).map(|number| format!("{name}~{number}"));
        let mut ids = [name.to_owned()].into_iter().chain(numbered);
        ids.find(is_free).unwrap_or_default()
    }

    /// Gives each known thing the name and traits of its entry. Those with one entry become one, in the oldest's place.
    fn take_over(
        &mut self,
        entries: &[Entry<'_, T>],
        owners: &[Option<usize>],
        traced: &mut Traced,
    ) {
        let mut places = BTreeMap::new();
        let mut former = owners.iter().filter(|owner| owner.is_none()).count();
        for (mut known, owner) in std::mem::take(&mut self.0).into_iter().zip(owners) {
            let Some(index) = *owner else {
                known.is_present = false;
                if former <= MAX_FORMER {
                    self.0.push(known);
                }
                former -= 1;
                continue;
            };
            let entry = &entries[index];
            if known.name() != entry.name {
                traced
                    .renames
                    .push((entry.name.into(), known.name().into()));
            }
            known.names.retain(|name| name != entry.name);
            let place = *places.entry(index).or_insert(self.0.len());
            if let Some(older) = self.0.get_mut(place) {
                older.ids.append(&mut known.ids);
                known.names.retain(|name| !older.names.contains(name));
                older.names.append(&mut known.names);
                older.twin = older.twin.take().or(known.twin);
            } else {
                known.names.insert(0, entry.name.into());
                known.traits = entry.traits.clone().after(&known.traits);
                known.is_present = true;
                self.0.push(known);
            }
        }
    }

    /// A link outlasts the line that made it, since the payments made meanwhile were from one account.
    fn link_twins(&mut self, entries: &[Entry<'_, T>]) {
        for entry in entries {
            let named = entry.same_as.and_then(|name| {
                let renamed = self.0.iter().find(|known| known.was_called(name));
                self.present(name).or(renamed)?.ids.first().cloned()
            });
            let ruled_out = self.0.iter().filter(|known| known.is_ruled_out_by(entry));
            let ruled_out: Vec<_> = ruled_out.flat_map(|known| known.ids.clone()).collect();
            for known in &mut self.0 {
                if known.is_present && known.name() == entry.name {
                    let earlier = known.twin.take().filter(|id| !ruled_out.contains(id));
                    known.twin = named.clone().or(earlier);
                }
            }
        }
    }

    pub fn with_id(&self, id: &str) -> Option<&Known<T>> {
        self.0
            .iter()
            .find(|known| known.ids.iter().any(|own| own == id))
    }

    pub fn roster(&self) -> Roster {
        let mut roster = Roster::default();
        for known in self.0.iter().filter(|known| known.is_present) {
            roster.insert(known.name(), &known.ids, &known.names);
        }
        roster
    }

    /// For each id, all that merges and twins join it with, oldest first.
    pub fn groups(&self) -> BTreeMap<String, Vec<String>> {
        // Each thing has the number of the oldest in its group.
        let mut oldest: Vec<usize> = (0..self.0.len()).collect();
        for (index, known) in self.0.iter().enumerate() {
            let Some(twin) = &known.twin else { continue };
            let Some(other) = self.0.iter().position(|other| other.ids.contains(twin)) else {
                continue;
            };
            let joined = [oldest[index], oldest[other]];
            for number in oldest.iter_mut().filter(|number| joined.contains(number)) {
                *number = joined[0].min(joined[1]);
            }
        }
        let mut members = BTreeMap::<usize, Vec<String>>::new();
        for (known, number) in self.0.iter().zip(oldest) {
            members
                .entry(number)
                .or_default()
                .extend_from_slice(&known.ids);
        }
        let mut groups = BTreeMap::new();
        for ids in members.into_values() {
            for id in &ids {
                groups.insert(id.clone(), ids.clone());
            }
        }
        groups
    }
}

impl Traced {
    pub fn notes(&self, kind: &str) -> impl Iterator<Item = String> {
        let renames = self.renames.iter();
        renames.map(move |(new, old)| {
            format!("the {kind} `{new}` keeps all that is remembered of `{old}`")
        })
    }

    pub fn warnings(&self, kind: &str) -> impl Iterator<Item = String> {
        self.unknown.iter().map(move |(name, other)| {
            format!("the {kind} `{name}` is `same_as: {other}`, and this store has never known one of that name; check the spelling")
        })
    }
}
