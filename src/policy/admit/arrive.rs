//! Judges a new call: key, join, freeze, subject, rules, repeats, limits.

use std::{sync::Arc, time::Duration};

use super::{
    Actor, ReadSet, SendTerms, WorkingSet, limits::distinct_shares, working_set::EventNote,
};
use crate::{
    domain::{
        audit::Details,
        call::{
            Call, CallId, Cause, Code, Effect, Erased, Hold, Inputs, Request, Requirement, Sending,
            Standing, State, StoredVerdict, Tag, Tagger, Tags,
        },
        time::Time,
    },
    policy::{Policy, RuleVerdict},
};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(3600);

/// How a retry is recognised.
#[derive(Clone, Copy)]
pub struct RetryTags {
    /// Equal for identical requests.
    pub request: Tag,
    pub key: Option<Tag>,
    /// False where repeats are allowed and a key is given: a new key is then a new call.
    pub joins: bool,
}

pub struct Arrival {
    pub id: CallId,
    pub salt: [u8; 16],
    pub retry_tags: RetryTags,
    pub inputs: Arc<Inputs>,
    pub request: Arc<Request>,
    pub upstream_key: Option<String>,
    pub policy: Arc<Policy>,
    pub verdict: RuleVerdict,
    /// The store's version before the facts were read, if there are any.
    pub facts_version: Option<i64>,
    pub terms: SendTerms,
    pub open_holds: u32,
    pub details: Details,
    pub renewal: Option<Renewal>,
}

#[derive(Clone)]
pub struct Renewal {
    pub of: CallId,
    pub by: Actor,
}

pub enum Admission {
    /// The call was recorded as denied, held or started.
    Made(Arc<Call>),
    /// It is a retry of this call, or has joined it.
    Known(Arc<Call>),
    /// Its key belongs to this call, which is another request.
    Conflict(CallId),
    /// This call on the same subject is in flight.
    Busy(Arc<Call>),
    /// A write on the subject ended after the facts were read.
    Stale,
    /// A limit is still being filled from stored calls.
    Counting,
    TooManyHolds,
    NotRenewable,
}

/// What can be said before any fact is read.
pub enum Precheck {
    Retry(Admission),
    Frozen,
    Proceed { version: i64 },
}

impl RetryTags {
    pub fn new(
        tagger: &Tagger,
        inputs: &Inputs,
        request: &Request,
        key: Option<&str>,
        repeats_allowed: bool,
    ) -> Self {
        let texts = Self::texts(inputs, request);
        Self {
            request: tagger.tag("request", texts),
            key: key.map(|key| tagger.tag("key", [inputs.agent.as_str(), key])),
            joins: !(repeats_allowed && key.is_some()),
        }
    }

    /// Two requests are identical when these are.
    pub fn texts<'a>(inputs: &'a Inputs, request: &'a Request) -> [&'a str; 7] {
        let user = inputs
            .user
            .get("sub")
            .and_then(|sub| sub.as_id())
            .unwrap_or_default();
        let account = inputs.account.as_deref().unwrap_or_default();
        [
            &inputs.agent,
            &inputs.tool,
            &request.method,
            &request.target,
            &request.body,
            account,
            user,
        ]
    }

    pub fn read_set(&self) -> ReadSet {
        ReadSet {
            key: self.key,
            request: Some(self.request),
            ..ReadSet::default()
        }
    }
}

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

    pub(super) fn new(
        tagger: &Tagger,
        request: Tag,
        inputs: &Inputs,
        verdict: &RuleVerdict,
    ) -> Self {
        Self {
            request,
            repeat: verdict.repeat.as_ref().map(|(_, tag)| *tag),
            subject: inputs
                .subject
                .as_ref()
                .map(|text| Self::subject(tagger, text)),
            repeats_on_subject: inputs.subject.is_some()
                && verdict
                    .repeat
                    .as_ref()
                    .is_some_and(|(repeat, _)| repeat.compares_subject()),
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

impl Arrival {
    pub fn read_set(&self, tagger: &Tagger) -> ReadSet {
        let subject = self
            .inputs
            .subject
            .as_ref()
            .map(|text| Tags::subject(tagger, text));
        let repeat = self
            .verdict
            .repeat
            .as_ref()
            .filter(|(repeat, _)| repeat.cause.effect != Effect::Allow);

        ReadSet {
            calls: self.renewal.iter().map(|renewal| renewal.of).collect(),
            key: self.retry_tags.key,
            request: Some(self.retry_tags.request),
            repeat: repeat.map(|(repeat, tag)| (*tag, repeat.window)),
            ..ReadSet::judging(&self.policy, &self.verdict, subject, self.facts_version)
        }
    }
}

/// The verdict once repeats, limits and authority have had their say.
struct FinalVerdict {
    causes: Vec<Arc<Cause>>,
    code: Option<Code>,
    original: Option<CallId>,
    standings: Vec<Standing>,
}

impl WorkingSet {
    pub fn precheck(&mut self, retry_tags: RetryTags, inputs: &Inputs) -> Precheck {
        match self.recognise(retry_tags) {
            Some(admission) => Precheck::Retry(admission),
            None if self.global.is_frozen(inputs) => Precheck::Frozen,
            None => Precheck::Proceed {
                version: self.global.version,
            },
        }
    }

    pub fn arrive(&mut self, arrival: Arrival) -> Admission {
        let renewable = |old: &Arc<Call>| old.state == State::Expired && old.renewed_as.is_none();
        if arrival
            .renewal
            .as_ref()
            .is_some_and(|renewal| !self.call(renewal.of).is_some_and(renewable))
        {
            return Admission::NotRenewable;
        }
        if let Some(admission) = self.recognise(arrival.retry_tags) {
            return admission;
        }
        let tags = Tags::new(
            &self.tagger,
            arrival.retry_tags.request,
            &arrival.inputs,
            &arrival.verdict,
        );
        let final_verdict = if self.global.is_frozen(&arrival.inputs) {
            FinalVerdict {
                causes: vec![Cause::frozen()],
                code: Some(Code::Frozen),
                original: None,
                standings: Vec::new(),
            }
        } else if let Some(wait) =
            self.wait_for_subject(&arrival.inputs, tags.subject, arrival.facts_version)
        {
            return wait;
        } else if !self.is_counted(&arrival.verdict.limits)
            || (arrival.verdict.repeat.is_some() && self.untagged_after(&arrival.policy).is_some())
        {
            return Admission::Counting;
        } else {
            self.rule(&arrival.verdict, &arrival.inputs)
        };
        let effect = final_verdict
            .causes
            .first()
            .map_or(Effect::Deny, |cause| cause.effect);
        if effect == Effect::Hold
            && self
                .global
                .holds
                .get(&arrival.inputs.agent)
                .is_some_and(|holds| *holds >= arrival.open_holds)
        {
            return Admission::TooManyHolds;
        }
        let id = arrival.id;
        self.make(arrival, tags, effect, final_verdict);
        self.call(id)
            .cloned()
            .map_or(Admission::Counting, Admission::Made)
    }

    /// The key, then the join.
    fn recognise(&mut self, retry_tags: RetryTags) -> Option<Admission> {
        let keyed = retry_tags
            .key
            .and_then(|key| self.call(*self.keys.get(&key)?))
            .filter(|call| call.uses_up_key());
        if let Some(call) = keyed {
            let same = call.tags.request == retry_tags.request;
            return Some(if same {
                Admission::Known(call.clone())
            } else {
                Admission::Conflict(call.id)
            });
        }
        let joinable =
            |call: &&Arc<Call>| call.state.is_open() && (!call.inputs.read || call.hold.is_some());
        let open = self
            .tagged(retry_tags.request)
            .find(joinable)
            .filter(|_| retry_tags.joins)?
            .clone();
        self.bind(retry_tags.key, open.id);
        Some(Admission::Known(open))
    }

    fn bind(&mut self, key: Option<Tag>, id: CallId) {
        if let Some(key) = key {
            self.keys.insert(key, id);
            self.changes.keys.insert(key, id);
        }
    }

    /// Writes on one subject run one at a time, each on facts read after the one before it ended.
    pub(super) fn wait_for_subject(
        &self,
        inputs: &Inputs,
        subject: Option<Tag>,
        facts_version: Option<i64>,
    ) -> Option<Admission> {
        let subject = subject.filter(|_| !inputs.read)?;
        let others = || {
            self.tagged(subject)
                .filter(|call| !call.inputs.read && call.inputs.upstream == inputs.upstream)
        };
        if let Some(busy) = others().find(|call| call.state.is_in_flight()) {
            return Some(Admission::Busy(busy.clone()));
        }
        let read_at = facts_version?;
        others()
            .any(|call| {
                call.sending
                    .landed_version
                    .is_some_and(|settled| settled > read_at)
            })
            .then_some(Admission::Stale)
    }

    fn rule(&self, verdict: &RuleVerdict, inputs: &Inputs) -> FinalVerdict {
        let mut final_verdict = FinalVerdict {
            causes: verdict.causes.clone(),
            code: None,
            original: None,
            standings: Vec::new(),
        };
        if verdict.effect == Effect::Deny {
            return FinalVerdict {
                code: Some(verdict.code),
                ..final_verdict
            };
        }
        if let Some((cause, original)) = self.repeated(verdict) {
            final_verdict.original = original;
            if cause.effect == Effect::Deny {
                return FinalVerdict {
                    causes: vec![cause],
                    code: Some(Code::Duplicate),
                    ..final_verdict
                };
            }
            final_verdict.causes.push(cause);
        }
        for (limit, share) in &verdict.limits {
            let (standing, cause) = self.check_limit(limit, share, inputs.amount);
            final_verdict.standings.push(standing);
            final_verdict.causes.extend(cause);
        }
        let strongest = final_verdict.causes.iter().map(|cause| cause.effect).max();
        final_verdict
            .causes
            .retain(|cause| Some(cause.effect) == strongest);
        if strongest == Some(Effect::Deny) {
            final_verdict.code = Some(Code::LimitExceeded);
        } else if let Some(cause) =
            beyond_authority(&requirements(&final_verdict.causes, verdict), inputs)
        {
            (final_verdict.causes, final_verdict.code) = (vec![cause], Some(Code::Denied));
        }
        final_verdict
    }

    fn repeated(&self, verdict: &RuleVerdict) -> Option<(Arc<Cause>, Option<CallId>)> {
        let (repeat, tag) = verdict
            .repeat
            .as_ref()
            .filter(|(repeat, _)| repeat.cause.effect != Effect::Allow)?;
        let is_recent = |ended: Time| ended + repeat.window > self.now;
        if self
            .forgotten_repeat
            .is_some_and(|(earlier, ended)| earlier == *tag && is_recent(ended))
        {
            return Some((repeat.cause.clone(), None));
        }
        let counts =
            |call: &&Arc<Call>| call.may_be_repeated() && call.ended_at.is_none_or(is_recent);
        let original = self
            .tagged(*tag)
            .filter(counts)
            .max_by_key(|call| (call.state == State::Succeeded, call.number))?;
        let fate = match original.state {
            State::Succeeded => "which was paid",
            State::Rejected => "which a person rejected, so it was not paid",
            State::Executing | State::OutcomeUnknown => "which may have been paid",
            _ => "which is still waiting and has not been paid",
        };
        let own = repeat
            .cause
            .reason
            .as_deref()
            .map(|reason| format!("{reason} "))
            .unwrap_or_default();
        let reason = Some(format!("{own}It repeats {}, {fate}.", original.id));
        Some((
            Arc::new(Cause {
                reason,
                ..(*repeat.cause).clone()
            }),
            Some(original.id),
        ))
    }

    fn make(&mut self, arrival: Arrival, tags: Tags, effect: Effect, final_verdict: FinalVerdict) {
        let (id, verdict) = (arrival.id, &arrival.verdict);
        self.mark_missed(&arrival.policy);
        self.global.last_number += 1;
        let mut call = Call {
            id,
            number: self.global.last_number,
            state: State::Denied,
            inputs: arrival.inputs.clone(),
            url: arrival.terms.url.clone(),
            request_sha256: arrival.request.sha256(),
            upstream_key: arrival.upstream_key,
            tags,
            verdict: StoredVerdict {
                effect,
                policy: verdict.policy.clone(),
                causes: final_verdict.causes,
                shadow: verdict.shadow.clone(),
                limits: final_verdict.standings,
                answers: verdict.answers.clone(),
                code: final_verdict.code,
                original: final_verdict.original,
                rejection: None,
            },
            hold: None,
            sending: Sending {
                sent: Some(false),
                ..Sending::default()
            },
            uses: if effect == Effect::Deny {
                Vec::new()
            } else {
                distinct_shares(&verdict.limits)
            },
            settlement: None,
            provider_id: None,
            disputed: false,
            history: Vec::new(),
            steps: 0,
            ended_at: None,
            renews: arrival.renewal.as_ref().map(|renewal| renewal.of),
            renewed_as: None,
            erased: Erased::Nothing,
        };
        match effect {
            Effect::Deny => call.ended_at = Some(self.now),
            Effect::Hold => {
                call.state = State::PendingApproval;
                call.put_on_hold(
                    requirements(&call.verdict.causes, verdict),
                    arrival.salt,
                    self.now,
                );
            }
            Effect::Allow => {
                call.state = State::Executing;
                call.begin_first_send(&arrival.terms, self.now);
                self.changes.started = Some(id);
            }
        }
        if call.uses_up_key() && (!call.inputs.read || call.hold.is_some()) {
            self.bind(arrival.retry_tags.key, id);
        }
        self.changes.requests.push((id, arrival.request));
        let actor = arrival
            .renewal
            .as_ref()
            .map_or(&arrival.inputs.agent, |renewal| &renewal.by.actor);
        self.insert(
            call,
            EventNote {
                actor,
                comment: None,
                details: arrival.details,
            },
        );
        if let Some(Renewal { of, by }) = &arrival.renewal {
            self.edit(*of, |old| old.renewed_as = Some(id));
            self.note(*of, "renewed", by.act());
        }
    }
}

impl Call {
    pub fn may_be_repeated(&self) -> bool {
        // A refund that came back must be possible to make again.
        let stands = self.state == State::Succeeded
            && self.settlement != Some(crate::domain::call::Settlement::Reversed);
        self.state.is_open() || stands || self.state == State::Rejected
    }

    /// Starts a wait for signatures, under a new digest.
    pub(super) fn put_on_hold(
        &mut self,
        requirements: Vec<Requirement>,
        salt: [u8; 16],
        now: Time,
    ) {
        let expiry = self
            .verdict
            .causes
            .iter()
            .filter_map(|cause| cause.expires)
            .min()
            .unwrap_or(DEFAULT_EXPIRY);
        let hold = Hold {
            salt: hex::encode(salt),
            expires_at: now + expiry,
            requirements,
            ..Hold::default()
        };
        self.hold = Some(Hold {
            digest: self.digest(&hold),
            ..hold
        });
    }
}

pub(super) fn requirements(causes: &[Arc<Cause>], verdict: &RuleVerdict) -> Vec<Requirement> {
    causes
        .iter()
        .filter_map(|cause| cause.requirement.as_ref())
        .map(|requirement| verdict.narrow(requirement))
        .collect()
}

/// A hold that no role could satisfy is denied at once.
pub(super) fn beyond_authority(
    requirements: &[Requirement],
    inputs: &Inputs,
) -> Option<Arc<Cause>> {
    let impossible = requirements
        .iter()
        .find(|requirement| requirement.roles.is_empty())?;
    let amount = inputs
        .amount
        .map_or("this".into(), |amount| amount.to_string());
    let note = format!(
        "No role of `{}` has an authority row that covers the amount.",
        impossible.rule
    );
    Some(Cause::denial(
        "authority",
        format!("Nobody has the authority to approve {amount}."),
        Some(note),
    ))
}
