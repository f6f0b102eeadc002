//! A call as its agent sees it. A [`Report`] has nothing that is for people only, such as facts or comments.

mod failure;

use serde::{Serialize, Serializer, ser::SerializeMap};

pub use self::failure::Failure;
use crate::{
    domain::{
        call::{self, Call, CallId, Code, Inputs, Settlement, State},
        money::{Amount, Money},
        redact::{Redacted, Withheld},
        time::Time,
    },
    gateway::allowance::Allowance,
    policy::RuleVerdict,
    system::cpu::Effort,
};

#[derive(Clone, Serialize, schemars::JsonSchema)]
#[schemars(rename = "AgentCall")]
pub struct Report {
    pub id: CallId,
    pub state: State,
    pub tool: String,
    pub action: String,
    pub agent: String,
    pub amount: Option<Amount>,
    pub sent: Option<bool>,
    pub reasons: Vec<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    #[serde(serialize_with = "write_result")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub result: Option<Redacted>,
    pub settlement: Option<Settlement>,
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The amount that the person who rejected it would take. To ask for that is a new call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggested: Option<Amount>,
    /// Why it was denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renews: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewed_as: Option<CallId>,
    /// It is approved, and waits for a freeze to be lifted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// The call has all the callbacks that it can take, so this request's will not be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub callback_dropped: bool,
    #[serde(skip)]
    pub updated_at: Time,
    #[serde(skip)]
    pub reversed_part: Option<Money>,
    #[serde(skip)]
    pub tool_id: String,
    #[serde(skip)]
    pub read: bool,
    /// This answers a retry.
    #[serde(skip)]
    pub replayed: bool,
}

fn write_result<S: Serializer>(
    result: &Option<Redacted>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let Some(reply) = result else {
        return serializer.serialize_none();
    };
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("status", &reply.status())?;
    map.serialize_entry("body", &reply.document())?;
    if let Some(why) = reply.withheld() {
        map.serialize_entry("withheld", why)?;
    }
    map.end()
}

impl Report {
    fn new(id: CallId, state: State, inputs: &Inputs, amount: Option<Amount>) -> Self {
        Self {
            id,
            state,
            tool: inputs.tool.clone(),
            action: inputs.action.clone(),
            agent: inputs.agent.clone(),
            amount: if inputs.conceals("amount") {
                None
            } else {
                amount
            },
            reversed_part: None,
            sent: None,
            reasons: Vec::new(),
            created_at: inputs.created_at,
            updated_at: inputs.created_at,
            expires_at: None,
            result: None,
            settlement: None,
            answer: None,
            reference: inputs.reference.clone(),
            suggested: None,
            code: None,
            original: None,
            renews: None,
            renewed_as: None,
            tool_id: inputs.tool_id().into(),
            read: inputs.read,
            replayed: false,
            frozen: false,
            callback_dropped: false,
        }
    }

    /// The report of a stored call. `result` is the provider's reply, where the caller has loaded it.
    pub fn of(call: &Call, result: Option<Redacted>) -> Self {
        // Once a call is renewed, what the customer may be told comes from the new one.
        let answer = match call.renewed_as {
            Some(_) => None,
            None => call.answer(),
        };
        Self {
            sent: call.sending.sent,
            reasons: call.reasons(),
            updated_at: call
                .history
                .last()
                .map_or(call.inputs.created_at, |event| event.time),
            expires_at: call.hold.as_ref().map(|hold| hold.expires_at),
            result,
            settlement: call.settlement,
            reversed_part: call.reversed_part,
            answer,
            suggested: call.suggested().map(Amount::Exact),
            code: call.verdict.code,
            original: call.verdict.original,
            renews: call.renews,
            renewed_as: call.renewed_as,
            ..Self::new(call.id, call.state(), &call.inputs, call.amount())
        }
    }

    /// Leaves a write's reply out if its agent has no room for it. The reply is stored, so nothing is lost.
    pub(super) fn within(mut self, allowance: Option<&Allowance>) -> Self {
        if let (Some(reply), Some(allowance)) = (&self.result, allowance)
            && !allowance.keep_reply(reply.body().len())
        {
            self.result = Some(reply.without_body(&Withheld::NoRoom));
        }
        self
    }

    /// What writing it out for an agent may cost.
    pub fn effort(&self) -> Effort {
        Effort::of(
            self.result
                .as_ref()
                .map_or(0, |reply| 4 * reply.body().len()),
        )
    }

    /// The report of a read that was not held, which is never stored as a call.
    pub(super) fn of_read(
        id: CallId,
        inputs: &Inputs,
        verdict: &RuleVerdict,
        state: State,
        sent: Option<bool>,
        result: Option<Redacted>,
    ) -> Self {
        let code = match state {
            State::Denied => Some(verdict.code),
            _ => None,
        };
        Self {
            sent,
            reasons: call::reasons(&verdict.causes),
            result,
            answer: call::answer(&verdict.causes, &verdict.answers, state, None)
                .map(|template| inputs.render_answer(template, id, inputs.amount)),
            code,
            ..Self::new(id, state, inputs, inputs.amount)
        }
    }
}
