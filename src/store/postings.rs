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

/// What one transaction changes in the books.
#[derive(Default)]
pub(super) struct Entries {
    postings: Vec<PostingRow>,
    /// What to add to each total, by its slot and kind.
    totals: BTreeMap<(i64, i64), TotalRow>,
    /// The slots in which a total may have been emptied.
    lessened: BTreeSet<i64>,
    removals: Vec<Statement>,
}

impl Entries {
    pub fn of_batch(set: &WorkingSet, changes: &Changes) -> Self {
        let mut entries = Self::default();
        for call in changes.calls.iter().filter_map(|id| set.loaded_call(*id)) {
            let before = changes.before.get(&call.id);
            let before = before.and_then(|before| before.booking.as_ref());
            entries.enter(call.number, before, call.booking().as_ref());
        }
        entries
    }

    /// Moves one call's money from where it was counted to where it counts now.
    pub fn enter(&mut self, number: i64, before: Option<&Booking>, now: Option<&Booking>) {
        if before == now {
            return;
        }
        let old_rows = before.map_or(Vec::new(), |booking| self.add(number, booking, -1));
        let new_rows = now.map_or(Vec::new(), |booking| self.add(number, booking, 1));
        self.lessened.extend(old_rows.iter().map(|row| row.slot));
        if old_rows.len() > new_rows.len() {
            let sql = "DELETE FROM postings WHERE number = ? AND part >= ?";
            let kept = new_rows.len() as i64;
            self.removals
                .push(Statement::new(sql, params![number, kept]));
        }
        self.postings.extend(new_rows);
    }

    /// Adds a call to the totals, or with a `sign` of -1 takes it away. Returns its postings.
    fn add(&mut self, number: i64, booking: &Booking, sign: i64) -> Vec<PostingRow> {
        let roles = booking.roles.as_deref().unwrap_or_default();
        let slot = slot_of(booking.time);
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
                roles,
                currency,
            ]);
            let kind = Tag(std::array::from_fn(|index| hash[index])).index();
            let total = self.totals.entry((slot, kind)).or_insert_with(|| TotalRow {
                slot,
                kind,
                figure: posting.figure.name(),
                state: booking.state.name(),
                tool: booking.tool.clone(),
                action: booking.action_id.clone(),
                agent: booking.agent_id.clone(),
                rules: booking.rules.clone(),
                deciders: booking.deciders.clone(),
                roles: roles.into(),
                currency,
                calls: 0,
                high: 0,
                low: 0,
                first_number: number,
                last_number: number,
            });
            total.calls += sign;
            total.high += sign * (minor / HIGH_UNIT);
            total.low += sign * (minor % HIGH_UNIT);
            total.first_number = total.first_number.min(number);
            total.last_number = total.last_number.max(number);
            rows.push(PostingRow {
                number,
                part,
                slot,
                kind,
                minor,
            });
        }
        rows
    }

    /// The rows to write, and the statements to run after that.
    pub fn into_changes(mut self) -> ([Insert; 2], Vec<Statement>) {
        if let Some((marks, slots)) = one_of(self.lessened) {
            let sql = format!("DELETE FROM totals WHERE slot IN ({marks}) AND calls = 0");
            self.removals.push(Statement::new(sql, slots));
        }
        self.postings.sort_by_key(|row| (row.number, row.part));
        let inserts = [
            Insert::new(self.postings, OnConflict::UPDATE),
            Insert::new(self.totals.into_values(), ADD_TO_TOTAL),
        ];
        (inserts, self.removals)
    }
}
