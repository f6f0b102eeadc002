//! The keyed hashes by which a call is found. Their purposes are on disk.

use crate::{
    domain::call::{Inputs, Tag, Tagger, Tags},
    policy::decide::Fingerprint,
};

impl Tags {
    pub fn subject(tagger: &Tagger, subject: &str) -> Tag {
        tagger.tag("subject", [subject])
    }

    pub fn customer(tagger: &Tagger, customer: &str) -> Tag {
        tagger.tag("customer", [customer])
    }

    /// `name` is the provider's id for a call, or else our idempotency key.
    pub fn provider(tagger: &Tagger, upstream_id: &str, name: &str) -> Tag {
        tagger.tag("provider", [upstream_id, name])
    }

    pub fn reference(tagger: &Tagger, reference: &str) -> Tag {
        tagger.tag("reference", [reference])
    }

    /// Of a call's subject, and of what earlier files would have called it.
    pub(super) fn subjects_of(tagger: &Tagger, inputs: &Inputs) -> Vec<Tag> {
        let names = inputs.subject.iter().chain(&inputs.former_subjects);
        names.map(|text| Self::subject(tagger, text)).collect()
    }

    pub(in crate::policy) fn new(
        tagger: &Tagger,
        request: Tag,
        inputs: &Inputs,
        fingerprints: &[Fingerprint],
    ) -> Self {
        let first = fingerprints.first();
        let mut more_repeats: Vec<_> = fingerprints.iter().skip(1).map(|more| more.tag).collect();
        // The same request goes on even if its facts are not found next time, and then has no subject to be known by.
        if inputs.is_observed && first.is_some() {
            more_repeats.push(Fingerprint::of_request(request, tagger).tag);
        }
        Self {
            request,
            repeat: first.map(|first| first.tag),
            repeats_on_subject: first.is_some_and(|first| first.subject.is_some()),
            more_repeats,
            more_subjects: Vec::new(),
            more_customers: Vec::new(),
            subject: inputs
                .subject
                .as_ref()
                .map(|text| Self::subject(tagger, text)),
            customer: inputs
                .customer
                .as_ref()
                .map(|text| Self::customer(tagger, text)),
            reference: inputs
                .reference
                .as_ref()
                .map(|text| Self::reference(tagger, text)),
        }
    }
}
