//! Virtual time, the named timers, and a queue of deadlines.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Add, Index, IndexMut};
use std::time::Duration;

/// Nanoseconds since the world began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// When the world began.
    pub const ZERO: Time = Time(0);

    /// The earlier of two deadlines, where `None` is never.
    pub fn earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
        match (a, b) {
            (Some(a), Some(b)) => Some(a.min(b)),
            _ => a.or(b),
        }
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:06} s", self.0 / 1_000_000_000, self.0 % 1_000_000_000 / 1000)
    }
}

/// A timer of a transport, which a scenario can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    /// Its place among its transport's.
    index: usize,
    name: &'static str,
    pub(crate) default: Duration,
}

impl Timer {
    pub(crate) const fn new(index: usize, name: &'static str, seconds: u64) -> Timer {
        Timer { index, name, default: Duration::from_secs(seconds) }
    }

    /// As scenarios and traces spell it.
    pub fn name(self) -> &'static str {
        self.name
    }
}

/// The length of each [`Timer`] of one transport; `None` is never. By default none runs out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts([Option<Duration>; 6]);

impl Timeouts {
    /// With these timers at their default lengths.
    pub fn of(timers: &[Timer]) -> Timeouts {
        let mut timeouts = Timeouts::default();
        timers.iter().for_each(|&timer| timeouts[timer] = Some(timer.default));
        timeouts
    }

    pub(crate) fn deadline(&self, timer: Timer, start: Time) -> Option<Time> {
        self[timer].map(|span| start + span)
    }

    /// Such as "timer `connect` is never".
    pub(crate) fn describe(&self, timer: Timer) -> String {
        match self[timer] {
            Some(span) => format!("timer `{}` is {span:?}", timer.name()),
            None => format!("timer `{}` is never", timer.name()),
        }
    }
}

impl Index<Timer> for Timeouts {
    type Output = Option<Duration>;
    fn index(&self, timer: Timer) -> &Self::Output {
        &self.0[timer.index]
    }
}

impl IndexMut<Timer> for Timeouts {
    fn index_mut(&mut self, timer: Timer) -> &mut Self::Output {
        &mut self.0[timer.index]
    }
}

/// Deadlines in order. Each owner keeps its own entry's time in a slot that it passes in.
#[derive(Debug)]
pub struct Deadlines<K>(BTreeSet<(Time, K)>);

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Deadlines(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Deadlines<K> {
    /// Moves the entry of `key` from the time in `slot` to `deadline`.
    pub fn set(&mut self, key: K, slot: &mut Option<Time>, deadline: Option<Time>) {
        if *slot == deadline {
            return;
        }
        if let Some(old) = std::mem::replace(slot, deadline) {
            self.0.remove(&(old, key));
        }
        if let Some(new) = deadline {
            self.0.insert((new, key));
        }
    }

    /// The earliest deadline.
    pub fn next(&self) -> Option<Time> {
        self.0.first().map(|(time, _)| *time)
    }

    /// Takes an entry that is due. Its owner must empty its slot.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        if self.next()? <= now { self.0.pop_first().map(|(_, key)| key) } else { None }
    }
}
