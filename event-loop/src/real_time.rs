//! The world's time as it follows real time, unless that is paused.

use firmware::time::Time;
use sim::World;
use std::time::{Duration, Instant};

/// The world may run this far ahead of real time: sleeping for a frame's 10 µs would take far longer.
const LEAD: Duration = Duration::from_micros(100);

/// A stopwatch that starts at zero.
pub struct RealTime {
    /// Its reading when it was last started or paused.
    base: Time,
    running_since: Option<Instant>,
}

impl RealTime {
    pub(crate) fn start() -> RealTime {
        RealTime { base: Time::ZERO, running_since: Some(Instant::now()) }
    }

    pub(crate) fn restart_at(&mut self, time: Time) {
        *self = RealTime { base: time, ..RealTime::start() };
    }

    pub(crate) fn now(&self) -> Time {
        self.running_since.map_or(self.base, |since| self.base + since.elapsed())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.running_since.is_none()
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.base = self.now();
        self.running_since = if paused { None } else { Some(Instant::now()) };
    }

    /// How long the loop may sleep before the world has work, or `limit` comes.
    pub(crate) fn patience(&self, world: &World, limit: Option<Time>) -> Option<Duration> {
        if self.is_paused() {
            return None;
        }
        let work = world.deadline().map(|due| Time(due.0.saturating_sub(LEAD.as_nanos() as u64)));
        Time::earliest(work, limit).map(|due| due.since(self.now()))
    }

    /// The time to which the world must advance after a sleep, if it has work or is about to get inputs.
    pub(crate) fn catch_up(&self, world: &World, inputs_follow: bool) -> Option<Time> {
        let now = self.now();
        match world.deadline() {
            Some(due) if due <= now + LEAD => Some(now.max(due)),
            _ if inputs_follow && now > world.now() => Some(now),
            _ => None,
        }
    }
}
