//! Each agent and each upstream has a compartment: its share of the process's buffers, and its turn at the cores.

use std::sync::Arc;

use crate::{
    policy::config::Bounds,
    system::{
        cpu::CpuShare,
        memory::{Account, Pool},
    },
};

/// What `bounds.memory` must leave for all that is not in a pool: the program, the connections, one heavy computation
/// and one batch of the store.
const RESERVED_BYTES: usize = 352 << 20;

/// The process's buffers. They are kept across reloads.
#[derive(Clone)]
pub struct Pools {
    requests: Arc<Pool>,
    replies: Arc<Pool>,
    /// Apart from the others, since a reply to a write cannot be asked for again.
    write_replies: Arc<Pool>,
}

pub struct Compartment {
    pub requests: Arc<Account>,
    pub replies: Arc<Account>,
    pub write_replies: Arc<Account>,
    pub cpu: CpuShare,
}

impl Default for Pools {
    fn default() -> Self {
        Self {
            requests: Arc::default(),
            replies: Arc::default(),
            write_replies: Arc::new(Pool::with_overdraft()),
        }
    }
}

impl Pools {
    pub fn fit_to(&self, bounds: &Bounds) {
        let eighth = bounds.memory_bytes.saturating_sub(RESERVED_BYTES) / 8;
        // Bounds that were raised without `memory` must still let their largest body through.
        self.requests
            .set_capacity((3 * eighth).max(8 * bounds.request_bytes));
        self.replies
            .set_capacity((4 * eighth).max(4 * bounds.response_bytes));
        self.write_replies.set_capacity(eighth);
    }

    pub fn compartment(&self) -> Compartment {
        Compartment {
            requests: self.requests.account(),
            replies: self.replies.account(),
            write_replies: self.write_replies.account(),
            cpu: CpuShare::default(),
        }
    }

    /// The bytes in use, by the pool's name.
    pub fn used(&self) -> [(&'static str, usize); 3] {
        [
            ("requests", self.requests.used()),
            ("replies", self.replies.used()),
            ("write_replies", self.write_replies.used()),
        ]
    }
}
