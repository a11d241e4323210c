//! How long a driver has waited for its card's answers.

use firmware::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// No driver waits for more at once. Further ones are not timed.
const MAX_WAITS: usize = 1 << 12;

/// When each unanswered request was made. An answer is taken to be for the oldest.
#[derive(Default)]
pub struct Waits(VecDeque<Time>);

impl Waits {
    /// The driver has made a request.
    pub fn begin(&mut self, at: Time) {
        if self.0.len() < MAX_WAITS {
            self.0.push_back(at);
        }
    }

    /// The driver has got an answer. Returns when that wait began.
    pub fn end(&mut self) -> Option<Time> {
        self.0.pop_front()
    }

    /// Whether every request is answered.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When a driver with this `patience` gives up.
    pub fn time_out(&self, patience: Duration) -> Option<Time> {
        Some(*self.0.front()? + patience)
    }
}
