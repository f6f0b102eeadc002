//! Every decision that depends on other calls: keys, joins, freezes, repeats, limits and signatures.
//!
//! It is pure. A [`WorkingSet`] is a snapshot going in and a list of changes coming out. The store runs it under its
//! lock, and simulations run it in memory.

mod arrive;
mod bridge;
mod callbacks;
mod catch_up;
mod changes;
mod counter;
mod delegations;
mod erase;
mod final_verdict;
mod finish;
mod freeze;
mod global_state;
mod in_memory;
mod limits;
mod outbox;
mod pauses;
mod people;
mod queue;
mod read_set;
mod repeats;
mod required;
mod retry;
mod sending;
mod settlement;
mod signing;
mod start;
mod tags;
mod working_set;

pub use arrive::{Admission, Arrival, Renewal};
pub use callbacks::callback_channel;
pub use catch_up::{Backlog, BacklogPage, CatchUp, CountNeeded};
pub use counter::Counter;
pub use finish::SendResult;
pub use freeze::Freeze;
pub use global_state::{GlobalState, Reconciled};
pub(super) use in_memory::walk;
pub use outbox::Notification;
pub use pauses::Pause;
pub use people::Actor;
pub use queue::Obstacle;
pub use read_set::{ReadSet, RepeatLookup};
pub use required::required_today;
pub use retry::{Precheck, RetryTags};
pub use sending::{Next, SendTerms, Started};
pub use signing::Rejection;
pub use start::{NotStarted, Recheck};
pub use working_set::{Changes, Defect, Surroundings, WorkingSet};

#[cfg(test)]
mod tests;
