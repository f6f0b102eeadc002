//! Compiles `calendar`.

use std::collections::BTreeSet;

use chrono::NaiveDate;

use crate::{
    domain::calendar::{Calendar, Zone},
    policy::{
        file::CalendarFile,
        yaml::{At, List, Problems, suggest_zone},
    },
};

pub(super) fn compile(file: &CalendarFile, problems: &mut Problems) -> Option<Calendar> {
    let mut hours = None;
    if let Some(list) = &file.hours {
        let text = At {
            value: list.texts().join(", "),
            place: list.place.clone(),
        };
        hours = problems.read(&text, str::parse);
    }
    let mut holidays = BTreeSet::new();
    for text in List::items(&file.holidays) {
        holidays.extend(problems.read(text, parse_date));
    }
    if let Some(list) = &file.holidays
        && file.hours.is_none()
    {
        let problem = list
            .place
            .problem("a holiday closes business hours, and there are none");
        problems.add(problem.help("add `hours`, such as `Mon-Sun 00:00-24:00`"));
    }
    match file.timezone.parse::<Zone>() {
        Ok(zone) => Some(Calendar {
            zone,
            hours,
            holidays,
        }),
        Err(error) => {
            let problem = file.timezone.problem(error.to_string());
            problems.add(problem.help(suggest_zone(&file.timezone)));
            None
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a date; write the year, the month and the day, as in `2026-12-25`")]
struct NotADate(String);

fn parse_date(text: &str) -> Result<NaiveDate, NotADate> {
    // `25-12-26` would be read as a day in the year 25.
    let has_whole_year = text.find('-') == Some(4);
    match text.parse() {
        Ok(date) if has_whole_year => Ok(date),
        _ => Err(NotADate(text.into())),
    }
}
