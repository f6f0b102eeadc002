//! A company's own time: its zone, its days, weeks and months, and its business hours.

mod hours;

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use hours::Hours;

use super::time::{Time, millis};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
/// More than any zone moves its clocks for the summer.
const LONGEST_SHIFT: Duration = Duration::from_secs(3 * 3600);
/// How far ahead business hours are counted. What is left then has run out.
const MAX_BUSINESS_DAYS: usize = 3660;

/// A zone of the IANA database, such as `America/New_York`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zone(Tz);

impl Zone {
    pub const UTC: Self = Self(Tz::UTC);

    pub fn start_of(self, date: NaiveDate) -> Time {
        self.first_instant(date, 0)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())
    }

    pub fn date_at(self, time: Time) -> NaiveDate {
        time.date_time().with_timezone(&self.0).date_naive()
    }

    /// The first instant at which the clocks show this minute of the date. If they skip it, the first one after.
    fn first_instant(self, date: NaiveDate, minute: u32) -> Time {
        // A zone that crosses the date line skips a whole day.
        const MAX_SKIPPED_MINUTES: u32 = 25 * 60;
        let midnight = date.and_time(NaiveTime::MIN);
        for minute in minute..=minute + MAX_SKIPPED_MINUTES {
            let Some(local) = midnight.checked_add_signed(TimeDelta::minutes(minute.into())) else {
                break;
            };
            if let Some(instant) = self.0.from_local_datetime(&local).earliest() {
                return Time(instant.timestamp_millis());
            }
        }
        Time::NEVER
    }

    /// By how much its shortest day falls short of 24 hours, under the rules that it has now.
    fn lost_in_spring(self) -> Duration {
        // The last years of the database's tables have only the rules that are still in force.
        const YEARS: std::ops::Range<i32> = 2026..2038;
        let first = NaiveDate::from_yo_opt(YEARS.start, 1).into_iter();
        let dates = first.flat_map(|first| first.iter_days());
        let starts: Vec<_> = dates
            .take_while(|date| YEARS.contains(&date.year()))
            .map(|date| self.first_instant(date, 0).0)
            .collect();
        let shortest = starts.windows(2).map(|pair| pair[1] - pair[0]).min();
        let lost = millis(DAY) - shortest.unwrap_or(millis(DAY));
        Duration::from_millis(lost.max(0).unsigned_abs())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a time zone")]
pub struct UnknownZone(String);

impl FromStr for Zone {
    type Err = UnknownZone;
    fn from_str(text: &str) -> Result<Self, UnknownZone> {
        text.parse().map(Self).map_err(|_| UnknownZone(text.into()))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeriodUnit {
    Day,
    /// It starts on Monday.
    Week,
    Month,
}

impl PeriodUnit {
    pub const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];

    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }
}

/// The days, weeks or months of a zone. Its serialised names are on disk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub unit: PeriodUnit,
    pub zone: Zone,
}

impl Period {
    /// When the period that `time` is in gives way to the next.
    pub fn end_after(self, time: Time) -> Time {
        let date = self.zone.date_at(time);
        let next = match self.unit {
            PeriodUnit::Day => date.succ_opt(),
            PeriodUnit::Week => {
                let days_left = 7 - date.weekday().num_days_from_monday();
                date.checked_add_days(Days::new(days_left.into()))
            }
            PeriodUnit::Month => date
                .with_day(1)
                .and_then(|first| first.checked_add_months(Months::new(1))),
        };
        next.map_or(Time::NEVER, |next| self.zone.first_instant(next, 0))
    }

    /// No period is longer than this.
    pub fn longest(self) -> Duration {
        let days = match self.unit {
            PeriodUnit::Day => 1,
            PeriodUnit::Week => 7,
            PeriodUnit::Month => 31,
        };
        DAY * days + LONGEST_SHIFT
    }

    /// No period is shorter than this.
    pub fn shortest(self) -> Duration {
        let days = match self.unit {
            PeriodUnit::Day => 1,
            PeriodUnit::Week => 7,
            PeriodUnit::Month => 28,
        };
        (DAY * days)
            .saturating_sub(self.zone.lost_in_spring())
            .max(HOUR)
    }
}

#[derive(Debug)]
pub struct Calendar {
    pub zone: Zone,
    /// `None` if the files give none.
    pub hours: Option<Hours>,
    pub holidays: BTreeSet<NaiveDate>,
}

impl Calendar {
    /// Whether `time` is within business hours, on a day that is no holiday.
    pub fn is_open(&self, time: Time) -> bool {
        let local = time.date_time().with_timezone(&self.zone.0);
        let minute = local.hour() * 60 + local.minute();
        let mut spans = self.spans_on(local.date_naive()).iter();
        spans.any(|span| span.contains(&minute))
    }

    /// The time at which this much has passed since `from`, counting only business hours.
    pub fn after_open_for(&self, from: Time, duration: Duration) -> Time {
        let mut left = millis(duration);
        let mut reached = from;
        for date in self.zone.date_at(from).iter_days().take(MAX_BUSINESS_DAYS) {
            for span in self.spans_on(date) {
                let opens = self.zone.first_instant(date, span.start).max(from);
                let closes = self.zone.first_instant(date, span.end);
                if closes <= opens {
                    continue;
                }
                if left <= closes.0 - opens.0 {
                    return Time(opens.0 + left);
                }
                left -= closes.0 - opens.0;
                reached = closes;
            }
        }
        reached
    }

    fn spans_on(&self, date: NaiveDate) -> &[std::ops::Range<u32>] {
        match &self.hours {
            Some(hours) if !self.holidays.contains(&date) => hours.on(date.weekday()),
            _ => &[],
        }
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.zone)?;
        if let Some(hours) = &self.hours {
            write!(f, ", open {hours}")?;
        }
        let holidays: Vec<_> = self.holidays.iter().map(ToString::to_string).collect();
        if !holidays.is_empty() {
            write!(f, ", closed on {}", holidays.join(", "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        text.parse().unwrap()
    }

    #[test]
    fn periods_end_at_local_midnight_across_daylight_saving_and_a_months_end() {
        use PeriodUnit::*;
        let new_york = "America/New_York";
        for (zone, unit, from, end) in [
            // Days of 23 and 25 hours.
            (
                new_york,
                Day,
                "2026-03-08T05:00:00Z",
                "2026-03-09T04:00:00Z",
            ),
            (
                new_york,
                Day,
                "2026-11-01T04:00:00Z",
                "2026-11-02T05:00:00Z",
            ),
            (
                new_york,
                Day,
                "2026-11-01T03:59:59Z",
                "2026-11-01T04:00:00Z",
            ),
            (
                new_york,
                Week,
                "2026-03-09T03:59:59Z",
                "2026-03-09T04:00:00Z",
            ),
            (
                new_york,
                Week,
                "2026-03-09T04:00:00Z",
                "2026-03-16T04:00:00Z",
            ),
            (
                new_york,
                Month,
                "2026-02-01T04:59:59Z",
                "2026-02-01T05:00:00Z",
            ),
            (
                new_york,
                Month,
                "2028-02-29T12:00:00Z",
                "2028-03-01T05:00:00Z",
            ),
            (
                new_york,
                Month,
                "2026-12-31T12:00:00Z",
                "2027-01-01T05:00:00Z",
            ),
            // Midnight is skipped there in spring, and comes twice in autumn.
            (
                "America/Havana",
                Day,
                "2026-03-07T12:00:00Z",
                "2026-03-08T05:00:00Z",
            ),
            (
                "America/Havana",
                Day,
                "2026-10-31T12:00:00Z",
                "2026-11-01T04:00:00Z",
            ),
            (
                "Asia/Kolkata",
                Month,
                "2026-01-31T18:30:00Z",
                "2026-02-28T18:30:00Z",
            ),
        ] {
            let zone = zone.parse().unwrap();
            assert_eq!(
                Period { unit, zone }.end_after(time(from)),
                time(end),
                "{from}"
            );
        }
    }

    #[test]
    fn the_shortest_day_is_the_one_on_which_clocks_go_forward() {
        let shortest = |zone: &str| {
            let zone = zone.parse().unwrap();
            let unit = PeriodUnit::Day;
            Period { unit, zone }.shortest()
        };
        assert_eq!(shortest("America/New_York"), 23 * HOUR);
        assert_eq!(shortest("Asia/Tokyo"), 24 * HOUR);
    }

    #[test]
    fn business_hours_skip_nights_weekends_and_holidays() {
        let calendar = Calendar {
            zone: "America/New_York".parse().unwrap(),
            hours: Some("Mon-Fri 09:00-17:00".parse().unwrap()),
            holidays: ["2026-12-25".parse().unwrap()].into(),
        };
        for (at, is_open) in [
            ("2026-03-06T13:59:59Z", false),
            ("2026-03-06T14:00:00Z", true),
            ("2026-03-06T22:00:00Z", false),
            ("2026-03-07T15:00:00Z", false),
            ("2026-03-09T13:00:00Z", true),
            ("2026-12-25T15:00:00Z", false),
        ] {
            assert_eq!(calendar.is_open(time(at)), is_open, "{at}");
        }
        for (from, hours, end) in [
            // Friday 16:00, over the weekend on which the clocks change.
            ("2026-03-06T21:00:00Z", 2, "2026-03-09T14:00:00Z"),
            ("2026-03-07T21:00:00Z", 16, "2026-03-10T21:00:00Z"),
            ("2026-12-24T21:00:00Z", 2, "2026-12-28T15:00:00Z"),
        ] {
            assert_eq!(calendar.after_open_for(time(from), hours * HOUR), time(end));
        }
    }
}
