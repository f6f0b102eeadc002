//! One limit, and the share that a call takes of it.

use std::{sync::Arc, time::Duration};

use super::meaning::{meanings, tag_values};
use crate::{
    domain::{
        calendar::Period,
        call::{Cause, Effect, LimitUse, Standing, Tag, Tagger},
        money::{Amount, Threshold},
        time::{format_duration, millis},
        wire::Value,
    },
    policy::{
        Expr, ExprError, Policy, Scope,
        config::Target,
        expr::{evaluate_all, is_met},
        lineage::meters::Kin,
    },
};

/// A compiled limit: a bound on the total or the number of calls in a window, counted apart for each value of `per`.
pub struct Limit {
    pub cause: Arc<Cause>,
    pub(in crate::policy) targets: Vec<Target>,
    pub when: Option<Arc<Expr>>,
    pub per: Vec<Arc<Expr>>,
    /// With a `period`, the longest that one can be.
    pub window: Duration,
    pub period: Option<Period>,
    /// The limit stops nothing, and records what it would have done.
    pub shadow: bool,
    pub total: Option<Threshold>,
    pub count: Option<i64>,
    /// Names what is counted. A new name or figure keeps it, so those need no recount.
    pub meter: Tag,
    /// Earlier definitions by which calls can be judged while this one counts.
    pub(in crate::policy) kin: Vec<Kin>,
}

/// A limit that covers a call, with the counters that it is judged by.
#[derive(Clone)]
pub struct LimitCheck {
    pub limit: Arc<Limit>,
    pub share: LimitUse,
    /// The call's customers and subjects, by today's files and by earlier ones.
    parties: Vec<String>,
    /// The stand-in counters for its values of `per` under earlier files.
    by_former_names: Vec<Tag>,
    per: Vec<Value>,
}

impl LimitCheck {
    /// These counters hold stored calls whose own budget today's files cannot find, and that may belong in this call's.
    /// Few limits ever have such calls, so they are worked out on demand.
    pub fn stand_ins(&self, tagger: &Tagger) -> Vec<Tag> {
        if self.per.is_empty() {
            return Vec::new();
        }
        let limit = &self.limit;
        let mut counters = self.by_former_names.clone();
        // A stored call with neither a customer nor a subject may belong in any budget.
        counters.push(limit.stand_in_for_party(None, tagger).counter);
        for party in &self.parties {
            counters.push(limit.stand_in_for_party(Some(party), tagger).counter);
            counters.push(
                limit
                    .stand_in_for_erased(party_tag(party, tagger), tagger)
                    .counter,
            );
        }
        counters.sort();
        counters.dedup();
        counters
    }

    /// The share that the call would have taken under an earlier definition.
    pub(in crate::policy) fn share_under(&self, kin: Kin, tagger: &Tagger) -> LimitUse {
        LimitUse {
            meter: kin.meter,
            counter: tag_values(tagger, "counter", &hex::encode(kin.meter.0), &self.per),
            window_ms: kin.window_ms,
            ..self.share.clone()
        }
    }
}

impl Limit {
    /// Its window, as the files write it.
    pub fn window_text(&self) -> String {
        match self.period {
            Some(period) => period.unit.name().into(),
            None => format_duration(self.window),
        }
    }

    /// Its window, to follow "in".
    pub fn window_in_words(&self) -> String {
        match self.period {
            Some(period) => format!("a calendar {} ({})", period.unit.name(), period.zone),
            None => self.window_text(),
        }
    }

    /// `None` if the limit's condition leaves the call out.
    pub(super) fn check_of_call(
        self: &Arc<Self>,
        scope: &Scope<'_>,
        tagger: &Tagger,
    ) -> Result<Option<LimitCheck>, ExprError> {
        if !is_met(self.when.as_deref(), scope)? {
            return Ok(None);
        }
        let per = evaluate_all(&self.per, scope)?;
        let inputs = scope.inputs;
        let mut parties = Vec::new();
        let mut by_former_names = Vec::new();
        if !per.is_empty() {
            parties.extend(
                inputs
                    .customer
                    .iter()
                    .chain(&inputs.former_customers)
                    .cloned(),
            );
            parties.extend(
                inputs
                    .subject
                    .iter()
                    .chain(&inputs.former_subjects)
                    .cloned(),
            );
            by_former_names = self.stand_ins_by_former_names(&per, scope, tagger);
        }
        Ok(Some(LimitCheck {
            limit: self.clone(),
            share: self.share(&per, tagger),
            parties,
            by_former_names,
            per: meanings(&per).into_iter().map(Value::compact).collect(),
        }))
    }

    fn stand_ins_by_former_names(
        &self,
        per: &[Value],
        scope: &Scope<'_>,
        tagger: &Tagger,
    ) -> Vec<Tag> {
        let mut counters = Vec::new();
        for former in scope.inputs.under_former_names() {
            let as_then = Scope {
                inputs: &former,
                ..*scope
            };
            if let Ok(then) = evaluate_all(&self.per, &as_then)
                && meanings(&then) != meanings(per)
            {
                counters.push(self.stand_in(&then, tagger).counter);
            }
        }
        counters
    }

    pub(super) fn share(&self, per: &[Value], tagger: &Tagger) -> LimitUse {
        self.share_in("counter", per, tagger)
    }

    /// For a stored call that has these values of `per` only by the names that earlier files gave it.
    pub(super) fn stand_in(&self, per: &[Value], tagger: &Tagger) -> LimitUse {
        self.share_in("counter by former names", per, tagger)
    }

    /// For a stored call for which `per` cannot be worked out at all. `party` is its customer, or else its subject.
    pub(super) fn stand_in_for_party(&self, party: Option<&str>, tagger: &Tagger) -> LimitUse {
        self.share_in("counter by party", &[party.into()], tagger)
    }

    /// The same for a call that was erased on request, and has only its [`party_tag`] left.
    pub(super) fn stand_in_for_erased(&self, party: Tag, tagger: &Tagger) -> LimitUse {
        self.share_in(
            "counter by erased party",
            &[Value::Text(hex::encode(party.0))],
            tagger,
        )
    }

    fn share_in(&self, purpose: &str, per: &[Value], tagger: &Tagger) -> LimitUse {
        LimitUse {
            meter: self.meter,
            counter: tag_values(tagger, purpose, &hex::encode(self.meter.0), &meanings(per)),
            counts_waiting: self.cause.effect == Effect::Hold,
            window_ms: millis(self.window),
            period: self.period,
            at_least: None,
        }
    }

    /// The cause for a call that went above. The limit's own words would be false of an amount that it cannot measure.
    pub fn cause_for(&self, amount: Option<Amount>) -> Arc<Cause> {
        let total = self.total.as_ref();
        match total.and_then(|total| total.why_unmeasured(amount)) {
            Some(why) => Arc::new(Cause {
                reason: Some(why),
                answer: None,
                ..Cause::clone(&self.cause)
            }),
            None => self.cause.clone(),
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
            for (currency, used) in &total.measured(&standing.total).0 {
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

/// What an erased call keeps of its customer or its subject.
pub fn party_tag(party: &str, tagger: &Tagger) -> Tag {
    tag_values(tagger, "erased party", "", &meanings(&[party.into()]))
}
