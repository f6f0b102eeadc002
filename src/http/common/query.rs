//! Reads query strings, and the filters that lists take from them.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use super::invalid;
use crate::{
    domain::{
        books::Days,
        calendar::Zone,
        call::Refusal,
        time::Time,
        wire::{form, quote},
    },
    gateway::{
        books::{NOBODY, ReportQuery},
        control::{BookFilter, CallFilter, FindingFilter, RecordFilter},
    },
    policy::{
        Policy,
        yaml::{read_zone, suggest},
    },
};

const DEFAULT_PAGE: usize = 50;
const DEFAULT_DAYS: u64 = 14;
const LARGEST_PAGE: usize = 500;

/// A query string. An unknown parameter is refused: a misspelt filter would otherwise list everything.
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(query: Option<&str>, known: &[&str]) -> Result<Self, Refusal> {
        let mut values = BTreeMap::new();
        for (name, value) in form::pairs(query.unwrap_or(""))? {
            if !known.contains(&name.as_str()) {
                return Err(invalid(format!(
                    "the parameter {} is unknown ({})",
                    quote(&name),
                    suggest(&name, known)
                )));
            }
            if value.contains(char::is_control) || values.contains_key(&name) {
                return Err(invalid(format!(
                    "`{name}` is given twice, or has a control character"
                )));
            }
            values.insert(name, value);
        }
        Ok(Self(values))
    }

    /// One parameter, parsed, if it was given.
    pub fn get<T: FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Refusal> {
        let Some(text) = self.0.get(name) else {
            return Ok(None);
        };
        match text.parse() {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(invalid(format!("`{name}`: {error}"))),
        }
    }

    /// Trims the values and drops the empty ones, which a page's form sends too.
    pub fn without_empty(mut self) -> Self {
        self.0.retain(|_, value| !value.trim().is_empty());
        for value in self.0.values_mut() {
            *value = value.trim().into();
        }
        self
    }

    /// The filter for a list of calls.
    pub fn calls(&self) -> Result<CallFilter, Refusal> {
        Ok(CallFilter {
            state: self.get("state")?,
            agent: self.get("agent")?,
            tool: self.get("tool")?,
            subject: self.get("subject")?,
            customer: self.get("customer")?,
            reference: self.get("reference")?,
            since: self.get("since")?,
            until: self.get("until")?,
            after: self.get("after")?,
            limit: self.limit()?,
            ..CallFilter::default()
        })
    }

    /// The zone that it names, or else `usual`.
    pub fn zone(&self, usual: Zone) -> Result<Zone, Refusal> {
        match self.0.get("timezone") {
            Some(name) => read_zone(name).map_err(invalid),
            None => Ok(usual),
        }
    }

    /// The days from `from` to `to`, both included.
    pub fn days(&self, zone: Zone) -> Result<Days, Refusal> {
        Days::new(self.get("from")?, self.get("to")?, zone, Time::now())
            .map_err(|error| invalid(error.to_string()))
    }

    /// The same for a list, which has no period unless it names a day.
    pub fn days_if_named(&self, zone: Zone) -> Result<Option<Days>, Refusal> {
        if self.0.contains_key("from") || self.0.contains_key("to") {
            return self.days(zone).map(Some);
        }
        Ok(None)
    }

    /// The filter for a list of calls, with all that people can ask for.
    pub fn calls_for_people(&self, policy: &Policy, zone: Zone) -> Result<CallFilter, Refusal> {
        // A report has this word for calls that no rule, or nobody, decided.
        let label = |name| -> Result<Option<String>, Refusal> {
            Ok(self
                .get::<String>(name)?
                .map(|text| text.replace(NOBODY, "")))
        };
        let books = BookFilter {
            days: self.days_if_named(zone)?,
            figure: self.get("figure")?,
            rules: label("rule")?,
            deciders: label("approver")?,
            ..policy.book_filter(self.get::<String>("action")?.as_deref(), None)
        };
        Ok(CallFilter {
            find: self.get("find")?,
            books,
            ..self.calls()?
        })
    }

    pub fn report(&self, days: Days) -> Result<ReportQuery, Refusal> {
        Ok(ReportQuery {
            days,
            by: self.get("by")?.unwrap_or_default(),
            action: self.get("action")?,
            agent: self.get("agent")?,
        })
    }

    /// The filter for a list of findings.
    pub fn findings(&self, zone: Zone) -> Result<FindingFilter, Refusal> {
        let (is_open, is_paid_outside) = match self.get::<String>("only")?.as_deref() {
            None => (false, false),
            Some("open") => (true, false),
            Some("outside") => (false, true),
            Some(_) => return Err(invalid("`only` is `open` or `outside`")),
        };
        Ok(FindingFilter {
            merchant_ids: None,
            find: self.get("find")?,
            days: self.days_if_named(zone)?,
            is_open,
            is_paid_outside,
            after: self.get("after")?,
            limit: self.limit()?,
        })
    }

    /// The filter for a list of audit records.
    pub fn records(&self) -> Result<RecordFilter, Refusal> {
        Ok(RecordFilter {
            call: self.get("call")?,
            event: self.get("event")?,
            since: self.get("since")?,
            until: self.get("until")?,
            after: self.get("after")?,
            limit: self.limit()?,
            with_details: true,
            ..RecordFilter::default()
        })
    }

    /// How far back `days` asks to look.
    pub fn period(&self) -> Result<Duration, Refusal> {
        match self.get::<u64>("days")?.unwrap_or(DEFAULT_DAYS) {
            days @ 1..=366 => Ok(Duration::from_secs(days * 86_400)),
            _ => Err(invalid("`days` is from 1 to 366")),
        }
    }

    /// How many items a page may have.
    pub fn limit(&self) -> Result<usize, Refusal> {
        match self.get("limit")?.unwrap_or(DEFAULT_PAGE) {
            0 => Err(invalid("`limit` must be 1 or more")),
            limit => Ok(limit.min(LARGEST_PAGE)),
        }
    }
}
