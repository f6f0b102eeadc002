//! How jobs reach the writer. People's decisions go first, and large jobs get only a part of its time.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{Outage, job::Job};

pub(super) const QUEUED_JOBS: usize = 4096;
pub(super) const BATCH_JOBS: usize = 256;
const QUEUED_URGENT_JOBS: usize = 1024;
/// Larger jobs have at most `LARGE_KIB` between them in the queue and the batch. One that is larger still goes alone.
const LARGE_ABOVE_BYTES: usize = 8 << 10;
const LARGE_KIB: u32 = 1024;
/// Each agent also has this much of its own, so that a few jobs of modest size never wait for another's flood.
const OWN_KIB: usize = 128;
const LARGE_WAIT: Duration = Duration::from_secs(30);
/// A large job's room stays empty for this many times as long as the job took, so that most batches are small ones.
const REST_FACTOR: u32 = 3;
const MAX_REST: Duration = Duration::from_millis(500);

/// The senders' end.
#[derive(Clone)]
pub(super) struct Intake {
    pub usual: mpsc::Sender<Job>,
    pub urgent: mpsc::Sender<Job>,
    large: Arc<Semaphore>,
    by_agent: Arc<parking_lot::Mutex<HashMap<String, Arc<AgentLine>>>>,
}

struct AgentLine {
    own: Arc<Semaphore>,
    /// Only one of its jobs at a time waits for the room that all share.
    first: Mutex<()>,
}

impl Default for AgentLine {
    fn default() -> Self {
        Self {
            own: Arc::new(Semaphore::new(OWN_KIB)),
            first: Mutex::new(()),
        }
    }
}

/// The writer's end.
pub(super) struct Jobs {
    usual: mpsc::Receiver<Job>,
    urgent: mpsc::Receiver<Job>,
}

/// A large job's room, which is given back some time after this is dropped.
pub(super) struct LargeRoom {
    permit: Option<OwnedSemaphorePermit>,
    since: Instant,
}

pub(super) fn channel() -> (Intake, Jobs) {
    let (usual, usual_jobs) = mpsc::channel(QUEUED_JOBS);
    let (urgent, urgent_jobs) = mpsc::channel(QUEUED_URGENT_JOBS);
    let intake = Intake {
        usual,
        urgent,
        large: Arc::new(Semaphore::new(LARGE_KIB as usize)),
        by_agent: Arc::default(),
    };
    let jobs = Jobs {
        usual: usual_jobs,
        urgent: urgent_jobs,
    };
    (intake, jobs)
}

impl Intake {
    /// Waits until a job of this size may be queued. A small one needs no room.
    pub async fn room_for(&self, agent: &str, bytes: usize) -> Result<Option<LargeRoom>, Outage> {
        if bytes <= LARGE_ABOVE_BYTES {
            return Ok(None);
        }
        let kib = u32::try_from(bytes >> 10).map_or(LARGE_KIB, |kib| kib.min(LARGE_KIB));
        let line = self
            .by_agent
            .lock()
            .entry(agent.into())
            .or_default()
            .clone();
        let room = async {
            if let Ok(own) = line.own.clone().try_acquire_many_owned(kib) {
                return Ok(own);
            }
            let _first = line.first.lock().await;
            self.large.clone().acquire_many_owned(kib).await
        };
        match timeout(LARGE_WAIT, room).await {
            Ok(Ok(permit)) => Ok(Some(LargeRoom {
                permit: Some(permit),
                since: Instant::now(),
            })),
            _ => Err(Outage::QueueFull),
        }
    }
}

impl Drop for LargeRoom {
    fn drop(&mut self) {
        let permit = self.permit.take();
        let rest = (self.since.elapsed() * REST_FACTOR).min(MAX_REST);
        tokio::spawn(async move {
            sleep(rest).await;
            drop(permit);
        });
    }
}

impl Jobs {
    /// Waits for a job. `None` once every sender is gone.
    pub async fn next(&mut self) -> Option<Job> {
        tokio::select! {
            biased;
            Some(job) = self.urgent.recv() => Some(job),
            job = self.usual.recv() => job,
        }
    }

    /// Moves the jobs that are waiting into `taken`, until that has `max`. Returns how many it moved.
    pub fn take_ready(&mut self, taken: &mut Vec<Job>, max: usize) -> usize {
        take_ready(taken, &mut self.urgent, max) + take_ready(taken, &mut self.usual, max)
    }
}

/// Moves what is in the queue now into `taken`, until that has `max` items. Returns how many it moved.
pub(super) fn take_ready<T>(
    taken: &mut Vec<T>,
    queue: &mut mpsc::Receiver<T>,
    max: usize,
) -> usize {
    let before = taken.len();
    while taken.len() < max
        && let Ok(item) = queue.try_recv()
    {
        taken.push(item);
    }
    taken.len() - before
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_flood_of_large_jobs_leaves_another_agent_room_for_a_modest_one() {
        let (intake, _jobs) = channel();
        let at_once = |agent, kib: usize| intake.room_for(agent, kib << 10).now_or_never();
        let flood: Vec<_> = (0..100).map_while(|_| at_once("flood", 60)).collect();
        assert_eq!(flood.len(), 2 + 17);
        assert!(at_once("other", 12).is_some());
        assert!(at_once("other", 500).is_none());
    }
}
