//! A call as people see it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Report;
use crate::{
    domain::{
        call::{Call, Event, Request, Requirement, Shadow, Signature, Standing},
        redact::{Clean, Redactor},
        time::Time,
    },
    gateway::live_config::LiveConfig,
};

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Call")]
pub struct PersonView<'a> {
    #[serde(flatten)]
    report: Report,
    digest: Option<&'a str>,
    upstream: &'a str,
    url: &'a str,
    /// From the sealed bytes that will be sent.
    request: Clean,
    args: Clean,
    facts: Clean,
    values: Clean,
    user: Clean,
    subject: Clean,
    customer: Clean,
    account: Clean,
    /// The agent's own words, which nothing has checked.
    evidence: Option<Evidence<'a>>,
    rules: Vec<String>,
    notes: Clean,
    labels: Clean,
    shadow: &'a [Shadow],
    limits: &'a [Standing],
    requirements: Vec<Progress<'a>>,
    signatures: &'a [Signature],
    /// Why it came back for approval.
    changes: Clean,
    upstream_key: Option<&'a str>,
    provider_id: Option<&'a str>,
    disputed: bool,
    /// When the worker will try again.
    retry_at: Option<Time>,
    policy: &'a str,
    history: &'a [Event],
}

#[derive(Serialize, schemars::JsonSchema)]
struct Evidence<'a> {
    verified: bool,
    text: &'a str,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Progress<'a> {
    #[serde(flatten)]
    requirement: &'a Requirement,
    signed: Vec<&'a str>,
    met: bool,
}

#[derive(Serialize)]
struct Shown<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    headers: BTreeMap<String, String>,
    body: &'a str,
}

impl<'a> PersonView<'a> {
    /// An approver must see what will be sent, so only card numbers and secrets are hidden.
    pub fn new(
        call: &'a Call,
        report: Report,
        request: Option<&Request>,
        live: &LiveConfig,
    ) -> Self {
        let (inputs, hold, verdict) = (&call.inputs, call.hold.as_ref(), &call.verdict);
        let (redactor, signers) = (Redactor::basic(&live.secrets), &live.config.directory);
        let shown = request.map(|request| {
            let (path, query) = request.path_and_query();
            Shown {
                method: &request.method,
                path,
                query,
                headers: request.joined_headers(),
                body: &request.body,
            }
        });
        let mut labels = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, value) in verdict
            .causes
            .iter()
            .flat_map(|cause| &cause.labels)
            .chain(&inputs.labels)
        {
            labels.entry(name).or_default().insert(value);
        }
        let notes: BTreeMap<_, _> = verdict
            .causes
            .iter()
            .filter_map(|cause| Some((&cause.name, cause.note.as_ref()?)))
            .collect();
        let progress = |requirement| Progress {
            requirement,
            signed: call.signed(requirement, signers),
            met: call.meets(requirement, signers),
        };
        Self {
            report,
            digest: hold.map(|hold| hold.digest.as_str()),
            upstream: &inputs.upstream,
            url: &call.url,
            request: redactor.clean(&shown),
            args: redactor.clean(&inputs.args),
            facts: redactor.clean(&inputs.facts),
            values: redactor.clean(&inputs.values),
            user: redactor.clean(&inputs.user),
            subject: redactor.clean(&inputs.subject),
            customer: redactor.clean(&inputs.customer),
            account: redactor.clean(&inputs.account),
            evidence: inputs.evidence.as_deref().map(|text| Evidence {
                verified: false,
                text,
            }),
            rules: call.rules(),
            notes: redactor.clean(&notes),
            labels: redactor.clean(&labels),
            shadow: &verdict.shadow,
            limits: &verdict.limits,
            requirements: hold
                .iter()
                .flat_map(|hold| &hold.requirements)
                .map(progress)
                .collect(),
            signatures: hold.map_or(&[], |hold| &hold.signatures),
            changes: redactor.clean(hold.map_or(&[][..], |hold| &hold.changes)),
            upstream_key: call.upstream_key.as_deref().filter(|_| {
                live.config
                    .upstreams
                    .get(&inputs.upstream)
                    .is_none_or(|up| up.idempotency.is_some())
            }),
            retry_at: call.sending.retry_at,
            provider_id: call.provider_id.as_deref(),
            disputed: call.disputed,
            policy: &verdict.policy,
            history: &call.history,
        }
    }
}
