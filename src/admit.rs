//! Every decision that depends on other calls: keys, joins, freezes, repeats, limits and signatures.
//! Pure: a [`Book`] is a snapshot going in and a list of changes coming out. The store runs this under
//! its lock, and `policy test` and `backtest` run it in memory.

mod arrive;
mod book;
mod counter;
mod finish;
mod freeze;
mod letters;
mod limits;
mod people;
mod settle;
mod start;

pub use arrive::{Admission, Arrival, Identity, Precheck, Renewal};
pub use book::{Book, Needs, Registry};
pub use counter::Counter;
pub use finish::Ending;
pub use freeze::Freeze;
pub use letters::Letter;
pub use people::Said;
pub use settle::Reconciled;
pub use start::{Recheck, Start, Terms, required_today};

#[cfg(test)]
mod tests;
