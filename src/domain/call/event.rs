//! What can happen to a call. Its history, its records and its notifications all use these.

use std::fmt;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode::Write};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Requirement, Settlement, State, Via};
use crate::domain::{compact, time::Time};

/// One entry of a call's history.
#[derive(Clone, Debug, Serialize, Deserialize, Encode, Decode, schemars::JsonSchema)]
pub struct Event {
    #[n(0)]
    pub time: Time,
    #[schemars(with = "String")]
    #[n(1)]
    pub event: CallEvent,
    #[n(2)]
    pub actor: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(3)]
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(4)]
    pub on_behalf_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(5), with = "compact::json", skip_if = "Option::is_none")]
    pub via: Option<Via>,
}

/// By what right, and from where, someone acted.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub on_behalf_of: Option<String>,
    pub via: Option<Via>,
    /// Those that a signature counted by, or that an escalation added.
    pub roles: Vec<String>,
    pub stage: Option<usize>,
    pub groups: Vec<String>,
    pub passkey: bool,
    /// For a signature, and for the start of a held call: the configuration that said who has which role.
    pub config: Option<String>,
    /// For that start: what the signatures had to meet.
    pub requirements: Vec<Requirement>,
}

impl Event {
    pub fn who(&self) -> String {
        who(&self.actor, self.on_behalf_of.as_deref(), self.via)
    }
}

/// As in "lead-2", or "agent-1 for lead-2, in Slack".
pub fn who(actor: &str, on_behalf_of: Option<&str>, via: Option<Via>) -> String {
    let mut who = actor.to_owned();
    if let Some(giver) = on_behalf_of {
        who += &format!(" for {giver}");
    }
    if via == Some(Via::Slack) {
        who += ", in Slack";
    }
    who
}

/// Something that happened to a call. The names are on disk, in exports and in webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEvent {
    Became(State),
    Settled(Settlement),
    Signed,
    /// A requirement has waited so long that further roles may sign for it.
    Escalated,
    /// A signature has stopped counting, so its stage has its turn again.
    Reopened,
    /// An admin made a new call from this expired one.
    Renewed,
    Resent,
    /// A further reply came, and proved nothing.
    StillUnknown,
    Disputed,
    /// The upstream paid a call that a person had marked as failed.
    Alarm,
    /// A hold has a quarter of its time left. This is only ever a notification.
    Expiring,
}

impl CallEvent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Became(state) => state.name(),
            Self::Settled(settlement) => settlement.name(),
            Self::Signed => "signed",
            Self::Escalated => "escalated",
            Self::Reopened => "reopened",
            Self::Renewed => "renewed",
            Self::Resent => "resent",
            Self::StillUnknown => "still_unknown",
            Self::Disputed => "disputed",
            Self::Alarm => "alarm",
            Self::Expiring => "expiring",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let states = State::ALL.map(Self::Became);
        let settlements = [
            Settlement::AwaitingAction,
            Settlement::Submitted,
            Settlement::Confirmed,
            Settlement::Reversed,
        ]
        .map(Self::Settled);
        let others = [
            Self::Signed,
            Self::Escalated,
            Self::Reopened,
            Self::Renewed,
            Self::Resent,
            Self::StillUnknown,
            Self::Disputed,
            Self::Alarm,
            Self::Expiring,
        ];
        states
            .into_iter()
            .chain(settlements)
            .chain(others)
            .find(|event| event.name() == name)
    }
}

impl fmt::Display for CallEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for CallEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for CallEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = <&str>::deserialize(deserializer)?;
        Self::named(name).ok_or_else(|| de::Error::custom(format!("`{name}` is not an event")))
    }
}

impl<C> Encode<C> for CallEvent {
    fn encode<W: Write>(&self, to: &mut Encoder<W>, _: &mut C) -> compact::Written<W> {
        to.str(self.name())?.ok()
    }
}

impl<C> Decode<'_, C> for CallEvent {
    fn decode(from: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        Self::named(from.str()?).ok_or_else(|| decode::Error::message("not an event"))
    }
}
