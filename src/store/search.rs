//! The search index: keyed hashes of the ids in calls and in refused requests.

use std::{collections::BTreeMap, ops::Range};

use super::{
    sql::{Conditions, Insert, OnConflict, Statement, one_of, params},
    tables::{CallTermRow, RefusalTermRow},
};
use crate::{
    domain::call::{Call, Erased, Tagger},
    policy::admit::{Changes, WorkingSet},
};

/// A search looks into each segment once, and a batch rewrites much of the newest one. These are on disk.
const CALLS_IN_SEGMENT: i64 = 1024;
const RECORDS_IN_SEGMENT: i64 = 16_384;

pub(super) fn call_rows(call: &Call, tagger: &Tagger) -> impl Iterator<Item = CallTermRow> {
    call.search_terms(tagger)
        .into_iter()
        .map(|term| CallTermRow {
            segment: call.number / CALLS_IN_SEGMENT,
            term,
            number: call.number,
        })
}

pub(super) fn refusal_row(term: i64, position: u64) -> RefusalTermRow {
    RefusalTermRow {
        segment: segment_of_record(position),
        term,
        position,
    }
}

fn segment_of_record(position: u64) -> i64 {
    i64::try_from(position).unwrap_or(i64::MAX) / RECORDS_IN_SEGMENT
}

/// The terms of a batch's calls that are new, or have other ids now.
pub(super) fn added(set: &WorkingSet, changes: &Changes, tagger: &Tagger) -> Insert {
    let mut rows = Vec::new();
    for call in changes.calls.iter().filter_map(|id| set.loaded_call(*id)) {
        let before = changes.before.get(&call.id);
        if before.is_none_or(|before| before.lacks_ids_of(call))
            || changes.erased.contains(&call.id)
        {
            rows.extend(call_rows(call, tagger));
        }
    }
    Insert::new(rows, OnConflict::KeepOld)
}

/// Deletes the terms of calls that have lost their details. These run first, since the provider's id is added again.
pub(super) fn erased(set: &WorkingSet, changes: &Changes) -> Vec<Statement> {
    let mut by_segment = BTreeMap::<i64, Vec<i64>>::new();
    for call in changes.erased.iter().filter_map(|id| set.loaded_call(*id)) {
        if call.erased == Erased::Details {
            let segment = call.number / CALLS_IN_SEGMENT;
            by_segment.entry(segment).or_default().push(call.number);
        }
    }
    let mut statements = Vec::new();
    for (segment, numbers) in by_segment {
        if let Some((marks, mut params)) = one_of(numbers) {
            params.push(segment.into());
            let sql = format!("DELETE FROM call_terms WHERE number IN ({marks}) AND segment = ?");
            statements.push(Statement::new(sql, params));
        }
    }
    statements
}

/// Deletes the terms of the records at these positions.
pub(super) fn forget_records(positions: &Range<u64>) -> Statement {
    let sql = "DELETE FROM refusal_terms WHERE segment >= ? AND segment <= ? AND position >= ? AND position < ?";
    let first = segment_of_record(positions.start);
    let last = segment_of_record(positions.end);
    Statement::new(sql, params![first, last, positions.start, positions.end])
}

/// Holds where `column` is the number of a call that has one of these terms.
pub(super) fn has_call_term(column: &str, terms: Vec<i64>) -> Conditions {
    let last = format!("SELECT max(number) / {CALLS_IN_SEGMENT} FROM calls");
    has_term(column, "SELECT number FROM call_terms", &last, terms)
}

/// Holds for the records of refusals that have one of these terms.
pub(super) fn has_refusal_term(terms: Vec<i64>) -> Conditions {
    let last = format!("SELECT max(position) / {RECORDS_IN_SEGMENT} FROM records");
    has_term(
        "position",
        "SELECT position FROM refusal_terms",
        &last,
        terms,
    )
}

fn has_term(column: &str, select: &str, last_segment: &str, terms: Vec<i64>) -> Conditions {
    let segments = format!(
        "WITH RECURSIVE segments(n) AS ({last_segment} UNION ALL SELECT n - 1 FROM segments WHERE n > 0) SELECT n FROM segments"
    );
    let mut conditions = Conditions::default();
    let (marks, params) = one_of(terms).unwrap_or(("NULL".into(), Vec::new()));
    conditions.add(
        format!("{column} IN ({select} WHERE term IN ({marks}) AND segment IN ({segments}))"),
        params,
    );
    conditions
}
