//! How fast one agent may call on this replica, so that a flood from it does not starve the others.

use std::{sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::domain::call::{Code, Refusal};

/// An agent's requests beyond these are refused.
const UNDER_WAY: usize = 1024;
/// Those beyond these wait in the agent's own line, not in the queues that all agents share.
const AT_ONCE: usize = 64;
const STORE_WAIT: Duration = Duration::from_secs(5);

/// One agent's rate limit, and its share of the calls that run at once.
pub struct Pace {
    pub(super) quota: Option<Quota>,
    rate: Option<DefaultDirectRateLimiter>,
    under_way: Arc<Semaphore>,
    running: Arc<Semaphore>,
    line: Mutex<()>,
    at_store: Semaphore,
}

/// A request's place, which it gives up when this is dropped.
pub struct Place {
    _under_way: OwnedSemaphorePermit,
    _running: Option<OwnedSemaphorePermit>,
}

impl Pace {
    pub(super) fn new(quota: Option<Quota>) -> Self {
        Self {
            quota,
            rate: quota.map(RateLimiter::direct),
            under_way: Arc::new(Semaphore::new(UNDER_WAY)),
            running: Arc::new(Semaphore::new(AT_ONCE)),
            line: Mutex::new(()),
            at_store: Semaphore::new(AT_ONCE),
        }
    }

    /// Lets one request in, or refuses it if the agent is over its rate or has too many under way.
    pub async fn enter(&self) -> Result<Place, Refusal> {
        let slow_down = |why: &str| {
            Code::RateLimited.because(format!(
                "This agent {why}. Nothing was sent. Wait a moment, then retry with the same key."
            ))
        };
        if self.rate.as_ref().is_some_and(|rate| rate.check().is_err()) {
            return Err(slow_down("is calling faster than its rate"));
        }
        let under_way = self.under_way.clone().try_acquire_owned();
        let under_way = under_way.map_err(|_| slow_down("has too many calls under way"))?;
        // The first in line also goes once all other work has had a turn. That takes no time when the running
        // calls only wait for a slow upstream, and it bounds this wait.
        let others_had_a_turn = async {
            let _first = self.line.lock().await;
            tokio::task::yield_now().await;
        };
        let running = tokio::select! {
            biased;
            permit = self.running.clone().acquire_owned() => permit.ok(),
            () = others_had_a_turn => None,
        };
        Ok(Place {
            _under_way: under_way,
            _running: running,
        })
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
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn beyond_its_share_an_agent_lets_others_go_first_and_beyond_its_bound_it_is_refused() {
        let pace = Pace::new(None);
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
