//! For the simulation: the worker takes a turn only when it is asked to, and does one thing at a time, so that a history
//! repeats exactly. A release build never runs this.

use std::{error::Error, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use super::{due_calls::STATES, retention::Sweeper};
use crate::{domain::time::Time, gateway::Gateway};

const CALLS_IN_A_TURN: usize = 1000;

/// Each byte on the socket asks for a turn, and is sent back when that is over.
pub async fn run(gateway: Arc<Gateway>, socket: String) {
    if let Err(error) = take_turns(&gateway, &socket).await {
        tracing::error!("the worker's turns have ended: {error}");
    }
}

async fn take_turns(gateway: &Gateway, socket: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut stream = UnixStream::connect(socket).await?;
    let store = &gateway.store;
    let mut sweeper = Sweeper::new(Duration::ZERO);
    loop {
        let asked = stream.read_u8().await?;
        for state in STATES {
            let mut due = Vec::new();
            for id in store.due(state, Time::now(), CALLS_IN_A_TURN).await? {
                due.extend(store.call(id).await?);
            }
            due.sort_by_key(|call| call.number);
            for call in due {
                gateway.run_due(call.id).await?;
            }
        }
        while sweeper
            .step(store, gateway.live_config().config.retention)
            .await?
        {}
        stream.write_u8(asked).await?;
    }
}
