//! A call, and everything that is known about it. Pure: time and randomness are passed in.

mod abridge;
mod callbacks;
mod event;
mod hold;
mod id;
mod ids;
mod inputs;
mod notice;
mod offer;
mod outcome_words;
mod refusal;
mod repeat;
mod request;
mod requirement;
mod signature;
mod state;
mod tag;
mod tags;
mod tally;
mod turn;
mod verdict;

use std::sync::Arc;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

pub use callbacks::{Callbacks, MAX_CALLBACKS};
pub use event::{CallEvent, Capacity, Event, who};
pub use hold::{DEFAULT_EXPIRY, Hold};
pub use id::CallId;
pub use ids::Ids;
pub use inputs::{Bearer, Change, DocumentKey, Found, Inputs, ItemReading, Reading, UNKNOWN_TOOL};
pub use notice::{Notice, ProviderStatus};
pub use offer::{CannotSign, Offer, waits_for};
pub use refusal::{Code, Refusal};
pub use repeat::{Fate, REPEAT, Repeated};
pub use request::Request;
pub use requirement::{Escalation, Requirement};
pub use signature::{Approvers, Delegation, Signature, Signers, Via};
pub use state::{Effect, IllegalMove, Settlement, State};
pub use tag::{Tag, Tagger, sha256};
pub use tags::Tags;
pub use tally::Progress;
pub use turn::Turn;
pub use verdict::{Cause, Observed, Shadow, Standing, StoredVerdict, answer, reasons};

use crate::domain::{
    calendar::Period,
    compact,
    money::{Amount, Money},
    time::Time,
};

/// One request of an agent that policy has judged, and all that has happened to it since.
///
/// The store seals this whole, so its plain columns are only an index and decide nothing. The numbers and the serialised
/// names of these fields, and of every type in them, are on disk: see [`compact`].
#[derive(Clone, Debug, Serialize, Deserialize, Encode, Decode)]
pub struct Call {
    #[n(0)]
    pub id: CallId,
    /// Its place in the order of arrival.
    #[n(1)]
    pub number: i64,
    /// Private, so that it changes only through [`Call::move_to`].
    #[n(2)]
    state: State,
    #[cbor(n(3), with = "compact::shared")]
    pub inputs: Arc<Inputs>,
    /// The upstream's base URL when the call was judged.
    #[n(4)]
    pub url: String,
    #[cbor(n(5), with = "compact::digits")]
    pub request_sha256: String,
    /// The size of its stored request, if that is large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(19)]
    pub request_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cbor(n(6), with = "compact::optional_digits", skip_if = "Option::is_none")]
    pub upstream_key: Option<String>,
    #[n(7)]
    pub tags: Tags,
    #[serde(rename = "judgement")]
    #[n(8)]
    pub verdict: StoredVerdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cbor(n(18), with = "compact::json", skip_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[n(9)]
    pub sending: Sending,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[n(10)]
    pub uses: Vec<LimitUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(15)]
    pub settlement: Option<Settlement>,
    /// What the provider's reply says has really moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(17)]
    pub paid: Option<Money>,
    /// It asked for "all that remains", and was judged by the most that this could be. The provider has yet to say `paid`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(20), skip_if = "compact::is_false")]
    pub awaits_paid: bool,
    /// What came back, if a reversal was of less than the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(21)]
    pub reversed_part: Option<Money>,
    /// The provider's id for what the call made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(16)]
    pub provider_id: Option<String>,
    /// The payment was disputed after this call gave money back on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(22), skip_if = "compact::is_false")]
    pub disputed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[n(11)]
    pub history: Vec<Event>,
    /// How many records name this call. Each carries its own number, so a gap in a receipt shows.
    #[n(12)]
    pub steps: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(14)]
    pub ended_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(23)]
    pub renews: Option<CallId>,
    /// When the agent made the request, if that may have been before the first event: in a renewal, or after a jump of the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(24)]
    pub first_asked_at: Option<Time>,
    /// Who owned its agent when the calls that it renews were made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(25), skip_if = "Vec::is_empty")]
    pub former_owners: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(26)]
    pub renewed_as: Option<CallId>,
    /// The latest held calls that repeat this one. They are kept only for Slack's messages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(27), skip_if = "Vec::is_empty")]
    pub held_repeats: Vec<CallId>,
    #[serde(default, skip_serializing_if = "Callbacks::is_empty")]
    #[cbor(n(28), with = "compact::json", skip_if = "Callbacks::is_empty")]
    pub callbacks: Callbacks,
    #[n(13)]
    pub erased: Erased,
    /// Stands for its customer, or else its subject, after an erasure on request. A limit that changes counts it by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(29)]
    pub erased_party: Option<Tag>,
}

/// The call's share in one limit. It carries all that is needed to give the share back,
/// so counts stay right after the limit has left the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct LimitUse {
    /// The limit's definition.
    #[n(0)]
    pub meter: Tag,
    /// The definition and this call's values of `per`.
    #[n(1)]
    pub counter: Tag,
    #[n(2)]
    pub counts_waiting: bool,
    #[n(3)]
    pub window_ms: i64,
    /// Set for a calendar window: the call counts until the end of the period in which it was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(4), with = "compact::json", skip_if = "Option::is_none")]
    pub period: Option<Period>,
    /// The call's amount as this definition reads it, where that outweighs the one that it was judged by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(5)]
    pub at_least: Option<Amount>,
}

impl LimitUse {
    /// What a call of this amount counts for.
    pub fn weight(&self, amount: Option<Amount>) -> Option<Amount> {
        let larger = self.at_least.filter(|least| least.outweighs(amount));
        larger.or(amount)
    }
}

/// How far the sending of a call has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Sending {
    /// Names the latest clearance, so that a late reply can be told from the current one.
    #[n(0)]
    pub attempt: u64,
    /// How many attempts came after the outcome was already unknown.
    #[n(1)]
    pub resends: u32,
    /// When the send that may have to be repeated started.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(5)]
    pub first_at: Option<Time>,
    /// When the latest attempt started.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(6)]
    pub started_at: Option<Time>,
    /// Until then a send may be under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(11)]
    pub lease_until: Option<Time>,
    /// When the worker tries next, and how often it has been put off.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(12)]
    pub retry_at: Option<Time>,
    #[n(2)]
    pub delays: u32,
    /// Why it was last put off, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(13)]
    pub put_off_because: Option<String>,
    /// Until then the upstream is sure to remember the idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(7)]
    pub resend_until: Option<Time>,
    /// The secret of the first send: under another, the key may belong to another account.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(8)]
    pub credential: Option<Tag>,
    /// The store's version when the call last stopped being in flight.
    #[serde(rename = "settled_version", skip_serializing_if = "Option::is_none")]
    #[n(9)]
    pub landed_version: Option<i64>,
    /// `None` when the gateway cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(4)]
    pub sent: Option<bool>,
    /// The status of the stored reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(10)]
    pub status: Option<u16>,
    /// The stored reply says, in the provider's own way, what a 429 says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(14), skip_if = "compact::is_false")]
    pub was_throttled: bool,
    /// A person, not the upstream, gave the outcome.
    #[n(3)]
    pub resolved: bool,
    /// Other calls on its subject wait in the queue until this one is no longer in flight.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(15), skip_if = "compact::is_false")]
    pub is_waited_for: bool,
}

/// How much of an ended call retention has erased. Each level includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode,
)]
#[serde(rename_all = "snake_case")]
#[cbor(index_only)]
pub enum Erased {
    #[n(0)]
    Nothing,
    #[n(1)]
    Request,
    #[n(2)]
    Details,
}

/// What is known of a call when it arrives.
pub struct CallStart {
    pub id: CallId,
    pub number: i64,
    pub inputs: Arc<Inputs>,
    pub url: String,
    pub request_sha256: String,
    pub upstream_key: Option<String>,
    pub tags: Tags,
    pub verdict: StoredVerdict,
}

impl Call {
    /// A call in the first state that its verdict gives it.
    pub fn new(start: CallStart) -> Self {
        let state = match start.verdict.effect {
            Effect::Allow => State::Executing,
            Effect::Hold => State::PendingApproval,
            Effect::Deny => State::Denied,
        };
        Self {
            id: start.id,
            number: start.number,
            state,
            inputs: start.inputs,
            url: start.url,
            request_sha256: start.request_sha256,
            request_bytes: None,
            upstream_key: start.upstream_key,
            tags: start.tags,
            verdict: start.verdict,
            hold: None,
            sending: Sending {
                sent: Some(false),
                ..Sending::default()
            },
            uses: Vec::new(),
            settlement: None,
            paid: None,
            awaits_paid: false,
            reversed_part: None,
            provider_id: None,
            disputed: false,
            history: Vec::new(),
            steps: 0,
            ended_at: None,
            renews: None,
            first_asked_at: None,
            former_owners: Vec::new(),
            renewed_as: None,
            held_repeats: Vec::new(),
            callbacks: Callbacks::default(),
            erased: Erased::Nothing,
            erased_party: None,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Changes the state, if the table of moves allows it.
    pub fn move_to(&mut self, next: State) -> Result<(), IllegalMove> {
        if !self.state.may_become(next) {
            return Err(IllegalMove {
                call: self.id,
                from: self.state,
                to: next,
            });
        }
        self.state = next;
        Ok(())
    }

    /// What was paid, where the provider has said, and else what was judged.
    pub fn amount(&self) -> Option<Amount> {
        self.paid.map(Amount::Exact).or(self.inputs.amount)
    }

    /// What limits count: the larger of what was judged and what was paid.
    pub fn counted_amount(&self) -> Option<Amount> {
        if let Some(judged) = self.inputs.amount.and_then(Amount::exact)
            && self
                .paid
                .is_none_or(|paid| paid.currency != judged.currency || paid.minor < judged.minor)
        {
            return self.inputs.amount;
        }
        self.amount()
    }

    /// When the agent made the request, by the store's clock.
    pub fn asked_at(&self) -> Time {
        let arrived = self.history.first().map(|event| event.time);
        self.first_asked_at
            .or(arrived)
            .unwrap_or(self.inputs.created_at)
    }

    /// Whether the provider paid it after a person had said that it failed.
    pub fn raised_alarm(&self) -> bool {
        let mut events = self.history.iter();
        events.any(|event| event.event == CallEvent::Alarm)
    }

    /// A call that was neither held nor sent, or got a 429, leaves its key free for a retry.
    pub fn uses_up_key(&self) -> bool {
        let never_ran = self.sending.sent == Some(false)
            || self.sending.status == Some(429)
            || self.sending.was_throttled;
        self.hold.is_some() || self.state.is_open() || (!never_ran && !self.inputs.read)
    }

    /// Whether no reply has said what became of it, although a person may have.
    pub fn is_in_doubt(&self) -> bool {
        self.state == State::OutcomeUnknown || self.sending.resolved
    }

    /// The provider's id. When that never came, the key that was sent is all that the provider knows it by.
    pub fn name_at_provider(&self) -> Option<&str> {
        match &self.provider_id {
            Some(id) => Some(id),
            None if self.is_in_doubt() => self.upstream_key.as_deref(),
            None => None,
        }
    }

    /// A read that is stored only because a limit counts it.
    pub fn is_plain_read(&self) -> bool {
        self.inputs.read && self.hold.is_none() && self.renews.is_none()
    }

    /// What the agent is told: the reason for a rejection, or else those of the deciding rules.
    pub fn reasons(&self) -> Vec<String> {
        if let Some(rejection) = &self.verdict.rejection {
            return vec![rejection.clone()];
        }
        let mut reasons = reasons(&self.verdict.causes);
        if let Some(earlier) = self.earlier_rejection() {
            reasons.push(format!("That rejection's reason: {earlier}"));
        }
        reasons
    }

    /// The names of the rules and limits that decided.
    pub fn rules(&self) -> Vec<String> {
        self.verdict
            .causes
            .iter()
            .map(|cause| cause.name.clone())
            .collect()
    }

    /// The customer's text for where the call stands now.
    pub fn answer(&self) -> Option<String> {
        self.answer_in(self.state)
    }

    /// The customer's text if the call were in `state`.
    pub fn answer_in(&self, state: State) -> Option<String> {
        let verdict = &self.verdict;
        if state == State::Denied && verdict.code == Some(Code::Duplicate) {
            return self.answer_to_duplicate();
        }
        let template = answer(&verdict.causes, &verdict.answers, state, self.settlement)?;
        // The customer must not be told a figure that may be too high.
        if self.awaits_paid && template.contains("{amount}") {
            return None;
        }
        let amount = self.reversed_part.map(Amount::Exact).or(self.amount());
        Some(self.inputs.render_answer(template, self.id, amount))
    }

    /// The customer is asking after the original, so the text says where that stands. It is never the `denied` one.
    fn answer_to_duplicate(&self) -> Option<String> {
        let verdict = &self.verdict;
        let fate = self.told_fate().unwrap_or(Fate::Paid);
        let key = fate.answer_key()?;
        let own = verdict
            .causes
            .iter()
            .find_map(|cause| cause.answer.as_ref());
        let template = own.or(verdict.answers.get(key))?;
        let amount = match verdict.repeated {
            Some(repeated) => repeated.amount,
            None => self.inputs.amount,
        };
        if amount.is_none() && template.contains("{amount}") {
            return None;
        }
        Some(self.inputs.render_answer(template, self.id, amount))
    }

    /// When it escalates or expires, or its send is given up on.
    pub fn deadline(&self) -> Option<Time> {
        let hold = self.hold.as_ref();
        match self.state {
            State::PendingApproval => hold.map(Hold::next_change),
            State::Approved => hold.map(Hold::start_by),
            State::Executing => self.sending.lease_until,
            _ => None,
        }
    }

    /// When the worker may send it, or send it again. While there is such a time, the call is in the queue.
    pub fn ready_at(&self) -> Option<Time> {
        match self.state {
            State::Approved | State::OutcomeUnknown => self.sending.retry_at,
            _ => None,
        }
    }

    /// How many bytes it and its request have beyond those of a usual call.
    pub fn large_bytes(&self) -> usize {
        self.inputs.large_bytes() + self.request_bytes.unwrap_or(0)
    }
}
