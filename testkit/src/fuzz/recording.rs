//! Replay, against a recording that has been changed and whose checksums may have been mended.

use super::Input;
use crate::cards::Card;
use crate::schedule::Schedules;
use firmware::iwarp::mpa::crc;
use sim::recording::{Recorder, Replay};
use std::sync::OnceLock;

/// The length of the magic with the version, and of a block's header.
const START: usize = 12;
const BLOCK_HEADER: usize = 12;
const FORMAT_1: &[u8] = include_bytes!("../../../tests/recordings/format-1-card.bin");

/// The recording of a schedule.
pub fn record(schedules: &Schedules, seed: u64) -> Vec<u8> {
    let (lab, _) = schedules.run_with(seed, seed.is_multiple_of(2), |lab| {
        let recorder = Recorder::new(Vec::new(), lab.world().spec(), u64::MAX).unwrap();
        lab.inside().recorder = Some(recorder);
    });
    let recorder = lab.inside().recorder.take();
    recorder.and_then(|mut recorder| recorder.finish()).expect("a whole recording")
}

/// The start, the header, and the first block of records.
fn parts(file: &[u8]) -> [Vec<u8>; 3] {
    let (start, mut rest) = file.split_at(START);
    let mut block = || {
        let len = u32::from_le_bytes(rest.as_chunks().0[0]) as usize;
        rest.split_off(..BLOCK_HEADER + len).expect("a whole block")[BLOCK_HEADER..].to_vec()
    };
    [start.to_vec(), block(), block()]
}

/// Puts another number in place of one in the header's JSON.
fn renumber(json: &mut Vec<u8>, input: &mut Input) {
    let starts: Vec<_> = (1..json.len())
        .filter(|&at| json[at].is_ascii_digit() && b":[,".contains(&json[at - 1]))
        .collect();
    if !starts.is_empty() {
        let start = input.pick(&starts);
        let len = json[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        json.splice(
            start..start + len,
            input.near_one_of(&[0, 1, 2, 255, 65_535, u64::MAX]).to_string().into_bytes(),
        );
    }
}

pub fn recording(data: &[u8]) {
    static SAMPLES: OnceLock<Vec<[Vec<u8>; 3]>> = OnceLock::new();
    let samples = SAMPLES.get_or_init(|| {
        let schedules = Schedules::learn(&Card::ALL);
        let fresh = (0..32).map(|seed| parts(&record(&schedules, seed)));
        fresh.chain([parts(FORMAT_1)]).collect()
    });
    let mut input = Input(data);
    let [mut file, mut header, mut records] = samples[input.below(samples.len())].clone();
    let mut cut = usize::MAX;
    while !input.is_empty() {
        let target = if input.byte() < 8 { &mut header } else { &mut records };
        let at = input.below(target.len() + 1);
        let end = target.len().min(at + input.below(4));
        match input.below(16) {
            0..5 => renumber(&mut header, &mut input),
            5..12 => target[at..end].fill_with(|| input.byte()),
            12..15 => _ = target.splice(at..end, input.blob().iter().copied()),
            _ => cut = input.below(1 << 17),
        }
    }
    for block in [header, records] {
        let len = (block.len() as u32).to_le_bytes();
        file.extend([len, crc(&len), crc(&block)].as_flattened());
        file.extend(block);
    }
    file.truncate(cut);
    for file in [&file, data] {
        if let Ok(mut replay) = Replay::open(file, ::cards::ALL) {
            replay.finish_despite_differences(&mut |_, _| ());
            replay.world.spec().ids().for_each(|node| _ = replay.world.state(node));
        }
    }
}
