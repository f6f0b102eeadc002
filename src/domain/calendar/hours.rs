//! Business hours, as people write them: `Mon-Fri 09:00-17:00, Sat 10:00-14:00`.

use std::{fmt, ops::Range, str::FromStr};

use chrono::Weekday;

const DAY_MINUTES: u32 = 24 * 60;

#[derive(Debug)]
pub struct Hours {
    /// From Monday on: the minutes of the day that are open, in order and apart.
    days: [Vec<Range<u32>>; 7],
    text: String,
}

/// Why text cannot be read as business hours.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HoursError {
    #[error("`{0}` is not a day or a range of days; write `Mon-Fri 09:00-17:00, Sat 10:00-14:00`")]
    NotADay(String),
    #[error("`{0}` is not a range of times; write it on the 24-hour clock, as in `09:00-17:00`")]
    NotTimes(String),
    #[error(
        "`{0}` does not end after it starts; use the 24-hour clock, and split a night at `24:00`"
    )]
    Backwards(String),
    #[error("this needs days, and then times; write `Mon-Fri 09:00-17:00`")]
    Incomplete,
    #[error("`{0}` overlaps other hours of the same day; give each hour once")]
    Overlap(String),
}

impl Hours {
    pub(super) fn on(&self, day: Weekday) -> &[Range<u32>] {
        &self.days[day.num_days_from_monday() as usize]
    }

    fn add(&mut self, days: &[Weekday], word: &str) -> Result<(), HoursError> {
        let span = parse_times(word)?;
        if days.is_empty() {
            return Err(HoursError::Incomplete);
        }
        for day in days {
            let spans = &mut self.days[day.num_days_from_monday() as usize];
            if spans
                .iter()
                .any(|old| old.start < span.end && span.start < old.end)
            {
                return Err(HoursError::Overlap(word.into()));
            }
            spans.push(span.clone());
            spans.sort_by_key(|span| span.start);
        }
        Ok(())
    }
}

impl FromStr for Hours {
    type Err = HoursError;
    fn from_str(text: &str) -> Result<Self, HoursError> {
        let mut hours = Self {
            days: Default::default(),
            text: text.trim().into(),
        };
        // Word processors turn a hyphen into a dash, and people put spaces around it.
        let sides: Vec<_> = text.split(['-', '–', '—']).map(str::trim).collect();
        let plain = sides.join("-").replace([',', ';'], " ");
        let mut days = Vec::new();
        let mut has_times = false;
        for word in plain.split_whitespace() {
            if word.starts_with(|c: char| c.is_ascii_digit()) {
                hours.add(&days, word)?;
                has_times = true;
                continue;
            }
            if has_times {
                days.clear();
                has_times = false;
            }
            days.extend(parse_days(word)?);
        }
        if !has_times {
            return Err(HoursError::Incomplete);
        }
        Ok(hours)
    }
}

/// Reads `Mon`, `monday` or `Sun-Thu`.
fn parse_days(word: &str) -> Result<Vec<Weekday>, HoursError> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let (Ok(mut day), Ok(last)) = (first.parse::<Weekday>(), last.parse::<Weekday>()) else {
        return Err(HoursError::NotADay(word.into()));
    };
    let mut days = vec![day];
    while day != last {
        day = day.succ();
        days.push(day);
    }
    Ok(days)
}

fn parse_times(word: &str) -> Result<Range<u32>, HoursError> {
    let (start, end) = word.split_once('-').unwrap_or((word, ""));
    let (Some(start), Some(end)) = (minute_of_day(start), minute_of_day(end)) else {
        return Err(HoursError::NotTimes(word.into()));
    };
    if end <= start {
        return Err(HoursError::Backwards(word.into()));
    }
    Ok(start..end)
}

fn minute_of_day(text: &str) -> Option<u32> {
    let (hour, minute) = text.split_once(':')?;
    let hour = u32::from(hour.parse::<u8>().ok()?);
    if minute.len() != 2 {
        return None;
    }
    let minute = u32::from(minute.parse::<u8>().ok()?);
    let total = hour * 60 + minute;
    if minute < 60 && total <= DAY_MINUTES {
        Some(total)
    } else {
        None
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_are_read_as_people_write_them() {
        let days = |text: &str| text.parse::<Hours>().unwrap().days;
        let clean = days("Mon-Fri 09:00-17:00");
        for text in [
            "mon – FRI 9:00 – 17:00",
            "Monday-Thursday, Friday 09:00-17:00",
            "Mon,Tue 09:00-17:00; Wed-Fri 09:00-17:00",
        ] {
            assert_eq!(days(text), clean, "{text}");
        }
        let split = days("Sun-Mon 13:00-24:00, 08:00-12:00");
        assert_eq!(split[6], [480..720, 780..1440]);
        assert_eq!((split[0].len(), split[1].len()), (2, 0));
    }

    #[test]
    fn unclear_hours_are_refused() {
        for text in [
            "",
            "09:00-17:00",
            "Mon-Fri",
            "Mon-Fri 9-5",
            "Mon-Fri 09:00-05:00",
            "Mon-Fri 9:00am-5:00pm",
            "Mo-Fr 09:00-17:00",
            "Mon 09:00-24:01",
            "Mon-Fri 09:00-17:00, Fri 16:00-18:00",
            "Mon-Fri 09:00-17:00, Sat",
        ] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
