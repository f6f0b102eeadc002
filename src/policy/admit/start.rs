//! Starts an approved call, after holding it against today's facts and policy.

use std::sync::Arc;

use super::{
    Next, ReadSet, SendTerms, Started, WorkingSet,
    changes::EventNote,
    final_verdict::{FinalVerdict, beyond_authority, requirements},
    limits::distinct_shares,
    sending::Blocker,
};
use crate::{
    domain::{
        audit::Details,
        call::{
            Call, CallId, Cause, Change, Code, Effect, Hold, Inputs, Requirement, Signers, State,
            Tagger, Tags,
        },
        wire::Value,
    },
    policy::{Policy, RuleVerdict},
};

/// The third return to `pending_approval` expires the call instead.
const MAX_RETURNS: u32 = 2;

/// An approved call, as today's facts and policy see it.
pub struct Recheck {
    pub id: CallId,
    /// The digest that the call had when this check began.
    pub digest: String,
    /// Random. It goes into the new digest if the call returns for approval.
    pub salt: [u8; 16],
    pub today: Arc<Inputs>,
    pub policy: Arc<Policy>,
    pub verdict: RuleVerdict,
    pub facts_version: Option<i64>,
    pub terms: SendTerms,
    pub details: Details,
}

/// Why an approved call was not started.
pub enum NotStarted {
    /// It was denied, returned or postponed, or someone else has moved it on. Nothing more is to be done now.
    Done,
    /// The facts or the limits were not current. Check again.
    CheckAgain,
}

impl Recheck {
    pub fn read_set(&self, tagger: &Tagger) -> ReadSet {
        let subject = Tags::subject_of(tagger, &self.today);
        ReadSet {
            calls: vec![self.id],
            ..ReadSet::judging(&self.policy, &self.verdict, subject, self.facts_version)
        }
    }
}

impl WorkingSet {
    pub fn start(&mut self, check: Recheck, signers: &dyn Signers) -> Next<Started, NotStarted> {
        const DONE: Next<Started, NotStarted> = Next::Stop(NotStarted::Done);
        let Some(call) = self.call(check.id).cloned() else {
            return DONE;
        };
        let Some(hold) = &call.hold else { return DONE };
        if call.state() != State::Approved || hold.digest != check.digest {
            return DONE;
        }

        let tags = Tags::new(
            &self.tagger,
            call.tags.request,
            &check.today,
            &check.verdict,
        );
        let blocker = self.blocker(&check.today, tags.subject, check.facts_version);
        if matches!(blocker, Some(Blocker::StaleFacts)) {
            return Next::Stop(NotStarted::CheckAgain);
        }
        if blocker.is_some()
            || self.global.is_frozen(&call.inputs)
            || self.global.is_frozen(&check.today)
        {
            self.look_again_soon(call.id);
            return DONE;
        }
        if !self.is_counted(&check.verdict.limits) {
            return Next::Stop(NotStarted::CheckAgain);
        }

        let required = required_today(hold, &check.verdict);
        if let Some(denial) = self.denial_today(&call, &check, &required) {
            self.advance(
                call.id,
                State::Denied,
                EventNote::gateway(check.details),
                |call| {
                    call.verdict.causes = denial.causes;
                    call.verdict.code = denial.code;
                    call.verdict.policy = check.verdict.policy;
                },
            );
            return DONE;
        }
        let changes = changes_since_approval(&call, hold, &check, &required, signers);
        if !changes.is_empty() {
            self.return_for_approval(check, hold.returns, required, changes, tags);
            return DONE;
        }

        let note = EventNote::gateway(check.details);
        let started = self.begin_approved(call.id, &check.terms, note, |call| {
            adopt(call, &check.policy, &check.verdict, tags)
        });
        started.map_or(DONE, Next::Send)
    }

    fn denial_today(
        &self,
        call: &Call,
        check: &Recheck,
        required: &[Requirement],
    ) -> Option<FinalVerdict> {
        if !call.approval_is_intact() {
            let cause = Cause::denial(
                "integrity",
                "Its approval does not match the stored call.",
                None,
            );
            return Some(FinalVerdict::denial(vec![cause], Code::Denied));
        }
        if check.verdict.effect == Effect::Deny {
            return Some(FinalVerdict::denial(
                check.verdict.causes.clone(),
                check.verdict.code,
            ));
        }
        let mut exceeded = Vec::new();
        for (limit, share) in &check.verdict.limits {
            if limit.cause.effect == Effect::Deny
                && self.check_limit(limit, share, check.today.amount).exceeded
            {
                exceeded.push(limit.cause.clone());
            }
        }
        if !exceeded.is_empty() {
            return Some(FinalVerdict::denial(exceeded, Code::LimitExceeded));
        }
        let cause = beyond_authority(required, &check.today)?;
        Some(FinalVerdict::denial(vec![cause], Code::Denied))
    }

    fn return_for_approval(
        &mut self,
        check: Recheck,
        returns: u32,
        required: Vec<Requirement>,
        changes: Vec<Change>,
        tags: Tags,
    ) {
        let Recheck {
            id,
            mut details,
            verdict,
            ..
        } = check;
        // Only the names: the values may be ones that policy redacts.
        let changed: Vec<_> = changes.iter().map(|change| &change.what).collect();
        details.push(("changed", self.redactor().clean(&changed)));

        let now = self.now;
        let next = if returns >= MAX_RETURNS {
            State::Expired
        } else {
            State::PendingApproval
        };
        self.advance(id, next, EventNote::gateway(details), |call| {
            if next == State::PendingApproval {
                adopt(call, &check.policy, &verdict, tags);
                call.inputs = check.today;
                call.url = check.terms.url;
                let mut held_today = verdict.causes;
                held_today.retain(|cause| cause.effect == Effect::Hold);
                call.verdict
                    .causes
                    .retain(|old| held_today.iter().all(|cause| cause.name != old.name));
                call.verdict.causes.extend(held_today);
                call.put_on_hold(required, check.salt, now);
            }
            if let Some(hold) = &mut call.hold {
                hold.returns = returns + 1;
                hold.changes = changes;
            }
        });
    }
}

/// Each way in which the call is no longer what people approved, or no longer has the signatures that it needs.
fn changes_since_approval(
    call: &Call,
    hold: &Hold,
    check: &Recheck,
    required: &[Requirement],
    signers: &dyn Signers,
) -> Vec<Change> {
    let mut changes = call.inputs.changes(&check.today);
    if call.url != check.terms.url {
        changes.push(Change {
            what: "url".into(),
            was: call.url.as_str().into(),
            now: check.terms.url.as_str().into(),
        });
    }
    for unmet in required
        .iter()
        .filter(|requirement| !call.meets(requirement, signers))
    {
        let before = hold.requirements.iter().find(|old| old.rule == unmet.rule);
        changes.push(Change {
            what: format!("requirements.{}", unmet.rule),
            was: before.map_or(Value::Null, |old| Value::Text(format!("{old}, signed"))),
            now: Value::Text(format!("{unmet}, not met")),
        });
    }
    changes
}

/// What people were asked for, and what today's policy adds. A looser policy takes nothing away.
pub fn required_today(hold: &Hold, verdict: &RuleVerdict) -> Vec<Requirement> {
    let mut required: Vec<_> = hold
        .requirements
        .iter()
        .map(|requirement| verdict.narrow(requirement))
        .collect();
    for today in requirements(&verdict.causes, verdict) {
        // A rule that now names other roles altogether has moved to another team.
        let has_moved = |old: &Requirement| {
            old.rule == today.rule && !old.roles.iter().any(|role| today.roles.contains(role))
        };
        required.retain(|old| !implies(&today, old) && !has_moved(old));
        if !required.iter().any(|old| implies(old, &today)) {
            required.push(today);
        }
    }
    required
}

/// Whether signatures that meet `strict` must also meet `loose`.
fn implies(strict: &Requirement, loose: &Requirement) -> bool {
    strict.rule == loose.rule
        && strict.quorum >= loose.quorum
        && strict.passkey >= loose.passkey
        && strict.roles.iter().all(|role| loose.roles.contains(role))
}

/// Gives a call today's limits and tags. Shares in limits that this policy lacks are kept, for replicas that have them.
fn adopt(call: &mut Call, policy: &Policy, verdict: &RuleVerdict, tags: Tags) {
    call.uses
        .retain(|share| policy.limits.iter().all(|limit| limit.meter != share.meter));
    call.uses.extend(distinct_shares(&verdict.limits));
    call.tags = tags;
    call.verdict.policy.clone_from(&verdict.policy);
    call.verdict.answers = verdict.answers.clone();
}
