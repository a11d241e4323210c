//! The quick part of the fault schedules, and the fuzz targets on seeded input.

use rnicsim_testkit::fuzz;
use rnicsim_testkit::host::Card;
use rnicsim_testkit::rig::noise;
use rnicsim_testkit::schedule::{Outcome, Schedules};
use sim::recording::{Replay, ReplayEnd};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn each_seed(count: u64, mut run: impl FnMut(u64)) {
    for seed in 0..count {
        assert!(catch_unwind(AssertUnwindSafe(|| run(seed))).is_ok(), "seed {seed} fails");
    }
}

fn survives(target: fn(&[u8]), count: u64) {
    each_seed(count, |seed| target(&noise(seed, 4 << (seed % 9))));
}

#[test]
fn fault_schedules_keep_every_promise() {
    keep_every_promise(&Card::ALL);
}

#[test]
fn so_do_those_of_roce() {
    keep_every_promise(&[Card::E810Roce]);
}

fn keep_every_promise(cards: &[Card]) {
    let (schedules, mut total) = (Schedules::learn(cards), Outcome::default());
    each_seed(3000, |seed| total += schedules.run(seed));
    let Outcome { faults_fired, connected, requests_done, requests_undone } = total;
    assert!(
        [faults_fired, connected, requests_done, requests_undone].iter().all(|&n| n > 1500),
        "{total:?}"
    );
}

#[test]
fn a_schedule_is_the_same_each_time_and_its_recording_replays() {
    let both = [&Card::ALL[..], &[Card::E810Roce]].map(Schedules::learn);
    each_seed(150, |seed| {
        let schedules = &both[seed as usize / 100];
        let file = fuzz::record(schedules, seed);
        assert!(file == fuzz::record(schedules, seed));
        let mut replay = Replay::open(&file[..], ::cards::ALL).unwrap();
        assert_eq!((0..).find_map(|_| replay.step(&mut |_, _| ()).err()), Some(ReplayEnd::Whole));
    });
}

#[test]
fn the_wire_parsers_survive() {
    survives(fuzz::wire, 10_000);
    survives(fuzz::roce, 10_000);
}

#[test]
fn the_vfio_user_server_survives() {
    survives(fuzz::vfio_user, 2000);
}

#[test]
fn the_t5_survives() {
    survives(fuzz::chelsio, 2000);
}

#[test]
fn the_amso1100_survives() {
    survives(fuzz::amso1100, 2000);
}

#[test]
fn the_x722_survives() {
    survives(fuzz::x722, 2000);
}

#[test]
fn the_e810_survives() {
    survives(fuzz::e810, 2000);
    survives(fuzz::e810_roce, 2000);
}

#[test]
#[cfg(feature = "scenarios")]
fn the_scenario_parser_survives() {
    each_seed(2000, |seed| fuzz::scenario(&noise(seed, 2 + seed as usize % 16)));
}

#[test]
fn replay_survives() {
    survives(fuzz::recording, 1000);
}
