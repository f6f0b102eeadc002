//! The present time. Nothing in `domain` or `policy` reads it: there, time is passed in.

use super::time::Time;
use crate::system::clock;

impl Time {
    pub fn now() -> Self {
        Self(clock::now_ms())
    }
}
