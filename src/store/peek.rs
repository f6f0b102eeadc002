//! Runs decisions on PostgreSQL without the lock, and throws their changes away. It has a connection of its own, so a
//! first look at a request costs one trip, and holds up no replica.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc;

use super::{
    Shared, StoreError,
    intake::{BATCH_JOBS, QUEUED_JOBS, take_ready},
    job::{Job, decide, send_replies},
    session::Session,
    sql::within,
};

/// After this the caller asks again under the lock, which reports what is wrong.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

/// It ends when the last sender is dropped.
pub(super) fn spawn(shared: Arc<Shared>) -> mpsc::Sender<Job> {
    let (sender, mut queue) = mpsc::channel(QUEUED_JOBS);
    tokio::spawn(async move {
        let mut session = Session::for_peeking(shared);
        while let Some(first) = queue.recv().await {
            let mut jobs = vec![first];
            take_ready(&mut jobs, &mut queue, BATCH_JOBS);
            let result = within(TIMEOUT, run(&mut session, &mut jobs)).await;
            send_replies(jobs, &result);
        }
    });
    sender
}

async fn run(session: &mut Session, jobs: &mut Vec<Job>) -> Result<(), StoreError> {
    let (mut connection, mut transaction) = session.begin(jobs, None).await?;
    decide(&mut connection, &mut transaction, jobs).await?;
    // This fails if a decision had a defect.
    transaction.set.take_changes()?;
    session.connection = Some(connection);
    Ok(())
}
