//! A run of whole days in one time zone, and the quarter hours in which the books count time.

use std::{fmt, ops::Range, str::FromStr};

use chrono::{Datelike, NaiveDate, TimeDelta};

use crate::domain::{calendar::Zone, time::Time, wire::quote};

/// Since 2000, every zone's midnight has fallen on a quarter hour of UTC. So sums by quarter hour give any zone's days exactly.
const SLOT_MS: i64 = 15 * 60_000;
const YEARS: Range<i32> = 2000..3000;
const MAX_DAYS: i64 = 3660;

/// The number of the quarter hour that a time is in.
pub fn slot_of(time: Time) -> i64 {
    time.0.div_euclid(SLOT_MS)
}

/// A day of the calendar, written as `2026-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(NaiveDate);

#[derive(Debug, thiserror::Error)]
pub enum DaysError {
    #[error(
        "{0} is not a date; write the year, month and day of one that exists, as in `2026-01-31`"
    )]
    NotADate(String),
    #[error("{0} is not in the years {first} to {last}", first = YEARS.start, last = YEARS.end - 1)]
    OutOfRange(String),
    #[error("the period would start on {from}, after its last day, {to}")]
    Backwards { from: Date, to: Date },
    #[error("a period has at most {MAX_DAYS} days")]
    TooLong,
}

impl Date {
    pub fn at(time: Time, zone: Zone) -> Self {
        Self(zone.date_at(time))
    }

    /// So many days later, or earlier.
    pub fn plus(self, days: i64) -> Self {
        let moved = TimeDelta::try_days(days).and_then(|delta| self.0.checked_add_signed(delta));
        moved.map_or(self, Self)
    }

    /// As in `31 Jan`.
    pub fn short(self) -> String {
        self.0.format("%-d %b").to_string()
    }

    pub fn first_of_month(self) -> Self {
        self.plus(-i64::from(self.0.day0()))
    }
}

impl FromStr for Date {
    type Err = DaysError;
    fn from_str(text: &str) -> Result<Self, DaysError> {
        let date: NaiveDate = text.parse().map_err(|_| DaysError::NotADate(quote(text)))?;
        if !YEARS.contains(&date.year()) {
            return Err(DaysError::OutOfRange(quote(text)));
        }
        Ok(Self(date))
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Both dates are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Days {
    pub from: Date,
    pub to: Date,
    pub zone: Zone,
}

/// Days in a row that are equally long. A change of the clocks ends one.
pub struct Stretch {
    pub first: Date,
    pub slots: Range<i64>,
    pub slots_a_day: i64,
}

impl Days {
    /// With no `to` it ends today, and with no `from` it starts with the month in which it ends.
    pub fn new(
        from: Option<Date>,
        to: Option<Date>,
        zone: Zone,
        now: Time,
    ) -> Result<Self, DaysError> {
        let to = to.unwrap_or_else(|| Date::at(now, zone));
        let from = from.unwrap_or_else(|| to.first_of_month());
        if from > to {
            return Err(DaysError::Backwards { from, to });
        }
        let days = Self { from, to, zone };
        if days.count() > MAX_DAYS {
            return Err(DaysError::TooLong);
        }
        Ok(days)
    }

    pub fn count(self) -> i64 {
        (self.to.0 - self.from.0).num_days() + 1
    }

    pub fn dates(self) -> impl Iterator<Item = Date> {
        (0..self.count()).map(move |offset| self.from.plus(offset))
    }

    fn first_slot(self, date: Date) -> i64 {
        slot_of(self.zone.start_of(date.0))
    }

    pub fn slots(self) -> Range<i64> {
        self.first_slot(self.from)..self.first_slot(self.to.plus(1))
    }

    pub fn times(self) -> Range<Time> {
        let slots = self.slots();
        Time(slots.start * SLOT_MS)..Time(slots.end * SLOT_MS)
    }

    pub fn stretches(self) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for date in self.dates() {
            let slots = self.first_slot(date)..self.first_slot(date.plus(1));
            let slots_a_day = slots.end - slots.start;
            match stretches.last_mut() {
                Some(last) if last.slots_a_day == slots_a_day => last.slots.end = slots.end,
                _ => stretches.push(Stretch {
                    first: date,
                    slots,
                    slots_a_day,
                }),
            }
        }
        // A zone that crosses the date line skips a day.
        stretches.retain(|stretch| stretch.slots_a_day > 0);
        stretches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_every_zone_the_stretches_give_each_quarter_hour_the_date_that_its_clocks_show() {
        for name in Zone::names() {
            let zone: Zone = name.parse().unwrap();
            let [from, to] = ["2026-01-01", "2026-12-31"].map(|text| text.parse().ok());
            for stretch in Days::new(from, to, zone, Time(0)).unwrap().stretches() {
                let last = stretch.slots.end - 1;
                for slot in [stretch.slots.start, last] {
                    let day = (slot - stretch.slots.start) / stretch.slots_a_day;
                    for time in [slot * SLOT_MS, (slot + 1) * SLOT_MS - 1] {
                        assert_eq!(
                            Date::at(Time(time), zone),
                            stretch.first.plus(day),
                            "{name}"
                        );
                    }
                }
            }
        }
    }
}
