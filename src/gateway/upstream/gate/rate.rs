//! Keeps to an upstream's `rate`: no period has more requests than it allows, and they are spread over it.

use std::collections::VecDeque;

use crate::{policy::config::Rate, system::clock::micros};

/// A period is remembered in this many slices, and for one slice longer. That also allows for delays on the way.
const SLICES: i64 = 20;
/// This many may always start together, so that a call and its facts do not wait for one another.
const LEAST_BURST: i64 = 4;

/// When requests have started, in microseconds.
#[derive(Default)]
pub(super) struct Starts {
    /// The time of the latest start in each slice, and how many the slice has. Oldest first.
    slices: VecDeque<(i64, u32)>,
    /// When the next would start if none had come early.
    on_schedule: i64,
}

impl Starts {
    /// The earliest time at which another may start.
    pub fn next(&self, rate: Rate) -> i64 {
        let burst = (i64::from(rate.count.get()) / 10).max(LEAST_BURST);
        let spread = self.on_schedule - (burst - 1) * micros(rate.interval());
        let mut newer = 0;
        for (latest, count) in self.slices.iter().rev() {
            newer += u64::from(*count);
            if newer >= rate.count.get().into() {
                return spread.max(latest + remembered(rate));
            }
        }
        spread
    }

    pub fn add(&mut self, rate: Rate, now: i64) {
        self.on_schedule = self.on_schedule.max(now) + micros(rate.interval());
        self.slices
            .retain(|(latest, _)| latest + remembered(rate) > now);
        let width = micros(rate.period) / SLICES;
        match self.slices.back_mut() {
            Some((latest, count)) if *latest / width == now / width => {
                *latest = now;
                *count += 1;
            }
            _ => self.slices.push_back((now, 1)),
        }
    }

    /// For a request that was not sent after all.
    pub fn take_back(&mut self, rate: Rate, started_at: i64) {
        self.on_schedule -= micros(rate.interval());
        if let Some((_, count)) = self
            .slices
            .iter_mut()
            .find(|(latest, _)| *latest >= started_at)
        {
            *count = count.saturating_sub(1);
        }
    }
}

fn remembered(rate: Rate) -> i64 {
    micros(rate.period) + micros(rate.period) / SLICES
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn no_period_has_more_than_the_rate_and_little_of_it_is_wasted() {
        for count in [1, 5, 100, 3000] {
            let rate = Rate {
                count: count.try_into().unwrap(),
                period: Duration::from_secs(1),
            };
            let mut starts = Starts::default();
            let mut times = vec![1_000_000];
            starts.add(rate, times[0]);
            while times[times.len() - 1] < 61_000_000 {
                let time = starts.next(rate).max(times[times.len() - 1]);
                starts.add(rate, time);
                times.push(time);
            }
            let mut periods = times.windows(count as usize + 1);
            assert!(
                periods.all(|run| run[count as usize] - run[0] > 1_000_000),
                "{count}"
            );
            assert!(times.len() as u32 > 54 * count, "{count}: {}", times.len());
        }
    }
}
