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
    pub const ZERO: Time = Time(0);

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

/// The earlier of two deadlines, where `None` is never.
pub fn earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// The timers that a scenario can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// From the first ARP request or SYN until TCP is established.
    Connect,
    /// From then until the initiator's MPA request has arrived.
    MpaRequest,
    /// From the MPA request until the responder's reply has arrived.
    MpaReply,
    /// From the MPA request until the user accepts or rejects it.
    Accept,
    /// From the start of an orderly close until both sides have closed.
    Close,
    /// How long established data may stay unacknowledged.
    Retransmit,
}

impl Timer {
    pub const ALL: [Timer; 6] = [
        Self::Connect,
        Self::MpaRequest,
        Self::MpaReply,
        Self::Accept,
        Self::Close,
        Self::Retransmit,
    ];

    pub fn name(self) -> &'static str {
        ["connect", "mpa-request", "mpa-reply", "accept", "close", "retransmit"][self as usize]
    }
}

/// The length of each [`Timer`]; `None` is never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts([Option<Duration>; 6]);

impl Default for Timeouts {
    fn default() -> Self {
        Timeouts([10, 10, 10, 10, 10, 30].map(|seconds| Some(Duration::from_secs(seconds))))
    }
}

impl Timeouts {
    pub fn deadline(&self, timer: Timer, start: Time) -> Option<Time> {
        self[timer].map(|span| start + span)
    }

    /// Such as "timer `connect` is never".
    pub fn describe(&self, timer: Timer) -> String {
        match self[timer] {
            Some(span) => format!("timer `{}` is {span:?}", timer.name()),
            None => format!("timer `{}` is never", timer.name()),
        }
    }
}

impl Index<Timer> for Timeouts {
    type Output = Option<Duration>;
    fn index(&self, timer: Timer) -> &Self::Output {
        &self.0[timer as usize]
    }
}

impl IndexMut<Timer> for Timeouts {
    fn index_mut(&mut self, timer: Timer) -> &mut Self::Output {
        &mut self.0[timer as usize]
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

    pub fn next(&self) -> Option<Time> {
        self.0.first().map(|entry| entry.0)
    }

    /// Takes an entry that is due. Its owner must empty its slot.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        if self.next()? <= now { self.0.pop_first().map(|entry| entry.1) } else { None }
    }
}
