//! Instants and durations, as files and replies write them.

use std::{fmt, ops, str::FromStr, time::Duration};

use chrono::{DateTime, SecondsFormat, Utc};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch. Written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Time(pub i64);

impl Time {
    /// The end of the year 9999, the last that RFC 3339 can write.
    pub const NEVER: Self = Self(253_402_300_799_000);

    pub fn date(self) -> String {
        self.date_time().date_naive().to_string()
    }

    pub fn date_time(self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.0).unwrap_or(DateTime::<Utc>::MAX_UTC)
    }
}

/// A duration in milliseconds. One that is too long to count gives the largest count.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl ops::Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .date_time()
                .to_rfc3339_opts(SecondsFormat::Millis, true),
        )
    }
}

/// Text that is neither an RFC 3339 time nor a date.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a time; write `2026-01-31T09:00:00Z` or `2026-01-31`")]
pub struct ParseTimeError(String);

impl FromStr for Time {
    type Err = ParseTimeError;
    fn from_str(text: &str) -> Result<Self, ParseTimeError> {
        DateTime::parse_from_rfc3339(text)
            .or_else(|_| DateTime::parse_from_rfc3339(&format!("{text}T00:00:00Z")))
            .map(|time| Self(time.timestamp_millis()))
            .map_err(|_| ParseTimeError(text.into()))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(
            &self
                .date_time()
                .to_rfc3339_opts(SecondsFormat::Millis, true),
        )
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

const UNITS: [(&str, u64); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1_000),
    ("ms", 1),
];
const LONGEST_MS: u64 = 36_500 * 86_400_000;

/// Why text cannot be read as a duration.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParseDurationError {
    #[error("`{0}` is not a duration; write a whole number and a unit: 500ms, 30s, 10m, 24h or 7d")]
    Malformed(String),
    #[error("`{0}` is out of range; a duration is from 1ms to 36500d")]
    OutOfRange(String),
}

/// Reads `500ms`, `30s`, `10m`, `24h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, ParseDurationError> {
    let digits = text.trim().trim_end_matches(|c: char| !c.is_ascii_digit());
    let unit = text.trim()[digits.len()..].trim();
    let scale = UNITS
        .iter()
        .find(|(name, _)| *name == unit)
        .map(|(_, scale)| *scale);
    let (Ok(count), Some(scale)) = (digits.parse::<u64>(), scale) else {
        return Err(ParseDurationError::Malformed(text.into()));
    };
    let total = count.saturating_mul(scale);
    if !(1..=LONGEST_MS).contains(&total) {
        return Err(ParseDurationError::OutOfRange(text.into()));
    }
    Ok(Duration::from_millis(total))
}

/// Writes a duration in the largest unit that divides it, as [`parse_duration`] reads it.
pub fn format_duration(duration: Duration) -> String {
    let total = millis(duration).unsigned_abs();
    let (unit, scale) = UNITS
        .into_iter()
        .find(|(_, scale)| total.is_multiple_of(*scale))
        .unwrap_or(("ms", 1));
    format!("{}{unit}", total / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_one_known_unit() {
        assert_eq!(parse_duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_duration("7 d"), Ok(Duration::from_secs(604_800)));
        for text in [
            "30",
            "1.5h",
            "1h30m",
            "-1s",
            "0s",
            "1M",
            "",
            "99999999999999999d",
            "é",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(format_duration(Duration::from_secs(5400)), "90m");
    }
}
