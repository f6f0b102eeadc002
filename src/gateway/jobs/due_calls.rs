//! The worker: it starts approved calls, expires holds, gives up on lapsed sends, and resends unknown ones.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::mpsc, time::sleep};

use super::trouble::Trouble;
use crate::{
    domain::{
        call::{CallId, State},
        time::Time,
    },
    gateway::Gateway,
    policy::admit::ReadSet,
    store::StoreError,
};

const POLL: Duration = Duration::from_millis(200);
/// How many calls in each state are worked on at once, so that a flood of expiries cannot delay an approval.
const AT_ONCE: usize = 128;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(300);
/// Damaged calls that are set aside do not use up `AT_ONCE`, up to this many.
const MAX_SET_ASIDE: usize = 1000;
/// How many sends a server can have had under way when it stopped.
const MAX_UNDER_WAY: usize = 100_000;
pub(super) const STATES: [State; 4] = [
    State::Approved,
    State::Executing,
    State::OutcomeUnknown,
    State::PendingApproval,
];

/// What a call's task tells the worker.
enum Progress {
    Failed(CallId, StoreError),
    SetAside(CallId),
    Done(CallId),
}

struct Worker {
    gateway: Arc<Gateway>,
    /// The state in which each call was taken up, or `None` once it is set aside.
    taken: HashMap<CallId, Option<State>>,
    report: mpsc::Sender<Progress>,
    finding: Trouble,
    running: Trouble,
}

pub async fn run(gateway: Arc<Gateway>) {
    let (report, mut reports) = mpsc::channel(4 * AT_ONCE);
    let mut worker = Worker {
        gateway,
        taken: HashMap::new(),
        report,
        finding: Trouble::new("looking for due calls"),
        running: Trouble::new("working on a due call"),
    };
    loop {
        let mut has_backlog = false;
        for state in STATES {
            has_backlog |= worker.take_up(state).await;
        }
        tokio::select! {
            () = sleep(POLL) => {}
            () = worker.gateway.store.work_arrived() => {}
            Some(progress) = reports.recv(), if has_backlog => worker.note(progress),
        }
        while let Ok(progress) = reports.try_recv() {
            worker.note(progress);
        }
    }
}

impl Worker {
    /// Starts a task for each due call in this state that there is room for. Returns whether more are due.
    async fn take_up(&mut self, state: State) -> bool {
        let room = AT_ONCE
            - self
                .taken
                .values()
                .filter(|taken| **taken == Some(state))
                .count();
        let limit = AT_ONCE + self.taken.len().min(AT_ONCE + MAX_SET_ASIDE);
        let due = self.gateway.store.due(state, Time::now(), limit).await;
        let Some(mut due) = self.finding.check(due) else {
            return false;
        };
        due.retain(|id| !self.taken.contains_key(id));
        for id in due.iter().take(room) {
            self.taken.insert(*id, Some(state));
            tokio::spawn(work_on(self.gateway.clone(), *id, self.report.clone()));
        }
        due.len() > room
    }

    fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Failed(id, error) => self.running.note(format_args!("{id}: {error}")),
            Progress::SetAside(id) => {
                self.taken.insert(id, None);
            }
            Progress::Done(id) => {
                self.taken.remove(&id);
            }
        }
    }
}

/// A report is lost only when the worker has stopped, and then nobody needs it.
async fn work_on(gateway: Arc<Gateway>, id: CallId, report: mpsc::Sender<Progress>) {
    let tracked = gateway.clone();
    match gateway
        .tasks
        .spawn(async move { tracked.run_due(id).await })
        .await
    {
        Ok(Ok(())) => {}
        Ok(Err(error @ StoreError::Damaged(_))) => {
            tracing::error!(call = %id, "set aside: {error}");
            report.send(Progress::SetAside(id)).await.ok();
            sleep(PAUSE_AFTER_DAMAGE).await;
        }
        Ok(Err(error)) => {
            report.send(Progress::Failed(id, error)).await.ok();
            sleep(PAUSE_AFTER_ERROR).await;
        }
        Err(error) => {
            tracing::error!(call = %id, "its task failed: {error}");
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }
    report.send(Progress::Done(id)).await.ok();
}

/// On a store with one server, whatever was executing when this one started has lost its sender.
pub async fn recover(gateway: &Gateway) -> Result<(), StoreError> {
    if gateway.store.is_shared() {
        return Ok(());
    }
    let executing = gateway
        .store
        .due(State::Executing, Time(i64::MAX), MAX_UNDER_WAY)
        .await?;
    for ids in executing.chunks(AT_ONCE) {
        for result in join_all(ids.iter().map(|id| abandon(gateway, *id))).await {
            match result {
                // The writer has logged it, and the worker will set it aside.
                Ok(()) | Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

async fn abandon(gateway: &Gateway, id: CallId) -> Result<(), StoreError> {
    tracing::warn!(call = %id, "was being sent when the gateway stopped; its outcome is unknown");
    gateway
        .store
        .transact(ReadSet::call(id), move |set| set.abandon(id))
        .await
}
