//! Logs the failures of a job that tries again by itself, without a line for every try.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

/// While a job keeps failing, it says so this often.
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub struct Trouble {
    /// What the job is doing, as in "looking for due calls".
    doing: &'static str,
    last_logged: Option<Instant>,
    /// Since the last line.
    failures: u64,
}

impl Trouble {
    pub fn new(doing: &'static str) -> Self {
        Self {
            doing,
            last_logged: None,
            failures: 0,
        }
    }

    /// The value, or `None` once the failure has been noted.
    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.note(error);
                None
            }
        }
    }

    pub fn note(&mut self, error: impl Display) {
        self.failures += 1;
        if self
            .last_logged
            .is_none_or(|logged| logged.elapsed() >= REMIND_EVERY)
        {
            tracing::warn!(
                failures = self.failures,
                "{} failed, and will be tried again: {error}",
                self.doing
            );
            self.last_logged = Some(Instant::now());
            self.failures = 0;
        }
    }
}
