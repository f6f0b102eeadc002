//! A limit's running totals for one value of `per`. Its size does not grow with the payments in it.

use std::collections::BTreeMap;

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use crate::domain::{
    call::LimitUse,
    money::{Amount, Sums, Threshold},
    time::Time,
};

/// A payment may be counted for up to this fraction of the window too long, and never too briefly.
pub(super) const BUCKETS: i64 = 96;
/// A bucket that has left the window is dropped only beyond this many, in case the clock is wrong and comes back.
const KEPT_BUCKETS: usize = BUCKETS as usize + 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    /// Calls that count until they end.
    open: Usage,
    /// Those of them that wait to be sent, by their number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    waiting: BTreeMap<i64, Option<Amount>>,
    paid: Vec<Bucket>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Bucket {
    /// When its latest payment leaves the window, in milliseconds.
    until: i64,
    usage: Usage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Usage {
    pub count: i64,
    pub total: Sums,
}

impl Usage {
    fn add(&mut self, amount: Option<Amount>, times: i64) {
        self.count += times;
        if let Some(money) = amount.and_then(Amount::exact) {
            self.total
                .add(money.currency, i128::from(money.minor) * i128::from(times));
        }
    }

    fn add_all(&mut self, other: &Self) {
        self.count += other.count;
        for (currency, minor) in &other.total.0 {
            self.total.add(*currency, *minor);
        }
    }

    /// Whether one more call would go above. Each currency uses its fraction of the one budget, exactly.
    pub fn exceeds_with(&self, amount: Option<Amount>, budget: &Threshold) -> bool {
        if !budget.covers(amount) {
            return true;
        }
        let mut total = self.total.clone();
        total.add_amount(amount);
        // The fractions add up to `used / whole`.
        let mut used = BigInt::from(0);
        let mut whole = BigInt::from(1);
        // What the budget cannot measure was held or denied when it came, and adds only to the count.
        for (currency, minor) in &budget.measured(&total).0 {
            let Some(figure) = budget.figure(*currency).filter(|figure| *figure > 0) else {
                continue;
            };
            used = used * figure + &whole * minor;
            whole *= figure;
        }
        used > whole
    }
}

impl Counter {
    pub(super) fn add_in_flight(&mut self, amount: Option<Amount>) {
        self.open.add(amount, 1);
    }

    pub(super) fn add_waiting(&mut self, number: i64, amount: Option<Amount>) {
        self.open.add(amount, 1);
        self.waiting.insert(number, amount);
    }

    pub(super) fn remove_open(&mut self, number: i64, amount: Option<Amount>) {
        self.open.add(amount, -1);
        self.waiting.remove(&number);
    }

    pub(super) fn add_paid(
        &mut self,
        amount: Option<Amount>,
        sent_at: Time,
        share: &LimitUse,
        now: Time,
    ) {
        let until = match share.period {
            Some(period) => period.end_after(sent_at).0,
            None => sent_at.0.saturating_add(share.window_ms),
        };
        let width = (share.window_ms / BUCKETS).max(1);
        let index = match self
            .paid
            .iter()
            .position(|bucket| bucket.until / width == until / width)
        {
            Some(index) => index,
            None => {
                self.paid.push(Bucket {
                    until,
                    usage: Usage::default(),
                });
                self.paid.len() - 1
            }
        };
        let bucket = &mut self.paid[index];
        bucket.until = bucket.until.max(until);
        bucket.usage.add(amount, 1);

        self.paid.sort_by_key(|bucket| bucket.until);
        let lapsed = self.paid.partition_point(|bucket| bucket.until <= now.0);
        let too_many = self.paid.len().saturating_sub(KEPT_BUCKETS);
        self.paid.drain(..lapsed.min(too_many));
    }

    /// Adds what it counts now to `usage`, less the waiting calls from the number `waiting_from` on.
    pub(super) fn add_to(&self, usage: &mut Usage, now: Time, waiting_from: Option<i64>) {
        usage.add_all(&self.open);
        if let Some(number) = waiting_from {
            for (_, amount) in self.waiting.range(number..) {
                usage.add(*amount, -1);
            }
        }
        for bucket in self.paid.iter().filter(|bucket| bucket.until > now.0) {
            usage.add_all(&bucket.usage);
        }
    }

    /// Adds to `usage` the payments that it counts now, and that may have been sent by the time `by`.
    pub(super) fn add_paid_by(&self, usage: &mut Usage, by: Time, window_ms: i64, now: Time) {
        let width = (window_ms / BUCKETS).max(1);
        for bucket in &self.paid {
            let first_sent = bucket.until - bucket.until % width - window_ms;
            if bucket.until > now.0 && first_sent <= by.0 {
                usage.add_all(&bucket.usage);
            }
        }
    }

    /// From when it counts nothing and can be dropped. `None` while a call is open.
    pub fn idle_from(&self) -> Option<Time> {
        if self.open.count != 0 {
            return None;
        }
        Some(Time(
            self.paid
                .iter()
                .map(|bucket| bucket.until)
                .max()
                .unwrap_or(0),
        ))
    }
}
