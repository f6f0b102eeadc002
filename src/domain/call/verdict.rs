//! What policy said of a call, and what the agent and the customer are told about it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{CallId, Code, Effect, Repeated, Requirement, Settlement, State};
use crate::domain::{
    calendar::Calendar,
    compact,
    money::{Money, Sums},
    time::Time,
};

/// The final verdict as the call keeps it: what policy said, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
pub struct StoredVerdict {
    /// The effect on arrival.
    #[n(0)]
    pub effect: Effect,
    #[cbor(n(1), with = "compact::digits")]
    pub policy: String,
    /// The rules and limits that decided.
    #[serde(rename = "grounds", default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(2), with = "compact::shared_items")]
    pub causes: Vec<Arc<Cause>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cbor(n(6), with = "compact::json", skip_if = "Vec::is_empty")]
    pub shadow: Vec<Shadow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[n(3)]
    pub limits: Vec<Standing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(7), with = "compact::json", skip_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// The customer's text, by state or settlement.
    #[cbor(n(4), with = "compact::shared")]
    pub answers: Arc<BTreeMap<String, String>>,
    /// Why a denied call was denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cbor(n(5), with = "compact::json", skip_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The call that this one repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(8)]
    pub original: Option<CallId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cbor(n(9), with = "compact::json", skip_if = "Option::is_none")]
    pub repeated: Option<Repeated>,
    /// What the person who rejected it told the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(10)]
    pub rejection: Option<String>,
    /// The amount that they would take in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[n(11)]
    pub suggested: Option<Money>,
    /// Those two, of the call that this one repeats. They are never stored here, so they are erased with that call's.
    #[serde(skip)]
    #[cbor(skip)]
    pub rejection_of_original: Option<(String, Option<Money>)>,
}

/// A rule, a limit or a built-in check that had an effect on a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
#[serde(default)]
pub struct Cause {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub effect: Effect,
    /// For the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(2)]
    pub reason: Option<String>,
    /// For people only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(3)]
    pub note: Option<String>,
    /// For the customer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(4)]
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[cbor(n(5), skip_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// One for each stage.
    #[serde(skip)]
    #[cbor(skip)]
    pub requirements: Vec<Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[n(6)]
    pub expires: Option<Duration>,
    /// Set if `expires` counts only this calendar's business hours.
    #[serde(skip)]
    #[cbor(skip)]
    pub business_hours: Option<Arc<Calendar>>,
    /// The agent is told of this cause alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(7), skip_if = "compact::is_false")]
    pub exclusive: bool,
}

impl Cause {
    /// When a hold for this cause that starts now runs out, if the cause says.
    pub fn expiry_from(&self, now: Time) -> Option<Time> {
        let duration = self.expires?;
        Some(match &self.business_hours {
            Some(calendar) => calendar.after_open_for(now, duration),
            None => now + duration,
        })
    }

    /// A cause that denies, for a built-in check that no policy file names.
    pub fn denial(name: &str, reason: impl Into<String>, note: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            effect: Effect::Deny,
            reason: Some(reason.into()),
            note,
            ..Self::default()
        })
    }
}

/// A shadow rule that matched or a shadow limit that was exceeded, and the verdict if it had been enforced.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Shadow {
    pub rule: String,
    pub would: Effect,
    pub instead_of: Effect,
}

/// The verdict that a call would have had, where it was sent because its agent was only observed.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Observed {
    pub would: Effect,
    /// Set for a denial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The rules and limits that would have decided.
    pub rules: Vec<String>,
}

impl Observed {
    pub fn new(would: Effect, code: Code, causes: &[Arc<Cause>]) -> Self {
        Self {
            would,
            code: if would == Effect::Deny {
                Some(code)
            } else {
                None
            },
            rules: causes.iter().map(|cause| cause.name.clone()).collect(),
        }
    }

    /// No tool would have taken its route or its arguments.
    pub fn is_unknown(&self) -> bool {
        matches!(self.code, Some(Code::UnknownTool | Code::InvalidRequest))
    }
}

/// How much of a limit was used before this call.
#[derive(Clone, Debug, Serialize, Deserialize, Encode, Decode, schemars::JsonSchema)]
pub struct Standing {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub count: i64,
    #[cbor(n(2), with = "compact::json")]
    pub total: Sums,
    #[n(3)]
    pub exceeded: bool,
    /// The limit is recorded and not enforced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cbor(n(4), skip_if = "compact::is_false")]
    pub shadow: bool,
}

/// The causes that the agent and the customer may learn of.
fn told(causes: &[Arc<Cause>]) -> &[Arc<Cause>] {
    match causes.iter().find(|cause| cause.exclusive) {
        Some(exclusive) => std::slice::from_ref(exclusive),
        None => causes,
    }
}

/// What the agent is told, each reason once.
pub fn reasons(causes: &[Arc<Cause>]) -> Vec<String> {
    let mut reasons = Vec::new();
    for reason in told(causes)
        .iter()
        .filter_map(|cause| cause.reason.as_ref())
    {
        if !reasons.contains(reason) {
            reasons.push(reason.clone());
        }
    }
    reasons
}

/// The template for the customer: a deciding rule's own, then the settlement's, then the state's.
pub fn answer<'a>(
    causes: &'a [Arc<Cause>],
    answers: &'a BTreeMap<String, String>,
    state: State,
    settlement: Option<Settlement>,
) -> Option<&'a String> {
    let settled = settlement.and_then(|settlement| answers.get(settlement.name()));
    // "We have issued your refund" would be false.
    if matches!(
        settlement,
        Some(Settlement::AwaitingAction | Settlement::Reversed)
    ) {
        return settled;
    }
    let own = told(causes)
        .iter()
        .filter(|cause| cause.effect.leads_to() == state)
        .find_map(|cause| cause.answer.as_ref());
    own.or(settled).or_else(|| answers.get(state.name()))
}
