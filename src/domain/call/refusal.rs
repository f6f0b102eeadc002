//! The error codes of both listeners.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::CallId;
use crate::domain::wire::WireError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    Unauthenticated,
    UnknownTool,
    NotFound,
    ApprovalRequired,
    Denied,
    LimitExceeded,
    Duplicate,
    Frozen,
    Rejected,
    Expired,
    Cancelled,
    InProgress,
    IdempotencyConflict,
    TooLarge,
    RateLimited,
    OutcomeUnknown,
    ReplyWithheld,
    Unavailable,
    NotAuthorized,
    DigestMismatch,
    NotPending,
    WrongState,
}

impl Code {
    pub fn status(self) -> u16 {
        use Code::*;
        match self {
            InvalidRequest => 400,
            Unauthenticated => 401,
            // A hold is never a 2xx: SDKs read any 2xx as "refund paid".
            ApprovalRequired | Denied | LimitExceeded | Duplicate | Frozen | Rejected | Expired
            | Cancelled => 403,
            NotAuthorized => 403,
            UnknownTool | NotFound => 404,
            InProgress | DigestMismatch | NotPending | WrongState => 409,
            TooLarge => 413,
            IdempotencyConflict => 422,
            RateLimited => 429,
            OutcomeUnknown | ReplyWithheld => 502,
            Unavailable => 503,
        }
    }

    /// A refusal with this code, which says that nothing was sent.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            code: self,
            status: self.status(),
            message: message.into(),
            original: None,
            sent: Some(false),
            retry_after: None,
            needs_admin: false,
        }
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A request that was turned away without becoming a call.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    pub status: u16,
    pub message: String,
    pub original: Option<CallId>,
    /// `None` when the gateway cannot tell whether it has been or will be sent.
    pub sent: Option<bool>,
    /// How long a retry should wait, where the gateway knows.
    pub retry_after: Option<Duration>,
    /// No retry will work until an admin has acted.
    pub needs_admin: bool,
}

impl Refusal {
    pub fn no_such_call(id: CallId) -> Self {
        Self {
            sent: None,
            ..Code::NotFound.because(format!("There is no call {id} that you may see."))
        }
    }

    /// The same refusal, pointing at the earlier call that caused it.
    pub fn naming(self, original: CallId) -> Self {
        Self {
            original: Some(original),
            ..self
        }
    }

    /// What was wrong, without what became of the request and the advice.
    pub fn cause(&self) -> &str {
        let text = self.message.trim_start_matches("The request was refused: ");
        text.split_once(". Nothing was sent")
            .map_or(text, |(cause, _)| cause)
    }
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Self {
        let code = if matches!(error, WireError::TooLarge(_)) {
            Code::TooLarge
        } else {
            Code::InvalidRequest
        };
        code.because(format!(
            "The request was refused: {error}. Nothing was sent. Correct it and try again."
        ))
    }
}
