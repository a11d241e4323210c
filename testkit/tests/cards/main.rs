//! Both cards, driven by our own drivers.

mod contract;
mod limits;
mod protection;
mod reset;
mod seeded;
mod socket;
mod t5;
mod verbs;

use rnicsim_testkit::host::Card;
use std::time::Duration;

const PAIRS: [[Card; 2]; 4] = [
    [Card::T5, Card::T5],
    [Card::T5, Card::Amso1100],
    [Card::Amso1100, Card::T5],
    [Card::Amso1100, Card::Amso1100],
];

const SECOND: Duration = Duration::from_secs(1);
