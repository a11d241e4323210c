//! The date that each boot is given. A snapshot has that of its making.

use firmware::time::Time;
use std::time::Duration;

/// What a guest's clock was set to, and when.
#[derive(Clone, Copy)]
pub struct Date {
    /// Since 1970.
    pub seconds: u64,
    set_at: Time,
}

impl Date {
    /// A guest's clock takes whole seconds. It is rounded up, so that no boot begins before the last has ended.
    pub fn new(present: Duration, now: Time, earlier: Option<Date>) -> Date {
        let shown = |date: Date| Duration::from_secs(date.seconds) + now.since(date.set_at);
        let seconds = match earlier {
            Some(earlier) => present.max(shown(earlier)).as_secs() + 1,
            None => present.as_secs(),
        };
        Date { seconds, set_at: now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arguments::LOCKSTEP_DATE;

    #[test]
    fn boots_in_quick_succession_never_set_the_clock_back() {
        let (step, mut earlier) = (Duration::from_millis(300), None::<Date>);
        for boot in 0..10 {
            let date = Date::new(LOCKSTEP_DATE + step * boot, Time::ZERO + step * boot, earlier);
            assert!(earlier.is_none_or(|earlier| date.seconds > earlier.seconds));
            earlier = Some(date);
        }
    }
}
