//! The open connections of one listener, and which of them to close when there are too many, or they hold too much.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// A connection with no request for this long is closed. That also ends a client that never reads its reply. Load
/// balancers usually keep theirs for 60 s.
const IDLE: Duration = Duration::from_secs(120);
/// A new connection has this long for its first request before it is the first to make room for others.
const SILENT_AFTER: Duration = Duration::from_secs(1);
/// A connection's buffers grow with what one request brings, and do not shrink. Up to this, they are not counted.
const USUAL_BYTES: usize = 8 << 10;
/// What an HTTP/2 connection is counted as from its first request, for the state of its streams.
const HTTP_2_BYTES: usize = 128 << 10;
const MAX_HELD_BYTES: usize = 32 << 20;

/// Whom a listener serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Their requests and replies are counted in their own shares of memory, so only a connection's buffers count here.
    Agents,
    /// All that their connections bring and take counts here.
    People,
}

impl Audience {
    pub fn max_connections(self) -> usize {
        match self {
            Self::Agents => 4096,
            Self::People => 1024,
        }
    }

    fn max_bytes_of_one(self) -> usize {
        match self {
            Self::Agents => 256 << 10,
            Self::People => MAX_HELD_BYTES / 2,
        }
    }
}

/// The open connections, oldest first.
pub(super) struct Connections {
    audience: Audience,
    open: Mutex<BTreeMap<u64, Arc<Activity>>>,
    held_bytes: AtomicUsize,
}

/// What one connection is doing.
struct Activity {
    opened: Instant,
    state: Mutex<State>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy, Default)]
struct State {
    requests: u64,
    under_way: usize,
    is_http_2: bool,
    /// When bytes came that have not become a request yet.
    partial_since: Option<Instant>,
    idle_since: Option<Instant>,
    /// Since the connection was last idle.
    bytes: usize,
    held_bytes: usize,
    /// A hash of the credential of its last request.
    owner: u64,
}

/// One connection's entry, which it leaves when this is dropped.
pub(super) struct Connection {
    all: Arc<Connections>,
    number: u64,
    activity: Arc<Activity>,
}

/// A request that is being served.
pub(super) struct UnderWay(Arc<Connection>);

impl Connections {
    pub fn new(audience: Audience) -> Arc<Self> {
        Arc::new(Self {
            audience,
            open: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
        })
    }

    /// `None` if there are too many, and all are busy.
    pub fn add(self: &Arc<Self>, number: u64) -> Option<Arc<Connection>> {
        let is_full = self.open.lock().len() >= self.audience.max_connections();
        if is_full && !self.evict_one() {
            return None;
        }
        let activity = Arc::new(Activity {
            opened: Instant::now(),
            state: Mutex::default(),
            evicted: CancellationToken::new(),
        });
        self.open.lock().insert(number, activity.clone());
        Some(Arc::new(Connection {
            all: self.clone(),
            number,
            activity,
        }))
    }

    /// Closes a connection that has stayed silent, or else the oldest of whoever has most, so that no crowd can keep
    /// others out. Returns whether there was one to close.
    pub fn evict_one(&self) -> bool {
        let mut open = self.open.lock();
        let mut counts = HashMap::<u64, usize>::new();
        let mut candidates = Vec::new();
        for (number, activity) in open.iter() {
            let state = *activity.state.lock();
            *counts.entry(state.owner).or_default() += 1;
            if self.may_close(&state) {
                let is_silent = state.requests == 0 && activity.opened.elapsed() > SILENT_AFTER;
                candidates.push((*number, is_silent, state));
            }
        }
        let rank = |(_, is_silent, state): &&(u64, bool, State)| {
            (*is_silent, counts[&state.owner], state.under_way == 0)
        };
        // Of equals, `max_by_key` gives the last.
        let victim = candidates.iter().rev().max_by_key(rank);
        victim.is_some_and(|(number, ..)| self.close(&mut open, *number))
    }

    /// Closes those that hold most, until the rest hold no more than they may.
    fn shed_bytes(&self) {
        let mut open = self.open.lock();
        while self.held_bytes.load(Ordering::Relaxed) > MAX_HELD_BYTES {
            let states = open
                .iter()
                .map(|(number, activity)| (*number, *activity.state.lock()));
            let closable =
                states.filter(|(_, state)| state.held_bytes > 0 && self.may_close(state));
            let Some((number, _)) = closable.rev().max_by_key(|(_, state)| state.held_bytes) else {
                return;
            };
            self.close(&mut open, number);
        }
    }

    /// Agents' requests under way are fewer than their connections. Nothing bounds people's but this.
    fn may_close(&self, state: &State) -> bool {
        state.under_way == 0 || self.audience == Audience::People
    }

    fn close(&self, open: &mut BTreeMap<u64, Arc<Activity>>, number: u64) -> bool {
        let Some(activity) = open.remove(&number) else {
            return false;
        };
        let mut state = activity.state.lock();
        activity.evicted.cancel();
        self.held_bytes
            .fetch_sub(std::mem::take(&mut state.held_bytes), Ordering::Relaxed);
        true
    }
}

impl Connection {
    pub fn audience(&self) -> Audience {
        self.all.audience
    }

    pub async fn evicted(&self) {
        self.activity.evicted.cancelled().await;
    }

    pub fn note_read(&self, bytes: usize) {
        let mut state = self.activity.state.lock();
        // HTTP/2 has pings and other frames that are no part of a request.
        if state.under_way == 0 && !state.is_http_2 {
            state.partial_since.get_or_insert_with(Instant::now);
        }
        state.bytes += bytes;
        let wanted = state.bytes;
        drop(state);
        self.hold(wanted);
    }

    /// Counts the connection as holding at least this much.
    fn hold(&self, bytes: usize) {
        if bytes <= USUAL_BYTES {
            return;
        }
        let mut state = self.activity.state.lock();
        let more = bytes
            .min(self.audience().max_bytes_of_one())
            .saturating_sub(state.held_bytes);
        if more == 0 || self.activity.evicted.is_cancelled() {
            return;
        }
        state.held_bytes += more;
        let before = self.all.held_bytes.fetch_add(more, Ordering::Relaxed);
        drop(state);
        if before + more > MAX_HELD_BYTES {
            self.all.shed_bytes();
        }
    }

    /// Counts a request as under way, until the result is dropped.
    pub fn start_request(self: &Arc<Self>, owner: u64, is_http_2: bool) -> UnderWay {
        let mut state = self.activity.state.lock();
        state.requests += 1;
        state.under_way += 1;
        state.partial_since = None;
        state.owner = owner;
        state.is_http_2 = is_http_2;
        drop(state);
        if is_http_2 {
            self.hold(HTTP_2_BYTES);
        }
        UnderWay(self.clone())
    }

    /// Returns once a request has taken longer than `read_timeout` to begin, or the connection has been idle for [`IDLE`].
    pub async fn gone_quiet(&self, read_timeout: Duration) {
        loop {
            let state = *self.activity.state.lock();
            let left = match (state.partial_since, state.idle_since) {
                _ if state.requests == 0 => {
                    read_timeout.saturating_sub(self.activity.opened.elapsed())
                }
                _ if state.under_way > 0 => read_timeout,
                (Some(since), _) => read_timeout.saturating_sub(since.elapsed()),
                (None, since) => {
                    IDLE.saturating_sub(since.map_or(Duration::ZERO, |since| since.elapsed()))
                }
            };
            if left.is_zero() {
                return;
            }
            sleep(left.min(read_timeout)).await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.close(&mut self.all.open.lock(), self.number);
    }
}

impl UnderWay {
    pub fn note_reply(&self, bytes: usize) {
        if self.0.audience() == Audience::People {
            self.0.hold(bytes);
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let mut state = self.0.activity.state.lock();
        state.under_way -= 1;
        if state.under_way == 0 {
            state.bytes = 0;
            state.idle_since = Some(Instant::now());
        }
    }
}
