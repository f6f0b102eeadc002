//! Every decision that depends on other calls: keys, joins, freezes, repeats, limits and signatures.
//! Pure: a [`Book`] is a snapshot going in and a list of changes coming out. The store runs this under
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

pub use arrive::{Admission, Arrival, Identity, Precheck, Renewal};
pub use counter::Counter;
pub use finish::Ending;
pub use freeze::Freeze;
pub use outbox::Letter;
pub use people::Said;
pub use settlement::Reconciled;
pub use start::{Recheck, Start, Terms, required_today};
pub use working_set::{Book, Needs, Registry};

#[cfg(test)]
mod tests;
