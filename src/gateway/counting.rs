//! Counts and tags the stored calls for a new policy: gently in the background, and at full speed for a write that
//! cannot be judged until that has gone further.

use std::{sync::Arc, time::Instant};

use super::Gateway;
use crate::{
    policy::{
        Policy,
        admit::{CountNeeded, ReadSet},
    },
    store::StoreError,
};

impl Gateway {
    /// Does one more page. Returns whether none remain.
    pub(super) async fn count_a_page(&self, policy: &Arc<Policy>) -> Result<bool, StoreError> {
        let read_set = ReadSet {
            policy: Some(policy.clone()),
            is_counting: true,
            ..ReadSet::default()
        };
        let policy = policy.clone();
        let behind = self
            .store
            .transact(read_set, move |set| set.global().calls_behind(&policy));
        Ok(behind.await? == 0)
    }

    /// Counts until a call can be judged, and returns whether that was by the deadline. All who wait share each page.
    pub(super) async fn count_for(
        &self,
        needed: Arc<CountNeeded>,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        while Instant::now() < deadline {
            let read_set = ReadSet {
                is_counting: true,
                ..needed.read_set()
            };
            let needed = needed.clone();
            if self
                .store
                .transact(read_set, move |set| set.has_counted_for(&needed))
                .await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
