//! What a provider really did, from its signed events and from its lists. Packs say where each of them writes what.

mod events;
pub(in crate::gateway) mod listing;
mod look_up;
mod merchant;
pub mod reconcile;
pub(super) mod schedule;
mod signature;

pub use signature::Posted;
