//! Starts an approved call, after judging it again, and resends an unknown one.

use std::{sync::Arc, time::Duration};

use super::{
    Admission, ReadSet, WorkingSet,
    arrive::{beyond_authority, requirements},
    limits::distinct_shares,
    working_set::EventNote,
};
use crate::{
    domain::{
        audit::Details,
        call::{
            Call, CallId, Cause, Change, Code, Effect, Hold, Inputs, Requirement, Signers, State,
            Tag, Tagger, Tags,
        },
        redact::{Redactor, Secrets},
        time::Time,
        wire::Value,
    },
    policy::{Policy, RuleVerdict},
};

/// The third return to `pending_approval` expires the call instead.
const MAX_RETURNS: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_START_DELAY: Duration = Duration::from_secs(30);
const LONGEST_RESEND_DELAY: Duration = Duration::from_secs(300);

/// The conditions of a send.
#[derive(Clone, Default)]
pub struct SendTerms {
    /// Random. A count would come round again after a start whose commit was rolled back.
    pub attempt: u64,
    pub url: String,
    /// Longer than the send can take.
    pub lease: Duration,
    /// How long a resend is safe. `None` if the upstream does not de-duplicate this request.
    pub resend_for: Option<Duration>,
    pub credential: Option<Tag>,
}

/// An approved call, as today's facts and policy see it.
pub struct Recheck {
    pub id: CallId,
    /// The digest that the call had when this check began.
    pub digest: String,
    pub salt: [u8; 16],
    pub today: Arc<Inputs>,
    pub policy: Arc<Policy>,
    pub verdict: RuleVerdict,
    pub facts_version: Option<i64>,
    pub terms: SendTerms,
    pub details: Details,
}

pub enum Start {
    /// Started, denied, returned or put off: nothing more to do now.
    Done,
    /// The facts or the limits were not current. Check again.
    Again,
}

impl Recheck {
    pub fn read_set(&self, tagger: &Tagger) -> ReadSet {
        let subject = self
            .today
            .subject
            .as_ref()
            .map(|text| Tags::subject(tagger, text));
        ReadSet {
            calls: vec![self.id],
            ..ReadSet::judging(&self.policy, &self.verdict, subject, self.facts_version)
        }
    }
}

impl WorkingSet {
    /// The store's version, if the call is due and no freeze stands in its way.
    pub fn ready(&mut self, id: CallId) -> Option<(Arc<Call>, i64)> {
        let call = self.call(id)?.clone();
        let wants_sending = matches!(call.state, State::Approved | State::OutcomeUnknown);
        if !wants_sending || call.due_at().is_none_or(|due| due > self.now) {
            if !self.changes.calls.contains(&id) {
                self.rewrite(id);
            }
            return None;
        }
        if self.global.is_frozen(&call.inputs) {
            self.look_again_soon(id);
            return None;
        }
        Some((call, self.global.version))
    }

    fn look_again_soon(&mut self, id: CallId) {
        let at = self.now + FIRST_DELAY;
        self.edit(id, |call| call.sending.retry_at = Some(at));
    }

    /// Leaves a call as it is, for the worker to try later.
    pub fn postpone(&mut self, id: CallId) {
        let now = self.now;
        if self.call(id).is_some_and(|call| {
            call.sending.retry_at.is_some()
                && call.sending.lease_until.is_none_or(|lease| lease <= now)
        }) {
            self.edit(id, |call| call.back_off(now));
        }
    }

    pub fn start(&mut self, check: Recheck, signers: &dyn Signers) -> Start {
        let approved = |call: &&Arc<Call>| {
            call.state == State::Approved
                && call
                    .hold
                    .as_ref()
                    .is_some_and(|hold| hold.digest == check.digest)
        };
        let Some(call) = self.call(check.id).filter(approved).cloned() else {
            return Start::Done;
        };
        let Some(hold) = &call.hold else {
            return Start::Done;
        };
        let tags = Tags::new(
            &self.tagger,
            call.tags.request,
            &check.today,
            &check.verdict,
        );
        match self.wait_for_subject(&check.today, tags.subject, check.facts_version) {
            Some(Admission::Stale) => return Start::Again,
            None if !self.global.is_frozen(&call.inputs)
                && !self.global.is_frozen(&check.today) => {}
            _ => {
                self.look_again_soon(call.id);
                return Start::Done;
            }
        }
        if !self.is_counted(&check.verdict.limits) {
            return Start::Again;
        }

        let required = required_today(hold, &check.verdict);
        if let Some((causes, code)) = self.objection(&call, &check, &required) {
            self.advance(
                call.id,
                State::Denied,
                EventNote::gateway(check.details),
                |call| {
                    (call.verdict.causes, call.verdict.code) = (causes, Some(code));
                    call.verdict.policy = check.verdict.policy;
                },
            );
            return Start::Done;
        }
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
            let was = hold
                .requirements
                .iter()
                .find(|old| old.rule == unmet.rule)
                .map(|old| Value::Text(format!("{old}, signed")));
            let now = Value::Text(format!("{unmet}, not met"));
            changes.push(Change {
                what: format!("requirements.{}", unmet.rule),
                was: was.unwrap_or_default(),
                now,
            });
        }
        if changes.is_empty() {
            let now = self.now;
            self.advance(
                call.id,
                State::Executing,
                EventNote::gateway(check.details),
                |call| {
                    call.adopt(&check.policy, &check.verdict, tags);
                    call.begin_first_send(&check.terms, now);
                },
            );
            self.changes.started = Some(call.id);
        } else {
            self.send_back(check, hold.returns, required, changes, tags);
        }
        Start::Done
    }

    /// What denies the call now, if anything.
    fn objection(
        &self,
        call: &Call,
        check: &Recheck,
        required: &[Requirement],
    ) -> Option<(Vec<Arc<Cause>>, Code)> {
        if !call.approval_is_intact() {
            return Some((
                vec![Cause::denial(
                    "integrity",
                    "Its approval does not match the stored call.",
                    None,
                )],
                Code::Denied,
            ));
        }
        if check.verdict.effect == Effect::Deny {
            return Some((check.verdict.causes.clone(), check.verdict.code));
        }
        let hard = check
            .verdict
            .limits
            .iter()
            .filter(|(limit, _)| limit.cause.effect == Effect::Deny);
        let exceeded: Vec<_> = hard
            .filter_map(|(limit, share)| self.check_limit(limit, share, check.today.amount).1)
            .collect();
        if !exceeded.is_empty() {
            return Some((exceeded, Code::LimitExceeded));
        }
        beyond_authority(required, &check.today).map(|cause| (vec![cause], Code::Denied))
    }

    fn send_back(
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
        details.push((
            "changed",
            Redactor::basic(&Secrets::default()).clean(&changed),
        ));
        let (now, expires) = (self.now, returns >= MAX_RETURNS);
        self.advance(
            id,
            if expires {
                State::Expired
            } else {
                State::PendingApproval
            },
            EventNote::gateway(details),
            |call| {
                if !expires {
                    call.adopt(&check.policy, &verdict, tags);
                    (call.inputs, call.url) = (check.today, check.terms.url);
                    let held_today: Vec<_> = verdict
                        .causes
                        .into_iter()
                        .filter(|cause| cause.effect == Effect::Hold)
                        .collect();
                    call.verdict
                        .causes
                        .retain(|old| held_today.iter().all(|cause| cause.name != old.name));
                    call.verdict.causes.extend(held_today);
                    call.put_on_hold(required, check.salt, now);
                }
                if let Some(hold) = &mut call.hold {
                    (hold.returns, hold.changes) = (returns + 1, changes);
                }
            },
        );
    }

    /// Marks an unknown call as being sent again, if that is safe. `terms` are today's.
    pub fn resend(&mut self, id: CallId, terms: &SendTerms) {
        let Some((call, _)) = self
            .ready(id)
            .filter(|(call, _)| call.state == State::OutcomeUnknown)
        else {
            return;
        };
        let (sending, now) = (&call.sending, self.now);
        let still_kept = sending
            .first_at
            .zip(terms.resend_for)
            .is_some_and(|(first, safe)| now < first + safe);
        let same = terms.url == call.url && terms.credential == sending.credential && still_kept;
        if !same
            || sending.resend_until.is_none_or(|until| now >= until)
            || !call.approval_is_intact()
        {
            return self.postpone(id);
        }
        self.edit(id, |call| {
            call.begin_attempt(terms, now);
            call.sending.resends += 1;
            // If this replica dies, another carries on from there.
            call.sending.retry_at = call.sending.lease_until;
        });
        self.note(id, "resent", EventNote::gateway(Vec::new()));
        self.changes.started = Some(id);
    }
}

/// What people were asked for, and what today's policy adds. A looser policy takes nothing away.
pub fn required_today(hold: &Hold, verdict: &RuleVerdict) -> Vec<Requirement> {
    let mut required: Vec<_> = hold
        .requirements
        .iter()
        .map(|requirement| verdict.narrow(requirement))
        .collect();
    for today in requirements(&verdict.causes, verdict) {
        let implies = |strict: &Requirement, loose: &Requirement| {
            strict.rule == loose.rule
                && strict.quorum >= loose.quorum
                && strict.passkey >= loose.passkey
                && strict.roles.iter().all(|role| loose.roles.contains(role))
        };
        // A rule that now names other roles altogether has moved to another team.
        let moved = |old: &Requirement| {
            old.rule == today.rule && !old.roles.iter().any(|role| today.roles.contains(role))
        };
        required.retain(|old| !implies(&today, old) && !moved(old));
        if !required.iter().any(|old| implies(old, &today)) {
            required.push(today);
        }
    }
    required
}

impl Call {
    /// A held call's digest still covers it, and someone signed that digest.
    fn approval_is_intact(&self) -> bool {
        self.hold.as_ref().is_none_or(|hold| {
            hold.digest == self.digest(hold)
                && hold
                    .signatures
                    .iter()
                    .any(|signature| signature.digest == hold.digest)
        })
    }

    /// Takes on today's limits and tags. Shares in limits that this policy lacks are kept, for replicas that have them.
    fn adopt(&mut self, policy: &Policy, verdict: &RuleVerdict, tags: Tags) {
        self.uses
            .retain(|share| policy.limits.iter().all(|limit| limit.meter != share.meter));
        self.uses.extend(distinct_shares(&verdict.limits));
        self.tags = tags;
        self.verdict.policy.clone_from(&verdict.policy);
        self.verdict.answers = verdict.answers.clone();
    }

    pub(super) fn begin_first_send(&mut self, terms: &SendTerms, now: Time) {
        self.begin_attempt(terms, now);
        self.sending.credential = terms.credential;
        self.sending.first_at = Some(now);
        self.sending.resend_until = terms.resend_for.map(|safe| now + safe);
    }

    fn begin_attempt(&mut self, terms: &SendTerms, now: Time) {
        let sending = &mut self.sending;
        sending.attempt = terms.attempt;
        sending.sent = sending.sent.filter(|sent| *sent);
        (sending.started_at, sending.lease_until) = (Some(now), Some(now + terms.lease));
    }

    /// Sets when the worker tries next. An unknown call is left alone once a resend is no longer safe.
    pub(super) fn back_off(&mut self, now: Time) {
        let unknown = self.state == State::OutcomeUnknown;
        let longest = if unknown {
            LONGEST_RESEND_DELAY
        } else {
            LONGEST_START_DELAY
        };
        let sending = &mut self.sending;
        let at = now + (FIRST_DELAY * (1 << sending.delays.min(16))).min(longest);
        sending.delays = sending.delays.saturating_add(1);
        sending.lease_until = None;
        sending.retry_at =
            (!unknown || sending.resend_until.is_some_and(|until| at < until)).then_some(at);
    }
}
