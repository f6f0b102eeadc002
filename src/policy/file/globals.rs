//! The format of `lists` and `calendar`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Text;
use crate::policy::yaml::{List, given};

/// One column of a CSV file. An expression asks `call.customer in lists.NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFile {
    /// The path starts at this policy file's folder.
    pub file: Text,
    /// As the file's header names it.
    pub column: Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CalendarFile {
    /// Such as `America/New_York`. The windows `day`, `week` and `month` follow it.
    pub timezone: Text,
    /// Such as `Mon-Fri 09:00-17:00`, for `calendar.open` and for `expires` in business hours.
    #[serde(default, deserialize_with = "given")]
    pub hours: Option<List>,
    /// Dates with no business hours, such as `2026-12-25`.
    #[serde(default, deserialize_with = "given")]
    pub holidays: Option<List>,
}
