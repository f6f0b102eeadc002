//! Keeps the books in step with the calls: a batch that changes a call moves its money between the totals.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    sql::{Insert, OnConflict, Statement, one_of, params},
    tables::{PostingRow, TotalRow},
};
use crate::{
    domain::{
        books::{Booking, slot_of},
        call::{Tag, sha256},
        money::Amount,
    },
    policy::admit::{Changes, WorkingSet},
};

/// What one unit of a total's `high` stands for.
pub(super) const HIGH_UNIT: i64 = 1 << 32;
/// In place of a currency.
pub(super) const UNKNOWN_AMOUNT: &str = "?";

const ADD_TO_TOTAL: OnConflict = OnConflict::Set(
    "calls = totals.calls + excluded.calls, high = totals.high + excluded.high, low = totals.low + excluded.low, \
     first_number = CASE WHEN excluded.first_number < totals.first_number THEN excluded.first_number ELSE totals.first_number END, \
     last_number = CASE WHEN excluded.last_number > totals.last_number THEN excluded.last_number ELSE totals.last_number END",
);

/// The rows of one call.
pub(super) fn rows(number: i64, booking: Option<&Booking>) -> Vec<PostingRow> {
    let Some(booking) = booking else {
        return Vec::new();
    };
    let roles = booking.roles.clone().unwrap_or_default();
    let mut rows = Vec::new();
    for (posting, part) in booking.postings.iter().zip(0..) {
        let (currency, minor) = match posting.amount {
            Some(Amount::Exact(money)) => (money.currency.code(), money.minor),
            Some(Amount::Unknown) => (UNKNOWN_AMOUNT, 0),
            None => ("", 0),
        };
        let hash = sha256([
            posting.figure.name(),
            booking.state.name(),
            &booking.tool,
            &booking.action_id,
            &booking.agent_id,
            &booking.rules,
            &booking.deciders,
            &roles,
            currency,
        ]);
        rows.push(PostingRow {
            number,
            part,
            slot: slot_of(booking.time),
            kind: Tag(std::array::from_fn(|index| hash[index])).index(),
            figure: posting.figure.name(),
            state: booking.state.name(),
            tool: booking.tool.clone(),
            action: booking.action_id.clone(),
            agent: booking.agent_id.clone(),
            rules: booking.rules.clone(),
            deciders: booking.deciders.clone(),
            roles: roles.clone(),
            currency,
            minor,
        });
    }
    rows
}

/// A batch's changes to the postings and the totals. The statements run after the rows are written.
pub(super) fn changes(set: &WorkingSet, changes: &Changes) -> ([Insert; 2], Vec<Statement>) {
    let mut postings = Vec::new();
    let mut totals = BTreeMap::new();
    let mut statements = Vec::new();
    let mut lessened = BTreeSet::new();
    for call in changes.calls.iter().filter_map(|id| set.loaded_call(*id)) {
        let before = changes.before.get(&call.id);
        let before = before.and_then(|before| before.booking.as_ref());
        let now = call.booking();
        if before == now.as_ref() {
            continue;
        }
        let old_rows = rows(call.number, before);
        let new_rows = rows(call.number, now.as_ref());
        for row in &old_rows {
            add_to(&mut totals, row, -1);
            lessened.insert(row.slot);
        }
        for row in &new_rows {
            add_to(&mut totals, row, 1);
        }
        if old_rows.len() > new_rows.len() {
            let sql = "DELETE FROM postings WHERE number = ? AND part >= ?";
            let kept = new_rows.len() as i64;
            statements.push(Statement::new(sql, params![call.number, kept]));
        }
        postings.extend(new_rows);
    }
    if let Some((marks, slots)) = one_of(lessened) {
        let sql = format!("DELETE FROM totals WHERE slot IN ({marks}) AND calls = 0");
        statements.push(Statement::new(sql, slots));
    }
    postings.sort_by_key(|row| (row.number, row.part));
    let inserts = [
        Insert::new(postings, OnConflict::UPDATE),
        Insert::new(totals.into_values(), ADD_TO_TOTAL),
    ];
    (inserts, statements)
}

/// `sign` is 1 to add the posting, and -1 to take it away.
fn add_to(totals: &mut BTreeMap<(i64, i64), TotalRow>, posting: &PostingRow, sign: i64) {
    let total = totals
        .entry((posting.slot, posting.kind))
        .or_insert_with(|| TotalRow {
            slot: posting.slot,
            kind: posting.kind,
            figure: posting.figure,
            state: posting.state,
            tool: posting.tool.clone(),
            action: posting.action.clone(),
            agent: posting.agent.clone(),
            rules: posting.rules.clone(),
            deciders: posting.deciders.clone(),
            roles: posting.roles.clone(),
            currency: posting.currency,
            calls: 0,
            high: 0,
            low: 0,
            first_number: posting.number,
            last_number: posting.number,
        });
    total.calls += sign;
    total.high += sign * (posting.minor / HIGH_UNIT);
    total.low += sign * (posting.minor % HIGH_UNIT);
    total.first_number = total.first_number.min(posting.number);
    total.last_number = total.last_number.max(posting.number);
}
