//! Takes long computations off the threads that serve everyone, and lets each party have one at a time.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use tokio::{
    sync::{Notify, Semaphore},
    task::spawn_blocking,
};
use tracing::Instrument;

/// Work that fills more memory than these while it runs is medium, or heavy.
const MEDIUM_ABOVE_BYTES: usize = 256 << 10;
const HEAVY_ABOVE_BYTES: usize = 4 << 20;

static MEDIUM: Semaphore = Semaphore::const_new(4);
/// The largest request takes over 100 MB while it is read, so there is room for only one.
static HEAVY: Semaphore = Semaphore::const_new(1);

/// How much a computation costs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// It runs where it is.
    Light,
    Medium,
    Heavy,
}

impl Effort {
    /// For work that fills this much memory.
    pub fn of(bytes: usize) -> Self {
        if bytes > HEAVY_ABOVE_BYTES {
            Self::Heavy
        } else if bytes > MEDIUM_ABOVE_BYTES {
            Self::Medium
        } else {
            Self::Light
        }
    }
}

/// One party's turn at the cores. Its other computations wait here, not in the lines that all parties share.
pub struct CpuShare(Arc<Semaphore>);

impl Default for CpuShare {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl CpuShare {
    pub async fn run<T: Send + 'static>(
        &self,
        effort: Effort,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if effort == Effort::Light {
            return work();
        }
        Box::pin(self.poll(effort, async move { work() })).await
    }

    /// Runs a future that computes between its waits. It has the turn only while it computes.
    pub async fn poll<T: Send + 'static>(
        &self,
        effort: Effort,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let shared = if effort == Effort::Heavy {
            &HEAVY
        } else {
            &MEDIUM
        };
        let mut work = Box::pin(work.in_current_span());
        let woken = Arc::new(Woken::default());
        loop {
            // Neither is ever closed.
            let turn = self.0.clone().acquire_owned().await;
            let place = shared.acquire().await;
            let waker = Waker::from(woken.clone());
            let step = spawn_blocking(move || {
                let _held = (turn, place);
                let progress = work.as_mut().poll(&mut Context::from_waker(&waker));
                (work, progress)
            });
            match step.await {
                Ok((_, Poll::Ready(value))) => return value,
                Ok((unfinished, Poll::Pending)) => work = unfinished,
                Err(error) => match error.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    // The process is ending.
                    Err(_) => return std::future::pending().await,
                },
            }
            woken.0.notified().await;
        }
    }
}
