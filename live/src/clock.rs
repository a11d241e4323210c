//! Virtual time that follows real time, unless it is paused.

use firmware::time::Time;
use std::time::Instant;

pub struct Clock {
    /// The time when it last started, and when that was unless it is paused.
    base: Time,
    running_since: Option<Instant>,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { base: Time::ZERO, running_since: Some(Instant::now()) }
    }

    pub fn now(&self) -> Time {
        self.running_since.map_or(self.base, |since| self.base + since.elapsed())
    }

    pub fn is_paused(&self) -> bool {
        self.running_since.is_none()
    }

    pub fn set_paused(&mut self, paused: bool) {
        (self.base, self.running_since) = (self.now(), (!paused).then(Instant::now));
    }
}
