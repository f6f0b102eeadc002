//! Courtesy to a provider. Every request to an upstream passes its gate, which keeps to `rate` and `concurrency`,
//! obeys `Retry-After`, and stops writes after `pause_after` failures. It is kept across reloads.

mod backlog;
mod breaker;
mod busy;
mod rate;

use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, Notify},
    time::timeout_at,
};

pub use self::busy::{Busy, Purpose};
use self::{
    backlog::BacklogPace,
    breaker::{Breaker, Entry},
    rate::Starts,
};
use super::reply::{Exchange, Reply};
use crate::{
    policy::config::UpstreamConfig,
    system::{
        clock::{self, micros, until},
        metrics,
    },
};

/// How long a request waits at the gate, unless the upstream's `timeout` is shorter.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Whom a request is for. Those who wait take turns.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    Agent(&'a str),
    /// The worker and `reconcile`, for which nobody waits.
    Backlog,
    /// The check of a provider's event.
    Events,
}

impl<'a> Party<'a> {
    /// No agent's name has a space.
    fn name(self) -> &'a str {
        match self {
            Self::Agent(name) => name,
            Self::Backlog => "the backlog",
            Self::Events => "the events",
        }
    }
}

#[derive(Default)]
pub struct Gate {
    traffic: parking_lot::Mutex<Traffic>,
    /// Each party's own line. Only its first goes on to `front`, so a flood from one delays another by one turn.
    lines: parking_lot::Mutex<HashMap<String, Arc<Mutex<()>>>>,
    front: Mutex<()>,
    /// A request has ended, or was not sent after all.
    changed: Notify,
}

/// Times are in microseconds of [`clock::pace_us`].
#[derive(Default)]
struct Traffic {
    under_way: u32,
    starts: Starts,
    asked_to_wait_until: i64,
    /// The end of the last such wait that was longer than `PATIENCE`.
    long_wait_until: i64,
    breaker: Breaker,
    backlog: BacklogPace,
}

/// The right to send one request. Dropping it unused gives it back.
pub struct Slot {
    gate: Arc<Gate>,
    config: Arc<UpstreamConfig>,
    is_backlog: bool,
    write: Option<Entry>,
    started_at: Option<i64>,
    was_used: bool,
}

impl Gate {
    /// Waits for the right to send one request. It refuses at once if it knows that the wait would be too long.
    pub async fn enter(
        self: &Arc<Self>,
        config: &Arc<UpstreamConfig>,
        party: Party<'_>,
        purpose: Purpose,
    ) -> Result<Slot, Busy> {
        let deadline = Instant::now() + config.timeout.min(PATIENCE);
        let mut slot = Slot {
            gate: self.clone(),
            config: config.clone(),
            is_backlog: matches!(party, Party::Backlog),
            write: None,
            started_at: None,
            was_used: false,
        };
        // Apart from the line, so that reads do not wait behind writes that may not go.
        if purpose != Purpose::Read {
            let admit = |traffic: &mut Traffic, now| {
                traffic
                    .breaker
                    .admit(config.pause_after, party.name(), purpose, now)
            };
            slot.write = Some(self.wait_for(deadline, admit).await?);
        }

        let is_line_empty = self.front.try_lock().is_ok();
        if is_line_empty && let Ok(now) = self.traffic.lock().start(config, clock::pace_us()) {
            slot.started_at = Some(now);
            return Ok(slot);
        }
        slot.started_at = Some(Box::pin(self.stand_in_line(config, party, deadline)).await?);
        if let Some(entry) = &slot.write {
            let paused = self.traffic.lock().breaker.recheck(entry, clock::pace_us());
            paused?;
        }
        Ok(slot)
    }

    async fn stand_in_line(
        &self,
        config: &UpstreamConfig,
        party: Party<'_>,
        deadline: Instant,
    ) -> Result<i64, Busy> {
        if let Party::Agent(_) = party {
            self.traffic.lock().backlog.note_live_wait(clock::pace_us());
        }
        let line = self
            .lines
            .lock()
            .entry(party.name().into())
            .or_default()
            .clone();
        let turn = async { (line.lock().await, self.front.lock().await) };
        let Ok(_turn) = timeout_at(deadline.into(), turn).await else {
            let busy = self.traffic.lock().check(config, clock::pace_us());
            return Err(busy.err().unwrap_or(Busy::AtRate(Duration::ZERO)));
        };
        self.wait_for(deadline, |traffic, now| traffic.start(config, now))
            .await
    }

    /// Tries `step` again whenever what stopped it may have passed.
    async fn wait_for<T>(
        &self,
        deadline: Instant,
        step: impl Fn(&mut Traffic, i64) -> Result<T, Busy>,
    ) -> Result<T, Busy> {
        loop {
            let changed = pin!(self.changed.notified());
            let busy = match step(&mut self.traffic.lock(), clock::pace_us()) {
                Ok(value) => return Ok(value),
                Err(busy) => busy,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            let wait = busy.wait().unwrap_or(left);
            if left.is_zero() || wait > left || matches!(busy, Busy::Paused { .. }) {
                return Err(busy);
            }
            tokio::select! {
                () = changed => {}
                () = clock::sleep_for_pace(wait) => {}
            }
        }
    }

    /// Whether the worker may take up one more call of a lane, given how many it has under way. If so, it is counted.
    pub fn takes_backlog(
        &self,
        config: &UpstreamConfig,
        in_lane: usize,
        in_all_lanes: usize,
    ) -> bool {
        let now = clock::pace_us();
        let traffic = &mut *self.traffic.lock();
        now >= traffic.asked_to_wait_until
            && in_lane < traffic.breaker.backlog_room(config.pause_after, now)
            && traffic.backlog.take(config, in_all_lanes, now)
    }

    /// Why no write would be sent now, unless it is a wait that requests sit out.
    pub fn pause(&self) -> Option<Busy> {
        let now = clock::pace_us();
        let traffic = self.traffic.lock();
        if now < traffic.long_wait_until {
            return Some(Busy::AskedToWait(until(traffic.asked_to_wait_until, now)));
        }
        traffic.breaker.pause(now)
    }
}

impl Traffic {
    fn check(&self, config: &UpstreamConfig, now: i64) -> Result<(), Busy> {
        if now < self.asked_to_wait_until {
            return Err(Busy::AskedToWait(until(self.asked_to_wait_until, now)));
        }
        if config.concurrency.is_some_and(|max| self.under_way >= max) {
            return Err(Busy::AtConcurrency);
        }
        match config.rate.map(|rate| self.starts.next(rate)) {
            Some(next) if next > now => Err(Busy::AtRate(until(next, now))),
            _ => Ok(()),
        }
    }

    fn start(&mut self, config: &UpstreamConfig, now: i64) -> Result<i64, Busy> {
        self.check(config, now)?;
        self.under_way += 1;
        if let Some(rate) = config.rate {
            self.starts.add(rate, now);
        }
        Ok(now)
    }
}

impl Slot {
    /// Tells the gate what came of the request.
    pub fn finish(mut self, exchange: &Exchange) {
        self.was_used = true;
        let now = clock::pace_us();
        let mut traffic = self.gate.traffic.lock();
        let reply = match exchange {
            Exchange::Answered(reply) => Some(reply),
            Exchange::NotSent(_) | Exchange::Unknown(_) => None,
        };
        traffic
            .backlog
            .note_answer(reply.map(|reply| reply.status), now);
        if let Some(wait) = reply.and_then(Reply::asks_to_wait) {
            let end = now + micros(wait.min(MAX_RETRY_AFTER));
            traffic.backlog.learn_from_pause(end);
            traffic.asked_to_wait_until = traffic.asked_to_wait_until.max(end);
            if wait > PATIENCE {
                traffic.long_wait_until = traffic.asked_to_wait_until;
            }
        }
        if reply.is_some_and(|reply| reply.status == 429 || reply.asks_to_wait().is_some()) {
            metrics::throttled_by(&self.config.name);
        }
        match self.write.take() {
            Some(entry) => traffic
                .breaker
                .finish(entry, exchange, self.config.pause_after, now),
            // A call's write was counted when the worker took it up.
            None if self.is_backlog => traffic.backlog.count(&self.config, now),
            None => {}
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut traffic = self.gate.traffic.lock();
        if let Some(entry) = &self.write {
            traffic.breaker.leave(entry);
        }
        if let Some(started_at) = self.started_at {
            traffic.under_way -= 1;
            if let (Some(rate), false) = (self.config.rate, self.was_used) {
                traffic.starts.take_back(rate, started_at);
            }
        }
        drop(traffic);
        self.gate.changed.notify_waiters();
    }
}
