//! A call as its agent sees it, and the errors that tell a model what to do next.

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    domain::{
        call::{self, Call, CallId, Code, Inputs, Refusal, Settlement, State},
        money::Amount,
        redact::Redacted,
        time::Time,
    },
    policy::RuleVerdict,
};

#[derive(Serialize, schemars::JsonSchema)]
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
    #[serde(skip)]
    pub updated_at: Time,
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

/// The `error` object of a reply.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Failure {
    #[serde(skip)]
    pub status: u16,
    pub code: Code,
    pub message: String,
    pub call: Option<CallId>,
    pub state: Option<State>,
    pub sent: Option<bool>,
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<CallId>,
}

impl From<Refusal> for Failure {
    fn from(
        Refusal {
            code,
            status,
            message,
            original,
            sent,
        }: Refusal,
    ) -> Self {
        Self {
            status,
            code,
            message,
            call: None,
            state: None,
            sent,
            answer: None,
            original,
        }
    }
}

impl Report {
    fn new(id: CallId, state: State, inputs: &Inputs) -> Self {
        Self {
            id,
            state,
            tool: inputs.tool.clone(),
            action: inputs.action.clone(),
            agent: inputs.agent.clone(),
            amount: inputs.amount,
            sent: None,
            reasons: Vec::new(),
            created_at: inputs.created_at,
            updated_at: inputs.created_at,
            expires_at: None,
            result: None,
            settlement: None,
            answer: None,
            reference: inputs.reference.clone(),
            code: None,
            original: None,
            renews: None,
            renewed_as: None,
            read: inputs.read,
            replayed: false,
            frozen: false,
        }
    }

    pub fn of(call: &Call, result: Option<Redacted>) -> Self {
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
            answer: call.answer().filter(|_| call.renewed_as.is_none()),
            code: call.verdict.code,
            original: call.verdict.original,
            renews: call.renews,
            renewed_as: call.renewed_as,
            ..Self::new(call.id, call.state(), &call.inputs)
        }
    }

    pub(super) fn of_read(
        id: CallId,
        inputs: &Inputs,
        verdict: &RuleVerdict,
        state: State,
        sent: Option<bool>,
        result: Option<Redacted>,
    ) -> Self {
        Self {
            sent,
            reasons: call::reasons(&verdict.causes),
            result,
            answer: call::answer(&verdict.causes, &verdict.answers, state, None)
                .map(|template| inputs.render_answer(template, id)),
            code: (state == State::Denied).then_some(verdict.code),
            ..Self::new(id, state, inputs)
        }
    }

    /// The upstream's plain answer, or the error that stands in for one.
    pub fn provider_reply(&self) -> Result<&Redacted, Box<Failure>> {
        let id = self.id;
        let reasons = self
            .reasons
            .iter()
            .fold(String::new(), |all, reason| all + " " + reason.trim());
        let poll = || format!("GET /_tillkeeper/calls/{id}");
        let (code, message) = match (self.state, &self.result) {
            // The stored reply says that it went through, which is no longer true.
            (State::Succeeded, _) if self.settlement == Some(Settlement::Reversed) => (
                Code::ReplyWithheld,
                format!(
                    "{id} was executed, and the provider later reversed it: the money did not arrive. Hand the case to a person."
                ),
            ),
            (State::Succeeded | State::Failed, Some(reply)) => match reply.withheld() {
                None => return Ok(reply),
                Some(why) => (
                    Code::ReplyWithheld,
                    self.withheld(&format!(
                        "The provider answered {}, and its reply is withheld: {why}.",
                        reply.status()
                    )),
                ),
            },
            // A hold has used up its key, and so has one that was renewed.
            (State::Failed, None) if self.expires_at.is_some() || self.renews.is_some() => (
                Code::ReplyWithheld,
                self.withheld("No reply from the provider is stored. To ask again, use a new key."),
            ),
            (State::Failed, None) if self.sent == Some(false) || self.read => (
                Code::Unavailable,
                format!(
                    "The provider could not be reached for {id}, and nothing changed there. Retry with the same key."
                ),
            ),
            (State::Succeeded | State::Failed, None) => (
                Code::ReplyWithheld,
                self.withheld("No reply from the provider is stored."),
            ),
            (State::PendingApproval, _) => (
                Code::ApprovalRequired,
                format!(
                    "Held for approval as {id}. Not executed: nothing has been sent to the provider.{reasons} \
                     Do not send it again: if people approve it, it runs by itself; {} shows its state.",
                    poll()
                ),
            ),
            (State::Approved, _) if self.frozen => (
                Code::InProgress,
                format!(
                    "{id} is approved, but writes are frozen and nothing has been sent. It runs by itself if the freeze is lifted in time; {} shows its state.",
                    poll()
                ),
            ),
            (State::Approved | State::Executing, _) => (
                Code::InProgress,
                format!(
                    "{id} is under way and has no result yet. Retry with the same key, or {}.",
                    poll()
                ),
            ),
            (State::OutcomeUnknown, _) => (
                Code::OutcomeUnknown,
                format!(
                    "{id} may or may not have been executed: the provider gave no clear answer. Do not make a new request, \
                     and do not tell the customer that it worked or failed; {} shows the outcome once it is known.",
                    poll()
                ),
            ),
            (State::Denied, _) => {
                let code = self.code.unwrap_or(Code::Denied);
                let next = match code {
                    Code::Frozen | Code::LimitExceeded => {
                        "Do not retry now; hand the case to a person."
                    }
                    _ => "Do not retry it or work around it.",
                };
                (
                    code,
                    format!("Denied ({id}). This request was not sent.{reasons} {next}"),
                )
            }
            (State::Rejected, _) => (
                Code::Rejected,
                format!("A person rejected {id}. Nothing was sent.{reasons} Do not send it again."),
            ),
            (State::Cancelled, _) => (
                Code::Cancelled,
                format!("{id} was cancelled. Nothing was sent. To ask again, use a new key."),
            ),
            (State::Expired, _) => {
                let next = self
                    .renewed_as
                    .map_or("To ask again, use a new key.".into(), |new| {
                        format!("It was renewed as {new}; follow that call.")
                    });
                (
                    Code::Expired,
                    format!("{id} expired before it could run. Nothing was sent. {next}"),
                )
            }
        };
        let (call, state, answer) = (Some(id), Some(self.state), self.answer.clone());
        Err(Box::new(Failure {
            status: code.status(),
            code,
            message,
            call,
            state,
            sent: self.sent,
            answer,
            original: self.original,
        }))
    }

    fn withheld(&self, why: &str) -> String {
        match self.state {
            State::Succeeded => {
                format!(
                    "{} was executed and succeeded. {why} Do not send it again.",
                    self.id
                )
            }
            _ => format!("{} failed. {why}", self.id),
        }
    }
}
