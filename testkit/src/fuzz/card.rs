//! A card's registers and rings, against a driver that is right up to a point.
//!
//! The input picks a real session and says where to go wrong in it: a changed byte in a ring or a
//! register, a step left out, repeated or taken from elsewhere, memory unmapped, a reset.

use super::Input;
use super::tours::{Tour, tours};
use crate::host::Card;
use crate::lab::{Lab, Step};
use pci::Space;
use sim::Input::{Advance, Frame, Read, Reset, Write};
use sim::NodeId;
use std::sync::Mutex;
use std::time::Duration;

/// Slices of work after which a card that is left alone must have come to rest.
const MAX_SLICES: usize = 3000;

pub fn chelsio(data: &[u8]) {
    misdrive(Card::T5, data);
}

pub fn amso1100(data: &[u8]) {
    misdrive(Card::Amso1100, data);
}

pub fn x722(data: &[u8]) {
    misdrive(Card::X722, data);
}

/// The same for an E810.
pub fn e810(data: &[u8]) {
    misdrive(Card::E810, data);
}

/// The same on RoCEv2.
pub fn e810_roce(data: &[u8]) {
    misdrive(Card::E810Roce, data);
}

fn bytes_of(step: &mut Step) -> Option<&mut Vec<u8>> {
    match step {
        Step::Poke { bytes, .. } | Step::Input(Write { bytes, .. }) => Some(bytes),
        _ => None,
    }
}

/// Changes a number of one to eight bytes.
fn garble(bytes: &mut [u8], little_endian: bool, input: &mut Input) {
    let width = input.pick(&[1, 1, 2, 4, 8]).min(bytes.len());
    if let Some(places) = bytes.len().min(128).checked_div(width) {
        let at = input.below(places) * width;
        let field = &mut bytes[at..at + width];
        if little_endian {
            field.reverse();
        }
        let old = Input(field).exact(width);
        let new = match input.below(4) {
            0 => old ^ 1 << input.below(8 * width),
            1 => old.wrapping_add(input.byte() as i8 as u64),
            2 => input.pick(&[0, u64::MAX, u64::MAX >> 1, u64::MAX - 4095]),
            _ => input.exact(width),
        };
        field.copy_from_slice(&new.to_be_bytes()[8 - width..]);
        if little_endian {
            field.reverse();
        }
    }
}

/// What happens in place of `step`.
fn deviate(mut step: Step, tour: &Tour, input: &mut Input) -> Vec<Step> {
    let model = tour.spec.nodes[0].model().expect("a card");
    let (bar, little_endian) = (
        input.pick(model.function.bars),
        ![Card::T5, Card::Amso1100].iter().any(|card| card.name() == model.name),
    );
    let extra = match input.below(32) {
        0..20 => {
            if let Some(bytes) = bytes_of(&mut step) {
                (0..=input.below(3)).for_each(|_| garble(bytes, little_endian, input));
            }
            return vec![step];
        }
        20..22 => return vec![],
        22 => return vec![step; 2 + input.below(40)],
        23..26 => {
            let start = input.below(tour.steps.len());
            return tour.steps[start..]
                .iter()
                .take(1 + input.below(12))
                .cloned()
                .chain([step])
                .collect();
        }
        26..28 => {
            let (space, offset) = match step {
                Step::Input(Write { space, offset, .. }) if input.flag() => {
                    (space, offset.wrapping_add(input.byte() as i8 as u64))
                }
                _ => {
                    (input.pick(&[Space::Bar(bar.index), Space::Config]), input.exact(4) % bar.size)
                }
            };
            let len = input.pick(&[4, 1, 2, 8, 64]);
            Step::Input(match input.flag() {
                true => Write { node: NodeId(0), space, offset, bytes: input.bytes(len).to_vec() },
                false => Read { node: NodeId(0), space, offset, len },
            })
        }
        28 => Step::Map {
            node: NodeId(0),
            address: input.below(64) as u64 * 4096,
            len: 4096,
            mapped: false,
        },
        29 => Step::Poke {
            node: NodeId(0),
            address: input.below(1 << 18) as u64,
            bytes: input.blob().to_vec(),
        },
        30 => Step::Input(Frame {
            node: NodeId(1),
            bytes: [&tour.spec.mac(NodeId(0)).0, input.blob()].concat(),
        }),
        _ => Step::Input(Reset { node: NodeId(input.below(2)) }),
    };
    vec![extra, step]
}

/// The target for any card. The others are this with a bundled one.
pub fn misdrive(card: Card, data: &[u8]) {
    static TOURS: Mutex<Vec<(Card, &[Tour])>> = Mutex::new(Vec::new());
    let mut known = TOURS.lock().unwrap();
    let tours = match known.iter().find(|entry| entry.0 == card) {
        Some(entry) => entry.1,
        None => known.push_mut((card, tours(card).leak())).1,
    };
    drop(known);
    let mut input = Input(data);
    let tour = &tours[input.below(tours.len())];
    let lab = Lab::new(tour.spec.clone());
    let mut right_steps = input.byte();
    for step in &tour.steps {
        let counts = match step {
            Step::Poke { node, .. } => *node == NodeId(0),
            // Most writes are doorbells, whose values say little.
            Step::Input(Write { node, bytes, .. }) => {
                *node == NodeId(0) && (bytes.len() > 8 || input.0.len().is_multiple_of(4))
            }
            _ => false,
        };
        if counts && right_steps == 0 && !input.is_empty() {
            deviate(step.clone(), tour, &mut input)
                .into_iter()
                .for_each(|step| lab.inside().take(step));
            right_steps = input.byte() % 32;
        } else {
            right_steps = right_steps.saturating_sub(counts.into());
            lab.inside().take(step.clone());
        }
    }
    for _ in 0..4 {
        lab.handle(Advance(lab.now() + Duration::from_secs(20)));
        let busy = (0..MAX_SLICES).take_while(|_| lab.advance(lab.now())).count();
        assert!(busy < MAX_SLICES, "a card never comes to rest");
        lab.world().state(NodeId(0));
    }
}
