//! A rate, such as `50/s`, of an agent or of an upstream.

use std::{num::NonZeroU32, time::Duration};

const MAX_PER_SECOND: u32 = 1_000_000;

/// At most `count` requests in a `period`.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate {
    pub count: NonZeroU32,
    pub period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a rate; write `50/s`, `600/m` or `1000/h`")]
pub(super) struct NotARate(String);

impl Rate {
    pub(super) fn parse(text: &str) -> Result<Self, NotARate> {
        let refused = || NotARate(text.into());
        let (count, unit) = text.split_once('/').ok_or_else(refused)?;
        let count: NonZeroU32 = count.trim().parse().map_err(|_| refused())?;
        let seconds = match unit.trim() {
            "s" if count.get() <= MAX_PER_SECOND => 1,
            "m" => 60,
            "h" => 3600,
            _ => return Err(refused()),
        };
        Ok(Self {
            count,
            period: Duration::from_secs(seconds),
        })
    }

    /// The time between two requests, if they are spread evenly.
    pub fn interval(self) -> Duration {
        self.period / self.count.get()
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let unit = match self.period.as_secs() {
            1 => "s",
            60 => "m",
            _ => "h",
        };
        write!(f, "{}/{unit}", self.count)
    }
}
