//! Every decision that depends on other calls: keys, joins, freezes, repeats, limits and signatures.
//! Pure: a [`WorkingSet`] is a snapshot going in and a list of changes coming out. The store runs this under
//! its lock, and `policy test` and `backtest` run it in memory.

mod arrive;
mod counter;
mod finish;
mod freeze;
mod limits;
mod outbox;
mod people;
mod settlement;
mod start;
mod working_set;

pub use arrive::{Admission, Arrival, Precheck, Renewal, RetryTags};
pub use counter::Counter;
pub use finish::SendResult;
pub use freeze::Freeze;
pub use outbox::Notification;
pub use people::Actor;
pub use settlement::Reconciled;
pub use start::{Recheck, SendTerms, Start, required_today};
pub use working_set::{GlobalState, ReadSet, WorkingSet};

#[cfg(test)]
mod tests;
