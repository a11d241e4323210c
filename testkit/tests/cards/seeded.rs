//! The quick part of the fault schedules, and the fuzz targets on seeded input.

use rnicsim_testkit::fuzz;
use rnicsim_testkit::host::Card;
use rnicsim_testkit::rig::noise;
use rnicsim_testkit::schedule::Schedules;
use rnicsim_testkit::shared::seeded::{each_seed, keep_every_promise, survives};
use sim::recording::{Replay, ReplayEnd};

#[test]
fn fault_schedules_keep_every_promise() {
    keep_every_promise(&Card::ALL, 3000);
}

#[test]
fn so_do_those_of_roce() {
    keep_every_promise(&[Card::E810Roce], 3000);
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
fn the_e810_survives_on_roce() {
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
