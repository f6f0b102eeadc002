//! The three decisions that may start a send, and the proof that one did and is on disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Store, StoreError, job::Answer, transaction::Transaction};
use crate::{
    domain::call::{Call, CallId, Signers},
    policy::admit::{
        Admission, Arrival, Next, NotStarted, ReadSet, Recheck, SendTerms, Started, WorkingSet,
    },
};

/// Proof that a call is on disk as started. It is made only from the proof that a change of state returns, once that
/// change is committed, and a send consumes it.
#[derive(Debug)]
pub struct Clearance {
    call: Arc<Call>,
    granted: Instant,
}

impl Clearance {
    /// The first byte must leave within this, which lies well inside the lease.
    pub const VALID_FOR: Duration = Duration::from_secs(5);

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    pub fn deadline(&self) -> Instant {
        self.granted + Self::VALID_FOR
    }
}

/// A decision whose commit failed.
pub struct Uncleared {
    pub error: StoreError,
    /// The call and attempt that the store may now show as started, although nothing will ever be sent for it.
    pub attempt: Option<(CallId, u64)>,
}

impl Store {
    /// Admits a new call.
    pub async fn admit(
        &self,
        arrival: Box<Arrival>,
    ) -> Result<Next<Clearance, Admission>, Uncleared> {
        let read_set = arrival.read_set(&self.vault().tagger);
        self.clear(read_set, |set| set.arrive(*arrival)).await
    }

    /// Starts an approved call, if it passes today's check.
    pub async fn start_approved(
        &self,
        check: Recheck,
        signers: Arc<dyn Signers + Send + Sync>,
    ) -> Result<Next<Clearance, NotStarted>, Uncleared> {
        let read_set = check.read_set(&self.vault().tagger);
        self.clear(read_set, move |set| set.start(check, &*signers))
            .await
    }

    /// Starts an unknown call again, if that is safe.
    pub async fn start_resend(
        &self,
        call: &Call,
        terms: SendTerms,
    ) -> Result<Next<Clearance, ()>, Uncleared> {
        let id = call.id;
        self.clear(ReadSet::of(call), move |set| {
            set.resend(id, &terms).map_or(Next::Stop(()), Next::Send)
        })
        .await
    }

    async fn clear<Reason: Send + 'static>(
        &self,
        read_set: ReadSet,
        decide: impl FnOnce(&mut WorkingSet) -> Next<Started, Reason> + Send + 'static,
    ) -> Result<Next<Clearance, Reason>, Uncleared> {
        let run = |transaction: &mut Transaction| (decide(&mut transaction.set), transaction.began);
        let Answer { value, result } = self.submit(read_set, None, run).await;
        match (value, result) {
            (Some((Next::Send(started), granted)), Ok(())) => Ok(Next::Send(Clearance {
                call: started.into_call(),
                granted,
            })),
            (Some((Next::Stop(reason), _)), Ok(())) => Ok(Next::Stop(reason)),
            (Some((Next::Send(started), _)), Err(error @ StoreError::Uncertain(_))) => {
                let call = started.into_call();
                Err(Uncleared {
                    error,
                    attempt: Some((call.id, call.sending.attempt)),
                })
            }
            (_, Err(error)) => Err(Uncleared {
                error,
                attempt: None,
            }),
            (None, Ok(())) => Err(Uncleared {
                error: StoreError::writer_stopped(),
                attempt: None,
            }),
        }
    }
}
