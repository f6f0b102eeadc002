//! How fast one agent may call on this replica, and how much it may have under way, so that a flood from it does not starve the others.

use std::{sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::{
    domain::call::{Code, Refusal},
    gateway::compartment::Compartment,
    policy::config::Rate,
};

/// An agent's requests beyond these are refused.
const UNDER_WAY: usize = 1024;
/// Those beyond these wait in the agent's own line, not in the queues that all agents share.
const AT_ONCE: usize = 64;
const STORE_WAIT: Duration = Duration::from_secs(10);
/// How many of an agent's requests may wait for a call to end.
const WAITERS: usize = 1000;
/// How many of its calls it may be fetching from the store at once.
const READERS: usize = 2;
const READER_WAIT: Duration = Duration::from_secs(10);

/// All agents' lists together leave connections to the store for people's.
static LISTS: Semaphore = Semaphore::const_new(2);

/// One agent's rate limit, and its share of the calls that run at once.
pub struct Pace {
    pub(super) setting: Option<Rate>,
    pub compartment: Compartment,
    rate: Option<DefaultDirectRateLimiter>,
    under_way: Arc<Semaphore>,
    running: Arc<Semaphore>,
    line: Mutex<()>,
    at_store: Semaphore,
    waiters: Semaphore,
    readers: Semaphore,
    lister: Semaphore,
}

/// A request's place, which it gives up when this is dropped.
pub struct Place {
    _under_way: OwnedSemaphorePermit,
    _running: Option<OwnedSemaphorePermit>,
}

impl Pace {
    pub(super) fn new(setting: Option<Rate>, compartment: Compartment) -> Self {
        let quota = setting
            .and_then(|rate| Some(Quota::with_period(rate.interval())?.allow_burst(rate.count)));
        Self {
            setting,
            compartment,
            rate: quota.map(RateLimiter::direct),
            under_way: Arc::new(Semaphore::new(UNDER_WAY)),
            running: Arc::new(Semaphore::new(AT_ONCE)),
            line: Mutex::new(()),
            at_store: Semaphore::new(AT_ONCE),
            waiters: Semaphore::new(WAITERS),
            readers: Semaphore::new(READERS),
            lister: Semaphore::new(1),
        }
    }

    /// Lets one request in, or refuses it if the agent is over its rate or has too many under way.
    pub async fn enter(&self) -> Result<Place, Refusal> {
        if self.rate.as_ref().is_some_and(|rate| rate.check().is_err()) {
            // Refusals are cheap, but a loop that retries at once would still take most of a core.
            self.let_others_go_first().await;
            return Err(slow_down("is calling faster than its rate"));
        }
        let under_way = self.under_way.clone().try_acquire_owned();
        let under_way =
            under_way.map_err(|_| slow_down(&format!("has {UNDER_WAY} calls under way")))?;
        let running = tokio::select! {
            biased;
            permit = self.running.clone().acquire_owned() => permit.ok(),
            () = self.let_others_go_first() => None,
        };
        Ok(Place {
            _under_way: under_way,
            _running: running,
        })
    }

    /// The first in line goes once all other work has had a turn. That takes no time when the running calls only wait
    /// for a slow upstream, and it bounds this wait.
    async fn let_others_go_first(&self) {
        let _first = self.line.lock().await;
        tokio::task::yield_now().await;
    }

    /// A place in the store's next batch. The runtime is idle while the disk works, so `enter` cannot ration these.
    pub async fn at_store(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        let permit = tokio::time::timeout(STORE_WAIT, self.at_store.acquire()).await;
        permit.ok().and_then(Result::ok).ok_or_else(|| {
            Code::Unavailable.because(
                "The gateway's store is too slow. This try sent nothing. Retry with the same key.",
            )
        })
    }

    /// The right to wait for a call to end.
    pub fn waiter(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        let permit = self.waiters.try_acquire();
        permit.map_err(|_| {
            slow_down(&format!(
                "has {WAITERS} requests that wait for a call to end"
            ))
        })
    }

    /// A turn at fetching one call or result.
    pub async fn reader(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        let permit = tokio::time::timeout(READER_WAIT, self.readers.acquire()).await;
        permit
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| slow_down("is fetching too many calls at once"))
    }

    /// A turn at listing calls.
    pub async fn lister(&self) -> Result<impl Send, Refusal> {
        let turn = async { (self.lister.acquire().await, LISTS.acquire().await) };
        let turn = tokio::time::timeout(READER_WAIT, turn).await;
        turn.map_err(|_| slow_down("is listing calls too often at once"))
    }
}

/// `why` completes "This agent".
pub fn slow_down(why: &str) -> Refusal {
    Code::RateLimited.because(format!(
        "This agent {why}. This try sent nothing. Wait a moment, then retry with the same key."
    ))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::gateway::compartment::Pools;

    #[tokio::test]
    async fn beyond_its_share_an_agent_lets_others_go_first_and_beyond_its_bound_it_is_refused() {
        let pace = Pace::new(None, Pools::default().compartment());
        let at_once = || tokio::task::unconstrained(pace.enter()).now_or_never();
        let mut places: Vec<_> = (0..AT_ONCE)
            .map(|_| at_once().unwrap().ok().unwrap())
            .collect();
        assert!(at_once().is_none());
        for _ in AT_ONCE..UNDER_WAY {
            places.push(pace.enter().await.ok().unwrap());
        }
        assert_eq!(pace.enter().await.err().unwrap().code, Code::RateLimited);
        places.swap_remove(0);
        assert!(at_once().unwrap().is_ok());
    }
}
