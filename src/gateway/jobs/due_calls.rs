//! The worker: it starts approved calls, resends unknown ones, expires holds and gives up on lapsed sends. Each lane
//! has its own places, so calls for an upstream that hangs delay no others.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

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
    store::{Due, Lane, StoreError},
};

const POLL: Duration = Duration::from_millis(200);
/// How many calls of one line are worked on at once. Beyond the first, they may have this many bytes between them.
const AT_ONCE: usize = 32;
const BYTES_AT_ONCE: usize = 1 << 20;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(300);
/// Damaged calls that are set aside do not use up `AT_ONCE`, up to this many.
const MAX_SET_ASIDE: usize = 1000;
/// How many sends a server can have had under way when it stopped.
const MAX_UNDER_WAY: usize = 100_000;
const QUEUED_REPORTS: usize = 1024;
pub(super) const WITH_DEADLINES: [State; 3] =
    [State::Approved, State::Executing, State::PendingApproval];

/// A line of work that has places of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Line {
    Deadlines(State),
    Sends(Lane),
}

/// A call that is being worked on.
struct Taken {
    /// `None` once it is set aside.
    line: Option<Line>,
    bytes: usize,
}

/// What a call's task tells the worker.
enum Progress {
    Failed(CallId, StoreError),
    SetAside(CallId),
    Done(CallId),
}

struct Worker {
    gateway: Arc<Gateway>,
    taken: HashMap<CallId, Taken>,
    /// The lanes that have work, those that were served longest ago first.
    turns: Vec<Lane>,
    report: mpsc::Sender<Progress>,
    finding: Trouble,
    running: Trouble,
}

pub async fn run(gateway: Arc<Gateway>) {
    let (report, mut reports) = mpsc::channel(QUEUED_REPORTS);
    let mut worker = Worker {
        gateway,
        taken: HashMap::new(),
        turns: Vec::new(),
        report,
        finding: Trouble::new("looking for due calls"),
        running: Trouble::new("working on a due call"),
    };
    loop {
        let taken_up = worker.take_up_all().await;
        let has_backlog = worker.finding.check(taken_up) == Some(true);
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
    /// Returns whether more calls are due than there was room for.
    async fn take_up_all(&mut self) -> Result<bool, StoreError> {
        let store = self.gateway.store.clone();
        let now = store.now();
        let mut has_backlog = false;
        self.line_up(store.ready_lanes(now).await?);
        let mut waiting = VecDeque::new();
        for lane in &self.turns {
            let line = Line::Sends(lane.clone());
            if self.in_line(&line).count() < AT_ONCE {
                let due = store.ready_in(lane, now, self.look_ahead()).await?;
                waiting.push_back((line, due.into_iter()));
            } else {
                has_backlog = true;
            }
        }
        for state in WITH_DEADLINES {
            let due = store.overdue(state, now, self.look_ahead()).await?;
            waiting.push_back((Line::Deadlines(state), due.into_iter()));
        }
        // One call from each line in turn, since an upstream's lanes share its pace.
        while let Some((line, mut due)) = waiting.pop_front() {
            let Some(call) = due.find(|call| !self.taken.contains_key(&call.id)) else {
                continue;
            };
            if self.has_room(&line, &call) {
                self.take_up(&line, call);
                waiting.push_back((line, due));
            } else {
                has_backlog = true;
            }
        }
        Ok(has_backlog)
    }

    /// Lanes keep their places, and new ones go first.
    fn line_up(&mut self, mut ready: Vec<Lane>) {
        self.turns.retain(|lane| ready.contains(lane));
        ready.retain(|lane| !self.turns.contains(lane));
        self.turns.splice(..0, ready);
    }

    fn in_line(&self, line: &Line) -> impl Iterator<Item = &Taken> {
        self.taken
            .values()
            .filter(move |taken| taken.line.as_ref() == Some(line))
    }

    /// How many due calls to read, so that those which are taken already do not hide the rest.
    fn look_ahead(&self) -> usize {
        let set_aside = self.taken.values().filter(|taken| taken.line.is_none());
        2 * AT_ONCE + set_aside.count().min(MAX_SET_ASIDE)
    }

    /// If it has, the call is counted in its upstream's pace.
    fn has_room(&self, line: &Line, call: &Due) -> bool {
        let in_lane = self.in_line(line).count();
        let bytes: usize = self.in_line(line).map(|taken| taken.bytes).sum();
        if in_lane >= AT_ONCE || (in_lane > 0 && bytes + call.bytes > BYTES_AT_ONCE) {
            return false;
        }
        let Line::Sends(lane) = line else {
            return true;
        };
        let is_for_same_upstream = |taken: &&Taken| matches!(&taken.line, Some(Line::Sends(other)) if other.upstream_id() == lane.upstream_id());
        let in_all_lanes = self.taken.values().filter(is_for_same_upstream).count();
        let live = self.gateway.live_config();
        let upstream = live.upstream_with_id(lane.upstream_id());
        upstream.is_none_or(|upstream| upstream.takes_backlog(in_lane, in_all_lanes))
    }

    fn take_up(&mut self, line: &Line, call: Due) {
        if let Line::Sends(lane) = line {
            self.turns.retain(|other| other != lane);
            self.turns.push(lane.clone());
        }
        let taken = Taken {
            line: Some(line.clone()),
            bytes: call.bytes,
        };
        self.taken.insert(call.id, taken);
        tokio::spawn(work_on(
            self.gateway.clone(),
            line.clone(),
            call,
            self.report.clone(),
        ));
    }

    fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Failed(id, error) => self.running.note(format_args!("{id}: {error}")),
            Progress::SetAside(id) => {
                self.taken.insert(
                    id,
                    Taken {
                        line: None,
                        bytes: 0,
                    },
                );
            }
            Progress::Done(id) => {
                self.taken.remove(&id);
            }
        }
    }
}

/// A report is lost only when the worker has stopped, and then nobody needs it.
async fn work_on(gateway: Arc<Gateway>, line: Line, due: Due, report: mpsc::Sender<Progress>) {
    let id = due.id;
    let tracked = gateway.clone();
    let task = gateway.tasks.spawn(async move {
        match line {
            Line::Deadlines(_) => tracked.apply_deadline(&due).await,
            Line::Sends(_) => tracked.send_queued(id).await,
        }
    });
    match task.await {
        Ok(Ok(())) => {}
        Ok(Err(error @ (StoreError::Damaged(_) | StoreError::TooMuch(_)))) => {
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
        .overdue(State::Executing, Time(i64::MAX), MAX_UNDER_WAY)
        .await?;
    for calls in executing.chunks(AT_ONCE) {
        for result in join_all(calls.iter().map(|due| abandon(gateway, due))).await {
            match result {
                // The writer has logged it, and the worker will set it aside.
                Ok(()) | Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

async fn abandon(gateway: &Gateway, due: &Due) -> Result<(), StoreError> {
    let id = due.id;
    tracing::warn!(call = %id, "was being sent when the gateway stopped; its outcome is unknown");
    let read_set = ReadSet {
        large_bytes: due.bytes,
        ..ReadSet::call(id)
    };
    gateway
        .store
        .transact(read_set, move |set| set.abandon(id))
        .await
}
