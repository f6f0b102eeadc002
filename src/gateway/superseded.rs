//! Tells a request that the files which it began under are no longer in force.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

/// A send that was cleared just before its files were replaced has this long to start.
const GRACE: Duration = Duration::from_secs(2);

/// When one version of the files was replaced, if it has been.
#[derive(Clone, Default)]
pub struct Superseded(Arc<OnceLock<Instant>>);

impl Superseded {
    pub fn mark(&self) {
        self.0.get_or_init(Instant::now);
    }

    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn forbids_sending(&self) -> bool {
        self.0.get().is_some_and(|since| since.elapsed() >= GRACE)
    }
}
