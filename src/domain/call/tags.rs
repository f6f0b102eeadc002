//! The keyed hashes by which the store finds a call without keeping its data in the clear.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Tag;

/// How many a call keeps of each kind beside its first. Each edit of the files can add one or two.
const MAX_MORE: usize = 32;

/// A call keeps the tags that it had, and gains those that later files give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Tags {
    /// Equal for identical requests.
    #[serde(rename = "identity")]
    #[n(0)]
    pub request: Tag,
    /// Its first fingerprint: a tag that it shares with its repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(1)]
    pub repeat: Option<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(2)]
    pub subject: Option<Tag>,
    /// `repeat` is a hash of `subject` among other things.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[n(3)]
    pub repeats_on_subject: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(4)]
    pub customer: Option<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(5)]
    pub reference: Option<Tag>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(6), skip_if = "Vec::is_empty")]
    pub more_repeats: Vec<Tag>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(7), skip_if = "Vec::is_empty")]
    pub more_subjects: Vec<Tag>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(8), skip_if = "Vec::is_empty")]
    pub more_customers: Vec<Tag>,
}

impl Tags {
    /// Those of a call of which nothing else is known.
    pub fn of_request(request: Tag) -> Self {
        Self {
            request,
            repeat: None,
            subject: None,
            repeats_on_subject: false,
            customer: None,
            reference: None,
            more_repeats: Vec::new(),
            more_subjects: Vec::new(),
            more_customers: Vec::new(),
        }
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = Tag> {
        self.repeat.iter().chain(&self.more_repeats).copied()
    }

    pub fn subjects(&self) -> impl Iterator<Item = Tag> {
        self.subject.iter().chain(&self.more_subjects).copied()
    }

    /// Those that have no column of their own.
    pub fn more(&self) -> impl Iterator<Item = Tag> {
        let more = self.more_repeats.iter().chain(&self.more_subjects);
        more.chain(&self.more_customers).copied()
    }

    /// Adds the fingerprints, subjects and customers of `other`.
    pub fn add(&mut self, other: &Self) {
        for tag in other.fingerprints() {
            add(&mut self.repeat, &mut self.more_repeats, tag);
        }
        for tag in other.subjects() {
            add(&mut self.subject, &mut self.more_subjects, tag);
        }
        for tag in other.customer.iter().chain(&other.more_customers) {
            add(&mut self.customer, &mut self.more_customers, *tag);
        }
    }

    pub fn clear_fingerprints(&mut self) {
        self.repeat = None;
        self.repeats_on_subject = false;
        self.more_repeats.clear();
    }
}

fn add(first: &mut Option<Tag>, more: &mut Vec<Tag>, tag: Tag) {
    if *first.get_or_insert(tag) == tag || more.contains(&tag) {
        return;
    }
    // The earliest are what it really had, and the latest are what today's files look for.
    if more.len() >= MAX_MORE {
        more.remove(MAX_MORE / 2);
    }
    more.push(tag);
}
