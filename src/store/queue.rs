//! What the worker has to do: the queue of calls to send, and the calls whose deadline has passed.

use super::{
    Store, StoreError,
    sql::{Insert, OnConflict, Param, Statement, one_of, params},
    tables::QueueRow,
};
use crate::{
    domain::{
        call::{Call, CallId, State},
        time::Time,
    },
    policy::admit::{Changes, Obstacle, WorkingSet},
};

const MAX_LANES: usize = 10_000;

/// One agent's calls to one upstream. Each lane has its own share of the worker.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lane(String);

/// A call that the worker should look at.
pub struct Due {
    pub id: CallId,
    /// About how many bytes looking at it will load, if that is more than usual.
    pub bytes: usize,
}

impl Lane {
    fn of(call: &Call) -> Self {
        Self([call.inputs.upstream_id(), " ", call.inputs.agent_id()].concat())
    }

    pub fn upstream_id(&self) -> &str {
        self.0
            .split_once(' ')
            .map_or(&self.0, |(upstream, _)| upstream)
    }
}

fn stored(obstacle: Obstacle) -> i64 {
    match obstacle {
        Obstacle::Freeze => -1,
        Obstacle::Call(number) => number,
    }
}

impl QueueRow {
    /// `None` if the call does not belong in the queue.
    pub fn new(call: &Call, waits_for: Option<Obstacle>) -> Option<Self> {
        Some(Self {
            ready_at: call.ready_at()?,
            number: call.number,
            id: call.id,
            lane: Lane::of(call).0,
            waits_for: waits_for.map_or(0, stored),
            large_bytes: call.large_bytes() as u64,
        })
    }
}

/// A batch's changes to the queue. The statements run after the rows are written, so a call that is parked and
/// woken in one batch is awake.
pub(super) fn changes(set: &WorkingSet, changes: &Changes) -> (Insert, Vec<Statement>) {
    let only_parked = changes
        .parked
        .keys()
        .filter(|id| !changes.calls.contains(id));
    let mut rows = Vec::new();
    let mut left = Vec::new();
    for call in changes
        .calls
        .iter()
        .chain(only_parked)
        .filter_map(|id| set.loaded_call(*id))
    {
        match QueueRow::new(call, changes.parked.get(&call.id).copied()) {
            Some(row) => rows.push(row),
            None if changes.dequeued.contains(&call.id) => left.push(call.number),
            None => {}
        }
    }
    let mut statements = Vec::new();
    if let Some((marks, numbers)) = one_of(left) {
        let sql = format!("DELETE FROM queue WHERE number IN ({marks})");
        statements.push(Statement::new(sql, numbers));
    }
    if let Some((marks, ended)) = one_of(changes.lifted.iter().copied().map(stored)) {
        let sql = format!("UPDATE queue SET waits_for = 0 WHERE waits_for IN ({marks})");
        statements.push(Statement::new(sql, ended));
    }
    (Insert::new(rows, OnConflict::UPDATE), statements)
}

/// Other files may put a parked call beyond its freeze, or on another account.
pub(super) fn wake_all() -> Statement {
    Statement::new(
        "UPDATE queue SET waits_for = 0 WHERE waits_for <> 0",
        Vec::new(),
    )
}

impl Store {
    /// Returns when a call has been approved or woken, on any replica.
    pub async fn work_arrived(&self) {
        self.shared.watchers.work.notified().await;
    }

    /// The lanes that have a call to send by `time`. It reads one row of each, however long they are.
    pub async fn ready_lanes(&self, time: Time) -> Result<Vec<Lane>, StoreError> {
        let sql = "SELECT lane, ready_at FROM queue WHERE waits_for = 0 AND lane > ? ORDER BY lane, ready_at LIMIT 1";
        let mut lanes = Vec::new();
        let mut last = String::new();
        for _ in 0..MAX_LANES {
            let Some(row) = self.read_one(sql, params![last]).await? else {
                break;
            };
            last = row.get(0)?;
            if Time(row.get(1)?) <= time {
                lanes.push(Lane(last.clone()));
            }
        }
        Ok(lanes)
    }

    /// A lane's calls that can be sent by `time`, those that have waited longest first.
    pub async fn ready_in(
        &self,
        lane: &Lane,
        time: Time,
        limit: usize,
    ) -> Result<Vec<Due>, StoreError> {
        let sql = "SELECT id, large_bytes FROM queue WHERE waits_for = 0 AND lane = ? AND ready_at <= ? \
                   ORDER BY ready_at, number LIMIT ?";
        self.due(sql, params![lane.0.as_str(), time, limit as i64])
            .await
    }

    /// Calls in `state` whose deadline is no later than `time`, most overdue first.
    pub async fn overdue(
        &self,
        state: State,
        time: Time,
        limit: usize,
    ) -> Result<Vec<Due>, StoreError> {
        let sql = "SELECT id, CAST(length(sealed) AS BIGINT) FROM calls \
                   WHERE state = ? AND due_at IS NOT NULL AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.due(sql, params![state.name(), time, limit as i64])
            .await
    }

    /// An id that was edited into nonsense names no call, and is left out.
    pub(super) async fn due(&self, sql: &str, params: Vec<Param>) -> Result<Vec<Due>, StoreError> {
        let mut due = Vec::new();
        for row in self.shared.database.read_quickly(sql, params).await? {
            if let Some(id) = row.get::<String>(0).ok().and_then(|id| id.parse().ok()) {
                let bytes = row
                    .get::<i64>(1)
                    .ok()
                    .and_then(|bytes| bytes.try_into().ok());
                due.push(Due {
                    id,
                    bytes: bytes.unwrap_or(0),
                });
            }
        }
        Ok(due)
    }
}
