//! Work that no request waits for. Any number of replicas may run it: each change is checked under the store's lock.

pub mod notify;
pub mod settlement;
pub mod worker;
