//! One limit, and the share that a call takes of it.

use std::{sync::Arc, time::Duration};

use super::tag_values;
use crate::{
    domain::{
        call::{Cause, Effect, LimitUse, Standing, Tag, Tagger},
        money::Threshold,
        time::millis,
        wire::Value,
    },
    policy::{
        Expr, ExprError, Policy, Scope,
        config::Target,
        expr::{evaluate_all, is_met},
    },
};

/// A compiled limit: a bound on the total or the number of calls in a window, counted apart for each value of `per`.
pub struct Limit {
    pub cause: Arc<Cause>,
    pub(in crate::policy) targets: Vec<Target>,
    pub when: Option<Arc<Expr>>,
    pub per: Vec<Arc<Expr>>,
    pub window: Duration,
    pub total: Option<Threshold>,
    pub count: Option<i64>,
    /// Names what is counted. A new name or figure keeps it, so those need no recount.
    pub meter: Tag,
}

impl Limit {
    /// A call's share in this limit, or `None` if the limit's condition leaves the call out.
    pub(super) fn share_of_call(
        &self,
        scope: &Scope<'_>,
        tagger: &Tagger,
    ) -> Result<Option<LimitUse>, ExprError> {
        if !is_met(self.when.as_deref(), scope)? {
            return Ok(None);
        }
        let per = evaluate_all(&self.per, scope)?;
        Ok(Some(self.share(&per, tagger)))
    }

    pub(super) fn share(&self, per: &[Value], tagger: &Tagger) -> LimitUse {
        LimitUse {
            meter: self.meter,
            counter: tag_values(tagger, "counter", &hex::encode(self.meter.0), per),
            counts_waiting: self.cause.effect == Effect::Hold,
            window_ms: millis(self.window),
        }
    }
}

impl Policy {
    /// How much of a limit was used, for display. It rounds down, and the limit itself does not.
    pub fn percent_used(&self, standing: &Standing) -> Option<u64> {
        let limit = self
            .limits
            .iter()
            .find(|limit| limit.cause.name == standing.name)?;
        let mut of_total = 0;
        if let Some(total) = &limit.total {
            for (currency, used) in &standing.total.0 {
                of_total += basis_points(*used, total.figure(*currency));
            }
        }
        let of_count = basis_points(standing.count.into(), limit.count);
        u64::try_from(of_total.max(of_count) / 100).ok()
    }
}

/// `used` in hundredths of a percent of `max`. It is 0 where there is no figure to divide by.
fn basis_points(used: i128, max: Option<i64>) -> i128 {
    let Some(max) = max else { return 0 };
    used.saturating_mul(10_000)
        .checked_div(max.into())
        .unwrap_or(0)
}
