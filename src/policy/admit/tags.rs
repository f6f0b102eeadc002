//! The keyed hashes by which a call is found. Their purposes are on disk.

use crate::{
    domain::call::{Inputs, Tag, Tagger, Tags},
    policy::RuleVerdict,
};

impl Tags {
    pub fn subject(tagger: &Tagger, subject: &str) -> Tag {
        tagger.tag("subject", [subject])
    }

    pub fn customer(tagger: &Tagger, customer: &str) -> Tag {
        tagger.tag("customer", [customer])
    }

    /// `name` is the provider's id for a call, or else our idempotency key.
    pub fn provider(tagger: &Tagger, upstream: &str, name: &str) -> Tag {
        tagger.tag("provider", [upstream, name])
    }

    pub fn reference(tagger: &Tagger, reference: &str) -> Tag {
        tagger.tag("reference", [reference])
    }

    pub(super) fn subject_of(tagger: &Tagger, inputs: &Inputs) -> Option<Tag> {
        inputs
            .subject
            .as_ref()
            .map(|text| Self::subject(tagger, text))
    }

    pub(super) fn new(
        tagger: &Tagger,
        request: Tag,
        inputs: &Inputs,
        verdict: &RuleVerdict,
    ) -> Self {
        let compares_subject = verdict
            .repeat
            .as_ref()
            .is_some_and(|(repeat, _)| repeat.compares_subject());
        Self {
            request,
            repeat: verdict.repeat.as_ref().map(|(_, tag)| *tag),
            subject: Self::subject_of(tagger, inputs),
            repeats_on_subject: inputs.subject.is_some() && compares_subject,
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
