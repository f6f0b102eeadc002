//! Starts an approved call, after holding it against today's facts and policy.

use std::sync::Arc;

use super::{
    CountNeeded, Next, ReadSet, SendTerms, Started, WorkingSet,
    changes::EventNote,
    final_verdict::{FinalVerdict, beyond_authority},
    repeats::Seeker,
    required::required_today,
    sending::Blocker,
};
use crate::{
    domain::{
        audit::Details,
        call::{
            Approvers, Call, Cause, Change, Code, Effect, Hold, Inputs, LimitUse, Requirement,
            Signers, Standing, State, StoredVerdict, Tagger, Tags,
        },
        wire::Value,
    },
    policy::{Policy, RuleVerdict},
};

/// The third return to `pending_approval` expires the call instead.
const MAX_RETURNS: u32 = 2;

/// An approved call, as today's facts and policy see it.
pub struct Recheck {
    /// The call as it was when this check began.
    pub call: Arc<Call>,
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
    /// The facts were not current. Check again.
    CheckAgain,
    /// Stored calls that bear on it are still being counted or tagged.
    Counting(Arc<CountNeeded>),
}

impl Recheck {
    pub fn read_set(&self, tagger: &Tagger) -> ReadSet {
        let subjects = Tags::subjects_of(tagger, &self.today);
        ReadSet {
            calls: vec![self.call.id],
            repeats: self.seeker().lookup(tagger),
            large_bytes: self.call.large_bytes() + self.today.large_bytes(),
            agent: self.call.inputs.agent.clone(),
            ..ReadSet::judging(&self.policy, &self.verdict, subjects, self.facts_version)
        }
    }

    fn seeker(&self) -> Seeker<'_> {
        Seeker {
            policy: &self.policy,
            verdict: &self.verdict,
            inputs: &self.today,
            request: self.call.tags.request,
            earlier_self: Some(&self.call),
        }
    }
}

impl WorkingSet {
    pub fn start(&mut self, check: Recheck, signers: &dyn Signers) -> Next<Started, NotStarted> {
        const DONE: Next<Started, NotStarted> = Next::Stop(NotStarted::Done);
        let Some(call) = self.call(check.call.id).cloned() else {
            return DONE;
        };
        let (Some(hold), Some(checked)) = (&call.hold, &check.call.hold) else {
            return DONE;
        };
        if call.state() != State::Approved || hold.digest != checked.digest {
            return DONE;
        }

        match self.blocker(&check.today, check.facts_version) {
            Some(Blocker::StaleFacts) => return Next::Stop(NotStarted::CheckAgain),
            Some(Blocker::InFlight(other)) => {
                self.park_behind(call.id, &other);
                return DONE;
            }
            None => {}
        }
        if self.is_frozen(&call.inputs) || self.is_frozen(&check.today) {
            self.park_for_freeze(call.id);
            return DONE;
        }
        if !self.can_judge(&check.policy, &check.verdict, &check.today) {
            let needed = CountNeeded::new(check.policy, check.verdict, check.today);
            return Next::Stop(NotStarted::Counting(needed));
        }
        let verdict = self.final_verdict(&check.seeker());
        let required = required_today(hold, &check.verdict, &verdict.causes);
        if verdict.effect() == Effect::Deny {
            self.deny_approved(check, verdict);
            return DONE;
        }
        if let Some(denial) = denial_of_approval(&call, &required, &check.today) {
            self.deny_approved(check, denial);
            return DONE;
        }
        let approvers = self.approvers(signers);
        let counted = counted_signers(&call, approvers);
        let mut changes = changes_since_approval(&call, hold, &check, &required, approvers);
        changes.extend(news_of_repeat(&call, &verdict));
        changes.extend(news_of_limits(&call, &verdict));
        if !changes.is_empty() {
            self.return_for_approval(check, verdict, required, changes);
            return DONE;
        }

        let tags = self.tags_today(&check);
        let shares = self.shares(&check.verdict.limits);
        let mut note = EventNote::gateway(check.details);
        note.capacity.config = Some(signers.config_hash().into());
        note.capacity.requirements = required;
        let started = self.begin_approved(call.id, &check.terms, note, |call| {
            adopt(call, &check.policy, &check.verdict, shares);
            call.tags.add(&tags);
            if let Some(hold) = &mut call.hold {
                hold.counted = counted;
            }
        });
        started.map_or(DONE, Next::Send)
    }

    /// What rules, repeats and limits would say if the call were to be sent now, with each limit's use. It changes
    /// nothing. `None` while stored calls are still being counted.
    pub fn preview(&self, check: &Recheck) -> Option<(Vec<Arc<Cause>>, Vec<Standing>)> {
        if !self.can_judge(&check.policy, &check.verdict, &check.today) {
            return None;
        }
        let verdict = self.final_verdict(&check.seeker());
        Some((verdict.causes, verdict.standings))
    }

    fn tags_today(&self, check: &Recheck) -> Tags {
        let fingerprints = check.verdict.fingerprints();
        Tags::new(
            &self.tagger,
            check.call.tags.request,
            &check.today,
            fingerprints,
        )
    }

    fn deny_approved(&mut self, check: Recheck, denial: FinalVerdict) {
        let note = EventNote::gateway(check.details);
        self.advance(check.call.id, State::Denied, note, |call| {
            denial.name_original(call);
            call.verdict.causes = denial.causes;
            call.verdict.code = denial.code;
            call.verdict.policy = check.verdict.policy;
            if !denial.standings.is_empty() {
                call.verdict.limits = denial.standings;
            }
        });
    }

    fn return_for_approval(
        &mut self,
        check: Recheck,
        verdict: FinalVerdict,
        required: Vec<Requirement>,
        changes: Vec<Change>,
    ) {
        let id = check.call.id;
        let returns = check.call.hold.as_ref().map_or(0, |hold| hold.returns);
        let mut tags = self.tags_today(&check);
        let mut details = check.details;
        // Only the names: the values may be ones that policy redacts.
        let changed: Vec<_> = changes.iter().map(|change| &change.what).collect();
        details.push(("changed", self.redactor().clean(&changed)));

        // It takes today's inputs, which other replicas' files have yet to count.
        self.mark_missed(&check.policy, check.call.number);
        let shares = self.shares(&check.verdict.limits);
        if let Some(original) = &verdict.original {
            self.follow_original(id, original.id);
        }
        let now = self.now;
        let next = if returns >= MAX_RETURNS {
            State::Expired
        } else {
            State::PendingApproval
        };
        self.advance(id, next, EventNote::gateway(details), |call| {
            if next == State::PendingApproval {
                adopt(call, &check.policy, &check.verdict, shares);
                // With another amount it is another payment, and a new call for the old amount does not repeat it.
                if call.inputs.amount != check.today.amount {
                    call.tags.clear_fingerprints();
                }
                tags.add(&call.tags);
                call.tags = tags;
                call.inputs = check.today;
                call.url = check.terms.url;
                verdict.name_original(call);
                add_causes(&mut call.verdict, verdict);
                call.put_on_hold(required, check.salt, now);
            }
            if let Some(hold) = &mut call.hold {
                hold.returns = returns + 1;
                hold.changes = changes;
            }
        });
    }
}

/// The denial for an approval that was altered, or that nobody has the authority for any more.
fn denial_of_approval(
    call: &Call,
    required: &[Requirement],
    today: &Inputs,
) -> Option<FinalVerdict> {
    let cause = if call.approval_is_intact() {
        beyond_authority(required, today)?
    } else {
        Cause::denial(
            "integrity",
            "Its approval does not match the stored call.",
            None,
        )
    };
    Some(FinalVerdict::denial(vec![cause], Code::Denied))
}

/// People must know which call they repeat, and what has become of it.
fn news_of_repeat(call: &Call, verdict: &FinalVerdict) -> Option<Change> {
    let original = verdict.original.as_ref()?;
    let told = call.verdict.original.zip(call.told_fate());
    if told == Some((original.id, original.fate())) {
        return None;
    }
    Some(Change::of_repeat(told, original))
}

/// People must know of each limit that the call goes above, even if their roles would have been enough for it.
fn news_of_limits(call: &Call, verdict: &FinalVerdict) -> Vec<Change> {
    let told = &call.verdict.limits;
    let has_gone = |old: &&Standing| verdict.standings.iter().all(|today| today.name != old.name);
    // A limit that they were told of, and whose name has gone, may be one of those with new names.
    let stops = |standing: &&Standing| standing.exceeded && !standing.shadow;
    let mut renamed = told.iter().filter(stops).filter(has_gone);
    let mut news = Vec::new();
    for today in verdict.standings.iter().filter(stops) {
        let before = told.iter().find(|old| old.name == today.name);
        if before
            .or_else(|| renamed.next())
            .is_none_or(|old| !stops(&old))
        {
            news.push(&today.name);
        }
    }
    let change = |name| Change {
        what: format!("limits.{name}"),
        was: "not exceeded".into(),
        now: "exceeded".into(),
    };
    news.iter().map(change).collect()
}

/// Adds today's reasons for a hold to those that the call had.
fn add_causes(stored: &mut StoredVerdict, today: FinalVerdict) {
    let mut held_today = today.causes;
    held_today.retain(|cause| cause.effect == Effect::Hold);
    stored
        .causes
        .retain(|old| held_today.iter().all(|cause| cause.name != old.name));
    stored.causes.extend(held_today);
    stored.limits = today.standings;
}

/// Each way in which the call is no longer what people approved, or no longer has the signatures that it needs.
fn changes_since_approval(
    call: &Call,
    hold: &Hold,
    check: &Recheck,
    required: &[Requirement],
    approvers: Approvers<'_>,
) -> Vec<Change> {
    let mut changes = call.inputs.changes(&check.today);
    if call.url != check.terms.url {
        changes.push(Change {
            what: "url".into(),
            was: call.url.as_str().into(),
            now: check.terms.url.as_str().into(),
        });
    }
    let progress = call.tally(required, &hold.signatures, approvers);
    for unmet in progress.iter().filter(|one| one.is_open()) {
        let unmet = unmet.requirement;
        let is_its_own = |old: &&Requirement| old.rule == unmet.rule && old.stage == unmet.stage;
        let before = hold.requirements.iter().find(is_its_own);
        changes.push(Change {
            what: format!("requirements.{}", unmet.rule),
            was: before.map_or(Value::Null, |old| Value::Text(format!("{old}, signed"))),
            now: Value::Text(format!("{unmet}, not met")),
        });
    }
    changes
}

/// For each of the hold's requirements, the people whose signatures count.
fn counted_signers(call: &Call, approvers: Approvers<'_>) -> Vec<Vec<String>> {
    let mut counted = Vec::new();
    for progress in call.progress(approvers) {
        counted.push(
            progress
                .signatures
                .iter()
                .map(|given| given.person.clone())
                .collect(),
        );
    }
    counted
}

/// Gives a call today's limits. Shares in limits that this policy lacks are kept, for replicas that have them.
fn adopt(call: &mut Call, policy: &Policy, verdict: &RuleVerdict, shares: Vec<LimitUse>) {
    let meters = policy.limits.iter().map(|limit| limit.meter);
    let replaced: Vec<_> = meters
        .chain(shares.iter().map(|share| share.meter))
        .collect();
    call.uses.retain(|share| !replaced.contains(&share.meter));
    call.uses.extend(shares);
    call.verdict.policy.clone_from(&verdict.policy);
    call.verdict.answers = verdict.answers.clone();
}
