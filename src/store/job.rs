//! The pieces of work in a batch: how they are run, and the answer that each caller gets.

use tokio::sync::oneshot;

use super::{
    StoreError, database::Connection, load_rest, sql::Statement, transaction::Transaction,
};
use crate::policy::admit::ReadSet;

pub(super) struct Job {
    pub read_set: ReadSet,
    /// Runs before the work, which finds its rows in `Transaction::returned`.
    pub query: Option<Statement>,
    pub work: Box<dyn Work>,
}

/// What the work returned, if it ran, and whether its batch was committed.
pub(super) struct Answer<T> {
    pub value: Option<T>,
    pub result: Result<(), StoreError>,
}

impl<T> Answer<T> {
    pub fn failed(error: StoreError) -> Self {
        Self {
            value: None,
            result: Err(error),
        }
    }

    pub fn committed(self) -> Result<T, StoreError> {
        self.result?;
        self.value.ok_or_else(StoreError::writer_stopped)
    }
}

/// Hides the type of a job's value, so that one queue can hold them all.
pub(super) trait Work: Send {
    fn run(&mut self, transaction: &mut Transaction);
    fn reply(self: Box<Self>, result: Result<(), StoreError>);
}

struct Pending<F, T> {
    run: Option<F>,
    value: Option<T>,
    reply: oneshot::Sender<Answer<T>>,
}

impl<F: FnOnce(&mut Transaction) -> T + Send, T: Send> Work for Pending<F, T> {
    fn run(&mut self, transaction: &mut Transaction) {
        self.value = self.run.take().map(|run| run(transaction));
    }

    fn reply(self: Box<Self>, result: Result<(), StoreError>) {
        // A caller that has gone needs no answer.
        self.reply
            .send(Answer {
                value: self.value,
                result,
            })
            .ok();
    }
}

impl Job {
    pub fn new<T: Send + 'static>(
        read_set: ReadSet,
        query: Option<Statement>,
        run: impl FnOnce(&mut Transaction) -> T + Send + 'static,
        reply: oneshot::Sender<Answer<T>>,
    ) -> Self {
        Self {
            read_set,
            query,
            work: Box::new(Pending {
                run: Some(run),
                value: None,
                reply,
            }),
        }
    }
}

/// Runs the jobs in order.
pub(super) async fn decide(
    connection: &mut Connection,
    transaction: &mut Transaction,
    jobs: &mut [Job],
) -> Result<(), StoreError> {
    let queries: Vec<_> = jobs.iter().filter_map(|job| job.query.clone()).collect();
    let read_sets: Vec<_> = jobs.iter().map(|job| &job.read_set).collect();
    load_rest::run(connection, transaction, &read_sets).await?;
    for query in queries {
        transaction
            .returned
            .push_back(connection.run(&query.sql, query.params).await?);
        transaction.set.force_commit();
    }
    for job in jobs {
        job.work.run(transaction);
    }
    Ok(())
}

pub(super) fn send_replies(jobs: Vec<Job>, result: &Result<(), StoreError>) {
    for job in jobs {
        job.work.reply(result.clone());
    }
}
