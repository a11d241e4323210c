//! A few of the fault schedules, and the card's fuzz target on seeded input.

use crate::fuzz;
use crate::host::Card;
use crate::rig::noise;
use crate::schedule::{Outcome, Schedules};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Calls `run` with each seed below `count`, and names the one with which it panics.
pub fn each_seed(count: u64, mut run: impl FnMut(u64)) {
    for seed in 0..count {
        assert!(catch_unwind(AssertUnwindSafe(|| run(seed))).is_ok(), "seed {seed} fails");
    }
}

pub fn survives(target: impl Fn(&[u8]), count: u64) {
    each_seed(count, |seed| target(&noise(seed, 4 << (seed % 9))));
}

/// Runs `count` schedules among `cards`, and checks that they have tried enough.
pub fn keep_every_promise(cards: &[Card], count: u64) {
    let (schedules, mut total) = (Schedules::learn(cards), Outcome::default());
    each_seed(count, |seed| total += schedules.run(seed));
    let Outcome { faults_fired, connected, requests_done, requests_undone } = total;
    assert!(
        [faults_fired, connected, requests_done, requests_undone].iter().all(|&n| n > count / 2),
        "{total:?}"
    );
}

pub fn fault_schedules_keep_every_promise(card: Card) {
    keep_every_promise(&[card], 500);
}

pub fn no_driver_makes_the_card_panic_or_spin(card: Card) {
    survives(|data| fuzz::misdrive(card, data), 2000);
}
