//! Tells a jump of the wall clock from the passing of time, by holding it against a clock that cannot be set.

use std::time::Duration;

use super::time::{Time, millis};

/// The two clocks may drift this far apart between readings.
pub const TOLERANCE: Duration = Duration::from_secs(60);
/// A clock that has kept its new time for this long is believed.
pub const BELIEVED_AFTER: Duration = Duration::from_secs(3600);

/// One reading vouches for no more of the time before it. Between readings, the clock may have been right again.
const VOUCHED_FOR: Duration = Duration::from_secs(600);

/// Follows the readings of one wall clock.
#[derive(Default)]
pub struct ClockWatch {
    /// The wall clock less the steady one, in milliseconds, at the last reading that was believed.
    offset: Option<i64>,
    jump: Option<Jump>,
}

struct Jump {
    offset: i64,
    /// When it was last seen, on the steady clock.
    seen_at: i64,
    lasted_ms: i64,
}

/// The present, which lies between two times while the clocks disagree.
#[derive(Debug, PartialEq)]
pub struct Present {
    /// Nothing is forgotten that would still count at this time.
    pub earliest: Time,
    /// Deadlines go by this time, and payments are dated by it.
    pub latest: Time,
    pub news: Option<ClockNews>,
}

#[derive(Debug, PartialEq)]
pub enum ClockNews {
    /// By this many milliseconds. It is negative for a jump back.
    Jumped(i64),
    Returned,
    Believed,
}

impl ClockWatch {
    /// Takes a reading of the wall clock, with the steady clock's milliseconds at that moment.
    pub fn read(&mut self, wall: Time, steady_ms: i64) -> Present {
        let offset = wall.0 - steady_ms;
        let believed = *self.offset.get_or_insert(offset);
        let agrees_with = |other: i64| (offset - other).abs() <= millis(TOLERANCE);

        let mut news = None;
        match &mut self.jump {
            _ if agrees_with(believed) => {
                self.offset = Some(offset);
                news = self.jump.take().map(|_| ClockNews::Returned);
            }
            Some(jump) if agrees_with(jump.offset) => {
                jump.lasted_ms += (steady_ms - jump.seen_at).min(millis(VOUCHED_FOR));
                jump.seen_at = steady_ms;
                if jump.lasted_ms >= millis(BELIEVED_AFTER) {
                    self.offset = Some(offset);
                    self.jump = None;
                    news = Some(ClockNews::Believed);
                }
            }
            _ => {
                self.jump = Some(Jump {
                    offset,
                    seen_at: steady_ms,
                    lasted_ms: 0,
                });
                news = Some(ClockNews::Jumped(offset - believed));
            }
        }
        let expected = Time(steady_ms + self.offset.unwrap_or(offset));
        Present {
            earliest: wall.min(expected),
            latest: wall.max(expected),
            news,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_jump_is_believed_only_once_it_has_lasted() {
        let mut watch = ClockWatch::default();
        let mut read = |wall, steady| {
            let present = watch.read(Time(wall * HOUR), steady * HOUR);
            (
                present.earliest.0 / HOUR,
                present.latest.0 / HOUR,
                present.news,
            )
        };
        assert_eq!(read(100, 0), (100, 100, None));
        assert_eq!(read(130, 30), (130, 130, None));
        assert_eq!(
            read(155, 30),
            (130, 155, Some(ClockNews::Jumped(25 * HOUR)))
        );
        assert_eq!(read(130, 30), (130, 130, Some(ClockNews::Returned)));
        assert_eq!(
            read(120, 30),
            (120, 130, Some(ClockNews::Jumped(-10 * HOUR)))
        );
        // A second jump starts the wait again.
        assert_eq!(
            read(181, 31),
            (131, 181, Some(ClockNews::Jumped(50 * HOUR)))
        );
        // Readings that are far apart do not show that it lasted.
        for hour in 32..37 {
            assert_eq!(read(hour + 150, hour), (hour + 100, hour + 150, None));
        }
        assert_eq!(read(187, 37), (187, 187, Some(ClockNews::Believed)));
    }
}
