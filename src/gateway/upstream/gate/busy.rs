//! What a request comes to the gate for, and why it may be turned away.

use std::time::Duration;

use crate::domain::call::{Code, Refusal};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Write,
    /// A provider may answer a key with its first 500 for ever, so a resend's failure says nothing of its health.
    Resend,
}

/// Why a request may not go to an upstream now.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Busy {
    #[error("is paused, after {failures} writes in a row met silence or a 5xx (`pause_after`)")]
    Paused { failures: u32, trial_in: Duration },
    #[error("asked for a pause with `Retry-After`")]
    AskedToWait(Duration),
    #[error("has as many requests as its `rate` allows")]
    AtRate(Duration),
    #[error("has as many requests under way as its `concurrency` allows")]
    AtConcurrency,
    #[error("is failing, and has as many writes under way as its `pause_after` allows")]
    InDoubt,
}

impl Busy {
    /// How long it will last, if that is known.
    pub fn wait(&self) -> Option<Duration> {
        match self {
            Self::Paused { trial_in: wait, .. } | Self::AskedToWait(wait) | Self::AtRate(wait) => {
                Some(*wait)
            }
            Self::AtConcurrency | Self::InDoubt => None,
        }
    }

    pub fn refusal(&self, upstream: &str) -> Refusal {
        let message = format!(
            "The upstream `{upstream}` {self}. This try sent nothing. Retry later with the same key."
        );
        Refusal {
            retry_after: self.wait(),
            ..Code::Unavailable.because(message)
        }
    }
}
