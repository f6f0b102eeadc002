//! The Merkle tree of RFC 6962.

use std::{cmp::Ordering, ops::Range};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

/// The SHA-256 hash of a leaf or a subtree. It is written in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hash(pub [u8; 32]);

/// The hash of one line of the log. Its prefix differs from a node's, so neither can pass for
/// the other.
pub fn leaf(line: &[u8]) -> Hash {
    Hash(
        Sha256::new()
            .chain_update([0])
            .chain_update(line)
            .finalize()
            .into(),
    )
}

fn node(left: Hash, right: Hash) -> Hash {
    Hash(
        Sha256::new()
            .chain_update([1])
            .chain_update(left.0)
            .chain_update(right.0)
            .finalize()
            .into(),
    )
}

/// The root over perfect subtrees that stand side by side, largest first.
pub fn join(subtrees: &[Hash]) -> Hash {
    let root = subtrees
        .iter()
        .rev()
        .copied()
        .reduce(|right, left| node(left, right));
    root.unwrap_or_else(|| Hash(Sha256::digest([]).into()))
}

/// The right edge of a tree: all that is needed to append to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    subtrees: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> Hash {
        join(&self.subtrees)
    }

    /// Appends a leaf, and calls `completed` with the level, index and hash of each inner node that
    /// it completes.
    pub fn push(&mut self, mut hash: Hash, mut completed: impl FnMut(u32, u64, Hash)) {
        for level in 1..=self.size.trailing_ones() {
            hash = self.subtrees.pop().map_or(hash, |left| node(left, hash));
            completed(level, self.size >> level, hash);
        }
        self.subtrees.push(hash);
        self.size += 1;
    }
}

/// The level and index of each perfect subtree in a range that [`inclusion_path`] or [`consistency_path`] gave.
pub fn subtrees(range: Range<u64>) -> impl Iterator<Item = (u32, u64)> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let level = (range.end - start).checked_ilog2()?;
        start += 1 << level;
        Some((level, (start >> level) - 1))
    })
}

/// Walks from the root toward leaf `index` until `stop`, and returns where it ended and the siblings on the way, lowest first.
fn descend(
    index: u64,
    size: u64,
    stop: impl Fn(&Range<u64>) -> bool,
) -> (Range<u64>, Vec<Range<u64>>) {
    let mut here = 0..size;
    let mut siblings = Vec::new();
    while here.end - here.start > 1 && !stop(&here) {
        let split = here.start + (1 << (here.end - here.start - 1).ilog2());
        let left = here.start..split;
        let right = split..here.end;
        if index < split {
            here = left;
            siblings.push(right);
        } else {
            here = right;
            siblings.push(left);
        }
    }
    siblings.reverse();
    (here, siblings)
}

/// The ranges of leaves whose roots prove that leaf `index` is in the tree.
pub fn inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    descend(index, size, |_| false).1
}

/// The ranges whose roots prove that the tree of `size` extends that of `old`.
pub fn consistency_path(old: u64, size: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= size {
        return Vec::new();
    }
    let (last, mut path) = descend(old - 1, size, |here| here.end == old);
    // A subtree that starts at 0 is the whole old tree, whose root the verifier has already.
    if last.start > 0 {
        path.insert(0, last);
    }
    path
}

/// Whether `proof` shows that `leaf` stands at `index` in the tree of this size and root.
pub fn is_included(leaf: Hash, index: u64, size: u64, proof: &[Hash], root: Hash) -> bool {
    let path = inclusion_path(index, size);
    if index >= size || path.len() != proof.len() {
        return false;
    }
    let mut hash = leaf;
    for (range, sibling) in path.iter().zip(proof) {
        hash = if range.end <= index {
            node(*sibling, hash)
        } else {
            node(hash, *sibling)
        };
    }
    hash == root
}

/// Whether `proof` shows that the second tree extends the first. Each is a size and a root.
pub fn is_consistent(
    (old, old_root): (u64, Hash),
    (size, root): (u64, Hash),
    proof: &[Hash],
) -> bool {
    let path = consistency_path(old, size);
    if old == 0 || old > size || path.len() != proof.len() {
        return false;
    }
    let mut before = old_root;
    let mut after = old_root;
    for (range, hash) in path.iter().zip(proof) {
        match range.end.cmp(&old) {
            Ordering::Equal => {
                before = *hash;
                after = *hash;
            }
            Ordering::Less => {
                before = node(*hash, before);
                after = node(*hash, after);
            }
            Ordering::Greater => after = node(after, *hash),
        }
    }
    before == old_root && after == root
}

impl Hash {
    pub fn from_base64(text: &str) -> Option<Self> {
        STANDARD.decode(text).ok()?.try_into().ok().map(Self)
    }
}

impl std::fmt::Display for Hash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&STANDARD.encode(self.0))
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_base64(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("not a hash in base64"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(range: Range<u64>) -> Hash {
        let mut frontier = Frontier::default();
        for index in range {
            frontier.push(leaf(&index.to_be_bytes()), |_, _, _| {});
        }
        frontier.root()
    }

    fn proof(path: Vec<Range<u64>>) -> Vec<Hash> {
        let whole = |(level, index): (u32, u64)| root(index << level..(index + 1) << level);
        path.into_iter()
            .map(|range| join(&subtrees(range).map(whole).collect::<Vec<_>>()))
            .collect()
    }

    #[test]
    fn every_small_tree_proves_its_leaves_and_its_past_and_nothing_else() {
        for size in 1..=18 {
            for index in 0..size {
                let included = proof(inclusion_path(index, size));
                let consistent = proof(consistency_path(index + 1, size));
                assert!(is_included(
                    leaf(&index.to_be_bytes()),
                    index,
                    size,
                    &included,
                    root(0..size)
                ));
                assert!(!is_included(
                    leaf(b"other"),
                    index,
                    size,
                    &included,
                    root(0..size)
                ));
                assert!(is_consistent(
                    (index + 1, root(0..index + 1)),
                    (size, root(0..size)),
                    &consistent
                ));
                assert!(!is_consistent(
                    (index + 1, root(1..index + 2)),
                    (size, root(0..size)),
                    &consistent
                ));
            }
        }
    }
}
