//! The memory that one request of an agent holds, from its headers to the last byte of its reply.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::timeout;

use super::live_config::pace::{Pace, slow_down};
use crate::{
    domain::call::Refusal,
    system::{
        body::SMALL_BYTES,
        memory::{Account, Lease},
    },
};

/// What any request is counted as: its connection, its task, and a small body and reply.
const BASE_BYTES: usize = 24 << 10;
/// A call is in memory as its request, its arguments, its record and its sealed form.
const COPIES: usize = 4;
const STORED_REPLY_WAIT: Duration = Duration::from_secs(5);

pub struct Allowance {
    pub(super) pace: Arc<Pace>,
    base_bytes: usize,
    request: Lease,
    reply: Lease,
}

/// A reply's body, which keeps its room until the socket has taken all of it.
struct Unsent {
    body: Bytes,
    _allowance: Arc<Allowance>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

fn too_many_requests() -> Refusal {
    slow_down("has requests under way that fill its share of `bounds.memory`")
}

pub(super) fn too_many_replies() -> Refusal {
    slow_down("has unread replies that fill its share of `bounds.memory`")
}

impl Allowance {
    /// It holds nothing yet.
    pub(super) fn new(pace: Arc<Pace>, header_bytes: usize) -> Self {
        Self {
            base_bytes: BASE_BYTES + 2 * header_bytes,
            request: pace.compartment.requests.lease(),
            reply: pace.compartment.replies.lease(),
            pace,
        }
    }

    /// Makes the request's room fit a body or a call of this size, or refuses.
    pub fn cover(&self, bytes: usize) -> Result<(), Refusal> {
        if self.request.try_resize(self.base_bytes + COPIES * bytes) {
            return Ok(());
        }
        Err(too_many_requests())
    }

    /// The same, after waiting for the agent's other requests.
    pub async fn cover_within(&self, bytes: usize, patience: Duration) -> Result<(), Refusal> {
        let room = self.request.resize(self.base_bytes + COPIES * bytes);
        timeout(patience, room)
            .await
            .map_err(|_| too_many_requests())
    }

    /// For a request that only waits, and holds a call of this size once.
    pub(super) fn cover_waiting(&self, bytes: usize) -> Result<(), Refusal> {
        self.cover(bytes.div_ceil(COPIES))
    }

    pub(super) fn replies(&self) -> &Account {
        &self.pace.compartment.replies
    }

    /// Whether a reply of this size, which is in memory already, may be kept for the agent.
    pub(super) fn keep_reply(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES || self.reply.try_resize(bytes)
    }

    /// Waits for the room to load a stored reply: sealed, opened, and redacted again.
    pub(super) async fn make_room_for_reply(&self, bytes: usize) -> Result<(), Refusal> {
        if bytes <= SMALL_BYTES {
            return Ok(());
        }
        let room = timeout(STORED_REPLY_WAIT, self.reply.resize(2 * bytes)).await;
        room.map_err(|_| too_many_replies())
    }

    /// Counts a body against the agent until it has been sent, or its connection has gone.
    pub fn hold_until_sent(self: &Arc<Self>, body: Bytes) -> Bytes {
        if body.len() <= SMALL_BYTES / 4 {
            return body;
        }
        self.request.force_resize(self.base_bytes);
        self.reply.force_resize(body.len());
        Bytes::from_owner(Unsent {
            body,
            _allowance: self.clone(),
        })
    }
}
