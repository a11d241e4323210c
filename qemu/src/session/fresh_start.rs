//! Gives each boot its date and its random numbers. A snapshot has those of its making.

use super::Session;
use crate::arguments::LOCKSTEP_DATE;
use crate::digest;
use firmware::time::Time;
use std::time::{Duration, SystemTime};

/// What a guest's clock was set to, and when.
#[derive(Clone, Copy)]
pub struct Date {
    /// Since 1970.
    seconds: u64,
    set_at: Time,
}

impl Date {
    /// A guest's clock takes whole seconds. It is rounded up, so that no boot begins before the last has ended.
    fn new(present: Duration, now: Time, earlier: Option<Date>) -> Date {
        let shown = |date: Date| Duration::from_secs(date.seconds) + now.since(date.set_at);
        let seconds = match earlier {
            Some(earlier) => present.max(shown(earlier)).as_secs() + 1,
            None => present.as_secs(),
        };
        Date { seconds, set_at: now }
    }
}

impl Session {
    /// For a guest that is about to join its scenario.
    pub(super) fn give_date_and_seed(&mut self, index: usize) {
        let (now, guest) = (self.live.now(), &mut self.guests[index]);
        let present = match self.live.lockstep() {
            Some(_) => LOCKSTEP_DATE + now.since(Time::ZERO),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        let date = *guest.date.insert(Date::new(present, now, guest.date));
        let (seed, node) = (self.live.world.spec().seed, guest.spec.node);
        let seed = digest::of_bytes(format!("{seed} {node} {present:?}"));
        guest.machine.tell(&format!("date {}", date.seconds));
        guest.machine.tell(&format!("seed {seed}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
