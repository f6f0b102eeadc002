//! A call as people see it: a [`PersonView`] is the agent's report, and all that a decision rests on.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Report, readable};
use crate::{
    domain::{
        call::{
            Approvers, Call, Event, Observed, Request, Requirement, Shadow, Signature, Standing,
            State,
        },
        redact::{Clean, Redactor, Rules},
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
    /// The base currency and the rates by which policy converted the amount, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    rates: Option<&'a BTreeMap<String, String>>,
    /// The `sub` of the agent's token, if that was a signed one.
    #[serde(skip_serializing_if = "Option::is_none")]
    token_subject: Option<&'a str>,
    user: Clean,
    subject: Clean,
    customer: Clean,
    account: Clean,
    /// The agent's own words, which nothing has checked.
    evidence: Option<Evidence>,
    rules: Vec<String>,
    notes: Clean,
    labels: Clean,
    shadow: &'a [Shadow],
    /// The verdict that it would have had, if it was sent because its agent was only observed.
    #[serde(skip_serializing_if = "Option::is_none")]
    observed: Option<&'a Observed>,
    /// Why no tool would then have taken it.
    #[serde(skip_serializing_if = "Option::is_none")]
    misfit: Option<Clean>,
    limits: &'a [Standing],
    requirements: Vec<Progress<'a>>,
    /// The roles whose turn it is.
    waits_for: BTreeSet<&'a String>,
    signatures: &'a [Signature],
    /// Why it came back for approval.
    changes: Clean,
    upstream_key: Option<&'a str>,
    provider_id: Option<&'a str>,
    disputed: bool,
    /// When the worker will try again.
    retry_at: Option<Time>,
    /// Why an approved call has not been sent. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) waits_because: Option<String>,
    policy: &'a str,
    history: &'a [Event],
}

#[derive(Serialize, schemars::JsonSchema)]
struct Evidence {
    verified: bool,
    text: String,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Progress<'a> {
    #[serde(flatten)]
    requirement: &'a Requirement,
    signed: Vec<&'a str>,
    met: bool,
    /// For a stage: whether the call waits for it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    open: Option<bool>,
    /// From then on, the roles of `escalate` may sign for it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    escalates_at: Option<Time>,
}

/// The request for the upstream, in its parts.
#[derive(Serialize)]
struct RequestView<'a> {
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
        approvers: Approvers<'_>,
    ) -> Self {
        let inputs = &call.inputs;
        let verdict = &call.verdict;
        let hold = call.hold.as_ref();
        let redactor = Redactor {
            rules: &Rules::showing(&inputs.not_cards),
            secrets: &live.secrets,
        };
        let notes: BTreeMap<_, _> = verdict
            .causes
            .iter()
            .filter_map(|cause| Some((&cause.name, cause.note.as_ref()?)))
            .collect();
        Self {
            // People see what an exclusive deny keeps from the agent.
            report: Report {
                amount: call.amount(),
                ..report
            },
            digest: hold.map(|hold| hold.digest.as_str()),
            upstream: &inputs.upstream,
            url: &call.url,
            request: redactor.clean(&request.map(RequestView::new)),
            args: redactor.clean(&inputs.args),
            facts: redactor.clean(&inputs.facts),
            values: redactor.clean(&inputs.values),
            rates: if inputs.rates.is_empty() {
                None
            } else {
                Some(&inputs.rates)
            },
            token_subject: inputs.token_subject(),
            user: redactor.clean(&inputs.user),
            subject: redactor.clean(&inputs.subject),
            customer: redactor.clean(&inputs.customer),
            account: redactor.clean(&inputs.account),
            evidence: inputs.evidence.as_deref().map(|text| Evidence {
                verified: false,
                // Escapes may have hidden a card number.
                text: redactor.text(&readable::evidence(text)),
            }),
            rules: call.rules(),
            notes: redactor.clean(&notes),
            labels: redactor.clean(&labels(call)),
            shadow: &verdict.shadow,
            observed: verdict.observed.as_ref(),
            misfit: inputs.misfit.as_ref().map(|text| redactor.clean(text)),
            limits: &verdict.limits,
            requirements: progress(call, approvers),
            waits_for: roles_in_turn(call, approvers),
            signatures: hold.map_or(&[], |hold| &hold.signatures),
            changes: redactor.clean(hold.map_or(&[][..], |hold| &hold.changes)),
            upstream_key: upstream_key(call, live),
            retry_at: call.sending.retry_at,
            waits_because: None,
            provider_id: call.provider_id.as_deref(),
            disputed: call.disputed,
            policy: &verdict.policy,
            history: &call.history,
        }
    }
}

impl<'a> RequestView<'a> {
    fn new(request: &'a Request) -> Self {
        let (path, query) = request.path_and_query();
        Self {
            method: &request.method,
            path,
            query,
            headers: request.joined_headers(),
            body: &request.body,
        }
    }
}

/// Each label's values, from the causes of the verdict and from the call itself.
fn labels(call: &Call) -> BTreeMap<&String, BTreeSet<&String>> {
    let of_causes = call.verdict.causes.iter().flat_map(|cause| &cause.labels);
    let mut labels = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, value) in of_causes.chain(&call.inputs.labels) {
        labels.entry(name).or_default().insert(value);
    }
    labels
}

/// Each requirement of the call's hold, with who has signed for it.
fn progress<'a>(call: &'a Call, approvers: Approvers<'_>) -> Vec<Progress<'a>> {
    let mut all = Vec::new();
    for one in call.progress(approvers) {
        let mut signed: Vec<_> = one
            .signatures
            .iter()
            .map(|given| given.person.as_str())
            .collect();
        signed.sort_unstable();
        let open = one.is_open() && call.state() == State::PendingApproval;
        all.push(Progress {
            requirement: one.requirement,
            signed,
            met: one.is_met(),
            open: one.requirement.stage.map(|_| open),
            escalates_at: if open { one.escalates_at() } else { None },
        });
    }
    all
}

fn roles_in_turn<'a>(call: &'a Call, approvers: Approvers<'_>) -> BTreeSet<&'a String> {
    if call.state() != State::PendingApproval {
        return BTreeSet::new();
    }
    let progress = call.progress(approvers);
    let open = progress.iter().filter(|one| one.is_open());
    open.flat_map(|one| one.roles_at(approvers.now)).collect()
}

/// The call's idempotency key at the provider. An upstream that takes no keys never saw it.
pub(super) fn upstream_key<'a>(call: &'a Call, live: &LiveConfig) -> Option<&'a str> {
    match live.upstream_of(&call.inputs) {
        Some(upstream) if upstream.config.idempotency.is_none() => None,
        _ => call.upstream_key.as_deref(),
    }
}
