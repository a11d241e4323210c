//! Parts a run's trace into its rounds.

use sim::trace::{Event, EventKind, Observer};

/// Gives each round of a run an observer of its own.
pub struct ByRound<T> {
    blank: T,
    pub rounds: Vec<T>,
    has_started: bool,
}

impl<T: Clone> ByRound<T> {
    pub fn new(blank: T) -> ByRound<T> {
        ByRound { rounds: vec![blank.clone()], blank, has_started: false }
    }
}

impl<T: Clone + Observer> Observer for ByRound<T> {
    fn observe(&mut self, event: &Event) {
        if matches!(event.kind, EventKind::Start) && std::mem::replace(&mut self.has_started, true)
        {
            self.rounds.push(self.blank.clone());
        }
        self.rounds.last_mut().into_iter().for_each(|observer| observer.observe(event));
    }
}
