//! For the simulation: the worker takes a turn only when it is asked to, and does one thing at a time, so that a history
//! repeats exactly. A release build never runs this.

use std::{error::Error, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use super::{due_calls::WITH_DEADLINES, notify, retention::Sweeper};
use crate::{
    domain::{
        call::{CallId, State},
        time::Time,
    },
    gateway::Gateway,
    store::{Store, StoreError},
};

const CALLS_IN_A_TURN: usize = 1000;

/// Each byte on the socket asks for a turn, and is sent back when that is over.
pub async fn run(gateway: Arc<Gateway>, socket: String) {
    if let Err(error) = take_turns(&gateway, &socket).await {
        tracing::error!("the worker's turns have ended: {error}");
    }
}

async fn take_turns(
    gateway: &Arc<Gateway>,
    socket: &str,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut stream = UnixStream::connect(socket).await?;
    let store = &gateway.store;
    let mut sweeper = Sweeper::new(Duration::ZERO);
    loop {
        let asked = stream.read_u8().await?;
        gateway.count_a_page(&gateway.live_config().policy).await?;
        for state in WITH_DEADLINES {
            for due in store.overdue(state, Time::now(), CALLS_IN_A_TURN).await? {
                gateway.apply_deadline(&due).await?;
            }
        }
        // A call that is sent may wake others that were parked behind it.
        let mut tried = Vec::new();
        while let Some(id) = next_queued(store, &tried).await? {
            tried.push(id);
            gateway.send_queued(id).await?;
        }
        notify::deliver_callbacks(gateway).await?;
        while sweeper
            .step(store, gateway.live_config().config.retention)
            .await?
        {}
        stream.write_u8(asked).await?;
    }
}

/// The oldest approved call that is ready, or else the oldest unknown one.
async fn next_queued(store: &Store, tried: &[CallId]) -> Result<Option<CallId>, StoreError> {
    let mut ready = Vec::new();
    for lane in store.ready_lanes(Time::now()).await? {
        for due in store.ready_in(&lane, Time::now(), CALLS_IN_A_TURN).await? {
            if !tried.contains(&due.id) {
                ready.extend(store.call(due.id).await?);
            }
        }
    }
    let first = ready
        .iter()
        .min_by_key(|call| (call.state() != State::Approved, call.number));
    Ok(first.map(|call| call.id))
}
