//! Bounds the work of one run of an expression. It counts bytes and steps rather than time, so that every machine
//! and every replay gives the same verdict.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicUsize, Ordering},
};

use cel::{
    common::value::{CowVal, Val},
    context::VariableResolver,
};

use super::{Scope, scope::to_cel};
use crate::domain::wire::Value;

/// The name that each step of a loop reads first. It is true while the budget lasts. No policy can write it.
pub(super) const MAY_GO_ON: &str = "@may_go_on";
/// In bytes of memory that are filled, however briefly.
const BUDGET: usize = 64 << 20;
const STEP_COST: usize = 256;
/// The most that one name may stand for.
const MAX_VALUE_BYTES: usize = 16 << 20;

/// A scope that charges for what is read from it.
pub(super) struct Metered<'s, 'a> {
    scope: &'s Scope<'a>,
    spent: AtomicUsize,
}

impl<'s, 'a> Metered<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>) -> Self {
        Self {
            scope,
            spent: AtomicUsize::new(0),
        }
    }

    /// Once this is true, whatever the expression gave is void: its loops were cut short.
    pub fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > BUDGET
    }

    /// Returns whether the budget covers it.
    fn spend(&self, cost: usize) -> bool {
        self.spent.fetch_add(cost, Ordering::Relaxed);
        !self.is_spent()
    }

    /// The value of a dotted name, with nothing packed. `None` if there is no such thing, or the budget is spent.
    pub fn read(&self, path: &str) -> Option<Value> {
        Some(self.pay_for(path)?.unpacked())
    }

    fn pay_for(&self, path: &str) -> Option<Cow<'a, Value>> {
        if self.is_spent() || !self.spend(self.scope.packed_bytes_on_way_to(path)) {
            return None;
        }
        let value = self.scope.lookup(path)?;
        let bytes = value.tree_bytes();
        let cost = if bytes > MAX_VALUE_BYTES {
            BUDGET + 1
        } else {
            bytes
        };
        if self.spend(cost) { Some(value) } else { None }
    }
}

/// CEL asks for the whole dotted name first, then for ever shorter ones.
impl VariableResolver for Metered<'_, '_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let value = if variable == MAY_GO_ON {
            cel::Value::Bool(self.spend(STEP_COST))
        } else {
            to_cel(&*self.pay_for(variable)?)
        };
        let value = Box::<dyn Val>::try_from(value).ok()?;
        Some(CowVal::Owned(value as _))
    }
}
