//! Loads what a batch turns out to need once its first rows are in: further counters, and the stored calls that its
//! policies have yet to count.

use super::{
    StoreError,
    database::{Connection, Lock},
    load,
    lookups::Wanted,
    sql::params,
    transaction::Transaction,
    vault::Vault,
};
use crate::{
    domain::{call::State, time::Time},
    policy::admit::{Backlog, BacklogPage, CatchUp, ReadSet, WorkingSet},
    system::faults,
};

/// How many stored calls one transaction adds to a limit that is catching up.
const RECOUNT_CALLS: i64 = 200;
/// How many it looks through for those.
const RECOUNT_SPAN: i64 = 20_000;

pub(super) const LAST_ARRIVAL: &str = "SELECT created_at FROM calls ORDER BY number DESC LIMIT 1";

/// A usual batch needs nothing more, and makes no trip here.
pub(super) async fn run(
    connection: &mut Connection,
    transaction: &mut Transaction,
    read_sets: &[&ReadSet],
) -> Result<(), StoreError> {
    let Transaction { set, vault, .. } = transaction;
    for read_set in read_sets {
        set.mark_loaded(read_set);
    }
    let mut catch_up = CatchUp::new(recount_calls());
    for read_set in read_sets {
        for backlog in catch_up.backlogs(set, read_set) {
            let page = backlog_page(connection, set, vault, &backlog).await?;
            catch_up.add(set, &backlog, page);
        }
    }

    let mut counters = catch_up.counters(set, read_sets);
    let shares = set.loaded_calls().flat_map(|call| &call.uses);
    counters.extend(shares.map(|share| share.counter));
    counters.retain(|tag| set.loaded_counter(*tag).is_none());
    if !counters.is_empty() {
        let search = Wanted::of_counters(counters).into_search();
        let (_, found) = search.run(connection, Lock::NotNeeded).await?;
        search.put_into(set, found, vault)?;
    }
    catch_up.finish(set, read_sets);
    Ok(())
}

async fn backlog_page(
    connection: &mut Connection,
    set: &mut WorkingSet,
    vault: &Vault,
    backlog: &Backlog<'_>,
) -> Result<BacklogPage, StoreError> {
    let ends = Backlog::ENDS.map(State::name).join("', '");
    // The `|| ''` keeps the planner on the order of numbers, rather than on the index of states.
    let sql = format!(
        "SELECT id, sealed, number FROM calls WHERE number > ? AND number <= ? AND (ended_at IS NULL \
         OR (ended_at > ? AND state || '' IN ('{ends}'))) ORDER BY number LIMIT {}",
        recount_calls()
    );
    let end = backlog.after + RECOUNT_SPAN;
    // If the process started under a fast clock, the calls that it would skip count again once that is put right.
    let (newest, _) = connection.page(LAST_ARRIVAL, Vec::new()).await?;
    let mut back_from = set.earliest_now();
    if let Some(row) = newest.first() {
        back_from = back_from.min(Time(row.get(0)?));
    }
    let values = params![backlog.after, end, back_from - backlog.window];
    let (rows, was_cut) = connection.page(&sql, values).await?;

    let seen = match rows.last() {
        Some(last) if was_cut || rows.len() as i64 == recount_calls() => Some(last.get(2)?),
        _ if end < set.global().last_number => Some(end),
        _ => None,
    };
    let mut calls = Vec::new();
    for row in &rows {
        calls.push(load::put(set, row, vault)?);
    }
    Ok(BacklogPage { calls, seen })
}

fn recount_calls() -> i64 {
    faults::recount_calls().unwrap_or(RECOUNT_CALLS)
}
