//! Shares out a fixed number of bytes. An account may hold as much as it leaves free, so one that hoards gets half of
//! the pool, a second gets half of the rest, and there is room for whoever holds little.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Giving back less than this wakes only those who wait in the same account.
const WAKES_ALL_BYTES: usize = 64 << 10;

/// In a pool with an overdraft, a lease up to this size may take whatever is free.
const MODEST_BYTES: usize = 256 << 10;

/// The bytes that are shared out.
#[derive(Default)]
pub struct Pool {
    totals: Mutex<Totals>,
    freed: Notify,
    /// Each account's oldest lease may grow even when the pool is empty.
    may_overdraw: bool,
}

#[derive(Default)]
struct Totals {
    capacity: usize,
    used: usize,
}

/// One party's part of a pool.
pub struct Account {
    pool: Arc<Pool>,
    /// Locked only while the pool's totals are.
    held: Mutex<Held>,
    next_lease: AtomicU64,
    freed: Notify,
}

#[derive(Default)]
struct Held {
    bytes: usize,
    /// Each lease's bytes, oldest first.
    leases: BTreeMap<u64, usize>,
}

/// Some of an account's bytes, which go back when this is dropped. It starts with none.
pub struct Lease {
    account: Arc<Account>,
    number: u64,
    was_used: AtomicBool,
}

impl Pool {
    /// A pool in which no account ever waits for another.
    pub fn with_overdraft() -> Self {
        Self {
            may_overdraw: true,
            ..Self::default()
        }
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.totals.lock().capacity = bytes;
        self.freed.notify_waiters();
    }

    pub fn used(&self) -> usize {
        self.totals.lock().used
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account {
            pool: self.clone(),
            held: Mutex::default(),
            next_lease: AtomicU64::new(0),
            freed: Notify::new(),
        })
    }
}

impl Account {
    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease {
            account: self.clone(),
            number: self.next_lease.fetch_add(1, Ordering::Relaxed),
            was_used: AtomicBool::new(false),
        }
    }

    /// Whether it could take this many more bytes now.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let totals = self.pool.totals.lock();
        let held = self.held.lock().bytes;
        held == 0 || is_within_share(&totals, held, bytes)
    }
}

fn is_within_share(totals: &Totals, held: usize, more: usize) -> bool {
    held + more <= totals.capacity.saturating_sub(totals.used + more)
}

impl Lease {
    /// Makes it this large, if its account has room. Making it smaller always works.
    pub fn try_resize(&self, bytes: usize) -> bool {
        self.change(bytes, false)
    }

    /// For bytes that are in memory already. The account's later leases pay for them.
    pub fn force_resize(&self, bytes: usize) {
        self.change(bytes, true);
    }

    /// Waits until it can be this large. The caller bounds the time.
    pub async fn resize(&self, bytes: usize) {
        loop {
            let in_pool = pin!(self.account.pool.freed.notified());
            let in_account = pin!(self.account.freed.notified());
            if self.try_resize(bytes) {
                return;
            }
            futures_util::future::select(in_pool, in_account).await;
        }
    }

    fn change(&self, bytes: usize, is_forced: bool) -> bool {
        let account = &self.account;
        let pool = &account.pool;
        let mut totals = pool.totals.lock();
        let mut held = account.held.lock();
        let before = held.leases.get(&self.number).copied().unwrap_or(0);
        if bytes > before && !is_forced {
            let more = bytes - before;
            // The oldest may pass the share, or leases that grow bit by bit could all wait for one another.
            let is_oldest = held.leases.range(..self.number).next().is_none();
            let fits = totals.used + more <= totals.capacity || totals.used == before;
            let may_pass_share = if pool.may_overdraw {
                is_oldest || (fits && bytes <= MODEST_BYTES)
            } else {
                is_oldest && fits
            };
            if !is_within_share(&totals, held.bytes, more) && !may_pass_share {
                return false;
            }
        }
        totals.used = totals.used - before + bytes;
        held.bytes = held.bytes - before + bytes;
        if bytes == 0 {
            held.leases.remove(&self.number);
        } else {
            held.leases.insert(self.number, bytes);
            self.was_used.store(true, Ordering::Relaxed);
        }
        drop(held);
        drop(totals);

        if before >= bytes + WAKES_ALL_BYTES {
            pool.freed.notify_waiters();
        } else if before > bytes {
            account.freed.notify_waiters();
        }
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if *self.was_used.get_mut() {
            self.force_resize(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn hoard(account: &Arc<Account>) -> Vec<Lease> {
        let leases = (0..1000).map(|_| account.lease());
        leases.filter(|lease| lease.try_resize(10)).collect()
    }

    #[test]
    fn each_hoarder_gets_half_of_what_is_left() {
        let pool = Arc::new(Pool::default());
        pool.set_capacity(1600);
        let hoards: Vec<_> = (0..3).map(|_| hoard(&pool.account())).collect();
        assert_eq!(
            hoards.iter().map(Vec::len).collect::<Vec<_>>(),
            [80, 40, 20]
        );
        assert!(pool.account().lease().try_resize(200));
        assert!(!pool.account().lease().try_resize(201));
        drop(hoards);
        assert_eq!(pool.used(), 0);
    }

    #[test]
    fn a_lease_waits_only_for_its_own_account_where_the_pool_may_be_overdrawn() {
        let pool = Arc::new(Pool::with_overdraft());
        pool.set_capacity(100);
        let account = pool.account();
        let [first, second] = [account.lease(), account.lease()];
        assert!(first.try_resize(500));
        assert!(pool.account().lease().try_resize(500));

        let mut waiting = Box::pin(second.resize(500));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(first);
        assert!(waiting.now_or_never().is_some());
    }
}
