//! The errors that an agent gets in place of a provider's reply. Each tells a model what to do next.

use std::time::Duration;

use serde::Serialize;

use super::Report;
use crate::domain::{
    call::{CallId, Code, MAX_CALLBACKS, Refusal, Settlement, State},
    money::Amount,
    redact::Redacted,
};

/// The `error` object of a reply.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Failure {
    #[serde(skip)]
    pub status: u16,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    #[serde(skip)]
    pub needs_admin: bool,
    pub code: Code,
    pub message: String,
    pub call: Option<CallId>,
    pub state: Option<State>,
    pub sent: Option<bool>,
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<CallId>,
    /// The amount that the person who rejected it would take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggested: Option<Amount>,
    /// The call has all the callbacks that it can take, so this request's will not be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub callback_dropped: bool,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self {
            status: refusal.status,
            retry_after: refusal.retry_after,
            needs_admin: refusal.needs_admin,
            code: refusal.code,
            message: refusal.message,
            call: None,
            state: None,
            sent: refusal.sent,
            answer: None,
            original: refusal.original,
            suggested: None,
            callback_dropped: false,
        }
    }
}

impl Report {
    /// The provider's own reply, or the error that stands in for one.
    pub fn provider_reply(&self) -> Result<&Redacted, Box<Failure>> {
        let failure = match self.state {
            State::Succeeded if self.settlement == Some(Settlement::Reversed) => self.reversed(),
            State::Succeeded | State::Failed => match &self.result {
                Some(reply) => return self.unless_withheld(reply),
                None => self.no_stored_reply(),
            },
            State::PendingApproval => self.held(),
            State::Approved if self.frozen => self.approved_but_frozen(),
            State::Approved | State::Executing => self.under_way(),
            State::OutcomeUnknown => self.outcome_unknown(),
            State::Denied => self.denied(),
            State::Rejected => self.rejected(),
            State::Cancelled => self.cancelled(),
            State::Expired => self.expired(),
        };
        Err(Box::new(failure))
    }

    fn unless_withheld<'a>(&self, reply: &'a Redacted) -> Result<&'a Redacted, Box<Failure>> {
        let Some(why) = reply.withheld() else {
            return Ok(reply);
        };
        let status = reply.status();
        let why = format!("The provider answered {status}, and its reply is withheld: {why}.");
        Err(Box::new(self.withheld(&why)))
    }

    /// The stored reply says that the call went through, which is no longer true.
    fn reversed(&self) -> Failure {
        let id = self.id;
        let what = match self.reversed_part {
            Some(part) => format!("{part} of it, which did not arrive; the rest stands"),
            None => "it: the money did not arrive".into(),
        };
        let message = format!(
            "{id} was executed, and the provider later reversed {what}. Hand the case to a person."
        );
        self.failure(Code::ReplyWithheld, message)
    }

    fn no_stored_reply(&self) -> Failure {
        let id = self.id;
        let has_failed = self.state == State::Failed;
        // A hold has used up its key, and so has one that was renewed.
        let was_held = self.expires_at.is_some() || self.renews.is_some();
        if has_failed && !was_held && (self.sent == Some(false) || self.read) {
            let message = format!(
                "The provider could not be reached for {id}, and nothing changed there. \
                 Retry with the same key."
            );
            return self.failure(Code::Unavailable, message);
        }
        if has_failed {
            return self
                .withheld("No reply from the provider is stored. To ask again, use a new key.");
        }
        self.withheld("No reply from the provider is stored.")
    }

    fn withheld(&self, why: &str) -> Failure {
        let id = self.id;
        let message = if self.state == State::Succeeded {
            format!("{id} was executed and succeeded. {why} Do not send it again.")
        } else {
            format!("{id} failed. {why}")
        };
        self.failure(Code::ReplyWithheld, message)
    }

    fn held(&self) -> Failure {
        let id = self.id;
        let reasons = self.reason_sentences();
        let poll = self.poll_request();
        let message = format!(
            "Held for approval as {id}. Not executed: nothing has been sent to the provider.{reasons} \
             Do not send it again: if people approve it, it runs by itself; {poll} shows its state."
        );
        self.failure(Code::ApprovalRequired, message)
    }

    fn approved_but_frozen(&self) -> Failure {
        let id = self.id;
        let poll = self.poll_request();
        let message = format!(
            "{id} is approved, but writes are frozen and nothing has been sent. \
             It runs by itself if the freeze is lifted in time; {poll} shows its state."
        );
        self.failure(Code::InProgress, message)
    }

    fn under_way(&self) -> Failure {
        let id = self.id;
        let poll = self.poll_request();
        let message =
            format!("{id} is under way and has no result yet. Retry with the same key, or {poll}.");
        self.failure(Code::InProgress, message)
    }

    fn outcome_unknown(&self) -> Failure {
        let id = self.id;
        let poll = self.poll_request();
        let message = format!(
            "{id} may or may not have been executed: no clear answer from the provider is on record. \
             Do not make a new request, and do not tell the customer that it worked or failed; \
             {poll} shows the outcome once it is known."
        );
        self.failure(Code::OutcomeUnknown, message)
    }

    fn denied(&self) -> Failure {
        let id = self.id;
        let reasons = self.reason_sentences();
        let code = self.code.unwrap_or(Code::Denied);
        let advice = match code {
            Code::Frozen | Code::LimitExceeded => "Do not retry now; hand the case to a person.",
            _ => "Do not retry it or work around it.",
        };
        let suggestion = self.suggestion();
        let message =
            format!("Denied ({id}). This request was not sent.{reasons} {advice}{suggestion}");
        self.failure(code, message)
    }

    fn rejected(&self) -> Failure {
        let id = self.id;
        let reasons = self.reason_sentences();
        let suggestion = self.suggestion();
        let message = format!(
            "A person rejected {id}. Nothing was sent.{reasons} Do not send it again.{suggestion}"
        );
        self.failure(Code::Rejected, message)
    }

    fn cancelled(&self) -> Failure {
        let id = self.id;
        let message = format!("{id} was cancelled. Nothing was sent. To ask again, use a new key.");
        self.failure(Code::Cancelled, message)
    }

    fn expired(&self) -> Failure {
        let id = self.id;
        let advice = match self.renewed_as {
            Some(new) => format!("It was renewed as {new}; follow that call."),
            None => "To ask again, use a new key.".into(),
        };
        let message = format!("{id} expired before it could run. Nothing was sent. {advice}");
        self.failure(Code::Expired, message)
    }

    fn suggestion(&self) -> String {
        match self.suggested {
            Some(amount) => format!(
                " The reviewer suggests {amount}. You may ask for that as a new call, with a new key; policy judges it afresh."
            ),
            None => String::new(),
        }
    }

    /// The reasons, each after a space, to follow a sentence.
    fn reason_sentences(&self) -> String {
        let mut sentences = String::new();
        for reason in &self.reasons {
            sentences.push(' ');
            sentences.push_str(reason.trim());
            if sentences.ends_with(|last: char| last.is_ascii_alphanumeric()) {
                sentences.push('.');
            }
        }
        sentences
    }

    /// How an agent fetches the call. The MCP endpoint swaps these words for its own tool's name.
    fn poll_request(&self) -> String {
        format!("GET /_tillkeeper/calls/{}", self.id)
    }

    fn failure(&self, code: Code, mut message: String) -> Failure {
        if self.callback_dropped {
            message +=
                &format!(" It has {MAX_CALLBACKS} callbacks already, so this one was not added.");
        }
        Failure {
            status: code.status(),
            retry_after: None,
            needs_admin: false,
            code,
            message,
            call: Some(self.id),
            state: Some(self.state),
            sent: self.sent,
            answer: self.answer.clone(),
            original: self.original,
            suggested: self.suggested,
            callback_dropped: self.callback_dropped,
        }
    }
}
