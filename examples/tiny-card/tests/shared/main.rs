//! The tests that rnicsim has for every card, its fault schedules and its fuzzing, on a driver of our own.

mod driver;

use testkit::host::{Card, OutsideCard};

static TINY: OutsideCard = OutsideCard { model: &tiny_card::MODEL, load: driver::Driver::load };

testkit::shared_tests!(Card::Outside(&TINY));
